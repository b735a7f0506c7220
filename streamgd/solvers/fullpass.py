"""What the solvers that step once in a pass have in common: sums, a line search and when to stop."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, Batch, Layout
from streamgd.buffers import grown
from streamgd.errors import DivergenceError
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers import earlier
from streamgd.solvers.basis import Basis, Frame
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.statistics import TOTAL, Statistics
from streamgd.solvers.sums import Measured, Question, Sums
from streamgd.solvers.weights import FILL, Weights

_PRIOR_ROWS = 0.001  # keeps separable fits finite
_ROWS_TO_STAND_IN = 20  # for each column

State = dict[str, Any]
"""JSON values and arrays, in dicts and lists."""


class Uncertainty(NamedTuple):
    errors: Array
    """A standard error for each coefficient and output, in the file's units. NaN where it is aliased."""
    freedom: float
    """The degrees of freedom of Student's t, or infinity for the normal distribution."""


def require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("the arrays do not fit together")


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
    approximate: bool = False
    """That stand-in is not exact, so neither is the fit, and it has no standard errors."""
    earlier_classes: Array = field(default_factory=lambda: np.zeros(0))
    """The weight of each label among those rows, until the scan has shown which labels are new."""
    class_offsets: Array = field(default_factory=lambda: np.zeros(0))
    """What is added to each margin of the new rows, if they bring new labels."""
    strengths: Array = field(default_factory=lambda: np.zeros(0))
    step: int = 0
    passes: int = 0
    first_loss: float = 0.0
    done: bool = False
    converged: bool = False

    @classmethod
    def at(
        cls, point: Array, objective: Objective, limits: Limits, basis: Basis, statistics: Statistics, **more: Any
    ) -> Self:
        more |= {"objective": objective, "limits": limits, "basis": basis, "statistics": statistics}
        solver = cls(point=point, running=Sums.empty(point[:0], 0), **more)
        solver.start_at(point)
        return solver

    def own_state(self) -> State:
        """What this kind of solver stores beside what they all do."""
        return {}

    def restore_own(self, state: State) -> None:
        pass

    def check(self, layout: Layout) -> None:
        """Raises ValueError unless a restored solver fits these features."""
        points = [self.point, *(rows.point for rows in (self.running, self.best, self.earlier) if rows)]
        require(len(self.basis.origin) == layout.width, max(map(len, points)) <= layout.width + layout.size)

    @property
    def learns_in_scan(self) -> bool:
        """Whether the first read of the data, which finds the levels, is also its first pass."""
        return False

    @property
    def wants_sample(self) -> bool:
        """Whether rows from across the data would give it a better start, after the scan."""
        return False

    def uncertainty(self, layout: Layout) -> Uncertainty | None:
        return None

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
        point = self.running.point
        if len(self.class_offsets):
            point = np.vstack([point[0] + self.class_offsets, point[1:]])
        question = Question(objective.loss, self.basis, point, self.running.span > 0)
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

    def add_numbers(self, place: int, first_values: Array) -> None:
        """Before a warm start reads anything, take in dense features that the earlier rows lacked."""
        origin, places, statistics = np.nan_to_num(first_values), [place] * len(first_values), self.statistics
        statistics.origin = np.insert(statistics.origin, places, origin)
        statistics.moments = np.insert(statistics.moments, places, 0, axis=1)
        self.basis = self.basis.with_numbers(place, origin)
        self.earlier = self.earlier and earlier.with_numbers(self.earlier, place, len(places))
        self.start_at(np.insert(self.point, places, 0, axis=0))

    def add_text(self, place: int) -> None:
        """Levels get their coefficients as they come."""

    def were_missing(self, index: int) -> None:
        """All earlier rows had the feature of this index: a new column's missing flag or missing level."""
        if self.earlier:
            statistics = self.statistics
            statistics.counts = grown(statistics.counts, index + 1)
            statistics.counts[index] += statistics.weight
            self.earlier = earlier.with_constant(self.earlier, len(self.basis.origin) + index)
            self.approximate |= not self.objective.intercept  # the rows' sums then have no column of ones

    def place_origins(self, sample: Batch) -> None:
        """Before a warm start reads anything, give a typical value to each column that has had none."""
        unknown = self.statistics.moments[TOTAL] == 0
        self.statistics.origin = np.where(unknown, Statistics.about(sample).origin, self.statistics.origin)
        origin = np.where(unknown, self.statistics.origin * self.objective.intercept, self.basis.origin)
        self.basis = replace(self.basis, origin=origin)

    def relabel(self, loss: Loss) -> None:
        """Follow new labels, before the first pass."""
        if loss != self.objective.loss:
            margins = earlier.class_map(self.objective.loss, loss)
            self.objective = replace(self.objective, loss=loss)
            self.earlier = self.earlier and earlier.relabelled(self.earlier, margins)
            self.start_at(self.point @ np.linalg.pinv(margins).T)

    def place_new_classes(self, layout: Layout) -> None:
        """Once the labels are counted, account for the earlier rows having had none of the new ones.

        New rows of the old labels stand in for them, as controls do in a case-control study: that only shifts a
        new label's margin. As far as there are too few such rows, the earlier rows' quadratic takes over.
        """
        classes, before = self.statistics.classes, self.earlier_classes
        if not (self.earlier and self.objective.intercept and 0 < len(before) < len(classes) > 2):
            return
        shares = np.pad(before / before.sum(), (0, len(classes) - len(before)))
        entropy = -shares @ np.log(np.maximum(shares, 1e-300))
        old = classes[: len(before)].sum()
        controls = max(0.0, old - before.sum())
        enough = _ROWS_TO_STAND_IN * (layout.width + layout.plain) * self.statistics.weight / self.statistics.evidence
        repeats = before.sum() * controls / (controls**2 + enough**2)
        self.class_offsets = np.where(np.arange(len(classes)) < len(before), 0.0, np.log1p(repeats))
        unaccounted = before.sum() - repeats * controls
        rows, point = self.earlier.copy(), self.point.copy()
        for label in range(len(before), len(classes)):
            for coefficients in (point, rows.point):
                coefficients[:, label] = coefficients @ shares
                coefficients[0, label] += entropy + np.log(max(classes[label] / old, 1e-12))
            rows = earlier.without_class(rows, shares, label, unaccounted * classes[label] / classes.sum())
        self.earlier = rows
        self.start_at(point)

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
