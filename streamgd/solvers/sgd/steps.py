"""The inner loop of SGD. Files, `learn_one`, scikit-learn and the cluster all run this one."""

import functools
import math
from typing import Any

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, OFFSET, TARGET, WEIGHT, Batch
from streamgd.jit import Kernel, copy_record, helper, kernel, local, prefetch
from streamgd.objective.losses import GRADIENT, MARGIN, RowLoss, row_loss
from streamgd.solvers.sgd.control import AVERAGE, COUNT, EXTRA, PENDING, PENDING_COUNT, PENDING_MASS, VALUE
from streamgd.solvers.sgd.reporting import reported
from streamgd.solvers.sgd.rescaling import follow_errors, forget, rescale, tame
from streamgd.solvers.sgd.rules import ADAM, FTRL, PLAIN
from streamgd.solvers.sgd.schedules import rate_at
from streamgd.solvers.sgd.updates import (
    count_slot,
    damping,
    decay_slots,
    finish_step,
    gather,
    move_slot,
    refresh,
    take_note,
)
from streamgd.solvers.statistics import TOTAL, add_moments
from streamgd.solvers.weights import AHEAD, Row, dense_dot, expand, fetch

DIVERGED = -1


def is_usual(c: Any, outputs: int) -> bool:
    """One output, a step for each row, no penalty and no forgetting: most jobs, and worth a kernel of their own."""
    return (outputs, c["batch_size"], c["l1"], c["l2"], c["memory"]) == (1, 1, 0, 0, math.inf)


@functools.cache
def learner(rule: int, usual: bool) -> Kernel:
    """A kernel that learns the rows in `order` and returns how many it got through, or DIVERGED."""

    def learn(
        batch: Batch, order: Array, last: bool, objective: RowLoss,
        control: Array, origin: Array, moments: Array, classes: Array, scaling: Array,
        dense: Array, sparse: Array, levels: Array, unseen: Array, touched: Array,
        features: Row, out: Array, gains: Array,
    ) -> int:  # fmt: skip
        values, slots = batch.values, batch.levels
        z, active, amounts = features
        c, learned = local(control[0]), len(order)
        if usual:  # this changes nothing, but lets the compiler drop every loop and test that other jobs need
            c.batch_size, c.l1, c.l2, c.memory, c.waiting, c.touched = 1, 0.0, 0.0, math.inf, 0, 0
            if len(dense) != 1 or out.shape[1] != 1 or out.strides[0] != 8 or gains.strides[0] != 8:
                raise RuntimeError
        for n in range(len(order) + last):
            if c.step >= c.max_steps:
                learned = n
                break
            rate = rate_at(c.schedule, c.step, c.rate, c.t0, c.t1)
            if n < len(order):
                i = order[n]
                _look_ahead(values, slots, order, n, sparse)
                weight, row = values[i, WEIGHT], values[i, TARGET:]
                if weight <= 0:
                    continue
                c.rows += 1
                for fresh in range(2):  # once more if the scaling has just changed
                    z[0] = c.intercept
                    count = expand(batch, i, scaling, features)
                    if fresh:
                        break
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
                for a in range(min(count, len(levels))):
                    if active[a] >= 0 and sparse[active[a], 0, COUNT] <= 0:
                        _welcome(rule, sparse[active[a]], a, levels, unseen)
                for k in range(len(dense)):
                    margin = values[i, OFFSET] + c.decay * _sparse_dot(sparse, k, active, amounts, count)
                    out[MARGIN, k] = margin + dense_dot(dense[k, VALUE], z)
                loss = row_loss(RowLoss(objective.code, objective.parameter, 0.0, 0.0), row[0], out)
                if not math.isfinite(loss):
                    learned = DIVERGED
                    break
                c.loss, c.weight = c.loss + weight * loss, c.weight + weight
                mean_weight = moments[TOTAL, 0] / c.observed
                relative = weight / mean_weight
                share = take_note(rule, c, row[0], relative, out)
                if rule != PLAIN and c.robust:
                    drift = _drift(z, active, amounts, count, dense[0], sparse)
                    follow_errors(c, out[MARGIN, 0] - row[0], drift, share)
                if due:
                    refresh(rule, c, dense)
                if rule == PLAIN:
                    unit_weight = 1.0 if c.standardize else mean_weight
                    factor, mass = relative * unit_weight, unit_weight
                else:
                    rate *= c.unit
                    factor = mass = relative * damping(
                        rule, c, objective, relative, rate, z, active, amounts, count, out, dense, sparse, levels, gains
                    )
                c.waiting, c.waiting_mass, c.mass = c.waiting + 1, c.waiting_mass + mass, c.mass + mass
                if rule == PLAIN and c.batch_size == 1:
                    decay_slots(c, rate, mass, sparse)
                for k in range(len(dense)):
                    slope = factor * out[GRADIENT, k]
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
        copy_record(c, control[0])
        return learned

    return kernel(learn)


@helper
def _sparse_dot(sparse: Array, output: int, active: Array, amounts: Array, count: int) -> float:
    product = 0.0
    for a in range(count):
        if active[a] >= 0:
            product += sparse[active[a], output, VALUE] * amounts[a]
    return product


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
