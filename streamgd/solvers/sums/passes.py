"""The passes of a full-pass solver: the first read, which is called the scan, and those that sum the loss.

All of them sum into the solver's own state, so a checkpoint needs nothing more.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batches.batch import Batch
from streamgd.batches.columns import FloatColumns
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.gram import has_short_cut, sum_batch, sum_columns
from streamgd.solvers.sums.measuring import PassParameters
from streamgd.solvers.sums.quadratic import BatchSums, Quadratic


class Scan(Accumulator):
    """The first read, which finds the levels and the scales."""

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics

    def measure(self, batch: Batch) -> Any:
        return self.statistics.measure(batch)

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        self.statistics.add_batch(batch, measured, *extent)
        return None

    def blank(self) -> Self:
        blank = copy.copy(self)
        blank.statistics = self.statistics.blank()
        return blank

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        assert renumbering
        self.statistics.add(other.statistics, renumbering.indices, extent.size, renumbering.labels)


class SummingScan(Scan):
    """A scan that also sums a quadratic, while the model fits a matrix. Least squares then needs no other pass."""

    activity = "Pass 1"
    learns = True

    def __init__(
        self, statistics: Statistics, quadratic: Quadratic, parameters: PassParameters, most_features: int, bare: bool
    ) -> None:
        """With `bare`, nothing else needs the rows as a batch, so they may be summed straight from their columns."""
        super().__init__(statistics)
        self.quadratic: Quadratic | None = quadratic
        self.parameters = parameters
        self.most_features = most_features
        self.outgrown: Callable[[], Verdict | None] | None = None
        """It is called when the matrix is given up, and says what becomes of the pass."""
        self.loss_so_far: Callable[[], float | None] | None = None
        """It is called for the loss that a progress display shows."""
        # Only missing values could make a model of bare columns outgrow its matrix, and then the rows are needed.
        if bare and has_short_cut(parameters) and 2 * len(statistics.origin) <= most_features:
            self.measure_columns = partial(sum_columns, parameters)

    def measure(self, batch: Batch) -> Any:
        """Return the batch's moments, and its sums unless the matrix has been given up."""
        return super().measure(batch), self.parameters.measure(batch) if self.quadratic else None

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        moments, sums = measured[:2]
        super().update(batch, moments, extent)
        verdict = self._make_room(extent)
        if self.quadratic:
            self.quadratic.add_batch(batch, sums, self.parameters.basis)
        return verdict

    def _make_room(self, extent: Extent, lost: bool = False) -> Verdict | None:
        """Widen the matrix for new features, or give it up for too many, a new label, or a worker's `lost` matrix."""
        if not self.quadratic:
            return None
        size = len(self.statistics.origin) + extent.size
        if lost or size > self.most_features or extent.labels > self.parameters.loss.labels:
            self.quadratic, self.learns = None, False
            return self.outgrown() if self.outgrown else None
        self.quadratic.widen(size, size)
        return None

    def blank(self) -> Self:
        blank = super().blank()
        if self.quadratic:
            blank.quadratic = Quadratic.empty(self.parameters.coefficients, len(self.statistics.origin))
        blank.outgrown = blank.loss_so_far = None
        return blank

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        super().merge(other, renumbering, extent)
        self._make_room(extent, lost=other.quadratic is None)
        if self.quadratic and other.quadratic and renumbering:
            width = len(self.statistics.origin)
            self.quadratic.add(other.quadratic, np.append(range(width), width + renumbering.indices))

    def running_loss(self) -> float | None:
        return self.loss_so_far() if self.loss_so_far and self.quadratic else None


class PilotedScan(SummingScan):
    """A summing scan for other losses than the squared one, at the point where a fit to the sample has ended."""

    def __init__(
        self, statistics: Statistics, quadratic: Quadratic, parameters: PassParameters, most_features: int, bare: bool
    ) -> None:
        super().__init__(statistics, quadratic, parameters, most_features, bare)
        self.takes_short_cut = has_short_cut(parameters)

    def measure(self, batch: Batch) -> Any:
        """Return the batch's moments and sums, and the targets that they were found with."""
        found = sum_batch(self.parameters, batch) if self.takes_short_cut else None
        moments, sums = found or super().measure(batch)
        return moments, sums, batch.target.copy()

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        if batch.rows and not np.array_equal(batch.target, measured[2]):  # its labels have only now been numbered
            measured = self.measure(batch)
        return super().update(batch, measured, extent)


class SummingPass(Accumulator):
    """A pass that sums the loss and its derivatives at the coefficients on trial."""

    learns = True

    def __init__(self, quadratic: Quadratic, parameters: PassParameters, number: int) -> None:
        """`number` is the pass's place in the job, for a progress display."""
        self.quadratic = quadratic
        self.parameters = parameters
        self.activity = f"Pass {number}"
        if has_short_cut(parameters) and len(parameters.coefficients) == len(parameters.basis.origin):
            self.measure_columns = partial(_bare_sums, parameters)

    def measure(self, batch: Batch) -> Any:
        found = sum_batch(self.parameters, batch) if self.measure_columns else None
        return found[1] if found else self.parameters.measure(batch)

    def update(self, batch: Batch, measured: Any, extent: Extent) -> None:
        self.quadratic.add_batch(batch, measured, self.parameters.basis)

    def blank(self) -> Self:
        blank = copy.copy(self)
        blank.quadratic = self.quadratic.blank()
        return blank

    def close(self) -> None:
        """Drop the coefficients before a worker sends its sums back, since the driver has them already."""
        self.quadratic = replace(self.quadratic, coefficients=self.quadratic.coefficients[:0])
        self.parameters = self.parameters._replace(coefficients=self.quadratic.coefficients, design=None)

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self.quadratic.add(other.quadratic)


class RecountingPass(Scan):
    """A pass that also finds the statistics, where the first read was no scan. It never runs on a cluster."""

    learns = True

    def __init__(self, statistics: Statistics, summing: SummingPass) -> None:
        super().__init__(statistics)
        self.summing = summing
        self.activity = summing.activity

    def measure(self, batch: Batch) -> Any:
        return super().measure(batch), self.summing.measure(batch)

    def update(self, batch: Batch, measured: Any, extent: Extent) -> None:
        super().update(batch, measured[0], extent)
        self.summing.update(batch, measured[1], extent)


def _bare_sums(parameters: PassParameters, columns: FloatColumns) -> BatchSums | None:
    """Return `sum_columns` without the moments, which only a scan needs."""
    found = sum_columns(parameters, columns)
    return found[1] if found else None
