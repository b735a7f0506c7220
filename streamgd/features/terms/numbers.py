"""The dense terms for one column: of numbers, booleans, times, or lists of numbers.

Every such column starts as `Numbers`. `curves/planner.py` makes it `Clipped` if it gets a curve.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.formula import Formula
from streamgd.features.inputs import Event, Table
from streamgd.features.terms.term import DenseTerm, Feature, TermContext


@dataclass
class Numbers(DenseTerm):
    """A slope for a column as it is, or for each item of a vector."""

    kind = "numbers"

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        return cls(name, columns) if len(columns) == 1 and columns[0].kind not in ("text", "sparse") else None

    @property
    def is_plain(self) -> bool:
        return self.columns[0].kind == "number"

    def features(self) -> list[Feature]:
        [column] = self.columns
        about = {"name": self.name, "kind": column.kind, **self._origin()}
        if column.kind == "vector":
            return [about | {"name": f"{self.name}[{n}]", "index": n} for n in range(column.size)]
        return [about | {"unit": "day", "origin": "1970-01-01T00:00:00Z"} if column.kind == "time" else about]

    def formula(self) -> Formula | None:
        """Return None for a vector, which is as many values as it has items."""
        return None if self.columns[0].kind == "vector" else Formula([(self.columns[0], None)])

    def of_table(self, table: Table) -> list[Array]:
        return table.numbers(self.columns[0])

    def of_event(self, event: Event) -> list[float]:
        return event.numbers(self.columns[0])


@dataclass
class Clipped(DenseTerm):
    """A number with a curve. Its own slope holds only from `low` to `high`, so the model is flat beyond the data."""

    kind = "clipped"
    low: float
    high: float

    def features(self) -> list[Feature]:
        [feature] = Numbers(self.name, self.columns).features()
        return [feature | {"low": self.low, "high": self.high}]

    def formula(self) -> Formula:
        return Formula([(self.columns[0], None)], bounds=(self.low, self.high))


@dataclass
class Absent(DenseTerm):
    """A number that is always missing. It holds the place of an empty column that turned out to be something else."""

    kind = "absent"

    def summary(self) -> dict[str, Any] | None:
        return None

    def features(self) -> list[Feature]:
        return [{"name": self.name, "kind": "number", **self._origin()}]

    def formula(self) -> Formula:
        return Formula(scale=math.nan)
