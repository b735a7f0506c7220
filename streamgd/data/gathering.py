"""Chunks are brought to the size of a block, for `Source` and the sampler.

Small ones are gathered, so that the work which is done for each column of a block is done less often. Those that
would grow too large in decoding, as when a column of long vectors is mostly missing, are split.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from streamgd.core.errors import DataError
from streamgd.data.chunk import Chunk, RawTable
from streamgd.data.sizes import even_size
from streamgd.values import arrow


def min_block_size(columns: int, least: float = 0.5) -> float:
    """Return the `relative_size` that makes a block. It grows with the columns, since each costs time in each block."""
    return min(max(least, columns / 1024), 3)


def split(chunk: Chunk, max_rows: int) -> Iterator[Chunk]:
    """Yield a chunk, or its slices of up to `max_rows` if it may have over twice as many. It is then read at once."""
    if chunk.max_rows <= 2 * max_rows:
        # Its rows count towards its size, so that gathering does not make what splitting prevents.
        yield replace(chunk, relative_size=max(chunk.relative_size, chunk.max_rows / (2 * max_rows)))
        return
    raw = chunk.read()
    size = even_size(raw.rows, max_rows)
    for first in range(0, max(1, raw.rows), size):
        yield _slice(chunk, raw, first, min(first + size, raw.rows))


def _slice(chunk: Chunk, raw: RawTable, first: int, after: int) -> Chunk:
    """Return some rows of a chunk that has been read as `raw`, as a chunk that is never gathered."""
    return replace(
        chunk,
        start=chunk.start._replace(row=first),
        end=chunk.end if after == raw.rows else chunk.start._replace(row=after),
        read=partial(raw.slice, first, after),
        place=lambda row: chunk.place(first + row),
        max_rows=after - first,
        relative_size=math.inf,
    )


def gather(chunks: Iterable[Chunk], enough: float) -> Iterator[list[Chunk]]:
    """Yield lists of neighbouring chunks whose sizes add up to `enough`. A chunk of that size stands alone.

    Reading that begins at any of these lists gives the same later ones, so a resumed job has the same blocks.
    """
    held: list[Chunk] = []
    size = 0.0
    try:
        for chunk in chunks:
            if held and chunk.relative_size >= enough:
                yield held
                held = []
            held.append(chunk)
            size += chunk.relative_size
            if size >= enough:
                yield held
                held = []
                size = 0.0
    except DataError:
        if held:
            yield held  # their faults come first
        raise
    if held:
        yield held


def concatenate_alike(raws: Sequence[RawTable]) -> Iterator[RawTable]:
    """Yield the same rows, with neighbouring tables that are stored alike as one, to be decoded together."""
    if len(raws) == 1:
        yield raws[0]
        return
    for _, group in groupby((raw._replace(columns=dict(raw.columns)) for raw in raws), _storage_key):
        alike = list(group)
        if len(alike) == 1:
            yield alike[0]
            continue
        columns = {
            name: column._replace(values=arrow.concatenate([raw.columns[name].values for raw in alike]))
            for name, column in alike[0].columns.items()
        }
        yield RawTable(columns, sum(raw.rows for raw in alike))


def _storage_key(raw: RawTable) -> object:
    """Return a key that is equal for tables whose columns have the same types and decimal marks.

    A table with faults is like no other. Nor is one that has yet to show its file's decimal mark.
    """
    key = [(column.values.type, column.written, column.decimal) for column in raw.columns.values()]
    if raw.faults or any(written and not decimal for _, written, decimal in key):
        return object()
    return key
