"""From the groups of entries that a scan has found to sparse columns, one for each namespace.

The scan writes all entries in the order of the text. Here the namespaces are numbered, and each group is copied to the
buffers of its column. `ScannedLines` calls this.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_entries
from streamgd.data.formats.sparse.scanning import (
    END_ENTRY,
    FIRST_ENTRY,
    NAME,
    NAME_END,
    ROW,
    ScannedEntries,
    copy_bytes,
)
from streamgd.data.formats.sparse.words import PADDING, PaddedText, eight_at
from streamgd.jit import address, helper, kernel, pointer

_COUNT, _BYTES = range(2)
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # an odd number with well mixed bits


def allocate_entries(count: int, size: int) -> ScannedEntries:
    """Return buffers for `count` entries with `size` bytes of names, and for what copying writes past their ends."""
    entries = ScannedEntries(
        allocate((count + 1,), np.int32), allocate((size + PADDING,), np.uint8), allocate((count + 2,))
    )
    entries.offsets[0] = 0
    return entries


def code_namespaces(text: PaddedText, groups: Array) -> tuple[Array, Array]:
    """Number the distinct namespaces. Return the first group of each, and each group's number."""
    firsts, codes = np.empty(len(groups), np.int32), np.empty(len(groups), np.int32)
    count = _code_namespaces(text, groups, np.zeros(2 << len(groups).bit_length(), np.int32), firsts, codes)
    return firsts[: int(count)], codes


@kernel
def _code_namespaces(text: PaddedText, groups: Array, table: Array, firsts: Array, codes: Array) -> int:
    """Fill `firsts` and `codes`, and return the number of namespaces. `table` is an empty hash table for code + 1."""
    count = 0
    for g in range(len(groups)):
        start, length = groups[g, NAME], groups[g, NAME_END] - groups[g, NAME]
        slot = 0
        for p in range(0, length, 8):
            word = _up_to_eight(text, start + p, length - p)
            slot = (slot ^ word ^ word >> 32) * _HASH_MULTIPLIER >> 32 & (len(table) - 1)
        while table[slot] and not _same_name(text, groups[g], groups[firsts[table[slot] - 1]]):
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            firsts[count] = g
            table[slot] = count + 1
            count += 1
        codes[g] = table[slot] - 1
    return count


@helper
def _same_name(text: PaddedText, first: Array, second: Array) -> bool:
    """Return whether two groups have the same namespace."""
    length = first[NAME_END] - first[NAME]
    if length != second[NAME_END] - second[NAME]:
        return False
    same = True
    for p in range(0, length, 8):
        same &= _up_to_eight(text, first[NAME] + p, length - p) == _up_to_eight(text, second[NAME] + p, length - p)
    return bool(same)


@helper
def _up_to_eight(text: PaddedText, p: int, length: int) -> int:
    """Return the first eight of the `length` bytes at `p` as an integer, with zeros after their end."""
    word = eight_at(text, p)
    return word if length >= 8 else word & (1 << 8 * length) - 1


class _ColumnShares(NamedTuple):
    """How the entries are divided among the columns."""

    columns: Array
    """For each group, the index of its column. A further, last column stands for those that are not wanted."""
    starts: Array
    """For each column: where each row's entries start, and the last one's end."""
    sizes: Array
    """For each column: its entries, and the bytes of their names."""


def as_columns(entries: ScannedEntries, groups: Array, columns: Array, count: int, rows: int) -> list[pa.Array]:
    """Return `count` sparse columns of so many `rows`, where `columns` has the index for each group."""
    shares = _ColumnShares(columns, np.zeros((count + 1, rows + 1), np.int32), np.zeros((count + 1, 2), np.int64))
    _count_shares(entries, groups, shares)
    if not len(groups) or shares.sizes[:count, _COUNT].max(initial=0) == groups[-1, END_ENTRY]:  # one has them all
        own = [entries] * count
    else:
        own = [allocate_entries(*size) for size in shares.sizes[:count].tolist()]
        outs = np.array([[0, *map(address, out)] for out in own], np.int64).reshape(-1, 4)
        _copy_groups(entries, groups, columns, outs)
    return list(map(_as_map, own, shares.starts))


def _as_map(entries: ScannedEntries, starts: Array) -> pa.Array:
    """Return the entries as an Arrow map whose rows begin at `starts`, without copying them."""
    count = int(starts[-1])
    buffers = [None, pa.py_buffer(entries.offsets), pa.py_buffer(entries.names[: entries.offsets[count]])]
    return from_entries(starts, pa.Array.from_buffers(pa.string(), count, buffers), entries.values[:count])


@kernel
def _count_shares(entries: ScannedEntries, groups: Array, shares: _ColumnShares) -> None:
    """Fill in the `starts` and `sizes` of the shares, which begin as zeros."""
    columns, starts, sizes = shares
    for g in range(len(groups)):
        first, end = groups[g, FIRST_ENTRY], groups[g, END_ENTRY]
        starts[columns[g], groups[g, ROW] + 1] += end - first
        sizes[columns[g], _COUNT] += end - first
        sizes[columns[g], _BYTES] += entries.offsets[end] - entries.offsets[first]
    for column in range(len(starts)):
        if sizes[column, _COUNT]:
            for row in range(1, starts.shape[1]):
                starts[column, row] += starts[column, row - 1]


@kernel
def _copy_groups(entries: ScannedEntries, groups: Array, columns: Array, outs: Array) -> None:
    """Append each group's entries to its column.

    For each column, `outs` has the number of entries so far, and the addresses of its offsets, names and values.
    """
    for g in range(len(groups)):
        if columns[g] < len(outs):
            out, first, count = outs[columns[g]], groups[g, FIRST_ENTRY], groups[g, END_ENTRY] - groups[g, FIRST_ENTRY]
            offsets, start = pointer(out[1] + 4 * out[0], np.int32), entries.offsets[first]
            place = offsets[0]
            copy_bytes(entries.names.ctypes.data + start, entries.offsets[first + count] - start, out[2] + place)
            copy_bytes(entries.values.ctypes.data + 8 * first, 8 * count, out[3] + 8 * out[0])
            for n in range(1, count + 1):
                offsets[n] = entries.offsets[first + n] - start + place
            out[0] += count
