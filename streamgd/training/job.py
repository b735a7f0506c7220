"""A running job: it moves batches to a solver, keeps its place, and saves when it is time."""

import tempfile
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from streamgd.batch import Batch
from streamgd.data import Cursor, Source
from streamgd.errors import CheckpointError, DataError
from streamgd.interval import Interval
from streamgd.messages import log as log
from streamgd.settings import Settings
from streamgd.training.checkpoints import Checkpoints
from streamgd.training.feed import Counts, Feed, Part, Work, admitted
from streamgd.training.plan import Plan, encoded, sample_for
from streamgd.training.progress import Status
from streamgd.training.signals import Signals
from streamgd.training.spool import NoRoom, Spool, check_room, exists, row_sizes

Absorb = Callable[[Batch, Any], bool | None]
"""Takes in a batch and what was prepared for it. True ends the pass."""
Watch = Callable[[Callable[[], Status]], None]
"""Called after each batch with a way to get the status, which may take work."""


class Job:
    def __init__(
        self,
        plan: Plan,
        source: Source,
        given: Settings,
        checkpoints: Checkpoints | None,
        signals: Signals,
        watch: Watch,
    ) -> None:
        self.fit, self.progress, self.source, self.given = plan.fit, plan.progress, source, given
        self.settings = plan.fit.settings
        """What is learned, a warm start's own options included. `given` says how the job runs."""
        self.checkpoints, self.signals, self.watch = checkpoints, signals, watch
        self.interval = Interval(given.checkpoint_every)
        self.feed = Feed(source, self.fit.encoder, given, idle=lambda: self.advanced(0))
        self.activity = ""
        self.fraction: float | None = None
        self._saved_spool = self.progress.spool_path
        self.running_loss: Callable[[], float | None] = lambda: self.fit.tally.loss
        self.spool: Spool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if self.spool:  # it stays only for a checkpoint that needs it
            self.spool.close() if str(self.spool.path) == self._saved_spool else self.spool.remove()

    def sample(self) -> Batch | None:
        """Rows from across the data, if they can be had without reading it all."""
        if not self.source.repeatable:
            return None
        sample = sample_for(self.fit.encoder, self.source)
        return encoded(self.fit.encoder, sample) if sample.spread and not sample.complete else None

    def warm_up(self, work: Callable[[Batch], Any]) -> None:
        """Run kernels on no rows while signals still get through, since compiling them takes seconds."""
        if self.progress.batch == 0 and self.fit.tally.epochs == 0:
            work(self.fit.encoder.no_rows())

    @property
    def folder(self) -> Path:
        model = self.given.model
        return self.given.temp_dir or (model.absolute().parent if model else Path(tempfile.gettempdir()))

    def open_spool(self, rows: int = 0) -> None:
        """Start a spool for about this many more rows, or take up the one that the progress names."""
        progress, encoder = self.progress, self.fit.encoder
        old = Path(progress.spool_path) if progress.spool_path else None
        found = old if old and exists(old) else None
        own = found if found and self.checkpoints and self.checkpoints.owns(found) else None
        path = own or (self.checkpoints.new_spool(self.folder) if self.checkpoints else None)
        held = progress.spool[-1] if progress.spool else 0
        try:
            needed = (rows + held * (own is None)) * sum(row_sizes(encoder))
            check_room(own.parent if own else self.folder, needed if progress.needs_spool else 2 * needed)
            self.spool = Spool(encoder, own.parent if own else self.folder, path)
            if found and not own:
                self.spool.copy_from(found)
            if not self.spool.holds(held):
                self._refill(self.spool, progress.spool or [])
        except NoRoom:
            self._do_without_spool()
            return
        with self.signals.held():
            progress.spool, progress.spool_path = progress.spool or [], str(path) if path else None

    def _refill(self, spool: Spool, ends: list[int]) -> None:
        if not self.source.resumable or self.progress.adopted:
            raise CheckpointError(f"The job's temporary data has gone from {spool.folder}. Give --start-over.")
        log.info("The job's temporary data has gone, so it is made again.")
        with closing(self.feed.from_source(Cursor(), 0, Work(), first=False)) as parts:
            for start, part in zip([0, *ends][:-1], parts, strict=False):
                spool.write(start, part.batch)

    def _do_without_spool(self) -> None:
        """Called while NoRoom is being handled. A spool that only saves time is not worth failing for."""
        if self.progress.needs_spool:
            raise
        with self.signals.held():
            if self.spool:
                self.spool.remove()
            self.spool = self.progress.spool = self.progress.spool_path = None
            if not self.progress.first_read and self.progress.batch:
                self.progress.cursor = []

    def sweep(self, activity: str, work: Work, absorb: Absorb) -> None:
        """The rest of a pass. Batches are cut alike in the source and the spool, so either gives the same bits."""
        progress, self.activity = self.progress, activity
        with closing(self._parts(work)) as parts:
            for part in parts:
                with self.signals.held():
                    batch = admitted(part, self.fit.encoder)
                    if part.counts:
                        self.keep(batch)
                    stop = absorb(work.seen(batch), part.prepared)
                    if part.counts:
                        self.count(part.rows_read, part.counts)
                    progress.cursor = list(part.end or ())
                    progress.batch, progress.row = progress.batch + 1, progress.row + part.rows_read
                    self.fit.tally.rows_read += part.rows_read
                self.fraction, rows = part.fraction, part.rows_read
                del part, batch
                if stop:
                    return
                self.advanced(rows)
        if not (progress.first_read or self.spool) and progress.cursor and progress.row != progress.rows:
            raise DataError(f"{self.source.name} changed while it was being read. Run again with --start-over.")

    def _parts(self, work: Work) -> Generator[Part, None, None]:
        progress = self.progress
        if self.spool and not progress.first_read:
            edges = [0, *(progress.spool or ())]
            numbers = range(progress.batch, len(edges) - 1)
            return self.feed.from_spool(self.spool, lambda n: [(edges[n], edges[n + 1])], numbers, work)
        if progress.batch and not progress.cursor:  # the pass began in a spool that there is no room for now
            blocks = self.source.blocks(self.fit.encoder.reads(True, self.source.names))
            passed = [
                (block.end, len(block.decode().table)) for _, block in zip(range(progress.batch), blocks, strict=False)
            ]
            progress.cursor, progress.row = list(passed[-1][0]), sum(rows for _, rows in passed)
        return self.feed.from_source(progress.start, progress.batch, work, progress.first_read)

    def keep(self, batch: Batch) -> None:
        if self.spool and (ends := self.progress.spool) is not None:
            try:
                self.spool.write(ends[-1] if ends else 0, batch)
                ends.append((ends[-1] if ends else 0) + batch.rows)
            except NoRoom:
                self._do_without_spool()

    def count(self, read: int, counts: Counts) -> None:
        tally, (learned, held_out, skipped) = self.fit.tally, counts
        tally.rows, tally.held_out = tally.rows + learned, tally.held_out + held_out
        tally.skipped = dict(Counter(tally.skipped) + Counter(skipped))
        self.progress.rows, self.progress.learned = self.progress.rows + read, self.progress.learned + learned

    def advanced(self, rows: int) -> None:
        self.watch(lambda: Status(self.activity, self.fraction, self.fit.tally.rows_read, self.running_loss()))
        if self.interval.due(rows):
            self.save()

    def save(self) -> None:
        if self.checkpoints:
            with self.signals.held():
                if self.spool:
                    self.spool.sync()
                self.checkpoints.save(self.fit, self.progress)
                self._saved_spool = self.progress.spool_path
        self.interval.restart()
