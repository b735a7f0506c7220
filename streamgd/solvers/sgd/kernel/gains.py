"""The gain of each weight: its own factor on the learning rate.

A rule finds it from the weight's squared gradients. The rule `adaptive` then keeps it within a few times Newton's step.
The gains of dense weights are kept in the state between refreshes, and those of sparse ones are found for each row.
"""

from streamgd.batches.batch import MANY_LEVELS
from streamgd.core.arrays import Array
from streamgd.jit import Lanes, helper, spans, total, within
from streamgd.solvers.sgd.kernel.context import StepContext, StepFeatures, epochs_so_far, learning_rate
from streamgd.solvers.sgd.rules import Adaptive, gain_of
from streamgd.solvers.sgd.state import COUNT, CURVATURES, EXPLAINED, GAIN, SQUARES, VALUE, usual_dispersion
from streamgd.solvers.statistics import RARE, mean_and_variance
from streamgd.solvers.weights import INVERSE

_LEVEL_SPREAD = 0.35
"""How far apart levels without beliefs are taken to lie: in standard deviations of the target, or units of the link."""
_USUAL_RATE = Adaptive.rate
_LEAST_NEWTON_STEPS = 2.0  # under least squares, a gain is at least this multiple of Newton's
_FIRST_ROWS = 64  # until then the scales are too unsure for that floor
_LARGE_ENTRY = 4.0  # an entry beyond this learns as if it were in larger units
_SQUARES, _COUNT, _EXCESS = range(3)
"""The lines of `StepScratch.gain_inputs`."""
_ENDLESS = 1e300  # the squares and the count of a feature that has no index, which leave it no gain


@helper
def _unseen_squares(c: StepContext, count: Lanes) -> Lanes:
    """Return what one usual row would add to the squared gradients of a weight, so that a first step is finite."""
    usual = c.estimates.squared_gradient
    return (usual / (1 + count) if c.rule.mean_squares else usual) + 1e-200


@helper
def refresh_gains(c: StepContext) -> None:
    """Work out the dispersion and the dense gains, and set when that is next due: after another 64th of the rows."""
    counters, estimates = c.counters, c.estimates
    interval = 1 + int(min(counters.seen / 64, 1023))
    counters.due = counters.rows + interval
    estimates.dispersion = usual_dispersion(estimates)
    c.penalties.shrinkage = estimates.dispersion / (_LEVEL_SPREAD * estimates.unit) ** 2 * epochs_so_far(c)
    for k in range(len(c.state.dense)):
        _set_dense_gains(c, c.state.dense[k])
        _set_dense_gains(c, c.state.along[k])
    if c.rule.second_order and c.objective.estimates_prior and len(c.columns.origin) > MANY_LEVELS:
        _shrink_indicators(c, interval)


@helper
def _set_dense_gains(c: StepContext, w: Array) -> None:
    """Set the gains of one output. Far above Newton's, a weight soon forgets the few large values that hold it."""
    unseen, most = _unseen_squares(c, c.counters.seen), c.epoch.newton_steps / (_USUAL_RATE * c.estimates.unit)
    for j in range(w.shape[1]):
        w[GAIN, j] = gain_of(c.rule.code, w[SQUARES, j] + unseen)
        curvature = w[CURVATURES, j] * (1 - w[EXPLAINED, j])
        if c.rule.second_order and w[GAIN, j] * curvature > most:
            w[GAIN, j] = most / curvature
        elif c.objective.standardize and c.counters.seen > _FIRST_ROWS:
            w[GAIN, j] = max(w[GAIN, j], _least_gain(c))


@helper
def _least_gain(c: StepContext) -> float:
    """Return the floor on a gain, without which a rare feature never gets to a large effect.

    Only a quadratic loss has one, since only there is Newton's step sure to be right.
    """
    if not (c.rule.second_order and c.objective.quadratic):
        return 0.0
    return float(_LEAST_NEWTON_STEPS / (_USUAL_RATE * c.estimates.unit * c.estimates.curvature * (c.counters.seen + 1)))


@helper
def _is_rare_indicator(c: StepContext, j: int) -> bool:
    """Return whether dense column j holds only 0 and 1, and seldom 1."""
    mean, variance = mean_and_variance(c.columns.origin, c.columns.moments, j)
    return 0 <= mean < RARE and abs(variance - mean * (1 - mean)) <= 1e-6 * mean


@helper
def _shrink_indicators(c: StepContext, interval: int) -> None:
    """Give rare columns of 0 and 1 a normal prior if there are many, since they are levels by another name.

    The gain then makes the step 1 / (the prior's precision + the curvature so far). `interval` rows are to come.
    """
    dense, dispersion, rate, indicators = c.state.dense, c.estimates.dispersion, learning_rate(c), 0
    for j in range(1, dense.shape[2]):
        indicators += _is_rare_indicator(c, j)
    if indicators <= MANY_LEVELS:
        return
    for j in range(1, dense.shape[2]):
        precision = c.penalties.shrinkage * c.state.scaling[INVERSE, j] ** 2
        if not (precision and _is_rare_indicator(c, j)):
            continue
        for k in range(len(dense)):
            dense[k, GAIN, j] = dispersion / ((dense[k, SQUARES, j] + dispersion * precision) * rate)
            if c.epoch.one_pass:  # rows that come again would outweigh a prior that is only in the gain
                dense[k, VALUE, j] /= 1 + rate * dense[k, GAIN, j] * precision * interval / c.counters.seen


@helper
def minibatch_gain(c: StepContext, w: Array) -> Lanes:
    """Return the gain of a sparse weight at the end of a mini-batch."""
    return gain_of(c.rule.code, w[SQUARES] + _unseen_squares(c, w[COUNT]))


@helper
def find_sparse_gains(c: StepContext, k: int, count: int) -> float:
    """Put the gains of the row's sparse weights into the scratch, and return their leverage, sum(gain x^2).

    No sample may have shown how large an entry is, so a large one learns as in units that make it usual.
    """
    _, active, amounts = c.scratch.features.row
    inputs, gains, factors = c.scratch.gain_inputs, c.scratch.gains[k], len(c.state.levels)
    for a in range(count):
        inputs[_SQUARES, a] = inputs[_COUNT, a] = _ENDLESS
        is_scaled = a >= factors and c.objective.standardize
        inputs[_EXCESS, a] = max(1.0, abs(amounts[a]) / _LARGE_ENTRY) if is_scaled else 1.0
        if active[a] >= 0:
            inputs[_SQUARES, a] = c.state.sparse[active[a], k, SQUARES]
            inputs[_COUNT, a] = c.state.sparse[active[a], k, COUNT]
    leverage = 0.0
    for span in spans(0, count):  # many at once, since each takes a root and a division
        amount, excess = within(amounts, span, count), inputs[_EXCESS][span]
        squares = inputs[_SQUARES][span] + _unseen_squares(c, inputs[_COUNT][span]) * excess * excess
        gains[span] = gain = gain_of(c.rule.code, squares) / excess
        leverage += gain * amount * amount
    return total(leverage)


@helper
def dense_leverage(c: StepContext, k: int, features: StepFeatures) -> float:
    """Return sum(gain z^2): how far a unit of gradient moves margin k through the dense weights, at a rate of 1."""
    gains, z, u = c.state.dense[k, GAIN], features.row.z, features.u
    leverage = 0.0
    for j in spans(1, len(z)):
        leverage += gains[j] * z[j] * z[j]
    for m in spans(1, len(u)):
        leverage += c.state.along[k, GAIN][m] * u[m] * u[m]
    return float(gains[0] * z[0] + total(leverage))
