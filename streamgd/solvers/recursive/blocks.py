"""Least squares learns ordinary rows a block at a time, with the result of `steps` to rounding.

A row is ordinary if it has a weight, brings no new feature, and has no value that the outlier gate might stop. Such
rows commute, so the triangle takes them in together. Any other row ends the block, and is learned alone.
"""

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.jit import LANES, helper, spans, total, transpose
from streamgd.solvers.recursive.margins import place, used_of
from streamgd.solvers.recursive.prior import wants_prior
from streamgd.solvers.recursive.state import EXTENT, FAR, TARGET_AT, Context
from streamgd.solvers.recursive.tracking import track_sizes
from streamgd.solvers.recursive.triangle import reflect
from streamgd.solvers.sgd.outliers import MOST_SHARE, patience_after
from streamgd.solvers.statistics import add_moments

BLOCK_ROWS = 136  # a narrow block stays in the first cache, and its columns do not share cache sets
FEWEST_ROWS = 8  # fewer are learned faster one by one


@helper
def learn_block(c: Context, batch: Batch, first: int) -> int:
    """Learn the ordinary rows from `first` on, as many as fit into a block, and return their number."""
    state, counters = c.state, c.state.counters[0]
    most = min(len(c.room.block), len(batch.values) - first, c.settings.last_step - counters.step)
    if most < FEWEST_ROWS or not _rows_commute(c):
        return 0
    count = _gather(c, batch, first, most)
    if not count:
        return 0
    for i in range(count):
        add_moments(batch.values[first + i, TARGET:], c.room.block_weights[i], c.columns.origin, c.columns.moments)
    if counters.recent:
        for i in range(count):
            counters.recent *= 1 - MOST_SHARE / patience_after(state.evidence[0] + i)
    track_sizes(c, count, False)
    _update_triangle(c, batch, first, count)
    counters.rows += count
    counters.step += count
    counters.information += count
    state.evidence[0] += count
    return count


@helper
def _rows_commute(c: Context) -> bool:
    """Return whether the model is plain least squares by now: it forgets nothing, and is past its first rows."""
    state = c.state
    remembers_all = len(state.kept) == 1 and state.kept[0] == 1
    is_young = len(state.first_rows) > 0 or state.counters[0].shrunk != 0 or wants_prior(c)
    return bool(c.settings.quadratic and remembers_all and not is_young)


@helper
def _gather(c: Context, batch: Batch, first: int, most: int) -> int:
    """Put up to `most` ordinary rows into the block, by position, and return their number."""
    rows, extents = c.room.block, c.state.features[EXTENT]
    for i in range(most):
        values = batch.values[first + i]
        _, lacking = place(c, batch, first + i, rows[i])
        rows[i, TARGET_AT] = abs(values[TARGET] - c.columns.origin[0])
        c.room.block_weights[i] = values[WEIGHT]
        if lacking or values[WEIGHT] <= 0:
            most = i
            break
    for i in range(most):  # apart from the loop above, whose stores would stall these loads
        excess = 0.0
        for j in spans(0, used_of(c)):
            excess += max(max(rows[i][j], -rows[i][j]) - FAR * extents[j], 0.0)
        if total(excess) > 0:
            return i
    return most


@helper
def _update_triangle(c: Context, batch: Batch, first: int, count: int) -> None:
    """Turn the block's rows into columns, and let the triangle take them in."""
    rows, columns, weights = c.room.block, c.room.block_columns, c.room.block_weights
    for i in range(count):
        rows[i, TARGET_AT] = batch.values[first + i, TARGET] - batch.values[first + i, OFFSET]
        weights[i] *= 2  # the curvature of a squared error
    for i in range(0, count, LANES):
        for p in range(0, used_of(c), LANES):
            transpose(rows[i:], p, columns[p, i:].ctypes.data, columns.shape[1])
    reflect(c.state.triangles[0, 0], c.state.pivots[0, 0], columns, weights, c.room.weighted, count, used_of(c))
    c.room.solved[0] = 0
