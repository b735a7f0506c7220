"""What the two formats share: a chunk of lines, scanned, from which columns are taken."""

import codecs
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy, maps_of, strings_in
from streamgd.buffers import pooled
from streamgd.data.csv.lines import LineReader
from streamgd.data.csv.records import Chunk
from streamgd.data.csv.unpack import Packed
from streamgd.data.names import shown
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Cells, Fault
from streamgd.data.sparse import kernels
from streamgd.data.sparse.kernels import AT, END, FAULT, FIRST, LABEL, LINE, NOTE, ROW, TARGET, Entries, Found
from streamgd.data.sparse.words import PADDING, Text, surveyed
from streamgd.data.storage import File
from streamgd.data.values import arrow, text

LABELS, FEATURES = "label", "features"
SKIP = "Correct it, or pass --on-bad-rows skip."
_LONGEST_NUMBER = 10  # digits, of the name that an entry gets if it has none
Scan = Callable[[Text, Found], object]


def _room_for(count: int, size: int) -> Entries:
    entries = Entries(pooled((count + 1,), np.int32), pooled((size + PADDING,), np.uint8), pooled((count,)))
    entries.offsets[0] = 0
    return entries


class Lines:
    def __init__(self, data: bytes, scan: Scan) -> None:
        self.data = data
        self._text, self._census, self._memory = surveyed(data)
        stops, breaks, bars, colons, _ = self._census
        self._found = Found(
            rows=np.empty((breaks, kernels.NOTE_END + 1), np.int32),
            numbers=np.empty((breaks, kernels.THIRD + 1)),
            groups=np.empty((breaks + bars, END + 1), np.int32),
            entries=_room_for(stops, len(data) + _LONGEST_NUMBER * colons),
            counts=np.zeros(3, np.int64),
        )
        scan(self._text, self._found)
        self.count, groups, self._entry_count = self._found.counts.tolist()
        self.rows = self._found.rows[: self.count]
        self.numbers = self._found.numbers[: self.count]
        self.groups = self._found.groups[:groups]

    def spans(self, table: Array, field: int) -> pa.Array:
        """The bytes between a field of the rows or groups and the next field."""
        starts = np.ascontiguousarray(table[:, field])
        offsets = np.append(0, np.cumsum(table[:, field + 1] - starts))
        out = pooled((int(offsets[-1]) + PADDING,), np.uint8)
        kernels.copy_spans(self._text, starts, offsets, out)
        return strings_in(out[: offsets[-1]], offsets[1:]).view(pa.binary())

    def _words(self, field: int) -> Cells:
        words = arrow.without(self.spans(self.rows, field), self.rows[:, field] == self.rows[:, field + 1])
        return Cells(words, written=True, decimal=".")

    def labels(self) -> Cells:
        values = self.numbers[:, TARGET]
        spelt = self.rows[:, LABEL] < self.rows[:, LABEL + 1]
        if (np.isnan(values) & spelt).any():
            return self._words(LABEL)
        return Cells(arrow.from_floats(values), written=True, decimal=".")

    def notes(self) -> Cells:
        return self._words(NOTE)

    def entries(self, groups: Array) -> pa.Array:
        """These groups as a sparse column."""
        firsts, ends, entries = self.groups[groups, FIRST], self.groups[groups, END], self._found.entries
        starts = np.append(0, np.bincount(self.groups[groups, ROW], ends - firsts, self.count).cumsum())
        if (count := int(starts[-1])) < self._entry_count:
            every, entries = entries, _room_for(count, int((entries.offsets[ends] - entries.offsets[firsts]).sum()))
            kernels.collect(every, firsts, ends, entries)
        buffers = [None, pa.py_buffer(entries.offsets), pa.py_buffer(entries.names[: entries.offsets[count]])]
        return maps_of(starts, pa.Array.from_buffers(pa.string(), count, buffers), entries.values[:count])

    def word(self, row: int) -> str:
        """The word at which a row went wrong."""
        return self._from(self.rows[row, AT], rb"\S*")

    def line(self, row: int) -> str:
        return self._from(self.rows[row, LINE], rb"[^\r\n]*")

    def _from(self, start: int, pattern: bytes) -> str:
        found = re.compile(pattern).match(self.data, start)
        return found[0].decode(errors="replace") if found else ""

    def undecodable(self) -> Array | None:
        """Which rows are not UTF-8, if any."""
        if not (self._census.beyond_ascii and self.count):
            return None
        lines = strings_in(self.data, np.append(self.rows[1:, LINE], len(self.data)))
        return text.as_strings(lines.view(pa.binary()))[1]


class SparseReader(LineReader):
    scan: ClassVar[Scan]

    def __init__(self, file: File, options: ReadOptions) -> None:
        packed = Packed(file, options.encoding)
        with packed.open() as opened:
            start = len(codecs.BOM_UTF8) if opened.read(3) == codecs.BOM_UTF8 else 0
        super().__init__(packed, options.for_sparse_columns(), None, start, 0)

    @abstractmethod
    def explain(self, lines: Lines, row: int) -> str:
        """What is wrong with a row that the kernel has marked."""

    def scanned(self, data: bytes) -> Lines:
        return Lines(data, type(self).scan)

    def row_starts(self, chunk: Chunk) -> Array:
        return self.scanned(chunk.data).rows[:, LINE]

    def faults(self, lines: Lines) -> list[Fault]:
        faults = [Fault(lines.rows[:, FAULT] > 0, lambda row: self.explain(lines, row))]
        if (rows := lines.undecodable()) is not None:
            advice = "is not UTF-8. Name the encoding with --encoding, such as --encoding cp1252."
            faults.append(Fault(rows, lambda row: f"the line {shown(lines.line(row))} {advice}"))
        return [fault for fault in faults if fault.rows.any()]


def numbers_or(values: Array, usual: float) -> Cells:
    return Cells(from_numpy(np.where(np.isnan(values), usual, values)))
