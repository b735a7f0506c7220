"""Plans the smooth terms of a new model from sampled rows: which ones the columns get, and how fine their grids are.

Training asks for a column's curves, and for the surfaces of the crossings that the user names or that it searches.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST, Column
from streamgd.features.curves.knots import drift, knots_ahead, knots_of
from streamgd.features.inputs import Table
from streamgd.features.terms.axes import PERIODS, Axis, CommonLevels, Cycle, Knots
from streamgd.features.terms.numbers import Clipped
from streamgd.features.terms.smooths import Smooth

MOST_KNOTS = 32
"""A curve has at most so many knots. The prior makes it smooth, so more would only cost time."""
_SURFACE_KNOTS = 12
"""The knots on a side of a surface, whose points are the product of its two sides."""
_KNOTS_BESIDE_FEW = 24
"""The same for a cycle, or where the other side has few points."""
_FEW_POINTS = 6
"""A side with no more points is short. Sides are cut down to no less than one more, so a week keeps its days."""
_LINEAR_DEVIATIONS = 10
"""In a crossing, a number without a curve is linear for so many standard deviations beyond the sample."""


class Side(NamedTuple):
    """What a column offers to a smooth term as an axis: its values, or with a `period`, one of its cycles."""

    column: Column
    period: str | None = None


@dataclass
class Planner:
    """Makes smooth terms for the columns of a sample. Terms with the same side share its axis."""

    table: Table
    """Sampled rows, in the order of the data."""
    curved: Collection[str]
    """The names of the columns that may bend. Other numbers are linear in a crossing."""
    caseless: Collection[str]
    """The names of the text columns in which letter case means nothing."""
    only_start: bool
    """Whether the rows are the start of a stream, which may go on to other values."""
    monotone: Collection[str] = ()
    """The names of the columns in which the prediction is monotone. A time among them gets no cycles."""
    _axes: dict[tuple[Side, int], Axis] = field(default_factory=dict)
    _points: dict[Side, int] = field(default_factory=dict)

    def curves(self, column: Column, knots: int, may_go_on: bool) -> list[Smooth]:
        """Return a number's curve. For a time, return also its cycles, and how the day differs through the week.

        With `may_go_on`, the number's own slope is the curve's chord, and may later be extrapolated.
        """
        cycles = self.sides(column)[1:]
        terms = [self._term([side], [2 * MOST_KNOTS]) for side in cycles]
        if len(values := self._values(column)):
            axis = Knots(self._knots(values, knots, ahead=3 * knots).tolist(), chord=may_go_on)
            if axis.size > 2:
                axis.set_shares(axis.positions(self.table, column))
                terms.insert(0, Smooth(f"{column.name} (curve)", [column], [axis]))
        if {"day", "week"} <= {side.period for side in cycles}:
            terms.append(self._term(cycles[:2], [24, 7]))
        return terms

    def clipped(self, curve: Smooth) -> Clipped | None:
        """Return the term that takes the place of a number's own, if this is its curve.

        Unless that slope is the curve's chord, it ends where the tails begin. It would decide all of a long one.
        """
        if (axis := curve.number_axis) is None:
            return None
        [column] = curve.columns
        low, high = axis.knots[0], axis.knots[-1]
        first, last = np.quantile(self._values(column), [0.05, 0.95]).tolist()
        if not axis.chord and first < last and not (self.only_start and drift(self._values(column))):
            low, high = max(low, 2 * first - last), min(high, 2 * last - first)
        return Clipped(column.name, [column], low, high)

    def sides(self, column: Column) -> list[Side]:
        """Return a column's own side and then those of its cycles, or nothing if it is a list or does not vary."""
        if column.kind in ("vector", "sparse") or self._useful_points(Side(column)) < 2:
            return []
        has_cycles = column.kind == "time" and column.name in self.curved and column.name not in self.monotone
        periods = self._periods(column) if has_cycles else []
        return [Side(column), *(Side(column, period) for period in periods)]

    def crossing(self, first: Side, second: Side, most: int) -> Smooth:
        """Return the surface over two sides, with about so many points at most."""
        sides = [first, second]
        counts = [self._useful_points(side) for side in sides]
        sizes = [self._wanted_points(side, other) for side, other in zip(sides, counts[::-1], strict=True)]
        while sizes[0] * sizes[1] > most and max(sizes) > _FEW_POINTS + 1:
            # Knots give way first, since a level that is left out gets nothing.
            numeric = [n for n in (0, 1) if sides[n].column.kind != "text" and sizes[n] > _FEW_POINTS + 1]
            sizes[max(numeric or (0, 1), key=sizes.__getitem__)] -= 1
        return self._term(sides, sizes)

    def _wanted_points(self, side: Side, other: int) -> int:
        """Return the points that a side should have in a surface whose `other` side has a use for so many."""
        count = self._useful_points(side)
        if side.column.kind == "text" or count <= MOST_KNOTS:
            return count
        return _KNOTS_BESIDE_FEW if other <= _FEW_POINTS or side.period else _SURFACE_KNOTS

    def _term(self, sides: list[Side], sizes: list[int]) -> Smooth:
        """Return the smooth term over these sides, with at most so many points on each."""
        axes = [self.axis(side, size) for side, size in zip(sides, sizes, strict=True)]
        name = ":".join(axis.label(side.column) for axis, side in zip(axes, sides, strict=True))
        return Smooth(name, [side.column for side in sides], axes)

    def axis(self, side: Side, most: int) -> Axis:
        """Return the axis for a side, with at most so many points, and with their shares of the rows."""
        if (side, most) not in self._axes:
            self._axes[side, most] = axis = self._new_axis(side, most)
            axis.set_shares(axis.positions(self.table, side.column))
        return self._axes[side, most]

    def _new_axis(self, side: Side, most: int) -> Axis:
        """Return a cycle, the most common levels, or knots. A number that may not bend gets only two."""
        column = side.column
        if side.period:
            return Cycle(side.period, min(most, self._useful_points(side)))
        if column.kind == "text":
            return CommonLevels(self._levels(column)[:most], column.name in self.caseless)
        values = self._values(column)
        if column.name in self.curved:
            knots = self._knots(values, most, ahead=most)
        else:
            extra = _LINEAR_DEVIATIONS * values.std() if len(np.unique(values)) > 2 else 0.0
            knots = np.array([values.min() - extra, values.max() + extra])
        return Knots(knots.tolist(), missing=len(values) < self.table.rows)

    def _useful_points(self, side: Side) -> int:
        """Return the most points that a side's axis has a use for."""
        if side not in self._points:
            column = side.column
            if side.period:
                minutes = np.round(self._values(column) * 24 * 60) % 60
                count = {"day": 48 if np.ptp(minutes) else 24, "week": 7, "year": 52}[side.period]
            elif column.kind == "text":
                count = len(self._levels(column))
            else:
                count = len(np.unique(self._values(column)))
                count = count if column.name in self.curved else min(count, 2)
            self._points[side] = count
        return self._points[side]

    def _values(self, column: Column) -> Array:
        """Return a column's sampled values, without those that are missing or too large."""
        values = self.table.numbers(column)[0]
        return np.asarray(values[np.abs(values) < LARGEST])

    def _knots(self, values: Array, most: int, ahead: int) -> Array:
        """Return at most so many knots. The start of a drifting stream gets a third of them, and more `ahead` of it."""
        if not (self.only_start and drift(values)):
            return knots_of(values, most)
        return np.union1d(knots_of(values, max(3, most // 3)), knots_ahead(values, ahead))

    def _levels(self, column: Column) -> list[str]:
        """Return a text column's levels, the most common first, each in its usual spelling."""
        found = self.table.text(column).cast(pa.string()).value_counts()
        keys = CommonLevels([], column.name in self.caseless).keys(found.field(0)).to_pylist()
        rows = zip(found.field(1).to_pylist(), found.field(0).to_pylist(), keys, strict=True)
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for count, level, key in sorted(rows, key=lambda row: -row[0]):
            counts[spellings.setdefault(key or "", level or "")] += count
        return [level for level, _ in counts.most_common()]

    def _periods(self, column: Column) -> list[str]:
        """Return the names of the periods that a column's times cover twice over, at three or more phases."""
        days = np.unique(self._values(column))
        endless = self.only_start and drift(self._values(column))
        return [
            name
            for name, period in PERIODS.items()
            if (endless or np.ptp(days) >= 1.9 * period) and np.quantile(np.diff(days), 0.25) < period / 2.5
        ]
