"""The penalty of sparse terms, found by fitting most of a sample and scoring the rest.

Empirical Bayes takes each feature apart from the others. That serves levels, but words overlap, and it then shrinks
them ten to a hundred times too hard. So it only sets the terms' strengths beside each other, and held-out rows set
their common factor. Strengths are on the scale of the summed loss, where they hardly depend on the number of rows.
"""

from dataclasses import dataclass

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch, Layout
from streamgd.objective.objective import Limits
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.lbfgs import LBFGS
from streamgd.solvers.solver import Request, Sampled
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import row_losses

_FOLDS = 5  # one is held out
_LEAST_ROWS = 50
_MOST_ENTRIES = 2_500_000
_MOST_WORK = 25_000_000  # entries times outputs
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


def is_due(method: FullPass, layout: Layout) -> bool:
    """A model that is small enough for a matrix has few rows or few features, and is left to empirical Bayes."""
    if not layout.bags or method.span(layout.width + layout.size) > layout.width:
        return False
    return int(np.count_nonzero(method.validated)) < len(layout.bags) and method.penalty(layout).shrinks_bags


def validate(method: FullPass, sample: Sampled, layout: Layout, request: Request) -> None:
    """Give the method its strengths, and if it has no start of its own, the sample's fit."""
    entries = max(1, len(sample.rows.sparse.indices))
    share = min(1, _MOST_ENTRIES / entries, _MOST_WORK / (entries * method.objective.loss.outputs))
    draws = np.random.default_rng(0).random(sample.rows.rows) / share + 2 * (sample.rows.weight <= 0)
    learned = sample.rows.take(np.flatnonzero((draws >= 1 / _FOLDS) & (draws < 1)))
    held_out = sample.rows.take(np.flatnonzero(draws < 1 / _FOLDS))
    if learned.rows < _LEAST_ROWS or not sample.spread:
        return
    used = _used(learned, layout)
    numbers = np.full(layout.size + 1, -1, np.int32)
    numbers[used] = np.arange(len(used))
    search = _Search(method, _renumbered(learned, numbers), _renumbered(held_out, numbers), _within(layout, numbers))
    coefficients, method.validated = search.run()
    if not (request.warm or request.initial is not None or request.rate or method.earlier):
        start = np.zeros_like(method.coefficients)
        start[np.append(np.arange(layout.width), layout.width + used)] = coefficients
        method.start_at(start)


class _Search:
    def __init__(self, method: FullPass, learned: Batch, held_out: Batch, layout: Layout) -> None:
        self.learned = learned
        self.held_out = held_out
        self.layout = layout
        statistics = Statistics.empty(method.statistics.origin)
        statistics.absorb(learned, statistics.measure(learned), layout.size, method.objective.loss.labels)
        coefficients = np.zeros((layout.width + layout.size, method.objective.loss.outputs))
        coefficients[: layout.width] = method.coefficients[: layout.width]
        strong = np.ones(len(layout.bags))
        self.fit = _Trial.at(coefficients, method.objective, Limits(), method.basis, statistics, validated=strong)

    def _losses(self) -> Array:
        """Fit on from where the last fit ended, and give each held-out row's loss."""
        for _ in range(_PASSES):
            self.fit.absorb(self.learned, self.fit.question().measure(self.learned), self.layout.size)
            self.fit = self.fit.after_pass(self.layout)
            if self.fit.done:
                break
        return row_losses(self.fit.objective.loss, self.held_out, self.fit.weights(self.layout).margins(self.held_out))

    def _hold(self, strengths: Array) -> None:
        fit = self.fit
        more = {"validated": strengths, "strengths": fit.strengths, "first_loss": fit.first_loss}
        self.fit = _Trial.at(fit.coefficients, fit.objective, fit.limits, fit.basis, fit.statistics, **more)

    def run(self) -> tuple[Array, Array]:
        """The best fit and its strengths. It moves from those of empirical Bayes only for a clear gain."""
        self._losses()
        penalty = self.fit.penalty(self.layout)
        penalty.validated = np.zeros(0)
        first = penalty.suggested(self.fit.best or self.fit.running)[penalty.bags]
        self._hold(first)
        best, coefficients = self._losses(), self.fit.coefficients
        strengths = first
        for factor in (1 / _FACTOR, _FACTOR):
            for _ in range(_MOST_TRIED):
                self._hold(strengths * factor)
                losses = self._losses()
                gains = best - losses
                if not gains.mean() > gains.std() / np.sqrt(len(gains)):
                    break
                best, coefficients, strengths = losses, self.fit.coefficients, self.fit.validated
            if strengths is not first:
                break
        return coefficients, strengths


def _used(batch: Batch, layout: Layout) -> Array:
    """The feature indices that the rows have, and those of the flags."""
    used = np.zeros(layout.size + 1, bool)
    for indices in (batch.levels, batch.sparse.indices, layout.flags):
        used[indices] = True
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
    )
