"""Least squares learns ordinary rows a block at a time, with the result of `steps` to rounding.

A row is ordinary if it has a weight, brings no new feature, and has no value that the outlier gate might stop. Such
rows commute, so the triangle takes them in together. Any other row ends the block, and is learned alone.
"""

import math

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.core.arrays import Array
from streamgd.jit import LANES, filled, helper, if_above, spans, total, transpose, within
from streamgd.solvers.recursive.margins import position_of, positions_used
from streamgd.solvers.recursive.outliers import count_ordinary_rows
from streamgd.solvers.recursive.prior import wants_prior
from streamgd.solvers.recursive.state import EXTENT, FAR, INTERCEPT_AT, TARGET_AT, Context
from streamgd.solvers.recursive.tracking import track_sizes
from streamgd.solvers.recursive.triangle import reflect
from streamgd.solvers.statistics import SUM, SUM_OF_SQUARES, TOTAL
from streamgd.solvers.weights import CENTER, FILL, expand

BLOCK_ROWS = 128  # a narrow block stays in the first cache
FEWEST_ROWS = 8  # fewer are learned faster one by one


@helper
def learn_block(c: Context, batch: Batch, first: int) -> int:
    """Learn the ordinary rows from `first` on, as many as fit into a block, and return their number."""
    state, counters = c.state, c.state.counters[0]
    most = min(len(c.scratch.block.rows), len(batch.values) - first, c.settings.last_step - counters.step)
    if most < FEWEST_ROWS or not _rows_commute(c):
        return 0
    count = _gather(c, batch, first, most)
    if not count:
        return 0
    _add_moments(c, count)
    count_ordinary_rows(c, count)
    _transpose(c, count)
    track_sizes(c, count, is_far=False)
    _update_triangle(c, count)
    counters.rows += count
    counters.step += count
    counters.information += count
    state.remembered[0] += count
    return count


@helper
def _rows_commute(c: Context) -> bool:
    """Return whether the model is plain least squares by now: it forgets nothing, and is past its first rows."""
    state = c.state
    remembers_all = len(state.retention) == 1 and state.retention[0] == 1
    is_young = len(state.first_rows) > 0 or state.counters[0].shrunk != 0 or wants_prior(c)
    return bool(c.settings.quadratic and remembers_all and not is_young)


@helper
def _gather(c: Context, batch: Batch, first: int, most: int) -> int:
    """Put up to `most` rows into the block's columns, by position, and return how many of them are ordinary."""
    values, columns, extents = c.scratch.block.values, c.scratch.block.columns, c.state.features[EXTENT]
    for place in range(len(values)):
        line = values[place]
        for i in range(most):
            line[i] = batch.values[first + i, place]
    for i in range(most):
        if values[WEIGHT, i] <= 0:
            most = i
            break
    for p in range(positions_used(c)):
        for i in spans(0, most):
            columns[p][i] = 1.0 * (p == INTERCEPT_AT and c.settings.intercept)
    sums = 0.0
    for j in range(1, len(c.state.dense_at)):
        p, fill, center = c.state.dense_at[j], c.columns.scaling[FILL, j], c.columns.scaling[CENTER, j]
        for i in spans(0, most):
            columns[p][i] = filled(values[TARGET + j][i], fill) - center
            sums += within(values[TARGET + j], i, most)
        if not p:  # it has no position yet, and borrows the target's column
            most = _rows_up_to(columns[p], 0.0, most)
    if batch.levels.shape[1] or len(batch.sparse.starts) or math.isnan(total(sums)):
        most = _gather_indexed(c, batch, first, most)
    for i in spans(0, most):
        distance = values[TARGET][i] - c.columns.origin[0]
        columns[TARGET_AT][i] = max(distance, -distance)
    for p in range(positions_used(c)):
        most = _rows_up_to(columns[p], FAR * extents[p], most)
    return most


@helper
def _gather_indexed(c: Context, batch: Batch, first: int, most: int) -> int:
    """Add levels, sparse entries and flags to the block's columns. Return how many rows come before a new one."""
    row = c.scratch.row
    for i in range(most):
        count = expand(batch, first + i, c.columns.scaling, row)
        for a in range(count):
            position = position_of(c, row.active[a])
            if position:
                c.scratch.block.columns[position, i] += row.amounts[a]
            elif row.active[a] >= 0 and row.amounts[a] != 0:
                return i
    return most


@helper
def _rows_up_to(column: Array, limit: float, count: int) -> int:
    """Return how many of a column's `count` values come before the first whose size is above the limit."""
    above = 0.0
    for i in spans(0, count):
        x = within(column, i, count)
        above += if_above(max(x, -x), limit, 1.0, 0.0)
    if total(above):
        for row in range(count):
            if abs(column[row]) > limit:
                return row
    return count


@helper
def _add_moments(c: Context, count: int) -> None:
    """Add the block's rows to each dense column's weight, sum and sum of squares, leaving out missing values."""
    values, moments = c.scratch.block.values, c.columns.moments
    for j in range(len(c.columns.origin)):
        weights = sums = squares = 0.0
        for i in spans(0, count):
            weight, deviation = within(values[WEIGHT], i, count), values[TARGET + j][i] - c.columns.origin[j]
            known = filled(deviation, 0.0)
            weights += filled(0 * deviation + weight, 0.0)
            sums += weight * known
            squares += weight * known * known
        moments[TOTAL, j] += total(weights)
        moments[SUM, j] += total(sums)
        moments[SUM_OF_SQUARES, j] += total(squares)


@helper
def _transpose(c: Context, count: int) -> None:
    """Copy the block's columns into its rows."""
    rows, columns = c.scratch.block.rows, c.scratch.block.columns
    for i in range(0, count, LANES):
        for p in range(0, positions_used(c), LANES):
            transpose(columns[p:], i, rows[i, p:].ctypes.data, rows.shape[1])


@helper
def _update_triangle(c: Context, count: int) -> None:
    """Let the triangle take in the block's columns, which are used up."""
    values, columns = c.scratch.block.values, c.scratch.block.columns
    for i in spans(0, count):
        columns[TARGET_AT][i] = values[TARGET][i] - values[OFFSET][i]
        values[WEIGHT][i] = 2 * values[WEIGHT][i]  # the curvature of a squared error
    reflect(
        c.state.triangles[0, 0],
        c.state.pivots[0, 0],
        columns,
        values[WEIGHT],
        c.scratch.spare,
        count,
        positions_used(c),
    )
    c.scratch.solved[0] = 0
