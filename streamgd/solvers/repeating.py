"""The full-pass methods as a solver: a scan, and then one step for each pass until the method is done."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from streamgd.accumulator import Accumulator, Verdict
from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.errors import DivergenceError
from streamgd.notes import Note, listed, note
from streamgd.objective.objective import Objective
from streamgd.solvers import growing, start, state, validation
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.inference.shrinking import Shrinking
from streamgd.solvers.newton import Newton
from streamgd.solvers.passes import PilotedScan, Scan, Summing, SummingScan
from streamgd.solvers.solver import Job, Losses, Needs, Outcome, Request, Sampled, Solver, State
from streamgd.solvers.statistics import Statistics

if TYPE_CHECKING:
    from streamgd.solvers.inference.information import Information

_QUICK_TO_SOLVE = 300  # coefficients


@dataclass
class Passes(Solver):
    method: FullPass
    scanned: bool = False
    piloted: bool = False
    """It starts at a fit to the sample, and takes its first step from the scan."""

    @property
    def objective(self) -> Objective:
        return self.method.objective

    @property
    def statistics(self) -> Statistics:
        return self.method.statistics

    @property
    def step(self) -> int:
        return self.method.step

    @property
    def passes(self) -> int:
        return self.method.passes

    @classmethod
    def start(cls, request: Request, sample: Sampled, layout: Layout) -> Self:
        method = start.from_sample(request, sample.rows, layout, sample.complete)
        return cls(method, piloted=start.pilot_before_scan(request, method, sample, layout))

    @classmethod
    def taking_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Self:
        """What a full-pass method has learned is kept as a quadratic. From any other only the weights carry over."""
        if isinstance(earlier, Passes):
            return cls(start.from_solver(request, earlier.method, layout, rereads))
        request = request._replace(objective=replace(request.objective, loss=earlier.objective.loss))
        return cls(start.from_weights(request, earlier.outcome(layout).weights, earlier.statistics.origin, layout))

    def state(self) -> State:
        return state.state(self.method) | {"scanned": self.scanned, "piloted": self.piloted}

    @classmethod
    def restore(cls, stored: State, layout: Layout) -> Self:
        method = state.restore(stored)
        method.check(layout)
        return cls(method, bool(stored["scanned"]), bool(stored.get("piloted")))

    def prepare(self, job: Job) -> Needs:
        method, sample = self.method, job.sample()
        if job.request.warm:
            growing.place_origins(method, sample.rows)
        method.may_refine = job.repeatable or sample.complete
        rereads = not method.learns_in_scan or (sample.complete and not job.repeatable)
        drawn = bool(job.layout.bags) and not sample.spread and method.name != "newton"  # to validate the penalty
        return Needs(rereads, many=not method.span(1) or method.name != "newton", shuffles=drawn)

    def next_pass(self, job: Job) -> Accumulator | None:
        method = self.method
        if self.scanned:
            if method.done:
                return None
            size = job.layout.width + job.layout.size
            method.running.widen(size, method.span(size))
            return Summing(method.running, method.question(), method.passes + 1)
        if not (method.learns_in_scan or self.piloted):
            return Scan(method.statistics)
        question = method.question()  # it is asked before the rows' levels have an index
        question = question._replace(coefficients=question.coefficients[: len(method.basis.origin)].copy(), pull=0.0)
        most = start.most_coefficients(job.request, job.layout)
        kind = PilotedScan if self.piloted else SummingScan
        scan = kind(method.statistics, method.running, question, most, bare=not job.spooled)
        scan.outgrown = partial(self._outgrow, job)
        scan.loss_so_far = partial(self._loss_so_far, job)
        return scan

    def _outgrow(self, job: Job) -> Verdict | None:
        """A stream's rows so far live on in their sums, and the rest are spooled."""
        if self.piloted:  # it is a plain scan from here on
            self.piloted = False
            return None
        lost = not (job.repeatable or job.spooled)
        self.method = start.without_matrix(self.method, keep_quadratic=lost)
        return Verdict.KEEP if lost else None

    def _loss_so_far(self, job: Job) -> float | None:
        return self.method.settled(job.layout).loss if self.method.running.span <= _QUICK_TO_SOLVE else None

    def solved(self, job: Job) -> Solver:
        method, request = replace(self.method), job.request
        if method.learns_in_scan and not self.scanned:
            method.validated = validation.validate(method, job.sample, job.layout).strengths
        if self.scanned or self.piloted or method.learns_in_scan:
            return Passes(method.after_pass(job.layout), scanned=True)
        sample = job.sample() if method.wants_sample else None
        rows = sample.rows if sample and sample.spread and not sample.complete else None
        method = start.after_scan(request, method, job.layout, rows)
        method.validated, fitted = validation.validate(method, job.sample, job.layout)
        if fitted is not None and not (request.warm or request.initial is not None or request.rate or method.earlier):
            method.start_at(fitted)
        return Passes(method, scanned=True)

    def end_pass(self, done: Accumulator, job: Job) -> None:
        method = self.method
        if not done.learns:
            return
        if not job.history:
            job.history["training"] = [[0, method.first_loss]] if method.first_loss != method.loss else []
        job.history.record("training", job.rows_seen, method.loss or 0.0)

    def end_job(self, job: Job) -> list[Note]:
        method, request, notes = self.method, job.request, []
        if not method.converged:
            limit = "--max-steps" if method.step >= (request.limits.max_steps or np.inf) else "--epochs"
            notes.append(note("not converged", passes=method.passes, limit=limit))
        elif method.penalty(job.layout).underdetermined:
            notes.append(note("too few rows"))
        elif method.best and method.separates(method.best):
            notes.append(note("separable"))
        pools, layout = method.shrunk(job.layout), job.layout
        bags = range(len(layout.groups), len(layout.groups) + len(layout.bags))
        if sparse := [name for pool in pools if pool.group in bags for name in job.names(pool.features)]:
            notes.append(note("penalised", terms=listed([*map(repr, sparse)], 6)))
        if shrunk := [(job.names(pool.features), pool.rows) for pool in pools if pool.group not in bags]:
            told = [f"{listed([*map(repr, names)])} (halfway at {rows:.3g} rows)" for names, rows in shrunk]
            notes.append(note("shrunk", terms=listed(told, 6, "; ")))
        if method.approximate:
            notes.append(note("approximate"))
        if method.name != request.solver and request.solver != "auto":
            notes.append(note("too wide", most=start.MOST_COEFFICIENTS[request.solver]))
        return notes

    @property
    def losses(self) -> Losses:
        return Losses(self.method.loss if self.method.knows_loss or not self.method.done else None)

    @property
    def stands_for_rows_read(self) -> bool:
        return self.method.learns_in_scan or self.method.done

    def check_finite(self) -> None:
        if not np.isfinite(self.method.coefficients).all():
            raise DivergenceError("A weight is not finite.")

    def outcome(self, layout: Layout) -> Outcome:
        method = self.method
        return Outcome(
            solver=method.name,
            loss=method.objective.loss,
            step=method.step,
            weights=method.weights(layout),
            statistics=method.statistics,
            evidence=method.statistics.weight,
            details={"converged": bool(method.converged)},
            inferable=bool(method.converged and method.best and method.best.whole),
            freedoms=method.freedoms,
        )

    def obstacle(self, layout: Layout) -> str | None:
        method, objective = self.method, self.objective
        if objective.l1 or objective.l2:
            return "penalised"
        if method.approximate:
            return "approximate"
        unweighed = isinstance(method, Newton) and objective.loss.canonical == method.information
        if unweighed or not (
            method.converged and method.best and len(method.best.coefficients) == layout.width + layout.size
        ):
            return "not converged"
        penalty = method.penalty(layout)
        if penalty.underdetermined or method.separates(method.best):
            return "too few rows" if penalty.underdetermined else "separable"
        return "too wide" if not self.has_information and any(map(len, penalty.pools[layout.plain :])) else None

    @property
    def has_information(self) -> bool:
        return isinstance(self.method, Newton)

    def information(self, layout: Layout) -> "Information":
        from streamgd.solvers.inference import sources

        assert isinstance(self.method, Newton)
        return sources.of_newton(self.method, layout)

    def shrinking(self, layout: Layout) -> Shrinking:
        return Shrinking.of(self.method.penalty(layout), self.method.coefficients)

    def covariance(self, layout: Layout) -> Array | None:
        return self.method.covariance(layout)

    def add_numbers(self, place: int, typical: Array) -> None:
        growing.add_numbers(self.method, place, typical)

    @property
    def counts_earlier_rows_as_missing(self) -> bool:
        return True

    def were_missing(self, index: int) -> None:
        growing.were_missing(self.method, index)
