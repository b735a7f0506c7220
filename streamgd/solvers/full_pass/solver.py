"""The fitting loop as a `Solver`: a scan of the data, and then a pass for each step until the fit is done.

The scan finds the levels and the scales. Where it can, it also sums the first pass. `start.py` makes the fit before and
after it, and `loop.py` advances the fit after each pass.
"""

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
from streamgd.solvers.full_pass.alpha import alpha_error
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.method_choice import check_monotone, most_coefficients
from streamgd.solvers.full_pass.monotone import monotone_start
from streamgd.solvers.full_pass.notes import notes_of
from streamgd.solvers.full_pass.penalty_path import PenaltyPath
from streamgd.solvers.full_pass.sample_validation import validate_variances
from streamgd.solvers.inference.information import Information
from streamgd.solvers.interface.outcome import MeanLosses, Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.prior.blocks import curve_name, factor_name
from streamgd.solvers.prior.shrinkage import Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.passes import PilotedScan, RecountingPass, Scan, SummingPass, SummingScan
from streamgd.solvers.warm_start.summary import Summary

_QUICK_TO_SOLVE = 300  # coefficients, which take milliseconds, so the progress display can ask for their loss


@dataclass
class FullPassSolver(Solver):
    """The solver for `newton`, `lbfgs` and `bgd`, which differ only in the step method of their fit."""

    name: ClassVar[str] = "passes"

    fit: Fit
    scanned: bool = False
    """Whether the first read of the data is over."""
    piloted: bool = False
    """Whether it starts at a fit to the sample, and takes its first step from the scan."""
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
        fit = start.from_sample(request, sample, layout)
        if piloted := start.from_pilot(request, fit, sample, layout):
            return cls(piloted, piloted=True)
        return cls(fit)

    @classmethod
    def without_scan(cls, fit: Fit) -> Self:
        """Return a solver for a fit that another has brought this far. Its first pass recounts the statistics."""
        recount = start.with_outcomes(Statistics.empty(fit.statistics.origin), fit.objective)
        return cls(fit, scanned=True, recount=recount)

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> "FullPassSolver":
        """Start from the other one's summary. A solver that steps row by row gives only weights, unless exact."""
        summary, path = earlier.summary(layout), None
        if isinstance(earlier, FullPassSolver):
            if rereads:
                summary = replace(summary, rows=earlier.fit.earlier)
            if earlier.path and earlier.path.chosen == request.objective.penalties(earlier.path.names):
                path = earlier.path
        elif not summary.is_exact:
            summary, rereads = replace(summary, rows=None), False
        return FullPassSolver(start.from_summary(request, summary, layout, rereads), path=path)

    def summary(self, layout: Layout) -> Summary:
        """Its quadratic is that of the best pass, or before any pass that of the earlier rows."""
        fit = loop.solve_so_far(self.fit, layout)
        rows = fit.best or fit.earlier
        return Summary(
            objective=fit.objective,
            basis=fit.basis,
            statistics=fit.statistics.with_counts_for(layout.size),
            coefficients=grow_rows(fit.coefficients, layout.width + layout.size),
            unseen=fit.weights(layout).unseen,
            rows=replace(rows, cells=None) if rows else None,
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
        if job.request.warm:
            self.fit = extension.with_origins(self.fit, sample.rows)
        fit = self.fit
        fit.may_refine = job.repeatable or sample.complete
        # Least squares reads the data again only to refine its fit, which is worth keeping a small stream for.
        rereads = not fit.learns_in_scan or (sample.complete and not job.repeatable)
        # The prior of sparse columns is validated on a sample, which must come from all over the data.
        shuffles = bool(job.layout.bags) and not sample.spread and not fit.method.is_newton
        return Needs(rereads, many=not fit.method.is_newton, shuffles=shuffles)

    def next_pass(self, job: JobView) -> Accumulator | None:
        if not self.scanned:
            return self.summing_scan(job) if self.fit.learns_in_scan or self.piloted else Scan(self.statistics)
        if self.fit.progress.done:
            return None
        self.fit.widen_sums(job.layout)
        summing = SummingPass(self.fit.sums, self.fit.pass_parameters(job.layout), self.passes + 1)
        return RecountingPass(self.recount, summing) if self.recount else summing

    def summing_scan(self, job: JobView) -> SummingScan:
        """Return a first read of the data that also sums the first pass, of least squares or of a piloted fit."""
        fit, layout = self.fit, job.layout
        # Rows are measured before their levels have an index, so only the dense coefficients can count.
        parameters = fit.pass_parameters(layout)
        parameters = parameters._replace(coefficients=parameters.coefficients[: len(fit.basis.origin)].copy())
        kind = PilotedScan if self.piloted else SummingScan
        scan = kind(fit.statistics, fit.sums, parameters, most_coefficients(job.request, layout), not job.spooled)
        scan.outgrown = partial(self._give_up_matrix, job)
        scan.loss_so_far = partial(self._loss_so_far, job)
        return scan

    def _give_up_matrix(self, job: JobView) -> Verdict | None:
        """Carry on without the scan's sums, which the model has outgrown.

        Rows that cannot be read again live on in the sums so far, and the rest must then be kept in a spool.
        """
        check_monotone(job.request, job.layout)
        if self.piloted:  # it is a plain scan from here on
            self.piloted = False
            return None
        rows_are_gone = not (job.repeatable or job.spooled)
        self.fit = start.without_matrix(self.fit, keep_sums=rows_are_gone)
        return Verdict.KEEP if rows_are_gone else None

    def _loss_so_far(self, job: JobView) -> float | None:
        """Return the mean loss of a fit to the rows that the scan has summed, if that is quick to find."""
        return loop.solve_so_far(self.fit, job.layout).loss if self.fit.sums.span <= _QUICK_TO_SOLVE else None

    def solve(self, job: JobView) -> "FullPassSolver":
        """Take a step if the read that has ended has summed a pass. After a plain scan, set up the first pass."""
        fit, request = replace(self.fit, statistics=self.recount or self.statistics), job.request
        if not self.scanned and fit.learns_in_scan:
            fit = validate_variances(fit, job).fit
        if self.scanned or self.piloted or fit.learns_in_scan:
            return self._with_fit(loop.after_pass(fit, job.layout), job.layout)
        fit, fitted_to_sample = validate_variances(start.after_scan(fit, job), job)
        if fitted_to_sample is not None and not (request.warm or request.initial is not None or fit.earlier):
            fit = fit.with_start(fitted_to_sample, job.layout)
        if job.layout.monotone and not request.warm:  # no monotone point might beat a start that is not
            fit = fit.with_start(monotone_start(fit.coefficients, fit.basis, job.layout), job.layout)
        return FullPassSolver(fit, scanned=True, path=self.path)

    def _with_fit(self, fit: Fit, layout: Layout) -> "FullPassSolver":
        """Return a solver for a fit that has just taken a step, without the bulky parts that nothing needs any more."""
        reduced, step = None, fit.last_step
        is_expected = fit.objective.loss.canonical or fit.progress.information  # as errors need the curvature to be
        if fit.progress.converged and step and step.reduced and is_expected:
            from streamgd.solvers.full_pass.fit_information import of_schur

            reduced = of_schur(fit, step.reduced, layout)
        fit = replace(fit, last_step=None)
        if fit.best and (fit.progress.done or not fit.objective.loss.quadratic):  # no later step needs its cells
            fit.best = replace(fit.best, cells=None)
        return FullPassSolver(fit, scanned=True, path=self.path, reduced=reduced)

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        """Record the loss after a pass that has learned, and before the first such pass the loss at the start."""
        if not done.learns:
            return
        first_loss, loss = self.fit.progress.first_loss, self.fit.loss
        if not job.history:
            job.history["training"] = [[0, first_loss]] if first_loss != loss else []
        job.history.record("training", job.rows_seen, loss or 0.0)

    def end_job(self, job: JobView) -> list[Note]:
        notes = notes_of(self.fit, job)
        if self.path:
            chosen = " and ".join(f"--{name} {value:.4g}" for name, value in self.path.chosen.items())
            notes.append(note("cross-validated", penalties=chosen, loss=float(self.path.mean_losses.min())))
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
        details: dict[str, Any] = {"converged": fit.progress.converged}
        if self.path:
            details |= self.path.details()
        if fit.objective.loss.estimated:
            details["alpha_error"] = alpha_error(fit, fit.prior(layout))
        freedoms = [edfs.get(curve_name(n), np.nan) for n in range(len(layout.grids))]
        freedoms += [edfs.get(factor_name(n), np.nan) for n in range(len(layout.groups) - 1)]
        return Outcome(
            solver="absorb" if layout.absorbed else fit.method.solver,
            loss=fit.objective.loss,
            step=self.step,
            weights=loop.solve_so_far(fit, layout).weights(layout),
            statistics=fit.statistics.with_counts_for(layout.size),
            total_weight=fit.statistics.weight,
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
        gives_information = fit.has_matrix or bool(layout.absorbed)
        lacks_information = gives_information and not (fit.objective.loss.canonical or progress.information)
        has_all_features = len(fit.coefficients) == layout.width + layout.size
        return None if progress.converged and has_all_features and not lacks_information else "not converged"

    @property
    def has_information(self) -> bool:
        return self.fit.has_matrix or self.reduced is not None

    def information(self, layout: Layout) -> Information:
        from streamgd.solvers.full_pass.fit_information import of_matrix

        return self.reduced or of_matrix(self.fit, layout)

    def release(self) -> None:
        if self.reduced:
            self.reduced = replace(self.reduced, fits=np.zeros((0, 0)), prior=np.zeros((0, 0, 0)))

    def add_numbers(self, place: int, typical: Array) -> None:
        self.fit = extension.with_numbers(self.fit, place, typical)

    @property
    def counts_earlier_rows_as_missing(self) -> bool:
        return True

    def mark_missing_so_far(self, index: int) -> None:
        self.fit = extension.with_constant(self.fit, index)
