"""The reader of Vowpal Wabbit's text format: `label importance initial 'tag|namespace name:value word |...`.

Each namespace is a sparse column. The namespaces, and whether rows have weights and offsets, are learned from a sample.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_entries, from_numpy, from_strings, to_entries
from streamgd.core.messages import short_repr
from streamgd.core.schema import name_key
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.sparse import scanning
from streamgd.data.formats.sparse.lines import ScannedLines
from streamgd.data.formats.sparse.reader import FEATURES, LABELS, SKIP_ADVICE, SparseReader
from streamgd.data.formats.sparse.scanning import END_ENTRY, FAULT, FIRST_ENTRY, OFFSET, WEIGHT
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.values import arrow
from streamgd.values.stored import Fault, StoredColumn

IMPORTANCE, INITIAL, TAG = "importance", "initial", "tag"
"""The columns of what may follow the label: a weight, an offset and an identifier."""
OTHERS = "other namespaces"
"""The column of the namespaces that have none of their own, since they come too late or are too many."""
_HEAD_BYTES, _PROBE_BYTES = 1 << 20, 1 << 15  # the sample for the namespaces: the first lines, and each probe
_MAX_NAMESPACES = 1000  # so many get a column of their own, which takes memory in every row
_PROBLEMS = {
    scanning.NO_BAR: "starts a line that has no | before its features.",
    scanning.BAD_HEAD: "is no importance weight, initial prediction or tag. A tag starts with ' or touches the |.",
    scanning.BAD_ENTRY: "has no finite number after its colon, or no name before it.",
    scanning.BAD_SCALE: "has no finite number as the scale of its namespace.",
    scanning.OTHER_LABEL: "is part of a contextual bandit, cost-sensitive, multilabel or multi-line example, "
    "but a model learns one number or class for each line.",
}


class VowpalReader(SparseReader):
    """Reads Vowpal Wabbit text as its label, its namespaces, and on request its weight, offset and tag."""

    scan = scanning.scan_vowpal
    unlisted = (IMPORTANCE, INITIAL, TAG)
    any_offset = INITIAL
    open_ended = sparse = True

    def __init__(self, text_file: TextFile, start: int, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text_file, start, options, expected)
        self._ignored = set(map(name_key, options.ignore))
        counts, size = Counter[str](), 0
        sought = set(map(name_key, expected)) - {LABELS, OTHERS, *self.unlisted}
        for data in self.sample_lines(_HEAD_BYTES, _PROBE_BYTES, lambda: sought <= set(map(name_key, counts))):
            lines = self.scan_lines(data)
            size += len(data)
            names, codes = _column_names(lines)
            counts.update(dict(zip(names, np.bincount(codes).tolist(), strict=True)))
            if _differ_from(lines.numbers[:, WEIGHT], 1).any():
                self.weight = IMPORTANCE
            if _differ_from(lines.numbers[:, OFFSET], 0).any():
                self.offset = INITIAL
        common = {name for name, _ in counts.most_common(_MAX_NAMESPACES)}
        self.names = [LABELS, *(name for name in counts if name in common or name_key(name) in sought)]
        if size >= _HEAD_BYTES or len(counts) > _MAX_NAMESPACES:  # the rest may have what these lines lack
            self.names.append(OTHERS)
            self.weight = IMPORTANCE

    def explain(self, lines: ScannedLines, row: int) -> str:
        return f"{short_repr(lines.faulty_word(row))} {_PROBLEMS[lines.rows[row, FAULT]]} {SKIP_ADVICE}"

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        lines = self.scan_lines(chunk.data)
        before_bar = {
            LABELS: lines.labels,
            IMPORTANCE: lambda: _with_default(lines.numbers[:, WEIGHT], 1),
            INITIAL: lambda: _with_default(lines.numbers[:, OFFSET], 0),
            TAG: lines.notes,
        }
        columns = {name: before_bar[name]() for name in wanted if name in before_bar}
        columns |= self._sparse_columns(lines, [name for name in wanted if name not in before_bar])
        faults = self.find_faults(lines)
        if LABELS in wanted and not (self.offset or INITIAL in wanted or INITIAL in self._ignored):
            late = _differ_from(lines.numbers[:, OFFSET], 0)
            advice = (
                f"this line has an initial prediction, though the first lines have none. Give `--offset {INITIAL}`."
            )
            if late.any():
                faults.append(Fault(late, lambda row: advice))
        return RawTable(columns, lines.count, faults)

    def _sparse_columns(self, lines: ScannedLines, wanted: list[str]) -> Iterator[tuple[str, StoredColumn]]:
        """Yield the name and the entries of each wanted namespace. The others go to OTHERS, if it is wanted."""
        names, codes = _column_names(lines)
        indices = {name: n for n, name in enumerate(wanted)}
        unwanted = len(wanted)
        fallbacks = [unwanted if name_key(name) in self._ignored else indices.get(OTHERS, unwanted) for name in names]
        columns = np.array([indices.get(*pair) for pair in zip(names, fallbacks, strict=True)], np.int32).take(codes)
        for name, entries in zip(wanted, lines.sparse_columns(columns, len(wanted)), strict=True):
            if name == OTHERS and len(entries.keys):
                groups = np.flatnonzero(columns == indices[OTHERS])
                owners = np.repeat(codes[groups], lines.groups[groups, END_ENTRY] - lines.groups[groups, FIRST_ENTRY])
                entries = _prefix_names(entries, from_strings(names).take(from_numpy(owners)))
            yield name, StoredColumn(entries)


def _with_default(values: Array, default: float) -> StoredColumn:
    """Return numbers as a column, with a default in the rows that give none."""
    return StoredColumn(from_numpy(np.where(np.isnan(values), default, values)))


def _differ_from(values: Array, default: float) -> Array:
    """Return which rows give a number, and one that is not the default."""
    return np.asarray((values != default) & ~np.isnan(values))


def _column_names(lines: ScannedLines) -> tuple[list[str], Array]:
    """Return the column of each distinct namespace in these lines, and for each group its index among them.

    A namespace without a name is the column `features`. One that is named like another column gets a bar in front.
    """
    written, codes = lines.namespaces()
    names = [name.decode(errors="replace") or FEATURES for name in written]
    taken = (LABELS, IMPORTANCE, INITIAL, TAG)
    return [f"|{name}" if name.casefold() in taken else name for name in names], codes


def _prefix_names(entries: pa.Array, namespaces: pa.Array) -> pa.Array:
    """Return a sparse column with its entries named namespace^name, given the namespace of each."""
    starts, names, values = to_entries(entries)
    prefixed = arrow.compute().binary_join_element_wise(namespaces, names, from_strings(["^"])[0])
    return from_entries(starts, prefixed, values)
