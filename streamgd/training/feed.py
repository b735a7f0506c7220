"""Batches for one pass, from the source or the spool, each with the cursor that follows it."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from streamgd.batch import WEIGHT, Batch
from streamgd.data import Block, Cursor, Source
from streamgd.features.encoder import Draft, Encoder
from streamgd.model.scoring import placed
from streamgd.settings import Settings
from streamgd.threads import ahead, allowed_cores
from streamgd.training.shuffle import held_out
from streamgd.training.spool import Spool

Prepare = Callable[[Batch, int], Any]
"""Work on a batch and its number that any thread can do. In the first read the batch has no slots yet."""


class Part(NamedTuple):
    batch: Batch
    prepared: Any
    rows_read: int
    fraction: float | None
    block: Block | None = None
    draft: Draft | None = None
    """In the first read, what is still to be admitted."""


def part_of(block: Block, number: int, encoder: Encoder, settings: Settings, prepare: Prepare, first: bool) -> Part:
    table, bad, _ = block.decode()
    with placed(block):
        draft = encoder.draft(table, bad, settings.on_bad_rows == "skip")
        if settings.holdout:
            held = held_out(table.num_rows, settings.holdout, settings.seed, block.start.file, block.start.block)
            draft.values[held if draft.used is None else held[draft.used], WEIGHT] *= -1
        no_slots = np.zeros((len(draft.values), 0), np.int32)
        batch = Batch(draft.values, no_slots, encoder.gaps) if first else encoder.finish(draft, admit=False)
    return Part(batch, prepare(batch, number), table.num_rows, block.fraction, block, draft if first else None)


def admitted(part: Part, encoder: Encoder) -> Batch:
    if part.draft is None or part.block is None:
        return part.batch
    with placed(part.block):
        return encoder.finish(part.draft, admit=True)


class Feed:
    def __init__(self, source: Source, encoder: Encoder, settings: Settings, idle: Callable[[], Any]) -> None:
        self.source, self.encoder, self.settings, self.idle = source, encoder, settings, idle
        self.threads = settings.threads or allowed_cores()

    def from_source(self, start: Cursor, number: int, prepare: Prepare, first: bool) -> Generator[Part, None, None]:
        def work(item: tuple[int, Block]) -> Part:
            return part_of(item[1], item[0], self.encoder, self.settings, prepare, first)

        blocks = enumerate(self.source.blocks(self.encoder.reads(target=True), start), number)
        return ahead(work, blocks, self.threads, not self.source.in_python, self.idle)

    def from_spool(
        self, spool: Spool, spans: Callable[[int], list[tuple[int, int]]], numbers: range, prepare: Prepare
    ) -> Generator[Part, None, None]:
        def work(number: int) -> Part:
            batch = spool.read(spans(number))
            return Part(batch, prepare(batch, number), batch.rows, (number + 1) / numbers.stop)

        if len(numbers) == 1:  # small data may take thousands of passes, and threads would cost more than each
            return (work(number) for number in numbers)
        return ahead(work, numbers, self.threads, background=False)
