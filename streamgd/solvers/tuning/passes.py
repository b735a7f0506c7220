"""The accumulators of cross-validation, which keep the folds apart in one pass over the data.

The searches build a `ByFold` from accumulators that sum the training rows and that score the held-out ones.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batches.batch import FIRST_FOLD, Batch
from streamgd.core.arrays import Array
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.sums.passes import SummingScan
from streamgd.solvers.weights import Weights, row_losses

_MOST_MARGINS = 1 << 18  # at a time, so that hundreds of candidates take only 2 MB


def all_folds_but(held_out: int, count: int) -> list[int]:
    """Return the folds, of `count`, that a fit learns from if one is held out."""
    return [fold for fold in range(count) if fold != held_out]


class ByFold(Accumulator):
    """An accumulator that gives each of several others only the rows of some folds."""

    sees_held_out = True  # so it gets the folds, and itself leaves out the rows that are held out

    def __init__(self, count: int, parts: list[tuple[list[int], Accumulator]]) -> None:
        """`parts` pairs each accumulator with its folds, out of `count`. The first gives the pass its name."""
        self.count = count
        self.folds = [folds for folds, _ in parts]
        self.parts = [part for _, part in parts]
        self.activity = self.parts[0].activity
        self.learns = self.parts[0].learns

    def _split(self, batch: Batch) -> Iterator[Batch]:
        """Yield the rows of each accumulator. Those of `--holdout` are in no fold."""
        fold_of_row = np.where(batch.held_out, self.count, (batch.fold - FIRST_FOLD) % self.count)
        for folds in self.folds:
            is_wanted = np.isin(np.arange(self.count + 1), folds)
            yield batch.take(np.flatnonzero(is_wanted[fold_of_row]))

    def measure(self, batch: Batch) -> Any:
        return [part.measure(rows) for part, rows in zip(self.parts, self._split(batch), strict=True)]

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        for part, rows, of_part in zip(self.parts, self._split(batch), measured, strict=True):
            part.update(rows, of_part, extent)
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


class ScanByFold(ByFold):
    """The first read of least squares, with a scan for each fold. They all outgrow their matrices in the same batch."""

    def __init__(self, scans: list[SummingScan], give_up_matrix: Callable[[], Verdict | None]) -> None:
        """`give_up_matrix` is called once, when that happens."""
        super().__init__(len(scans), [([fold], scan) for fold, scan in enumerate(scans)])
        self.give_up_matrix: Callable[[], Verdict | None] | None = give_up_matrix
        for scan in scans:
            scan.outgrown = scan.loss_so_far = None

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        super().update(batch, measured, extent)
        return self._stop_learning_if_outgrown()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        super().merge(other, renumbering, extent)
        self._stop_learning_if_outgrown()

    def blank(self) -> Self:
        blank = super().blank()
        blank.give_up_matrix = None
        return blank

    def _stop_learning_if_outgrown(self) -> Verdict | None:
        """If the scans have just given up their sums, tell the solver, and return what it asks of the pass."""
        if not self.learns or self.parts[0].learns:
            return None
        self.learns = False
        return self.give_up_matrix() if self.give_up_matrix else None


class HeldOutLosses(Accumulator):
    """An accumulator of the summed loss of each of several models. It adds into an array that its search stores."""

    def __init__(self, fit: Fit, points: Array, sums: Array) -> None:
        """`points` has the models in the fit's basis, indexed by feature, model and output.

        `sums` gets each model's loss, and last the rows' weight.
        """
        self.loss = fit.objective.loss
        self.sums = sums
        # The models are scored together, as one model with all their outputs.
        coefficients, width = fit.basis.unmixed(points.reshape(len(points), -1)), len(fit.basis.origin)
        unseen = np.zeros((0, coefficients.shape[1]))
        self.weights: Weights | None = Weights(
            fit.basis.scaling, coefficients[:width].T, coefficients[width:], unseen, np.zeros(0)
        )

    def measure(self, batch: Batch) -> Array:
        assert self.weights
        losses, length = np.zeros(len(self.sums) - 1), 1 + _MOST_MARGINS // len(self.weights.dense)
        for start in range(0, max(1, batch.rows), length):
            rows = batch.take(slice(start, start + length))
            margins = self.weights.margins(rows).reshape(rows.rows, len(losses), self.loss.outputs)
            losses += [row_losses(self.loss, rows, of_model).sum() for of_model in margins.transpose(1, 0, 2).copy()]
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
