"""The vocabulary, which gives a feature index to each level of a factor and each name of a sparse entry.

Each name has an *owner*: the term that it belongs to. Names get indices in the order of their arrival until the budget
is spent, and later ones share a range of hashed indices, so memory is bounded. The encoder looks up whole columns with
`find`, and then gives the new names to `insert`. The kernels are in `lookup.py`.
"""

import functools
import zlib
from bisect import bisect_left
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
    HashTable,
    LookupOutput,
    Slices,
    Store,
    Strings,
)
from streamgd.jit import address
from streamgd.values.arrow import compute
from streamgd.values.text import lower_case

BUDGET = Budget()
"""That of a new vocabulary."""
NO_BUDGET = Budget(names=1 << 30, text_bytes=1 << 30, sparse_names=1 << 30)
"""For a vocabulary that must never hash."""
_MOST_STRINGS_FOR_A_ROW = 4
"""A dictionary is looked up as a whole, unless the rows at hand can use only a small part of it."""
_EMPTY = np.zeros(0, np.int64)


class Lookup(NamedTuple):
    """What `Vocabulary.find` has found for a column of a batch. The index of row i is `found[codes[i]]`."""

    owner: str
    strings: pa.Array | Slices
    codes: Array
    """Each row's position among the strings. The one past the last stands for null."""
    found: Array
    """For each code, its feature index, or UNKNOWN or UNUSED. `Vocabulary.insert` fills in those that are UNKNOWN."""
    new_codes: Array
    new_keys: Array
    """The codes and the keys of the strings that have no index, in the order of the rows."""
    one_each: bool = False
    """Whether the codes are 0, 1, 2 and so on."""

    def by_row(self) -> Array:
        """Return the feature index of each row."""
        return self.found[: len(self.codes)] if self.one_each else self.found.take(self.codes)


class _Dictionary(NamedTuple):
    """An Arrow dictionary that has been looked up, which the next batches are likely to share."""

    strings: pa.Array
    known: Array
    """For each string, and then for null: its index, or UNUSED."""
    complete: bool
    """Whether every string has an index."""


def addresses(strings: pa.Array | Slices) -> Strings:
    """Return strings in the form that kernels take. The caller must keep them alive."""
    if isinstance(strings, Slices):
        return Strings(address(strings.extents), address(strings.text), len(strings.extents), stride=2)
    _, offsets, data = strings.buffers()
    return Strings(offsets.address + 4 * strings.offset if offsets else 0, data.address if data else 0, len(strings))


def _most_new_bytes(levels: Lookup) -> int:
    """Return a bound on the bytes of a lookup's new names."""
    if isinstance(levels.strings, Slices):
        extents = levels.strings.extents.take(levels.new_codes, axis=0)
        return int((extents[:, 1] - extents[:, 0]).sum())
    return int(levels.strings.nbytes)


def strings_and_codes(array: pa.Array) -> tuple[pa.Array, Array]:
    """Return the strings of a text array, and each row's position among them. The one past the last is null."""
    coded = pa.types.is_dictionary(array.type)
    strings = array.dictionary if coded else array
    codes = to_numpy(array.indices) if coded else np.arange(len(array), dtype=np.int32)
    if (valid := validity(array.indices if coded else array)) is not None:
        codes = np.where(valid, codes, np.int32(len(strings)))
    return strings, codes


def seed_of(owner: str) -> int:
    """Return the seed with which an owner's names are hashed, so that equal names of two owners differ."""
    return zlib.crc32(owner.encode(errors="replace")) << 30


_cached_arange = functools.lru_cache(maxsize=4)(functools.partial(np.arange, dtype=np.int32))


def _arange(size: int) -> Array:
    """Return 0, 1, ... size - 1, as a view of a shared array that must not be written."""
    return _cached_arange(1 << size.bit_length())[:size]


def _find_slices(owner: str, slices: Slices, rows: Array | None, table: HashTable) -> Lookup:
    """Look up names whose keys are known, or those in the mask `rows`. This overwrites the keys."""
    text, extents, keys = slices if rows is None else (slices.text, slices.extents[rows], slices.keys[rows])
    codes = _arange(len(keys))
    out = LookupOutput.of(allocate(keys.shape, np.int32), allocate(keys.shape, np.uint32), keys)
    out.codes[:] = codes
    new = int(lookup.find_keys(table, out))
    unknown = Slices(text, extents, keys[:0].copy()) if new else from_strings([])
    return Lookup(owner, unknown, codes, out.found, out.codes[:new].copy(), keys[:new].copy(), one_each=True)


def _beyond_ascii(strings: pa.Array) -> bool:
    """Return whether any string is not ASCII. The hash lowers only ASCII's letters, so Arrow must then do it."""
    return bool(np.frombuffer(strings.buffers()[2] or b"", np.uint8).max(initial=0) > 127)


def _hashed_range(start: int, budget: Budget) -> range:
    """Return the indices of the buckets, given the first, which is 0 while there are none."""
    return range(start, start + budget.buckets) if start > 0 else range(start, start)


@dataclass
class Vocabulary:
    """The names that have a feature index, and a hash table that finds them.

    Any thread may `find`. Only the thread that learns may `insert`, so that indices follow the order of the rows.
    """

    budget: Budget = field(default_factory=lambda: BUDGET)
    owners: dict[str, int] = field(default_factory=dict)
    """The number of each owner that has a name."""
    sizes: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """How many names each owner has, by its number."""
    counts: Array = field(default_factory=lambda: np.zeros(4, np.int64))
    """NAMES, BYTES, SIZE and HASHED, in an array that kernels can update."""
    name_buffer: Array = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    text_buffer: Array = field(default_factory=lambda: np.zeros(0, np.uint8))
    """`names` and `text`, with room for more."""
    caseless: dict[str, bool] = field(default_factory=dict)
    """The owners whose levels are the same in any letter case, each with whether variation selectors count.

    The first spelling is kept as the name.
    """
    sparse: set[str] = field(default_factory=set)
    """The owners that are sparse terms."""

    def __post_init__(self) -> None:
        self._table = np.zeros((0, 2), np.int64)
        # These three are caches.
        self._indices: tuple[int, dict[str, Array]] = 0, {}
        self._hashed = np.zeros(0, int)
        self._dictionaries: dict[str, list[_Dictionary]] = {}
        self._grow_table(0)

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled for a worker, without the dictionaries of recent batches."""
        return vars(self) | {"_dictionaries": {}}

    def forget_dictionaries(self) -> None:
        """Free the dictionaries of recent batches."""
        self._dictionaries = {}

    def _grow_table(self, more: int) -> None:
        """Enlarge the hash table if so many more names would fill over two thirds of it."""
        if (needed := 3 * (len(self.names) + more) // 2 + 8) > len(self._table):
            table = np.zeros((1 << needed.bit_length(), 2), np.int64)
            if len(self._table):
                lookup.move(self._table, table)
            self._table = table

    @property
    def names(self) -> Array:
        """A row for each name, in the order of arrival: its OWNER, its INDEX, and its END in `text`."""
        return self.name_buffer[: self.counts[NAMES]]

    @property
    def text(self) -> Array:
        """The UTF-8 of all names, one after another."""
        return self.text_buffer[: self.counts[BYTES]]

    @property
    def size(self) -> int:
        """The number of feature indices: named, reserved and hashed."""
        return int(self.counts[SIZE])

    @property
    def hashed(self) -> range:
        """The indices that names beyond the budget share. It is empty until there is such a name."""
        return _hashed_range(int(self.counts[HASHED]), self.budget)

    def hashed_indices(self) -> Array:
        """Return `hashed` as an array."""
        if len(self._hashed) != len(self.hashed):
            self._hashed = np.arange(self.hashed.start, self.hashed.stop)
        return self._hashed

    def overflows(self, owner: str) -> bool:
        """Return whether an owner's further names get hashed indices."""
        number, sizes = self.owners.get(owner, len(self.sizes)), self.sizes
        budget = self._budget_of(owner)
        spent = self.counts[NAMES] >= budget.names or self.counts[BYTES] >= budget.text_bytes
        return bool(self.hashed and spent and number < len(sizes) and sizes[number] >= budget.always_named)

    def _budget_of(self, owner: str) -> Budget:
        """Return the budget, with the lower limit on names if the owner is a sparse term."""
        budget = self.budget
        return budget._replace(names=min(budget.names, budget.sparse_names)) if owner in self.sparse else budget

    def reserve(self, count: int = 1) -> int:
        """Hand out so many indices that have no name, for flags or a grid, and return the first."""
        self.counts[SIZE] += count
        return self.size - count

    def find(self, owner: str, array: pa.Array | Slices, rows: Array | None = None) -> Lookup:
        """Look up a text array, or those of its rows in a mask. No name is added."""
        if isinstance(array, Slices):
            return _find_slices(owner, array, rows, self._hash_table(owner))
        if rows is None and array.type == pa.string() and len(array) > GROUP and not array.null_count:
            return self._find(owner, array, _arange(len(array)), every=True)
        strings, codes = strings_and_codes(array)
        codes = codes if rows is None else codes[rows]
        coded = pa.types.is_dictionary(array.type) and len(strings) <= _MOST_STRINGS_FOR_A_ROW * len(codes)
        if not (coded and owner in self.owners):
            return self._find(owner, strings, codes)
        _, known, complete = self._find_dictionary(owner, strings)
        if complete and (known[-1] >= 0 or not array.null_count):
            return Lookup(owner, strings, codes, known, _EMPTY, _EMPTY)
        return self._find(owner, strings, codes, known=known)

    def _hash_table(self, owner: str) -> HashTable:
        """Return what kernels need to look up this owner's names."""
        hashed = self.hashed.start if self.overflows(owner) else 0  # before the table is read, which may grow meanwhile
        return HashTable(self._table, hashed, self.budget.buckets)

    def _find_dictionary(self, owner: str, strings: pa.Array) -> _Dictionary:
        """Look up a whole dictionary, unless that has just been done. A level's index never changes."""
        recent = self._dictionaries.get(owner, [])
        for dictionary in recent:
            if dictionary.strings.equals(strings):
                return dictionary
        levels = self._find(owner, strings, _arange(len(strings) + 1), every=True)
        levels.found[levels.new_codes] = UNUSED
        dictionary = _Dictionary(strings, levels.found, not (levels.new_codes[:1] < len(strings)).any())
        self._dictionaries[owner] = [dictionary, *recent[:1]]  # threads may be in two row groups at once
        return dictionary

    def _find(
        self, owner: str, strings: pa.Array, codes: Array, every: bool = False, known: Array | int = UNUSED
    ) -> Lookup:
        """Look up the strings that these codes refer to, except those whose index is `known` already.

        `every` says that the codes are 0, 1, 2 and so on.
        """
        caseless = owner in self.caseless
        compared = lower_case(strings, self.caseless[owner]) if caseless and _beyond_ascii(strings) else strings
        most = min(len(strings) + 1, len(codes)) + 1
        out = LookupOutput.of(
            allocate((len(strings) + 1,), np.int32), allocate((most,), np.uint32), allocate((most,), np.int64)
        )
        out.found[len(codes) if every else 0 :] = known
        hashing = Owner(seed_of(owner), caseless)
        new = int(lookup.find(codes, every, addresses(compared), hashing, self._hash_table(owner), out))
        return Lookup(owner, strings, codes, out.found, out.codes[:new].copy(), out.keys[:new].copy(), every)

    def insert(self, levels: Lookup) -> None:
        """Give an index to each new name of a lookup, and write these into its `found`."""
        if not (missing := len(levels.new_keys)):
            return
        if levels.owner not in self.owners:
            self.sizes = grow_rows(self.sizes, len(self.owners) + 1)
        owner = self.owners.setdefault(levels.owner, len(self.owners))
        budget = self._budget_of(levels.owner)
        missing = min(missing, max(0, budget.names - len(self.names)) + budget.always_named)
        store = self.make_store(missing, _most_new_bytes(levels))
        lookup.add(levels.new_codes, levels.new_keys, levels.found, addresses(levels.strings), owner, store, budget)
        self.name_buffer, self.text_buffer = self.names, self.text

    def make_store(self, names: int, text: int) -> Store:
        """Make room for so many more names and bytes of text, and return the arrays for a kernel to add to.

        They are valid until room is made again.
        """
        self._grow_table(names)
        self.name_buffer = grow_rows(self.name_buffer, len(self.names) + names)
        self.text_buffer = grow_rows(self.text_buffer, len(self.text) + text)
        return Store(self._table, self.name_buffer, self.text_buffer, self.counts, self.sizes)

    def budget_left(self, owners: list[str]) -> tuple[int, int]:
        """Return how many more names and bytes are sure to be kept, for those owners that do not yet overflow."""
        budgets = [self._budget_of(owner) for owner in owners if not self.overflows(owner)]
        names = min((budget.names for budget in budgets), default=0) - len(self.names)
        return max(0, names), max(0, self.budget.text_bytes - len(self.text))

    def index(self, owner: str, level: str, insert: bool) -> int:
        """Return the index of one level. A new one is given an index if `insert`, and is otherwise UNKNOWN."""
        levels = self.find(owner, from_strings([level]))
        if insert:
            self.insert(levels)
        return int(levels.found[0])

    def name_at(self, index: int) -> str:
        """Return the name that has this feature index. Names are kept in the order of their indices."""
        names = self.names
        position = bisect_left(names[:, INDEX], index)
        return self.text[names[position - 1, END] if position else 0 : names[position, END]].tobytes().decode()

    def is_named(self, owner: str, level: str) -> bool:
        """Return whether a level has an index of its own."""
        index = self.index(owner, level, insert=False)
        return index >= 0 and index not in self.hashed

    def _positions(self, owners: list[str]) -> list[Array]:
        """Return for each owner the rows of `names` that are its own, in order."""
        numbers = self.names[:, OWNER].astype(np.min_scalar_type(len(self.owners)))
        order, ends = np.argsort(numbers, kind="stable"), np.cumsum(self.sizes)
        spans = [self.owners.get(owner) for owner in owners]
        return [order[:0] if n is None else order[ends[n] - self.sizes[n] : ends[n]] for n in spans]

    def indices(self, owners: list[str]) -> list[Array]:
        """Return for each owner the indices of its names, in the order of their arrival."""
        counted, found = self._indices
        if counted != len(self.names):  # names are only ever added, and to sort a million takes a while
            every = list(self.owners)
            indices = self.names[:, INDEX].astype(np.int64)
            found = {owner: indices[own] for owner, own in zip(every, self._positions(every), strict=True)}
            self._indices = len(self.names), found
        return [found.get(owner, _EMPTY) for owner in owners]

    def levels(self, owners: list[str]) -> list[pa.Array]:
        """Return for each owner the names that go with `indices`. A missing level is the empty string."""
        strings = from_utf8(self.text, self.names[:, END])
        return [strings.take(from_numpy(positions)) for positions in self._positions(owners)]

    def state(self) -> dict[str, Any]:
        """Return the vocabulary as a model file keeps it, without the hash table."""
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
        """Return the vocabulary that gave this `state`.

        Raise ValueError unless its parts fit together, since kernels check no index.
        """
        owners, text, size = state["terms"], state["text"], state["size"]
        budget = Budget(**{key: int(value) for key, value in state["budget"].items()})
        term, index, end = state["term"], state["index"], state["end"]
        hashed = _hashed_range(state["first_hashed"], budget)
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
            vocabulary._rehash()
        return vocabulary

    def _rehash(self) -> None:
        """Put the keys of restored names into the empty table."""
        caseless, owners, names = self.caseless, list(self.owners), self.names
        strings = from_utf8(self.text, names[:, END])
        strings.validate(full=True)
        if caseless and _beyond_ascii(strings):
            for keeps_selectors in set(caseless.values()):
                alike = np.array([caseless.get(owner) == keeps_selectors for owner in owners])
                lower = lower_case(strings, keeps_selectors)
                strings = compute().if_else(from_numpy(alike[names[:, OWNER]]), lower, strings)
        seeds, is_caseless = np.array([*map(seed_of, owners)]), np.array([owner in caseless for owner in owners])
        lookup.rehash(names, addresses(strings), seeds, is_caseless, np.empty((GROUP, 2), np.int64), self._table)


def indices_of(lookups: list[Lookup], rows: int) -> Array:
    """Return the feature indices as a matrix, with a column for each lookup."""
    indices = allocate((rows, len(lookups)), np.int32)
    if lookups:
        lookup.gather(np.array([(address(levels.codes), address(levels.found)) for levels in lookups]), indices)
    return indices
