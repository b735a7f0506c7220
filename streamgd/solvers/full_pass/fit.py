"""The state of the fitting loop between two passes, and within one the sums so far. `loop.py` advances it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array, require
from streamgd.core.codec import TRANSIENT
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.full_pass.method import FitProgress, Step, StepMethod
from streamgd.solvers.full_pass.unseen_levels import unseen_levels
from streamgd.solvers.prior.prior import Prior, Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.design import Design
from streamgd.solvers.sums.measuring import PassParameters
from streamgd.solvers.sums.quadratic import MISTAKES, Quadratic
from streamgd.solvers.weights import Weights


@dataclass(kw_only=True)
class Fit:
    objective: Objective
    limits: Limits
    method: StepMethod
    basis: Basis
    statistics: Statistics
    coefficients: Array
    """The model so far."""
    running: Quadratic | None = None
    """The sums of the pass under way, at the point on trial. It is None once the fit is done."""
    best: Quadratic | None = None
    """The sums at the last point that was accepted."""
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    progress: FitProgress = field(default_factory=FitProgress)
    may_refine: bool = True
    """The data can be read again, should least squares lose digits in its one pass."""
    earlier: Quadratic | None = None
    """The stand-in for rows that will not be read again, such as those of a warm start."""
    approximate: bool = False
    """That stand-in is not exact, so neither is the fit, and it has no standard errors."""
    earlier_classes: Array = field(default_factory=lambda: np.zeros(0))
    """The weight of each label among those rows, until the scan has shown which labels are new."""
    class_offsets: Array = field(default_factory=lambda: np.zeros(0))
    """What is added to each margin of the new rows, if they bring new labels."""
    last_step: Step | None = field(default=None, metadata=TRANSIENT)

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless a restored fit suits these features, since kernels check no index."""
        outputs, size = self.objective.loss.outputs, layout.width + layout.size
        require(self.coefficients.shape[1:] == (outputs,), layout.width <= len(self.coefficients) <= size)
        require(self.progress.done == (self.running is None), self.class_offsets.shape in ((0,), (outputs,)))
        for sums in filter(None, (self.running, self.best, self.earlier)):
            sums.check(layout, outputs)
        self.basis.check(layout.width)
        self.statistics.check(layout.width)
        self.shrinkage.check(size)
        self.method.check(self.coefficients.shape, layout.width)

    @property
    def sums(self) -> Quadratic:
        """The sums of the pass under way."""
        assert self.running
        return self.running

    @property
    def accepted(self) -> Quadratic:
        """`best`, once there is one."""
        assert self.best
        return self.best

    def but(self, **changes: Any) -> Self:
        """Return the fit with these fields of its progress changed."""
        return replace(self, progress=replace(self.progress, **changes))

    def span(self, size: int) -> int:
        return self.method.span(self.objective, len(self.basis.origin), size)

    def trying(self, point: Array, layout: Layout | None = None) -> Self:
        """Return the fit with empty sums at this point. Once the layout is final, they may have cells."""
        sums = Quadratic.empty(point, self.span(len(point)))
        return replace(self, running=replace(sums, cells=self.method.cells(layout) if layout else None))

    def starting_at(self, coefficients: Array, layout: Layout | None = None) -> Self:
        return replace(self, coefficients=coefficients).trying(coefficients, layout)

    def question(self, layout: Layout) -> PassParameters:
        """Return what the pass under way is to find out."""
        sums, coefficients = self.sums, self.sums.coefficients
        if len(self.class_offsets):
            coefficients = np.vstack([coefficients[0] + self.class_offsets, coefficients[1:]])
        blocks = self.method.blocks(self.objective, layout.width)
        design = Design.of(self.basis, sums.cells.features, layout) if sums.cells else None
        question = PassParameters(
            self.objective.loss, self.basis, coefficients, sums.span > 0, self.progress.information
        )
        return question._replace(blocks=blocks, design=design, added_to_targets=self.progress.added_to_targets)

    def add_rows(self, rows: Batch, layout: Layout) -> None:
        """Add rows in memory to the sums of the pass under way."""
        self.sums.widen(size := layout.width + layout.size, self.span(size))
        self.sums.add_batch(rows, self.question(layout).measure(rows), self.basis)

    def prior(self, layout: Layout) -> Prior:
        self.statistics.counts = grow_rows(self.statistics.counts, layout.size)
        prior = Prior.of(self.objective, self.statistics, self.basis, layout, self.shrinkage)
        parts = [self.best] if self.best else [self.running, self.earlier]
        return replace(prior, weight=sum(sums.weight for sums in parts if sums) or prior.weight)

    @property
    def separates_classes(self) -> bool:
        """Whether the best point has every row's label right, with no penalty from the user to hold it back."""
        loss = self.objective.loss
        if not (loss.classifies and self.best) or self.best.totals[MISTAKES] or self.objective.is_penalised:
            return False
        return loss.outputs > 1 or self.statistics.has_binary_target

    def finished(self) -> Self:
        """Return the fit with only one quadratic, which is all that standard errors and learning on need."""
        return replace(self.but(done=True), method=self.method.finished(), running=None, earlier=None)

    @property
    def has_matrix(self) -> bool:
        """Whether a pass sums the curvature among all features."""
        return self.span(1 + len(self.basis.origin)) > len(self.basis.origin)

    @property
    def learns_in_scan(self) -> bool:
        """Whether the first read of the data, which finds the levels, is also its first pass."""
        return self.objective.loss.quadratic and self.has_matrix

    @property
    def loss(self) -> float | None:
        """The mean loss of the best pass, or of a finished Newton fit that which is predicted for its coefficients."""
        if self.best and self.progress.done and self.method.newton and not self.knows_loss:
            return self.best.at(self.coefficients).loss
        return self.best.loss if self.best else None

    @property
    def knows_loss(self) -> bool:
        """Whether `loss` is that of the coefficients, as far as a pass could find out."""
        return bool(self.best and (self.best.has_earlier or np.array_equal(self.best.coefficients, self.coefficients)))

    def weights(self, layout: Layout) -> Weights:
        coefficients = grow_rows(self.coefficients, layout.width + layout.size)
        unseen = unseen_levels(self.basis.unmixed(coefficients), self.best, self.prior(layout))
        return self.basis.weights(coefficients, self.statistics, unseen, layout)
