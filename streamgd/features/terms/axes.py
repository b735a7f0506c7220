"""The axes of a smooth term. Each has some points, and gives a value a position among them, such as 2.25.

An axis also says how alike the term is expected to be at any two points. Those covariances are the model's notion
of smoothness.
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
"""In days."""
_ROUGH = 0.4
_WIDEST = 100  # usual steps. An outlier must not squeeze all other knots into one place.
MONDAY = -3.0  # the last one before 1970


class Shapes(NamedTuple):
    """Covariances among the points of an axis."""

    smooth: Array
    rough: Array

    @classmethod
    def over(cls, distances: Array) -> "Shapes":
        return cls(_matern(distances), np.exp(-2 * distances))


def _matern(distances: Array) -> Array:
    """Of order 5/2, with the whole axis as its length scale."""
    scaled = math.sqrt(5) * distances
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


def _distances(points: Array) -> Array:
    return np.asarray(np.abs(points[:, None] - points) / np.ptp(points))


@dataclass
class Axis:
    kind: ClassVar[str]
    keeps_selectors = False
    """The same as for its term, which sets it."""

    shares: list[float] = field(default_factory=list, kw_only=True)
    """Of the sampled rows, at each point."""

    @property
    def size(self) -> int:
        raise NotImplementedError

    def positions(self, table: Table, column: Column) -> Array:
        """At least 0 and less than the size, or NaN for a value that has no position."""
        raise NotImplementedError

    def position(self, event: Event, column: Column) -> float:
        raise NotImplementedError

    @property
    def stepwise(self) -> bool:
        """No position lies between two points."""
        return False

    def shapes(self) -> Shapes:
        raise NotImplementedError

    def curves(self) -> list[Array]:
        """The covariances of a term that has no other axis."""
        return [*self.shapes(), np.eye(self.size)]

    def label(self, column: Column) -> str:
        return column.name

    def set_shares(self, positions: Array) -> None:
        """Set the shares. Each point gets a little, since the sample may have missed it."""
        positions = positions[~np.isnan(positions)]
        lower = positions.astype(int)
        counts = np.bincount(lower, 1 - (positions - lower), self.size) + 0.01
        counts += np.bincount((lower + 1) % self.size, positions - lower, self.size)
        self.shares = (counts / counts.sum()).tolist()

    def centered(self, covariance: Array) -> Array:
        """That of functions whose mean over the rows is 0."""
        less_mean = np.eye(self.size) - np.array(self.shares)
        return np.asarray(less_mean @ covariance @ less_mean.T)

    @cached_property
    def modes(self) -> tuple[Array, Array]:
        """Functions that are uncorrelated over the rows, and their variances under a typical prior."""
        smooth, rough = (self.centered(shape) for shape in self.shapes())
        root = np.sqrt(self.shares)
        prior = smooth / (root**2 @ np.diag(smooth)) + _ROUGH * rough / (root**2 @ np.diag(rough))
        variances, functions = np.linalg.eigh(root[:, None] * prior * root)
        variances = np.maximum(variances[1:], 0)  # the first is the constant's
        return functions[:, 1:] / root[:, None] * np.sqrt(variances), variances

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind} | asdict(self)

    def check(self) -> None:
        """Raises ValueError unless a restored axis is sound."""
        require(len(self.shares) == self.size > 1, all(share > 0 for share in self.shares))


@dataclass
class Knots(Axis):
    """A number or a time. One beyond the knots counts as the nearest."""

    kind = "knots"

    knots: list[float]
    missing: bool = False
    """A further point stands for a missing value."""
    chord: bool = True
    """A curve is level at its two ends, so the number's own slope is its chord and can carry on beyond them."""

    @property
    def size(self) -> int:
        return len(self.knots) + self.missing

    @cached_property
    def _knots(self) -> Array:
        return np.array(self.knots, float)

    @property
    def if_missing(self) -> float:
        return float(len(self.knots)) if self.missing else math.nan

    def positions(self, table: Table, column: Column) -> Array:
        positions = allocate((table.rows,))
        _among_knots(np.ascontiguousarray(table.numbers(column)[0], float), self._knots, self.if_missing, positions)
        return positions

    def position(self, event: Event, column: Column) -> float:
        return knot_position(event.numbers(column)[0], self.knots, self.if_missing)

    def _on_both_scales(self) -> tuple[Shapes, Array]:
        """A function of a skewed number may be smooth in its rank, or in the number itself."""
        steps = np.diff(self._knots)
        values = np.append(0, np.cumsum(np.minimum(steps, _WIDEST * np.quantile(steps, 0.5, method="lower"))))
        return Shapes.over(_distances(np.arange(len(self.knots)))), _matern(_distances(values))

    def shapes(self) -> Shapes:
        by_rank, by_value = self._on_both_scales()
        shapes = [np.pad(shape, (0, self.missing)) for shape in ((by_rank.smooth + by_value) / 2, by_rank.rough)]
        for shape in shapes if self.missing else ():
            shape[-1, -1] = 0.5
        return Shapes(*shapes)

    def curves(self) -> list[Array]:
        by_rank, by_value = self._on_both_scales()
        if not self.chord:
            return [by_value, *by_rank, np.eye(self.size)]
        along = (self._knots - self._knots[0]) / np.ptp(self._knots)
        less_chord = np.eye(self.size)
        less_chord[:, 0] -= 1 - along
        less_chord[:, -1] -= along
        return [less_chord @ shape @ less_chord.T for shape in (by_value, *by_rank, np.eye(self.size))]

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
    """The time of day, the day of the week from Monday, or the time of year, in UTC. Its points are evenly spaced."""

    kind = "cycle"

    period: str
    points: int

    @property
    def size(self) -> int:
        return self.points

    def of_days(self, days: Any) -> Any:
        return cycle_position(days, self.points, self.points / PERIODS[self.period], self.stepwise)

    def positions(self, table: Table, column: Column) -> Array:
        return np.asarray(self.of_days(table.numbers(column)[0]))

    def position(self, event: Event, column: Column) -> float:
        return float(self.of_days(event.numbers(column)[0]))

    @property
    def stepwise(self) -> bool:
        return self.period == "week"

    def shapes(self) -> Shapes:
        return Shapes.over(np.sin(np.pi * _distances(np.arange(self.size)) * (1 - 1 / self.size)))

    def label(self, column: Column) -> str:
        return f"{column.name} ({self.period})"

    def check(self) -> None:
        super().check()
        require(self.period in PERIODS, isinstance(self.points, int), self.period != "week" or self.points == 7)


@dataclass
class CommonLevels(Axis):
    """The most common levels of a text column. The empty one stands for a missing value."""

    kind = "levels"

    levels: list[str]
    caseless: bool = False

    @property
    def size(self) -> int:
        return len(self.levels)

    @cached_property
    def places(self) -> dict[str, int]:
        return {level: n for n, level in enumerate(self.keys(from_strings(self.levels)).to_pylist())}

    def keys(self, text: pa.Array) -> pa.Array:
        return lower_case(text, self.keeps_selectors) if self.caseless else text

    def positions(self, table: Table, column: Column) -> Array:
        import pyarrow.compute as pc

        text = table.text(column)
        coded = text if pa.types.is_dictionary(text.type) else text.dictionary_encode()
        found = pc.index_in(self.keys(coded.dictionary), self.keys(from_strings(self.levels)))
        places = np.append(_or_else(found, np.nan), self.places.get("", np.nan))
        return places.take(_or_else(coded.indices, len(found)))

    def position(self, event: Event, column: Column) -> float:
        return float(self.places.get(self.formula(column).level(event), math.nan))

    def formula(self, column: Column) -> Formula:
        return Formula(texts=[(column, self.caseless)])

    @property
    def stepwise(self) -> bool:
        return True

    def shapes(self) -> Shapes:
        return Shapes(np.eye(self.size), np.eye(self.size))

    def check(self) -> None:
        super().check()
        require(all(isinstance(level, str) for level in self.levels))


def _or_else(numbers: pa.Array, fill: float) -> Array:
    valid = validity(numbers)
    return to_numpy(numbers) if valid is None else np.where(valid, to_numpy(numbers), fill)


AXES: dict[str, type[Axis]] = {axis.kind: axis for axis in (Knots, Cycle, CommonLevels)}
