"""Losses for a target that is a label."""

import math

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.objective.links import LOGIT, MULTINOMIAL
from streamgd.objective.loss import Derivatives, Loss

SURE = 3.0
"""A label has no finite optimum, so one step may go this far past even odds."""


class _Classifying(Loss):
    def _constant(self, rows: Batch) -> Array:
        classes = rows.class_weights(self.labels) + rows.weight.mean() / 2
        return np.asarray(self.margins_of(classes) - np.average(rows.offset, weights=rows.weight))


class Logistic(_Classifying):
    """The log loss of two labels. A target between their positions, 0 and 1, is the second one's share."""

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
    """max(0, 1 - sign * margin), the loss of a support vector machine."""

    name = "hinge"
    link = LOGIT
    smooth = False

    @staticmethod
    def row(margin: float, y: float, positive: float) -> Derivatives:
        sign = 1.0 if y == positive else -1.0
        loss = max(0.0, 1 - sign * margin)
        return loss, -sign if loss > 0 else 0.0, 0.0, loss


class Softmax(_Classifying):
    """Cross-entropy. It is the one loss of several margins, so `losses.row_loss` has its formula."""

    name = "softmax"
    link = MULTINOMIAL
    likelihood = True
