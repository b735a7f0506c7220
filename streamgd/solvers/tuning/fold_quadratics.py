"""Every fold's fit at every penalty, from one quadratic for each fold. No row is read.

For least squares these are the exact fits. For other losses each is one Newton step from where they were summed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import UNCHOSEN
from streamgd.solvers.algebra.lasso import Profile, lasso
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

_L1_IN_A_DECADE = 10
_L2_IN_A_DECADE = 5
_ROUNDING = 1e-14
_TOLERANCE = 1e-7  # of the loss: what a sweep of coordinate descent must gain


@dataclass(frozen=True)
class Candidates:
    path: PenaltyPath
    """With the losses that the quadratics give."""
    points: Array
    """Folds by coefficients by candidates by outputs, in the basis."""


class Fold(NamedTuple):
    own: Quadratic
    others: Quadratic | None = None
    """Those of all other rows, if they have been summed at a point of their own."""


class _Training:
    """The mean loss of all folds but one, in standard coordinates, with the free coefficients at their best."""

    def __init__(self, matrix: Array, pull: Array, free: Array, loss: float) -> None:
        """The function is theta' matrix theta / 2 - pull' theta. Neither penalty sees the `free` coefficients."""
        self.profile = Profile(matrix, free)
        self.gradient = -pull
        self.matrix = self.profile.matrix
        own = self.matrix.diagonal()
        self.curvatures = np.where(own > _ROUNDING * matrix.diagonal()[~free], own, 0)
        """0 for a coefficient that the free ones can stand in for, as the intercept can for a constant."""
        self.pull = self.profile.gradient(pull)
        self.enough = _TOLERANCE * loss
        self.slopes = np.zeros(len(self.pull))
        self._spectrum: tuple[Array, Array] | None = None

    def fit(self, l1: float, l2: float) -> Array:
        """It starts from the last fit."""
        if l1:
            diagonal = self.matrix.diagonal().copy()
            np.fill_diagonal(self.matrix, diagonal + l2)
            gradient = self.matrix @ self.slopes - self.pull
            self.slopes = lasso(self.matrix, gradient, self.slopes, np.full(len(gradient), l1), self.enough)
            np.fill_diagonal(self.matrix, diagonal)
        else:
            values, vectors = self._spectrum = self._spectrum or np.linalg.eigh(self.matrix)
            self.slopes = vectors @ (self.pull @ vectors / (np.maximum(values, 0) + l2))
        return self.profile.step(self.gradient, self.slopes)


class FoldQuadratics:
    def __init__(self, fit: Fit, folds: list[Fold], names: tuple[str, ...], layout: Layout) -> None:
        """`fit` has the sums of all folds together as those of its pass."""
        self.folds = [replace(fold.own, matrix=fold.own.hessian()) for fold in folds]
        self.names = names
        self.objective = fit.objective
        # All that is not being chosen, such as the shrinking of rare levels, is in this prior.
        rest = self.objective.with_penalties(dict.fromkeys(names, UNCHOSEN))
        prior, whole = replace(fit, objective=rest).prior(layout), fit.sums
        self.frame = frame = prior.frame
        self.coefficients = whole.coefficients
        outputs = whole.coefficients.shape[1]
        penalty = np.kron(frame.matrix_to_standard(prior.matrix(), 1) / prior.weight, np.eye(outputs))
        free = np.repeat(prior.in_curves | (np.arange(len(whole.coefficients)) == 0), outputs)
        spread = fit.statistics.target_spread**2 if self.objective.loss.quadratic else whole.loss
        self.trainings = []
        for fold in folds:
            quadratic = fold.others or _without(whole, fold.own)
            matrix = frame.matrix_to_standard(quadratic.hessian(), outputs) / quadratic.weight
            gradient = frame.gradient_to_standard(quadratic.gradient).ravel() / quadratic.weight
            pull = matrix @ frame.to_standard(quadratic.coefficients).ravel() - gradient
            self.trainings.append(_Training(matrix + penalty, pull, free, spread))

    def candidates(self) -> Candidates:
        """Along l1 for each l2, from the strongest penalty until the held-out loss has clearly turned."""
        weights = np.array([fold.weight for fold in self.folds])
        path, bests = PenaltyPath.empty(self.names, weights), PenaltyPath.empty(self.names, weights)
        points: list[Array] = []
        for l2 in self._l2s():
            row = PenaltyPath.empty(self.names, weights)
            for l1 in self._l1s():
                points.append(self._fits(l1, l2))
                penalties = [{"l1": l1, "l2": l2}[name] for name in self.names]
                row = row.extended(penalties, [*map(_loss_at, self.folds, points[-1])])
                if row.has_turned:
                    break
            path = path.extended(row.penalties, row.losses)
            bests = bests.extended(row.penalties[row.best], row.losses[row.best])
            if bests.has_turned:
                break
        return Candidates(path, np.stack(points, axis=2))

    def fits(self) -> Array:
        """Each fold's, at the penalty that the fit has."""
        return self._fits(self.objective.l1, self.objective.ridge * ("l2" in self.names))

    def _fits(self, l1: float, l2: float) -> Array:
        thetas = (training.fit(l1, l2).reshape(self.coefficients.shape) for training in self.trainings)
        return np.stack([*map(self.frame.from_standard, thetas)])

    def _curvatures(self) -> tuple[float, float]:
        """The greatest and the least that a coefficient has. Without standardising they lie far apart."""
        diagonal = np.max([training.curvatures for training in self.trainings], axis=0)
        real = diagonal[diagonal > _ROUNDING * diagonal.max(initial=0)]
        return (float(real.max()), float(real.min())) if real.max(initial=0) > _ROUNDING**2 else (1.0, 1.0)

    def _l1s(self) -> Iterator[float]:
        if "l1" not in self.names:
            return iter([self.objective.l1])
        most, least = self._curvatures()
        top = max(float(np.abs(training.pull).max(initial=0)) for training in self.trainings) or 1.0
        return _descending(top, 1e-4 * top * np.sqrt(least / most), _L1_IN_A_DECADE // len(self.names))

    def _l2s(self) -> Iterator[float]:
        if "l2" not in self.names:
            return iter([0.0])  # one that is given is in the matrices
        most, least = self._curvatures()
        if "l1" in self.names:
            return _descending(10 * most, 1e-4 * least, 1)
        return _descending(1e3 * most, 1e-7 * least, _L2_IN_A_DECADE)


def _without(whole: Quadratic, part: Quadratic) -> Quadratic:
    totals, gradient = whole.totals - part.totals, whole.gradient - part.gradient
    return replace(whole, totals=totals, gradient=gradient, matrix=whole.matrix - part.matrix)


def _descending(top: float, bottom: float, in_a_decade: int) -> Iterator[float]:
    steps = int(np.log10(top / bottom) * in_a_decade + 0.5)
    return (top * 10 ** (-step / in_a_decade) for step in range(steps + 1))


def _loss_at(quadratic: Quadratic, coefficients: Array) -> float:
    """As `Quadratic.at`, without a copy of the matrix, which must be symmetric."""
    step = (coefficients - quadratic.coefficients).ravel()
    return float(quadratic.totals[LOSS] + step @ (quadratic.gradient.ravel() + quadratic.matrix @ step / 2))
