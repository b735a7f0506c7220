"""Which smooth terms the columns get, and how fine their grids are."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.curves.knots import drift, knots_ahead, knots_of
from streamgd.features.inputs import Table
from streamgd.features.terms.axes import PERIODS, Axis, CommonLevels, Cycle, Knots
from streamgd.features.terms.numbers import Clipped
from streamgd.features.terms.smooths import Smooth

MOST_KNOTS = 32
_ACROSS = 12  # knots on a side of a surface
_BESIDE_FEW = 24  # knots, where the other side is short
_FEWEST = 6
_SPREADS = 10  # how far a number without a curve stays linear in a crossing


class Side(NamedTuple):
    """What a column offers to a smooth term: its values, or one of its cycles."""

    column: Column
    period: str | None = None


@dataclass
class Planner:
    table: Table
    """Sampled rows, in the order of the data."""
    curved: Collection[str]
    caseless: Collection[str]
    only_start: bool
    """The rows are the start of a stream, which may go on to other values."""
    _axes: dict[tuple[Side, int], Axis] = field(default_factory=dict)
    _distinct: dict[Side, int] = field(default_factory=dict)

    def curves(self, column: Column, knots: int, may_go_on: bool) -> list[Smooth]:
        """A number's curve. For a time, also its cycles, and how the day differs through the week.

        With `may_go_on`, the number's own slope is the curve's chord.
        """
        cycles = self.sides(column)[1:]
        terms = [self._term([side], [2 * MOST_KNOTS]) for side in cycles]
        if len(values := self._values(column)):
            axis = Knots(self._knots(values, knots, ahead=3 * knots).tolist(), chord=may_go_on)
            if axis.size > 2:
                axis.count(axis.positions(self.table, column))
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
        """None for a column that does not vary."""
        if column.kind in ("vector", "sparse") or self._count(Side(column)) < 2:
            return []
        periods = self._periods(column) if column.kind == "time" and column.name in self.curved else []
        return [Side(column), *(Side(column, period) for period in periods)]

    def crossing(self, first: Side, second: Side, most: int) -> Smooth:
        """A surface with about so many points at most."""
        sides = [first, second]
        counts = [self._count(side) for side in sides]
        sizes = [self._wanted(side, other) for side, other in zip(sides, counts[::-1], strict=True)]
        while sizes[0] * sizes[1] > most and max(sizes) > 7:
            # Knots give way first, since a level that is left out gets nothing.
            bendy = [n for n in (0, 1) if sides[n].column.kind != "text" and sizes[n] > _FEWEST + 1]
            sizes[max(bendy or (0, 1), key=sizes.__getitem__)] -= 1
        return self._term(sides, sizes)

    def _wanted(self, side: Side, other: int) -> int:
        count = self._count(side)
        if side.column.kind == "text" or count <= MOST_KNOTS:
            return count
        return _BESIDE_FEW if other <= _FEWEST or side.period else _ACROSS

    def _term(self, sides: list[Side], sizes: list[int]) -> Smooth:
        axes = [self.axis(side, size) for side, size in zip(sides, sizes, strict=True)]
        name = ":".join(axis.label(side.column) for axis, side in zip(axes, sides, strict=True))
        return Smooth(name, [side.column for side in sides], axes)

    def axis(self, side: Side, most: int) -> Axis:
        if (side, most) not in self._axes:
            self._axes[side, most] = axis = self._new_axis(side, most)
            axis.count(axis.positions(self.table, side.column))
        return self._axes[side, most]

    def _new_axis(self, side: Side, most: int) -> Axis:
        column = side.column
        if side.period:
            return Cycle(side.period, min(most, self._count(side)))
        if column.kind == "text":
            return CommonLevels(self._levels(column)[:most], column.name in self.caseless)
        values = self._values(column)
        if column.name in self.curved:
            knots = self._knots(values, most, ahead=most)
        else:
            reach = _SPREADS * values.std() * (len(np.unique(values)) > 2)
            knots = np.array([values.min() - reach, values.max() + reach])
        return Knots(knots.tolist(), missing=len(values) < self.table.rows)

    def _count(self, side: Side) -> int:
        """The most points that its axis has a use for."""
        if side not in self._distinct:
            column = side.column
            if side.period:
                minutes = np.round(self._values(column) * 24 * 60) % 60
                count = {"day": 48 if np.ptp(minutes) else 24, "week": 7, "year": 52}[side.period]
            elif column.kind == "text":
                count = len(self._levels(column))
            else:
                count = len(np.unique(self._values(column)))
                count = count if column.name in self.curved else min(count, 2)
            self._distinct[side] = count
        return self._distinct[side]

    def _values(self, column: Column) -> Array:
        values = self.table.numbers(column)[0]
        return np.asarray(values[np.abs(values) < 1e100])

    def _knots(self, values: Array, most: int, ahead: int) -> Array:
        if not (self.only_start and drift(values)):
            return knots_of(values, most)
        return np.union1d(knots_of(values, max(3, most // 3)), knots_ahead(values, ahead))

    def _levels(self, column: Column) -> list[str]:
        """From the most common on, each in its usual spelling."""
        found = self.table.text(column).cast(pa.string()).value_counts()
        keys = CommonLevels([], column.name in self.caseless).keys(found.field(0)).to_pylist()
        rows = zip(found.field(1).to_pylist(), found.field(0).to_pylist(), keys, strict=True)
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for count, level, key in sorted(rows, key=lambda row: -row[0]):
            counts[spellings.setdefault(key or "", level or "")] += count
        return [level for level, _ in counts.most_common()]

    def _periods(self, column: Column) -> list[str]:
        """Those that the times cover twice over, at three or more phases."""
        days = np.unique(self._values(column))
        endless = self.only_start and drift(self._values(column))
        return [
            name
            for name, period in PERIODS.items()
            if (endless or np.ptp(days) >= 1.9 * period) and np.quantile(np.diff(days), 0.25) < period / 2.5
        ]
