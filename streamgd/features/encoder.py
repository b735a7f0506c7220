"""Arrow tables to batches, in two steps: a draft on any thread, then admission in the order of the rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_strings, validity
from streamgd.batch import OFFSET, TARGET, WEIGHT, Batch, Layout
from streamgd.buffers import pooled
from streamgd.errors import RowError
from streamgd.features.levels import Lookup, Vocabulary, slots_of
from streamgd.features.numbers import LARGEST, as_rows, constant, floats
from streamgd.features.target import Target
from streamgd.features.terms import JOINT, Interaction, Term, Terms
from streamgd.schema import Column

_SKIP = "Mend it, or give --on-bad-rows skip."


class Draft(NamedTuple):
    values: Array
    slots: Array | None
    """None while a level has no slot."""
    lookups: list[Lookup]
    """What gives the slots then."""
    gappy: Array
    """The dense columns that have a gap."""
    labels: list[Any] | None
    used: Array | None
    """Which of the table's rows these are, if not all."""
    skipped: dict[str, int]
    """How many of the others there are for each reason."""
    fold: Array = np.zeros(0, np.int8)

    def source_row(self, row: int) -> int:
        return row if self.used is None else int(np.flatnonzero(self.used)[row])


@dataclass
class Encoder:
    target: Target
    columns: list[Column] = field(default_factory=list)
    interactions: list[Interaction] = field(default_factory=list)
    weight: str | None = None
    offset: str | None = None
    ignored: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    """Columns that joined while learning online, and that data to score may lack."""
    extras: dict[str, list[float]] = field(default_factory=dict)
    """The keys of sparse dicts, such as words. A number has its count and sum of squares; text has neither."""
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    gaps: Array = field(default_factory=lambda: np.zeros(0, np.int32))

    def __post_init__(self) -> None:
        self.terms = Terms.of(self.columns, self.interactions)
        if not len(self.gaps):
            self.gaps = np.full(1 + len(self.terms.labels), -1, np.int32)

    def add(self, column: Column) -> int:
        """Take in another column, and return its place among the dense or the sparse ones."""
        self.columns = [*self.columns, column]
        self.terms = Terms.of(self.columns, self.interactions)
        if column.kind == "text":
            return sum(other.kind == "text" for other in self.columns) - 1
        place = 1 + sum(other.size for other in self.columns[:-1] if other.kind != "text")
        self.gaps = np.insert(self.gaps, place, [-1] * column.size)
        return place

    def yield_target_name(self, taken: Collection[str]) -> None:
        """Rename a target whose name, a mere default when learning online, turns out to be a column's."""
        column = self.target.column
        self.target.column = replace(column, name=free_name(column.name, taken))

    def reads(self, target: bool, available: set[str] | None = None) -> list[Column]:
        """The columns to ask a source for. With `available`, optional ones are asked for only if among them."""
        wanted = [self.target.column] * target + self.columns
        wanted += [Column(name, "number") for name in (self.offset, self.weight if target else None) if name]
        if available is not None:
            wanted = [column for column in wanted if column.name in available or column.name not in self.optional]
            wanted += [Column(n, "number" if self.extras[n] else "text") for n in sorted(available & {*self.extras})]
        return list({column.name: column for column in reversed(wanted)}.values())[::-1]

    def layout(self) -> Layout:
        groups, hashed = self.vocabulary.slots([term.name for term in self.terms.sparse]), self.vocabulary.hashed
        groups.append(np.arange(hashed.start, hashed.stop))
        return Layout(self.vocabulary.size, self.gaps, groups, self.terms.plain)

    def bare_columns(self, table: pa.RecordBatch) -> list[Array] | None:
        """The target and the numbers, if that is all there is to the rows."""
        if self.terms.sparse or self.interactions or self.weight or self.offset or self.target.most_labels:
            return None
        if any(array.null_count for array in table.columns):
            return None
        return [x for column in (self.target.column, *self.columns) for x in floats(column, table.column(column.name))]

    def no_rows(self) -> Batch:
        sparse = len(self.terms.sparse)
        values = np.zeros((0, TARGET + len(self.gaps) + sparse - self.terms.plain))
        return Batch(values, np.zeros((0, sparse), np.int32), self.gaps)

    def draft(
        self, table: pa.RecordBatch, bad: Array | None = None, skip: bool = False, weight: Array | None = None
    ) -> Draft:
        """Encode what needs no change to the encoder. With a target in the table, rows that lack one are dropped.

        `bad` marks rows to drop, and `skip` drops faulty ones too. A `weight` may be given beside the table.
        """
        arrays, rows, labels = dict(zip(table.schema.names, table.columns, strict=True)), table.num_rows, None

        def numbers(term: Term) -> list[Array]:
            factors = [_floats(column, arrays, rows) for column in term.numbers]
            if len(factors) == 1:
                return factors[0]
            with np.errstate(all="ignore"):
                return [factors[0][0] * factors[1][0]]

        columns = [constant(1, rows) if weight is None else weight, constant(0, rows), constant(1, rows)]
        roles = {OFFSET: self.offset}
        if self.target.column.name in arrays:
            roles |= {WEIGHT: self.weight, TARGET: self.target.column.name}
        for place, name in roles.items():
            if name in arrays and place == TARGET and self.target.most_labels:
                labels, columns[place] = self.target.numbered(arrays[name])
            elif name and name in arrays:
                [columns[place]] = floats(Column(name, "number"), arrays[name])
        columns += [values for term in self.terms.dense for values in numbers(term)]
        texts = [(term.name, _levels(term, arrays, rows)) for term in self.terms.sparse]
        amounts = [(term.name, numbers(term)[0] / term.scale) for term in self.terms.sparse if term.numbers]
        for name, levels, amount in self._extras(arrays, rows):
            texts.append((name, levels))
            amounts.append((name, amount))
        values, odd = as_rows(columns + [np.where(np.isnan(amount), 0.0, amount) for _, amount in amounts])
        names = [self.weight or "weight", self.offset, self.target.column.name, *self.terms.labels]
        weighted = weight is not None or self.weight in arrays
        used, skipped = self._usable(values, odd, names + [name for name, _ in amounts], weighted, bad, skip)
        if used is not None:
            values = np.compress(used, values, axis=0, out=pooled((int(used.sum()), values.shape[1])))
        gappy = [
            j for j in np.flatnonzero(odd[TARGET : TARGET + len(self.gaps)]) if np.isnan(values[:, TARGET + j]).any()
        ]
        slots, lookups = None, [self.vocabulary.find(*text, used) for text in texts]
        if not any(len(levels.new_keys) for levels in lookups):
            slots, lookups = slots_of(lookups, len(values)), []
        return Draft(values, slots, lookups, np.array(gappy, int), labels, used, skipped)

    def _extras(self, arrays: dict[str, pa.Array], rows: int) -> Iterator[tuple[str, pa.Array, Array]]:
        for name in sorted(arrays.keys() & self.extras.keys()):
            if self.extras[name]:
                [amount] = floats(Column(name, "number"), arrays[name])
                yield name, pa.nulls(rows, pa.string()), amount / self.extra_scale(name)
            else:
                valid = validity(arrays[name])
                yield name, arrays[name], np.ones(rows) if valid is None else valid.astype(float)

    def extra_scale(self, name: str) -> float:
        count, squares = self.extras[name]
        return float((squares / count) ** 0.5) if squares else 1.0

    def _usable(
        self, values: Array, odd: Array, names: list[Any], weighted: bool, bad: Array | None, skip: bool
    ) -> tuple[Array | None, dict[str, int]]:
        none, target = np.zeros(len(values), bool), self.target
        dropped = {"bad": none if bad is None else bad}
        dropped["without a target"] = np.isnan(values[:, TARGET]) & ~dropped["bad"] if odd[TARGET] else none
        faults = [
            (int(j), np.abs(values[:, j]) > LARGEST, "which is too large to learn from") for j in np.flatnonzero(odd)
        ]
        faults += [(j, np.isnan(values[:, j]), "but every row needs one") for j in (WEIGHT, OFFSET) if odd[j]]
        if weighted:
            faults.append((WEIGHT, values[:, WEIGHT] < 0, "but a weight cannot be negative"))
        if target.least is not None:
            faults.append((TARGET, values[:, TARGET] < target.least, f"but {target.needs}"))
        for j, mask, why in faults:
            mask &= ~(dropped["bad"] | dropped["without a target"])
            if mask.any() and not skip:
                row = int(mask.argmax())
                found = "is missing" if np.isnan(values[row, j]) else f"is {values[row, j]:g}"
                raise RowError(f"{names[j]!r} {found}, {why}. {_SKIP}", row)
            dropped["bad"] = dropped["bad"] | mask
        used = ~(dropped["bad"] | dropped["without a target"])
        if weighted:
            dropped["with weight 0"] = used & (values[:, WEIGHT] == 0)
            used &= ~dropped["with weight 0"]
        skipped = {reason: count for reason, mask in dropped.items() if (count := int(np.count_nonzero(mask)))}
        return used if skipped else None, skipped

    def finish(self, draft: Draft, admit: bool) -> Batch:
        """The draft's batch. New levels, gaps and labels get their numbers only if they are admitted."""
        if draft.labels is not None:
            try:
                self.target.number(draft.labels, draft.values[:, TARGET], admit)
            except RowError as error:
                raise RowError(str(error), draft.source_row(error.row)) from None
        if admit:
            self.admit_gaps(draft.gappy)
            for levels in draft.lookups:
                self.vocabulary.admit(levels)
        slots = slots_of(draft.lookups, len(draft.values)) if draft.slots is None else draft.slots
        return Batch(draft.values, slots, self.gaps, fold=draft.fold)

    def admit_gaps(self, columns: Array) -> None:
        for j in columns[self.gaps[columns] < 0]:
            self.gaps[j] = self.vocabulary.unnamed_slot()


def free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _floats(column: Column, arrays: dict[str, pa.Array], rows: int) -> list[Array]:
    return floats(column, arrays[column.name]) if column.name in arrays else [constant(np.nan, rows)] * column.size


def _levels(term: Term, arrays: dict[str, pa.Array], rows: int) -> pa.Array:
    parts = [arrays[c.name] if c.name in arrays else pa.nulls(rows, pa.string()) for c in term.texts]
    if len(parts) == 1:
        return parts[0]
    import pyarrow.compute as pc

    joint = from_strings([JOINT])[0]
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), joint, null_handling="replace")
