"""The reader of Arrow IPC files and streams, which include Feather.

Small record batches are joined into one chunk, and large ones are sliced. A cursor holds a record batch's number and a
row in it. A file can seek to any record batch, but a stream must be read up to there.
"""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.data.chunk import Chunk, Cursor, RawTable, Wanted
from streamgd.data.files.errors import reading
from streamgd.data.files.file import StoredFile
from streamgd.data.names import check_width
from streamgd.data.options import ReadOptions
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.data.reader import Reader
from streamgd.data.sizes import BLOCK_ROWS, even_size, rows_in
from streamgd.values import arrow, sparse
from streamgd.values.stored import StoredColumn

_MAX_JOINED = 256  # the small record batches in one chunk, each of which Python must touch
_LIST_VALUES = 64
"""A guess at the length of a list whose type does not give it."""
_MARGIN = 4096  # bytes, for padding and the marks at the end of a file


class _BatchSlice(NamedTuple):
    """Rows of one record batch."""

    number: int
    """The record batch's number in the file."""
    row: int
    """The first of these rows in it."""
    batch: pa.RecordBatch
    span: tuple[float, float]
    """The shares of the file that lie before the first row and after the last."""
    earlier_rows: int | None
    """The rows of the earlier record batches, unless these were passed over by seeking."""


def _is_concatenated(stream: Any, schema: pa.Schema) -> bool:
    """Return whether files were joined by `cat`. The last one's footer may then fit the rows of the first.

    A last file that long would start about as far before its footer as those rows end after the start.
    """
    size = stream.seek(0, os.SEEK_END)
    stream.seek(size - 10)
    footer = int.from_bytes(stream.read(4), "little")  # its length
    # Through Python, reading moves the position, which then tells where the last column of the last batch ends.
    stored = [position for position, type in enumerate(schema.types) if type != pa.null()]
    options = pa.ipc.IpcReadOptions(included_fields=stored[-1:], use_threads=False)
    reader = pa.ipc.open_file(pa.PythonFile(stream, "r"), options=options)
    if not reader.num_record_batches:
        return False
    reader.get_batch(reader.num_record_batches - 1)
    stream.seek(max(0, size - footer - stream.tell() - _MARGIN))
    return b"ARROW1ARROW1" in stream.read(2 * _MARGIN)


@lru_cache(maxsize=64)
def _rows_before_batches(file: StoredFile) -> list[int]:
    """Return the rows before each record batch. It takes a pass over one column, which a worker makes only once."""
    with reading(file.name), file.open() as stream:
        reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=[0], use_threads=False))
        return [0, *accumulate(len(reader.get_batch(number)) for number in range(reader.num_record_batches))]


class IpcReader(Reader):
    """Reads an Arrow file or stream, one record batch at a time."""

    def __init__(self, file: StoredFile, options: ReadOptions, expected: Sequence[str]) -> None:
        self._file = file
        self.name = file.name
        self.cheap = file.filesystem is None
        if file.peek(4) == b"FEA1":
            raise DataError(f"{self.name} is in Feather's first format, from before 2020. Save it again.")
        self._batch_count: int | None = None
        """Only the file format counts its record batches, and lets a reader seek to one."""
        self._batches_per_chunk = _MAX_JOINED
        self._use_threads = options.threads is None
        """Arrow decompresses on all its threads or on none."""
        with reading(self.name):
            seekable = file.peek(6) == b"ARROW1"
            if seekable:
                file.allow_seeking()
            with file.open() as stream:
                reader = pa.ipc.open_file(stream) if seekable else pa.ipc.open_stream(stream)
                if seekable and _is_concatenated(stream, reader.schema):
                    raise DataError(f"{self.name} is several Arrow files joined together. Give them apart.")
            self.names = reader.schema.names
        if any(map(sparse.fits, reader.schema.types)):
            options = options.for_sparse_columns()
        if seekable:
            self._batch_count = reader.num_record_batches
            batch_bytes = (file.size or 0) / (self._batch_count or 1)
            self._batches_per_chunk = rows_in(options.block_bytes, batch_bytes, _MAX_JOINED)
        check_width(self.name, len(self.names))
        self.pandas = PandasMetadata.of(reader.schema)
        row_bytes = 8 * sum(map(_values_per_row, reader.schema.types))
        self._block_rows = rows_in(options.decoded_bytes, row_bytes, BLOCK_ROWS)

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        held: list[_BatchSlice] = []
        rows, step = 0, self._batches_per_chunk
        for part in self._slices(wanted, start):
            # Small batches are never joined across a multiple of `step`, so reading can begin at any of those.
            crosses_multiple = held and part.number // step > held[0].number // step
            if crosses_multiple or rows + len(part.batch) > self._block_rows:
                end = Cursor(start.file, part.number, part.row)
                yield self._chunk(wanted, held, start, end)
                if stop is not None and end >= stop:
                    return
                start = end
                held = []
                rows = 0
            held.append(part)
            rows += len(part.batch)
        if held:
            yield self._chunk(wanted, held, start, Cursor(start.file + 1))

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        if not self._batch_count:
            return next(self.chunks(wanted, Cursor(file)), None)
        target = min(int(share * self._batch_count), self._batch_count - 1)
        number = target - target % self._batches_per_chunk
        chunks = self.chunks(wanted, Cursor(file, number))
        return next((chunk for chunk in chunks if chunk.span is None or chunk.span[1] >= share), None)

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        batches = self._batch_count or 0
        chunks_apart = round(size * batches / (self._file.size or 1) / self._batches_per_chunk)
        step = self._batches_per_chunk * max(1, chunks_apart)
        return [Cursor(file, number) for number in range(step, batches, step)]

    def _slices(self, wanted: Wanted, start: Cursor) -> Iterator[_BatchSlice]:
        """Yield the wanted columns of the record batches from a cursor on, in slices that each fit a block."""
        positions = {name: position for position, name in enumerate(self.names)}
        # To pyarrow, no fields mean all fields.
        options = pa.ipc.IpcReadOptions(
            included_fields=[positions[name] for name in wanted] or [0], use_threads=self._use_threads
        )
        read = self._stream_batches if self._batch_count is None else self._file_batches
        with reading(self.name), self._file.open() as stream:
            for number, _, batch, (low, high), earlier_rows in read(stream, options, start.chunk):
                batch.validate(full=True)  # pyarrow trusts a batch's offsets, and damaged ones would crash it
                rows = len(batch)
                size = even_size(rows, self._block_rows)
                for row in range(start.offset if number == start.chunk else 0, rows, size):
                    after = high if row + size >= rows else low + (high - low) * (row + size) / rows
                    span = low + (high - low) * row / rows, after
                    yield _BatchSlice(number, row, batch.slice(row, size), span, earlier_rows)

    def _file_batches(self, stream: Any, options: Any, first: int) -> Iterator[_BatchSlice]:
        """Yield the whole record batches of a file, from number `first` on."""
        reader = pa.ipc.open_file(stream, options=options)
        batches = reader.num_record_batches
        earlier_rows = 0
        for number in range(first, batches):
            batch = reader.get_batch(number)
            span = number / batches, (number + 1) / batches
            yield _BatchSlice(number, 0, batch, span, None if first else earlier_rows)
            earlier_rows += len(batch)

    def _stream_batches(self, stream: Any, options: Any, first: int) -> Iterator[_BatchSlice]:
        """Yield the whole record batches of a stream, from number `first` on. The earlier ones are read and dropped."""
        reader = pa.ipc.open_stream(stream, options=options)
        size, position, earlier_rows = self._file.size or 1, stream.tell(), 0
        for number, batch in enumerate(reader):
            if number >= first:
                yield _BatchSlice(number, 0, batch, (position / size, stream.tell() / size), earlier_rows)
            position = stream.tell()
            earlier_rows += len(batch)
        if stream.read(1):  # pyarrow says nothing of what follows the end marker
            raise DataError(f"{self.name} goes on after the end of its Arrow stream. Give each stream as a file.")

    def _chunk(self, wanted: Wanted, slices: list[_BatchSlice], start: Cursor, end: Cursor) -> Chunk:
        """Return neighbouring slices as one chunk, which joins them when it is read."""
        number, first, _, _, earlier_rows = slices[0]
        rows = sum(len(part.batch) for part in slices)
        size = sum(part.batch.nbytes for part in slices)

        def read() -> RawTable:
            with reading(self.name):
                columns = {}
                for name in wanted:
                    values = arrow.concatenate([part.batch[name] for part in slices])
                    columns[name] = StoredColumn(self.pandas.restored(name, values))
                return RawTable(columns, rows)

        def rows_before() -> int:
            return first + (_rows_before_batches(self._file)[number] if earlier_rows is None else earlier_rows)

        return Chunk(
            start,
            end,
            size=lambda: size,
            span=(slices[0].span[0], slices[-1].span[1]) if self._file.size else None,
            read=read,
            place=lambda row: f"{self.name}, row {rows_before() + row + 1}",
            max_rows=rows,
            relative_size=4 * rows / self._block_rows,
            rows_before=rows_before,
        )


def _values_per_row(type: pa.DataType) -> int:
    """Return about how many values a column of this type has in a row."""
    return getattr(type, "list_size", _LIST_VALUES if pa.types.is_nested(type) else 1)
