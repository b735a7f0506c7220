"""Moves the weights: by the rule's step, then by the penalties, and then their averages after them.

`add_gradient` adds a row to the step under way, and `finish_step` takes that step. Beliefs are not moved here.
A row's *relative* weight is its weight over the mean weight, and its *mass* is what damping leaves of that.
"""

from typing import NamedTuple

from streamgd.batches.batch import MANY_LEVELS
from streamgd.core.arrays import Array
from streamgd.jit import helper, spans
from streamgd.objective.losses import CURVATURE, GRADIENT
from streamgd.solvers.sgd.kernel.context import StepContext, newest_share
from streamgd.solvers.sgd.kernel.directions import shift_along
from streamgd.solvers.sgd.kernel.gains import minibatch_gain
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
)


class _RowStep(NamedTuple):
    """What a row's sparse weights step by: the rate, the row's relative weight and mass, and its damped gradient."""

    rate: float
    relative: float
    mass: float
    gradient: float


@helper
def _averaging_share(c: StepContext, mass: float, of: float) -> float:
    """Return the newest value's share of a weight's average. A warm start counts all rows alike."""
    return newest_share(1.0 if c.epoch.warm else c.epoch.recency, mass, of)


@helper
def add_gradient(c: StepContext, count: int, rate: float, relative: float, factor: float, mass: float) -> None:
    """Add `factor` times the row's gradient to the mini-batch. In a batch of one, sparse weights move at once."""
    state, features, out, factors = c.state, c.scratch.features, c.scratch.out, len(c.state.levels)
    z, active, _ = features.row
    c.minibatch.rows += 1
    c.minibatch.weight += relative
    c.minibatch.mass += mass
    c.penalties.mass += mass
    if c.rule.textbook and c.method.batch_size == 1:
        _decay_sparse(c, rate, mass)
    share = relative / c.counters.seen if c.rule.mean_squares else 0.0
    for k in range(len(state.dense)):
        gradient, curvature = factor * out[GRADIENT, k], relative * out[CURVATURE, k]
        _add_dense(c.rule, state.dense[k], 0, z[0], gradient, curvature, share)
        for j in spans(1, len(z)):
            _add_dense(c.rule, state.dense[k], j, z[j], gradient, curvature, share)
        for m in spans(1, len(features.u)):
            _add_dense(c.rule, state.along[k], m, features.u[m], gradient, curvature, share)
        if c.rule.second_order:  # beliefs have had the row's message
            continue
        step = _RowStep(rate, relative, mass, gradient)
        for a in range(count):
            if active[a] >= 0:
                _add_sparse(c, step, a, k, a < factors and state.levels[a] > MANY_LEVELS)


@helper
def _add_sparse(c: StepContext, step: _RowStep, a: int, k: int, of_large_factor: bool) -> None:
    """Move the weight of the row's a-th sparse feature in output k, or add to its pending gradient."""
    rate, relative, mass, by_margin = step
    _, active, amounts = c.scratch.features.row
    w, gradient = c.state.sparse[active[a], k], by_margin * amounts[a]
    _count_sparse(c, w, gradient, relative)
    if c.method.batch_size == 1:
        gain = 1.0 if c.rule.textbook else c.scratch.gains[k, a]
        _move_sparse(c, w, gradient, gain, rate, relative, mass, of_large_factor)
    else:
        if k == 0 and w[PENDING_COUNT] == 0:
            c.state.touched[c.minibatch.touched] = 2 * active[a] + of_large_factor
            c.minibatch.touched += 1
        w[PENDING] += gradient
        w[PENDING_MASS] += mass
        w[PENDING_COUNT] += relative


@helper
def _add_dense(rule: Traits, w: Array, j: int, z: float, gradient: float, curvature: float, share: float) -> None:
    """Add a row whose value is z to dense weight j's pending gradient, squared gradients and curvature."""
    w[PENDING][j] += gradient * z
    if not rule.textbook:
        w[SQUARES][j] = accumulate(rule.code, w[SQUARES][j], gradient * z, share)
        w[CURVATURES][j] += curvature * z * z


@helper
def _count_sparse(c: StepContext, w: Array, gradient: float, relative: float) -> None:
    """Add a row to a sparse weight's count and squared gradients, and keep at most `memory` rows' worth of them."""
    w[COUNT] += relative
    w[SQUARES] = accumulate(c.rule.code, w[SQUARES], gradient, relative / w[COUNT] if c.rule.mean_squares else 0.0)
    if c.method.forgets and w[COUNT] > c.method.memory:
        w[SQUARES] *= 1.0 if c.rule.mean_squares else c.method.memory / w[COUNT]
        w[COUNT] = c.method.memory


@helper
def _decay_sparse(c: StepContext, rate: float, mass: float) -> None:
    """Apply the textbook's L2 step to all sparse weights at once, by their common factor (Bottou 2012)."""
    penalties, sparse = c.penalties, c.state.sparse
    penalties.decay *= 1 - rate * mass * c.objective.l2
    if not 1e-9 < abs(penalties.decay) < 1e9:
        for s in range(len(sparse)):
            for k in range(sparse.shape[1]):
                sparse[s, k, VALUE] *= penalties.decay
        penalties.decay = 1.0


@helper
def _move_sparse(
    c: StepContext, w: Array, gradient: float, gain: float, rate: float, rows: float, mass: float, of_large_factor: bool
) -> None:
    """Step a sparse weight and its average. It also pays the penalties of the rows that have lacked it."""
    rule, objective = c.rule, c.objective
    shrunk = of_large_factor and objective.estimates_prior
    decay = c.penalties.decay if rule.textbook else 1.0
    extra = w[EXTRA] if rule.extra else 0.0
    value, extra = move(rule.code, w[VALUE] * decay, extra, gradient, gain, rate, rows / w[COUNT])
    if shrunk or objective.is_penalised:
        owed = 1.0 if rule.lazy else mass / w[COUNT]
        rows_so_far = c.penalties.mass if rule.lazy else c.counters.seen
        l2 = 0.0 if rule.textbook else objective.l2 * rows_so_far  # the textbook's is in the common factor
        if shrunk:
            l2 = c.penalties.shrinkage
        value = penalised(value, rate * gain, objective.l1 * rows_so_far * owed, l2 * owed)
    if rule.extra:
        w[EXTRA] = extra
    w[VALUE] = value / decay
    w[AVERAGE] += (value - w[AVERAGE]) * _averaging_share(c, rows, w[COUNT])


@helper
def _move_dense(c: StepContext, w: Array, j: int, rate: float, share: float, penalises: bool) -> None:
    """Step dense weight j by its pending gradient, and move its average by `share` towards it."""
    rule, value, gradient = c.rule, w[VALUE][j], w[PENDING][j]
    mass = c.penalties.mass if rule.lazy else c.minibatch.mass
    if rule.textbook and penalises:
        gradient += c.objective.l2 * mass * value
    first = min(1.0, c.minibatch.rows / c.counters.seen)
    value, extra = move(rule.code, value, w[EXTRA][j], gradient, w[GAIN][j], rate, first)
    if rule.extra:
        w[EXTRA][j] = extra
    if penalises:
        l2 = 0.0 if rule.textbook else c.objective.l2
        value = penalised(value, rate * w[GAIN][j], c.objective.l1 * mass, l2 * mass)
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
        _move_dense(c, state.dense[k], 0, rate, share, penalises=False)
        for j in spans(1, state.dense.shape[2]):
            _move_dense(c, state.dense[k], j, rate, share, c.objective.is_penalised != 0)
    if c.method.batch_size > 1:
        _finish_sparse(c, rate)
    c.counters.step += 1
    minibatch.rows = minibatch.touched = 0
    minibatch.weight = minibatch.mass = 0.0


@helper
def _finish_sparse(c: StepContext, rate: float) -> None:
    """Step the sparse weights that the mini-batch has used."""
    if c.rule.textbook:
        _decay_sparse(c, rate, c.minibatch.mass)
    for entry in c.state.touched[: c.minibatch.touched]:
        of_large_factor = entry % 2 == 1
        for k in range(len(c.state.dense)):
            w = c.state.sparse[entry // 2, k]
            gain = minibatch_gain(c, w)
            _move_sparse(c, w, w[PENDING], gain, rate, w[PENDING_COUNT], w[PENDING_MASS], of_large_factor)
            w[PENDING] = w[PENDING_MASS] = w[PENDING_COUNT] = 0
