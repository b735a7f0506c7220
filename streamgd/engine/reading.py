"""Turns the blocks of a source into batches, and hands those to an accumulator. Both executors read through this.

Each batch takes two steps. `BatchReader.prepare` decodes, encodes and measures it, and changes nothing, so it runs
ahead on threads. `finish` and `update` change the encoder and the accumulator, and run in the order of the data.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.accumulator import Accumulator, Epoch, Extent, Verdict
from streamgd.batches.batch import HELD_OUT, Batch
from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column
from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data import Block, Cursor, Source
from streamgd.data.sizes import even_size
from streamgd.engine.folds import assign_folds
from streamgd.engine.place import Counts
from streamgd.features.encoder import Encoder, PendingBatch
from streamgd.options.settings import Settings

Shard = tuple[Cursor, Cursor | None]
"""The start and the end of a stretch of the source. None stands for the source's end."""
WHOLE: Shard = (Cursor(), None)
_MOST_THREADS_FOR_CURVES = 4  # their batches are large, and more threads would only make more of them wait
MOST_CELLS = 1 << 19
"""The most rows times classes that are measured at once, which bounds the memory of their margins."""


class PreparedBatch(NamedTuple):
    """A batch, with all that was worked out for it ahead of its turn."""

    batch: Batch
    measured: Any
    """What the accumulator's `measure` returned, or None if the batch is to be measured in slices later."""
    counts: Counts
    fraction: float | None
    """How much of the pass is done after this batch, if that is known."""
    end: Cursor | None = None
    """Where its block ends in the source, or None if it comes from the spool."""
    pending: tuple[PendingBatch, Callable[[int], str]] | None = None
    """In the first read: the rows whose levels have yet to get indices, and a function that says where a row is."""


@dataclass
class BatchReader:
    """Makes batches of a source. It is pickled for workers, so that they read as the driver would."""

    source: Source
    encoder: Encoder
    settings: Settings
    inline: bool = False
    """Whether to use no threads, as on a worker, where other tasks have the other cores."""

    @property
    def extent(self) -> Extent:
        return Extent(self.encoder.vocabulary.size, len(self.encoder.target.labels))

    @property
    def columns(self) -> list[Column]:
        """The columns to read from the source, with the target."""
        return self.encoder.reads(self.source.names, target=True)

    def threads(self) -> int:
        """Return the number of threads to work on."""
        threads = self.settings.threads or allowed_cores()
        return min(threads, _MOST_THREADS_FOR_CURVES) if self.encoder.smooths else threads

    def read(
        self,
        shards: Sequence[Shard],
        accumulator: Accumulator,
        first_read: bool,
        idle: Callable[[], Any] = lambda: None,
    ) -> Generator[PreparedBatch, None, None]:
        """Yield a prepared batch for each block of the shards. `idle` is called now and then while none arrives."""

        def prepare(block: Block) -> PreparedBatch:
            return self.prepare(block, accumulator, first_read)

        blocks = (block for shard in shards for block in self.source.blocks(self.columns, *shard))
        if self.inline:
            yield from map(prepare, blocks)
        else:
            yield from map_ahead(prepare, blocks, self.threads(), background=not self.source.in_python, idle=idle)

    def prepare(self, block: Block, accumulator: Accumulator, first_read: bool) -> PreparedBatch:
        """Decode, encode and measure a block. In the first read, its levels get their indices only in `finish`."""
        encoder, settings = self.encoder, self.settings
        table, bad, _ = block.decode()
        if accumulator.measure_columns and bad is None and not settings.holdout:
            columns = encoder.plain_columns(table)
            if columns and columns.rows and (measured := accumulator.measure_columns(columns)):
                counts = Counts(rows=table.num_rows, rows_read=table.num_rows)
                return PreparedBatch(encoder.no_rows(), measured, counts, block.fraction, block.end)
        with locating_rows(block.place):
            pending = encoder.prepare(table, bad, settings.on_bad_rows == "skip")
            if settings.holdout or settings.tuned:
                pending = pending._replace(fold=assign_folds(pending, block, settings))
            if first_read:
                no_levels = np.zeros((len(pending.values), 0), np.int32)
                batch = Batch(pending.values, no_levels, encoder.flags, fold=pending.fold, group=pending.group)
            else:
                batch = encoder.finish(pending, insert=False)
        counts = replace(count_rows(batch), rows_read=table.num_rows, skipped=dict(pending.skipped))
        if first_read and len(pending.incomplete):
            filled = encoder.filled_rows(pending)
            counts.filled = int(np.count_nonzero(filled) - np.count_nonzero(filled[batch.held_out]))
        measured = self.measure(accumulator, batch, first_read)
        unfinished = (pending, block.place) if first_read else None
        return PreparedBatch(batch, measured, counts, block.fraction, block.end, unfinished)

    def finish(self, prepared: PreparedBatch) -> Batch:
        """Return the whole batch. In the first read, this inserts its new levels and labels into the encoder."""
        if prepared.pending is None:
            return prepared.batch
        pending, locate = prepared.pending
        with locating_rows(locate):
            return self.encoder.finish(pending, insert=True)

    def measure(self, accumulator: Accumulator, batch: Batch, first_read: bool) -> Any:
        """Return what the accumulator measures of a batch, or None if `update` is to measure it in slices."""
        if len(self._slices(accumulator, batch, first_read)) > 1:
            return None
        return accumulator.measure(_as_seen_by(accumulator, batch))

    def update(self, accumulator: Accumulator, batch: Batch, measured: Any, first_read: bool) -> Verdict | None:
        """Add a batch to the accumulator, slice by slice if it is too large, and return the first verdict."""
        slices = self._slices(accumulator, batch, first_read)
        batch = _as_seen_by(accumulator, batch)
        if len(slices) == 1:
            return accumulator.update(batch, measured, self.extent)

        def measure(rows: slice) -> tuple[Batch, Any]:
            some = batch.take(rows)
            return some, accumulator.measure(some)

        results = map(measure, slices) if self.inline else map_ahead(measure, slices, self.threads(), background=False)
        verdicts = [accumulator.update(*result, self.extent) for result in results]
        return next(filter(None, verdicts), None)

    def _slices(self, accumulator: Accumulator, batch: Batch, first_read: bool) -> list[slice]:
        """Return the slices in which to measure a batch, since many classes make each row take that much more memory.

        The first read and an epoch do no work for all rows and classes at once, and take a batch whole.
        """
        if first_read or isinstance(accumulator, Epoch):
            return [slice(None)]
        return even_slices(batch.rows, MOST_CELLS // max(1, self.extent.labels))


@contextmanager
def locating_rows(locate: Callable[[int], str]) -> Iterator[None]:
    """Turn a RowError into a DataError that says where the row is. `locate` gives those words for a row's number."""
    try:
        yield
    except RowError as error:
        raise DataError(f"{locate(error.row)}: {error.message}") from None


def even_slices(rows: int, most: int) -> list[slice]:
    """Return slices of about equal length, at most `most`, that cover so many rows. There is always at least one."""
    size = even_size(rows, max(1, most))
    return [slice(start, start + size) for start in range(0, max(1, rows), size)]


def count_rows(batch: Batch) -> Counts:
    """Return how many rows of a batch are for learning, and how many are held out."""
    held = int(np.count_nonzero(batch.fold == HELD_OUT))
    return Counts(rows=batch.rows - held, rows_read=batch.rows, held_out=held)


def _as_seen_by(accumulator: Accumulator, batch: Batch) -> Batch:
    """Return the batch with weight 0 for its held-out rows, unless the accumulator asks to see them."""
    return batch if accumulator.sees_held_out else batch.for_training()
