"""Kernels that keep names, by their keys, in an open-addressing table."""

from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.vocabulary.hashing import SHORT, Owner, key_of, short_key, word_at
from streamgd.jit import helper, kernel, pointer, prefetch

NAMES, BYTES, SIZE, HASHED = range(4)
"""A vocabulary's counts. HASHED is the first index of the hashed table, or 0 while there is none."""
OWNER, INDEX, END = range(3)
"""What is kept of each name."""
UNUSED, UNKNOWN = -2, -1
"""In place of an index: no row has the string, or it has no index yet."""
GROUP = 256
"""So many strings or rows are worked on together, which keeps them in the cache."""
_AHEAD = 12
_TILE_ROWS = 128


class Strings(NamedTuple):
    """The addresses of an Arrow array's offsets and text, and its length."""

    offsets: int
    data: int
    size: int
    stride: int = 1
    """The offsets for each string. With 2, it has a start and an end of its own."""


class Slices(NamedTuple):
    """Names that are parts of one text, and whose keys are known. Only a new one is ever copied out."""

    text: Array
    extents: Array
    """The start and the end of each."""
    keys: Array


class Budget(NamedTuple):
    """How many features keep their names. The rest share a hashed table."""

    names: int = 1 << 20
    text_bytes: int = 64 << 20
    always_named: int = 1000
    """A term keeps the names of its first levels even when others have used up the budget."""
    buckets: int = 1 << 21
    sparse_names: int = 1 << 20
    """Sparse terms get no further names once there are so many, which leaves the rest for levels."""


class LookupOutput(NamedTuple):
    found: Array
    entries: Array
    keys: Array
    waiting: Array
    words: Array
    """Room for a group: those that need more work, and each name's two words and length."""

    @classmethod
    def of(cls, found: Array, entries: Array, keys: Array) -> "LookupOutput":
        return cls(found, entries, keys, np.empty(GROUP, np.uint32), np.empty((3, GROUP), np.int64))


class Places(NamedTuple):
    """What a name is looked up in."""

    cells: Array
    hashed: int
    """The first index of the hashed table, or 0 if new names do not go there."""
    buckets: int


class Store(NamedTuple):
    table: Array
    names: Array
    text: Array
    counts: Array
    sizes: Array


@helper
def _probe(table: Array, key: int) -> int:
    """The key's place, or the free one that it would take. A row holds a key and its index + 1."""
    place = key & (len(table) - 1)
    while table[place, 1] and table[place, 0] != key:
        place = (place + 1) & (len(table) - 1)
    return place


@helper
def index_of(table: Array, key: int) -> int:
    """Or UNKNOWN."""
    return int(table[_probe(table, key), 1] - 1)


@helper
def give_name(store: Store, owner: int, key: int, address: int, length: int) -> int:
    """Returns the index of a name that is new."""
    table, names, text, counts, sizes = store
    for p in range(length):
        text[counts[BYTES] + p] = pointer(address, np.uint8)[p]
    index, name, place = counts[SIZE], names[counts[NAMES]], _probe(table, key)
    name[OWNER], name[INDEX], name[END] = owner, index, counts[BYTES] + length
    table[place, 0], table[place, 1] = key, index + 1
    counts[NAMES], counts[BYTES], counts[SIZE] = counts[NAMES] + 1, name[END], index + 1
    sizes[owner] += 1
    return int(index)


@helper
def bucket(key: int, first: int, buckets: int) -> int:
    return int(first + np.uint32(key >> 32) % np.uint32(buckets))


@helper
def extent(strings: Strings, entry: int) -> tuple[int, int]:
    """Where a string starts, and its length. The entry past the last stands for null, which is empty."""
    if entry == strings.size:
        return 0, 0
    ends = pointer(strings.offsets, np.int32)
    place = entry * strings.stride
    return ends[place], ends[place + 1] - ends[place]


@kernel
def find(indices: Array, every: bool, strings: Strings, owner: Owner, table: Places, out: LookupOutput) -> int:
    """Look up the strings that the rows use, in their order, if they are UNUSED in `found`.

    With `every`, the rows are the entries. Returns how many have no index: `entries` and `keys` start with these.
    """
    used = missed = 0
    for i in range(0 if every else len(indices)):
        entry = np.uint32(indices[i])
        if out.found[entry] == UNUSED:
            out.entries[used], out.found[entry] = entry, UNKNOWN
            used += 1
    used = len(indices) if every else used
    for first in range(0, used, GROUP):  # so that the keys of those that are found never leave the cache
        count = min(GROUP, used - first)
        for n in range(count):
            out.entries[missed + n] = first + n if every else out.entries[first + n]
        _hash(strings, owner, out, missed, count)
        missed = _look_up(table, out, missed, missed, count)
    return missed


@kernel
def find_keys(table: Places, out: LookupOutput) -> int:
    """The same for entries whose keys are known."""
    missed = 0
    for first in range(0, len(out.keys), GROUP):
        missed = _look_up(table, out, missed, first, min(GROUP, len(out.keys) - first))
    return missed


@helper
def _hash(strings: Strings, owner: Owner, out: LookupOutput, first: int, count: int) -> None:
    """Find the keys of a group of entries. Most names are short, and have two whole words to read."""
    _, entries, keys, waiting, words = out
    ends, size, others = pointer(strings.offsets, np.int32), strings.size, 0
    last_start = ends[size] - SHORT if size else -1
    for n in range(count):
        entry = entries[first + n]
        if entry < size and ends[entry] <= last_start:
            address = strings.data + ends[entry]
            words[0, n], words[1, n], words[2, n] = (
                word_at(address),
                word_at(address + 8),
                ends[entry + 1] - ends[entry],
            )
        else:
            words[2, n] = SHORT
    for n in range(count):
        keys[first + n] = short_key(owner, words[2, n], words[0, n], words[1, n])
        others |= words[2, n] & -SHORT
    left = 0
    for n in range(count if others else 0):
        waiting[left] = first + n
        left += words[2, n] >= SHORT
    for w in range(left):
        start, length = extent(strings, entries[waiting[w]])
        keys[waiting[w]] = key_of(owner, strings.data + start, length)


@helper
def _look_up(table: Places, out: LookupOutput, missed: int, first: int, count: int) -> int:
    """Put the index of each of a group of entries into `found`.

    Those without one join the `missed` ones with their keys, and the new number of these is returned. Another
    thread may be adding to the table: that can only turn a hit into a miss, which `add` settles.
    """
    found, entries, keys, waiting, _ = out
    for n in range(count):
        waiting[n] = first + n
        prefetch(table.cells, 2 * (keys[first + n] & (len(table.cells) - 1)))
    if not _probe_together(table.cells, entries, keys, waiting, count, found):
        return missed
    unknown = missed
    for n in range(count):
        entry = entries[first + n]
        entries[unknown], keys[unknown] = entry, keys[first + n]
        unknown += found[entry] < 0
    if not table.hashed:
        return unknown
    for u in range(missed, unknown):
        found[entries[u]] = bucket(keys[u], table.hashed, table.buckets)
    return missed


@helper
def _probe_together(table: Array, entries: Array, keys: Array, waiting: Array, count: int, found: Array) -> bool:
    """Each round takes all waiting keys one place on. One key at a time, every place would be a branch to guess.

    Says whether any key was not there.
    """
    cells, distance, least = pointer(table.ctypes.data, np.int64), 0, 0
    while count:
        left = 0
        for w in range(count):
            u = waiting[w]
            place = 2 * ((keys[u] + distance) & (len(table) - 1))
            index, other = cells[place + 1] - 1, cells[place] != keys[u]
            found[entries[u]], waiting[left] = UNKNOWN if other else index, u
            goes_on = other & (index >= 0)
            least |= index
            prefetch(table, place + 2 * goes_on)
            left += goes_on
        count, distance = left, distance + 1
    return least < 0


@kernel
def add(entries: Array, keys: Array, found: Array, strings: Strings, owner: int, store: Store, budget: Budget) -> None:
    """Give an index to every string that `find` missed: its own while the budget lasts, then a shared one."""
    table, _, _, counts, sizes = store
    most_names, most_bytes, always_named, buckets, _ = budget
    for u in range(len(entries)):
        prefetch(table, 2 * (keys[min(u + _AHEAD, len(entries) - 1)] & (len(table) - 1)))
        entry, place = entries[u], _probe(table, keys[u])
        if table[place, 1]:
            found[entry] = table[place, 1] - 1
        elif sizes[owner] >= always_named and (counts[NAMES] >= most_names or counts[BYTES] >= most_bytes):
            if not counts[HASHED]:
                counts[HASHED] = counts[SIZE]
                counts[SIZE] += buckets
            found[entry] = bucket(keys[u], counts[HASHED], buckets)
        else:
            start, length = extent(strings, entry)
            found[entry] = give_name(store, owner, keys[u], strings.data + start, length)


@kernel
def rehash(names: Array, strings: Strings, seeds: Array, caseless: Array, cells: Array, table: Array) -> None:
    """Put stored names into a table. `cells` is room for a group of its rows."""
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
    _insert(smaller, len(smaller), table)


@helper
def _insert(cells: Array, count: int, table: Array) -> None:
    for n in range(count):
        if cells[n, 1]:
            place = _probe(table, cells[n, 0])
            table[place, 0], table[place, 1] = cells[n, 0], cells[n, 1]


@kernel
def gather(columns: Array, levels: Array) -> None:
    """levels[i, c] = found[indices[i]], where columns[c] holds the addresses of `indices` and `found`."""
    rows, width = levels.shape
    for start in range(0, rows, _TILE_ROWS):
        for c in range(width):
            indices, found = pointer(columns[c, 0] + 4 * start, np.uint32), pointer(columns[c, 1], np.int32)
            tile = pointer(levels.ctypes.data + 4 * start * width, np.int32)
            for i in range(_TILE_ROWS, 2 * _TILE_ROWS, 16):  # these are too many streams for the processor to follow
                prefetch(indices, i)
                prefetch(tile, (width + c - 1) * _TILE_ROWS + i)
            for i in range(min(_TILE_ROWS, rows - start)):
                tile[i * width + c] = found[indices[i]]
