"""The solver for `--l1 auto` and `--l2 auto`: a full-pass solver whose passes serve a search for the penalty.

Once that is chosen, a plain `FullPassSolver` takes its place and lets the fit to all rows converge.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Verdict
from streamgd.batches.batch import FOLDS, Layout
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.solver import FullPassSolver
from streamgd.solvers.full_pass.start import from_sample
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.tuning.matrix_search import MatrixSearch
from streamgd.solvers.tuning.passes import ScanByFold
from streamgd.solvers.tuning.refit_search import RefitSearch
from streamgd.solvers.tuning.search import PenaltySearch
from streamgd.solvers.warm_start.summary import Summary

_MOST_FOR_ALL_FOLDS = 700  # coefficients. Beyond, half as many folds save memory and time.


@dataclass
class TuningSolver(FullPassSolver):
    """A full-pass solver whose penalty is yet to be chosen."""

    name: ClassVar[str] = "tuning"

    names: tuple[str, ...] = field(default=(), kw_only=True)
    """The penalties to choose: "l1", "l2" or both."""
    search: PenaltySearch | None = field(default=None, kw_only=True)
    """It is None during a scan that does not learn."""

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> Self:
        return cls(from_sample(request, sample, layout), names=request.tuned)

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> FullPassSolver:
        """Carry on from a search that was stopped. It chooses on the rows that it has had, unless they come again."""
        assert isinstance(earlier, TuningSolver)
        plain, search = earlier._as_plain(), earlier.search
        if isinstance(search, MatrixSearch) and not earlier.scanned and np.count_nonzero(search.weights) > 1:
            fit, _, path = search.solve_least_squares(search.with_all_folds(earlier.fit), layout)
            plain = FullPassSolver(fit, scanned=True, path=path)
        if not request.tuned or (plain.path and not rereads):
            return FullPassSolver.take_over(plain, request.with_penalties_of(plain.objective), layout, rereads)
        return cls(FullPassSolver.take_over(plain, request, layout, rereads).fit, names=request.tuned)

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        solver = super().restore(state, layout)
        if solver.search:
            solver.search.check(solver.fit, layout)
        return solver

    def _as_plain(self) -> FullPassSolver:
        """Return a solver with the model so far. That has no penalty until one is chosen: a checkpoint cannot wait."""
        fit = self.fit
        if isinstance(self.search, MatrixSearch) and not self.scanned:
            fit = self.search.with_all_folds(fit)
        if not self.path:
            defaults = {name: getattr(Objective, name) for name in self.names}
            fit = replace(fit, objective=fit.objective.with_penalties(defaults))
        return FullPassSolver(fit, self.scanned, path=self.path)

    def outcome(self, layout: Layout) -> Outcome:
        return self._as_plain().outcome(layout)

    def summary(self, layout: Layout) -> Summary:
        return self._as_plain().summary(layout)

    def prepare(self, job: JobView) -> Needs:
        needs = super().prepare(job)
        self.search = _start_search(self.names, self.fit, job.layout) if self.fit.learns_in_scan else None
        return needs

    def next_pass(self, job: JobView) -> Accumulator | None:
        if self.search is None:
            return super().next_pass(job)
        if self.scanned:
            return self.search.next_pass(self.fit, job.layout)
        assert isinstance(self.search, MatrixSearch)
        scans = [FullPassSolver(replace(self.fit, running=sums)).summing_scan(job) for sums in self.search.folds]
        return ScanByFold(scans, partial(self._give_up_fold_matrices, job))

    def _give_up_fold_matrices(self, job: JobView) -> Verdict | None:
        """Carry on with a plain scan, since the model has outgrown its matrices. A search starts anew after that."""
        assert isinstance(self.search, MatrixSearch)
        self.fit, self.search = self.search.with_all_folds(self.fit), None
        return self._give_up_matrix(job)

    def solve(self, job: JobView) -> FullPassSolver:
        if self.search is None:
            fit = super().solve(job).fit
            return replace(self, fit=fit, scanned=True, search=_start_search(self.names, fit, job.layout))
        fit, search, path = self.search.after_pass(self.fit, job)
        if search is None:
            return FullPassSolver(fit, scanned=True, path=path or self.path)
        return replace(self, fit=fit, search=search, path=path or self.path)


def _start_search(names: tuple[str, ...], fit: Fit, layout: Layout) -> PenaltySearch:
    """Return the search that suits the fit's step method."""
    if not fit.method.is_newton:
        return RefitSearch.start(names, fit)
    coefficients = (layout.width + layout.size) * fit.objective.loss.outputs
    return MatrixSearch.start(names, fit, FOLDS if coefficients <= _MOST_FOR_ALL_FOLDS else FOLDS // 2)
