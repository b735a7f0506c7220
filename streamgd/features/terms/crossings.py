"""The terms for a crossing of two columns: number by number, level by number, and level by level.

A missing number counts as its column's mean here too, so that a crossing agrees with the column's own term. Crossings
with a sparse column are in `sparse.py`, and those with a curve in `smooths.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.core.schema import Column
from streamgd.features.formula import JOINT, Formula
from streamgd.features.terms.levels import Levels, level_name
from streamgd.features.terms.term import DenseTerm, Factor, Feature, Term, TermContext


def _count_texts(columns: list[Column]) -> int | None:
    """Return how many of two crossed columns are text, or None if they are not two, or one is sparse."""
    kinds = [column.kind for column in columns]
    return kinds.count("text") if len(kinds) == 2 and "sparse" not in kinds else None


def _mean(values: Array) -> float:
    """Return the mean, or 0 if there are no values."""
    return float(values.mean()) if len(values) else 0.0


def _typical_size(values: Array) -> float:
    """Return the root mean square, or 1 in place of 0. The outer 2% are clipped, so that outliers do not set it."""
    usual = np.clip(values, *np.quantile(values, [0.02, 0.98])) if len(values) else values
    return float(np.linalg.norm(usual if usual.any() else values) / np.sqrt(max(1, len(values)))) or 1.0


@dataclass
class Product(DenseTerm):
    """A slope for the product of two numbers."""

    kind = "product"

    fills: list[float | None]
    """What stands for each part where it is missing. With None, the product is missing."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if _count_texts(columns) != 0:
            return None
        return cls(name, columns, [_mean(context.numbers(column)) for column in columns])

    def end_training(self, means: Mapping[str, float]) -> None:
        """Fill missing numbers from now on with the means of all the data, where known, and not of the sample."""
        self.fills = [means.get(column.name, fill) for column, fill in zip(self.columns, self.fills, strict=True)]

    def features(self) -> list[Feature]:
        return [{"name": self.name, "kind": "product", **self._origin(), "fills": self.fills}]

    def formula(self) -> Formula:
        return Formula(list(zip(self.columns, self.fills, strict=True)))


@dataclass
class LevelSlopes(Levels):
    """A slope for each level. Its columns are the text, then the number."""

    kind = "level slopes"
    multiplied = True

    scale: float
    """The number's typical size, by which it is divided."""
    fill: float
    """What stands for the number where it is missing."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if _count_texts(columns) != 1:
            return None
        text, number = sorted(columns, key=lambda column: column.kind != "text")
        values = context.numbers(number)
        return cls(name, [text, number], _typical_size(values), _mean(values), caseless=text.name in context.caseless)

    def end_training(self, means: Mapping[str, float]) -> None:
        """Fill a missing number from now on with the mean of all the data, if known, and not of the sample."""
        self.fill = means.get(self.columns[1].name, self.fill)

    def feature(self, level: str) -> Feature:
        feature = super().feature(level)
        name = f"{feature['name']}:{self.columns[1].name}"
        return feature | {"name": name, "kind": "slope of a level", "fill": self.fill}

    def unseen(self) -> Feature:
        return super().unseen() | {"fill": self.fill}

    def scale_of(self, level: str) -> float:
        return self.scale

    def formula(self) -> Formula:
        text, number = self.columns
        return Formula([(number, self.fill)], self.scale, [(text, False)])


@dataclass
class LevelPairs(Factor):
    """A level for each pair of levels. One that is absorbed may cross more than two columns."""

    kind = "level pairs"

    lowered: list[str] = field(default_factory=list)
    """If letter case matters in only some of the columns, the others, which are taken in lower case."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if len(columns) < 2 or any(column.kind != "text" for column in columns):
            return None
        caseless = [column.name for column in columns if column.name in context.caseless]
        return cls(name, columns, caseless=True) if len(caseless) == len(columns) else cls(name, columns, caseless)

    def feature(self, level: str) -> Feature:
        parts = level.split(JOINT, len(self.columns) - 1)
        name = ":".join(map(level_name, self.columns, parts))
        return {"name": name, "kind": "level", **self._origin(), "level": [part or None for part in parts]}

    def formula(self) -> Formula:
        return Formula(texts=[(column, column.name in self.lowered) for column in self.columns])


def crossing_from_row(name: str, columns: list[Column], first: Mapping[str, Any]) -> Term:
    """Return the crossing of columns that come with events. With no means to go by, one row's values must do."""
    if any(column.kind in ("vector", "sparse") for column in columns):
        raise UsageError(f"A new model cannot cross lists or maps, as in {name}. Train it on a file first.")
    if _count_texts(columns) == 0:
        return Product(name, columns, [None, None])
    if _count_texts(columns) == 2:
        return LevelPairs(name, columns)
    text, number = sorted(columns, key=lambda column: column.kind != "text")
    [value] = np.nan_to_num(first.get(number.name, [0.0])).tolist()
    return LevelSlopes(name, [text, number], abs(value) or 1.0, value)
