"""The inner loop of SGD. Files, `learn_one`, scikit-learn and the cluster all run this one.

For each row it standardises the features, passes over an outlier, finds the margin and the loss, and moves the weights.
Scales, gains and priors change slowly, so they are refreshed only now and then.
"""

import functools
import math
from typing import NamedTuple

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch, Sparse
from streamgd.core.arrays import Array
from streamgd.jit import Kernel, copy_record, helper, kernel, local, prefetch, reference
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, RowLoss, row_loss
from streamgd.solvers.sgd.kernel.beliefs import age_beliefs, recall_entries, recall_levels
from streamgd.solvers.sgd.kernel.calibration import calibrate
from streamgd.solvers.sgd.kernel.context import NO_TILE, TILE, StepContext, StepScratch, learning_rate, newest_share
from streamgd.solvers.sgd.kernel.damping import damp_and_revise
from streamgd.solvers.sgd.kernel.directions import project
from streamgd.solvers.sgd.kernel.gains import refresh_gains
from streamgd.solvers.sgd.kernel.levels import start_new_features, track_unseen_levels
from streamgd.solvers.sgd.kernel.margins import margin_of
from streamgd.solvers.sgd.kernel.outliers import ACCEPTED, OUTLIER, judge
from streamgd.solvers.sgd.kernel.priors import refresh_priors
from streamgd.solvers.sgd.kernel.rescaling import (
    forget,
    mean_weight_of,
    refresh_unit,
    rescale,
    restart_averages,
    track_errors,
)
from streamgd.solvers.sgd.kernel.tails import LARGE, NO_ROW, keep_if_far, next_turn, replay, size_of
from streamgd.solvers.sgd.kernel.tiles import MEAN, VARIANCE, recall_tile, revise_tile
from streamgd.solvers.sgd.kernel.updates import add_gradient, finish_step
from streamgd.solvers.sgd.rules import Adaptive, traits_of
from streamgd.solvers.sgd.settings import MethodSettings, ObjectiveSettings, StepSettings
from streamgd.solvers.sgd.state import AVERAGE, VALUE, ColumnMoments, SGDState
from streamgd.solvers.statistics import add_moments
from streamgd.solvers.weights import AHEAD, CENTER, INVERSE, dense_dot, expand, fetch

DIVERGED = -1
"""What the kernel returns when a loss is not finite."""
_ADAPTIVE = traits_of(Adaptive.name)


class Task(NamedTuple):
    """The rows that one call of the kernel is to learn."""

    batch: Batch
    order: Array
    """The numbers of the rows, in the order in which to learn them."""
    closing: int
    """How many turns follow without a row. The first ends the mini-batch, and the others replay a kept row."""


@helper
def is_usual(objective: ObjectiveSettings, method: MethodSettings, outputs: int) -> bool:
    """Return whether there is one output, a step for each row, no penalty and no forgetting, as in most jobs."""
    return outputs == 1 and method.batch_size == 1 and not objective.is_penalised and not method.forgets


@functools.cache
def learning_kernel(adaptive: bool, usual: bool) -> Kernel:
    """Return a kernel that learns the rows of a task, and returns how many it got through, or DIVERGED.

    The default rule and the usual job have kernels of their own, without the tests that others need. Each takes seconds
    to compile, so all other rules share one, and a wheel can ship them all.
    """

    def learn(
        task: Task, settings: StepSettings, loss: RowLoss, columns: ColumnMoments, state: SGDState, scratch: StepScratch
    ) -> int:
        # This never fails, but lets the compiler drop every loop and test that other jobs need.
        if usual and not (is_usual(settings.objective, settings.method, len(state.dense)) and _has_one_output(scratch)):
            raise RuntimeError
        context = StepContext(
            rule=_ADAPTIVE if adaptive else settings.rule,
            objective=reference(settings.objective),
            method=reference(settings.method),
            epoch=reference(settings.epoch),
            loss=loss,
            counters=local(state.counters[0]),
            minibatch=local(state.minibatch[0]),
            estimates=local(state.estimates[0]),
            penalties=local(state.penalties[0]),
            replay=local(state.replay[0]),
            columns=reference(columns),
            state=reference(state),
            scratch=reference(scratch),
        )
        c = reference(context)
        learned = _learn_rows(c, task)
        copy_record(c.counters, state.counters[0])
        copy_record(c.minibatch, state.minibatch[0])
        copy_record(c.estimates, state.estimates[0])
        copy_record(c.penalties, state.penalties[0])
        copy_record(c.replay, state.replay[0])
        return learned

    return kernel(learn)


@helper
def _has_one_output(scratch: StepScratch) -> bool:
    """Return whether the model has a single margin, in a form from which the compiler learns that too."""
    return bool(scratch.out.shape[1] == scratch.spare.shape[1] == 1 and scratch.out.strides[0] == 8)


@helper
def _learn_rows(c: StepContext, task: Task) -> int:
    """Learn the task's rows, and return how many came before the limit on steps, or DIVERGED."""
    batch, order, closing = task
    guarded = not c.rule.textbook and c.objective.standardize != 0
    replays = guarded and c.objective.likelihood != 0 and len(c.state.dense) == 1
    large = LARGE + 6 * len(c.columns.origin)  # a normal value adds 3 to a row's size on average
    may_tile = _may_tile(c)
    position = NO_TILE
    for n in range(len(order) + closing):
        if c.counters.step >= c.epoch.last_step:
            return n
        if may_tile and n % TILE == 0 and _tile_fits(c, len(order) - n) and recall_tile(c, batch, order[n:]):
            position = 0
        kept, share = NO_ROW, 0.0
        if n < len(order):
            _prefetch_rows(batch, order, n, c.state.sparse, TILE if position != NO_TILE else AHEAD)
            values, verdict = batch.values[order[n]], OUTLIER
            if values[WEIGHT] > 0:
                count, size, verdict, due = _prepare_row(c, batch, order[n], large if guarded else math.inf)
            if verdict != OUTLIER:
                if not _learn_row(c, values, count, due, position):
                    return DIVERGED
                if replays and size > large and not c.epoch.one_pass:
                    kept = keep_if_far(c, values, count, size)
            if may_tile:
                position = _next_position(c, position)
            if verdict == OUTLIER:
                continue
        if c.minibatch.rows >= (c.method.batch_size if n < len(order) else 1):
            finish_step(c, learning_rate(c))
        replay_is_due = c.counters.rows >= c.replay.due if n < len(order) else n > len(order)
        if replays and kept == NO_ROW and replay_is_due:
            kept, share = next_turn(c)
        if kept != NO_ROW and c.state.tail.sizes[kept] > 0:
            replay(c, kept, share)
    return len(order)


@helper
def _may_tile(c: StepContext) -> bool:
    """Return whether the rows are shuffled and have levels, about which one output has beliefs that do not age."""
    has_levels = len(c.state.levels) > 0 and len(c.state.dense) == 1
    return bool(c.rule.second_order and c.epoch.shuffled and has_levels and not c.method.forgets)


@helper
def _tile_fits(c: StepContext, rows_left: int) -> bool:
    """Return whether a whole tile's rows and steps are left, and enough rows have set the priors and the curvature."""
    return bool(rows_left >= TILE and c.counters.step + TILE <= c.epoch.last_step and c.counters.seen > TILE)


@helper
def _next_position(c: StepContext, position: int) -> int:
    """Return the position of the next row in the tile. After its last row, revise its beliefs and return NO_TILE."""
    if position == TILE - 1:
        revise_tile(c)
        return NO_TILE
    return position if position == NO_TILE else position + 1


@helper
def _prepare_row(c: StepContext, batch: Batch, i: int, large: float) -> tuple[int, float, int, bool]:
    """Count and standardise row i, judge it if its size is over `large`, and let the scales follow it.

    Returns how many sparse features it has, its size, the verdict, and whether gains are due to be refreshed.
    """
    scaling, values = c.state.scaling, batch.values[i]
    c.counters.rows += 1
    count, size = _standardise(c, batch, i)
    verdict = ACCEPTED
    if not c.rule.textbook:
        others = ((values[TARGET] - scaling[CENTER, 0]) * scaling[INVERSE, 0]) ** 4
        for j in range(TARGET + scaling.shape[1], len(values)):
            others += values[j] ** 4
        if size + others > large:
            verdict = judge(c, values, count)
    if verdict == OUTLIER:
        c.state.outliers[0]["count"] += 1
    elif verdict == ACCEPTED and not c.epoch.measured:
        _add_to_moments(c, values)
    due = c.counters.rows >= c.counters.due and c.minibatch.rows == 0 and verdict != OUTLIER
    if due:
        if c.method.forgets:
            forget(c)
        if rescale(c.rule, c.objective, c.columns, c.state, mean_weight_of(c)):
            restart_averages(c)
        refresh_unit(c)
        count, size = _standardise(c, batch, i)
    return count, size, verdict, due


@helper
def _standardise(c: StepContext, batch: Batch, i: int) -> tuple[int, float]:
    """Put row i into the scratch, and return how many sparse features it has, and its `size_of`."""
    features = c.scratch.features
    features.row.z[0] = c.objective.intercept
    count = expand(batch, i, c.state.scaling, features.row)
    project(c.state.directions, features.row.z, features.u)
    return count, size_of(features)


@helper
def _add_to_moments(c: StepContext, values: Array) -> None:
    """Add a row to the sums that the columns' scales and the classes' shares come from."""
    classes = c.columns.classes
    weight, y = values[WEIGHT], values[TARGET]
    add_moments(values[TARGET:], weight, c.columns.origin, c.columns.moments)
    c.counters.observed += 1
    if len(classes) == 2:  # the target may be a proportion
        classes[0] += weight * (1 - y)
        classes[1] += weight * y
    elif len(classes):
        classes[int(y)] += weight


@helper
def _learn_row(c: StepContext, values: Array, count: int, due: bool, position: int) -> bool:
    """Score the row in the scratch, and add its gradient to the step under way. Returns whether its loss was finite."""
    counters, weight, y = c.counters, values[WEIGHT], values[TARGET]
    if due and c.rule.second_order:
        refresh_priors(c, count)
    _find_margins(c, values[OFFSET], count, position)
    loss = row_loss(c.loss, y, c.scratch.out)
    if not math.isfinite(loss):
        return False
    mean_weight = mean_weight_of(c)
    relative = weight / mean_weight
    counters.seen += relative
    counters.averaged += relative
    counters.distinct += 0.0 if c.epoch.one_pass else relative
    share = newest_share(c.epoch.recency, relative, counters.seen)
    counters.loss += weight * loss * _track_derivatives(c, y, share)
    counters.weight += weight
    if not c.objective.likelihood:
        _track_predictions(c, values, count, relative)
    track_unseen_levels(c, values, share)
    if due:
        refresh_gains(c)
    rate = learning_rate(c)
    if c.rule.textbook:
        mass = 1.0 if c.objective.standardize else mean_weight
        factor = relative * mass
    else:
        factor = mass = relative * damp_and_revise(c, values, relative, rate, count, position)
    add_gradient(c, count, rate, relative, factor, mass)
    return True


@helper
def _find_margins(c: StepContext, offset: float, count: int, position: int) -> None:
    """Put the row's margins into `out`, and the variances that beliefs give them into `variances`."""
    scratch, factors = c.scratch, len(c.state.levels)
    if not c.rule.second_order:
        start_new_features(c, 0, factors)
        for k in range(len(c.state.dense)):
            scratch.out[MARGIN, k] = offset + margin_of(c, k, VALUE, scratch.features.row, count)
        return
    new_levels = new_entries = 0.0
    for k in range(len(c.state.dense)):
        if c.method.forgets and c.method.ages_beliefs:
            age_beliefs(c, k, count)
        mean = variance = 0.0
        if position != NO_TILE:
            mean, variance = scratch.tile.margins[MEAN, position], scratch.tile.margins[VARIANCE, position]
        elif factors:
            mean, variance, new_levels = recall_levels(c, k)
        if count > factors:
            entries_mean, entries_variance, new_entries = recall_entries(c, k, count)
            mean += entries_mean
            variance += entries_variance
        scratch.out[MARGIN, k] = offset + (mean + dense_dot(c.state.dense[k, VALUE], scratch.features.row.z))
        scratch.variances[k] = variance
    start_new_features(c, 0 if new_levels else factors, count if new_entries else factors)


@helper
def _track_derivatives(c: StepContext, y: float, share: float) -> float:
    """Move the running means of the squared gradient and the curvature by `share` towards the row's.

    Returns how much of the row's own counted, which is 1 but for an extreme row under a log link.
    """
    out, estimates = c.scratch.out, c.estimates
    outputs = out.shape[1]
    square = curvature = 0.0
    for k in range(outputs):
        if outputs > 1:  # from the probability to the diagonal of the curvature
            out[CURVATURE, k] *= 1 - out[CURVATURE, k]
        square += out[GRADIENT, k] ** 2
        curvature += out[CURVATURE, k]
    kept = 1.0
    if not c.rule.textbook and c.objective.log_link and estimates.squared_gradient:
        # A row that is far out in some column has an exponential gradient, which says nothing of the others.
        kept = min(1.0, (100 * math.sqrt(estimates.squared_gradient) + y + 1) / abs(out[GRADIENT, 0]))
    estimates.squared_gradient += (square * kept * kept / outputs - estimates.squared_gradient) * share
    estimates.curvature += (curvature * kept / outputs - estimates.curvature) * share
    return kept


@helper
def _track_predictions(c: StepContext, values: Array, count: int, relative: float) -> None:
    """For a loss that is no likelihood, update the calibration or the usual error from what the averages predict."""
    state, margin, seen = c.state, c.scratch.out[MARGIN, 0], c.counters.seen
    predicted = margin
    if not c.rule.textbook:
        predicted = values[OFFSET] + margin_of(c, 0, AVERAGE, c.scratch.features.row, count)
    if c.objective.classifies:
        truth = values[TARGET] if c.loss.parameter else 1 - values[TARGET]
        calibrate(state.calibration[0], predicted, truth, newest_share(4.0, relative, seen + 20))
    elif c.objective.robust and not c.rule.textbook:
        track_errors(c, margin - values[TARGET], margin - predicted, newest_share(c.epoch.recency, relative, seen))


@helper
def _prefetch_rows(batch: Batch, order: Array, n: int, sparse: Array, distance: int) -> None:
    """Start loading the weights of the levels that come `distance` rows after the n-th, and the rows after those."""
    values, levels = batch.values, batch.levels
    if n + distance + AHEAD < len(order):
        i = order[n + distance + AHEAD]
        for j in range(0, min(values.shape[1], 128) + 7, 8):
            prefetch(values, i * values.shape[1] + j)
        for j in range(0, levels.shape[1] + 15, 16):
            prefetch(levels, i * levels.shape[1] + j)
        fetch(sparse, levels, order[n + distance], 0, sparse.shape[1] * sparse.shape[2])
        if len(batch.sparse.starts):
            prefetch(batch.sparse.starts, i)
            following = order[n + (AHEAD // 2 if sparse.shape[1] == 1 else 1)]
            _prefetch_entries(batch.sparse, following, order[n + AHEAD], sparse)


@helper
def _prefetch_entries(rows: Sparse, following: int, later: int, weights: Array) -> None:
    """Start loading the weights of a following row, and the entries of a later one."""
    for entry in range(rows.starts[later], rows.starts[later + 1] + 7, 8):
        prefetch(rows.indices, entry)
        prefetch(rows.values, entry)
    for entry in range(rows.starts[following], rows.starts[following + 1]):
        prefetch(weights, rows.indices[entry] * weights.shape[1] * weights.shape[2])
