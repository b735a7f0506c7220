"""Which method a fit gets, and where it starts."""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY, LOG
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.full_pass import extension
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.full_pass.method_choice import absorbing_method, first_method, schur_for
from streamgd.solvers.full_pass.pilot import classical_fit, constant_coefficients, numbers_only, pilot, robust_pilot
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView
from streamgd.solvers.prior.prior import Reason
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary


def follow_outcomes(statistics: Statistics, objective: Objective) -> None:
    """Let statistics that have seen no row find all that this loss needs."""
    if not statistics.rows and objective.loss.link is not IDENTITY:
        statistics.outcomes = np.zeros((0, 0), bool)
        statistics.follows_events = objective.loss.link is LOG


def _new(request: Request, method: StepMethod, basis: Basis, statistics: Statistics, coefficients: Array) -> Fit:
    follow_outcomes(statistics, request.objective)
    return Fit(
        objective=request.objective,
        limits=request.limits,
        method=method,
        basis=basis,
        statistics=statistics,
        coefficients=coefficients,
    )


def from_sample(request: Request, sample: Batch, layout: Layout, complete: bool) -> Fit:
    """Return the fit for the first read of the data. A `complete` sample has all of its rows."""
    objective, method, statistics = request.objective, first_method(request, layout), Statistics.about(sample)
    basis = Basis.shifted(statistics.origin, objective.intercept)
    if method.newton or layout.absorbed:
        basis = basis.decorrelated(sample)
    coefficients = constant_coefficients(objective, sample)
    if objective.loss.robust:
        coefficients = robust_pilot(objective, basis, sample, layout, objective.loss.parameter).coefficients
    elif method.newton and objective.loss.quadratic and complete and sample.rows > 2 * len(coefficients):
        # The pass then only corrects this fit, which keeps more digits.
        coefficients = classical_fit(objective, basis, *numbers_only(sample)).coefficients
    return _new(request, method, basis, statistics, coefficients).trying(coefficients)


def piloted(request: Request, fit: Fit, sample: EncodedSample, layout: Layout) -> Fit | None:
    """Return the fit moved to that of the sample, if the scan can then be its first pass."""
    loss, rows = request.objective.loss, sample.rows
    if not fit.method.newton or loss.quadratic or loss.outputs > 1 or request.initial is not None:
        return None
    indexed = layout.size or layout.bags or len(layout.groups) > 1  # the scan measures rows before they have indices
    if indexed or sample.complete or not sample.spread or not _is_enough(rows, layout.width):
        return None
    if loss.classifies and not rows.class_weights(2).all():
        return None
    if loss.robust:  # which has had its pilot
        return fit
    return fit.starting_at(pilot(_for_a_sample(request.objective), fit.basis, rows, layout).coefficients)


def _for_a_sample(objective: Objective) -> Objective:
    """A pilot stands for many more rows, so its numbers need no prior."""
    return replace(objective, inference=True)


def _is_enough(sample: Batch, coefficients: int) -> bool:
    return sample.rows > 20 * coefficients


def from_summary(request: Request, summary: Summary, layout: Layout, rereads: bool) -> Fit:
    """Return a fit that adds to what has been learned. With `rereads`, the rows of an unfinished job come again.

    It keeps the old loss until `after_scan`, which follows any new labels.
    """
    loss, method, coefficients = summary.objective.loss, first_method(request, layout), summary.coefficients
    if method.newton and loss.quadratic and rereads:
        method = LBFGS()  # Newton's method would be done after the new rows
    elif method.newton and loss.quadratic:
        coefficients = coefficients[: layout.width].copy()  # the scan measures rows before their levels have an index
    request = request._replace(objective=replace(request.objective, loss=loss))
    statistics = summary.statistics if summary.rows or rereads else Statistics.empty(summary.statistics.origin)
    fit = _new(request, method, summary.basis, statistics, coefficients)
    fit.shrinkage = summary.shrinkage_for(request.objective)
    if summary.rows:
        fit.earlier, fit.approximate, fit.earlier_classes = (
            summary.rows,
            not summary.is_exact,
            statistics.classes.copy(),
        )
    return fit.trying(coefficients)


def after_scan(job: JobView, fit: Fit) -> Fit:
    """Return the fit for the first learning pass, now that all levels, labels and scales are known."""
    request, layout, statistics = job.request, job.layout, fit.statistics
    objective = request.objective.with_penalties(fit.objective.penalties(request.tuned))  # as chosen in an earlier job
    loss, size = objective.loss, layout.width + layout.size
    if request.warm:
        fit = extension.with_labels(fit, loss, layout)
    method = first_method(request, layout) if fit.method.newton else fit.method
    fit = replace(fit, objective=objective, method=method)
    if layout.absorbed:
        fit.method = absorbing_method(job)
        if loss.link is LOG and request.limits.epochs != 1:  # from a constant, unshrunk effects would be thrown far
            fit = fit.but(added_to_targets=0.1 * min(1.0, statistics.means[0] or 1.0))
    elif isinstance(method, LBFGS) and not (fit.earlier or request.tuned):
        fit.method = schur_for(objective, layout, statistics.rows, request.solver == LBFGS.solver) or method

    coefficients = np.zeros((size, loss.outputs))
    if request.warm or loss.robust:
        coefficients = grow_rows(fit.coefficients, size)
    if request.initial is not None or (method.textbook and request.rate and not request.warm):
        theta = np.full_like(coefficients, request.initial or 0.0)
        theta[0] *= objective.intercept
        scaling = statistics.scaling(objective.intercept, objective.standardize)
        coefficients = CoordinateFrame(fit.basis, scaling, layout.flags).from_standard(theta)
    elif request.warm or loss.robust:
        pass
    elif method.newton and (sample := _sample_for_a_pilot(job, fit, coefficients.size)):
        trial = pilot(_for_a_sample(objective), fit.basis, sample, layout)
        curves = {
            name: own
            for name, own in trial.shrinkage.variances.items()
            if trial.shrinkage.reasons[name] == Reason.CURVE
        }
        coefficients = trial.coefficients
        fit.shrinkage = replace(fit.shrinkage, reasons=dict.fromkeys(curves, Reason.CURVE), variances=curves)
    elif objective.intercept and loss.classifies:
        one_row = statistics.weight / statistics.observations(objective.weight_kind)
        coefficients[0] = loss.margins_of(statistics.classes + one_row)
    elif objective.intercept:
        coefficients[0] = fit.coefficients[0]
    return fit.starting_at(coefficients, layout)


def _sample_for_a_pilot(job: JobView, fit: Fit, coefficients: int) -> Batch | None:
    if fit.earlier:
        return None
    rows, complete, spread = job.sample()
    worth_it = spread and not complete and _is_enough(rows, coefficients) and rows.rows < fit.statistics.rows / 2
    return rows if worth_it else None


def without_matrix(fit: Fit, keep_sums: bool) -> Fit:
    """Return the fit with L-BFGS in place of the matrix. With `keep_sums`, the rows so far need not be read again."""
    wide = replace(fit, method=LBFGS())
    if keep_sums:
        wide.earlier = fit.sums.plus(fit.earlier) if fit.earlier else fit.sums
    return wide.trying(fit.coefficients)
