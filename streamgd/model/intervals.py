"""Intervals for predictions."""

from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.model.fitted import Fitted
from streamgd.model.inference import Inference
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.uncertainty import Uncertainty
from streamgd.solvers.statistics import Statistics


class Intervals(NamedTuple):
    """For what a row is predicted to be on average. Least squares with classical errors has one for the row too."""

    loss: Loss
    layout: Layout
    statistics: Statistics
    uncertainty: Uncertainty
    reach: float
    learned: Array
    """For each feature index, and last for -1, whether any row has taught it."""
    noise: float | None
    """The variance of a row about its mean."""

    @classmethod
    def of(cls, fit: Fitted, level: float) -> Self:
        inference, outcome = Inference(fit), fit.outcome
        if not (found := inference.uncertainty):
            raise UsageError(f"Intervals need standard errors. {inference.why_none}")
        if fit.loss.outputs > 1:
            raise UsageError("There are no intervals for the probabilities of more than two classes.")
        if not found.complete:
            raise UsageError(
                "Intervals need an error for every coefficient, and the levels of a wide or absorbed model have none."
            )
        even = fit.loss.quadratic and inference.kind == "classical" and not fit.encoder.weight
        return cls(
            loss=fit.loss,
            layout=inference.layout,
            statistics=outcome.statistics,
            uncertainty=found,
            reach=inference.reach(level),
            learned=np.append(outcome.weights.counts > 0, False),
            noise=found.dispersion if even else None,
        )

    def variances(self, batch: Batch) -> Array:
        """Of the margins. NaN for a row with a level that the model has not met."""
        variances = np.maximum(self.uncertainty.variances(batch, self.layout, self.statistics), 0)
        return np.where(self.learned[batch.levels].all(axis=1), variances, np.nan)

    def columns(self, margins: Array, variances: Array) -> dict[str, Array]:
        """On the target's scale, or as probabilities of the positive label."""
        spreads = {"": variances} | ({} if self.noise is None else {"outcome_": variances + self.noise})
        output = int(self.loss.parameter) if self.loss.classifies else 0
        with np.errstate(invalid="ignore"):
            return {
                prefix + name: self.loss.expected(margins + sign * self.reach * np.sqrt(spread)[:, None])[:, output]
                for prefix, spread in spreads.items()
                for name, sign in (("lower", -1), ("upper", 1))
            }
