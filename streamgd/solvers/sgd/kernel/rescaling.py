"""Standardising while learning: weights follow a change of scale, so that predictions stay."""

import math

from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference
from streamgd.solvers.sgd.rules import Traits
from streamgd.solvers.sgd.settings import Settings
from streamgd.solvers.sgd.state import AVERAGE, CURVATURES, EXTRA, SQUARES, VALUE, ColumnMoments, SGDState, StepContext
from streamgd.solvers.statistics import TOTAL, mean_and_variance, scale_of
from streamgd.solvers.weights import CENTER, FILL, INVERSE

_NEW_SCALE = 3.0
_FEW_VALUES = 100
_MOST_GROWTH = 1.5  # a slope learned from a few values in a narrow range is not trusted on a much wider one


@helper
def rescale(rule: Traits, settings: Settings, columns: ColumnMoments, state: SGDState, mean_weight: float) -> bool:
    """Bring the scaling up to date with the moments. Says whether a known column has widened without the target."""
    widest = of_target = 1.0
    scaling, dense, directions = state.scaling, state.dense, state.directions
    for j in range(len(columns.origin)):
        mean, variance = mean_and_variance(columns.origin, columns.moments, j)
        center, inverse = scale_of(
            mean, variance, settings.intercept != 0 or j == 0, settings.standardize != 0 or j == 0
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
            _follow(directions[m], j, shift, growth)
        if columns.moments[TOTAL, j] < _FEW_VALUES * mean_weight:
            growth = min(growth, _MOST_GROWTH)
        widest = max(widest, growth)
        for k in range(len(dense)):
            if rule.lazy:
                dense[k, EXTRA, 0] += dense[k, VALUE, j] * shift
                dense[k, EXTRA, j] *= growth
            _follow(dense[k, VALUE], j, shift, growth)
            _follow(dense[k, AVERAGE], j, shift, growth)
            dense[k, SQUARES, j] *= shrinking * shrinking
            dense[k, CURVATURES, j] *= shrinking * shrinking
    return widest > _NEW_SCALE * of_target


@kernel
def rescale_now(settings: Settings, columns: ColumnMoments, state: SGDState) -> None:
    rescale(settings.rule, settings, columns, reference(state), 0.0)


@helper
def _follow(weights: Array, j: int, shift: float, growth: float) -> None:
    weights[0] += weights[j] * shift
    weights[j] *= growth


@helper
def restart_averages(c: StepContext) -> None:
    """Slopes from another range would be far off on the new one. A warm start weighs the ranges at its end."""
    if not c.settings.pools:
        c.counters.averaged = 0


@helper
def mean_weight_of(c: StepContext) -> float:
    return float(c.columns.moments[TOTAL, 0] / c.counters.observed)


@helper
def find_unit(c: StepContext) -> None:
    mean, variance = mean_and_variance(c.columns.origin, c.columns.moments, 0)
    spread = math.sqrt(variance if c.settings.intercept and variance else variance + mean * mean)
    c.estimates.unit = spread if c.settings.identity_link and spread else 1.0
    if c.estimates.squared_error:
        c.estimates.unit = min(c.estimates.unit, math.sqrt(c.estimates.squared_error))


@helper
def follow_errors(c: StepContext, error: float, drift: float, share: float) -> None:
    """Track the unit of a robust loss, whose gradient does not shrink with the error and whose steps therefore must.

    It is the usual error, outliers aside. The drift, how far the prediction has run from its average, keeps
    it large while some weight is still on its way.
    """
    usual = c.estimates.squared_error
    square = min(error * error, 2.25 * usual) if usual else error * error
    c.estimates.squared_error += (square + (8 * drift) ** 2 - usual) * share


@helper
def forget(c: StepContext) -> None:
    """Keep only `memory` rows' worth of what slows learning down."""
    counters, memory, moments = c.counters, c.settings.memory, c.columns.moments
    if counters.observed > memory:
        kept = memory / counters.observed
        for j in range(moments.shape[1]):
            c.state.extents[j] *= kept
            for field in range(3):
                moments[field, j] *= kept
        counters.observed = memory
    if counters.seen > memory:
        kept = memory / counters.seen
        _fade(c.rule, c.state.dense, kept)
        _fade(c.rule, c.state.along, kept)
        c.penalties.mass *= kept
        counters.seen = memory
        counters.distinct = min(counters.distinct, memory)
        counters.averaged = min(counters.averaged, memory)


@helper
def _fade(rule: Traits, dense: Array, kept: float) -> None:
    for k in range(len(dense)):
        for j in range(dense.shape[2]):
            dense[k, SQUARES, j] *= 1.0 if rule.mean_squares else kept
            dense[k, CURVATURES, j] *= kept
