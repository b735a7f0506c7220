"""How each block of beliefs learns the variance of its prior, and how fast to forget.

Each factor is a block, and all other sparse features are one more. `beliefs.py` adds up the gradients of each row's
loss, before the row is learned, by the logarithms of a block's variance and fade. Here they take AdaGrad steps.
A fade lets weights follow a drift, or other weights that are still on their way.
"""

import math

from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.solvers.sgd.kernel.context import StepContext, epochs_so_far
from streamgd.solvers.sgd.state import (
    ENTRIES,
    FADE,
    GRADIENT_SUM,
    LOGARITHM,
    PRIOR,
    SETTING,
    SQUARE_SUM,
    SQUARED_GRADIENTS,
)

_PRIOR_RATE, _FADE_RATE = 0.5, 1.0  # of AdaGrad, on the logarithms
WIDEST = 14.0  # how far the logarithm of a variance may go from 0
FIRST_FADE, _MOST_FADE = math.log(1e-5), math.log(0.5)
_VANISHED = -6.0  # the logarithm of a variance that leaves its weights next to nothing
_RECENT_STEPS = 64  # that AdaGrad remembers of a block whose variance has vanished
_LEAST_NOISE = 1e-8  # of the target's variance, so that a fit without residuals keeps finite variances


@helper
def prior_repeats(block: int, epochs: float) -> float:
    """Return how often a block's prior counts once the rows have come in so many epochs.

    A row's many entries overlap, and their optimum is best under a weaker prior than the one that suits a single pass.
    """
    return math.sqrt(epochs) if block == ENTRIES else epochs


@helper
def unit_precision(classifies: bool, dispersion: float, unit: float, curvature: float) -> float:
    """Return the precision of a prior whose standard deviation is one unit of the margin: dispersion / unit^2."""
    return 1.0 if classifies else max(dispersion / unit**2, _LEAST_NOISE * curvature, 1e-100)


@helper
def refresh_priors(c: StepContext, count: int) -> None:
    """Step on the gradients that the blocks have gathered, and set each block's precision and fade.

    The row at hand has `count` sparse features. A block starts where those of one row add up to a variance of one unit.
    """
    blocks, estimates, amounts = c.state.blocks, c.estimates, c.scratch.features.row.amounts
    unit = unit_precision(c.objective.classifies != 0, estimates.dispersion, estimates.unit, estimates.curvature)
    never_fades = c.epoch.warm or c.method.ages_beliefs  # each of these says what is to be remembered
    squared_length = 0.0
    for a in range(count):
        squared_length += amounts[a] ** 2
    for block in range(blocks.shape[2]):
        prior, fade = blocks[PRIOR, :, block], blocks[FADE, :, block]
        if not prior[SQUARED_GRADIENTS] + prior[SQUARE_SUM]:
            prior[LOGARITHM], fade[LOGARITHM] = -math.log(max(1.0, squared_length)), FIRST_FADE
        if c.epoch.reverts and prior[LOGARITHM] < _VANISHED:
            _forget_old_gradients(prior)
            _forget_old_gradients(fade)
        # A row that comes again has been learned. It no longer tests the prior, and more fade would only overfit it.
        _step(c, prior, _PRIOR_RATE if c.objective.estimates_prior and not c.epoch.one_pass else 0.0, WIDEST)
        most_fade = fade[LOGARITHM] if c.epoch.one_pass else _MOST_FADE
        _step(c, fade, 0.0 if never_fades else _FADE_RATE, most_fade)
        prior[SETTING] = unit * math.exp(-prior[LOGARITHM])
        prior[SETTING] *= prior_repeats(block, epochs_so_far(c)) if c.objective.estimates_prior else 1.0
        prior[SETTING] += c.objective.l2 * c.counters.seen
        fade[SETTING] = 0.0 if never_fades else math.exp(fade[LOGARITHM])


@helper
def _forget_old_gradients(learned: Array) -> None:
    """Cap AdaGrad's sum. Gradients vanish with the variance, and a block in a stream could then never come back."""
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
