"""Standardises while learning: the scales follow the columns' moments, and the weights follow the scales.

A weight changes with its column's scale in such a way that predictions stay. This module also keeps the margin's unit,
which rates are measured in, and does the forgetting for a `memory`.
"""

import math

from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference
from streamgd.solvers.sgd.kernel.context import StepContext
from streamgd.solvers.sgd.rules import Traits
from streamgd.solvers.sgd.settings import ObjectiveSettings, StepSettings
from streamgd.solvers.sgd.state import AVERAGE, CURVATURES, EXTRA, SQUARES, VALUE, ColumnMoments, SGDState
from streamgd.solvers.statistics import TOTAL, mean_and_variance, scale_of
from streamgd.solvers.weights import CENTER, FILL, INVERSE

_NEW_SCALE = 3.0  # a column that widens by more than this, beside the target, has entered another range
_FEW_VALUES = 100
_MOST_GROWTH = 1.5  # a slope learned from a few values in a narrow range is not trusted on a much wider one


@helper
def rescale(
    rule: Traits, objective: ObjectiveSettings, columns: ColumnMoments, state: SGDState, mean_weight: float
) -> bool:
    """Bring the scaling up to date with the moments. Returns whether a column has widened without the target."""
    widest = of_target = 1.0
    scaling, dense, directions = state.scaling, state.dense, state.directions
    for j in range(len(columns.origin)):
        mean, variance = mean_and_variance(columns.origin, columns.moments, j)
        center, inverse = scale_of(
            mean, variance, objective.intercept != 0 or j == 0, objective.standardize != 0 or j == 0
        )
        shift = (center - scaling[CENTER, j]) * scaling[INVERSE, j]
        growth = scaling[INVERSE, j] / inverse if inverse and scaling[INVERSE, j] else 1.0
        shrinking = 1 / growth
        scaling[CENTER, j] = center
        scaling[FILL, j] = mean
        scaling[INVERSE, j] = inverse
        state.extents[j] *= shrinking
        if j == 0:
            of_target = max(1.0, growth)
            continue
        for m in range(len(directions)):
            _keep_predictions(directions[m], j, shift, growth)
        if columns.moments[TOTAL, j] < _FEW_VALUES * mean_weight:
            growth = min(growth, _MOST_GROWTH)
        widest = max(widest, growth)
        for k in range(len(dense)):
            if rule.lazy:
                dense[k, EXTRA, 0] += dense[k, VALUE, j] * shift
                dense[k, EXTRA, j] *= growth
            _keep_predictions(dense[k, VALUE], j, shift, growth)
            _keep_predictions(dense[k, AVERAGE], j, shift, growth)
            dense[k, SQUARES, j] *= shrinking * shrinking
            dense[k, CURVATURES, j] *= shrinking * shrinking
    return widest > _NEW_SCALE * of_target


@kernel
def rescale_now(settings: StepSettings, columns: ColumnMoments, state: SGDState) -> None:
    """Call `rescale` from Python."""
    rescale(settings.rule, settings.objective, columns, reference(state), 0.0)


@helper
def _keep_predictions(weights: Array, j: int, shift: float, growth: float) -> None:
    """Adjust the intercept and weight j to a center that has moved by `shift`, and a scale that has grown."""
    weights[0] += weights[j] * shift
    weights[j] *= growth


@helper
def restart_averages(c: StepContext) -> None:
    """Let the dense averages start again, since slopes from another range would be far off on the new one.

    A warm start weighs the two ranges at its end instead.
    """
    if not c.epoch.warm:
        c.counters.averaged = 0


@helper
def mean_weight_of(c: StepContext) -> float:
    """Return the mean weight of the rows in the moments."""
    return float(c.columns.moments[TOTAL, 0] / c.counters.observed)


@helper
def refresh_unit(c: StepContext) -> None:
    """Set the margin's unit: the target's spread, or 1 under a link, or a robust loss's usual error if less."""
    mean, variance = mean_and_variance(c.columns.origin, c.columns.moments, 0)
    spread = math.sqrt(variance if c.objective.intercept and variance else variance + mean * mean)
    c.estimates.unit = spread if c.objective.identity_link and spread else 1.0
    if c.estimates.squared_error:
        c.estimates.unit = min(c.estimates.unit, math.sqrt(c.estimates.squared_error))


@helper
def track_errors(c: StepContext, error: float, drift: float, share: float) -> None:
    """Update the usual squared error, which gives a robust loss its unit.

    Such a loss's gradient does not shrink with the error, so its steps must. An error counts up to 1.5 times the usual
    one. The drift, how far the prediction has run from its average, keeps the unit large while a weight is on its way.
    """
    usual = c.estimates.squared_error
    square = min(error * error, 2.25 * usual) if usual else error * error
    c.estimates.squared_error += (square + (8 * drift) ** 2 - usual) * share


@helper
def forget(c: StepContext) -> None:
    """Scale the moments, the squared gradients and the counts down to `memory` rows' worth."""
    counters, memory, moments = c.counters, c.method.memory, c.columns.moments
    if counters.observed > memory:
        kept = memory / counters.observed
        for j in range(moments.shape[1]):
            c.state.extents[j] *= kept
            for field in range(3):
                moments[field, j] *= kept
        counters.observed = memory
    if counters.seen > memory:
        kept = memory / counters.seen
        _scale_sums(c.rule, c.state.dense, kept)
        _scale_sums(c.rule, c.state.along, kept)
        c.penalties.mass *= kept
        counters.seen = memory
        counters.distinct = min(counters.distinct, memory)
        counters.averaged = min(counters.averaged, memory)


@helper
def _scale_sums(rule: Traits, dense: Array, kept: float) -> None:
    """Keep this share of the dense weights' summed squared gradients and curvatures."""
    for k in range(len(dense)):
        for j in range(dense.shape[2]):
            dense[k, SQUARES, j] *= 1.0 if rule.mean_squares else kept
            dense[k, CURVATURES, j] *= kept
