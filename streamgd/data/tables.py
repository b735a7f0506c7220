"""Tables in memory, and iterables of them, as the parts of a source."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from streamgd.data.block import Decoder
from streamgd.data.frames import Frame, as_frame
from streamgd.data.headers import Headers
from streamgd.data.names import Names, check_width
from streamgd.data.options import ReadOptions
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.data.parts import Part, Parts
from streamgd.data.reader import BLOCK_ROWS, RUN_BYTES, RUN_ROWS, Cursor, Piece, Raw, Reader, Wanted, even_size, rows_in
from streamgd.errors import DataError, RowError
from streamgd.schema import Column
from streamgd.values.cells import Cells
from streamgd.values.infer import infer, with_date_order


def conform(
    table: Any, columns: Sequence[Column] | None = None, options: ReadOptions | None = None
) -> tuple[list[Column], pa.RecordBatch]:
    """One table in the canonical types of these columns, or of all its own."""
    options = options or ReadOptions()
    frame = as_frame(table)
    if columns is None:
        names = [name for name in frame.names if name not in frame.index_names]
    else:
        names = [column.name for column in columns]
    positions = {name: position for position, name in enumerate(frame.names)}
    own = names
    if len(positions) < len(frame.names) or not positions.keys() >= set(names):
        own = list(map(Names("the table", frame.names).resolve, names))
    cells = {name: frame.column(positions[found]) for name, found in zip(names, own, strict=True)}
    if columns is None:
        columns = [
            infer(name, [cells[name]], options.date_format, options.missing) or Column(name, "number") for name in names
        ]
    columns = [
        with_date_order(column, options.date_format, options.missing, [cells[column.name].values])
        if column.kind == "time"
        else column
        for column in columns
    ]
    try:
        return columns, Decoder(columns, options).decode(Raw(cells, frame.rows)).table
    except RowError as error:
        raise DataError(f"the table, row {error.row + 1}: {error.message}") from None
    except pa.ArrowException as error:
        raise DataError(f"The table cannot be decoded: {error}") from None


class TableReader(Reader):
    cheap = True

    def __init__(self, name: str, frame: Frame, options: ReadOptions) -> None:
        check_width(name, len(frame.names))
        self.name, self.names, self.frame = name, frame.names, frame
        self.pandas = PandasMetadata(frame.index_names)
        options = options.for_sparse_columns() if frame.sparse_bytes else options
        self.block_rows = rows_in(4 * options.block_bytes, frame.row_bytes, BLOCK_ROWS)
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._converted: dict[str, Cells] = {}

    def convert(self, names: Iterable[str]) -> dict[str, Cells]:
        for name in names:
            if name not in self._converted:
                self._converted[name] = self.frame.column(self._positions[name])
        return self._converted

    def pieces(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Piece]:
        for row in range(start.offset, self.frame.rows, self.block_rows):
            start = Cursor(start.file, row // self.block_rows, row)
            if stop is not None and start >= stop:
                return
            yield self._piece(wanted, start, self.block_rows)

    def run(self, wanted: Wanted, file: int, share: float) -> Piece | None:
        rows = self.frame.rows
        if not rows:
            return None
        size = even_size(rows, rows_in(RUN_BYTES, self._row_bytes(wanted), RUN_ROWS))
        return self._piece(wanted, Cursor(file, 0, min(int(share * rows), rows - 1) // size * size), size)

    def _row_bytes(self, wanted: Wanted) -> float:
        return self.frame.row_bytes - 8 * (len(self.names) - len(wanted))

    def _piece(self, wanted: Wanted, start: Cursor, size: int) -> Piece:
        rows, first = self.frame.rows, start.offset
        after = min(first + size, rows)
        whole = self.convert(wanted)
        raw = Raw({n: whole[n]._replace(values=whole[n].values[first:after]) for n in wanted}, after - first)
        return Piece(
            start,
            Cursor(start.file + 1) if after == rows else Cursor(start.file, start.block + 1, after),
            lambda: int(self._row_bytes(wanted) * raw.rows),
            (first / rows, after / rows),
            lambda: raw,
            lambda row: f"{self.name}, row {first + row + 1}",
            raw.rows,
            rows_before=lambda: first,
        )


class TableParts(Parts):
    """Tables that are all at hand."""

    def __init__(self, tables: Sequence[Any], options: ReadOptions) -> None:
        frames = [as_frame(table) for table in tables]
        names = ["the table"] if len(frames) == 1 else [f"table {n + 1}" for n in range(len(frames))]
        self._parts = [Part(TableReader(n, f, options)) for n, f in zip(names, frames, strict=True)]
        self.sizes = [int(frame.row_bytes * frame.rows) for frame in frames]

    def scan(self, owner: str) -> Headers:
        headers = Headers(owner, (part.header for part in self._parts))
        headers.check_related([part.reader.name for part in self._parts])
        return headers

    def get(self, index: int) -> Part | None:
        return self._parts[index] if index < len(self._parts) else None


class StreamedParts(Parts):
    """Tables that pass once. Those that are looked at before the last pass wait for it."""

    def __init__(self, tables: Iterable[Any], options: ReadOptions) -> None:
        self._tables, self._options = iter(tables), options
        self._waiting: dict[int, Part] = {}
        self._pulled, self._remember = 0, True
        self._first = self[0]

    def get(self, index: int) -> Part | None:
        if index == self._pulled:
            try:
                table = next(self._tables)
            except StopIteration:
                return None
            reader = TableReader(f"table {index + 1}", as_frame(table), self._options)
            if self._remember:
                reader.convert(reader.names)  # before the next table can overwrite this one
            self._waiting[index] = Part(reader, strict=True)
            self._pulled += 1
        if index not in self._waiting:
            raise DataError("An iterator of tables cannot be read twice.")
        return self._waiting[index] if self._remember else self._waiting.pop(index)

    def scan(self, owner: str) -> Headers:
        return Headers(owner, [self._first.header])

    def some(self) -> list[Part]:
        return [self._first]

    def last_pass(self) -> None:
        self._remember = False
