"""The table of losses, and how kernels call the one that a model has."""

import math
from typing import Any, NamedTuple

from streamgd.arrays import Array, require
from streamgd.jit import helper, switch
from streamgd.objective.classification import SURE, Hinge, Logistic, Softmax
from streamgd.objective.links import MULTINOMIAL
from streamgd.objective.loss import Loss
from streamgd.objective.regression import Huber, Poisson, Quantile, Squared, Tweedie

LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (Squared, Huber, Quantile, Logistic, Hinge, Softmax, Poisson, Tweedie)
}
PARAMETERS = tuple(dict.fromkeys(loss.option for loss in LOSSES.values() if loss.option))
"""The options that give a loss its parameter."""
MARGIN, GRADIENT, CURVATURE, REACH = range(4)
"""The rows of the array that `row_loss` works in. It has a column for each output."""

_row = switch([loss.row for loss in LOSSES.values()])
_information = switch([loss.information for loss in LOSSES.values()])


def restored_loss(state: dict[str, Any]) -> Loss:
    loss = LOSSES[state["name"]](float(state["parameter"]), int(state["outputs"]))
    require(loss.outputs > 1 if loss.link is MULTINOMIAL else loss.outputs == 1)
    return loss


class RowLoss(NamedTuple):
    """A loss as an argument of a kernel."""

    code: int
    """Its place in the table, which is never stored."""
    parameter: float
    pull: float
    anchor: float
    """Labels are first moved a share `pull` of the way to `anchor`, so that separable rows have a finite optimum."""


def row_loss_of(loss: Loss, pull: float = 0.0) -> RowLoss:
    pull = pull if loss.classifies and loss.likelihood else 0.0
    return RowLoss(list(LOSSES).index(loss.name), float(loss.parameter), float(pull), 1 / max(1, loss.labels))


@helper
def row_loss(loss: RowLoss, y: float, out: Array) -> float:
    """The loss at `out[MARGIN]`. Also fills in the other rows of `out`."""
    if out.shape[1] > 1:
        return _cross_entropy(loss, int(y), out)
    margin = out[MARGIN, 0]
    if loss.pull:
        y += loss.pull * (loss.anchor - y)
    value, gradient, curvature, reach = _row(loss.code, margin, y, loss.parameter)
    if loss.pull:
        curvature = max(curvature, _least_curvature(loss, abs(margin)))
    out[GRADIENT, 0] = gradient
    out[CURVATURE, 0] = curvature
    out[REACH, 0] = reach
    return float(value)


@helper
def expected_curvature(loss: RowLoss, margin: float, observed: float) -> float:
    """Fisher's information, from which standard errors come."""
    return float(_information(loss.code, margin, observed, loss.parameter))


@helper
def _least_curvature(loss: RowLoss, distance: float) -> float:
    """Far out only the pull is left, which is straight. A little curvature keeps Newton's step near."""
    return loss.pull * loss.anchor / (1 + distance)


@helper
def _cross_entropy(loss: RowLoss, label: int, out: Array) -> float:
    """CURVATURE gets the probabilities p: the full curvature is diag(p) - p p'."""
    classes = out.shape[1]
    top = -math.inf
    total = value = raised = 0.0
    for k in range(classes):
        top = max(top, out[MARGIN, k])
    for k in range(classes):
        out[CURVATURE, k] = math.exp(out[MARGIN, k] - top)
        total += out[CURVATURE, k]
    for k in range(classes):
        truth = loss.pull * loss.anchor + (1 - loss.pull if k == label else 0.0)
        probability = out[CURVATURE, k] / total
        value += truth * (top - out[MARGIN, k])
        out[GRADIENT, k] = probability - truth
        out[CURVATURE, k] = max(probability, _least_curvature(loss, top - out[MARGIN, k]))
        out[REACH, k] = SURE + top - out[MARGIN, label]
        raised += out[CURVATURE, k]
    for k in range(classes if loss.pull else 0):
        out[CURVATURE, k] /= raised
    return value + math.log(total)
