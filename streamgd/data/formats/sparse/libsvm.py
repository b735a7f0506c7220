"""The reader of libsvm's and SVMlight's format: `label qid:7 index:value index:value # comment`.

All pairs go into one sparse column. An entry is named by its index as it is written, so indices may start at 0 or 1.
"""

import numpy as np

from streamgd.core.messages import short_repr
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.sparse.lines import ScannedLines
from streamgd.data.formats.sparse.reader import FEATURES, LABELS, SKIP_ADVICE, SparseReader
from streamgd.data.formats.sparse.scanning import FAULT, FAULT_AT, LABEL_END, LINE, OTHER_LABEL, QID, scan_libsvm
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.records import Malformed
from streamgd.values import arrow, text
from streamgd.values.stored import StoredColumn

_WEIGHTS_ADVICE = (
    "XGBoost's label:weight is not read. To learn with such weights, convert the file to Vowpal Wabbit's format "
    r"with sed -E 's/:([^ ]+)( qid:[^ ]+)?/ \1 |/'."
)


class LibsvmReader(SparseReader):
    """Reads libsvm text as the columns label and features, and on request qid and comment."""

    scan = scan_libsvm
    unlisted = ("qid", "comment")
    names = (LABELS, FEATURES)

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        lines = self.scan_lines(chunk.data)
        if LABELS in wanted and not chunk.offset and lines.count and not lines.rows[:, LABEL_END].any():
            raise Malformed(
                chunk.data[: lines.rows[0, LINE]], f"the first lines start with a pair, not a label. {_WEIGHTS_ADVICE}"
            )
        columns = {
            LABELS: lines.labels,
            FEATURES: lambda: StoredColumn(lines.sparse_columns(np.zeros(lines.count, np.int32), 1)[0]),
            "qid": lambda: StoredColumn(text.format_values(arrow.from_floats(lines.numbers[:, QID]))),
            "comment": lines.notes,
        }
        return RawTable({name: columns[name]() for name in wanted}, lines.count, self.find_faults(lines))

    def explain(self, lines: ScannedLines, row: int) -> str:
        word = short_repr(lines.faulty_word(row))
        if lines.rows[row, FAULT] == OTHER_LABEL:
            return f"{word} is a multilabel target, but a model learns one label or number for each row."
        if lines.rows[row, FAULT_AT] == lines.rows[row, LINE]:
            return f"{word} is neither a label nor an index and a finite number. {_WEIGHTS_ADVICE}"
        return f"{word} is not an index and a finite number, such as 12:0.5. {SKIP_ADVICE}"
