"""A weighted least-squares problem as R' D R, which takes in a row by Givens rotations (Gentleman 1973).

R has ones on its diagonal, and D is the pivots. Position 0 is the target, so pivot 0 is the residual sum of squares.
No matrix is squared or inverted, so errors do not build up. Rows of R are packed, each in whole cache lines, and
the newest position is eliminated first: a new one just adds a row.
"""

import math

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import LANES, helper, kernel, spans, total


@helper
def start_of(position: int) -> int:
    """Return where a row of R starts in the packed triangle. Each row fills whole lines of eight numbers."""
    lines = position // 8
    return 8 * (lines + 1) * (4 * lines + position % 8)


@helper
def rotate(triangle: Array, pivots: Array, x: Array, used: int, weight: float) -> None:
    """Take in the row `x` with this weight, by one Givens rotation for each position. The row is used up."""
    for i in range(used - 1, -1, -1):
        value = x[i]
        pivot = pivots[i] + weight * value * value
        if value == 0 or pivot == 0:
            continue
        cosine = pivots[i] / pivot
        sine = weight * value / pivot
        pivots[i] = pivot
        weight *= cosine
        row = triangle[start_of(i) :]
        for j in spans(0, i + 1):
            given = x[j]
            held = row[j]
            x[j] = given - value * held
            row[j] = cosine * held + sine * given
        row[i] = 1.0


@helper
def reflect(
    triangle: Array, pivots: Array, columns: Array, weights: Array, scratch: Array, count: int, used: int
) -> None:
    """Take in `count` weighted rows, which are given as `columns` and are used up, by Householder reflections.

    To eliminate column i, with the pivot d and the triangle's row r:

        d' = d + sum(w x_i^2)        r'_j = (d r_j + sum(w x_i x_j)) / d'
        x_j -= x_i (sqrt(d) r_j + sqrt(d') r'_j) / (sqrt(d) + sqrt(d'))

    `scratch` has a number for each column. DenseColumns are taken four at a time, so there must be a multiple of four.
    """
    padded = -(-count // LANES) * LANES
    weights[count:padded] = 0.0
    columns[:used, count:padded] = 0.0
    for i in range(used - 1, -1, -1):
        _weighted_products(columns, i, weights, count, scratch)
        added, row = scratch[i], triangle[start_of(i) :]
        if added == 0:
            continue
        old, new = pivots[i], pivots[i] + added
        pivots[i] = new
        share = math.sqrt(new) / (math.sqrt(old) + math.sqrt(new))
        for j in range(i):
            change = (scratch[j] - added * row[j]) / new
            scratch[j] = row[j] + share * change
            row[j] += change
        for j in range(i, (i + 3) // 4 * 4):
            scratch[j] = 0.0
        _subtract_multiples(columns, i, scratch, count)


@helper
def _weighted_products(columns: Array, i: int, weights: Array, count: int, out: Array) -> None:
    """Set `out[j]` to sum(w x_i x_j), for each column j up to i."""
    for j in range(0, i + 1, 4):
        first = second = third = fourth = 0.0
        for n in spans(0, count):
            weighted = weights[n] * columns[i][n]
            first += weighted * columns[j][n]
            second += weighted * columns[j + 1][n]
            third += weighted * columns[j + 2][n]
            fourth += weighted * columns[j + 3][n]
        out[j], out[j + 1], out[j + 2], out[j + 3] = total(first), total(second), total(third), total(fourth)


@helper
def _subtract_multiples(columns: Array, i: int, multiples: Array, count: int) -> None:
    """Subtract from each column before i its multiple of column i."""
    for j in range(0, i, 4):
        first, second, third, fourth = multiples[j], multiples[j + 1], multiples[j + 2], multiples[j + 3]
        for n in spans(0, count):
            x = columns[i][n]
            columns[j][n] -= first * x
            columns[j + 1][n] -= second * x
            columns[j + 2][n] -= third * x
            columns[j + 3][n] -= fourth * x


@helper
def solve(triangle: Array, coefficients: Array, used: int) -> None:
    """Find the coefficients by substitution: R b = 0 in all rows but the first, with b[0] = -1 for the target."""
    for j in spans(0, used):
        coefficients[j] = 0.0
    coefficients[0] = -1.0
    for i in range(1, used):
        row = triangle[start_of(i) :]
        products = 0.0
        for j in spans(0, i):
            products += row[j] * coefficients[j]
        coefficients[i] = -total(products)


@helper
def leverage(triangle: Array, pivots: Array, x: Array, used: int) -> float:
    """Return x' inverse(R' D R) x, without the target. The row is used up."""
    summed = 0.0
    for i in range(used - 1, 0, -1):
        value = x[i]
        if value != 0:
            summed += value * value / pivots[i]
            row = triangle[start_of(i) :]
            for j in spans(0, i + 1):
                x[j] -= value * row[j]
    return summed


@kernel
def rotate_rows(triangle: Array, pivots: Array, rows: Array, weights: Array, x: Array) -> None:
    """Take in these weighted rows one by one. `x` is scratch space for a row."""
    for n in range(len(rows)):
        for j in range(len(x)):
            x[j] = rows[n, j] if j < rows.shape[1] else 0.0
        rotate(triangle, pivots, x, rows.shape[1], weights[n])


def packed_indices(used: int) -> Array:
    """Return where the entries of the lower triangle lie in the packed one, row by row."""
    rows, columns = np.tril_indices(used)
    return np.asarray(start_of(rows) + columns)  # type: ignore[arg-type]


def unpack(triangle: Array, used: int) -> Array:
    """Return R as a square matrix."""
    matrix = np.zeros((used, used))
    matrix[np.tril_indices(used)] = triangle[packed_indices(used)]
    return matrix


@kernel
def solve_triangle(triangle: Array, coefficients: Array, used: int) -> None:
    """Run `solve` from Python."""
    solve(triangle, coefficients, used)
