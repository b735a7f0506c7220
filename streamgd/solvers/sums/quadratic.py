"""The summed loss of many rows near one point, to second order. For least squares that is the whole loss.

loss(coefficients + step) = totals[LOSS] + gradient . step + step' H step / 2. A pass fills it in, and the solver steps
from it. All is in the coordinates of a `Basis`, and without the penalty.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.batches.buffers import grow_rows, zeros
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.core.codec import LOWER_TRIANGLE
from streamgd.jit import kernel
from streamgd.objective.links import LARGEST_LOG
from streamgd.solvers.basis import Basis
from streamgd.solvers.sums.alpha_profile import TABLE_SHAPE
from streamgd.solvers.sums.cells import Cells, DesignSums
from streamgd.solvers.sums.sparse_kernels import scatter, scatter_with_matrix
from streamgd.solvers.weights import (
    scratch_for,
)

TOTALS = 8
ROWS, ROW_WEIGHT, LOSS, SQUARED_GRADIENT, CURVATURE, PEARSON, PREDICTED, MISTAKES = range(TOTALS)
"""The places in `totals`. All but ROWS are sums over the rows with their weights.

PEARSON sums gradient^2 / information, and is found only in a pass for the information.
PREDICTED is found only for a loss that is not canonical, whose predictions need not add up to the targets.
It is 0 unless it is known for all rows.
MISTAKES is above 0 unless every row's own label has a probability of over a half.
"""


@dataclass
class Quadratic:
    """The sums of a pass. Arrays have a row for each feature and a column for each output. It is stored by fields."""

    coefficients: Array
    """The point at which the sums are taken."""
    totals: Array
    gradient: Array
    diagonal: Array
    """The diagonal of the Hessian H, which is known even where the matrix is not."""
    matrix: Array = field(metadata=LOWER_TRIANGLE)
    """The Hessian among the first `span` features, whose outputs are neighbours. Only the lower triangle counts."""
    constants: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """Features beyond the matrix that are 1 in every row, and so share the intercept's curvature."""
    blocks: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    """Where a matrix would be too large: the curvature among the dense features, for each output or summed over all."""
    cells: Cells | None = None
    """Where large factors leave no room for a matrix: the whole curvature, in another form."""
    has_earlier: bool = False
    """Whether the sums include a stand-in for earlier rows, so no pass could find their loss better."""
    alpha_table: Array = field(default_factory=lambda: np.zeros(0))
    """Where the negative binomial's alpha is estimated: its likelihood, as `alpha_profile.py` tabulates it."""

    @classmethod
    def empty(cls, coefficients: Array, span: int) -> Self:
        """Return the sums of no rows at this point, with a matrix for the first `span` features."""
        size = span * coefficients.shape[1]
        return cls(
            coefficients, np.zeros(TOTALS), zeros(coefficients.shape), zeros(coefficients.shape), np.zeros((size, size))
        )

    def blank(self) -> Self:
        """Return the same sums at the same point, for no rows."""
        return replace(self.empty(self.coefficients, self.span), cells=self.cells.blank() if self.cells else None)

    def check(self, layout: Layout, outputs: int) -> None:
        """Raise ValueError unless restored sums fit these features, since kernels check no index."""
        size, width = len(self.coefficients), layout.width
        require(width <= size <= width + layout.size, self.totals.shape == (TOTALS,))
        require(*(own.shape == (size, outputs) for own in (self.coefficients, self.gradient, self.diagonal)))
        require(len(self.matrix) in (0, width * outputs, size * outputs), are_indices(self.constants, 0, size))
        require(not self.blocks.size or self.blocks.shape in ((outputs, width, width), (1, width, width)))
        require(self.alpha_table.shape in ((0,), TABLE_SHAPE))
        if self.cells:
            self.cells.check(layout)

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(self.totals[ROW_WEIGHT])

    @property
    def loss(self) -> float:
        """The weighted mean loss, or infinity if the sum has overflowed or is NaN."""
        if self.totals[LOSS] < np.inf:
            return max(0.0, float(self.totals[LOSS])) / self.weight
        return np.inf

    @property
    def span(self) -> int:
        """How many features the matrix covers: none, the dense ones, or all."""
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
        """Return a copy of the matrix with both triangles filled in."""
        whole = self.matrix.copy()
        mirror(whole)
        return whole

    def widen(self, size: int, span: int) -> None:
        """Make room for `size` features, and for `span` in the matrix. No row so far has used the new ones."""
        self.coefficients, self.gradient = grow_rows(self.coefficients, size), grow_rows(self.gradient, size)
        self.diagonal = grow_rows(self.diagonal, size)
        if span > self.span:
            start = len(self.matrix)
            self.matrix = np.pad(self.matrix, (0, (span - self.span) * self.coefficients.shape[1]))
            places = np.arange(start, len(self.matrix))
            self.matrix[places, places] = self.diagonal.ravel()[places]
            self.expand_constants()

    def expand_constants(self) -> None:
        """Give the `constants` the intercept's row and column, if the matrix reaches that far."""
        if len(self.constants) and self.whole:
            source, outputs = np.arange(self.span), self.coefficients.shape[1]
            source[self.constants] = 0
            places = (source[:, None] * outputs + np.arange(outputs)).ravel()
            self.matrix = self.hessian()[np.ix_(places, places)]
            self.constants = self.constants[:0]

    def at(self, coefficients: Array) -> Self:
        """Return the same quadratic, with its loss and gradient taken at another point."""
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
        """Return these sums plus those of earlier rows, which are moved to this point and to this matrix's size."""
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
            # The other rows' blocks are not known, and are taken to be like these.
            blocks=self.blocks * (1 + other.weight / self.weight) if self.blocks.size else self.blocks,
            has_earlier=True,
            alpha_table=_sum(self.alpha_table, other.alpha_table),
        )

    def add(self, other: "Quadratic", places: Array | None = None) -> None:
        """Add the sums of other rows at the same point. `places` says which feature here each of theirs is."""
        self.totals += other.totals
        self.blocks = _sum(self.blocks, other.blocks)
        self.alpha_table = _sum(self.alpha_table, other.alpha_table)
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
        """Add a batch: the sums that were measured ahead, and then the share of its indexed features."""
        width, size = batch.width, len(measured.matrix)
        self.totals += measured.totals
        self.gradient[:width] += measured.dense[0].T
        self.diagonal[:width] += measured.dense[1].T
        self.matrix[:size, :size] += measured.matrix
        self.blocks = _sum(self.blocks, measured.blocks)
        self.alpha_table = _sum(self.alpha_table, measured.alpha_table)
        if len(self.coefficients) > width or not measured.totals[ROWS]:  # an empty batch is there to compile kernels
            parts = (batch, basis.coordinates, measured.rows, self.gradient, self.diagonal)
            if self.whole:
                scatter_with_matrix(*parts, self.matrix)
            else:
                scatter(*parts, scratch_for(batch))
        if self.cells and measured.design:
            self.cells.add_batch(batch, measured.design)


class BatchSums(NamedTuple):
    """The costly share of a batch's sums, which any thread can work out."""

    totals: Array
    dense: Array
    """The gradient and then the diagonal, for each output and dense feature."""
    matrix: Array
    """The Hessian among the dense features, or empty."""
    rows: Array
    """For each row and output: the weighted gradient, and d and c such that the curvature is diag(d) - c c'."""
    blocks: Array = np.zeros((0, 0, 0))
    design: DesignSums | None = None
    alpha_table: Array = np.zeros(0)


def _sum(first: Array, second: Array) -> Array:
    """Return the sum of two arrays, either of which may be empty."""
    if not first.size:
        return second
    return first + second if second.size else first


@kernel
def mirror(matrix: Array) -> None:
    """Copy the lower triangle to the upper, a few rows at a time so that whole cache lines are written."""
    for start in range(0, len(matrix), 16):
        stop = min(start + 16, len(matrix))
        for j in range(stop):
            for i in range(max(start, j + 1), stop):
                matrix[j, i] = matrix[i, j]
