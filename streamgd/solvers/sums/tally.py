"""Sums by key, for millions of keys: the cells of large factors, and the clusters of standard errors.

Keys are found through a hash table with linear probing. The table is not stored, but built again when it is needed.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array, Integers, require
from streamgd.core.codec import TRANSIENT
from streamgd.jit import helper, kernel, prefetch

_AHEAD = 12  # rows whose places in the table are fetched into the cache in advance


@dataclass(eq=False)
class Tally:
    """A row of sums for each key, which is a row of integers. Keys and the terms of each sum keep their order."""

    keys: Integers
    sums: Array
    _table: Array = field(default_factory=lambda: np.zeros(0, np.int32), metadata=TRANSIENT)

    @classmethod
    def empty(cls, parts: int, width: int, dtype: Any = np.int64) -> Self:
        """Return a tally with no keys. Each key will have `parts` integers, and `width` sums."""
        return cls(np.zeros((0, parts), dtype), np.zeros((0, width)))

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, keys: Array, values: Array) -> Array:
        """Add each row of values to the sums of its key, and return the position of each row's key."""
        count, most = len(self), len(self) + len(keys)
        if 3 * most >= 2 * len(self._table):  # it could get two thirds full, so a larger one is built
            self._table = np.zeros(2 << (most + 8).bit_length(), np.int32)
            _find(self.keys, self._table, np.empty_like(self.keys), 0, np.empty(count, np.int64))
        known, positions = grow_rows(self.keys, most), np.empty(len(keys), np.int64)
        count = int(_find(np.ascontiguousarray(keys, known.dtype), self._table, known, count, positions))
        self.keys = known[:count]
        self.sums = grow_rows(self.sums, count)
        _add(positions, np.ascontiguousarray(values), self.sums)
        return positions

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields to pickle, without the hash table."""
        return vars(self) | {"_table": self._table[:0]}

    def check(self, parts: int, width: int) -> None:
        """Raise ValueError unless a restored tally has keys and sums of these lengths."""
        require(self.keys.shape == (len(self), parts), self.sums.shape == (len(self), width))


@helper
def _hash(keys: Array, i: int, size: int) -> int:
    """Return the first place to try for key i, in a table whose size is a power of two."""
    state = np.uint64(0)
    for c in range(keys.shape[1]):
        state = (state ^ np.uint64(np.int64(keys[i, c]))) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(state >> np.uint64(32)) & (size - 1))


@helper
def _same(keys: Array, i: int, known: Array, position: int) -> bool:
    """Return whether key i equals the known key at this position."""
    same = True
    for c in range(keys.shape[1]):
        same &= keys[i, c] == known[position, c]
    return same


@kernel
def _find(keys: Array, table: Array, known: Array, count: int, positions: Array) -> int:
    """Write each key's position, append new keys to the `count` that are known, and return the new count.

    The table holds positions + 1, so that 0 is a free place.
    """
    for i in range(len(keys)):
        prefetch(table, _hash(keys, min(i + _AHEAD, len(keys) - 1), len(table)))
        if i and _same(keys, i, known, positions[i - 1]):  # rows of one key often come together
            positions[i] = positions[i - 1]
            continue
        place = _hash(keys, i, len(table))
        while table[place] and not _same(keys, i, known, table[place] - 1):
            place = (place + 1) & (len(table) - 1)
        if not table[place]:
            for c in range(keys.shape[1]):
                known[count, c] = keys[i, c]
            count += 1
            table[place] = count
        positions[i] = table[place] - 1
    return count


@kernel
def _add(positions: Array, values: Array, sums: Array) -> None:
    """Add each row of values to the row of `sums` at its position."""
    for i in range(len(positions)):
        for j in range(values.shape[1]):
            sums[positions[i], j] += values[i, j]
