"""Whether a linear model has missed curves, judged in a few milliseconds from its residuals on a few rows."""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.solvers.screening.residuals import Residuals

_MOST_ROWS = 4096
_MOST_VALUES = 1 << 16
_FEWEST_ROWS = 200
_BINS = 12
_MOST_BENDS = 6
_CHANCE = 48.0  # a chi-square of twelve degrees of freedom gets this large three times in a million


class Nonlinearity(NamedTuple):
    features: list[int]
    """Their places among the dense ones."""
    gain: float
    """The share of the loss that curves would save."""


def subsample(sample: Batch) -> Batch:
    """As many rows as are quick to look at."""
    rows = min(_MOST_ROWS, _MOST_VALUES // sample.width, sample.rows)
    chosen = np.random.default_rng(0).choice(sample.rows, rows * (rows >= _FEWEST_ROWS), replace=False)
    return sample.take(np.sort(chosen))


def find_nonlinearity(rows: Batch, residuals: Residuals) -> Nonlinearity:
    """Bins of the residuals point out the columns, and a fit of broken lines in those says how much is to gain."""
    values = np.ascontiguousarray(rows.dense.T[1:])
    edges = np.sort(values, axis=1)[:, np.arange(1, _BINS) * rows.rows // _BINS]
    cells = np.repeat(_BINS * np.arange(len(values), dtype=np.int16)[:, None], rows.rows, axis=1)
    for edge in edges.T:
        cells += values > edge[:, None]
    surprises = np.max([_surprises(cells, gradient - gradient.mean()) for gradient in residuals.gradient], axis=0)
    order = np.argsort(-surprises, kind="stable")[:_MOST_BENDS]
    if not (count := np.count_nonzero(surprises[order] > _CHANCE)):
        return Nonlinearity([], 0.0)
    # A penalty, or stopping early, leaves slopes among the residuals. Those are no curves.
    lines = np.nan_to_num(values[order] - edges[order, :1])
    lines = np.vstack([np.ones(rows.rows), lines, np.isnan(values[order])])
    hinges = np.fmax(0, values[order, None] - edges[order, ::2, None]).reshape(-1, rows.rows)
    gain = _gain(np.vstack([lines, hinges]), residuals) - _gain(lines, residuals)
    return Nonlinearity(order[:count].tolist(), gain / residuals.loss)


def _surprises(cells: Array, gradient: Array) -> Array:
    """For each column, a chi-square of the sums in its bins."""
    sums, squares = (
        np.bincount(cells.ravel(), np.tile(own, len(cells)), len(cells) * _BINS) for own in (gradient, gradient**2)
    )
    return np.asarray((sums**2 / (squares + 1e-300)).reshape(-1, _BINS).sum(axis=1))


def _gain(features: Array, residuals: Residuals) -> float:
    """By how much a fit of these would lower the loss, less what it gains from each row's own noise."""
    gain = 0.0
    for gradient, curvature in zip(residuals.gradient, residuals.curvature, strict=True):
        weighted, noisy = features * np.sqrt(curvature), features * gradient
        matrix, slope = weighted @ weighted.T, noisy.sum(axis=1)
        matrix += np.diag(1e-8 * np.diag(matrix) + 1e-100)
        gain += np.trace(np.linalg.solve(matrix, np.outer(slope, slope) - noisy @ noisy.T)) / 2
    return float(gain)
