"""The files or tables of a source, in order. `Source` and its sampler read through this.

`ListedFiles` are stored files and pipes, whose readers are opened when needed. The other subclass, for tables in
memory, is in `memory/tables.py`.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, count

from streamgd.data.chunk import START, Chunk, Cursor, Wanted
from streamgd.data.files.file import StoredFile, map_files
from streamgd.data.files.partitions import partition_of
from streamgd.data.formats.detect import open_reader
from streamgd.data.options import ReadOptions
from streamgd.data.source_file import SourceFile

# Opening a small file is much of the work of reading it, so some readers are kept from the first scan:
_KEPT_FILES = 8  # those of the first few files,
_SMALL_FILE_BYTES = 4 << 20  # and those of files up to this size,
_KEPT_BYTES = 192 << 20  # while they take no more memory than this.


class SourceFiles(ABC):
    """A sequence of files or tables, whose length may not be known in advance."""

    sizes: list[int] | None = None
    """The stored bytes of each, or None if the data can be read only once."""
    stored: Sequence[StoredFile] = ()
    """The files and pipes behind them. Tables in memory have none."""

    @abstractmethod
    def get(self, index: int) -> SourceFile | None:
        """Return the file or table at an index, or None past the last one."""

    @abstractmethod
    def scan(self) -> Iterable[SourceFile]:
        """Open and return all those that can be looked at in advance."""

    @abstractmethod
    def start_last_pass(self) -> None:
        """Stop remembering what can be read only once. Until now it was kept, so that a sample loses no rows."""

    def __getitem__(self, index: int) -> SourceFile:
        file = self.get(index)
        if file is None:
            raise IndexError(index)
        return file

    @cached_property
    def starts(self) -> list[int]:
        """The stored bytes before each file, and at last their total."""
        return [0, *accumulate(self.sizes or [])]

    def chunks(
        self, wanted: Wanted, start: Cursor = START, stop: Cursor | None = None, max_rows: int = sys.maxsize
    ) -> Iterator[Chunk]:
        """Yield the chunks of all files between two cursors, split where they have far more than `max_rows`."""
        for index in count(start.file):
            first = max(start, Cursor(index))
            if stop is not None and first >= stop:
                return
            if (file := self.get(index)) is None:
                return
            yield from file.chunks(wanted, first, stop, max_rows)

    def fraction_after(self, chunk: Chunk) -> float | None:
        """Return the share of all the data that lies before the end of a chunk, or None if its size is unknown."""
        if not self.sizes or not self.starts[-1] or chunk.span is None:
            return None
        index = chunk.start.file
        share = 1.0 if chunk.end.file > index else chunk.span[1]
        return (self.starts[index] + share * self.sizes[index]) / self.starts[-1]


class ListedFiles(SourceFiles):
    """Stored files and pipes. `expected` are columns that are known to be there, by which a text's header is found."""

    def __init__(self, files: Sequence[StoredFile], options: ReadOptions, expected: Sequence[str]) -> None:
        self.stored, self._options, self._expected = files, options, tuple(expected)
        if all(file.size is not None for file in files):
            self.sizes = [file.size or 0 for file in files]
        self._partition_columns = _partition_columns(files)
        self._kept: dict[int, SourceFile] = {}

    def subset(self, files: Sequence[StoredFile]) -> "ListedFiles":
        """Return some of the files, with the partition columns that they have among all."""
        chosen = ListedFiles(files, self._options, self._expected)
        chosen._partition_columns = self._partition_columns
        return chosen

    def get(self, index: int) -> SourceFile | None:
        if index >= len(self.stored):
            return None
        return self._kept.get(index) or self._open(self.stored[index])

    def _open(self, file: StoredFile) -> SourceFile:
        """Find a file's format, and read its header."""
        return SourceFile(open_reader(file, self._options, self._expected), file, self._partition_columns)

    def scan(self) -> Iterator[SourceFile]:
        bytes_left = _KEPT_BYTES
        for index, file in enumerate(map_files(self._open, self.stored)):
            size = self.stored[index].size
            if size is None or index < _KEPT_FILES or (size <= _SMALL_FILE_BYTES and bytes_left > 0):
                self._kept[index] = file
                bytes_left -= file.reader.footprint
            yield file

    def __getstate__(self) -> dict[str, object]:
        """Leave out most readers: a worker opens the few files of its task sooner than it unpickles them all."""
        return vars(self) | {"_kept": {index: file for index, file in self._kept.items() if index < _KEPT_FILES}}

    def start_last_pass(self) -> None:
        for file in self.stored:
            file.start_last_pass()


def _partition_columns(files: Sequence[StoredFile]) -> set[str]:
    """Return the keys that partition these files. A folder such as run=3 above all of them does not."""
    return {
        key
        for file in files
        for key, value in file.partition.items()
        if key in partition_of(file.relative)
        or (file.table and key in file.table.partitions)
        or files[0].partition.get(key, value) != value
    }
