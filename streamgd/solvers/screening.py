"""How much a further smooth term would gain, judged from what a fit leaves of each row."""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch, Layout, Sparse
from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.objective.classification import Logistic
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.objective.regression import Squared
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.full_pass.pilot import rough_fit
from streamgd.solvers.sums.quadratic import LOSS, Question
from streamgd.solvers.weights import FILL, Weights

_OUTLIER = 4.0  # median errors
_EXACT = 1e-9  # of a constant's loss
_VARIANCES = np.logspace(-1, 7, 33)  # in units of the noise along a term's main direction


class Residuals(NamedTuple):
    """For each output and row, the weighted derivatives of the loss."""

    gradient: Array
    curvature: Array
    loss: float
    """Of all the rows."""

    @classmethod
    def of(cls, loss: Loss, weights: Weights, rows: Batch, layout: Layout) -> "Residuals":
        basis = Basis.shifted(weights.scaling[FILL], intercept=True)
        coefficients = Frame(basis, weights.scaling, layout.flags).from_standard(
            np.vstack([weights.dense.T, weights.sparse])
        )
        measured = Question(loss, basis, coefficients, matrix=False).measure(rows)
        gradient, curvature, coupling = measured.rows.transpose(1, 2, 0).copy()
        return cls(gradient, curvature - coupling**2, float(measured.totals[LOSS]))

    def thinned(self, step: int) -> "Residuals":
        return Residuals(self.gradient[:, ::step].copy(), self.curvature[:, ::step].copy(), self.loss / step)

    @property
    def noise(self) -> float:
        return float(np.vdot(self.gradient, self.gradient) / self.curvature.sum())


def left_by_fit(objective: Objective, rows: Batch, layout: Layout) -> Residuals | None:
    """None if there is nothing left to explain. A loss with a kink or a straight part is stood in for."""
    loss = objective.loss
    if not rows.rows or not np.ptp(rows.target - rows.offset):
        return None
    if stand_in := loss.robust or not loss.smooth:
        loss = Logistic(loss.parameter) if loss.classifies else Squared()
    objective = Objective(loss, intercept=objective.intercept)
    solver = rough_fit(objective, rows, layout)
    residuals = Residuals.of(loss, solver.weights(layout), rows, layout)
    if stand_in and not loss.classifies:
        reach = _OUTLIER * np.median(np.abs(residuals.gradient))
        residuals.gradient.clip(-reach, reach, out=residuals.gradient)
    exact = solver.loss is None or solver.loss < _EXACT * solver.progress.first_loss
    return None if exact or not np.isfinite(residuals.noise) else residuals


class Trial(NamedTuple):
    evidence: float
    """The log of how much more probable the term makes the data."""
    gain: float
    """The share of the noise that it would explain in other rows."""
    step: Array
    """Its coefficients for each output."""


def trial(entries: Sparse, shapes: Array, residuals: Residuals) -> Trial:
    """`shapes` are the term's likeliest functions, as columns whose products make its prior.

    The noise of each is measured on the rows that it rests on, so that neither an outlier nor uneven noise
    passes for an effect.
    """
    size, noise = len(shapes), residuals.noise
    evidence, gain, steps = 0.0, 0.0, []
    for gradient, curvature in zip(residuals.gradient, residuals.curvature, strict=True):
        slope, matrices = np.zeros(size), np.zeros((2, size, size))
        _sum(entries, gradient, curvature, slope, matrices)
        curvatures, turn = np.linalg.eigh(shapes.T @ matrices[0] @ shapes)
        kept = curvatures > 1e-7 * curvatures[-1]
        if not (kept.any() and noise > 0):
            steps.append(np.zeros(size))
            continue
        curvatures, directions = curvatures[kept], shapes @ turn[:, kept]
        scores = slope @ directions
        noises = np.maximum(np.einsum("pd,pd->d", matrices[1] @ directions, directions), noise * curvatures / 2)
        signals = _VARIANCES[:, None] * (curvatures / curvatures[-1]) ** 2 * noises[-1] / noises
        evidences = (scores**2 / noises * signals / (1 + signals) - np.log1p(signals)).sum(axis=1) / 2
        signal = signals[evidences.argmax()]
        effects = -signal / (1 + signal) * scores / curvatures
        evidence += max(0.0, evidences.max())
        gain += effects**2 @ curvatures / (noise * np.count_nonzero(curvature))
        steps.append(directions @ effects)
    return Trial(float(evidence), float(gain), np.array(steps))


def take_step(entries: Sparse, step: Array, residuals: Residuals) -> None:
    """Change the gradients as the term's coefficients would."""
    rows = np.repeat(np.arange(len(entries.starts) - 1), np.diff(entries.starts))
    for gradient, curvature, own in zip(residuals.gradient, residuals.curvature, step, strict=True):
        gradient += curvature * np.bincount(rows, entries.values * own[entries.indices], len(gradient))


@kernel
def _sum(entries: Sparse, gradient: Array, curvature: Array, slope: Array, matrices: Array) -> None:
    starts, indices, values = entries
    for i in range(len(gradient)):
        for c in range(starts[i], starts[i + 1]):
            slope[indices[c]] += gradient[i] * values[c]
            for d in range(starts[i], starts[i + 1]):
                matrices[0, indices[c], indices[d]] += curvature[i] * values[c] * values[d]
                matrices[1, indices[c], indices[d]] += gradient[i] ** 2 * values[c] * values[d]
