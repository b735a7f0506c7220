"""Cross-validation without a matrix: a fit for each fold, side by side, at ever weaker penalties.

A penalty is `--l1`, `--l2`, or the prior precision of a block. The rows may come from passes over the data
(`tuning/`), or from a sample in memory (`validation.py`).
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
from streamgd.solvers.full_pass.preconditioning import entry_curvature
from streamgd.solvers.prior.empirical_bayes import estimated
from streamgd.solvers.prior.prior import Reason

FOLDS = 5
_STRONGEST = 100.0  # times the curvature that a penalty is up against
_MOST_PENALTIES = 18
_MOST_PASSES = 15  # at one penalty
_SETTLED = 2e-4  # of the objective: what two passes at one penalty must gain
_ROUGH = 5e-3  # of the objective or the held-out loss
_PAST = 5.0  # times weaker than the best penalty
_FLAT = 1e-3  # of what the path has gained so far


@dataclass(frozen=True)
class FoldFits:
    fits: list[Fit]
    """Fit k learns from all folds but k."""
    path: PenaltyPath
    coefficients: Array
    """The mean of the fits at the best penalty so far."""
    objectives: list[float] = field(default_factory=list)
    """The fits' mean objective after each pass at this penalty."""
    rough: bool = False
    """Only the best penalty is wanted, to within a factor of two, and not the path."""
    over: bool = False

    @classmethod
    def start(cls, names: tuple[str, ...], fit: Fit, count: int) -> Self:
        endless = Limits(epochs=2 * _MOST_PENALTIES * _MOST_PASSES, tol=0.0)
        fits = [replace(fit, limits=endless, running=fit.sums.blank()) for _ in range(count)]
        return cls(fits, PenaltyPath.empty(names, np.zeros(0)), fit.coefficients)

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless restored trials suit these features."""
        self.path.check()
        for fit in self.fits:
            fit.check(layout)
            require(fit.sums.coefficients.shape == fit.coefficients.shape == self.coefficients.shape)
        require(len(self.coefficients) == layout.width + layout.size)

    def after_pass(self, scores: Array, layout: Layout, last: bool = False) -> Self:
        """Return the trials after a pass, given the summed loss and weight of each fit's own fold before it."""
        fits, path, names, used = self.fits, self.path, self.path.names, scores[:, 1] > 0
        if not len(path.weights):
            path, strongest = PenaltyPath.empty(names, scores[used, 1]), _strongest(fits[0], names, layout)
            fits = [penalised(fit, names, strongest) for fit in fits]
        fits = [_going(loop.after_pass(fit, layout)) for fit in fits]
        objectives = [*self.objectives, float(np.mean([_objective(fit, layout) / fit.accepted.weight for fit in fits]))]
        if self.rough:
            settled = all(0 < fit.progress.decrease <= _ROUGH * _objective(fit, layout) for fit in fits)
        else:
            settled = len(objectives) > 2 and objectives[-3] - objectives[-1] <= _SETTLED * objectives[-1]
        if not (last or (settled and len(objectives) > 1) or len(objectives) == _MOST_PASSES):
            return replace(self, fits=fits, path=path, objectives=objectives)

        penalties = _penalties(fits[0], names)
        path, coefficients = path.extended(penalties, scores[used, 0]), self.coefficients
        if path.best == len(path.penalties) - 1:
            coefficients = np.mean([fit.coefficients for fit in fits], axis=0)
        if not (over := last or _is_over(path) or (self.rough and _has_levelled_off(path.means))):
            step = 10 if self.rough and len(path.means) <= 2 else _step(names)  # the strongest are far from the best
            fits = [_moved(penalised(fit, names, penalties / step), layout) for fit in fits]
        return replace(self, fits=fits, path=path, coefficients=coefficients, objectives=[], over=over)


def penalised(fit: Fit, names: tuple[str, ...], penalties: Array) -> Fit:
    """Return the fit with these penalties."""
    given, shrinkage = dict(zip(names, penalties.tolist(), strict=True)), fit.shrinkage
    if names[0] in ("l1", "l2"):
        return replace(fit, objective=fit.objective.with_penalties(given))
    variances = shrinkage.variances | {name: np.array([1 / precision]) for name, precision in given.items()}
    reasons = shrinkage.reasons | dict.fromkeys(names, Reason.VALIDATED)
    return replace(fit, shrinkage=replace(shrinkage, reasons=reasons, variances=variances))


def _penalties(fit: Fit, names: tuple[str, ...]) -> Array:
    variances = fit.shrinkage.variances
    return np.array([getattr(fit.objective, n) if n in ("l1", "l2") else 1 / variances[n][0] for n in names])


def _step(names: tuple[str, ...]) -> float:
    return float(10 ** (1 / 4 if names[0] == "l1" else 1 / 2))


def row_curvatures(fit: Fit, names: tuple[str, ...], layout: Layout) -> Array:
    """Return for each of these blocks the curvature of a usual row's entries, in the pass that has just been summed."""
    prior = fit.prior(layout)
    found = {block.name: entry_curvature(block, fit.sums, prior) for block in prior.blocks if block.name in names}
    return np.array([found.get(name) or 1.0 for name in names])


def _suggested(fit: Fit, names: tuple[str, ...], start: Array, layout: Layout) -> Array:
    """Return the precisions of empirical Bayes. For features that overlap, only their ratios are of use."""
    prior = penalised(fit, names, start).prior(layout).but(reasons={})
    found = estimated(prior, fit.sums, partial(fit.method.posterior, fit.sums), rounds=4)
    return np.array([1 / found.shrinkage.variances[name][0] for name in names])


def _strongest(fit: Fit, names: tuple[str, ...], layout: Layout) -> Array:
    """Return penalties that leave little but the intercept, from the first pass. Beside l1, l2 is tied to it."""
    if names[0] not in ("l1", "l2"):
        curvatures = row_curvatures(fit, names, layout)
        relative = _suggested(fit, names, curvatures, layout) if len(names) > 1 else curvatures
        return np.asarray(_STRONGEST * relative / (relative / curvatures).min())
    sums, prior = fit.sums, fit.prior(layout)
    gradient = np.abs(prior.frame.gradient_to_standard(sums.gradient)[1:]).max(initial=0) / sums.weight
    curvature = prior.diagonal(sums)[1:].max(initial=0) / sums.weight or 1.0
    strongest = {"l1": gradient / _step(names) or 1.0, "l2": curvature * (1 if "l1" in names else _STRONGEST)}
    return np.array([strongest[name] for name in names])


def _moved(fit: Fit, layout: Layout) -> Fit:
    """Return the fit after its first step under a new penalty, from the sums that it has."""
    assert fit.best
    progress, shrinkage = FitProgress(first_loss=fit.progress.first_loss), replace(fit.shrinkage, changes=0)
    return _going(loop.after_sums(replace(fit, best=None, progress=progress, shrinkage=shrinkage), fit.best, layout))


def _going(fit: Fit) -> Fit:
    """Return a fit that takes further passes, even if only rounding is left of its steps."""
    return fit.but(done=False, converged=False, separated=False).trying(fit.coefficients) if fit.progress.done else fit


def _objective(fit: Fit, layout: Layout) -> float:
    return objective_at(fit.accepted, fit.prior(layout))


def _has_levelled_off(losses: Array) -> bool:
    """Whether the last penalty gained little, and less than the one before."""
    gains = -np.diff(losses)
    return len(gains) > 0 and bool(
        gains[-1] <= 0 or (len(gains) > 1 and gains[-1] < min(gains[-2], _ROUGH * losses[-1]))
    )


def _is_over(path: PenaltyPath) -> bool:
    """Whether the least held-out loss is well behind, or the loss has all but stopped falling."""
    means = path.means
    flat = len(means) > 3 and 0 <= means[-3] - means[-1] < _FLAT * (means[0] - means[-1])
    past = path.penalties[path.best, 0] > _PAST * path.penalties[-1, 0]
    return flat or past or path.has_turned or len(means) == _MOST_PENALTIES
