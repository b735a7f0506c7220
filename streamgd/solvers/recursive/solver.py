"""The rule newton as a solver. Once the model is too wide for it, SGD takes over."""

import copy
import math
import sys
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import TARGET, Batch, Layout
from streamgd.batches.buffers import aligned, grow_rows, zeros
from streamgd.core.arrays import Array, require
from streamgd.core.codec import decode, encode
from streamgd.core.errors import DivergenceError, UsageError
from streamgd.core.notes import Note, note
from streamgd.jit import LANES, Bound, Packed
from streamgd.objective.classification import Logistic
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.objective.losses import row_loss_of
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.interface.online import Deviation, OnlineSolver
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.request import NEWTON_RULE, Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.recursive import blocks, converting, margins, reshaping, steps, stored
from streamgd.solvers.recursive import state as parts
from streamgd.solvers.recursive.passes import InOrder
from streamgd.solvers.recursive.state import FEW_VALUES, MEMORIES, NO_FACTOR, most_positions, prior_of
from streamgd.solvers.sgd.settings import Method
from streamgd.solvers.sgd.solver import JobProgress, SGDSolver
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary
from streamgd.solvers.weights import FILL, Weights, scratch_for

_OUTLYING = 200.0  # times as far out as the third farthest of the first rows


@dataclass
class Recursive(OnlineSolver):
    name: ClassVar[str] = "recursive"
    remembers_rows: ClassVar[bool] = True
    cheap_to_score: ClassVar[bool] = False

    goal: Objective
    method: Method
    """For SGD to carry on with."""
    finds_memory: bool
    columns: Statistics
    arrays: parts.State
    last_step: int | None = None
    reading: bool = False
    """A job's pass is due or under way."""
    variances: Array = field(default_factory=lambda: np.zeros(0))
    """Of the curves' prior, which a fit to files has left in the triangles. Empty once they have begun to forget it."""
    _joining: list[int] = field(default_factory=list)
    """The factor of each feature that `mark_missing_so_far` is about to be told of."""
    _room: parts.Room | None = None
    _for_tables: tuple[parts.State, Any, list[Packed]] | None = None
    """The shape of the last table, and the kernel's arguments for it, which take longer to make than to learn it."""

    @property
    def objective(self) -> Objective:
        return self.goal

    @property
    def statistics(self) -> Statistics:
        return self.columns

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
        return self.goal.loss.quadratic and not self.method.memory and self.columns.weight > 0

    @staticmethod
    def has_room(loss: Loss, features: int) -> bool:
        return parts.FIRST_FREE + features <= most_positions(loss.outputs)

    def count_from(self, step: int, rows_seen: int) -> None:
        self.arrays.counters["step"] = step
        self.arrays.counters["rows"] = rows_seen

    @classmethod
    def from_event(cls, request: Request, first: Batch, layout: Layout) -> Self:
        memories = _memories(request.method, request.finds_memory)
        arrays = parts.State.blank(layout.width, request.objective.loss.outputs, memories)
        arrays = arrays._replace(first_rows=np.zeros((FEW_VALUES * request.objective.standardize, layout.width)))
        return cls(request.objective, request.method, request.finds_memory, Statistics.about(first), arrays)

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> Solver:
        narrow = cls.has_room(request.objective.loss, layout.width - 1 + layout.size)
        return cls.from_event(request, sample.rows, layout) if narrow else SGDSolver.start(request, sample, layout)

    @classmethod
    def follows(cls, earlier: Solver, layout: Layout) -> bool:
        """Whether it can carry on from that solver."""
        return isinstance(earlier, cls) or (
            not isinstance(earlier, OnlineSolver) and converting.can_follow(earlier, layout)
        )

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Self:
        if isinstance(earlier, Recursive):
            arrays, statistics, variances = earlier.arrays, earlier.columns, earlier.variances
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
        basis, counts = (
            Basis.shifted(self.columns.origin, self.goal.intercept),
            converting.counts_of(self.arrays, layout.size),
        )
        statistics = replace(copy.deepcopy(self.columns), counts=counts, rows=converting.rows_of(self.arrays))
        statistics.divisor = 1 if statistics.weight == statistics.rows else -1  # the weights themselves are gone
        coefficients, shrinkage = (
            converting.coefficients_of(self.arrays, layout.size),
            converting.curve_shrinkage(self.variances, layout),
        )
        summary = Summary(
            self.goal, basis, statistics, coefficients, self._weights(layout).unseen, None, shrinkage, step=self.step
        )
        return replace(summary, rows=converting.quadratic_of(self.arrays, summary, layout, matrix))

    def as_epochs(self, layout: Layout, objective: Objective, method: Method) -> SGDSolver:
        """It predicts the same, and steps as if it had learned the rows itself."""
        known = np.append(converting.counts_of(self.arrays, layout.size), 0) > 0
        layout = layout._replace(flags=np.where(known[layout.flags], layout.flags, -1).astype(np.int32))
        new = SGDSolver.from_summary(
            self._summary(layout, False), replace(objective, loss=self.goal.loss), method, layout
        )
        new.sgd.arrays.outliers["count"] = self._counter("outliers")
        new.count_from(self.step, self.rows_seen)
        return new

    def _widened(self, rows: Batch, size: int) -> SGDSolver:
        factors = rows.levels.shape[1]
        plain = factors - (rows.values.shape[1] - TARGET - rows.width)
        layout = Layout(size, rows.flags, [*self._groups(factors), np.zeros(0, int)], plain)
        if not self.columns.weight:  # it has not even an intercept to hand over
            new = SGDSolver.from_row(self.goal, self.method, rows.take(slice(1)), layout)
            new.count_from(self.step, self.rows_seen)
            return new
        return self.as_epochs(layout, self.goal, self.method)

    def _groups(self, factors: int) -> list[Array]:
        """The indices of each factor's levels, in the order of their positions."""
        at = self.arrays.indexed_at
        indices = np.flatnonzero(at)
        indices = indices[np.argsort(at[indices])]
        return [indices[self.arrays.factors[at[indices]] == factor] for factor in range(factors)]

    def state(self) -> State:
        return {
            "solver": self.name,
            "objective": encode(self.goal),
            "method": asdict(self.method),
            **{name: getattr(self, name) for name in ("finds_memory", "last_step", "reading", "variances")},
            **{name: getattr(self.columns, name) for name in ("origin", "moments", "classes")},
            **stored.state_of(self.arrays),
        }

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        objective, method = decode(Objective, state["objective"]), Method(**state["method"])
        finds_memory, width = bool(state["finds_memory"]), layout.width
        blank = parts.State.blank(width, objective.loss.outputs, _memories(method, finds_memory))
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
            raise UsageError("--rule newton and --memory auto learn one row after another, so not on a cluster.")
        self.last_step = job.request.limits.max_steps and self.step + job.request.limits.max_steps
        self.reading = True
        return Needs(rereads=job.request.holdout)

    def next_pass(self, job: JobView) -> Accumulator | None:
        return InOrder(self.take_or_leave, job) if self.reading else None

    def take_or_leave(self, batch: Batch, size: int, job: JobView) -> tuple[int, Accumulator | None]:
        """How many of a job's rows it has learned, and if the next is too wide, the pass that takes over."""
        done = self.take(batch, size, job.request.objective.loss)
        if done == batch.rows or not self.has_learned_every_row:
            return done, None
        successor = self._widened(batch, size)
        successor.progress = JobProgress("epoch", most=1, last_step=self.last_step)
        job.hand_over(successor)
        return done, successor.next_pass(job)

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        self.reading = False

    def end_job(self, job: JobView) -> list[Note]:
        return [note("outliers", count=self._counter("outliers"))] * bool(self._counter("outliers"))

    @property
    def has_learned_every_row(self) -> bool:
        return self.step < (self.last_step or math.inf)

    def check_finite(self) -> None:
        if not (np.isfinite(self.arrays.triangles).all() and np.isfinite(self.arrays.pivots).all()):
            raise self.divergence()

    def divergence(self) -> Exception:
        return DivergenceError(f"A weight is not finite by step {self.step:,}. Look for outliers, or scale them down.")

    def _weights(self, layout: Layout) -> Weights:
        coefficients, counts = (
            converting.coefficients_of(self.arrays, layout.size),
            converting.counts_of(self.arrays, layout.size),
        )
        scaling = Basis.shifted(self.columns.origin, self.goal.intercept).scaling
        unflagged = np.append(counts, 0)[layout.flags] == 0
        scaling[FILL, unflagged] = self.columns.means[unflagged]
        dense, indexed = np.split(coefficients, [layout.width])
        groups = self._groups(len(layout.groups) - 1)
        shifted = indexed + self.arrays.shifts.T[converting.positions(self.arrays, layout.size)[layout.width :]]
        unseen = np.array([counts[group] @ shifted[group] / (counts[group].sum() or 1) for group in groups])
        return Weights.of(
            scaling, dense.T, indexed.copy(), unseen.reshape(len(groups), coefficients.shape[1]), counts, layout
        )

    def outcome(self, layout: Layout) -> Outcome:
        details = {"rule": NEWTON_RULE, "schedule": self.method.schedule, "wild": self._counter("outliers")}
        if self.finds_memory:
            details["memory"] = MEMORIES[leader] if (leader := self._counter("leader")) else None
        weights = self._weights(layout)
        return Outcome(SGDSolver.name, self.goal.loss, self.step, weights, self.columns, self.columns.weight, details)

    def add_numbers(self, place: int, typical: Array) -> None:
        places = [place] * len(typical)
        self.columns.add_numbers(place, np.nan_to_num(typical))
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
        factor, loss = self._joining.pop(0), self.goal.loss
        if self.columns.weight and self._counter("used") < most_positions(loss.outputs):
            self._grow(index + 1)
            self.arrays.indexed_at[index] = reshaping.add_constant(self.arrays, factor, prior_of(loss))

    def rescale(self, indices: Array, factors: Array) -> None:
        if self.goal.loss.link is IDENTITY:  # elsewhere a weight had better stay as small as its prior has kept it
            self._grow(indices.max() + 1)
            reshaping.rescale(self.arrays, self.arrays.indexed_at[indices], factors)

    def _grow(self, size: int) -> None:
        """Also lays the arrays out as kernels need them."""
        statistics = self.columns
        statistics.origin, statistics.moments = aligned(statistics.origin), aligned(statistics.moments)
        statistics.classes = grow_rows(statistics.classes, self.goal.loss.labels)
        self.arrays = self.arrays._replace(indexed_at=grow_rows(self.arrays.indexed_at, size))
        self._room = None

    def _arguments(self, rows: Batch) -> tuple[parts.Settings, parts.Columns, parts.State, parts.Room]:
        """Calls that are kept side by side share what says whether the coefficients are up to date."""
        loss, statistics, shape = self.goal.loss, self.columns, self.arrays.pivots.shape
        settings = parts.Settings(
            loss=row_loss_of(loss),
            single=row_loss_of(loss if loss.outputs == 1 else Logistic(1.0)),
            quadratic=loss.quadratic,
            classifies=loss.classifies,
            identity_link=loss.link is IDENTITY,
            intercept=self.goal.intercept,
            dispersed=loss.dispersed or not loss.likelihood,
            most_dispersion=_most_dispersion(loss),
            guarded=self.goal.standardize,
            shrinks=bool(self._counter("finds_prior")) and self.goal.estimates_prior,
            prior=prior_of(loss),
            intercept_prior=prior_of(loss, intercept=True),
            most=most_positions(loss.outputs),
            last_step=min(self.last_step or sys.maxsize, sys.maxsize),
        )
        scaling = Basis.shifted(statistics.origin, self.goal.intercept).scaling
        self._room = self._room or parts.Room(
            row=scratch_for(rows),
            x=zeros(shape[2:]),
            spare=zeros(shape[2:]),
            shares=np.zeros((2, shape[2])),
            theta=zeros(shape),
            solved=np.zeros(shape[0], np.int64),
            out=np.zeros((4, loss.outputs)),
            single=np.zeros((4, 1)),
            roles=_roles(shape[2]),
            ridges=zeros(shape[2:]),
            block=zeros((1, shape[2])),
            block_values=zeros((LANES, LANES)),
            block_columns=zeros((LANES, LANES)),
        )
        columns = parts.Columns(scaling, statistics.origin, statistics.moments, statistics.classes)
        return settings, columns, self.arrays, self._room._replace(row=scratch_for(rows))

    def learn(self, batch: Batch, size: int, loss: Loss) -> OnlineSolver:
        done = self.take(batch, size, loss, in_blocks=True)
        if done == batch.rows:
            return self
        return self._widened(batch, size).learn(batch.take(slice(done, None)), size, loss)

    def take(self, batch: Batch, size: int, loss: Loss, in_blocks: bool = False) -> int:
        """Learn rows, up to the last step or to one that makes the model too wide. Returns how many."""
        if self._counter("used") > most_positions(loss.outputs):
            return 0
        if loss.classifies and loss != self.goal.loss:
            memories = _memories(self.method, self.finds_memory)
            self.arrays = reshaping.with_labels(self.arrays, self.goal.loss, loss, memories)
            self.goal = replace(self.goal, loss=loss)
        bind = self._learning_in_blocks if in_blocks else self._learning
        done = int(bind(batch, size).run())
        if done < batch.rows and 0 < len(self.arrays.first_rows) == self._counter("first_rows"):
            self._start_again_if_outliers(self.arrays.first_rows)
            done += int(bind(batch.take(slice(done, None)), size).run())
        return done

    def _start_again_if_outliers(self, rows: Array) -> None:
        """Forget these rows, the only ones so far, if one has a value that is wildly far out, and no other far one."""
        self.arrays = self.arrays._replace(first_rows=rows[:0])
        middle = Statistics.about(Batch.of_numbers(np.pad(rows, ((0, 0), (TARGET, 0))))).origin
        distances = np.nan_to_num(np.abs(rows - middle))
        usual = np.sort(distances, axis=0)[-3]
        times = (distances / np.where(usual > 0, usual, np.inf))[:, self.goal.loss.classifies :]
        alone = np.count_nonzero(times > parts.FAR, axis=1) == 1
        if outliers := int(np.count_nonzero(alone & (times > _OUTLYING).any(axis=1))):
            step, rows_seen = self.step, self.rows_seen
            memories = _memories(self.method, self.finds_memory)
            self.columns = Statistics.empty(middle)
            self.arrays = parts.State.blank(len(middle), self.goal.loss.outputs, memories)
            self.arrays.counters["outliers"] = outliers
            self.count_from(step, rows_seen)
            self._grow(0)

    def _learning(self, rows: Batch, size: int) -> Bound:
        self._grow(size)
        return steps.learn.bind(rows, *self._arguments(rows))

    def _learning_in_blocks(self, rows: Batch, size: int) -> Bound:
        shape = (size, rows.values.shape[1], rows.levels.shape[1], rows.sparse.longest, self.goal.loss)
        if not self._for_tables or self._for_tables[0] is not self.arrays or self._for_tables[1] != shape:
            self._grow(size)
            *others, room = self._arguments(rows)
            positions = min(
                self.arrays.pivots.shape[2], -(-(self._counter("used") + rows.width + size) // LANES) * LANES
            )
            room = room._replace(
                block=zeros((blocks.BLOCK_ROWS, positions)),
                block_values=zeros((TARGET + rows.width, blocks.BLOCK_ROWS + LANES)),
                block_columns=zeros((positions, blocks.BLOCK_ROWS + LANES)),
            )
            self._for_tables = self.arrays, shape, [Packed(argument) for argument in (*others, room)]
        return steps.learn.bind(rows, *self._for_tables[2])

    def bind_learn(self, row: Batch, size: int) -> Bound | None:
        return self._learning(row, size)

    def bind_predict(self, row: Batch, out: Array) -> Bound:
        if not self._room:
            self._grow(0)
        return margins.first_margins.bind(row, out, *self._arguments(row))

    def bind_target_deviation(self, row: Batch) -> Deviation | None:
        doubt = self.bind_margin_deviation(row)
        return (lambda: math.hypot(doubt(), math.sqrt(self._dispersion()[0] / 2))) if self.goal.loss.quadratic else None

    def bind_margin_deviation(self, row: Batch) -> Deviation:
        """A level that has not been met adds the target's whole variance, or under a link 1."""
        if not self._room:
            self._grow(0)
        unseen = np.zeros(1)
        leverage = margins.first_leverage.bind(row, unseen, *self._arguments(row))

        def doubt() -> float:
            dispersion, weight = self._dispersion()
            return math.sqrt(dispersion * weight * leverage.run() + self._margin_variance() * unseen[0])

        return doubt

    def _margin_variance(self) -> float:
        return self.columns.target_spread**2 or 1.0 if self.goal.loss.link is IDENTITY else 1.0

    def _dispersion(self) -> tuple[float, float]:
        """Return that of a usual row, which for least squares is twice the noise's variance, and the row's weight."""
        loss, (estimate, weight) = self.goal.loss, converting.dispersion_of(self.arrays)
        if loss.classifies:
            return 1.0, weight
        if not estimate:  # rows are too few, or the target has not varied
            return 2 * self._margin_variance(), weight
        return min(estimate, _most_dispersion(loss)), weight


def _roles(positions: int) -> Array:
    roles = zeros((2, positions))
    roles[0, parts.FIRST_FREE :] = roles[1, parts.INTERCEPT_AT] = 1
    return roles


def _most_dispersion(loss: Loss) -> float:
    return loss.parameter**2 if loss.robust else math.inf


def _memories(method: Method, finds_memory: bool) -> tuple[float, ...]:
    return MEMORIES if finds_memory else (method.memory or math.inf,)
