"""The arrays that the rule newton keeps, and those that its kernels work in.

A *position* is a feature's place in the triangles. A feature gets one with its first value that is not 0, so only the
order of the rows decides the result. A *fit* is one regression: there are several only under a memory of "auto".
"""

import math
from typing import NamedTuple

import numpy as np

from streamgd.batches.buffers import zeros
from streamgd.core.arrays import Array
from streamgd.jit import LANES
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.objective.losses import RowLoss
from streamgd.solvers.recursive.triangle import start_of
from streamgd.solvers.weights import RowFeatures

MOST_POSITIONS = 168  # a row costs its square, and beyond this SGD takes over
TARGET_AT, INTERCEPT_AT, FIRST_FREE = range(3)
"""The positions of the target, of the intercept and of the first feature. The target's also stands for "none"."""

# The rows of `NewtonState.features`, which has a column for each position. The first four are of the rows of data in
# which the feature is not 0.
COUNT = 0  # their number
MASS = 1  # their weight
SQUARES = 2  # the weighted sum of the feature's squares
EXTENT = 3  # its largest absolute value
RIDGE = 4  # the precision of the weak prior that its coefficient always has
PRECISION = 5  # that of the prior which a young model has besides: see `prior.py`
STRENGTH = 6  # what that precision would be for a scale of 1
# The others are of the latest rows in which its value changed.
SCALE = 7  # the square of two standard deviations, which is 1 for an indicator (Gelman 2008)
MEAN = 8
LAST = 9  # its last value
CHANGES = 10  # how many such rows there have been

NO_FACTOR = -1
FEW_VALUES = 16  # fewer say little of a column's range
FAR = 20.0  # a value that is so many times a column's extent may be an outlier

MEMORIES = (math.inf, 4096, 512, 128, 32, 8)
"""With a memory of "auto" there is a fit for each of these numbers of rows, and the best one predicts."""
CORRECTION_RATES = (1.0, 0.5, 0.1)
"""Further candidates add to the first fit a moving average of its residuals, which moves at one of these rates."""

COUNTERS = np.dtype(
    [
        ("step", "i8"),
        ("rows", "i8"),
        ("used", "i8"),  # positions
        ("leader", "i8"),  # the fit that predicts
        ("correction", "f8"),  # what is added to its margin
        ("finds_prior", "i8"),  # whether it began without a fit to files
        ("shrunk", "i8"),  # whether it is under the prior of `prior.py` now
        ("due", "i8"),  # rows until that prior is updated
        ("information", "f8"),  # rows, of which one with an all but certain label or count is less than 1
        ("first_rows", "i8"),  # how many of `first_rows` are filled
        ("outliers", "i8"),  # rows that were skipped
        ("far_target", "f8"),  # the last far target that no feature explained
        ("far_targets", "i8"),  # how often that has changed
        ("recent", "f8"),  # a fading count of the outliers
    ]
)


def whole_spans(count: int) -> int:
    """Return the count, rounded up to a multiple of what a kernel's loop takes at a time."""
    return -(-count // LANES) * LANES


def most_positions(outputs: int) -> int:
    """Return how many positions a model may have, so that a row costs about the same with any number of classes."""
    return int(MOST_POSITIONS / math.sqrt(outputs))


def weak_precision(loss: Loss, intercept: bool = False) -> float:
    """Return the precision of the weak prior, in rows. Under the identity link it only settles what is aliased."""
    if loss.link is IDENTITY:
        return 1e-18 if intercept else 1e-9
    return 0.02 if intercept else 0.2


class NewtonState(NamedTuple):
    """All that the rule newton has learned, but for the moments of the dense columns."""

    counters: Array
    """One record of the type `COUNTERS`."""
    triangles: Array
    pivots: Array
    """R and D of `triangle.py`, by fit and output. The fits are followed by their twins: see `prior.py`.

    Each class has its own, so classes are coupled only by their gradients.
    """
    retention: Array
    """The share of its curvature that each fit keeps from one row to the next."""
    remembered: Array
    """The effective number of rows in each fit."""
    scores: Array
    """The recent loss of each fit, and then of each correction."""
    corrections: Array
    """For each of `CORRECTION_RATES`, the moving average of the first fit's residuals."""
    features: Array
    """The statistics from `COUNT` to `CHANGES`, by position."""
    factors: Array
    """By position, the factor that the feature is a level of, or `NO_FACTOR`."""
    shifts: Array
    """By output and position. An unseen level is the average of the others, each shifted as a fit to files found."""
    first_rows: Array
    """The first few rows, until they have been judged: a value is known to be an outlier only beside others."""
    dense_at: Array
    indexed_at: Array
    """The position of each dense column and of each feature index."""

    @classmethod
    def blank(cls, width: int, outputs: int, memories: tuple[float, ...]) -> "NewtonState":
        """Return the state of a model that has seen no row, with a fit for each memory."""
        fits, rates = len(memories), len(CORRECTION_RATES)
        positions = whole_spans(most_positions(outputs))
        state = cls(
            counters=np.zeros(1, COUNTERS),
            triangles=zeros((2 * fits, outputs, start_of(positions))),
            pivots=zeros((2 * fits, outputs, positions)),
            retention=1 - 2 / (np.array(memories, float) + 1),
            remembered=np.zeros(fits),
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
        state.triangles[:, :, [start_of(i) + i for i in range(positions)]] = 1
        return state

    @property
    def triangles_in_use(self) -> int:
        """How many triangles each output has in use: one for each fit, and as many again while these have twins."""
        return len(self.retention) * (2 if self.counters["shrunk"][0] else 1)


class NewtonSettings(NamedTuple):
    """What the kernels need to know of the loss and the options."""

    loss: RowLoss
    single_loss: RowLoss
    """The loss of one margin. For softmax, that of one class against the rest."""
    quadratic: bool
    classifies: bool
    identity_link: bool
    intercept: bool
    dispersed: bool
    """Whether the noise has a size of its own, which the mean does not imply."""
    most_dispersion: float
    """A cap on its estimate, since the squares of a robust loss's working responses overstate the noise."""
    skips_outliers: bool
    shrinks: bool
    """Whether the model is under the prior of `prior.py` while its rows are few."""
    prior: float
    intercept_prior: float
    """The precisions of the weak prior, in rows."""
    most_positions: int
    last_step: int
    """Learning stops once so many steps have been made."""


class BlockScratch(NamedTuple):
    """Space for rows that are learned together. With space for one row only, they are learned one by one."""

    values: Array
    """A line for the rows' weights, offsets and targets, and for each dense column."""
    columns: Array
    """A line for each position."""
    rows: Array
    """The same by row, with the target's distance from its origin in the target's position."""


class NewtonScratch(NamedTuple):
    """What the kernels work in. None of it is stored."""

    row: RowFeatures
    x: Array
    """The present row, by position."""
    spare: Array
    """A row that may be used up."""
    shares: Array
    """What each position adds to the two sums that update the prior."""
    coefficients: Array
    """By fit, output and position."""
    solved: Array
    """For each fit, whether its coefficients are up to date."""
    out: Array
    single: Array
    """What `row_loss` works in, for the loss and for the loss of one margin."""
    roles: Array
    """Two masks by position: that of the features, and that of the intercept."""
    block: BlockScratch


class DenseColumns(NamedTuple):
    """The arrays of the dense columns' `Statistics`, and the scaling that shifts each to its origin."""

    scaling: Array
    origin: Array
    moments: Array
    classes: Array


class Context(NamedTuple):
    """All of a kernel's arguments but the rows. Helpers get it as `c`."""

    settings: NewtonSettings
    columns: DenseColumns
    state: NewtonState
    scratch: NewtonScratch
