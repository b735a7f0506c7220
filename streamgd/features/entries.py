"""The entries of sparse columns: how large they usually are, and which are so common that they are better dense."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy, to_numpy
from streamgd.jit import kernel

_COMMON = 0.5  # of the rows
_MOST_COMMON = 1000
_ROWS_FOR_EACH = 10  # dense features are not shrunk, so they need enough rows
_LARGE, _SMALL = 10.0, 1 / 30  # times the usual size. Weightings such as TF-IDF stay between, and keep their effect
_ENOUGH = 10  # values, to tell that small ones are no accident
_MOST_SCALES = 10_000


class Sizes(NamedTuple):
    scale: float
    scales: dict[str, float]
    common: list[str]


def sizes_of(names: pa.Array, values: Array, rows: int) -> Sizes:
    """From the entries of a sample of rows."""
    if not len(values) or values.min() == values.max():
        return Sizes(abs(float(values[0])) if len(values) else 1.0, {}, [])
    coded = names.dictionary_encode()
    codes = to_numpy(coded.indices)
    counts, some_value = np.bincount(codes), np.zeros(len(coded.dictionary))
    some_value[codes] = values
    common = (counts >= _COMMON * rows) & (np.bincount(codes, values != some_value[codes]) > 0)
    if common.sum() > min(_MOST_COMMON, rows / _ROWS_FOR_EACH):
        common[:] = False
    others = np.abs(values[~common[codes]])
    scale = float(np.median(others)) if len(others) else 1.0
    sizes = np.bincount(codes, np.abs(values)) / counts
    unusual = ~common & ((sizes > _LARGE * scale) | ((sizes < _SMALL * scale) & (counts >= _ENOUGH)))
    chosen = np.flatnonzero(unusual)[np.argsort(-counts[unusual], kind="stable")[:_MOST_SCALES]]
    scales = zip(coded.dictionary.take(from_numpy(chosen)).to_pylist(), sizes[chosen].tolist(), strict=True)
    return Sizes(scale, dict(scales), coded.dictionary.filter(from_numpy(common)).to_pylist())


class Divided(NamedTuple):
    dense: Array
    """A row for each common name, which starts as zeros."""
    starts: Array
    entries: Array
    values: Array
    """Of the other entries: where each row's start, which of all they are, and their scaled values."""


@kernel
def divide(starts: Array, places: Array, values: Array, scales: Array, out: Divided) -> int:
    """An entry's place is that of its name among the common names and then the others with scales, or -1."""
    kept = 0
    for row in range(len(starts) - 1):
        out.starts[row] = kept
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            place = places[entry]
            if 0 <= place < len(out.dense):
                out.dense[place, row] += values[entry]
            else:
                out.entries[np.uint64(kept)] = entry
                out.values[np.uint64(kept)] = values[entry] / scales[np.uint64(place + 1)]
                kept += 1
    out.starts[len(starts) - 1] = kept
    return kept
