"""Fits to a sample in memory, which save the first passes over the data."""

from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import TARGET, WEIGHT, Batch, Layout
from streamgd.objective.objective import Limits, Objective
from streamgd.objective.regression import Squared
from streamgd.solvers.basis import Basis
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.lbfgs import LBFGS
from streamgd.solvers.newton import Newton
from streamgd.solvers.quadratic import CURVATURE, ROWS
from streamgd.solvers.statistics import Statistics

_STEPS = 8
_CHEAP_STEPS = 30
_MOST_IN_A_MATRIX = 3000
_REWEIGHTINGS = 30
_CHEAP = 500  # coefficients
_ENOUGH_ROWS = 32_768
_THRESHOLD = 1.345 * 1.4826  # median errors. It is 95% efficient on normal errors.
_EXACT = 1e-6  # of the target's spread


class Robust(NamedTuple):
    coefficients: Array
    threshold: float


def constant_coefficients(objective: Objective, sample: Batch) -> Array:
    coefficients = np.zeros((sample.width, objective.loss.outputs))
    coefficients[0] = objective.loss.constant(sample) * objective.intercept
    return coefficients


def numbers_only(sample: Batch) -> tuple[Batch, Layout]:
    values = np.ascontiguousarray(sample.values[:, : TARGET + sample.width])
    return Batch.of_numbers(values), Layout.of_numbers(sample.width)


def _first_pass(
    objective: Objective, basis: Basis, sample: Batch, layout: Layout, kind: type[FullPass] = Newton
) -> FullPass:
    statistics = Statistics.about(sample)
    statistics.absorb(sample, statistics.measure(sample), layout.size, objective.loss.labels)
    solver = kind.at(constant_coefficients(objective, sample), objective, Limits(), basis, statistics, may_refine=False)
    solver.absorb(sample, solver.question().measure(sample), layout.size)
    return solver


def pilot(objective: Objective, basis: Basis, sample: Batch, layout: Layout) -> FullPass:
    return _fitted(_first_pass(objective, basis, sample, layout), sample, layout, _STEPS)


def rough_fit(objective: Objective, sample: Batch, layout: Layout) -> FullPass:
    """Of a model of any size, for the sake of its residuals."""
    basis = Basis.shifted(Statistics.about(sample).origin, objective.intercept).decorrelated(sample)
    if (layout.width + layout.size) * objective.loss.outputs <= _MOST_IN_A_MATRIX:
        return _fitted(_first_pass(objective, basis, sample, layout), sample, layout, 2 * _STEPS)
    return _fitted(_first_pass(objective, basis, sample, layout, LBFGS), sample, layout, _CHEAP_STEPS)


def _fitted(solver: FullPass, sample: Batch, layout: Layout, steps: int) -> FullPass:
    for step in range(steps):
        if step:
            solver.absorb(sample, solver.question().measure(sample), layout.size)
        penalty, first = solver.penalty(layout), solver.best or solver.running
        # Levels are held back by one row's worth, or a rare one that seems to have one label would run away.
        penalty.hold_levels(first.totals[CURVATURE] / first.totals[ROWS] / first.weight)
        solver = solver.after_pass(layout, penalty)
        if solver.converged or (not layout.size and _within_noise(solver)):
            break
    return solver


def _within_noise(solver: FullPass) -> bool:
    """The last step gained less than one row's loss. Further ones would only let a rare indicator run away."""
    return isinstance(solver, Newton) and 0 < solver.promise * solver.statistics.rows < (solver.loss or 0)


def robust_pilot(objective: Objective, basis: Basis, sample: Batch, layout: Layout, threshold: float | None) -> Robust:
    """Huber's fit by reweighted least squares. Without a `threshold`, it follows the median error of each fit."""
    sample, coefficients = sample.take(sample.weight > 0), constant_coefficients(objective, sample)
    if not sample.rows:
        return Robust(coefficients, threshold or 1.0)
    sample = sample.take(np.arange(0, sample.rows, 1 + sample.rows // _ENOUGH_ROWS))
    if layout.width + layout.size > min(_CHEAP, sample.rows / 2):
        sample, layout = numbers_only(sample)
    weight, squares = sample.weight.copy(), Objective(Squared(), intercept=objective.intercept)
    errors = np.abs(sample.target - sample.offset - objective.loss.constant(sample))
    spread = _median(errors[errors > 0], weight[errors > 0]) if errors.any() else 1.0
    # Where most targets are one value, the median error is 0 and says nothing of the others.
    least = spread * (_EXACT if _median(errors, weight) else 0.01)
    found = threshold or max(_THRESHOLD * _median(errors, weight), least)
    for _ in range(_REWEIGHTINGS if layout.width <= min(_CHEAP, sample.rows / 2) else 0):
        sample.values[:, WEIGHT] = weight * found / np.maximum(errors, found)
        solver = _first_pass(squares, basis, sample, layout).after_pass(layout)
        coefficients, before = solver.coefficients, errors
        errors = np.abs(sample.target - solver.weights(layout).margins(sample)[:, 0])
        found = threshold or max(_THRESHOLD * _median(errors, weight), least)
        if np.abs(errors - before).mean() < 1e-3 * found:
            break
    # Without any noise every threshold gives the same fit, and a wide one is the easiest.
    return Robust(coefficients, float(threshold or (spread if errors.max() <= _EXACT * spread else found)))


def huber_threshold(objective: Objective, sample: Batch, layout: Layout) -> float:
    basis = Basis.shifted(Statistics.about(sample).origin, objective.intercept).decorrelated(sample)
    return robust_pilot(objective, basis, sample, layout, None).threshold


def _median(values: Array, weights: Array) -> float:
    """The middle of the two medians that an even count has."""
    lower, upper = np.quantile(values, [0.5 - 1e-12, 0.5 + 1e-12], weights=weights, method="inverted_cdf")
    return float(lower + upper) / 2
