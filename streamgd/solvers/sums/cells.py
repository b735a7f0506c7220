"""The curvature of a model with large factors, which would not fit a matrix.

A cell is a combination of those factors' levels that occurs. The curvature among the levels is known from each cell's
total, so only the other features, the design, need a matrix. This is for losses with one output.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.solvers.basis import Basis
from streamgd.solvers.sums.design import Design, DesignRows, slices, symmetric
from streamgd.solvers.sums.tally import Tally

_SUMS = 4
CURVATURE, ROWS, WEIGHT, OUTCOMES = range(_SUMS)
"""The sums that each cell has.

OUTCOMES counts the targets above 0, and again those of 1. So it is 0 if all are 0, and twice ROWS if all are 1.
"""


class DesignSums(NamedTuple):
    """A batch's rows of the design, their summed curvature, and each row's own. Any thread can work these out."""

    rows: DesignRows
    matrix: Array
    curvatures: Array

    @classmethod
    def of(cls, batch: Batch, design: Design, curvatures: Array) -> Self:
        """Return the sums of a batch whose rows have these weighted curvatures."""
        rows, roots = design.rows(batch), np.sqrt(curvatures)[:, None]
        matrix = np.zeros((len(design.features), len(design.features)))
        for part in slices(batch.rows, batch.width):
            rows.take(part).times(roots[part]).add_gram(matrix)
        return cls(rows, matrix, curvatures)


@dataclass
class Cells:
    """The Hessian in three parts: among the design's features, between those and the levels, and by cell."""

    factors: list[int]
    """The factors whose levels are not in the design."""
    features: Integers
    """The features of the design: the dense ones first, then width + index."""
    matrix: Array
    """The lower triangle of the curvature among those."""
    by_level: Array
    """For each feature index, the curvature between that level and each feature of the design."""
    tally: Tally
    """For each cell, by its levels' indices, the sums CURVATURE, ROWS, WEIGHT and OUTCOMES."""
    most: float
    """With more cells than this, the sums are given up."""
    outgrown: bool = False
    """Whether there have been too many cells, and the tally has been emptied."""
    shifts: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """If not empty, what each level takes from its rows' dense features before `matrix` and `by_level` are summed."""

    @classmethod
    def empty(cls, layout: Layout, factors: list[int], most: float) -> Self:
        """Return the sums of no rows, with these factors outside the design."""
        features = layout.features_without(factors)
        matrix = np.zeros((len(features), len(features)))
        by_level = np.zeros((layout.size if factors else 0, len(features)))
        return cls(factors, features, matrix, by_level, Tally.empty(len(factors), _SUMS, np.int32), most)

    def blank(self) -> Self:
        """Return the same sums for no rows."""
        tally = Tally.empty(len(self.factors), _SUMS, np.int32)
        return replace(self, matrix=np.zeros(self.matrix.shape), by_level=np.zeros(self.by_level.shape), tally=tally)

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless restored sums fit these features."""
        require(all(0 <= factor < layout.plain for factor in self.factors))
        require(np.array_equal(self.features, layout.features_without(self.factors)))
        require(self.matrix.shape == (len(self.features),) * 2)
        require(self.by_level.shape == (layout.size if self.factors else 0, len(self.features)))
        self.tally.check(len(self.factors), _SUMS)
        require(are_indices(self.tally.keys, 0, layout.size))
        require(self.shifts.shape in ((0, 0), (layout.size, layout.width)))

    def design(self, basis: Basis, layout: Layout) -> Design:
        """Return the design that writes out the rows for these sums."""
        design = Design.of(basis, self.features, layout)
        return design._replace(shifted_by=layout.absorbed, shifts=self.shifts) if self.shifts.size else design

    def keys_of(self, factors: Sequence[int]) -> Array:
        """Return each cell's levels of some of the factors."""
        return self.tally.keys[:, [self.factors.index(factor) for factor in factors]]

    def add_batch(self, batch: Batch, sums: DesignSums) -> None:
        """Add a batch, given the sums that were measured ahead."""
        self.matrix += sums.matrix
        if self.factors and not self.outgrown:
            for factor in self.factors:
                sums.rows.add_to(self.by_level, batch.levels[:, factor], sums.curvatures)
            counted = batch.weight > 0
            outcomes = counted * np.add(batch.target > 0, batch.target == 1, dtype=float)
            by_row = np.column_stack([sums.curvatures, counted, batch.weight, outcomes])
            self._add_cells(batch.levels[:, self.factors], by_row)

    def add(self, other: Self) -> None:
        """Add the sums of other rows."""
        self.matrix += other.matrix
        self.by_level += other.by_level
        self.outgrown |= other.outgrown
        self._add_cells(other.tally.keys, other.tally.sums)

    def _add_cells(self, levels: Array, sums: Array) -> None:
        """Add sums to the cells of these levels, and give up the tally if it grows too large."""
        self.tally.add(levels, sums)
        self.outgrown |= len(self.tally) > self.most
        if self.outgrown:
            self.tally = Tally.empty(len(self.factors), _SUMS, np.int32)

    def level_totals(self, values: Array) -> Array:
        """Return for each feature index the sum of a value of each cell that has this level."""
        keys = self.tally.keys
        return np.bincount(keys.ravel(), np.repeat(values, keys.shape[1]), len(self.by_level))

    def own_curvatures(self, totals: Array) -> Array:
        """Return what the data tells of each level, given that the levels that share its cells are uncertain too.

        A cell of curvature c gives 1 / (1 / c + sum of 1 / (total - c) over its other levels), where `totals` has each
        level's curvature and prior precision. This is one round of belief propagation.
        """
        keys, curvatures = self.tally.keys, self.tally.sums[:, CURVATURE, None]
        ratios = curvatures / np.maximum(totals[keys] - curvatures, 1e-9 * totals[keys] + 1e-300)
        return np.bincount(
            keys.ravel(), (curvatures / (1 + ratios.sum(axis=1, keepdims=True) - ratios)).ravel(), len(totals)
        )

    def times(self, step: Array) -> Array:
        """Return the whole curvature times a step of all coefficients."""
        design, levels = step[self.features], step[-len(self.by_level) :]
        width = self.shifts.shape[1]
        if width:  # what the rows' features have lost, the levels make up for
            levels = levels + self.shifts @ design[:width]
        product = np.zeros_like(step)
        in_cells = self.tally.sums[:, CURVATURE] * levels[self.tally.keys].sum(axis=1)
        product[-len(levels) :] = self.by_level @ design + self.level_totals(in_cells)
        product[self.features] = symmetric(self.matrix) @ design + levels @ self.by_level
        if width:
            product[:width] += product[-len(levels) :] @ self.shifts
        return product
