"""Passes that keep the folds apart."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batches.batch import FIRST_FOLD, Batch
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.basis import Basis
from streamgd.solvers.weights import Weights, row_losses

_MOST_MARGINS = 1 << 18  # at a time


class ByFold(Accumulator):
    """Gives each of several accumulators the rows of its own folds."""

    sees_held_out = True  # so it gets the folds, and itself leaves out the rows that are held out

    def __init__(self, count: int, parts: list[tuple[list[int], Accumulator]]) -> None:
        """The rows' folds are merged into `count`. The first accumulator speaks for the pass."""
        self.count = count
        self.folds = [folds for folds, _ in parts]
        self.parts = [part for _, part in parts]
        self.activity = self.parts[0].activity
        self.learns = self.parts[0].learns

    def _split(self, batch: Batch) -> Iterator[Batch]:
        fold = np.where(batch.held_out, self.count, (batch.fold - FIRST_FOLD) % self.count)
        for folds in self.folds:
            yield batch.take(np.flatnonzero(np.isin(np.arange(self.count + 1), folds)[fold]))

    def measure(self, batch: Batch) -> Any:
        return [part.measure(rows) for part, rows in zip(self.parts, self._split(batch), strict=True)]

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        for part, rows, own in zip(self.parts, self._split(batch), measured, strict=True):
            part.update(rows, own, extent)
        return None

    def blank(self) -> Self:
        blank = copy.copy(self)
        blank.parts = [part.blank() for part in self.parts]
        return blank

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        for part, theirs in zip(self.parts, other.parts, strict=True):
            part.merge(theirs, renumbering, extent)


class HeldOutLosses(Accumulator):
    """The loss of each of several models. It sums into an array of its solver's, which is stored with that."""

    def __init__(self, loss: Loss, basis: Basis, points: Array, sums: Array) -> None:
        """`points` is coefficients by models by outputs. `sums` gets each model's loss, and last the rows' weight."""
        self.loss = loss
        self.sums = sums
        coefficients, width = basis.unmixed(points.reshape(len(points), -1)), len(basis.origin)
        unseen = np.zeros((0, coefficients.shape[1]))
        self.weights: Weights | None = Weights(
            basis.scaling, coefficients[:width].T, coefficients[width:], unseen, np.zeros(0)
        )

    def measure(self, batch: Batch) -> Array:
        assert self.weights
        losses, length = np.zeros(len(self.sums) - 1), 1 + _MOST_MARGINS // len(self.weights.dense)
        for start in range(0, max(1, batch.rows), length):
            rows = batch.take(slice(start, start + length))
            margins = self.weights.margins(rows).reshape(rows.rows, len(losses), self.loss.outputs)
            losses += [row_losses(self.loss, rows, own).sum() for own in margins.transpose(1, 0, 2).copy()]
        return np.append(losses, batch.weight.sum())

    def update(self, batch: Batch, measured: Array, extent: Extent) -> None:
        self.sums += measured

    def blank(self) -> Self:
        blank = copy.copy(self)
        blank.sums = np.zeros_like(self.sums)
        return blank

    def close(self) -> None:
        self.weights = None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self.sums += other.sums
