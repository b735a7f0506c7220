"""The encoder, which holds a model's terms and turns Arrow tables into batches of numbers.

Encoding has two steps. `prepare` does nearly all the work, on any thread, and changes nothing. `finish` then gives
new levels and labels their numbers, one batch after another, so that these follow the order of the rows.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamgd.batches.accumulator import Renumbering
from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Bag, Batch, Grid, Layout, Monotone, Sparse
from streamgd.batches.buffers import allocate
from streamgd.batches.columns import MISSING, FloatColumns
from streamgd.core.arrays import Array, are_indices, from_strings, require
from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column, name_key
from streamgd.features.clusters import ClusterColumn
from streamgd.features.entries import side_by_side
from streamgd.features.exposure import exposure_offsets
from streamgd.features.inputs import Table
from streamgd.features.monotone import monotone_column
from streamgd.features.numbers import as_rows, constant
from streamgd.features.references import reference_indices
from streamgd.features.target import Target
from streamgd.features.terms import restore_term
from streamgd.features.terms.grids import grid_entries
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.numbers import Absent
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.term import DenseTerm, Factor, NamedTerm, SparseTerm, Term
from streamgd.features.usable import INCOMPLETE, RowRules, usable_rows
from streamgd.features.vocabulary.vocabulary import NO_BUDGET, Lookup, Vocabulary, indices_of

MOST_WEIGHTS = 1 << 25
"""The limit on classes times features where there are sparse terms. Each copy of so many weights takes 256 MB."""


class PendingBatch(NamedTuple):
    """Rows that are encoded, except that new levels, names and labels have no numbers yet."""

    values: Array
    """As `Batch.values`."""
    levels: Array | None
    """As `Batch.levels`, or None if some level has no index yet."""
    lookups: list[Lookup]
    """If `levels` is None, the lookup of each factor."""
    entries: list[tuple[Sparse, Lookup]]
    """For each sparse term, its entries without their indices, and the lookup that gives those."""
    smooth: Sparse | None
    """The entries of the smooth terms, if there are any."""
    group: Array
    """As `Batch.group`."""
    used: Array | None
    """A mask of the table's rows that were kept, or None if all were."""
    skipped: Mapping[str, int] = {}
    """How many rows were left out for each reason."""
    incomplete: Array = np.zeros(0, np.intp)
    """The dense columns that have a missing value."""
    labels: list[Any] | None = None
    """If the rows may have a new label, the labels by whose positions `values` gives the target."""
    fold: Array = np.zeros(0, np.int8)

    def source_row(self, row: int) -> int:
        """Return the number that a row had in the table, before any were left out."""
        return row if self.used is None else int(np.flatnonzero(self.used)[row])


@dataclass
class Encoder:
    """A model's target, terms and vocabulary: all that it takes to turn rows into numbers."""

    target: Target
    terms: list[Term] = field(default_factory=list)
    weight: str | None = None
    offset: str | None = None
    ignored: list[str] = field(default_factory=list)
    """The other columns of the training data."""
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    flags: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    """For the intercept and each dense feature, the feature index that flags it as missing, or -1 if it never was."""
    cluster_by: list[ClusterColumn] = field(default_factory=list)
    """The columns that say which clusters a row is in."""
    absorbed: list[str] = field(default_factory=list)
    """The names of the factors that are fixed effects."""
    references: dict[str, str] = field(default_factory=dict)
    """By column, the level that others are to be measured against."""
    starts: list[int] = field(default_factory=list)
    """The first feature index of each smooth term."""
    monotone: dict[str, int] = field(default_factory=dict)
    """The columns in which the prediction may only rise, with 1, or only fall, with -1."""
    has_exposure: bool = False
    """Whether the column `offset` is an exposure, so its logarithm is the offset."""
    drops_missing: bool = False
    """Whether a row that lacks a feature, its weight or its offset is left out of training."""

    def __post_init__(self) -> None:
        self._arrange_terms()

    def _arrange_terms(self) -> None:
        """List the terms by their sort, and make room for the grids and flags of those that are new."""
        self.named = [term for term in self.terms if isinstance(term, NamedTerm)]
        self.dense = [term for term in self.terms if isinstance(term, DenseTerm)]
        self._dense_runs = [(plain, list(terms)) for plain, terms in groupby(self.dense, lambda term: term.is_plain)]
        self.factors = sorted((t for t in self.terms if isinstance(t, Factor)), key=lambda term: term.multiplied)
        self.multiplied = [term for term in self.factors if term.multiplied]
        self.sparse = [term for term in self.terms if isinstance(term, SparseTerm)]
        self.sparse_in_row_order = sorted(self.sparse, key=lambda term: not isinstance(term, Keys))
        """Keys come first in a row, as the kernel for events meets them. The order decides a sum's last bit."""
        self.smooths = [term for term in self.terms if isinstance(term, Smooth)]
        self.starts = self.starts + [self.vocabulary.reserve(t.size) for t in self.smooths[len(self.starts) :]]
        self.columns = list(dict.fromkeys(column for term in self.terms for column in term.columns))
        self.features = [feature for term in self.dense for feature in term.features()]
        """The dense features, without the intercept."""
        self.vocabulary.caseless = _caseless(self.terms)
        self.vocabulary.sparse = {term.name for term in self.sparse}
        if added := 1 + len(self.features) - len(self.flags):
            self.flags = np.append(self.flags, np.full(added, -1, np.int32))

    # Changing the terms

    def add(self, terms: list[Term]) -> None:
        """Add terms. New dense features come last, and new factors after the others that have no multiplier."""
        self.terms = [*self.terms, *terms]
        self._arrange_terms()

    def substitute(self, terms: list[Term]) -> None:
        """Put dense terms in the place of those that have their names, and as many features."""
        by_name = {term.name: term for term in terms}
        self.terms = [by_name.get(term.name, term) if isinstance(term, DenseTerm) else term for term in self.terms]
        self._arrange_terms()

    def retire(self, name: str) -> None:
        """Stop reading an empty column as numbers. Its feature keeps its place, and stays missing."""
        self.terms = [Absent(f"{name} as a number", []) if term.name == name else term for term in self.terms]
        self._arrange_terms()

    def end_training(self, means: Array) -> None:
        """Tell the terms the mean of each dense column, and drop what only training needed."""
        columns = zip(self.features, means[1:].tolist(), self.flags[1:] < 0, strict=True)
        known = {feature["name"]: mean for feature, mean, is_complete in columns if is_complete}
        for term in self.terms:
            term.end_training(known)
        self.vocabulary.forget_dictionaries()
        self._arrange_terms()

    def rename_target_if_in(self, taken: Collection[str]) -> None:
        """Rename a target whose name, a mere default when learning online, turns out to be a column's."""
        column = self.target.column
        self.target.column = replace(column, name=free_name(column.name, taken))

    def insert_spellings(self, usual: dict[str, list[str]]) -> None:
        """Insert the usual spellings of each column's levels before any others, since the first names a level."""
        for term in self.factors:
            texts = [column.name for column in term.columns if column.kind == "text"]
            if term.caseless and len(texts) == 1 and usual.get(texts[0]):
                self.vocabulary.insert(self.vocabulary.find(term.name, from_strings(usual[texts[0]])))

    def insert_flags(self, columns: Array) -> None:
        """Give each of these dense columns a feature that flags a missing value, unless it has one."""
        for j in columns[self.flags[columns] < 0]:
            self.flags[j] = self.vocabulary.reserve()

    # Describing the terms

    def reads(self, names: Collection[str], target: bool = False) -> list[Column]:
        """Return the columns to ask of data that has these names, with or without those that only learning needs.

        An optional column is asked for only if it is among the names.
        """
        present = set(map(name_key, names))
        available = {name for name in self.may_read() if name_key(name) in present}
        wanted = [self.target.column] if target else []
        wanted += [column for term in self.terms for column in term.reads(available)]
        if self.offset:
            wanted.append(Column(self.offset, "number"))
        if target and self.weight:
            wanted.append(Column(self.weight, "number"))
        if target:
            wanted += [column for column, _ in self.cluster_by if name_key(column.name) in present]
        return list({column.name: column for column in reversed(wanted)}.values())[::-1]

    def may_read(self) -> list[str]:
        """Return the names of the columns that the terms can use, once for each term that uses them."""
        return [name for term in self.terms for name in term.may_read()]

    def has_level(self, word: str) -> bool:
        """Return whether some factor, or the target, has learned this word."""
        is_label = bool(self.target.labels) and self.target.position(word) is not None
        return is_label or any(self.vocabulary.is_named(term.name, word) for term in self.factors)

    @property
    def offset_role(self) -> str:
        """The user's word for the column `offset`."""
        return "exposure" if self.has_exposure else "offset"

    @property
    def has_entries(self) -> bool:
        """Whether its batches have a sparse part."""
        return bool(self.sparse or self.smooths)

    def name_of(self, place: int) -> str:
        """Return the name of what stands at this place in a row of `Batch.values`."""
        names = [self.weight or "weight", self.offset, self.target.column.name, *(f["name"] for f in self.features)]
        return str([*names, *(term.name for term in self.multiplied)][place])

    def terms_with(self, places: Array) -> list[str]:
        """Return the names of the terms that have the coefficients at these places.

        The dense coefficients come first, and that of a feature index is at their number + the index.
        """
        width, chosen = len(self.flags), np.zeros(len(self.flags) + self.vocabulary.size + 1, bool)
        chosen[places] = True
        flagged = chosen[np.where(self.flags < 0, -1, width + self.flags)]
        names = [f["column"] for f, used in zip(self.features, (chosen[:width] | flagged)[1:], strict=True) if used]
        named = [term.name for term in self.named]
        for name, indices in zip(named, self.vocabulary.indices(named), strict=True):
            if chosen[width + indices].any():
                names.append(name)
        return list(dict.fromkeys(names)) or ["hashed levels"]

    def empty_columns(self, totals: Array) -> list[str]:
        """Return the uncrossed number columns that have had no value, given each dense column's weight of values."""
        empty = {feature["name"] for feature, total in zip(self.features, totals[1:], strict=True) if not total}
        uses = Counter(self.may_read())
        return [c.name for c in self.columns if c.kind == "number" and c.name in empty and uses[c.name] == 1]

    def layout(self) -> Layout:
        """Return what solvers need to know of the features: which indices belong together, and of what sort they are.

        The hashed indices count as the factors', unless only a sparse term has overflowed into them.
        """
        vocabulary, bags = self.vocabulary, []
        hashed = vocabulary.hashed_indices()
        factors_overflow = any(vocabulary.overflows(term.name) for term in self.factors)
        for term, indices in zip(self.sparse, vocabulary.indices([term.name for term in self.sparse]), strict=True):
            if vocabulary.overflows(term.name) and not factors_overflow:
                indices, hashed = np.append(indices, hashed), hashed[:0]
            bags.append(Bag(indices, term.favours_rare))
        return Layout(
            vocabulary.size,
            self.flags,
            [*vocabulary.indices([term.name for term in self.factors]), hashed],
            plain=len(self.factors) - len(self.multiplied),
            bags=tuple(bags),
            absorbed=tuple(n for n, term in enumerate(self.factors) if term.name in self.absorbed),
            references=reference_indices(self.references, self.factors, vocabulary),
            grids=tuple(Grid(start, t.size, t.prior) for start, t in zip(self.starts, self.smooths, strict=True)),
            monotone=self._monotone_columns() if self.monotone else (),
        )

    def _monotone_columns(self) -> tuple[Monotone, ...]:
        """Return `Layout.monotone`, from the places of each term's coefficients."""
        width, first, places = len(self.flags), 1, {}
        for dense in self.dense:
            places[id(dense)] = first + np.arange(len(dense.features()))
            first += len(dense.features())
        for named, indices in zip(self.named, self.vocabulary.indices([t.name for t in self.named]), strict=True):
            places[id(named)] = width + indices
        for smooth, start in zip(self.smooths, self.starts, strict=True):
            places[id(smooth)] = width + start + np.arange(smooth.size)
        return tuple(monotone_column(name, sign, self.terms, places) for name, sign in self.monotone.items())

    def check_size(self) -> None:
        """Raise DataError if the classes and the sparse features together need more than MOST_WEIGHTS."""
        classes, features = len(self.target.labels), len(self.flags) + self.vocabulary.size
        if self.sparse and classes > 2 and classes * features > MOST_WEIGHTS:
            raise DataError(
                f"{classes:,} classes times {features:,} features are more than the {MOST_WEIGHTS:,} weights that a "
                "model with text or sparse columns can have. Merge the rarest classes, or leave out a column."
            )

    # Encoding

    def prepare(
        self, rows: pa.RecordBatch, bad: Array | None = None, skip: bool = False, weight: Array | None = None
    ) -> PendingBatch:
        """Encode what needs no change to the encoder. With a target in the table, rows that lack one are dropped.

        `bad` marks rows to drop, and `skip` drops faulty ones too. A `weight` may be given beside the table.
        """
        table = Table(rows)
        leading, labels = self._leading_columns(table, weight)
        values, irregular = as_rows(self._value_columns(leading, table))
        weighted = weight is not None or self.weight in table.arrays
        rules = RowRules(self.target, weighted, self.has_exposure, skip, self.name_of)
        used, skipped = usable_rows(values, irregular, bad, rules, self._lacking(table))
        incomplete = np.flatnonzero(irregular[TARGET : TARGET + len(self.flags)] & MISSING)
        if used is not None:
            values = values.take(np.flatnonzero(used), 0, allocate((int(used.sum()), values.shape[1])), mode="clip")
            incomplete = incomplete[np.isnan(values[:, TARGET + incomplete]).any(axis=0)]
        if self.has_exposure:
            values[:, OFFSET] = exposure_offsets(values[:, OFFSET])
        return self._look_up(table, values, used)._replace(incomplete=incomplete, labels=labels, skipped=skipped)

    def finish(self, pending: PendingBatch, insert: bool) -> Batch:
        """Return the batch of prepared rows.

        With `insert`, new levels, flags and labels get numbers. Without, a new level is unknown and a new label raises.
        """
        if pending.labels is not None:
            try:
                self.target.renumber(pending.labels, pending.values[:, TARGET], insert)
            except RowError as error:
                raise RowError(error.message, pending.source_row(error.row)) from None
        if insert:
            self.insert_flags(pending.incomplete)
            for lookup in [*pending.lookups, *(lookup for _, lookup in pending.entries)]:
                self.vocabulary.insert(lookup)
            self.check_size()
        levels = indices_of(pending.lookups, len(pending.values)) if pending.levels is None else pending.levels
        sparse = side_by_side(pending.entries, pending.smooth)
        return Batch(pending.values, levels, self.flags, sparse, pending.fold, pending.group)

    def filled_rows(self, pending: PendingBatch) -> Array:
        """Return whether each prepared row lacks a number, which the column's mean then stands for."""
        filled, read = np.zeros(len(pending.values), bool), {column.name for column in self.columns}
        for j in pending.incomplete.tolist():
            if self.features[j - 1]["column"] in read:  # unlike a retired one
                filled |= np.isnan(pending.values[:, TARGET + j])
        return filled

    def encode_for_scoring(self, rows: pa.RecordBatch) -> tuple[Batch, FloatColumns]:
        """Return all the rows as a batch that lacks its `values`, and those values in the columns where they lie."""
        table = Table(rows)
        leading, _ = self._leading_columns(table, None)
        if self.has_exposure:
            leading[OFFSET] = exposure_offsets(leading[OFFSET])
        values = self._value_columns(leading, table)
        return self.finish(self._look_up(table, np.zeros((table.rows, 0)), None), insert=False), values

    def plain_columns(self, rows: pa.RecordBatch) -> FloatColumns | None:
        """Return the target and the dense features as columns, or None if there is more to the rows than these."""
        if self.weight or self.offset or self.cluster_by or self.named or self.smooths:
            return None
        table = Table(rows)
        (*_, target), labels = self._leading_columns(table, None)
        if labels is not None or (self.target.least is not None and (target < self.target.least).any()):
            return None
        return self._value_columns([target], table)

    def no_rows(self) -> Batch:
        """Return a batch of the right width that has no rows."""
        values = np.zeros((0, TARGET + len(self.flags) + len(self.multiplied)))
        return Batch(values, np.zeros((0, len(self.factors)), np.int32), self.flags)

    def smooth_entries(self, positions: list[list[Array]]) -> Sparse | None:
        """Return the entries of the smooth terms, if any, given the rows' positions on each axis of each."""
        return grid_entries(self.starts, [term.shape for term in self.smooths], positions) if positions else None

    def _leading_columns(self, table: Table, weight: Array | None) -> tuple[list[Array], list[Any] | None]:
        """Return the weight, the offset or exposure, and the target, and what `PendingBatch.labels` is to be.

        The column of weights is read only beside a target.
        """
        ones, labels = constant(1, table.rows), None
        columns = [ones if weight is None else weight, constant(0, table.rows), ones]
        names = {OFFSET: self.offset}
        if self.target.column.name in table.arrays:
            names |= {WEIGHT: self.weight, TARGET: self.target.column.name}
        for place, name in names.items():
            if not name or name not in table.arrays:
                continue
            if place == TARGET and self.target.most_labels:
                labels, columns[place] = self.target.encode(table.arrays[name])
            else:
                [columns[place]] = table.numbers(Column(name, "number"))
        return columns, labels

    def _value_columns(self, leading: list[Array], table: Table) -> FloatColumns:
        """Return the columns of `Batch.values`: the leading ones, the dense features, and the factors' multipliers."""
        parts = [FloatColumns.of(leading, table.rows)]
        for plain, terms in self._dense_runs:
            if plain:
                parts.append(table.floats([term.columns[0].name for term in terms]))
            else:
                parts.append(FloatColumns.of([values for term in terms for values in term.of_table(table)], table.rows))
        if self.multiplied:
            parts.append(FloatColumns.of([term.formula().values(table) for term in self.multiplied], table.rows))
        return FloatColumns.join(parts)

    def _lacking(self, table: Table) -> dict[str, Array]:
        """Return by reason a mask of the rows that are left out since they lack a value."""
        lacking = {}
        if self.drops_missing:
            roles = [Column(name, "number") for name in (self.weight, self.offset) if name and name in table.arrays]
            lacking[INCOMPLETE] = table.lacks([*self.columns, *roles])
        if absorbed := {column for term in self.factors if term.name in self.absorbed for column in term.columns}:
            lacking["without an absorbed value"] = table.lacks(absorbed)
        return lacking

    def _look_up(self, table: Table, values: Array, used: Array | None) -> PendingBatch:
        """Return a pending batch of these values, with the levels, entries and clusters of the rows that are used."""
        levels = None
        lookups = [self.vocabulary.find(term.name, term.formula().levels(table), used) for term in self.factors]
        if not any(len(lookup.new_keys) for lookup in lookups):
            levels, lookups = indices_of(lookups, len(values)), []
        entries = [self._look_up_entries(term, table, used) for term in self.sparse_in_row_order]
        positions = [[own if used is None else own[used] for own in term.positions(table)] for term in self.smooths]
        smooth = self.smooth_entries(positions)
        return PendingBatch(values, levels, lookups, entries, smooth, self._cluster_keys(table, used), used)

    def _look_up_entries(self, term: SparseTerm, table: Table, used: Array | None) -> tuple[Sparse, Lookup]:
        """Return a sparse term's entries in the rows that are used, and the lookup of their names."""
        starts, names, values = term.entries(table)
        kept = None
        if used is not None:
            lengths = np.diff(starts)
            kept = np.repeat(used, lengths)
            starts, values = np.append(0, np.cumsum(lengths[used])), values[kept]
        return Sparse(starts, values=values), self.vocabulary.find(term.name, names, kept)

    def _cluster_keys(self, table: Table, used: Array | None) -> Array:
        """Return `Batch.group` for the rows that are used. It is empty if the table lacks a column of clusters."""
        if not (self.cluster_by and all(column.name in table.arrays for column, _ in self.cluster_by)):
            return np.zeros(0, np.int64)
        keys = np.column_stack([column.keys(table) for column in self.cluster_by])
        return (keys if used is None else keys[used]).ravel()

    # Copies

    def probe(self, target: Target, more: list[Term]) -> "Encoder":
        """Return a throwaway encoder that refuses the rows which this one would, once it had the further terms."""
        risky = [term for term in [*self.terms, *more] if _may_refuse(term)]
        return Encoder(target, risky, offset=self.offset, has_exposure=self.has_exposure)

    def blank(self) -> Self:
        """Return a worker's copy: it has no levels and no budget, since the driver decides which keep their names."""
        return replace(self, vocabulary=Vocabulary(NO_BUDGET), flags=np.zeros(0, np.int32), starts=[])

    def merge(self, other: "Encoder") -> Renumbering:
        """Insert the labels, levels and flags that a `blank` copy has met, and return our numbers for its own."""
        labels = np.arange(len(other.target.labels), dtype=float)
        try:
            self.target.renumber(other.target.labels, labels, insert=True)
        except RowError as error:
            raise DataError(error.message[0].upper() + error.message[1:]) from None
        indices, flagged = np.zeros(other.vocabulary.size, np.intp), np.flatnonzero(other.flags >= 0)
        self.insert_flags(flagged)
        indices[other.flags[flagged]] = self.flags[flagged]
        for term, start, theirs in zip(self.smooths, self.starts, other.starts, strict=True):
            indices[theirs : theirs + term.size] = np.arange(start, start + term.size)
        named = list(other.vocabulary.owners)
        for name, own, levels in zip(
            named, other.vocabulary.indices(named), other.vocabulary.levels(named), strict=True
        ):
            lookup = self.vocabulary.find(name, levels)
            self.vocabulary.insert(lookup)
            indices[own] = lookup.found[: len(levels)]
        self.check_size()
        return Renumbering(labels.astype(np.intp), indices)

    def state(self) -> dict[str, Any]:
        """Return the encoder as a model file keeps it."""
        return {
            "target": self.target.state(),
            "terms": [term.state() for term in self.terms],
            "weight": self.weight,
            "offset": self.offset,
            "has_exposure": self.has_exposure,
            "drops_missing": self.drops_missing,
            "ignored": self.ignored,
            "vocabulary": self.vocabulary.state(),
            "flags": self.flags,
            "cluster_by": [column.state() for column in self.cluster_by],
            "absorbed": self.absorbed,
            "references": self.references,
            "grids": self.starts,
            "monotone": self.monotone,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Return the encoder that gave this `state`. Raise ValueError if an index in it is out of range."""
        terms = [restore_term(term) for term in state["terms"]]
        vocabulary = Vocabulary.restore(state["vocabulary"], _caseless(terms))
        flags, starts = state["flags"], [int(start) for start in state.get("grids", ())]
        require(flags.dtype == np.int32 and flags.ndim == 1 and are_indices(flags, -1, vocabulary.size))
        encoder = cls(
            target=Target.restore(state["target"]),
            terms=terms,
            weight=state["weight"],
            offset=state["offset"],
            has_exposure=bool(state.get("has_exposure")),
            drops_missing=bool(state.get("drops_missing")),
            ignored=state["ignored"],
            vocabulary=vocabulary,
            flags=flags.copy(),
            cluster_by=[*map(ClusterColumn.restore, state["cluster_by"])],
            absorbed=list(state.get("absorbed", ())),
            references=dict(state.get("references", {})),
            starts=starts,
            monotone=dict(state.get("monotone", {})),
        )
        require(len(encoder.flags) == len(flags), len(encoder.smooths) == len(starts))
        require(*(0 <= start <= vocabulary.size - t.size for start, t in zip(starts, encoder.smooths, strict=True)))
        return encoder


def _caseless(terms: list[Term]) -> dict[str, bool]:
    """Return `Vocabulary.caseless` for these terms."""
    return {term.name: term.keeps_selectors for term in terms if isinstance(term, NamedTerm) and term.caseless}


def _may_refuse(term: Term) -> bool:
    """Return whether a row can be bad for a term. Text fits any, and readers check an uncrossed sparse column."""
    return [column.kind for column in term.columns] not in (["text"], ["text", "text"], ["sparse"])


def free_name(name: str, taken: Collection[str]) -> str:
    """Return the name, with as many underscores after it as make it differ from those that are taken."""
    while name in taken:
        name += "_"
    return name
