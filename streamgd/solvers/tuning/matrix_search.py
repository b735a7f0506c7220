"""The search for a model that has a matrix: each pass sums one for each fold.

Least squares is then done. For other losses the quadratics hold only near the fit that they were summed at, so the
next pass finds the candidates' true held-out losses, and this is repeated at the best until that stays where it is.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.loop import after_pass
from streamgd.solvers.full_pass.method import objective_at
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.full_pass.prior_update import adapted
from streamgd.solvers.full_pass.sample_validation import validated
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.sums.passes import SummingPass
from streamgd.solvers.sums.quadratic import Quadratic
from streamgd.solvers.tuning.fold_quadratics import Candidates, Fold, FoldQuadratics
from streamgd.solvers.tuning.passes import ByFold, HeldOutLosses
from streamgd.solvers.tuning.search import PenaltySearch, SearchResult, with_rows

_NEAR = 0.02  # of the objective. A fit with no more to gain gives quadratics that can be trusted.
_SAME = 2e-3  # of the held-out loss
_MOST_ROUNDS = 4
_ROWS_FOR_EACH = 20  # coefficient
_FARTHEST = 10.0  # times weaker than the penalty of the fit, in the first round


@dataclass
class MatrixSearch(PenaltySearch):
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
    def start(cls, names: tuple[str, ...], fit: Fit, count: int) -> Self:
        return cls(names, [fit.sums.blank() for _ in range(count)])

    def next_pass(self, fit: Fit, layout: Layout) -> ByFold:
        question = fit.question(layout)
        parts: list[tuple[list[int], Accumulator]]
        parts = [([k], SummingPass(fold, question, fit.progress.passes + 1)) for k, fold in enumerate(self.folds)]
        for k, quadratic in enumerate(self.others):
            others = [fold for fold in range(len(self.folds)) if fold != k]
            parts.append(
                (
                    others,
                    SummingPass(quadratic, replace(fit, running=quadratic).question(layout), fit.progress.passes + 1),
                )
            )
        for k, points in enumerate(self.candidates.points if self.candidates else ()):
            parts.append(([k], HeldOutLosses(fit.objective.loss, fit.basis, points, self.scores[k])))
        return ByFold(len(self.folds), parts)

    @property
    def weights(self) -> Array:
        return np.array([fold.weight for fold in self.folds])

    def together(self, fit: Fit) -> Fit:
        """The fit, as if it had summed all folds itself."""
        whole = self.folds[0].copy()
        for fold in self.folds[1:]:
            whole.add(fold)
        return replace(fit, running=whole)

    def _quadratics(self, fit: Fit, layout: Layout) -> FoldQuadratics:
        if layout.grids and not fit.shrinkage.variances:  # or else each fold's curves would go through its rows
            fit = replace(fit, shrinkage=adapted(fit.prior(layout), fit.sums, fit.method, False, False).shrinkage)
        folds = [Fold(self.folds[k], self.others[k] if self.others else None) for k in with_rows(self.weights, 2)]
        return FoldQuadratics(fit, folds, self.names, layout)

    def solved(self, fit: Fit, layout: Layout) -> SearchResult:
        """Least squares, given all folds `together`. Only a fit shows how far to shrink and smooth, so it repeats."""
        for _ in range(2):
            path = self._quadratics(fit, layout).candidates().path
            solved = after_pass(replace(fit, objective=path.applied(fit.objective)), layout)
            fit = replace(fit, shrinkage=solved.shrinkage)
            if not fit.shrinkage.variances:
                break
        return SearchResult(solved, None, path)

    def after_pass(self, fit: Fit, job: JobView) -> SearchResult:
        layout, limits = job.layout, job.request.limits
        fit = self.together(fit)
        if fit.objective.loss.quadratic:
            return self.solved(validated(fit, job)[0], layout)
        fit = read = replace(
            fit, limits=replace(limits, tol=0.0, stop_loss=None)
        )  # it must go on while its penalty may change
        accepted = not fit.best or fit.method.accepts(fit.sums, fit.best, fit.prior(layout), fit.progress)
        path, settled = self._choice(fit, layout)
        if path:  # earlier points are no measure for a new objective. After a step too far, it starts from the best
            start = fit.best if fit.best and not accepted else fit.sums
            fit = replace(fit, objective=path.applied(fit.objective), best=None, running=start)
        stepped = after_pass(replace(fit, limits=limits if settled else fit.limits), layout)
        if settled or stepped.progress.done:
            return SearchResult(replace(stepped, limits=limits), None, path)
        new = replace(self.start(self.names, stepped, len(self.folds)), rounds=self.rounds + bool(self.candidates))
        near, apart = _is_near(stepped, layout), _can_overfit(fit)
        if accepted and (near or apart):
            quadratics, used = self._quadratics(replace(stepped, running=read.sums), layout), self.weights > 0
            if apart:
                new.others = [
                    Quadratic.empty(coefficients, len(coefficients))
                    for coefficients in _spread(quadratics.fits(), used)
                ]
            if near:
                found = quadratics.candidates()
                new.candidates = Candidates(found.path, _spread(found.points, used))
                new.scores = np.zeros((len(self.folds), 1 + len(found.path.penalties)))
        return SearchResult(stepped, new, path)

    def _choice(self, fit: Fit, layout: Layout) -> tuple[PenaltyPath | None, bool]:
        """The path, if this pass has told of one, and whether its best is final."""
        if not self.candidates:
            return None if fit.progress.passes else self._quadratics(fit, layout).candidates().path.cautious(), False
        path = replace(self.candidates.path, losses=self.scores[self.weights > 0, :-1].T)
        logs = np.log(path.penalties / [getattr(fit.objective, name) for name in self.names])
        own = int(np.abs(logs).sum(axis=1).argmin())
        # One step falls short of a fit with a much weaker penalty, which then seems to overfit less than it does.
        trusted = (logs - logs[own]).min(axis=1) >= -np.log(_FARTHEST) / (1 + self.rounds) - 1e-9
        path, loss = replace(path, penalties=path.penalties[trusted], losses=path.losses[trusted]), path.means[own]
        falling = path.best == len(path.penalties) - 1 and not trusted.all()
        same = loss <= (1 + (_SAME / 20 if falling else _SAME)) * path.means[path.best]
        return path, bool(same) or self.rounds + 1 == _MOST_ROUNDS

    def check(self, fit: Fit, layout: Layout) -> None:
        shape = self.folds[0].coefficients.shape
        for sums in self.folds + self.others:
            sums.check(layout, fit.objective.loss.outputs)
            require(sums.whole, sums.coefficients.shape == shape)
        require(len(fit.sums.coefficients) <= shape[0], len(self.others) in (0, len(self.folds)))
        if self.candidates:
            self.candidates.path.check()
            folds, count = len(self.folds), len(self.candidates.path.penalties)
            require(self.candidates.points.shape == (folds, shape[0], count, shape[1]))
            require(self.scores.shape == (folds, count + 1))


def _spread(points: Array, used: Array) -> Array:
    """With zeros for the folds that have no rows."""
    spread = np.zeros((len(used), *points.shape[1:]))
    spread[used] = points
    return spread


def _can_overfit(fit: Fit) -> bool:
    """Then a fold leaves such a mark on the fit to all rows that one step cannot take it out again."""
    statistics = fit.statistics
    others = 1 - statistics.classes.max() / statistics.weight if len(statistics.classes) else 0.5
    return bool(2 * others * statistics.rows < _ROWS_FOR_EACH * fit.coefficients.size)


def _is_near(stepped: Fit, layout: Layout) -> bool:
    assert stepped.best
    prior = stepped.prior(layout)
    return objective_at(stepped.best.at(stepped.coefficients), prior) >= (1 - _NEAR) * objective_at(stepped.best, prior)
