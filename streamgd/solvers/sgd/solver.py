"""Stochastic gradient descent: its state, and how it starts, grows and takes over from another solver."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, TARGET, Batch, Layout
from streamgd.buffers import grown, lined, zeros
from streamgd.errors import DivergenceError
from streamgd.jit import Bound
from streamgd.objective.links import IDENTITY, LOG
from streamgd.objective.loss import Loss
from streamgd.objective.losses import row_loss_of
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Frame
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.sgd.control import AVERAGE, CONTROL, COUNT, EXTRA, PENDING, SQUARES, VALUE
from streamgd.solvers.sgd.reporting import first_margins, report
from streamgd.solvers.sgd.rescaling import blank_wild
from streamgd.solvers.sgd.rules import RULES
from streamgd.solvers.sgd.schedules import SCHEDULES
from streamgd.solvers.sgd.steps import DIVERGED, is_usual, learner
from streamgd.solvers.statistics import SUM_OF_SQUARES, TOTAL, Statistics
from streamgd.solvers.sums import CURVATURE, LOSS, SQUARED_SLOPE
from streamgd.solvers.weights import INVERSE, Weights, room_for

LEAN_SHUFFLED, LEAN_IN_ORDER = 4.0, 16.0
"""Rows in their own order may drift, so averages then keep closer to the present."""


@dataclass(frozen=True)
class Method:
    """How SGD steps."""

    rule: str = "adaptive"
    schedule: str = "constant"
    rate: float = RULES["adaptive"].rate
    t0: float = 5.0
    t1: float = 50.0
    batch_size: int = 1
    memory: int | None = None

    @property
    def fields(self) -> int:
        return 8 if RULES[self.rule].extra or self.batch_size > 1 else 4


@dataclass
class SGD:
    name: ClassVar[str] = "sgd"

    objective: Objective
    method: Method
    statistics: Statistics
    control: Array
    scaling: Array
    dense: Array
    """Outputs by fields by width."""
    sparse: Array
    """Slots by outputs by fields."""
    levels: Array
    """How many levels each text column has shown."""
    unseen: Array
    touched: Array
    """The slots that the mini-batch under way has used."""
    initial: float = 0.0
    """Where a new slot starts."""

    @classmethod
    def blank(cls, objective: Objective, method: Method, statistics: Statistics, columns: int) -> Self:
        outputs, control = objective.loss.outputs, np.zeros(1, CONTROL)
        control["decay"] = control["unit"] = 1
        scaling = statistics.scaling(objective.intercept, objective.standardize)
        dense, sparse = zeros((outputs, PENDING + 1, len(statistics.origin))), zeros((0, outputs, method.fields))
        scaling[INVERSE, 0] = 0
        state = (dense, sparse, np.zeros(columns, np.int64), zeros((columns, outputs)), np.zeros(0, np.int64))
        solver = cls(objective, method, statistics, control, scaling, *state)
        solver.configure(objective, method)
        return solver

    @classmethod
    def start(
        cls, objective: Objective, method: Method, sample: Batch, layout: Layout, initial: float | None, alone: bool
    ) -> Self:
        """A solver whose scales come from a sample, or, if the sample is the first row `alone`, from what follows."""
        loss, statistics = objective.loss, Statistics.about(sample)
        sample = sample.take(sample.weight > 0)
        if not alone:
            numbers = sample.values[:, TARGET : TARGET + sample.width]
            if method.rule != "plain":
                blank_wild(numbers)
                sample = sample.take(~np.isnan(numbers[:, 0])) if np.isnan(numbers[:, 0]).any() else sample
            labels = loss.labels
            statistics.absorb(sample, statistics.measure(sample), layout.size, labels)
        solver = cls.blank(objective, method, statistics, len(layout.groups) - 1)
        solver.control["observed"] = statistics.rows
        solver.scaling[:, 0] = statistics.scaling(centered=True, standardized=True)[:, 0]
        solver.levels[:] = [(MANY_LEVELS + 1) * (len(group) > MANY_LEVELS) for group in layout.groups[:-1]]
        start = np.full(solver.dense[:, VALUE].shape, initial or 0.0)
        if initial is None and method.rule != "plain" and not (alone and loss.classifies):
            start[:, 0] = loss.constant(sample)
        start[:, 0] *= objective.intercept
        solver._place(start, np.zeros((0, loss.outputs)))
        solver.initial, statistics.counts = initial or 0.0, np.zeros(0)
        return solver

    @classmethod
    def taking_over(cls, other: FullPass, objective: Objective, method: Method, layout: Layout) -> Self:
        """A solver that predicts as `other` does, and steps as if it had learned the same rows itself."""
        weights, sums, old = other.weights(layout), other.knowledge(layout), other.statistics
        statistics = replace(old, moments=old.moments.copy(), classes=old.classes.copy(), counts=np.zeros(0))
        solver, width = cls.blank(objective, method, statistics, len(layout.groups) - 1), layout.width
        solver.grow(layout.size)
        point = grown(other.settled(layout).point, width + layout.size)
        theta = Frame(other.basis, solver.scaling, layout.flags).to_standard(point)
        solver._place(theta[:width].T, theta[width:])
        solver.unseen[:], c = weights.unseen, solver.control
        solver.levels[:] = [np.count_nonzero(weights.counts[group]) for group in layout.groups[:-1]]
        c["observed"], c["step"] = old.rows, other.step
        if sums and old.rows:
            total = sums.weight * objective.loss.outputs
            squares = 4 * max(0, sums.totals[LOSS]) if objective.loss.quadratic else sums.totals[SQUARED_SLOPE]
            c["squared_slope"], c["curvature"] = squares / total, sums.totals[CURVATURE] / total
            c["seen"] = c["mass"] = old.rows
            c["squared_error"] = objective.loss.parameter**2 * (objective.loss.name == "huber")
            solver.sparse[:, :, COUNT] = weights.counts[:, None] * old.rows / old.weight
            solver._imagine_history()
        return solver

    def start_again_if_wild(self, values: Array) -> None:
        """Forget these rows, the only ones so far, if one has spoilt a scale. The others then give the scales."""
        if not (wild := blank_wild(values[:, TARGET:].copy())):
            return
        sample = Batch.of_numbers(values)
        layout = Layout(0, sample.flags, [np.zeros(0)] * (len(self.levels) + 1), 0)
        fresh = self.start(self.objective, self.method, sample, layout, self.initial or None, alone=False)
        fresh.control["step"], fresh.control["rows"], fresh.control["wild"] = self.step, self.counter("rows"), wild
        vars(self).update(vars(fresh))

    def _place(self, dense: Array, sparse: Array) -> None:
        for field in (VALUE, AVERAGE, EXTRA)[: 2 + (self.method.rule == "ftrl")]:
            self.dense[:, field] = dense
            self.sparse[len(self.sparse) - len(sparse) :, :, field] = sparse

    def _imagine_history(self) -> None:
        """Set the rule's own memory to what typical gradients would have left, with the weights at rest."""
        c, adam = self.control[0], self.method.rule == "adam"
        self.dense[:, SQUARES] = c["squared_slope"] * (1 if adam else c["seen"])
        self.sparse[:, :, SQUARES] = c["squared_slope"] * (1 if adam else self.sparse[:, :, COUNT])
        if self.method.rule == "ftrl":
            unit = self.statistics.target_spread or 1.0 if c["identity"] else 1.0
            for w in (self.dense[:, :, 1:].transpose(0, 2, 1), self.sparse):
                step = self.method.rate * unit * c["mass"] / np.sqrt(w[..., SQUARES] + c["squared_slope"] + 1e-200)
                w[..., EXTRA] = w[..., VALUE] * (1 + step * c["l2"]) + np.sign(w[..., VALUE]) * step * c["l1"]

    def settle(self) -> None:
        """Move the weights to their averages, so that later rows start from the model as it predicts."""
        if self.method.rule in ("adaptive", "adam"):
            self._place(*self._reported())

    def configure(self, objective: Objective, method: Method) -> None:
        """Take up other settings from the next row on."""
        if (method.rule, method.batch_size) != (self.method.rule, self.method.batch_size):
            self.flush()
            dense, sparse = self._reported()
            counts, self.sparse = self.sparse[:, :, COUNT], zeros((*sparse.shape, method.fields))
            self.method, self.sparse[:, :, COUNT], self.control["decay"] = method, counts, 1
            self.dense[:, EXTRA] = 0
            self._place(dense, sparse)
            self._imagine_history()
            self.control["due"] = 0
        self.objective, self.method, loss = objective, method, objective.loss
        settings = {
            "robust": loss.robust,
            "log_link": loss.link is LOG,
            "quadratic": loss.quadratic,
            "identity": loss.link is IDENTITY,
            "schedule": SCHEDULES[method.schedule],
            "memory": method.memory or math.inf,
            "max_steps": np.iinfo(np.int64).max,
            "lean": LEAN_IN_ORDER,
            "l2": objective.l2 or 0.0,
            "shrinks": objective.l2 is None,
            **{name: getattr(method, name) for name in ("rate", "t0", "t1", "batch_size")},
            **{name: getattr(objective, name) for name in ("l1", "intercept", "standardize")},
        }
        for name, value in settings.items():
            self.control[name] = value
        self.statistics.classes = grown(self.statistics.classes, loss.labels)
        self.grow(len(self.sparse))

    @property
    def step(self) -> int:
        return int(self.control["step"][0])

    def counter(self, name: str) -> Any:
        return self.control[name][0].item()

    def grow(self, slots: int) -> None:
        """Have at least so many slots, and lay the dense arrays out as the kernel needs them."""
        statistics = self.statistics
        self.dense, self.scaling = lined(self.dense), lined(self.scaling)
        statistics.origin, statistics.moments = lined(statistics.origin), lined(statistics.moments)
        if (added := slots - len(self.sparse)) > 0:
            self.sparse = grown(self.sparse, slots)
            if self.initial:
                self.sparse[-added:, :, VALUE] = self.initial / self.counter("decay")
        if self.method.batch_size > 1:
            self.touched = grown(self.touched, slots)

    def add_numbers(self, place: int, first_values: Array) -> None:
        statistics, places = self.statistics, [place] * len(first_values)
        statistics.origin = np.insert(statistics.origin, places, np.nan_to_num(first_values))
        statistics.moments, self.scaling = (np.insert(a, places, 0, axis=1) for a in (statistics.moments, self.scaling))
        self.dense, self.control["due"] = np.insert(self.dense, places, 0, axis=2), 0
        self.grow(0)

    def add_text(self, place: int) -> None:
        self.levels, self.unseen = np.insert(self.levels, place, 0), np.insert(self.unseen, place, 0, axis=0)

    def learning(self, batch: Batch, slots: int, order: Array, last: bool = False) -> Bound:
        """A call that learns rows. It holds until the solver grows or is configured."""
        self.grow(slots)
        statistics = (self.statistics.origin, self.statistics.moments, self.statistics.classes)
        weights = (self.dense, self.sparse, self.levels, self.unseen, self.touched)
        outputs, row = len(self.dense), room_for(batch)
        room = (row, np.empty((4, outputs)), np.empty((len(row.active), outputs)))
        arguments = (
            batch,
            order,
            last,
            row_loss_of(self.objective.loss),
            self.control,
            *statistics,
            self.scaling,
            *weights,
            *room,
        )
        usual = is_usual(self.control[0], outputs)
        return learner(RULES[self.method.rule].code, usual).bound(*arguments)

    def learn(self, batch: Batch, slots: int, order: Array | None = None, last: bool = False) -> int:
        """Learn rows, and return how many: fewer than all only at the limit on steps."""
        order = np.arange(batch.rows) if order is None else order
        if (learned := self.learning(batch, slots, order, last).run()) == DIVERGED:
            raise self.divergence()
        return min(int(learned), len(order))

    def flush(self) -> None:
        """Take the step of a mini-batch that is not full."""
        width = self.dense.shape[2]
        nothing = Batch.of_numbers(np.zeros((0, TARGET + width)))
        self.learn(nothing, 0, last=True)

    def exploded(self, factor: float) -> bool:
        """Whether errors are still finite, but have grown far beyond the target itself."""
        origin, moments = self.statistics.origin[0], self.statistics.moments[:, 0]
        size = origin**2 + moments[SUM_OF_SQUARES] / moments[TOTAL] + self.initial**2
        return bool(
            size > 0 and self.counter("squared_slope") > factor**2 * size and not self.objective.loss.classifies
        )

    def divergence(self) -> DivergenceError:
        rate = "raise --t1 or lower --t0" if self.method.schedule == "anneal" else "lower --learning-rate"
        advice = [rate, *["leave out --no-standardize"] * (not self.objective.standardize)]
        advice += ["use --rule adaptive, which needs no tuning"] * (self.method.rule != "adaptive")
        return DivergenceError(f"Training diverged by step {self.step:,}. To steady it, {', or '.join(advice)}.")

    def relabel(self, loss: Loss) -> None:
        """Follow a new label: it may turn out to be the positive one, or add a class."""
        old, moving = self.objective.loss, (VALUE, AVERAGE, EXTRA, PENDING)
        if loss.outputs > old.outputs:
            self.flush()
            kept = np.minimum(np.arange(loss.outputs), old.outputs - 1)
            factors = (np.arange(loss.outputs) < max(2, old.outputs)).astype(float)
            if old.outputs == 1:
                factors[:2] = [-0.5, 0.5] if old.parameter else [0.5, -0.5]
            self.dense, self.sparse = self.dense.take(kept, 0), self.sparse.take(kept, 1)
            self.unseen, self.control["due"] = self.unseen.take(kept, 1), 0
        else:
            factors = np.array([-1.0])
        self.unseen *= factors
        for field in moving:
            self.dense[:, field] *= factors[:, None]
            self.sparse[:, :, field : field + 1] *= factors[:, None]
        self.dense[factors == 0, SQUARES] = self.sparse[:, factors == 0, SQUARES] = 0
        self.configure(replace(self.objective, loss=loss), self.method)

    def _reported(self) -> tuple[Array, Array]:
        dense, sparse = np.empty(self.dense[:, VALUE].shape), np.empty(self.sparse.shape[:2])
        report(RULES[self.method.rule].code, self.control, self.dense, self.sparse, dense, sparse)
        return dense, sparse

    def weights(self, layout: Layout) -> Weights:
        self.grow(layout.size)
        dense, sparse = self._reported()
        counts = self.sparse[:, 0, COUNT].copy()
        sparse[counts == 0] = 0
        return Weights.of(self.scaling, dense, sparse, self.unseen.copy(), counts, layout)

    def predicting(self, row: Batch, margins: Array) -> Bound:
        """A call that finds the margins of one row, and returns the first."""
        state = (self.control, lined(self.scaling), self.dense, self.sparse, self.unseen)
        return first_margins.bound(row, RULES[self.method.rule].code, *state, margins, room_for(row))
