"""Small pieces are taken together, so that the work which is done for each column of a block is done less often."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from streamgd.data.reader import Piece, Raw
from streamgd.errors import DataError
from streamgd.values import arrow


def worth_a_block(columns: int, least: float = 0.5) -> float:
    """The bulk from which a piece stands alone. Wide rows need more of it."""
    return min(max(least, columns / 1024), 3)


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
        yield from [held] if held else []  # their faults come first
        raise
    yield from [held] if held else []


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
