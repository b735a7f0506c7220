"""The inner loop of SGD. Files, `learn_one`, scikit-learn and the cluster all run this one."""

import functools
import math

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, OFFSET, TARGET, WEIGHT
from streamgd.jit import Kernel, helper, kernel, prefetch
from streamgd.optim.control import AVERAGE, COUNT, EXTRA, PENDING, PENDING_COUNT, PENDING_MASS, VALUE
from streamgd.optim.losses import HUBER, MARGIN, QUANTILE, SLOPE, row_loss
from streamgd.optim.reporting import reported
from streamgd.optim.rescaling import follow_errors, forget, rescale, tame
from streamgd.optim.rules import ADAM, FTRL, PLAIN
from streamgd.optim.schedules import rate_at
from streamgd.optim.statistics import TOTAL, add_moments
from streamgd.optim.updates import count_slot, damping, decay_slots, finish_step, gather, move_slot, refresh, take_note
from streamgd.optim.weights import AHEAD, dense_dot, expand, fetch

DIVERGED = -1


@functools.cache
def learner(rule: int) -> Kernel:
    """A kernel that learns the rows in `order` and returns how many it got through, or DIVERGED."""

    def learn(
        values: Array, slots: Array, gaps: Array, order: Array, last: bool,
        control: Array, origin: Array, moments: Array, classes: Array, scaling: Array,
        dense: Array, sparse: Array, levels: Array, unseen: Array, touched: Array,
        z: Array, active: Array, amounts: Array, out: Array, gains: Array,
    ) -> int:  # fmt: skip
        c, outputs = control[0], len(dense)
        for n in range(len(order) + last):
            if c.step >= c.max_steps:
                return n
            rate = rate_at(c.schedule, c.step, c.rate, c.t0, c.t1)
            if n < len(order):
                i = order[n]
                _look_ahead(values, slots, order, n, sparse)
                weight = values[i, WEIGHT]
                if weight <= 0:
                    continue
                c.rows += 1
                for fresh in range(2):  # once more if the scaling has just changed
                    z[0] = c.intercept
                    count = expand(values, slots, gaps, i, scaling, z, active, amounts)
                    if fresh:
                        break
                    row = values[i, TARGET:]
                    wild = rule != PLAIN and c.standardize and tame(c, row, weight, z, origin, moments, scaling)
                    if not (wild or c.frozen):
                        add_moments(row, weight, origin, moments)
                        c.observed += 1
                        if len(classes):
                            classes[int(row[0])] += weight
                    due = c.rows >= c.due and c.waiting == 0
                    if not due:
                        break
                    forget(rule, c, moments, dense)
                    rescale(rule, c, origin, moments, scaling, dense)
                if wild:
                    c.wild += 1
                    continue
                for k in range(outputs):
                    margin = 0.0
                    for a in range(count):
                        if active[a] >= 0:
                            if k == 0 and sparse[active[a], 0, COUNT] == 0 and a < len(levels):
                                _welcome(rule, sparse[active[a]], a, levels, unseen)
                            margin += sparse[active[a], k, VALUE] * amounts[a]
                    out[MARGIN, k] = values[i, OFFSET] + dense_dot(dense[k, VALUE], z) + margin * c.decay
                loss = row_loss(c.code, c.parameter, values[i, TARGET], 0.0, 0.0, out)
                if not math.isfinite(loss):
                    return DIVERGED
                c.loss, c.weight = c.loss + weight * loss, c.weight + weight
                mean_weight = moments[TOTAL, 0] / c.observed
                relative = weight / mean_weight
                share = take_note(rule, c, values[i, TARGET], relative, out)
                if rule != PLAIN and (c.code == QUANTILE or c.code == HUBER):
                    drift = _drift(z, active, amounts, count, dense[0], sparse)
                    follow_errors(c, out[MARGIN, 0] - values[i, TARGET], drift, share)
                if due:
                    refresh(rule, c, dense)
                if rule == PLAIN:
                    unit_weight = 1.0 if c.standardize else mean_weight
                    factor, mass = relative * unit_weight, unit_weight
                else:
                    rate *= c.unit
                    factor = mass = relative * damping(
                        rule, c, relative, rate, z, active, amounts, count, out, dense, sparse, levels, gains
                    )
                c.waiting, c.waiting_mass, c.mass = c.waiting + 1, c.waiting_mass + mass, c.mass + mass
                if rule == PLAIN and c.batch_size == 1:
                    decay_slots(c, rate, mass, sparse)
                for k in range(outputs):
                    slope = factor * out[SLOPE, k]
                    gather(rule, dense[k], z, slope, relative / c.seen if rule == ADAM else 0.0)
                    for a in range(count):
                        if active[a] < 0:
                            continue
                        w, gradient = sparse[active[a], k], slope * amounts[a]
                        many = a < len(levels) and levels[a] > MANY_LEVELS
                        count_slot(rule, c, w, gradient, relative)
                        if c.batch_size == 1:
                            gain = 1.0 if rule == PLAIN else gains[a, k]
                            move_slot(rule, c, w, gradient, gain, rate, relative, mass, many)
                        else:
                            if k == 0 and w[PENDING_COUNT] == 0:
                                touched[c.touched] = 2 * active[a] + many
                                c.touched += 1
                            w[PENDING] += gradient
                            w[PENDING_MASS] += mass
                            w[PENDING_COUNT] += relative
                        if a < len(levels) and not many:
                            unseen[a, k] += (reported(rule, c, w[VALUE] * c.decay, w[AVERAGE]) - unseen[a, k]) * share
            elif rule != PLAIN:
                rate *= c.unit
            if c.waiting >= (c.batch_size if n < len(order) else 1):
                finish_step(rule, c, rate, dense, sparse, touched)
        return len(order)

    return kernel(learn)


@helper
def _look_ahead(values: Array, slots: Array, order: Array, n: int, sparse: Array) -> None:
    if n + 2 * AHEAD < len(order):
        i = order[n + 2 * AHEAD]
        for j in range(0, min(values.shape[1], 128) + 7, 8):
            prefetch(values, i * values.shape[1] + j)
        for j in range(0, slots.shape[1] + 15, 16):
            prefetch(slots, i * slots.shape[1] + j)
        fetch(sparse, slots, order[n + AHEAD], 0, sparse.shape[1] * sparse.shape[2])


@helper
def _drift(z: Array, active: Array, amounts: Array, count: int, dense: Array, sparse: Array) -> float:
    drift = dense_dot(dense[VALUE], z) - dense_dot(dense[AVERAGE], z)
    for a in range(count):
        if active[a] >= 0 and sparse[active[a], 0, COUNT] > 0:
            drift += (sparse[active[a], 0, VALUE] - sparse[active[a], 0, AVERAGE]) * amounts[a]
    return drift


@helper
def _welcome(rule: int, w: Array, column: int, levels: Array, unseen: Array) -> None:
    """Count a level that is new, and start it at its column's average."""
    levels[column] += 1
    for k in range(len(w)):
        if levels[column] == MANY_LEVELS + 1:
            unseen[column, k] = 0
        if rule != PLAIN:
            w[k, VALUE] = unseen[column, k]
        if rule == FTRL:
            w[k, EXTRA] = unseen[column, k]
