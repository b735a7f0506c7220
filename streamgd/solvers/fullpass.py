"""What the solvers that step once in a pass have in common: sums, a line search and when to stop."""

import copy
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, Batch, Layout
from streamgd.buffers import grown
from streamgd.errors import DivergenceError
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums import Measured, Question, Sums
from streamgd.solvers.weights import FILL, Weights

_PRIOR_ROWS = 0.001  # keeps separable fits finite


@dataclass(kw_only=True)
class FullPass:
    """A pass calls `question().measure` on each batch, on any thread, and `absorb` in the order of the data."""

    name: ClassVar[str]
    most_passes: ClassVar[int]
    tolerance: ClassVar[float]
    """The fit has converged when a step promises less than this share of the loss."""
    patience: ClassVar[float] = 0.1
    """The relative change in a shrinkage that is worth following."""

    objective: Objective
    limits: Limits
    basis: Basis
    statistics: Statistics
    point: Array
    """The model so far."""
    running: Sums
    """The sums of this pass, at the point on trial."""
    best: Sums | None = None
    earlier: Sums | None = None
    """Stands in for rows that will not be read again, such as those of a warm start."""
    strengths: Array = field(default_factory=lambda: np.zeros(0))
    step: int = 0
    passes: int = 0
    first_loss: float = 0.0
    done: bool = False
    converged: bool = False

    def span(self, size: int) -> int:
        """For how many of `size` weights a pass sums second derivatives."""
        return 0

    def propose(self, sums: Sums, penalty: Penalty) -> tuple[Array, float]:
        """The next point to try, and by how much it should lower the objective."""
        raise NotImplementedError

    @property
    def loss(self) -> float | None:
        return self.best.loss if self.best else None

    def start_at(self, point: Array) -> None:
        self.point = point
        self.running = Sums.empty(point, self.span(len(point)))

    def question(self) -> Question:
        objective, statistics = self.objective, self.statistics
        question = Question(objective.loss, self.basis, self.running.point, self.running.span > 0)
        if objective.l1 or objective.l2 or not statistics.rows:
            return question
        return question._replace(pull=_PRIOR_ROWS / statistics.evidence, anchor=float(statistics.means[0]))

    def absorb(self, batch: Batch, measured: Measured, slots: int) -> None:
        size = batch.width + slots
        self.running.widen(size, self.span(size))
        self.running.absorb(batch, measured, self.basis)

    def penalty(self, layout: Layout) -> Penalty:
        self.statistics.counts = grown(self.statistics.counts, layout.size)
        scaling = self.statistics.scaling(self.objective.intercept, self.objective.standardize)
        penalty = Penalty(self.objective, self.statistics, Frame(self.basis, scaling, layout.flags), layout)
        if penalty.underdetermined and self.span(1):
            penalty.prefer_small_weights()
        penalty.shrink(self.strengths, self.statistics.weight)
        return penalty

    def after_pass(self, layout: Layout, penalty: Penalty | None = None) -> Self:
        """The solver as the next pass finds it. This one is left whole, for a checkpoint to save."""
        new, sums = copy.copy(self), replace(self.running)
        size = layout.width + layout.size
        sums.widen(size, self.span(size))
        new.passes += 1
        with np.errstate(all="ignore"):
            trial = new._advance(sums.plus(self.earlier) if self.earlier else sums, penalty or new.penalty(layout))
        limits = self.limits
        new.done = new.done or new.converged or new.passes >= (limits.epochs or self.most_passes)
        new.done = new.done or new.step >= (limits.max_steps or np.inf)
        new.running = Sums.empty(trial[:0], 0) if new.done else Sums.empty(trial, self.span(size))
        return new

    def _advance(self, sums: Sums, penalty: Penalty) -> Array:
        if self.best and not self.accepts(sums, self.best, penalty):
            return self._retreat(sums, self.best, penalty)
        if not (np.isfinite(sums.loss) and np.isfinite(sums.gradient).all() and np.isfinite(sums.matrix).all()):
            raise DivergenceError("The loss is too large to compute. Look for wild values, or scale them down.")
        previous, self.first_loss = self.loss, self.first_loss or sums.loss
        self.point, self.step = sums.point, self.step + 1
        trial, promise = self.propose(sums, penalty)
        self.converged |= self.limits.satisfied(sums.loss, previous)
        if self.limits.tol is None:
            self.converged |= promise <= self.close_enough(penalty) * max(sums.loss, 1e-5 * self.first_loss)
            # Weights that separate classes are hardly determined, so within a standard error is close enough.
            if self.separates(sums) and promise * self.statistics.evidence < 0.5:
                self.point, self.converged = sums.point, True
        return trial

    def separates(self, sums: Sums) -> bool:
        """Whether classes are told apart all but perfectly, with no penalty to hold the weights."""
        shares = self.statistics.classes[self.statistics.classes > 0] / self.statistics.weight
        return not (self.objective.l1 or self.objective.l2) and sums.loss < 0.01 * -float(shares @ np.log(shares))

    def close_enough(self, penalty: Penalty) -> float:
        return self.tolerance

    def accepts(self, sums: Sums, best: Sums, penalty: Penalty) -> bool:
        return penalty.total(sums) <= penalty.total(best) * (1 + 1e-13)

    def _retreat(self, sums: Sums, best: Sums, penalty: Penalty) -> Array:
        """Go back to the lowest point of a parabola along the step that went too far."""
        step, theta = sums.point - best.point, penalty.frame.to_standard(best.point)
        ridge = np.vdot(penalty.ridge * theta, penalty.frame.to_standard(step))
        slope = np.vdot(best.gradient, step) / best.weight + ridge
        share = -slope / (2 * (penalty.total(sums) - penalty.total(best) - slope))
        self.point = best.point
        self.converged = bool(abs(slope) <= 1e-13 * best.loss)  # all that is left is rounding
        return np.asarray(best.point + np.clip(np.nan_to_num(share), 0.1, 0.5) * step)

    def reshrink(self, sums: Sums, penalty: Penalty) -> bool:
        """Follow the shrinkage that the data suggests. Says whether that changed the objective."""
        if not any(penalty.shrunk) or self.step > 20:
            return False
        suggested = penalty.suggested(sums, self.strengths)
        if len(suggested) == len(self.strengths) and np.allclose(suggested, self.strengths, self.patience, 0):
            return False
        self.strengths = suggested
        penalty.shrink(suggested, sums.weight)
        return True

    def settled(self, layout: Layout) -> Self:
        """The solver with the best answer that it can give now."""
        return self

    def knowledge(self, layout: Layout) -> Sums | None:
        """All that has been learned, in a form that a later fit can add to."""
        return self.settled(layout).best or self.earlier

    def weights(self, layout: Layout) -> Weights:
        width, counts = layout.width, grown(self.statistics.counts, layout.size)
        point = self.basis.unmixed(grown(self.settled(layout).point, width + layout.size))
        sparse, scaling = point[width:], self.basis.scaling
        unflagged = np.append(counts, 0)[layout.flags] == 0
        scaling[FILL, unflagged] = self.statistics.means[unflagged]
        unseen = np.zeros((len(layout.groups) - 1, point.shape[1]))
        for c, group in enumerate(layout.groups[:-1]):
            if len(seen := group[counts[group] > 0]):
                # Among many levels a new one is like any other. Among a few, it is like any row.
                unseen[c] = np.average(sparse[seen], axis=0, weights=None if len(seen) > MANY_LEVELS else counts[seen])
        return Weights.of(scaling, point[:width].T, sparse, unseen, counts, layout)
