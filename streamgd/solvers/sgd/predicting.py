"""Kernels that read SGD's state: all its weights, or the margin of one event and how sure that is.

An event is scored straight from the state, since to copy the weights out would cost the model's whole width.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference
from streamgd.solvers.sgd.kernel.beliefs import block_at, mean_of
from streamgd.solvers.sgd.kernel.margins import reported
from streamgd.solvers.sgd.state import (
    AVERAGE,
    COUNT,
    CURVATURES,
    PRECISION,
    PRIOR,
    SETTING,
    SHIFT,
    SQUARES,
    TRACE,
    VALUE,
    SGDState,
    usual_curvature,
    usual_dispersion,
)
from streamgd.solvers.weights import RowFeatures, expand


class WeightSource(NamedTuple):
    """The parts of an `SGDState` that predictions come from."""

    averaged: bool
    """Whether predictions use the weights' averages."""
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
def _dense_weight(source: WeightSource, k: int, j: int) -> float:
    """Return the weight that predictions use for dense column j in output k."""
    return reported(source.averaged, source.l1 > 0, source.dense[k, VALUE, j], source.dense[k, AVERAGE, j])


@helper
def _sparse_weight(source: WeightSource, s: int, k: int) -> float:
    """Return the weight that predictions use for the feature with index s in output k."""
    w = source.sparse[s, k]
    if source.has_beliefs:
        return mean_of(w, source.owners[s], source.blocks, source.centers, k, source.l1 * source.counters[0].seen)
    return reported(source.averaged, source.l1 > 0, w[VALUE] * source.penalties[0].decay, w[AVERAGE])


@kernel
def copy_weights(parts: WeightSource, out_dense: Array, out_sparse: Array, counts: Array) -> None:
    """Copy out the weights that predictions use, and the relative weight of each sparse feature's rows."""
    source = reference(parts)
    for k in range(len(source.dense)):
        for j in range(source.dense.shape[2]):
            out_dense[k, j] = _dense_weight(source, k, j)
    for s in range(len(source.sparse)):
        counts[s] = source.sparse[s, 0, COUNT]
        for k in range(len(source.dense)):
            out_sparse[s, k] = _sparse_weight(source, s, k)


@kernel
def compact(parts: WeightSource, at_averages: bool) -> None:
    """Make the state of a finished job quick to store.

    With `at_averages`, weights move to their averages, so that the two are stored once, and beliefs drop their traces.
    """
    source = reference(parts)
    for k in range(len(source.dense)):
        if at_averages:
            for j in range(source.dense.shape[2]):
                source.dense[k, VALUE, j] = source.dense[k, AVERAGE, j] = _dense_weight(source, k, j)
    for s in range(len(source.sparse)):
        for k in range(len(source.dense)):
            w = source.sparse[s, k]
            if not source.has_beliefs:
                if at_averages:
                    w[VALUE] = w[AVERAGE] = _sparse_weight(source, s, k)
                w[SQUARES] = _with_fewer_digits(w[SQUARES])
            elif at_averages:
                w[TRACE] = 0.0
                if not source.l1:
                    prior, precision = source.blocks[PRIOR, SETTING, source.owners[s]], _with_fewer_digits(w[PRECISION])
                    w[SHIFT] *= (precision + prior) / (w[PRECISION] + prior)  # so that its mean stays
                    w[PRECISION] = precision


@helper
def _with_fewer_digits(value: float) -> float:
    """Return a value that only sets the size of steps with the digits of a float32, which take half the file."""
    return float(np.float32(value)) if 1e-30 < value < 1e30 else value


@kernel
def row_margins(parts: WeightSource, batch: Batch, out: Array, row: RowFeatures) -> float:
    """Put the margins of the batch's one row into `out`, and return the first."""
    source = reference(parts)
    z, active, amounts = row
    z[0] = 1
    count = expand(batch, 0, source.scaling, row)
    for k in range(len(source.dense)):
        out[k] = batch.values[0, OFFSET]
        for j in range(len(z)):
            out[k] += _dense_weight(source, k, j) * z[j]
        for a in range(count):
            if 0 <= active[a] < len(source.sparse) and source.sparse[active[a], k, COUNT] > 0:
                out[k] += _sparse_weight(source, active[a], k) * amounts[a]
            elif a < len(source.unseen):
                out[k] += source.unseen[a, k] * amounts[a]
    return float(out[0])


@kernel
def row_variance(parts: SGDState, batch: Batch, row: RowFeatures, classifies: bool) -> float:
    """Return the variance of the first margin of the batch's one row, if the weights are taken to be independent.

    A weight's variance is the dispersion over its precision. A dense one has a prior of one usual row.
    """
    state, estimates = reference(parts), parts.estimates[0]
    z, active, amounts = row
    z[0] = 1
    count = expand(batch, 0, state.scaling, row)
    summed = 0.0
    for j in range(len(z)):
        summed += z[j] ** 2 / (state.dense[0, CURVATURES, j] + usual_curvature(estimates) + 1e-100)
    for a in range(count):
        precision = state.blocks[PRIOR, SETTING, block_at(a, len(state.levels))]
        if 0 <= active[a] < len(state.sparse):
            precision += state.sparse[active[a], 0, PRECISION]
        summed += amounts[a] ** 2 / precision
    return summed * (1.0 if classifies else usual_dispersion(estimates))
