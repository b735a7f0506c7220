"""The share of a pass's work that any thread can do: each row's derivatives, and their sums over the dense features.

One kernel goes through the rows, and leaves them weighted in a tile whose products BLAS then takes.
`Quadratic.add_batch` takes in the result. `gram.py` has a faster way for plain numbers.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.batches.buffers import aligned, allocate
from streamgd.core.arrays import Array
from streamgd.jit import kernel, spans
from streamgd.objective.links import LARGEST_LOG
from streamgd.objective.loss import Loss
from streamgd.objective.losses import CURVATURE as CURVE
from streamgd.objective.losses import GRADIENT, MARGIN, RowLoss, expected_curvature, row_loss, row_loss_of
from streamgd.solvers.basis import Basis, Coordinates, mix
from streamgd.solvers.sums.alpha_profile import tabulate
from streamgd.solvers.sums.cells import DesignSums
from streamgd.solvers.sums.design import Design
from streamgd.solvers.sums.quadratic import (
    CURVATURE,
    LOSS,
    MISTAKES,
    PEARSON,
    PREDICTED,
    ROW_WEIGHT,
    ROWS,
    SQUARED_GRADIENT,
    TOTALS,
    BatchSums,
)
from streamgd.solvers.sums.sparse_kernels import add_class_pairs
from streamgd.solvers.weights import (
    AHEAD,
    RowFeatures,
    add_indexed,
    dense_dot,
    expand,
    fetch,
    fetch_entries,
    scratch_for,
)

_TILE_BYTES = 1 << 19  # stays in the cache between the kernel that fills it and BLAS
_FEWEST_TILE_ROWS = 256  # with fewer, the calls would cost more than the products


class PassParameters(NamedTuple):
    """What a pass sums, and at which point. Workers get a copy."""

    loss: Loss
    basis: Basis
    coefficients: Array
    """The point. Feature indices that it does not reach count as 0."""
    matrix: bool
    """Whether the pass sums the Hessian, and not only its diagonal."""
    information: bool = False
    """Whether the curvature is the expected one, which standard errors need."""
    blocks: int = 0
    """How many `Quadratic.blocks` to sum in place of a matrix: none, one in all, or one for each output."""
    design: Design | None = None
    """The design of the cells, if the pass sums any."""
    added_to_targets: float = 0.0
    """If given, each row's quadratic is taken at the logarithm of its target plus this."""
    absorbed: tuple[int, ...] = ()
    left_out: Array = np.zeros(0, bool)
    """Marks the levels of those factors whose rows are predicted perfectly. They are counted, but add no loss."""

    def measure(self, batch: Batch) -> BatchSums:
        """Return the batch's sums. It changes nothing."""
        if not self.left_out.any():
            return self._sum_rows(batch)
        sums = self._sum_rows(batch.without_levels(self.absorbed, self.left_out))
        sums.totals[ROWS], sums.totals[ROW_WEIGHT] = np.count_nonzero(batch.weight), batch.weight.sum()
        return sums

    def _sum_rows(self, batch: Batch) -> BatchSums:
        """Return the sums of all rows that have weight."""
        width, outputs = batch.width, self.loss.outputs
        size = width * outputs if self.matrix else 0
        totals, dense = np.zeros(TOTALS), aligned(np.zeros((2, outputs, width)))
        matrix, blocks = np.zeros((size, size)), np.zeros((self.blocks, width, width))
        derivatives = allocate((batch.rows, 3, outputs))
        margins = allocate((batch.rows if self.loss.estimated else 0,))
        inputs, coordinates, tile = self._inputs(width), self.basis.coordinates, self._tile(width)
        scratch = scratch_for(batch), np.zeros((4, outputs))
        length = len(tile) or max(1, batch.rows)
        for start in range(0, max(1, batch.rows), length):  # an empty batch is there to compile the kernel
            rows = slice(start, start + length)
            part = batch.take(rows)
            found = _Outputs(totals, dense, derivatives[rows], tile, margins[rows])
            _measure(part, coordinates, inputs, found, *scratch)
            with np.errstate(all="ignore"):  # a step that went too far shows in the loss
                if self.matrix:
                    z = tile[: part.rows].reshape(-1, size)
                    matrix += z.T @ z
                elif self.blocks:
                    _add_blocks(tile[: part.rows, 0], derivatives[rows], blocks)
        if self.matrix and outputs > 1:
            matrix = _softmax_hessian(matrix, outputs)
        design = DesignSums.of(batch, self.design, derivatives[:, 1, 0].copy()) if self.design else None
        alpha_table = tabulate(batch, margins) if self.loss.estimated else np.zeros(0)
        return BatchSums(totals, dense, matrix, derivatives, blocks, design, alpha_table)

    def _inputs(self, width: int) -> "_Inputs":
        """Return the parameters in the form that the kernel takes."""
        return _Inputs(
            loss=row_loss_of(self.loss),
            canonical=self.loss.canonical,
            information=self.information,
            added_to_targets=self.added_to_targets,
            matrix=self.matrix,
            dense=aligned(self.coefficients[:width].T),
            sparse=self.coefficients[width:],
        )

    def _tile(self, width: int) -> Array:
        """Return scratch for the rows whose products BLAS takes at once. It is empty if no products are wanted."""
        if self.matrix:
            size = width * self.loss.outputs
            rows = max(_FEWEST_TILE_ROWS, size // 2, _TILE_BYTES // (8 * size))
            return allocate((rows, self.loss.outputs, width))
        if self.blocks:  # each row's products are written out, and must fit the cache too
            rows = max(_FEWEST_TILE_ROWS, width // 2, _TILE_BYTES // (8 * width * width))
            return allocate((rows, 1, width))
        return allocate((0, 1, width))


class _Inputs(NamedTuple):
    """`PassParameters` as an argument of a kernel, with the coefficients split into the dense and the indexed ones."""

    loss: RowLoss
    canonical: bool
    information: bool
    added_to_targets: float
    matrix: bool
    dense: Array
    sparse: Array


class _Outputs(NamedTuple):
    """What the kernel writes. The first three are those of `BatchSums`."""

    totals: Array
    dense: Array
    rows: Array
    tile: Array
    """For a matrix, each row's dense features times the root of its curvature, or times each c. Else as they are."""
    margins: Array
    """Each row's margin, or empty if they are not wanted."""


def _softmax_hessian(products: Array, outputs: int) -> Array:
    """Return the Hessian of softmax, given the sums of (p_k x_a) (p_m x_b) in the order of class and then feature."""
    width = len(products) // outputs
    first, second = np.tril_indices(outputs, -1)
    pairs = products.reshape(outputs, width, outputs, width)[first, :, second].transpose(1, 2, 0).copy()
    products[:] = 0  # its memory is used again
    add_class_pairs(pairs, products)
    return products


def _add_blocks(z: Array, rows: Array, blocks: Array) -> None:
    """Add the outer products of the rows z, times each output's curvature or the sum of all. It may overwrite z."""
    curvatures = rows[:, 1] - rows[:, 2] ** 2
    if len(blocks) == 1:
        z *= np.sqrt(np.maximum(curvatures.sum(axis=1, keepdims=True), 0))
        blocks[0] += z.T @ z
        return
    first, second = np.tril_indices(z.shape[1])
    blocks[:, first, second] += curvatures.T @ (z[:, first] * z[:, second])
    blocks[:, second, first] = blocks[:, first, second]


@kernel
def _measure(
    batch: Batch, coordinates: Coordinates, inputs: _Inputs, found: _Outputs, row: RowFeatures, out: Array
) -> None:
    """Add the batch to the totals and the dense sums, and write its derivatives and its tile. The rest is scratch."""
    intercept, scaling, dependent, mixes = coordinates
    loss, canonical, information, added_to_targets, matrix, dense, sparse = inputs
    totals, sums, rows, tile, margins = found
    outputs, width = dense.shape
    values, indices = batch.values, batch.levels
    z = row.z
    z[0] = intercept
    for i in range(len(values)):
        weight = max(0.0, values[i, WEIGHT])
        fetch(sparse, indices, i + AHEAD, 0, outputs)
        count = expand(batch, i, scaling, row)
        mix(z, dependent, mixes)
        fetch_entries(sparse, batch, i + 1, 0, outputs)
        for k in range(outputs):
            out[MARGIN, k] = values[i, OFFSET] + dense_dot(dense[k], z)
        add_indexed(out[MARGIN], sparse, sparse[:0], row, count)
        totals[LOSS] += weight * row_loss(loss, values[i, TARGET], out)
        if len(margins):
            margins[i] = out[MARGIN, 0]
        if added_to_targets:
            margin = out[MARGIN, 0]
            out[MARGIN, 0] = np.log(values[i, TARGET] + added_to_targets)
            row_loss(loss, values[i, TARGET], out)
            out[GRADIENT, 0] += out[CURVE, 0] * (margin - out[MARGIN, 0])
        totals[ROWS] += weight > 0
        totals[ROW_WEIGHT] += weight
        if not canonical:
            totals[PREDICTED] += weight * np.exp(min(out[MARGIN, 0], LARGEST_LOG))
        for k in range(outputs):
            slope, curve = out[GRADIENT, k], out[CURVE, k]
            if information:
                curve = expected_curvature(loss, out[MARGIN, k], curve)
                totals[PEARSON] += weight * slope * slope / curve
            coupling = np.sqrt(weight) * curve if outputs > 1 else 0.0
            own = weight * curve - coupling * coupling
            rows[i, 0, k], rows[i, 1, k], rows[i, 2, k] = weight * slope, weight * curve, coupling
            totals[SQUARED_GRADIENT] += weight * slope * slope
            totals[CURVATURE] += own
            totals[MISTAKES] += weight * (abs(slope) >= 0.5 or values[i, OFFSET] != 0)
            sums[0, k, 0] += weight * slope * z[0]
            sums[1, k, 0] += own * z[0]
            for j in spans(1, width):
                sums[0, k][j] += weight * slope * z[j]
                sums[1, k][j] += own * z[j] * z[j]
        if not len(tile):
            continue
        for k in range(tile.shape[1]):
            root = 1.0
            if matrix:
                root = np.sqrt(rows[i, 1, 0]) if outputs == 1 else rows[i, 2, k]
            for j in range(width):
                tile[i, k, j] = root * z[j]
