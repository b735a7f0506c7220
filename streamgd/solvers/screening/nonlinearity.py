"""Whether a linear model has missed curves, judged in a few milliseconds from its residuals on a few rows.

At the end of a job, the answer becomes the note that suggests `--curves`.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.solvers.screening.residuals import Residuals

# Nearly every job runs this test, so these two keep it to milliseconds.
_MOST_ROWS = 4096
_MOST_VALUES = 1 << 16
_FEWEST_ROWS = 200  # with fewer in a bin, its sum is far from normal
_BINS = 12
_MOST_COLUMNS = 6  # that get broken lines, and that the note can name
_CHANCE = 48.0  # a chi-square of twelve degrees of freedom gets this large three times in a million


class Nonlinearity(NamedTuple):
    """The numbers in which the residuals are clearly not linear, the clearest first."""

    features: list[int]
    """Their places among the dense features, not counting the intercept."""
    gain: float
    """The share of the loss that curves would save."""


def subsample(sample: Batch) -> Batch:
    """Return as many random rows as are quick to test, or none if those would be too few."""
    rows = min(_MOST_ROWS, _MOST_VALUES // sample.width, sample.rows)
    if rows < _FEWEST_ROWS:
        rows = 0
    chosen = np.random.default_rng(0).choice(sample.rows, rows, replace=False)
    return sample.take(np.sort(chosen))


def find_nonlinearity(rows: Batch, residuals: Residuals) -> Nonlinearity:
    """Return the columns whose bins differ in their mean residual, and what broken lines in them would gain."""
    values = np.ascontiguousarray(rows.dense.T[1:])
    edges = np.sort(values, axis=1)[:, np.arange(1, _BINS) * rows.rows // _BINS]
    bins = np.repeat(_BINS * np.arange(len(values), dtype=np.int16)[:, None], rows.rows, axis=1)
    for edge in edges.T:
        bins += values > edge[:, None]
    by_output = [_chi_squares(bins, gradient - gradient.mean()) for gradient in residuals.gradient]
    chi_squares = np.max(by_output, axis=0)
    order = np.argsort(-chi_squares, kind="stable")[:_MOST_COLUMNS]
    count = np.count_nonzero(chi_squares[order] > _CHANCE)
    if not count:
        return Nonlinearity([], 0.0)
    # A penalty, or stopping early, leaves slopes among the residuals. Those are no curves.
    lines = np.nan_to_num(values[order] - edges[order, :1])
    lines = np.vstack([np.ones(rows.rows), lines, np.isnan(values[order])])
    hinges = np.fmax(0, values[order, None] - edges[order, ::2, None]).reshape(-1, rows.rows)
    gain = _gain(np.vstack([lines, hinges]), residuals) - _gain(lines, residuals)
    return Nonlinearity(order[:count].tolist(), gain / residuals.loss)


def _chi_squares(bins: Array, gradient: Array) -> Array:
    """Return for each column the sum over its bins of sum(gradient)^2 / sum(gradient^2)."""
    sums, squares = (
        np.bincount(bins.ravel(), np.tile(own, len(bins)), len(bins) * _BINS) for own in (gradient, gradient**2)
    )
    return np.asarray((sums**2 / (squares + 1e-300)).reshape(-1, _BINS).sum(axis=1))


def _gain(features: Array, residuals: Residuals) -> float:
    """Return by how much a Newton step in these features would lower the loss on other rows.

    That is g' H^-1 g / 2, without each row's product with itself, which only fits its own noise.
    """
    gain = 0.0
    for gradient, curvature in zip(residuals.gradient, residuals.curvature, strict=True):
        weighted, noisy = features * np.sqrt(curvature), features * gradient
        matrix, slope = weighted @ weighted.T, noisy.sum(axis=1)
        matrix += np.diag(1e-8 * np.diag(matrix) + 1e-100)
        gain += np.trace(np.linalg.solve(matrix, np.outer(slope, slope) - noisy @ noisy.T)) / 2
    return float(gain)
