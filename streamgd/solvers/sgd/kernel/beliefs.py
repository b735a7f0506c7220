"""How the rule `adaptive` learns sparse weights: it keeps a Gaussian belief about each (Graepel and others 2010).

A belief is two sums over the rows, z and n. With the precision p and the mean mu of its block's prior, it has

    the variance s = 1 / (n + p)        the mean w = mu + z s

so the prior can change at any time (see `priors.py`). A row with the values x, the gradient g and the curvature h adds

    z += c x (h z s x - g)        n += c h x^2        where c = 1 / (1 + h (V - s x^2))

and V is the variance of its whole margin: the less is known of the other weights, the less the row says of this one.

Each visit also forgets a share of n, the block's *fade*. Rows in their own order forget that share of z too, since what
they said may no longer hold. Shuffled rows leave the mean where it is.

`recall_span` and `revise_span` hold these formulas, for a vector of beliefs. Here that vector is some features of one
row, and in `tiles.py` it is one factor of several rows.
"""

import math
from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import LANES, Lanes, gather, helper, if_above, scatter_add, spans, total, within
from streamgd.solvers.sgd.kernel.context import NO_BELIEF, Recalled, StepContext
from streamgd.solvers.sgd.state import (
    ENTRIES,
    FADE,
    FIRST_FACTOR,
    GRADIENT_SUM,
    LAST_VISIT,
    PRECISION,
    PRIOR,
    SETTING,
    SHIFT,
    SQUARE_SUM,
)

_FLOORS = (-math.inf, 0.0, -math.inf, 0.0)  # a belief that fades twice in one vector must not get a negative n


class Message(NamedTuple):
    """What a row tells the beliefs about its features."""

    gradient: Lanes
    curvature: Lanes
    variance: Lanes
    """The variance of its whole margin."""
    rows: Lanes
    """Its relative weight, which the gradient and the curvature already include."""


@helper
def deviation_of(shift: Lanes, variance: Lanes, threshold: float) -> Lanes:
    """Return z s, how far a weight lies from its prior's mean. An L1 penalty takes `threshold` off the size of z."""
    return (shift - min(max(shift, -threshold), threshold)) * variance


@helper
def mean_of(belief: Array, block: int, blocks: Array, centers: Array, k: int, threshold: float) -> float:
    """Return the weight that a belief stands for in output k."""
    variance = 1 / (belief[PRECISION] + blocks[PRIOR, SETTING, block])
    return float(centers[k, block] + deviation_of(belief[SHIFT], variance, threshold))


@helper
def block_at(a: int, factors: int) -> int:
    """Return the block of a row's a-th sparse feature."""
    return FIRST_FACTOR + a if a < factors else ENTRIES


@helper
def overlap_of(outputs: int) -> float:
    """Return K / (K - 1). Each of K classes moves as if the others stood still, and would overshoot by this factor."""
    return outputs / max(1, outputs - 1)


@helper
def address_of(c: StepContext, index: int, k: int) -> np.int64:
    """Return where the belief about a feature in output k lies. The index -1 gets a copy of `NO_BELIEF`."""
    sparse = c.state.sparse
    own = np.int64(sparse.ctypes.data) + index * sparse.strides[0] + k * sparse.strides[1]
    return own if index >= 0 else np.int64(c.scratch.no_belief.ctypes.data)


@helper
def restore_no_belief(c: StepContext) -> None:
    """Undo what features without an index have added to the record that they share."""
    for field, value in enumerate(NO_BELIEF):
        c.scratch.no_belief[field] = value


@helper
def recall_span(c: StepContext, held: Recalled, line: int, span: int, prior: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Read the beliefs whose addresses are in a span of `held`, and keep them there for `revise_span`.

    Returns their deviations z s, their variances s, and 1 for each that has learned nothing yet.
    """
    shift, precision, trace, rows = gather(held.addresses[line], span)
    variance = 1 / (precision + prior)
    deviation = deviation_of(shift, variance, c.objective.l1 * c.counters.seen)
    held.deviation[line][span], held.variance[line][span] = deviation, variance
    held.precision[line][span], held.trace[line][span] = precision, trace
    return deviation, variance, if_above(rows, 0.0, 0.0, 1.0)


@helper
def revise_span(
    c: StepContext, held: Recalled, line: int, span: int, x: Lanes, prior: Lanes, fade: Lanes, message: Message
) -> tuple[Lanes, Lanes]:
    """Add a message to the beliefs in a span of `held`, whose features have the values x.

    Returns the gradients of the loss by the logarithms of the prior's variance and of the fade. They are g x z s p s
    and g x trace n s, since the prior holds back the share p s of a weight and the rows give the share n s. The trace
    is a decaying sum of the weight's recent steps (Sutton 1992).
    """
    gradient, curvature, margin_variance, rows = message
    deviation, variance = held.deviation[line][span], held.variance[line][span]
    precision, trace = held.precision[line][span], held.trace[line][span]
    share = x / (1 + curvature * max(margin_variance - variance * x * x, 0.0))
    forgotten = if_above(rows, 0.0, fade, 0.0)
    more_precision = share * curvature * x - forgotten * precision
    more_shift = (more_precision - forgotten * prior * c.epoch.reverts) * deviation - share * gradient
    damping = 1 / (1 + curvature * margin_variance)
    more_trace = -damping * variance * x * (trace * curvature * x + gradient)
    scatter_add(held.addresses[line], span, (more_shift, more_precision, more_trace, rows), _FLOORS)
    step = gradient * x * variance
    by_variance = step * deviation * prior
    # A fade that reverts also acts as a smaller variance would.
    return by_variance, step * trace * precision - by_variance * c.epoch.reverts


@helper
def _set_addresses(c: StepContext, held: Recalled, k: int, start: int, stop: int) -> None:
    """Point the places from `start` to `stop` at the beliefs about the row's features, and spare lanes at none."""
    for a in range(LANES):
        held.addresses[k, stop + a] = address_of(c, -1, k)
    for a in range(start, stop):
        held.addresses[k, a] = address_of(c, c.scratch.features.row.active[a], k)


@helper
def recall_levels(c: StepContext, k: int) -> tuple[float, float, float]:
    """Return the mean and the variance that the row's levels add to margin k, and how many of them are new."""
    state, held, factors = c.state, c.scratch.levels, len(c.state.levels)
    _set_addresses(c, held, k, 0, factors)
    means = variances = new_levels = 0.0
    for span in spans(0, factors):
        x = within(c.scratch.features.row.amounts, span, factors)
        deviation, variance, new = recall_span(c, held, k, span, state.blocks[PRIOR, SETTING][FIRST_FACTOR:][span])
        means += (state.centers[k][FIRST_FACTOR:][span] + deviation) * x
        variances += variance * x * x
        new_levels += new
    return total(means), total(variances), total(new_levels)


@helper
def recall_entries(c: StepContext, k: int, count: int) -> tuple[float, float, float]:
    """Return the same as `recall_levels` for the row's other sparse features. With the levels there are `count`."""
    held, factors = c.scratch.entries, len(c.state.levels)
    _set_addresses(c, held, k, factors, count)
    means = variances = new_entries = 0.0
    for span in spans(factors, count):
        x = within(c.scratch.features.row.amounts, span, count)
        deviation, variance, new = recall_span(c, held, k, span, c.state.blocks[PRIOR, SETTING, ENTRIES])
        means += deviation * x
        variances += variance * x * x
        new_entries += new
    return total(means), total(variances), total(new_entries)


@helper
def revise_levels(c: StepContext, k: int, message: Message) -> None:
    """Revise the beliefs that `recall_levels` has read, and add to the gradients that their blocks learn from."""
    blocks, factors = c.state.blocks, len(c.state.levels)
    for span in spans(0, factors):
        x = within(c.scratch.features.row.amounts, span, factors)
        prior, fade = blocks[PRIOR, SETTING][FIRST_FACTOR:][span], blocks[FADE, SETTING][FIRST_FACTOR:][span]
        by_variance, by_fade = revise_span(c, c.scratch.levels, k, span, x, prior, fade, message)
        for kind, gradients in ((PRIOR, by_variance), (FADE, by_fade)):
            blocks[kind, GRADIENT_SUM][FIRST_FACTOR:][span] += gradients
            blocks[kind, SQUARE_SUM][FIRST_FACTOR:][span] += gradients * gradients
    restore_no_belief(c)


@helper
def revise_entries(c: StepContext, k: int, count: int, message: Message) -> None:
    """Do the same as `revise_levels` for the beliefs that `recall_entries` has read, which are all in one block."""
    blocks = c.state.blocks
    prior, fade = blocks[PRIOR, SETTING, ENTRIES], blocks[FADE, SETTING, ENTRIES]
    variance_sum = fade_sum = 0.0
    for span in spans(len(c.state.levels), count):
        x = within(c.scratch.features.row.amounts, span, count)
        by_variance, by_fade = revise_span(c, c.scratch.entries, k, span, x, prior, fade, message)
        variance_sum += by_variance
        fade_sum += by_fade
    for kind, gradient in ((PRIOR, total(variance_sum)), (FADE, total(fade_sum))):
        blocks[kind, GRADIENT_SUM, ENTRIES] += gradient
        blocks[kind, SQUARE_SUM, ENTRIES] += gradient * gradient
    restore_no_belief(c)


@helper
def age_beliefs(c: StepContext, k: int, count: int) -> None:
    """Multiply each n of the row's beliefs by exp(-rows since its last visit / memory), and keep their means."""
    state, active = c.state, c.scratch.features.row.active
    for a in range(count):
        if active[a] >= 0:
            belief, prior = state.sparse[active[a], k], state.blocks[PRIOR, SETTING, block_at(a, len(state.levels))]
            before = belief[PRECISION]
            belief[PRECISION] *= math.exp(min(0.0, belief[LAST_VISIT] - c.counters.rows) / c.method.memory)
            belief[SHIFT] *= (belief[PRECISION] + prior) / (before + prior)
            belief[LAST_VISIT] = c.counters.rows
