"""Handles many Arrow columns at once, since touching each in Python would take longer than learning from it.

Columns of plain floats stay in their Arrow table, and kernels get all their addresses in one array, `FloatColumns`.
"""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST
from streamgd.jit import address, helper, kernel, pointer, prefetch

MISSING, TOO_LARGE = 1, 2
"""The bits by which `copy_tile` says that it has met a NaN, or a number beyond `LARGEST`."""
_AHEAD = 16  # columns between the one that is copied and the one that is prefetched

_in_capsule = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# In Arrow's C data interface: the words of an ArrowSchema, those of an ArrowArray, and the format of float64.
_FORMAT, _FIELDS = 0, 5
_NULLS, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6
_FLOAT64 = ord("g")


class ColumnsByName(Mapping[str, pa.Array]):
    """The columns of a table by name. Each becomes a Python object only when it is asked for."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self.table = table
        self.positions = {name: position for position, name in enumerate(table.schema.names)}

    def __getitem__(self, name: str) -> pa.Array:
        return self.table.column(self.positions[name])

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


def float_addresses(table: pa.RecordBatch) -> Array:
    """Return the address of each column's first value if the column is float64 without nulls, and otherwise 0."""
    schema, array = table.__arrow_c_array__()
    found = np.zeros(table.num_columns, np.int64)
    _find_floats(_in_capsule(schema, b"arrow_schema"), _in_capsule(array, b"arrow_array"), found)
    return found


@kernel
def _find_floats(schema: int, array: int, found: Array) -> None:
    """Fill `found` for `float_addresses`, given the addresses of a table's ArrowSchema and ArrowArray."""
    fields = pointer(pointer(schema, np.int64)[_FIELDS], np.int64)
    children = pointer(pointer(array, np.int64)[_CHILDREN], np.int64)
    for j in range(len(found)):
        field, child = pointer(fields[j], np.int64), pointer(children[j], np.int64)
        if pointer(field[_FORMAT], np.uint8)[0] == _FLOAT64 and child[_NULLS] == 0:
            found[j] = pointer(child[_BUFFERS], np.int64)[1] + 8 * child[_OFFSET]


class FloatColumns(NamedTuple):
    """Columns of floats, as a kernel reads them."""

    places: Array
    """For each column, the address of its first value and its stride in floats."""
    rows: int
    owners: Any
    """What keeps their memory alive."""

    @classmethod
    def of(cls, columns: Sequence[Array], rows: int) -> "FloatColumns":
        """Return a view of one-dimensional float64 arrays, which each have `rows` values."""
        places = np.array([(address(column), column.strides[0] // 8) for column in columns], np.int64)
        return cls(places.reshape(-1, 2), rows, columns)

    @classmethod
    def of_matrix(cls, matrix: Array) -> "FloatColumns":
        """Return a view of the columns of a float64 matrix."""
        down, across = matrix.strides
        places = np.full((matrix.shape[1], 2), down // 8)
        places[:, 0] = address(matrix) + across * np.arange(matrix.shape[1])
        return cls(places, len(matrix), matrix)

    @classmethod
    def join(cls, parts: Sequence["FloatColumns"]) -> "FloatColumns":
        """Return the columns of all the parts, side by side."""
        return cls(np.concatenate([part.places for part in parts]), parts[0].rows, parts)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.places)

    def column(self, j: int) -> Array:
        """Return a view of column j, which is valid for as long as this object lives."""
        start, stride = self.places[j].tolist()
        span = (ctypes.c_double * (1 + max(0, self.rows - 1) * stride)).from_address(start)
        return np.ndarray(self.rows, float, span, strides=8 * stride)


@helper
def copy_tile(places: Array, j: int, start: int, count: int, line: Array) -> int:
    """Copy `count` rows of column j, from row `start` on, to `line`, and return the bits MISSING and TOO_LARGE.

    A *tile* is `len(line)` rows of all the columns. Callers go through its columns backwards, and then on to the next
    tile, which is what the prefetching here assumes.
    """
    # These are too many streams for the processor to follow by itself, and too many to all wait in its cache.
    later, first = (j - _AHEAD, start) if j >= _AHEAD else (max(j, j - _AHEAD + len(places)), start + len(line))
    for i in range(j % 8, count, 8):  # where rows lie together, eight columns share a cache line
        prefetch(pointer(places[later, 0], np.float64), (first + i) * places[later, 1])
    column, stride = pointer(places[j, 0], np.float64), places[j, 1]
    for i in range(count):
        line[i] = column[(start + i) * stride]
    missing = too_large = False
    for i in range(count):  # apart from the copy, this vectorises whatever the stride
        missing |= np.isnan(line[i])
        too_large |= abs(line[i]) > LARGEST
    return MISSING * missing + TOO_LARGE * too_large
