"""Decoding a Parquet row group on the threads that use its rows.

A column of a row group can only be decoded from its start. So `parquet.py` shares the columns among a few streams, and
threads follow each other through these. Arrow's own threads would all have to meet again after every batch.
"""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import pairwise

import pyarrow as pa

from streamgd.values import arrow

Batches = Generator[pa.RecordBatch, None, None]


def recut(batches: Batches, cuts: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """Yield the rows from each cut to the next, as one batch. The input is closed before the last is yielded."""
    held, row = list[pa.RecordBatch](), 0
    with closing(batches):
        for start, stop in pairwise(cuts):
            while row < stop:
                if (batch := next(batches, None)) is None:
                    raise OSError("a row group holds fewer rows than it declares")
                row += len(batch)
                if row > start:
                    held.append(batch)
            rows = held[0] if len(held) == 1 else arrow.as_batch(pa.Table.from_batches(held))
            first = len(rows) - (row - start)
            held = [rows[first + stop - start :]] if row > stop else []
            if stop == cuts[-1]:
                batches.close()
            yield rows[first : first + stop - start] if len(rows) > stop - start else rows


class ColumnStream:
    """Batches of some columns, which can only be decoded in order. Any thread may take each once, in any order."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = batches
        self._decoded: list[pa.RecordBatch | None] = []
        """The batches so far, with None in place of those that have been taken."""
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    @property
    def busy(self) -> bool:
        """Whether a thread is taking a batch now."""
        return self._lock.locked()

    def take(self, number: int) -> pa.RecordBatch:
        """Return the batch with this number, after decoding all up to it. After a failure, all later ones raise it."""
        with self._lock:
            while len(self._decoded) <= number:
                if self._failure:
                    raise self._failure
                try:
                    self._decoded.append(next(self._batches))
                except Exception as error:
                    self._failure = error
            batch, self._decoded[number] = self._decoded[number], None
            return batch


def take_from_all(streams: Sequence[ColumnStream], number: int, names: list[str]) -> pa.RecordBatch:
    """Take the batch with this number from every stream, and return their columns in the order of `names`.

    The streams that no other thread is in go first.
    """
    left, batches = list(streams), {}
    while left:
        stream = min(left, key=lambda stream: stream.busy)
        left.remove(stream)
        batches[stream] = stream.take(number)
    batch = side_by_side([batches[stream] for stream in streams])
    return batch if batch.schema.names == names else batch.select(names)


def side_by_side(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the columns of batches with the same rows as one batch."""
    if len(batches) == 1:
        return batches[0]
    columns = [column for batch in batches for column in batch.columns]
    return arrow.batch(columns, [name for batch in batches for name in batch.schema.names], len(batches[0]))
