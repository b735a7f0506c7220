"""Fits to a sample in memory, by the same loop as those to all the data.

`start.py` begins from one, which saves the first passes. Planning uses them for residuals and for Huber's threshold.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT, Batch, Layout
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Limits, Objective
from streamgd.objective.regression import Squared
from streamgd.solvers.basis import Basis
from streamgd.solvers.full_pass.cholesky import Cholesky
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.loop import after_pass
from streamgd.solvers.full_pass.method import StepMethod
from streamgd.solvers.full_pass.method_choice import MOST_WITH_CURVES
from streamgd.solvers.prior.blocks import BlockKind
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.shrinkage import Reason
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import LOSS

_NEWTON_STEPS = 8  # are usually enough to come within a sample's noise
_LBFGS_STEPS = 30  # the same

# Huber's fit solves least squares dozens of times, so it is kept small.
_REWEIGHTINGS = 30
_MOST_REWEIGHTED_COEFFICIENTS = 500
_MOST_REWEIGHTED_ROWS = 32_768
_HUBER_THRESHOLD = 1.345 * 1.4826  # times the median error: 1.345 standard deviations, 95% efficient on normal errors
_NO_NOISE = 1e-6  # of the target's spread. Smaller errors are rounding.


def constant_coefficients(objective: Objective, sample: Batch) -> Array:
    """Return the dense coefficients of about the best model that has only an intercept."""
    coefficients = np.zeros((sample.width, objective.loss.outputs))
    coefficients[0] = objective.loss.constant(sample) * objective.intercept
    return coefficients


def numbers_only(sample: Batch) -> tuple[Batch, Layout]:
    """Return the rows with only their dense features, and the layout of those."""
    values = np.ascontiguousarray(sample.values[:, : TARGET + sample.width])
    return Batch.of_numbers(values), Layout.of_numbers(sample.width)


def classical_fit(objective: Objective, basis: Basis, sample: Batch, layout: Layout) -> Fit:
    """Return the least-squares fit with no prior but the user's."""
    fit = _start_fit(replace(objective, l2=objective.ridge), basis, sample, layout, Cholesky())
    fit.add_rows(sample, layout)
    return after_pass(fit, layout)


def pilot_fit(objective: Objective, basis: Basis, sample: Batch, layout: Layout) -> Fit:
    """Return a fit that is good enough to start from. It stands for many more rows, so its numbers are not shrunk."""
    fit = _start_fit(replace(objective, inference=True), basis, sample, layout, Cholesky())
    return _take_steps(fit, sample, layout, _NEWTON_STEPS)


def rough_fit(objective: Objective, sample: Batch, layout: Layout) -> Fit:
    """Return a fit of a model of any size, for the sake of its residuals."""
    has_matrix = (layout.width + layout.size) * objective.loss.outputs <= MOST_WITH_CURVES
    fit = _start_fit(objective, _basis_of(objective, sample), sample, layout, Cholesky() if has_matrix else LBFGS())
    return _take_steps(fit, sample, layout, 2 * _NEWTON_STEPS if has_matrix else _LBFGS_STEPS)


def loss_from_sample(objective: Objective, sample: Batch, layout: Layout) -> Loss:
    """Return the loss with the parameter that a rough fit estimates. Full passes start from it, and SGD keeps it."""
    if not sample.weight.any():
        return objective.loss
    return rough_fit(replace(objective, l1=0.0, l2=None), sample, layout).objective.loss


def _basis_of(objective: Objective, sample: Batch) -> Basis:
    """Return a basis about the sample's typical values, with its nearly dependent columns taken apart."""
    return Basis.shifted(Statistics.about(sample).origin, objective.intercept).decorrelated(sample)


def _start_fit(objective: Objective, basis: Basis, sample: Batch, layout: Layout, method: StepMethod) -> Fit:
    """Return a fit at the best constant, which has the sample's statistics and has had no pass."""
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
    ).with_trial(coefficients)


def _take_steps(fit: Fit, sample: Batch, layout: Layout, steps: int) -> Fit:
    """Return the fit after up to so many steps. Unless the loss is squared it shrinks levels, which may lack events."""
    if fit.objective.estimates_prior and not fit.objective.loss.quadratic:
        levels = {block.name: Reason.NO_EVENTS for block in fit.prior(layout).blocks if block.kind is BlockKind.LEVELS}
        fit = replace(fit, shrinkage=replace(fit.shrinkage, reasons=levels, mundlak=Mundlak.empty()))
    for _ in range(steps):
        fit.add_rows(sample, layout)
        fit = after_pass(fit, layout)
        progress = fit.progress
        # After a step that gains less than one row's loss, further ones would only let a rare indicator diverge.
        within_noise = fit.best and 0 < progress.decrease * sample.rows < fit.best.totals[LOSS]
        if progress.done or progress.converged or (within_noise and fit.method.is_newton and not layout.grids):
            break
    return fit


class HuberFit(NamedTuple):
    """A robust fit, and the error beyond which its loss grows only linearly."""

    coefficients: Array
    threshold: float


def huber_fit(objective: Objective, basis: Basis, sample: Batch, layout: Layout, threshold: float | None) -> HuberFit:
    """Return Huber's fit, by least squares in which a row's weight is multiplied by min(1, threshold / |error|).

    Without a `threshold`, one is found anew from the median error of each fit, as in statsmodels' `RLM`.
    """
    coefficients = constant_coefficients(objective, sample)
    sample = sample.take(sample.weight > 0)
    if not sample.rows:
        return HuberFit(coefficients, threshold or 1.0)
    sample = sample.take(np.arange(0, sample.rows, 1 + sample.rows // _MOST_REWEIGHTED_ROWS))  # a copy, to reweight
    most_coefficients = min(_MOST_REWEIGHTED_COEFFICIENTS, sample.rows / 2)
    if layout.width + layout.size > most_coefficients:
        sample, layout = numbers_only(sample)

    weights, least_squares = sample.weight.copy(), Objective(Squared(), intercept=objective.intercept)
    errors = np.abs(sample.target - sample.offset - objective.loss.constant(sample))
    spread = _weighted_median(errors[errors > 0], weights[errors > 0]) if errors.any() else 1.0
    # Where most targets are one value, the median error is 0 and says nothing of the others.
    least_threshold = spread * (_NO_NOISE if _weighted_median(errors, weights) else 0.01)

    def threshold_for(errors: Array) -> float:
        return threshold or max(_HUBER_THRESHOLD * _weighted_median(errors, weights), least_threshold)

    current = threshold_for(errors)
    if layout.width <= most_coefficients:
        for _ in range(_REWEIGHTINGS):
            sample.values[:, WEIGHT] = weights * current / np.maximum(errors, current)
            fit = classical_fit(least_squares, basis, sample, layout)
            coefficients, last_errors = fit.coefficients, errors
            errors = np.abs(sample.target - fit.weights(layout).margins(sample)[:, 0])
            current = threshold_for(errors)
            if np.abs(errors - last_errors).mean() < 1e-3 * current:
                break
    if not threshold and errors.max() <= _NO_NOISE * spread:
        current = spread  # without noise every threshold gives the same fit, and a wide one is the easiest
    return HuberFit(coefficients, float(current))


def huber_threshold(objective: Objective, sample: Batch, layout: Layout) -> float:
    """Return the default of `--delta`: the threshold that Huber's fit to the sample settles on."""
    return huber_fit(objective, _basis_of(objective, sample), sample, layout, None).threshold


def _weighted_median(values: Array, weights: Array) -> float:
    """Return the weighted median. Where half the weight ends between two values, it is their mean."""
    lower, upper = np.quantile(values, [0.5 - 1e-12, 0.5 + 1e-12], weights=weights, method="inverted_cdf")
    return float(lower + upper) / 2
