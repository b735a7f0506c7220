"""Chooses and applies the scales of a sparse column's entries, for the terms in `sparse.py`.

Entries are divided by their usual size, so that one prior suits them all. A name whose entries are of quite another
size gets a scale of its own, and one that most rows have, with varying values, becomes a dense feature.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy
from streamgd.jit import kernel

_COMMON = 0.5
"""A name is common if it occurs in this share of the rows, and not always with one value."""
_MOST_COMMON = 1000
"""With more common names than this, none is made dense, since each costs time in every row."""
_ROWS_FOR_EACH = 10
"""Nor is any with fewer sampled rows than this for each."""
_HUGE, _LARGE, _SMALL = 10.0, 4.0, 1 / 8
"""Sizes that are unusual, as multiples of the usual one. Weightings such as TF-IDF mostly stay between the last two."""
_ENOUGH = 10
"""It takes so many values to tell that a size short of huge is no accident."""
_MOST_SCALES = 10_000
"""Only the most frequent names get scales of their own, since the model file lists them."""


class EntryScales(NamedTuple):
    """The fields of a `SparseColumn` that a sample decides."""

    scale: float
    scales: dict[str, float]
    common: list[str]


def choose_scales(names: pa.Array, values: Array, rows: int, dense: bool = True) -> EntryScales:
    """Return the scales for the names and values of the entries in so many sampled rows.

    The usual size is the median of |value| among the names that are not common, and a name's own is its mean |value|.
    Unless they may be `dense`, common names get scales of their own.
    """
    if not len(values) or values.min() == values.max():
        return EntryScales(abs(float(values[0])) if len(values) else 1.0, {}, [])
    coded = names.dictionary_encode()
    codes = to_numpy(coded.indices)
    counts, some_value = np.bincount(codes), np.zeros(len(coded.dictionary))
    some_value[codes] = values
    common = (counts >= _COMMON * rows) & (np.bincount(codes, values != some_value[codes]) > 0)
    if dense and common.sum() > min(_MOST_COMMON, rows / _ROWS_FOR_EACH):
        common[:] = False
    others = np.abs(values[~common[codes]])
    scale = float(np.median(others)) if len(others) else 1.0
    sizes = np.bincount(codes, np.abs(values)) / counts
    differs = (sizes > _LARGE * scale) | (sizes < _SMALL * scale)
    unusual = np.where(common, not dense, (sizes > _HUGE * scale) | (differs & (counts >= _ENOUGH)))
    chosen = np.flatnonzero(unusual)[np.argsort(-counts[unusual], kind="stable")[:_MOST_SCALES]]
    scales = zip(coded.dictionary.take(from_numpy(chosen)).to_pylist(), sizes[chosen].tolist(), strict=True)
    return EntryScales(scale, dict(scales), coded.dictionary.filter(from_numpy(common & dense)).to_pylist())


class SplitEntries(NamedTuple):
    """The output of `split_entries`: the dense features, and the entries that stay sparse."""

    dense: Array
    """A row for each common name, which starts as zeros."""
    starts: Array
    """Where each row's sparse entries start."""
    entries: Array
    """Their positions among all the entries."""
    values: Array
    """Their scaled values."""


@kernel
def split_entries(starts: Array, places: Array, values: Array, scales: Array, out: SplitEntries) -> int:
    """Add common entries to `out.dense`, write the others with their scaled values, and return how many those are.

    An entry's place is that of its name among the common names and then the others with scales, or -1. Its scale is
    `scales[place + 1]`.
    """
    kept = 0
    for row in range(len(starts) - 1):
        out.starts[row] = kept
        for entry in range(starts[row], starts[row + 1]):
            place = places[entry]
            if 0 <= place < len(out.dense):
                out.dense[place, row] += values[entry]
            else:
                out.entries[kept] = entry
                out.values[kept] = values[entry] / scales[place + 1]
                kept += 1
    out.starts[len(starts) - 1] = kept
    return kept
