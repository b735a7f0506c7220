"""A text file as chunks. A chunk's address is its byte offset, so reading can begin at any of them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.data.chunk import Chunk, Cursor, RawTable, Wanted
from streamgd.data.files.errors import reading
from streamgd.data.formats.text.records import (
    LINE_BREAK,
    MARGIN,
    ChunkBytes,
    Malformed,
    Quotes,
    count_lines,
    cut,
    next_record,
)
from streamgd.data.formats.text.unpack import SKIP_STEP, TextFile
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader

SAMPLE_TEXT_BYTES = 3 << 17
WINDOW = 4 * MARGIN
PROBES = 32
SEARCH_BYTES = 256 << 20
"""How far a file that can be read again is searched for a column that has to be there."""


class LineReader(Reader):
    """A format whose records end with a line."""

    def __init__(self, packed: TextFile, options: ReadOptions, delimiter: str | None, start: int, lines: int) -> None:
        """The first record comes after `start` bytes in so many `lines`. Without a delimiter, nothing is quoted."""
        self.packed, self.file, self.name = packed, packed.file, packed.file.name
        self.delimiter, self.start, self.lines = delimiter, start, lines
        self.block_bytes = options.block_bytes
        self.length = (self.file.size or 0) - start
        """The bytes below the header, if the file can seek."""

    @abstractmethod
    def parse(self, part: ChunkBytes, wanted: Wanted) -> RawTable:
        """May raise Malformed."""

    @abstractmethod
    def row_starts(self, part: ChunkBytes) -> Array:
        """The byte at which each row of a chunk starts."""

    def standardised(self, data: bytes) -> bytes:
        """Text of the same length in which records are to be found."""
        return data

    def divided(self, parts: Iterator[ChunkBytes], wanted: Wanted) -> Iterator[tuple[ChunkBytes, int]]:
        """Yield the chunks that become chunks, each with the bytes that it counts for."""
        return ((part, len(part.data)) for part in parts)

    def samples(self, head: int, probe: int, found: Callable[[], bool]) -> Iterator[bytes]:
        """Lines in which to look for columns: the start, runs from all over the rest, and more until all are found."""
        with self.packed.open(self.start) as opened:
            for part in cut(opened, None, 1 << 20):
                yield part.data
                end = part.offset + len(part.data)
                if end >= head and self.packed.seekable and part.offset < head:
                    yield from self._probes(head, probe)
                if end >= (head if self.file.size is None or found() else SEARCH_BYTES) or (part.paused and found()):
                    return

    def _probes(self, start: int, size: int) -> Iterator[bytes]:
        for offset in np.linspace(start, max(start, self.length - size), PROBES, dtype=int):
            with self.packed.open(self.start + int(offset)) as opened:
                data = opened.read(size + 1)
            rest = data.partition(b"\n")[2]
            yield rest.rpartition(b"\n")[0] if len(data) > size else rest

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        for chunk in self._chunks(wanted, start, self.block_bytes):
            if stop is not None and chunk.start < stop < chunk.end:
                raise DataError(
                    f"{chunk.place(0)}: a very long quoted value below keeps this file from being shared "
                    "among workers. Convert it to Parquet, or train without --scheduler."
                )
            yield chunk
            if chunk.end == stop:
                return

    def _chunks(self, wanted: Wanted, start: Cursor, size: int) -> Iterator[Chunk]:
        # A stream cannot be read again to find a line number, so its lines are counted as they pass.
        lines = self.lines if self.file.size is None else None
        share = start.offset / self.length if self.packed.seekable and self.length else 0.0
        with self.packed.open(self.start + start.offset) as text:
            try:
                parts = cut(text, self.delimiter, size, start.offset, self.standardised)
                for part, weight in self.divided(parts, wanted):
                    after = part.offset + len(part.data)
                    end = Cursor(start.file + 1) if part.final else self._cursor(start.file, after)
                    span = None
                    if self.file.size:
                        span = share, after / self.length if self.packed.seekable else text.share()
                        share = span[1]
                    read, place = partial(self._read, part, lines, wanted), partial(self._place, part, lines)
                    rows = 1 + int(np.count_nonzero(np.frombuffer(part.data, np.uint8) == ord("\n")))
                    relative_size = weight / self.block_bytes
                    yield Chunk(
                        start, end, partial(int, weight), span, read, place, rows, relative_size, paused=part.paused
                    )
                    start = end
                    if lines is not None:
                        lines += count_lines(part.data)
            except Malformed as error:
                raise DataError(f"{self._line(start.offset, error.before, lines)}: {error}") from None

    def _cursor(self, file: int, offset: int) -> Cursor:
        return Cursor(file, offset // self.block_bytes, offset)

    def _read(self, part: ChunkBytes, lines: int | None, wanted: Wanted) -> RawTable:
        try:
            with reading(self.name):
                return self.parse(part, wanted)
        except Malformed as error:
            raise DataError(f"{self._line(part.offset, error.before, lines)}: {error}") from None

    def _place(self, part: ChunkBytes, lines: int | None, row: int) -> str:
        starts = self.row_starts(part)
        return self._line(part.offset, part.data[: starts[row] if row < len(starts) else 0], lines)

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

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        offset, end = 0, SAMPLE_TEXT_BYTES
        if self.packed.seekable:
            offset = self._record_at(int(share * (self.length - SAMPLE_TEXT_BYTES))) or 0
            end = offset + SAMPLE_TEXT_BYTES
        return next(self._chunks(wanted, self._cursor(file, offset), end), None)

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        if not self.packed.seekable:
            return []
        step = max(1, round(size / self.block_bytes)) * self.block_bytes
        offsets = {self._record_at(target) for target in range(step, self.length, step)}
        return [self._cursor(file, offset) for offset in sorted(filter(None, offsets))]

    def _record_at(self, target: int) -> int | None:
        """Where `cut` would cut at `target`, from the bytes around it alone, or None if they do not tell.

        With no quote near, the place is taken to be outside quotes. `chunks` checks that when it stops there.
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
