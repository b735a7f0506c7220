"""A full-pass solver whose penalty is yet to be chosen. Once it is, a `Tuned` one takes its place."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamgd.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batch import FOLDS, Batch, Layout
from streamgd.objective.objective import Objective
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.passes import SummingScan
from streamgd.solvers.repeating import Passes
from streamgd.solvers.solver import Job, Needs, Outcome, Request, Sampled, Solver, State
from streamgd.solvers.start import from_sample
from streamgd.solvers.tuning.matrices import Matrices
from streamgd.solvers.tuning.passes import ByFold
from streamgd.solvers.tuning.search import Search
from streamgd.solvers.tuning.trials import Trials
from streamgd.solvers.tuning.tuned import Tuned

_LARGE = 700  # coefficients. Beyond, half as many folds save memory and time.
_SEARCHES = {search.name: search for search in (Matrices, Trials)}


@dataclass
class Tuning(Tuned):
    names: tuple[str, ...] = field(default=(), kw_only=True)
    search: Search | None = field(default=None, kw_only=True)
    """None during a scan that does not learn."""

    @classmethod
    def start(cls, request: Request, sample: Sampled, layout: Layout) -> Self:
        return cls(from_sample(request, sample.rows, layout, sample.complete), names=request.tuned)

    @classmethod
    def taking_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Passes:  # type: ignore[override]
        """From a job that was stopped. It chooses on the rows that it has had, unless they come again."""
        assert isinstance(earlier, Tuning)
        plain, search = earlier._plain(), earlier.search
        if isinstance(search, Matrices) and not earlier.scanned and np.count_nonzero(search.weights) > 1:
            method, _, path = search.solved(search.together(earlier.method), layout)
            plain = Tuned(method, scanned=True, path=path)
        if not request.tuned or (plain.path and not rereads):
            return Tuned.taking_over(plain, request.keeping(plain.objective), layout, rereads)
        return cls(Passes.taking_over(plain, request, layout, rereads).method, names=request.tuned)

    def _plain(self) -> Tuned:
        """The model so far. Until there is a choice it has no penalty, since a checkpoint cannot wait for one."""
        method = self.method
        if isinstance(self.search, Matrices) and not self.scanned:
            method = self.search.together(method)
        if not self.path:
            defaults = {name: getattr(Objective, name) for name in self.names}
            method = replace(method, objective=method.objective.penalised(defaults))
        return Tuned(method, self.scanned, path=self.path)

    def outcome(self, layout: Layout) -> Outcome:
        return self._plain().outcome(layout)

    def prepare(self, job: Job) -> Needs:
        needs = super().prepare(job)
        self.search = _search(self.names, self.method, job.layout) if self.method.learns_in_scan else None
        return needs

    def state(self) -> State:
        search = self.search and {"kind": self.search.name, **self.search.state(self.method)}
        return super().state() | {"tuning": {"names": list(self.names), "search": search}}

    @classmethod
    def restore(cls, stored: State, layout: Layout) -> Self:
        solver, tuning = super().restore(stored, layout), stored["tuning"]
        solver.names = tuple(tuning["names"])
        if search := tuning["search"]:
            solver.search = _SEARCHES[search["kind"]].restore(search | {"names": solver.names}, solver.method, layout)
        return solver

    def next_pass(self, job: Job) -> Accumulator | None:
        if self.search is None:
            return super().next_pass(job)
        if self.scanned:
            return self.search.next_pass(self.method, job.layout)
        assert isinstance(self.search, Matrices)
        scans = [Passes(replace(self.method, running=fold)).next_pass(job) for fold in self.search.folds]
        return _FoldedScan(
            [scan for scan in scans if isinstance(scan, SummingScan)], partial(self._give_up_matrix, job)
        )

    def _give_up_matrix(self, job: Job) -> Verdict | None:
        assert isinstance(self.search, Matrices)
        self.method, self.search = self.search.together(self.method), None
        return self._outgrow(job)

    def solved(self, job: Job) -> Solver:
        if self.search is None:
            scanned = super().solved(job)
            assert isinstance(scanned, Passes)
            method = scanned.method
            return replace(self, method=method, scanned=True, search=_search(self.names, method, job.layout))
        method, search, path = self.search.after_pass(self.method, job)
        if search is None:
            return Tuned(method, scanned=True, path=path or self.path)
        return replace(self, method=method, search=search, path=path or self.path)


def _search(names: tuple[str, ...], method: FullPass, layout: Layout) -> Search:
    if method.name != "newton":
        return Trials.start(names, method)
    large = (layout.width + layout.size) * method.objective.loss.outputs > _LARGE
    return Matrices.start(names, method, FOLDS // 2 if large else FOLDS)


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
