"""Update rules for one weight. Dense and sparse weights, rows and mini-batches all go through these."""

import math
from typing import NamedTuple

from streamgd.jit import helper

PLAIN, ADAPTIVE, ADAM, FTRL = range(4)


class Rule(NamedTuple):
    code: int
    schedule: str
    rate: float
    """The defaults. All rules but the plain one measure the rate in standard deviations."""
    extra: bool = False
    """It keeps one more number for each weight."""


RULES = {
    "adaptive": Rule(ADAPTIVE, "constant", 0.5),
    "plain": Rule(PLAIN, "anneal", 0.01),
    "adam": Rule(ADAM, "invscaling", 0.05, extra=True),
    "ftrl": Rule(FTRL, "constant", 0.5, extra=True),
}


@helper
def accumulate(rule: int, squares: float, gradient: float, share: float) -> float:
    """What the rule remembers of squared gradients. This update is `share` of all that the weight has had."""
    if rule == ADAM:  # a plain mean at first, which is what Adam's bias correction amounts to
        return squares + (gradient * gradient - squares) * max(0.001, share)
    return squares if rule == PLAIN else squares + gradient * gradient


@helper
def gain(rule: int, squares: float, floor: float) -> float:
    """The weight's own factor on the learning rate. The floor stands in for gradients not yet seen."""
    return 1.0 if rule == PLAIN else 1 / math.sqrt(squares + floor)


@helper
def move(
    rule: int, value: float, extra: float, gradient: float, own_gain: float, rate: float, share: float
) -> tuple[float, float]:
    """The new value, before penalties, and the new extra."""
    if rule == FTRL:  # extra is where the weight would be without penalties
        kept = 1 / math.sqrt(1 + gradient * own_gain * gradient * own_gain)
        extra = kept * extra + (1 - kept) * value - rate * own_gain * gradient
        return extra, extra
    if rule == ADAM:  # extra is the momentum
        gradient = extra = extra + (gradient - extra) * max(0.1, share)
    return value - rate * own_gain * gradient, extra


@helper
def penalised(value: float, step: float, l1: float, l2: float) -> float:
    """The proximal step. FTRL takes the penalties of all steps so far, the others those of this one."""
    return (value - min(max(value, -step * l1), step * l1)) / (1 + step * l2)
