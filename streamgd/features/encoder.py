"""Arrow tables to batches, in two steps: a draft on any thread, then admission in the order of the rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamgd.batches.accumulator import Renumbering
from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Bag, Batch, Grid, Layout, Sparse
from streamgd.batches.buffers import pooled
from streamgd.batches.columns import MISSING, Floats
from streamgd.core.arrays import Array, from_strings, require, validity, within
from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column, Sample, folded
from streamgd.features.entries import side_by_side
from streamgd.features.grids import grid_entries
from streamgd.features.groups import group_keys
from streamgd.features.inputs import Table
from streamgd.features.lookup import Budget
from streamgd.features.numbers import as_rows, constant
from streamgd.features.references import reference_indices
from streamgd.features.target import Target
from streamgd.features.terms import restored
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.numbers import Absent, Clipped, Numbers
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.term import DenseTerm, Factor, NamedTerm, SparseTerm, Term
from streamgd.features.usable import Demands, usable
from streamgd.features.vocabulary import Lookup, Vocabulary, indices_of

NO_BUDGET = Budget(names=1 << 30, text_bytes=1 << 30, sparse_names=1 << 30)
_SHARED_WEIGHTS = 6_000_000
"""What the classes of a model with sparse terms divide among them."""
_FEWEST_FEATURES = 1 << 13
_UNCOUNTED_CLASSES = 64
MOST_WEIGHTS = 1 << 25


class Draft(NamedTuple):
    values: Array
    levels: Array | None
    """None while a level has no index."""
    lookups: list[Lookup]
    """What gives the indices then."""
    entries: list[tuple[Sparse, Lookup]]
    """For each sparse term, all but the indices, and what gives those."""
    smooth: Sparse | None
    """The entries of the smooth terms, if there are any."""
    group: Array
    used: Array | None
    """Which of the table's rows these are, if not all."""
    skipped: Mapping[str, int] = {}
    """How many of the others there are for each reason."""
    incomplete: Array = np.zeros(0, np.intp)
    """The dense columns that have a missing value."""
    labels: list[Any] | None = None
    fold: Array = np.zeros(0, np.int8)

    def source_row(self, row: int) -> int:
        return row if self.used is None else int(np.flatnonzero(self.used)[row])


@dataclass
class Encoder:
    target: Target
    terms: list[Term] = field(default_factory=list)
    weight: str | None = None
    offset: str | None = None
    ignored: list[str] = field(default_factory=list)
    """The other columns of the training data."""
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    flags: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    group: Column | None = None
    """It says which cluster a row is in."""
    group_caseless: bool = False
    absorbed: list[str] = field(default_factory=list)
    """The names of the factors that are fixed effects."""
    references: dict[str, str] = field(default_factory=dict)
    """By column, the level that others are to be measured against."""
    starts: list[int] = field(default_factory=list)
    """The first feature index of each smooth term."""

    def __post_init__(self) -> None:
        self.named = [term for term in self.terms if isinstance(term, NamedTerm)]
        self.dense = [term for term in self.terms if isinstance(term, DenseTerm)]
        self._stretches = [(bare, list(terms)) for bare, terms in groupby(self.dense, lambda term: term.bare)]
        self.factors = sorted((t for t in self.terms if isinstance(t, Factor)), key=lambda term: term.multiplied)
        self.multiplied = [term for term in self.factors if term.multiplied]
        self.sparse = [term for term in self.terms if isinstance(term, SparseTerm)]
        self.smooths = [term for term in self.terms if isinstance(term, Smooth)]
        self.starts = self.starts + [self.vocabulary.unnamed_index(t.size) for t in self.smooths[len(self.starts) :]]
        self.columns = list(dict.fromkeys(column for term in self.terms for column in term.columns))
        self.features = [feature for term in self.dense for feature in term.features()]
        """The dense ones, without the intercept."""
        self.vocabulary.caseless = {term.name: term.keeps_selectors for term in self.named if term.caseless}
        self.vocabulary.sparse = {term.name for term in self.sparse}
        if added := 1 + len(self.features) - len(self.flags):
            self.flags = np.append(self.flags, np.full(added, -1, np.int32))

    def add(self, terms: list[Term]) -> None:
        """New dense features come last, and new factors after the others that have no multiplier."""
        self.terms = [*self.terms, *terms]
        self.__post_init__()

    def substitute(self, terms: list[Term]) -> None:
        """Put dense terms in the place of those that have their names, and as many features."""
        by_name = {term.name: term for term in terms}
        self.terms = [by_name.get(term.name, term) if isinstance(term, DenseTerm) else term for term in self.terms]
        self.__post_init__()

    def let_go_on(self, names: Collection[str]) -> None:
        """Let the slopes of these numbers go on beyond their curves."""
        self.substitute([Numbers(t.name, t.columns) for t in self.dense if isinstance(t, Clipped) and t.name in names])

    def beyond_curves(self, rows: pa.RecordBatch) -> Array:
        """Return whether each row has a number beyond the range of its curve."""
        table, beyond = Table(rows), np.zeros(rows.num_rows, bool)
        for term in self.smooths:
            if (axis := term.number_axis) is not None:
                [values] = table.numbers(term.columns[0])
                beyond |= (values < axis.knots[0]) | (values > axis.knots[-1])
        return beyond

    def set_budget(self, classes: int = 0, sure: bool = False) -> None:
        """Size the vocabulary for the sparse terms. Unless `sure`, there may be more than so many classes."""
        vocabulary, budget = self.vocabulary, self.vocabulary.budget
        if all(isinstance(term, Keys) for term in self.sparse) or vocabulary.hashed:  # keys have a limit of their own
            return
        outputs = max(classes, len(self.target.labels), 1 if sure else _UNCOUNTED_CLASSES)
        share = max(_FEWEST_FEATURES, _SHARED_WEIGHTS // (2 * outputs if self.target.most_labels > 2 else 1))
        most = min(share, max(term.most_features for term in self.sparse))
        vocabulary.budget = budget._replace(sparse_names=most, buckets=min(most, budget.buckets))

    def admit_usual_names(self, sample: Sample) -> None:
        for term in self.sparse:
            if (names := term.usual_names(sample, self.vocabulary.budget.sparse_names // len(self.sparse))) is not None:
                self.vocabulary.admit(self.vocabulary.find(term.name, names))

    def check_size(self) -> None:
        classes, features = len(self.target.labels), len(self.flags) + self.vocabulary.size
        if self.sparse and classes > 2 and classes * features > MOST_WEIGHTS:
            raise DataError(
                f"{classes:,} classes times {features:,} features are more than the {MOST_WEIGHTS:,} weights that a "
                "model with text or sparse columns can have. Merge the rarest classes, or leave out a column."
            )

    def admit_spellings(self, usual: dict[str, list[str]]) -> None:
        """A level is named as it is first met, so the usual spellings of each column's levels go first."""
        for term in self.factors:
            texts = [column.name for column in term.columns if column.kind == "text"]
            if term.caseless and len(texts) == 1 and usual.get(texts[0]):
                self.vocabulary.admit(self.vocabulary.find(term.name, from_strings(usual[texts[0]])))

    def terms_with(self, places: Array) -> list[str]:
        """The names of the terms that have these coefficients: the dense ones first, then width + index."""
        width, chosen = len(self.flags), np.zeros(len(self.flags) + self.vocabulary.size + 1, bool)
        chosen[places] = True
        flagged = chosen[np.where(self.flags < 0, -1, width + self.flags)]
        names = [f["column"] for f, used in zip(self.features, (chosen[:width] | flagged)[1:], strict=True) if used]
        owners = [term.name for term in self.named]
        names += [
            name for name, own in zip(owners, self.vocabulary.indices(owners), strict=True) if chosen[width + own].any()
        ]
        return list(dict.fromkeys(names)) or ["hashed levels"]

    def empty_columns(self, totals: Array) -> list[str]:
        """The uncrossed number columns that have had no value, given each dense column's weight of values."""
        empty = {feature["name"] for feature, total in zip(self.features, totals[1:], strict=True) if not total}
        uses = Counter(self.may_read())
        return [c.name for c in self.columns if c.kind == "number" and c.name in empty and uses[c.name] == 1]

    def retire(self, name: str) -> None:
        """Stop reading an empty column as numbers. Its feature keeps its place, and stays missing."""
        self.terms = [Absent(f"{name} as a number", []) if term.name == name else term for term in self.terms]
        self.__post_init__()

    def yield_target_name(self, taken: Collection[str]) -> None:
        """Rename a target whose name, a mere default when learning online, turns out to be a column's."""
        column = self.target.column
        self.target.column = replace(column, name=free_name(column.name, taken))

    def reads(self, target: bool, names: Collection[str]) -> list[Column]:
        """The columns to ask of data that has these. Optional ones are asked for only if they are among them."""
        present = set(map(folded, names))
        available = {name for name in self.may_read() if folded(name) in present}
        wanted = [self.target.column] * target + [column for term in self.terms for column in term.reads(available)]
        wanted += [Column(name, "number") for name in (self.offset, self.weight if target else None) if name]
        if target and self.group and folded(self.group.name) in present:
            wanted.append(self.group)
        return list({column.name: column for column in reversed(wanted)}.values())[::-1]

    def has_level(self, word: str) -> bool:
        """Return whether some factor, or the target, has learned this word."""
        is_label = bool(self.target.labels) and self.target.position(word) is not None
        return is_label or any(self.vocabulary.is_named(term.name, word) for term in self.factors)

    def may_read(self) -> list[str]:
        """The names of all columns that the terms can use."""
        return [name for term in self.terms for name in term.may_read()]

    def layout(self) -> Layout:
        groups = [*self.vocabulary.indices([term.name for term in self.factors]), self.vocabulary.hashed_indices()]
        bags, overflows = [], self.vocabulary.overflows
        for term, own in zip(self.sparse, self.vocabulary.indices([term.name for term in self.sparse]), strict=True):
            if overflows(term.name) and not any(overflows(factor.name) for factor in self.factors):
                own = np.append(own, groups[-1])
                groups[-1] = groups[-1][:0]
            bags.append(Bag(own, term.favours_rare))
        return Layout(
            self.vocabulary.size,
            self.flags,
            groups,
            plain=len(self.factors) - len(self.multiplied),
            bags=tuple(bags),
            absorbed=tuple(n for n, term in enumerate(self.factors) if term.name in self.absorbed),
            references=reference_indices(self.references, self.factors, self.vocabulary),
            grids=tuple(Grid(start, t.size, t.prior) for start, t in zip(self.starts, self.smooths, strict=True)),
        )

    @property
    def has_entries(self) -> bool:
        """Whether its batches have a sparse part."""
        return bool(self.sparse or self.smooths)

    def smooth_entries(self, positions: list[list[Array]]) -> Sparse | None:
        """From the rows' positions on each axis of each smooth term."""
        return grid_entries(self.starts, [term.shape for term in self.smooths], positions) if positions else None

    def settle(self, means: Array) -> None:
        """Tell the terms the mean of each dense column, once training has ended."""
        complete = zip(self.features, means[1:].tolist(), self.flags[1:] < 0, strict=True)
        known = {feature["name"]: mean for feature, mean, is_complete in complete if is_complete}
        for term in self.terms:
            term.settle(known)
        self.vocabulary.forget_dictionaries()
        self.__post_init__()

    def bare_columns(self, rows: pa.RecordBatch) -> Floats | None:
        """The target and the dense features, if that is all there is to the rows."""
        if self.weight or self.offset or self.group or self.named or self.smooths:
            return None
        table = Table(rows)
        (*_, target), labels = self._roles(table, None)
        if labels is not None or (self.target.least is not None and (target < self.target.least).any()):
            return None
        return self._floats([target], table)

    def no_rows(self) -> Batch:
        values = np.zeros((0, TARGET + len(self.flags) + len(self.multiplied)))
        return Batch(values, np.zeros((0, len(self.factors)), np.int32), self.flags)

    def draft(
        self, rows: pa.RecordBatch, bad: Array | None = None, skip: bool = False, weight: Array | None = None
    ) -> Draft:
        """Encode what needs no change to the encoder. With a target in the table, rows that lack one are dropped.

        `bad` marks rows to drop, and `skip` drops faulty ones too. A `weight` may be given beside the table.
        """
        table = Table(rows)
        columns, labels = self._roles(table, weight)
        values, odd = as_rows(self._floats(columns, table))
        weighted = weight is not None or self.weight in table.arrays
        used, skipped = usable(
            values, odd, bad, Demands(self.target, weighted, skip, self.name_of), self._unplaced(table)
        )
        incomplete = np.flatnonzero(odd[TARGET : TARGET + len(self.flags)] & MISSING)
        if used is not None:
            values = values.take(np.flatnonzero(used), 0, pooled((int(used.sum()), values.shape[1])), mode="clip")
            incomplete = incomplete[np.isnan(values[:, TARGET + incomplete]).any(axis=0)]
        return self._indexed(table, values, used)._replace(incomplete=incomplete, labels=labels, skipped=skipped)

    def _unplaced(self, table: Table) -> Array | None:
        """Return whether each row lacks a value in an absorbed column, if any does. Such rows share no effect."""
        columns = {column for term in self.factors if term.name in self.absorbed for column in term.columns}
        present = [own for column in columns if (own := validity(table.text(column))) is not None]
        return ~np.all(present, axis=0) if present else None

    def to_score(self, rows: pa.RecordBatch) -> tuple[Batch, Floats]:
        """All the rows, as a batch that lacks its `values`, and those values in the columns where they lie."""
        table = Table(rows)
        values = self._floats(self._roles(table, None)[0], table)
        return self.finish(self._indexed(table, np.zeros((table.rows, 0)), None), admit=False), values

    def _indexed(self, table: Table, values: Array, used: Array | None) -> Draft:
        """These values, and beside them the features that are known by an index."""
        levels = None
        lookups = [self.vocabulary.find(term.name, term.formula().levels(table), used) for term in self.factors]
        if not any(len(lookup.new_keys) for lookup in lookups):
            levels, lookups = indices_of(lookups, len(values)), []
        entries = [self._entries(term, table, used) for term in self.sparse]
        positions = [[own if used is None else own[used] for own in term.positions(table)] for term in self.smooths]
        return Draft(values, levels, lookups, entries, self.smooth_entries(positions), self._groups(table, used), used)

    def _floats(self, first: list[Array], table: Table) -> Floats:
        """These, then the dense features and the multipliers."""
        parts = [Floats.of(first, table.rows)]
        for bare, terms in self._stretches:
            if bare:
                parts.append(table.floats([term.columns[0].name for term in terms]))
            else:
                parts.append(Floats.of([values for term in terms for values in term.of_table(table)], table.rows))
        return Floats.join([*parts, Floats.of([term.formula().values(table) for term in self.multiplied], table.rows)])

    def _groups(self, table: Table, used: Array | None) -> Array:
        if not (self.group and self.group.name in table.arrays):
            return np.zeros(0, np.int64)
        keys = group_keys(table, self.group, self.group_caseless)
        return keys if used is None else keys[used]

    def _roles(self, table: Table, weight: Array | None) -> tuple[list[Array], list[Any] | None]:
        """The weight, the offset and the target, and the target's labels if any is new."""
        columns = [
            constant(1, table.rows) if weight is None else weight,
            constant(0, table.rows),
            constant(1, table.rows),
        ]
        names, labels = {OFFSET: self.offset}, None
        if self.target.column.name in table.arrays:
            names |= {WEIGHT: self.weight, TARGET: self.target.column.name}
        for place, name in names.items():
            if not name or name not in table.arrays:
                continue
            if place == TARGET and self.target.most_labels:
                labels, columns[place] = self.target.numbered(table.arrays[name])
            else:
                [columns[place]] = table.numbers(Column(name, "number"))
        return columns, labels

    def _entries(self, term: SparseTerm, table: Table, used: Array | None) -> tuple[Sparse, Lookup]:
        starts, names, values = term.entries(table)
        kept = None
        if used is not None:
            lengths = np.diff(starts)
            kept = np.repeat(used, lengths)
            starts, values = np.append(0, np.cumsum(lengths[used])), values[kept]
        return Sparse(starts, values=values), self.vocabulary.find(term.name, names, kept)

    def name_of(self, place: int) -> str:
        """What stands at this place of a row of `Batch.values`."""
        names = [self.weight or "weight", self.offset, self.target.column.name, *(f["name"] for f in self.features)]
        return str([*names, *(term.name for term in self.multiplied)][place])

    def finish(self, draft: Draft, admit: bool) -> Batch:
        """The draft's batch. New levels, flags and labels get their numbers only if they are admitted."""
        if draft.labels is not None:
            try:
                self.target.number(draft.labels, draft.values[:, TARGET], admit)
            except RowError as error:
                raise RowError(error.message, draft.source_row(error.row)) from None
        if admit:
            self.admit_flags(draft.incomplete)
            for lookup in [*draft.lookups, *(lookup for _, lookup in draft.entries)]:
                self.vocabulary.admit(lookup)
            self.check_size()
        levels = indices_of(draft.lookups, len(draft.values)) if draft.levels is None else draft.levels
        return Batch(
            draft.values, levels, self.flags, side_by_side(draft.entries, draft.smooth), draft.fold, draft.group
        )

    def admit_flags(self, columns: Array) -> None:
        for j in columns[self.flags[columns] < 0]:
            self.flags[j] = self.vocabulary.unnamed_index()

    def probe(self, target: Target, more: list[Term]) -> "Encoder":
        """A throwaway encoder that finds what this one would refuse, once it had the further terms."""
        risky = [term for term in [*self.terms, *more] if _may_refuse(term)]
        return Encoder(target, risky, offset=self.offset)

    def blank(self) -> Self:
        """For a worker: the same terms with no levels, since the driver alone decides which keep their names."""
        return replace(self, vocabulary=Vocabulary(NO_BUDGET), flags=np.zeros(0, np.int32), starts=[])

    def merge(self, other: "Encoder") -> Renumbering:
        """Take in the labels, levels and flags that a `blank` copy has met."""
        labels = np.arange(len(other.target.labels), dtype=float)
        try:
            self.target.number(other.target.labels, labels, admit=True)
        except RowError as error:
            raise DataError(error.message[0].upper() + error.message[1:]) from None
        indices, flagged = np.zeros(other.vocabulary.size, np.intp), np.flatnonzero(other.flags >= 0)
        self.admit_flags(flagged)
        indices[other.flags[flagged]] = self.flags[flagged]
        for term, start, theirs in zip(self.smooths, self.starts, other.starts, strict=True):
            indices[theirs : theirs + term.size] = np.arange(start, start + term.size)
        owners = list(other.vocabulary.owners)
        for owner, own, names in zip(
            owners, other.vocabulary.indices(owners), other.vocabulary.levels(owners), strict=True
        ):
            self.vocabulary.admit(lookup := self.vocabulary.find(owner, names))
            indices[own] = lookup.found[: len(names)]
        self.check_size()
        return Renumbering(labels.astype(np.intp), indices)

    def state(self) -> dict[str, Any]:
        return {
            "target": self.target.state(),
            "terms": [term.state() for term in self.terms],
            "weight": self.weight,
            "offset": self.offset,
            "ignored": self.ignored,
            "vocabulary": self.vocabulary.state(),
            "flags": self.flags,
            "cluster": self.group and self.group.state(),
            "cluster_caseless": self.group_caseless,
            "absorbed": self.absorbed,
            "references": self.references,
            "grids": self.starts,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        terms = [restored(term) for term in state["terms"]]
        caseless = {term.name: term.keeps_selectors for term in terms if isinstance(term, NamedTerm) and term.caseless}
        vocabulary, flags = Vocabulary.restore(state["vocabulary"], caseless), state["flags"]
        require(flags.dtype == np.int32 and flags.ndim == 1 and within(flags, -1, vocabulary.size))
        target = Target.restore(state["target"])
        roles, starts = (state["weight"], state["offset"], state["ignored"]), [*map(int, state.get("grids", ()))]
        encoder = cls(target, terms, *roles, vocabulary, flags.copy(), starts=starts)
        encoder.group = state.get("cluster") and Column.restore(state["cluster"])
        encoder.group_caseless = bool(state.get("cluster_caseless"))
        encoder.absorbed = list(state.get("absorbed", ()))
        encoder.references = dict(state.get("references", {}))
        require(len(encoder.flags) == len(flags), len(encoder.smooths) == len(starts))
        require(*(0 <= start <= vocabulary.size - t.size for start, t in zip(starts, encoder.smooths, strict=True)))
        return encoder


def _may_refuse(term: Term) -> bool:
    """Text fits any model, and the readers have checked a sparse column, though not its products."""
    return [column.kind for column in term.columns] not in (["text"], ["text", "text"], ["sparse"])


def free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
