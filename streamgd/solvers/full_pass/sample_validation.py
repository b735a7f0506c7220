"""The prior of blocks whose features overlap, such as words, chosen by cross-validation on a sample.

Without a matrix, empirical Bayes takes each feature apart from the others. That serves levels, but it shrinks words ten
to a hundred times too hard. A variance hardly depends on the number of rows, so a sample will do.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.fold_fits import FOLDS, FoldFits, penalised, row_curvatures
from streamgd.solvers.full_pass.lbfgs import LBFGS, MOST_IN_A_SPECTRUM
from streamgd.solvers.full_pass.method import FitProgress
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Reason, Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import ROWS
from streamgd.solvers.weights import row_losses

_LEAST_ROWS = 10
_FEW_ROWS = 2500  # fewer are too few for one fold to decide
_OUTGROWN = 10  # a warm start that brings so many times the rows finds the variances again
_UNTRIED = 0.1  # of the curvature of a row's entries. With this precision, a lone row is fitted most of the way.
_MOST_ENTRIES = 2_500_000
_CHEAP_OUTPUTS = 10  # more make an entry count for more


def validated(fit: Fit, job: JobView) -> tuple[Fit, Array | None]:
    """Return the fit with the variances that are due, and the coefficients of any fit that was made on the way."""
    layout = job.layout
    names, earlier = _overlapping(fit, layout), fit.earlier.totals[ROWS] if fit.earlier else 0
    known = all(fit.shrinkage.reasons.get(name) == Reason.VALIDATED for name in names)
    if not names or (known and _OUTGROWN * earlier > fit.statistics.rows) or not (sample := job.sample()).spread:
        return fit, None
    work = max(1, len(sample.rows.sparse.indices)) * max(1, fit.objective.loss.outputs / _CHEAP_OUTPUTS)
    rows, folds = _dealt(sample.rows, _MOST_ENTRIES / work, job.request.seed)
    if _OUTGROWN * rows.rows <= min(earlier, _FEW_ROWS):  # too few to speak for the earlier ones
        return fit, None

    rows, used, numbers = renumbered(rows, layout)
    own = _within(layout, numbers)
    first = _fit_for(rows, own, fit)
    if rows.rows < _LEAST_ROWS or not folds.any():
        first.add_rows(rows, own)
        return penalised(fit, names, _UNTRIED * row_curvatures(first, names, own)), None
    count = int(np.clip(min(_FEW_ROWS / rows.rows, _MOST_ENTRIES / work), 1, folds.max() + 1))
    parts = [(rows.take(folds != k), rows.take(folds == k)) for k in range(count)]
    trials = replace(FoldFits.start(names, first, count), rough=True)
    while not trials.over:
        scores = [_after_fold(trial, *part, own) for trial, part in zip(trials.fits, parts, strict=True)]
        trials = trials.after_pass(np.array(scores), own)
    coefficients = np.zeros((layout.width + layout.size, fit.objective.loss.outputs))
    coefficients[np.append(np.arange(layout.width), layout.width + used)] = trials.coefficients
    return penalised(fit, names, trials.path.vertex), coefficients


def _overlapping(fit: Fit, layout: Layout) -> tuple[str, ...]:
    """Return the names of the blocks to validate: text, and those too wide for their curvature to be known."""
    if (
        not fit.objective.estimates_prior
        or fit.method.textbook
        or not (layout.bags or layout.width > MOST_IN_A_SPECTRUM)
    ):
        return ()
    prior, statistics = fit.prior(layout), fit.statistics

    def overlaps(block: PriorBlock) -> bool:
        if block.kind is BlockKind.WORDS or fit.method.newton:
            return block.kind is BlockKind.WORDS
        if block.kind is BlockKind.ENTRIES:  # with one entry in a row, they are levels
            return block.is_large and statistics.counts[block.features - layout.width].sum() > 1.01 * statistics.weight
        thin = layout.width > max(MOST_IN_A_SPECTRUM, statistics.rows / 2)
        return block.kind is BlockKind.NUMBERS and thin and not fit.objective.l1

    return tuple(block.name for block in prior.blocks if overlaps(block))


def _dealt(rows: Batch, share: float, seed: int) -> tuple[Batch, Array]:
    """Return about this share of the rows, and a fold for each. A cluster stays together, and other folds are alike."""
    rng = np.random.default_rng(seed)
    draws = rng.random(rows.rows) / min(1, share) + (rows.weight <= 0)
    order = np.lexsort((draws, rows.target))
    rows = rows.take(order[draws[order] < 1])
    if len(rows.group):
        clusters, own = np.unique(rows.group, return_inverse=True)
        return rows, rng.permutation(len(clusters))[own] % FOLDS
    hands = np.tile(np.arange(FOLDS), (-(-rows.rows // FOLDS), 1))
    return rows, rng.permuted(hands, axis=1).ravel()[: rows.rows]


def _fit_for(rows: Batch, layout: Layout, whole: Fit) -> Fit:
    """Return a new fit to the sample. As an approximate one, it weighs no block against its classical fit."""
    statistics = Statistics.empty(whole.statistics.origin)
    statistics.add_batch(rows, statistics.measure(rows), layout.size, whole.objective.loss.labels)
    statistics.divisor = whole.statistics.divisor
    fit = replace(whole, method=LBFGS(), statistics=statistics, shrinkage=Shrinkage(mundlak=Mundlak.none()))
    fit = replace(fit, progress=FitProgress(), best=None, earlier=None, approximate=True, class_offsets=np.zeros(0))
    return fit.starting_at(np.pad(whole.coefficients[: layout.width], ((0, layout.size), (0, 0))))


def _after_fold(fit: Fit, learned: Batch, held_out: Batch, layout: Layout) -> tuple[float, float]:
    """Add the learned rows to the fit's sums, and return the summed loss and weight of the others."""
    fit.add_rows(learned, layout)
    margins = fit.basis.weights(fit.coefficients, fit.statistics, fit.coefficients[:0], layout).margins(held_out)
    return float(row_losses(fit.objective.loss, held_out, margins).sum()), float(held_out.weight.sum())


def _used(batch: Batch, layout: Layout) -> Array:
    """The feature indices that the rows have, and those of the flags and the curves."""
    used = np.zeros(layout.size + 1, bool)
    for indices in (batch.levels, batch.sparse.indices, layout.flags):
        used[indices] = True
    for start, size, _ in layout.grids:
        used[start : start + size] = True
    return np.flatnonzero(used[:-1])


def renumbered(batch: Batch, layout: Layout) -> tuple[Batch, Array, Array]:
    """Return the rows with only the features that they use, those features' indices, and each index's new number."""
    used, numbers = _used(batch, layout), np.full(layout.size + 1, -1, np.int32)
    numbers[used] = np.arange(len(used))
    sparse = batch.sparse._replace(indices=numbers[batch.sparse.indices])
    return batch._replace(levels=numbers[batch.levels], flags=numbers[batch.flags], sparse=sparse), used, numbers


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
