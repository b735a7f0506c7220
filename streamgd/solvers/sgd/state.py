"""What changes while SGD learns: a small record for each concern, and the arrays of weights.

`SGDState` is made of NumPy arrays alone, so that the kernel can change it in place and `stored.py` can save it.
The names of the records' fields are part of the model file.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.batch import TARGET
from streamgd.batches.buffers import aligned, zeros
from streamgd.core.arrays import Array
from streamgd.jit import helper

VALUE, SQUARES, AVERAGE, COUNT, EXTRA, PENDING, PENDING_MASS, PENDING_COUNT = range(8)
"""The fields of a weight: its value, its squared gradients, the average that predictions use, the relative weight of
its rows, the rule's extra number, and the gradient, damped weight and rows that the mini-batch under way has for it.
A sparse weight has the first four in half a cache line, and all eight if its method needs them."""
GAIN, CURVATURES, EXPLAINED = COUNT, PENDING_MASS, PENDING_COUNT
"""Dense weights share their counts. In those places they keep their gain between refreshes, their summed
curvature, and the share of their column's variance that a factor explains."""
SHIFT, PRECISION, TRACE, LAST_VISIT = VALUE, SQUARES, AVERAGE, PENDING_COUNT
"""The fields of a sparse weight that is a belief: z, n, the trace of its steps and, under a `memory`, its last row."""
ENTRIES, FIRST_FACTOR = 0, 1
"""The numbers of the blocks of beliefs: one for all sparse features but levels, and then one for each factor."""
PRIOR, FADE = range(2)
"""The two things that a block learns: see `kernel/priors.py`."""
SETTING, LOGARITHM, SQUARED_GRADIENTS, GRADIENT_SUM, SQUARE_SUM = range(5)
"""For each: its value in use, the logarithm that is learned, AdaGrad's sum, and the sums since the last step."""
DENSE_FIELDS = 8
TAIL_ROWS = 32
"""How many of the farthest rows `kernel/tails.py` keeps."""

COUNTERS = np.dtype(
    [
        ("step", "i8"),
        ("rows", "i8"),  # with outliers, and with each repeat
        ("due", "i8"),  # the row at which scales and gains are next refreshed
        ("observed", "f8"),  # rows in the moments
        ("seen", "f8"),  # rows learned from and not forgotten, by relative weight
        ("distinct", "f8"),  # the same without repeats
        ("averaged", "f8"),  # those of `seen` that the dense averages cover
        ("loss", "f8"),  # summed over rows, each before it was learned
        ("weight", "f8"),
    ]
)
MINIBATCH = np.dtype([("rows", "i8"), ("weight", "f8"), ("mass", "f8"), ("touched", "i8")])
"""The step under way: its rows, their relative weight before and after damping, and its count of sparse weights."""
ESTIMATES = np.dtype(
    [
        ("squared_gradient", "f8"),  # this and the next are running means over rows
        ("curvature", "f8"),
        ("dispersion", "f8"),  # see `usual_dispersion`
        ("unit", "f8"),  # the margin's natural scale
        ("squared_error", "f8"),  # only for robust losses
    ]
)
PENALTIES = np.dtype(
    [
        ("mass", "f8"),  # the rows seen, after damping
        ("shrinkage", "f8"),  # the precision of the prior that rules without beliefs put on rare features
        ("decay", "f8"),  # Bottou's common factor of all sparse weights, so that plain L2 costs only the non-zeros
    ]
)
OUTLIERS = np.dtype([("count", "i8"), ("recent", "f8"), ("last_row", "i8")])
"""How many rows were passed over, a decaying count of far rows, and the row of the last of these."""
REPLAY = np.dtype([("due", "i8"), ("turn", "i8")])
"""The row at which a kept row is next learned again, and the place of the last one that was."""
CALIBRATION = np.dtype(
    [
        ("slope", "f8"),
        ("intercept", "f8"),
        ("curvature", "f8"),  # its running mean, and that times the margin and the margin's square
        ("by_margin", "f8"),
        ("by_square", "f8"),
    ]
)


class Tail(NamedTuple):
    """The rows that lie farthest out, which `kernel/tails.py` learns again and again. An empty place has size 0."""

    sizes: Array
    arrivals: Array
    """The row counter when each was kept."""
    values: Array
    """As in a batch, without multipliers."""
    lengths: Array
    indices: Array
    amounts: Array
    """Each row's sparse features, and how many it has."""

    @classmethod
    def empty(cls, width: int) -> "Tail":
        """Return a tail without rows, for a model of this width."""
        return cls(
            sizes=np.zeros(TAIL_ROWS),
            arrivals=np.zeros(TAIL_ROWS, np.int64),
            values=np.zeros((TAIL_ROWS, TARGET + width)),
            lengths=np.zeros(TAIL_ROWS, np.int64),
            indices=np.zeros((TAIL_ROWS, 0), np.int32),
            amounts=np.zeros((TAIL_ROWS, 0)),
        )


class SGDState(NamedTuple):
    """All that SGD has learned. Dense weights apply to standardised columns."""

    counters: Array
    minibatch: Array
    estimates: Array
    penalties: Array
    outliers: Array
    replay: Array
    calibration: Array
    """Each of these is an array of one record."""
    scaling: Array
    """The center, fill and inverse scale of the target and of each dense column."""
    extents: Array
    """For the target and each dense column, the largest standardised value that has been accepted."""
    multiplier_extents: Array
    """The same for each factor's multiplier."""
    dense: Array
    """Outputs by fields by width."""
    sparse: Array
    """Feature indices by outputs by fields."""
    levels: Array
    """How many levels each factor has shown."""
    unseen: Array
    """For each factor and output, the weight of a new level."""
    blocks: Array
    """PRIOR and FADE, by their five fields, by blocks of beliefs."""
    centers: Array
    """For each output and block, the mean of the prior."""
    owners: Array
    """For each belief that has learned, its block."""
    touched: Array
    """The sparse weights that the mini-batch under way has used: twice the index, plus 1 if in a large factor."""
    directions: Array
    """Mixes of the dense columns in which these hardly vary."""
    along: Array
    """Like `dense`, for steps along each direction. Place 0 is not used."""
    tail: Tail

    @classmethod
    def blank(cls, width: int, outputs: int, factors: int, fields: int) -> "SGDState":
        """Return a state that has learned nothing. It is to keep `fields` floats for each sparse weight."""
        state = cls(
            counters=np.zeros(1, COUNTERS),
            minibatch=np.zeros(1, MINIBATCH),
            estimates=np.zeros(1, ESTIMATES),
            penalties=np.zeros(1, PENALTIES),
            outliers=np.zeros(1, OUTLIERS),
            replay=np.zeros(1, REPLAY),
            calibration=np.zeros(1, CALIBRATION),
            scaling=np.zeros((3, width)),
            extents=np.zeros(width),
            multiplier_extents=np.zeros(factors),
            dense=np.zeros((outputs, DENSE_FIELDS, width)),
            sparse=zeros((0, outputs, fields)),
            levels=np.zeros(factors, np.int64),
            unseen=zeros((factors, outputs)),
            blocks=np.zeros((2, 5, FIRST_FACTOR + factors)),
            centers=np.zeros((outputs, FIRST_FACTOR + factors)),
            owners=np.zeros(0, np.int32),
            touched=np.zeros(0, np.int64),
            directions=np.zeros((0, width)),
            along=np.zeros((outputs, DENSE_FIELDS, 1)),
            tail=Tail.empty(width),
        )
        state.estimates["unit"] = state.penalties["decay"] = state.calibration["slope"] = 1
        state.blocks[PRIOR, SETTING] = 1
        return state

    def aligned(self) -> "SGDState":
        """Return the state with its dense arrays padded to whole cache lines, as kernels need them."""
        return self._replace(
            scaling=aligned(self.scaling),
            extents=aligned(self.extents),
            dense=aligned(self.dense),
            directions=aligned(self.directions),
            along=aligned(self.along),
            blocks=aligned(self.blocks),
            centers=aligned(self.centers),
        )


class ColumnMoments(NamedTuple):
    """The arrays of the solver's `Statistics`, as an argument of kernels."""

    origin: Array
    moments: Array
    classes: Array


@helper
def usual_dispersion(estimates: Any) -> float:
    """Return the mean squared gradient over the mean curvature. A loss without curvature has its unit instead."""
    if estimates["curvature"]:
        return float(estimates["squared_gradient"] / estimates["curvature"] + 1e-100)
    return float(math.sqrt(estimates["squared_gradient"]) * estimates["unit"] + 1e-100)


@helper
def usual_curvature(estimates: Any) -> float:
    """Return the mean curvature, or for a loss with a kink about that of its mean over the rows."""
    return float(estimates["curvature"] or math.sqrt(estimates["squared_gradient"]) / estimates["unit"] / 2)
