"""What a file format provides: a reader that cuts its file into pieces, each with an address."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from streamgd.batches.columns import ByName
from streamgd.core.schema import Column, Kind
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.values.cells import Cells, Fault

BLOCK_ROWS = 65_536
RUN_ROWS = 16_384
RUN_BYTES = 2 << 20

Wanted = Mapping[str, Kind | None]
"""Columns by their names in the file, each with the kind it will become, or None for "as stored"."""


class Cursor(NamedTuple):
    """A place between two blocks."""

    file: int = 0
    block: int = 0
    offset: int = 0
    """Bytes since the header in text, and rows in other formats. Only the reader gives it meaning."""
    row: int = 0
    """The rows that are done of the piece that starts there, if it was split. Readers never see these."""


START = Cursor()


class Origin(NamedTuple):
    """Neighbouring rows, by their numbers in a stretch of a file.

    The stretch is the whole file, except in text. There it is one block, since nobody knows how many rows come before.
    """

    file: int
    stretch: int
    first: int
    rows: int


class Typed(Mapping[str, Cells]):
    """Columns that come as one batch of their own types. It is handed on whole where little needs converting."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self.arrays = ByName(table)

    def __getitem__(self, name: str) -> Cells:
        return Cells(self.arrays[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


class Raw(NamedTuple):
    columns: Mapping[str, Cells]
    rows: int
    faults: Sequence[Fault] = ()
    late: Sequence[str] = ()
    """Some of the columns that these rows have, though their reader does not list them."""

    def sliced(self, first: int, after: int) -> "Raw":
        """Return the rows from `first` up to `after`, without copying them."""

        def moved(fault: Fault) -> Fault:
            return Fault(fault.rows[first:after], lambda row: fault.explain(first + row))

        columns = {name: cells._replace(values=cells.values[first:after]) for name, cells in self.columns.items()}
        faults = [moved(fault) for fault in self.faults if fault.rows[first:after].any()]
        return self._replace(columns=columns, rows=after - first, faults=faults)


class Frame(NamedTuple):
    """A table in memory, or some dict rows."""

    names: list[str]
    rows: int
    read: Callable[[Wanted, slice], Raw]
    """Returns some columns of some rows."""
    index_names: tuple[str, ...] = ()
    """The columns that are a row index."""
    nested_bytes: int = 0
    """About what its sparse columns or its dicts take, as far as that is cheap to tell."""
    first_row: int | None = None
    """For dict rows, how many have come before these."""


@dataclass(frozen=True)
class Piece:
    """Neighbouring rows of one file. `read` does the heavy work, on any thread."""

    start: Cursor
    end: Cursor
    size: Callable[[], int]
    """The bytes that it takes in memory. To find that out, it may have to be read."""
    span: tuple[float, float] | None
    """The share of the file that lies before its start, and before its end."""
    read: Callable[[], Raw]
    place: Callable[[int], str]
    most_rows: int
    """It has no more rows than this, which is known without reading it."""
    bulk: float = math.inf
    """Its size with all columns, read or not, in full pieces of text. A small one is gathered with its neighbours."""
    rows_before: Callable[[], int] | None = None
    """The number of the file's rows before `start`, in a format where that can be known from any place."""
    groups: Sequence[int] = ()
    """If it spans several of the file's numbered blocks, the rows of each."""
    lull: bool = False
    """A pipe has nothing more for now, so a look at the data ends here."""


class Reader(ABC):
    """One file or table. Between calls it holds nothing open."""

    name: str
    names: Sequence[str]
    unlisted: tuple[str, ...] = ()
    """Further columns, which are read only if they are asked for."""
    weight: str | None = None
    offset: str | None = None
    """The columns that the format means as the rows' weights and offsets."""
    any_offset: str | None = None
    """The column of offsets, even where none has been seen. It is 0 in a row that gives none."""
    maps: tuple[str, ...] | None = None
    """In a format that can read an inner object as a map or as columns, the objects that it has found to be maps."""
    pandas = PandasMetadata()
    open_ended = False
    """It may hold columns that `names` does not list, and can be asked for any."""
    sparse = False
    """Any column that it does not list is a sparse one without entries, unless some turn up."""
    cheap = False
    """Reading it again costs little."""

    @property
    def footprint(self) -> int:
        """About the bytes that it takes to keep it."""
        return 4000 + 250 * len(self.names)

    @abstractmethod
    def pieces(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Piece]:
        """The pieces from `start` to `stop` or the end. The last one ends where the next file starts."""

    @abstractmethod
    def run(self, wanted: Wanted, file: int, share: float) -> Piece | None:
        """A short piece as near to `share` of the way through as is cheap to reach, if there are rows."""

    def limited(self, rows: int) -> "Reader":
        """Return a reader whose pieces have at most so many rows, if that saves memory. Longer ones are split later."""
        return self

    def cuts(self, file: int, size: int) -> list[Cursor]:
        """Starts of pieces, about `size` stored bytes apart, at which reading can begin at once."""
        return []

    def ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """The least and greatest value of those number columns for which the file records them."""
        return {}


def rows_in(size: int, row_bytes: float, most: int) -> int:
    """How many rows fit into `size` bytes."""
    return max(1, min(most, int(size / max(row_bytes, 1))))


def rows_decoded_in(size: int, columns: Sequence[Column]) -> int:
    """Return how many rows fit into `size` bytes once they are decoded. A missing value takes as much as any other."""
    return rows_in(size, 8 * sum(column.size for column in columns), size)


def even_size(rows: int, most: int) -> int:
    """The size that cuts these rows into the fewest pieces of at most `most`, all about equal."""
    return -(-rows // -(-rows // most)) if rows else 1
