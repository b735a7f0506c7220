"""The vocabulary's kernels, which keep names in a hash table with open addressing and linear probing.

A name is known by its key (see `hashing.py`) alone, and no text is compared. Each slot of the table is a row with a key
and its feature index + 1, or zeros. A *code* is a position among the strings that are being looked up.
"""

from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.vocabulary.hashing import SHORT, Owner, key_of, short_key, word_at
from streamgd.jit import helper, kernel, pointer, prefetch

NAMES, BYTES, SIZE, HASHED = range(4)
"""The places in a vocabulary's counts: of its names, their bytes and all its indices, and its first hashed index.

The last is 0 while nothing is hashed.
"""
OWNER, INDEX, END = range(3)
"""The places in a name's row: its owner's number, its feature index, and where it ends in the text of all names."""
UNUSED, UNKNOWN = -2, -1
"""In slot of an index: no row has the string, or it has no index yet."""
GROUP = 256
"""So many strings or rows are worked on together, which keeps them in the cache."""
_PREFETCH_DISTANCE = 12
"""A slot is fetched so many names before it is needed, which hides the wait for memory."""
_TILE_ROWS = 128
"""`gather` fills so many rows for all columns before it goes on, so that they stay in the cache."""


class Strings(NamedTuple):
    """An array of strings as kernels take it: the addresses of its offsets and its text, and its length."""

    offsets: int
    data: int
    size: int
    stride: int = 1
    """How many offsets each string has. With 2, it has a start and an end of its own."""


class Slices(NamedTuple):
    """Names that are parts of one text, and whose keys are known. Only a new one is ever copied out."""

    text: Array
    extents: Array
    """The start and the end of each name in the text."""
    keys: Array


class Budget(NamedTuple):
    """How many features keep their names. The rest share `buckets` hashed indices."""

    names: int = 1 << 20
    text_bytes: int = 64 << 20
    always_named: int = 1000
    """A term keeps the names of its first levels even when others have used up the budget."""
    buckets: int = 1 << 21
    sparse_names: int = 1 << 20
    """Sparse terms get no further names once there are so many, which leaves the rest for levels."""


class LookupOutput(NamedTuple):
    """The arrays that a lookup writes."""

    found: Array
    """The feature index for each code."""
    codes: Array
    keys: Array
    """In the end, `codes` and `keys` start with those of the strings that have no index."""
    waiting: Array
    """Scratch for a group: the positions of the strings that need more work."""
    words: Array
    """Scratch for a group: each string's first eight bytes, its next eight, and its length."""

    @classmethod
    def of(cls, found: Array, codes: Array, keys: Array) -> "LookupOutput":
        """Return these arrays with new scratch."""
        return cls(found, codes, keys, np.empty(GROUP, np.uint32), np.empty((3, GROUP), np.int64))


class HashTable(NamedTuple):
    """The slots, and what becomes of a name that is not in them."""

    cells: Array
    hashed: int
    """The first hashed index, or 0 if such a name is to be UNKNOWN."""
    buckets: int


class Store(NamedTuple):
    """All the arrays of a `Vocabulary` that change when a name is added."""

    table: Array
    names: Array
    text: Array
    counts: Array
    sizes: Array


@helper
def _probe(table: Array, key: int) -> int:
    """Return the key's slot, or the free one that it would take."""
    slot = key & (len(table) - 1)
    while table[slot, 1] and table[slot, 0] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@helper
def index_of(table: Array, key: int) -> int:
    """Return the feature index of a key, or UNKNOWN."""
    return int(table[_probe(table, key), 1] - 1)


@helper
def give_name(store: Store, owner: int, key: int, address: int, length: int) -> int:
    """Add a name that is new, whose bytes lie at this address, and return its index. The store must have room."""
    table, names, text, counts, sizes = store
    for p in range(length):
        text[counts[BYTES] + p] = pointer(address, np.uint8)[p]
    index, name, slot = counts[SIZE], names[counts[NAMES]], _probe(table, key)
    name[OWNER], name[INDEX], name[END] = owner, index, counts[BYTES] + length
    table[slot, 0], table[slot, 1] = key, index + 1
    counts[NAMES], counts[BYTES], counts[SIZE] = counts[NAMES] + 1, name[END], index + 1
    sizes[owner] += 1
    return int(index)


@helper
def bucket(key: int, first: int, buckets: int) -> int:
    """Return the hashed index of a key, among so many buckets from the `first`."""
    return int(first + np.uint32(key >> 32) % np.uint32(buckets))


@helper
def extent(strings: Strings, code: int) -> tuple[int, int]:
    """Return where a string starts, and its length. The code past the last stands for null, which is empty."""
    if code == strings.size:
        return 0, 0
    ends = pointer(strings.offsets, np.int32)
    slot = code * strings.stride
    return ends[slot], ends[slot + 1] - ends[slot]


@kernel
def find(row_codes: Array, every: bool, strings: Strings, owner: Owner, table: HashTable, out: LookupOutput) -> int:
    """Look up the strings that the rows use, if they are UNUSED in `out.found`, and return how many have no index.

    `every` says that the rows' codes are 0, 1, 2 and so on.
    """
    used = missed = 0
    if every:
        used = len(row_codes)
    else:
        for i in range(len(row_codes)):
            code = np.uint32(row_codes[i])
            if out.found[code] == UNUSED:
                out.codes[used], out.found[code] = code, UNKNOWN
                used += 1
    for first in range(0, used, GROUP):  # so that the keys of those that are found never leave the cache
        count = min(GROUP, used - first)
        for n in range(count):
            out.codes[missed + n] = first + n if every else out.codes[first + n]
        _hash(strings, owner, out, missed, count)
        missed = _look_up(table, out, missed, missed, count)
    return missed


@kernel
def find_keys(table: HashTable, out: LookupOutput) -> int:
    """Look up all of `out.codes`, whose keys are in `out.keys` already, and return how many have no index."""
    missed = 0
    for first in range(0, len(out.keys), GROUP):
        missed = _look_up(table, out, missed, first, min(GROUP, len(out.keys) - first))
    return missed


@helper
def _hash(strings: Strings, owner: Owner, out: LookupOutput, first: int, count: int) -> None:
    """Write the keys of a group of codes.

    Most names are short, and are hashed in a loop without branches. Long ones, and those so near the end of the text
    that 16 bytes cannot be read, follow one by one.
    """
    _, codes, keys, waiting, words = out
    ends, size, others = pointer(strings.offsets, np.int32), strings.size, 0
    last_start = ends[size] - SHORT if size else -1
    for n in range(count):
        code = codes[first + n]
        if code < size and ends[code] <= last_start:
            address = strings.data + ends[code]
            words[0, n], words[1, n] = word_at(address), word_at(address + 8)
            words[2, n] = ends[code + 1] - ends[code]
        else:
            words[2, n] = SHORT
    for n in range(count):
        keys[first + n] = short_key(owner, words[2, n], words[0, n], words[1, n])
        others |= words[2, n] & -SHORT
    if not others:
        return
    left = 0
    for n in range(count):
        waiting[left] = first + n
        left += words[2, n] >= SHORT
    for w in range(left):
        start, length = extent(strings, codes[waiting[w]])
        keys[waiting[w]] = key_of(owner, strings.data + start, length)


@helper
def _look_up(table: HashTable, out: LookupOutput, missed: int, first: int, count: int) -> int:
    """Write the index of each of a group of codes into `found`.

    Those without one join the `missed` ones with their keys, and the new number of these is returned. Another thread
    may be adding to the table: that can only turn a hit into a miss, which `add` puts right.
    """
    found, codes, keys, waiting, _ = out
    for n in range(count):
        waiting[n] = first + n
        prefetch(table.cells, 2 * (keys[first + n] & (len(table.cells) - 1)))
    if not _probe_together(table.cells, codes, keys, waiting, count, found):
        return missed
    unknown = missed
    for n in range(count):
        code = codes[first + n]
        codes[unknown], keys[unknown] = code, keys[first + n]
        unknown += found[code] < 0
    if not table.hashed:
        return unknown
    for u in range(missed, unknown):
        found[codes[u]] = bucket(keys[u], table.hashed, table.buckets)
    return missed


@helper
def _probe_together(table: Array, codes: Array, keys: Array, waiting: Array, count: int, found: Array) -> bool:
    """Write the index of each waiting key into `found`, and return whether any was not in the table.

    Each round takes all keys one slot on. For one key at a time, every slot would be a branch to mispredict.
    """
    cells, distance, least = pointer(table.ctypes.data, np.int64), 0, 0
    while count:
        left = 0
        for w in range(count):
            u = waiting[w]
            slot = 2 * ((keys[u] + distance) & (len(table) - 1))
            index, other = cells[slot + 1] - 1, cells[slot] != keys[u]
            found[codes[u]], waiting[left] = UNKNOWN if other else index, u
            goes_on = other & (index >= 0)
            least |= index
            prefetch(table, slot + 2 * goes_on)
            left += goes_on
        count, distance = left, distance + 1
    return least < 0


@kernel
def add(codes: Array, keys: Array, found: Array, strings: Strings, owner: int, store: Store, budget: Budget) -> None:
    """Give an index to every string that `find` missed: its own while the budget lasts, then a shared one."""
    table, _, _, counts, sizes = store
    most_names, most_bytes, always_named, buckets, _ = budget
    for u in range(len(codes)):
        prefetch(table, 2 * (keys[min(u + _PREFETCH_DISTANCE, len(codes) - 1)] & (len(table) - 1)))
        code, slot = codes[u], _probe(table, keys[u])
        if table[slot, 1]:
            found[code] = table[slot, 1] - 1
        elif sizes[owner] >= always_named and (counts[NAMES] >= most_names or counts[BYTES] >= most_bytes):
            if not counts[HASHED]:
                counts[HASHED] = counts[SIZE]
                counts[SIZE] += buckets
            found[code] = bucket(keys[u], counts[HASHED], buckets)
        else:
            start, length = extent(strings, code)
            found[code] = give_name(store, owner, keys[u], strings.data + start, length)


@kernel
def rehash(names: Array, strings: Strings, seeds: Array, caseless: Array, cells: Array, table: Array) -> None:
    """Put stored names into a table. `cells` is scratch for a group of its slots."""
    for first in range(0, len(names), GROUP):
        count = min(GROUP, len(names) - first)
        for n in range(count):
            start, length = extent(strings, first + n)
            owner = names[first + n, OWNER]
            cells[n, 0] = key_of(Owner(seeds[owner], caseless[owner]), strings.data + start, length)
            cells[n, 1] = names[first + n, INDEX] + 1
            prefetch(table, 2 * (cells[n, 0] & (len(table) - 1)))
        _insert(cells, count, table)


@kernel
def move(smaller: Array, table: Array) -> None:
    """Put all the keys of a smaller table into this one."""
    _insert(smaller, len(smaller), table)


@helper
def _insert(cells: Array, count: int, table: Array) -> None:
    """Put the first so many `cells` into the table, except those that are empty."""
    for n in range(count):
        if cells[n, 1]:
            slot = _probe(table, cells[n, 0])
            table[slot, 0], table[slot, 1] = cells[n, 0], cells[n, 1]


@kernel
def gather(columns: Array, levels: Array) -> None:
    """Set levels[i, c] = found[codes[i]], where columns[c] holds the addresses of column c's `codes` and `found`."""
    rows, width = levels.shape
    for start in range(0, rows, _TILE_ROWS):
        for c in range(width):
            codes, found = pointer(columns[c, 0] + 4 * start, np.uint32), pointer(columns[c, 1], np.int32)
            tile = pointer(levels.ctypes.data + 4 * start * width, np.int32)
            for i in range(_TILE_ROWS, 2 * _TILE_ROWS, 16):  # these are too many streams for the processor to follow
                prefetch(codes, i)
                prefetch(tile, (width + c - 1) * _TILE_ROWS + i)
            for i in range(min(_TILE_ROWS, rows - start)):
                tile[i * width + c] = found[codes[i]]
