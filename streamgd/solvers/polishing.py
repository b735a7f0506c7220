"""The default for big wide data: one epoch of SGD in the first read, and then full passes if they would gain enough.

`choice.py` starts a `FirstEpoch` where it `suits` the job. After the epoch it estimates its *shortfall*, the share of
the loss that the full fit would save. If that is large, L-BFGS polishes the epoch's weights.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.core.notes import Note, note
from streamgd.objective.objective import Limits
from streamgd.solvers.full_pass import start
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method_choice import is_wide_by_its_indices
from streamgd.solvers.full_pass.solver import FullPassSolver
from streamgd.solvers.full_pass.used_features import UsedFeatures
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import JobView, Needs
from streamgd.solvers.prior.blocks import PriorBlock
from streamgd.solvers.prior.shrinkage import Reason, Shrinkage
from streamgd.solvers.screening.residuals import Residuals
from streamgd.solvers.sgd import shortfall
from streamgd.solvers.sgd.kernel.directions import standardised
from streamgd.solvers.sgd.solver import SGDSolver
from streamgd.solvers.warm_start.summary import Summary

_WORTH_PASSES = 4e-4  # of the loss. The true gain can be five times the estimate.
_WORTH_A_STEP = 1e-4  # the same. L-BFGS has several times as much left to gain as its next step predicts.


def suits(request: Request, layout: Layout) -> bool:
    """Return whether only a good model is asked for, Newton's step is out of reach, and SGD makes a good start.

    SGD does not smooth curves. It learns one variance for all sparse columns, which passes cannot correct, and which is
    reliable only where the noise is known, as that of labels is.
    """
    objective, loss = request.objective, request.objective.loss
    if objective.l1 or not objective.estimates_prior or objective.inference or request.initial is not None:
        return False
    if request.limits != Limits(epochs=request.limits.epochs) or request.on_cluster or not request.shuffled:
        return False
    if not loss.likelihood or loss.estimated or layout.grids or len(layout.bags) > (1 if loss.classifies else 0):
        return False
    return is_wide_by_its_indices(request, layout)


@dataclass
class FirstEpoch(SGDSolver):
    """An epoch of SGD. Unless that has come near the full fit, it hands the job over to the fitting loop."""

    name: ClassVar[str] = "first epoch"

    def prepare(self, job: JobView) -> Needs:
        """Passes may follow. For levels they are too few to pay for a spool, but not for sparse columns."""
        return super().prepare(job)._replace(rereads=True, many=bool(job.layout.bags))

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        """SGD is done after its first epoch, whatever number it would have chosen."""
        super().end_pass(done, job)
        if self.passes:
            self.progress.stage = "done"

    def next_pass(self, job: JobView) -> Accumulator | None:
        """Return the epoch. After that, unless it is enough, hand the job over and return the first full pass."""
        if not self.passes:
            return super().next_pass(job)
        self.sgd.grow(job.layout.size)
        if job.request.limits.epochs == 1 or self._is_near_the_fit(job):
            return None
        solver = FullPassSolver.without_scan(self._as_fit(job))
        job.hand_over(solver)
        return solver.next_pass(job)

    def end_job(self, job: JobView) -> list[Note]:
        cut_short = job.request.limits.epochs == 1 and not self._is_near_the_fit(job)
        notes = super().end_job(job)
        return [*notes, note("not converged", passes=1, limit="--epochs")] if cut_short else notes

    def outcome(self, layout: Layout) -> Outcome:
        return replace(super().outcome(layout), solver=SGDSolver.name)

    def _is_near_the_fit(self, job: JobView) -> bool:
        """Return whether the shortfall of the sparse weights and of the numbers is too small to be worth passes."""
        if self.sgd.outliers:  # the epoch has passed over rows that the full fit has
            return False
        of_sparse_weights = shortfall.share_of_loss(self.sgd)
        if of_sparse_weights >= _WORTH_PASSES:
            return False
        return of_sparse_weights + self._shortfall_of_numbers(job.sample().rows, job.layout) < _WORTH_PASSES

    def _shortfall_of_numbers(self, rows: Batch, layout: Layout) -> float:
        """Return the share of the sample's loss that Newton's step in the dense weights would save, beyond chance.

        It saves g' H^-1 g / 2. Even at the full fit, a sample's noise makes that about the sum of the same over each
        row's own gradient.
        """
        used = UsedFeatures.of(rows, layout)  # which spares copies of millions of weights
        rows = used.renumber_rows(rows)
        small_layout = Layout(len(used.indices), rows.flags, groups=[], plain=0)
        weights = shortfall.with_only(self.sgd, used.indices).weights(small_layout)
        residuals = Residuals.of(self.objective.loss, weights, rows, small_layout)
        if not 0 < residuals.loss < np.inf:
            return np.inf
        z = np.column_stack([np.full(rows.rows, self.objective.intercept), standardised(rows, weights.scaling)[:, 1:]])
        saved = by_chance = 0.0
        for gradients, curvatures in zip(residuals.gradient, residuals.curvature, strict=True):
            inverse, gradient = np.linalg.pinv(z.T * curvatures @ z, 1e-10, hermitian=True), gradients @ z
            saved += gradient @ inverse @ gradient / 2
            by_chance += float(np.vdot(inverse, z.T * gradients**2 @ z)) / 2
        by_chance *= 1 + np.sqrt(2 / weights.dense.size)  # one standard deviation of a chi-square more
        return float(max(0.0, saved - by_chance) / residuals.loss)

    def _as_fit(self, job: JobView) -> Fit:
        """Return a fit that has taken one step, to the epoch's weights, under the variances that the epoch learned."""
        layout, sgd = job.layout, self.sgd
        weights, mean_weight = sgd.weights(layout), sgd.loss_totals[1] / sgd.effective_rows
        summary = Summary.of_weights(self.objective, weights, self.statistics.origin, layout)
        fit = replace(
            start.from_summary(job.request, summary, layout, rereads=False),
            method=LBFGS(least_tolerance=_WORTH_A_STEP),
            statistics=replace(self.statistics, counts=weights.counts * mean_weight, rows=self.rows_seen),
        )
        reasons, variances = {}, {}
        for block in fit.prior(layout).blocks:
            if block.is_large and block.features[0] >= layout.width:
                indices = block.features - layout.width
                precisions = mean_weight * shortfall.prior_precisions(sgd, indices)
                variances[block.name] = _matching_variance(block, weights.counts[indices], precisions)
                # Empirical Bayes refines the variances of levels, but misjudges those of features that overlap.
                reasons[block.name] = Reason.VALIDATED if block.is_bag else Reason.WIDE
        return replace(fit, shrinkage=Shrinkage(reasons, variances)).with_progress(steps=1, passes=1)


def _matching_variance(block: PriorBlock, counts: Array, precisions: Array) -> Array:
    """Return the block's variance under which a usual row's margin has the same prior as under these precisions.

    It solves variance * sum(counts / scales) = sum(counts / precisions), since words have unequal scales.
    """
    return np.array([(counts / precisions).sum() / (counts / np.ravel(block.scales)).sum()])
