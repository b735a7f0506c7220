"""What the rule newton keeps. A feature gets a position with its first value, so only the rows' order decides bits."""

import math
from typing import NamedTuple

import numpy as np

from streamgd.batches.buffers import zeros
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.objective.losses import RowLoss
from streamgd.solvers.recursive.triangle import start_of
from streamgd.solvers.weights import RowFeatures

MOST_POSITIONS = 168
TARGET_AT, INTERCEPT_AT, FIRST_FREE = range(3)
"""Positions. The target's also stands for "none"."""
COUNT, MASS, SQUARES, EXTENT, RIDGE, PRECISION, STRENGTH, SCALE, MEAN, LAST, CHANGES = range(11)
"""Of the rows in which a position is not 0: their number, their weight, and their weighted sum of squares.
Then its largest value, the precision of the weak prior that its coefficient always has, that of the first prior, and
the same for a scale of 1. Then, over the latest rows in which its value changed: its scale, the mean, the last value,
and their number. A scale is the square of two standard deviations, which is 1 for an indicator (Gelman 2008)."""
NO_FACTOR = -1
FEW_VALUES = 16
FAR = 20.0  # times a column's largest value so far

MEMORIES = (math.inf, 4096, 512, 128, 32, 8)
"""Those that a memory of "auto" chooses from."""
CORRECTION_RATES = (1.0, 0.5, 0.1)
"""Or it adds to the first fit a moving average of that one's residuals."""

COUNTERS = np.dtype(
    [
        ("step", "i8"),
        ("rows", "i8"),
        ("used", "i8"),  # positions
        ("leader", "i8"),  # the fit that predicts
        ("correction", "f8"),  # what is added to its margin
        ("finds_prior", "i8"),  # whether it began without a fit to files
        ("shrunk", "i8"),  # whether it is under the first prior now
        ("due", "i8"),  # rows until that is updated
        ("information", "f8"),  # rows, of which one with an all but certain label or count is less than 1
        ("first_rows", "i8"),  # how many have been kept
        ("outliers", "i8"),
        ("far_target", "f8"),  # the last that nothing explained
        ("far_targets", "i8"),  # how often that has changed
        ("recent", "f8"),  # a fading count of them
    ]
)


def most_positions(outputs: int) -> int:
    """So that a row costs about the same with any number of classes."""
    return int(MOST_POSITIONS / math.sqrt(outputs))


def prior_of(loss: Loss, intercept: bool = False) -> float:
    """The precision of the weak prior, in rows. Under the identity link it only settles what is aliased."""
    if loss.link is IDENTITY:
        return 1e-18 if intercept else 1e-9
    return 0.02 if intercept else 0.2


class State(NamedTuple):
    counters: Array
    triangles: Array
    pivots: Array
    """For each fit and output, then for each fit's twin: see `prior`. Classes are coupled only by their gradients."""
    kept: Array
    """The share of its knowledge that each fit keeps from one row to the next."""
    evidence: Array
    """The rows that each fit remembers."""
    scores: Array
    """The recent loss of each fit, and then of each correction."""
    corrections: Array
    features: Array
    factors: Array
    shifts: Array
    """By position. An unseen level is the average of the others, each shifted by what a full-pass fit has found."""
    first_rows: Array
    """Room for the first few, until they have been judged: a value is known to be an outlier only beside others."""
    dense_at: Array
    indexed_at: Array
    """The position of each dense column and of each feature index."""

    @classmethod
    def blank(cls, width: int, outputs: int, memories: tuple[float, ...]) -> "State":
        fits, rates = len(memories), len(CORRECTION_RATES)
        room = -(-most_positions(outputs) // 8) * 8
        state = cls(
            counters=np.zeros(1, COUNTERS),
            triangles=zeros((2 * fits, outputs, start_of(room))),
            pivots=zeros((2 * fits, outputs, room)),
            kept=1 - 2 / (np.array(memories, float) + 1),
            evidence=np.zeros(fits),
            scores=np.zeros(fits + rates),
            corrections=np.zeros(rates),
            features=zeros((CHANGES + 1, MOST_POSITIONS)),
            factors=np.full(MOST_POSITIONS, NO_FACTOR),
            shifts=np.zeros((outputs, MOST_POSITIONS)),
            first_rows=np.zeros((0, width)),
            dense_at=np.zeros(width, np.int64),
            indexed_at=zeros((0,), np.int64),
        )
        state.counters["used"], state.counters["finds_prior"] = FIRST_FREE, True
        state.triangles[:, :, [start_of(i) + i for i in range(room)]] = 1
        return state

    @property
    def live(self) -> int:
        """How many triangles are in use for each output."""
        return len(self.kept) * (2 if self.counters["shrunk"][0] else 1)


class Settings(NamedTuple):
    loss: RowLoss
    single: RowLoss
    """The loss of one margin. For softmax, that of one class against the rest."""
    quadratic: bool
    classifies: bool
    identity_link: bool
    intercept: bool
    dispersed: bool
    """The noise has a size of its own, which the mean does not imply."""
    most_dispersion: float
    """The squares of a robust loss's working responses overstate its noise."""
    guarded: bool
    shrinks: bool
    prior: float
    intercept_prior: float
    most: int
    last_step: int


class Room(NamedTuple):
    """What kernels work in. None of it is stored."""

    row: RowFeatures
    x: Array
    """The row by position."""
    spare: Array
    shares: Array
    """What each position adds to the two sums that update the prior."""
    theta: Array
    solved: Array
    """For each fit, whether `theta` is up to date."""
    out: Array
    single: Array
    """What `row_loss` works in."""
    roles: Array
    """By position, 1 for each feature in the first row, and 1 for the intercept in the second."""
    ridges: Array
    block: Array
    """Rows by position, with the target less its origin. With room for one row only, rows are learned one by one."""
    block_values: Array
    block_columns: Array


class Columns(NamedTuple):
    scaling: Array
    origin: Array
    moments: Array
    classes: Array


class Context(NamedTuple):
    settings: Settings
    columns: Columns
    state: State
    room: Room
