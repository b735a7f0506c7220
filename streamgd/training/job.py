"""A running job: what solvers may ask of it, and when it saves."""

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
from streamgd.training.progress import JobProgress
from streamgd.training.state import State


class Status(NamedTuple):
    """What a progress display shows."""

    activity: str
    fraction: float | None
    rows_read: int
    loss: float | None


Watch = Callable[[Callable[[], Status]], None]
"""Called after each batch with a way to get the status, which may take work."""


@dataclass
class Means:
    """What a job runs with."""

    given: Settings
    """The options as they were given. A warm start learns with its model's own, too."""
    source: Source
    checkpoints: Checkpoints | None = None
    workers: Workers | None = None
    signals: Signals = field(default_factory=Signals)
    watch: Watch = lambda _: None


class Job(Supervisor):
    def __init__(self, state: State, progress: JobProgress, means: Means) -> None:
        self.state = state
        self.progress = progress
        self.means = means
        self.history = state.results.history
        penalties = {name: getattr(state.settings, name) for name in state.settings.tuned}  # they may be inherited
        self.reader = BatchReader(means.source, state.encoder, replace(means.given, **penalties))
        self.spooler = Spooler(self.reader, progress.place, self, means.checkpoints)
        parts = (self.reader, progress.place, state.results, self)
        self.executor: Executor = (
            ClusterExecutor(*parts, workers=means.workers) if means.workers else LocalExecutor(*parts, self.spooler)
        )
        self.estimated_rows: int | None = None
        self.sampled: EncodedSample | None = None
        """The plan's sample, while it is worth its memory."""
        self.glimpse: Batch | None = None
        """A few of its rows, to check the finished model on."""
        self._interval = Interval(means.given.checkpoint_every)
        self.checkpoint_rows = self._interval.rows
        self._running = Accumulator()
        self._fraction: float | None = None

    @property
    def request(self) -> Request:
        return configure.request(self.state.settings, configure.loss(self.state.settings, self.state.encoder.target))

    @property
    def layout(self) -> Layout:
        return self.state.encoder.layout()

    @property
    def rows(self) -> int | None:
        return self.estimated_rows or (self.progress.place.learned if self.progress.place.rows else None)

    @property
    def rows_seen(self) -> int:
        return self.state.rows_seen

    @property
    def repeatable(self) -> bool:
        return self.means.source.repeatable

    @property
    def spooled(self) -> bool:
        return self.progress.place.spool is not None

    @property
    def on_cluster(self) -> bool:
        return self.means.workers is not None

    def hand_over(self, solver: Solver) -> None:
        self.state.solver = solver

    def sample(self) -> EncodedSample:
        """Where a spool is not sure to exist, the result must not depend on it."""
        place, spool = self.progress.place, self.spooler.spool
        if place.needs_spool and spool and place.spool:
            windows = self.spooler.windows()
            rows = spool.read(windows.spans(self.state.settings.seed, 0, 0)).for_training()
            return EncodedSample(rows, complete=windows.count == 1, spread=True)
        if self.sampled:
            return self.sampled
        sample = read_sample(self.reader)
        return EncodedSample(encode_sample(self.state.encoder, sample, insert=False), sample.complete, sample.spread)

    def looks_ordered(self) -> bool:
        sample = self.sample()
        return self.progress.place.adopted or looks_ordered(sample.rows, sample.spread)

    def names(self, features: Array) -> list[str]:
        return self.state.encoder.terms_with(features)

    def run(self, accumulator: Accumulator) -> None:
        """The rest of a pass."""
        if self.progress.partial is not None:
            accumulator.restore(self.progress.partial)
        self._running, self._fraction = accumulator, None
        self.executor.run(accumulator)

    def end_pass(self) -> None:
        """To be called while signals are held."""
        self.progress.place.rewind()
        self.progress.partial, self._running = None, Accumulator()
        self.state.results.rows_seen = self.rows_seen

    def uninterrupted(self) -> AbstractContextManager[None]:
        return self.means.signals.uninterrupted()

    def on_progress(self, rows: int, fraction: float | None = None) -> None:
        self._fraction = fraction or self._fraction
        self.means.watch(self._status)
        if self._interval.advance(rows):
            self.save()

    def _status(self) -> Status:
        loss = self._running.running_loss()
        results = self.state.results
        return Status(self._running.activity, self._fraction, results.rows_read, results.loss if loss is None else loss)

    def save(self) -> None:
        if checkpoints := self.means.checkpoints:
            with self.uninterrupted():
                self.state.results.rows_seen = self.rows_seen
                if (partial := self._running.state()) is not None:
                    self.progress.partial = partial
                self.spooler.sync()
                checkpoints.save(self.state, self.progress)
                self.spooler.mark_saved()
        self._interval.restart()
