"""Crossings of two columns. A missing number is its column's mean here too, so that the terms agree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_strings
from streamgd.features.sql.row import SqlRow
from streamgd.features.sql.syntax import filled, real
from streamgd.features.terms.levels import Levels, level_name
from streamgd.features.terms.term import JOINT, DenseTerm, Event, Evidence, Factor, Feature, Formula, Table
from streamgd.schema import Column


def _texts(columns: list[Column]) -> int | None:
    """How many columns of a crossing are text, unless one is sparse."""
    kinds = [column.kind for column in columns]
    return kinds.count("text") if len(kinds) == 2 and "sparse" not in kinds else None


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else 0.0


def _typical_size(values: Array) -> float:
    """The root mean square, which a few outliers do not set."""
    usual = np.clip(values, *np.quantile(values, [0.02, 0.98])) if len(values) else values
    return float(np.linalg.norm(usual if usual.any() else values) / np.sqrt(max(1, len(values)))) or 1.0


def _filled(values: Array, fill: float | None) -> Array:
    return values if fill is None else np.where(np.isnan(values), fill, values)


def _filled_one(value: float, fill: float | None) -> float:
    return fill if fill is not None and math.isnan(value) else value


@dataclass
class Product(DenseTerm):
    kind = "product"

    fills: list[float | None]
    """What stands for each part where it is missing. With None, the product is missing."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], evidence: Evidence) -> Self | None:
        return cls(name, columns, [_mean(evidence.numbers(c)) for c in columns]) if _texts(columns) == 0 else None

    def settle(self, means: Mapping[str, float]) -> None:
        self.fills = [means.get(column.name, fill) for column, fill in zip(self.columns, self.fills, strict=True)]

    def features(self) -> list[Feature]:
        return [{"name": self.name, "kind": "product", **self._where(), "fills": self.fills}]

    def of_table(self, table: Table) -> list[Array]:
        first, second = (_filled(table.numbers(c)[0], fill) for c, fill in zip(self.columns, self.fills, strict=True))
        with np.errstate(all="ignore"):
            return [first * second]

    def of_event(self, event: Event) -> list[float]:
        parts = zip(self.columns, self.fills, strict=True)
        return [math.prod(_filled_one(event.numbers(column)[0], fill) for column, fill in parts)]

    def formula(self) -> Formula | None:
        return Formula(numbers=[(column.name, fill) for column, fill in zip(self.columns, self.fills, strict=True)])

    def sql_features(self, row: SqlRow) -> list[str]:
        parts = zip(self.columns, self.fills, strict=True)
        return [" * ".join(filled(row.numbers(column)[0], fill) for column, fill in parts)]


@dataclass
class LevelSlopes(Levels):
    """A slope for each level. Its columns are the text, then the number."""

    kind = "level slopes"
    multiplied = True

    scale: float
    """The number's typical size."""
    fill: float

    @classmethod
    def learn(cls, name: str, columns: list[Column], evidence: Evidence) -> Self | None:
        if _texts(columns) != 1:
            return None
        text, number = sorted(columns, key=lambda column: column.kind != "text")
        values = evidence.numbers(number)
        return cls(name, [text, number], _typical_size(values), _mean(values), caseless=text.name in evidence.caseless)

    def settle(self, means: Mapping[str, float]) -> None:
        self.fill = means.get(self.columns[1].name, self.fill)

    def feature(self, level: str) -> Feature:
        feature = super().feature(level)
        name = f"{feature['name']}:{self.columns[1].name}"
        return feature | {"name": name, "kind": "slope of a level", "fill": self.fill}

    def unseen(self) -> Feature:
        return super().unseen() | {"fill": self.fill}

    def scale_of(self, level: str) -> float:
        return self.scale

    def multipliers(self, table: Table) -> Array:
        return _filled(table.numbers(self.columns[1])[0], self.fill) / self.scale

    def formula(self) -> Formula | None:
        text, number = self.columns
        return Formula([(number.name, self.fill)], self.scale, [(text.name, False)])

    def multiplier(self, event: Event) -> float:
        return _filled_one(event.numbers(self.columns[1])[0], self.fill) / self.scale

    def sql_multiplier(self, row: SqlRow) -> str:
        return f"({filled(row.numbers(self.columns[1])[0], self.fill)} / {real(self.scale)})"


@dataclass
class LevelPairs(Factor):
    """A level for each pair of levels."""

    kind = "level pairs"

    lowered: list[str] = field(default_factory=list)
    """If letter case matters in only one of the columns, the other, which is taken in lower case."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], evidence: Evidence) -> Self | None:
        if _texts(columns) != 2:
            return None
        caseless = [column.name for column in columns if column.name in evidence.caseless]
        return cls(name, columns, caseless=True) if len(caseless) == 2 else cls(name, columns, caseless)

    def feature(self, level: str) -> Feature:
        parts = level.split(JOINT, 1)
        name = ":".join(map(level_name, self.columns, parts))
        return {"name": name, "kind": "level", **self._where(), "level": [part or None for part in parts]}

    def levels(self, table: Table) -> pa.Array:
        import pyarrow.compute as pc

        parts = [self._cased(column, table.text(column).cast(pa.string())) for column in self.columns]
        return pc.binary_join_element_wise(*parts, from_strings([JOINT])[0], null_handling="replace")

    def level(self, event: Event) -> str:
        parts = [event.text(column) for column in self.columns]
        if self.lowered:
            parts = [
                self._cased(c, from_strings([part]))[0].as_py() for c, part in zip(self.columns, parts, strict=True)
            ]
        return JOINT.join(parts)

    def formula(self) -> Formula | None:
        return Formula(texts=[(column.name, column.name in self.lowered) for column in self.columns])

    def sql_level(self, row: SqlRow) -> str:
        parts = (row.dialect.lower(row.text(c)) if c.name in self.lowered else row.text(c) for c in self.columns)
        return f" || {row.dialect.literal(JOINT)} || ".join(parts)

    def _cased(self, column: Column, text: pa.Array) -> pa.Array:
        import pyarrow.compute as pc

        return pc.utf8_lower(text) if column.name in self.lowered else text
