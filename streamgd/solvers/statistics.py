"""What one pass tells of the columns: weighted means and spreads, and how often each feature occurs.

Every solver keeps a `Statistics`, to standardise the numbers and to set the prior. Place 0 among the dense columns is
the target's. SGD and the rule `newton` add to the moments from their own kernels, with the helpers here.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT, Batch, Sparse
from streamgd.batches.buffers import aligned, grow_rows
from streamgd.core.arrays import Array, Integers, require
from streamgd.jit import filled, helper, kernel, spans, within
from streamgd.objective.links import LARGEST_LOG
from streamgd.solvers.weights import AHEAD, CENTER, FILL, INVERSE, fetch

TOTAL, SUM, SUM_OF_SQUARES = range(3)
"""The rows of `moments`: the weighted sums of 1, x - origin and its square, over the rows that have the value x."""
RARE = 0.1
"""An indicator that is 1 in a smaller share of the rows is like one of many levels."""
WIDE = 96
"""Only a table of this many dense columns can have enough rare indicators to be worth finding."""
_MOST_OUTCOMES = 1 << 14  # feature indices times labels. A wider model is shrunk whatever its levels have had.


class Moments(NamedTuple):
    """One batch's share of the statistics that any thread can work out. `sums` is added to `Statistics.moments`."""

    sums: Array
    rows: int
    usual: Array = np.zeros(0)
    classes: Array = np.zeros(0)
    """The weight of the first two labels, where the rows were summed without making a batch."""


@dataclass
class Statistics:
    """Sums over the rows so far. It is stored by its field names."""

    origin: Array
    """A typical value of each dense column. Sums are taken about it, so that large offsets cost no digits."""
    moments: Array
    counts: Array = field(default_factory=lambda: np.zeros(0))
    """The weight of the rows that use each feature index."""
    classes: Array = field(default_factory=lambda: np.zeros(0))
    """The weight of the rows with each label."""
    rows: int = 0
    """How many rows have had a weight above 0."""
    usual: Array = field(default_factory=lambda: np.zeros(0))
    """In a wide table, the weight of the rows in which each dense column has its origin."""
    excess: Array = field(default_factory=lambda: np.zeros(0))
    """What offsets add to `counts`, if each is the log of an exposure."""
    divisor: int = 0
    """The greatest common divisor of the weights, 0 before the first, or -1 if one is no whole number."""
    outcomes: Integers | None = None
    """Whether each level has had each label, or for a number a target above 0. None if that is not being followed."""
    follows_events: bool = False
    """Whether `has_zero` and `least_event` are kept up, as they are under a log link."""
    has_zero: bool = False
    """Whether some target has been 0."""
    least_event: float = math.inf
    """The smallest target above 0."""

    @classmethod
    def empty(cls, origin: Array) -> Self:
        """Return statistics about this origin that have seen no row."""
        return cls(origin, np.zeros((3, len(origin))))

    def blank(self) -> Self:
        """Return statistics of the same kind that have seen no row."""
        blank = self.empty(self.origin)
        blank.follows_events = self.follows_events
        blank.outcomes = None if self.outcomes is None else np.zeros((0, 0), bool)
        return blank

    def with_counts_for(self, size: int) -> Self:
        """Return statistics with a count for each of `size` feature indices. Those that no row has had get 0."""
        return self if len(self.counts) >= size else replace(self, counts=grow_rows(self.counts, size))

    def check(self, width: int) -> None:
        """Raise ValueError unless restored statistics are those of so many dense columns."""
        require(self.origin.shape == (width,), self.moments.shape == (3, width))
        require(*(own.ndim == 1 for own in (self.counts, self.classes, self.usual, self.excess)))
        require(self.outcomes is None or (self.outcomes.ndim == 2 and self.outcomes.dtype == bool))

    @classmethod
    def about(cls, sample: Batch) -> Self:
        """Return empty statistics whose origin is the middle value of each column in the sample."""
        numbers = sample.values[:: 1 + sample.rows // 4096, TARGET : TARGET + sample.width]
        origin = np.full(sample.width, np.nan)
        if sample.rows:
            middle = np.count_nonzero(~np.isnan(numbers), axis=0) // 2
            origin = np.sort(numbers, axis=0)[middle, np.arange(len(origin))]
            for j in np.flatnonzero(np.isnan(origin)):
                origin[j] = np.fmax.reduce(sample.values[:, TARGET + j])
        return cls.empty(np.nan_to_num(origin))

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(self.moments[TOTAL, 0])

    def counts_rows(self, weight_kind: str | None) -> bool:
        """Return whether a weight stands for so many identical rows, as the user says or else the weights suggest."""
        return are_counts(weight_kind, self.divisor)

    def observations(self, weight_kind: str | None) -> float:
        """Return n: the total weight if weights count rows, and otherwise the number of rows."""
        return self.weight if self.counts_rows(weight_kind) else float(self.rows)

    @property
    def has_binary_target(self) -> bool:
        """Whether a target from 0 to 1 has had no value between them."""
        mean = self.means[0]
        return bool(np.isclose(self.target_spread**2, mean * (1 - mean), rtol=1e-9, atol=0))

    @property
    def has_only_zeros(self) -> bool:
        """Whether every target has been 0. It is known only with `follows_events`."""
        return self.has_zero and self.least_event == math.inf

    @property
    def exposures(self) -> Array:
        """For each feature index, the sum of weight * exp(offset) over the rows that use it."""
        return np.asarray(self.counts + grow_rows(self.excess, len(self.counts)))

    @property
    def unusual(self) -> Array:
        """For each dense column, an upper bound on the weight of the rows whose value is not the origin."""
        return np.asarray(self.moments[TOTAL] - (self.usual if len(self.usual) == len(self.origin) else 0))

    @property
    def means(self) -> Array:
        """The weighted mean of each dense column, over the rows that have a value."""
        return np.asarray(self.scaling(centered=True, standardized=True)[FILL])

    @property
    def target_spread(self) -> float:
        """The weighted standard deviation of the target."""
        inverse = float(self.scaling(centered=True, standardized=True)[INVERSE, 0])
        return 1 / inverse if inverse else 0.0

    def scaling(self, centered: bool, standardized: bool) -> Array:
        """Return the scaling that the penalty sees. Its inverse is 0 for a constant column."""
        scaling = np.empty_like(self.moments)
        _scaling(self.origin, self.moments, centered, standardized, scaling)
        return scaling

    def measure(self, batch: Batch) -> Moments:
        """Return a batch's moments, for `add_batch`. It changes nothing, and does not look at indices."""
        moments = aligned(np.zeros_like(self.moments))
        usual = np.zeros(batch.width if batch.width >= WIDE else 0)
        return Moments(moments, int(_measure(batch.values, aligned(self.origin), moments, usual)), usual)

    def add_batch(self, batch: Batch, measured: Moments, size: int, labels: int) -> None:
        """Take in a batch and its moments, given how many feature indices and labels there are now."""
        weight = np.maximum(batch.weight, 0)
        self._add_counts(batch, weight, measured, size)
        self.classes = grow_rows(self.classes, labels)
        if len(measured.classes):
            self.classes[:2] += measured.classes
        elif labels:
            self.classes += batch.class_weights(labels)
        self.moments += measured.sums
        self.rows += measured.rows
        self._add_usual(measured.usual)
        if self.divisor >= 0 and batch.rows:
            self._add_divisor(common_divisor(weight))
        if self.follows_events:
            targets = batch.target[weight > 0]
            self._add_events(bool((targets == 0).any()), float(targets[targets > 0].min(initial=math.inf)))
        self._grow_outcomes(size, labels)
        if self.outcomes is not None and batch.levels.size:
            _mark_outcomes(batch.values, batch.levels, labels > 0, self.outcomes.view(np.uint8))

    def add(self, other: "Statistics", indices: Array, size: int, labels: Array) -> None:
        """Add the statistics of other rows, whose indices and labels are those at these places here."""
        self.counts, self.classes = grow_rows(self.counts, size), grow_rows(self.classes, labels.max(initial=-1) + 1)
        np.add.at(self.counts, indices, grow_rows(other.counts, len(indices)))
        if len(other.excess):
            self.excess = grow_rows(self.excess, size)
            np.add.at(self.excess, indices, grow_rows(other.excess, len(indices)))
        self.classes[labels] += grow_rows(other.classes, len(labels))
        self.moments += other.moments
        self.rows += other.rows
        self._add_usual(other.usual)
        self._add_divisor(other.divisor)
        self._add_events(other.has_zero, other.least_event)
        if other.outcomes is None:
            self.outcomes = None
            return
        self._grow_outcomes(size, len(self.classes))
        if self.outcomes is not None:
            levels, columns = np.nonzero(other.outcomes)
            self.outcomes[indices[levels], labels[columns] if len(labels) else columns] = True

    def _add_counts(self, batch: Batch, weight: Array, measured: Moments, size: int) -> None:
        """Add the rows' weights to the counts of their levels, sparse entries and missing flags."""
        self.counts = grow_rows(self.counts, size)
        if batch.levels.size or not measured.rows:  # an empty batch is there to compile the kernel
            _count(weight, batch.levels, self.counts)
        if batch.levels.size and batch.offset.any():
            self.excess = grow_rows(self.excess, size)
            _count(weight * np.expm1(np.minimum(batch.offset, LARGEST_LOG)), batch.levels, self.excess)
        if len(batch.sparse.starts):
            _count_entries(weight, batch.sparse, self.counts)
        flagged, present = batch.flags >= 0, measured.sums[TOTAL]
        self.counts[batch.flags[flagged]] += present[0] - present[flagged]

    def _add_events(self, has_zero: bool, least: float) -> None:
        """Take in whether further rows have had a target of 0, and their least one above 0."""
        self.has_zero, self.least_event = self.has_zero or has_zero, min(self.least_event, least)

    def _add_divisor(self, divisor: int) -> None:
        """Take in the common divisor of further weights."""
        self.divisor = -1 if min(self.divisor, divisor) < 0 else math.gcd(self.divisor, divisor)

    def _grow_outcomes(self, size: int, labels: int) -> None:
        """Make room in `outcomes` for so many feature indices and labels, or stop following them if too many."""
        shape = (size, max(1, labels))
        if self.outcomes is None or math.prod(shape) > _MOST_OUTCOMES:
            self.outcomes = None
        elif self.outcomes.shape != shape:
            self.outcomes = np.pad(self.outcomes, [(0, more) for more in np.subtract(shape, self.outcomes.shape)])

    def _add_usual(self, usual: Array) -> None:
        """Add to `usual`, or start it anew if the number of columns has changed."""
        self.usual = usual + (self.usual if len(self.usual) == len(usual) else 0)

    def add_numbers(self, place: int, origin: Array) -> None:
        """Insert dense columns with these origins, for which no row so far has had a value."""
        places = [place] * len(origin)
        self.origin = np.insert(self.origin, places, origin)
        self.moments = np.insert(self.moments, places, 0, axis=1)
        self.usual = np.insert(self.usual, places, 0) if len(self.usual) else self.usual


def are_counts(weight_kind: str | None, divisor: int) -> bool:
    """Return whether a weight stands for so many identical rows. Whole numbers with no common divisor are taken to."""
    if weight_kind:
        return weight_kind == "counts"
    return divisor in (0, 1)


def common_divisor(weights: Array) -> int:
    """Return the greatest common divisor of the weights, or -1 if one is no whole number."""
    if (weights == 1).all():
        return 1
    if (weights != np.floor(weights)).any() or weights.max() > 2**53:
        return -1
    return 1 if (weights == 1).any() else int(np.gcd.reduce(weights.astype(np.int64)))


@helper
def add_moments(row: Array, weight: float, origin: Array, moments: Array) -> None:
    """Add a row's target and numbers to the moments. `origin` and `moments` must be `aligned`."""
    _add_moment(row[0] - origin[0], weight, moments, 0)
    for j in spans(1, len(origin)):
        _add_moment(within(row, j, len(origin)) - origin[j], weight, moments, j)


@helper
def _add_moment(deviation: float, weight: float, moments: Array, j: int) -> None:
    """Add a value's deviation from its origin to column j of the moments, unless it is missing."""
    known = filled(deviation, 0.0)
    moments[TOTAL][j] += filled(0 * deviation + weight, 0.0)  # the weight, or 0 if missing
    moments[SUM][j] += weight * known
    moments[SUM_OF_SQUARES][j] += weight * known * known


@helper
def mean_and_variance(origin: Array, moments: Array, j: int) -> tuple[float, float]:
    """Return the mean and variance of column j. A variance that could be mere rounding is 0."""
    if moments[TOTAL, j] == 0:
        return origin[j], 0.0
    shift, square = moments[SUM, j] / moments[TOTAL, j], moments[SUM_OF_SQUARES, j] / moments[TOTAL, j]
    variance = square - shift * shift
    rounding = 1e-13 * square + (1e-15 * origin[j]) ** 2
    return origin[j] + shift, variance if variance > rounding else 0.0


@helper
def scale_of(mean: float, variance: float, centered: bool, standardized: bool) -> tuple[float, float]:
    """Return a column's center and inverse scale. One that is not centered is scaled by its root mean square."""
    if not standardized:
        return 0.0, 1.0
    center, square = (mean, variance) if centered else (0.0, variance + mean * mean)
    return center, 1 / np.sqrt(square) if square > 0 else 0.0


@kernel
def _scaling(origin: Array, moments: Array, centered: bool, standardized: bool, out: Array) -> None:
    """Fill `out` with the scaling of each column."""
    for j in range(len(origin)):
        mean, variance = mean_and_variance(origin, moments, j)
        out[FILL, j] = mean
        out[CENTER, j], out[INVERSE, j] = scale_of(mean, variance, centered, standardized)


@kernel
def _measure(values: Array, origin: Array, moments: Array, usual: Array) -> int:
    """Add the rows to `moments` and `usual`, and return how many have weight."""
    rows = 0
    for i in range(len(values)):
        if values[i, WEIGHT] > 0:
            add_moments(values[i, TARGET:], values[i, WEIGHT], origin, moments)
            rows += 1
            weight, numbers = values[i, WEIGHT], values[i, TARGET:]
            for j in range(len(usual)):
                usual[j] += weight if numbers[j] == origin[j] else 0.0
    return rows


@kernel
def _count_entries(weight: Array, sparse: Sparse, counts: Array) -> None:
    """Add each row's weight to the count of each of its sparse entries."""
    for i in range(len(weight)):
        for entry in range(sparse.starts[i], sparse.starts[i + 1]):
            if sparse.indices[entry] >= 0:
                counts[sparse.indices[entry]] += weight[i]


@kernel
def _mark_outcomes(values: Array, levels: Array, classifies: bool, outcomes: Array) -> None:
    """Mark each row's label, or its target above 0, for each of its levels. A proportion marks both labels."""
    for i in range(len(levels)):
        target = values[i, TARGET]
        if values[i, WEIGHT] > 0 and (classifies or target > 0):
            lower, upper = (int(target), int(np.ceil(target))) if classifies else (0, 0)
            for c in range(levels.shape[1]):
                if levels[i, c] >= 0:
                    outcomes[levels[i, c], lower] = outcomes[levels[i, c], upper] = 1


@kernel
def _count(weight: Array, indices: Array, counts: Array) -> None:
    """Add each row's weight to the count of each of its levels."""
    for i in range(len(indices)):
        fetch(counts, indices, i + AHEAD, 0, 1)
        for c in range(indices.shape[1]):
            if indices[i, c] >= 0:
                counts[indices[i, c]] += weight[i]
