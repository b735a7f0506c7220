"""Takes columns of numbers from Arrow to NumPy, and transposes them into the rows of `Batch.values` for the encoder."""

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.batches.columns import FloatColumns, copy_tile
from streamgd.core.arrays import Array, validity, with_nans
from streamgd.core.schema import SECONDS_IN_A_DAY, Column
from streamgd.jit import LANES, kernel, spans, stream, transpose

_TILE_ROWS = 64
"""So many rows are transposed together, which keeps them in the cache."""


def floats(column: Column, array: pa.Array) -> list[Array]:
    """Return a column that is not text as one array of floats, or several for a vector.

    A missing value is NaN, and a time is in days.
    """
    if column.kind == "vector":
        items = array.values.slice(array.offset * column.size, len(array) * column.size)
        matrix = with_nans(items).reshape(len(array), column.size)
        valid = validity(array)
        return list((matrix if valid is None else np.where(valid[:, None], matrix, np.nan)).T)
    values = with_nans(array)
    return [values / SECONDS_IN_A_DAY if column.kind == "time" else values]


def constant(value: float, rows: int) -> Array:
    """Return a column in which every row has this value, and which takes no memory."""
    return np.ndarray(rows, float, np.array([value], float), strides=0)


def as_rows(columns: FloatColumns) -> tuple[Array, Array]:
    """Return the columns as a matrix of rows, and for each column its bits MISSING and TOO_LARGE."""
    rows, width = columns.rows, columns.width
    values, irregular = allocate((rows * width + LANES,)), np.zeros(width, np.uint8)
    lines, tile = np.zeros((LANES, _TILE_ROWS)), allocate((_TILE_ROWS * width + LANES,))
    _as_rows(columns.places, rows, lines, tile, values, irregular)
    return values[: rows * width].reshape(rows, width), irregular


@kernel
def _as_rows(columns: Array, rows: int, lines: Array, tile: Array, values: Array, irregular: Array) -> None:
    """Transpose the columns into `values`, and set their bits in `irregular`.

    Parts of eight columns are copied to `lines`, and turned into a `tile` of rows, which is written out past the cache.
    """
    width = len(columns)
    for start in range(0, rows, _TILE_ROWS):
        count = min(_TILE_ROWS, rows - start)
        for first in range((width - 1) & -LANES, -1, -LANES):  # backwards, since the last few spill into the next row
            for k in range(min(LANES, width - first)):
                irregular[first + k] |= copy_tile(columns, first + k, start, count, lines[k])
            for i in range(0, count, LANES):
                transpose(lines, i, tile.ctypes.data + 8 * (i * width + first), width)
        for span in spans(0, count * width):
            stream(values[start * width :], span, tile[span])
