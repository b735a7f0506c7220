"""The fitting loop as a solver: a scan of the data, and then a pass for each step until the fit is done."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Verdict
from streamgd.batches.batch import Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.core.codec import decode, encode
from streamgd.core.errors import DivergenceError
from streamgd.core.notes import Note, note
from streamgd.objective.objective import Objective
from streamgd.solvers.full_pass import extension, loop, start
from streamgd.solvers.full_pass.cholesky import covariance_root
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method_choice import most_coefficients
from streamgd.solvers.full_pass.notes import notes_of
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.full_pass.sample_validation import validated
from streamgd.solvers.inference.information import Information
from streamgd.solvers.interface.outcome import MeanLosses, Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.prior.blocks import curve_name, factor_name
from streamgd.solvers.prior.prior import Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.passes import PilotedScan, RecountingPass, Scan, SummingPass, SummingScan
from streamgd.solvers.sums.quadratic import LOSS
from streamgd.solvers.warm_start.summary import Summary

_QUICK_TO_SOLVE = 300  # coefficients


@dataclass
class FullPassSolver(Solver):
    name: ClassVar[str] = "passes"

    fit: Fit
    scanned: bool = False
    piloted: bool = False
    """It starts at a fit to the sample, and takes its first step from the scan."""
    path: PenaltyPath | None = None
    """The penalties that cross-validation has tried."""
    reduced: Information | None = None
    """What standard errors need of the last Schur step, whose cells are not kept."""
    recount: Statistics | None = None
    """The statistics that the pass under way finds, to replace the rough ones that an epoch of SGD has left."""

    @property
    def objective(self) -> Objective:
        return self.fit.objective

    @property
    def statistics(self) -> Statistics:
        return self.fit.statistics

    @property
    def shrinkage(self) -> Shrinkage:
        return self.fit.shrinkage

    @property
    def step(self) -> int:
        return self.fit.progress.steps

    @property
    def passes(self) -> int:
        return self.fit.progress.passes

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> Self:
        fit = start.from_sample(request, sample.rows, layout, sample.complete)
        piloted = start.piloted(request, fit, sample, layout)
        return cls(piloted or fit, piloted=bool(piloted))

    @classmethod
    def polishing(cls, fit: Fit) -> Self:
        """Return a solver that needs no scan, since another has read the data and brought the fit this far."""
        recount = Statistics.empty(fit.statistics.origin)
        start.follow_outcomes(recount, fit.objective)
        return cls(fit, scanned=True, recount=recount)

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> "FullPassSolver":
        """From a solver that steps row by row only the weights carry over, unless its summary is exact."""
        summary, path = earlier.summary(layout), None
        if isinstance(earlier, FullPassSolver):
            summary = replace(summary, rows=earlier.fit.earlier) if rereads else summary
            if earlier.path and earlier.path.chosen == request.objective.penalties(earlier.path.names):
                path = earlier.path
        elif not summary.is_exact:
            summary, rereads = replace(summary, rows=None), False
        return FullPassSolver(start.from_summary(request, summary, layout, rereads), path=path)

    def summary(self, layout: Layout) -> Summary:
        fit = loop.settled(self.fit, layout)
        rows = fit.best or fit.earlier
        return Summary(
            objective=fit.objective,
            basis=fit.basis,
            statistics=fit.statistics,
            coefficients=grow_rows(fit.coefficients, layout.width + layout.size),
            unseen=fit.weights(layout).unseen,
            rows=rows and replace(rows, cells=None),
            shrinkage=fit.shrinkage,
            approximate=fit.approximate,
            step=fit.progress.steps,
        )

    def state(self) -> State:
        return {"solver": self.name, **encode(self)}

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        solver = decode(cls, state)
        solver.fit.check(layout)
        if solver.recount:
            solver.recount.check(layout.width)
        if solver.path:
            solver.path.check()
        if solver.reduced:
            solver.reduced.check(layout)
        return solver

    def prepare(self, job: JobView) -> Needs:
        sample = job.sample()
        fit = self.fit = extension.with_origins(self.fit, sample.rows) if job.request.warm else self.fit
        fit.may_refine = job.repeatable or sample.complete
        rereads = not fit.learns_in_scan or (sample.complete and not job.repeatable)
        drawn = bool(job.layout.bags) and not sample.spread and not fit.method.newton  # to validate the prior
        return Needs(rereads, many=not fit.method.newton, shuffles=drawn)

    def next_pass(self, job: JobView) -> Accumulator | None:
        fit, layout = self.fit, job.layout
        if self.scanned:
            if fit.progress.done:
                return None
            fit.sums.widen(size := layout.width + layout.size, fit.span(size))
            summing = SummingPass(fit.sums, fit.question(layout), self.passes + 1)
            return RecountingPass(self.recount, summing) if self.recount else summing
        if not (fit.learns_in_scan or self.piloted):
            return Scan(fit.statistics)
        question = fit.question(layout)  # it is asked before the rows' levels have an index
        question = question._replace(coefficients=question.coefficients[: len(fit.basis.origin)].copy())
        kind = PilotedScan if self.piloted else SummingScan
        scan = kind(fit.statistics, fit.sums, question, most_coefficients(job.request, layout), not job.spooled)
        scan.outgrown = partial(self._outgrow, job)
        scan.loss_so_far = partial(self._loss_so_far, job)
        return scan

    def _outgrow(self, job: JobView) -> Verdict | None:
        """A stream's rows so far live on in their sums, and the rest are spooled."""
        if self.piloted:  # it is a plain scan from here on
            self.piloted = False
            return None
        lost = not (job.repeatable or job.spooled)
        self.fit = start.without_matrix(self.fit, keep_sums=lost)
        return Verdict.KEEP if lost else None

    def _loss_so_far(self, job: JobView) -> float | None:
        return loop.settled(self.fit, job.layout).loss if self.fit.sums.span <= _QUICK_TO_SOLVE else None

    def solve(self, job: JobView) -> "FullPassSolver":
        fit, request = replace(self.fit, statistics=self.recount or self.statistics), job.request
        if not self.scanned and fit.learns_in_scan:
            fit = validated(fit, job)[0]
        if self.scanned or self.piloted or fit.learns_in_scan:
            return self._after_pass(loop.after_pass(fit, job.layout), job.layout)
        fit, fitted = validated(start.after_scan(job, fit), job)
        if fitted is not None and not (request.warm or request.initial is not None or fit.earlier):
            fit = fit.starting_at(fitted, job.layout)
        return FullPassSolver(fit, scanned=True, path=self.path)

    def _after_pass(self, fit: Fit, layout: Layout) -> "FullPassSolver":
        solver, step = FullPassSolver(replace(fit, last_step=None), scanned=True, path=self.path), fit.last_step
        if fit.progress.converged and step and step.reduced and fit.objective.loss.canonical:
            from streamgd.solvers.full_pass.fit_information import of_schur

            solver.reduced = of_schur(fit, step.reduced, layout)
        if fit.best and (fit.progress.done or not fit.objective.loss.quadratic):  # no later step needs its cells
            solver.fit.best = replace(fit.best, cells=None)
        return solver

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        first_loss, loss = self.fit.progress.first_loss, self.fit.loss
        if not done.learns:
            return
        if not job.history:
            job.history["training"] = [[0, first_loss]] if first_loss != loss else []
        job.history.record("training", job.rows_seen, loss or 0.0)

    def end_job(self, job: JobView) -> list[Note]:
        notes = notes_of(self.fit, job)
        if self.path:
            chosen = " and ".join(f"--{name} {value:.4g}" for name, value in self.path.chosen.items())
            notes.append(note("cross-validated", penalties=chosen, loss=float(self.path.means.min())))
        return notes

    @property
    def losses(self) -> MeanLosses:
        return MeanLosses(self.fit.loss if self.fit.knows_loss or not self.fit.progress.done else None)

    @property
    def stands_for_rows_read(self) -> bool:
        return self.fit.learns_in_scan or self.fit.progress.done

    def check_finite(self) -> None:
        if not np.isfinite(self.fit.coefficients).all():
            raise DivergenceError("A weight is not finite.")

    def outcome(self, layout: Layout) -> Outcome:
        fit, edfs = self.fit, self.shrinkage.degrees_of_freedom
        details: dict[str, Any] = {"converged": fit.progress.converged, **(self.path.details() if self.path else {})}
        freedoms = [edfs.get(curve_name(n), np.nan) for n in range(len(layout.grids))]
        freedoms += [edfs.get(factor_name(n), np.nan) for n in range(len(layout.groups) - 1)]
        return Outcome(
            solver="absorb" if layout.absorbed else fit.method.solver,
            loss=fit.objective.loss,
            step=self.step,
            weights=loop.settled(fit, layout).weights(layout),
            statistics=fit.statistics,
            evidence=fit.statistics.weight,
            details=details,
            inferable=fit.progress.converged and self.has_information,
            freedoms=np.array(freedoms),
        )

    def why_no_errors(self, layout: Layout) -> str | None:
        fit, progress = self.fit, self.fit.progress
        if fit.objective.is_penalised:
            return "penalised"
        if fit.approximate:
            return "approximate"
        if progress.separated or (fit.separates_classes and not self.shrinkage.variances):
            return "separable"
        unweighed = fit.has_matrix and fit.objective.loss.canonical == progress.information
        current = len(fit.coefficients) == layout.width + layout.size
        return "not converged" if unweighed or not (progress.converged and current) else None

    @property
    def has_information(self) -> bool:
        return self.fit.has_matrix or self.reduced is not None

    def information(self, layout: Layout) -> Information:
        from streamgd.solvers.full_pass.fit_information import of_matrix

        return self.reduced or of_matrix(self.fit, layout)

    def release(self) -> None:
        if self.reduced:
            self.reduced = replace(self.reduced, fits=np.zeros((0, 0)), prior=np.zeros((0, 0, 0)))

    def covariance(self, layout: Layout) -> Array | None:
        fit, sums = self.fit, self.fit.best
        if not (sums and sums.whole and sums.coefficients.shape == (layout.width + layout.size, 1)):
            return None
        prior = fit.prior(layout)
        root = fit.basis.unmixed(covariance_root(sums, prior).T)
        return np.asarray(prior.dispersion(sums, sums.totals[LOSS]) * (root @ root.T))

    def add_numbers(self, place: int, typical: Array) -> None:
        self.fit = extension.with_numbers(self.fit, place, typical)

    @property
    def counts_earlier_rows_as_missing(self) -> bool:
        return True

    def mark_missing_so_far(self, index: int) -> None:
        self.fit = extension.with_constant(self.fit, index)
