"""What the two formats share: a chunk of lines, scanned, from which columns are taken."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_numpy, from_utf8
from streamgd.core.messages import shown
from streamgd.data.formats.sparse import kernels
from streamgd.data.formats.sparse.groups import as_columns, coded_names, room_for
from streamgd.data.formats.sparse.kernels import AT, END, FAULT, LABEL, LINE, NAME, NAME_END, NOTE, TARGET, ScanOutput
from streamgd.data.formats.sparse.words import PADDING, PaddedText, surveyed
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.reader import LineReader
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.values import arrow, text
from streamgd.values.stored import Fault, StoredColumn

LABELS, FEATURES = "label", "features"
SKIP = "Correct it, or pass --on-bad-rows skip."
Scan = Callable[[PaddedText, ScanOutput], object]


class ScannedLines:
    def __init__(self, data: bytes, scan: Scan) -> None:
        self.data = data
        self._text, self._census, self._memory = surveyed(data)
        stops, breaks, bars, _ = self._census
        self._found = ScanOutput(
            rows=np.empty((breaks, kernels.NOTE_END + 1), np.int32),
            numbers=np.empty((breaks, kernels.THIRD + 1)),
            groups=np.empty((breaks + bars, END + 1), np.int32),
            entries=room_for(stops, len(data)),
            counts=np.zeros(2, np.int64),
        )
        scan(self._text, self._found)
        self.count, groups = self._found.counts.tolist()
        self.rows = self._found.rows[: self.count]
        self.numbers = self._found.numbers[: self.count]
        self.groups = self._found.groups[:groups]

    def _spans(self, field: int) -> pa.Array:
        """The bytes between a field of the rows and the next field."""
        starts = np.ascontiguousarray(self.rows[:, field])
        offsets = np.append(0, np.cumsum(self.rows[:, field + 1] - starts))
        out = allocate((int(offsets[-1]) + PADDING,), np.uint8)
        kernels.copy_spans(self._text, starts, offsets, out)
        return from_utf8(out[: offsets[-1]], offsets[1:]).view(pa.binary())

    def _words(self, field: int) -> StoredColumn:
        words = arrow.with_nulls(self._spans(field), self.rows[:, field] == self.rows[:, field + 1])
        return StoredColumn(words, written=True, decimal=".")

    def labels(self) -> StoredColumn:
        values = self.numbers[:, TARGET]
        spelt = self.rows[:, LABEL] < self.rows[:, LABEL + 1]
        if (np.isnan(values) & spelt).any():
            return self._words(LABEL)
        return StoredColumn(arrow.from_floats(values), written=True, decimal=".")

    def notes(self) -> StoredColumn:
        return self._words(NOTE)

    def namespaces(self) -> tuple[list[bytes], Array]:
        """Those that the groups have, and which of them each has."""
        firsts, codes = coded_names(self._text, self.groups)
        return [self.data[start:end] for start, end in self.groups[firsts, NAME : NAME_END + 1].tolist()], codes

    def entries(self, columns: Array, count: int) -> list[pa.Array]:
        """So many sparse columns, given the one that each group goes to. One past the last is left out."""
        return as_columns(self._found.entries, self.groups, columns, count, self.count)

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
        lines = from_utf8(self.data, np.append(self.rows[1:, LINE], len(self.data)))
        return text.as_strings(lines.view(pa.binary()))[1]


class SparseReader(LineReader):
    scan: ClassVar[Scan]

    def __init__(self, text_file: TextFile, start: int, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text_file, options.for_sparse_columns(), None, start, 0)

    @abstractmethod
    def explain(self, lines: ScannedLines, row: int) -> str:
        """What is wrong with a row that the kernel has marked."""

    def scanned(self, data: bytes) -> ScannedLines:
        return ScannedLines(data, type(self).scan)

    def row_starts(self, chunk: ChunkBytes) -> Array:
        return self.scanned(chunk.data).rows[:, LINE]

    def faults(self, lines: ScannedLines) -> list[Fault]:
        faults = [Fault(lines.rows[:, FAULT] > 0, lambda row: self.explain(lines, row))]
        if (rows := lines.undecodable()) is not None:
            advice = "is not UTF-8. Name the encoding with --encoding, such as --encoding cp1252."
            faults.append(Fault(rows, lambda row: f"the line {shown(lines.line(row))} {advice}"))
        return [fault for fault in faults if fault.rows.any()]


def numbers_or(values: Array, usual: float) -> StoredColumn:
    return StoredColumn(from_numpy(np.where(np.isnan(values), usual, values)))
