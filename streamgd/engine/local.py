"""Runs passes on this machine's threads. A worker of a cluster runs this too, on its own shards.

The first read takes its batches from the source, and copies them to the spool if there is one. Later passes read the
spool in its place. Batches are cut alike in both, so either gives the same bits.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from streamgd.batches.accumulator import Accumulator, Epoch, Verdict
from streamgd.core.arrays import Array
from streamgd.core.errors import CheckpointError, DataError
from streamgd.core.threads import map_ahead
from streamgd.engine.executor import Executor
from streamgd.engine.place import Counts
from streamgd.engine.reading import PreparedBatch, Shard, count_rows
from streamgd.engine.shuffle import permutation
from streamgd.engine.spool import Spans
from streamgd.engine.spooling import Spooler

_SLICE = 16_384  # rows of a shuffle window between chances to checkpoint


@dataclass
class LocalExecutor(Executor):
    """Prepares batches ahead on threads, and takes them in one by one on the calling thread."""

    spooler: Spooler | None = None
    shards: Sequence[Shard] = ()
    """On a worker, its share of the data. Otherwise the whole source is read."""
    _compiled: set[type] = field(default_factory=set, init=False)
    """The kinds of accumulator whose kernels are loaded."""

    def run(self, accumulator: Accumulator) -> None:
        if type(accumulator) not in self._compiled:
            self._compile(accumulator)
        if self._reads_spool() and self.place.shuffles and isinstance(accumulator, Epoch):
            self._run_shuffled(accumulator)
        else:
            self._run_in_order(accumulator)

    def _reads_spool(self) -> bool:
        """Return whether this pass takes its rows from the spool, and not from the source."""
        return bool(self.spooler and self.spooler.spool) and not self.place.first_read

    def _compile(self, accumulator: Accumulator) -> None:
        """Run the accumulator on no rows while signals still get through, since compiling its kernels takes seconds."""
        nothing = self.reader.encoder.no_rows()
        measured = np.arange(0) if isinstance(accumulator, Epoch) else accumulator.measure(nothing)
        accumulator.update(nothing, measured, self.reader.extent)
        self._compiled.add(type(accumulator))

    def _run_in_order(self, accumulator: Accumulator) -> None:
        """Run a pass whose batches come in the order of the data."""
        place = self.place
        batches = self._spooled_batches(accumulator) if self._reads_spool() else self._source_batches(accumulator)
        with closing(batches):
            for prepared in batches:
                if self._take(accumulator, prepared) is Verdict.STOP:
                    return
                rows, fraction = prepared.counts.rows_read, prepared.fraction
                del prepared  # it would be held while the next one is waited for
                self.supervisor.on_progress(rows, fraction)
        has_reread_source = place.cursor and not (place.first_read or self._reads_spool())
        if has_reread_source and place.rows and place.row != place.rows:
            raise DataError(f"{self.reader.source.name} changed while it was being read. Run again with --start-over.")

    def _take(self, accumulator: Accumulator, prepared: PreparedBatch) -> Verdict | None:
        """Add one batch to the accumulator and the spool, and move the place past it."""
        place, spooler = self.place, self.spooler
        with self.taking_rows(accumulator, prepared.counts):
            batch = self.reader.finish(prepared)
            if spooler and place.first_read:
                spooler.append(batch)
            measured = self._order(accumulator, batch.rows) if isinstance(accumulator, Epoch) else prepared.measured
            verdict = self.reader.update(accumulator, batch, measured, place.first_read)
            if spooler and verdict is Verdict.KEEP:
                place.needs_spool = True
                spooler.open()
                spooler.append(batch)
            place.cursor = list(prepared.end or ())
            place.batch += 1
            place.row += prepared.counts.rows_read
        return verdict

    def _order(self, epoch: Epoch, rows: int) -> Array:
        """Return the order in which an epoch learns the rows of a batch or a window."""
        return permutation(rows, self.reader.settings.seed, epoch.number) if epoch.shuffled else np.arange(rows)

    def _source_batches(self, accumulator: Accumulator) -> Generator[PreparedBatch, None, None]:
        """Return the batches of the source that this pass has yet to take."""
        place = self.place
        if place.batch and not place.cursor:  # the pass began in a spool that there is no room for now
            self._move_place_to_source()
        shards = self.shards or [(place.start, None)]
        return self.reader.read(shards, accumulator, place.first_read, idle=lambda: self.supervisor.on_progress(0))

    def _move_place_to_source(self) -> None:
        """Set the cursor after the blocks of the source whose batches this pass has taken from the spool."""
        place, reader = self.place, self.reader
        rows_read = spooled = 0
        for block in islice(reader.source.blocks(reader.columns), place.batch):
            prepared = reader.prepare(block, Accumulator(), first_read=False)
            rows_read += prepared.counts.rows_read
            spooled += prepared.batch.rows
            place.cursor = list(block.end)
        if spooled != place.row:  # the spool was cut by another version
            place.cursor = []
            raise CheckpointError("There is no room for the job's temporary data. Make room, or give --start-over.")
        place.row = rows_read

    def _spooled_batches(self, accumulator: Accumulator) -> Generator[PreparedBatch, None, None]:
        """Return the batches of the spool that this pass has yet to take, cut as they were in the first read."""
        edges = [0, *(self.place.spool or ())]
        return self._read_spool(accumulator, lambda n: [(edges[n], edges[n + 1])], len(edges) - 1)

    def _read_spool(
        self, accumulator: Accumulator, spans: Callable[[int], Spans], count: int
    ) -> Generator[PreparedBatch, None, None]:
        """Return those of `count` batches that are still to come, where batch n has the spool's rows in `spans(n)`."""
        assert self.spooler and self.spooler.spool
        spool, numbers = self.spooler.spool, range(self.place.batch, count)

        def prepare(number: int) -> PreparedBatch:
            batch = spool.read(spans(number))
            measured = self.reader.measure(accumulator, batch, first_read=False)
            return PreparedBatch(batch, measured, count_rows(batch), (number + 1) / count)

        # Small data may take thousands of passes, each of which is cheaper than starting a thread.
        if len(numbers) == 1 or self.reader.inline:
            return (prepare(number) for number in numbers)
        if isinstance(accumulator, Epoch):  # shuffle windows are large, so only one waits
            return map_ahead(prepare, numbers, 1, background=False, depth=1)
        return map_ahead(prepare, numbers, self.reader.threads(), background=False)

    def _run_shuffled(self, epoch: Epoch) -> None:
        """Run an epoch over the spool's shuffle windows, each in slices so that checkpoints can come in between."""
        assert self.spooler
        place, seed, windows = self.place, self.reader.settings.seed, self.spooler.windows()
        length = max(1, int(min(_SLICE, self.supervisor.checkpoint_rows)) // epoch.tile_rows) * epoch.tile_rows
        batches = self._read_spool(epoch, lambda n: windows.spans(seed, epoch.number, n), windows.count)
        with closing(batches):
            for prepared in batches:
                batch = prepared.batch.for_training()
                order = self._order(epoch, batch.rows)
                if windows.count == 1:
                    order = epoch.arrange(batch, order)
                for start in range(place.row, batch.rows, length):
                    rows = order[start : start + length]
                    with self.taking_rows(epoch, Counts(rows_read=len(rows))):
                        verdict = epoch.update(batch, rows, self.reader.extent)
                        place.row = start + len(rows)
                        if place.row == batch.rows:
                            place.batch, place.row = place.batch + 1, 0
                    if verdict is Verdict.STOP:
                        return
                    self.supervisor.on_progress(len(rows), (place.batch + place.row / batch.rows) / windows.count)
