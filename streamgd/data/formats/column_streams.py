"""Decoding on the threads that use the rows.

A column of a row group can only be decoded from its start. So the columns are shared among a few streams, and threads
follow each other through these. Arrow's own threads would all have to meet again after every batch.
"""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import pairwise

import pyarrow as pa

from streamgd.values import arrow

Batches = Generator[pa.RecordBatch, None, None]


def recut(batches: Batches, cuts: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """The rows from each cut to the next. The batches are closed before the last of these is handed over."""
    held, row = list[pa.RecordBatch](), 0
    with closing(batches):
        for start, stop in pairwise(cuts):
            while row < stop:
                if (batch := next(batches, None)) is None:
                    raise OSError("a row group holds fewer rows than it declares")
                row += len(batch)
                held += [batch] * (row > start)
            rows = held[0] if len(held) == 1 else arrow.as_batch(pa.Table.from_batches(held))
            first = len(rows) - (row - start)
            held = [rows[first + stop - start :]] if row > stop else []
            if stop == cuts[-1]:
                batches.close()
            yield rows[first : first + stop - start] if len(rows) > stop - start else rows


class ColumnStream:
    """Batches that can only be made in order. Each may be taken once, by any thread, in any order."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._made: list[pa.RecordBatch | None] = []
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def take(self, number: int) -> pa.RecordBatch:
        with self._lock:
            while len(self._made) <= number:
                if self._failure:
                    raise self._failure
                try:
                    self._made.append(next(self._batches))
                except Exception as error:
                    self._failure = error
            batch, self._made[number] = self._made[number], None
            return batch


def take_from_all(streams: Sequence[ColumnStream], number: int, names: list[str]) -> pa.RecordBatch:
    """Return these columns of that batch of the streams. Those that no other thread is in go first."""
    left, batches = list(streams), {}
    while left:
        strand = min(left, key=lambda strand: strand.busy)
        left.remove(strand)
        batches[strand] = strand.take(number)
    batch = side_by_side([batches[strand] for strand in streams])
    return batch if batch.schema.names == names else batch.select(names)


def side_by_side(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = [column for batch in batches for column in batch.columns]
    return arrow.batch(columns, [name for batch in batches for name in batch.schema.names], len(batches[0]))
