"""Each row's loss and its derivatives, at the coefficients that errors are wanted for. All three passes start here."""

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
    """Each row's loss and its derivatives by the margin, all times the row's weight."""

    loss: Array
    gradient: Array
    """The first derivative, with a column for each output."""
    curvature: Array
    """The second derivative by the last output's margin."""
    information: Array
    """The expectation of that curvature."""

    @property
    def pearson(self) -> float:
        """Pearson's statistic, sum(gradient^2 / information), from which the dispersion comes."""
        informed = self.information > 0
        return float(
            self.gradient[:, -1] ** 2 @ np.divide(1, self.information, where=informed, out=np.zeros(len(informed)))
        )


def derivatives(loss: Loss, batch: Batch, margins: Array, bandwidth: float = 0.0) -> Derivatives:
    """Return the rows' derivatives at these margins.

    With a bandwidth, the information is the gradient's mean rise over that distance to either side (Powell's estimate).
    """
    found = Derivatives(np.empty(batch.rows), np.empty(margins.shape), np.empty(batch.rows), np.empty(batch.rows))
    _derivatives(row_loss_of(loss), batch.values, margins, float(bandwidth), found, np.empty((4, margins.shape[1])))
    return found


def bandwidth_for(loss: Loss, weights: Weights, sample: Batch, rows: int) -> float:
    """Return the distance over which to smooth a curvature that jumps, or 0 for a loss that needs none.

    For a quantile it takes in the share of the sample's residuals that Hall and Sheather (1988) give for so many rows.
    """
    if not loss.robust:
        return 0.0
    if loss.smooth:
        return loss.parameter / 4
    sample = sample.take(sample.weight > 0)
    residuals = sample.target - weights.margins(sample)[:, 0]
    normal = NormalDist()
    z = normal.inv_cdf(loss.parameter)
    share = (1.5 * (normal.inv_cdf(0.975) * normal.pdf(z)) ** 2 / (2 * z * z + 1) / rows) ** (1 / 3)
    untied = np.abs(residuals[residuals != 0])
    return float(np.quantile(untied, min(1.0, 2 * share))) if len(untied) else 1.0


@kernel
def _derivatives(
    loss: RowLoss, values: Array, margins: Array, bandwidth: float, found: Derivatives, out: Array
) -> None:
    """Fill in `found` for each row. `out` is scratch for `row_loss`."""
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
            information = rise
            if not rise:
                information = _FAINT * abs(below) / abs(margins[i, 0] - target)
        found.information[i] = weight * information
