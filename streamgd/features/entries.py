"""Joins the entries that several terms give the same rows into the one sparse part of a batch, for the encoder."""

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.features.vocabulary.vocabulary import Lookup
from streamgd.jit import address, kernel, pointer


def side_by_side(terms: list[tuple[Sparse, Lookup]], indexed: Sparse | None = None) -> Sparse:
    """Return the entries of all terms, row by row, with the feature indices that their lookups have found.

    The entries of `indexed` have their indices already, and come last in each row.
    """
    if not terms:
        return indexed or Sparse()
    terms = [term for term in terms if len(term[0].values)] or terms[:1]
    if len(terms) == 1 and not indexed:
        [(part, lookup)] = terms
        return Sparse(np.ascontiguousarray(part.starts, np.int64), lookup.by_row(), np.ascontiguousarray(part.values))
    parts = [
        (np.ascontiguousarray(part.starts, np.int64), lookup.codes, lookup.found, np.ascontiguousarray(part.values))
        for part, lookup in terms
    ]
    if indexed:
        same = np.arange(indexed.indices.max(initial=0) + 1, dtype=np.int32)
        parts.append((indexed.starts, indexed.indices, same, indexed.values))
    count = sum(len(values) for *_, values in parts)
    out = Sparse(np.zeros(len(parts[0][0]), np.int64), allocate((count,), np.int32), allocate((count,)))
    if count:
        _interleave(np.array([[address(array) for array in part] for part in parts if len(part[-1])]), out)
    return out


@kernel
def _interleave(addresses: Array, out: Sparse) -> None:
    """Write the entries of all parts into `out`, row by row.

    Each row of `addresses` is a part: its starts, its entries' codes, the index for each code, and its values.
    """
    place = 0
    for row in range(len(out.starts) - 1):
        for part in range(len(addresses)):
            starts, codes = pointer(addresses[part, 0], np.int64), pointer(addresses[part, 1], np.uint32)
            found, values = pointer(addresses[part, 2], np.int32), pointer(addresses[part, 3], np.float64)
            for entry in range(starts[row], starts[row + 1]):
                out.indices[place] = found[codes[entry]]
                out.values[place] = values[entry]
                place += 1
        out.starts[row + 1] = place
