"""Text: a weight for each level."""

from dataclasses import dataclass
from typing import Self

from streamgd.core.schema import Column
from streamgd.features.formula import Formula
from streamgd.features.terms.term import Factor, Feature, TermContext


@dataclass
class Levels(Factor):
    kind = "levels"

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if [column.kind for column in columns] != ["text"] or name in context.free_text:
            return None
        return cls(name, columns, caseless=columns[0].name in context.caseless)

    def feature(self, level: str) -> Feature:
        return {"name": level_name(self.columns[0], level), "kind": "level", **self._where(), "level": level or None}

    def formula(self) -> Formula:
        return Formula(texts=[(self.columns[0], False)])


def level_name(column: Column, level: str) -> str:
    return f"{column.name}={level}" if level else f"{column.name} is missing"
