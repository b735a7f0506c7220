"""SGD as a solver: how many epochs it runs, which of them it keeps, and how it learns events.

`SGDSolver` is what the rest of streamgd sees. It leaves the learning itself to `optimizer.SGD`.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import TARGET, Batch, Layout
from streamgd.core.arrays import Array, require
from streamgd.core.codec import decode, encode
from streamgd.core.errors import UsageError
from streamgd.core.notes import Note, note
from streamgd.jit import Bound
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.solvers.interface.online import Deviation, OnlineSolver
from streamgd.solvers.interface.outcome import MeanLosses, Outcome
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, JobView, Needs, Solver
from streamgd.solvers.interface.storing import State
from streamgd.solvers.scores import Scores
from streamgd.solvers.sgd import start, stored
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.passes import Scaling, Stepping
from streamgd.solvers.sgd.settings import Method
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.warm_start.summary import Summary
from streamgd.solvers.weights import Weights

_ENOUGH_UPDATES = 2_000_000  # small data gets as many epochs as make about so many steps
_EPOCHS_OF_ENTRIES = 10  # the most for text and other sparse entries, whose steps cost far more
_PATIENCE = 2  # epochs without a better held-out loss
_BETTER = 1 - 1e-4  # a held-out loss must fall below this share of the best to count
_FIRST_ROWS = 16  # events, which are enough to tell an outlier among them
_ONLY_ROW = np.zeros(1, np.int64)


@dataclass
class EpochProgress:
    """How far a job's epochs have come. Its fields are stored in checkpoints."""

    stage: str = "done"
    """scan, epoch, scoring or done."""
    epochs: int = 0
    most: int | None = None
    """A warm start's own limit on epochs."""
    last_step: int | None = None
    """The step at which `--max-steps` ends the job."""
    mark: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """The summed loss and weight at the last point of the learning curve."""
    losses: list[float | None] = field(default_factory=lambda: [None, None])
    """Of the learned and the held-out rows, when they were last scored."""
    satisfied: bool = False
    """Whether a goal for the loss has been met, or the held-out loss has stopped falling."""
    best_epoch: int = 0
    best_losses: list[float | None] = field(default_factory=lambda: [None, None])


@dataclass
class SGDSolver(OnlineSolver):
    """Runs epochs of SGD over files, or learns events one by one."""

    name: ClassVar[str] = "sgd"
    cheap_to_score: ClassVar[bool] = False

    sgd: SGD
    progress: EpochProgress = field(default_factory=EpochProgress)
    best: SGD | None = None
    """As it was after the epoch with the least held-out loss."""
    first_rows: Array | None = None
    """The values of the first few events, until there are enough to tell an outlier."""

    @property
    def objective(self) -> Objective:
        return self.sgd.objective

    @property
    def statistics(self) -> Statistics:
        return self.sgd.statistics

    @property
    def step(self) -> int:
        return self.sgd.step

    @property
    def passes(self) -> int:
        return self.progress.epochs

    @property
    def rows_seen(self) -> int:
        return self.sgd.rows_seen

    @property
    def calibration(self) -> tuple[float, float]:
        return self.sgd.calibration

    def count_from(self, step: int, rows_seen: int) -> None:
        self.sgd.step = step
        self.sgd.rows_seen = rows_seen

    @classmethod
    def start(cls, request: Request, sample: EncodedSample, layout: Layout) -> Self:
        sgd = start.from_sample(request.objective, request.method, sample.rows, layout, request.initial)
        sgd.expect(measured=sample.complete)
        return cls(sgd)

    @classmethod
    def from_event(cls, request: Request, first: Batch, layout: Layout) -> Self:
        return cls.from_row(request.objective, request.method, first, layout, request.initial)

    @classmethod
    def from_row(
        cls, objective: Objective, method: Method, first: Batch, layout: Layout, initial: float | None = None
    ) -> Self:
        """Return a solver for a stream that begins with this row. It has not yet learned it."""
        sgd = start.from_row(objective, method, first, layout, initial)
        guarded = objective.standardize and not method.traits.textbook
        return cls(sgd, first_rows=np.zeros((0, TARGET + first.width)) if guarded else None)

    @classmethod
    def take_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Self:
        objective = replace(request.objective, loss=earlier.objective.loss)
        if not isinstance(earlier, SGDSolver):
            return cls.from_summary(earlier.summary(layout), objective, request.method, layout)
        # New rows that came up more often than the old ones did would crowd them out.
        most = max(1, earlier.passes) if earlier.progress.stage == "done" else None
        new = cls(earlier.sgd, EpochProgress(most=most), first_rows=None if request.warm else earlier.first_rows)
        if request.method.memory and not new.sgd.method.memory:
            start.loosen_curves(new.sgd, layout)
        new.sgd.configure(objective, request.method, layout)
        new.sgd.leave_job()
        new.sgd.resize(layout.size)
        return new

    @classmethod
    def from_summary(cls, summary: Summary, objective: Objective, method: Method, layout: Layout) -> Self:
        """Return a solver that carries on from what another kind of solver has learned."""
        return cls(start.from_summary(summary, objective, method, layout), EpochProgress(most=1))

    def state(self) -> State:
        return {
            "solver": self.name,
            "objective": encode(self.objective),
            "progress": encode(self.progress),
            "steps": stored.state_of(self.sgd),
            "best": self.best and stored.state_of(self.best),
            "first_rows": self.first_rows,
        }

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        objective, first_rows = decode(Objective, state["objective"]), state["first_rows"]
        sgd, best = (part and stored.restore(objective, part) for part in (state["steps"], state["best"]))
        for part in filter(None, (sgd, best)):
            require(len(part.arrays.levels) == len(layout.groups) - 1, len(part.statistics.origin) == layout.width)
        require(first_rows is None or first_rows.shape[1:] == (TARGET + layout.width,))
        return cls(sgd, decode(EpochProgress, state["progress"]), best, first_rows)

    def prepare(self, job: JobView) -> Needs:
        request, progress, sample = job.request, self.progress, job.sample()
        steps = request.limits.max_steps
        if steps and job.on_cluster:
            raise UsageError("Workers step side by side, so --max-steps does not go with SGD on a cluster.")
        if request.warm:
            self.relabel(request.objective.loss)
            start.warm_start(self.sgd, sample.rows, job.layout)
        elif job.on_cluster:
            self.sgd.forget_moments()
        endless = steps and not job.repeatable
        shuffles = request.shuffled and not endless and (sample.complete or job.looks_ordered())
        progress.stage = "scan" if shuffles or job.on_cluster or job.spooled else "epoch"
        progress.last_step = steps and self.step + steps
        progress.mark = self.sgd.loss_totals
        return Needs(rereads=self._most_epochs(job) > 1 or _scores_epochs(request), many=True, shuffles=shuffles)

    def _most_epochs(self, job: JobView) -> float:
        """Return the job's limit on epochs. `--solver sgd` runs one, unless another option says when to stop."""
        request = job.request
        if request.limits.epochs:
            return request.limits.epochs
        if request.limits.max_steps:
            return math.inf if job.repeatable else 1
        if _scores_epochs(request):
            return 100
        if request.solver == self.name or request.method.memory:
            return 1
        enough = np.clip(round(_ENOUGH_UPDATES / (job.rows or _ENOUGH_UPDATES)), 1, 500)
        if job.layout.bags:  # a row of words and classes is worth many updates
            enough = np.clip(round(enough / max(1, self.objective.loss.outputs / 10)), 1, _EPOCHS_OF_ENTRIES)
        return float(min(enough, self.progress.most or enough))

    def next_pass(self, job: JobView) -> Accumulator | None:
        match self.progress.stage:
            case "scan" if job.on_cluster:
                return Scaling(self.sgd, partial(self._follow_labels, job))
            case "scan":
                return Accumulator()
            case "epoch":
                self.sgd.expect(shuffled=job.request.shuffled, last_step=self.progress.last_step)
                return Stepping(self.sgd, job, self.passes, self.progress.mark)
            case "scoring":
                return Scores(self.objective.loss, self.sgd.weights(job.layout))
        return None

    def _follow_labels(self, job: JobView) -> None:
        """Adapt to the labels that the job has met so far."""
        self.relabel(job.request.objective.loss)

    def solve(self, job: JobView) -> Solver:
        if self.progress.stage != "scan" or job.on_cluster or job.request.warm:
            return self
        new = self.start(job.request, job.sample(), job.layout)  # the spool gives a better sample than the first
        new.progress = copy.deepcopy(self.progress)
        return new

    def end_pass(self, done: Accumulator, job: JobView) -> None:
        progress = self.progress
        if progress.stage == "scan":
            self._follow_labels(job)
            if job.on_cluster:
                self.sgd.adopt_moments()
            progress.stage = "epoch"
            return
        if isinstance(done, Scores):
            self._take_scores(done.losses, job)
        else:
            self.sgd.end_epoch()
            progress.epochs += 1
            if _scores_epochs(job.request):
                progress.stage = "scoring"
                return
        over = self.passes >= self._most_epochs(job) or self.step >= (progress.last_step or math.inf)
        progress.stage = "done" if over or progress.satisfied or not (job.repeatable or job.spooled) else "epoch"

    def _take_scores(self, losses: MeanLosses, job: JobView) -> None:
        """Record an epoch's losses, keep a copy of the best epoch, and note whether to stop."""
        progress, training = self.progress, losses.training or 0.0
        progress.satisfied = job.request.limits.satisfied(training, progress.losses[0])
        progress.losses = list(losses)
        job.history.record("training", self.rows_seen, training)
        if losses.holdout is not None:
            job.history.record("holdout", self.rows_seen, losses.holdout)
            if not self.best or losses.holdout < (progress.best_losses[1] or 0) * _BETTER:
                self.best = copy.deepcopy(self.sgd)
                progress.best_epoch = self.passes
                progress.best_losses = list(losses)
            progress.satisfied |= self.passes - progress.best_epoch >= _PATIENCE

    def end_job(self, job: JobView) -> list[Note]:
        progress, limits, notes = self.progress, job.request.limits, []
        if self.sgd.has_exploded():
            raise self.divergence()
        if self.best and progress.best_epoch < self.passes:
            self.best.rows_seen = self.rows_seen
            self.sgd = self.best
            progress.losses = progress.best_losses
            notes.append(note("best epoch", best=progress.best_epoch, epochs=self.passes))
        self.best = None
        if self.sgd.end_job(job.layout):
            progress.losses = [None, None]
        if (limits.tol is not None or limits.stop_loss is not None) and not progress.satisfied:
            notes.append(note("goal not met", epochs=self.passes))
        if self.sgd.outliers:
            notes.append(note("outliers", count=self.sgd.outliers))
        return notes

    @property
    def losses(self) -> MeanLosses:
        return MeanLosses(*self.progress.losses)

    @property
    def has_learned_every_row(self) -> bool:
        return self.passes > 1 or self.step < (self.progress.last_step or math.inf)

    def check_finite(self) -> None:
        if not self.sgd.is_finite:
            raise self.divergence()

    def outcome(self, layout: Layout) -> Outcome:
        return self._outcome(self.sgd.weights(layout))

    def outcome_for_row(self, indices: list[int], layout: Callable[[], Layout]) -> Outcome:
        return self._outcome(self.sgd.weights_for_row(indices))

    def _outcome(self, weights: Weights) -> Outcome:
        sgd = self.sgd
        details = {"rule": sgd.method.rule, "schedule": sgd.method.schedule, "wild": sgd.outliers}
        return Outcome(
            self.name,
            self.objective.loss,
            self.step,
            weights,
            sgd.statistics,
            sgd.effective_rows,
            details,
            sgd.calibration,
        )

    def add_numbers(self, place: int, typical: Array) -> None:
        self.sgd.add_numbers(place, typical)
        if self.first_rows is not None:
            self.first_rows = np.pad(self.first_rows, ((0, 0), (0, len(typical))), constant_values=np.nan)

    def add_factor(self, place: int) -> None:
        self.sgd.add_factor(place)

    def add_slopes(self, place: int) -> None:
        self.sgd.add_factor(place)

    def relabel(self, loss: Loss) -> None:
        if loss.classifies and loss != self.objective.loss:
            self.sgd.relabel(loss)

    def learn(self, batch: Batch, size: int, loss: Loss) -> OnlineSolver:
        self.relabel(loss)
        if (early := self.first_rows) is not None:  # a value is known to be an outlier only beside others
            head = batch.take(slice(_FIRST_ROWS - len(early)))
            batch = batch.take(slice(head.rows, None))
            self.sgd.learn(head, size)
            self.first_rows = np.vstack([early, head.values[:, : early.shape[1]]])
            if len(self.first_rows) == _FIRST_ROWS:
                self.sgd = start.again_if_outliers(self.sgd, self.first_rows)
                self.first_rows = None
        self.sgd.learn(batch, size)
        return self

    def bind_learn(self, row: Batch, size: int) -> Bound | None:
        return self.sgd.bind_learn(row, size, _ONLY_ROW) if self.first_rows is None else None

    def bind_predict(self, row: Batch, margins: Array) -> Bound:
        return self.sgd.bind_predict(row, margins)

    def bind_margin_deviation(self, row: Batch) -> Deviation | None:
        if not self.sgd.has_beliefs:
            return None
        variance = self.sgd.bind_variance(row)
        return lambda: math.sqrt(variance.run())

    def divergence(self) -> Exception:
        return self.sgd.divergence()


def _scores_epochs(request: Request) -> bool:
    """Return whether each epoch is followed by a pass that finds its loss."""
    return request.holdout or request.limits.tol is not None or request.limits.stop_loss is not None
