"""Chunks are brought to the size of a block.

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


def worth_a_block(columns: int, least: float = 0.5) -> float:
    """The relative_size from which a chunk stands alone. Wide rows need more of it."""
    return min(max(least, columns / 1024), 3)


def split(chunk: Chunk, most: int) -> Iterator[Chunk]:
    """Yield a chunk, or its slices of up to `most` rows if it may have over twice as many. It is then read at once."""
    if chunk.max_rows <= 2 * most:
        yield replace(chunk, relative_size=max(chunk.relative_size, chunk.max_rows / (2 * most)))
        return
    raw = chunk.read()
    size = even_size(raw.rows, most)
    for first in range(0, max(1, raw.rows), size):
        yield _slice(chunk, raw, first, min(first + size, raw.rows))


def _slice(chunk: Chunk, raw: RawTable, first: int, after: int) -> Chunk:
    return replace(
        chunk,
        start=chunk.start._replace(row=first),
        end=chunk.end if after == raw.rows else chunk.start._replace(row=after),
        read=partial(raw.sliced, first, after),
        place=lambda row: chunk.place(first + row),
        max_rows=after - first,
        relative_size=math.inf,
    )


def gathered(chunks: Iterable[Chunk], enough: float) -> Iterator[list[Chunk]]:
    """Neighbouring chunks. Reading that begins at any of these lists gives the same later ones."""
    held: list[Chunk] = []
    relative_size = 0.0
    try:
        for chunk in chunks:
            if held and chunk.relative_size >= enough:
                yield held
                held = []
            held.append(chunk)
            relative_size += chunk.relative_size
            if relative_size >= enough:
                yield held
                held = []
                relative_size = 0.0
    except DataError:
        if held:
            yield held  # their faults come first
        raise
    if held:
        yield held


def joined(raws: Sequence[RawTable]) -> Iterator[RawTable]:
    """The same rows, with neighbours that are stored alike as one."""
    if len(raws) == 1:
        yield raws[0]
        return
    for _, group in groupby((raw._replace(columns=dict(raw.columns)) for raw in raws), _form):
        first, *others = alike = list(group)
        columns = {
            name: cells._replace(values=arrow.concatenate([raw.columns[name].values for raw in alike]))
            for name, cells in first.columns.items()
        }
        yield RawTable(columns, sum(raw.rows for raw in alike)) if others else first


def _form(raw: RawTable) -> object:
    """Rows with faults are like no others. Nor are those that have yet to show their file's decimal mark."""
    form = [(cells.values.type, cells.written, cells.decimal) for cells in raw.columns.values()]
    return object() if raw.faults or any(written and not decimal for _, written, decimal in form) else form
