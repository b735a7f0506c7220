"""A short cut for least squares on plain numbers: all sums of a batch straight from its columns."""

import numpy as np

from streamgd.arrays import Array
from streamgd.buffers import pooled
from streamgd.jit import helper, kernel, pointer, prefetch
from streamgd.solvers.statistics import WIDE, Moments
from streamgd.solvers.sums import Measured, Question

_TILE_ROWS = 136  # a tile of a narrow table stays in the first cache, and its rows do not share cache sets
_BLAS_ROWS = 1000  # for a wide table BLAS is faster


def has_short_cut(question: Question) -> bool:
    """Dependent columns, and a start near the optimum, are there to keep digits that squaring would lose."""
    return question.basis.intercept and not len(question.basis.dependent) and not question.point[1:].any()


def summed(question: Question, columns: list[Array]) -> tuple[Moments, Measured] | None:
    """What `Statistics.measure` and `Question.measure` would give, or None if a value is a gap or too large.

    The columns are the target and the numbers, of rows that have no weight, offset or level.
    """
    rows, width, origin = len(columns[0]), len(columns), question.basis.origin
    size, length = (width + 4) // 4 * 4, _TILE_ROWS if width < WIDE else _BLAS_ROWS
    places = np.array([(column.ctypes.data, column.strides[0] // 8) for column in columns])
    tile, gram = pooled((size, length)), np.zeros((size, size))
    usual = np.zeros(width if width >= WIDE else 0)
    if width < WIDE:
        _narrow_gram(places, origin, rows, tile, gram)
        gram = np.tril(gram) + np.tril(gram, -1).T
    for start in range(0, rows if width >= WIDE else 0, length):
        _shifted_tile(places, origin, start, min(length, rows - start), tile, usual)
        with np.errstate(all="ignore"):
            gram += tile @ tile.T
    if not np.trace(gram) < 1e200:
        return None
    moments = np.stack([np.full(width, float(rows)), gram[width, :width], np.diag(gram)[:width]])
    level, z = question.point[0, 0] - origin[0], np.append(width, np.arange(1, width))
    loss, matrix = gram[0, 0] - 2 * level * gram[width, 0] + level**2 * rows, 2 * gram[np.ix_(z, z)]
    dense = np.stack([2 * (level * gram[width, z] - gram[0, z]), np.diag(matrix)])[:, None]
    totals = np.array([rows, rows, loss, 4 * loss, 2 * rows, 0])
    return Moments(moments, rows, usual), Measured(totals, dense, matrix, np.zeros((0, 3, 1)))


@helper
def _fill(places: Array, origin: Array, start: int, rows: int, tile: Array) -> None:
    """A row of the tile for each column less its origin, then one of ones. The rest is zeros."""
    for j in range(len(tile)):
        line, filled = tile[j], rows if j <= len(places) else 0
        if j < len(places):
            column, stride, shift = pointer(places[j, 0], np.float64), places[j, 1], origin[j]
            for i in range(rows):
                line[i] = column[(start + i) * stride] - shift
        else:
            line[:filled] = 1.0
        line[filled:] = 0.0


@kernel
def _shifted_tile(places: Array, origin: Array, start: int, rows: int, tile: Array, usual: Array) -> None:
    _fill(places, origin, start, rows, tile)
    for j in range(len(usual)):
        line, count = tile[j], 0
        for i in range(rows):
            count += line[i] == 0
        usual[j] += count


@helper
def _fetch_part(places: Array, j: int, start: int, part: int, parts: int) -> None:
    """Start loading a little of two columns of the next tile, so that memory works while the products are summed."""
    for c in range(j, min(j + 2, len(places))):
        for i in range(8 * part, _TILE_ROWS, 8 * parts):
            prefetch(pointer(places[c, 0], np.float64), (start + i) * places[c, 1])


@kernel
def _narrow_gram(places: Array, origin: Array, rows: int, tile: Array, gram: Array) -> None:
    """The lower triangle, two by four at a time so that the sums stay in registers."""
    for start in range(0, rows, _TILE_ROWS):
        _fill(places, origin, start, min(_TILE_ROWS, rows - start), tile)
        for j in range(0, len(places) + 1, 2):
            for k in range(0, j + 1, 4):
                _fetch_part(places, j, start + _TILE_ROWS, k // 4, j // 4 + 1)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
                for i in range(_TILE_ROWS):
                    a, b = tile[j, i], tile[j + 1, i]
                    x0, x1, x2, x3 = tile[k, i], tile[k + 1, i], tile[k + 2, i], tile[k + 3, i]
                    a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                    b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
                for n, (upper, lower) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                    gram[j, k + n] += upper
                    gram[j + 1, k + n] += lower
