"""The format of libsvm and SVMlight. An entry is named by its index as it is written, so either base serves."""

from collections.abc import Sequence

import numpy as np

from streamgd.data.csv.records import Chunk
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Raw, Wanted
from streamgd.data.sparse.kernels import FAULT, OTHER_LABEL, SECOND, scan_libsvm
from streamgd.data.sparse.lines import FEATURES, LABELS, SKIP, Lines, SparseReader
from streamgd.data.storage import File
from streamgd.messages import shown
from streamgd.values import arrow, text
from streamgd.values.cells import Cells


class LibsvmReader(SparseReader):
    scan = scan_libsvm
    unlisted = ("qid", "comment")

    def __init__(self, file: File, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(file, options)
        self.names = [LABELS, FEATURES]

    def parse(self, chunk: Chunk, wanted: Wanted) -> Raw:
        lines = self.scanned(chunk.data)
        columns = {
            LABELS: lines.labels,
            FEATURES: lambda: Cells(lines.entries(np.zeros(lines.count, np.int32), 1)[0]),
            "qid": lambda: Cells(text.spelt(arrow.from_floats(lines.numbers[:, SECOND]))),
            "comment": lines.notes,
        }
        return Raw({name: columns[name]() for name in wanted}, lines.count, self.faults(lines))

    def explain(self, lines: Lines, row: int) -> str:
        word = shown(lines.word(row))
        if lines.rows[row, FAULT] == OTHER_LABEL:
            return f"{word} is a multilabel target, but a model learns one label or number for each row."
        return f"{word} is not an index and a finite number, such as 12:0.5. {SKIP}"
