"""A full-pass solver whose penalty is yet to be chosen. Once it is, a plain one takes its place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batches.batch import FOLDS, Batch, Layout
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.solver import FullPassSolver
from streamgd.solvers.full_pass.start import from_sample
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.sums.passes import SummingScan
from streamgd.solvers.tuning.matrix_search import MatrixSearch
from streamgd.solvers.tuning.passes import ByFold
from streamgd.solvers.tuning.refit_search import RefitSearch
from streamgd.solvers.tuning.search import PenaltySearch
from streamgd.solvers.warm_start.summary import Summary

_LARGE = 700  # coefficients. Beyond, half as many folds save memory and time.


@dataclass
class TuningSolver(FullPassSolver):
    name: ClassVar[str] = "tuning"

    names: tuple[str, ...] = field(default=(), kw_only=True)
    search: PenaltySearch | None = field(default=None, kw_only=True)
    """None during a scan that does not learn."""

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> Self:
        return cls(from_sample(request, sample.rows, layout, sample.complete), names=request.tuned)

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> FullPassSolver:
        """From a job that was stopped. It chooses on the rows that it has had, unless they come again."""
        assert isinstance(earlier, TuningSolver)
        plain, search = earlier._plain(), earlier.search
        if isinstance(search, MatrixSearch) and not earlier.scanned and np.count_nonzero(search.weights) > 1:
            fit, _, path = search.solved(search.together(earlier.fit), layout)
            plain = FullPassSolver(fit, scanned=True, path=path)
        if not request.tuned or (plain.path and not rereads):
            return FullPassSolver.take_over(plain, request.with_penalties_of(plain.objective), layout, rereads)
        return cls(FullPassSolver.take_over(plain, request, layout, rereads).fit, names=request.tuned)

    def _plain(self) -> FullPassSolver:
        """The model so far. Until there is a choice it has no penalty, since a checkpoint cannot wait for one."""
        fit = self.fit
        if isinstance(self.search, MatrixSearch) and not self.scanned:
            fit = self.search.together(fit)
        if not self.path:
            defaults = {name: getattr(Objective, name) for name in self.names}
            fit = replace(fit, objective=fit.objective.with_penalties(defaults))
        return FullPassSolver(fit, self.scanned, path=self.path)

    def outcome(self, layout: Layout) -> Outcome:
        return self._plain().outcome(layout)

    def prepare(self, job: JobView) -> Needs:
        needs = super().prepare(job)
        self.search = _search(self.names, self.fit, job.layout) if self.fit.learns_in_scan else None
        return needs

    def summary(self, layout: Layout) -> Summary:
        return self._plain().summary(layout)

    @classmethod
    def restore(cls, stored: State, layout: Layout) -> Self:
        solver = super().restore(stored, layout)
        if solver.search:
            solver.search.check(solver.fit, layout)
        return solver

    def next_pass(self, job: JobView) -> Accumulator | None:
        if self.search is None:
            return super().next_pass(job)
        if self.scanned:
            return self.search.next_pass(self.fit, job.layout)
        assert isinstance(self.search, MatrixSearch)
        scans = [FullPassSolver(replace(self.fit, running=fold)).next_pass(job) for fold in self.search.folds]
        return _FoldedScan(
            [scan for scan in scans if isinstance(scan, SummingScan)], partial(self._give_up_matrix, job)
        )

    def _give_up_matrix(self, job: JobView) -> Verdict | None:
        assert isinstance(self.search, MatrixSearch)
        self.fit, self.search = self.search.together(self.fit), None
        return self._outgrow(job)

    def solve(self, job: JobView) -> FullPassSolver:
        if self.search is None:
            fit = super().solve(job).fit
            return replace(self, fit=fit, scanned=True, search=_search(self.names, fit, job.layout))
        fit, search, path = self.search.after_pass(self.fit, job)
        if search is None:
            return FullPassSolver(fit, scanned=True, path=path or self.path)
        return replace(self, fit=fit, search=search, path=path or self.path)


def _search(names: tuple[str, ...], fit: Fit, layout: Layout) -> PenaltySearch:
    if not fit.method.newton:
        return RefitSearch.start(names, fit)
    large = (layout.width + layout.size) * fit.objective.loss.outputs > _LARGE
    return MatrixSearch.start(names, fit, FOLDS // 2 if large else FOLDS)


class _FoldedScan(ByFold):
    """The first read of least squares. If the model outgrows its matrix, all folds do so before the same batch."""

    def __init__(self, scans: list[SummingScan], outgrown: Callable[[], Verdict | None]) -> None:
        super().__init__(len(scans), [([k], scan) for k, scan in enumerate(scans)])
        self.outgrown: Callable[[], Verdict | None] | None = outgrown
        for scan in scans:
            scan.outgrown = scan.loss_so_far = None

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        super().update(batch, measured, extent)
        return self._follow()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        super().merge(other, renumbering, extent)
        self._follow()

    def blank(self) -> Self:
        blank = super().blank()
        blank.outgrown = None
        return blank

    def _follow(self) -> Verdict | None:
        learned, self.learns = self.learns, self.parts[0].learns
        return self.outgrown() if learned and not self.learns and self.outgrown else None
