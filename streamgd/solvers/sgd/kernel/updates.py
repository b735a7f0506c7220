"""Moving the weights: by a row's gradient, by the penalties, and their averages after them."""

from typing import NamedTuple

from streamgd.batches.batch import MANY_LEVELS
from streamgd.core.arrays import Array
from streamgd.jit import helper, spans
from streamgd.objective.losses import CURVATURE, GRADIENT
from streamgd.solvers.sgd.kernel.directions import shift_along
from streamgd.solvers.sgd.kernel.gains import gathered_gain
from streamgd.solvers.sgd.rules import Traits, accumulate, move, penalised
from streamgd.solvers.sgd.state import (
    AVERAGE,
    COUNT,
    CURVATURES,
    EXTRA,
    GAIN,
    PENDING,
    PENDING_COUNT,
    PENDING_MASS,
    SQUARES,
    VALUE,
    StepContext,
    newest_share,
)


class _Step(NamedTuple):
    rate: float
    relative: float
    mass: float
    push: float


@helper
def _averaging_share(c: StepContext, mass: float, of: float) -> float:
    return newest_share(1.0 if c.settings.pools else c.settings.recency, mass, of)


@helper
def take_row(c: StepContext, count: int, rate: float, relative: float, factor: float, mass: float) -> None:
    """Add `factor` times the row's gradient to the mini-batch. In a batch of one, sparse weights move at once."""
    state, features, out, factors = c.state, c.scratch.features, c.scratch.out, len(c.state.levels)
    z, active, _ = features.row
    c.minibatch.rows += 1
    c.minibatch.weight += relative
    c.minibatch.mass += mass
    c.penalties.mass += mass
    if c.rule.textbook and c.settings.batch_size == 1:
        _decay_sparse(c, rate, mass)
    share = relative / c.counters.seen if c.rule.mean_squares else 0.0
    for k in range(len(state.dense)):
        push, curvature = factor * out[GRADIENT, k], relative * out[CURVATURE, k]
        _gather(c.rule, state.dense[k], 0, z[0], push, curvature, share)
        for j in spans(1, len(z)):
            _gather(c.rule, state.dense[k], j, z[j], push, curvature, share)
        for m in spans(1, len(features.u)):
            _gather(c.rule, state.along[k], m, features.u[m], push, curvature, share)
        step = _Step(rate, relative, mass, push)
        for a in range(0 if c.rule.second_order else count):
            if active[a] >= 0:
                _take_sparse(c, step, a, k, a < factors and state.levels[a] > MANY_LEVELS)


@helper
def _take_sparse(c: StepContext, step: _Step, a: int, k: int, many: bool) -> None:
    rate, relative, mass, push = step
    _, active, amounts = c.scratch.features.row
    w, gradient = c.state.sparse[active[a], k], push * amounts[a]
    _count_sparse(c, w, gradient, relative)
    if c.settings.batch_size == 1:
        gain = 1.0 if c.rule.textbook else c.scratch.gains[k, a]
        _move_sparse(c, w, gradient, gain, rate, relative, mass, many)
    else:
        if k == 0 and w[PENDING_COUNT] == 0:
            c.state.touched[c.minibatch.touched] = 2 * active[a] + many
            c.minibatch.touched += 1
        w[PENDING] += gradient
        w[PENDING_MASS] += mass
        w[PENDING_COUNT] += relative


@helper
def _gather(rule: Traits, w: Array, j: int, z: float, push: float, curvature: float, share: float) -> None:
    w[PENDING][j] += push * z
    if not rule.textbook:
        w[SQUARES][j] = accumulate(rule.code, w[SQUARES][j], push * z, share)
        w[CURVATURES][j] += curvature * z * z


@helper
def _count_sparse(c: StepContext, w: Array, gradient: float, relative: float) -> None:
    w[COUNT] += relative
    w[SQUARES] = accumulate(c.rule.code, w[SQUARES], gradient, relative / w[COUNT] if c.rule.mean_squares else 0.0)
    if c.settings.forgets and w[COUNT] > c.settings.memory:
        w[SQUARES] *= 1.0 if c.rule.mean_squares else c.settings.memory / w[COUNT]
        w[COUNT] = c.settings.memory


@helper
def _decay_sparse(c: StepContext, rate: float, mass: float) -> None:
    penalties, sparse = c.penalties, c.state.sparse
    penalties.decay *= 1 - rate * mass * c.settings.l2
    if not 1e-9 < abs(penalties.decay) < 1e9:
        for s in range(len(sparse)):
            for k in range(sparse.shape[1]):
                sparse[s, k, VALUE] *= penalties.decay
        penalties.decay = 1.0


@helper
def _move_sparse(
    c: StepContext, w: Array, gradient: float, gain: float, rate: float, rows: float, mass: float, many: bool
) -> None:
    """A sparse weight pays the penalties of the rows that lack it too, when it next occurs."""
    rule, settings = c.rule, c.settings
    shrunk = many and settings.shrinks
    decay = c.penalties.decay if rule.textbook else 1.0
    extra = w[EXTRA] if rule.extra else 0.0
    value, extra = move(rule.code, w[VALUE] * decay, extra, gradient, gain, rate, rows / w[COUNT])
    if shrunk or settings.penalises:
        owed = 1.0 if rule.lazy else mass / w[COUNT]
        rows_so_far = c.penalties.mass if rule.lazy else c.counters.seen
        l2 = c.penalties.shrinkage if shrunk else 0.0 if rule.textbook else settings.l2 * rows_so_far
        value = penalised(value, rate * gain, settings.l1 * rows_so_far * owed, l2 * owed)
    if rule.extra:
        w[EXTRA] = extra
    w[VALUE] = value / decay
    w[AVERAGE] += (value - w[AVERAGE]) * _averaging_share(c, rows, w[COUNT])


@helper
def _move_dense(c: StepContext, w: Array, j: int, rate: float, share: float, penalises: bool) -> None:
    rule, value, gradient = c.rule, w[VALUE][j], w[PENDING][j]
    mass = c.penalties.mass if rule.lazy else c.minibatch.mass
    if rule.textbook and penalises:
        gradient += c.settings.l2 * mass * value
    first = min(1.0, c.minibatch.rows / c.counters.seen)
    value, extra = move(rule.code, value, w[EXTRA][j], gradient, w[GAIN][j], rate, first)
    if rule.extra:
        w[EXTRA][j] = extra
    if penalises:
        l2 = 0.0 if rule.textbook else c.settings.l2
        value = penalised(value, rate * w[GAIN][j], c.settings.l1 * mass, l2 * mass)
    w[VALUE][j] = value
    w[PENDING][j] = 0.0
    w[AVERAGE][j] += (value - w[AVERAGE][j]) * share


@helper
def finish_step(c: StepContext, rate: float) -> None:
    """Apply what a row or a mini-batch has gathered. The textbook takes its mean, and other rules its sum."""
    state, minibatch = c.state, c.minibatch
    rate = rate / minibatch.rows if c.rule.textbook else rate
    share = _averaging_share(c, minibatch.weight, c.counters.averaged)
    for k in range(len(state.dense)):
        if len(state.directions):
            shift_along(c.rule, state.dense[k], state.directions, state.along[k], rate)
        _move_dense(c, state.dense[k], 0, rate, share, False)
        for j in spans(1, state.dense.shape[2]):
            _move_dense(c, state.dense[k], j, rate, share, c.settings.penalises != 0)
    if c.settings.batch_size > 1:
        _finish_sparse(c, rate)
    c.counters.step += 1
    minibatch.rows = minibatch.touched = 0
    minibatch.weight = minibatch.mass = 0.0


@helper
def _finish_sparse(c: StepContext, rate: float) -> None:
    if c.rule.textbook:
        _decay_sparse(c, rate, c.minibatch.mass)
    for entry in c.state.touched[: c.minibatch.touched]:
        many = entry % 2 == 1
        for k in range(len(c.state.dense)):
            w = c.state.sparse[entry // 2, k]
            gain = gathered_gain(c, w)
            _move_sparse(c, w, w[PENDING], gain, rate, w[PENDING_COUNT], w[PENDING_MASS], many)
            w[PENDING] = w[PENDING_MASS] = w[PENDING_COUNT] = 0
