"""A block: one or more neighbouring chunks that are decoded together.

`Source.blocks` yields them in order, and the engine decodes them on its threads. A block also tells where each of its
rows came from, for messages and for folds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from streamgd.core.errors import DataError, RowError
from streamgd.data.chunk import Chunk, Cursor, Origin
from streamgd.data.decoder import Decoded, Decoder
from streamgd.data.gathering import concatenate_alike
from streamgd.values import arrow

_MAX_LATE_COLUMNS = 1000  # a note names only a few, and rows may bring new keys without end


@dataclass
class Block:
    """Chunks and their decoder. `decode` may run on any thread, in any order, also after the source is closed."""

    chunks: Sequence[Chunk]
    decoder: Decoder
    fraction: float | None = None
    """The share of the whole data that has been read after this block."""
    by_block: bool = False
    """Whether `origins` numbers the rows within each chunk in all formats, as checkpoints of format 2 need."""
    late_columns: set[str] = field(default_factory=set)
    """The source's set, to which `decode` adds the columns that rows have though their reader does not list them."""

    @property
    def start(self) -> Cursor:
        return self.chunks[0].start

    @property
    def end(self) -> Cursor:
        return self.chunks[-1].end

    @cached_property
    def _lengths(self) -> list[int]:
        """The number of rows in each chunk. `decode` fills it in, which spares a second read."""
        return [chunk.read().rows for chunk in self.chunks]

    def decode(self) -> Decoded:
        """Read the chunks, and return their rows as one table. A DataError names the place of whatever is wrong."""
        raws = [chunk.read() for chunk in self.chunks]
        self._lengths = [raw.rows for raw in raws]
        if len(self.late_columns) < _MAX_LATE_COLUMNS:
            self.late_columns.update(name for raw in raws for name in raw.late)
        results, rows = [], 0
        try:
            for raw in concatenate_alike(raws):
                results.append(self.decoder.decode(raw))
                rows += raw.rows
        except RowError as error:
            raise DataError(f"{self.place(rows + error.row)}: {error.message}") from None
        except pa.ArrowException as error:
            raise DataError(f"{self.place(rows)}: the rows from here on cannot be decoded: {error}") from None
        if len(results) == 1:
            return results[0]
        tables, bad, _ = zip(*results, strict=True)  # chunks are not gathered if columns are kept
        arrays = [arrow.concatenate(arrays) for arrays in zip(*(table.columns for table in tables), strict=True)]
        table = arrow.batch(arrays, tables[0].schema.names, rows)
        return Decoded(table, np.concatenate(bad) if self.decoder.skip else None, None)

    @property
    def place(self) -> Callable[[int], str]:
        """A function that says where a row of the block is, for a message. In text, it may read the file up to there.

        It can be kept for later, since it does not hold on to decoded values.
        """
        lengths = self._lengths[:-1] if len(self.chunks) > 1 else []
        return partial(_place, [chunk.place for chunk in self.chunks], lengths)

    def origins(self) -> Iterator[Origin]:
        """Yield where the rows come from. Gathering, splitting and sharing among workers do not change that."""
        for chunk, length in zip(self.chunks, self._lengths, strict=True):
            start = chunk.start
            if chunk.rows_before and not self.by_block:
                yield Origin(start.file, 0, chunk.rows_before() + start.row, length)
            else:
                for number, rows in enumerate(chunk.group_rows or [length], start.chunk):
                    yield Origin(start.file, number, start.row, rows)


def _place(places: Sequence[Callable[[int], str]], lengths: Sequence[int], row: int) -> str:
    """Return where a row of a block is, given each chunk's `place` and the lengths of all chunks but the last."""
    for place, length in zip(places, lengths, strict=False):
        if row < length:
            return place(row)
        row -= length
    return places[-1](row)
