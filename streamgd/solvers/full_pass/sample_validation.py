"""The prior of blocks whose features overlap, such as words, chosen by cross-validation on a sample.

Without a matrix, empirical Bayes takes each feature apart from the others. That serves levels, but it shrinks words ten
to a hundred times too hard. A variance hardly depends on the number of rows, so a sample will do. `solver.py` calls
this after the scan, and `fold_fits.py` does the search.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.fold_fits import FOLDS, FoldFits, row_curvatures, with_penalties
from streamgd.solvers.full_pass.lbfgs import LBFGS, MOST_IN_A_SPECTRUM
from streamgd.solvers.full_pass.method import FitProgress, StepMethod
from streamgd.solvers.full_pass.used_features import UsedFeatures
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Reason, Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import ROWS
from streamgd.solvers.weights import row_losses

_LEAST_ROWS = 10  # two for each fold
_ROWS_FOR_ONE_FIT = 2500  # With fewer, one held-out fold is too small to decide, so more are fitted.
_OUTNUMBERED = 10  # Earlier or new rows that are so many times fewer than the others have no say.
_DEFAULT_PRECISION = 0.1  # of a row's curvature, where nothing can be held out. A lone row is fitted most of the way.
_MOST_ENTRIES = 2_500_000  # in all fits together, which bounds the time of the search
_CHEAP_OUTPUTS = 10  # With more, an entry counts for more.


class Validated(NamedTuple):
    """A fit with the variances that were due."""

    fit: Fit
    coefficients: Array | None = None
    """The sample's fit under those variances, if one was made. It is a good start."""


def validate_variances(fit: Fit, job: JobView) -> Validated:
    """Choose the variances of the fit's overlapping blocks, if it has any. A warm start mostly keeps those it has."""
    layout = job.layout
    names = _overlapping_blocks(fit, layout)
    earlier_rows = fit.earlier.totals[ROWS] if fit.earlier else 0
    known = all(fit.shrinkage.reasons.get(name) == Reason.VALIDATED for name in names)
    if not names or (known and _OUTNUMBERED * earlier_rows > fit.statistics.rows):
        return Validated(fit)
    sample = job.sample()
    if not sample.spread:
        return Validated(fit)
    entries = max(1, len(sample.rows.sparse.indices)) * max(1, fit.objective.loss.outputs / _CHEAP_OUTPUTS)
    affordable_fits = _MOST_ENTRIES / entries
    rows, folds = _draw_folds(sample.rows, min(1, affordable_fits), job.request.seed)
    if _OUTNUMBERED * rows.rows <= min(earlier_rows, _ROWS_FOR_ONE_FIT):
        return Validated(fit)

    used = UsedFeatures.of(rows, layout)
    rows, small_layout = used.renumber_rows(rows), used.renumber_layout(layout)
    start = _start_fit(rows, small_layout, fit)
    if rows.rows < _LEAST_ROWS or not folds.any():
        start.add_rows(rows, small_layout)
        return Validated(with_penalties(fit, names, _DEFAULT_PRECISION * row_curvatures(start, names, small_layout)))
    count = int(np.clip(min(_ROWS_FOR_ONE_FIT / rows.rows, affordable_fits), 1, folds.max() + 1))
    search = _run_search(replace(FoldFits.start(names, start, count), rough=True), rows, folds, small_layout)
    coefficients = np.zeros((layout.width + layout.size, fit.objective.loss.outputs))
    coefficients[np.append(np.arange(layout.width), layout.width + used.indices)] = search.coefficients
    return Validated(with_penalties(fit, names, search.path.interpolated_best), coefficients)


def _overlapping_blocks(fit: Fit, layout: Layout) -> tuple[str, ...]:
    """Return the names of the blocks whose variances need held-out rows."""
    if not fit.objective.estimates_prior or fit.method.is_textbook:
        return ()
    if not (layout.bags or layout.width > MOST_IN_A_SPECTRUM):  # which saves building the prior
        return ()
    prior = fit.prior(layout)
    return tuple(block.name for block in prior.blocks if _overlaps(block, prior, fit.method))


def _overlaps(block: PriorBlock, prior: Prior, method: StepMethod) -> bool:
    """Return whether a block is text, or has features that share rows and whose Hessian no pass will sum."""
    statistics, layout = prior.statistics, prior.layout
    if block.kind is BlockKind.WORDS:
        return True
    if method.is_newton:
        return False
    if block.kind is BlockKind.ENTRIES:  # with one entry in a row, they are levels
        return block.is_large and statistics.counts[block.features - layout.width].sum() > 1.01 * statistics.weight
    too_many_numbers = layout.width > max(MOST_IN_A_SPECTRUM, statistics.rows / 2)
    return block.kind is BlockKind.NUMBERS and too_many_numbers and not prior.objective.l1


def _draw_folds(rows: Batch, share: float, seed: int) -> tuple[Batch, Array]:
    """Return about this share of the rows that have weight, and a fold for each.

    A cluster of the first column stays in one fold. Without clusters, the folds are stratified by the target.
    """
    rng = np.random.default_rng(seed)
    draws = rng.random(rows.rows) / share
    order = np.lexsort((draws, rows.target))
    drawn = (draws < 1) & (rows.weight > 0)
    rows = rows.take(order[drawn[order]])
    if len(rows.group):
        clusters, cluster_of_row = np.unique(rows.clusters[:, 0], return_inverse=True)
        return rows, rng.permutation(len(clusters))[cluster_of_row] % FOLDS
    strata = np.tile(np.arange(FOLDS), (math.ceil(rows.rows / FOLDS), 1))
    return rows, rng.permuted(strata, axis=1).ravel()[: rows.rows]


def _start_fit(rows: Batch, layout: Layout, whole: Fit) -> Fit:
    """Return a new L-BFGS fit to the sample, at the dense coefficients of the fit to the `whole` data."""
    statistics = Statistics.empty(whole.statistics.origin)
    statistics.add_batch(rows, statistics.measure(rows), layout.size, whole.objective.loss.labels)
    statistics.divisor = whole.statistics.divisor
    fit = replace(
        whole,
        method=LBFGS(),
        statistics=statistics,
        shrinkage=Shrinkage(mundlak=Mundlak.empty()),
        progress=FitProgress(),
        best=None,
        earlier=None,
        approximate=True,  # so that no block is compared with its classical fit
        class_offsets=np.zeros(0),
    )
    return fit.with_start(np.pad(whole.coefficients[: layout.width], ((0, layout.size), (0, 0))))


def _run_search(search: FoldFits, rows: Batch, folds: Array, layout: Layout) -> FoldFits:
    """Give the search passes over these rows until it is over, and return it."""
    splits = [(rows.take(folds != k), rows.take(folds == k)) for k in range(len(search.fits))]
    while not search.over:
        scores = []
        for fit, (training, held_out) in zip(search.fits, splits, strict=True):
            fit.add_rows(training, layout)
            scores.append([_summed_loss(fit, held_out, layout), float(held_out.weight.sum())])
        search = search.after_pass(np.array(scores), layout)
    return search


def _summed_loss(fit: Fit, rows: Batch, layout: Layout) -> float:
    """Return the summed loss of these rows, all of whose levels have an index, under the fit's coefficients."""
    no_unseen_levels = fit.coefficients[:0]
    margins = fit.basis.weights(fit.coefficients, fit.statistics, no_unseen_levels, layout).margins(rows)
    return float(row_losses(fit.objective.loss, rows, margins).sum())
