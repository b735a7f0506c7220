"""The format of libsvm and SVMlight. An entry is named by its index as it is written, so either base serves."""

import numpy as np

from streamgd.core.messages import shown
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.sparse.kernels import AT, FAULT, LABEL_END, LINE, OTHER_LABEL, SECOND, scan_libsvm
from streamgd.data.formats.sparse.lines import FEATURES, LABELS, SKIP, ScannedLines, SparseReader
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.records import Malformed
from streamgd.values import arrow, text
from streamgd.values.stored import StoredColumn

WEIGHTED = (
    "XGBoost's label:weight is not read. To learn with such weights, convert the file to Vowpal Wabbit's format "
    r"with sed -E 's/:([^ ]+)( qid:[^ ]+)?/ \1 |/'."
)


class LibsvmReader(SparseReader):
    scan = scan_libsvm
    unlisted = ("qid", "comment")
    names = (LABELS, FEATURES)

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        lines = self.scanned(chunk.data)
        if LABELS in wanted and not chunk.offset and lines.count and not lines.rows[:, LABEL_END].any():
            raise Malformed(
                chunk.data[: lines.rows[0, LINE]], f"the first lines start with a pair, not a label. {WEIGHTED}"
            )
        columns = {
            LABELS: lines.labels,
            FEATURES: lambda: StoredColumn(lines.entries(np.zeros(lines.count, np.int32), 1)[0]),
            "qid": lambda: StoredColumn(text.format_values(arrow.from_floats(lines.numbers[:, SECOND]))),
            "comment": lines.notes,
        }
        return RawTable({name: columns[name]() for name in wanted}, lines.count, self.faults(lines))

    def explain(self, lines: ScannedLines, row: int) -> str:
        word = shown(lines.word(row))
        if lines.rows[row, FAULT] == OTHER_LABEL:
            return f"{word} is a multilabel target, but a model learns one label or number for each row."
        if lines.rows[row, AT] == lines.rows[row, LINE]:
            return f"{word} is neither a label nor an index and a finite number. {WEIGHTED}"
        return f"{word} is not an index and a finite number, such as 12:0.5. {SKIP}"
