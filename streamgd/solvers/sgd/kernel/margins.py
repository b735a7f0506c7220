"""The margins and the weights that a state gives. Only `settle` changes it."""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference
from streamgd.solvers.sgd.kernel.beliefs import block_at, mean_of
from streamgd.solvers.sgd.state import AVERAGE, COUNT, SQUARES, VALUE, StepContext
from streamgd.solvers.weights import RowFeatures, dense_dot, expand


class WeightSource(NamedTuple):
    """The parts of a state that predictions come from."""

    averaged: bool
    has_beliefs: bool
    l1: float
    counters: Array
    penalties: Array
    scaling: Array
    dense: Array
    sparse: Array
    unseen: Array
    blocks: Array
    centers: Array
    owners: Array


@helper
def reported(averaged: bool, keeps_zeros: bool, value: float, average: float) -> float:
    """Predictions use averaged weights, but a weight that L1 holds at 0 stays 0."""
    return average if averaged and not (keeps_zeros and value == 0) else value


@helper
def sparse_weight(c: StepContext, k: int, field: int, index: int, a: int) -> float:
    """Return the weight in output k of a row's a-th sparse feature, as it is (VALUE) or on average (AVERAGE)."""
    state, w = c.state, c.state.sparse[index, k]
    if c.rule.second_order:
        block = block_at(a, len(state.levels))
        return mean_of(w, block, state.blocks, state.centers, k, c.settings.l1 * c.counters.seen)
    return float(w[field])


@helper
def margin_of(c: StepContext, k: int, field: int, row: RowFeatures, count: int) -> float:
    """Return the product of a row and those weights."""
    summed = 0.0
    for a in range(count):
        if row.active[a] >= 0:
            summed += sparse_weight(c, k, field, row.active[a], a) * row.amounts[a]
    return float(summed * (c.penalties.decay if c.rule.textbook else 1.0) + dense_dot(c.state.dense[k, field], row.z))


@helper
def _dense_weight(reader: WeightSource, k: int, j: int) -> float:
    return reported(reader.averaged, reader.l1 > 0, reader.dense[k, VALUE, j], reader.dense[k, AVERAGE, j])


@helper
def _sparse_weight(reader: WeightSource, s: int, k: int) -> float:
    w = reader.sparse[s, k]
    if reader.has_beliefs:
        return mean_of(w, reader.owners[s], reader.blocks, reader.centers, k, reader.l1 * reader.counters[0].seen)
    return reported(reader.averaged, reader.l1 > 0, w[VALUE] * reader.penalties[0].decay, w[AVERAGE])


@kernel
def report(parts: WeightSource, out_dense: Array, out_sparse: Array, counts: Array) -> None:
    reader = reference(parts)
    for k in range(len(reader.dense)):
        for j in range(reader.dense.shape[2]):
            out_dense[k, j] = _dense_weight(reader, k, j)
    for s in range(len(reader.sparse)):
        counts[s] = reader.sparse[s, 0, COUNT]
        for k in range(len(reader.dense)):
            out_sparse[s, k] = _sparse_weight(reader, s, k)


@kernel
def settle(parts: WeightSource, at_averages: bool) -> None:
    """Make the state of a finished job quick to store. Weights that are moved to their averages are stored once."""
    reader = reference(parts)
    for k in range(len(reader.dense) if at_averages else 0):
        for j in range(reader.dense.shape[2]):
            reader.dense[k, VALUE, j] = reader.dense[k, AVERAGE, j] = _dense_weight(reader, k, j)
    for s in range(0 if reader.has_beliefs else len(reader.sparse)):
        for k in range(len(reader.dense)):
            w = reader.sparse[s, k]
            if at_averages:
                w[VALUE] = w[AVERAGE] = _sparse_weight(reader, s, k)
            if 1e-30 < w[SQUARES] < 1e30:  # they only set gains, and with fewer digits take half the file
                w[SQUARES] = np.float32(w[SQUARES])


@kernel
def first_margins(parts: WeightSource, batch: Batch, out: Array, row: RowFeatures) -> float:
    """Find the margins of one row straight from the state, since a report would cost the model's whole width."""
    reader = reference(parts)
    z, active, amounts = row
    z[0] = 1
    count = expand(batch, 0, reader.scaling, row)
    for k in range(len(reader.dense)):
        out[k] = batch.values[0, OFFSET]
        for j in range(len(z)):
            out[k] += _dense_weight(reader, k, j) * z[j]
        for a in range(count):
            if 0 <= active[a] < len(reader.sparse) and reader.sparse[active[a], k, COUNT] > 0:
                out[k] += _sparse_weight(reader, active[a], k) * amounts[a]
            elif a < len(reader.unseen):
                out[k] += reader.unseen[a, k] * amounts[a]
    return float(out[0])
