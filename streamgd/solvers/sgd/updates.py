"""The parts of an SGD step: gains, damping, penalties and averages.

Every rule but the plain one damps a row's gradient by 1 / (1 + q h), where q is how far a unit of slope
would move the row's margin and h is the curvature. That is the implicit step of a quadratic loss. Where it
would still overshoot the row's own optimum, it is cut to end there.
"""

import math
from typing import Any

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS
from streamgd.jit import helper, spans, total
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, REACH, RowLoss, expected_curvature
from streamgd.objective.objective import LEVEL_SPREAD
from streamgd.solvers.sgd.control import (
    AVERAGE,
    COUNT,
    EXTRA,
    GAIN,
    PENDING,
    PENDING_COUNT,
    PENDING_MASS,
    SQUARES,
    VALUE,
)
from streamgd.solvers.sgd.rules import ADAM, ADAPTIVE, FTRL, PLAIN, accumulate, gain, move, penalised


@helper
def _share(c: Any, mass: float, of: float) -> float:
    """The newest value's share of an average that leans to the latest (polynomial decay)."""
    return min(1.0, c.lean * mass / (of + (c.lean - 1) * mass))


@helper
def take_note(rule: int, c: Any, y: float, relative: float, out: Array) -> float:
    c.seen += relative
    share, squared_slope, curvature = _share(c, relative, c.seen), 0.0, 0.0
    for k in range(out.shape[1]):
        if out.shape[1] > 1:
            out[CURVATURE, k] *= 1 - out[CURVATURE, k]
        squared_slope, curvature = squared_slope + out[GRADIENT, k] ** 2, curvature + out[CURVATURE, k]
    if rule != PLAIN and c.log_link and c.squared_slope:
        # A row that is far out in some column has an exponential slope, which says nothing of the others.
        kept = min(1.0, (100 * math.sqrt(c.squared_slope) + y + 1) / abs(out[GRADIENT, 0]))
        squared_slope, curvature = squared_slope * kept * kept, curvature * kept
    c.squared_slope += (squared_slope / out.shape[1] - c.squared_slope) * share
    c.curvature += (curvature / out.shape[1] - c.curvature) * share
    return share


@helper
def _floor(rule: int, c: Any, count: float) -> float:
    return float(c.squared_slope / (1 + count if rule == ADAM else 1.0) + 1e-200)


@helper
def refresh(rule: int, c: Any, dense: Array) -> None:
    """What changes slowly, and costs a square root for each weight, is worked out only now and then."""
    c.due = c.rows + 1 + int(min(c.seen / 64, 255))
    dispersion = c.squared_slope / c.curvature if c.curvature else math.sqrt(c.squared_slope) * c.unit
    c.dispersion = dispersion + 1e-100
    c.shrinkage = c.dispersion / (LEVEL_SPREAD * c.unit) ** 2 * (c.seen / c.one_pass if c.one_pass else 1.0)
    for k in range(len(dense)):
        for j in range(dense.shape[2]):
            dense[k, GAIN, j] = gain(rule, dense[k, SQUARES, j], _floor(rule, c, c.seen))


@helper
def _slot_gain(rule: int, c: Any, w: Array, rate: float, many: bool) -> float:
    if rule == ADAPTIVE and many and c.shrinks:
        # Bayes' step for a level with a normal prior: 1 / (the prior's precision + the curvature so far).
        return float(c.dispersion / ((w[SQUARES] + c.dispersion * c.shrinkage) * rate))
    return gain(rule, w[SQUARES], _floor(rule, c, w[COUNT]))


@helper
def damping(
    rule: int, c: Any, loss: RowLoss, relative: float, rate: float, z: Array, active: Array, amounts: Array,
    count: int, out: Array, dense: Array, sparse: Array, levels: Array, gains: Array,
) -> float:  # fmt: skip
    """The other rows of a mini-batch push too. Their share must not depend on this row's target, or it would bias."""
    least, step = 1.0, rate * relative * min(2, len(dense))
    for k in range(len(dense)):
        pushes = 0.0
        for j in spans(1, len(z)):
            pushes += dense[k, GAIN][j] * z[j] * z[j]
        q = shared = dense[k, GAIN, 0] * z[0] + total(pushes)
        for a in range(count):
            if active[a] >= 0:
                w = sparse[active[a], k]
                gains[a, k] = _slot_gain(rule, c, w, rate, a < len(levels) and levels[a] > MANY_LEVELS)
                q += gains[a, k] * amounts[a] ** 2
                shared += gains[a, k] * amounts[a] ** 2 * w[COUNT] / c.seen if c.batch_size > 1 else 0.0
        kept = 1 / (1 + step * q * out[CURVATURE, k])
        if not c.quadratic and out[REACH, k] > 0:  # the next row waits for this division, and squares never need it
            kept = min(kept, out[REACH, k] / (step * q * abs(out[GRADIENT, k])))
        if c.batch_size > 1:
            usual = expected_curvature(loss, out[MARGIN, k], out[CURVATURE, k])
            kept /= 1 + kept * step * (c.batch_size - 1) * shared * max(usual, math.sqrt(c.squared_slope) / c.unit)
        least = min(least, kept)
    return least


@helper
def gather(rule: int, w: Array, z: Array, slope: float, share: float) -> None:
    _gather(rule, w, 0, slope * z[0], share)
    for j in spans(1, len(z)):
        _gather(rule, w, j, slope * z[j], share)


@helper
def _gather(rule: int, w: Array, j: int, gradient: float, share: float) -> None:
    w[PENDING][j] += gradient
    w[SQUARES][j] = accumulate(rule, w[SQUARES][j], gradient, share)


@helper
def count_slot(rule: int, c: Any, w: Array, gradient: float, relative: float) -> None:
    w[COUNT] += relative
    w[SQUARES] = accumulate(rule, w[SQUARES], gradient, relative / w[COUNT] if rule == ADAM else 0.0)
    if w[COUNT] > c.memory:
        w[SQUARES] *= c.memory / w[COUNT] if rule != ADAM else 1.0
        w[COUNT] = c.memory


@helper
def decay_slots(c: Any, rate: float, mass: float, sparse: Array) -> None:
    c.decay *= 1 - rate * mass * c.l2
    if not 1e-9 < abs(c.decay) < 1e9:
        for s in range(len(sparse)):
            for k in range(sparse.shape[1]):
                sparse[s, k, VALUE] *= c.decay
        c.decay = 1.0


@helper
def move_slot(
    rule: int, c: Any, w: Array, gradient: float, own_gain: float, rate: float, rows: float, mass: float, many: bool
) -> None:
    """A slot pays the penalties of the rows that lack it too, when it next occurs."""
    shrunk = many and c.shrinks
    if rule == ADAPTIVE and shrunk and not c.l1 and not c.one_pass:  # the prior is in the gain
        w[VALUE] = w[AVERAGE] = w[VALUE] - rate * own_gain * gradient
        return
    extra = w[EXTRA] if rule in (ADAM, FTRL) else 0.0
    value, extra = move(rule, w[VALUE] * c.decay, extra, gradient, own_gain, rate, rows / w[COUNT])
    if shrunk or c.l1 or c.l2:
        owed, rows_so_far = (1.0, c.mass) if rule == FTRL else (mass / w[COUNT], c.seen)
        l2 = c.shrinkage if shrunk else 0.0 if rule == PLAIN else c.l2 * rows_so_far
        value = penalised(value, rate * own_gain, c.l1 * rows_so_far * owed, l2 * owed)
    if rule in (ADAM, FTRL):
        w[EXTRA] = extra
    w[VALUE] = value / c.decay if rule == PLAIN else value
    w[AVERAGE] += (value - w[AVERAGE]) * _share(c, rows, w[COUNT])


@helper
def _move_dense(rule: int, w: Array, j: int, rate: float, first: float, share: float, l1: float, l2: float) -> None:
    value, gradient = w[VALUE][j], w[PENDING][j]
    if rule == PLAIN:
        gradient, l2 = gradient + l2 * value, 0.0
    value, extra = move(rule, value, w[EXTRA][j], gradient, w[GAIN][j], rate, first)
    if rule in (ADAM, FTRL):
        w[EXTRA][j] = extra
    if l1 or l2:
        value = penalised(value, rate * w[GAIN][j], l1, l2)
    w[VALUE][j], w[PENDING][j] = value, 0.0
    w[AVERAGE][j] += (value - w[AVERAGE][j]) * share


@helper
def finish_step(rule: int, c: Any, rate: float, dense: Array, sparse: Array, touched: Array) -> None:
    """Apply what a row or a mini-batch has gathered. The plain rule takes its mean, the others its sum."""
    rate = rate / c.waiting if rule == PLAIN else rate
    mass = c.mass if rule == FTRL else c.waiting_mass
    first, share, l1, l2 = min(1.0, c.waiting / c.seen), _share(c, c.waiting, c.seen), c.l1 * mass, c.l2 * mass
    for k in range(len(dense)):
        _move_dense(rule, dense[k], 0, rate, first, share, 0.0, 0.0)
        for j in spans(1, dense.shape[2]):
            _move_dense(rule, dense[k], j, rate, first, share, l1, l2)
    if rule == PLAIN and c.batch_size > 1:
        decay_slots(c, rate, mass, sparse)
    for t in range(c.touched):
        many = touched[t] % 2 == 1
        for k in range(len(dense)):
            w = sparse[touched[t] // 2, k]
            own_gain = _slot_gain(rule, c, w, rate, many)
            move_slot(rule, c, w, w[PENDING], own_gain, rate, w[PENDING_COUNT], w[PENDING_MASS], many)
            w[PENDING] = w[PENDING_MASS] = w[PENDING_COUNT] = 0
    c.step, c.waiting, c.waiting_mass, c.touched = c.step + 1, 0, 0.0, 0
