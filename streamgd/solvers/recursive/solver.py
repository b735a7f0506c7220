"""The rule newton as a solver, for events, for tables and for one pass over files.

It keeps the state and calls the kernels. Once the model has too many features for a triangle, SGD takes over.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import TARGET, Batch, Layout
from streamgd.batches.buffers import aligned, grow_rows
from streamgd.core.arrays import Array, require
from streamgd.core.codec import decode, encode
from streamgd.core.errors import DivergenceError, UsageError
from streamgd.core.notes import Note, note
from streamgd.jit import Bound, Packed
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.interface.online import Deviation, OnlineSolver
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.request import NEWTON_RULE, Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.recursive import arguments, converting, margins, reshaping, steps, stored
from streamgd.solvers.recursive.outliers import judge_first_rows
from streamgd.solvers.recursive.passes import InOrder
from streamgd.solvers.recursive.state import (
    FEW_VALUES,
    FIRST_FREE,
    MEMORIES,
    NO_FACTOR,
    DenseColumns,
    NewtonScratch,
    NewtonSettings,
    NewtonState,
    most_positions,
    weak_precision,
)
from streamgd.solvers.sgd.settings import Method
from streamgd.solvers.sgd.solver import EpochProgress, SGDSolver
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary
from streamgd.solvers.weights import FILL, Weights, scratch_for


class _TableArguments(NamedTuple):
    """The learning kernel's arguments for tables, which take longer to make than a small table does to learn."""

    arrays: NewtonState
    shape: tuple[Any, ...]
    """They hold for these very arrays, and for tables of this shape."""
    packed: list[Packed]


@dataclass
class RecursiveSolver(OnlineSolver):
    """Recursive least squares, and for other losses its extension by working responses."""

    name: ClassVar[str] = "recursive"
    remembers_rows: ClassVar[bool] = True
    cheap_to_score: ClassVar[bool] = False

    _objective: Objective
    method: Method
    """It has the memory, and the rest is for SGD to carry on with."""
    finds_memory: bool
    """Whether the memory is "auto"."""
    _statistics: Statistics
    arrays: NewtonState
    last_step: int | None = None
    """The step at which a job stops."""
    reading: bool = False
    """Whether a job's pass is due or under way."""
    variances: Array = field(default_factory=lambda: np.zeros(0))
    """Those of the curves' prior that a fit to files has left in the triangles. Empty once these begin to forget."""
    _joining: list[int] = field(default_factory=list)
    """The factor of each feature that `mark_missing_so_far` is about to be told of."""
    _scratch: NewtonScratch | None = None
    _for_tables: _TableArguments | None = None

    @property
    def objective(self) -> Objective:
        return self._objective

    @property
    def statistics(self) -> Statistics:
        return self._statistics

    def _counter(self, name: str) -> int:
        return int(self.arrays.counters[name][0])

    @property
    def step(self) -> int:
        return self._counter("step")

    @property
    def rows_seen(self) -> int:
        return self._counter("rows")

    @property
    def passes(self) -> int:
        return int(not self.reading)

    @property
    def is_exact(self) -> bool:
        """Whether it holds the exact least-squares fit of all rows so far."""
        return self._objective.loss.quadratic and not self.method.memory and self._statistics.weight > 0

    @staticmethod
    def has_room(loss: Loss, features: int) -> bool:
        """Return whether a model of so many features is narrow enough for this rule."""
        return FIRST_FREE + features <= most_positions(loss.outputs)

    def count_from(self, step: int, rows_seen: int) -> None:
        self.arrays.counters["step"] = step
        self.arrays.counters["rows"] = rows_seen

    @classmethod
    def from_event(cls, request: Request, first: Batch, layout: Layout) -> Self:
        memories = _memories(request.method, request.finds_memory)
        arrays = NewtonState.blank(layout.width, request.objective.loss.outputs, memories)
        if request.objective.standardize:  # or else no row is an outlier
            arrays = arrays._replace(first_rows=np.zeros((FEW_VALUES, layout.width)))
        return cls(request.objective, request.method, request.finds_memory, Statistics.about(first), arrays)

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> Solver:
        narrow = cls.has_room(request.objective.loss, layout.width - 1 + layout.size)
        return cls.from_event(request, sample.rows, layout) if narrow else SGDSolver.start(request, sample, layout)

    @classmethod
    def follows(cls, earlier: Solver, layout: Layout) -> bool:
        """Return whether this rule can carry on from that solver."""
        if isinstance(earlier, OnlineSolver):
            return isinstance(earlier, cls)
        return converting.can_follow(earlier, layout)

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Self:
        if isinstance(earlier, RecursiveSolver):
            arrays, statistics, variances = earlier.arrays, earlier.statistics, earlier.variances
        else:
            summary, old = earlier.summary(layout), earlier.statistics
            arrays, variances = converting.from_summary(summary, layout), converting.curve_variances(summary, layout)
            statistics = Statistics(old.origin.copy(), old.moments.copy(), classes=old.classes.copy())
        arrays = reshaping.with_memories(arrays, _memories(request.method, request.finds_memory))
        objective = replace(request.objective, loss=earlier.objective.loss)
        variances = variances[:0] if request.method.memory else variances
        return cls(objective, request.method, request.finds_memory, statistics, arrays, variances=variances)

    def summary(self, layout: Layout) -> Summary:
        return self._summary(layout, self.is_exact)

    def _summary(self, layout: Layout, matrix: bool) -> Summary:
        """Return what has been learned, with the whole curvature if `matrix`, and else with its diagonal."""
        basis = Basis.shifted(self._statistics.origin, self._objective.intercept)
        counts = converting.counts_of(self.arrays, layout.size)
        statistics = replace(copy.deepcopy(self._statistics), counts=counts, rows=converting.rows_of(self.arrays))
        statistics.divisor = 1 if statistics.weight == statistics.rows else -1  # the weights themselves are gone
        coefficients = converting.coefficients_of(self.arrays, layout.size)
        shrinkage = converting.curve_shrinkage(self.variances, layout)
        summary = Summary(
            self._objective,
            basis,
            statistics,
            coefficients,
            self._weights(layout).unseen,
            None,
            shrinkage,
            step=self.step,
        )
        return replace(summary, rows=converting.quadratic_of(self.arrays, summary, layout, matrix))

    def as_sgd(self, layout: Layout, objective: Objective, method: Method) -> SGDSolver:
        """Return an SGD solver that predicts the same, and steps as if it had learned the rows itself."""
        known = np.append(converting.counts_of(self.arrays, layout.size), 0) > 0
        layout = layout._replace(flags=np.where(known[layout.flags], layout.flags, -1).astype(np.int32))
        new = SGDSolver.from_summary(
            self._summary(layout, matrix=False), replace(objective, loss=self._objective.loss), method, layout
        )
        new.sgd.arrays.outliers["count"] = self._counter("outliers")
        new.count_from(self.step, self.rows_seen)
        return new

    def _sgd_for_wider(self, rows: Batch, size: int) -> SGDSolver:
        """Return the SGD solver that takes over when these rows, with `size` feature indices, are too wide."""
        factors = rows.levels.shape[1]
        plain = factors - (rows.values.shape[1] - TARGET - rows.width)
        layout = Layout(size, rows.flags, [*self._levels_by_factor(factors), np.zeros(0, int)], plain)
        if not self._statistics.weight:  # it has not even an intercept to hand over
            new = SGDSolver.from_row(self._objective, self.method, rows.take(slice(1)), layout)
            new.count_from(self.step, self.rows_seen)
            return new
        return self.as_sgd(layout, self._objective, self.method)

    def _levels_by_factor(self, factors: int) -> list[Array]:
        """Return the indices of each factor's levels, in the order of their positions."""
        at = self.arrays.indexed_at
        indices = np.flatnonzero(at)
        indices = indices[np.argsort(at[indices])]
        return [indices[self.arrays.factors[at[indices]] == factor] for factor in range(factors)]

    def state(self) -> State:
        return {
            "solver": self.name,
            "objective": encode(self._objective),
            "method": asdict(self.method),
            **{name: getattr(self, name) for name in ("finds_memory", "last_step", "reading", "variances")},
            **{name: getattr(self._statistics, name) for name in ("origin", "moments", "classes")},
            **stored.state_of(self.arrays),
        }

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        objective, method = decode(Objective, state["objective"]), Method(**state["method"])
        finds_memory, width = bool(state["finds_memory"]), layout.width
        blank = NewtonState.blank(width, objective.loss.outputs, _memories(method, finds_memory))
        origin, moments, classes = (np.array(state[name], float) for name in ("origin", "moments", "classes"))
        require(origin.shape == (width,), moments.shape == (3, width))
        require(classes.ndim == 1 and len(classes) <= objective.loss.labels)
        statistics, arrays = Statistics(origin, moments, classes=classes), stored.restore(state, blank, layout)
        last_step = state["last_step"] and int(state["last_step"])
        variances = np.array(state["variances"], float).ravel()
        require((variances > 0).all())
        return cls(objective, method, finds_memory, statistics, arrays, last_step, bool(state["reading"]), variances)

    def prepare(self, job: JobView) -> Needs:
        if job.on_cluster:
            raise UsageError("`--rule newton` and `--memory auto` learn one row after another, so not on a cluster.")
        self.last_step = job.request.limits.max_steps and self.step + job.request.limits.max_steps
        self.reading = True
        return Needs(rereads=job.request.holdout)

    def next_pass(self, job: JobView) -> Accumulator | None:
        return InOrder(self._learn_in_job, job) if self.reading else None

    def _learn_in_job(self, batch: Batch, size: int, job: JobView) -> tuple[int, Accumulator | None]:
        """Learn a job's rows. Return how many, and if the next is too wide, the pass of SGD that takes over."""
        # One by one, so that no bit depends on where a job's batches end.
        done = self._learn_while_narrow(batch, size, job.request.objective.loss, self.bind_learn)
        if done == batch.rows or not self._has_steps_left:
            return done, None
        successor = self._sgd_for_wider(batch, size)
        successor.progress = EpochProgress("epoch", most=1, last_step=self.last_step)
        job.hand_over(successor)
        return done, successor.next_pass(job)

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        self.reading = False

    def end_job(self, job: JobView) -> list[Note]:
        outliers = self._counter("outliers")
        return [note("outliers", count=outliers)] if outliers else []

    @property
    def _has_steps_left(self) -> bool:
        return self.step < (self.last_step or math.inf)

    def check_finite(self) -> None:
        if not (np.isfinite(self.arrays.triangles).all() and np.isfinite(self.arrays.pivots).all()):
            raise self.divergence()

    def divergence(self) -> Exception:
        return DivergenceError(f"A weight is not finite by step {self.step:,}. Look for outliers, or scale them down.")

    def _weights(self, layout: Layout) -> Weights:
        """Return the weights of the fit that predicts. An unseen level gets the weighted mean of its factor."""
        coefficients = converting.coefficients_of(self.arrays, layout.size)
        counts = converting.counts_of(self.arrays, layout.size)
        scaling = Basis.shifted(self._statistics.origin, self._objective.intercept).scaling
        unflagged = np.append(counts, 0)[layout.flags] == 0
        scaling[FILL, unflagged] = self._statistics.means[unflagged]
        dense, indexed = np.split(coefficients, [layout.width])
        groups = self._levels_by_factor(len(layout.groups) - 1)
        shifted = indexed + self.arrays.shifts.T[converting.positions(self.arrays, layout.size)[layout.width :]]
        unseen = np.array([counts[group] @ shifted[group] / (counts[group].sum() or 1) for group in groups])
        return Weights.of(
            scaling, dense.T, indexed.copy(), unseen.reshape(len(groups), coefficients.shape[1]), counts, layout
        )

    def outcome(self, layout: Layout) -> Outcome:
        details = {"rule": NEWTON_RULE, "schedule": self.method.schedule, "wild": self._counter("outliers")}
        if self.finds_memory:
            leader = self._counter("leader")
            details["memory"] = MEMORIES[leader] if leader else None
        weights = self._weights(layout)
        return Outcome(
            SGDSolver.name, self._objective.loss, self.step, weights, self._statistics, self._statistics.weight, details
        )

    def add_numbers(self, place: int, typical: Array) -> None:
        places = [place] * len(typical)
        self._statistics.add_numbers(place, np.nan_to_num(typical))
        self.arrays = self.arrays._replace(
            dense_at=np.insert(self.arrays.dense_at, places, 0),
            first_rows=np.insert(self.arrays.first_rows, places, np.nan, axis=1),
        )
        self._joining += [NO_FACTOR] * len(typical)

    def add_factor(self, place: int) -> None:
        self.arrays.factors[self.arrays.factors >= place] += 1
        self._joining.append(place)

    @property
    def counts_earlier_rows_as_missing(self) -> bool:
        return True

    def mark_missing_so_far(self, index: int) -> None:
        factor, loss = self._joining.pop(0), self._objective.loss
        if self._statistics.weight and self._counter("used") < most_positions(loss.outputs):
            self._grow(index + 1)
            self.arrays.indexed_at[index] = reshaping.add_constant(self.arrays, factor, weak_precision(loss))

    def rescale(self, indices: Array, factors: Array) -> None:
        if (
            self._objective.loss.link is IDENTITY
        ):  # elsewhere a weight had better stay as small as its prior has kept it
            self._grow(indices.max() + 1)
            reshaping.rescale(self.arrays, self.arrays.indexed_at[indices], factors)

    def _grow(self, size: int) -> None:
        """Make room for `size` feature indices, lay the arrays out as kernels need them, and drop the scratch."""
        statistics = self._statistics
        statistics.origin, statistics.moments = aligned(statistics.origin), aligned(statistics.moments)
        statistics.classes = grow_rows(statistics.classes, self._objective.loss.labels)
        self.arrays = self.arrays._replace(indexed_at=grow_rows(self.arrays.indexed_at, size))
        self._scratch = None

    def _arguments(self, rows: Batch) -> tuple[NewtonSettings, DenseColumns, NewtonState, NewtonScratch]:
        """Return a kernel's arguments for such rows. All calls share the scratch that has the solved coefficients."""
        self._scratch = self._scratch or arguments.new_scratch(self.arrays, rows)
        return (
            arguments.kernel_settings(self._objective, self.arrays, self.last_step),
            arguments.dense_columns(self._statistics, self._objective.intercept),
            self.arrays,
            self._scratch._replace(row=scratch_for(rows)),
        )

    def learn(self, batch: Batch, size: int, loss: Loss) -> OnlineSolver:
        done = self._learn_while_narrow(batch, size, loss, self._bind_blocks)
        if done == batch.rows:
            return self
        return self._sgd_for_wider(batch, size).learn(batch.take(slice(done, None)), size, loss)

    def _learn_while_narrow(self, batch: Batch, size: int, loss: Loss, bind: Callable[[Batch, int], Bound]) -> int:
        """Learn rows, up to the last step or to one that makes the model too wide, and return how many."""
        if self._counter("used") > most_positions(loss.outputs):
            return 0
        if loss.classifies and loss != self._objective.loss:
            memories = _memories(self.method, self.finds_memory)
            self.arrays = reshaping.with_labels(self.arrays, self._objective.loss, loss, memories)
            self._objective = replace(self._objective, loss=loss)
        done = int(bind(batch, size).run())
        if done < batch.rows and 0 < len(self.arrays.first_rows) == self._counter("first_rows"):
            self._start_again_if_outliers(self.arrays.first_rows)
            done += int(bind(batch.take(slice(done, None)), size).run())
        return done

    def _start_again_if_outliers(self, rows: Array) -> None:
        """Judge the first rows, which are the only ones so far, and forget them all if any is an outlier."""
        self.arrays = self.arrays._replace(first_rows=rows[:0])
        outliers, middle = judge_first_rows(rows, self._objective.loss.classifies)
        if outliers:
            step, rows_seen = self.step, self.rows_seen
            memories = _memories(self.method, self.finds_memory)
            self._statistics = Statistics.empty(middle)
            self.arrays = NewtonState.blank(len(middle), self._objective.loss.outputs, memories)
            self.arrays.counters["outliers"] = outliers
            self.count_from(step, rows_seen)
            self._grow(0)

    def _bind_blocks(self, rows: Batch, size: int) -> Bound:
        """Return a call that learns these rows, a block at a time where it can."""
        shape = (size, rows.values.shape[1], rows.levels.shape[1], rows.sparse.longest, self._objective.loss)
        kept = self._for_tables
        if not kept or kept.arrays is not self.arrays or kept.shape != shape:
            self._grow(size)
            *others, scratch = self._arguments(rows)
            scratch = arguments.with_blocks(scratch, self.arrays, size)
            kept = self._for_tables = _TableArguments(self.arrays, shape, [*map(Packed, (*others, scratch))])
        return steps.learn.bind(rows, *kept.packed)

    def bind_learn(self, row: Batch, size: int) -> Bound:
        self._grow(size)
        return steps.learn.bind(row, *self._arguments(row))

    def bind_predict(self, row: Batch, out: Array) -> Bound:
        if not self._scratch:
            self._grow(0)
        return margins.first_margins.bind(row, out, *self._arguments(row))

    def bind_target_deviation(self, row: Batch) -> Deviation | None:
        if not self._objective.loss.quadratic:
            return None
        of_margin = self.bind_margin_deviation(row)
        return lambda: math.hypot(of_margin(), math.sqrt(self._dispersion()[0] / 2))

    def bind_margin_deviation(self, row: Batch) -> Deviation:
        """Return a call that finds the margin's deviation. Each unseen level adds `_margin_variance`."""
        if not self._scratch:
            self._grow(0)
        unseen = np.zeros(1)
        leverage = margins.first_leverage.bind(row, unseen, *self._arguments(row))

        def deviation() -> float:
            dispersion, weight = self._dispersion()
            return math.sqrt(dispersion * weight * leverage.run() + self._margin_variance() * unseen[0])

        return deviation

    def _margin_variance(self) -> float:
        """Return the variance of a margin of which nothing is known: the target's, or under a link 1."""
        if self._objective.loss.link is not IDENTITY:
            return 1.0
        return self._statistics.target_spread**2 or 1.0

    def _dispersion(self) -> tuple[float, float]:
        """Return a usual row's dispersion, which for least squares is twice the noise's variance, and its weight."""
        loss, (estimate, weight) = self._objective.loss, converting.dispersion_of(self.arrays)
        if loss.classifies:
            return 1.0, weight
        if not estimate:  # rows are too few, or the target has not varied
            return 2 * self._margin_variance(), weight
        return min(estimate, arguments.most_dispersion(loss)), weight


def _memories(method: Method, finds_memory: bool) -> tuple[float, ...]:
    """Return the memory of each fit, in rows."""
    return MEMORIES if finds_memory else (method.memory or math.inf,)
