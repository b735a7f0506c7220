"""Cross-validation without a matrix: a fit for each fold, side by side, at ever weaker penalties.

A penalty is `--l1`, `--l2`, or the prior precision of a block. Each fit starts from its result at the penalty before.
The rows may come from passes over the data (`tuning/refit_search.py`), or from a sample (`sample_validation.py`).
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.objective.objective import Limits
from streamgd.solvers.full_pass import loop
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method import FitProgress, objective_at
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.full_pass.preconditioning import row_curvature
from streamgd.solvers.prior.empirical_bayes import estimate_variances
from streamgd.solvers.prior.shrinkage import Reason

FOLDS = 5
"""The number of folds. Each costs a fit, so they are fewer than where one matrix serves all penalties."""
_STRONGEST = 100.0  # times the curvature that a penalty is up against, which leaves 1% of a coefficient
_MOST_PENALTIES = 18  # cover about nine decades of a ridge, or four of the lasso
_MOST_PASSES = 15  # at one penalty. The fits go on converging at the next.
_SETTLED = 2e-4  # of the objective. Fits that gain less in two passes are good enough to be scored.
_ROUGHLY_SETTLED = 5e-3  # of the objective or the held-out loss, in a rough search
_WELL_PAST = 5.0  # times weaker than the best penalty. The held-out loss hardly ever falls again from there.
_FLAT = 1e-3  # of what the path has gained so far. If two penalties gain less, further ones would not matter.


@dataclass(frozen=True)
class FoldFits:
    """A search along one path of penalties. The caller adds rows to the sums of `fits`, and scores them."""

    fits: list[Fit]
    """Fit k learns from all folds but k. There may be fewer fits than folds."""
    path: PenaltyPath
    coefficients: Array
    """The mean of the fits at the best penalty so far."""
    objectives: list[float] = field(default_factory=list)
    """The fits' mean objective after each pass at the current penalty."""
    rough: bool = False
    """Whether only the best penalty is wanted, to within a factor of two, and not the path."""
    over: bool = False

    @classmethod
    def start(cls, names: tuple[str, ...], fit: Fit, count: int) -> Self:
        """Return a search for the named penalties, with `count` copies of a fit that has had no pass."""
        endless = Limits(epochs=2 * _MOST_PENALTIES * _MOST_PASSES, tol=0.0)
        # Held-out losses can be compared only under one and the same parameter.
        fit = replace(fit, objective=replace(fit.objective, loss=replace(fit.objective.loss, estimated=False)))
        fits = [replace(fit, limits=endless, running=fit.sums.blank()) for _ in range(count)]
        return cls(fits, PenaltyPath.empty(names, np.zeros(0)), fit.coefficients)

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless a restored search suits these features."""
        self.path.check()
        for fit in self.fits:
            fit.check(layout)
            require(fit.sums.coefficients.shape == fit.coefficients.shape == self.coefficients.shape)
        require(len(self.coefficients) == layout.width + layout.size)

    def after_pass(self, scores: Array, layout: Layout, last: bool = False) -> Self:
        """Return the search after each fit has taken a step. Once they have settled, it moves to the next penalty.

        `scores` has a row for each fit, with the summed loss and the weight of its held-out fold before this step.
        With `last`, no pass is left, so the search ends.
        """
        fits, path = self.fits, self.path
        losses, weights = scores[scores[:, 1] > 0].T.copy()
        if not len(path.weights):  # the first pass shows where the path starts
            path, strongest = PenaltyPath.empty(path.names, weights), _strongest_penalties(fits[0], path.names, layout)
            fits = [with_penalties(fit, path.names, strongest) for fit in fits]
        fits = [_reopen(loop.after_pass(fit, layout)) for fit in fits]
        objective = float(np.mean([_objective(fit, layout) / fit.accepted.weight for fit in fits]))
        search = replace(self, fits=fits, path=path, objectives=[*self.objectives, objective])
        if last or search._has_settled(layout):
            return search._next_penalty(losses, layout, last)
        return search

    def _has_settled(self, layout: Layout) -> bool:
        """Return whether the fits have had enough passes at the current penalty."""
        objectives, passes = self.objectives, len(self.objectives)
        if passes == _MOST_PASSES:
            return True
        if self.rough:
            return passes > 1 and all(
                0 < fit.progress.decrease <= _ROUGHLY_SETTLED * _objective(fit, layout) for fit in self.fits
            )
        return passes > 2 and objectives[-3] - objectives[-1] <= _SETTLED * objectives[-1]

    def _next_penalty(self, losses: Array, layout: Layout, last: bool) -> Self:
        """Return the search with these held-out losses on its path, and unless that ends it, at a weaker penalty."""
        fits, names, coefficients = self.fits, self.path.names, self.coefficients
        penalties = _penalties_of(fits[0], names)
        path = self.path.with_candidates(penalties, losses)
        if path.best == len(path.penalties) - 1:
            coefficients = np.mean([fit.coefficients for fit in fits], axis=0)
        over = last or _is_complete(path) or (self.rough and _has_levelled_off(path.mean_losses))
        if not over:
            ratio = 10 if self.rough and len(path.penalties) <= 2 else _ratio(names)  # the strongest are far from best
            fits = [_restart(with_penalties(fit, names, penalties / ratio), layout) for fit in fits]
        return replace(self, fits=fits, path=path, coefficients=coefficients, objectives=[], over=over)


def _are_blocks(names: tuple[str, ...]) -> bool:
    """Return whether the penalties of these names are the precisions of blocks, and not `--l1` or `--l2`."""
    return names[0] not in ("l1", "l2")


def with_penalties(fit: Fit, names: tuple[str, ...], penalties: Array) -> Fit:
    """Return the fit with these values of the named penalties."""
    given, shrinkage = dict(zip(names, penalties.tolist(), strict=True)), fit.shrinkage
    if not _are_blocks(names):
        return replace(fit, objective=fit.objective.with_penalties(given))
    variances = shrinkage.variances | {name: np.array([1 / precision]) for name, precision in given.items()}
    reasons = shrinkage.reasons | dict.fromkeys(names, Reason.VALIDATED)
    return replace(fit, shrinkage=replace(shrinkage, reasons=reasons, variances=variances))


def _penalties_of(fit: Fit, names: tuple[str, ...]) -> Array:
    """Return the values that the named penalties have in a fit."""
    if _are_blocks(names):
        return np.array([1 / fit.shrinkage.variances[name][0] for name in names])
    return np.array([getattr(fit.objective, name) for name in names])


def _ratio(names: tuple[str, ...]) -> float:
    """Return the ratio between one penalty and the next: four to a decade for the lasso, and otherwise two."""
    return float(10 ** (1 / 4 if names[0] == "l1" else 1 / 2))


def row_curvatures(fit: Fit, names: tuple[str, ...], layout: Layout) -> Array:
    """Return for each of these blocks the curvature of a usual row's entries, in the pass that has just been summed."""
    prior = fit.prior(layout)
    found = {block.name: row_curvature(block, fit.sums, prior) for block in prior.blocks if block.name in names}
    return np.array([found.get(name) or 1.0 for name in names])


def _strongest_penalties(fit: Fit, names: tuple[str, ...], layout: Layout) -> Array:
    """Return penalties that leave little but the intercept, from the sums of the first pass.

    All penalties fall along the path in step, so this also fixes their ratios.
    """
    if _are_blocks(names):
        curvatures = row_curvatures(fit, names, layout)
        relative = _empirical_precisions(fit, names, curvatures, layout) if len(names) > 1 else curvatures
        return np.asarray(_STRONGEST * relative / (relative / curvatures).min())
    sums, prior = fit.sums, fit.prior(layout)
    # An l1 above the largest gradient leaves every coefficient at 0.
    gradient = np.abs(prior.frame.gradient_to_standard(sums.gradient)[1:]).max(initial=0) / sums.weight
    curvature = (prior.loss_diagonal(sums)[1:].max(initial=0) / sums.weight) or 1.0
    strongest = {"l1": (gradient / _ratio(names)) or 1.0, "l2": curvature if "l1" in names else curvature * _STRONGEST}
    return np.array([strongest[name] for name in names])


def _empirical_precisions(fit: Fit, names: tuple[str, ...], start: Array, layout: Layout) -> Array:
    """Return the blocks' precisions by empirical Bayes. For features that overlap, only their ratios are of use."""
    prior = with_penalties(fit, names, start).prior(layout).with_shrinkage(reasons={})
    prior = estimate_variances(prior, fit.sums, partial(fit.method.posterior, fit.sums), rounds=4)
    return np.array([1 / prior.shrinkage.variances[name][0] for name in names])


def _restart(fit: Fit, layout: Layout) -> Fit:
    """Return a fit whose penalty has changed after its first step under that, which needs only the sums that it has."""
    progress, shrinkage = FitProgress(first_loss=fit.progress.first_loss), replace(fit.shrinkage, changes=0)
    fresh = replace(fit, best=None, progress=progress, shrinkage=shrinkage)
    return _reopen(loop.after_sums(fresh, fit.accepted, layout))


def _reopen(fit: Fit) -> Fit:
    """Return the fit ready for a further pass, even if it is done because only rounding is left of its steps."""
    if not fit.progress.done:
        return fit
    return fit.with_progress(done=False, converged=False, separated=False).with_trial(fit.coefficients)


def _objective(fit: Fit, layout: Layout) -> float:
    """Return the summed loss plus the penalty at the fit's last accepted point."""
    return objective_at(fit.accepted, fit.prior(layout))


def _has_levelled_off(losses: Array) -> bool:
    """Return whether the last penalty has gained nothing, or both little and less than the one before."""
    gains = -np.diff(losses)
    if len(gains) > 0 and gains[-1] <= 0:
        return True
    return len(gains) > 1 and bool(gains[-1] < min(gains[-2], _ROUGHLY_SETTLED * losses[-1]))


def _is_complete(path: PenaltyPath) -> bool:
    """Return whether the least held-out loss is well behind, or the loss has all but stopped falling."""
    means = path.mean_losses
    flat = len(means) > 3 and 0 <= means[-3] - means[-1] < _FLAT * (means[0] - means[-1])
    well_past = path.penalties[path.best, 0] > _WELL_PAST * path.penalties[-1, 0]
    return bool(flat or well_past or path.ends_in_overfitting or len(means) == _MOST_PENALTIES)
