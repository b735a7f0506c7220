"""Newton's step from the whole matrix: (H + S) step = -(gradient + S theta), by a Cholesky factor.

It is exact for least squares after one pass, and takes a handful of passes for other smooth losses.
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
from streamgd.solvers.full_pass.method import FitProgress, Step, StepMethod, objective_at
from streamgd.solvers.full_pass.preconditioning import REACH
from streamgd.solvers.prior.blocks import BlockKind
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, Quadratic

ALMOST_FIXED = 1e-3
"""The share of their prior that levels keep when a feature is fitted from them. It picks one of many equal fits."""
_SMALL = 10_000  # rows, over which one more pass costs nothing
_CHEAP = 300  # coefficients
_ILL_CONDITIONED = 1e-7  # a pivot this small leaves fewer than nine digits


@dataclass(frozen=True)
class Newton(StepMethod):
    """What the two ways of finding Newton's step have in common."""

    solver: ClassVar[str] = "newton"
    most_passes: ClassVar[int] = 60
    newton: ClassVar[bool] = True

    def accepts(self, sums: Quadratic, best: Quadratic, prior: Prior, progress: FitProgress) -> bool:
        return prior.objective.loss.quadratic or super().accepts(sums, best, prior, progress)

    def tolerance(self, prior: Prior) -> float:
        return 1e-14 if prior.statistics.rows <= _SMALL and not prior.is_estimated else 1e-8


@dataclass(frozen=True)
class Cholesky(Newton):
    name: ClassVar[str] = "cholesky"

    def span(self, objective: Objective, width: int, size: int) -> int:
        return size

    def rounds(self, sums: Quadratic, prior: Prior) -> int:
        if prior.objective.loss.quadratic:
            return 40 if len(sums.matrix) <= _CHEAP else 12
        return 6 if len(sums.matrix) <= _CHEAP else 2

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        (size, outputs), frame = sums.coefficients.shape, prior.frame
        try:
            root = covariance_root(sums, prior)
        except np.linalg.LinAlgError:  # the stand-in for earlier rows need not be convex
            return super().posterior(sums, prior)
        gradient = sums.gradient + prior.gradient_in_basis(sums.coefficients)
        mean = sums.coefficients - (root.T @ (root @ gradient.ravel())).reshape(size, outputs)
        columns = frame.to_standard(np.ascontiguousarray(root.T).reshape(size, -1)).reshape(size, outputs, -1)
        covariances = {}
        for block, _ in prior.curves:
            own = columns[block.features].transpose(1, 0, 2)
            covariances[block.name] = own @ own.transpose(0, 2, 1)
        variances = np.einsum("jki,jki->jk", columns, columns)
        return Posterior(frame.to_standard(mean), variances, covariances, float(sums.at(mean).totals[LOSS]))

    def fits_from_levels(self, sums: Quadratic, prior: Prior, features: Array) -> Mundlak:
        size, outputs = sums.coefficients.shape
        summed = np.einsum("ikjk->ij", sums.hessian().reshape(size, outputs, size, outputs))
        curvature = prior.frame.matrix_to_standard(summed, 1)
        levels = np.flatnonzero(
            prior.mask([b for b in prior.shrunk if b.kind in (BlockKind.LEVELS, BlockKind.INDICATORS)])
        )
        own, across = curvature[np.ix_(levels, levels)], curvature[np.ix_(levels, features)]
        own += np.diag(ALMOST_FIXED * prior.ridge[levels, 0] + 1e-9 * np.diag(own))
        fits, squares = np.zeros((size, len(features))), np.diag(curvature)[features]
        fits[levels] = np.linalg.solve(own, across)
        unexplained = squares - np.einsum("pk,pk->k", fits[levels], across)
        return Mundlak(features, fits, np.maximum(unexplained, 0), squares / sums.totals[CURVATURE])

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        if prior.objective.l1:
            return _lasso_step(sums, prior)
        (size, outputs), coefficients = sums.coefficients.shape, sums.coefficients.ravel()
        matrix = prior.add_to(sums.hessian())
        gradient = (sums.gradient + prior.gradient_in_basis(sums.coefficients)).ravel()
        factor, start = factorise(matrix, sums, prior), np.zeros(size * outputs)
        start[factor.kept] = coefficients[factor.kept]
        if (dropped := coefficients - start).any():  # the others take over the work of a new reference
            start += factor.solve(matrix @ dropped)
            gradient = gradient + matrix @ (start - coefficients)
        step = factor.solve(gradient)
        if prior.objective.loss.link is not IDENTITY:
            # A rare level can be thrown so far that no curvature is left to bring it back. Damping holds it near.
            reach = np.where(np.arange(len(start)) < prior.layout.width * outputs, np.inf, REACH + abs(start) / 2)
            if (abs(step) > reach).any():
                definite = int(prior.in_curves.sum()) * outputs
                step = CholeskyFactor(matrix + np.diag(abs(gradient) / reach), factor.kept, definite=definite).solve(
                    gradient
                )
        return Step(
            (start - step).reshape(size, outputs),
            decrease=float(gradient @ step) / 2,
            refine=factor.smallest_pivot < _ILL_CONDITIONED and not prior.is_estimated,
        )


def _lasso_step(sums: Quadratic, prior: Prior) -> Step:
    frame, (size, outputs) = prior.frame, sums.coefficients.shape
    theta = frame.to_standard(sums.coefficients)
    matrix = frame.matrix_to_standard(prior.add_to(sums.hessian()), outputs)
    gradient = frame.gradient_to_standard(sums.gradient) + prior.gradient(theta)
    theta = lasso(matrix, gradient.ravel(), theta.ravel(), np.repeat(prior.l1, outputs))
    coefficients = frame.from_standard(theta.reshape(size, outputs))
    return Step(coefficients, objective_at(sums, prior) - objective_at(sums.at(coefficients), prior))


def factorise(matrix: Array, sums: Quadratic, prior: Prior, fixed: Array | None = None) -> CholeskyFactor:
    """Return the factor of H + S. What comes last in it becomes the reference, such as the most common class."""
    (size, outputs), statistics, curves = sums.coefficients.shape, prior.statistics, prior.in_curves
    features = aliasing.order(prior.objective.loss, statistics, prior.layout, fixed)
    features = np.append(np.flatnonzero(curves), features[~curves[features]])
    classes = np.argsort(statistics.classes, kind="stable") if outputs > 1 else np.zeros(1, int)
    floor = aliasing.floors(prior.frame.basis, statistics, sums.totals[CURVATURE], size)
    floors = np.repeat(floor[:, None], outputs, axis=1)
    if outputs > 1:  # beside a class that a level all but lacks, rounding would hide that the last is redundant
        floors[~prior.mask(prior.shrunk), classes[-1]] = np.inf
    return CholeskyFactor(
        matrix, (features[:, None] * outputs + classes).ravel(), floors.ravel(), int(curves.sum()) * outputs
    )


def covariance_root(sums: Quadratic, prior: Prior) -> Array:
    """Return R such that R'R is the inverse of H + S, with a little more curvature for the sake of aliased features."""
    matrix = prior.add_to(sums.hessian())
    diagonal = np.einsum("ii->i", matrix)
    diagonal += 1e-9 * diagonal + np.where(diagonal > 0, 0, 1e-30 * sums.totals[CURVATURE])
    return inverse_root(matrix)
