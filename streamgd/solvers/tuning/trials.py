"""The search for a model too wide for a matrix: a fit for each fold, side by side, at ever weaker penalties."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamgd.accumulator import Accumulator
from streamgd.arrays import Array, require
from streamgd.batch import Layout
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.batch.fit import Fit
from streamgd.solvers.batch.method import objective_at
from streamgd.solvers.prior.path import PenaltyPath
from streamgd.solvers.solver import Job
from streamgd.solvers.sums.passes import Summing
from streamgd.solvers.tuning.passes import ByFold, Losses
from streamgd.solvers.tuning.search import Found, Search, unending, with_rows

_FOLDS = 5
_ENOUGH_ROWS = 20_000  # from here, one fold tells the penalties apart
_STEPS = {"l1": 10 ** (1 / 4), "l2": 10 ** (1 / 2)}
_MOST_PENALTIES = 18
_MOST_PASSES = 15  # at one penalty
_SETTLED = 2e-4  # of the objective: what two passes must gain
_FLAT = 1e-3  # of what the path has gained so far


@dataclass
class Trials(Search):
    name = "trials"

    fits: list[Fit]
    """Fit k learns from all folds but k."""
    path: PenaltyPath
    scores: Array
    """For each fit, the loss and weight of its fold."""
    objectives: list[float]
    """The fits' mean objective after each pass at this penalty."""

    @classmethod
    def start(cls, names: tuple[str, ...], whole: Fit) -> Self:
        count = _FOLDS if whole.statistics.rows < _ENOUGH_ROWS else 1
        endless = unending(Limits(epochs=_MOST_PENALTIES * (_MOST_PASSES + 1)))
        fits = [replace(whole, limits=endless, running=whole.sums.copy()) for _ in range(count)]
        return cls(fits, PenaltyPath.empty(names, np.zeros(0)), np.zeros((count, 2)), [])

    def next_pass(self, whole: Fit, layout: Layout) -> ByFold:
        parts: list[tuple[list[int], Accumulator]] = []
        for k, fit in enumerate(self.fits):
            others = [fold for fold in range(_FOLDS) if fold != k]
            parts.append((others, Summing(fit.sums, fit.question(layout), whole.progress.passes + 1)))
            parts.append(([k], Losses(fit.objective.loss, fit.basis, fit.coefficients[:, None], self.scores[k])))
        return ByFold(_FOLDS, parts)

    def after_pass(self, whole: Fit, job: Job) -> Found:
        layout, path, fits = job.layout, self.path, self.fits
        used = with_rows(self.scores[:, 1] * [fit.sums.weight > 0 for fit in fits], 1)
        with_rows(np.array([fit.sums.weight for fit in fits]), len(fits))
        if not whole.progress.passes:
            path = PenaltyPath.empty(path.names, self.scores[used, 1])
            fits = [replace(fit, objective=_strongest(fits[0], path.names, layout)) for fit in fits]
        fits = [_going(fit.after_pass(layout)) for fit in fits]
        objectives = [
            *self.objectives,
            float(np.mean([objective_at(f.best, f.prior(layout)) / f.best.weight for f in fits if f.best])),
        ]
        gained = objectives[-3] - objectives[-1] if len(objectives) > 2 else np.inf
        progress = replace(whole.progress, passes=whole.progress.passes + 1, first_loss=fits[0].progress.first_loss)
        whole = replace(whole, progress=progress)
        last = whole.progress.passes + 1 >= (whole.limits.epochs or np.inf)
        if last or gained <= _SETTLED * objectives[-1] or len(objectives) == _MOST_PASSES:
            objective, objectives = fits[0].objective, []
            path = path.extended([getattr(objective, name) for name in path.names], self.scores[used, 0])
            if path.best == len(path.penalties) - 1:
                whole = replace(whole, objective=objective, shrinkage=fits[0].shrinkage)
                whole = whole.starting_at(np.mean([fit.coefficients for fit in fits], axis=0))
            if last or _is_over(path):
                return Found(_released(whole), None, path)
            weaker = {name: getattr(objective, name) / _STEPS[path.names[0]] for name in path.names}
            fits = [_going(_moved(fit, objective.penalised(weaker), layout)) for fit in fits]
        search = Trials(fits, path, np.zeros_like(self.scores), objectives)
        return Found(whole, search, path if len(path.penalties) else None)

    def check(self, whole: Fit, layout: Layout) -> None:
        self.path.check()
        require(self.scores.shape == (len(self.fits), 2))
        for fit in self.fits:
            fit.check(layout)
            require(len(fit.sums.coefficients) == len(fit.coefficients) == layout.width + layout.size)


def _strongest(fit: Fit, names: tuple[str, ...], layout: Layout) -> Objective:
    """From the first pass, a penalty that leaves little but the intercept. With both, l2 is tied to l1."""
    sums, prior = fit.sums, fit.prior(layout)
    gradient = np.abs(prior.frame.gradient_to_standard(sums.gradient)[1:]) / sums.weight
    curvature = float(prior.diagonal(sums)[1:].max(initial=0)) / sums.weight or 1.0
    strongest = {
        "l1": float(gradient.max(initial=0)) / _STEPS["l1"] or 1.0,
        "l2": curvature * (1 if "l1" in names else 100),
    }
    return fit.objective.penalised({name: strongest[name] for name in names})


def _moved(fit: Fit, objective: Objective, layout: Layout) -> Fit:
    """A fit's next step towards a new objective, from the sums that it has."""
    assert fit.best
    return replace(fit.restarted(fit.method), objective=objective).after_sums(fit.best, layout)


def _going(fit: Fit) -> Fit:
    """Return a fit that takes further passes, even if only rounding is left of its steps."""
    if not fit.progress.done:
        return fit
    return replace(fit, progress=replace(fit.progress, done=False, converged=False)).trying(fit.coefficients)


def _is_over(path: PenaltyPath) -> bool:
    """The held-out loss has been passed twice, or has all but stopped falling."""
    means = path.means
    flat = len(means) > 3 and 0 <= means[-3] - means[-1] < _FLAT * (means[0] - means[-1])
    return flat or path.has_turned or len(means) - path.best > 3 or len(means) == _MOST_PENALTIES


def _released(whole: Fit) -> Fit:
    """The passes of the search do not use up those of the fit, unless the user has set a limit."""
    epochs = whole.limits.epochs or whole.progress.passes + whole.method.most_passes
    whole = replace(whole, limits=replace(whole.limits, epochs=epochs))
    return whole.finished() if whole.progress.passes >= epochs else whole
