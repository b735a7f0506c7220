"""The fitting loop. It minimises the summed loss plus the prior's penalty, with one pass over the data for each step.

    1. Sum the loss, its gradient and some of its curvature at the point on trial.
    2. If the objective has risen, go back along the last step.
    3. Otherwise let the prior follow the sums (`adapting.py`),
    4. let the method find a step,
    5. and stop if the prior has stayed as it was and the step would gain next to nothing.

With Newton's step this is iteratively reweighted least squares, and with the prior penalised quasi-likelihood.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgd.arrays import Array, require
from streamgd.batch import Batch, Layout
from streamgd.buffers import grown
from streamgd.codec import TRANSIENT
from streamgd.errors import DivergenceError
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.batch.adapting import adapted
from streamgd.solvers.batch.method import NEAR, Method, Progress, Step, objective_at, standard_gradient
from streamgd.solvers.batch.unseen import unseen_levels
from streamgd.solvers.prior import defaults
from streamgd.solvers.prior.prior import Prior, Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.design import Design
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, MISTAKES, PREDICTED, Quadratic, Question
from streamgd.solvers.warm_start.earlier import remainder
from streamgd.solvers.weights import Weights

_ROUGHLY_NEAR = 1e-2  # of the loss
_FAR = 0.005  # mean squared move of a margin, beyond which earlier rows' quadratic biases predictions
_STEADY = 0.05  # a step that changes no curvature by more than this share is one on a parabola, nearly
_NEXT_TO_LAST = 1e-6  # of the loss. After such a step on a parabola, the next would gain about its square.
_EXTRAPOLATION = 3.0
_MOVING = 0.02  # of the largest move


@dataclass(kw_only=True)
class Fit:
    """The state of the loop between two passes, and within one the sums so far."""

    objective: Objective
    limits: Limits
    method: Method
    basis: Basis
    statistics: Statistics
    coefficients: Array
    """The model so far."""
    running: Quadratic | None = None
    """The sums of the pass under way, at the point on trial. It is None once the fit is done."""
    best: Quadratic | None = None
    """The sums at the last point that was accepted."""
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    progress: Progress = field(default_factory=Progress)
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

    def span(self, size: int) -> int:
        return self.method.span(self.objective, len(self.basis.origin), size)

    def trying(self, point: Array, layout: Layout | None = None) -> Self:
        """Return the fit with empty sums at this point. Once the layout is final, they may have cells."""
        sums = Quadratic.empty(point, self.span(len(point)))
        return replace(self, running=replace(sums, cells=self.method.cells(layout) if layout else None))

    def starting_at(self, coefficients: Array, layout: Layout | None = None) -> Self:
        return replace(self, coefficients=coefficients).trying(coefficients, layout)

    def restarted(self, method: Method) -> Self:
        """Return the fit with nothing but its coefficients and prior left of its steps, for another objective."""
        progress, shrinkage = Progress(first_loss=self.progress.first_loss), replace(self.shrinkage, changes=0)
        return replace(self, method=method, best=None, progress=progress, shrinkage=shrinkage)

    def question(self, layout: Layout) -> Question:
        """Return what the pass under way is to find out."""
        sums, coefficients = self.sums, self.sums.coefficients
        if len(self.class_offsets):
            coefficients = np.vstack([coefficients[0] + self.class_offsets, coefficients[1:]])
        blocks = self.method.blocks(self.objective, layout.width)
        design = Design.of(self.basis, sums.cells.features, layout) if sums.cells else None
        matrix, information = sums.span > 0, self.progress.information
        return Question(self.objective.loss, self.basis, coefficients, matrix, information, blocks, design)

    def after_rows(self, rows: Batch, layout: Layout) -> Self:
        """Return the fit after a whole pass over rows in memory."""
        self.sums.widen(size := layout.width + layout.size, self.span(size))
        self.sums.add_batch(rows, self.question(layout).measure(rows), self.basis)
        return self.after_pass(layout)

    def prior(self, layout: Layout) -> Prior:
        self.statistics.counts = grown(self.statistics.counts, layout.size)
        prior = Prior.of(self.objective, self.statistics, self.basis, layout, self.shrinkage)
        parts = [self.best] if self.best else [self.running, self.earlier]
        return replace(prior, weight=sum(sums.weight for sums in parts if sums) or prior.weight)

    def after_pass(self, layout: Layout) -> Self:
        """Return the fit as the next pass finds it. This one is left whole, for a checkpoint to save."""
        sums, size = replace(self.sums), layout.width + layout.size
        sums.widen(size, self.span(size))
        return self.after_sums(sums.plus(self.earlier) if self.earlier else sums, layout)

    def after_sums(self, sums: Quadratic, layout: Layout) -> Self:
        """Return the same, given the sums of all rows."""
        prior, progress = self.prior(layout), replace(self.progress, passes=self.progress.passes + 1)
        fit = replace(self, progress=progress)
        with np.errstate(all="ignore"):
            if progress.information:
                return replace(fit, best=sums).finished()
            if self.best and not self.method.accepts(sums, self.best, prior, progress):
                fit, trial = fit._retreated(sums, self.best, prior)
            else:
                fit, trial = fit._advanced(sums, prior)
        progress, limits = fit.progress, self.limits
        spent = progress.passes >= (limits.epochs or fit.method.most_passes)
        if progress.converged and not spent and fit._lacks_information():
            return fit._but(information=True).trying(fit.coefficients)
        if progress.converged or progress.separated or spent or progress.steps >= (limits.max_steps or np.inf):
            return fit.finished()
        return replace(fit, method=fit.method.following()).trying(trial, layout)

    def _retreated(self, sums: Quadratic, best: Quadratic, prior: Prior) -> tuple[Self, Array]:
        """Go back to the lowest point of a parabola along the step that went too far."""
        step = sums.coefficients - best.coefficients
        slope = float(np.vdot(standard_gradient(best, prior), prior.frame.to_standard(step)))
        share = -slope / (2 * np.float64(objective_at(sums, prior) - objective_at(best, prior) - slope))
        only_rounding = abs(slope) <= 1e-13 * best.totals[LOSS]
        fit = replace(self, coefficients=best.coefficients)._but(
            decrease=0.0, stride=1.0, converged=bool(only_rounding)
        )
        return fit, np.asarray(best.coefficients + np.clip(np.nan_to_num(share), 0.1, 0.5) * step)

    def _advanced(self, sums: Quadratic, before: Prior) -> tuple[Self, Array]:
        """Accept the point on trial, and return the fit and the next point to try."""
        if not (np.isfinite(sums.loss) and np.isfinite(sums.gradient).all() and np.isfinite(sums.matrix).all()):
            raise DivergenceError("The loss is too large to compute. Look for outliers, or scale them down.")
        progress = replace(
            self.progress, steps=self.progress.steps + 1, first_loss=self.progress.first_loss or sums.loss
        )
        method, sums = self.method.after(self.best, sums, before)
        exact = method.newton and self.objective.loss.quadratic

        prior = before
        if not method.textbook:
            near = exact or (self.best is not None and progress.decrease <= _ROUGHLY_NEAR * sums.totals[LOSS])
            prior = adapted(before, sums, method, self.approximate, near)
        fit = replace(self, method=method, best=sums, shrinkage=prior.shrinkage, progress=progress)
        step = method.step(sums, prior)
        if step.decrease <= NEAR * sums.totals[LOSS] and (mended := fit._with_earlier_mended(prior, _FAR)).best:
            fit, sums, step = mended, mended.best, step if mended is fit else method.step(mended.best, prior)
        fit.last_step = step
        fit.coefficients = step.coefficients if exact or method.trusts(step, sums, progress) else sums.coefficients

        if exact:
            refine = step.refine and self.may_refine and progress.passes == 1 and self.limits.epochs != 1
            fit.best = sums.at(step.coefficients)
            return fit._but(converged=not refine and method.following() is method), step.coefficients
        settled = prior.equals(before) and not defaults.awaits_weighing(prior)
        return fit._tested(step, self.best, prior, settled)

    def _tested(self, step: Step, previous: Quadratic | None, prior: Prior, settled: bool) -> tuple[Self, Array]:
        """Test for convergence and for separation, and return the fit and the next point to try."""
        sums, progress, limits, loss = self.best, self.progress, self.limits, self.objective.loss
        assert sums
        # On the way to infinity, each unit of Newton's step leaves 1/e of what there is to gain.
        ratio = step.decrease / progress.decrease * np.exp(progress.stride - 1) if progress.decrease else np.nan
        may_run_off = self.method.newton and loss.link is not IDENTITY and not (self.objective.l1 or self.objective.l2)
        running_off = may_run_off and settled and 0.25 < ratio < 0.5
        linear = bool(running_off or (settled and progress.linear and not ratio < 0.05))
        # While all classes come apart, each step gains a fixed share of the loss instead.
        parting = may_run_off and loss.classifies and sums.loss < 0.2 and 0.2 < step.decrease / sums.totals[LOSS] < 0.5
        stride = _EXTRAPOLATION if running_off or parting else 1.0
        fit = self._but(decrease=step.decrease, stride=stride, linear=linear)
        trial = step.coefficients + (stride - 1) * (step.coefficients - sums.coefficients)
        if not settled:
            return fit, trial
        if (moving := self._separating(step, prior, linear)) is not None:
            return fit._after_separation(moving, prior), sums.coefficients

        unit = self.statistics.target_spread if loss.link is IDENTITY else 1.0  # of a margin
        size = max(
            sums.totals[LOSS], 1e-5 * progress.first_loss * sums.weight, 1e-10 * sums.totals[CURVATURE] * unit**2
        )
        tolerance = self.method.tolerance(prior)
        if self.method.newton and ratio > 0.5:  # only rounding is left
            tolerance = max(tolerance, 1e-10)
        elif self.method.newton and previous and ratio < 0.01 and tolerance > 1e-10:
            smooth = loss.likelihood and not (self.objective.l1 or self.earlier)
            if smooth and np.allclose(sums.diagonal, previous.diagonal, _STEADY, 0):
                tolerance = _NEXT_TO_LAST
        if limits.satisfied(sums.loss, previous.loss if previous else None):
            return fit._converged(prior), trial
        if limits.tol is None and not linear and step.decrease <= tolerance * size:
            if self.method.newton:  # a step this small does what it predicts
                fit.best = sums.at(fit.coefficients)
            return fit._converged(prior), trial
        return fit, trial

    def _separating(self, step: Step, prior: Prior, linear: bool) -> Array | None:
        """Return marks for the coefficients that are running off to infinity, once it is sure that any are."""
        sums = self.best
        assert sums
        dispersion = prior.dispersion(sums, sums.totals[LOSS]) if linear else prior.weight / prior.observations
        if self.separates_classes and not (prior.variances or self.method.textbook):
            # Without a prior to take over, the fit goes on until it is within a standard error of perfect.
            waits = self.objective.l2 == 0 and step.decrease > 1e-3 * dispersion
            return None if waits else np.ones(prior.size, bool)
        if not linear or step.decrease > max(1e-6 * dispersion, 1e-9 * sums.totals[LOSS]):
            return None
        moves = np.abs(prior.frame.to_standard(step.coefficients - sums.coefficients)).max(axis=1)
        return np.asarray(moves > _MOVING * moves[1:].max(initial=0))

    @property
    def separates_classes(self) -> bool:
        """Whether the best point has every row's label right, with no penalty from the user to hold it back."""
        loss = self.objective.loss
        if not (loss.classifies and self.best) or self.best.totals[MISTAKES] or self.objective.l1 or self.objective.l2:
            return False
        return loss.outputs > 1 or self.statistics.has_binary_target

    def _after_separation(self, moving: Array, prior: Prior) -> Self:
        """Give a prior to the blocks that are running off. If they can have none, stop where they are."""
        assert self.best
        fit, held = replace(self, coefficients=self.best.coefficients), defaults.with_separation(prior, moving)
        if held.shrinkage.reasons != prior.shrinkage.reasons:
            return replace(fit, shrinkage=held.shrinkage)._but(decrease=0.0, linear=False)
        only_absorbed = bool(prior.layout.absorbed) and not moving[prior.marks(prior.classical)].any()
        fit = self if self.progress.linear else fit  # such steps do what they predict
        return fit._but(converged=only_absorbed, separated=not only_absorbed)

    def _converged(self, prior: Prior) -> Self:
        """Return the converged fit. If it is shrunk, its intercept makes the predictions add up to the targets."""
        fit = self._with_earlier_mended(prior, 0.0)._but(converged=True)
        assert fit.best
        if self.objective.loss.canonical or not (prior.is_estimated and self.objective.intercept):
            return fit
        targets, predicted = self.statistics.means[0] * fit.best.weight, fit.best.at(fit.coefficients).totals[PREDICTED]
        if targets > 0 and predicted > 0:
            fit.coefficients = fit.coefficients.copy()
            fit.coefficients[0] += np.log(targets / predicted)
        return fit

    def _with_earlier_mended(self, prior: Prior, least: float) -> Self:
        """Return the fit with the earlier rows' quadratic mended for how far it has moved, if that matters."""
        if not (self.earlier and self.best) or self.objective.loss.link is IDENTITY:
            return self
        if not (change := remainder(self.earlier, self.best, prior, least * self.best.totals[CURVATURE])):
            return self
        return replace(self, earlier=self.earlier.at(change.coefficients).plus(change), best=self.best.plus(change))

    def _lacks_information(self) -> bool:
        """Whether standard errors need the expected curvature, where the matrix has the observed one."""
        return bool(self.best and self.best.whole and self.method.newton) and not (
            self.objective.loss.canonical or self.approximate
        )

    def _but(self, **changes: float | bool) -> Self:
        return replace(self, progress=replace(self.progress, **changes))  # type: ignore[arg-type]

    def finished(self) -> Self:
        """Return the fit with only one quadratic, which is all that standard errors and learning on need."""
        return replace(self._but(done=True), method=self.method.finished(), running=None, earlier=None)

    @property
    def learns_in_scan(self) -> bool:
        """Whether the first read of the data, which finds the levels, is also its first pass."""
        return self.objective.loss.quadratic and self.span(1 + len(self.basis.origin)) > len(self.basis.origin)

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

    def settled(self, layout: Layout) -> Self:
        """Return the fit with the best answer that it can give now. Least squares has one within its first pass."""
        unsolved = self.learns_in_scan and not self.best and self.sums.weight > 0
        return self.after_pass(layout) if unsolved else self

    def weights(self, layout: Layout) -> Weights:
        fit = self.settled(layout)
        coefficients = grown(fit.coefficients, layout.width + layout.size)
        unseen = unseen_levels(self.basis.unmixed(coefficients), fit.best, fit.prior(layout))
        return self.basis.weights(coefficients, self.statistics, unseen, layout)
