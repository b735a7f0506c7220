"""What the parts of the kernel share: the settings, the state, and scratch space for the row at hand.

Helpers take a `StepContext` as their first argument, which is always called `c`. A kernel cannot allocate, so
`StepScratch.for_batch` makes all its working arrays beforehand.
"""

from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.batches.buffers import aligned, zeros
from streamgd.core.arrays import Array
from streamgd.jit import LANES, helper
from streamgd.objective.losses import RowLoss
from streamgd.solvers.sgd.rules import Traits
from streamgd.solvers.sgd.schedules import scheduled
from streamgd.solvers.sgd.settings import EpochSettings, MethodSettings, ObjectiveSettings
from streamgd.solvers.sgd.state import ColumnMoments, SGDState
from streamgd.solvers.weights import RowFeatures, scratch_for

TILE = 64
"""How many rows `tiles.py` learns together. With 16, wide rows took 7% longer."""
NO_TILE = -1
"""In place of a row's position in a tile, for a row that is learned alone."""
NO_BELIEF = (0.0, 1e200, 0.0, 1.0)
"""What a feature without an index reads: the certain belief that its weight is the prior's mean."""


class StepFeatures(NamedTuple):
    """One row as SGD sees it."""

    row: RowFeatures
    u: Array
    """How far it lies along each of the state's directions. Place 0 is not used."""


class Recalled(NamedTuple):
    """Beliefs that have been read and wait to be revised. Each array has a line for each output or each factor."""

    addresses: Array
    deviation: Array
    """The belief's mean, less its prior's."""
    variance: Array
    precision: Array
    trace: Array

    @classmethod
    def blank(cls, lines: int, length: int) -> "Recalled":
        return cls(np.zeros((lines, length), np.int64), *zeros((4, lines, length)))


class TileScratch(NamedTuple):
    """The working arrays of `tiles.py`. The first five have a line for each factor, with a place for each row."""

    beliefs: Recalled
    indices: Array
    amounts: Array
    """The multiplier of each level, or 1."""
    repeated: Array
    """1 where the next row has the same level, and otherwise 0."""
    new: Array
    """1 where no row before the tile has had the level, and otherwise 0."""
    margins: Array
    """The mean and the variance of what the levels add to each row's margin."""
    messages: Array
    """The fields of each row's `Message`."""

    @classmethod
    def blank(cls, factors: int) -> "TileScratch":
        amounts, repeated, new = zeros((3, factors, TILE))
        amounts[:] = 1
        indices = np.zeros((factors, TILE), np.int32)
        return cls(Recalled.blank(factors, TILE), indices, amounts, repeated, new, zeros((2, TILE)), zeros((4, TILE)))


class StepScratch(NamedTuple):
    """The kernel's working arrays. Nothing in them outlasts a row or a tile."""

    features: StepFeatures
    out: Array
    """The row's margins and their derivatives, as `row_loss` wants them."""
    spare: Array
    """A second `out`, for margins that are only tried."""
    gains: Array
    """For each output, the gains of the row's sparse weights, if they are no beliefs."""
    gain_inputs: Array
    """The three lines that one output's gains are found from."""
    variances: Array
    """For each output, what beliefs add to the variance of the margin."""
    levels: Recalled
    entries: Recalled
    """For each output, the beliefs about the row's levels, and those about its other sparse features."""
    no_belief: Array
    tile: TileScratch
    tail: Batch
    """A view of the state's farthest rows."""
    replayed: StepFeatures
    """The one of them that is being learned again."""

    @classmethod
    def for_batch(cls, batch: Batch, tail: Batch, state: SGDState) -> "StepScratch":
        """Return arrays that are large enough for any row of the batch."""
        outputs, factors = len(state.dense), len(state.levels)
        features, replayed = (
            StepFeatures(scratch_for(rows), aligned(np.zeros(state.along.shape[2]))) for rows in (batch, tail)
        )
        longest = len(features.row.active) + LANES
        return cls(
            features=features,
            out=np.empty((4, outputs)),
            spare=np.empty((4, outputs)),
            gains=np.empty((outputs, longest)),
            gain_inputs=np.ones((3, longest)),
            variances=np.zeros(outputs),
            levels=Recalled.blank(outputs, factors + LANES),
            entries=Recalled.blank(outputs, longest),
            no_belief=np.array(NO_BELIEF),
            tile=TileScratch.blank(factors if batch.rows >= TILE else 0),
            tail=tail,
            replayed=replayed,
        )


class StepContext(NamedTuple):
    """Everything that a helper may need. The records are local copies of those in the state."""

    rule: Traits
    objective: ObjectiveSettings
    method: MethodSettings
    epoch: EpochSettings
    loss: RowLoss
    counters: Any
    minibatch: Any
    estimates: Any
    penalties: Any
    replay: Any
    columns: ColumnMoments
    state: SGDState
    scratch: StepScratch


@helper
def learning_rate(c: StepContext) -> float:
    """Return the schedule's rate at this step. All rules but the textbook's scale it by the margin's unit."""
    method = c.method
    rate = scheduled(method.schedule, c.counters.step, method.rate, method.t0, method.t1)
    return float(rate if c.rule.textbook else rate * c.estimates.unit)


@helper
def epochs_so_far(c: StepContext) -> float:
    """Return how often the job's rows have been learned, which is taken to be once all through the first epoch."""
    return float(c.counters.seen / c.epoch.one_pass if c.epoch.one_pass else 1.0)


@helper
def newest_share(recency: float, mass: float, of: float) -> float:
    """Return the newest value's share of an average that leans to the latest values.

    The value has the weight `mass`, `of` is the weight of all so far, and a `recency` of 1 gives the plain mean. This
    is polynomial-decay averaging (Shamir and Zhang 2013).
    """
    return min(1.0, recency * mass / (of + (recency - 1) * mass))
