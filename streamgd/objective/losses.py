"""The table of losses, and how kernels call the one that a model has.

A kernel cannot take an object. So it gets a `RowLoss`, and `row_loss` switches on its code.
"""

import math
from typing import NamedTuple

from streamgd.core.arrays import Array
from streamgd.jit import helper, switch
from streamgd.objective.classification import SURE, Hinge, Logistic, Softmax
from streamgd.objective.loss import Loss
from streamgd.objective.regression import Huber, NegativeBinomial, Poisson, Quantile, Squared, Tweedie

LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (Squared, Huber, Quantile, Logistic, Hinge, Softmax, Poisson, NegativeBinomial, Tweedie)
}
PARAMETERS = tuple(dict.fromkeys(loss.option for loss in LOSSES.values() if loss.option))
"""The options that give a loss its parameter."""
MARGIN, GRADIENT, CURVATURE, REACH = range(4)
"""The rows of the array that `row_loss` works in. It has a column for each output."""

_row = switch([loss.row for loss in LOSSES.values()])
_information = switch([loss.information for loss in LOSSES.values()])


class RowLoss(NamedTuple):
    """A loss as an argument of a kernel."""

    code: int
    """Its place in the table, which is never stored."""
    parameter: float


def row_loss_of(loss: Loss) -> RowLoss:
    """Return the loss in the form that kernels take."""
    return RowLoss(list(LOSSES).index(loss.name), float(loss.parameter))


@helper
def row_loss(loss: RowLoss, y: float, out: Array) -> float:
    """Return the loss of the target `y` at the margins in `out[MARGIN]`, and fill in the other rows of `out`."""
    if out.shape[1] > 1:
        return _cross_entropy(int(y), out)
    value, gradient, curvature, reach = _row(loss.code, out[MARGIN, 0], y, loss.parameter)
    out[GRADIENT, 0] = gradient
    out[CURVATURE, 0] = curvature
    out[REACH, 0] = reach
    return float(value)


@helper
def expected_curvature(loss: RowLoss, margin: float, observed: float) -> float:
    """Return a row's Fisher information, from which standard errors come."""
    return float(_information(loss.code, margin, observed, loss.parameter))


@helper
def _cross_entropy(label: int, out: Array) -> float:
    """Return softmax's loss, log(sum(exp(margins))) - margins[label], and fill in `out`.

    CURVATURE gets the probabilities p: the full curvature is diag(p) - p p'.
    """
    classes = out.shape[1]
    top = -math.inf
    total = 0.0
    for k in range(classes):
        top = max(top, out[MARGIN, k])
    for k in range(classes):
        out[CURVATURE, k] = math.exp(out[MARGIN, k] - top)
        total += out[CURVATURE, k]
    for k in range(classes):
        out[CURVATURE, k] /= total
        out[GRADIENT, k] = out[CURVATURE, k] - (k == label)
        out[REACH, k] = SURE + top - out[MARGIN, label]
    return float(top - out[MARGIN, label] + math.log(total))
