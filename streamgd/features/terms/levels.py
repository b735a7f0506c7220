"""The term for a text column that holds a category. The crossings in `crossings.py` build on it."""

from dataclasses import dataclass
from typing import Self

from streamgd.core.schema import Column
from streamgd.features.formula import Formula
from streamgd.features.terms.term import Factor, Feature, TermContext


@dataclass
class Levels(Factor):
    """A weight for each level of a text column. A missing value is a level too."""

    kind = "levels"

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if [column.kind for column in columns] != ["text"] or name in context.free_text:
            return None
        return cls(name, columns, caseless=columns[0].name in context.caseless)

    def feature(self, level: str) -> Feature:
        return {"name": level_name(self.columns[0], level), "kind": "level", **self._origin(), "level": level or None}

    def formula(self) -> Formula:
        return Formula(texts=[(self.columns[0], False)])


def level_name(column: Column, level: str) -> str:
    """Return a level's name in reports: `city=York`, or `city is missing`."""
    return f"{column.name}={level}" if level else f"{column.name} is missing"
