"""Fits to a sample in memory, which save the first passes over the data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT, Batch, Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Limits, Objective
from streamgd.objective.regression import Squared
from streamgd.solvers.basis import Basis
from streamgd.solvers.full_pass.cholesky import Cholesky
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.loop import after_pass
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.prior.blocks import BlockKind
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Reason
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import LOSS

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


def _begun(objective: Objective, basis: Basis, sample: Batch, layout: Layout, method: StepMethod) -> Fit:
    statistics = Statistics.about(sample)
    statistics.add_batch(sample, statistics.measure(sample), layout.size, objective.loss.labels)
    coefficients = constant_coefficients(objective, sample)
    return Fit(
        objective=objective,
        limits=Limits(),
        method=method,
        basis=basis,
        statistics=statistics,
        coefficients=coefficients,
        may_refine=False,
    ).trying(coefficients)


def _after_rows(fit: Fit, rows: Batch, layout: Layout) -> Fit:
    fit.add_rows(rows, layout)
    return after_pass(fit, layout)


def classical_fit(objective: Objective, basis: Basis, sample: Batch, layout: Layout) -> Fit:
    """Return the least-squares fit with no prior but the user's."""
    objective = replace(objective, l2=objective.ridge)
    return _after_rows(_begun(objective, basis, sample, layout, Cholesky()), sample, layout)


def pilot(objective: Objective, basis: Basis, sample: Batch, layout: Layout) -> Fit:
    """Return a fit to the sample that is good enough to start from."""
    return _fitted(_begun(objective, basis, sample, layout, Cholesky()), sample, layout, _STEPS)


def rough_fit(objective: Objective, sample: Batch, layout: Layout) -> Fit:
    """Return a fit of a model of any size, for the sake of its residuals."""
    basis = Basis.shifted(Statistics.about(sample).origin, objective.intercept).decorrelated(sample)
    if (layout.width + layout.size) * objective.loss.outputs <= _MOST_IN_A_MATRIX:
        return _fitted(_begun(objective, basis, sample, layout, Cholesky()), sample, layout, 2 * _STEPS)
    return _fitted(_begun(objective, basis, sample, layout, LBFGS()), sample, layout, _CHEAP_STEPS)


def _fitted(fit: Fit, sample: Batch, layout: Layout, steps: int) -> Fit:
    """Levels are always shrunk, since a rare one may have no events in the sample."""
    if fit.objective.estimates_prior and not fit.objective.loss.quadratic:
        levels = {block.name: Reason.NO_EVENTS for block in fit.prior(layout).blocks if block.kind is BlockKind.LEVELS}
        fit = replace(fit, shrinkage=replace(fit.shrinkage, reasons=levels, mundlak=Mundlak.none()))
    for _ in range(steps):
        fit = _after_rows(fit, sample, layout)
        progress = fit.progress
        # After a step that gained less than one row's loss, further ones would only let a rare indicator run away.
        within_noise = fit.best and 0 < progress.decrease * sample.rows < fit.best.totals[LOSS]
        if progress.done or progress.converged or (within_noise and fit.method.newton and not layout.grids):
            break
    return fit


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
        solver = classical_fit(squares, basis, sample, layout)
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
