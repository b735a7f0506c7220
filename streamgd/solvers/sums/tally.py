"""Sums by key, for millions of keys."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array, Integers, require
from streamgd.core.codec import TRANSIENT
from streamgd.jit import helper, kernel, prefetch

_AHEAD = 12


@dataclass(eq=False)
class Tally:
    """A key is a row of integers. Keys keep the order in which they came, and so do the terms of each sum."""

    keys: Integers
    sums: Array
    _table: Array = field(default_factory=lambda: np.zeros(0, np.int32), metadata=TRANSIENT)

    @classmethod
    def empty(cls, parts: int, width: int, dtype: Any = np.int64) -> Self:
        return cls(np.zeros((0, parts), dtype), np.zeros((0, width)))

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, keys: Array, values: Array) -> Array:
        """Returns the position of each row's key."""
        count, most = len(self), len(self) + len(keys)
        if 3 * most >= 2 * len(self._table):
            self._table = np.zeros(2 << (most + 8).bit_length(), np.int32)
            _find(self.keys, self._table, np.empty_like(self.keys), 0, np.empty(count, np.int64))
        known, positions = grow_rows(self.keys, most), np.empty(len(keys), np.int64)
        count = int(_find(np.ascontiguousarray(keys, known.dtype), self._table, known, count, positions))
        self.keys = known[:count]
        self.sums = grow_rows(self.sums, count)
        _add(positions, np.ascontiguousarray(values), self.sums)
        return positions

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": self._table[:0]}

    def check(self, parts: int, width: int) -> None:
        """Raise ValueError unless a restored tally has keys and sums of these lengths."""
        require(self.keys.shape == (len(self), parts), self.sums.shape == (len(self), width))


@helper
def _home(keys: Array, i: int, size: int) -> int:
    state = np.uint64(0)
    for c in range(keys.shape[1]):
        state = (state ^ np.uint64(np.int64(keys[i, c]))) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(state >> np.uint64(32)) & (size - 1))


@helper
def _same(keys: Array, i: int, known: Array, position: int) -> bool:
    same = True
    for c in range(keys.shape[1]):
        same &= keys[i, c] == known[position, c]
    return same


@kernel
def _find(keys: Array, table: Array, known: Array, count: int, positions: Array) -> int:
    """Append new keys to the `count` that are known, and return their number. The table holds positions + 1."""
    for i in range(len(keys)):
        prefetch(table, _home(keys, min(i + _AHEAD, len(keys) - 1), len(table)))
        if i and _same(keys, i, known, positions[i - 1]):  # rows of one key often come together
            positions[i] = positions[i - 1]
            continue
        place = _home(keys, i, len(table))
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
    for i in range(len(positions)):
        for j in range(values.shape[1]):
            sums[positions[i], j] += values[i, j]
