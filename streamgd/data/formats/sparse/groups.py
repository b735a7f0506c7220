"""From the groups of entries that lines have to columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_entries
from streamgd.data.formats.sparse.kernels import END, FIRST, NAME, NAME_END, ROW, EntryBuffers, copy_bytes
from streamgd.data.formats.sparse.words import PADDING, PaddedText, eight_at
from streamgd.jit import address, helper, kernel, pointer

_COUNT, _BYTES = range(2)
_SPREAD = 0x2545F4914F6CDD1D


def room_for(count: int, size: int) -> EntryBuffers:
    """And for what copying writes past their ends."""
    entries = EntryBuffers(
        allocate((count + 1,), np.int32), allocate((size + PADDING,), np.uint8), allocate((count + 2,))
    )
    entries.offsets[0] = 0
    return entries


def coded_names(text: PaddedText, groups: Array) -> tuple[Array, Array]:
    """The first group with each name, and which of these each group's name is."""
    firsts, codes = np.empty(len(groups), np.int32), np.empty(len(groups), np.int32)
    count = _code_names(text, groups, np.zeros(2 << len(groups).bit_length(), np.int32), firsts, codes)
    return firsts[: int(count)], codes


@kernel
def _code_names(text: PaddedText, groups: Array, table: Array, firsts: Array, codes: Array) -> int:
    """The table holds codes from 1."""
    count = 0
    for g in range(len(groups)):
        start, length = groups[g, NAME], groups[g, NAME_END] - groups[g, NAME]
        place = 0
        for p in range(0, length, 8):
            word = _word(text, start + p, length - p)
            place = (place ^ word ^ word >> 32) * _SPREAD >> 32 & (len(table) - 1)
        while table[place] and not _same_name(text, groups[g], groups[firsts[table[place] - 1]]):
            place = (place + 1) & (len(table) - 1)
        if not table[place]:
            firsts[count] = g
            table[place] = count = count + 1
        codes[g] = table[place] - 1
    return count


@helper
def _same_name(text: PaddedText, first: Array, second: Array) -> bool:
    length = first[NAME_END] - first[NAME]
    same = length == second[NAME_END] - second[NAME]
    for p in range(0, length if same else 0, 8):
        same &= _word(text, first[NAME] + p, length - p) == _word(text, second[NAME] + p, length - p)
    return bool(same)


@helper
def _word(text: PaddedText, p: int, length: int) -> int:
    """Up to eight of so many bytes."""
    word = eight_at(text, p)
    return word if length >= 8 else word & (1 << 8 * length) - 1


class _Shares(NamedTuple):
    columns: Array
    """For each group. One past the last is for those that are not wanted."""
    starts: Array
    """For each column: where each row's entries start, and the last one's end."""
    sizes: Array
    """For each column: its entries, and the bytes of their names."""


def as_columns(entries: EntryBuffers, groups: Array, columns: Array, count: int, rows: int) -> list[pa.Array]:
    """So many sparse columns, given the one that each group goes to."""
    shares = _Shares(columns, np.zeros((count + 1, rows + 1), np.int32), np.zeros((count + 1, 2), np.int64))
    _measure(entries, groups, shares)
    if not len(groups) or shares.sizes[:count, _COUNT].max(initial=0) == groups[-1, END]:  # one has them all
        own = [entries] * count
    else:
        own = [room_for(*size) for size in shares.sizes[:count].tolist()]
        _collect(entries, groups, columns, np.array([[0, *map(address, out)] for out in own], np.int64).reshape(-1, 4))
    return [*map(_as_map, own, shares.starts)]


def _as_map(entries: EntryBuffers, starts: Array) -> pa.Array:
    count = int(starts[-1])
    buffers = [None, pa.py_buffer(entries.offsets), pa.py_buffer(entries.names[: entries.offsets[count]])]
    return from_entries(starts, pa.Array.from_buffers(pa.string(), count, buffers), entries.values[:count])


@kernel
def _measure(entries: EntryBuffers, groups: Array, shares: _Shares) -> None:
    columns, starts, sizes = shares
    for g in range(len(groups)):
        first, end = groups[g, FIRST], groups[g, END]
        starts[columns[g], groups[g, ROW] + 1] += end - first
        sizes[columns[g], _COUNT] += end - first
        sizes[columns[g], _BYTES] += entries.offsets[end] - entries.offsets[first]
    for column in range(len(starts)):
        for row in range(1, starts.shape[1] if sizes[column, _COUNT] else 0):
            starts[column, row] += starts[column, row - 1]


@kernel
def _collect(entries: EntryBuffers, groups: Array, columns: Array, outs: Array) -> None:
    """For each column, `outs` has the entries so far and the addresses of its buffers."""
    for g in range(len(groups)):
        if columns[g] < len(outs):
            out, first, count = outs[columns[g]], groups[g, FIRST], groups[g, END] - groups[g, FIRST]
            offsets, start = pointer(out[1] + 4 * out[0], np.int32), entries.offsets[first]
            place = offsets[0]
            copy_bytes(entries.names.ctypes.data + start, entries.offsets[first + count] - start, out[2] + place)
            copy_bytes(entries.values.ctypes.data + 8 * first, 8 * count, out[3] + 8 * out[0])
            for n in range(1, count + 1):
                offsets[n] = entries.offsets[first + n] - start + place
            out[0] += count
