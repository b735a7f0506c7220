"""Every fold's fit at every penalty, from one quadratic for each fold, without reading a row.

The training loss for a fold is the sum of all folds' quadratics less its own. For least squares the fits are exact.
For other losses each is one Newton step from where the quadratics were summed. `matrix_search.py` sums them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import UNCHOSEN
from streamgd.solvers.algebra.lasso import Profile, lasso
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

_L1_IN_A_DECADE = 10  # candidates. The lasso's fit changes faster with its penalty than a ridge's.
_L2_IN_A_DECADE = 5
_ROUNDING = 1e-14  # of a curvature
_TOLERANCE = 1e-7  # of the loss: what a sweep of coordinate descent must gain


@dataclass(frozen=True)
class Candidates:
    """Some candidate penalties, and each fold's fit at each of them."""

    path: PenaltyPath
    """The penalties, with the held-out losses that the quadratics predict."""
    points: Array
    """The coefficients in the basis, indexed by fold, feature, candidate and output."""


class FoldSums(NamedTuple):
    """What a pass has summed for one fold."""

    held_out: Quadratic
    training: Quadratic | None = None
    """The sums of all other folds, if they have been taken at a point of their own."""


class _TrainingProblem:
    """The mean loss of all folds but one, as theta' matrix theta / 2 - linear' theta in standard coordinates.

    The `free` coefficients, which neither penalty sees, are profiled out, so the attributes cover only the others.
    """

    def __init__(self, matrix: Array, linear: Array, free: Array, loss_scale: float) -> None:
        self._profile = Profile(matrix, free)
        self._gradient_at_zero = -linear
        self._tolerance = _TOLERANCE * loss_scale
        self.matrix = self._profile.matrix
        self.linear = self._profile.gradient(linear)
        diagonal = self.matrix.diagonal()
        self.curvatures = np.where(diagonal > _ROUNDING * matrix.diagonal()[~free], diagonal, 0)
        """The diagonal, with 0 for a coefficient that the free ones can replace, as the intercept can a constant."""
        self._last_solution = np.zeros(len(self.linear))

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """The matrix's eigenvalues and eigenvectors, which give the ridge's solution at any penalty."""
        return np.linalg.eigh(self.matrix)

    def solve(self, l1: float, l2: float) -> Array:
        """Return all of theta at the minimum under these penalties, and keep it as the lasso's next start."""
        if l1:
            diagonal, start = self.matrix.diagonal().copy(), self._last_solution
            np.fill_diagonal(self.matrix, diagonal + l2)  # and back below, which spares a copy of the matrix
            gradient = self.matrix @ start - self.linear
            solution = lasso(self.matrix, gradient, start, np.full(len(gradient), l1), self._tolerance)
            np.fill_diagonal(self.matrix, diagonal)
        else:
            values, vectors = self._spectrum
            solution = vectors @ (self.linear @ vectors / (np.maximum(values, 0) + l2))
        self._last_solution = solution
        return self._profile.step(self._gradient_at_zero, solution)


class FoldQuadratics:
    """The training problem and the held-out loss of each fold."""

    def __init__(self, fit: Fit, folds: list[FoldSums], names: tuple[str, ...], layout: Layout) -> None:
        """`fit` has the sums of all folds together as those of its pass. `names` are the penalties to choose."""
        self.names = names
        self.objective = fit.objective
        self.held_out = [replace(fold.held_out, matrix=fold.held_out.hessian()) for fold in folds]
        # All that is not being chosen, such as the smoothing of curves, is in this prior.
        prior = replace(fit, objective=fit.objective.with_penalties(dict.fromkeys(names, UNCHOSEN))).prior(layout)
        self.frame = frame = prior.frame
        self.shape = size, outputs = fit.sums.coefficients.shape
        penalty = np.kron(frame.matrix_to_standard(prior.matrix(), 1) / prior.weight, np.eye(outputs))
        free = np.repeat(prior.in_curves | (np.arange(size) == 0), outputs)
        loss_scale = fit.statistics.target_spread**2 if fit.objective.loss.quadratic else fit.sums.loss
        self.problems = []
        for fold in folds:
            training = fold.training or _subtract(fit.sums, fold.held_out)
            matrix = frame.matrix_to_standard(training.hessian(), outputs) / training.weight
            gradient = frame.gradient_to_standard(training.gradient).ravel() / training.weight
            linear = matrix @ frame.to_standard(training.coefficients).ravel() - gradient
            self.problems.append(_TrainingProblem(matrix + penalty, linear, free, loss_scale))

    def fit_candidates(self) -> Candidates:
        """Fit the folds along l1 for each l2, from the strongest of each until the held-out loss has clearly risen."""
        empty = PenaltyPath.empty(self.names, np.array([sums.weight for sums in self.held_out]))
        path, best_for_each_l2 = empty, empty
        points: list[Array] = []
        for l2 in self._l2_grid():
            along_l1 = empty
            for l1 in self._l1_grid():
                points.append(self._fit_folds(l1, l2))
                penalties = [l1 if name == "l1" else l2 for name in self.names]
                losses = [_loss_at(sums, point) for sums, point in zip(self.held_out, points[-1], strict=True)]
                along_l1 = along_l1.with_candidates(penalties, losses)
                if along_l1.ends_in_overfitting:
                    break
            path = path.with_candidates(along_l1.penalties, along_l1.losses)
            best = along_l1.best
            best_for_each_l2 = best_for_each_l2.with_candidates(along_l1.penalties[best], along_l1.losses[best])
            if best_for_each_l2.ends_in_overfitting:
                break
        return Candidates(path, np.stack(points, axis=2))

    def fit_current_penalty(self) -> Array:
        """Return each fold's coefficients at the penalties that the fit has now."""
        return self._fit_folds(self.objective.l1, self.objective.ridge if "l2" in self.names else 0.0)

    def _fit_folds(self, l1: float, l2: float) -> Array:
        """Return each fold's coefficients at these penalties, in the basis."""
        thetas = [problem.solve(l1, l2).reshape(self.shape) for problem in self.problems]
        return np.stack([self.frame.from_standard(theta) for theta in thetas])

    def _curvature_range(self) -> tuple[float, float]:
        """Return the least and the greatest curvature of a coefficient. Without standardising they lie far apart."""
        diagonal = np.max([problem.curvatures for problem in self.problems], axis=0)
        real = diagonal[diagonal > _ROUNDING * diagonal.max(initial=0)]
        return (float(real.min()), float(real.max())) if real.max(initial=0) > _ROUNDING**2 else (1.0, 1.0)

    def _l1_grid(self) -> list[float]:
        """Return the values of l1 to try: as in glmnet, from one that leaves all at 0 down to 1e-4 of that."""
        if "l1" not in self.names:
            return [self.objective.l1]
        least, most = self._curvature_range()
        top = max(float(np.abs(problem.linear).max(initial=0)) for problem in self.problems) or 1.0
        return _log_grid(top, 1e-4 * top * np.sqrt(least / most), _L1_IN_A_DECADE // len(self.names))

    def _l2_grid(self) -> list[float]:
        """Return the values of l2 to try, from far above the curvatures to far below. Beside l1 they are fewer."""
        if "l2" not in self.names:
            return [0.0]  # one that the user gives is in the matrices
        least, most = self._curvature_range()
        if "l1" in self.names:
            return _log_grid(10 * most, 1e-4 * least, 1)
        return _log_grid(1e3 * most, 1e-7 * least, _L2_IN_A_DECADE)


def _subtract(whole: Quadratic, part: Quadratic) -> Quadratic:
    """Return the totals, gradient and matrix of the rows that are not in `part`. Both must be at the same point."""
    totals, gradient = whole.totals - part.totals, whole.gradient - part.gradient
    return replace(whole, totals=totals, gradient=gradient, matrix=whole.matrix - part.matrix)


def _log_grid(top: float, bottom: float, in_a_decade: int) -> list[float]:
    """Return values that fall in equal ratios from `top` to about `bottom`."""
    steps = int(np.log10(top / bottom) * in_a_decade + 0.5)
    return [top * 10 ** (-step / in_a_decade) for step in range(steps + 1)]


def _loss_at(sums: Quadratic, coefficients: Array) -> float:
    """Return the summed loss at these coefficients. Unlike `Quadratic.at`, it takes a matrix that is already whole."""
    step = (coefficients - sums.coefficients).ravel()
    return float(sums.totals[LOSS] + step @ (sums.gradient.ravel() + sums.matrix @ step / 2))
