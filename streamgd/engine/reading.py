"""From the blocks of a source to batches. All that changes nothing happens ahead, on threads."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.accumulator import Accumulator, Epoch, Extent, Verdict
from streamgd.batches.batch import HELD_OUT, Batch
from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column, Sample
from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data import Block, Cursor, Source, conform
from streamgd.data.sampling import DECODED_BYTES
from streamgd.data.sizes import even_size, rows_decoded_in
from streamgd.engine.folds import folds_of
from streamgd.engine.place import Counts
from streamgd.features.encoder import Encoder, PendingBatch
from streamgd.options.settings import Settings

Shard = tuple[Cursor, Cursor | None]
WHOLE: Shard = (Cursor(), None)
_MOST_THREADS_FOR_CURVES = 4  # their batches are large, and more threads would only make more of them wait
MOST_CELLS = 1 << 19
"""Rows times classes, of what is measured at once."""


@contextmanager
def locating_rows(place: Callable[[int], str]) -> Iterator[None]:
    """Say where in the data a faulty row is."""
    try:
        yield
    except RowError as error:
        raise DataError(f"{place(error.row)}: {error.message}") from None


def even_slices(rows: int, most: int) -> list[slice]:
    """At least one."""
    size = even_size(rows, max(1, most))
    return [slice(start, start + size) for start in range(0, max(1, rows), size)]


def seen_by(accumulator: Accumulator, batch: Batch) -> Batch:
    return batch if accumulator.sees_held_out else batch.for_training()


class PreparedBatch(NamedTuple):
    batch: Batch
    measured: Any
    """None if the batch is to be measured in slices, as it is taken in."""
    counts: Counts
    fraction: float | None
    end: Cursor | None = None
    pending: tuple[PendingBatch, Callable[[int], str]] | None = None
    """In the first read: what is still to be admitted, and where each of its rows is."""


@dataclass
class BatchReader:
    """All that a worker needs in order to read as the driver would."""

    source: Source
    encoder: Encoder
    settings: Settings
    inline: bool = False
    """Use no threads, as a worker's neighbours have the other cores."""

    @property
    def extent(self) -> Extent:
        return Extent(self.encoder.vocabulary.size, len(self.encoder.target.labels))

    @property
    def columns(self) -> list[Column]:
        return self.encoder.reads(True, self.source.names)

    def threads(self) -> int:
        threads = self.settings.threads or allowed_cores()
        return min(threads, _MOST_THREADS_FOR_CURVES) if self.encoder.smooths else threads

    def parts(
        self, shards: Sequence[Shard], make: Callable[[Block], PreparedBatch], idle: Callable[[], Any]
    ) -> Generator[PreparedBatch, None, None]:
        blocks = (block for shard in shards for block in self.source.blocks(self.columns, *shard))
        if self.inline:
            yield from map(make, blocks)
            return
        yield from map_ahead(make, blocks, self.threads(), not self.source.in_python, idle)

    def part(self, block: Block, accumulator: Accumulator, first: bool) -> PreparedBatch:
        encoder, settings = self.encoder, self.settings
        table, bad, _ = block.decode()
        if accumulator.measure_columns and bad is None and not settings.holdout:
            columns = encoder.plain_columns(table)
            if columns and columns.rows and (measured := accumulator.measure_columns(columns)):
                counts = Counts(rows=table.num_rows, rows_read=table.num_rows)
                return PreparedBatch(encoder.no_rows(), measured, counts, block.fraction, block.end)
        with locating_rows(block.place):
            draft = encoder.prepare(table, bad, settings.on_bad_rows == "skip")
            if settings.holdout or settings.tuned:
                draft = draft._replace(fold=folds_of(draft, block, settings))
            if first:
                batch = Batch(
                    draft.values,
                    np.zeros((len(draft.values), 0), np.int32),
                    encoder.flags,
                    fold=draft.fold,
                    group=draft.group,
                )
            else:
                batch = encoder.finish(draft, insert=False)
        counts = replace(counted(batch), rows_read=table.num_rows, skipped=dict(draft.skipped))
        measured = self.measure(accumulator, batch, first)
        return PreparedBatch(
            batch, measured, counts, block.fraction, block.end, (draft, block.place) if first else None
        )

    def slices(self, accumulator: Accumulator, batch: Batch, first: bool) -> list[slice]:
        """Many classes make each row that much more work, and memory. The first read does no such work."""
        if first or isinstance(accumulator, Epoch):
            return [slice(None)]
        return even_slices(batch.rows, MOST_CELLS // max(1, self.extent.labels))

    def measure(self, accumulator: Accumulator, batch: Batch, first: bool) -> Any:
        whole = len(self.slices(accumulator, batch, first)) == 1
        return accumulator.measure(seen_by(accumulator, batch)) if whole else None

    def update(self, accumulator: Accumulator, batch: Batch, measured: Any, first: bool) -> Verdict | None:
        batch, slices = seen_by(accumulator, batch), self.slices(accumulator, batch, first)
        if len(slices) == 1:
            return accumulator.update(batch, measured, self.extent)

        def measure(rows: slice) -> tuple[Batch, Any]:
            return (some := batch.take(rows)), accumulator.measure(some)

        results = map(measure, slices) if self.inline else map_ahead(measure, slices, self.threads(), background=False)
        verdicts = [accumulator.update(*result, self.extent) for result in results]
        return next(filter(None, verdicts), None)

    def admitted(self, part: PreparedBatch) -> Batch:
        if part.pending is None:
            return part.batch
        with locating_rows(part.pending[1]):
            return self.encoder.finish(part.pending[0], insert=True)

    def sample(self) -> Sample:
        """Of the encoder's columns, in its kinds."""
        columns = self.columns
        sample = self.source.sample([c.name for c in columns], [c.name for c in columns if c.kind == "text"])
        if sample.columns == columns:
            return sample
        most = rows_decoded_in(DECODED_BYTES, columns)
        if sum(map(len, sample.runs)) > most:  # a column without a value in the sample may stand for long vectors
            runs = [run[: -(-most // len(sample.runs))] for run in sample.runs]
            sample = replace(sample, runs=runs, complete=False)
        try:
            return replace(sample, runs=[_conformed(run, sample.columns, columns) for run in sample.runs])
        except DataError:  # the pass over the data can say where
            return replace(sample, runs=[])


def counted(batch: Batch) -> Counts:
    held = int(np.count_nonzero(batch.fold == HELD_OUT))
    return Counts(rows=batch.rows - held, rows_read=batch.rows, held_out=held)


def _conformed(run: pa.RecordBatch, found: list[Column], wanted: list[Column]) -> pa.RecordBatch:
    others = [column for column, own in zip(wanted, found, strict=True) if column != own]
    changed = conform(run, others)[1]
    arrays = [(changed if column in others else run).column(column.name) for column in wanted]
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in wanted])


def encode_sample(encoder: Encoder, sample: Sample, insert: bool = True) -> Batch:
    """The sample as one batch. A faulty row is left to the pass over the data, which can say where it is."""
    batches = [encoder.no_rows()]
    for run in sample.runs:
        with suppress(RowError):
            batches.append(encoder.finish(encoder.prepare(run, skip=True), insert))
    return Batch.join(batches)
