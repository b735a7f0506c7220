"""The update rules, each for one weight. Dense and sparse weights, rows and mini-batches all go through these.

The kernel calls `accumulate`, `gain_of` and `move` with a rule's code, and asks its `Traits` for the rest.
"""

import math
from typing import ClassVar, NamedTuple

from streamgd.jit import helper, switch


class Traits(NamedTuple):
    """What the rest of SGD may ask of a rule."""

    code: int = 0
    """Its place in the table, which is never stored."""
    textbook: bool = False
    """Whether it steps by the mean gradient of a batch, with L2 in that gradient, and no safeguard or average."""
    extra: bool = False
    """Whether it keeps one more number for each weight."""
    lazy: bool = False
    """Whether that number is where the weight would be without penalties, which each step then applies in full."""
    mean_squares: bool = False
    """Whether it keeps the mean of the squared gradients, not their sum."""
    second_order: bool = False
    """Whether a dense weight's gain may give way to Newton's, and a sparse weight is a belief (`kernel/beliefs.py`)."""


class Rule:
    """An update rule. A subclass gives `name`, and whatever differs from AdaGrad. Its functions go into kernels.

    They get floats or vectors of floats. `share` is the newest update's share of all that the weight has had.
    """

    name: ClassVar[str]
    traits: ClassVar[Traits] = Traits()
    schedule: ClassVar[str] = "constant"
    rate: ClassVar[float] = 0.5
    """The defaults. All rules but the textbook's measure the rate in standard deviations."""

    @staticmethod
    def accumulate(squares: float, gradient: float, share: float) -> float:
        """Return what it remembers of squared gradients, once this gradient is added."""
        return squares + gradient * gradient

    @staticmethod
    def gain(squares: float) -> float:
        """Return the weight's own factor on the learning rate."""
        return 1 / math.sqrt(squares)

    @staticmethod
    def move(
        value: float, extra: float, gradient: float, gain: float, rate: float, share: float
    ) -> tuple[float, float]:
        """Return the new value, before penalties, and the new extra number."""
        return value - rate * gain * gradient, extra


class Adaptive(Rule):
    """AdaGrad for dense weights (Duchi, Hazan and Singer 2011), and a Gaussian belief about each sparse one.

    value -= rate * gradient / sqrt(sum of squared gradients)
    """

    name = "adaptive"
    traits = Traits(second_order=True)


class Plain(Rule):
    """The textbook's rule: value -= rate * gradient."""

    name = "plain"
    traits = Traits(textbook=True)
    schedule = "anneal"
    rate = 0.01

    @staticmethod
    def accumulate(squares: float, gradient: float, share: float) -> float:
        return squares

    @staticmethod
    def gain(squares: float) -> float:
        return 1.0


class Adam(Rule):
    """Adam (Kingma and Ba 2015). Both moments are plain means at first, which is what its bias correction does."""

    name = "adam"
    traits = Traits(extra=True, mean_squares=True)
    schedule = "invscaling"
    rate = 0.05

    @staticmethod
    def accumulate(squares: float, gradient: float, share: float) -> float:
        return squares + (gradient * gradient - squares) * max(0.001, share)

    @staticmethod
    def move(
        value: float, extra: float, gradient: float, gain: float, rate: float, share: float
    ) -> tuple[float, float]:
        momentum = extra + (gradient - extra) * max(0.1, share)
        return value - rate * gain * momentum, momentum


class FTRL(Rule):
    """FTRL-proximal (McMahan and others 2013), with its sum of gradients kept in the units of a weight."""

    name = "ftrl"
    traits = Traits(extra=True, lazy=True)

    @staticmethod
    def move(
        value: float, extra: float, gradient: float, gain: float, rate: float, share: float
    ) -> tuple[float, float]:
        kept = 1 / math.sqrt(1 + gradient * gain * gradient * gain)
        free = kept * extra + (1 - kept) * value - rate * gain * gradient
        return free, free


RULES: dict[str, type[Rule]] = {rule.name: rule for rule in (Adaptive, Plain, Adam, FTRL)}
accumulate = switch([rule.accumulate for rule in RULES.values()])
gain_of = switch([rule.gain for rule in RULES.values()])
move = switch([rule.move for rule in RULES.values()])


def traits_of(name: str) -> Traits:
    """Return the traits of the rule with this name, with its code filled in."""
    return RULES[name].traits._replace(code=list(RULES).index(name))


@helper
def penalised(value: float, step: float, l1: float, l2: float) -> float:
    """Return the value after the proximal step: soft-thresholded by step * l1, and divided by 1 + step * l2."""
    return (value - min(max(value, -step * l1), step * l1)) / (1 + step * l2)
