"""The search for a model that has a matrix: each pass sums one for each fold.

Least squares is then done. For other losses the quadratics hold only near the fit that they were summed at, so the
next pass finds the candidates' true held-out losses, and this is repeated at the best until that stays where it is.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgd.accumulator import Accumulator
from streamgd.arrays import Array, require
from streamgd.batch import Layout
from streamgd.solvers import state
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.passes import Summing
from streamgd.solvers.quadratic import Quadratic
from streamgd.solvers.solver import Job, State
from streamgd.solvers.tuning.passes import ByFold, Losses
from streamgd.solvers.tuning.path import PenaltyPath
from streamgd.solvers.tuning.quadratics import Candidates, Fold, Quadratics
from streamgd.solvers.tuning.search import Found, Search, unending, with_rows
from streamgd.solvers.validation import validate

_NEAR = 0.02  # of the objective. A fit with no more to gain gives quadratics that can be trusted.
_SAME = 2e-3  # of the held-out loss
_MOST_ROUNDS = 4
_ROWS_FOR_EACH = 20  # coefficient
_FARTHEST = 10.0  # times weaker than the penalty of the fit, in the first round


@dataclass
class Matrices(Search):
    name = "matrices"

    names: tuple[str, ...]
    folds: list[Quadratic]
    others: list[Quadratic] = field(default_factory=list)
    """Where rows are few: for each fold the sums of all others, at the fit to those."""
    candidates: Candidates | None = None
    """What this pass scores."""
    scores: Array = field(default_factory=lambda: np.zeros((0, 0)))
    rounds: int = 0
    """How many passes have scored."""

    @classmethod
    def start(cls, names: tuple[str, ...], method: FullPass, count: int) -> Self:
        return cls(names, [Quadratic.empty(method.running.coefficients, method.running.span) for _ in range(count)])

    def next_pass(self, method: FullPass, layout: Layout) -> ByFold:
        question = method.question()
        parts: list[tuple[list[int], Accumulator]]
        parts = [([k], Summing(fold, question, method.passes + 1)) for k, fold in enumerate(self.folds)]
        for k, quadratic in enumerate(self.others):
            others = [fold for fold in range(len(self.folds)) if fold != k]
            parts.append((others, Summing(quadratic, replace(method, running=quadratic).question(), method.passes + 1)))
        for k, points in enumerate(self.candidates.points if self.candidates else ()):
            parts.append(([k], Losses(method.objective.loss, method.basis, points, self.scores[k])))
        return ByFold(len(self.folds), parts)

    @property
    def weights(self) -> Array:
        return np.array([fold.weight for fold in self.folds])

    def together(self, method: FullPass) -> FullPass:
        """The method, as if it had summed all folds itself."""
        whole = self.folds[0].copy()
        for fold in self.folds[1:]:
            whole.add(fold)
        return replace(method, running=whole)

    def _quadratics(self, method: FullPass, layout: Layout) -> Quadratics:
        if layout.grids and not len(method.variances):  # or else each fold's curves would go through its rows
            method = replace(method)
            method.resmooth(method.running, method.penalty(layout))
        folds = [Fold(self.folds[k], self.others[k] if self.others else None) for k in with_rows(self.weights, 2)]
        return Quadratics(method, folds, self.names, layout)

    def solved(self, method: FullPass, layout: Layout) -> Found:
        """Least squares, given all folds `together`. Only a fit shows how far to shrink and smooth, so it repeats."""
        for _ in range(1 + method.penalty(layout).is_estimated):
            path = self._quadratics(method, layout).candidates().path
            solved = replace(method, objective=path.applied(method.objective)).after_pass(layout)
            method = replace(method, strengths=solved.strengths, variances=solved.variances)
        return Found(solved, None, path)

    def after_pass(self, method: FullPass, job: Job) -> Found:
        layout, limits = job.layout, job.request.limits
        method = self.together(method)
        if method.objective.loss.quadratic:
            method.validated = validate(method, job.sample, layout).strengths
            return self.solved(method, layout)
        method = read = replace(method, limits=unending(limits))
        accepted = not method.best or method.accepts(method.running, method.best, method.penalty(layout))
        path, settled = self._choice(method, layout)
        if path:  # earlier points are no measure for a new objective. After a step too far, it starts from the best
            start = method.best if method.best and not accepted else method.running
            method = replace(method, objective=path.applied(method.objective), best=None, running=start)
        stepped = replace(method, limits=limits if settled else method.limits).after_pass(layout)
        if settled or stepped.done:
            return Found(replace(stepped, limits=limits), None, path)
        new = replace(self.start(self.names, stepped, len(self.folds)), rounds=self.rounds + bool(self.candidates))
        near, apart = _is_near(stepped, layout), _can_overfit(method)
        if accepted and (near or apart):
            quadratics, used = self._quadratics(replace(stepped, running=read.running), layout), self.weights > 0
            if apart:
                new.others = [
                    Quadratic.empty(coefficients, len(coefficients))
                    for coefficients in _spread(quadratics.fits(), used)
                ]
            if near:
                found, points = quadratics.candidates()
                new.candidates = Candidates(found, _spread(points, used))
                new.scores = np.zeros((len(self.folds), 1 + len(found.penalties)))
        return Found(stepped, new, path)

    def _choice(self, method: FullPass, layout: Layout) -> tuple[PenaltyPath | None, bool]:
        """The path, if this pass has told of one, and whether its best is final."""
        if not self.candidates:
            return None if method.passes else self._quadratics(method, layout).candidates().path.cautious(), False
        path = replace(self.candidates.path, losses=self.scores[self.weights > 0, :-1].T)
        logs = np.log(path.penalties / [getattr(method.objective, name) for name in self.names])
        own = int(np.abs(logs).sum(axis=1).argmin())
        # One step falls short of a fit with a much weaker penalty, which then seems to overfit less than it does.
        trusted = (logs - logs[own]).min(axis=1) >= -np.log(_FARTHEST) / (1 + self.rounds) - 1e-9
        path, loss = replace(path, penalties=path.penalties[trusted], losses=path.losses[trusted]), path.means[own]
        falling = path.best == len(path.penalties) - 1 and not trusted.all()
        same = loss <= (1 + (_SAME / 20 if falling else _SAME)) * path.means[path.best]
        return path, bool(same) or self.rounds + 1 == _MOST_ROUNDS

    def state(self, method: FullPass) -> State:
        candidates = self.candidates and {"path": self.candidates.path.state(), "points": self.candidates.points}
        return {
            "folds": [state.packed(fold, method.coefficients) for fold in self.folds],
            "others": [state.packed(quadratic, method.coefficients) for quadratic in self.others],
            "candidates": candidates,
            "scores": self.scores,
            "rounds": self.rounds,
        }

    @classmethod
    def restore(cls, stored: State, method: FullPass, layout: Layout) -> Self:
        folds, others = (
            [state.unpacked(s, method.coefficients, layout.width) for s in stored[k]] for k in ("folds", "others")
        )
        require(
            *(
                quadratic.whole and quadratic.coefficients.shape == folds[0].coefficients.shape
                for quadratic in folds + others
            )
        )
        require(
            len(method.running.coefficients) <= len(folds[0].coefficients) <= layout.width + layout.size,
            len(others) in (0, len(folds)),
        )
        search = cls(
            tuple(stored["names"]), folds, others, None, np.array(stored["scores"], float), int(stored["rounds"])
        )
        if found := stored["candidates"]:
            path, points = PenaltyPath.restore(found["path"]), np.array(found["points"], float)
            (size, outputs), count = folds[0].coefficients.shape, len(path.penalties)
            require(points.shape == (len(folds), size, count, outputs), search.scores.shape == (len(folds), count + 1))
            search.candidates = Candidates(path, points)
        return search


def _spread(points: Array, used: Array) -> Array:
    """With zeros for the folds that have no rows."""
    spread = np.zeros((len(used), *points.shape[1:]))
    spread[used] = points
    return spread


def _can_overfit(method: FullPass) -> bool:
    """Then a fold leaves such a mark on the fit to all rows that one step cannot take it out again."""
    statistics = method.statistics
    others = 1 - statistics.classes.max() / statistics.weight if len(statistics.classes) else 0.5
    return bool(2 * others * statistics.rows < _ROWS_FOR_EACH * method.coefficients.size)


def _is_near(stepped: FullPass, layout: Layout) -> bool:
    assert stepped.best
    penalty = stepped.penalty(layout)
    return penalty.total(stepped.best.at(stepped.coefficients)) >= (1 - _NEAR) * penalty.total(stepped.best)
