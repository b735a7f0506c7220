"""Intervals for predictions: margin ± critical value * sqrt(x' C x), put through the link.

C is the covariance of the coefficients. `inference.intervals_for` makes an `Intervals`, and scoring applies it.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.uncertainty import Uncertainty
from streamgd.solvers.statistics import Statistics


class Intervals(NamedTuple):
    """Gives a confidence interval for each row's mean, and where the noise is known one for its target too."""

    loss: Loss
    layout: Layout
    statistics: Statistics
    uncertainty: Uncertainty
    critical_value: float
    """How many standard errors an interval extends to either side."""
    learned: Array
    """For each feature index, and last for -1, whether any row has taught it."""
    noise: float | None
    """The variance of a row about its mean. Only unweighted least squares with classical errors knows it."""

    def variances(self, batch: Batch) -> Array:
        """Return the variance of each row's margin, or NaN for a row with a level that the model has not met."""
        variances = np.maximum(self.uncertainty.variances(batch, self.layout, self.statistics), 0)
        return np.where(self.learned[batch.levels].all(axis=1), variances, np.nan)

    def columns(self, margins: Array, variances: Array) -> dict[str, Array]:
        """Return the ends of the intervals by name, on the target's scale or as probabilities of the positive label."""
        columns = {}
        columns["lower"], columns["upper"] = self._ends(margins, variances)
        if self.noise is not None:
            columns["outcome_lower"], columns["outcome_upper"] = self._ends(margins, variances + self.noise)
        return columns

    def _ends(self, margins: Array, variances: Array) -> tuple[Array, Array]:
        """Return the means at margin - c * sqrt(variance) and margin + c * sqrt(variance), for the critical value c."""
        output = int(self.loss.parameter) if self.loss.classifies else 0
        with np.errstate(invalid="ignore"):
            half_width = self.critical_value * np.sqrt(variances)[:, None]
            lower, upper = self.loss.expected(margins - half_width), self.loss.expected(margins + half_width)
        return lower[:, output], upper[:, output]
