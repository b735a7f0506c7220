"""The base of all readers of text, which turns a file into chunks of whole records.

A chunk's cursor holds its byte offset, so reading can begin at any of them. `cutting.py` finds where the chunks end,
and a subclass parses each. A line number is found only when a message needs it.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import DataError
from streamgd.data.chunk import Chunk, Cursor, RawTable, Wanted
from streamgd.data.files.errors import reading
from streamgd.data.formats.text.cutting import MARGIN, ChunkBytes, cut, next_record
from streamgd.data.formats.text.records import LF, LINE_BREAK, Malformed, Quotes, count_lines
from streamgd.data.formats.text.unpack import SKIP_BYTES, TextFile
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader

_SAMPLE_BYTES = 3 << 17  # a sample reads this much at each place, which is a few thousand rows
_WINDOW = 4 * MARGIN  # the bytes on each side of an offset from which the next record's start is told
_PROBES = 32  # the places at which a file without a header is searched for its columns
_SEARCH_BYTES = 256 << 20  # how far a file is searched for a column that has to be there, so that a typo fails soon


class LineReader(Reader):
    """Reads a format whose records end with a line.

    The first record comes after `start` bytes, which hold so many `lines`. Without a `delimiter`, nothing is quoted.
    """

    def __init__(
        self, text_file: TextFile, options: ReadOptions, delimiter: str | None, start: int, lines: int
    ) -> None:
        self.name, self.block_bytes = text_file.file.name, options.block_bytes
        self._text_file, self._delimiter = text_file, delimiter
        self._header_bytes, self._header_lines = start, lines
        self._is_pipe = text_file.file.size is None
        self._body_bytes = (text_file.file.size or 0) - start
        """The bytes below the header, if the file can seek."""

    @abstractmethod
    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        """Return the wanted columns of a chunk. Raises Malformed if its rows cannot be told apart."""

    @abstractmethod
    def row_starts(self, chunk: ChunkBytes) -> Array:
        """Return the byte of a chunk at which each of its rows starts."""

    def mask_quotes(self, data: bytes) -> bytes:
        """Return text of the same length, in which quotes mean what they do in RFC 4180."""
        return data

    def subdivide(self, chunks: Iterator[ChunkBytes], wanted: Wanted) -> Iterator[tuple[ChunkBytes, int]]:
        """Yield the chunks, cut further if they would take too much memory, each with the bytes that it counts for."""
        return ((chunk, len(chunk.data)) for chunk in chunks)

    def sample_lines(self, head_bytes: int, probe_bytes: int, found_all: Callable[[], bool]) -> Iterator[bytes]:
        """Yield lines in which to look for the columns of a format that has no header.

        They are the first `head_bytes`, then `probe_bytes` at each of many places, and then more until `found_all`.
        """
        with self._text_file.open(self._header_bytes) as text:
            for chunk in cut(text, None, 1 << 20):
                yield chunk.data
                end = chunk.offset + len(chunk.data)
                if chunk.offset < head_bytes <= end and self._text_file.seekable:
                    yield from self._probe(head_bytes, probe_bytes)
                limit = head_bytes if self._is_pipe or found_all() else _SEARCH_BYTES
                if end >= limit or (chunk.paused and found_all()):
                    return

    def _probe(self, start: int, size: int) -> Iterator[bytes]:
        """Yield the whole lines among `size` bytes, at even distances from the offset `start` to the file's end."""
        for offset in np.linspace(start, max(start, self._body_bytes - size), _PROBES, dtype=int):
            with self._text_file.open(self._header_bytes + int(offset)) as text:
                data = text.read(size + 1)
            rest = data.partition(b"\n")[2]
            yield rest.rpartition(b"\n")[0] if len(data) > size else rest

    def chunks(self, wanted: Wanted, start: Cursor, stop: Cursor | None = None) -> Iterator[Chunk]:
        for chunk in self._cut_from(wanted, start, self.block_bytes):
            if stop is not None and chunk.start < stop < chunk.end:
                raise DataError(
                    f"{chunk.place(0)}: a very long quoted value below keeps this file from being shared "
                    "among workers. Convert it to Parquet, or train without --scheduler."
                )
            yield chunk
            if chunk.end == stop:
                return

    def _cut_from(self, wanted: Wanted, start: Cursor, size: int) -> Iterator[Chunk]:
        """Yield the chunks from a cursor to the end of the file, which are cut near the multiples of `size` bytes."""
        # A pipe cannot be read again to find a line number, so its lines are counted as they pass.
        lines = self._header_lines if self._is_pipe else None
        seekable = self._text_file.seekable
        share = start.offset / self._body_bytes if seekable and self._body_bytes else 0.0
        with self._text_file.open(self._header_bytes + start.offset) as text:
            try:
                chunks = cut(text, self._delimiter, size, start.offset, self.mask_quotes)
                for chunk, counted_bytes in self.subdivide(chunks, wanted):
                    after = chunk.offset + len(chunk.data)
                    end = Cursor(start.file + 1) if chunk.final else self._cursor(start.file, after)
                    span = None
                    if not self._is_pipe:
                        span = share, after / self._body_bytes if seekable else text.share()
                        share = span[1]
                    yield Chunk(
                        start,
                        end,
                        size=partial(int, counted_bytes),
                        span=span,
                        read=partial(self._read, chunk, lines, wanted),
                        place=partial(self._place_of_row, chunk, lines),
                        max_rows=1 + int(np.count_nonzero(np.frombuffer(chunk.data, np.uint8) == LF)),
                        relative_size=counted_bytes / self.block_bytes,
                        paused=chunk.paused,
                    )
                    start = end
                    if lines is not None:
                        lines += count_lines(chunk.data)
            except Malformed as error:
                raise DataError(f"{self._place(start.offset, lines, error.before)}: {error}") from None

    def _cursor(self, file: int, offset: int) -> Cursor:
        """Return the cursor of the chunk that starts at this byte of the file."""
        return Cursor(file, offset // self.block_bytes, offset)

    def _read(self, chunk: ChunkBytes, lines: int | None, wanted: Wanted) -> RawTable:
        """Parse a chunk, and give any error its place. `lines` are those before the chunk, if they are known."""
        try:
            with reading(self.name):
                return self.parse(chunk, wanted)
        except Malformed as error:
            raise DataError(f"{self._place(chunk.offset, lines, error.before)}: {error}") from None

    def _place_of_row(self, chunk: ChunkBytes, lines: int | None, row: int) -> str:
        """Return the file and line of a row of a chunk. `lines` are those before the chunk, if they are known."""
        starts = self.row_starts(chunk)
        before = chunk.data[: starts[row]] if row < len(starts) else b""
        return self._place(chunk.offset, lines, before)

    def _place(self, offset: int, lines: int | None, before: bytes) -> str:
        """Return the file and line that follow the text `before`, which starts at `offset`, after so many `lines`."""
        if lines is None:
            lines = self._count_lines_before(offset)
        return f"{self.name}, line {lines + count_lines(before) + 1}"

    def _count_lines_before(self, offset: int) -> int:
        """Read the file up to an offset, and return the number of its lines so far."""
        lines, last_byte = self._header_lines, b""
        with self._text_file.open(self._header_bytes) as text:
            for done in range(0, offset, SKIP_BYTES):
                data = text.read(min(SKIP_BYTES, offset - done))
                lines += count_lines(data)
                if last_byte + data[:1] == b"\r\n":  # one line break, which both reads have counted
                    lines -= 1
                last_byte = data[-1:]
        return lines

    def sample_chunk(self, wanted: Wanted, file: int, share: float) -> Chunk | None:
        offset = 0
        if self._text_file.seekable:
            offset = self._find_record(int(share * (self._body_bytes - _SAMPLE_BYTES))) or 0
        return next(self._cut_from(wanted, self._cursor(file, offset), offset + _SAMPLE_BYTES), None)

    def shard_starts(self, file: int, size: int) -> list[Cursor]:
        if not self._text_file.seekable:
            return []
        step = max(1, round(size / self.block_bytes)) * self.block_bytes
        offsets = {self._find_record(target) for target in range(step, self._body_bytes, step)}
        return [self._cursor(file, offset) for offset in sorted(filter(None, offsets))]

    def _find_record(self, target: int) -> int | None:
        """Return where `cut` would cut at the offset `target`, from the bytes around it, or None if they do not tell.

        With no quote near, the offset is taken to be outside quotes. `chunks` checks that when it stops there.
        """
        if target <= 0:
            return 0
        first = max(0, target - _WINDOW)
        with self._text_file.open(self._header_bytes + first) as text:
            data = text.read(target - first + _WINDOW)
        if first:
            line = LINE_BREAK.search(data)
            if line is None or first + line.end() >= target:
                return None
            first, data = first + line.end(), data[line.end() :]
        data = self.mask_quotes(data)
        if first and self._delimiter:
            quotes = Quotes(np.frombuffer(data, np.uint8), self._delimiter)
            if len(quotes.starts) and first + quotes.known_from >= target:
                return None
        end = next_record(data, target - first, self._delimiter)
        return first + end if end is not None and end < len(data) else None
