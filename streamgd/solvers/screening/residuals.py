"""What a fit leaves of each row of a sample: the derivatives of the loss, from which score tests are made."""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.objective.classification import Logistic
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.objective.regression import Squared
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.full_pass.pilot import rough_fit
from streamgd.solvers.sums.measuring import PassParameters
from streamgd.solvers.sums.quadratic import LOSS
from streamgd.solvers.weights import FILL, Weights

_OUTLIER = 4.0  # median errors, at which a robust loss's residuals are clipped
_EXACT = 1e-9  # of a constant's loss. What a fit leaves below this is rounding.


class Residuals(NamedTuple):
    """The loss's derivatives by the margin, times the row's weight. They have a line for each output."""

    gradient: Array
    curvature: Array
    loss: float
    """The summed loss of all the rows."""

    @classmethod
    def of(cls, loss: Loss, weights: Weights, rows: Batch, layout: Layout) -> "Residuals":
        """Return the residuals that these weights leave."""
        basis = Basis.shifted(weights.scaling[FILL], intercept=True)
        coefficients = CoordinateFrame(basis, weights.scaling, layout.flags).from_standard(
            np.vstack([weights.dense.T, weights.sparse])
        )
        measured = PassParameters(loss, basis, coefficients, matrix=False).measure(rows)
        gradient, curvature, coupling = measured.rows.transpose(1, 2, 0).copy()
        return cls(gradient, curvature - coupling**2, float(measured.totals[LOSS]))

    def thinned(self, step: int) -> "Residuals":
        """Return the residuals of every `step`-th row."""
        return Residuals(self.gradient[:, ::step].copy(), self.curvature[:, ::step].copy(), self.loss / step)

    @property
    def noise(self) -> float:
        """An estimate of the dispersion: the sum of squared gradients over the sum of curvatures."""
        return float(np.vdot(self.gradient, self.gradient) / self.curvature.sum())


def residuals_of_rough_fit(objective: Objective, rows: Batch, layout: Layout) -> Residuals | None:
    """Fit the rows roughly and return the residuals, or None if there is nothing left to explain.

    A loss with a kink or a straight part has no curvature to test by, so the squared or logistic loss stands in.
    """
    loss = objective.loss
    if not rows.rows or not np.ptp(rows.target - rows.offset):
        return None
    stand_in = loss.robust or not loss.smooth
    if stand_in:
        loss = Logistic(loss.parameter) if loss.classifies else Squared()
    objective = Objective(loss, intercept=objective.intercept)
    solver = rough_fit(objective, rows, layout)
    residuals = Residuals.of(loss, solver.weights(layout), rows, layout)
    if stand_in and not loss.classifies:
        limit = _OUTLIER * np.median(np.abs(residuals.gradient))
        residuals.gradient.clip(-limit, limit, out=residuals.gradient)
    exact = solver.loss is None or solver.loss < _EXACT * solver.progress.first_loss
    return None if exact or not np.isfinite(residuals.noise) else residuals
