"""One file or table as a part of a source, with what all formats share on top of its reader.

Columns are matched by name whatever their letter case, a column that the file lacks is missing, and a partition is a
constant column. Long chunks are split, and a file that changes stops the read. `source_files.py` holds these in order.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy
from streamgd.core.schema import Kind
from streamgd.data.chunk import Chunk, Cursor, RawTable, Wanted
from streamgd.data.files.file import StoredFile
from streamgd.data.gathering import split
from streamgd.data.headers import Header
from streamgd.data.names import ColumnNames
from streamgd.data.reader import Reader
from streamgd.values import arrow
from streamgd.values.stored import StoredColumn

_OwnNames = Mapping[str, str | None]
"""The file's own name for each column that was asked for, or None if it lacks that column."""


class SourceFile:
    """A reader whose columns go by the names that were asked for.

    `listed` are the partition columns that the source shows without being asked for them. A column that the file lacks
    is missing in every row, or an error if it is `strict`.
    """

    def __init__(
        self, reader: Reader, file: StoredFile | None = None, listed: Collection[str] = (), strict: bool = False
    ) -> None:
        self.reader = reader
        self._file = file
        self._strict = strict
        table = file.table if file else None
        # The schema of a Delta table decides which columns there are, whatever its files still hold.
        names = [name for name in reader.names if name in table.columns] if table else reader.names
        stored = ColumnNames(reader.name, names)
        partition = file.partition if file else {}
        self._partition = {key: value for key, value in partition.items() if key not in stored}
        further = [*self._partition, *reader.unlisted]
        self._names = ColumnNames(reader.name, [*stored.names, *further]) if further else stored
        self.header = Header(
            stored=tuple(stored.names),
            partitions=tuple(key for key in self._partition if key in listed),
            unlisted=(*(key for key in self._partition if key not in listed), *reader.unlisted),
            declared=tuple(table.columns.names) if table else (),
            index_names=reader.pandas.index_names,
            weight=reader.weight,
            offset=reader.offset,
            any_offset=reader.any_offset,
            sparse=reader.sparse,
            cheap=reader.cheap,
            maps=reader.maps,
        )

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None, max_rows: int) -> Iterator[Chunk]:
        """Yield the chunks between two cursors, split where they have far more than `max_rows`."""
        own_names, stored = self._match(wanted)
        whole = self.reader.with_max_rows(max_rows).chunks(stored, start._replace(row=0), stop)
        chunks: Iterator[Chunk] = (part for chunk in whole for part in split(chunk, max_rows) if part.start >= start)
        if self._file:
            chunks = self._file.while_unchanged(chunks)
        for chunk in chunks:
            yield replace(chunk, read=partial(self._read, chunk, own_names))

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        """Return a short chunk from about `share` of the way through, or None if there are no rows."""
        own_names, stored = self._match(wanted)
        chunk = self.reader.sample_chunk(stored, file, share)
        return replace(chunk, read=partial(self._read, chunk, own_names)) if chunk else None

    def value_ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        """Return the least and greatest value of those number columns for which the file records them."""
        own_names, stored = self._match(dict.fromkeys(names))
        found = self.reader.value_ranges(list(stored))
        return {name: found[own] for name, own in own_names.items() if own is not None and own in found}

    def _match(self, wanted: Wanted) -> tuple[_OwnNames, Wanted]:
        """Return the file's own name for each wanted column, and the columns to ask the reader for."""
        exact = self._names.unique
        own_names = {name: name if name in exact else self._own_name(name) for name in wanted}
        stored: dict[str, Kind | None] = {}
        for name, own in own_names.items():
            if own is not None and own not in self._partition:
                stored[own] = None if own in stored else wanted[name]  # asked for twice, it may become two kinds
        return own_names, stored

    def _own_name(self, name: str) -> str | None:
        """Return a column's name as this file has it, or None if the file cannot have that column."""
        if self._strict or name in self._names:
            return self._names.resolve(name)
        return name if self.reader.open_ended else None

    def _read(self, chunk: Chunk, own_names: _OwnNames) -> RawTable:
        """Read a reader's chunk, and return all wanted columns under the names by which they were asked for."""
        raw = chunk.read()
        if list(raw.columns) == list(own_names) == list(own_names.values()):
            return raw
        columns = {}
        for name, own in own_names.items():
            if own is None:
                columns[name] = StoredColumn(pa.nulls(raw.rows))
            elif own in self._partition:
                columns[name] = self._partition_column(own, raw.rows)
            else:
                columns[name] = raw.columns[own]
        return raw._replace(columns=columns)

    def _partition_column(self, key: str, rows: int) -> StoredColumn:
        """Return a partition's value for so many rows. A folder's name has no type, unless its writer recorded one."""
        file, zeros = self._file, from_numpy(np.zeros(rows, np.int32))
        written = key not in self.reader.pandas.categorical
        if file and file.table and key in file.table.partitions:
            value = file.table.partition_value(file.path, key)
            if not arrow.is_text(value.type):
                return StoredColumn(value.take(zeros))
            written = False
        values = pa.DictionaryArray.from_arrays(zeros, arrow.strings([self._partition[key] or ""]))
        return StoredColumn(values, written, decimal=".")
