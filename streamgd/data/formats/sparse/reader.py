"""What the readers of libsvm and Vowpal Wabbit text share.

Each names the kernel that scans its lines, words that kernel's faults, and says which columns the lines give.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from streamgd.core.arrays import Array
from streamgd.core.messages import short_repr
from streamgd.data.formats.sparse.lines import Scan, ScannedLines
from streamgd.data.formats.sparse.scanning import FAULT, LINE
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.reader import LineReader
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.values.stored import Fault

LABELS, FEATURES = "label", "features"
"""The names of the column of targets, and of the sparse column that has no namespace."""
SKIP_ADVICE = "Correct it, or pass `--on-bad-rows skip`."


class SparseReader(LineReader):
    """Reads sparse text that begins `start` bytes into a file, after any byte order mark."""

    scan: ClassVar[Scan]

    def __init__(self, text_file: TextFile, start: int, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text_file, options.for_sparse_columns(), None, start, 0)

    @abstractmethod
    def explain(self, lines: ScannedLines, row: int) -> str:
        """Return the message for a row that the kernel has marked as bad."""

    def scan_lines(self, data: bytes) -> ScannedLines:
        """Run the format's kernel over some whole lines."""
        return ScannedLines(data, type(self).scan)

    def row_starts(self, chunk: ChunkBytes) -> Array:
        return self.scan_lines(chunk.data).rows[:, LINE]

    def find_faults(self, lines: ScannedLines) -> list[Fault]:
        """Return the faults of the rows that the kernel has marked, and of those that are not UTF-8."""
        faults = [Fault(lines.rows[:, FAULT] > 0, lambda row: self.explain(lines, row))]
        if (rows := lines.non_utf8_rows()) is not None:
            advice = "is not UTF-8. Name the encoding with --encoding, such as `--encoding cp1252`."
            faults.append(Fault(rows, lambda row: f"the line {short_repr(lines.line(row))} {advice}"))
        return [fault for fault in faults if fault.rows.any()]
