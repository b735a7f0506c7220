"""Vowpal Wabbit's text format. Each namespace is a column."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_entries, from_numpy, from_strings, to_entries
from streamgd.core.messages import shown
from streamgd.core.schema import name_key
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.sparse import kernels
from streamgd.data.formats.sparse.kernels import END, FAULT, FIRST, SECOND, THIRD
from streamgd.data.formats.sparse.lines import FEATURES, LABELS, SKIP, ScannedLines, SparseReader, numbers_or
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.values import arrow
from streamgd.values.stored import Fault, StoredColumn

IMPORTANCE, INITIAL, TAG = "importance", "initial", "tag"
OTHERS = "other namespaces"
"""The column of the namespaces that have none of their own, since they come too late or are too many."""
HEAD_BYTES, PROBE_BYTES = 1 << 20, 1 << 15
MOST_NAMESPACES = 1000
PROBLEMS = {
    kernels.NO_BAR: "starts a line that has no | before its features.",
    kernels.BAD_HEAD: "is no importance weight, initial prediction or tag. A tag starts with ' or touches the |.",
    kernels.BAD_ENTRY: "has no finite number after its colon, or no name before it.",
    kernels.BAD_SCALE: "has no finite number as the scale of its namespace.",
    kernels.OTHER_LABEL: "is part of a contextual bandit, cost-sensitive, multilabel or multi-line example, "
    "but a model learns one number or class for each line.",
}


class VowpalReader(SparseReader):
    scan = kernels.scan_vowpal
    unlisted = (IMPORTANCE, INITIAL, TAG)
    any_offset = INITIAL
    open_ended = sparse = True

    def __init__(self, text_file: TextFile, start: int, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text_file, start, options, expected)
        self._ignored = set(map(name_key, options.ignore))
        counts, size = Counter[str](), 0
        missing = set(map(name_key, expected)) - {LABELS, OTHERS, *self.unlisted}
        for data in self.sample_lines(HEAD_BYTES, PROBE_BYTES, lambda: missing <= set(map(name_key, counts))):
            lines = self.scanned(data)
            size += len(data)
            names, codes = _namespaces(lines)
            counts.update(dict(zip(names, np.bincount(codes).tolist(), strict=True)))
            self.weight = IMPORTANCE if _differ(lines.numbers[:, SECOND], 1).any() else self.weight
            self.offset = INITIAL if _differ(lines.numbers[:, THIRD], 0).any() else self.offset
        common = {name for name, _ in counts.most_common(MOST_NAMESPACES)}
        self.names = [LABELS, *(name for name in counts if name in common or name_key(name) in missing)]
        if size >= HEAD_BYTES or len(counts) > MOST_NAMESPACES:  # the rest may have what these lines lack
            self.names.append(OTHERS)
            self.weight = IMPORTANCE

    def explain(self, lines: ScannedLines, row: int) -> str:
        return f"{shown(lines.word(row))} {PROBLEMS[lines.rows[row, FAULT]]} {SKIP}"

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        lines = self.scanned(chunk.data)
        heads = {
            LABELS: lines.labels,
            IMPORTANCE: lambda: numbers_or(lines.numbers[:, SECOND], 1),
            INITIAL: lambda: numbers_or(lines.numbers[:, THIRD], 0),
            TAG: lines.notes,
        }
        columns = {name: heads[name]() for name in wanted if name in heads}
        columns |= self._sparse_columns(lines, [name for name in wanted if name not in heads])
        faults = self.faults(lines)
        if LABELS in wanted and not (self.offset or INITIAL in wanted or INITIAL in self._ignored):
            late = _differ(lines.numbers[:, THIRD], 0)
            advice = f"this line has an initial prediction, though the first lines have none. Give --offset {INITIAL}."
            faults += [Fault(late, lambda row: advice)] if late.any() else []
        return RawTable(columns, lines.count, faults)

    def _sparse_columns(self, lines: ScannedLines, wanted: list[str]) -> Iterator[tuple[str, StoredColumn]]:
        names, codes = _namespaces(lines)
        places = {name: n for n, name in enumerate(wanted)}
        unwanted = len(wanted)
        rest = [unwanted if name_key(name) in self._ignored else places.get(OTHERS, unwanted) for name in names]
        columns = np.array([places.get(*pair) for pair in zip(names, rest, strict=True)], np.int32).take(codes)
        for name, entries in zip(wanted, lines.entries(columns, len(wanted)), strict=True):
            if name == OTHERS and len(entries.keys):
                groups = np.flatnonzero(columns == places[OTHERS])
                owners = np.repeat(codes[groups], lines.groups[groups, END] - lines.groups[groups, FIRST])
                entries = _prefixed(entries, from_strings(names).take(from_numpy(owners)))
            yield name, StoredColumn(entries)


def _differ(values: Array, usual: float) -> Array:
    return np.asarray((values != usual) & ~np.isnan(values))


def _namespaces(lines: ScannedLines) -> tuple[list[str], Array]:
    """The names of the columns that these lines have, and which of them each group belongs to."""
    spelt, codes = lines.namespaces()
    names = [name.decode(errors="replace") or FEATURES for name in spelt]
    taken = (LABELS, IMPORTANCE, INITIAL, TAG)
    return [f"|{name}" if name.casefold() in taken else name for name in names], codes


def _prefixed(entries: pa.Array, namespaces: pa.Array) -> pa.Array:
    starts, names, values = to_entries(entries)
    return from_entries(
        starts, arrow.compute().binary_join_element_wise(namespaces, names, from_strings(["^"])[0]), values
    )
