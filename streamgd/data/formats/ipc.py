"""Arrow IPC files and streams, which include Feather. A cursor holds a record batch's number and a row in it."""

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

MOST_JOINED = 256
"""How many small record batches may make one chunk."""
LIST_VALUES = 64
"""A guess at the length of a list whose type does not give it."""
_MARGIN = 4096  # bytes, for padding and the marks at the end of a file


class BatchSlice(NamedTuple):
    """Rows of one record batch."""

    number: int
    row: int
    batch: pa.RecordBatch
    span: tuple[float, float]
    passed: int | None
    """The rows of the earlier record batches, unless these were passed over by seeking."""


def _is_joined(stream: Any, schema: pa.Schema) -> bool:
    """Tell whether files were joined by `cat`. The last one's footer may then fit the rows of the first.

    A last file that long would start about as far before its footer as those rows end after the start.
    """
    size = stream.seek(0, os.SEEK_END)
    stream.seek(size - 10)
    footer = int.from_bytes(stream.read(4), "little")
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
def _first_rows(file: StoredFile) -> list[int]:
    """Return the rows before each record batch. It takes a pass over one column, which a worker makes only once."""
    with reading(file.name), file.open() as stream:
        reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=[0], use_threads=False))
        return [0, *accumulate(len(reader.get_batch(number)) for number in range(reader.num_record_batches))]


class IpcReader(Reader):
    def __init__(self, file: StoredFile, options: ReadOptions, expected: Sequence[str]) -> None:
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
                if seekable and _is_joined(stream, reader.schema):
                    raise DataError(f"{self.name} is several Arrow files joined together. Give them apart.")
            self.names = reader.schema.names
        if any(map(sparse.fits, reader.schema.types)):
            options = options.for_sparse_columns()
        if seekable:
            self.batches = reader.num_record_batches
            self.joined = rows_in(options.block_bytes, (file.size or 0) / (self.batches or 1), MOST_JOINED)
        check_width(self.name, len(self.names))
        self.pandas = PandasMetadata.of(reader.schema)
        self.block_rows = rows_in(options.decoded_bytes, 8 * sum(map(_values, reader.schema.types)), BLOCK_ROWS)

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        held: list[BatchSlice] = []
        rows = 0
        for more in self._slices(wanted, start):
            # Small batches are never joined across a multiple of `joined`, so reading can begin at any of those.
            parted = held and more.number // self.joined > held[0].number // self.joined
            if parted or rows + len(more.batch) > self.block_rows:
                end = Cursor(start.file, more.number, more.row)
                yield self._chunk(wanted, held, start, end)
                if stop is not None and end >= stop:
                    return
                start = end
                held = []
                rows = 0
            held.append(more)
            rows += len(more.batch)
        if held:
            yield self._chunk(wanted, held, start, Cursor(start.file + 1))

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        if not self.batches:
            return next(self.chunks(wanted, Cursor(file)), None)
        number = min(int(share * self.batches), self.batches - 1) // self.joined * self.joined
        chunks = self.chunks(wanted, Cursor(file, number))
        return next((chunk for chunk in chunks if chunk.span is None or chunk.span[1] >= share), None)

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        batches = self.batches or 0
        step = self.joined * max(1, round(size * batches / (self.file.size or 1) / self.joined))
        return [Cursor(file, number) for number in range(step, batches, step)]

    def _slices(self, wanted: Wanted, start: Cursor) -> Iterator[BatchSlice]:
        positions = {name: position for position, name in enumerate(self.names)}
        # To pyarrow, no fields mean all fields.
        options = pa.ipc.IpcReadOptions(
            included_fields=[positions[name] for name in wanted] or [0], use_threads=self.threaded
        )
        read = self._stream_batches if self.batches is None else self._file_batches
        with reading(self.name), self.file.open() as stream:
            for number, _, batch, (low, high), passed in read(stream, options, start.chunk):
                batch.validate(full=True)  # pyarrow trusts a batch's offsets, and damaged ones would crash it
                rows = len(batch)
                size = even_size(rows, self.block_rows)
                for row in range(start.offset if number == start.chunk else 0, rows, size):
                    after = high if row + size >= rows else low + (high - low) * (row + size) / rows
                    span = low + (high - low) * row / rows, after
                    yield BatchSlice(number, row, batch.slice(row, size), span, passed)

    def _file_batches(self, stream: Any, options: Any, first: int) -> Iterator[BatchSlice]:
        reader = pa.ipc.open_file(stream, options=options)
        batches = reader.num_record_batches
        passed = 0
        for number in range(first, batches):
            batch = reader.get_batch(number)
            yield BatchSlice(number, 0, batch, (number / batches, (number + 1) / batches), None if first else passed)
            passed += len(batch)

    def _stream_batches(self, stream: Any, options: Any, first: int) -> Iterator[BatchSlice]:
        reader = pa.ipc.open_stream(stream, options=options)
        size, position, passed = self.file.size or 1, stream.tell(), 0
        for number, batch in enumerate(reader):
            if number >= first:
                yield BatchSlice(number, 0, batch, (position / size, stream.tell() / size), passed)
            position = stream.tell()
            passed += len(batch)
        if stream.read(1):  # pyarrow says nothing of what follows the end marker
            raise DataError(f"{self.name} goes on after the end of its Arrow stream. Give each stream as a file.")

    def _chunk(self, wanted: Wanted, slices: list[BatchSlice], start: Cursor, end: Cursor) -> Chunk:
        number, first, _, _, passed = slices[0]
        rows = sum(len(one.batch) for one in slices)
        size = sum(one.batch.nbytes for one in slices)

        def read() -> RawTable:
            with reading(self.name):
                joined = {name: arrow.concatenate([one.batch[name] for one in slices]) for name in wanted}
                return RawTable(
                    {name: StoredColumn(self.pandas.restored(name, values)) for name, values in joined.items()}, rows
                )

        def rows_before() -> int:
            return first + (_first_rows(self.file)[number] if passed is None else passed)

        return Chunk(
            start,
            end,
            lambda: size,
            (slices[0].span[0], slices[-1].span[1]) if self.file.size else None,
            read,
            lambda row: f"{self.name}, row {rows_before() + row + 1}",
            max_rows=rows,
            relative_size=4 * rows / self.block_rows,
            rows_before=rows_before,
        )


def _values(type: pa.DataType) -> int:
    return getattr(type, "list_size", LIST_VALUES if pa.types.is_nested(type) else 1)
