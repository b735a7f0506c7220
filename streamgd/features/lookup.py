"""Kernels that hash text and keep it in an open-addressing table. docs/model-format.md gives the hash."""

import numpy as np

from streamgd.arrays import Array
from streamgd.jit import helper, kernel, pointer, prefetch

NAMES, BYTES, SLOTS, HASHED = range(4)
"""A vocabulary's counts. HASHED is the first slot of the hashed table, or 0 while there is none."""
KEY, OWNER, SLOT, END = range(4)
"""What is kept of each name."""
_AHEAD = 12
_TILE = 256


@helper
def _mix(x: np.uint64) -> np.uint64:
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return x ^ (x >> np.uint64(32))


@helper
def _key(seed: int, address: int, length: int) -> np.int64:
    """63 bits that stand for a level of a column."""
    state, whole, tail = np.uint64(seed + length), length - length % 8, np.uint64(0)
    for p in range(0, whole, 8):
        state = _mix(state ^ pointer(address + p, np.uint64)[0])
    for p in range(whole, length):
        tail |= np.uint64(pointer(address, np.uint8)[p]) << np.uint64(8 * (p - whole))
    return np.int64(_mix(state ^ tail) >> np.uint64(1))


@helper
def _probe(table: Array, key: int) -> int:
    """The key's place, or the free one that it would take. A row holds a key and its slot + 1."""
    place = key & (len(table) - 1)
    while table[place, 1] and table[place, 0] != key:
        place = (place + 1) & (len(table) - 1)
    return place


@helper
def _extent(offsets: int, size: int, entry: int) -> tuple[int, int]:
    """Where a string starts, and its length. The entry past the last stands for null, which is empty."""
    if entry == size:
        return 0, 0
    ends = pointer(offsets, np.int32)
    return ends[entry], ends[entry + 1] - ends[entry]


@kernel
def find(
    indices: int, offsets: int, data: int, size: int, seed: int, table: Array, hashed: int, buckets: int,
    codes: Array, position: Array, entries: Array, keys: Array, found: Array,
) -> int:  # fmt: skip
    """Look up each string that the rows use, once. Lists those strings' entries, keys and slots, and counts them.

    `codes` gets each row's position among them. Another thread may be adding to the table: that can only
    turn a hit into a miss, which `add` settles.
    """
    used = 0
    for i in range(len(codes)):
        entry = pointer(indices, np.int32)[i]
        new = position[entry] < 0
        entries[used], codes[i] = entry, used if new else position[entry]
        position[entry] = codes[i]
        used += new
    for u in range(used):
        start, length = _extent(offsets, size, entries[u])
        keys[u] = _key(seed, data + start, length)
    for u in range(used):
        prefetch(table, 2 * (keys[min(u + _AHEAD, used - 1)] & (len(table) - 1)))
        place = _probe(table, keys[u])
        found[u] = table[place, 1] - 1 if table[place, 0] == keys[u] else -1
        if found[u] < 0 and hashed:
            found[u] = hashed + (keys[u] >> 32) % buckets
    return used


@kernel
def add(
    entries: Array, keys: Array, found: Array, offsets: int, data: int, size: int, owner: int,
    table: Array, names: Array, text: Array, counts: Array, sizes: Array,
    most_names: int, most_bytes: int, always_named: int, buckets: int,
) -> None:  # fmt: skip
    """Give a slot to every string that `find` missed: its own while the budget lasts, then a shared one."""
    for u in range(len(found)):
        prefetch(table, 2 * (keys[min(u + _AHEAD, len(found) - 1)] & (len(table) - 1)))
        if found[u] >= 0:
            continue
        place = _probe(table, keys[u])
        if table[place, 1]:
            found[u] = table[place, 1] - 1
        elif sizes[owner] >= always_named and (counts[NAMES] >= most_names or counts[BYTES] >= most_bytes):
            if not counts[HASHED]:
                counts[HASHED] = counts[SLOTS]
                counts[SLOTS] += buckets
            found[u] = counts[HASHED] + (keys[u] >> 32) % buckets
        else:
            start, length = _extent(offsets, size, entries[u])
            for p in range(length):
                text[counts[BYTES] + p] = pointer(data + start, np.uint8)[p]
            found[u], name = counts[SLOTS], names[counts[NAMES]]
            name[KEY], name[OWNER], name[SLOT], name[END] = keys[u], owner, found[u], counts[BYTES] + length
            table[place, 0], table[place, 1] = keys[u], found[u] + 1
            counts[NAMES], counts[BYTES], counts[SLOTS] = counts[NAMES] + 1, name[END], counts[SLOTS] + 1
            sizes[owner] += 1


@kernel
def index(names: Array, table: Array) -> None:
    for n in range(len(names)):
        prefetch(table, 2 * (names[min(n + _AHEAD, len(names) - 1), KEY] & (len(table) - 1)))
        place = _probe(table, names[n, KEY])
        table[place, 0], table[place, 1] = names[n, KEY], names[n, SLOT] + 1


@kernel
def gather(codes: Array, found: Array, slots: Array) -> None:
    """slots[i, c] = found[c][codes[c, i]], where `found` holds addresses."""
    for start in range(0, len(slots), _TILE):
        for c in range(len(codes)):
            column = pointer(found[c], np.int32)
            for i in range(start, min(start + _TILE, len(slots))):
                slots[np.uint64(i), c] = column[codes[c, np.uint64(i)]]
