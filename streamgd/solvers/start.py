"""Which full-pass solver a model gets, and where it starts."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch, Layout
from streamgd.buffers import grown
from streamgd.errors import UsageError
from streamgd.objective.links import IDENTITY
from streamgd.solvers import earlier, growing
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.bgd import BGD
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.lbfgs import LBFGS
from streamgd.solvers.newton import Newton
from streamgd.solvers.pilot import constant_coefficients, numbers_only, pilot, robust_pilot
from streamgd.solvers.solver import Request, Sampled
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights

FULL_PASS: dict[str, type[FullPass]] = {solver.name: solver for solver in (Newton, LBFGS, BGD)}
MOST_COEFFICIENTS = {"auto": 2000, "newton": 5000}
"""How large a model gets a matrix."""
MOST_WITH_CURVES = 3000


def most_coefficients(request: Request, layout: Layout) -> int:
    """Curves gain more from a matrix than levels do, so they may make it larger."""
    most, smooth = MOST_COEFFICIENTS[request.solver], sum(grid.size for grid in layout.grids)
    return max(most, min(most + smooth * request.objective.loss.outputs, MOST_WITH_CURVES))


def _name(request: Request, layout: Layout) -> str:
    if request.solver == "bgd" and layout.grids:
        raise UsageError("Curves are too stiff for --solver bgd. Leave it out, or give --solver lbfgs.")
    if request.solver not in MOST_COEFFICIENTS:
        return request.solver
    coefficients = (layout.width + layout.size) * request.objective.loss.outputs
    return "newton" if coefficients <= most_coefficients(request, layout) else "lbfgs"


def _build(
    request: Request, name: str, basis: Basis, statistics: Statistics, coefficients: Array, **more: Any
) -> FullPass:
    more |= {"rate": request.rate} if name == "bgd" else {}
    return FULL_PASS[name].at(coefficients, request.objective, request.limits, basis, statistics, **more)


def from_sample(request: Request, sample: Batch, layout: Layout, complete: bool) -> FullPass:
    """The solver for the first read of the data. A `complete` sample has all of its rows."""
    objective, name, statistics = request.objective, _name(request, layout), Statistics.about(sample)
    basis = Basis.shifted(statistics.origin, objective.intercept)
    basis = basis.decorrelated(sample) if name == "newton" else basis
    coefficients = constant_coefficients(objective, sample)
    if objective.loss.robust:
        coefficients = robust_pilot(objective, basis, sample, layout, objective.loss.parameter).coefficients
    elif name == "newton" and objective.loss.quadratic and complete and sample.rows > 2 * len(coefficients):
        # The pass then only corrects this fit, which keeps more digits.
        coefficients = pilot(objective, basis, *numbers_only(sample)).coefficients
    return _build(request, name, basis, statistics, coefficients)


def pilot_before_scan(request: Request, solver: FullPass, sample: Sampled, layout: Layout) -> bool:
    """Move the solver to a fit to the sample, if the scan can then be its first pass. Says whether it did."""
    loss, rows = request.objective.loss, sample.rows
    if solver.name != "newton" or loss.quadratic or loss.outputs > 1 or request.initial is not None:
        return False
    indexed = layout.size or layout.bags or len(layout.groups) > 1  # the scan measures rows before they have indices
    if indexed or sample.complete or not sample.spread or not _is_enough(rows, layout.width):
        return False
    if loss.classifies and not rows.class_weights(2).all():
        return False
    if not loss.robust:  # which has had its pilot
        solver.start_at(pilot(request.objective, solver.basis, rows, layout).coefficients)
    return True


def _is_enough(sample: Batch, coefficients: int) -> bool:
    return sample.rows > 20 * coefficients


def from_weights(request: Request, weights: Weights, origin: Array, layout: Layout) -> FullPass:
    """A solver that starts from another's model, and knows nothing of the rows behind it."""
    basis = Basis.shifted(origin, request.objective.intercept)
    coefficients = Frame(basis, weights.scaling, layout.flags).from_standard(
        np.vstack([weights.dense.T, weights.sparse])
    )
    return _started(request, _name(request, layout), basis, Statistics.empty(origin), coefficients)


def from_solver(request: Request, old: FullPass, layout: Layout, rereads: bool) -> FullPass:
    """A solver that adds to what `old` has learned. With `rereads`, the rows of its unfinished job come again.

    It keeps the old loss until `after_scan`, which follows any new labels.
    """
    loss, coefficients = old.objective.loss, old.settled(layout).coefficients
    rows = old.earlier if rereads else old.knowledge(layout)
    name = _name(request, layout)
    if rereads and name == "newton" and loss.quadratic:
        name = "lbfgs"  # newton would be done after the new rows
    request = request._replace(objective=replace(request.objective, loss=loss))
    statistics = old.statistics if rows or rereads else Statistics.empty(old.statistics.origin)
    if rows and loss.link is not IDENTITY and rows is not old.earlier:
        free = old.penalty(layout).free
        free[old.basis.dependent] = False
        moved = earlier.revived(rows, statistics, loss, free)
        coefficients, rows = grown(coefficients, len(rows.coefficients)) + moved.coefficients - rows.coefficients, moved
    new = _started(request, name, old.basis, statistics, coefficients)
    new.variances = old.variances
    if rows:
        new.earlier = rows
        new.validated = old.validated if request.objective.l2 is None else new.validated
        new.earlier_classes = statistics.classes.copy() if rows is not old.earlier else old.earlier_classes
        if name != "newton" and old.confounding and len(old.confounding.features) and not old.confounding.pending:
            new.confounding = old.confounding  # without the matrix, passes would find it from the new rows alone
        new.approximate = old.approximate or not (loss.quadratic and rows.whole)
    return new


def _started(request: Request, name: str, basis: Basis, statistics: Statistics, coefficients: Array) -> FullPass:
    if name == "newton" and request.objective.loss.quadratic:
        coefficients = coefficients[
            : len(basis.origin)
        ].copy()  # the scan measures rows before their levels have an index
    return _build(request, name, basis, statistics, coefficients)


def after_scan(request: Request, solver: FullPass, layout: Layout, sample: Batch | None) -> FullPass:
    """The solver for the first learning pass, now that all levels, labels and scales are known."""
    objective = request.objective.penalised(solver.objective.penalties(request.tuned))  # as chosen in an earlier job
    request = request._replace(objective=objective)
    statistics, size = solver.statistics, layout.width + layout.size
    loss = objective.loss
    name = _name(request, layout) if solver.name == "newton" else solver.name
    coefficients = np.zeros((size, loss.outputs))
    if request.warm:
        solver = replace(solver)
        growing.relabel(solver, loss)
        growing.place_new_classes(solver, layout)
        coefficients[: len(solver.coefficients)] = solver.coefficients
    elif request.initial is not None or (name == "bgd" and request.rate):
        theta = np.full_like(coefficients, request.initial or 0.0)
        theta[0] *= objective.intercept
        scaling = statistics.scaling(objective.intercept, objective.standardize)
        coefficients = Frame(solver.basis, scaling, layout.flags).from_standard(theta)
    elif loss.robust:
        coefficients = grown(solver.coefficients, size)
    elif name == "newton" and sample and _is_enough(sample, coefficients.size) and sample.rows < statistics.rows / 2:
        trial = pilot(objective, solver.basis, sample, layout)
        coefficients, solver = trial.coefficients, replace(solver, variances=trial.variances)
    elif objective.intercept and loss.classifies:
        coefficients[0] = loss.margins_of(statistics.classes + statistics.weight / statistics.evidence)
    elif objective.intercept:
        coefficients[0] = solver.coefficients[0]
    kept = ("earlier", "approximate", "class_offsets", "confounding", "validated", "variances")
    carried = {name: getattr(solver, name) for name in kept}
    return _build(request, name, solver.basis, statistics, coefficients, **carried)


def without_matrix(solver: FullPass, keep_quadratic: bool) -> FullPass:
    """L-BFGS in place of Newton's method. With `keep_quadratic`, the rows summed so far need not be read again."""
    wide = LBFGS(**{field.name: getattr(solver, field.name) for field in fields(FullPass)})
    if keep_quadratic:
        wide.earlier = solver.running.plus(solver.earlier) if solver.earlier else solver.running
    wide.start_at(solver.coefficients)
    return wide
