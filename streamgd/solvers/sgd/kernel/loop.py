"""The inner loop of SGD. Files, `learn_one`, scikit-learn and the cluster all run this one."""

import functools
import math
from typing import NamedTuple

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch, Sparse
from streamgd.core.arrays import Array
from streamgd.jit import Kernel, copy_record, helper, kernel, local, prefetch, reference
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, RowLoss, row_loss
from streamgd.solvers.sgd.kernel.beliefs import recall, refresh_blocks
from streamgd.solvers.sgd.kernel.calibration import calibrate
from streamgd.solvers.sgd.kernel.directions import project
from streamgd.solvers.sgd.kernel.gains import damping, refresh
from streamgd.solvers.sgd.kernel.levels import follow_unseen, welcome
from streamgd.solvers.sgd.kernel.margins import margin_of
from streamgd.solvers.sgd.kernel.outliers import ACCEPTED, OUTLIER, judge
from streamgd.solvers.sgd.kernel.rescaling import (
    find_unit,
    follow_errors,
    forget,
    mean_weight_of,
    rescale,
    restart_averages,
)
from streamgd.solvers.sgd.kernel.tails import LARGE, NO_ROW, keep, next_turn, replay, size_of
from streamgd.solvers.sgd.kernel.updates import finish_step, take_row
from streamgd.solvers.sgd.rules import Adaptive, traits_of
from streamgd.solvers.sgd.settings import Settings
from streamgd.solvers.sgd.state import (
    AVERAGE,
    VALUE,
    ColumnMoments,
    SGDState,
    StepContext,
    StepScratch,
    learning_rate,
    newest_share,
)
from streamgd.solvers.statistics import add_moments
from streamgd.solvers.weights import AHEAD, CENTER, INVERSE, dense_dot, expand, fetch

DIVERGED = -1
_ADAPTIVE = traits_of(Adaptive.name)


class Task(NamedTuple):
    batch: Batch
    order: Array
    closing: int
    """How many turns follow without a row. The first ends the mini-batch, and the others replay a kept row."""


@helper
def is_usual(settings: Settings, outputs: int) -> bool:
    """One output, a step for each row, no penalty and no forgetting: most jobs, and worth a kernel of their own."""
    return outputs == 1 and settings.batch_size == 1 and not settings.penalises and not settings.forgets


@functools.cache
def learner(adaptive: bool, usual: bool) -> Kernel:
    """A kernel that learns the rows of a task and returns how many it got through, or DIVERGED.

    Each takes seconds to compile, so all rules but the default one share a kernel, and a wheel can ship them all.
    """

    def learn(
        task: Task, settings: Settings, loss: RowLoss, columns: ColumnMoments, state: SGDState, scratch: StepScratch
    ) -> int:
        # This never fails, but lets the compiler drop every loop and test that other jobs need.
        if usual and not (is_usual(settings, len(state.dense)) and _has_one_output(scratch)):
            raise RuntimeError
        context = StepContext(
            rule=_ADAPTIVE if adaptive else settings.rule,
            settings=reference(settings),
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
    return bool(scratch.out.shape[1] == scratch.spare.shape[1] == 1 and scratch.out.strides[0] == 8)


@helper
def _learn_rows(c: StepContext, task: Task) -> int:
    batch, order, closing = task
    settings = c.settings
    guarded = not c.rule.textbook and settings.standardize != 0
    replays = guarded and settings.likelihood != 0 and len(c.state.dense) == 1
    large = LARGE + 6 * len(c.columns.origin)
    for n in range(len(order) + closing):
        if c.counters.step >= settings.last_step:
            return n
        place, share = NO_ROW, 0.0
        if n < len(order):
            _look_ahead(batch, order, n, c.state.sparse)
            i = order[n]
            values = batch.values[i]
            if values[WEIGHT] <= 0:
                continue
            c.counters.rows += 1
            count, size, verdict, due = _take_in(c, batch, i, large if guarded else math.inf)
            if verdict == OUTLIER:
                c.state.outliers[0]["count"] += 1
                continue
            if not _learn_row(c, values, count, due):
                return DIVERGED
            if replays and size > large and not settings.one_pass:
                place = keep(c, values, count, size)
        if c.minibatch.rows >= (settings.batch_size if n < len(order) else 1):
            finish_step(c, learning_rate(c))
        if replays and place == NO_ROW and (c.counters.rows >= c.replay.due if n < len(order) else n > len(order)):
            place, share = next_turn(c)
        if place != NO_ROW and c.state.tail.sizes[place] > 0:
            replay(c, place, share)
    return len(order)


@helper
def _take_in(c: StepContext, batch: Batch, i: int, large: float) -> tuple[int, float, int, bool]:
    """Expand a row, judge it, and let the scales follow it.

    Returns how many sparse features it has, its size, the verdict, and whether gains are due to be refreshed.
    """
    scaling, values = c.state.scaling, batch.values[i]
    count, size = _expand(c, batch, i)
    verdict = ACCEPTED
    if not c.rule.textbook:
        others = ((values[TARGET] - scaling[CENTER, 0]) * scaling[INVERSE, 0]) ** 4
        for j in range(TARGET + scaling.shape[1], len(values)):
            others += values[j] ** 4
        if size + others > large:
            verdict = judge(c, values, count)
    if verdict == ACCEPTED and not c.settings.measured:
        _observe(c, values)
    due = c.counters.rows >= c.counters.due and c.minibatch.rows == 0 and verdict != OUTLIER
    if due:
        if c.settings.forgets:
            forget(c)
        if rescale(c.rule, c.settings, c.columns, c.state, mean_weight_of(c)):
            restart_averages(c)
        find_unit(c)
        count, size = _expand(c, batch, i)
    return count, size, verdict, due


@helper
def _expand(c: StepContext, batch: Batch, i: int) -> tuple[int, float]:
    features = c.scratch.features
    features.row.z[0] = c.settings.intercept
    count = expand(batch, i, c.state.scaling, features.row)
    project(c.state.directions, features.row.z, features.u)
    return count, size_of(features)


@helper
def _observe(c: StepContext, values: Array) -> None:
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
def _learn_row(c: StepContext, values: Array, count: int, due: bool) -> bool:
    """Says whether its loss was finite."""
    state, settings, counters, out = c.state, c.settings, c.counters, c.scratch.out
    row, weight, y = c.scratch.features.row, values[WEIGHT], values[TARGET]
    welcome(c)
    if due and c.rule.second_order:
        refresh_blocks(c, count)
    for k in range(len(state.dense)):
        if c.rule.second_order:
            margin, c.scratch.variances[k] = recall(c, k, count) if count else (0.0, 0.0)
            margin += dense_dot(state.dense[k, VALUE], row.z)
        else:
            margin = margin_of(c, k, VALUE, row, count)
        out[MARGIN, k] = values[OFFSET] + margin
    loss = row_loss(c.loss, y, out)
    if not math.isfinite(loss):
        return False
    mean_weight = mean_weight_of(c)
    relative = weight / mean_weight
    counters.seen += relative
    counters.averaged += relative
    counters.distinct += 0.0 if settings.one_pass else relative
    share = newest_share(settings.recency, relative, counters.seen)
    counters.loss += weight * loss * _estimate(c, y, share)
    counters.weight += weight
    if not settings.likelihood:
        _follow_predictions(c, values, count, relative)
    follow_unseen(c, values, share)
    if due:
        refresh(c)
    rate = learning_rate(c)
    if c.rule.textbook:
        mass = 1.0 if settings.standardize else mean_weight
        factor = relative * mass
    else:
        factor = mass = relative * damping(c, values, relative, rate, count)
    take_row(c, count, rate, relative, factor, mass)
    return True


@helper
def _estimate(c: StepContext, y: float, share: float) -> float:
    """Follow the usual gradient and curvature. Returns how much of the row's own counted."""
    out, estimates = c.scratch.out, c.estimates
    outputs = out.shape[1]
    square = curvature = 0.0
    for k in range(outputs):
        if outputs > 1:
            out[CURVATURE, k] *= 1 - out[CURVATURE, k]
        square += out[GRADIENT, k] ** 2
        curvature += out[CURVATURE, k]
    kept = 1.0
    if not c.rule.textbook and c.settings.log_link and estimates.squared_gradient:
        # A row that is far out in some column has an exponential gradient, which says nothing of the others.
        kept = min(1.0, (100 * math.sqrt(estimates.squared_gradient) + y + 1) / abs(out[GRADIENT, 0]))
    estimates.squared_gradient += (square * kept * kept / outputs - estimates.squared_gradient) * share
    estimates.curvature += (curvature * kept / outputs - estimates.curvature) * share
    return kept


@helper
def _follow_predictions(c: StepContext, values: Array, count: int, relative: float) -> None:
    """A loss that is no likelihood needs to know what the averaged weights predict."""
    state, margin, seen = c.state, c.scratch.out[MARGIN, 0], c.counters.seen
    predicted = margin
    if not c.rule.textbook:
        predicted = values[OFFSET] + margin_of(c, 0, AVERAGE, c.scratch.features.row, count)
    if c.settings.classifies:
        truth = values[TARGET] if c.loss.parameter else 1 - values[TARGET]
        calibrate(state.calibration[0], predicted, truth, newest_share(4.0, relative, seen + 20))
    elif c.settings.robust and not c.rule.textbook:
        follow_errors(c, margin - values[TARGET], margin - predicted, newest_share(c.settings.recency, relative, seen))


@helper
def _look_ahead(batch: Batch, order: Array, n: int, sparse: Array) -> None:
    values, levels = batch.values, batch.levels
    if n + 2 * AHEAD < len(order):
        i = order[n + 2 * AHEAD]
        for j in range(0, min(values.shape[1], 128) + 7, 8):
            prefetch(values, i * values.shape[1] + j)
        for j in range(0, levels.shape[1] + 15, 16):
            prefetch(levels, i * levels.shape[1] + j)
        fetch(sparse, levels, order[n + AHEAD], 0, sparse.shape[1] * sparse.shape[2])
        if len(batch.sparse.starts):
            prefetch(batch.sparse.starts, i)
            _fetch_entries(
                batch.sparse, order[n + (AHEAD // 2 if sparse.shape[1] == 1 else 1)], order[n + AHEAD], sparse
            )


@helper
def _fetch_entries(rows: Sparse, following: int, later: int, weights: Array) -> None:
    """Start loading the weights of a following row, and the entries of a later one."""
    for entry in range(rows.starts[later], rows.starts[later + 1] + 7, 8):
        prefetch(rows.indices, entry)
        prefetch(rows.values, entry)
    for entry in range(rows.starts[following], rows.starts[following + 1]):
        prefetch(weights, rows.indices[entry] * weights.shape[1] * weights.shape[2])
