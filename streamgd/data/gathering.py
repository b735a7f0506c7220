"""Pieces are brought to the size of a block.

Small ones are gathered, so that the work which is done for each column of a block is done less often. Those that
would grow too large in decoding, as when a column of long vectors is mostly missing, are split.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from streamgd.core.errors import DataError
from streamgd.data.reader import Piece, Raw, even_size
from streamgd.values import arrow


def worth_a_block(columns: int, least: float = 0.5) -> float:
    """The bulk from which a piece stands alone. Wide rows need more of it."""
    return min(max(least, columns / 1024), 3)


def split(piece: Piece, most: int) -> Iterator[Piece]:
    """Yield a piece, or its slices of up to `most` rows if it may have over twice as many. It is then read at once."""
    if piece.most_rows <= 2 * most:
        yield replace(piece, bulk=max(piece.bulk, piece.most_rows / (2 * most)))
        return
    raw = piece.read()
    size = even_size(raw.rows, most)
    for first in range(0, max(1, raw.rows), size):
        yield _slice(piece, raw, first, min(first + size, raw.rows))


def _slice(piece: Piece, raw: Raw, first: int, after: int) -> Piece:
    return replace(
        piece,
        start=piece.start._replace(row=first),
        end=piece.end if after == raw.rows else piece.start._replace(row=after),
        read=partial(raw.sliced, first, after),
        place=lambda row: piece.place(first + row),
        most_rows=after - first,
        bulk=math.inf,
    )


def gathered(pieces: Iterable[Piece], enough: float) -> Iterator[list[Piece]]:
    """Neighbouring pieces. Reading that begins at any of these lists gives the same later ones."""
    held: list[Piece] = []
    bulk = 0.0
    try:
        for piece in pieces:
            if held and piece.bulk >= enough:
                yield held
                held = []
            held.append(piece)
            bulk += piece.bulk
            if bulk >= enough:
                yield held
                held = []
                bulk = 0.0
    except DataError:
        if held:
            yield held  # their faults come first
        raise
    if held:
        yield held


def joined(raws: Sequence[Raw]) -> Iterator[Raw]:
    """The same rows, with neighbours that are stored alike as one."""
    if len(raws) == 1:
        yield raws[0]
        return
    for _, group in groupby((raw._replace(columns=dict(raw.columns)) for raw in raws), _form):
        first, *others = alike = list(group)
        columns = {
            name: cells._replace(values=arrow.joined([raw.columns[name].values for raw in alike]))
            for name, cells in first.columns.items()
        }
        yield Raw(columns, sum(raw.rows for raw in alike)) if others else first


def _form(raw: Raw) -> object:
    """Rows with faults are like no others. Nor are those that have yet to show their file's decimal mark."""
    form = [(cells.values.type, cells.written, cells.decimal) for cells in raw.columns.values()]
    return object() if raw.faults or any(written and not decimal for _, written, decimal in form) else form
