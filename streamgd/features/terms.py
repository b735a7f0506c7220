"""The terms of a model: which columns and crossings give its numbers and its levels."""

from dataclasses import dataclass
from typing import NamedTuple

from streamgd.schema import Column

JOINT = "\x1f"
"""Stands between the two levels of a crossing, where it cannot be mistaken for their own text."""


@dataclass(frozen=True)
class Interaction:
    first: str
    second: str
    scale: float = 1.0
    """A number that multiplies a level is divided by this, its typical size."""


class Term(NamedTuple):
    name: str
    numbers: tuple[Column, ...] = ()
    """The product of these."""
    texts: tuple[Column, ...] = ()
    """A weight for each combination of these columns' levels."""
    scale: float = 1.0

    @property
    def labels(self) -> list[str]:
        """The name of each of a dense term's weights."""
        column = self.numbers[0]
        return [f"{self.name}[{n}]" for n in range(column.size)] if column.kind == "vector" else [self.name]


class Terms(NamedTuple):
    dense: list[Term]
    sparse: list[Term]
    """In the order of `Batch.slots`: those without a number come first."""

    @classmethod
    def of(cls, columns: list[Column], interactions: list[Interaction]) -> "Terms":
        named = {column.name: column for column in columns}
        parts = [(column.name, [column], 1.0) for column in columns]
        parts += [(f"{i.first}:{i.second}", [named[i.first], named[i.second]], i.scale) for i in interactions]
        terms = [
            Term(name, tuple(c for c in used if c.kind != "text"), tuple(c for c in used if c.kind == "text"), scale)
            for name, used, scale in parts
        ]
        sparse = sorted((term for term in terms if term.texts), key=lambda term: bool(term.numbers))
        return cls([term for term in terms if not term.texts], sparse)

    @property
    def labels(self) -> list[str]:
        return [label for term in self.dense for label in term.labels]

    @property
    def plain(self) -> int:
        return sum(not term.numbers for term in self.sparse)
