"""The vocabulary: a feature index for each level of each text column, in bounded memory."""

import functools
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate, grow_rows
from streamgd.core.arrays import Array, are_indices, from_numpy, from_strings, from_utf8, require, to_numpy, validity
from streamgd.features.vocabulary import lookup
from streamgd.features.vocabulary.hashing import Owner
from streamgd.features.vocabulary.lookup import (
    BYTES,
    END,
    GROUP,
    HASHED,
    INDEX,
    NAMES,
    OWNER,
    SIZE,
    UNUSED,
    Budget,
    LookupOutput,
    Places,
    Slices,
    Store,
    Strings,
)
from streamgd.jit import address
from streamgd.values.text import lower_case

BUDGET = Budget()
NO_BUDGET = Budget(names=1 << 30, text_bytes=1 << 30, sparse_names=1 << 30)
_MOST_ENTRIES_FOR_A_ROW = 4
"""A dictionary is looked up as a whole, unless the rows at hand can use only a small part of it."""
_NONE = np.zeros(0, np.int64)


class Lookup(NamedTuple):
    """The levels in a column of a batch."""

    owner: str
    strings: pa.Array | Slices
    indices: Array
    """Each row's entry among the strings."""
    found: Array
    """For each entry, and then for null: its index, UNKNOWN or UNUSED."""
    new_entries: Array
    new_keys: Array
    """Of those without an index, in the order of the rows."""
    one_each: bool = False
    """The rows have the entries in turn."""

    def by_row(self) -> Array:
        return self.found[: len(self.indices)] if self.one_each else self.found.take(self.indices)


class _Dictionary(NamedTuple):
    strings: pa.Array
    known: Array
    """For each string, and then for null: its index, or UNUSED."""
    complete: bool
    """Every string has an index."""


def addresses(strings: pa.Array | Slices) -> Strings:
    if isinstance(strings, Slices):
        return Strings(address(strings.extents), address(strings.text), len(strings.extents), stride=2)
    _, offsets, data = strings.buffers()
    return Strings(offsets.address + 4 * strings.offset if offsets else 0, data.address if data else 0, len(strings))


def _bytes(levels: Lookup) -> int:
    """At most so many are needed for the new names."""
    if isinstance(levels.strings, Slices):
        extents = levels.strings.extents.take(levels.new_entries, axis=0)
        return int((extents[:, 1] - extents[:, 0]).sum())
    return int(levels.strings.nbytes)


def entries_of(array: pa.Array) -> tuple[pa.Array, Array]:
    """The strings of a text array, and each row's entry among them. The one past the last stands for null."""
    coded = pa.types.is_dictionary(array.type)
    strings = array.dictionary if coded else array
    indices = to_numpy(array.indices) if coded else np.arange(len(array), dtype=np.int32)
    if (valid := validity(array.indices if coded else array)) is not None:
        indices = np.where(valid, indices, np.int32(len(strings)))
    return strings, indices


def seed_of(owner: str) -> int:
    return zlib.crc32(owner.encode(errors="replace")) << 30


_counted = functools.lru_cache(maxsize=4)(functools.partial(np.arange, dtype=np.int32))


def _counting(size: int) -> Array:
    return _counted(1 << size.bit_length())[:size]


def _find_slices(owner: str, slices: Slices, rows: Array | None, table: Places) -> Lookup:
    """It uses up their keys."""
    text, extents, keys = slices if rows is None else (slices.text, slices.extents[rows], slices.keys[rows])
    indices, entries = _counting(len(keys)), allocate(keys.shape, np.uint32)
    entries[:] = indices
    out = LookupOutput.of(allocate(keys.shape, np.int32), entries, keys)
    new = int(lookup.find_keys(table, out))
    unknown = Slices(text, extents, keys[:0].copy()) if new else from_strings([])
    return Lookup(owner, unknown, indices, out.found, entries[:new].copy(), keys[:new].copy(), one_each=True)


def _beyond_ascii(strings: pa.Array) -> bool:
    """The hash lowers only the letters of ASCII. Arrow does the others."""
    return bool(np.frombuffer(strings.buffers()[2] or b"", np.uint8).max(initial=0) > 127)


@dataclass
class Vocabulary:
    """Any thread may `find`. Only the thread that learns may `insert`, so that indices follow the rows' order."""

    budget: Budget = field(default_factory=lambda: BUDGET)
    owners: dict[str, int] = field(default_factory=dict)
    sizes: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: Array = field(default_factory=lambda: np.zeros(4, np.int64))
    name_room: Array = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    text_room: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    """Of these two, `counts` says how much is in use."""
    caseless: dict[str, bool] = field(default_factory=dict)
    """The owners whose levels are the same in any letter case, each with whether variation selectors count.

    The first spelling is kept as the name.
    """
    sparse: set[str] = field(default_factory=set)
    """The owners that are sparse terms."""

    def __post_init__(self) -> None:
        self._table = np.zeros((0, 2), np.int64)
        self._indices: tuple[int, dict[str, Array]] = 0, {}
        self._hashed = np.zeros(0, int)
        self._dictionaries: dict[str, list[_Dictionary]] = {}
        self._make_room(0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_dictionaries": {}}

    def forget_dictionaries(self) -> None:
        self._dictionaries = {}

    def _make_room(self, more: int) -> None:
        if (needed := 3 * (len(self.names) + more) // 2 + 8) > len(self._table):
            table = np.zeros((1 << needed.bit_length(), 2), np.int64)
            if len(self._table):
                lookup.move(self._table, table)
            self._table = table

    @property
    def names(self) -> Array:
        return self.name_room[: self.counts[NAMES]]

    @property
    def text(self) -> Array:
        return self.text_room[: self.counts[BYTES]]

    @property
    def size(self) -> int:
        return int(self.counts[SIZE])

    @property
    def hashed(self) -> range:
        start = int(self.counts[HASHED])
        return range(start, start + self.budget.buckets * (start > 0))

    def hashed_indices(self) -> Array:
        if len(self._hashed) != len(self.hashed):
            self._hashed = np.arange(self.hashed.start, self.hashed.stop)
        return self._hashed

    def overflows(self, owner: str) -> bool:
        """Whether the column's further levels go to the hashed table."""
        number, sizes = self.owners.get(owner, len(self.sizes)), self.sizes
        budget = self._budget_of(owner)
        spent = self.counts[NAMES] >= budget.names or self.counts[BYTES] >= budget.text_bytes
        return bool(self.hashed and spent and number < len(sizes) and sizes[number] >= budget.always_named)

    def _budget_of(self, owner: str) -> Budget:
        budget = self.budget
        return budget._replace(names=min(budget.names, budget.sparse_names)) if owner in self.sparse else budget

    def reserve(self, count: int = 1) -> int:
        """The first of so many."""
        self.counts[SIZE] += count
        return self.size - count

    def find(self, owner: str, array: pa.Array | Slices, rows: Array | None = None) -> Lookup:
        """Look up a text array, or those of its rows in a mask."""
        if isinstance(array, Slices):
            return _find_slices(owner, array, rows, self._places(owner))
        if rows is None and array.type == pa.string() and len(array) > GROUP and not array.null_count:
            return self._find(owner, array, _counting(len(array)), every=True)
        strings, indices = entries_of(array)
        indices = indices if rows is None else indices[rows]
        coded = pa.types.is_dictionary(array.type) and len(strings) <= _MOST_ENTRIES_FOR_A_ROW * len(indices)
        if not (coded and owner in self.owners):
            return self._find(owner, strings, indices)
        _, known, complete = self._dictionary(owner, strings)
        if complete and (known[-1] >= 0 or not array.null_count):
            return Lookup(owner, strings, indices, known, _NONE, _NONE)
        return self._find(owner, strings, indices, known=known)

    def _places(self, owner: str) -> Places:
        hashed = self.overflows(owner) * self.hashed.start  # before the table is read, which may grow meanwhile
        return Places(self._table, hashed, self.budget.buckets)

    def _dictionary(self, owner: str, strings: pa.Array) -> _Dictionary:
        """Look up a whole dictionary, unless that has just been done. A level's index never changes."""
        recent = self._dictionaries.get(owner, [])
        for dictionary in recent:
            if dictionary.strings.equals(strings):
                return dictionary
        levels = self._find(owner, strings, _counting(len(strings) + 1), every=True)
        levels.found[levels.new_entries] = UNUSED
        dictionary = _Dictionary(strings, levels.found, not (levels.new_entries[:1] < len(strings)).any())
        self._dictionaries[owner] = [dictionary, *recent[:1]]  # threads may be in two row groups at once
        return dictionary

    def _find(
        self, owner: str, strings: pa.Array, indices: Array, every: bool = False, known: Array | int = UNUSED
    ) -> Lookup:
        caseless = owner in self.caseless
        spelt = lower_case(strings, self.caseless[owner]) if caseless and _beyond_ascii(strings) else strings
        most = min(len(strings) + 1, len(indices)) + 1
        out = LookupOutput.of(
            allocate((len(strings) + 1,), np.int32), allocate((most,), np.uint32), allocate((most,), np.int64)
        )
        out.found[len(indices) if every else 0 :] = known
        hashing = Owner(seed_of(owner), caseless)
        new = int(lookup.find(indices, every, addresses(spelt), hashing, self._places(owner), out))
        return Lookup(owner, strings, indices, out.found, out.entries[:new].copy(), out.keys[:new].copy(), every)

    def insert(self, levels: Lookup) -> None:
        if not (missing := len(levels.new_keys)):
            return
        self.sizes = grow_rows(self.sizes, len(self.owners) + (levels.owner not in self.owners))
        owner = self.owners.setdefault(levels.owner, len(self.owners))
        budget = self._budget_of(levels.owner)
        missing = min(missing, max(0, budget.names - len(self.names)) + budget.always_named)
        store = self.store(missing, _bytes(levels))
        lookup.add(levels.new_entries, levels.new_keys, levels.found, addresses(levels.strings), owner, store, budget)
        self.name_room, self.text_room = self.names, self.text

    def store(self, names: int, text: int) -> Store:
        """With room for so many more names and bytes. It holds until more room is made."""
        self._make_room(names)
        self.name_room = grow_rows(self.name_room, len(self.names) + names)
        self.text_room = grow_rows(self.text_room, len(self.text) + text)
        return Store(self._table, self.name_room, self.text_room, self.counts, self.sizes)

    def left(self, owners: list[str]) -> tuple[int, int]:
        """How many more names and bytes are sure to be kept for those of these owners that do not yet overflow."""
        budgets = [self._budget_of(owner) for owner in owners if not self.overflows(owner)]
        names = min((budget.names for budget in budgets), default=0) - len(self.names)
        return max(0, names), max(0, self.budget.text_bytes - len(self.text))

    def index(self, owner: str, level: str, insert: bool) -> int:
        levels = self.find(owner, from_strings([level]))
        if insert:
            self.insert(levels)
        return int(levels.found[0])

    def is_named(self, owner: str, level: str) -> bool:
        """Return whether a level has an index of its own."""
        index = self.index(owner, level, insert=False)
        return index >= 0 and index not in self.hashed

    def _positions(self, owners: list[str]) -> list[Array]:
        numbers = self.names[:, OWNER].astype(np.min_scalar_type(len(self.owners)))
        order, ends = np.argsort(numbers, kind="stable"), np.cumsum(self.sizes)
        spans = [self.owners.get(owner) for owner in owners]
        return [order[:0] if n is None else order[ends[n] - self.sizes[n] : ends[n]] for n in spans]

    def indices(self, owners: list[str]) -> list[Array]:
        """The indices of each column's named levels, in the order of their arrival."""
        counted, found = self._indices
        if counted != len(self.names):  # names are only ever added, and to sort a million takes a while
            every = list(self.owners)
            indices = self.names[:, INDEX].astype(np.int64)
            found = {owner: indices[own] for owner, own in zip(every, self._positions(every), strict=True)}
            self._indices = len(self.names), found
        return [found.get(owner, _NONE) for owner in owners]

    def levels(self, owners: list[str]) -> list[pa.Array]:
        """The names that go with `indices`. A missing level is the empty string."""
        strings = from_utf8(self.text, self.names[:, END])
        return [strings.take(from_numpy(positions)) for positions in self._positions(owners)]

    def state(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "budget": self.budget._asdict(),
            "first_hashed": self.hashed.start,
            "terms": list(self.owners),
            "term": self.names[:, OWNER].astype(np.min_scalar_type(len(self.owners))),
            "index": self.names[:, INDEX],
            "end": self.names[:, END],
            "text": self.text,
        }

    @classmethod
    def restore(cls, state: dict[str, Any], caseless: dict[str, bool]) -> Self:
        """Raises ValueError unless the parts fit together, since kernels check no index."""
        owners, text, size = state["terms"], state["text"], state["size"]
        budget = Budget(**{key: int(value) for key, value in state["budget"].items()})
        term, index, end = state["term"], state["index"], state["end"]
        hashed = range(state["first_hashed"], state["first_hashed"] + budget.buckets * (state["first_hashed"] > 0))
        require(
            term.shape == index.shape == end.shape == (len(end),),
            text.dtype == np.uint8 and text.shape == (end[-1] if len(end) else 0,),
            min(budget) > 0 and 0 <= hashed.start <= hashed.stop <= size < 1 << 31,
            are_indices(index, 0, size) and are_indices(term, 0, len(set(owners))) and are_indices(end, 0, 1 << 31),
            (end[1:] >= end[:-1]).all(),
        )
        counts = np.zeros(4, np.int64)
        counts[[NAMES, BYTES, SIZE, HASHED]] = len(end), len(text), size, hashed.start
        numbers, sizes = {owner: n for n, owner in enumerate(owners)}, np.bincount(term, minlength=len(owners))
        names = np.stack([term, index, end], axis=1, dtype=np.int32)
        vocabulary = cls(budget, numbers, sizes, counts, names, text.copy(), caseless)
        if len(names):
            strings, folds = from_utf8(text, end), np.array([owner in caseless for owner in owners])
            strings.validate(full=True)
            if caseless and _beyond_ascii(strings):
                import pyarrow.compute as pc

                for keeps in set(caseless.values()):
                    alike = np.array([caseless.get(owner) == keeps for owner in owners])
                    strings = pc.if_else(from_numpy(alike[term]), lower_case(strings, keeps), strings)
            seeds, cells = np.array([*map(seed_of, owners)]), np.empty((GROUP, 2), np.int64)
            lookup.rehash(names, addresses(strings), seeds, folds, cells, vocabulary._table)
        return vocabulary


def indices_of(lookups: list[Lookup], rows: int) -> Array:
    indices = allocate((rows, len(lookups)), np.int32)
    if lookups:
        lookup.gather(np.array([(address(levels.indices), address(levels.found)) for levels in lookups]), indices)
    return indices
