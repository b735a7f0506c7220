"""Kernels that add the share of the features which are known by an index to the sums of a pass.

`Quadratic.add_batch` runs them in the order of the rows, since their sums would be too wide to hand from thread to
thread. `rows` is always `BatchSums.rows`: the derivatives of each row's loss.
"""

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.batches.buffers import allocate, zeros
from streamgd.core.arrays import Array
from streamgd.jit import LANES, helper, kernel, pointer, spans
from streamgd.solvers.basis import Coordinates, mix
from streamgd.solvers.weights import AHEAD, RowFeatures, expand, fetch, fetch_entries, scratch_for


@kernel
def scatter(
    batch: Batch, coordinates: Coordinates, rows: Array, gradient: Array, diagonal: Array, row: RowFeatures
) -> None:
    """Add each row to the gradient and the diagonal of its indexed features."""
    width, outputs = len(row.z), rows.shape[2]
    for i in range(len(rows)):
        fetch(gradient, batch.levels, i + AHEAD, width, outputs)
        fetch(diagonal, batch.levels, i + AHEAD, width, outputs)
        fetch_entries(gradient, batch, i + 1, width, outputs)
        fetch_entries(diagonal, batch, i + 1, width, outputs)
        for c in range(expand(batch, i, coordinates.scaling, row)):
            if row.active[c] >= 0:
                _add_own(rows[i], row.amounts[c], gradient[width + row.active[c]], diagonal[width + row.active[c]])


@helper
def _add_own(derivatives: Array, amount: float, gradient: Array, diagonal: Array) -> None:
    """Add a row, in which a feature has this value, to that feature's gradient and diagonal for each output."""
    for k in range(len(gradient)):
        gradient[k] += derivatives[0, k] * amount
        diagonal[k] += (derivatives[1, k] - derivatives[2, k] ** 2) * amount**2


def scatter_with_matrix(
    batch: Batch, coordinates: Coordinates, rows: Array, gradient: Array, diagonal: Array, matrix: Array
) -> None:
    """Do as `scatter`, and also add the indexed features' rows of the Hessian to the matrix's lower triangle."""
    size, outputs = gradient.shape
    if outputs == 1:
        sums = matrix[:, :, None]
    else:
        pairs = outputs * (outputs - 1) // 2
        sums = allocate((size, size, pairs if pairs == 1 else pairs + -pairs % LANES))  # several fill whole lanes
        sums[:] = 0
    _scatter_products(batch, coordinates, rows, gradient, diagonal, sums, zeros(sums.shape[2:]), scratch_for(batch))
    if outputs > 1:
        add_class_pairs(sums, matrix)


@kernel
def _scatter_products(
    batch: Batch,
    coordinates: Coordinates,
    rows: Array,
    gradient: Array,
    diagonal: Array,
    sums: Array,
    curves: Array,
    row: RowFeatures,
) -> None:
    """Add to the gradient and diagonal, and to `sums[a, b]` each row's x_a * x_b times its curvature, for b <= a.

    For softmax a row has a curvature for each pair of classes. `curves` is scratch for those.
    """
    intercept, scaling, dependent, mixes = coordinates
    z, active, amounts = row
    width, outputs, depth = len(z), rows.shape[2], sums.shape[2]
    z[0] = intercept
    for i in range(len(rows)):
        count = _put_in_order(row, expand(batch, i, scaling, row))
        mix(z, dependent, mixes)
        curves[0] = rows[i, 1, 0]
        for k in range(outputs):
            for m in range(k):
                curves[k * (k - 1) // 2 + m] = rows[i, 2, k] * rows[i, 2, m]
        for c in range(count):
            _add_own(rows[i], amounts[c], gradient[active[c]], diagonal[active[c]])
            if depth == 1:
                line, curve = pointer(sums[active[c]].ctypes.data, np.float64), curves[0] * amounts[c]
                for j in range(width):
                    line[j] += curve * z[j]
                for d in range(c + 1):
                    line[active[d]] += curve * amounts[d]
            else:
                cells = sums[active[c]]
                for span in spans(0, depth):
                    own = amounts[c] * curves[span]
                    for j in range(width):
                        cells[j][span] += z[j] * own
                    for d in range(c + 1):
                        cells[active[d]][span] += amounts[d] * own
        amounts[: batch.levels.shape[1]] = 1.0  # as `expand` expects, since sorting has moved them


@kernel
def add_class_pairs(sums: Array, matrix: Array) -> None:
    """Add softmax's Hessian to the matrix, given the sum of x_a x_b p_k p_m for each two features and two classes.

    Softmax is curved only along the difference of two classes, by the product of their probabilities. So those sums
    say it all, in less than half the numbers of the matrix.
    """
    outputs = len(matrix) // len(sums)
    for a in range(len(sums)):
        for b in range(a + 1):
            block = matrix[a * outputs :, b * outputs :]
            for k in range(outputs):
                for m in range(k):
                    value = sums[a, b, k * (k - 1) // 2 + m]
                    block[k, k] += value
                    block[m, m] += value
                    block[k, m] -= value
                    block[m, k] -= value


@helper
def _put_in_order(row: RowFeatures, count: int) -> int:
    """Turn a row's indices into distinct, rising places among all coefficients, and return how many there are.

    It is an insertion sort, since most rise already.
    """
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
