"""A chunk of sparse text once a kernel has scanned it.

`ScannedLines` allocates the kernel's output, and turns that into the columns and the words that the readers ask for.
"""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_utf8
from streamgd.data.formats.sparse import scanning
from streamgd.data.formats.sparse.groups import allocate_entries, as_columns, code_namespaces
from streamgd.data.formats.sparse.scanning import (
    END_ENTRY,
    FAULT_AT,
    LABEL,
    LABEL_END,
    LINE,
    NAME,
    NAME_END,
    NOTE,
    TARGET,
    ScanOutput,
)
from streamgd.data.formats.sparse.words import PADDING, PaddedText, pad_text
from streamgd.values import arrow, text
from streamgd.values.stored import StoredColumn

Scan = Callable[[PaddedText, ScanOutput], object]


class ScannedLines:
    """The `count` rows that the kernel `scan` has found in some whole lines."""

    def __init__(self, data: bytes, scan: Scan) -> None:
        self.data = data
        self._text, self._counts, self._memory = pad_text(data)
        stops, breaks, bars, _ = self._counts
        self._output = ScanOutput(
            rows=np.empty((breaks, scanning.NOTE_END + 1), np.int32),
            numbers=np.empty((breaks, scanning.OFFSET + 1)),
            groups=np.empty((breaks + bars, END_ENTRY + 1), np.int32),
            entries=allocate_entries(stops, len(data)),
            counts=np.zeros(2, np.int64),
        )
        scan(self._text, self._output)
        self.count, groups = self._output.counts.tolist()
        self.rows = self._output.rows[: self.count]
        self.numbers = self._output.numbers[: self.count]
        self.groups = self._output.groups[:groups]
        """These three are the filled parts of the arrays of `ScanOutput`."""

    def _copy_spans(self, field: int) -> pa.Array:
        """Return each row's bytes from the position in this field of `rows` to the position in the next field."""
        starts = np.ascontiguousarray(self.rows[:, field])
        offsets = np.append(0, np.cumsum(self.rows[:, field + 1] - starts))
        out = allocate((int(offsets[-1]) + PADDING,), np.uint8)
        scanning.copy_spans(self._text, starts, offsets, out)
        return from_utf8(out[: offsets[-1]], offsets[1:]).view(pa.binary())

    def _text_column(self, field: int) -> StoredColumn:
        """Return such spans as a column, in which an empty one is missing."""
        words = arrow.with_nulls(self._copy_spans(field), self.rows[:, field] == self.rows[:, field + 1])
        return StoredColumn(words, written=True, decimal=".")

    def labels(self) -> StoredColumn:
        """Return the column of labels: as numbers, or as text if any label is no number."""
        values = self.numbers[:, TARGET]
        written = self.rows[:, LABEL] < self.rows[:, LABEL_END]
        if (np.isnan(values) & written).any():
            return self._text_column(LABEL)
        return StoredColumn(arrow.from_floats(values), written=True, decimal=".")

    def notes(self) -> StoredColumn:
        """Return the column of Vowpal Wabbit's tags, or of libsvm's comments."""
        return self._text_column(NOTE)

    def namespaces(self) -> tuple[list[bytes], Array]:
        """Return the distinct names of the namespaces, and for each group the index of its name among them."""
        firsts, codes = code_namespaces(self._text, self.groups)
        return [self.data[start:end] for start, end in self.groups[firsts, NAME : NAME_END + 1].tolist()], codes

    def sparse_columns(self, columns: Array, count: int) -> list[pa.Array]:
        """Return `count` sparse columns, where `columns` has the index for each group, or `count` to leave it out."""
        return as_columns(self._output.entries, self.groups, columns, count, self.count)

    def faulty_word(self, row: int) -> str:
        """Return the word at which a bad row went wrong."""
        return self._match_at(self.rows[row, FAULT_AT], rb"\S*")

    def line(self, row: int) -> str:
        """Return the text of a row."""
        return self._match_at(self.rows[row, LINE], rb"[^\r\n]*")

    def _match_at(self, start: int, pattern: bytes) -> str:
        """Return the text that a pattern matches at this byte."""
        found = re.compile(pattern).match(self.data, start)
        return found[0].decode(errors="replace") if found else ""

    def non_utf8_rows(self) -> Array | None:
        """Return which rows are not UTF-8, or None if all are."""
        if not (self._counts.non_ascii and self.count):
            return None
        lines = from_utf8(self.data, np.append(self.rows[1:, LINE], len(self.data)))
        return text.as_strings(lines.view(pa.binary()))[1]
