"""A chunk: an undecoded stretch of one file, with the cursors at which it starts and ends.

Readers make chunks, and blocks are made of them. Reading a chunk gives a `RawTable`, whose columns are still as they
are stored. `decoder.py` converts those.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from streamgd.batches.columns import ColumnsByName
from streamgd.core.schema import Kind
from streamgd.values.stored import Fault, StoredColumn

Wanted = Mapping[str, Kind | None]
"""The names of the columns to read, each with the kind that it will become, or with None to have it as stored."""


class Cursor(NamedTuple):
    """A position between two rows of a source, at which reading can begin. Cursors sort in the order of the data."""

    file: int = 0
    """The file's index in its source."""
    chunk: int = 0
    """The number of the chunk that starts here. Only the reader gives it and `offset` a meaning."""
    offset: int = 0
    """The bytes since the header in text, and rows in other formats."""
    row: int = 0
    """If that chunk was split, its rows before this position. Readers never see these."""


START = Cursor()


class Origin(NamedTuple):
    """Which rows of the source some neighbouring rows are. Their folds and holdout depend on nothing else."""

    file: int
    chunk: int
    """In text, rows are numbered within this chunk, since nobody knows how many come before. Elsewhere it is 0."""
    first: int
    """The number of the first row."""
    rows: int


class TypedColumns(Mapping[str, StoredColumn]):
    """The columns of one Arrow record batch. The decoder hands the batch on whole if few of them need converting."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self.arrays = ColumnsByName(table)

    def __getitem__(self, name: str) -> StoredColumn:
        return StoredColumn(self.arrays[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


class RawTable(NamedTuple):
    """Some rows whose columns are as they are stored."""

    columns: Mapping[str, StoredColumn]
    rows: int
    faults: Sequence[Fault] = ()
    """The bad rows that the reader has found, such as lines with too few fields."""
    late: Sequence[str] = ()
    """The names of some columns that these rows have, though their reader does not list them."""

    def slice(self, first: int, after: int) -> "RawTable":
        """Return the rows from `first` up to `after`, without copying them."""

        def slice_fault(fault: Fault) -> Fault:
            return Fault(fault.rows[first:after], lambda row: fault.explain(first + row))

        columns = {name: column._replace(values=column.values[first:after]) for name, column in self.columns.items()}
        faults = [slice_fault(fault) for fault in self.faults if fault.rows[first:after].any()]
        return self._replace(columns=columns, rows=after - first, faults=faults)


@dataclass(frozen=True)
class Chunk:
    """Neighbouring rows of one file, which have not been parsed yet."""

    start: Cursor
    end: Cursor
    size: Callable[[], int]
    """Returns the bytes that it takes in memory. To find that out, it may have to be read."""
    span: tuple[float, float] | None
    """The shares of the file that lie before its start and before its end, or None in a pipe."""
    read: Callable[[], RawTable]
    """Returns its rows. This is the heavy work, and may run on any thread."""
    place: Callable[[int], str]
    """Returns where one of its rows is, for a message: "sales.csv, line 7"."""
    max_rows: int
    """A bound on its rows that is known without reading it."""
    relative_size: float = math.inf
    """Its size with all columns, read or not, as a multiple of `block_bytes`. Small chunks are gathered."""
    rows_before: Callable[[], int] | None = None
    """Returns the number of the file's rows before `start`. Text has no such function."""
    group_rows: Sequence[int] = ()
    """If it holds several of Parquet's row groups, the rows of each."""
    paused: bool = False
    """Whether it is all that a slow pipe has given so far, so a sample ends here."""
