"""Columns of numbers to rows of numbers."""

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, to_numpy, validity
from streamgd.buffers import pooled
from streamgd.columns import Floats
from streamgd.jit import kernel, pointer, prefetch
from streamgd.schema import LARGEST, Column

SECONDS_IN_A_DAY = 86_400
_TILE_ROWS = 32
_AHEAD = 16  # columns


def floats(column: Column, array: pa.Array) -> list[Array]:
    """A column that is not text as one array of floats, or several for a vector. Missing is NaN; time is in days."""
    if column.kind == "vector":
        items = array.values.slice(array.offset * column.size, len(array) * column.size)
        matrix = _with_nans(items).reshape(len(array), column.size)
        valid = validity(array)
        return list((matrix if valid is None else np.where(valid[:, None], matrix, np.nan)).T)
    values = _with_nans(array)
    return [values / SECONDS_IN_A_DAY if column.kind == "time" else values]


def _with_nans(array: pa.Array) -> Array:
    values, valid = to_numpy(array).astype(float, copy=False), validity(array)
    return values if valid is None else np.where(valid, values, np.nan)


def constant(value: float, rows: int) -> Array:
    return np.ndarray(rows, float, np.array([value], float), strides=0)


def as_rows(columns: Floats) -> tuple[Array, Array]:
    """The columns side by side, and which of them hold a missing value or too large a number."""
    values, odd = pooled((columns.rows, columns.width)), np.zeros(columns.width, bool)
    _transpose(columns.places, values, odd)
    return values, odd


@kernel
def _transpose(columns: Array, values: Array, odd: Array) -> None:
    rows, width = values.shape
    for start in range(0, rows, _TILE_ROWS):
        for j in range(width):
            column, stride = pointer(columns[j, 0], np.float64), columns[j, 1]
            # These are too many streams for the processor to follow by itself, and too many to all wait in its cache.
            later, first = (j + _AHEAD, start) if j + _AHEAD < width else ((j + _AHEAD) % width, start + _TILE_ROWS)
            for i in range(0, _TILE_ROWS, 8):
                prefetch(pointer(columns[later, 0], np.float64), (first + i) * columns[later, 1])
                prefetch(values, (start + _TILE_ROWS) * width + j * _TILE_ROWS + i)
            for i in range(start, min(start + _TILE_ROWS, rows)):
                values[i, j] = column[i * stride]
        tile, size = pointer(values.ctypes.data + start * width * 8, np.float64), 0.0
        for n in range(min(_TILE_ROWS, rows - start) * width):  # one long loop, which vectorises
            size += abs(tile[n])
        for i in range(start, start if size <= LARGEST else min(start + _TILE_ROWS, rows)):
            for j in range(width):
                odd[j] |= not abs(values[i, j]) <= LARGEST
