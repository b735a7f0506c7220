"""Losses for a target that is a label, given by its position among the labels. Each is listed in `losses.py`."""

import math

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.objective.links import LOGIT, MULTINOMIAL
from streamgd.objective.loss import Derivatives, Loss

SURE = 3.0
"""A label has no finite optimum, so one step may go this far past even odds."""


class _Classifying(Loss):
    """What the losses for labels share."""

    def _constant(self, rows: Batch) -> Array:
        """Return the margins of the labels' shares, with half a row added to each so that none is infinite."""
        classes = rows.class_weights(self.labels) + rows.weight.mean() / 2
        return np.asarray(self.margins_of(classes) - np.average(rows.offset, weights=rows.weight))


class Logistic(_Classifying):
    """The log loss of two labels: log(1 + exp(margin)) - margin * (1 if the label is the positive one, else 0).

    A target between their positions, 0 and 1, is the second one's share.
    """

    name = "logistic"
    link = LOGIT
    likelihood = True

    @staticmethod
    def row(margin: float, y: float, positive: float) -> Derivatives:
        truth = y if positive else 1 - y
        odds = math.exp(-abs(margin))
        lesser = odds / (1 + odds)
        loss = math.log(1 + odds) if odds > 0.01 else math.log1p(odds)  # the first is four times as fast
        loss += (1 - truth) * margin if margin > 0 else -truth * margin
        gradient = 1 - truth - lesser if margin > 0 else lesser - truth
        return loss, gradient, lesser * (1 - lesser), SURE + loss


class Hinge(_Classifying):
    """The loss of a support vector machine: max(0, 1 - sign * margin), where the positive label has the sign 1."""

    name = "hinge"
    link = LOGIT
    smooth = False

    @staticmethod
    def row(margin: float, y: float, positive: float) -> Derivatives:
        sign = 1.0 if y == positive else -1.0
        loss = max(0.0, 1 - sign * margin)
        return loss, -sign if loss > 0 else 0.0, 0.0, loss


class Softmax(_Classifying):
    """The cross-entropy. It is the one loss of several margins, so `losses.row_loss` has its formula."""

    name = "softmax"
    link = MULTINOMIAL
    likelihood = True
