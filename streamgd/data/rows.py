"""Rows that Python gives as dicts. They mean what the same rows mean as JSON Lines."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from streamgd.data.headers import Headers
from streamgd.data.jsonl.columns import columns_of
from streamgd.data.jsonl.keys import LISTS, MAPPINGS, Keys, Record
from streamgd.data.options import ReadOptions
from streamgd.data.parts import Part, Parts
from streamgd.data.reader import RUN_ROWS, Cursor, Piece, Raw, Reader, Wanted, rows_in
from streamgd.errors import DataError
from streamgd.messages import shown
from streamgd.values import sparse
from streamgd.values.cells import Fault

HEAD_ROWS, HEAD_BYTES = 10_000, 32 << 20
"""The rows of an iterator that settle its columns, and the memory that they may take."""


class RowReader(Reader):
    """A list of rows, or an iterator of which only those rows are held that may be read again."""

    open_ended = True

    def __init__(self, name: str, rows: Iterable[Any], options: ReadOptions, expected: Sequence[str]) -> None:
        self.name, self.keys, self.remember = name, Keys(name, expected, options.ignore), True
        self._decimal = options.decimal
        self._rest = None if isinstance(rows, list | tuple) else iter(rows)
        self.held = list(rows) if self._rest is None else []
        self._forgotten = self._sampled = 0
        self.row_bytes = _mean_bytes(self._take(0, 100))
        most = len(self.held) if self._rest is None else rows_in(HEAD_BYTES, self.row_bytes, sys.maxsize)
        step = min(most, HEAD_ROWS)
        while self._sampled < most and (batch := self._take(self._sampled, step)):
            self.keys.add(list(filter(_is_sound, batch)))
            self._sampled += len(batch)
            if self._rest is not None and self.keys.has_expected():
                break
        self.row_bytes = _mean_bytes(self.held)
        self.names, self.unlisted = self.keys.names()
        has_maps = any(map(sparse.fits, self.keys.types.values()))
        self._block_bytes = 4 * (options.for_sparse_columns() if has_maps else options).block_bytes

    def _take(self, first: int, count: int) -> list[Any]:
        """Return up to `count` rows from the row `first` on."""
        start = first - self._forgotten
        if start < 0:
            raise DataError("An iterator of rows cannot be read twice.")
        if self._rest is not None:
            coming = islice(self._rest, max(0, start + count - len(self.held)))
            # Copies, since a generator may fill the same dict again.
            self.held.extend(dict(row) if isinstance(row, dict) else row for row in coming)
        return self.held[start : start + count]

    def pieces(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Piece]:
        while (stop is None or start < stop) and (piece := self._piece(wanted, start)):
            yield piece
            if piece.end.file > start.file:
                return
            start = piece.end

    def run(self, wanted: Wanted, file: int, share: float) -> Piece | None:
        size = self._piece_rows(wanted)
        number = int(share * (len(self.held) - 1)) // size
        return self._piece(wanted, Cursor(file, number, number * size))

    def _piece_rows(self, wanted: Wanted) -> int:
        row_bytes = max(self.row_bytes, 8 * len(self.names), 8 * len(wanted))
        return rows_in(self._block_bytes, row_bytes, RUN_ROWS)

    def _piece(self, wanted: Wanted, start: Cursor) -> Piece | None:
        first = start.offset
        if not (rows := self._take(first, self._piece_rows(wanted))):
            return None
        after, count = first + len(rows), len(self.held)
        is_last = not self._take(after, 1)
        if self._rest is not None and not self.remember:
            del self.held[: after - self._forgotten]
            self._forgotten = after
        # The size is that of text, which takes about a quarter of the memory of Python's objects.
        size = len(rows) * max(self.row_bytes, 8 * len(wanted)) // 4
        return Piece(
            start,
            Cursor(start.file + 1) if is_last else Cursor(start.file, start.block + 1, after),
            lambda: size,
            (first / count, after / count) if self._rest is None else None,
            partial(self.read, rows, wanted, after > self._sampled),
            lambda row: f"{self.name}, row {first + row + 1}",
            len(rows),
            rows_before=lambda: first,
        )

    def read(self, rows: Sequence[Any], wanted: Wanted, late: bool = False) -> Raw:
        """Return these rows as columns. With `late`, name the keys that came too late to be columns."""
        sound = list(map(_is_sound, rows))
        records: list[Record] = [row if is_sound else {} for row, is_sound in zip(rows, sound, strict=True)]
        raw = columns_of(records, self.keys.sources(wanted), wanted, self._decimal)
        if not all(sound):
            raw = raw._replace(faults=[Fault(~np.array(sound), lambda row: _explain(rows[row])), *raw.faults])
        return raw._replace(late=list(self.keys.late(records))) if late else raw


class RowParts(Parts):
    """Rows as the only part of a source."""

    def __init__(self, rows: Iterable[Any], options: ReadOptions, expected: Sequence[str]) -> None:
        self._reader = RowReader("the data", rows, options, expected)
        self._part = Part(self._reader)
        if isinstance(rows, list | tuple):
            self.sizes = [len(rows) * self._reader.row_bytes // 4]

    def get(self, index: int) -> Part | None:
        return None if index else self._part

    def scan(self, owner: str) -> Headers:
        return Headers(owner, [self._part.header])

    def last_pass(self) -> None:
        self._reader.remember = False


def _is_sound(row: Any) -> bool:
    """Return whether this is a row. `csv.DictReader` puts the fields that the header lacks under the key None."""
    return isinstance(row, MAPPINGS) and None not in row


def _explain(row: Any) -> str:
    fault = "has more fields than the header" if isinstance(row, Mapping) else "is not a dict"
    return f"the row {shown(row)} {fault}. Correct it, or pass --on-bad-rows skip."


def _mean_bytes(rows: Sequence[Record]) -> int:
    """Return about the memory that one of these rows takes, from a hundred of them."""
    some = rows[:: 1 + len(rows) // 100]
    return sum(_bytes_of(row, 4) for row in some) // max(1, len(some))


def _bytes_of(value: Any, depth: int) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, LISTS) else ()
    return sys.getsizeof(value) + (sum(_bytes_of(one, depth - 1) for one in inner) if depth else 0)
