"""What the solvers that step once in a pass have in common: sums, a line search and when to stop."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamgd.arrays import Array, require
from streamgd.batch import Batch, Layout
from streamgd.buffers import grown
from streamgd.errors import DivergenceError
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers import earlier
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.confounding import Confounding
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.quadratic import CURVATURE, ROWS, Measured, Quadratic, Question
from streamgd.solvers.smoothing import Smoothing
from streamgd.solvers.solver import State
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.unseen import unseen_levels
from streamgd.solvers.weights import Weights

REACH = 3.0
"""How far one step may move a level on a logarithmic scale. Farther out, no curvature would bring it back."""
NEAR = 1e-4
"""A fit with no more than this share of its loss to gain is not separable, and its steps can be trusted."""
_PRIOR_ROWS = 0.001  # keeps separable fits finite
_FAR = 0.005  # mean squared move of a margin, beyond which earlier rows' quadratic biases predictions
_NEGLIGIBLE_PULL = 1e-8
_MOST_RESHRINKS = 20
_MOST_RESMOOTHS = 40  # steps


class Shrunk(NamedTuple):
    group: int
    """Its place among the layout's groups and then its bags. One past them is for rare indicators and missing flags."""
    features: Array
    """The places of its coefficients: the dense ones first, then width + index."""
    rows: float
    """A feature with so many rows is shrunk halfway."""


@dataclass(kw_only=True)
class FullPass:
    """A pass calls `question().measure` on each batch, on any thread, and `absorb` in the order of the data."""

    name: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()
    exact: ClassVar[bool] = True
    keeps_matrix: ClassVar[bool] = False
    """These three go into its `Offer`."""
    most_passes: ClassVar[int]
    tolerance: ClassVar[float]
    """The fit has converged when a step promises less than this share of the loss."""
    rounding: ClassVar[float] = 1e-13
    """A step that raises the objective by no more than this share is taken."""
    patience: ClassVar[float] = 0.1
    """The relative change in a shrinkage that is worth following."""

    objective: Objective
    limits: Limits
    basis: Basis
    statistics: Statistics
    coefficients: Array
    """The model so far."""
    running: Quadratic
    """The sums of this pass, at the point on trial."""
    best: Quadratic | None = None
    earlier: Quadratic | None = None
    """Stands in for rows that will not be read again, such as those of a warm start."""
    approximate: bool = False
    """That stand-in is not exact, so neither is the fit, and it has no standard errors."""
    earlier_classes: Array = field(default_factory=lambda: np.zeros(0))
    """The weight of each label among those rows, until the scan has shown which labels are new."""
    class_offsets: Array = field(default_factory=lambda: np.zeros(0))
    """What is added to each margin of the new rows, if they bring new labels."""
    strengths: Array = field(default_factory=lambda: np.zeros(0))
    validated: Array = field(default_factory=lambda: np.zeros(0))
    """The strength of each sparse term, where held-out rows have decided it, and else 0."""
    variances: Array = field(default_factory=lambda: np.zeros(0))
    """Of the parts of each curve's prior."""
    freedoms: Array = field(default_factory=lambda: np.zeros(0))
    """The degrees of freedom that they leave each curve."""
    reshrinks: int = 0
    confounding: Confounding | None = None
    """None until the shrunk fit has been found."""
    directions: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """What it asks this pass about, in the basis."""
    last_pulled: int = 0
    """The last step that was measured with the prior against separation, or 0 while that is in force."""
    may_refine: bool = True
    """The data can be read again, should least squares lose digits in its one pass."""
    step: int = 0
    passes: int = 0
    first_loss: float = 0.0
    done: bool = False
    converged: bool = False

    @classmethod
    def at(
        cls,
        coefficients: Array,
        objective: Objective,
        limits: Limits,
        basis: Basis,
        statistics: Statistics,
        **more: Any,
    ) -> Self:
        more |= {"objective": objective, "limits": limits, "basis": basis, "statistics": statistics}
        solver = cls(coefficients=coefficients, running=Quadratic.empty(coefficients[:0], 0), **more)
        solver.start_at(coefficients)
        return solver

    def own_state(self) -> State:
        """What this kind of solver stores beside what they all do."""
        return {}

    def restore_own(self, state: State) -> None:
        pass

    def check(self, layout: Layout) -> None:
        """Raises ValueError unless a restored solver fits these features."""
        points = [self.coefficients, *(rows.coefficients for rows in (self.running, self.best, self.earlier) if rows)]
        size = layout.width + layout.size
        require(len(self.directions) in (0, size), not self.confounding or len(self.confounding.fits) <= size)
        require((self.variances > 0).all())
        require(len(self.basis.origin) == layout.width, max(map(len, points)) <= size)

    @property
    def learns_in_scan(self) -> bool:
        """Whether the first read of the data, which finds the levels, is also its first pass."""
        return False

    @property
    def wants_sample(self) -> bool:
        """Whether rows from across the data would give it a better start, after the scan."""
        return False

    def span(self, size: int) -> int:
        """For how many of `size` weights a pass sums second derivatives."""
        return 0

    def propose(self, quadratic: Quadratic, penalty: Penalty) -> tuple[Array, float]:
        """The next point to try, and by how much it should lower the objective."""
        raise NotImplementedError

    @property
    def loss(self) -> float | None:
        return self.best.loss if self.best else None

    @property
    def knows_loss(self) -> bool:
        """Whether `loss` is that of the coefficients. With earlier rows, no pass could know better."""
        pulled = self._pull > _NEGLIGIBLE_PULL and self.last_pulled in (0, self.step)
        return bool(self.earlier or self.approximate or (self._loss_is_current() and not pulled))

    def _loss_is_current(self) -> bool:
        return bool(self.best and np.array_equal(self.best.coefficients, self.coefficients))

    @property
    def _pull(self) -> float:
        """The share of the way by which the prior against separation moves the targets."""
        objective, statistics = self.objective, self.statistics
        needless = (
            objective.l1 or objective.l2 or self.validated.any() or not (objective.loss.classifies and statistics.rows)
        )
        return 0.0 if needless else _PRIOR_ROWS / statistics.evidence

    def shrunk(self, layout: Layout) -> list[Shrunk]:
        penalty = self.penalty(layout)
        pools = enumerate(zip(penalty.pools, penalty.strengths.tolist(), strict=True))
        row = self.best.totals[CURVATURE] / self.best.totals[ROWS] / self.objective.loss.outputs if self.best else 1.0
        return [Shrunk(n, pool, float(strength / row)) for n, (pool, strength) in pools if strength and len(pool)]

    def start_at(self, coefficients: Array) -> None:
        self.coefficients = coefficients
        self.running = Quadratic.empty(coefficients, self.span(len(coefficients)))

    def question(self) -> Question:
        coefficients = self.running.coefficients
        if len(self.class_offsets):
            coefficients = np.vstack([coefficients[0] + self.class_offsets, coefficients[1:]])
        pull = 0.0 if self.last_pulled else self._pull
        return Question(
            self.objective.loss, self.basis, coefficients, self.running.span > 0, pull, directions=self.directions
        )

    def absorb(self, batch: Batch, measured: Measured, indices: int) -> None:
        size = batch.width + indices
        self.running.widen(size, self.span(size))
        self.running.absorb(batch, measured, self.basis)

    def penalty(self, layout: Layout) -> Penalty:
        self.statistics.counts = grown(self.statistics.counts, layout.size)
        scaling = self.statistics.scaling(self.objective.intercept, self.objective.standardize)
        penalty = Penalty(self.objective, self.statistics, Frame(self.basis, scaling, layout.flags), layout)
        if penalty.underdetermined and self.span(1):
            penalty.prefer_small_coefficients()
        penalty.validated = self.validated
        penalty.shrink(self.strengths, self.confounding)
        penalty.smoothing = Smoothing(layout, self.variances)
        return penalty

    def after_pass(self, layout: Layout, penalty: Penalty | None = None) -> Self:
        """The solver as the next pass finds it. This one is left whole, for a checkpoint to save."""
        new, quadratic = copy.copy(self), replace(self.running)
        size = layout.width + layout.size
        quadratic.widen(size, self.span(size))
        new.passes += 1
        with np.errstate(all="ignore"):
            trial = new._after(quadratic, penalty or new.penalty(layout))
        limits, most_passes = self.limits, self.most_passes + (new.confounding.products if new.confounding else 0)
        new.done = new.done or new.converged or new.passes >= (limits.epochs or most_passes)
        new.done = new.done or new.step >= (limits.max_steps or np.inf)
        new.running = Quadratic.empty(trial[:0], 0) if new.done else Quadratic.empty(trial, self.span(size))
        return new

    def _after(self, read: Quadratic, penalty: Penalty) -> Array:
        """The coefficients for the next pass. While passes look into confounding, they stay where they are."""
        quadratic = read.plus(self.earlier) if self.earlier else read
        if self.confounding and self.confounding.pending:
            products = penalty.frame.gradient_to_standard(read.products)
            if self.objective.loss.classifies:
                products *= read.totals[CURVATURE] / read.weight
            self.confounding = self.confounding.after(products, penalty.evidence(quadratic, read))
            self.reshrinks = 0
            penalty.shrink(self.strengths, self.confounding)
        if not (self.confounding and self.confounding.pending):
            trial = self._advance(replace(quadratic, products=quadratic.products[:0]), penalty)
            self.directions = self.directions[:0]
            if not (self.converged and self.may_be_confounded(penalty) and self.best):
                return trial
            self.confounding = Confounding.start(penalty.evidence(self.best, read))
            self.coefficients, self.converged = self.best.coefficients, False
        self.directions = np.ascontiguousarray(penalty.frame.from_standard(self.confounding.directions))
        return self.coefficients

    def may_be_confounded(self, penalty: Penalty) -> bool:
        stopped_by_user = self.limits.tol is not None or self.limits.stop_loss is not None
        return penalty.shrinks_levels and not (self.confounding or self.objective.l1 or stopped_by_user)

    def _advance(self, quadratic: Quadratic, penalty: Penalty) -> Array:
        if self.best and not self.accepts(quadratic, self.best, penalty):
            return self._retreat(quadratic, self.best, penalty)
        if not (
            np.isfinite(quadratic.loss)
            and np.isfinite(quadratic.gradient).all()
            and np.isfinite(quadratic.matrix).all()
        ):
            raise DivergenceError("The loss is too large to compute. Look for outliers, or scale them down.")
        previous = self.best.loss if self.best else None
        self.first_loss = self.first_loss or quadratic.loss
        self.coefficients, self.step = quadratic.coefficients, self.step + 1
        trial, promise = self.propose(quadratic, penalty)
        size = max(quadratic.loss, 1e-5 * self.first_loss)
        if promise <= NEAR * size and (followed := self._follow_earlier(quadratic, penalty, _FAR)):
            trial, promise = self.propose(followed, penalty)
        self.converged |= self.limits.satisfied(quadratic.loss, previous)
        if self.limits.tol is None and self.separates(quadratic) and promise * self.statistics.evidence < 0.5:
            # Coefficients that separate classes are hardly determined, so within a standard error is close enough.
            self.coefficients, self.converged = quadratic.coefficients, True
            return trial
        if self._pull and not self.last_pulled and promise <= NEAR * size:
            self.last_pulled = self.step
            promise = np.inf if self._pull > _NEGLIGIBLE_PULL else promise
        self.converged |= self.limits.tol is None and promise <= self.close_enough(penalty) * size
        if self.converged and self.best:  # for the next warm start
            self.best = self._follow_earlier(self.best, penalty, 0.0) or self.best
        return trial

    def _follow_earlier(self, quadratic: Quadratic, penalty: Penalty, least: float) -> Quadratic | None:
        """Mend the earlier rows' quadratic for how far the fit has moved, if that matters. Returns the new one."""
        if not self.earlier or self.objective.loss.link is IDENTITY:
            return None
        factors = penalty.groups[: penalty.layout.plain]
        skews = earlier.skews(self.objective.loss, quadratic, self.statistics)
        if not (
            change := earlier.remainder(
                self.earlier, quadratic.coefficients, factors, skews, least * quadratic.totals[CURVATURE]
            )
        ):
            return None
        self.earlier = self.earlier.at(change.coefficients).plus(change)
        return quadratic.plus(change)

    def separates(self, quadratic: Quadratic) -> bool:
        """Whether classes are told apart all but perfectly, with no penalty to hold the weights."""
        shares = self.statistics.classes[self.statistics.classes > 0] / self.statistics.weight
        held = self.objective.l1 or self.objective.l2 or self.validated.any()
        return not held and quadratic.loss < 0.01 * -float(shares @ np.log(shares))

    def close_enough(self, penalty: Penalty) -> float:
        return self.tolerance

    def accepts(self, quadratic: Quadratic, best: Quadratic, penalty: Penalty) -> bool:
        # A loss that was measured with the prior is a little off.
        slack = 100 * self._pull * (1 + best.loss) if self.step == self.last_pulled else 0.0
        return penalty.total(quadratic) <= penalty.total(best) * (1 + self.rounding) + slack

    def _retreat(self, quadratic: Quadratic, best: Quadratic, penalty: Penalty) -> Array:
        """Go back to the lowest point of a parabola along the step that went too far."""
        step, theta = quadratic.coefficients - best.coefficients, penalty.frame.to_standard(best.coefficients)
        ridge = np.vdot(penalty.gradient(theta), penalty.frame.to_standard(step))
        slope = np.vdot(best.gradient, step) / best.weight + ridge
        share = -slope / (2 * (penalty.total(quadratic) - penalty.total(best) - slope))
        self.coefficients = best.coefficients
        self.converged = bool(abs(slope) <= 1e-13 * best.loss)  # all that is left is rounding
        return np.asarray(best.coefficients + np.clip(np.nan_to_num(share), 0.1, 0.5) * step)

    def reshrink(self, quadratic: Quadratic, penalty: Penalty) -> bool:
        """Follow the shrinkage that the data suggests. Says whether that changed the objective."""
        if not penalty.shrinks or self.reshrinks >= _MOST_RESHRINKS:
            return False
        suggested = penalty.suggested(quadratic)
        if np.allclose(suggested, penalty.strengths, self.patience, 0):
            return False
        self.strengths, self.reshrinks = suggested, self.reshrinks + 1
        penalty.shrink(suggested, self.confounding)
        return True

    def resmooth(self, quadratic: Quadratic, penalty: Penalty) -> bool:
        """The same for the smoothness of curves."""
        if not penalty.layout.grids or (self.step > _MOST_RESMOOTHS and len(self.variances)):
            return False
        others = penalty.ridge_matrix() * quadratic.weight if quadratic.whole else None
        penalty.smoothing, self.freedoms = penalty.smoothing.suggested(quadratic, self.objective.loss.quadratic, others)
        before, self.variances = self.variances, penalty.smoothing.variances
        return not np.array_equal(before, self.variances)

    def covariance(self, layout: Layout) -> Array | None:
        """Of the coefficients of the columns as they are, given the data. None without a matrix, or for classes."""
        quadratic, loss = self.best, self.objective.loss
        if (
            not (quadratic and quadratic.whole and len(quadratic.coefficients) == layout.width + layout.size)
            or loss.outputs > 1
        ):
            return None
        penalty = self.penalty(layout)
        covariance = penalty.smoothing.covariance(quadratic, loss.quadratic, penalty.ridge_matrix() * quadratic.weight)
        return self.basis.unmixed(self.basis.unmixed(covariance).T)

    def settled(self, layout: Layout) -> Self:
        """The solver with the best answer that it can give now."""
        return self

    def knowledge(self, layout: Layout) -> Quadratic | None:
        """All that has been learned, in a form that a later fit can add to."""
        return self.settled(layout).best or self.earlier

    def weights(self, layout: Layout) -> Weights:
        solver, objective = self.settled(layout), self.objective
        coefficients = grown(solver.coefficients, layout.width + layout.size)
        unmixed = self.basis.unmixed(coefficients)
        unseen = unseen_levels(objective.loss, unmixed, solver.best, self.statistics, layout, objective.l2 != 0)
        return self.basis.weights(coefficients, self.statistics, unseen, layout)
