"""Kernels that add the share of features which are known by an index to the sums of a pass."""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch
from streamgd.jit import helper, kernel, pointer
from streamgd.solvers.basis import Coordinates, mix
from streamgd.solvers.weights import AHEAD, Row, expand, fetch, fetch_entries


@kernel
def scatter(
    batch: Batch, coordinates: Coordinates, rows: Array, gradient: Array, diagonal: Array, matrix: Array, row: Row
) -> None:
    """It runs in the order of the rows, since its sums would be too wide to hand from thread to thread."""
    intercept, scaling, dependent, mixes = coordinates
    values, indices = batch.values, batch.levels
    z, active, amounts = row
    width, outputs = len(z), rows.shape[2]
    z[0], whole = intercept, len(matrix) > width * outputs
    for i in range(len(values)):
        fetch(gradient, indices, i + AHEAD, width, outputs)
        fetch(diagonal, indices, i + AHEAD, width, outputs)
        fetch_entries(gradient, batch, i + 1, width, outputs)
        fetch_entries(diagonal, batch, i + 1, width, outputs)
        count = expand(batch, i, scaling, row)
        if whole:
            mix(z, dependent, mixes)
        for c in range(count):
            if active[c] < 0:
                continue
            a, amount = width + active[c], amounts[c]
            for k in range(outputs):
                gradient[a, k] += rows[i, 0, k] * amount
                diagonal[a, k] += (rows[i, 1, k] - rows[i, 2, k] ** 2) * amount**2
            for k in range(outputs if whole else 0):
                for m in range(outputs):
                    curve = ((rows[i, 1, k] if k == m else 0.0) - rows[i, 2, k] * rows[i, 2, m]) * amounts[c]
                    line = matrix[a * outputs + k]
                    if outputs == 1:  # neighbours in memory, so this loop vectorises
                        for j in range(width):
                            line[j] += curve * z[j]
                    else:
                        for j in range(width):
                            line[j * outputs + m] += curve * z[j]
                    for d in range(count):
                        if 0 <= active[d] <= active[c]:
                            line[(width + active[d]) * outputs + m] += curve * amounts[d]


@kernel
def scatter_long(
    batch: Batch, coordinates: Coordinates, rows: Array, gradient: Array, diagonal: Array, matrix: Array, row: Row
) -> None:
    """The same for one output and rows with dozens of features. In order, their pairs need no test."""
    intercept, scaling, dependent, mixes = coordinates
    z, active, amounts = row
    z[0], width = intercept, len(z)
    for i in range(len(rows)):
        count = _put_in_order(row, expand(batch, i, scaling, row))
        mix(z, dependent, mixes)
        for c in range(count):
            a, curve = active[c], rows[i, 1, 0] * amounts[c]
            gradient[a, 0] += rows[i, 0, 0] * amounts[c]
            diagonal[a, 0] += curve * amounts[c]
            line = pointer(matrix.ctypes.data + active[c] * matrix.strides[0], np.float64)
            for j in range(width):
                line[j] += curve * z[j]
            for d in range(c + 1):
                line[active[d]] += curve * amounts[d]
        amounts[: batch.levels.shape[1]] = 1.0


@helper
def _put_in_order(row: Row, count: int) -> int:
    """Turn indices into rising places among all coefficients, and return how many there are. Most rise already."""
    z, active, amounts = row
    kept = 0
    for c in range(count):
        place, amount, d = len(z) + active[c], amounts[c], kept
        if active[c] < 0:
            continue
        while d and active[d - 1] > place:
            d -= 1
        if d and active[d - 1] == place:
            amounts[d - 1] += amount
            continue
        for e in range(kept, d, -1):
            active[e] = active[e - 1]
            amounts[e] = amounts[e - 1]
        active[d] = place
        amounts[d] = amount
        kept += 1
    return kept


@kernel
def multiply(
    batch: Batch, coordinates: Coordinates, curvatures: Array, directions: Array, out: Array, row: Row
) -> None:
    intercept, scaling, dependent, mixes = coordinates
    z, active, amounts = row
    z[0], width, columns = intercept, len(z), directions.shape[1]
    for i in range(len(curvatures)):
        fetch(directions, batch.levels, i + AHEAD, width, columns)
        fetch(out, batch.levels, i + AHEAD, width, columns)
        count = expand(batch, i, scaling, row)
        mix(z, dependent, mixes)
        curvature = curvatures[i]
        for k in range(columns):
            change = 0.0
            for j in range(width):
                change += directions[j, k] * z[j]
            for c in range(count):
                if active[c] >= 0:
                    change += directions[width + active[c], k] * amounts[c]
            for j in range(width):
                out[j, k] += curvature * change * z[j]
            for c in range(count):
                if active[c] >= 0:
                    out[width + active[c], k] += curvature * change * amounts[c]
