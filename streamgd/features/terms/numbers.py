"""A number, a boolean, a time or a list of numbers, as it is."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.features.numbers import constant
from streamgd.features.sql.row import SqlRow
from streamgd.features.sql.syntax import clipped
from streamgd.features.terms.term import DenseTerm, Event, Evidence, Feature, Formula, Table
from streamgd.schema import LARGEST, Column


@dataclass
class Numbers(DenseTerm):
    kind = "numbers"

    @classmethod
    def learn(cls, name: str, columns: list[Column], evidence: Evidence) -> Self | None:
        return cls(name, columns) if len(columns) == 1 and columns[0].kind not in ("text", "sparse") else None

    @property
    def bare(self) -> bool:
        return self.columns[0].kind == "number"

    def features(self) -> list[Feature]:
        [column] = self.columns
        about = {"name": self.name, "kind": column.kind, **self._where()}
        if column.kind == "vector":
            return [about | {"name": f"{self.name}[{n}]", "index": n} for n in range(column.size)]
        return [about | {"unit": "day", "origin": "1970-01-01T00:00:00Z"} if column.kind == "time" else about]

    def of_table(self, table: Table) -> list[Array]:
        return table.numbers(self.columns[0])

    def of_event(self, event: Event) -> list[float]:
        return event.numbers(self.columns[0])

    def formula(self) -> Formula | None:
        return None if self.columns[0].kind == "vector" else Formula(numbers=[(self.columns[0].name, None)])

    def sql_features(self, row: SqlRow) -> list[str]:
        return row.numbers(self.columns[0])


@dataclass
class Clipped(Numbers):
    """A number with a curve. Its own slope holds only from `low` to `high`, so the model is flat beyond the data."""

    kind = "clipped"

    low: float
    high: float

    @classmethod
    def learn(cls, name: str, columns: list[Column], evidence: Evidence) -> Self | None:
        return None

    @property
    def bare(self) -> bool:
        return False

    def features(self) -> list[Feature]:
        return [feature | {"low": self.low, "high": self.high} for feature in super().features()]

    def of_table(self, table: Table) -> list[Array]:
        [values] = super().of_table(table)
        return [np.where(np.abs(values) > LARGEST, values, np.clip(values, self.low, self.high))]  # still a bad row

    def of_event(self, event: Event) -> list[float]:
        [value] = super().of_event(event)
        return [value if math.isnan(value) else min(max(value, self.low), self.high)]

    def formula(self) -> Formula | None:
        return None

    def sql_features(self, row: SqlRow) -> list[str]:
        return [clipped(value, self.low, self.high) for value in super().sql_features(row)]


@dataclass
class Absent(DenseTerm):
    """A number that is always missing. It holds the place of an empty column that turned out to be something else."""

    kind = "absent"

    def summary(self) -> dict[str, Any] | None:
        return None

    def features(self) -> list[Feature]:
        return [{"name": self.name, "kind": "number", **self._where()}]

    def of_table(self, table: Table) -> list[Array]:
        return [constant(math.nan, table.rows)]

    def of_event(self, event: Event) -> list[float]:
        return [math.nan]

    def formula(self) -> Formula | None:
        return Formula(scale=math.nan)

    def sql_features(self, row: SqlRow) -> list[str]:
        return ["NULL"]
