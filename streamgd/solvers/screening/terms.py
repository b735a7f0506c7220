"""How much a further smooth term would gain."""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.solvers.screening.residuals import Residuals

_VARIANCES = np.logspace(-1, 7, 33)  # in units of the noise along a term's main direction


class TermScore(NamedTuple):
    log_bayes_factor: float
    """The log of how much more probable the term makes the data."""
    gain: float
    """The share of the noise that it would explain in other rows."""
    step: Array
    """Its coefficients for each output."""


def score_term(entries: Sparse, shapes: Array, residuals: Residuals) -> TermScore:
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
    return TermScore(float(evidence), float(gain), np.array(steps))


def subtract_term(entries: Sparse, step: Array, residuals: Residuals) -> None:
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
