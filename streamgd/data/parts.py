"""The files or tables of a source, in order, each with the columns that its folders add."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, count

import numpy as np
import pyarrow as pa

from streamgd.arrays import from_numpy
from streamgd.data.formats import open_reader
from streamgd.data.listing import partition_keys
from streamgd.data.names import Names
from streamgd.data.options import ReadOptions
from streamgd.data.reader import START, Cells, Cursor, Piece, Raw, Reader, Wanted
from streamgd.data.storage import File
from streamgd.data.values import arrow
from streamgd.schema import Kind

PROBES = 8


class Part:
    """A reader whose columns go by the names that were asked for."""

    def __init__(self, reader: Reader, keys: Mapping[str, str | None], listed: Collection[str] = ()) -> None:
        self.reader = reader
        own = Names(reader.name, reader.names)
        self.keys = {key: value for key, value in keys.items() if key not in own}
        self.names = [*reader.names, *(key for key in self.keys if key in listed)]
        self.resolve = (Names(reader.name, [*reader.names, *self.keys]) if self.keys else own).resolve

    def pieces(self, wanted: Wanted, start: Cursor, stop: Cursor | None) -> Iterator[Piece]:
        names, stored = self._translate(wanted)
        for piece in self.reader.pieces(stored, start, stop):
            yield replace(piece, read=partial(self._read, piece, names))

    def run(self, wanted: Wanted, file: int, share: float) -> Piece | None:
        names, stored = self._translate(wanted)
        piece = self.reader.run(stored, file, share)
        return piece and replace(piece, read=partial(self._read, piece, names))

    def ranges(self, names: Sequence[str]) -> dict[str, tuple[float, float]]:
        own = {name: self.resolve(name) for name in names}
        found = self.reader.ranges([name for name in own.values() if name not in self.keys])
        return {name: found[own[name]] for name in names if own[name] in found}

    def _translate(self, wanted: Wanted) -> tuple[dict[str, str], Wanted]:
        names = {name: self.resolve(name) for name in wanted}
        stored: dict[str, Kind | None] = {}
        for name, own in names.items():
            if own not in self.keys:
                stored[own] = None if own in stored else wanted[name]
        return names, stored

    def _read(self, piece: Piece, names: Mapping[str, str]) -> Raw:
        raw = piece.read()
        columns = {
            name: _constant(self.keys[own], raw.rows) if own in self.keys else raw.columns[own]
            for name, own in names.items()
        }
        return raw._replace(columns=columns)


def _constant(value: str | None, rows: int) -> Cells:
    indices = from_numpy(np.zeros(rows, np.int32))
    return Cells(pa.DictionaryArray.from_arrays(indices, arrow.strings([value or ""])), True, ".")


class Parts(ABC):
    sizes: list[int] | None = None
    """The stored bytes of each part, or None if the data can be read only once."""
    files: Sequence[File] = ()

    @abstractmethod
    def get(self, index: int) -> Part | None:
        """A part, or None past the last one."""

    def last_pass(self) -> None:  # noqa: B027
        """From now on, what can be read only once need not be remembered."""

    def close(self) -> None:
        for file in self.files:
            file.close()

    def __getitem__(self, index: int) -> Part:
        part = self.get(index)
        if part is None:
            raise IndexError(index)
        return part

    @cached_property
    def probed(self) -> list[int]:
        """The first part, the last, and a few between."""
        last = len(self.sizes or [0]) - 1
        return sorted({last * step // (PROBES - 1) for step in range(PROBES)})

    @cached_property
    def starts(self) -> list[int]:
        """The stored bytes before each part, and in all."""
        return [0, *accumulate(self.sizes or [])]

    def some(self) -> list[Part]:
        return [self[index] for index in self.probed]

    def pieces(self, wanted: Wanted, start: Cursor = START, stop: Cursor | None = None) -> Iterator[Piece]:
        for index in count(start.file):
            first = max(start, Cursor(index))
            if (stop is not None and first >= stop) or (part := self.get(index)) is None:
                return
            yield from part.pieces(wanted, first, stop)

    def fraction(self, piece: Piece) -> float | None:
        """The share of all the data that lies before the end of a piece."""
        if not self.sizes or not self.starts[-1] or piece.span is None:
            return None
        index = piece.start.file
        share = 1.0 if piece.end.file > index else piece.span[1]
        return (self.starts[index] + share * self.sizes[index]) / self.starts[-1]


class FileParts(Parts):
    def __init__(self, files: Sequence[File], options: ReadOptions, expected: Sequence[str]) -> None:
        self.files, self._options, self._expected = files, options, tuple(expected)
        if all(file.size is not None for file in files):
            self.sizes = [file.size or 0 for file in files]
        # A folder such as run=3 above all the data is no partition, though it can be asked for by name.
        self._listed_keys = {
            key
            for file in files
            for key, value in file.keys.items()
            if key in partition_keys(file.relative) or files[0].keys.get(key, value) != value
        }
        self._open: dict[int, Part] = {}

    def only(self, files: Sequence[File]) -> "FileParts":
        chosen = FileParts(files, self._options, self._expected)
        chosen._listed_keys = self._listed_keys
        return chosen

    def get(self, index: int) -> Part | None:
        if index >= len(self.files):
            return None
        if index in self._open:
            return self._open[index]
        file = self.files[index]
        part = Part(open_reader(file, self._options, self._expected), file.keys, self._listed_keys)
        if index in self.probed or file.size is None:
            self._open[index] = part
        return part

    def last_pass(self) -> None:
        for index, file in enumerate(self.files):
            if file.size is None:
                self.get(index)  # its header is a look too
                file.last_pass()
