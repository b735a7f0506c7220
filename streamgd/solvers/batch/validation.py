"""The variances of blocks whose features overlap, found by fitting most of a sample and scoring the rest.

Without a matrix, empirical Bayes takes each feature apart from the others. That serves levels, but it shrinks words ten
to a hundred times too hard. So at most it sets the blocks' variances beside each other, and held-out rows set their
common factor. A variance hardly depends on the number of rows, so a sample will do.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch, Layout
from streamgd.objective.objective import Limits
from streamgd.solvers.batch.fit import Fit
from streamgd.solvers.batch.lbfgs import LBFGS, MOST_IN_A_SPECTRUM
from streamgd.solvers.batch.preconditioning import entry_curvature
from streamgd.solvers.prior.blocks import Kind
from streamgd.solvers.prior.empirical_bayes import estimated
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Shrinkage
from streamgd.solvers.solver import Job
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import ROWS
from streamgd.solvers.weights import row_losses

_FOLDS = 5
_LEAST_ROWS = 10
_FEW_ROWS = 2500  # fewer are too few for empirical Bayes to start from, or for one fold to decide
_OUTGROWN = 10  # a warm start that brings so many times the rows finds the variances again
_UNTRIED, _FIRST_TRIED = 10.0, 0.125
"""Variances, over the curvature of a row's own entries. With the first, a lone row is fitted most of the way."""
_MOST_ENTRIES = 2_500_000
_CHEAP_OUTPUTS = 10  # more make an entry count for more
_FACTOR = 3.0  # between the variances that are tried
_MOST_TRIED = 8
_PASSES = 25  # for each of them
_PRECISION = 3e-3  # of the loss


def validated(fit: Fit, job: Job) -> tuple[Fit, Array | None]:
    """Return the fit with the variances that are due, and the coefficients of any fit that was made on the way."""
    layout, shrinkage = job.layout, fit.shrinkage
    names, earlier = _overlapping(fit, layout), fit.earlier.totals[ROWS] if fit.earlier else 0
    known = all(shrinkage.reasons.get(name) == "validated" for name in names)
    if not names or (known and _OUTGROWN * earlier > fit.statistics.rows) or not (sample := job.sample()).spread:
        return fit, None
    rows = sample.rows
    work = max(1, len(rows.sparse.indices)) * max(1, fit.objective.loss.outputs / _CHEAP_OUTPUTS) / _MOST_ENTRIES
    chosen, dealt = _dealt(rows, 1 / work, job.request.seed)
    if _OUTGROWN * len(chosen) <= min(earlier, _FEW_ROWS):  # too few to speak for the earlier ones
        return fit, None
    if len(chosen) < _LEAST_ROWS or not dealt.any():
        variances, coefficients = _UNTRIED / _Fold(fit, names, rows.take(chosen), rows, layout).curvatures(), None
    else:
        count = int(np.clip(min(_FEW_ROWS / len(chosen), 1 / work), 1, dealt.max() + 1))
        folds = [
            _Fold(fit, names, rows.take(chosen[dealt != n]), rows.take(chosen[dealt == n]), layout)
            for n in range(count)
        ]
        first = _FIRST_TRIED / folds[0].curvatures() if len(chosen) < _FEW_ROWS else folds[0].suggested()
        variances, coefficients = _search(folds, first)
    return replace(fit, shrinkage=_with_variances(shrinkage, names, variances)), coefficients


def _overlapping(fit: Fit, layout: Layout) -> list[str]:
    """Return the names of the blocks to validate: text, and what is too wide for its curvature to be known."""
    if fit.objective.l2 is not None or fit.method.textbook or not (layout.bags or layout.width > MOST_IN_A_SPECTRUM):
        return []
    whole = fit.span(layout.width + layout.size) > layout.width or fit.method.newton
    thin = layout.width > max(MOST_IN_A_SPECTRUM, fit.statistics.rows / 2) and not fit.objective.l1
    return [
        block.name
        for block in fit.prior(layout).blocks
        if block.kind is Kind.WORDS
        or (block.kind is Kind.ENTRIES and block.is_large and not whole)
        or (block.kind is Kind.NUMBERS and thin and not whole)
    ]


def _dealt(rows: Batch, share: float, seed: int) -> tuple[Array, Array]:
    """Return about this share of the rows, and a fold for each. A cluster stays together, and other folds are alike."""
    rng = np.random.default_rng(seed)
    draws = rng.random(rows.rows) / min(1, share) + (rows.weight <= 0)
    chosen = np.lexsort((draws, rows.target))
    chosen = chosen[draws[chosen] < 1]
    if not len(rows.group):
        hands = np.tile(np.arange(_FOLDS), (-(-len(chosen) // _FOLDS), 1))
        return chosen, rng.permuted(hands, axis=1).ravel()[: len(chosen)]
    clusters, own = np.unique(rows.group[chosen], return_inverse=True)
    return chosen, rng.permutation(len(clusters))[own] % _FOLDS


def _with_variances(shrinkage: Shrinkage, names: list[str], variances: Array) -> Shrinkage:
    own = {name: np.array([variance]) for name, variance in zip(names, variances, strict=True)}
    reasons = shrinkage.reasons | dict.fromkeys(names, "validated")
    return replace(shrinkage, reasons=reasons, variances=shrinkage.variances | own)


def _search(folds: list["_Fold"], first: Array) -> tuple[Array, Array]:
    """Return the best variances and their fit. It moves from the first only for a gain of half its standard error."""

    def losses_with(variances: Array) -> Array:
        return np.concatenate([fold.losses(variances) for fold in folds])

    best, coefficients, variances = losses_with(first), folds[0].coefficients, first
    for factor in (_FACTOR, 1 / _FACTOR):
        for _ in range(_MOST_TRIED):
            losses = losses_with(variances * factor)
            gains = best - losses
            if not gains.mean() > gains.std() / 2 / np.sqrt(len(gains)):
                break
            best, coefficients, variances = losses, folds[0].coefficients, variances * factor
        if variances is not first:
            break
    return variances, coefficients


class _Fold:
    """Rows to fit and rows to score, with only the features of the former."""

    def __init__(self, whole: Fit, names: list[str], learned: Batch, held_out: Batch, layout: Layout) -> None:
        used, numbers = _used(learned, layout), np.full(layout.size + 1, -1, np.int32)
        numbers[used] = np.arange(len(used))
        self.names, self.size = names, layout.width + layout.size
        self.places = np.append(np.arange(layout.width), layout.width + used)
        self.learned, self.held_out = _renumbered(learned, numbers), _renumbered(held_out, numbers)
        self.layout = layout = _within(layout, numbers)
        statistics = Statistics.empty(whole.statistics.origin)
        statistics.absorb(self.learned, statistics.measure(learned), layout.size, whole.objective.loss.labels)
        coefficients = np.zeros((layout.width + layout.size, whole.objective.loss.outputs))
        coefficients[: layout.width] = whole.coefficients[: layout.width]
        weight_kind = "counts" if whole.statistics.counts_rows(whole.objective.weight_kind) else "relative"
        self.fit = Fit(
            objective=replace(whole.objective, weight_kind=weight_kind),
            limits=Limits(epochs=_PASSES),
            method=LBFGS(),
            basis=whole.basis,
            statistics=statistics,
            coefficients=coefficients,
            shrinkage=Shrinkage(mundlak=Mundlak.none()),
            approximate=True,  # so that no other block is weighed against its classical fit
        )

    @property
    def coefficients(self) -> Array:
        """Those of all the model's features."""
        coefficients = np.zeros((self.size, self.fit.objective.loss.outputs))
        coefficients[self.places] = self.fit.coefficients
        return coefficients

    def losses(self, variances: Array) -> Array:
        """Fit on from where the last fit ended, and return each held-out row's loss."""
        fit = self.fit.restarted(LBFGS(least_tolerance=_PRECISION)).trying(self.fit.coefficients)
        fit.shrinkage = _with_variances(fit.shrinkage, self.names, variances)
        while not fit.progress.done:
            fit = fit.after_rows(self.learned, self.layout)
        self.fit = fit
        return row_losses(fit.objective.loss, self.held_out, fit.weights(self.layout).margins(self.held_out))

    def suggested(self) -> Array:
        """Return the variances of empirical Bayes, from a fit in which each feature's prior is worth a row."""
        prior = self.fit.prior(self.layout)
        self.losses(first := np.full(len(self.names), prior.observations / prior.weight))
        sums, prior = self.fit.best, self.fit.prior(self.layout).but(reasons={})
        assert sums
        found = estimated(prior, sums, partial(self.fit.method.posterior, sums), rounds=6).shrinkage.variances
        return np.array([found.get(name, [own])[0] for name, own in zip(self.names, first, strict=True)])

    def curvatures(self) -> Array:
        """Return the curvature of a usual row's entries in each block, before any fit."""
        fit = self.fit.trying(self.fit.coefficients)
        fit.sums.add_batch(self.learned, fit.question(self.layout).measure(self.learned), fit.basis)
        prior = fit.prior(self.layout)
        found = {
            block.name: entry_curvature(block, fit.sums, prior) for block in prior.blocks if block.name in self.names
        }
        return np.array([found.get(name) or 1.0 for name in self.names])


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
