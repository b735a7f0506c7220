"""Crosses two columns of sparse entries, for the term `EntryPairs`.

In each row, every entry of one column is paired with every entry of the other. A pair's name is the two names with
JOINT between them, and its value is their product.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_utf8
from streamgd.core.errors import RowError
from streamgd.features.formula import JOINT
from streamgd.features.terms.term import Entries
from streamgd.jit import helper, kernel

_MOST_BYTES = 1 << 30
"""The names of one table's pairs must fit the 32-bit offsets of Arrow's strings."""
_JOINT = ord(JOINT)


class EntryBuffers(NamedTuple):
    """`Entries` as a kernel takes them, with the names as Arrow's offsets and text."""

    starts: Array
    offsets: Array
    text: Array
    values: Array


def _buffers(entries: Entries) -> EntryBuffers:
    """Return entries in the form that the kernel takes, without copying their names."""
    starts, names, values = entries
    _, offsets, text = names.buffers()
    offsets = np.frombuffer(offsets or bytes(4), np.int32, len(names) + 1, 4 * names.offset)
    return EntryBuffers(starts, offsets, np.frombuffer(text or b"", np.uint8), np.ascontiguousarray(values))


def pair_entries(first: Entries, second: Entries, once: bool) -> Entries:
    """Return the pairs of each row, without those whose product is 0. Raise RowError if they are too many.

    With `once`, the two columns are the same, and only the pairs whose names are in sorted order are kept.
    """
    ours, theirs = _buffers(first), _buffers(second)
    counts = [np.diff(part.starts) for part in (ours, theirs)]
    sizes = [np.diff(part.offsets[part.starts]) for part in (ours, theirs)]
    pairs = int(counts[0] @ counts[1])
    size = pairs + int(sizes[0] @ counts[1] + sizes[1] @ counts[0])
    if size > _MOST_BYTES:
        raise RowError(f"the {len(counts[0]):,} rows from here give {pairs:,} pairs of entries. Cross shorter columns.")
    out = EntryBuffers(
        np.zeros_like(ours.starts), allocate((pairs + 1,), np.int32), allocate((size,), np.uint8), allocate((pairs,))
    )
    count = int(_pair(ours, theirs, once, out))
    return Entries(out.starts, from_utf8(out.text, out.offsets[1 : count + 1]), out.values[:count])


@helper
def _follows(part: EntryBuffers, a: int, b: int) -> bool:
    """Return whether the name of entry a sorts after that of entry b."""
    start, other = part.offsets[a], part.offsets[b]
    length, other_length = part.offsets[a + 1] - start, part.offsets[b + 1] - other
    for n in range(min(length, other_length)):
        if part.text[start + n] != part.text[other + n]:
            return bool(part.text[start + n] > part.text[other + n])
    return bool(length > other_length)


@helper
def _append(part: EntryBuffers, entry: int, text: Array, place: int) -> int:
    """Copy an entry's name to this place in `text`, and return the place after it."""
    for p in range(part.offsets[entry], part.offsets[entry + 1]):
        text[place] = part.text[p]
        place += 1
    return place


@kernel
def _pair(first: EntryBuffers, second: EntryBuffers, once: bool, out: EntryBuffers) -> int:
    """Write the pairs into `out`, and return their number."""
    count = place = 0
    for row in range(len(first.starts) - 1):
        for a in range(first.starts[row], first.starts[row + 1]):
            for b in range(second.starts[row], second.starts[row + 1]):
                value = first.values[a] * second.values[b]
                if value != 0 and not (once and _follows(first, a, b)):
                    place = _append(first, a, out.text, place)
                    out.text[place] = _JOINT
                    place = _append(second, b, out.text, place + 1)
                    out.values[count] = value
                    count += 1
                    out.offsets[count] = place
        out.starts[row + 1] = count
    return count
