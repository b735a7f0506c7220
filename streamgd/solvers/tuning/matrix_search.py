"""The search for a model that has a matrix: each pass sums a quadratic for each fold.

From those, `fold_quadratics.py` finds every fold's fit at every penalty, so least squares is done after one pass. For
other losses the quadratics hold only near the point that they were summed at. So the next pass finds the candidates'
true held-out losses, and such a *round* is repeated at the best candidate until that stays where it is.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.solvers.full_pass import loop
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method import objective_at
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.full_pass.prior_update import update_prior
from streamgd.solvers.full_pass.sample_validation import validate_variances
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.sums.passes import SummingPass
from streamgd.solvers.sums.quadratic import Quadratic
from streamgd.solvers.tuning.fold_quadratics import Candidates, FoldQuadratics, FoldSums
from streamgd.solvers.tuning.passes import ByFold, HeldOutLosses, all_folds_but
from streamgd.solvers.tuning.search import PenaltySearch, SearchResult, check_enough_folds

_NEAR_OPTIMUM = 0.02  # of the objective. A fit with no more to gain gives quadratics that can be trusted.
_AS_GOOD = 2e-3  # of the held-out loss. A candidate that gains less is not worth another round.
_AS_GOOD_WHILE_FALLING = _AS_GOOD / 20  # where the best is the weakest that can be trusted, and more may lie beyond
_MOST_ROUNDS = 4  # each of which costs a pass
_ROWS_FOR_EACH = 20  # coefficient. With fewer, a fit follows single rows.
_TRUSTED_RATIO = 10.0  # A candidate may be so many times weaker than the fit's penalty in the first round.


@dataclass
class MatrixSearch(PenaltySearch):
    """A search that takes the steps of the fit to all rows, and meanwhile sums each fold apart."""

    name = "matrices"

    names: tuple[str, ...]
    """The penalties to choose: "l1", "l2" or both."""
    folds: list[Quadratic]
    """The sums of each fold, at the fit's point on trial."""
    others: list[Quadratic] = field(default_factory=list)
    """Where rows are few: for each fold the sums of all others, at the fit to those."""
    candidates: Candidates | None = None
    """The fits that this pass scores, if any."""
    scores: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """For each fold, the summed loss of each candidate, and last the fold's weight."""
    rounds: int = 0
    """How many passes have scored candidates."""

    @classmethod
    def start(cls, names: tuple[str, ...], fit: Fit, count: int) -> Self:
        """Return a search with empty sums for `count` folds."""
        return cls(names, [fit.sums.blank() for _ in range(count)])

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

    @property
    def weights(self) -> Array:
        """The weight of each fold's rows."""
        return np.array([sums.weight for sums in self.folds])

    def with_all_folds(self, fit: Fit) -> Fit:
        """Return the fit as if it had summed the rows of all folds itself."""
        total = self.folds[0].copy()
        for sums in self.folds[1:]:
            total.add(sums)
        return replace(fit, running=total)

    def next_pass(self, fit: Fit, layout: Layout) -> ByFold:
        parameters, number = fit.pass_parameters(layout), fit.progress.passes + 1
        parts: list[tuple[list[int], Accumulator]] = []
        for fold, sums in enumerate(self.folds):
            parts.append(([fold], SummingPass(sums, parameters, number)))
        for fold, sums in enumerate(self.others):
            at_own_point = replace(fit, running=sums).pass_parameters(layout)
            parts.append((all_folds_but(fold, len(self.folds)), SummingPass(sums, at_own_point, number)))
        if self.candidates:
            for fold, points in enumerate(self.candidates.points):
                parts.append(([fold], HeldOutLosses(fit, points, self.scores[fold])))
        return ByFold(len(self.folds), parts)

    def after_pass(self, fit: Fit, job: JobView) -> SearchResult:
        """Move the fit to the best penalty that the pass has shown, take its step, and plan the next pass."""
        layout, limits = job.layout, job.request.limits
        fit = self.with_all_folds(fit)
        if fit.objective.loss.quadratic:
            return self.solve_least_squares(validate_variances(fit, job).fit, layout)

        # The fit must go on while its penalty may change.
        fit = replace(fit, limits=replace(limits, tol=0.0, stop_loss=None))
        sums = fit.sums
        is_unseen = not fit.best or fit.progress.loss_changed
        accepted = is_unseen or fit.method.accepts(sums, fit.accepted, fit.prior(layout), fit.progress)
        path, is_final = self._choose(fit, layout)
        if path:  # The best point so far is no measure for a new objective, but it is the start after a step too far.
            start = sums if accepted else fit.best
            fit = replace(fit, objective=path.apply_to(fit.objective), best=None, running=start)
        fit = loop.after_pass(replace(fit, limits=limits) if is_final else fit, layout)
        if is_final or fit.progress.done:
            return SearchResult(replace(fit, limits=limits), None, path)
        return SearchResult(fit, self._for_next_pass(fit, sums if accepted else None, layout), path)

    def solve_least_squares(self, fit: Fit, layout: Layout) -> SearchResult:
        """Choose the penalty and solve with it, given a fit `with_all_folds`.

        Only a solved fit shows how far to shrink and smooth its other blocks, so if it has any, it chooses again.
        """
        for _ in range(2):
            path = self._quadratics(fit, layout).fit_candidates().path
            solved = loop.after_pass(replace(fit, objective=path.apply_to(fit.objective)), layout)
            fit = replace(fit, shrinkage=solved.shrinkage)
            if not fit.shrinkage.variances:
                break
        return SearchResult(solved, None, path)

    def _choose(self, fit: Fit, layout: Layout) -> tuple[PenaltyPath | None, bool]:
        """Return the path that this pass has given, if any, and whether its best candidate is the final choice."""
        if not self.candidates:
            if fit.progress.passes:
                return None, False
            # The first pass is far from any fit, so its choice is only a cautious start.
            return self._quadratics(fit, layout).fit_candidates().path.up_to_one_standard_error(), False

        path = replace(self.candidates.path, losses=self.scores[self.weights > 0, :-1].T)
        logs = np.log(path.penalties / [getattr(fit.objective, name) for name in self.names])
        current = int(np.abs(logs).sum(axis=1).argmin())
        current_loss = path.mean_losses[current]
        # One step falls short of a fit with a much weaker penalty, which then seems to overfit less than it does.
        trusted = (logs - logs[current]).min(axis=1) >= -np.log(_TRUSTED_RATIO) / (1 + self.rounds) - 1e-9
        path = path.only(trusted)
        falling = path.best == len(path.penalties) - 1 and not trusted.all()
        slack = _AS_GOOD_WHILE_FALLING if falling else _AS_GOOD
        is_as_good = bool(current_loss <= (1 + slack) * path.mean_losses[path.best])
        return path, is_as_good or self.rounds + 1 == _MOST_ROUNDS

    def _for_next_pass(self, fit: Fit, accepted: Quadratic | None, layout: Layout) -> Self:
        """Return the search for a fit that has taken its step, given the sums of all folds if their point was accepted.

        Only then can they give the folds' own points to sum at, and near the optimum candidates to score.
        """
        search = self.start(self.names, fit, len(self.folds))
        search.rounds = self.rounds + 1 if self.candidates else self.rounds
        near_optimum, can_overfit = _is_near_optimum(fit, layout), _can_overfit(fit)
        if not accepted or not (near_optimum or can_overfit):
            return search
        quadratics, has_rows = self._quadratics(replace(fit, running=accepted), layout), self.weights > 0
        if can_overfit:
            points = _with_empty_folds(quadratics.fit_current_penalty(), has_rows)
            search.others = [Quadratic.empty(point, len(point)) for point in points]
        if near_optimum:
            candidates = quadratics.fit_candidates()
            search.candidates = Candidates(candidates.path, _with_empty_folds(candidates.points, has_rows))
            search.scores = np.zeros((len(self.folds), 1 + len(candidates.path.penalties)))
        return search

    def _quadratics(self, fit: Fit, layout: Layout) -> FoldQuadratics:
        """Return the quadratics of the folds that have rows, given a fit `with_all_folds`."""
        if layout.grids and not fit.shrinkage.variances:  # or else each fold's curves would go through its rows
            prior = update_prior(fit.prior(layout), fit.sums, fit.method, approximate=False, near_optimum=False)
            fit = replace(fit, shrinkage=prior.shrinkage)
        check_enough_folds(self.weights, 2)
        folds = [FoldSums(self.folds[k], self.others[k] if self.others else None) for k in np.flatnonzero(self.weights)]
        return FoldQuadratics(fit, folds, self.names, layout)


def _with_empty_folds(points: Array, has_rows: Array) -> Array:
    """Return an entry for every fold: its own from `points` if it has rows, and otherwise zeros."""
    padded = np.zeros((len(has_rows), *points.shape[1:]))
    padded[has_rows] = points
    return padded


def _can_overfit(fit: Fit) -> bool:
    """Return whether rows or rare labels are so few that one step cannot take a fold out of the fit to all rows."""
    statistics = fit.statistics
    minority = 1 - statistics.classes.max() / statistics.weight if len(statistics.classes) else 0.5
    return bool(2 * minority * statistics.rows < _ROWS_FOR_EACH * fit.coefficients.size)


def _is_near_optimum(fit: Fit, layout: Layout) -> bool:
    """Return whether the step that the fit has just taken lowers its objective only a little."""
    prior, best = fit.prior(layout), fit.accepted
    return objective_at(best.at(fit.coefficients), prior) >= (1 - _NEAR_OPTIMUM) * objective_at(best, prior)
