"""The pass that finds the mean loss of a model that is held fixed, on the learned rows and on the held-out ones.

SGD runs it between epochs, and the job runs it at the end if the solver does not know its loss.
"""

from typing import Any, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.interface.outcome import MeanLosses
from streamgd.solvers.weights import Weights, row_losses


class Scores(Accumulator):
    """Sums the loss of these weights over the rows."""

    activity = "Scoring"
    sees_held_out = True

    def __init__(self, loss: Loss, weights: Weights) -> None:
        self._model: tuple[Loss, Weights] | None = loss, weights
        self.sums = np.zeros(4)
        """Summed loss and weight of the learned rows, then of the held-out ones."""

    def measure(self, batch: Batch) -> Array:
        assert self._model
        loss, weights = self._model
        losses, held_out = row_losses(loss, batch, weights.margins(batch)), batch.held_out
        return np.array([part[rows].sum() for rows in (~held_out, held_out) for part in (losses, batch.weight)])

    def update(self, batch: Batch, measured: Array, extent: Extent) -> None:
        self.sums = self.sums + measured

    def blank(self) -> Self:
        assert self._model
        return type(self)(*self._model)

    def close(self) -> None:
        self._model = None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self.sums = self.sums + other.sums

    def state(self) -> list[float]:
        return [float(value) for value in self.sums]

    def restore(self, state: Any) -> None:
        self.sums = np.array(state, float).reshape(4)

    @property
    def losses(self) -> MeanLosses:
        """The mean losses of the rows so far."""
        loss, weight, held_loss, held_weight = self.state()
        return MeanLosses(loss / weight if weight else None, held_loss / held_weight if held_weight else None)
