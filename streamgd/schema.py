"""What the readers and the encoder agree on: the kinds of column, and a sample of the data."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

Kind = Literal["number", "boolean", "time", "text", "vector"]
PADDING = " \t\r\n\0\u00a0\u3000"
"""Around a value, these are no part of it."""


def folded(name: str) -> str:
    """Column names that are equal in this form stand for each other."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@dataclass(frozen=True)
class Column:
    """A column and the Arrow type that it is decoded to.

    number   float64, finite or null
    boolean  bool
    time     float64 seconds since 1970 in UTC (since midnight for a time of day), or null
    text     string, or a dictionary of strings with int32 indices; a gap is null
    vector   fixed_size_list<float64>[size]
    """

    name: str
    kind: Kind
    size: int = 1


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
