"""Arrow IPC files and streams, which include Feather. A cursor holds a record batch's number and a row in it."""

import os
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from streamgd.data.names import check_width
from streamgd.data.options import ReadOptions
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.data.reader import BLOCK_ROWS, Cursor, Piece, Raw, Reader, Wanted, even_size, rows_in
from streamgd.data.storage import File, reading
from streamgd.errors import DataError
from streamgd.values import arrow, sparse
from streamgd.values.cells import Cells

MOST_JOINED = 256
"""How many small record batches may make one piece."""
LIST_VALUES = 64
"""A guess at the length of a list whose type does not give it."""


class Slice(NamedTuple):
    """Rows of one record batch."""

    number: int
    row: int
    batch: pa.RecordBatch
    span: tuple[float, float]


def _is_joined(stream: Any) -> bool:
    """By `cat`. The last file's footer then fits the first file's rows, if the two are laid out alike."""

    def numbers(layout: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{layout}", footer, at)

    size = stream.seek(0, os.SEEK_END)
    stream.seek(size - 10)
    length = int.from_bytes(stream.read(4), "little")
    stream.seek(size - 10 - length)
    footer = stream.read(length)
    # The footer is a flatbuffer, which pyarrow has verified. Its fourth field says where each record batch lies.
    [table] = numbers("I", 0)
    fields = table - numbers("i", table)[0]
    if numbers("H", fields)[0] < 12 or not (field := numbers("H", fields + 10)[0]):
        return False
    blocks = table + field + numbers("I", table + field)[0]
    end = max((sum(numbers("qi4xq", blocks + 4 + 24 * n)) for n in range(numbers("I", blocks)[0])), default=size)
    stream.seek(min(size, end + length))
    return b"ARROW1ARROW1" in stream.read(64)


class IpcReader(Reader):
    def __init__(self, file: File, options: ReadOptions, expected: Sequence[str]) -> None:
        self.file = file
        self.name = file.name
        self.cheap = file.filesystem is None
        if file.peek(4) == b"FEA1":
            raise DataError(f"{self.name} is in Feather's first format, from before 2020. Save it again.")
        self.batches: int | None = None
        """Only the file format counts them, and lets a reader seek to one."""
        self.joined = MOST_JOINED
        self.threaded = options.threads is None
        """Arrow decompresses on all its threads or on none."""
        with reading(self.name):
            if seekable := file.peek(6) == b"ARROW1":
                file.allow_seeking()
            with file.open() as stream:
                reader = pa.ipc.open_file(stream) if seekable else pa.ipc.open_stream(stream)
                if seekable and _is_joined(stream):
                    raise DataError(f"{self.name} is several Arrow files joined together. Give them apart.")
            self.names = reader.schema.names
        if any(map(sparse.fits, reader.schema.types)):
            options = options.for_sparse_columns()
        if seekable:
            self.batches = reader.num_record_batches
            self.joined = rows_in(options.block_bytes, (file.size or 0) / (self.batches or 1), MOST_JOINED)
        check_width(self.name, len(self.names))
        self.pandas = PandasMetadata.of(reader.schema)
        self.block_rows = rows_in(4 * options.block_bytes, 8 * sum(map(_values, reader.schema.types)), BLOCK_ROWS)

    def pieces(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Piece]:
        held: list[Slice] = []
        rows = 0
        # Rows are counted as they pass, since a pipe cannot be read again to find one's number.
        before = 0 if start == Cursor(start.file) else None
        for more in self._slices(wanted, start):
            # Small batches are never joined across a multiple of `joined`, so reading can begin at any of those.
            parted = held and more.number // self.joined > held[0].number // self.joined
            if parted or rows + len(more.batch) > self.block_rows:
                end = Cursor(start.file, more.number, more.row)
                yield self._piece(wanted, held, start, end, before)
                if stop is not None and end >= stop:
                    return
                before = None if before is None else before + rows
                start = end
                held = []
                rows = 0
            held.append(more)
            rows += len(more.batch)
        if held:
            yield self._piece(wanted, held, start, Cursor(start.file + 1), before)

    def run(self, wanted: Wanted, file: int, share: float) -> Piece | None:
        if not self.batches:
            return next(self.pieces(wanted, Cursor(file)), None)
        number = min(int(share * self.batches), self.batches - 1) // self.joined * self.joined
        pieces = self.pieces(wanted, Cursor(file, number))
        return next((piece for piece in pieces if piece.span is None or piece.span[1] >= share), None)

    def cuts(self, file: int, size: int) -> list[Cursor]:
        batches = self.batches or 0
        step = self.joined * max(1, round(size * batches / (self.file.size or 1) / self.joined))
        return [Cursor(file, number) for number in range(step, batches, step)]

    def _slices(self, wanted: Wanted, start: Cursor) -> Iterator[Slice]:
        positions = {name: position for position, name in enumerate(self.names)}
        # To pyarrow, no fields mean all fields.
        options = pa.ipc.IpcReadOptions(
            included_fields=[positions[name] for name in wanted] or [0], use_threads=self.threaded
        )
        read = self._stream_batches if self.batches is None else self._file_batches
        with reading(self.name), self.file.open() as stream:
            for number, _, batch, (low, high) in read(stream, options, start.block):
                batch.validate(full=True)  # pyarrow trusts a batch's offsets, and damaged ones would crash it
                rows = len(batch)
                size = even_size(rows, self.block_rows)
                for row in range(start.offset if number == start.block else 0, rows, size):
                    after = high if row + size >= rows else low + (high - low) * (row + size) / rows
                    span = low + (high - low) * row / rows, after
                    yield Slice(number, row, batch.slice(row, size), span)

    def _file_batches(self, stream: Any, options: Any, first: int) -> Iterator[Slice]:
        reader = pa.ipc.open_file(stream, options=options)
        batches = reader.num_record_batches
        for number in range(first, batches):
            yield Slice(number, 0, reader.get_batch(number), (number / batches, (number + 1) / batches))

    def _stream_batches(self, stream: Any, options: Any, first: int) -> Iterator[Slice]:
        reader = pa.ipc.open_stream(stream, options=options)
        size = self.file.size or 1
        for number in count():
            position = stream.tell()
            if (batch := next(reader, None)) is None:
                break
            if number >= first:
                yield Slice(number, 0, batch, (position / size, stream.tell() / size))
        # pyarrow says nothing of a stream that is cut between two batches, or of what follows its end.
        if stream.tell() == position:
            raise EOFError("it has no end-of-stream marker")
        if stream.read(1):
            raise DataError(f"{self.name} goes on after the end of its Arrow stream. Give each stream as a file.")

    def _piece(self, wanted: Wanted, slices: list[Slice], start: Cursor, end: Cursor, before: int | None) -> Piece:
        def read() -> Raw:
            with reading(self.name):
                joined = {name: arrow.joined([one.batch[name] for one in slices]) for name in wanted}
                columns = {name: Cells(self.pandas.restored(name, values)) for name, values in joined.items()}
            return Raw(columns, sum(len(one.batch) for one in slices))

        span = (slices[0].span[0], slices[-1].span[1]) if self.file.size else None
        size = sum(one.batch.nbytes for one in slices)
        rows = sum(len(one.batch) for one in slices)
        return Piece(
            start, end, lambda: size, span, read, partial(self._place, start, before), rows, 4 * rows / self.block_rows
        )

    def _place(self, start: Cursor, before: int | None, row: int) -> str:
        if before is None:
            earlier = takewhile(lambda one: (one.number, one.row) < start[1:3], self._slices({}, Cursor()))
            before = sum(len(one.batch) for one in earlier)
        return f"{self.name}, row {before + row + 1}"


def _values(type: pa.DataType) -> int:
    return getattr(type, "list_size", LIST_VALUES if pa.types.is_nested(type) else 1)
