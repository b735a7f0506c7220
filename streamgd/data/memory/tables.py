"""Reads tables in memory: `conform` converts one at once, and `TablesInMemory` makes them the files of a source.

Both take a table of any library, through `frames.py`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column
from streamgd.data.chunk import Chunk, Cursor, RawTable, Wanted
from streamgd.data.decoder import Decoder
from streamgd.data.memory.frames import Frame, as_frame, as_stored_column
from streamgd.data.names import ColumnNames, check_width
from streamgd.data.options import ReadOptions
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.data.reader import Reader
from streamgd.data.sizes import BLOCK_ROWS, SAMPLE_CHUNK_BYTES, SAMPLE_CHUNK_ROWS, even_size, rows_in
from streamgd.data.source_file import SourceFile
from streamgd.data.source_files import SourceFiles
from streamgd.values import arrow
from streamgd.values.infer import infer, with_date_order
from streamgd.values.stored import StoredColumn

_FLOAT_ID = pa.float64().id
_DEFAULT_OPTIONS = ReadOptions()


def conform(
    table: Any, columns: Sequence[Column] | None = None, options: ReadOptions | None = None
) -> tuple[list[Column], pa.RecordBatch]:
    """Return a table of any library in the canonical types of `columns`, and the columns as they have been read.

    Without `columns`, it has all its own but a row index, each of the kind that its values suggest.
    """
    options, frame = options or _DEFAULT_OPTIONS, as_frame(table)
    if columns is None:
        stored = _read(frame, [name for name in frame.names if name not in frame.index_names])
    else:
        stored = _read(frame, [column.name for column in columns])
    if columns is None:
        columns = [_infer(name, own, options) for name, own in stored.items()]
    columns, arrays = _decode(columns, RawTable(stored, frame.rows), options)
    return columns, arrow.batch(arrays, [column.name for column in columns], frame.rows)


def conform_column(values: Any, name: str, column: Column | None, options: ReadOptions) -> tuple[Column, pa.Array]:
    """Do the same for one column, such as a target, that is given as a sequence."""
    stored = as_stored_column(values)
    [column], [array] = _decode(
        [column or _infer(name, stored, options)], RawTable({name: stored}, len(stored.values)), options
    )
    return column, array


def _read(frame: Frame, names: list[str]) -> Mapping[str, StoredColumn]:
    """Return these columns of a frame, whose own names may differ from them in letter case or spacing."""
    present = set(frame.names)
    if len(present) == len(frame.names) and present.issuperset(names):
        return frame.read(dict.fromkeys(names), slice(None)).columns
    own = list(map(ColumnNames("the table", frame.names).resolve, names))
    stored = frame.read(dict.fromkeys(own), slice(None)).columns
    return {name: stored[found] for name, found in zip(names, own, strict=True)}


def _are_numbers(stored: StoredColumn, options: ReadOptions) -> bool:
    """Return whether these are floats that are a column of numbers as they lie, with no need of a parser."""
    return bool(stored.values.type.id == _FLOAT_ID and not stored.written and not options.missing)


def _infer(name: str, stored: StoredColumn, options: ReadOptions) -> Column:
    """Return the column that these values suggest. One without any value is taken for numbers."""
    if _are_numbers(stored, options):
        return Column(name, "number")
    return infer(name, [stored], options.date_format, options.missing) or Column(name, "number")


def _decode(columns: Sequence[Column], raw: RawTable, options: ReadOptions) -> tuple[list[Column], list[pa.Array]]:
    """Return the columns, with any order of day and month settled, and their values in the canonical types."""
    columns, arrays, unready = list(columns), [], []
    for position, column in enumerate(columns):
        stored = raw.columns[column.name]
        arrays.append(stored.values)
        if column.kind == "time":
            columns[position] = with_date_order(column, options.date_format, options.missing, [stored.values])
        if column.kind != "number" or not _are_numbers(stored, options):
            unready.append(position)
    if not unready:
        return columns, arrays
    try:
        decoded = Decoder([columns[position] for position in unready], options).decode(raw).table
    except RowError as error:
        raise DataError(f"the table, row {error.row + 1}: {error.message}") from None
    except pa.ArrowException as error:
        raise DataError(f"The table cannot be decoded: {error}") from None
    for position, values in zip(unready, decoded.columns, strict=True):
        arrays[position] = values
    return columns, arrays


class TableReader(Reader):
    """Cuts a frame into chunks, as the reader of a format does with a file."""

    def __init__(self, name: str, frame: Frame, options: ReadOptions) -> None:
        check_width(name, len(frame.names))
        self.name, self.names, self.frame = name, frame.names, frame
        self.cheap = frame.first_row is None
        self.pandas = PandasMetadata(frame.index_names)
        options = options.for_sparse_columns() if frame.nested_bytes else options
        self.block_rows = rows_in(4 * options.block_bytes, self.row_bytes(frame.names), BLOCK_ROWS)

    def row_bytes(self, names: Collection[str]) -> float:
        """Return about the memory that a row of these columns takes."""
        return 8 * len(names) + self.frame.nested_bytes / max(1, self.frame.rows)

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        for row in range(start.offset, self.frame.rows, self.block_rows):
            start = Cursor(start.file, row // self.block_rows, row)
            if stop is not None and start >= stop:
                return
            yield self._chunk(wanted, start, self.block_rows)

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        rows = self.frame.rows
        if not rows:
            return None
        size = even_size(rows, rows_in(SAMPLE_CHUNK_BYTES, self.row_bytes(wanted), SAMPLE_CHUNK_ROWS))
        return self._chunk(wanted, Cursor(file, 0, min(int(share * rows), rows - 1) // size * size), size)

    def _chunk(self, wanted: Wanted, start: Cursor, size: int) -> Chunk:
        """Return the chunk of up to `size` rows that begins at `start`."""
        rows, first = self.frame.rows, start.offset
        after = min(first + size, rows)
        raw = self.frame.read(wanted, slice(first, after))
        return Chunk(
            start,
            Cursor(start.file + 1) if after == rows else Cursor(start.file, start.chunk + 1, after),
            lambda: int(self.row_bytes(wanted) * raw.rows),
            (first / rows, after / rows),
            lambda: raw,
            lambda row: f"{self.name}, row {(self.frame.first_row or 0) + first + row + 1}",
            raw.rows,
            rows_before=lambda: first,
        )


class TablesInMemory(SourceFiles):
    """A list of tables, or an iterator of them. Those that an iterator gives before the last pass wait for it."""

    def __init__(self, tables: Iterable[Any], options: ReadOptions, name: str | None = None) -> None:
        """Take the tables. Messages call them by `name`, or without one by their numbers."""
        self._readers = (TableReader(name or f"table {n}", as_frame(one), options) for n, one in enumerate(tables, 1))
        self._waiting: dict[int, SourceFile] = {}
        self._keeps_tables = True
        if isinstance(tables, list | tuple):
            readers = list(self._readers)
            self._waiting = dict(enumerate(map(SourceFile, readers)))
            self.sizes = [int(reader.row_bytes(reader.names) * reader.frame.rows) for reader in readers]
        self._drawn = len(self._waiting)

    def get(self, index: int) -> SourceFile | None:
        if index == self._drawn:
            if (reader := next(self._readers, None)) is None:
                return None
            if self._keeps_tables and reader.frame.first_row is None:  # convert it before the next can overwrite it
                reader.frame.read(dict.fromkeys(reader.names), slice(None))
            self._waiting[index] = SourceFile(reader, strict=True)
            self._drawn += 1
        if index not in self._waiting:
            raise DataError("An iterator cannot be read twice.")
        return self._waiting[index] if self._keeps_tables or self.sizes else self._waiting.pop(index)

    def scan(self) -> Iterable[SourceFile]:
        return self._waiting.values() if self.sizes else [self[0]]

    def start_last_pass(self) -> None:
        self._keeps_tables = False
