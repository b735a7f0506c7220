"""How far a step goes: each weight's gain, and the damping of a row.

Every rule but the textbook's takes a row's implicit step, which follows the gradient where the step ends and so
cannot overshoot. With q for how far a unit of gradient moves the row's margin, and h for the curvature, that damps
the gradient by about 1 / (1 + q h).
"""

import math

from streamgd.batches.batch import MANY_LEVELS, TARGET
from streamgd.core.arrays import Array
from streamgd.jit import Lanes, helper, spans, total, within
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, REACH, expected_curvature, row_loss
from streamgd.solvers.sgd.kernel.beliefs import overlap_of, revise
from streamgd.solvers.sgd.rules import Adaptive, gain_of
from streamgd.solvers.sgd.state import (
    COUNT,
    CURVATURES,
    EXPLAINED,
    GAIN,
    SQUARES,
    VALUE,
    Features,
    StepContext,
    learning_rate,
    usual_curvature,
    usual_dispersion,
)
from streamgd.solvers.statistics import RARE, mean_and_variance
from streamgd.solvers.weights import INVERSE

LEVEL_SPREAD = 0.35
"""How far apart levels are taken to lie: in standard deviations of the target, or in units of a logarithmic link."""
_USUAL_RATE = Adaptive.rate
_LEAST_NEWTON_STEPS = 2.0
_FIRST_ROWS = 64
_LARGE = 4.0
_SQUARES, _COUNT, _EXCESS = range(3)
_ENDLESS = 1e300  # the squares and the count of a feature that has no index, which leave it no gain


@helper
def _floor(c: StepContext, count: Lanes) -> Lanes:
    """Stands in for the squared gradients not yet seen."""
    return (
        c.estimates.squared_gradient / (1 + count) if c.rule.mean_squares else c.estimates.squared_gradient
    ) + 1e-200


@helper
def refresh(c: StepContext) -> None:
    """What changes slowly, and costs a square root for each weight, is worked out only now and then."""
    counters, estimates, one_pass = c.counters, c.estimates, c.settings.one_pass
    interval = 1 + int(min(counters.seen / 64, 1023))
    counters.due = counters.rows + interval
    estimates.dispersion = usual_dispersion(estimates)
    passes = counters.seen / one_pass if one_pass else 1.0
    c.penalties.shrinkage = estimates.dispersion / (LEVEL_SPREAD * estimates.unit) ** 2 * passes
    for k in range(len(c.state.dense)):
        _find_gains(c, c.state.dense[k])
        _find_gains(c, c.state.along[k])
    if c.rule.second_order and c.settings.shrinks and len(c.columns.origin) > MANY_LEVELS:
        _shrink_indicators(c, interval)


@helper
def _find_gains(c: StepContext, w: Array) -> None:
    """With a gain far above Newton's, a weight soon forgets the few large values that ought to hold it."""
    floor, most = _floor(c, c.counters.seen), c.settings.newton_steps / (_USUAL_RATE * c.estimates.unit)
    for j in range(w.shape[1]):
        w[GAIN, j] = gain_of(c.rule.code, w[SQUARES, j] + floor)
        curvature = w[CURVATURES, j] * (1 - w[EXPLAINED, j])
        if c.rule.second_order and w[GAIN, j] * curvature > most:
            w[GAIN, j] = most / curvature
        elif c.settings.standardize and c.counters.seen > _FIRST_ROWS:
            w[GAIN, j] = max(w[GAIN, j], _least_gain(c, c.counters.seen))


@helper
def _least_gain(c: StepContext, rows: Lanes) -> Lanes:
    """With a gain far below Newton's, a rare feature never gets to a large effect. A parabola is sure of the way."""
    if not (c.rule.second_order and c.settings.quadratic):
        return 0.0
    return _LEAST_NEWTON_STEPS / (_USUAL_RATE * c.estimates.unit * c.estimates.curvature * (rows + 1))


@helper
def _bayes_gain(c: StepContext, squares: Lanes, precision: float, rate: float) -> Lanes:
    """For a weight with a normal prior: a step of 1 / (the prior's precision + the curvature so far)."""
    return c.estimates.dispersion / ((squares + c.estimates.dispersion * precision) * rate)


@helper
def _is_rare_indicator(c: StepContext, j: int) -> bool:
    mean, variance = mean_and_variance(c.columns.origin, c.columns.moments, j)
    return 0 <= mean < RARE and abs(variance - mean * (1 - mean)) <= 1e-6 * mean


@helper
def _shrink_indicators(c: StepContext, interval: int) -> None:
    """Many rare columns of 0 and 1 are many levels by another name."""
    dense, rate, found = c.state.dense, learning_rate(c), 0
    for j in range(1, dense.shape[2]):
        found += _is_rare_indicator(c, j)
    for j in range(1, dense.shape[2] if found > MANY_LEVELS else 0):
        precision = c.penalties.shrinkage * c.state.scaling[INVERSE, j] ** 2
        for k in range(len(dense) if precision and _is_rare_indicator(c, j) else 0):
            dense[k, GAIN, j] = _bayes_gain(c, dense[k, SQUARES, j], precision, rate)
            if c.settings.one_pass:  # rows that come again would outweigh a prior that is only in the gain
                dense[k, VALUE, j] /= 1 + rate * dense[k, GAIN, j] * precision * interval / c.counters.seen


@helper
def gathered_gain(c: StepContext, w: Array) -> Lanes:
    """Return the gain of a sparse weight at the end of a mini-batch."""
    return gain_of(c.rule.code, w[SQUARES] + _floor(c, w[COUNT]))


@helper
def _sparse_leverage(c: StepContext, k: int, count: int) -> float:
    """Find the gains of the row's sparse weights, many at once, since each takes a root and a division.

    No sample may have shown how large an entry is, so a large one learns as in units that make it usual.
    """
    _, active, amounts = c.scratch.features.row
    held, gains, factors = c.scratch.held, c.scratch.gains[k], len(c.state.levels)
    for a in range(count):
        held[_SQUARES, a] = held[_COUNT, a] = _ENDLESS
        held[_EXCESS, a] = max(1.0, abs(amounts[a]) / _LARGE) if a >= factors and c.settings.standardize else 1.0
        if active[a] >= 0:
            held[_SQUARES, a] = c.state.sparse[active[a], k, SQUARES]
            held[_COUNT, a] = c.state.sparse[active[a], k, COUNT]
    pushes = 0.0
    for span in spans(0, count):
        amount, excess = within(amounts, span, count), held[_EXCESS][span]
        squares = held[_SQUARES][span] + _floor(c, held[_COUNT][span]) * excess * excess
        gains[span] = gain = gain_of(c.rule.code, squares) / excess
        pushes += gain * amount * amount
    return total(pushes)


@helper
def dense_leverage(c: StepContext, k: int, features: Features) -> float:
    """How far a unit of gradient moves the margin through the dense weights, at a rate of 1."""
    gains, z, u = c.state.dense[k, GAIN], features.row.z, features.u
    pushes = 0.0
    for j in spans(1, len(z)):
        pushes += gains[j] * z[j] * z[j]
    for m in spans(1, len(u)):
        pushes += c.state.along[k, GAIN][m] * u[m] * u[m]
    return float(gains[0] * z[0] + total(pushes))


@helper
def damping(c: StepContext, values: Array, relative: float, rate: float, count: int) -> float:
    """Return the share of its gradient that the row applies to weights that take steps.

    It also finds the gains of its sparse weights or, if they are beliefs, revises them.
    """
    state, out, gains, batch_size = c.state, c.scratch.out, c.scratch.gains, c.settings.batch_size
    _, active, amounts = c.scratch.features.row
    step, least = relative * min(2, len(state.dense)), 1.0
    for k in range(len(state.dense)):
        leverage = shared = rate * dense_leverage(c, k, c.scratch.features)
        if count and c.rule.second_order:
            leverage += c.scratch.variances[k]
        elif count:
            leverage += rate * _sparse_leverage(c, k, count)
            for a in range(count if batch_size > 1 else 0):
                if active[a] >= 0:
                    shared += rate * gains[k, a] * amounts[a] ** 2 * state.sparse[active[a], k, COUNT] / c.counters.seen
        curvature = out[CURVATURE, k]
        kept = implicit_share(c, values, out, k, step * leverage)
        if count and c.rule.second_order:
            # The curvature of the parabola that would lead to the same place as the implicit step.
            secant = curvature if c.settings.likelihood else usual_curvature(c.estimates)
            secant *= overlap_of(len(state.dense))
            secant = max(secant, (1 / kept - 1) / (step * leverage)) if kept < 1 else secant
            revise(c, k, count, relative * out[GRADIENT, k], relative * secant, leverage * step / relative, relative)
        if batch_size > 1:
            # The other rows push too. Their share must not depend on this row's target, or it would bias.
            usual = expected_curvature(c.loss, out[MARGIN, k], curvature)
            usual = max(usual, math.sqrt(c.estimates.squared_gradient) / c.estimates.unit)
            kept /= 1 + kept * step * (batch_size - 1) * shared * usual
        least = min(least, kept)
    return least


@helper
def implicit_share(c: StepContext, values: Array, out: Array, k: int, q: float) -> float:
    kept = 1 / (1 + q * out[CURVATURE, k])
    if c.settings.quadratic:
        return float(kept)
    distance = q * abs(out[GRADIENT, k])
    if c.settings.log_link and distance > 0.5:
        return float(_bisected(c, values, out, q) / distance)
    return float(min(kept, out[REACH, k] / distance) if out[REACH, k] > 0 else kept)


@helper
def _bisected(c: StepContext, values: Array, out: Array, q: float) -> float:
    """The length of a long step, over which an exponential is nothing like a parabola.

    `out` is left with the curvature where the step ends.
    """
    margin, gradient = out[MARGIN, 0], out[GRADIENT, 0]
    sign = math.copysign(1.0, gradient)
    low, high = 0.0, min(q * abs(gradient), abs(margin) + 100)
    while high - low > 1e-3 + 1e-12 * high:
        middle = (low + high) / 2
        out[MARGIN, 0] = margin - sign * middle
        row_loss(c.loss, values[TARGET], out)  # read sooner, the target would cost every row a logarithm
        if middle < q * sign * out[GRADIENT, 0]:
            low = middle
        else:
            high = middle
    out[MARGIN, 0] = margin
    out[GRADIENT, 0] = gradient
    return float(low + high) / 2
