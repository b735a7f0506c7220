"""Newton's step from the Hessian among all features, by a Cholesky factorisation.

This is the default for models of up to a few thousand coefficients. The matrix also gives the exact posterior, for
empirical Bayes, and the standard errors. With `--l1`, coordinate descent minimises the same quadratic, and with
monotone columns `monotone.py` does.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import Objective
from streamgd.solvers.algebra import aliasing
from streamgd.solvers.algebra.factorisation import CholeskyFactor, inverse_root
from streamgd.solvers.algebra.lasso import lasso
from streamgd.solvers.full_pass.method import Step, objective_at
from streamgd.solvers.full_pass.monotone import nearest_monotone
from streamgd.solvers.full_pass.newton import ALMOST_FIXED, Newton
from streamgd.solvers.full_pass.preconditioning import MOST_LEVEL_MOVE
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, Quadratic

_QUICK_TO_INVERT = 300  # coefficients, which take milliseconds
_ILL_CONDITIONED = 1e-7  # A pivot this small leaves fewer than nine digits.
_JITTER = 1e-9  # of the diagonal. It makes a matrix with aliased features definite.


@dataclass(frozen=True)
class Cholesky(Newton):
    """Newton's method with the whole Hessian."""

    name: ClassVar[str] = "cholesky"

    def span(self, objective: Objective, width: int, size: int) -> int:
        return size

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        """Return Newton's step, after which aliased coefficients are 0. It is damped if it would throw a level far."""
        if prior.objective.l1:
            return _lasso_step(sums, prior)
        (size, outputs), coefficients = sums.coefficients.shape, sums.coefficients.ravel()
        matrix = prior.add_to(sums.hessian())
        gradient = (sums.gradient + prior.gradient_in_basis(sums.coefficients)).ravel()
        factor = factorise(matrix, sums, prior)

        start = np.zeros(size * outputs)
        start[factor.kept] = coefficients[factor.kept]
        if (aliased := coefficients - start).any():  # the others take over the work of a new reference
            start += factor.solve(matrix @ aliased)
            gradient = gradient + matrix @ (start - coefficients)
        step = factor.solve(gradient)
        needs_refining = factor.smallest_pivot < _ILL_CONDITIONED and not prior.is_estimated

        if prior.objective.loss.link is not IDENTITY:
            is_dense = np.arange(len(start)) < prior.layout.width * outputs
            most_move = np.where(is_dense, np.inf, MOST_LEVEL_MOVE + abs(start) / 2)
            if (abs(step) > most_move).any():  # as Levenberg and Marquardt do, add curvature to hold it back
                damped = matrix + np.diag(abs(gradient) / most_move)
                in_curves = int(prior.in_curves.sum()) * outputs
                factor = CholeskyFactor(damped, factor.kept, definite=in_curves)
                step = factor.solve(gradient)
        end, decrease = start - step, float(gradient @ step) / 2
        binding: tuple[str, ...] = ()
        if prior.layout.monotone:
            end, binding = nearest_monotone(end, factor, prior.frame.basis, prior.layout)
        if binding:  # the least that such a step gains, which unlike the gain itself is not lost in rounding
            decrease = float(np.sum(factor.whiten(end - start) ** 2)) / 2
        return Step(end.reshape(size, outputs), decrease, needs_refining, binding=binding)

    def variance_rounds(self, sums: Quadratic, prior: Prior) -> int:
        """Least squares has no further pass, so its variances must settle now. Other losses go on after the next."""
        quick = len(sums.matrix) <= _QUICK_TO_INVERT
        if prior.objective.loss.quadratic:
            return 40 if quick else 12
        return 6 if quick else 2

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        """Return the normal with the covariance (H + S)^-1, about the end of Newton's step."""
        (size, outputs), frame = sums.coefficients.shape, prior.frame
        try:
            root = covariance_root(sums, prior)
        except np.linalg.LinAlgError:  # the stand-in for earlier rows need not be convex
            return super().posterior(sums, prior)
        gradient = sums.gradient + prior.gradient_in_basis(sums.coefficients)
        mean = sums.coefficients - (root.T @ (root @ gradient.ravel())).reshape(size, outputs)
        standard_root = frame.to_standard(np.ascontiguousarray(root.T).reshape(size, -1)).reshape(size, outputs, -1)
        covariances = {}
        for block, _ in prior.curves:
            by_output = standard_root[block.features].transpose(1, 0, 2)
            covariances[block.name] = by_output @ by_output.transpose(0, 2, 1)
        variances = np.einsum("jki,jki->jk", standard_root, standard_root)
        return Posterior(frame.to_standard(mean), variances, covariances, float(sums.at(mean).totals[LOSS]))

    def fits_from_levels(self, sums: Quadratic, prior: Prior, features: Array) -> Mundlak:
        size, outputs = sums.coefficients.shape
        over_outputs = np.einsum("ikjk->ij", sums.hessian().reshape(size, outputs, size, outputs))
        hessian = prior.frame.matrix_to_standard(over_outputs, 1)
        levels = np.flatnonzero(prior.mask([block for block in prior.shrunk if block.is_categorical]))
        among_levels, across = hessian[np.ix_(levels, levels)], hessian[np.ix_(levels, features)]
        among_levels += np.diag(ALMOST_FIXED * prior.ridge[levels, 0] + _JITTER * np.diag(among_levels))
        fits, squares = np.zeros((size, len(features))), np.diag(hessian)[features]
        fits[levels] = np.linalg.solve(among_levels, across)
        unexplained = squares - np.einsum("pk,pk->k", fits[levels], across)
        return Mundlak(features, fits, np.maximum(unexplained, 0), squares / sums.totals[CURVATURE])


def _lasso_step(sums: Quadratic, prior: Prior) -> Step:
    """Return the proximal Newton step: to the minimum of the quadratic plus the L1 penalty."""
    frame, (size, outputs) = prior.frame, sums.coefficients.shape
    theta = frame.to_standard(sums.coefficients)
    matrix = frame.matrix_to_standard(prior.add_to(sums.hessian()), outputs)
    gradient = frame.gradient_to_standard(sums.gradient) + prior.gradient(theta)
    theta = lasso(matrix, gradient.ravel(), theta.ravel(), np.repeat(prior.l1, outputs))
    coefficients = frame.from_standard(theta.reshape(size, outputs))
    return Step(coefficients, objective_at(sums, prior) - objective_at(sums.at(coefficients), prior))


def factorise(matrix: Array, sums: Quadratic, prior: Prior, fixed: Array | None = None) -> CholeskyFactor:
    """Return the Cholesky factor of `matrix`, which is H + S, without the aliased coefficients.

    Of coefficients that are aliased with each other, the last in its order is left out, and so becomes the reference.
    That is the most common class, and in a factor the level that `fixed` marks, or else as `aliasing.order` has it.
    Curves come first, since their prior keeps them from being aliased.
    """
    (size, outputs), statistics, curves = sums.coefficients.shape, prior.statistics, prior.in_curves
    features = aliasing.order(prior.objective.loss, statistics, prior.layout, fixed)
    features = np.append(np.flatnonzero(curves), features[~curves[features]])
    classes = np.argsort(statistics.classes, kind="stable") if outputs > 1 else np.zeros(1, int)
    order = (features[:, None] * outputs + classes).ravel()
    floor = aliasing.floors(prior.frame.basis, statistics, sums.totals[CURVATURE], size)
    floors = np.repeat(floor[:, None], outputs, axis=1)
    if outputs > 1:  # beside a class that a level all but lacks, rounding would hide that the last is redundant
        floors[~prior.mask(prior.shrunk), classes[-1]] = np.inf
    return CholeskyFactor(matrix, order, floors.ravel(), int(curves.sum()) * outputs)


def covariance_root(sums: Quadratic, prior: Prior) -> Array:
    """Return R such that R'R is the inverse of H + S, with a little more curvature for the sake of aliased features."""
    matrix = prior.add_to(sums.hessian())
    diagonal = np.einsum("ii->i", matrix)  # a view
    diagonal += _JITTER * diagonal + np.where(diagonal > 0, 0, 1e-30 * sums.totals[CURVATURE])
    return inverse_root(matrix)
