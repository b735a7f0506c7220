"""The kernel that learns rows under the rule newton, and what it does with each.

A row gets its positions, passes the outlier gate, updates the statistics and the prior, and is rotated into each
triangle: as it is for least squares, and otherwise with its working response. `blocks.py` takes many at once.
"""

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference, spans
from streamgd.solvers.recursive.blocks import learn_block
from streamgd.solvers.recursive.forgetting import add_score, choose_leader, forget, update_corrections
from streamgd.solvers.recursive.margins import (
    copy_to_spare,
    place_row,
    positions_used,
    predict_row,
    triangles_in_use,
)
from streamgd.solvers.recursive.outliers import is_far, size_at, skip_if_outlier
from streamgd.solvers.recursive.prior import update_prior
from streamgd.solvers.recursive.state import (
    NO_FACTOR,
    TARGET_AT,
    Context,
    DenseColumns,
    NewtonScratch,
    NewtonSettings,
    NewtonState,
)
from streamgd.solvers.recursive.tracking import track_sizes
from streamgd.solvers.recursive.triangle import rotate
from streamgd.solvers.recursive.working_response import working_response
from streamgd.solvers.statistics import add_moments


@kernel
def learn(
    batch: Batch, settings: NewtonSettings, columns: DenseColumns, state: NewtonState, scratch: NewtonScratch
) -> int:
    """Learn rows in their order, and return how many it got through.

    It stops at the last step, where positions run out, and once `first_rows` is full and has to be judged.
    """
    c = reference(Context(reference(settings), reference(columns), reference(state), reference(scratch)))
    done = 0
    while done < len(batch.values):
        count = learn_block(c, batch, done)
        done += count
        if count < len(scratch.block.rows):  # the next row, if any, is not for a block
            if done == len(batch.values) or not _learn_or_skip(c, batch, done):
                break
            done += 1
    return done


@helper
def _learn_or_skip(c: Context, batch: Batch, i: int) -> bool:
    """Learn row i, unless it has no weight or is an outlier. Return False, with nothing changed, if it must wait."""
    state, counters, values = c.state, c.state.counters[0], batch.values[i]
    if values[WEIGHT] <= 0:
        return True
    count, unplaced = place_row(c, batch, i)
    if counters.used + unplaced > c.settings.most_positions or counters.step >= c.settings.last_step:
        return False
    if len(state.first_rows):
        if counters.first_rows == len(state.first_rows):
            return False
        for j in range(state.first_rows.shape[1]):
            state.first_rows[counters.first_rows, j] = values[TARGET + j]
        counters.first_rows += 1
    counters.rows += 1
    far = is_far(c, values)
    if skip_if_outlier(c, values, far, unplaced):
        return True
    if unplaced:
        _assign_positions(c, count, batch.levels.shape[1])
    _update_statistics(c, values, far)
    update_prior(c)
    _update_triangles(c, values)
    counters.step += 1
    return True


@helper
def _assign_positions(c: Context, count: int, factors: int) -> None:
    """Give a position to each of the row's features that lacks one. It has `count` indexed ones, the levels first."""
    state, row = c.state, c.scratch.row
    for j in range(1, len(row.z)):
        if row.z[j] != 0 and not state.dense_at[j]:
            state.dense_at[j] = _new_position(c, row.z[j], NO_FACTOR)
    for a in range(count):
        if row.active[a] >= 0 and not state.indexed_at[row.active[a]] and row.amounts[a] != 0:
            state.indexed_at[row.active[a]] = _new_position(c, row.amounts[a], a if a < factors else NO_FACTOR)


@helper
def _new_position(c: Context, value: float, factor: int) -> int:
    """Return the next free position, now taken by a feature that has this value in the present row."""
    position = positions_used(c)
    c.state.counters[0].used += 1
    c.state.factors[position] = factor
    c.scratch.x[position] = value
    return position


@helper
def _update_statistics(c: Context, values: Array, far: bool) -> None:
    """Add the row to the columns' moments, the labels' weights and each position's sizes."""
    classes, weight, row = c.columns.classes, values[WEIGHT], c.scratch.block.rows[0]
    if c.settings.quadratic or not far:
        add_moments(values[TARGET:], weight, c.columns.origin, c.columns.moments)
    if len(classes) == 2:  # the target may be a proportion
        classes[0] += weight * (1 - values[TARGET])
        classes[1] += weight * values[TARGET]
    elif len(classes):
        classes[int(values[TARGET])] += weight
    for j in spans(0, positions_used(c)):
        row[j] = c.scratch.x[j]
    row[TARGET_AT], c.scratch.block.values[WEIGHT, 0] = size_at(c, values, TARGET_AT), weight
    track_sizes(c, 1, far)


@helper
def _update_triangles(c: Context, values: Array) -> None:
    """Let each fit score the placed row, forget a little, and take the row in."""
    state, out, row, weight = c.state, c.scratch.out, c.scratch.spare, values[WEIGHT]
    fits, information = len(state.retention), 0.0
    for fit in range(fits):
        if fits > 1 or not c.settings.quadratic:
            add_score(c, fit, predict_row(c, values, fit), weight)
        if fits > 1 and fit == 0 and c.settings.identity_link:
            update_corrections(c, values)
        retention = max(state.retention[fit], 1 - 2 / positions_used(c))  # fewer rows than weights would decide nothing
        if retention < 1:
            for twin in range(fit, triangles_in_use(c), fits):
                forget(c, twin, retention)
        for k in range(out.shape[1]):
            response, curvature = values[TARGET], 2.0
            if not c.settings.quadratic:
                response, curvature = working_response(c, values, fit, k)
            information += 4 * curvature
            for twin in range(fit, triangles_in_use(c), fits):
                copy_to_spare(c)
                row[TARGET_AT] = response - values[OFFSET]
                rotate(state.triangles[twin, k], state.pivots[twin, k], row, positions_used(c), weight * curvature)
                c.scratch.solved[twin] = 0
        state.remembered[fit] = state.remembered[fit] * retention + 1
    state.counters[0].information += 1.0 if c.settings.dispersed else min(1.0, information / (fits * out.shape[1]))
    if fits > 1:
        choose_leader(c)
