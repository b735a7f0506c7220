"""Kernels that hash text and keep it in an open-addressing table. docs/model-format.md gives the hash."""

from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.jit import helper, kernel, pointer, prefetch

NAMES, BYTES, SIZE, HASHED = range(4)
"""A vocabulary's counts. HASHED is the first index of the hashed table, or 0 while there is none."""
KEY, OWNER, INDEX, END = range(4)
"""What is kept of each name."""
UNUSED, UNKNOWN = -2, -1
"""In place of an index: no row has the string, or it has no index yet."""
GROUP = 256
"""So many strings or rows are worked on together, which keeps them in the cache."""
_AHEAD = 12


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


class Owner(NamedTuple):
    """How a term's names are hashed."""

    seed: int
    caseless: bool


class Budget(NamedTuple):
    """How many features keep their names. The rest share a hashed table."""

    names: int = 1 << 20
    text_bytes: int = 64 << 20
    always_named: int = 1000
    """A term keeps the names of its first levels even when others have used up the budget."""
    buckets: int = 1 << 21
    sparse_names: int = 1 << 20
    """Sparse terms get no further names once there are so many, which leaves the rest for levels."""


class Found(NamedTuple):
    found: Array
    entries: Array
    keys: Array
    waiting: Array


class Store(NamedTuple):
    table: Array
    names: Array
    text: Array
    counts: Array
    sizes: Array


@helper
def _mix(x: np.uint64) -> np.uint64:
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return x ^ (x >> np.uint64(32))


@helper
def _lowered(word: np.uint64) -> np.uint64:
    """Eight bytes, with the capitals of ASCII as small letters."""
    low = word & np.uint64(0x7F7F7F7F7F7F7F7F)
    from_a, past_z = low + np.uint64(0x3F3F3F3F3F3F3F3F), low + np.uint64(0x2525252525252525)
    return word | ((from_a ^ past_z) & ~word & np.uint64(0x8080808080808080)) >> np.uint64(2)


@helper
def key_of(owner: Owner, address: int, length: int) -> np.int64:
    """63 bits that stand for a level of a column."""
    state, whole, tail = np.uint64(owner.seed + length), length - length % 8, np.uint64(0)
    for p in range(0, whole, 8):
        word = pointer(address + p, np.uint64)[0]
        state = _mix(state ^ (_lowered(word) if owner.caseless else word))
    for p in range(whole, length):
        tail |= np.uint64(pointer(address, np.uint8)[p]) << np.uint64(8 * (p - whole))
    return np.int64(_mix(state ^ (_lowered(tail) if owner.caseless else tail)) >> np.uint64(1))


@helper
def padded_key(seed: int, address: int, length: int) -> np.int64:
    """The same key without a branch on the last bytes. Eight more must be readable, and letter case is kept."""
    state, whole = np.uint64(seed + length), length & -8
    first = _mix(state ^ pointer(address, np.uint64)[0])
    state ^= (state ^ first) & np.uint64(-min(whole, 1))
    for p in range(8, whole, 8):
        state = _mix(state ^ pointer(address + p, np.uint64)[0])
    mask = (np.uint64(1) << np.uint64(8 * (length & 7))) - np.uint64(1)
    return np.int64(_mix(state ^ (pointer(address + whole, np.uint64)[0] & mask)) >> np.uint64(1))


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
    name[KEY], name[OWNER], name[INDEX], name[END] = key, owner, index, counts[BYTES] + length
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
def find(indices: Array, strings: Strings, owner: Owner, table: Array, hashed: int, buckets: int, out: Found) -> int:
    """List the strings that the rows use, in their order, and look them up. `found` is all UNUSED at first."""
    found, entries, keys, _ = out
    used = 0
    for i in range(len(indices)):
        entries[np.uint64(used)] = entry = np.uint32(indices[np.uint64(i)])
        used += found[entry] == UNUSED
        found[entry] = UNKNOWN
    for u in range(used):
        prefetch(pointer(strings.offsets, np.int32), entries[min(u + 4 * _AHEAD, used - 1)])
        prefetch(pointer(strings.data, np.uint8), extent(strings, entries[min(u + 2 * _AHEAD, used - 1)])[0])
        start, length = extent(strings, entries[u])
        keys[u] = key_of(owner, strings.data + start, length)
    return _look_up(0, used, table, hashed, buckets, out)


@kernel
def find_all(strings: Strings, owner: Owner, table: Array, hashed: int, buckets: int, out: Found) -> int:
    """Look up every string, a group at a time, so that the keys of those that are found never leave the cache."""
    ends, missed = pointer(strings.offsets, np.int32), 0
    padded = 0 if owner.caseless else ends[strings.size] - 8
    for first in range(0, strings.size, GROUP):
        count = min(GROUP, strings.size - first)
        for n in range(count):
            start, end, u = ends[first + n], ends[first + n + 1], np.uint64(missed + n)
            out.entries[u] = first + n
            if end < padded:
                out.keys[u] = padded_key(owner.seed, strings.data + start, end - start)
            else:
                out.keys[u] = key_of(owner, strings.data + start, end - start)
        missed = _look_up(missed, missed + count, table, hashed, buckets, out)
    return missed


@kernel
def find_keys(table: Array, hashed: int, buckets: int, out: Found) -> int:
    return _look_up(0, len(out.keys), table, hashed, buckets, out)


@helper
def _look_up(start: int, stop: int, table: Array, hashed: int, buckets: int, out: Found) -> int:
    """Put the index of each of these entries into `found`.

    Those without one are moved up to `start` with their keys, and the place after them is returned. Another
    thread may be adding to the table: that can only turn a hit into a miss, which `add` settles.
    """
    found, entries, keys, waiting = out
    missed = np.uint64(start)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        for n in range(count):
            waiting[n] = first + n
            prefetch(table, 2 * (keys[np.uint64(first + n)] & (len(table) - 1)))
        if not _probe_together(table, entries, keys, waiting, count, found):
            continue
        for n in range(count):
            entry, key = entries[np.uint64(first + n)], keys[np.uint64(first + n)]
            if hashed:
                shared = bucket(key, hashed, buckets)
                found[entry] = shared if found[entry] < 0 else found[entry]
            entries[missed], keys[missed] = entry, key
            missed += np.uint64(found[entry] < 0)
    return np.int64(missed)  # type: ignore[return-value]


@helper
def _probe_together(table: Array, entries: Array, keys: Array, waiting: Array, count: int, found: Array) -> bool:
    """Each round takes all waiting keys one place on. One key at a time, every place would be a branch to guess.

    Says whether any key was not there.
    """
    distance = least = 0
    while count:
        left = 0
        for w in range(count):
            u = waiting[w]
            place = np.uint64((keys[u] + distance) & (len(table) - 1))
            index, other = table[place, 1] - 1, table[place, 0] != keys[u]
            found[entries[u]], waiting[np.uint64(left)] = UNKNOWN if other else index, u
            goes_on = other & (index >= 0)
            least |= index
            prefetch(table, 2 * (np.int64(place) + goes_on))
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
def rehash(names: Array, strings: Strings, seeds: Array, caseless: Array) -> None:
    for n in range(len(names)):
        start, length = extent(strings, n)
        owner = names[n, OWNER]
        names[n, KEY] = key_of(Owner(seeds[owner], caseless[owner]), strings.data + start, length)


@kernel
def index(names: Array, table: Array) -> None:
    for n in range(len(names)):
        prefetch(table, 2 * (names[min(n + _AHEAD, len(names) - 1), KEY] & (len(table) - 1)))
        place = _probe(table, names[n, KEY])
        table[place, 0], table[place, 1] = names[n, KEY], names[n, INDEX] + 1


@kernel
def gather(columns: Array, levels: Array) -> None:
    """levels[i, c] = found[indices[i]], where columns[c] holds the addresses of `indices` and `found`."""
    for start in range(0, len(levels), GROUP):
        for c in range(len(columns)):
            indices, found = pointer(columns[c, 0], np.uint32), pointer(columns[c, 1], np.int32)
            for i in range(start, min(start + GROUP, len(levels))):
                levels[np.uint64(i), c] = found[indices[i]]
