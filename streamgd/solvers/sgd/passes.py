"""The passes that SGD asks a job for: an epoch, and on a cluster a scan before the first.

On a cluster each worker gets a `blank` copy of the pass, which has no job, and `merging.py` joins what they learn.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from streamgd.batches.accumulator import Epoch, Extent, Renumbering, Verdict
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.sgd.column_moments import moments_of_columns
from streamgd.solvers.sgd.kernel.context import TILE
from streamgd.solvers.sgd.kernel.tails import far_rows_early
from streamgd.solvers.sgd.merging import Merger
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.start import without_outliers
from streamgd.solvers.sums.passes import Scan

RUNNING = "running"
"""The curve of each row's loss before it is learned."""


class Scaling(Scan):
    """The scan that finds the columns' scales, without outliers, so that all workers of a cluster scale alike."""

    def __init__(self, sgd: SGD, follow_labels: Callable[[], None]) -> None:
        super().__init__(sgd.statistics)
        self.guarded = None if sgd.method.traits.textbook else sgd.objective
        self.follow_labels: Callable[[], None] | None = follow_labels
        if sgd.objective.loss.outputs == 1:
            self.measure_columns = partial(moments_of_columns, sgd.statistics.origin, sgd.objective.loss.classifies)

    def measure(self, batch: Batch) -> Any:
        return None

    def update(self, batch: Batch, measured: Any, extent: Extent) -> Verdict | None:
        if measured:
            return super().update(batch, measured, extent)
        batch = without_outliers(batch, self.guarded) if self.guarded and batch.rows else batch
        return super().update(batch, self.statistics.measure(batch), extent) if batch.rows else None

    def blank(self) -> Self:
        blank = super().blank()
        blank.follow_labels = None
        return blank

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        super().merge(other, renumbering, extent)
        if self.follow_labels:
            self.follow_labels()


class Stepping(Epoch):
    """One epoch. It hands the rows to the optimizer, and records the learning curve."""

    def __init__(self, sgd: SGD, job: JobView, number: int, mark: list[float]) -> None:
        """`mark` has the summed loss and weight at the last point of the curve, and is kept up to date."""
        self.sgd = sgd
        self.number = number
        self.shuffled = job.request.shuffled
        self.tile_rows = TILE if self.shuffled and sgd.has_beliefs and len(sgd.arrays.levels) else 1
        self.activity = f"Epoch {number + 1}"
        self._job: JobView | None = job
        self._mark = mark
        self._labels = -1
        self._merger: Merger | None = None

    def arrange(self, batch: Batch, order: Array) -> Array:
        first = self.number == 0 and len(order) > 0
        return far_rows_early(batch, order) if first and not self.sgd.method.traits.textbook else order

    def update(self, batch: Batch, order: Array, extent: Extent) -> Verdict | None:
        sgd, job = self.sgd, self._job
        if job is None or not len(order):
            sgd.learn(batch, extent.size if len(order) else 0, order)
            return None
        if extent.labels != self._labels and (loss := job.request.objective.loss) != sgd.objective.loss:
            sgd.relabel(loss)
        self._labels = extent.labels
        while len(order):  # in pieces that end at the points of the learning curve
            point = job.history.next_point(RUNNING)
            tiles = math.ceil(max(1, point - sgd.rows_seen) / self.tile_rows)
            piece, order = np.split(order, [tiles * self.tile_rows])
            stopped = sgd.learn(batch, extent.size, piece) < len(piece)
            loss_sum, weight = np.subtract(sgd.loss_totals, self._mark).tolist()
            if sgd.rows_seen >= point and weight > 0:
                job.history.record(RUNNING, sgd.rows_seen, loss_sum / weight)
                self._mark[:] = sgd.loss_totals
            if stopped:
                return Verdict.STOP
        return None

    def blank(self) -> Self:
        assert self._job
        layout = self._job.layout
        self.sgd.grow(layout.size)
        blank = copy.copy(self)
        blank._job = None
        self._merger = Merger(self.sgd, layout)
        return blank

    def close(self) -> None:
        self.sgd.flush()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        assert self._merger
        self._merger.add(other.sgd)

    def end_round(self) -> None:
        assert self._merger and self._job
        loss, self._merger = self._merger.apply(), None
        self._job.history.record(RUNNING, self.sgd.rows_seen, loss)

    def running_loss(self) -> float | None:
        return self._job.history[RUNNING][-1][1] if self._job and RUNNING in self._job.history else None
