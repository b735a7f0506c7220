"""A short cut for tables of plain numbers: all sums of a batch from the Gram matrix X'X of its columns.

Columns are copied, a tile of rows at a time, straight from Arrow's memory. The result is what `measuring.py` and
`Statistics.measure` would give, in far less time. `passes.py` tries this first.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.batches.buffers import allocate
from streamgd.batches.columns import FloatColumns
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, pointer, prefetch, spans, total
from streamgd.objective.links import LARGEST_LOG
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, RowLoss, row_loss, row_loss_of
from streamgd.solvers.statistics import WIDE, Moments
from streamgd.solvers.sums.measuring import PassParameters
from streamgd.solvers.sums.quadratic import LOSS, MISTAKES, PREDICTED, SQUARED_GRADIENT, TOTALS, BatchSums, mirror

_TILE_ROWS = 136  # a tile of a narrow table stays in the first cache, and its rows do not share cache sets
_BLAS_ROWS = 1000  # for a wide table BLAS is faster
_SUMS, _SQUARES, _GRADIENTS = range(3)
"""The rows of `_LossWork.sums`."""


class _Columns(NamedTuple):
    """The target and the numbers of some rows, as an argument of a kernel."""

    places: Array
    """The address and the stride of each column."""
    origin: Array
    rows: int


class _LossWork(NamedTuple):
    """The inputs, sums and scratch for a loss whose curvature differs from row to row."""

    loss: RowLoss
    canonical: bool
    coefficients: Array
    """They are empty for least squares, which needs none of this."""
    totals: Array
    sums: Array
    """Of each line of the tile: its sum, its sum of squares and its product with the rows' gradients."""
    lines: Array
    """Scratch for each row's gradient, and for the root of its curvature."""
    out: Array
    """Scratch for `row_loss`."""


def has_short_cut(parameters: PassParameters) -> bool:
    """Return whether the Gram matrix can give this pass's sums.

    It cannot for dependent columns, nor for least squares that starts near its optimum: squaring would lose digits.
    """
    loss, basis = parameters.loss, parameters.basis
    usual = parameters.matrix and loss.outputs == 1 and not (parameters.information or parameters.design)
    refines = loss.quadratic and parameters.coefficients[1:].any()
    return bool(usual and basis.intercept and not len(basis.dependent) and not refines and not loss.estimated)


def sum_batch(parameters: PassParameters, batch: Batch) -> tuple[Moments, BatchSums] | None:
    """Return `sum_columns` of a batch, or None unless it is plain. So a spool gives the same bits as the source."""
    indexed = batch.levels.size or len(batch.sparse.starts)
    if not batch.rows or indexed or batch.offset.any() or (batch.weight != 1).any():
        return None
    return sum_columns(parameters, FloatColumns.of_matrix(batch.dense))


def sum_columns(parameters: PassParameters, columns: FloatColumns) -> tuple[Moments, BatchSums] | None:
    """Return what `Statistics.measure` and `PassParameters.measure` would, or None if a value is missing or huge.

    The columns are the target and the numbers, of rows that have no weight, offset or level.
    """
    loss, rows, width, origin = parameters.loss, columns.rows, columns.width, parameters.basis.origin
    target = columns.column(0)
    if loss.classifies and target.max(initial=0) > 1:  # a third label
        return None
    size = (width + 4) // 4 * 4  # the columns and a line of ones, rounded up to fours
    length = _TILE_ROWS if width < WIDE else _BLAS_ROWS
    work = _LossWork(
        loss=row_loss_of(loss),
        canonical=loss.canonical,
        coefficients=parameters.coefficients[: 0 if loss.quadratic else width, 0].copy(),
        totals=np.zeros(TOTALS),
        sums=np.zeros((3, width + 1)),
        lines=np.zeros((2, length)),
        out=np.zeros((4, 1)),
    )
    gram, usual = _gram(_Columns(columns.places, origin, rows), work, allocate((size, length)))
    if not gram.trace() + work.sums[_SQUARES].sum() < 1e200:  # a missing value makes it NaN
        return None
    z = np.arange(width)
    z[0] = width  # the ones take the target's place
    matrix, sums = gram[z][:, z], work.sums
    value, squared_gradient, gradient = *work.totals[[LOSS, SQUARED_GRADIENT]], sums[_GRADIENTS, z]
    if loss.quadratic:  # the products with the target say it all
        level, sums = parameters.coefficients[0, 0] - origin[0], np.array([gram[width], gram.diagonal()])
        value = gram[0, 0] - 2 * level * gram[width, 0] + level**2 * rows
        squared_gradient = 4 * value
        gradient = 2 * (level * gram[width, z] - gram[0, z])
        matrix *= 2
    of_second_label = target.sum() if loss.classifies else 0.0
    classes = np.array([rows - of_second_label, of_second_label])[: loss.labels]
    moments = Moments(np.array([np.full(width, float(rows)), *sums[:_GRADIENTS, :width]]), rows, usual, classes)
    totals = np.array([rows, rows, value, squared_gradient, matrix[0, 0], 0, *work.totals[PREDICTED:]])
    return moments, BatchSums(totals, np.array([gradient, matrix.diagonal()])[:, None], matrix, np.zeros((0, 3, 1)))


def _gram(columns: _Columns, work: _LossWork, tile: Array) -> tuple[Array, Array]:
    """Return the summed products of the tile's lines, and in a wide table how often each column has its origin."""
    gram, width = np.zeros((len(tile), len(tile))), len(columns.places)
    if width < WIDE:
        _narrow_gram(columns, work, tile, gram)
        mirror(gram)
        return gram, np.zeros(0)
    usual = np.zeros(width)
    for start in range(0, columns.rows, _BLAS_ROWS):
        _wide_tile(columns, start, work, tile, usual)
        with np.errstate(all="ignore"):
            gram += tile @ tile.T
    return gram, usual


@helper
def _fill(columns: _Columns, start: int, tile: Array) -> int:
    """Fill a line of the tile with each column less its origin, one with ones, and the rest with 0. Return its rows."""
    places, rows = columns.places, min(tile.shape[1], columns.rows - start)
    for j in range(len(tile)):
        line = tile[j]
        filled = rows if j <= len(places) else 0
        if j < len(places):
            column, stride, shift = pointer(places[j, 0], np.float64), places[j, 1], columns.origin[j]
            for i in range(rows):
                line[i] = column[(start + i) * stride] - shift
        else:
            line[:filled] = 1.0
        line[filled:] = 0.0
    return int(rows)


@helper
def _weigh(columns: _Columns, start: int, rows: int, work: _LossWork, tile: Array) -> None:
    """Sum the loss and its gradient over a tile, and multiply each row by the root of its curvature."""
    loss, canonical, coefficients, totals, sums, lines, out = work
    if not len(coefficients) or out.shape[1] > 1:  # the second never holds, but lets the compiler drop softmax
        return
    gradients, roots, length = lines[0], lines[1], tile.shape[1]
    for span in spans(0, length):
        margins = 0 * tile[0][span] + coefficients[0]
        for j in range(1, len(coefficients)):
            margins += coefficients[j] * tile[j][span]
        roots[span] = margins
    target, stride = pointer(columns.places[0, 0], np.float64), columns.places[0, 1]
    for i in range(rows):
        out[MARGIN, 0] = roots[i]
        totals[LOSS] += row_loss(loss, target[(start + i) * stride], out)
        totals[SQUARED_GRADIENT] += out[GRADIENT, 0] ** 2
        totals[MISTAKES] += abs(out[GRADIENT, 0]) >= 0.5
        if not canonical:
            totals[PREDICTED] += np.exp(min(out[MARGIN, 0], LARGEST_LOG))
        gradients[i] = out[GRADIENT, 0]
        roots[i] = np.sqrt(out[CURVATURE, 0])
    for j in range(sums.shape[1]):
        plain = squares = products = 0.0
        for span in spans(0, length):
            x = tile[j][span]
            plain += x
            squares += x * x
            products += x * gradients[span]
            tile[j][span] = x * roots[span]
        sums[_SUMS, j] += total(plain)
        sums[_SQUARES, j] += total(squares)
        sums[_GRADIENTS, j] += total(products)


@kernel
def _wide_tile(columns: _Columns, start: int, work: _LossWork, tile: Array, usual: Array) -> None:
    """Fill and weigh the tile that starts at this row, for BLAS, and count in `usual` the values at their origin."""
    rows = _fill(columns, start, tile)
    for j in range(len(usual)):
        line, count = tile[j], 0
        for i in range(rows):
            count += line[i] == 0
        usual[j] += count
    _weigh(columns, start, rows, work, tile)


@helper
def _fetch_part(places: Array, j: int, start: int, part: int, parts: int) -> None:
    """Start loading a little of two columns of the next tile, so that memory works while the products are summed."""
    for c in range(j, min(j + 2, len(places))):
        for i in range(8 * part, _TILE_ROWS, 8 * parts):
            prefetch(pointer(places[c, 0], np.float64), (start + i) * places[c, 1])


@kernel
def _narrow_gram(columns: _Columns, work: _LossWork, tile: Array, gram: Array) -> None:
    """Sum the lower triangle of the Gram matrix over all tiles, two by four entries at a time to stay in registers."""
    places = columns.places
    for start in range(0, columns.rows, _TILE_ROWS):
        _weigh(columns, start, _fill(columns, start, tile), work, tile)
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
