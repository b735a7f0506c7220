"""The reader of Parquet files, whose memory stays flat however large a row group is.

Small row groups are read together as one chunk. A large one is cut into several, which `column_streams.py` lets
different threads decode. A cursor's offset is the number of a row in the file.
"""

import copy
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamgd.core.errors import DataError
from streamgd.core.threads import allowed_cores
from streamgd.data.chunk import Chunk, Cursor, RawTable, TypedColumns, Wanted
from streamgd.data.files.errors import reading
from streamgd.data.files.file import StoredFile
from streamgd.data.formats.column_streams import Batches, ColumnStream, recut, side_by_side, take_from_all
from streamgd.data.names import check_width
from streamgd.data.options import ReadOptions
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.data.reader import Reader
from streamgd.data.sizes import BLOCK_ROWS, SAMPLE_CHUNK_BYTES, SAMPLE_CHUNK_ROWS, even_size, rows_in
from streamgd.values import arrow, sparse
from streamgd.values.stored import StoredColumn
from streamgd.values.vectors import WIDE

_PREFETCH_BYTES = 128 << 20
"""A remote row group up to this size is fetched at once, in few large reads."""
_SKIP_BYTES, _LAST_SKIP_BYTES = 12 << 20, 72 << 20
"""How much a sample may decode and throw away to get to a run inside a row group, or to the last rows."""
_MAX_DICTIONARY_BYTES = 1 << 20
"""Most writers go on in plain text from this size."""
_CHUNKS_READ_WHOLE = 4
"""pyarrow holds ten times a dictionary's size while it reads. In a row group this short, all indices take less."""
_SHORT_ROWS, _COLUMNS_AT_ONCE = 4096, 256
"""pyarrow takes some 80 kB for each column that it is reading. So a short, wide row group is read a part at a time."""
_FREE_TEXT_BYTES = 40  # strings that are longer on average may be free text
_TEXT_GROWTH = 7  # free text takes about so many times its size again once it is cut into words
_MAX_STATISTICS = 20_000  # Python reads the least and greatest value of each column of each row group in turn
_MAX_INDEX_BYTES = 16 << 20  # a file's page indexes, which lie between its rows and its footer, are taken to be shorter


def _is_concatenated(stream: Any, metadata: Any) -> bool:
    """Return whether files were joined by `cat`. The last one's footer may then fit the rows of the first."""
    if not (metadata.num_row_groups and metadata.num_columns):
        return False
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    rows_end = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    unclaimed = stream.seek(0, os.SEEK_END) - metadata.serialized_size - rows_end  # earlier files, and any indexes
    if unclaimed <= rows_end:
        return False
    start = stream.seek(max(0, unclaimed - _MAX_INDEX_BYTES))
    return b"PAR1PAR1" in stream.read(unclaimed - start)


def _divide_columns(wanted: Wanted, most: int) -> list[Wanted]:
    """Return the columns in up to `most` shares of about equal length, in their order."""
    columns, count = list(wanted.items()), min(len(wanted), most)
    return [dict(columns[n * len(columns) // count : (n + 1) * len(columns) // count]) for n in range(count)]


def _read_by_columns(parquet: pq.ParquetFile, group: int, names: list[str], columns: int) -> pa.RecordBatch:
    """Return a whole row group, which is read so many columns at a time."""
    parts = (names[n : n + columns] for n in range(0, len(names), columns))
    return side_by_side([arrow.as_batch(parquet.read_row_group(group, part, use_threads=False)) for part in parts])


class ParquetReader(Reader):
    """Reads a Parquet file. Its footer is read once, and the file is opened anew for each row group."""

    def __init__(self, file: StoredFile, options: ReadOptions, expected: Sequence[str]) -> None:
        self.file, self.name, self.cheap = file, file.name, file.filesystem is None
        with reading(self.name):
            file.allow_seeking()
            with file.open() as stream:
                parquet = pq.ParquetFile(stream)
                self.metadata, self.schema = parquet.metadata, parquet.schema_arrow
                if _is_concatenated(stream, self.metadata):
                    raise DataError(f"{self.name} is several Parquet files joined together. Give them apart.")
            self.names = self.schema.names
            check_width(self.name, len(self.names))
            self.leaves = {self.metadata.schema.column(i).path: i for i in range(self.metadata.num_columns)}
            """The index of each stored column, by its path. A nested column is stored as several."""
        self.pandas = PandasMetadata.of(self.schema)
        types = self.schema.types
        has_extensions = any(isinstance(type, pa.BaseExtensionType) for type in types)
        self.is_plain = not (self.pandas.categorical or has_extensions)
        """No column has to be converted, so the record batches can be handed on as they come."""
        groups = [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups)]
        self.first_rows = [0, *accumulate(group.num_rows for group in groups)]
        """The rows before each row group, and at last their total."""
        self.rows = self.first_rows[-1]
        # All columns count, so that blocks are cut alike whichever of them are read.
        self.row_bytes = self._estimate_row_bytes(max(groups, key=lambda group: group.num_rows)) if self.rows else 1
        threads = options.threads or allowed_cores()
        self.max_streams = 2 * threads if threads > 1 else 1
        if any(map(sparse.fits, types)):
            options = options.for_sparse_columns()
        self.block_rows = rows_in(options.decoded_bytes, self.row_bytes, BLOCK_ROWS)

    @property
    def footprint(self) -> int:
        return super().footprint + 12 * int(self.metadata.serialized_size)

    def with_max_rows(self, rows: int) -> Reader:
        """Return a copy with shorter chunks. The footer gives a list's mean length, but long ones may lie together."""
        reader = copy.copy(self)
        reader.block_rows = min(rows, self.block_rows)
        return reader

    def _estimate_row_bytes(self, group: Any) -> float:
        """Return about the memory that a row will take once it is decoded, from the metadata of a row group."""
        values = group.num_rows * group.num_columns
        if any(pa.types.is_nested(type) for type in self.schema.types):
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            # Spark's sparse vectors are made dense, unless they are wide.
            sizes = [group.column(i).statistics for path, i in self.leaves.items() if self._is_vector_size(path)]
            longest = [found.max for found in sizes if found is not None and found.has_min_max]
            values += group.num_rows * sum(size for size in longest if size <= WIDE)
        stored_bytes = group.total_byte_size + _TEXT_GROWTH * self._free_text_bytes(group)
        return float(max(8 * values, stored_bytes) / group.num_rows)

    def _free_text_bytes(self, group: Any) -> int:
        """Return the bytes that a row group has in columns of strings that are long enough to be free text."""
        if group.total_byte_size <= _FREE_TEXT_BYTES * group.num_rows:
            return 0
        strings = {
            field.name
            for field in self.schema
            if pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
        }
        sizes = [group.column(i).total_uncompressed_size for name, i in self.leaves.items() if name in strings]
        return sum(size for size in sizes if size > _FREE_TEXT_BYTES * group.num_rows)

    def _is_vector_size(self, path: str) -> bool:
        """Return whether the stored column at this path is the field `size` of a Spark vector."""
        return path.endswith(".size") and f"{path.removesuffix('size')}indices.list.element" in self.leaves

    def _group_rows(self, group: int) -> int:
        return self.first_rows[group + 1] - self.first_rows[group]

    def _count_chunks(self, group: int) -> int:
        """Return into how many chunks a row group is cut."""
        return -(-self._group_rows(group) // self.block_rows)

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        last = stop.offset if stop is not None and stop.file == start.file else self.rows
        while start.offset < last:
            first = bisect_right(self.first_rows, start.offset) - 1
            # Row groups that together make at most a quarter of a block are read as one chunk.
            small_until = bisect_right(self.first_rows, min(start.offset + self.block_rows // 4, last)) - 1
            if small_until > first + 1 and start.offset == self.first_rows[first]:
                chunks = [self._chunk_of_groups(wanted, start, range(first, small_until))]
            else:
                chunks = self._chunks_in_group(wanted, start, first)
            if self.file.filesystem is not None:
                chunks[0].read()  # so that no thread with rows to work on waits for the store
            while chunks:
                chunk = chunks.pop(0)
                if self.file.size is None:
                    chunk.read()  # the copy of a stream has one position for all threads
                yield chunk
                if chunk.end.file > start.file or chunk.end.offset >= last:
                    return
                start = chunk.end

    def _chunk_of_groups(self, wanted: Wanted, start: Cursor, groups: range) -> Chunk:
        """Return several small row groups as one chunk. Each still takes a number in the cursors."""
        lengths = [rows for rows in map(self._group_rows, groups) if rows]

        def read() -> pa.RecordBatch:
            with self.file.open() as stream:
                table = self._open(stream, prefetch=True).read_row_groups(groups, list(wanted), use_threads=False)
            if len(table) != sum(lengths):
                raise OSError(f"row groups {groups[0]} to {groups[-1]} do not hold the rows that they declare")
            return arrow.as_batch(table)

        return replace(self._chunk(start, sum(lengths), read, len(lengths)), group_rows=lengths)

    def _chunks_in_group(self, wanted: Wanted, start: Cursor, group: int) -> list[Chunk]:
        """Return the chunks of one row group from `start` on. They share the streams that decode its columns."""
        rows, skipped = self._group_rows(group), start.offset - self.first_rows[group]
        size = even_size(rows, self.block_rows)
        cuts = [skipped, *range(skipped - skipped % size + size, rows, size), rows]
        count = min(len(cuts) - 1, self.max_streams)
        # Each stream has a share of the columns, with the length of its batches.
        whole = self._dictionary_columns(wanted, group) if 1 < self._count_chunks(group) <= _CHUNKS_READ_WHOLE else {}
        others = {name: kind for name, kind in wanted.items() if name not in whole}
        shares = [(share, rows) for share in _divide_columns(whole, count)]
        shares += [(share, size) for share in _divide_columns(others, count)]
        streams = [
            ColumnStream(recut(self._batches(share, group, length, whole_group=True), cuts))
            for share, length in shares or [({}, size)]
        ]
        chunks = []
        for number, (first, after) in enumerate(pairwise(cuts)):
            chunks.append(self._chunk(start, after - first, partial(take_from_all, streams, number, list(wanted))))
            start = chunks[-1].end
        return chunks

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        """Return a chunk that is read only on demand, since a sample may be given the same one for several places."""
        if not self.rows:
            return None
        row_bytes = self.row_bytes * max(len(wanted), 1) / len(self.names)
        target = min(int(share * self.rows), self.rows - 1)
        group = bisect_right(self.first_rows, target) - 1
        first, rows = self.first_rows[group], self._group_rows(group)
        if (target - first) * row_bytes > (_LAST_SKIP_BYTES if share == 1 else _SKIP_BYTES):
            target = first
        size = even_size(rows, rows_in(SAMPLE_CHUNK_BYTES, row_bytes, SAMPLE_CHUNK_ROWS))
        start = Cursor(file, 0, target - (target - first) % size)
        cuts = [start.offset - first, min(start.offset - first + size, rows)]
        batches = recut(self._batches(wanted, group, size, whole_group=False), cuts)
        return self._chunk(start, cuts[1] - cuts[0], partial(next, batches))

    def _open(self, stream: Any, prefetch: bool, coded: Sequence[str] = ()) -> pq.ParquetFile:
        """Return pyarrow's reader for the open file. It gives the `coded` columns as dictionaries."""
        remote = self.file.filesystem is not None
        buffer_size = 1 << 20 if remote else 1 << 14
        return pq.ParquetFile(
            stream,
            metadata=self.metadata,
            read_dictionary=coded,
            # By default pyarrow holds whole column chunks, and checks no page.
            pre_buffer=prefetch and remote,
            buffer_size=0 if prefetch else buffer_size,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, years after 2262 wrap around
        )

    def _batches(self, wanted: Wanted, group: int, size: int, whole_group: bool) -> Batches:
        """Yield a row group in batches of about `size` rows. pyarrow also ends a batch where a dictionary does.

        `whole_group` says that all batches will be taken, so that a remote group is worth fetching at once.
        """
        small = self.metadata.row_group(group).total_byte_size <= _PREFETCH_BYTES
        prefetch = self.file.filesystem is not None and whole_group and small
        names, coded, rows = list(wanted), list(self._dictionary_columns(wanted, group)), self._group_rows(group)
        with self.file.open() as stream:
            parquet = self._open(stream, prefetch, coded)
            if rows <= _SHORT_ROWS and small and len(names) > _COLUMNS_AT_ONCE:
                yield _read_by_columns(parquet, group, names, _COLUMNS_AT_ONCE)
            elif coded and size == rows > self.block_rows and not prefetch:
                yield _read_by_columns(parquet, group, names, 1)
            else:
                yield from parquet.iter_batches(size, [group], names, use_threads=False)

    def _dictionary_columns(self, wanted: Wanted, group: int) -> Wanted:
        """Return those of the wanted text columns that this row group stores as dictionaries."""
        return {name: kind for name, kind in wanted.items() if kind == "text" and self._is_dictionary(name, group)}

    def _is_dictionary(self, name: str, group: int) -> bool:
        """Return whether a column is text that a row group stores wholly as a dictionary, as far as its size tells.

        Of a column that has outgrown its dictionary, pyarrow would hash each further value into it.
        """
        if name not in self.leaves:
            return False
        column = self.metadata.row_group(group).column(self.leaves[name])
        bounded = column.total_uncompressed_size <= _MAX_DICTIONARY_BYTES + 3 * column.num_values
        return bool(column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page and bounded)

    def _chunk(self, start: Cursor, rows: int, decode: Callable[[], pa.RecordBatch], count: int = 1) -> Chunk:
        """Return a chunk of so many rows, whose `decode` is cached. It takes `count` numbers in the cursors."""

        @cache
        def table() -> pa.RecordBatch:
            try:
                with reading(self.name):
                    return decode()
            finally:
                if self.file.filesystem is None:
                    self.file.check_unchanged()  # a change is the cause of whatever else seems wrong

        def read() -> RawTable:
            if self.is_plain:
                return RawTable(TypedColumns(table()), rows)
            columns = zip(table().schema.names, table().columns, strict=True)
            return RawTable({name: StoredColumn(self.pandas.restored(name, values)) for name, values in columns}, rows)

        after = start.offset + rows
        return Chunk(
            start,
            Cursor(start.file + 1) if after == self.rows else Cursor(start.file, start.chunk + count, after),
            size=lambda: table().get_total_buffer_size(),
            span=(start.offset / self.rows, after / self.rows),
            read=read,
            place=lambda row: f"{self.name}, row {start.offset + row + 1}",
            max_rows=rows,
            relative_size=4 * rows / self.block_rows,
            rows_before=lambda: start.offset,
        )

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        rows_apart = size * self.rows / (self.file.size or 1)
        starts, number, last = [], 0, 0
        for group, row in enumerate(self.first_rows[:-1]):
            if last < row < self.rows and row - last >= rows_apart:
                starts.append(Cursor(file, number, row))
                last = row
            number += self._count_chunks(group)
        return starts

    def value_ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        if self.metadata.num_row_groups * len(names) > _MAX_STATISTICS:
            return {}
        groups = [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups) if self._group_rows(i)]
        ranges = {}
        for name in names:
            type = self.schema.field(name).type
            if pa.types.is_integer(type) or type in (pa.float32(), pa.float64()):
                found = [group.column(self.leaves[name]).statistics for group in groups]
                if found and all(one is not None and one.has_min_max for one in found):
                    ranges[name] = float(min(one.min for one in found)), float(max(one.max for one in found))
        return ranges
