"""How much a further smooth term would gain, judged from what a fit leaves of each row.

The search for crossings scores its candidates with this, and subtracts each one that it takes from the residuals.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.solvers.screening.residuals import Residuals

_VARIANCES = np.logspace(-1, 7, 33)  # of the prior, in units of the noise along a term's main direction


class TermScore(NamedTuple):
    """What one Newton step in a term's coefficients, under the best of a range of priors, would achieve."""

    log_bayes_factor: float
    """The log of how much more probable the term makes the data."""
    gain: float
    """The share of the noise that it would explain in other rows."""
    step: Array
    """Its coefficients for each output."""


def score_term(entries: Sparse, shapes: Array, residuals: Residuals) -> TermScore:
    """Return the score of the term whose features are `entries`, with a multiple of shapes shapes' as its prior.

    Along each eigenvector of the curvature, let z be the gradient over its standard error, and s the prior's ratio of
    signal to noise. The log Bayes factor is sum(z^2 s / (1 + s) - log(1 + s)) / 2. Each direction's noise is measured
    on the rows that it rests on, so that neither an outlier nor uneven noise passes for an effect.
    """
    size, noise = len(shapes), residuals.noise
    log_bayes_factor, gain, steps = 0.0, 0.0, []
    for gradient, curvature in zip(residuals.gradient, residuals.curvature, strict=True):
        slope, matrices = np.zeros(size), np.zeros((2, size, size))
        _add_sums(entries, gradient, curvature, slope, matrices)
        curvatures, turn = np.linalg.eigh(shapes.T @ matrices[0] @ shapes)
        kept = curvatures > 1e-7 * curvatures[-1]
        if not (kept.any() and noise > 0):
            steps.append(np.zeros(size))
            continue
        curvatures, directions = curvatures[kept], shapes @ turn[:, kept]
        scores = slope @ directions
        noises = np.maximum(np.einsum("pd,pd->d", matrices[1] @ directions, directions), noise * curvatures / 2)
        signals = _VARIANCES[:, None] * (curvatures / curvatures[-1]) ** 2 * noises[-1] / noises
        by_variance = (scores**2 / noises * signals / (1 + signals) - np.log1p(signals)).sum(axis=1) / 2
        signal = signals[by_variance.argmax()]
        effects = -signal / (1 + signal) * scores / curvatures
        log_bayes_factor += max(0.0, by_variance.max())
        gain += effects**2 @ curvatures / (noise * np.count_nonzero(curvature))
        steps.append(directions @ effects)
    return TermScore(float(log_bayes_factor), float(gain), np.array(steps))


def subtract_term(entries: Sparse, step: Array, residuals: Residuals) -> None:
    """Change the residuals' gradients in place, as adding the term with these coefficients would."""
    rows = np.repeat(np.arange(len(entries.starts) - 1), np.diff(entries.starts))
    for gradient, curvature, own in zip(residuals.gradient, residuals.curvature, step, strict=True):
        gradient += curvature * np.bincount(rows, entries.values * own[entries.indices], len(gradient))


@kernel
def _add_sums(entries: Sparse, gradient: Array, curvature: Array, slope: Array, matrices: Array) -> None:
    """Add each row's g x to `slope`, its h x x' to `matrices[0]`, and its g^2 x x' to `matrices[1]`."""
    starts, indices, values = entries
    for i in range(len(gradient)):
        for c in range(starts[i], starts[i + 1]):
            slope[indices[c]] += gradient[i] * values[c]
            for d in range(starts[i], starts[i + 1]):
                matrices[0, indices[c], indices[d]] += curvature[i] * values[c] * values[d]
                matrices[1, indices[c], indices[d]] += gradient[i] ** 2 * values[c] * values[d]
