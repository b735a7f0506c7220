"""`SGD` holds the state of stochastic gradient descent, and calls the kernels that learn and predict.

It knows nothing of jobs, their limits or files: `solver.py` does, and drives it.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgd.batches.batch import TARGET, Batch, Layout
from streamgd.batches.buffers import aligned, allocate, grow_rows, zeros
from streamgd.core.arrays import Array
from streamgd.core.errors import DivergenceError
from streamgd.jit import Bound
from streamgd.objective.links import IDENTITY, LOG
from streamgd.objective.loss import Loss
from streamgd.objective.losses import row_loss_of
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd import extension
from streamgd.solvers.sgd.initial_beliefs import set_beliefs
from streamgd.solvers.sgd.kernel import tails
from streamgd.solvers.sgd.kernel.context import StepScratch
from streamgd.solvers.sgd.kernel.loop import DIVERGED, Task, is_usual, learning_kernel
from streamgd.solvers.sgd.kernel.priors import prior_repeats
from streamgd.solvers.sgd.kernel.rescaling import rescale_now
from streamgd.solvers.sgd.predicting import WeightSource, compact, copy_weights, row_margins, row_variance
from streamgd.solvers.sgd.rules import Adaptive
from streamgd.solvers.sgd.settings import EpochPlan, Method, StepSettings
from streamgd.solvers.sgd.state import (
    AVERAGE,
    COUNT,
    CURVATURES,
    EXTRA,
    LAST_VISIT,
    LOGARITHM,
    PRIOR,
    SQUARES,
    TAIL_ROWS,
    VALUE,
    ColumnMoments,
    SGDState,
    Tail,
)
from streamgd.solvers.sgd.warm_start import StartingModel, weigh_old_and_new
from streamgd.solvers.statistics import SUM_OF_SQUARES, TOTAL, Statistics
from streamgd.solvers.weights import Weights, scratch_for

_EXPLOSION = 100.0  # errors this many times the target's size are no fit that is still on its way


@dataclass
class SGD:
    """An optimizer and all that it has learned. `start.py` makes one, and `stored.py` saves and restores it."""

    objective: Objective
    method: Method
    statistics: Statistics
    arrays: SGDState
    plan: EpochPlan = field(default_factory=EpochPlan)
    earlier: StartingModel | None = None
    """The model as this job found it, if it is a warm start."""
    initial: float = 0.0
    """Where a new sparse weight starts."""

    @classmethod
    def blank(cls, objective: Objective, method: Method, statistics: Statistics, factors: int) -> Self:
        """Return an optimizer that has learned nothing, and is scaled by these statistics."""
        arrays = SGDState.blank(len(statistics.origin), objective.loss.outputs, factors, method.fields)
        arrays.scaling[:] = statistics.scaling(objective.intercept, objective.standardize)
        arrays.scaling[:, 0] = statistics.scaling(centered=True, standardized=True)[:, 0]
        arrays.counters["observed"] = statistics.rows
        solver = cls(objective, method, statistics, arrays)
        solver.configure(objective, method, None)
        return solver

    @property
    def step(self) -> int:
        """The step counter, which schedules go by."""
        return int(self.arrays.counters["step"][0])

    @step.setter
    def step(self, step: int) -> None:
        self.arrays.counters["step"] = step

    @property
    def rows_seen(self) -> int:
        """How many rows it has been given, with each repeat."""
        return int(self.arrays.counters["rows"][0])

    @rows_seen.setter
    def rows_seen(self, rows: int) -> None:
        self.arrays.counters["rows"] = rows

    @property
    def effective_rows(self) -> float:
        """How many rows it has learned and not forgotten, by relative weight, as its `Weights` count them."""
        return float(self.arrays.counters["seen"][0])

    @property
    def outliers(self) -> int:
        """How many times it has passed over a row."""
        return int(self.arrays.outliers["count"][0])

    @property
    def loss_totals(self) -> list[float]:
        """The summed loss of the rows, each before it was learned, and their weight."""
        return [float(self.arrays.counters[name][0]) for name in ("loss", "weight")]

    @property
    def calibration(self) -> tuple[float, float]:
        """The slope and intercept that turn a margin into log-odds. They are 1 and 0 where the loss is a likelihood."""
        return float(self.arrays.calibration["slope"][0]), float(self.arrays.calibration["intercept"][0])

    @property
    def is_finite(self) -> bool:
        """Whether all its weights are finite."""
        arrays = (self.arrays.dense, self.arrays.sparse)
        return all(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)) for array in arrays)

    @property
    def has_beliefs(self) -> bool:
        """Whether its sparse weights are beliefs."""
        return self.method.traits.second_order

    def configure(self, objective: Objective, method: Method, layout: Layout | None) -> None:
        """Use another objective and method from the next row on. A new rule or batch size needs the layout."""
        if (method.rule, method.batch_size) != (self.method.rule, self.method.batch_size):
            assert layout
            self._change_rule(method, layout)
        self.objective = objective
        self.method = method
        if (old := self.arrays.sparse).shape[2] != method.fields:  # beliefs have gained or lost a memory
            self.arrays = self.arrays._replace(sparse=zeros((*old.shape[:2], method.fields)))
            self.arrays.sparse[:, :, : COUNT + 1] = old[:, :, : COUNT + 1]
            self.arrays.sparse[:, :, LAST_VISIT:] = self.rows_seen
        if objective.is_penalised or method.traits.textbook:  # penalties are applied column by column
            self.arrays = self.arrays._replace(
                directions=self.arrays.directions[:0], along=self.arrays.along[:, :, :1].copy()
            )
        self.statistics.classes = grow_rows(self.statistics.classes, objective.loss.labels)
        self.grow(len(self.arrays.sparse))

    def _change_rule(self, method: Method, layout: Layout) -> None:
        """Carry the weights over to another rule or batch size. Beliefs stay as they are if that keeps beliefs too."""
        self.flush()
        weights, had_beliefs = self.weights(layout), self.has_beliefs
        self.method = method
        if had_beliefs and self.has_beliefs:
            return
        blank = zeros((*weights.sparse.shape, method.fields))
        self.arrays = self.arrays._replace(sparse=blank, owners=np.zeros(0, np.int32))
        self.arrays.centers[:] = 0
        self.arrays.sparse[:, :, COUNT] = weights.counts[:, None]
        self.arrays.penalties["decay"] = 1
        self.arrays.dense[:, EXTRA] = self.arrays.counters["due"] = 0
        self.grow(0)
        self.set_weights(weights.dense, weights.sparse, layout)

    def leave_job(self) -> None:
        """Forget the job's plan, so that the next rows count as new ones, in their own order."""
        # The prior stays as strong as the epochs have made it.
        if self.plan.one_pass and self.objective.estimates_prior:
            logarithms, passes = self.arrays.blocks[PRIOR, LOGARITHM], self.effective_rows / self.plan.one_pass
            logarithms -= np.log([prior_repeats(block, passes) for block in range(len(logarithms))])
        self.plan = EpochPlan()
        self.earlier = None

    def expect(self, **changes: bool | int | None) -> None:
        """Change the fields of the `EpochPlan`, which says what is known of the rows to come."""
        self.plan = replace(self.plan, **changes)  # type: ignore[arg-type]

    def set_weights(self, dense: Array, sparse: Array, layout: Layout, precisions: Array | None = None) -> None:
        """Take these weights, with the sums that the counted rows would have left if the weights were at rest.

        `precisions` has the curvature of those rows by each sparse weight, where that is known.
        """
        arrays, traits, estimates = self.arrays, self.method.traits, self.arrays.estimates[0]
        square = estimates["squared_gradient"]
        arrays.dense[:, VALUE] = arrays.dense[:, AVERAGE] = dense
        for part in (arrays.dense, arrays.along):
            part[:, SQUARES] = square * (1 if traits.mean_squares else self.effective_rows)
            part[:, CURVATURES] = estimates["curvature"] * self.effective_rows
        if self.has_beliefs:
            set_beliefs(arrays, sparse, precisions, self.objective, layout)
            return
        arrays.sparse[:, :, VALUE] = arrays.sparse[:, :, AVERAGE] = sparse
        arrays.sparse[:, :, SQUARES] = square * (1 if traits.mean_squares else arrays.sparse[:, :, COUNT])
        if traits.lazy:
            arrays.dense[:, EXTRA] = dense
            l1, l2 = self.objective.l1, self.objective.ridge
            unit = (self.statistics.target_spread or 1.0) if self.objective.loss.link is IDENTITY else 1.0
            for w in (arrays.dense[:, :, 1:].transpose(0, 2, 1), arrays.sparse):
                step = self.method.rate * unit * arrays.penalties["mass"] / np.sqrt(w[..., SQUARES] + square + 1e-200)
                w[..., EXTRA] = w[..., VALUE] * (1 + step * l2) + np.sign(w[..., VALUE]) * step * l1

    def grow(self, size: int) -> None:
        """Make room for at least so many sparse weights, and lay the dense arrays out as kernels need them."""
        statistics, arrays = self.statistics, self.arrays.aligned()
        statistics.origin = aligned(statistics.origin)
        statistics.moments = aligned(statistics.moments)
        if (added := size - len(arrays.sparse)) > 0:
            arrays = arrays._replace(sparse=grow_rows(arrays.sparse, size))
            if self.initial and not self.has_beliefs:
                arrays.sparse[-added:, :, VALUE] = self.initial / arrays.penalties["decay"]
        if self.has_beliefs:
            arrays = arrays._replace(owners=grow_rows(arrays.owners, len(arrays.sparse)))
        elif self.method.batch_size > 1:
            arrays = arrays._replace(touched=grow_rows(arrays.touched, len(arrays.sparse)))
        self.arrays = arrays

    def resize(self, size: int) -> None:
        """Keep exactly so many sparse weights, without the spare ones that events hold for new features."""
        by_index = {name: getattr(self.arrays, name)[:size] for name in ("sparse", "owners", "touched")}
        self.arrays = self.arrays._replace(**by_index)
        self.grow(size)

    def add_numbers(self, place: int, first_values: Array) -> None:
        """Insert dense columns at this place. Their moments are taken about their first values."""
        statistics, places = self.statistics, [place] * len(first_values)
        statistics.origin = np.insert(statistics.origin, places, np.nan_to_num(first_values))
        statistics.moments = np.insert(statistics.moments, places, 0, axis=1)
        self.arrays = extension.with_numbers(self.arrays, places)
        self._drop_earlier_rows()
        self.grow(0)

    def add_factor(self, place: int) -> None:
        """Insert a factor at this place among the others."""
        self.arrays = extension.with_factor(self.arrays, place).aligned()

    def relabel(self, loss: Loss) -> None:
        """Change to the loss that a new label calls for. It may turn out to be the positive one, or add a class."""
        old = self.objective.loss
        if loss.outputs > old.outputs:
            self.flush()
        self.arrays = extension.with_labels(self.arrays, old, loss)
        self._drop_earlier_rows()
        self.configure(replace(self.objective, loss=loss), self.method, None)

    def _drop_earlier_rows(self) -> None:
        """Keep the model that a warm start began with, which no longer fits, from being weighed in at the end."""
        if self.earlier:
            self.earlier.counters["distinct"] = 0

    def forget_moments(self) -> None:
        """Clear the columns' moments, so that a scan can find them again."""
        self.statistics.moments[:] = self.statistics.classes[:] = self.arrays.counters["observed"] = 0

    def adopt_moments(self) -> None:
        """Rescale by the statistics as they are, which describe all the rows to come."""
        self.expect(measured=True)
        self.grow(0)
        self.arrays.counters["observed"] += self.statistics.rows
        self.statistics.rows = 0
        rescale_now(self._settings, self._columns, self.arrays)

    @property
    def _settings(self) -> StepSettings:
        return StepSettings.of(self.objective, self.method, self.plan, warm=self.earlier is not None)

    @property
    def _columns(self) -> ColumnMoments:
        return ColumnMoments(self.statistics.origin, self.statistics.moments, self.statistics.classes)

    def bind_learn(self, batch: Batch, size: int, order: Array, closing: int = 0) -> Bound:
        """Return a call that learns the rows of a `Task`. It is valid until the optimizer grows or is configured."""
        self.grow(size)
        flags = batch.width if batch.rows == 1 else np.count_nonzero(batch.flags >= 0)  # one row may be filled again
        most_sparse = batch.levels.shape[1] + batch.sparse.longest + flags
        self.arrays = arrays = self.arrays._replace(tail=tails.widened(self.arrays.tail, int(most_sparse)))
        settings, scratch = self._settings, StepScratch.for_batch(batch, tails.as_batch(arrays.tail), arrays)
        usual = is_usual(settings.objective, settings.method, len(arrays.dense))
        learn = learning_kernel(self.method.rule == Adaptive.name, usual)
        loss = row_loss_of(self.objective.loss)
        return learn.bind(Task(batch, order, closing), settings, loss, self._columns, arrays, scratch)

    def learn(self, batch: Batch, size: int, order: Array | None = None, closing: int = 0) -> int:
        """Learn rows whose feature indices are below `size`, and return how many: all, but for a limit on steps."""
        order = np.arange(batch.rows) if order is None else order
        if (learned := self.bind_learn(batch, size, order, closing).run()) == DIVERGED:
            raise self.divergence()
        return min(int(learned), len(order))

    def flush(self, replays: int = 0) -> None:
        """Take the step of a mini-batch that is not full, and then replay so many kept rows."""
        self.learn(Batch.of_numbers(np.zeros((0, TARGET + len(self.statistics.origin)))), 0, closing=1 + replays)

    def end_epoch(self) -> None:
        """Finish the step under way, and take any further rows of the job to be the same ones again."""
        self.flush()
        self.plan = replace(
            self.plan, measured=not self.method.memory, one_pass=self.plan.one_pass or self.effective_rows
        )

    def end_job(self, layout: Layout) -> bool:
        """Leave the best model of the job's rows, and none of the rows. Returns whether predictions changed."""
        changed = bool(self.earlier)
        self.grow(layout.size)
        if self.earlier:
            weigh_old_and_new(
                self.earlier, self.arrays, self.statistics, self.objective, self.weights(layout).sparse, layout
            )
        if self.objective.loss.link is LOG and self.arrays.tail.sizes.any():
            self.expect(last_step=None)
            self.flush(replays=4 * TAIL_ROWS)
            changed = True
        traits = self.method.traits
        # In a warm start the weights have run ahead of their averages, and the next job carries on from there.
        compact(self._weight_source, bool(self.plan.shuffled and not (self.earlier or traits.textbook or traits.lazy)))
        self.arrays = self.arrays._replace(tail=Tail.empty(layout.width))
        self.leave_job()
        return changed

    def has_exploded(self) -> bool:
        """Return whether errors, though finite, have grown far beyond the target itself."""
        origin, moments = self.statistics.origin[0], self.statistics.moments[:, 0]
        size = origin**2 + moments[SUM_OF_SQUARES] / moments[TOTAL] + self.initial**2
        grown_large = self.arrays.estimates["squared_gradient"][0] > _EXPLOSION**2 * size
        return bool(size > 0 and grown_large and not self.objective.loss.classifies)

    def divergence(self) -> DivergenceError:
        """Return the error for a fit that has diverged, with the options that would steady it."""
        rate = "raise --t1 or lower --t0" if self.method.schedule == "anneal" else "lower --learning-rate"
        advice = [rate]
        if not self.objective.standardize:
            advice.append("leave out --no-standardize")
        if self.method.rule != Method.rule:
            advice.append(f"use `--rule {Method.rule}`, which needs no tuning")
        return DivergenceError(f"Training diverged by step {self.step:,}. To steady it, {', or '.join(advice)}.")

    @property
    def _weight_source(self) -> WeightSource:
        arrays = self.arrays
        return WeightSource(
            averaged=not self.method.traits.textbook,
            has_beliefs=self.has_beliefs,
            l1=float(self.objective.l1),
            counters=arrays.counters,
            penalties=arrays.penalties,
            scaling=aligned(arrays.scaling),
            dense=arrays.dense,
            sparse=arrays.sparse,
            unseen=arrays.unseen,
            blocks=aligned(arrays.blocks),
            centers=aligned(arrays.centers),
            owners=arrays.owners,
        )

    def _copied_weights(self) -> tuple[Array, Array, Array]:
        """Return the dense weights, the sparse ones, and how often each of these has been learned."""
        shape = self.arrays.sparse.shape[:2]
        found = np.empty(self.arrays.dense[:, VALUE].shape), allocate(shape), allocate(shape[:1])
        copy_weights(self._weight_source, *found)
        return found

    def weights(self, layout: Layout) -> Weights:
        """Return a copy of the weights that predictions use."""
        self.grow(layout.size)
        dense, sparse, counts = self._copied_weights()
        sparse, counts = sparse[: layout.size], counts[: layout.size]
        np.copyto(sparse, 0, where=(counts == 0)[:, None])
        return Weights.of(self.arrays.scaling, dense, sparse, self.arrays.unseen.copy(), counts, layout)

    def bind_predict(self, row: Batch, margins: Array) -> Bound:
        """Return a call that puts the margins of the batch's one row into `margins`, and returns the first."""
        return row_margins.bind(self._weight_source, row, margins, scratch_for(row))

    def bind_variance(self, row: Batch) -> Bound:
        """Return a call that finds the variance of the first margin of whichever row is in that batch."""
        return row_variance.bind(self.arrays.aligned(), row, scratch_for(row), self.objective.loss.classifies)

    def weights_for_row(self, indices: list[int]) -> Weights:
        """Return what `Weights.for_row` would, without reading the weights of other features."""
        source = self._weight_source
        wanted = np.array([index for index in indices if 0 <= index < len(source.sparse)], int)
        owners = source.owners[wanted] if self.has_beliefs else source.owners
        dense, counts = np.empty(source.dense[:, VALUE].shape), np.empty(len(wanted))
        sparse = np.empty((len(wanted), len(dense)))
        copy_weights(source._replace(sparse=source.sparse[wanted], owners=owners), dense, sparse, counts)
        learned = {index: n for n, index in enumerate(wanted.tolist()) if counts[n] > 0}
        weights = Weights(self.arrays.scaling, dense, sparse, self.arrays.unseen, counts)
        return weights.for_row([learned.get(index, -1) for index in indices])
