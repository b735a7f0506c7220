"""A weighted least-squares problem as R' D R, which takes in a row by Givens rotations (Gentleman 1973).

R has ones on its diagonal, and D is the pivots. Position 0 is the target, so pivot 0 is the residual sum of squares.
No matrix is squared or inverted, so errors do not build up. Rows of R are packed, each in whole cache lines, and
the newest position is eliminated first: a new one just adds a row.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, spans, total


@helper
def start_of(position: int) -> int:
    lines = position // 8
    return 8 * (lines + 1) * (4 * lines + position % 8)


@helper
def rotate(triangle: Array, pivots: Array, x: Array, used: int, weight: float) -> None:
    """Take in the row `x`, which is used up."""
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
def solve(triangle: Array, theta: Array, used: int) -> None:
    for j in spans(0, used):
        theta[j] = 0.0
    theta[0] = -1.0
    for i in range(1, used):
        row = triangle[start_of(i) :]
        products = 0.0
        for j in spans(0, i):
            products += row[j] * theta[j]
        theta[i] = -total(products)


@helper
def leverage(triangle: Array, pivots: Array, x: Array, used: int) -> float:
    """x' inverse(curvature) x. The row is used up."""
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
def take_rows(triangle: Array, pivots: Array, rows: Array, weights: Array, x: Array) -> None:
    for n in range(len(rows)):
        for j in range(len(x)):
            x[j] = rows[n, j] if j < rows.shape[1] else 0.0
        rotate(triangle, pivots, x, rows.shape[1], weights[n])


def places(used: int) -> Array:
    """Where the lower triangle lies in the packed one, row by row."""
    rows, columns = np.tril_indices(used)
    return np.asarray(start_of(rows) + columns)  # type: ignore[arg-type]


def unpacked(triangle: Array, used: int) -> Array:
    matrix = np.zeros((used, used))
    matrix[np.tril_indices(used)] = triangle[places(used)]
    return matrix
