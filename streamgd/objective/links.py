"""Links: how a margin, the linear prediction, becomes a prediction on the target's scale.

Each loss names one of the four instances at the end, so links are compared with `is`.
"""

import math
from typing import ClassVar

import numpy as np

from streamgd.core.arrays import Array

LARGEST_LOG = 200.0
"""Keeps the square of an exponential finite."""


class Link:
    """A map from margins to predictions, and back."""

    name: ClassVar[str]
    scale: ClassVar[str]
    """What a margin is, in words. The target's name goes in the braces."""
    classifies: ClassVar[bool] = False

    def expected(self, margins: Array, positive: int) -> Array:
        """Return predictions, or each label's probability. Of two labels, that at `positive` has the margin."""
        raise NotImplementedError

    def expected_one(self, margins: list[float], positive: int) -> list[float]:
        """Return `expected` for one row, in plain Python, since NumPy's overhead would be most of the time."""
        raise NotImplementedError

    def margins(self, expected: Array, positive: int) -> Array:
        """Return the margins of one row that has this prediction. The weights of labels need not add up to 1."""
        raise NotImplementedError


class Identity(Link):
    """The prediction is the margin."""

    name = "identity"
    scale = "{}"

    def expected(self, margins: Array, positive: int) -> Array:
        return margins

    def expected_one(self, margins: list[float], positive: int) -> list[float]:
        return margins

    def margins(self, expected: Array, positive: int) -> Array:
        return expected


class Log(Link):
    """The prediction is exp(margin)."""

    name = "log"
    scale = "the log of {}"

    def expected(self, margins: Array, positive: int) -> Array:
        return np.asarray(np.exp(np.minimum(margins, LARGEST_LOG)))

    def expected_one(self, margins: list[float], positive: int) -> list[float]:
        return [math.exp(min(margins[0], LARGEST_LOG))]

    def margins(self, expected: Array, positive: int) -> Array:
        return _log(expected)


class Logit(Link):
    """The positive label has the probability 1 / (1 + exp(-margin))."""

    name = "binary"
    scale = "the log-odds of {}"
    classifies = True

    def expected(self, margins: Array, positive: int) -> Array:
        signs = np.array([-1.0, 1.0] if positive else [1.0, -1.0])
        with np.errstate(over="ignore"):
            by_label = np.multiply.outer(-signs, margins[..., 0])  # NumPy is slow along an axis of two
            return np.asarray(np.moveaxis(1 / (1 + np.exp(by_label)), 0, -1))

    def expected_one(self, margins: list[float], positive: int) -> list[float]:
        odds = math.exp(-abs(margins[0]))
        lesser, greater = odds / (1 + odds), 1 / (1 + odds)
        return [lesser, greater] if (margins[0] > 0) == bool(positive) else [greater, lesser]

    def margins(self, expected: Array, positive: int) -> Array:
        logs = _log(expected)
        return np.array([logs[positive] - logs[1 - positive]])


class Multinomial(Link):
    """Each label's probability is in proportion to exp(its margin)."""

    name = "softmax"
    scale = "a class's log-odds"
    classifies = True

    def expected(self, margins: Array, positive: int) -> Array:
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def expected_one(self, margins: list[float], positive: int) -> list[float]:
        top = max(margins)
        odds = [math.exp(margin - top) for margin in margins]
        total = sum(odds)
        return [one / total for one in odds]

    def margins(self, expected: Array, positive: int) -> Array:
        logs = _log(expected)
        return np.asarray(logs - logs.mean())


def _log(values: Array) -> Array:
    """Return the logarithms, with a finite one for 0."""
    return np.asarray(np.log(np.maximum(values, 1e-300)))


IDENTITY, LOG, LOGIT, MULTINOMIAL = Identity(), Log(), Logit(), Multinomial()
