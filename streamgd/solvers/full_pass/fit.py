"""The state of the fitting loop between two passes, and within one the sums so far.

`start.py` makes a `Fit`, a pass adds rows to its `running` sums in place, and `loop.py` then returns a new one.
Checkpoints and model files store its fields under their names.
"""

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
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.prior.shrinkage import Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.measuring import PassParameters
from streamgd.solvers.sums.quadratic import MISTAKES, Quadratic
from streamgd.solvers.weights import Weights


@dataclass(kw_only=True)
class Fit:
    """A model that is being fitted by full passes, or has been."""

    # What is fitted, and how
    objective: Objective
    limits: Limits
    method: StepMethod
    basis: Basis
    """The coordinates of the coefficients and of all sums."""
    statistics: Statistics
    may_refine: bool = True
    """Whether the data can be read again, should least squares lose digits in its one pass."""

    # Where the loop stands
    coefficients: Array
    """The model so far, with a row for each feature and a column for each output."""
    running: Quadratic | None = None
    """The sums of the pass under way, at the point on trial. It is None once the fit is done."""
    best: Quadratic | None = None
    """The sums at the last point that was accepted, with `earlier` added in."""
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    progress: FitProgress = field(default_factory=FitProgress)
    last_step: Step | None = field(default=None, metadata=TRANSIENT)
    """The step that the loop has just found. The solver takes what standard errors need of it, and drops it."""

    # Rows that will not be read again, such as those before a warm start
    earlier: Quadratic | None = None
    """The quadratic that stands in for them."""
    approximate: bool = False
    """Whether that quadratic is not their exact loss, so the fit is not exact either, and has no standard errors."""
    earlier_classes: Array = field(default_factory=lambda: np.zeros(0))
    """The weight of each label among them, against which the scan shows which labels are new."""
    class_offsets: Array = field(default_factory=lambda: np.zeros(0))
    """What is added to each margin of the new rows, if they bring new labels."""

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless a restored fit suits these features, since kernels check no index."""
        outputs, size = self.objective.loss.outputs, layout.width + layout.size
        require(self.coefficients.shape[1:] == (outputs,), layout.width <= len(self.coefficients) <= size)
        require(self.progress.done == (self.running is None), self.class_offsets.shape in ((0,), (outputs,)))
        for sums in (self.running, self.best, self.earlier):
            if sums:
                sums.check(layout, outputs)
        self.basis.check(layout.width)
        self.statistics.check(layout.width)
        self.shrinkage.check(size)
        self.method.check(self.coefficients.shape, layout.width)

    # Changed copies

    def with_progress(self, **changes: Any) -> Self:
        """Return the fit with these fields of its progress changed."""
        return replace(self, progress=replace(self.progress, **changes))

    def with_trial(self, point: Array, layout: Layout | None = None) -> Self:
        """Return the fit with empty sums for a pass at this point. Given the final layout, they may have cells."""
        sums = Quadratic.empty(point, self.span(len(point)))
        return replace(self, running=replace(sums, cells=self.method.cells(layout) if layout else None))

    def with_start(self, coefficients: Array, layout: Layout | None = None) -> Self:
        """Return the fit with these coefficients, both as the model so far and as the point on trial."""
        return replace(self, coefficients=coefficients).with_trial(coefficients, layout)

    def as_finished(self) -> Self:
        """Return the fit as done, with only its best sums, which are all that standard errors and learning on need."""
        return replace(self.with_progress(done=True), method=self.method.without_history(), running=None, earlier=None)

    # The pass under way

    @property
    def sums(self) -> Quadratic:
        """The sums of the pass under way: `running`, for a fit that is not done."""
        assert self.running
        return self.running

    def span(self, size: int) -> int:
        """Return for how many of `size` features a pass sums the Hessian."""
        return self.method.span(self.objective, len(self.basis.origin), size)

    @property
    def has_matrix(self) -> bool:
        """Whether a pass sums the Hessian among all features, and not only among the dense ones."""
        width = len(self.basis.origin)
        return self.span(width + 1) > width

    @property
    def learns_in_scan(self) -> bool:
        """Whether the first read of the data, which finds the levels, is also its first pass."""
        return self.objective.loss.quadratic and self.has_matrix

    def pass_parameters(self, layout: Layout) -> PassParameters:
        """Return what the pass under way is to sum, and at which point."""
        sums, coefficients = self.sums, self.sums.coefficients
        if len(self.class_offsets):
            coefficients = np.vstack([coefficients[0] + self.class_offsets, coefficients[1:]])
        return PassParameters(
            self.objective.loss,
            self.basis,
            coefficients,
            matrix=sums.span > 0,
            information=self.progress.information,
            blocks=self.method.hessian_blocks(self.objective, layout.width),
            design=sums.cells.design(self.basis, layout) if sums.cells else None,
            added_to_targets=self.progress.added_to_targets,
            absorbed=layout.absorbed,
            left_out=self.method.left_out(layout),
        )

    def widen_sums(self, layout: Layout) -> None:
        """Make room in the sums of the pass under way for all features of this layout."""
        size = layout.width + layout.size
        self.sums.widen(size, self.span(size))

    def add_rows(self, rows: Batch, layout: Layout) -> None:
        """Add rows in memory to the sums of the pass under way."""
        self.widen_sums(layout)
        self.sums.add_batch(rows, self.pass_parameters(layout).measure(rows), self.basis)

    # What it has found

    @property
    def accepted(self) -> Quadratic:
        """The sums at the last accepted point: `best`, for a fit that has had a pass."""
        assert self.best
        return self.best

    def prior(self, layout: Layout) -> Prior:
        """Return the prior as it stands, for the weight of the rows that have been summed."""
        prior = Prior.of(self.objective, self.statistics, self.basis, layout, self.shrinkage)
        summed = [self.best] if self.best else [self.running, self.earlier]
        weight = sum(sums.weight for sums in summed if sums)
        return replace(prior, weight=weight) if weight else prior

    @property
    def separates_classes(self) -> bool:
        """Whether the best point has every row's label right, with no penalty from the user to hold it back."""
        loss = self.objective.loss
        if not (loss.classifies and self.best) or self.best.totals[MISTAKES] or self.objective.is_penalised:
            return False
        return loss.outputs > 1 or self.statistics.has_binary_target

    @property
    def loss(self) -> float | None:
        """The mean loss at the best point. A Newton fit that has ended on an untried step gives its predicted loss."""
        if not self.best:
            return None
        if self.progress.done and self.method.is_newton and not self.knows_loss:
            return self.best.at(self.coefficients).loss
        return self.best.loss

    @property
    def knows_loss(self) -> bool:
        """Whether a further pass could not tell the loss of the coefficients better than `loss` does."""
        return bool(self.best and (self.best.has_earlier or np.array_equal(self.best.coefficients, self.coefficients)))

    def weights(self, layout: Layout) -> Weights:
        """Return the model so far in the form that scores rows, with coefficients for unseen levels."""
        coefficients = grow_rows(self.coefficients, layout.width + layout.size)
        unseen = unseen_levels(self.basis.unmixed(coefficients), self.best, self.prior(layout))
        return self.basis.weights(coefficients, self.statistics, unseen, layout)
