"""How the rule `adaptive` learns sparse weights: it keeps a Gaussian belief about each (Graepel and others 2010).

A belief is two sums over the rows, z and n. With the precision p and the mean mu of its block's prior, it has

    the variance s = 1 / (n + p)        the mean w = mu + z s

so the prior can change at any time. A row with the values x, the gradient g and the curvature h adds

    z += c x (h z s x - g)        n += c h x^2        where c = 1 / (1 + h (V - s x^2))

and V is the variance of its whole margin: the less is known of the other weights, the less the row says of this one.

Each factor is a block, and all other sparse features are one more. A block learns two things by AdaGrad on the loss of
each row before it is learned. One is the variance of its prior. The other is its fade, the share of n that each visit
forgets, which lets weights follow a drift, or other weights that are still on their way. The gradient by the fade comes
from a trace of each weight's recent steps (Sutton 1992). Rows in their own order forget that share of z too, since
what they said may no longer hold. Shuffled rows leave the mean where it is.
"""

import math

from streamgd.core.arrays import Array
from streamgd.jit import Lanes, helper, spans, total, within
from streamgd.solvers.sgd.state import (
    COUNT,
    ENTRIES,
    FADE,
    FIRST_FACTOR,
    GRADIENT_SUM,
    LAST_VISIT,
    LOGARITHM,
    PRECISION,
    PRIOR,
    SETTING,
    SHIFT,
    SQUARE_SUM,
    SQUARED_GRADIENTS,
    TRACE,
    StepContext,
)

HELD = 6
_DEVIATION, _VARIANCE, _PRECISION, _TRACE, _PRIOR, _FADE = range(HELD)
"""What is held of each of a row's weights: z s, s, n, the trace, and its block's p and fade."""
_PRIOR_RATE, _FADE_RATE = 0.5, 1.0  # of AdaGrad, on the logarithms
WIDEST = 14.0  # how far the logarithm of a variance may go from 0
FIRST_FADE, _MOST_FADE = math.log(1e-5), math.log(0.5)
_ASLEEP = -6.0  # the logarithm of a variance that leaves its weights next to nothing
_RECENT_STEPS = 64
_CERTAIN = 1e200  # the precision of a feature that has no index
_LEAST_NOISE = 1e-8  # of the target's variance, so that a fit without residuals keeps finite variances


@helper
def deviation(shift: Lanes, variance: Lanes, threshold: float) -> Lanes:
    """Return how far a weight lies from its prior's mean. An L1 penalty takes `threshold` off the size of z."""
    return (shift - min(max(shift, -threshold), threshold)) * variance


@helper
def mean_of(belief: Array, block: int, blocks: Array, centers: Array, k: int, threshold: float) -> float:
    """Return the weight that a belief stands for in output k."""
    variance = 1 / (belief[PRECISION] + blocks[PRIOR, SETTING, block])
    return float(centers[k, block] + deviation(belief[SHIFT], variance, threshold))


@helper
def block_at(a: int, factors: int) -> int:
    """Return the block of a row's a-th sparse feature."""
    return FIRST_FACTOR + a if a < factors else ENTRIES


@helper
def recall(c: StepContext, k: int, count: int) -> tuple[float, float]:
    """Return the mean and the variance that the row's sparse weights give margin k, and hold them for `revise`."""
    state, held, factors = c.state, c.scratch.beliefs[k], len(c.state.levels)
    _, active, amounts = c.scratch.features.row
    if c.settings.forgets and c.settings.ages_beliefs:
        _forget(c, k, count)
    for span in spans(0, count):  # this stays for features without an index, and in the lanes past the last
        held[_DEVIATION][span], held[_PRECISION][span], held[_TRACE][span] = 0.0, _CERTAIN, 0.0
    for a in range(count):
        if active[a] >= 0:
            belief = state.sparse[active[a], k]
            held[_DEVIATION, a], held[_PRECISION, a], held[_TRACE, a] = belief[SHIFT], belief[PRECISION], belief[TRACE]
    means = variances = 0.0
    for span in spans(0, factors):
        held[_PRIOR][span] = state.blocks[PRIOR, SETTING][FIRST_FACTOR:][span]
        held[_FADE][span] = state.blocks[FADE, SETTING][FIRST_FACTOR:][span]
        means += state.centers[k][FIRST_FACTOR:][span] * within(amounts, span, factors)
    for span in spans(factors, count):
        held[_PRIOR][span] = state.blocks[PRIOR, SETTING, ENTRIES]
        held[_FADE][span] = state.blocks[FADE, SETTING, ENTRIES]
    for span in spans(0, count):
        x = within(amounts, span, count)
        held[_VARIANCE][span] = variance = 1 / (held[_PRECISION][span] + held[_PRIOR][span])
        held[_DEVIATION][span] = own = deviation(held[_DEVIATION][span], variance, c.settings.l1 * c.counters.seen)
        means += own * x
        variances += variance * x * x
    return total(means), total(variances)


@helper
def _forget(c: StepContext, k: int, count: int) -> None:
    """Let each belief's certainty fade by the rows since its last visit, under the user's `memory`. Its mean stays."""
    state, active = c.state, c.scratch.features.row.active
    for a in range(count):
        if active[a] >= 0:
            belief, prior = state.sparse[active[a], k], state.blocks[PRIOR, SETTING, block_at(a, len(state.levels))]
            before = belief[PRECISION]
            belief[PRECISION] *= math.exp(min(0.0, belief[LAST_VISIT] - c.counters.rows) / c.settings.memory)
            belief[SHIFT] *= (belief[PRECISION] + prior) / (before + prior)
            belief[LAST_VISIT] = c.counters.rows


@helper
def revise(c: StepContext, k: int, count: int, gradient: float, curvature: float, variance: float, rows: float) -> None:
    """Add the row to the beliefs that are held. `variance` is that of its whole margin, and `rows` its weight."""
    state, held, factors = c.state, c.scratch.beliefs[k], len(c.state.levels)
    _, active, amounts = c.scratch.features.row
    _follow_loss(c, held, count, gradient)
    damped = 1 / (1 + curvature * variance)
    for span in spans(0, count):
        x, own, spread = within(amounts, span, count), held[_DEVIATION][span], held[_VARIANCE][span]
        share = x / (1 + curvature * max(variance - spread * x * x, 0.0))
        added = share * curvature * x - held[_FADE][span] * held[_PRECISION][span]
        reverted = held[_FADE][span] * held[_PRIOR][span] * c.settings.reverts
        held[_DEVIATION][span] = (added - reverted) * own - share * gradient
        held[_PRECISION][span] = added
        held[_TRACE][span] -= damped * spread * x * (held[_TRACE][span] * curvature * x + gradient)
    for a in range(count):
        if active[a] >= 0:
            belief = state.sparse[active[a], k]
            if belief[COUNT] == 0:
                state.owners[active[a]] = block_at(a, factors)
            belief[SHIFT] += held[_DEVIATION, a]
            belief[PRECISION] = max(belief[PRECISION] + held[_PRECISION, a], 0.0)
            belief[TRACE] = held[_TRACE, a]
            belief[COUNT] += rows


@helper
def _follow_loss(c: StepContext, held: Array, count: int, gradient: float) -> None:
    """Add up the gradients of the row's loss by the logarithms of each block's variance and fade."""
    blocks, amounts, factors = c.state.blocks, c.scratch.features.row.amounts, len(c.state.levels)
    for span in spans(0, factors):
        by_variance, by_fade = _gradients(c, held, span, gradient * within(amounts, span, factors))
        for kind, own in ((PRIOR, by_variance), (FADE, by_fade)):
            blocks[kind, GRADIENT_SUM][FIRST_FACTOR:][span] += own
            blocks[kind, SQUARE_SUM][FIRST_FACTOR:][span] += own * own
    if count == factors:
        return
    variance_sum = fade_sum = 0.0
    for span in spans(factors, count):
        by_variance, by_fade = _gradients(c, held, span, gradient * within(amounts, span, count))
        variance_sum += by_variance
        fade_sum += by_fade
    for kind, summed in ((PRIOR, total(variance_sum)), (FADE, total(fade_sum))):
        blocks[kind, GRADIENT_SUM, ENTRIES] += summed
        blocks[kind, SQUARE_SUM, ENTRIES] += summed * summed


@helper
def _gradients(c: StepContext, held: Array, span: int, push: Lanes) -> tuple[Lanes, Lanes]:
    """Return g x z s p s and g x trace n s. The prior holds back the share p s of a weight, and the rows give n s.

    A fade that reverts also acts as a smaller variance would.
    """
    spread = push * held[_VARIANCE][span]
    by_variance = spread * held[_DEVIATION][span] * held[_PRIOR][span]
    return by_variance, spread * held[_TRACE][span] * held[_PRECISION][span] - by_variance * c.settings.reverts


@helper
def overlap_of(outputs: int) -> float:
    """Return K / (K - 1). Each of K classes moves as if the others stood still, and would overshoot by this factor."""
    return outputs / max(1, outputs - 1)


@helper
def repeats(block: int, passes: float) -> float:
    """Return how often a prior counts once the rows have come so often.

    A row's many entries overlap, and their optimum is best under a weaker prior than the one that suits a single pass.
    """
    return math.sqrt(passes) if block == ENTRIES else passes


@helper
def noise_of(classifies: bool, dispersion: float, unit: float, curvature: float) -> float:
    """Return the precision of a prior whose standard deviation is one unit of the margin."""
    return 1.0 if classifies else max(dispersion / unit**2, _LEAST_NOISE * curvature, 1e-100)


@helper
def refresh_blocks(c: StepContext, count: int) -> None:
    """Take the steps that the blocks have gathered, and work out their priors and fades."""
    blocks, settings, estimates, amounts = c.state.blocks, c.settings, c.estimates, c.scratch.features.row.amounts
    noise = noise_of(settings.classifies != 0, estimates.dispersion, estimates.unit, estimates.curvature)
    passes = c.counters.seen / settings.one_pass if settings.one_pass else 1.0
    keeps = settings.pools or settings.ages_beliefs  # a warm start and a memory each say what is to be remembered
    size = 0.0
    for a in range(count):
        size += amounts[a] ** 2
    for block in range(blocks.shape[2]):
        prior, fade = blocks[PRIOR, :, block], blocks[FADE, :, block]
        if not prior[SQUARED_GRADIENTS] + prior[SQUARE_SUM]:  # at first, a row's sparse weights add up to one unit
            prior[LOGARITHM], fade[LOGARITHM] = -math.log(max(1.0, size)), FIRST_FADE
        if settings.reverts and prior[LOGARITHM] < _ASLEEP:
            _keep_awake(prior)
            _keep_awake(fade)
        # A row that comes again has been learned. It no longer tests the prior, and more fade would only overfit it.
        _step(c, prior, _PRIOR_RATE if settings.shrinks and not settings.one_pass else 0.0, WIDEST)
        most_fade = fade[LOGARITHM] if settings.one_pass else _MOST_FADE
        _step(c, fade, 0.0 if keeps else _FADE_RATE, most_fade)
        prior[SETTING] = noise * math.exp(-prior[LOGARITHM])
        prior[SETTING] *= repeats(block, passes) if settings.shrinks else 1.0
        prior[SETTING] += settings.l2 * c.counters.seen
        fade[SETTING] = 0.0 if keeps else math.exp(fade[LOGARITHM])


@helper
def _keep_awake(learned: Array) -> None:
    """Let AdaGrad forget. Gradients vanish with the variance, and a block in a stream could then never come back."""
    if learned[SQUARE_SUM]:
        learned[SQUARED_GRADIENTS] = min(learned[SQUARED_GRADIENTS], _RECENT_STEPS * learned[SQUARE_SUM])


@helper
def _step(c: StepContext, learned: Array, rate: float, most: float) -> None:
    """Take AdaGrad's step for the rows since the last. Their curvature damps it, so that it cannot overshoot."""
    learned[SQUARED_GRADIENTS] += learned[SQUARE_SUM]
    curvature = learned[SQUARE_SUM] / (c.estimates.dispersion + 1e-100)
    step = rate * learned[GRADIENT_SUM] / (math.sqrt(learned[SQUARED_GRADIENTS] + 1e-300) + rate * curvature)
    learned[LOGARITHM] = min(max(learned[LOGARITHM] - step, -WIDEST), most)
    learned[GRADIENT_SUM] = learned[SQUARE_SUM] = 0.0
