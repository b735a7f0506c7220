"""Makes the arguments that the kernels of the rule newton take, from a solver's objective and state."""

import math
import sys

import numpy as np

from streamgd.batches.batch import TARGET, Batch
from streamgd.batches.buffers import zeros
from streamgd.jit import LANES
from streamgd.objective.classification import Logistic
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.objective.losses import row_loss_of
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.recursive.blocks import BLOCK_ROWS
from streamgd.solvers.recursive.state import (
    FIRST_FREE,
    INTERCEPT_AT,
    BlockScratch,
    DenseColumns,
    NewtonScratch,
    NewtonSettings,
    NewtonState,
    most_positions,
    weak_precision,
    whole_spans,
)
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import scratch_for

_MOST_IN_BLOCKS = 64  # positions. With more, rotations can be faster, since they skip the levels that a row lacks.


def kernel_settings(objective: Objective, state: NewtonState, last_step: int | None) -> NewtonSettings:
    """Return the loss and the options in the form that a kernel takes."""
    loss = objective.loss
    return NewtonSettings(
        loss=row_loss_of(loss),
        single_loss=row_loss_of(loss if loss.outputs == 1 else Logistic(1.0)),
        quadratic=loss.quadratic,
        classifies=loss.classifies,
        identity_link=loss.link is IDENTITY,
        intercept=objective.intercept,
        dispersed=loss.dispersed or not loss.likelihood,
        most_dispersion=most_dispersion(loss),
        skips_outliers=objective.standardize,
        shrinks=bool(state.counters["finds_prior"][0]) and objective.estimates_prior,
        prior=weak_precision(loss),
        intercept_prior=weak_precision(loss, intercept=True),
        most_positions=most_positions(loss.outputs),
        last_step=min(last_step or sys.maxsize, sys.maxsize),
    )


def most_dispersion(loss: Loss) -> float:
    """Return the cap on the dispersion, which for a robust loss is the square of its parameter."""
    return loss.parameter**2 if loss.robust else math.inf


def dense_columns(statistics: Statistics, intercept: bool) -> DenseColumns:
    """Return the statistics' arrays, which a kernel updates in place, and the scaling that goes with them."""
    scaling = Basis.shifted(statistics.origin, intercept).scaling
    return DenseColumns(scaling, statistics.origin, statistics.moments, statistics.classes)


def new_scratch(state: NewtonState, rows: Batch) -> NewtonScratch:
    """Return the space in which the kernels learn and predict such rows one by one."""
    fits, outputs, positions = state.pivots.shape
    roles = zeros((2, positions))
    roles[0, FIRST_FREE:] = roles[1, INTERCEPT_AT] = 1
    return NewtonScratch(
        row=scratch_for(rows),
        x=zeros((positions,)),
        spare=zeros((positions,)),
        shares=zeros((2, positions)),
        coefficients=zeros((fits, outputs, positions)),
        solved=np.zeros(fits, np.int64),
        out=np.zeros((4, outputs)),
        single=np.zeros((4, 1)),
        roles=roles,
        block=BlockScratch(values=zeros((1, LANES)), columns=zeros((1, LANES)), rows=zeros((1, positions))),
    )


def with_blocks(scratch: NewtonScratch, state: NewtonState, size: int) -> NewtonScratch:
    """Return the scratch with space for blocks, if those pay for a model that may have `size` feature indices."""
    width = len(state.dense_at)
    unplaced = np.count_nonzero(state.dense_at[1:] == 0) + size - np.count_nonzero(state.indexed_at[:size])
    positions = whole_spans(int(state.counters["used"][0] + unplaced))
    if positions > _MOST_IN_BLOCKS:
        return scratch
    line = BLOCK_ROWS + LANES  # no power of two, so that the lines do not share cache sets
    block = BlockScratch(zeros((TARGET + width, line)), zeros((positions, line)), zeros((BLOCK_ROWS, positions)))
    return scratch._replace(block=block)
