"""The definition of a simple term, and its evaluators for a table and an event.

The kernel in `events/` evaluates the same definition for the usual events, and `sql/terms.py` writes it in SQL.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_strings
from streamgd.core.schema import LARGEST, Column
from streamgd.features.inputs import Event, Table
from streamgd.features.numbers import constant
from streamgd.values import arrow, text

T = TypeVar("T")
JOINT = "\x1f"
"""It stands between the parts of a level: a control character, so that it is not mistaken for their own text."""


class Formula(NamedTuple):
    """One value, one level, or both: value = clip(x1 * x2 / scale), and level = text1 + JOINT + text2."""

    numbers: Sequence[tuple[Column, float | None]] = ()
    """Up to two columns, each with what stands for it where it is missing. With None, the value is then missing."""
    scale: float = 1.0
    texts: Sequence[tuple[Column, bool]] = ()
    """The columns of the level, each with whether it is taken in lower case."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest value, if it is clipped."""

    def values(self, table: Table) -> Array:
        """Return the value of each row, with NaN where it is missing."""
        values = None
        with np.errstate(all="ignore"):
            for column, fill in self.numbers:
                [part] = table.numbers(column)
                part = part if fill is None else np.where(np.isnan(part), fill, part)
                values = part if values is None else values * part
            values = constant(1.0, table.rows) if values is None else values
            values = values if self.scale == 1 else values / self.scale
        if self.bounds is None:
            return values
        return np.where(np.abs(values) > LARGEST, values, np.clip(values, *self.bounds))  # still a bad row

    def value(self, event: Event) -> float:
        """Return an event's value, or NaN if it is missing."""
        value = 1.0
        for column, fill in self.numbers:
            [part] = event.numbers(column)
            value *= fill if fill is not None and math.isnan(part) else part
        value /= self.scale
        if self.bounds is None or math.isnan(value):
            return value
        return min(max(value, self.bounds[0]), self.bounds[1])

    def levels(self, table: Table) -> pa.Array:
        """Return the level of each row. A missing one is null or empty."""
        if len(self.texts) == 1 and not self.texts[0][1]:
            return table.text(self.texts[0][0])  # perhaps as a dictionary, whose levels are then looked up only once
        parts = self.level_parts(lambda column: table.text(column).cast(pa.string()), text.lower_case)
        return arrow.compute().binary_join_element_wise(*parts, from_strings([JOINT])[0], null_handling="replace")

    def level(self, event: Event) -> str:
        """Return an event's level. A missing one is empty."""
        return JOINT.join(self.level_parts(event.text, text.lower_case_level))

    def level_parts(self, read: Callable[[Column], T], lower: Callable[[T, bool], T]) -> list[T]:
        """Return the parts of the level, given how an evaluator reads a column and puts it in lower case."""
        return [lower(read(c), c.notation.keeps_selectors) if lowered else read(c) for c, lowered in self.texts]
