"""Which solver a job gets, and where it starts."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import TARGET, Batch, Layout
from streamgd.model import recipe
from streamgd.objective.objective import Objective
from streamgd.settings import Settings
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.bgd import BGD
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.lbfgs import LBFGS
from streamgd.solvers.newton import Newton
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums import CURVATURE, ROWS, Sums

FULL_PASS: dict[str, type[FullPass]] = {"newton": Newton, "lbfgs": LBFGS, "bgd": BGD}
MOST_WEIGHTS = {"auto": 2000, "newton": 5000}
"""How large a model gets a matrix."""
MANY_ROWS = 1_000_000
"""With more, a wide model is as good after an epoch of SGD as after dozens of full passes."""
_CHEAP_PILOT = 500
_PILOT_STEPS = 8


def choose(settings: Settings, weights: int, rows: int | None) -> str:
    if recipe.needs_sgd(settings):
        return "sgd"
    if settings.solver not in MOST_WEIGHTS:
        return settings.solver
    if weights <= MOST_WEIGHTS[settings.solver]:
        return "newton"
    return "sgd" if settings.solver == "auto" and (rows or 0) > MANY_ROWS and not settings.l1 else "lbfgs"


def full_pass(
    name: str, settings: Settings, objective: Objective, basis: Basis, statistics: Statistics, point: Array, **more: Any
) -> FullPass:
    more |= {"rate": settings.learning_rate} if name == "bgd" else {}
    more |= {"objective": objective, "limits": recipe.limits(settings), "basis": basis, "statistics": statistics}
    solver = FULL_PASS[name](point=point, running=Sums.empty(point, 0), **more)
    solver.start_at(point)
    return solver


def after_survey(
    solver: FullPass, settings: Settings, objective: Objective, layout: Layout, sample: Batch | None
) -> FullPass:
    """The solver for the first learning pass, now that all levels, labels and scales are known."""
    loss, size, statistics = objective.loss, layout.width + layout.size, solver.statistics
    name = "lbfgs" if solver.name == "newton" and choose(settings, size * loss.outputs, 0) != "newton" else solver.name
    point = np.zeros((size, loss.outputs))
    if settings.warm_start and solver.objective.loss == loss:
        point[: len(solver.point)] = solver.point
    elif settings.initial_theta is not None or (name == "bgd" and settings.learning_rate):
        theta = np.full_like(point, settings.initial_theta or 0.0)
        theta[0] *= objective.intercept
        scaling = statistics.scaling(objective.intercept, objective.standardize)
        point = Frame(solver.basis, scaling, layout.flags).from_standard(theta)
    elif name == "newton" and sample and 20 * size * loss.outputs < sample.rows < statistics.rows / 2:
        point = pilot(objective, solver.basis, sample, layout).point
    elif objective.intercept and loss.classifies:
        point[0] = loss.margins_of(statistics.classes + statistics.weight / statistics.evidence)
    elif objective.intercept:
        point[0] = solver.point[0]
    return full_pass(name, settings, objective, solver.basis, statistics, point, earlier=solver.earlier)


def without_matrix(solver: FullPass, keep_sums: bool) -> FullPass:
    """L-BFGS in place of Newton's method. With `keep_sums`, the rows summed so far need not be read again."""
    wide = LBFGS(**{field.name: getattr(solver, field.name) for field in fields(FullPass)})
    if keep_sums:
        wide.earlier = solver.running
        if solver.earlier:
            wide.earlier = solver.running.plus(solver.earlier)
    wide.start_at(solver.point)
    return wide


def constant_point(objective: Objective, sample: Batch) -> Array:
    point = np.zeros((sample.width, objective.loss.outputs))
    point[0] = objective.loss.constant(sample) * objective.intercept
    return point


def numbers_only(sample: Batch) -> tuple[Batch, Layout]:
    values = np.ascontiguousarray(sample.values[:, : TARGET + sample.width])
    return Batch.of_numbers(values), Layout.of_numbers(sample.width)


def pilot(objective: Objective, basis: Basis, sample: Batch, layout: Layout) -> FullPass:
    """A fit to the sample, which saves the first few passes over the data."""
    statistics, point = Statistics.about(sample), constant_point(objective, sample)
    labels = objective.loss.labels
    statistics.absorb(sample, statistics.measure(sample), layout.size, labels)
    solver = full_pass("newton", Settings(target=""), objective, basis, statistics, point, may_refine=False)
    for _ in range(_PILOT_STEPS):
        solver.absorb(sample, solver.question().measure(sample), layout.size)
        penalty, first = solver.penalty(layout), solver.best or solver.running
        # Levels are held back by one row's worth, or a rare one that seems to have one label would run away.
        penalty.ridge[layout.width :] += first.totals[CURVATURE] / first.totals[ROWS] / first.weight
        solver = solver.after_pass(layout, penalty)
        if solver.converged:
            break
    return solver


def huber_threshold(objective: Objective, sample: Batch, layout: Layout) -> float:
    """1.345 robust standard deviations of the residuals, which is 95% efficient on normal errors."""
    sample = sample.take(sample.weight > 0)
    if layout.width + layout.size > _CHEAP_PILOT:
        sample, layout = numbers_only(sample)
    target, threshold = sample.target, 1.0
    residuals = target - sample.offset - objective.loss.constant(sample)
    basis = Basis.shifted(Statistics.about(sample).origin, objective.intercept).decorrelated(sample)
    for fits_left in range(3 if layout.width <= min(_CHEAP_PILOT, sample.rows / 4) else 0, -1, -1):
        sizes = np.abs(residuals)
        threshold = 1.345 * max(1.4826 * np.median(sizes), 0.01 * np.quantile(sizes, 0.9)) or threshold
        if fits_left:
            trial = replace(objective, loss=replace(objective.loss, parameter=threshold))
            residuals = target - pilot(trial, basis, sample, layout).weights(layout).margins(sample)[:, 0]
    return float(threshold)
