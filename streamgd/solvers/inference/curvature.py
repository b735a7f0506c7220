"""The pass that finds the curvature among some features, and between them and the levels of large factors."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamgd.accumulator import Extent, Renumbering, Verdict
from streamgd.arrays import Array, require, within
from streamgd.batch import Batch
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.derivatives import Derivatives, derivatives
from streamgd.solvers.inference.design import Design, Rows, slices, symmetric
from streamgd.solvers.inference.effects import Effects
from streamgd.solvers.inference.shrinking import Shrinking
from streamgd.solvers.inference.sums import Summed, without_levels
from streamgd.solvers.inference.tally import Tally
from streamgd.solvers.weights import Weights

CURVATURE, ROWS, WEIGHT, EVENTS = range(4)
_EXACT, _ROUGH = 1e-20, 1e-9  # of a column's sum of squares. Errors need fewer digits than coefficients.


class Asked(NamedTuple):
    loss: Loss
    weights: Weights
    design: Design
    factors: list[int]
    """Those whose levels are not in the design."""
    bandwidth: float = 0.0
    left_out: Array = np.zeros(0, bool)
    """Marks levels whose rows do not count."""
    added_to_targets: float = 0.0
    """If given, each row's quadratic is taken at the mean of its own target plus this, as is usual for a start."""
    most_cells: float = math.inf


class Reduced(NamedTuple):
    """The quadratic in the design's features, once the levels follow them."""

    matrix: Array
    gradient: Array
    squares: Array
    """The diagonal of the matrix before that."""
    fits: Array
    """By feature index: the fit of each feature from the levels, and last that of the gradient."""
    multiples: Array
    """For each feature, those of the shrinking's directions."""
    promise: float
    """What the levels alone can gain."""
    converged: bool


class _Measured(NamedTuple):
    derivatives: Derivatives
    rows: Rows
    matrix: Array
    totals: Array
    cells: Array


class Curvature(Summed):
    """For one output. Its memory grows with the cells: the combinations of the factors' levels that occur."""

    question: Asked

    def __init__(self, question: Asked) -> None:
        super().__init__(question)
        count, size = len(question.design.features), len(question.design.columns) * bool(question.factors)
        self.arrays = {
            "totals": np.zeros(3),
            "matrix": np.zeros((count, count)),
            "gradient": np.zeros((1, count)),
            "by_level": np.zeros((size, count + 1)),
        }
        self.tallies = {"cells": Tally(len(question.factors), 4, np.int32)}

    @property
    def loss(self) -> float:
        return float(self.arrays["totals"][0])

    @property
    def curvature(self) -> float:
        return float(self.arrays["totals"][1])

    @property
    def pearson(self) -> float:
        return float(self.arrays["totals"][2])

    @property
    def cells(self) -> Tally:
        """Their sums are in the order of CURVATURE, ROWS, WEIGHT and EVENTS."""
        return self.tallies["cells"]

    @property
    def outgrown(self) -> bool:
        return len(self.cells) > self.question.most_cells

    def measure(self, batch: Batch) -> _Measured:
        asked = self.question
        batch = without_levels(batch, asked.factors, asked.left_out)
        margins = asked.weights.margins(batch)
        if asked.added_to_targets:
            own = np.log(batch.target + asked.added_to_targets)[:, None]
            found = derivatives(asked.loss, batch, own)
            found.gradient[:] += found.information[:, None] * (margins - own)
        else:
            found = derivatives(asked.loss, batch, margins, asked.bandwidth)
        rows, roots = asked.design.rows(batch), np.sqrt(found.information)[:, None]
        matrix = np.zeros_like(self.arrays["matrix"])
        for part in slices(batch.rows, batch.width):
            rows.take(part).times(roots[part]).add_gram(matrix)
        totals = np.array([found.loss.sum(), found.information.sum(), found.pearson])
        cells = np.column_stack([found.information, batch.weight > 0, batch.weight, batch.weight * batch.target])
        return _Measured(found, rows, matrix, totals, cells)

    def update(self, batch: Batch, measured: _Measured, extent: Extent) -> Verdict | None:
        found, rows, matrix, totals, cells = measured
        arrays, factors = self.arrays, self.question.factors
        arrays["totals"] += totals
        arrays["matrix"] += matrix
        rows.add_to(arrays["gradient"], np.zeros(batch.rows, np.int64), found.gradient[:, 0])
        if factors and not self.outgrown:
            for factor in factors:
                levels = batch.levels[:, factor].astype(np.int64)
                rows.add_to(arrays["by_level"], levels, found.information)
                np.add.at(arrays["by_level"][:, -1], levels, found.gradient[:, 0])
            self.cells.add(batch.levels[:, factors], cells)
        return Verdict.STOP if self.outgrown else None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        if not self.outgrown:
            super().merge(other, renumbering, extent)

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        require(within(self.cells.keys, 0, len(self.arrays["by_level"])))

    def by_level(self, column: int) -> Array:
        """One of the cells' sums, by feature index."""
        keys, sums = self.cells.keys, self.cells.sums[:, column]
        return np.bincount(keys.ravel(), np.repeat(sums, keys.shape[1]), len(self.question.design.columns))

    def reduced(self, shrinking: Shrinking) -> Reduced:
        matrix, gradient, by_level = (
            symmetric(self.arrays["matrix"]),
            self.arrays["gradient"][0],
            self.arrays["by_level"],
        )
        count, squares = len(matrix), np.diag(matrix)
        if not self.question.factors:
            return Reduced(matrix, gradient, squares, by_level, np.zeros((0, count)), 0.0, True)
        # The columns are the features, the gradient, and the multiples of the directions.
        pulls, own = shrinking.ridge[:, None] * shrinking.directions, count + 1
        whole = np.pad(matrix, (0, 1 + pulls.shape[1]))
        whole[count, :count] = whole[:count, count] = gradient
        whole[count, count] = self.pearson
        whole[own:, own:] = shrinking.directions.T @ pulls + np.diag(shrinking.precisions)
        if shrinking.ridge.any():
            by_level = np.column_stack([by_level[:, :-1], by_level[:, -1] + shrinking.gradient, -pulls])
        effects = Effects(self.cells.keys, self.cells.sums[:, CURVATURE], shrinking.ridge)
        fits, explained = effects.fits(by_level, np.diag(whole) * (_ROUGH if shrinking.ridge.any() else _EXACT))
        left = whole - explained
        multiples = np.linalg.solve(left[own:, own:], left[own:, :own])
        left = left[:own, :own] - left[:own, own:] @ multiples
        fits = fits[:, :own] - fits[:, own:] @ multiples if len(multiples) else fits
        promise = float(explained[count, count]) / 2
        return Reduced(left[:-1, :-1], left[-1, :-1], squares, fits, multiples[:, :-1], promise, effects.converged)
