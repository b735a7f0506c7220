"""What the readers and the encoder agree on: the kinds of column, and a sample of the data.

`data/` decodes each `Column` to the Arrow type of its kind, and `features/` turns that into numbers.
"""

import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, Self

import pyarrow as pa

Kind = Literal["number", "boolean", "time", "text", "vector", "sparse"]
LISTS = ("vector", "sparse")
"""The kinds that have several values in a row."""
NAMED = ("text", "sparse")
"""The kinds whose features are named by the data."""
SPARSE = pa.map_(pa.string(), pa.float64())
LARGEST = 1e100
"""The largest magnitude of a number in the data. Beyond it, sums of squares could overflow."""
SECONDS_IN_A_DAY = 86_400
PADDING = " \t\r\n\0\u00a0\u3000"
"""The characters that are trimmed from both ends of a value."""


@lru_cache(maxsize=1 << 17)
def name_key(name: str) -> str:
    """Return a column name without regard to case, spacing or Unicode form. Names with equal keys match."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@dataclass(frozen=True)
class Notation:
    """How the values of a column were written in the training data. None means that nothing showed it.

    It settles what other data leaves open, such as whether 1.000 is a thousand.
    """

    decimal: str | None = None
    delimiter: str | None = None
    """The delimiter of the files that had this decimal mark, or None if the user named the mark for all files."""
    currency: str | None = None
    date_format: str | None = None
    day_first: bool | None = None
    level_type: str | None = None
    """For levels that were stored as floats, booleans, times or durations, Arrow's name of the type: "float".

    A number that was stored as a duration has it too.
    """
    zone: str | None = None
    """The time zone of such levels."""
    keeps_selectors: bool = False
    """Whether levels that differ by a variation selector stay apart in lower case, as in formats 1 and 2."""


@dataclass(frozen=True)
class Column:
    """A column and the Arrow type that it is decoded to.

    number   float64; a missing value is null or NaN
    boolean  bool
    time     float64 seconds since 1970 in UTC (since midnight for a time of day), or null
    text     string, or a dictionary of strings with int32 indices; a missing value is null
    vector   fixed_size_list<float64>[size]
    sparse   map<string, float64>, up to LARGEST in size; a name may repeat in a row, and then stands for the sum
    """

    name: str
    kind: Kind
    size: int = 1  # the length of a vector
    notation: Notation = field(default=Notation(), compare=False)

    def state(self) -> dict[str, Any]:
        """Return the fields as a model file keeps them."""
        notation = {key: value for key, value in vars(self.notation).items() if value != getattr(Notation, key)}
        return {"name": self.name, "kind": self.kind, "size": self.size, **notation}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Return the column whose `state` this is."""
        notation = dict(state)
        return cls(notation.pop("name"), notation.pop("kind"), notation.pop("size"), Notation(**notation))


@dataclass(frozen=True)
class Sample:
    """Some runs of neighbouring rows, from which a job is planned. The same data always gives the same sample."""

    columns: list[Column]
    runs: list[pa.RecordBatch]
    complete: bool
    """Whether the runs are the whole data."""
    spread: bool
    """Whether the runs come from all over the data, and not only from its start."""
    estimated_rows: int | None  # in the whole data
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and greatest value of a number column in the whole data, where files record it."""
