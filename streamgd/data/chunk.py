"""Chunks."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from streamgd.batches.columns import ColumnsByName
from streamgd.core.schema import Kind
from streamgd.values.stored import Fault, StoredColumn

Wanted = Mapping[str, Kind | None]
"""Columns by their names in the file, each with the kind it will become, or None for "as stored"."""


class Cursor(NamedTuple):
    """A place between two blocks."""

    file: int = 0
    chunk: int = 0
    offset: int = 0
    """Bytes since the header in text, and rows in other formats. Only the reader gives it meaning."""
    row: int = 0
    """The rows that are done of the chunk that starts there, if it was split. Readers never see these."""


START = Cursor()


class Origin(NamedTuple):
    """Neighbouring rows, by their numbers in a stretch of a file.

    The stretch is the whole file, except in text. There it is one block, since nobody knows how many rows come before.
    """

    file: int
    stretch: int
    first: int
    rows: int


class TypedColumns(Mapping[str, StoredColumn]):
    """Columns that come as one batch of their own types. It is handed on whole where little needs converting."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self.arrays = ColumnsByName(table)

    def __getitem__(self, name: str) -> StoredColumn:
        return StoredColumn(self.arrays[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


class RawTable(NamedTuple):
    columns: Mapping[str, StoredColumn]
    rows: int
    faults: Sequence[Fault] = ()
    late: Sequence[str] = ()
    """Some of the columns that these rows have, though their reader does not list them."""

    def sliced(self, first: int, after: int) -> "RawTable":
        """Return the rows from `first` up to `after`, without copying them."""

        def moved(fault: Fault) -> Fault:
            return Fault(fault.rows[first:after], lambda row: fault.explain(first + row))

        columns = {name: cells._replace(values=cells.values[first:after]) for name, cells in self.columns.items()}
        faults = [moved(fault) for fault in self.faults if fault.rows[first:after].any()]
        return self._replace(columns=columns, rows=after - first, faults=faults)


@dataclass(frozen=True)
class Chunk:
    """Neighbouring rows of one file. `read` does the heavy work, on any thread."""

    start: Cursor
    end: Cursor
    size: Callable[[], int]
    """The bytes that it takes in memory. To find that out, it may have to be read."""
    span: tuple[float, float] | None
    """The share of the file that lies before its start, and before its end."""
    read: Callable[[], RawTable]
    place: Callable[[int], str]
    max_rows: int
    """It has no more rows than this, which is known without reading it."""
    relative_size: float = math.inf
    """Its size with all columns, read or not, in full chunks of text. A small one is gathered with its neighbours."""
    rows_before: Callable[[], int] | None = None
    """The number of the file's rows before `start`, in a format where that can be known from any place."""
    group_rows: Sequence[int] = ()
    """If it spans several of the file's numbered blocks, the rows of each."""
    paused: bool = False
    """A pipe has nothing more for now, so a look at the data ends here."""
