"""A text file as pieces. A piece's address is its byte offset, so reading can begin at any of them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.data.csv.records import LINE_BREAK, MARGIN, Chunk, Malformed, Quotes, count_lines, cut, next_record
from streamgd.data.csv.unpack import SKIP_STEP, Packed
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Cursor, Piece, Raw, Reader, Wanted
from streamgd.data.storage import reading

RUN_BYTES = 3 << 17
WINDOW = 4 * MARGIN
PROBES = 32
SEARCH_BYTES = 256 << 20
"""How far a file that can be read again is searched for a column that has to be there."""


class LineReader(Reader):
    """A format whose records end with a line."""

    def __init__(self, packed: Packed, options: ReadOptions, delimiter: str | None, start: int, lines: int) -> None:
        """The first record comes after `start` bytes in so many `lines`. Without a delimiter, nothing is quoted."""
        self.packed, self.file, self.name = packed, packed.file, packed.file.name
        self.delimiter, self.start, self.lines = delimiter, start, lines
        self.block_bytes = options.block_bytes
        self.length = (self.file.size or 0) - start
        """The bytes below the header, if the file can seek."""

    @abstractmethod
    def parse(self, chunk: Chunk, wanted: Wanted) -> Raw:
        """May raise Malformed."""

    @abstractmethod
    def row_starts(self, chunk: Chunk) -> Array:
        """The byte at which each row of a chunk starts."""

    def standardised(self, data: bytes) -> bytes:
        """Text of the same length in which records are to be found."""
        return data

    def divided(self, chunks: Iterator[Chunk], wanted: Wanted) -> Iterator[tuple[Chunk, int]]:
        """Yield the chunks that become pieces, each with the bytes that it counts for."""
        return ((chunk, len(chunk.data)) for chunk in chunks)

    def samples(self, head: int, probe: int, found: Callable[[], bool]) -> Iterator[bytes]:
        """Lines in which to look for columns: the start, runs from all over the rest, and more until all are found."""
        with self.packed.open(self.start) as opened:
            for chunk in cut(opened, None, 1 << 20):
                yield chunk.data
                end = chunk.offset + len(chunk.data)
                if end >= head and self.packed.seekable and chunk.offset < head:
                    yield from self._probes(head, probe)
                if end >= (head if self.file.size is None or found() else SEARCH_BYTES) or (chunk.lull and found()):
                    return

    def _probes(self, start: int, size: int) -> Iterator[bytes]:
        for offset in np.linspace(start, max(start, self.length - size), PROBES, dtype=int):
            with self.packed.open(self.start + int(offset)) as opened:
                data = opened.read(size + 1)
            rest = data.partition(b"\n")[2]
            yield rest.rpartition(b"\n")[0] if len(data) > size else rest

    def pieces(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Piece]:
        for piece in self._pieces(wanted, start, self.block_bytes):
            if stop is not None and piece.start < stop < piece.end:
                raise DataError(
                    f"{piece.place(0)}: a very long quoted value below keeps this file from being shared "
                    "among workers. Convert it to Parquet, or train without --scheduler."
                )
            yield piece
            if piece.end == stop:
                return

    def _pieces(self, wanted: Wanted, start: Cursor, size: int) -> Iterator[Piece]:
        # A stream cannot be read again to find a line number, so its lines are counted as they pass.
        lines = self.lines if self.file.size is None else None
        share = start.offset / self.length if self.packed.seekable and self.length else 0.0
        with self.packed.open(self.start + start.offset) as text:
            try:
                chunks = cut(text, self.delimiter, size, start.offset, self.standardised)
                for chunk, weight in self.divided(chunks, wanted):
                    after = chunk.offset + len(chunk.data)
                    end = Cursor(start.file + 1) if chunk.final else self._cursor(start.file, after)
                    span = None
                    if self.file.size:
                        span = share, after / self.length if self.packed.seekable else text.share()
                        share = span[1]
                    read, place = partial(self._read, chunk, lines, wanted), partial(self._place, chunk, lines)
                    rows = 1 + int(np.count_nonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n")))
                    bulk = weight / self.block_bytes
                    yield Piece(start, end, partial(int, weight), span, read, place, rows, bulk, lull=chunk.lull)
                    start = end
                    if lines is not None:
                        lines += count_lines(chunk.data)
            except Malformed as error:
                raise DataError(f"{self._line(start.offset, error.before, lines)}: {error}") from None

    def _cursor(self, file: int, offset: int) -> Cursor:
        return Cursor(file, offset // self.block_bytes, offset)

    def _read(self, chunk: Chunk, lines: int | None, wanted: Wanted) -> Raw:
        try:
            with reading(self.name):
                return self.parse(chunk, wanted)
        except Malformed as error:
            raise DataError(f"{self._line(chunk.offset, error.before, lines)}: {error}") from None

    def _place(self, chunk: Chunk, lines: int | None, row: int) -> str:
        starts = self.row_starts(chunk)
        return self._line(chunk.offset, chunk.data[: starts[row] if row < len(starts) else 0], lines)

    def _line(self, offset: int, before: bytes, lines: int | None) -> str:
        """The place that comes after `offset` and the bytes `before` it."""
        if lines is None:
            lines, last = self.lines, b""
            with self.packed.open(self.start) as text:
                for done in range(0, offset, SKIP_STEP):
                    data = text.read(min(SKIP_STEP, offset - done))
                    lines += count_lines(data) - (last + data[:1] == b"\r\n")
                    last = data[-1:]
        return f"{self.name}, line {lines + count_lines(before) + 1}"

    def run(self, wanted: Wanted, file: int, share: float) -> Piece | None:
        offset, end = 0, RUN_BYTES
        if self.packed.seekable:
            offset = self._record_at(int(share * (self.length - RUN_BYTES))) or 0
            end = offset + RUN_BYTES
        return next(self._pieces(wanted, self._cursor(file, offset), end), None)

    def cuts(self, file: int, size: int) -> list[Cursor]:
        if not self.packed.seekable:
            return []
        step = max(1, round(size / self.block_bytes)) * self.block_bytes
        offsets = {self._record_at(target) for target in range(step, self.length, step)}
        return [self._cursor(file, offset) for offset in sorted(filter(None, offsets))]

    def _record_at(self, target: int) -> int | None:
        """Where `cut` would cut at `target`, from the bytes around it alone, or None if they do not tell.

        With no quote near, the place is taken to be outside quotes. `pieces` checks that when it stops there.
        """
        if target <= 0:
            return 0
        first = max(0, target - WINDOW)
        with self.packed.open(self.start + first) as text:
            data = text.read(target - first + WINDOW)
        if first:
            line = LINE_BREAK.search(data)
            if line is None or first + line.end() >= target:
                return None
            first, data = first + line.end(), data[line.end() :]
        data = self.standardised(data)
        if first and self.delimiter:
            quotes = Quotes(np.frombuffer(data, np.uint8), self.delimiter)
            if len(quotes.starts) and first + quotes.known_from >= target:
                return None
        end = next_record(data, target - first, self.delimiter)
        return first + end if end is not None and end < len(data) else None
