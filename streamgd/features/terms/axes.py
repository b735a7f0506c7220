"""The axes of a smooth term: knots, a cycle of time, or common levels.

Each has some points, and gives a value a position among them, such as 2.25. It also gives prior covariances of the
term's values at any two points, which are the model's notion of smoothness. `smooths.py` combines one axis or two.
"""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_strings, require, to_numpy, validity
from streamgd.core.schema import Column
from streamgd.features.formula import Formula
from streamgd.features.inputs import Event, Table
from streamgd.jit import helper, kernel
from streamgd.values.text import lower_case

PERIODS = {"day": 1.0, "week": 7.0, "year": 365.2425}
"""The length of each cycle, in days."""
_ROUGH_SHARE = 0.4
"""The variance of a typical function's rough part, if that of its smooth part is 1."""
_WIDEST_STEP = 100
"""A gap between knots counts as at most so many usual ones, or an outlier would squeeze the others into one place."""
MONDAY = -3.0
"""The last Monday before 1970, in days."""


class Covariances(NamedTuple):
    """Two covariance matrices for the points of an axis: that of a smooth function, and that of a rough one."""

    smooth: Array
    rough: Array

    @classmethod
    def over(cls, distances: Array) -> "Covariances":
        """Return the Matern covariance and the exponential one, exp(-2 d), for these distances d."""
        return cls(_matern(distances), np.exp(-2 * distances))


def _matern(distances: Array) -> Array:
    """Return the Matern covariance of order 5/2 with length scale 1: (1 + s + s^2 / 3) exp(-s), where s = sqrt(5) d."""
    scaled = math.sqrt(5) * distances
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


def _distances(points: Array) -> Array:
    """Return the distance between each two points, as a share of their whole range."""
    return np.asarray(np.abs(points[:, None] - points) / np.ptp(points))


@dataclass
class Axis:
    """One direction of a smooth term's grid. Its fields are stored in the model file."""

    kind: ClassVar[str]
    keeps_selectors = False
    """`Term.keeps_selectors` of its term, which sets it."""

    shares: list[float] = field(default_factory=list, kw_only=True)
    """The share of the sampled rows at each point."""

    @property
    def size(self) -> int:
        """The number of points."""
        raise NotImplementedError

    def positions(self, table: Table, column: Column) -> Array:
        """Return each row's position: at least 0 and less than the size, or NaN if it has none."""
        raise NotImplementedError

    def position(self, event: Event, column: Column) -> float:
        """Return the position of one row."""
        raise NotImplementedError

    @property
    def stepwise(self) -> bool:
        """Whether every position is a point, and none lies between two."""
        return False

    def covariances(self) -> Covariances:
        """Return the covariances that it contributes to a surface."""
        raise NotImplementedError

    def curve_covariances(self) -> list[Array]:
        """Return the components of the prior of a term that has no other axis, from smooth to independent."""
        return [*self.covariances(), np.eye(self.size)]

    def label(self, column: Column) -> str:
        """Return its name in reports."""
        return column.name

    def set_shares(self, positions: Array) -> None:
        """Set the shares from sampled positions. Each point gets a little, since the sample may have missed it."""
        positions = positions[~np.isnan(positions)]
        lower = positions.astype(int)
        counts = np.bincount(lower, 1 - (positions - lower), self.size) + 0.01
        counts += np.bincount((lower + 1) % self.size, positions - lower, self.size)
        self.shares = (counts / counts.sum()).tolist()

    def center(self, covariance: Array) -> Array:
        """Return the covariance of f - mean(f), given that of a function f. The mean is over the rows."""
        less_mean = np.eye(self.size) - np.array(self.shares)
        return np.asarray(less_mean @ covariance @ less_mean.T)

    @cached_property
    def modes(self) -> tuple[Array, Array]:
        """The principal components of a typical prior over the rows, and their variances.

        Each is a column of values at the points, scaled by its standard deviation.
        """
        smooth, rough = (self.center(part) for part in self.covariances())
        root = np.sqrt(self.shares)
        prior = smooth / (root**2 @ np.diag(smooth)) + _ROUGH_SHARE * rough / (root**2 @ np.diag(rough))
        variances, functions = np.linalg.eigh(root[:, None] * prior * root)
        variances = np.maximum(variances[1:], 0)  # the first is the constant's
        return functions[:, 1:] / root[:, None] * np.sqrt(variances), variances

    def state(self) -> dict[str, Any]:
        """Return the axis as a model file keeps it."""
        return {"kind": self.kind} | asdict(self)

    def check(self) -> None:
        """Raise ValueError unless a restored axis is sound."""
        require(len(self.shares) == self.size > 1, all(share > 0 for share in self.shares))


@dataclass
class Knots(Axis):
    """An axis for a number or a time. A value beyond the knots counts as the nearest."""

    kind = "knots"

    knots: list[float]
    missing: bool = False
    """Whether a further point stands for a missing value."""
    chord: bool = True
    """Whether a curve is level at its two ends, so the number's own slope is its chord and can carry on beyond them."""

    @property
    def size(self) -> int:
        return len(self.knots) + self.missing

    @cached_property
    def _knots(self) -> Array:
        return np.array(self.knots, float)

    @property
    def if_missing(self) -> float:
        """The position of a missing value, or NaN if it has none."""
        return float(len(self.knots)) if self.missing else math.nan

    def positions(self, table: Table, column: Column) -> Array:
        positions = allocate((table.rows,))
        _among_knots(np.ascontiguousarray(table.numbers(column)[0], float), self._knots, self.if_missing, positions)
        return positions

    def position(self, event: Event, column: Column) -> float:
        return knot_position(event.numbers(column)[0], self.knots, self.if_missing)

    def _by_rank_and_value(self) -> tuple[Covariances, Array]:
        """Return the covariances by the knots' ranks, and the smooth one by their values.

        A function of a skewed number may be smooth in either.
        """
        steps = np.diff(self._knots)
        values = np.append(0, np.cumsum(np.minimum(steps, _WIDEST_STEP * np.quantile(steps, 0.5, method="lower"))))
        return Covariances.over(_distances(np.arange(len(self.knots)))), _matern(_distances(values))

    def covariances(self) -> Covariances:
        by_rank, by_value = self._by_rank_and_value()
        parts = [np.pad(part, (0, self.missing)) for part in ((by_rank.smooth + by_value) / 2, by_rank.rough)]
        if self.missing:  # that point is independent of the others
            for part in parts:
                part[-1, -1] = 0.5
        return Covariances(*parts)

    def curve_covariances(self) -> list[Array]:
        """Return the components of a curve's prior.

        With `chord`, the line through its two ends is taken out of each.
        """
        by_rank, by_value = self._by_rank_and_value()
        if not self.chord:
            return [by_value, *by_rank, np.eye(self.size)]
        along = (self._knots - self._knots[0]) / np.ptp(self._knots)
        less_chord = np.eye(self.size)
        less_chord[:, 0] -= 1 - along
        less_chord[:, -1] -= along
        return [less_chord @ part @ less_chord.T for part in (by_value, *by_rank, np.eye(self.size))]

    def check(self) -> None:
        super().check()
        require(self.missing in (False, True), self._knots.shape == (len(self.knots),), len(self.knots) > 1)
        require(np.isfinite(self._knots).all(), (np.diff(self._knots) > 0).all())


@helper
def knot_position(value: float, knots: Any, if_missing: float) -> float:
    """Return the number of the knot below a value, plus the share of the way to the next one."""
    lower, left = 0, len(knots) - 1
    while left > 1:  # a binary search with no branch to mispredict
        half = left >> 1
        lower += half * (knots[lower + half] <= value)
        left -= half
    share = min(max((value - knots[lower]) / (knots[lower + 1] - knots[lower]), 0.0), 1.0)
    return if_missing if math.isnan(value) else float(lower + share)


@kernel
def _among_knots(values: Array, knots: Array, if_missing: float, positions: Array) -> None:
    """Write the `knot_position` of each value into `positions`."""
    for i in range(len(values)):
        positions[i] = knot_position(values[i], knots, if_missing)


@helper
def cycle_position(days: Any, points: int, points_in_a_day: float, stepwise: bool) -> Any:
    """Return the position on a cycle of a time in days, or of an array of them."""
    if stepwise:  # a day has one value from midnight to midnight
        return np.floor(days - MONDAY) % 7
    # A day in a float is exact only to microseconds, which would put a whole hour beside its point.
    return np.rint(days * points_in_a_day * 1e6) / 1e6 % points


@dataclass
class Cycle(Axis):
    """An axis for the time of day, the day of the week from Monday, or the time of year, in UTC.

    Its points are evenly spaced, and the first follows the last.
    """

    kind = "cycle"

    period: str
    points: int

    @property
    def size(self) -> int:
        return self.points

    def of_days(self, days: Any) -> Any:
        """Return the position of a time in days, or of an array of them."""
        return cycle_position(days, self.points, self.points / PERIODS[self.period], self.stepwise)

    def positions(self, table: Table, column: Column) -> Array:
        return np.asarray(self.of_days(table.numbers(column)[0]))

    def position(self, event: Event, column: Column) -> float:
        return float(self.of_days(event.numbers(column)[0]))

    @property
    def stepwise(self) -> bool:
        return self.period == "week"

    def covariances(self) -> Covariances:
        """Return the covariances by the straight distance between points on a circle, which makes them periodic."""
        return Covariances.over(np.sin(np.pi * _distances(np.arange(self.size)) * (1 - 1 / self.size)))

    def label(self, column: Column) -> str:
        return f"{column.name} ({self.period})"

    def check(self) -> None:
        super().check()
        require(self.period in PERIODS, isinstance(self.points, int), self.period != "week" or self.points == 7)


@dataclass
class CommonLevels(Axis):
    """An axis with a point for each of a text column's most common levels. The empty one stands for a missing value."""

    kind = "levels"

    levels: list[str]
    caseless: bool = False

    @property
    def size(self) -> int:
        return len(self.levels)

    @cached_property
    def places(self) -> dict[str, int]:
        """The point of each level, by its key."""
        return {level: n for n, level in enumerate(self.keys(from_strings(self.levels)).to_pylist())}

    def keys(self, text: pa.Array) -> pa.Array:
        """Return levels in the form in which they are compared."""
        return lower_case(text, self.keeps_selectors) if self.caseless else text

    def positions(self, table: Table, column: Column) -> Array:
        import pyarrow.compute as pc

        text = table.text(column)
        coded = text if pa.types.is_dictionary(text.type) else text.dictionary_encode()
        found = pc.index_in(self.keys(coded.dictionary), self.keys(from_strings(self.levels)))
        places = np.append(_fill_nulls(found, np.nan), self.places.get("", np.nan))
        return places.take(_fill_nulls(coded.indices, len(found)))

    def position(self, event: Event, column: Column) -> float:
        return float(self.places.get(self.formula(column).level(event), math.nan))

    def formula(self, column: Column) -> Formula:
        """Return the definition of a row's key."""
        return Formula(texts=[(column, self.caseless)])

    @property
    def stepwise(self) -> bool:
        return True

    def covariances(self) -> Covariances:
        return Covariances(np.eye(self.size), np.eye(self.size))

    def check(self) -> None:
        super().check()
        require(all(isinstance(level, str) for level in self.levels))


def _fill_nulls(numbers: pa.Array, fill: float) -> Array:
    """Return Arrow's numbers as NumPy's, with `fill` for null."""
    valid = validity(numbers)
    return to_numpy(numbers) if valid is None else np.where(valid, to_numpy(numbers), fill)


AXES: dict[str, type[Axis]] = {axis.kind: axis for axis in (Knots, Cycle, CommonLevels)}
