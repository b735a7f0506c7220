"""The penalty of sparse terms, found by fitting most of a sample and scoring the rest.

Empirical Bayes takes each feature apart from the others. That serves levels, but words overlap, and it then shrinks
them ten to a hundred times too hard, or with few rows to nothing. So at most it sets the terms' strengths beside each
other, and held-out rows set their common factor. Strengths are on the scale of the summed loss, where they hardly
depend on the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch, Layout
from streamgd.objective.objective import Limits
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.lbfgs import LBFGS
from streamgd.solvers.quadratic import ROWS
from streamgd.solvers.solver import Sampled
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import row_losses

_FOLDS = 5
_LEAST_ROWS = 10
_FEW_ROWS = 2500  # fewer are too few for empirical Bayes to start from, or for one fold to decide
_ROWS_TO_SPARE = 10  # for each feature
_OUTGROWN = 10  # a warm start that brings so many times the rows finds the strengths again
_UNTRIED, _FIRST_TRIED = 0.1, 8.0
"""Strengths, over the curvature of a row's own entries. With the first, a lone row is fitted most of the way."""
_MOST_ENTRIES = 2_500_000
_CHEAP_OUTPUTS = 10  # more make an entry count for more
_FACTOR = 3.0  # between the strengths that are tried
_MOST_TRIED = 8
_PASSES = 25  # for each of them
_PRECISION = 3e-3  # of the loss


@dataclass
class _Trial(LBFGS):
    def close_enough(self, penalty: object) -> float:
        return _PRECISION

    def may_be_confounded(self, penalty: object) -> bool:
        return False


class Validated(NamedTuple):
    strengths: Array
    coefficients: Array | None = None
    """Of a fit that was made on the way."""


def validate(method: FullPass, sample: Callable[[], Sampled], layout: Layout) -> Validated:
    """The strengths that the method should have: its own, unless new ones are due."""
    if not _is_needed(method, layout):
        return Validated(np.zeros(0))
    earlier = method.earlier.totals[ROWS] if method.earlier else 0
    kept = np.count_nonzero(method.validated) == len(layout.bags) and _OUTGROWN * earlier > method.statistics.rows
    if kept or not (drawn := sample()).spread:
        return Validated(method.validated)
    rows = drawn.rows
    work = max(1, len(rows.sparse.indices)) * max(1, method.objective.loss.outputs / _CHEAP_OUTPUTS) / _MOST_ENTRIES
    draws = np.random.default_rng(0).random(rows.rows) * max(1, work) + (rows.weight <= 0)
    order = np.lexsort((draws, rows.target))  # dealt in this order, the folds have like targets
    order = order[draws[order] < 1]
    if _OUTGROWN * len(order) <= min(earlier, _FEW_ROWS):  # too few to speak for the earlier ones
        return Validated(method.validated)
    if len(order) < _LEAST_ROWS:
        return Validated(_UNTRIED * _Fold(method, rows.take(order), rows, layout).entry_curvatures())
    dealt, count = np.arange(len(order)) % _FOLDS, int(np.clip(min(_FEW_ROWS / len(order), 1 / work), 1, _FOLDS))
    folds = [_Fold(method, rows.take(order[dealt != n]), rows.take(order[dealt == n]), layout) for n in range(count)]
    first = _FIRST_TRIED * folds[0].entry_curvatures() if len(order) < _FEW_ROWS else folds[0].suggested()
    return _search(folds, first)


def _is_needed(method: FullPass, layout: Layout) -> bool:
    """A model that is small enough for a matrix, has rows to spare and has no text is left to empirical Bayes."""
    size = layout.width + layout.size
    roomy = method.span(size) > layout.width and method.statistics.rows > _ROWS_TO_SPARE * size
    wanted = any(bag.favours_rare or not roomy for bag in layout.bags)
    return wanted and method.penalty(layout).shrinks_bags


def _search(folds: list["_Fold"], first: Array) -> Validated:
    """The best strengths and their fit. It moves from the first only for a gain of half its standard error."""

    def losses_with(strengths: Array) -> Array:
        return np.concatenate([fold.losses(strengths) for fold in folds])

    best, coefficients, strengths = losses_with(first), folds[0].coefficients, first
    for factor in (1 / _FACTOR, _FACTOR):
        for _ in range(_MOST_TRIED):
            losses = losses_with(strengths * factor)
            gains = best - losses
            if not gains.mean() > gains.std() / 2 / np.sqrt(len(gains)):
                break
            best, coefficients, strengths = losses, folds[0].coefficients, strengths * factor
        if strengths is not first:
            break
    return Validated(strengths, coefficients)


class _Fold:
    """Rows to fit and rows to score, with only the features of the former."""

    def __init__(self, method: FullPass, learned: Batch, held_out: Batch, layout: Layout) -> None:
        used, numbers = _used(learned, layout), np.full(layout.size + 1, -1, np.int32)
        numbers[used] = np.arange(len(used))
        self.places, self.size = np.append(np.arange(layout.width), layout.width + used), layout.width + layout.size
        self.learned, self.held_out = _renumbered(learned, numbers), _renumbered(held_out, numbers)
        self.layout = layout = _within(layout, numbers)
        statistics = Statistics.empty(method.statistics.origin)
        statistics.absorb(self.learned, statistics.measure(learned), layout.size, method.objective.loss.labels)
        coefficients = np.zeros((layout.width + layout.size, method.objective.loss.outputs))
        coefficients[: layout.width] = method.coefficients[: layout.width]
        self.fit = _Trial.at(coefficients, method.objective, Limits(), method.basis, statistics)

    @property
    def coefficients(self) -> Array:
        """Of all the model's features."""
        coefficients = np.zeros((self.size, self.fit.objective.loss.outputs))
        coefficients[self.places] = self.fit.coefficients
        return coefficients

    def _sum(self) -> None:
        self.fit.absorb(self.learned, self.fit.question().measure(self.learned), self.layout.size)

    def losses(self, strengths: Array) -> Array:
        """Fit on from where the last fit ended, and give each held-out row's loss."""
        fit = self.fit
        more = {"validated": strengths, "strengths": fit.strengths, "first_loss": fit.first_loss}
        self.fit = _Trial.at(fit.coefficients, fit.objective, fit.limits, fit.basis, fit.statistics, **more)
        for _ in range(_PASSES):
            self._sum()
            self.fit = self.fit.after_pass(self.layout)
            if self.fit.done:
                break
        return row_losses(self.fit.objective.loss, self.held_out, self.fit.weights(self.layout).margins(self.held_out))

    def suggested(self) -> Array:
        """By empirical Bayes."""
        self.losses(np.full(len(self.layout.bags), self.learned.weight.mean()))
        penalty = self.fit.penalty(self.layout)
        penalty.validated = np.zeros(0)
        return penalty.suggested(self.fit.best or self.fit.running)[penalty.bags]

    def entry_curvatures(self) -> Array:
        """Of each sparse term, before any fit."""
        self._sum()
        return self.fit.penalty(self.layout).entry_curvatures(self.fit.running)


def _used(batch: Batch, layout: Layout) -> Array:
    """The feature indices that the rows have, and those of the flags and the curves."""
    used = np.zeros(layout.size + 1, bool)
    for indices in (batch.levels, batch.sparse.indices, layout.flags):
        used[indices] = True
    for start, size, _ in layout.grids:
        used[start : start + size] = True
    return np.flatnonzero(used[:-1])


def _renumbered(batch: Batch, numbers: Array) -> Batch:
    sparse = batch.sparse._replace(indices=numbers[batch.sparse.indices])
    return batch._replace(levels=numbers[batch.levels], flags=numbers[batch.flags], sparse=sparse)


def _within(layout: Layout, numbers: Array) -> Layout:
    """The layout of the features that have a new number."""

    def kept(indices: Array) -> Array:
        return np.asarray(numbers[indices][numbers[indices] >= 0])

    return layout._replace(
        size=int(numbers.max()) + 1,
        flags=numbers[layout.flags],
        groups=[kept(group) for group in layout.groups],
        bags=tuple(bag._replace(indices=kept(bag.indices)) for bag in layout.bags),
        references=kept(layout.references),
        grids=tuple(grid._replace(start=int(numbers[grid.start])) for grid in layout.grids),
    )
