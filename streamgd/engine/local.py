"""Passes on this machine. Batches are cut alike in the source and the spool, so either gives the same bits."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from streamgd.batches.accumulator import Accumulator, Epoch, Verdict
from streamgd.core.arrays import Array
from streamgd.core.errors import CheckpointError, DataError
from streamgd.core.threads import map_ahead
from streamgd.data import Block
from streamgd.engine.executor import Executor
from streamgd.engine.place import Counts
from streamgd.engine.reading import PreparedBatch, Shard, counted
from streamgd.engine.shuffle import permutation
from streamgd.engine.spooling import Spooler

_SLICE = 16_384  # rows of a shuffle window between chances to checkpoint


@dataclass
class LocalExecutor(Executor):
    spooler: Spooler | None = None
    shards: Sequence[Shard] = ()
    """On a worker, its share of the data."""
    _compiled: set[type] = field(default_factory=set, init=False)

    def run(self, accumulator: Accumulator) -> None:
        place, spool = self.place, self.spooler and self.spooler.spool
        if type(accumulator) not in self._compiled:
            self._compile(accumulator)
        if spool and not place.first_read and place.shuffles and isinstance(accumulator, Epoch):
            return self._in_windows(accumulator)
        with closing(self._parts(accumulator)) as parts:
            for part in parts:
                if self._take(accumulator, part) is Verdict.STOP:
                    return None
                rows, fraction = part.counts.rows_read, part.fraction
                del part  # it would be held while the next one is waited for
                self.supervisor.advanced(rows, fraction)
        if place.rows and not (place.first_read or spool) and place.cursor and place.row != place.rows:
            raise DataError(f"{self.reading.source.name} changed while it was being read. Run again with --start-over.")
        return None

    def _compile(self, accumulator: Accumulator) -> None:
        """Run its kernels on no rows while signals still get through, since compiling them takes seconds."""
        nothing = self.reading.encoder.no_rows()
        measured = np.arange(0) if isinstance(accumulator, Epoch) else accumulator.measure(nothing)
        accumulator.update(nothing, measured, self.reading.extent)
        self._compiled.add(type(accumulator))

    def _take(self, accumulator: Accumulator, part: PreparedBatch) -> Verdict | None:
        place, spooler = self.place, self.spooler
        with self.counting(accumulator, part.counts):
            batch = self.reading.admitted(part)
            if spooler and place.first_read:
                spooler.keep(batch)
            measured = self._order(accumulator, batch.rows) if isinstance(accumulator, Epoch) else part.measured
            verdict = self.reading.update(accumulator, batch, measured, place.first_read)
            if spooler and verdict is Verdict.KEEP:
                place.needs_spool = True
                spooler.open()
                spooler.keep(batch)
            place.cursor = list(part.end or ())
            place.batch += 1
            place.row += part.counts.rows_read
        return verdict

    def _order(self, epoch: Epoch, rows: int) -> Array:
        return permutation(rows, self.reading.settings.seed, epoch.number) if epoch.shuffled else np.arange(rows)

    def _parts(self, accumulator: Accumulator) -> Generator[PreparedBatch, None, None]:
        place, reading = self.place, self.reading
        if self.spooler and self.spooler.spool and not place.first_read:
            edges = [0, *(place.spool or ())]
            return self._from_spool(accumulator, lambda n: [(edges[n], edges[n + 1])], len(edges) - 1)
        if place.batch and not place.cursor:  # the pass began in a spool that there is no room for now
            self._find_place()
        first = place.first_read

        def make(block: Block) -> PreparedBatch:
            return reading.part(block, accumulator, first)

        shards = self.shards or [(place.start, None)]
        return reading.parts(shards, make, idle=lambda: self.supervisor.advanced(0))

    def _find_place(self) -> None:
        """Go past the batches of the source that this pass has taken from the spool."""
        place, reading = self.place, self.reading
        passed, spooled = Counts(), 0
        for block in islice(reading.source.blocks(reading.columns), place.batch):
            part = reading.part(block, Accumulator(), first=False)
            passed.add(part.counts)
            spooled += part.batch.rows
            place.cursor = list(block.end)
        if spooled != place.row:  # the spool was cut by another version
            place.cursor = []
            raise CheckpointError("There is no room for the job's temporary data. Make room, or give --start-over.")
        place.row = passed.rows_read

    def _from_spool(
        self, accumulator: Accumulator, spans: Callable[[int], list[tuple[int, int]]], count: int
    ) -> Generator[PreparedBatch, None, None]:
        assert self.spooler and self.spooler.spool
        spool, numbers = self.spooler.spool, range(self.place.batch, count)

        def make(number: int) -> PreparedBatch:
            batch = spool.read(spans(number))
            return PreparedBatch(
                batch, self.reading.measure(accumulator, batch, False), counted(batch), (number + 1) / count
            )

        if (
            len(numbers) == 1 or self.reading.inline
        ):  # small data may take thousands of passes, each cheaper than a thread
            return (make(number) for number in numbers)
        if isinstance(accumulator, Epoch):  # shuffle windows are large, so only one waits
            return map_ahead(make, numbers, 1, background=False, depth=1)
        return map_ahead(make, numbers, self.reading.threads(), background=False)

    def _in_windows(self, epoch: Epoch) -> None:
        assert self.spooler
        place, seed = self.place, self.reading.settings.seed
        windows, length = self.spooler.windows(), int(min(_SLICE, self.supervisor.checkpoint_rows))
        with closing(self._from_spool(epoch, lambda n: windows.spans(seed, epoch.number, n), windows.count)) as parts:
            for part in parts:
                batch, order = part.batch.for_training(), self._order(epoch, part.batch.rows)
                if windows.count == 1:
                    order = epoch.arrange(batch, order)
                for start in range(place.row, batch.rows, length):
                    rows = order[start : start + length]
                    with self.counting(epoch, Counts(rows_read=len(rows))):
                        verdict = epoch.update(batch, rows, self.reading.extent)
                        place.row = (start + len(rows)) % batch.rows
                        place.batch += not place.row
                    if verdict is Verdict.STOP:
                        return
                    self.supervisor.advanced(len(rows), (place.batch + place.row / batch.rows) / windows.count)
