"""Batches for one pass, from the source or the spool, each with the cursor that follows it."""

from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import HELD_OUT, Batch
from streamgd.data import Block, Cursor, Source
from streamgd.features.encoder import Draft, Encoder
from streamgd.model.scoring import placed
from streamgd.settings import Settings
from streamgd.threads import ahead, allowed_cores, arrow_threads
from streamgd.training.shuffle import held_out
from streamgd.training.spool import Spool


class Work(NamedTuple):
    """What any thread can do for a batch."""

    prepare: Callable[[Batch, int], Any] = lambda batch, number: None
    """In the first read the batch has no slots yet."""
    short_cut: Callable[[list[Array]], Any] | None = None
    """The same from bare columns, which spares making the batch. It may decline with None."""
    busy_consumer: bool = False
    """The thread that takes the batches has most of the work, so it is left a core."""
    scores: bool = False
    """It needs the held-out rows too."""

    def seen(self, batch: Batch) -> Batch:
        return batch if self.scores else batch.training()


class Counts(NamedTuple):
    learned: int
    held_out: int
    skipped: dict[str, int]


class Part(NamedTuple):
    batch: Batch
    prepared: Any
    rows_read: int
    fraction: float | None
    end: Cursor | None = None
    counts: Counts | None = None
    """Only in the first read."""
    pending: tuple[Draft, Callable[[int], str]] | None = None
    """What is still to be admitted, and where each of its rows is."""


def part_of(block: Block, number: int, encoder: Encoder, settings: Settings, work: Work, first: bool) -> Part:
    table, bad, _ = block.decode()
    place = (table.num_rows, block.fraction, block.end)
    columns = encoder.bare_columns(table) if work.short_cut and bad is None and not settings.holdout else None
    if work.short_cut and columns and (prepared := work.short_cut(columns)):
        return Part(encoder.no_rows(), prepared, *place, Counts(table.num_rows, 0, {}))
    with placed(block.place):
        draft, held = encoder.draft(table, bad, settings.on_bad_rows == "skip"), np.zeros(0, bool)
        if settings.holdout:
            held = held_out(table.num_rows, settings.holdout, settings.seed, block.start.file, block.start.block)
            held = held if draft.used is None else held[draft.used]
            draft = draft._replace(fold=held * np.int8(HELD_OUT))
        if not first:
            batch = encoder.finish(draft, admit=False)
            return Part(batch, work.prepare(work.seen(batch), number), *place)
    batch = Batch(draft.values, np.zeros((len(draft.values), 0), np.int32), encoder.gaps, fold=draft.fold)
    counts = Counts(batch.rows - int(held.sum()), int(held.sum()), draft.skipped)
    return Part(batch, work.prepare(work.seen(batch), number), *place, counts, (draft, block.place))


def admitted(part: Part, encoder: Encoder) -> Batch:
    if part.pending is None:
        return part.batch
    with placed(part.pending[1]):
        return encoder.finish(part.pending[0], admit=True)


class Feed:
    def __init__(self, source: Source, encoder: Encoder, settings: Settings, idle: Callable[[], Any]) -> None:
        self.source, self.encoder, self.settings, self.idle = source, encoder, settings, idle

    def _threads(self, work: Work) -> int:
        return max(1, (self.settings.threads or allowed_cores()) - work.busy_consumer)

    def from_source(self, start: Cursor, number: int, work: Work, first: bool) -> Generator[Part, None, None]:
        def make(item: tuple[int, Block]) -> Part:
            return part_of(item[1], item[0], self.encoder, self.settings, work, first)

        blocks = enumerate(self.source.blocks(self.encoder.reads(True, self.source.names), start), number)
        with nullcontext() if self.source.in_python else arrow_threads(self._threads(work)):
            yield from ahead(make, blocks, self._threads(work), not self.source.in_python, self.idle)

    def from_spool(
        self, spool: Spool, spans: Callable[[int], list[tuple[int, int]]], numbers: range, work: Work
    ) -> Generator[Part, None, None]:
        def make(number: int) -> Part:
            batch = spool.read(spans(number))
            return Part(batch := work.seen(batch), work.prepare(batch, number), batch.rows, (number + 1) / numbers.stop)

        if len(numbers) == 1:  # small data may take thousands of passes, and threads would cost more than each
            return (make(number) for number in numbers)
        if work.busy_consumer:  # shuffle windows are large, so only one waits
            return ahead(make, numbers, 1, background=False, depth=1)
        return ahead(make, numbers, self._threads(work), background=False)
