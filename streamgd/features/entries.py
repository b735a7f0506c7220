"""The entries of sparse columns: how large they usually are, which are better dense, and their place in a batch."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.batch import Sparse
from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_numpy, to_numpy
from streamgd.features.vocabulary.vocabulary import Lookup
from streamgd.jit import address, kernel, pointer

_COMMON = 0.5  # of the rows
_MOST_COMMON = 1000
_ROWS_FOR_EACH = 10  # dense features are not shrunk, so they need enough rows
_HUGE, _LARGE, _SMALL = 10.0, 4.0, 1 / 8  # times the usual size. Weightings such as TF-IDF mostly stay between
_ENOUGH = 10  # values, to tell that a size short of huge is no accident
_MOST_SCALES = 10_000


class Sizes(NamedTuple):
    scale: float
    scales: dict[str, float]
    common: list[str]


def sizes_of(names: pa.Array, values: Array, rows: int, dense: bool = True) -> Sizes:
    """From the entries of a sample of rows. Unless they may be `dense`, common names get scales of their own."""
    if not len(values) or values.min() == values.max():
        return Sizes(abs(float(values[0])) if len(values) else 1.0, {}, [])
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
    return Sizes(scale, dict(scales), coded.dictionary.filter(from_numpy(common & dense)).to_pylist())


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


def side_by_side(terms: list[tuple[Sparse, Lookup]], numbered: Sparse | None = None) -> Sparse:
    """The entries that several terms give the same rows, with the indices that their lookups have found.

    Those that are `numbered` already come last.
    """
    if not terms:
        return numbered or Sparse()
    terms = [term for term in terms if len(term[0].values)] or terms[:1]
    if len(terms) == 1 and not numbered:
        [(part, lookup)] = terms
        return Sparse(np.ascontiguousarray(part.starts, np.int64), lookup.by_row(), np.ascontiguousarray(part.values))
    parts = [
        (np.ascontiguousarray(part.starts, np.int64), lookup.indices, lookup.found, np.ascontiguousarray(part.values))
        for part, lookup in terms
    ]
    if numbered:
        same = np.arange(numbered.indices.max(initial=0) + 1, dtype=np.int32)
        parts.append((numbered.starts, numbered.indices, same, numbered.values))
    count = sum(len(values) for *_, values in parts)
    out = Sparse(np.zeros(len(parts[0][0]), np.int64), allocate((count,), np.int32), allocate((count,)))
    if count:
        _interleave(np.array([[address(array) for array in part] for part in parts if len(part[-1])]), out)
    return out


@kernel
def _interleave(addresses: Array, out: Sparse) -> None:
    place = 0
    for row in range(len(out.starts) - 1):
        for part in range(len(addresses)):
            starts, entries = pointer(addresses[part, 0], np.int64), pointer(addresses[part, 1], np.uint32)
            found, values = pointer(addresses[part, 2], np.int32), pointer(addresses[part, 3], np.float64)
            for entry in range(starts[row], starts[row + 1]):
                out.indices[place] = found[entries[entry]]
                out.values[place] = values[entry]
                place += 1
        out.starts[row + 1] = place
