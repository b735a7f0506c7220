"""The terms for a sparse column, and for its crossing with another column: a feature for each name that an entry has.

Such a column holds maps, tags, or the features of libsvm and Vowpal Wabbit files. `scales.py` chooses the scales of its
entries, and `pairs.py` crosses them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_numpy, from_strings, to_entries
from streamgd.core.errors import RowError
from streamgd.core.schema import LARGEST, SPARSE, Column
from streamgd.features.formula import JOINT, Formula
from streamgd.features.inputs import Event, Table
from streamgd.features.terms.levels import level_name
from streamgd.features.terms.pairs import pair_entries
from streamgd.features.terms.scales import SplitEntries, choose_scales, split_entries
from streamgd.features.terms.term import DenseTerm, Entries, Feature, SparseTerm, TermContext
from streamgd.features.vocabulary.vocabulary import Vocabulary
from streamgd.values.events import too_large

_FIRST_ROWS, _FIRST_ENTRIES = 16, 1000
"""Without a sample, scales follow the first events until these have so many rows or entries, and then stay."""


def _entries_of(table: Table, column: Column) -> Entries:
    """Return the entries of a sparse column. There are none if the table lacks it."""
    maps = table.arrays[column.name] if column.name in table.arrays else pa.nulls(table.rows, SPARSE)
    return Entries(*to_entries(maps))


@dataclass
class SparseColumn(DenseTerm, SparseTerm):
    """A feature for each name in a sparse column.

    Quantities that most rows have are dense features, so that they are learned as the columns of a table would be.
    """

    kind = "sparse column"
    sampled_rows: ClassVar[int] = 8192
    """At most about so many rows decide the scales."""

    scale: float = 1.0
    """The usual size of an entry."""
    scales: dict[str, float] = field(default_factory=dict)
    """The sizes of those names whose entries are of quite another size."""
    common: list[str] = field(default_factory=list)
    """The names that are dense features."""
    first_rows: list[list[tuple[str, float]]] | None = None
    """Where there was no sample, the entries of the events so far, until they are enough to give the scales."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        return cls(name, columns)._with_scales(context) if [column.kind for column in columns] == ["sparse"] else None

    def _with_scales(self, context: TermContext) -> Self:
        """Return the term with the scales and common names that the sample shows, or ready to find scales in events."""
        runs = [run.select(list(dict.fromkeys(self.may_read()))) for run in context.sample.runs]
        if not context.settings.standardize:
            return self
        if not runs:
            return replace(self, first_rows=[])
        step = 1 + sum(map(len, runs)) // self.sampled_rows
        rows = pa.concat_batches([run.take(from_numpy(np.arange(0, len(run), step))) for run in runs])
        _, names, values = self._unscaled(Table(rows))
        return replace(self, **choose_scales(names, values, len(rows))._asdict())

    @property
    def rows_to_measure(self) -> int:
        return 0 if self.first_rows is None else _FIRST_ROWS - len(self.first_rows)

    def update_scales(self, event: Event) -> dict[str, float]:
        if self.first_rows is None or not (entries := self._unscaled_of_event(event)):
            return {}
        earlier = {name: self.scale_of(name) for row in self.first_rows for name, _ in row}
        rows = [*self.first_rows, entries]
        names, values = zip(*(entry for row in rows for entry in row), strict=True)
        self.scale, self.scales, _ = choose_scales(from_strings(list(names)), np.array(values), len(rows), dense=False)
        self.first_rows = rows if len(rows) < _FIRST_ROWS and len(names) < _FIRST_ENTRIES else None
        vars(self).pop("_special_names", None)  # the cached property is out of date
        return {name: self.scale_of(name) / scale for name, scale in earlier.items() if self.scale_of(name) != scale}

    def end_training(self, means: Mapping[str, float]) -> None:
        """Keep the scales as they are from now on."""
        self.first_rows = None

    def _unscaled(self, table: Table) -> Entries:
        """Return all the entries of a table, common ones included, as they are before scaling."""
        return _entries_of(table, self.columns[0])

    def _unscaled_of_event(self, event: Event) -> list[tuple[str, float]]:
        """Return all the entries of one row, as they are before scaling."""
        return event.entries(self.columns[0])

    def feature(self, level: str) -> Feature:
        return {"name": f"{self.name}[{level}]", "kind": "entry", **self._origin(), "entry": level}

    def features(self) -> list[Feature]:
        return [self.feature(name) for name in self.common]

    def common_entries(self) -> list[str]:
        return self.common

    def scale_of(self, level: str) -> float:
        return self.scales.get(level, self.scale)

    def of_table(self, table: Table) -> list[Array]:
        return list(self._split(table)[0]) if self.common else []

    def entries(self, table: Table) -> Entries:
        if self.common or self.scales:
            return self._split(table)[1]
        entries = self._unscaled(table)
        return entries if self.scale == 1 else entries._replace(values=entries.values / self.scale)

    @cached_property
    def _special_names(self) -> tuple[Vocabulary, Array]:
        """A vocabulary that numbers the common names and then those with scales, and an array of scales.

        The array has the usual scale first, and then that of each of these names.
        """
        names, vocabulary = [*self.common, *self.scales], Vocabulary()
        vocabulary.insert(vocabulary.find("", from_strings(names)))
        return vocabulary, np.array([self.scale, *map(self.scale_of, names)], float)

    def _split(self, table: Table) -> tuple[Array, Entries]:
        """Return a table's dense features and its other entries, scaled. This is done once for each table."""
        if self.name not in table.shared:
            starts, names, values = self._unscaled(table)
            vocabulary, scales = self._special_names
            dense = np.zeros((len(self.common), table.rows))
            out = SplitEntries(dense, np.empty_like(starts), allocate(values.shape, np.int32), allocate(values.shape))
            kept = int(split_entries(starts, vocabulary.find("", names).found, values, scales, out))
            names = pa.DictionaryArray.from_arrays(from_numpy(out.entries[:kept]), names, safe=False)
            table.shared[self.name] = dense, Entries(out.starts, names, out.values[:kept])
        return table.shared[self.name]  # type: ignore[no-any-return]

    def of_event(self, event: Event) -> list[float]:
        if not self.common:
            return []
        sums = dict.fromkeys(self.common, 0.0)
        for name, value in self._unscaled_of_event(event):
            if name in sums:
                sums[name] += value
        return list(sums.values())

    def entries_of_event(self, event: Event) -> list[tuple[str, float]]:
        common, entries = set(self.common), self._unscaled_of_event(event)
        return [(name, value / self.scale_of(name)) for name, value in entries if name not in common]


@dataclass
class EntryPairs(SparseColumn):
    """The product of each entry of one column with each of the other. A level or a number is one entry."""

    kind = "entry pairs"
    sampled_rows = 2048

    fill: float = 0.0
    """What stands for a number that is missing."""
    lowered: bool = False
    """Whether levels are taken in lower case."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        if len(columns) != 2 or all(column.kind != "sparse" for column in columns):
            return None
        term = cls(name, columns, lowered=any(column.name in context.caseless for column in columns))
        for column in columns:
            if column.kind not in ("sparse", "text") and len(values := context.numbers(column)):
                term.fill = float(values.mean())
        try:
            return term._with_scales(context)
        except RowError:  # the pass over the data can say where
            return term

    def feature(self, level: str) -> Feature:
        parts = level.split(JOINT, 1)
        name = ":".join(map(_part_name, self.columns, parts))
        return {"name": name, "kind": "entry", "column": self.name, "parts": self.may_read(), "entry": parts}

    def one_entry(self, column: Column) -> Formula:
        """Return the definition of the one entry that a level or a number is."""
        return Formula(texts=[(column, self.lowered)]) if column.kind == "text" else Formula([(column, self.fill)])

    def _part(self, table: Table, column: Column) -> Entries:
        """Return the entries that one of the two columns gives to the pairs."""
        if column.kind == "sparse":
            return _entries_of(table, column)
        entry, blank = self.one_entry(column), from_strings([""])[0]
        names = entry.levels(table).cast(pa.string()).fill_null(blank) if entry.texts else pa.repeat(blank, table.rows)
        return Entries(np.arange(table.rows + 1), names, np.ascontiguousarray(entry.values(table)))

    def _part_of_event(self, event: Event, column: Column) -> list[tuple[str, float]]:
        """Return the entries that one of the two columns gives to the pairs of one row."""
        if column.kind == "sparse":
            return event.entries(column)
        entry = self.one_entry(column)
        return [(entry.level(event), entry.value(event))]

    def _unscaled(self, table: Table) -> Entries:
        first, second = (self._part(table, column) for column in self.columns)
        entries = pair_entries(first, second, once=self.columns[0] == self.columns[1])
        starts, _, values = entries
        if (large := np.abs(values) > LARGEST).any():
            row = int(np.searchsorted(starts, large.argmax(), "right")) - 1
            raise RowError(str(too_large(self.name, float(values[large.argmax()]))), row)
        return entries

    def _unscaled_of_event(self, event: Event) -> list[tuple[str, float]]:
        first, second = (self._part_of_event(event, column) for column in self.columns)
        both_ways = self.columns[0] != self.columns[1]
        pairs = [(a + JOINT + b, x * y) for a, x in first for b, y in second if x * y and (both_ways or a <= b)]
        if (largest := max((abs(value) for _, value in pairs), default=0)) > LARGEST:
            raise too_large(self.name, largest)
        return pairs


def _part_name(column: Column, name: str) -> str:
    """Return the name in reports of one half of a pair."""
    if column.kind == "sparse":
        return f"{column.name}[{name}]"
    return level_name(column, name) if column.kind == "text" else column.name
