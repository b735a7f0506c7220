"""The passes of a full-pass solver. Both sum into the solver's own state, so a checkpoint needs nothing more."""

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
from streamgd.solvers.sums.gram import has_short_cut, sum_batch, summed
from streamgd.solvers.sums.quadratic import BatchSums, PassParameters, Quadratic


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
    """For least squares, the first read is also the one pass, for as long as the model fits its matrix."""

    activity = "Pass 1"
    learns = True

    def __init__(
        self, statistics: Statistics, quadratic: Quadratic, question: PassParameters, most: int, bare: bool
    ) -> None:
        """With `bare`, nothing else needs the rows as a batch."""
        super().__init__(statistics)
        self.quadratic: Quadratic | None = quadratic
        self.question = question
        self.most = most
        self.outgrown: Callable[[], Verdict | None] | None = None
        self.loss_so_far: Callable[[], float | None] | None = None
        # Only missing values could make a model of bare columns outgrow its matrix, and then the rows are needed.
        if bare and has_short_cut(question) and 2 * len(statistics.origin) <= most:
            self.measure_columns = partial(summed, question)

    def measure(self, batch: Batch) -> Any:
        return super().measure(batch), self.quadratic and self.question.measure(batch)

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        super().update(batch, measured[0], extent)
        verdict = self._make_room(extent)
        if self.quadratic:
            self.quadratic.add_batch(batch, measured[1], self.question.basis)
        return verdict

    def _make_room(self, extent: Extent, lost: bool = False) -> Verdict | None:
        size = len(self.statistics.origin) + extent.size
        if self.quadratic and (lost or size > self.most or extent.labels > self.question.loss.labels):
            self.quadratic, self.learns = None, False
            return self.outgrown() if self.outgrown else None
        if self.quadratic:
            self.quadratic.widen(size, size)
        return None

    def blank(self) -> Self:
        blank = super().blank()
        blank.quadratic = self.quadratic and Quadratic.empty(self.question.coefficients, len(self.statistics.origin))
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
    """Other losses learn in the first read too, if they have only dense features and a fit to a sample to start at."""

    def __init__(
        self, statistics: Statistics, quadratic: Quadratic, question: PassParameters, most: int, bare: bool
    ) -> None:
        super().__init__(statistics, quadratic, question, most, bare)
        self.takes_short_cut = has_short_cut(question)

    def measure(self, batch: Batch) -> Any:
        found = sum_batch(self.question, batch) if self.takes_short_cut else None
        return *(found or super().measure(batch)), batch.target.copy()

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        if batch.rows and not np.array_equal(batch.target, measured[2]):  # its labels have only now been numbered
            measured = self.measure(batch)
        return super().update(batch, measured, extent)


class SummingPass(Accumulator):
    """The loss and its derivatives at the coefficients on trial."""

    learns = True

    def __init__(self, quadratic: Quadratic, question: PassParameters, number: int) -> None:
        self.quadratic = quadratic
        self.question = question
        self.activity = f"Pass {number}"
        if has_short_cut(question) and len(question.coefficients) == len(question.basis.origin):
            self.measure_columns = partial(_bare_sums, question)

    def measure(self, batch: Batch) -> Any:
        found = sum_batch(self.question, batch) if self.measure_columns else None
        return found[1] if found else self.question.measure(batch)

    def update(self, batch: Batch, measured: Any, extent: Extent) -> None:
        self.quadratic.add_batch(batch, measured, self.question.basis)

    def blank(self) -> Self:
        blank = copy.copy(self)
        blank.quadratic = self.quadratic.blank()
        return blank

    def close(self) -> None:
        """The driver has the coefficients already."""
        self.quadratic = replace(self.quadratic, coefficients=self.quadratic.coefficients[:0])
        self.question = self.question._replace(coefficients=self.quadratic.coefficients, design=None)

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self.quadratic.add(other.quadratic)


class RecountingPass(Scan):
    """A pass that also finds the statistics, where the first read was no scan."""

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


def _bare_sums(question: PassParameters, columns: FloatColumns) -> BatchSums | None:
    found = summed(question, columns)
    return found[1] if found else None
