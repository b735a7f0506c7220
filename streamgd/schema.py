"""What the readers and the encoder agree on: the kinds of column, and a sample of the data."""

import unicodedata
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

Kind = Literal["number", "boolean", "time", "text", "vector", "sparse"]
LISTS = ("vector", "sparse")
"""The kinds that have several values in a row."""
NAMED = ("text", "sparse")
"""The kinds whose features are named by the data."""
SPARSE = pa.map_(pa.string(), pa.float64())
LARGEST = 1e100
"""Beyond this, sums of squares could overflow."""
PADDING = " \t\r\n\0\u00a0\u3000"
"""Around a value, these are no part of it."""


@lru_cache(maxsize=1 << 17)
def folded(name: str) -> str:
    """Column names that are equal in this form stand for each other."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def python_entries(row: Any, missing: Container[Any] = ()) -> list[tuple[str, float]] | None:
    """A sparse column's entries, from a dict, a list of its items or a list of tags.

    Those that are missing or 0 are left out. None means that the row is something else.
    """
    if isinstance(row, Mapping):
        row = row.items()
    elif isinstance(row, set | frozenset):
        row = sorted(row, key=str)  # the order of a sum decides its last bit
    elif not (isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim)):
        return None
    entries = []
    for item in row:
        is_pair = isinstance(item, tuple) and len(item) == 2
        value = item[1] if is_pair else item
        if isinstance(value, str):
            entries += [(f"{item[0]}={value}" if is_pair else str(value), 1.0)] * (value not in missing)
        elif is_pair and isinstance(value, float | int | Real | Decimal | np.bool_):
            huge = isinstance(value, int) and abs(value) > LARGEST  # float() may overflow
            entries += [(str(item[0]), np.inf if huge else float(value))] * bool(value and value not in missing)
        elif value is not None:
            return None
    return entries


@dataclass(frozen=True)
class Notation:
    """How the values of a column were written in the training data. None means that nothing showed it.

    It settles what other data leaves open, such as whether 1.000 is a thousand.
    """

    decimal: str | None = None
    decimal_stated: bool = False
    """The user has named the decimal mark, so it counts even in a file with commas between its fields."""
    currency: str | None = None
    date_format: str | None = None
    day_first: bool | None = None
    level_type: str | None = None
    """For levels that were stored as floats, booleans, times or durations, Arrow's name of the type: "float"."""
    zone: str | None = None
    """The time zone of such levels."""


@dataclass(frozen=True)
class Column:
    """A column and the Arrow type that it is decoded to.

    number   float64, finite or null
    boolean  bool
    time     float64 seconds since 1970 in UTC (since midnight for a time of day), or null
    text     string, or a dictionary of strings with int32 indices; a missing value is null
    vector   fixed_size_list<float64>[size]
    sparse   map<string, float64>, up to LARGEST in size; a name may repeat in a row, and then stands for the sum
    """

    name: str
    kind: Kind
    size: int = 1
    notation: Notation = field(default=Notation(), compare=False)

    def state(self) -> dict[str, Any]:
        """Return the fields as a model file keeps them."""
        notation = {key: value for key, value in vars(self.notation).items() if value != getattr(Notation, key)}
        return {"name": self.name, "kind": self.kind, "size": self.size, **notation}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        notation = dict(state)
        return cls(notation.pop("name"), notation.pop("kind"), notation.pop("size"), Notation(**notation))


@dataclass(frozen=True)
class Sample:
    """Runs of neighbouring rows, always the same ones for the same data."""

    columns: list[Column]
    runs: list[pa.RecordBatch]
    complete: bool
    """The runs are the whole data."""
    spread: bool
    """The runs come from all over the data, not only from its start."""
    estimated_rows: int | None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and greatest value of a number column in the whole data, where files record it."""
