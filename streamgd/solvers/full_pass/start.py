"""Where a fit starts. `solver.py` calls these before the first read of the data, and again after the scan.

A new fit starts at the best constant or at a pilot, which is a fit to the sample (`pilot.py`). A warm start begins at
the coefficients of a `Summary`.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY, LOG
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.full_pass import extension
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.full_pass.method_choice import first_method, method_after_scan
from streamgd.solvers.full_pass.pilot import classical_fit, constant_coefficients, huber_fit, numbers_only, pilot_fit
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView
from streamgd.solvers.prior.shrinkage import Reason
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary

_PILOT_ROWS_FOR_EACH = 20  # coefficient. A fit to fewer is too noisy to be a better start than a constant.


def from_sample(request: Request, sample: EncodedSample, layout: Layout) -> Fit:
    """Return a new fit for the first read of the data, with a basis and first coefficients from the sample."""
    objective, loss, rows = request.objective, request.objective.loss, sample.rows
    method, statistics = first_method(request, layout), Statistics.about(rows)
    basis = Basis.shifted(statistics.origin, objective.intercept)
    if method.is_newton or layout.absorbed:
        basis = basis.decorrelated(rows)
    coefficients = constant_coefficients(objective, rows)
    if loss.robust:
        coefficients = huber_fit(objective, basis, rows, layout, loss.parameter).coefficients
    elif method.is_newton and loss.quadratic and sample.complete and rows.rows > 2 * len(coefficients):
        # The pass then only corrects this fit, which keeps more digits.
        coefficients = classical_fit(objective, basis, *numbers_only(rows)).coefficients
    return _new_fit(request, method, basis, statistics, coefficients).with_trial(coefficients)


def from_pilot(request: Request, fit: Fit, sample: EncodedSample, layout: Layout) -> Fit | None:
    """Return the fit moved to a pilot, if that lets the scan be its first pass, and otherwise None."""
    loss, rows = request.objective.loss, sample.rows
    if not fit.method.is_newton or loss.quadratic or loss.outputs > 1 or request.initial is not None:
        return None
    if layout.size or layout.bags or len(layout.groups) > 1:  # the scan measures rows before they have indices
        return None
    if not _suits_a_pilot(sample, layout.width) or (loss.classifies and not rows.class_weights(2).all()):
        return None
    if loss.robust:  # `from_sample` has already fitted it
        return fit
    return fit.with_start(pilot_fit(request.objective, fit.basis, rows, layout).coefficients)


def _suits_a_pilot(sample: EncodedSample, coefficients: int) -> bool:
    """Return whether the sample is only a part of the data, from all over it, and enough for so many coefficients."""
    return sample.spread and not sample.complete and sample.rows.rows > _PILOT_ROWS_FOR_EACH * coefficients


def from_summary(request: Request, summary: Summary, layout: Layout, rereads: bool) -> Fit:
    """Return a fit that adds to what has been learned. With `rereads`, the rows of an unfinished job come again.

    It keeps the old loss until `after_scan`, which follows any new labels.
    """
    loss, method, coefficients = summary.objective.loss, first_method(request, layout), summary.coefficients
    if method.is_newton and loss.quadratic:
        if rereads:
            method = LBFGS()  # Newton's method would be done after the new rows
        else:
            coefficients = coefficients[: layout.width].copy()  # the scan measures rows before they have indices
    request = request._replace(objective=replace(request.objective, loss=loss))
    statistics = summary.statistics if summary.rows or rereads else Statistics.empty(summary.statistics.origin)
    fit = _new_fit(request, method, summary.basis, statistics, coefficients)
    fit.shrinkage = summary.shrinkage_for(request.objective)
    if summary.rows:
        fit.earlier = summary.rows
        fit.approximate = not summary.is_exact
        fit.earlier_classes = statistics.classes.copy()
    return fit.with_trial(coefficients)


def _new_fit(request: Request, method: StepMethod, basis: Basis, statistics: Statistics, coefficients: Array) -> Fit:
    """Return a fit of the request's objective that has had no pass."""
    return Fit(
        objective=request.objective,
        limits=request.limits,
        method=method,
        basis=basis,
        statistics=with_outcomes(statistics, request.objective),
        coefficients=coefficients,
    )


def with_outcomes(statistics: Statistics, objective: Objective) -> Statistics:
    """Return statistics that also find which levels have had events, if the loss needs that and they are empty."""
    if statistics.rows or objective.loss.link is IDENTITY:
        return statistics
    return replace(statistics, outcomes=np.zeros((0, 0), bool), follows_events=objective.loss.link is LOG)


def after_scan(fit: Fit, job: JobView) -> Fit:
    """Return the fit for the first learning pass, now that all levels, labels and scales are known."""
    request, layout = job.request, job.layout
    objective = request.objective.with_penalties(fit.objective.penalties(request.tuned))  # as an earlier job chose
    if request.warm:
        fit = extension.with_labels(fit, objective.loss, layout)
    fit = replace(fit, objective=objective)
    fit = replace(fit, method=method_after_scan(fit, job))
    if layout.absorbed and objective.loss.link is LOG and request.limits.epochs != 1:
        # From a constant, unshrunk effects would be thrown far. `glm` adds 0.1, which is too much for rare events.
        fit = fit.with_progress(added_to_targets=0.1 * min(1.0, fit.statistics.means[0] or 1.0))

    if request.initial is not None or (fit.method.is_textbook and request.rate and not request.warm):
        return fit.with_start(_equal_coefficients(fit, request.initial or 0.0, layout), layout)
    if request.warm or objective.loss.robust:
        return fit.with_start(grow_rows(fit.coefficients, layout.width + layout.size), layout)
    return _with_pilot(fit, job) or fit.with_start(_intercept_only(fit, layout), layout)


def _equal_coefficients(fit: Fit, value: float, layout: Layout) -> Array:
    """Return the coefficients that all have this value in standard coordinates, as `--initial-theta` asks."""
    objective = fit.objective
    theta = np.full((layout.width + layout.size, objective.loss.outputs), value, float)
    theta[0] *= objective.intercept
    scaling = fit.statistics.scaling(objective.intercept, objective.standardize)
    return CoordinateFrame(fit.basis, scaling, layout.flags).from_standard(theta)


def _with_pilot(fit: Fit, job: JobView) -> Fit | None:
    """Return a scanned fit with a pilot's coefficients and its curves' variances, or None if no pilot is worth it."""
    if not fit.has_matrix or fit.earlier:
        return None
    sample, layout = job.sample(), job.layout
    coefficients = (layout.width + layout.size) * fit.objective.loss.outputs
    if not (_suits_a_pilot(sample, coefficients) and sample.rows.rows < fit.statistics.rows / 2):
        return None
    pilot = pilot_fit(fit.objective, fit.basis, sample.rows, layout)
    reasons, variances = pilot.shrinkage.reasons, pilot.shrinkage.variances
    curves = {name: variances[name] for name in variances if reasons[name] == Reason.CURVE}
    shrinkage = replace(fit.shrinkage, reasons=dict.fromkeys(curves, Reason.CURVE), variances=curves)
    return replace(fit, shrinkage=shrinkage).with_start(pilot.coefficients, layout)


def _intercept_only(fit: Fit, layout: Layout) -> Array:
    """Return the coefficients of the best constant: for labels from the scan's counts, and else from the sample."""
    objective, statistics = fit.objective, fit.statistics
    coefficients = np.zeros((layout.width + layout.size, objective.loss.outputs))
    if objective.intercept and objective.loss.classifies:
        one_row = statistics.weight / statistics.observations(objective.weight_kind)  # keeps the margins finite
        coefficients[0] = objective.loss.margins_of(statistics.classes + one_row)
    elif objective.intercept:
        coefficients[0] = fit.coefficients[0]
    return coefficients


def without_matrix(fit: Fit, keep_sums: bool) -> Fit:
    """Return the fit with L-BFGS in place of the matrix. With `keep_sums`, the rows so far need not be read again."""
    wide = replace(fit, method=LBFGS())
    if keep_sums:
        wide.earlier = fit.sums.plus(fit.earlier) if fit.earlier else fit.sums
    return wide.with_trial(fit.coefficients)
