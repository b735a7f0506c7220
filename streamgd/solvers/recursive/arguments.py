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


def kernel_settings(objective: Objective, state: NewtonState, last_step: int | None) -> NewtonSettings:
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


def block_scratch(state: NewtonState, width: int, size: int) -> BlockScratch:
    """Return the space for a block of rows that have `width` dense columns and may have `size` feature indices."""
    positions = min(state.pivots.shape[2], whole_spans(int(state.counters["used"][0]) + width + size))
    line = BLOCK_ROWS + LANES  # no power of two, so that the lines do not share cache sets
    return BlockScratch(zeros((TARGET + width, line)), zeros((positions, line)), zeros((BLOCK_ROWS, positions)))
