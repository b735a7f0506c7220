"""The files or tables of a source, in order, each with the columns that its folders add."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, count

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy
from streamgd.core.schema import Kind
from streamgd.data.chunk import START, Chunk, Cursor, RawTable, Wanted
from streamgd.data.files.file import StoredFile, map_files
from streamgd.data.files.partitions import partition_of
from streamgd.data.formats.detect import open_reader
from streamgd.data.gathering import split
from streamgd.data.headers import Header
from streamgd.data.names import ColumnNames
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader
from streamgd.values import arrow
from streamgd.values.stored import StoredColumn

KEPT_FILES = 8
KEPT_BYTES = 192 << 20
KEPT_FILE_BYTES = 4 << 20
"""Opening a small file is much of the work of reading it, so readers are kept: the first few, and small ones up to
so many bytes in all."""


class SourceFile:
    """A reader whose columns go by the names that were asked for.

    A column that it lacks is missing in every row, unless it is `strict`.
    """

    def __init__(
        self, reader: Reader, file: StoredFile | None = None, listed: Collection[str] = (), strict: bool = False
    ) -> None:
        self.reader = reader
        self._file = file
        self._strict = strict
        table = file.table if file else None
        # The schema of a Delta table decides which columns there are, whatever its files still hold.
        own = ColumnNames(
            reader.name, [name for name in reader.names if name in table.columns] if table else reader.names
        )
        self._keys = {key: value for key, value in (file.partition if file else {}).items() if key not in own}
        further = [*self._keys, *reader.unlisted]
        self._names = ColumnNames(reader.name, [*own.names, *further]) if further else own
        self.header = Header(
            stored=tuple(own.names),
            partitions=tuple(key for key in self._keys if key in listed),
            above=(*(key for key in self._keys if key not in listed), *reader.unlisted),
            declared=tuple(table.columns.names) if table else (),
            index_names=reader.pandas.index_names,
            weight=reader.weight,
            offset=reader.offset,
            any_offset=reader.any_offset,
            sparse=reader.sparse,
            cheap=reader.cheap,
            maps=reader.maps,
        )

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None, most: int) -> Iterator[Chunk]:
        """Yield the chunks between two cursors, split where they have far more than `most` rows."""
        names, stored = self._translate(wanted)
        chunks = self.reader.with_max_rows(most).chunks(stored, start._replace(row=0), stop)
        slices = (some for chunk in chunks for some in split(chunk, most) if some.start >= start)
        for chunk in self._file.while_unchanged(slices) if self._file else slices:
            yield replace(chunk, read=partial(self._read, chunk, names))

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        names, stored = self._translate(wanted)
        chunk = self.reader.sample_chunk(stored, file, share)
        return chunk and replace(chunk, read=partial(self._read, chunk, names))

    def value_ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        own, stored = self._translate(dict.fromkeys(names))
        found = self.reader.value_ranges(list(stored))
        return {name: found[ours] for name, ours in own.items() if ours is not None and ours in found}

    def _own(self, name: str) -> str | None:
        if self._strict or name in self._names:
            return self._names.resolve(name)
        return name if self.reader.open_ended else None

    def _translate(self, wanted: Wanted) -> tuple[dict[str, str | None], Wanted]:
        """Its own name for each column, or None if it has none, and the columns to ask the reader for."""
        exact = self._names.unique
        names = {name: name if name in exact else self._own(name) for name in wanted}
        stored: dict[str, Kind | None] = {}
        for name, own in names.items():
            if own is not None and own not in self._keys:
                stored[own] = None if own in stored else wanted[name]
        return names, stored

    def _read(self, chunk: Chunk, names: Mapping[str, str | None]) -> RawTable:
        raw = chunk.read()
        if list(raw.columns) == list(names) == list(names.values()):
            return raw
        columns = {}
        for name, own in names.items():
            if own is None:
                columns[name] = StoredColumn(pa.nulls(raw.rows))
            elif own in self._keys:
                columns[name] = self._constant(own, raw.rows)
            else:
                columns[name] = raw.columns[own]
        return raw._replace(columns=columns)

    def _constant(self, key: str, rows: int) -> StoredColumn:
        """Return the column of a partition. A folder's name has no type, unless its writer recorded one."""
        file, zeros = self._file, from_numpy(np.zeros(rows, np.int32))
        written = key not in self.reader.pandas.categorical
        if file and file.table and key in file.table.partitions:
            value, written = file.table.partition_value(file.path, key), False
            if not arrow.is_text(value.type):
                return StoredColumn(value.take(zeros))
        return StoredColumn(pa.DictionaryArray.from_arrays(zeros, arrow.strings([self._keys[key] or ""])), written, ".")


class SourceFiles(ABC):
    sizes: list[int] | None = None
    """The stored bytes of each part, or None if the data can be read only once."""
    files: Sequence[StoredFile] = ()

    @abstractmethod
    def get(self, index: int) -> SourceFile | None:
        """A part, or None past the last one."""

    @abstractmethod
    def scan(self) -> Iterable[SourceFile]:
        """Return all the parts that can be looked at in advance."""

    @abstractmethod
    def start_last_pass(self) -> None:
        """From now on, what can be read only once need not be remembered."""

    def close(self) -> None:
        for file in self.files:
            file.close()

    def __getitem__(self, index: int) -> SourceFile:
        part = self.get(index)
        if part is None:
            raise IndexError(index)
        return part

    @cached_property
    def starts(self) -> list[int]:
        """The stored bytes before each part, and in all."""
        return [0, *accumulate(self.sizes or [])]

    def chunks(
        self, wanted: Wanted, start: Cursor = START, stop: Cursor | None = None, most: int = sys.maxsize
    ) -> Iterator[Chunk]:
        for index in count(start.file):
            first = max(start, Cursor(index))
            if (stop is not None and first >= stop) or (part := self.get(index)) is None:
                return
            yield from part.chunks(wanted, first, stop, most)

    def fraction(self, chunk: Chunk) -> float | None:
        """The share of all the data that lies before the end of a chunk."""
        if not self.sizes or not self.starts[-1] or chunk.span is None:
            return None
        index = chunk.start.file
        share = 1.0 if chunk.end.file > index else chunk.span[1]
        return (self.starts[index] + share * self.sizes[index]) / self.starts[-1]


class ListedFiles(SourceFiles):
    def __init__(self, files: Sequence[StoredFile], options: ReadOptions, expected: Sequence[str]) -> None:
        self.files, self._options, self._expected = files, options, tuple(expected)
        if all(file.size is not None for file in files):
            self.sizes = [file.size or 0 for file in files]
        # A folder such as run=3 above all the data is no partition, though it can be asked for by name.
        self._listed_keys = {
            key
            for file in files
            for key, value in file.partition.items()
            if key in partition_of(file.relative)
            or (file.table and key in file.table.partitions)
            or files[0].partition.get(key, value) != value
        }
        self._open: dict[int, SourceFile] = {}

    def only(self, files: Sequence[StoredFile]) -> "ListedFiles":
        chosen = ListedFiles(files, self._options, self._expected)
        chosen._listed_keys = self._listed_keys
        return chosen

    def get(self, index: int) -> SourceFile | None:
        if index >= len(self.files):
            return None
        return self._open.get(index) or self._part(self.files[index])

    def _part(self, file: StoredFile) -> SourceFile:
        return SourceFile(open_reader(file, self._options, self._expected), file, self._listed_keys)

    def scan(self) -> Iterator[SourceFile]:
        room = KEPT_BYTES
        for index, part in enumerate(map_files(self._part, self.files)):
            size = self.files[index].size
            if size is None or index < KEPT_FILES or (size <= KEPT_FILE_BYTES and room > 0):
                self._open[index] = part
                room -= part.reader.footprint
            yield part

    def __getstate__(self) -> dict[str, object]:
        """A worker opens the few files of its task, which is quicker than to unpickle the readers of all."""
        return vars(self) | {"_open": {index: part for index, part in self._open.items() if index < KEPT_FILES}}

    def start_last_pass(self) -> None:
        for file in self.files:
            file.start_last_pass()
