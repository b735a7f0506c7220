"""Each row's loss and its derivatives, at the coefficients that errors are wanted for."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT, Batch
from streamgd.core.arrays import Array
from streamgd.jit import kernel
from streamgd.objective.loss import Loss
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, RowLoss, expected_curvature, row_loss, row_loss_of
from streamgd.solvers.weights import Weights

_FAINT = 1e-4  # of the curvature within the bandwidth. A level with no row there gets a large error, not none.


class Derivatives(NamedTuple):
    """All are times the row's weight."""

    loss: Array
    gradient: Array
    """It has a column for each output."""
    curvature: Array
    information: Array
    """The curvature that is to be expected. These two are of the last output."""

    @property
    def pearson(self) -> float:
        """The squared gradients over the information, from which the dispersion comes."""
        informed = self.information > 0
        return float(self.gradient[:, -1] ** 2 @ np.divide(1, self.information, where=informed, out=informed * 0.0))


def derivatives(loss: Loss, batch: Batch, margins: Array, bandwidth: float = 0.0) -> Derivatives:
    """With a bandwidth, the information is the gradient's mean rise over that distance to either side (Powell's)."""
    found = Derivatives(np.empty(batch.rows), np.empty(margins.shape), np.empty(batch.rows), np.empty(batch.rows))
    _derivatives(row_loss_of(loss), batch.values, margins, float(bandwidth), found, np.empty((4, margins.shape[1])))
    return found


def bandwidth_for(loss: Loss, weights: Weights, sample: Batch, rows: int) -> float:
    """For a loss whose curvature jumps. At a kink it takes in the share of residuals that Hall and Sheather give."""
    if not loss.robust:
        return 0.0
    if loss.smooth:
        return loss.parameter / 4
    sample, normal = sample.take(sample.weight > 0), NormalDist()
    residuals, z = sample.target - weights.margins(sample)[:, 0], normal.inv_cdf(loss.parameter)
    share = (1.5 * (normal.inv_cdf(0.975) * normal.pdf(z)) ** 2 / (2 * z * z + 1) / rows) ** (1 / 3)
    untied = np.abs(residuals[residuals != 0])
    return float(np.quantile(untied, min(1.0, 2 * share))) if len(untied) else 1.0


@kernel
def _derivatives(
    loss: RowLoss, values: Array, margins: Array, bandwidth: float, found: Derivatives, out: Array
) -> None:
    last = margins.shape[1] - 1
    for i in range(len(values)):
        weight, target = values[i, WEIGHT], values[i, TARGET]
        for k in range(last + 1):
            out[MARGIN, k] = margins[i, k]
        found.loss[i] = weight * row_loss(loss, target, out)
        for k in range(last + 1):
            found.gradient[i, k] = weight * out[GRADIENT, k]
        found.curvature[i] = weight * out[CURVATURE, last]
        information = expected_curvature(loss, margins[i, last], out[CURVATURE, last])
        if bandwidth:
            out[MARGIN, 0] = margins[i, 0] - bandwidth
            row_loss(loss, target, out)
            below = out[GRADIENT, 0]
            out[MARGIN, 0] = margins[i, 0] + bandwidth
            row_loss(loss, target, out)
            rise = (out[GRADIENT, 0] - below) / (2 * bandwidth)
            information = rise or _FAINT * abs(below) / abs(margins[i, 0] - target)
        found.information[i] = weight * information
