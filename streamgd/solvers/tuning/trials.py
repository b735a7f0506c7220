"""The search for a model too wide for a matrix: a fit for each fold, side by side, at ever weaker penalties."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamgd.accumulator import Accumulator
from streamgd.arrays import Array, require
from streamgd.batch import Layout
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers import state
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.passes import Summing
from streamgd.solvers.solver import Job, State
from streamgd.solvers.tuning.passes import ByFold, Losses
from streamgd.solvers.tuning.path import PenaltyPath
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

    fits: list[FullPass]
    """Fit k learns from all folds but k."""
    path: PenaltyPath
    scores: Array
    """For each fit, the loss and weight of its fold."""
    objectives: list[float]
    """The fits' mean objective after each pass at this penalty."""

    @classmethod
    def start(cls, names: tuple[str, ...], method: FullPass) -> Self:
        count = _FOLDS if method.statistics.rows < _ENOUGH_ROWS else 1
        endless = unending(Limits(epochs=_MOST_PENALTIES * (_MOST_PASSES + 1)))
        fits = [replace(method, limits=endless, running=method.running.copy()) for _ in range(count)]
        return cls(fits, PenaltyPath.empty(names, np.zeros(0)), np.zeros((count, 2)), [])

    def next_pass(self, method: FullPass, layout: Layout) -> ByFold:
        parts: list[tuple[list[int], Accumulator]] = []
        for k, fit in enumerate(self.fits):
            others = [fold for fold in range(_FOLDS) if fold != k]
            parts.append((others, Summing(fit.running, fit.question(), method.passes + 1)))
            parts.append(([k], Losses(fit.objective.loss, fit.basis, fit.coefficients[:, None], self.scores[k])))
        return ByFold(_FOLDS, parts)

    def after_pass(self, method: FullPass, job: Job) -> Found:
        layout, path, fits = job.layout, self.path, self.fits
        used = with_rows(self.scores[:, 1] * [fit.running.weight > 0 for fit in fits], 1)
        with_rows(np.array([fit.running.weight for fit in fits]), len(fits))
        if not method.passes:
            path = PenaltyPath.empty(path.names, self.scores[used, 1])
            fits = [replace(fit, objective=_strongest(fits[0], path.names, layout)) for fit in fits]
        fits = [fit.after_pass(layout) for fit in fits]
        objectives = [*self.objectives, float(np.mean([f.penalty(layout).total(f.best) for f in fits if f.best]))]
        gained = objectives[-3] - objectives[-1] if len(objectives) > 2 else np.inf
        method = replace(method, passes=method.passes + 1, first_loss=fits[0].first_loss)
        last = method.passes + 1 >= (method.limits.epochs or np.inf)
        if last or gained <= _SETTLED * objectives[-1] or len(objectives) == _MOST_PASSES:
            objective, objectives = fits[0].objective, []
            path = path.extended([getattr(objective, name) for name in path.names], self.scores[used, 0])
            if path.best == len(path.penalties) - 1:
                method = replace(method, objective=objective, strengths=fits[0].strengths)
                method.start_at(np.mean([fit.coefficients for fit in fits], axis=0))
            if last or _is_over(path):
                return Found(_released(method), None, path)
            weaker = {name: getattr(objective, name) / _STEPS[path.names[0]] for name in path.names}
            fits = [_moved(fit, objective.penalised(weaker), layout) for fit in fits]
        search = Trials(fits, path, np.zeros_like(self.scores), objectives)
        return Found(method, search, path if len(path.penalties) else None)

    def state(self, method: FullPass) -> State:
        fits = [state.state(fit) for fit in self.fits]
        return {"fits": fits, "path": self.path.state(), "scores": self.scores, "objectives": self.objectives}

    @classmethod
    def restore(cls, stored: State, method: FullPass, layout: Layout) -> Self:
        fits, scores = [state.restore(fit) for fit in stored["fits"]], np.array(stored["scores"], float)
        for fit in fits:
            fit.check(layout)
            require(len(fit.running.coefficients) == len(fit.coefficients) == layout.width + layout.size)
        require(scores.shape == (len(fits), 2))
        return cls(fits, PenaltyPath.restore(stored["path"]), scores, [*map(float, stored["objectives"])])


def _strongest(fit: FullPass, names: tuple[str, ...], layout: Layout) -> Objective:
    """From the first pass, a penalty that leaves little but the intercept. With both, l2 is tied to l1."""
    sums, penalty = fit.running, fit.penalty(layout)
    gradient = np.abs(penalty.frame.gradient_to_standard(sums.gradient)[1:]) / sums.weight
    curvature = float(penalty.diagonal(sums)[1:].max(initial=0)) / sums.weight or 1.0
    strongest = {
        "l1": float(gradient.max(initial=0)) / _STEPS["l1"] or 1.0,
        "l2": curvature * (1 if "l1" in names else 100),
    }
    return fit.objective.penalised({name: strongest[name] for name in names})


def _moved(fit: FullPass, objective: Objective, layout: Layout) -> FullPass:
    """A fit's next step towards a new objective, from the sums that it has."""
    assert fit.best
    moved = replace(fit, objective=objective, best=None, converged=False, done=False, reshrinks=0)
    trial, _ = moved.propose(fit.best, moved.penalty(layout))
    moved.running = fit.best.empty(trial, moved.span(len(trial)))
    return moved


def _is_over(path: PenaltyPath) -> bool:
    """The held-out loss has been passed twice, or has all but stopped falling."""
    means = path.means
    flat = len(means) > 3 and 0 <= means[-3] - means[-1] < _FLAT * (means[0] - means[-1])
    return flat or path.has_turned or len(means) - path.best > 3 or len(means) == _MOST_PENALTIES


def _released(method: FullPass) -> FullPass:
    """The passes of the search do not use up those of the fit, unless the user has set a limit."""
    epochs = method.limits.epochs or method.passes + method.most_passes
    return replace(method, limits=replace(method.limits, epochs=epochs), done=method.passes >= epochs)
