"""A running job, which joins a model's training state to the engine that runs its passes.

`planning/` makes a `Job`, and `stages/` drives it. To the solver it is a `JobView`, which answers questions about the
data. To the engine it is the `Supervisor`, which shows progress and writes checkpoints.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamgd import configure
from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.data import Source
from streamgd.engine.cluster import ClusterExecutor
from streamgd.engine.executor import Executor, Supervisor
from streamgd.engine.local import LocalExecutor
from streamgd.engine.reading import BatchReader
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.engine.signals import Signals
from streamgd.engine.spooling import Spooler
from streamgd.engine.workers import Workers
from streamgd.features.sample.order import looks_ordered
from streamgd.interval import Interval
from streamgd.options.settings import Settings
from streamgd.solvers.interface.request import Request
from streamgd.solvers.interface.solver import EncodedSample, Solver
from streamgd.training.checkpoints import Checkpoints
from streamgd.training.progress import TrainingProgress
from streamgd.training.state import State


class Status(NamedTuple):
    """What a progress display shows."""

    activity: str
    fraction: float | None  # of the pass that is under way
    rows_read: int  # in all passes
    loss: float | None


Watch = Callable[[Callable[[], Status]], None]
"""A progress display. It is called after each batch with a function that gives the status, since that may take work."""


@dataclass
class Resources:
    """What a job runs with. None of it goes into a checkpoint."""

    given: Settings
    """The options as they were given. Those of the state may also hold inherited and chosen ones."""
    source: Source
    checkpoints: Checkpoints | None = None
    """None if the model has no path."""
    workers: Workers | None = None
    """None unless the job runs on a cluster."""
    signals: Signals = field(default_factory=Signals)
    watch: Watch = lambda _: None


class Job(Supervisor):
    """A model in training, where its job stands, and the executor that runs the passes."""

    def __init__(self, state: State, progress: TrainingProgress, resources: Resources) -> None:
        self.state = state
        self.progress = progress
        self.resources = resources
        self.history = state.results.history
        penalties = {name: getattr(state.settings, name) for name in state.settings.tuned}  # they may be inherited
        given = replace(resources.given, **penalties) if penalties else resources.given
        self.reader = BatchReader(resources.source, state.encoder, given)
        self.spooler = Spooler(self.reader, progress.place, self, resources.checkpoints)
        self._executor: Executor
        if resources.workers:
            self._executor = ClusterExecutor(
                self.reader, progress.place, state.results, self, workers=resources.workers
            )
        else:
            self._executor = LocalExecutor(self.reader, progress.place, state.results, self, self.spooler)

        # What planning leaves behind. A resumed job has none of these.
        self.estimated_rows: int | None = None
        """The sample's estimate of the rows in the data, only while the solver prepares."""
        self.kept_sample: EncodedSample | None = None
        """The sample, if it is worth its memory."""
        self.rows_for_hint: Batch | None = None
        """A few rows of the sample, on which the finished model is checked for curves."""

        self._interval = Interval(resources.given.checkpoint_every)
        self.checkpoint_rows = self._interval.rows
        self._running = Accumulator()  # that of the pass under way, or between passes one that sums nothing
        self._fraction: float | None = None

    # What the solver may ask, as `JobView` describes it

    @property
    def request(self) -> Request:
        return configure.request(self.state.settings, self.state.requested_loss)

    @property
    def layout(self) -> Layout:
        return self.state.encoder.layout()

    @property
    def rows(self) -> int | None:
        if self.estimated_rows:
            return self.estimated_rows
        return self.progress.place.learned if self.progress.place.rows else None

    @property
    def rows_seen(self) -> int:
        return self.state.rows_seen

    @property
    def repeatable(self) -> bool:
        return self.resources.source.repeatable

    @property
    def spooled(self) -> bool:
        return self.progress.place.spool is not None

    @property
    def on_cluster(self) -> bool:
        return self.resources.workers is not None

    def hand_over(self, solver: Solver) -> None:
        self.state.solver = solver

    def sample(self) -> EncodedSample:
        """Return a shuffle window of the spool if the job needs one, and otherwise the source's sample.

        A spool that only saves time may be missing, so no result may depend on it.
        """
        place, spool = self.progress.place, self.spooler.spool
        if place.needs_spool and spool and place.spool:
            windows = self.spooler.windows()
            rows = spool.read(windows.spans(self.state.settings.seed, epoch=0, window=0)).for_training()
            return EncodedSample(rows, complete=windows.count == 1, spread=True)
        if self.kept_sample:
            return self.kept_sample
        sample = read_sample(self.reader)
        return EncodedSample(encode_sample(self.state.encoder, sample, insert=False), sample.complete, sample.spread)

    def looks_ordered(self) -> bool:
        sample = self.sample()
        return self.progress.place.adopted or looks_ordered(sample.rows, sample.spread)

    def names(self, features: Array) -> list[str]:
        return self.state.encoder.terms_with(features)

    # What the stages call

    @property
    def can_reread(self) -> bool:
        """Whether a further pass is possible, over the source or the spool."""
        return self.repeatable or self.spooled

    def run(self, accumulator: Accumulator) -> None:
        """Run a pass, or the rest of the one that a checkpoint was made in."""
        if self.progress.partial is not None:
            accumulator.restore(self.progress.partial)
        self._running, self._fraction = accumulator, None
        self._executor.run(accumulator)

    def end_pass(self) -> None:
        """Move the progress to the start of the next pass. Call it within `uninterrupted`."""
        self.progress.place.rewind()
        self.progress.partial, self._running = None, Accumulator()
        self.state.results.rows_seen = self.rows_seen

    # What the engine calls, as `Supervisor` describes it

    def uninterrupted(self) -> AbstractContextManager[None]:
        return self.resources.signals.uninterrupted()

    def on_progress(self, rows: int, fraction: float | None = None) -> None:
        self._fraction = fraction or self._fraction
        self.resources.watch(self._status)
        if self._interval.advance(rows):
            self.save_checkpoint()

    def _status(self) -> Status:
        """Return what to show now: the running loss of this pass, or else the loss after the last."""
        results, loss = self.state.results, self._running.running_loss()
        return Status(self._running.activity, self._fraction, results.rows_read, results.loss if loss is None else loss)

    def save_checkpoint(self) -> None:
        """Write a checkpoint if the model has a path, and begin the interval to the next."""
        if checkpoints := self.resources.checkpoints:
            with self.uninterrupted():
                self.state.results.rows_seen = self.rows_seen
                if (partial := self._running.state()) is not None:
                    self.progress.partial = partial
                self.spooler.sync()
                checkpoints.save(self.state, self.progress)
                self.spooler.mark_saved()
        self._interval.restart()
