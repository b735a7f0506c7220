"""Many columns at once. To touch each in Python, for every batch, would take longer than to learn from them."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST
from streamgd.jit import address, helper, kernel, pointer, prefetch

MISSING, TOO_LARGE = 1, 2
_AHEAD = 16  # columns

_in_capsule = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# In Arrow's C data interface: the words of an ArrowSchema, those of an ArrowArray, and the format of float64.
_FORMAT, _FIELDS = 0, 5
_NULLS, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6
_FLOAT64 = ord("g")


class ColumnsByName(Mapping[str, pa.Array]):
    """The columns of a batch, each taken out only when it is asked for."""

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
    """Where the values of each column start if they are float64 and none is null, or else 0."""
    (schema, array), found = table.__arrow_c_array__(), np.zeros(table.num_columns, np.int64)
    _find_floats(_in_capsule(schema, b"arrow_schema"), _in_capsule(array, b"arrow_array"), found)
    return found


@kernel
def _find_floats(schema: int, array: int, found: Array) -> None:
    fields = pointer(pointer(schema, np.int64)[_FIELDS], np.int64)
    children = pointer(pointer(array, np.int64)[_CHILDREN], np.int64)
    for j in range(len(found)):
        field, child = pointer(fields[j], np.int64), pointer(children[j], np.int64)
        if pointer(field[_FORMAT], np.uint8)[0] == _FLOAT64 and child[_NULLS] == 0:
            found[j] = pointer(child[_BUFFERS], np.int64)[1] + 8 * child[_OFFSET]


class FloatColumns(NamedTuple):
    """Columns of floats, as a kernel reads them."""

    places: Array
    """The address and the stride of each."""
    rows: int
    owners: Any
    """What keeps their memory alive."""

    @classmethod
    def of(cls, columns: Sequence[Array], rows: int) -> "FloatColumns":
        places = np.array([(address(column), column.strides[0] // 8) for column in columns], np.int64)
        return cls(places.reshape(-1, 2), rows, columns)

    @classmethod
    def of_matrix(cls, matrix: Array) -> "FloatColumns":
        down, across = matrix.strides
        places = np.full((matrix.shape[1], 2), down // 8)
        places[:, 0] = address(matrix) + across * np.arange(matrix.shape[1])
        return cls(places, len(matrix), matrix)

    @classmethod
    def join(cls, parts: Sequence["FloatColumns"]) -> "FloatColumns":
        return cls(np.concatenate([part.places for part in parts]), parts[0].rows, parts)

    @property
    def width(self) -> int:
        return len(self.places)

    def column(self, j: int) -> Array:
        """A view, which holds for as long as these do."""
        start, stride = self.places[j].tolist()
        span = (ctypes.c_double * (1 + max(0, self.rows - 1) * stride)).from_address(start)
        return np.ndarray(self.rows, float, span, strides=8 * stride)


@helper
def copy_tile(places: Array, j: int, start: int, count: int, line: Array) -> int:
    """Copy a tile's rows of column j, and say whether one is MISSING or TOO_LARGE.

    Callers go through the columns backwards.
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
