"""The margins and the weights that a state gives. Only `settle` changes it."""

from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import OFFSET, Batch
from streamgd.jit import helper, kernel
from streamgd.solvers.sgd.state import AVERAGE, COUNT, SQUARES, VALUE
from streamgd.solvers.weights import Row, dense_dot, expand


class Reader(NamedTuple):
    """The parts of a state that predictions come from."""

    averaged: bool
    keeps_zeros: bool
    penalties: Array
    scaling: Array
    dense: Array
    sparse: Array
    unseen: Array


@helper
def reported(averaged: bool, keeps_zeros: bool, value: float, average: float) -> float:
    """Predictions use averaged weights, but a weight that L1 holds at 0 stays 0."""
    return average if averaged and not (keeps_zeros and value == 0) else value


@helper
def product(dense: Array, sparse: Array, field: int, row: Row, count: int, decay: float) -> float:
    """Of a row and one field of one output's weights."""
    summed = 0.0
    for a in range(count):
        if row.active[a] >= 0:
            summed += sparse[row.active[a], field] * row.amounts[a]
    return decay * summed + dense_dot(dense[field], row.z)


@kernel
def report(reader: Reader, out_dense: Array, out_sparse: Array, counts: Array) -> None:
    averaged, keeps_zeros, penalties, _, dense, sparse, _ = reader
    decay = penalties[0].decay
    for k in range(len(dense)):
        for j in range(dense.shape[2]):
            out_dense[k, j] = reported(averaged, keeps_zeros, dense[k, VALUE, j], dense[k, AVERAGE, j])
    for s in range(len(sparse)):
        counts[s] = sparse[s, 0, COUNT]
        for k in range(len(dense)):
            out_sparse[s, k] = reported(averaged, keeps_zeros, sparse[s, k, VALUE] * decay, sparse[s, k, AVERAGE])


@kernel
def settle(reader: Reader, at_averages: bool) -> None:
    """Make the state of a finished job quick to store. Weights that are moved to their averages are stored once."""
    _, keeps_zeros, _, _, dense, sparse, _ = reader
    for k in range(len(dense) if at_averages else 0):
        for j in range(dense.shape[2]):
            w = dense[k, :, j]
            w[VALUE] = w[AVERAGE] = reported(True, keeps_zeros, w[VALUE], w[AVERAGE])
    for s in range(len(sparse)):
        for k in range(len(dense)):
            w = sparse[s, k]
            if at_averages:
                w[VALUE] = w[AVERAGE] = reported(True, keeps_zeros, w[VALUE], w[AVERAGE])
            if 1e-30 < w[SQUARES] < 1e30:  # they only set gains, and with fewer digits take half the file
                w[SQUARES] = np.float32(w[SQUARES])


@kernel
def first_margins(reader: Reader, batch: Batch, out: Array, row: Row) -> float:
    """The margins of one row, straight from the state: a report would cost the model's whole width."""
    averaged, keeps_zeros, penalties, scaling, dense, sparse, unseen = reader
    z, active, amounts = row
    z[0] = 1
    count = expand(batch, 0, scaling, row)
    for k in range(len(dense)):
        out[k] = batch.values[0, OFFSET]
        for j in range(len(z)):
            out[k] += reported(averaged, keeps_zeros, dense[k, VALUE, j], dense[k, AVERAGE, j]) * z[j]
        for a in range(count):
            if 0 <= active[a] < len(sparse) and sparse[active[a], k, COUNT] > 0:
                w = sparse[active[a], k]
                out[k] += reported(averaged, keeps_zeros, w[VALUE] * penalties[0].decay, w[AVERAGE]) * amounts[a]
            elif a < len(unseen):
                out[k] += unseen[a, k] * amounts[a]
    return float(out[0])
