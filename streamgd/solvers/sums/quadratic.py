"""The loss of many rows near one point, to second order. For least squares that is the whole loss."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch, Layout
from streamgd.batches.buffers import aligned, allocate, grow_rows, zeros
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.core.codec import LOWER_TRIANGLE
from streamgd.jit import kernel, spans
from streamgd.objective.links import LARGEST_LOG
from streamgd.objective.loss import Loss
from streamgd.objective.losses import CURVATURE as CURVE
from streamgd.objective.losses import GRADIENT, MARGIN, RowLoss, expected_curvature, row_loss, row_loss_of
from streamgd.solvers.basis import Basis, Coordinates, mix
from streamgd.solvers.sums.cells import Cells, DesignSums
from streamgd.solvers.sums.design import Design
from streamgd.solvers.sums.sparse_kernels import add_class_pairs, scatter, scatter_with_matrix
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

TOTALS = 8
ROWS, ROW_WEIGHT, LOSS, SQUARED_GRADIENT, CURVATURE, PEARSON, PREDICTED, MISTAKES = range(TOTALS)
"""The sums of a pass. PREDICTED is found only for a loss that is not canonical, whose predictions need not add up to
the targets, and is 0 unless known for all rows. MISTAKES is above 0 unless every row's own label has a probability of
over a half."""
_TILE_BYTES = 1 << 19  # stays in the cache between the kernel that fills it and BLAS


@dataclass
class Quadratic:
    coefficients: Array
    totals: Array
    gradient: Array
    diagonal: Array
    matrix: Array = field(metadata=LOWER_TRIANGLE)
    """Second derivatives among the first weights, or all. Only the lower triangle counts."""
    constants: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """Features beyond the matrix that are 1 in every row, and so share the intercept's curvature."""
    blocks: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    """Where a matrix would be too large: the curvature among the dense features, for each output or summed over all."""
    cells: Cells | None = None
    """Where large factors leave no room for a matrix: the whole curvature, in another form."""
    has_earlier: bool = False
    """The sums include a stand-in for earlier rows, so no pass could find their loss better."""

    @classmethod
    def empty(cls, coefficients: Array, span: int) -> Self:
        size = span * coefficients.shape[1]
        return cls(
            coefficients, np.zeros(TOTALS), zeros(coefficients.shape), zeros(coefficients.shape), np.zeros((size, size))
        )

    def blank(self) -> Self:
        """Return the same sums at the same point, for no rows."""
        return replace(self.empty(self.coefficients, self.span), cells=self.cells and self.cells.blank())

    def check(self, layout: Layout, outputs: int) -> None:
        """Raise ValueError unless restored sums fit these features, since kernels check no index."""
        size, width = len(self.coefficients), layout.width
        require(width <= size <= width + layout.size, self.totals.shape == (TOTALS,))
        require(*(own.shape == (size, outputs) for own in (self.coefficients, self.gradient, self.diagonal)))
        require(len(self.matrix) in (0, width * outputs, size * outputs), are_indices(self.constants, 0, size))
        require(not self.blocks.size or self.blocks.shape in ((outputs, width, width), (1, width, width)))
        if self.cells:
            self.cells.check(layout)

    @property
    def weight(self) -> float:
        return float(self.totals[ROW_WEIGHT])

    @property
    def loss(self) -> float:
        return max(0.0, float(self.totals[LOSS])) / self.weight if self.totals[LOSS] < np.inf else np.inf

    @property
    def span(self) -> int:
        return int(len(self.matrix) // self.coefficients.shape[1])

    @property
    def whole(self) -> bool:
        """Whether the matrix covers all features."""
        return self.span == len(self.coefficients)

    def copy(self) -> "Quadratic":
        """Return a copy that has no cells."""
        arrays: dict[str, Any] = {name: own.copy() for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return replace(self, **arrays, cells=None)

    def hessian(self) -> Array:
        whole = self.matrix.copy()
        mirror(whole)
        return whole

    def widen(self, size: int, span: int) -> None:
        """Make room for weights that none of the rows so far has used."""
        self.coefficients, self.gradient = grow_rows(self.coefficients, size), grow_rows(self.gradient, size)
        self.diagonal = grow_rows(self.diagonal, size)
        if span > self.span:
            start, self.matrix = (
                len(self.matrix),
                np.pad(self.matrix, (0, (span - self.span) * self.coefficients.shape[1])),
            )
            places = np.arange(start, len(self.matrix))
            self.matrix[places, places] = self.diagonal.ravel()[places]
            self.expand_constants()

    def expand_constants(self) -> None:
        """Give them the intercept's row and column, if the matrix reaches that far."""
        if len(self.constants) and self.whole:
            source, outputs = np.arange(self.span), self.coefficients.shape[1]
            source[self.constants] = 0
            places = (source[:, None] * outputs + np.arange(outputs)).ravel()
            self.matrix = self.hessian()[np.ix_(places, places)]
            self.constants = self.constants[:0]

    def at(self, coefficients: Array) -> Self:
        """The same quadratic, seen from another point."""
        moved = replace(self, totals=self.totals.copy())
        moved.widen(len(coefficients), 0)
        step = coefficients - moved.coefficients
        step[0] += step[self.constants].sum(axis=0)
        step[self.constants] = 0
        if self.cells:
            change = self.cells.times(step[:, 0])[:, None]
        else:
            change = moved.diagonal * step
            change.ravel()[: len(self.matrix)] = self.hessian() @ step.ravel()[: len(self.matrix)]
            change[self.constants] = change[0]
        moved.totals[LOSS] += np.vdot(step, moved.gradient + change / 2)
        if self.totals[PREDICTED] and self.diagonal[0, 0]:  # the ratio is the mean change of a margin
            moved.totals[PREDICTED] *= np.exp(min(change[0, 0] / self.diagonal[0, 0], LARGEST_LOG))
        moved.coefficients, moved.gradient = coefficients, moved.gradient + change
        return moved

    def plus(self, other: "Quadratic") -> "Quadratic":
        """These sums and those of other rows, whose matrix is cut or extended to the size of this one."""
        other = other.at(self.coefficients)
        other.widen(len(self.coefficients), self.span)
        size, totals = len(self.matrix), self.totals + other.totals
        if any(own.weight and not own.totals[PREDICTED] for own in (self, other)):
            totals[PREDICTED] = 0
        return Quadratic(
            self.coefficients,
            totals,
            self.gradient + other.gradient,
            self.diagonal + other.diagonal,
            self.matrix + other.matrix[:size, :size],
            self.constants,
            blocks=self.blocks * (1 + other.weight / self.weight) if self.blocks.size else self.blocks,
            has_earlier=True,
        )

    def add(self, other: "Quadratic", places: Array | None = None) -> None:
        """Add the sums of other rows at the same point. With `places`, their weights are those here."""
        self.totals += other.totals
        self.blocks = _sum(self.blocks, other.blocks)
        if self.cells and other.cells:
            self.cells.add(other.cells)
        rows = slice(None) if places is None else places.astype(np.intp)
        self.gradient[rows] += other.gradient
        self.diagonal[rows] += other.diagonal
        if isinstance(rows, slice):
            self.matrix += other.matrix
        else:
            self.matrix[np.ix_(rows, rows)] += other.hessian()

    def add_batch(self, batch: Batch, measured: "BatchSums", basis: Basis) -> None:
        width, size = batch.width, len(measured.matrix)
        self.totals += measured.totals
        self.gradient[:width] += measured.dense[0].T
        self.diagonal[:width] += measured.dense[1].T
        self.matrix[:size, :size] += measured.matrix
        self.blocks, coordinates = _sum(self.blocks, measured.blocks), basis.coordinates
        if len(self.coefficients) > width or not measured.totals[ROWS]:  # the second compiles it
            parts = (batch, coordinates, measured.rows, self.gradient, self.diagonal)
            scatter_with_matrix(*parts, self.matrix) if self.whole else scatter(*parts, scratch_for(batch))
        if self.cells and measured.design:
            self.cells.add_batch(batch, measured.design)


class BatchSums(NamedTuple):
    """The costly share of a batch's sums, which any thread can work out."""

    totals: Array
    dense: Array
    matrix: Array
    rows: Array
    """For each row and output: the weighted gradient, and d and c such that the curvature is diag(d) - c c'."""
    blocks: Array = np.zeros((0, 0, 0))
    design: DesignSums | None = None


def _sum(first: Array, second: Array) -> Array:
    """Of two arrays, either of which may be empty."""
    return first + second if first.size and second.size else first if first.size else second


class PassParameters(NamedTuple):
    """What a pass finds out."""

    loss: Loss
    basis: Basis
    coefficients: Array
    """Indices that it does not reach count as 0."""
    matrix: bool
    information: bool = False
    """The curvature is the expected one, which standard errors need."""
    blocks: int = 0
    """How many to find, in place of a matrix: one for each output, or one in all."""
    design: Design | None = None
    """The design of the cells, if the pass sums any."""
    added_to_targets: float = 0.0
    """If given, each row's quadratic is taken at the logarithm of its target plus this."""

    def measure(self, batch: Batch) -> BatchSums:
        width, outputs = batch.width, self.loss.outputs
        size, rows = width * outputs * self.matrix, allocate((batch.rows, 3, outputs))
        blocks = np.zeros((self.blocks, width, width))
        out = BatchSums(
            np.zeros(TOTALS),
            aligned(np.zeros((2, outputs, width))),
            np.zeros((size, size)),
            rows,
            blocks,
        )
        loss = row_loss_of(self.loss)
        dense, sparse = aligned(self.coefficients[:width].T), self.coefficients[width:]
        model = _Model(loss, self.loss.canonical, self.information, self.added_to_targets, self.matrix, dense, sparse)
        tiled = self.matrix or self.blocks > 0
        length = (
            max(256, (size or width) // 2, _TILE_BYTES // (8 * (size or width * width)))
            if tiled
            else max(1, batch.rows)
        )
        tile, coordinates = allocate((length * tiled, outputs if self.matrix else 1, width)), self.basis.coordinates
        room, gram = (scratch_for(batch), np.zeros((4, outputs))), out.matrix
        for start in range(0, max(1, batch.rows), length):
            part, rows = batch.take(slice(start, start + length)), out.rows[start : start + length]
            _measure(part, coordinates, model, _Found(out.totals, out.dense, rows, tile), *room)
            with np.errstate(all="ignore"):  # a step that went too far shows in the loss
                if self.matrix:
                    z = tile[: part.rows].reshape(-1, size)
                    gram += z.T @ z
                elif self.blocks:
                    _add_blocks(tile[: part.rows, 0], rows, blocks)
        if self.matrix and outputs > 1:
            first, second = np.tril_indices(outputs, -1)
            pairs = gram.reshape(outputs, width, outputs, width)[first, :, second].transpose(1, 2, 0).copy()
            gram[:] = 0
            add_class_pairs(pairs, gram)
        if self.design:
            return out._replace(design=DesignSums.of(batch, self.design, out.rows[:, 1, 0].copy()))
        return out


class _Model(NamedTuple):
    loss: RowLoss
    canonical: bool
    information: bool
    added_to_targets: float
    matrix: bool
    dense: Array
    sparse: Array


class _Found(NamedTuple):
    totals: Array
    dense: Array
    rows: Array
    tile: Array
    """For a matrix, each row's dense features times the root of its curvature, or times each c. Else as they are."""


def _add_blocks(z: Array, rows: Array, blocks: Array) -> None:
    curvatures = rows[:, 1] - rows[:, 2] ** 2
    if len(blocks) == 1:
        z *= np.sqrt(np.maximum(curvatures.sum(axis=1, keepdims=True), 0))
        blocks[0] += z.T @ z
        return
    first, second = np.tril_indices(z.shape[1])
    blocks[:, first, second] += curvatures.T @ (z[:, first] * z[:, second])
    blocks[:, second, first] = blocks[:, first, second]


@kernel
def mirror(matrix: Array) -> None:
    """Copy the lower triangle to the upper, a few rows at a time so that whole cache lines are written."""
    for start in range(0, len(matrix), 16):
        stop = min(start + 16, len(matrix))
        for j in range(stop):
            for i in range(max(start, j + 1), stop):
                matrix[j, i] = matrix[i, j]


@kernel
def _measure(
    batch: Batch, coordinates: Coordinates, model: _Model, found: _Found, row: RowFeatures, out: Array
) -> None:
    intercept, scaling, dependent, mixes = coordinates
    loss, canonical, information, added_to_targets, matrix, dense, sparse = model
    totals, sums, rows, tile = found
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
        if added_to_targets:
            margin, out[MARGIN, 0] = out[MARGIN, 0], np.log(values[i, TARGET] + added_to_targets)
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
        for k in range(tile.shape[1] if len(tile) else 0):
            root = 1.0 if not matrix else np.sqrt(rows[i, 1, 0]) if outputs == 1 else rows[i, 2, k]
            for j in range(width):
                tile[i, k, j] = root * z[j]
