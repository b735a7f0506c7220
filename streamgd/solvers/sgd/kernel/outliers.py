"""Finds outliers: values that lie far beyond all others of their column, in rows that do not bear them out.

A column's *extent* is its largest standardised value so far, and a value is *far* if it is past a limit that grows with
the extent. A heavy tail has no such gap, and a far value that is real moves the target as the model expects. When far
values keep coming, the data has changed, and they are accepted.
"""

import math

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET
from streamgd.core.arrays import Array
from streamgd.jit import helper, spans, total
from streamgd.objective.losses import MARGIN, row_loss
from streamgd.solvers.sgd.kernel.context import StepContext
from streamgd.solvers.sgd.kernel.margins import margin_of, sparse_weight
from streamgd.solvers.sgd.kernel.rescaling import mean_weight_of, restart_averages
from streamgd.solvers.sgd.state import COUNT, CURVATURES, VALUE
from streamgd.solvers.statistics import TOTAL
from streamgd.solvers.weights import CENTER, INVERSE, dense_dot

ACCEPTED, SUSPECT, OUTLIER = range(3)
"""The verdicts. A suspect row is learned, but sets no scale. An outlier is passed over."""

USUAL_EXTENT = 5.0  # standard deviations, which any column is taken to reach
_WIDEST_GAP = 15.0  # the largest ratio of one value to the next that a heavy tail may have
MOST_SHARE = 0.02  # of the rows: any more are part of the data
_FEW_VALUES = 16  # so few tell little of a scale
_LIMIT_OF_FEW = 1e4  # the limit until there are more


@helper
def _limit(extent: float) -> float:
    """Return how far out a value may lie, in standard deviations. A tail that is long already may have wider gaps."""
    extent = max(extent, USUAL_EXTENT)
    return extent * min(extent, _WIDEST_GAP)


def erase_outliers(columns: Array) -> int:
    """Make the values of a sample that lie beyond the limit of the others missing, and return in how many rows."""
    found = np.zeros(len(columns), bool)
    highest = np.fmax.reduce(columns, axis=0, initial=-np.inf)
    lowest = np.fmin.reduce(columns, axis=0, initial=np.inf)
    some = np.sort(columns[:: 1 + len(columns) // 1000].T)  # a missing value goes last
    counts, every = np.count_nonzero(~np.isnan(some), axis=1), np.arange(len(some))
    if not (counts >= 12).any():
        return 0
    middles = some[every, counts // 2]
    squares = np.sort((some - middles[:, None]) ** 2).cumsum(axis=1)
    near = np.maximum(1, counts * 2 // 3)
    spreads = np.sqrt(squares[every, near - 1] / near)
    for j in np.flatnonzero((counts >= 12) & (np.maximum(highest - middles, middles - lowest) > _limit(0.0) * spreads)):
        distances = np.abs(columns[:, j] - middles[j])
        beyond = distances >= _first_outlier(distances[~np.isnan(distances)])
        columns[beyond, j] = np.nan
        found |= beyond
    return int(found.sum())


def _first_outlier(distances: Array) -> float:
    """Return the least distance from the median that lies beyond the limit of all smaller ones, or infinity."""
    varied = int(np.count_nonzero(distances))
    most = min(max(4, int(MOST_SHARE * varied)), varied // 3)
    if not most:
        return math.inf
    distances = np.partition(distances, -most - 1)
    top, rest = np.sort(distances[-most - 1 :]), distances[: -most - 1]
    spreads = np.sqrt((rest @ rest + np.cumsum(top[:-1] ** 2)) / (len(rest) + 1 + np.arange(most)))
    for n in np.flatnonzero(top[1:] > USUAL_EXTENT * top[:-1]):
        if top[n + 1] > _limit(top[n] / spreads[n]) * spreads[n]:
            return float(top[n + 1])
    return math.inf


@helper
def judge(c: StepContext, values: Array, count: int) -> int:
    """Return the verdict on a row that has some large value. An accepted row widens the extents."""
    state, z = c.state, c.scratch.features.row.z
    target = (
        0.0 if c.objective.classifies else abs(values[TARGET] - state.scaling[CENTER, 0]) * state.scaling[INVERSE, 0]
    )
    beyond = 0.0
    for j in spans(1, len(z)):
        beyond += max(max(z[j], -z[j]) - _limit(state.extents[j]), 0.0)
    far = total(beyond) > 0 or target > _limit(state.extents[0])
    for a in range(len(state.levels)):
        far |= abs(c.scratch.features.row.amounts[a]) > _limit(state.multiplier_extents[a])
    verdict = _judge_far(c, values, count, target / _column_limit(c, 0)) if far else ACCEPTED
    if verdict == ACCEPTED:
        state.extents[0] = max(state.extents[0], target)
        for j in spans(1, len(z)):
            state.extents[j] = max(state.extents[j], max(z[j], -z[j]))
        for a in range(len(state.levels)):
            state.multiplier_extents[a] = max(state.multiplier_extents[a], abs(c.scratch.features.row.amounts[a]))
        if far:
            c.counters.due = 0
    return verdict


@helper
def _column_limit(c: StepContext, j: int) -> float:
    """Return how far out a value of dense column j may lie, in standard deviations."""
    few = c.columns.moments[TOTAL, j] < _FEW_VALUES * mean_weight_of(c)
    return _LIMIT_OF_FEW if few else _limit(c.state.extents[j])


@helper
def _judge_far(c: StepContext, values: Array, count: int, target_excess: float) -> int:
    """Return the verdict on a row with a far value. `target_excess` is the ratio of its target to the limit.

    It compares the row's loss with what that would be if its far features, or else its target, were just average.
    """
    state, features, out = c.state, c.scratch.features, c.scratch.spare
    for k in range(len(state.dense)):
        out[MARGIN, k] = values[OFFSET] + margin_of(c, k, VALUE, features.row, count)
    loss = row_loss(c.loss, values[TARGET], out)
    excess = _subtract_far_features(c, out)
    if max(excess, target_excess) <= 1:
        return ACCEPTED
    without = row_loss(c.loss, values[TARGET] if excess > 1 else state.scaling[CENTER, 0], out)
    if without > 2 * loss + 12 * c.estimates.dispersion:
        return ACCEPTED
    if excess <= 1 and not c.objective.robust and _is_novel(c, values, count):
        return ACCEPTED
    if _count_far_row(c):
        restart_averages(c)
        return ACCEPTED
    if excess <= 1:
        return SUSPECT if c.objective.robust else OUTLIER
    # Fitting the row would change the slopes by less than a tenth of the noise for each standard deviation.
    length = dense_dot(features.row.z, features.row.z) + dense_dot(features.u, features.u)
    harmless = excess < 4 and target_excess <= 1 and loss - without < 0.005 * c.estimates.dispersion * length
    return SUSPECT if harmless else OUTLIER


@helper
def _subtract_far_features(c: StepContext, out: Array) -> float:
    """Take the far features' share out of the margins, and return the largest ratio of a feature to its limit."""
    state, largest = c.state, 0.0
    z, active, amounts = c.scratch.features.row
    for j in range(1, len(z)):
        excess = abs(z[j]) / _column_limit(c, j)
        largest = max(largest, excess)
        for k in range(len(state.dense) if excess > 1 else 0):
            out[MARGIN, k] -= state.dense[k, VALUE, j] * z[j]
    for a in range(len(state.levels)):
        excess = abs(amounts[a]) / _limit(state.multiplier_extents[a]) if active[a] >= 0 else 0.0
        largest = max(largest, excess)
        for k in range(len(state.dense) if excess > 1 else 0):
            out[MARGIN, k] -= sparse_weight(c, k, VALUE, active[a], a) * amounts[a]
    return largest


@helper
def _is_novel(c: StepContext, values: Array, count: int) -> bool:
    """Return whether the row has a feature whose weight is not yet known, and which may explain its target."""
    state, novel = c.state, False
    z, active, _ = c.scratch.features.row
    for j in range(1, len(z)):
        first_change = not state.scaling[INVERSE, j] and abs(values[TARGET + j] - state.scaling[CENTER, j]) > 0
        unknown = z[j] ** 2 > max(USUAL_EXTENT**2, state.dense[0, CURVATURES, j] / c.estimates.curvature)
        novel |= first_change or unknown
    for a in range(count):
        common = a >= len(state.levels) or state.levels[a] * 100 < c.counters.seen  # or else new ones are no news
        novel |= active[a] >= 0 and common and state.sparse[active[a], 0, COUNT] <= 0
    return novel and c.counters.seen > _FEW_VALUES


@helper
def patience_after(rows: float) -> float:
    """Return how many far rows may come close together, after so many rows, before they mean a change in the data."""
    return max(20.0, rows / 100)


@helper
def _count_far_row(c: StepContext) -> bool:
    """Count a far row, and return whether there have lately been too many for accidents."""
    outliers = c.state.outliers[0]
    patience = patience_after(c.counters.seen)
    outliers.recent = 1 + outliers.recent * math.exp((outliers.last_row - c.counters.rows) * MOST_SHARE / patience)
    outliers.last_row = c.counters.rows
    return bool(outliers.recent > patience)
