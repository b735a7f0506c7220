"""Turns SciPy's sparse matrices into sparse columns, in which an entry is named by the index of its column.

SciPy is never imported here: whoever has such a matrix has imported it already.
"""

import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy
from streamgd.core.errors import DataError

MATRIX = "x"
"""The name of a matrix that is a whole table."""


def is_matrix(data: Any) -> bool:
    """Return whether this is one of SciPy's sparse matrices or arrays."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def compressed_rows(matrix: Any) -> Any:
    """Return the matrix in CSR form, or raise DataError if it is no table of real numbers."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(f"A sparse table has real numbers in two dimensions, not {matrix.dtype} in {matrix.ndim}.")
    return matrix.tocsr()


def used_columns(matrix: Any) -> Array:
    """Return the columns of a matrix or a dense array that have an entry."""
    if isinstance(matrix, np.ndarray):
        return np.flatnonzero(matrix.any(axis=0))
    matrix = compressed_rows(matrix)
    return to_numpy(from_numpy(matrix.indices[matrix.data != 0]).unique())


def as_lists(matrix: Any, first: int = 0) -> pa.Array:
    """Return each row's values, with keys that count from `first`. They are copies, as a generator may refill it."""
    if isinstance(matrix, np.ndarray):
        rows, indices = np.nonzero(matrix)
        starts, values = np.searchsorted(rows, np.arange(len(matrix) + 1)), matrix[rows, indices]
    else:
        matrix = compressed_rows(matrix)
        starts, indices, values = matrix.indptr, matrix.indices, matrix.data
    entries = pa.StructArray.from_arrays(
        [from_numpy(indices + first), from_numpy(values.astype(float))], ["key", "value"]
    )
    return pa.LargeListArray.from_arrays(from_numpy(starts.astype(np.int64)), entries)


def as_columns(matrix: Any, named: Iterable[str] = ()) -> dict[str, Any]:
    """Return the matrix as a dict of columns. Those that are `named` as in an array, such as x7, stand apart."""
    matrix = compressed_rows(matrix)
    places = {int(name[1:]) for name in named if re.fullmatch(r"x(0|[1-9][0-9]*)", name)}
    if not (apart := sorted(place for place in places if place < matrix.shape[1])):
        return {MATRIX: matrix}
    columns = dict(zip((f"x{place}" for place in apart), matrix[:, apart].toarray().T, strict=True))
    rest = matrix.copy()
    rest.data[np.isin(rest.indices, apart)] = 0
    return {MATRIX: rest} | columns
