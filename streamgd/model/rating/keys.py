"""What a row of a rating table applies to: it has a key for each column of its term.

docs/internals/model-format.md lists the kinds of key, and the amount that each gives a row of data.
"""

from typing import NamedTuple

import numpy as np

from streamgd.features.terms.axes import PERIODS, Axis, CommonLevels, Cycle, Knots
from streamgd.model.level_order import level_order


class Key(NamedTuple):
    """The values of one column that a row applies to."""

    column: str | None
    kind: str | None
    value: str | float | None = None


def level_key(column: str, level: str | None, caseless: bool) -> Key:
    """Return the key of a level. An empty one stands for a missing value."""
    if not level:
        return Key(column, "missing")
    return Key(column, "level" if caseless else "exact level", level)


def axis_keys(axis: Axis, column: str) -> list[tuple[Key, int]]:
    """Return the keys along an axis of a grid, each with the number of its point.

    A cycle ends with its first point again, so that it is interpolated like any other knots.
    """
    if isinstance(axis, Knots):
        keys = [Key(column, "knot", knot) for knot in axis.knots]
        if axis.missing:
            keys.append(Key(column, "missing"))
    elif isinstance(axis, CommonLevels):
        keys = [level_key(column, level, axis.caseless) for level in axis.levels]
        return [(keys[n], n) for n in sorted(range(axis.size), key=lambda n: level_order(axis.levels[n]))]
    elif axis.stepwise:
        keys = [Key(column, "weekday", day) for day in range(1, 8)]
    else:
        assert isinstance(axis, Cycle)
        kind, length = ("hour", 24.0) if axis.period == "day" else ("day of year", PERIODS["year"])
        keys = [Key(column, kind, knot) for knot in np.linspace(0, length, axis.points + 1).tolist()]
    return [(key, n % axis.size) for n, key in enumerate(keys)]
