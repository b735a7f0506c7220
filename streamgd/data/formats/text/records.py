"""Where records end. A line break inside quotes is no end, and a quote inside a field (5" pipe) opens nothing."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.data.files.file import TextStream

QUOTE, SPACE, TAB, CR, LF = b'" \t\r\n'
MAX_RECORD_BYTES = 16 << 20
LIMIT = f"{MAX_RECORD_BYTES >> 20} MiB, which is the limit"
MARGIN = 1 << 14
LINE_BREAK = re.compile(rb"\r\n?|\n")


class Malformed(Exception):
    """A fault in a chunk, after which its rows cannot be counted. `before` is the text of the chunk up to there."""

    def __init__(self, before: bytes, message: str) -> None:
        super().__init__(message)
        self.before = before


class Quotes:
    """Which bytes of some lines are inside quotes, supposing that the first one is not.

    A run of an even number of quotes changes nothing. An odd run at the start of a field opens or closes.
    After any other odd run we are outside, whatever came before, so the state is known from there on.
    """

    def __init__(self, codes: Array, delimiter: str) -> None:
        quotes = np.flatnonzero(codes == QUOTE)
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        lengths = np.diff(firsts, append=len(quotes))
        self.starts = quotes[firsts[lengths % 2 == 1]]
        self.ends = self.starts + lengths[lengths % 2 == 1]
        before = self.starts - 1
        if delimiter != " " and (codes[before] == SPACE).any():
            solid = np.r_[-1, np.flatnonzero(codes != SPACE)]
            before = solid[np.searchsorted(solid, self.starts) - 1]
        toggles = (before < 0) | (codes[before] == ord(delimiter)) | (codes[before] == CR) | (codes[before] == LF)
        count = np.cumsum(toggles)
        self.inside_after = (count - np.maximum.accumulate(np.where(toggles, 0, count))) % 2 == 1
        self.known_from = int(self.starts[toggles.argmin()]) if not toggles.all() else len(codes)

    def outside(self, positions: Array) -> Array:
        """Those of the positions that are not inside quotes."""
        if not len(self.starts):
            return positions
        return positions[~np.r_[False, self.inside_after][np.searchsorted(self.starts, positions)]]  # type: ignore[no-any-return]


def line_ends(codes: Array) -> Array:
    """The position of the last byte of each line break."""
    ends = codes == CR
    ends[:-1] &= codes[1:] != LF
    return np.flatnonzero(ends | (codes == LF))


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    return len(line_ends(codes)) if b"\r" in data else int(np.count_nonzero(codes == LF))


def next_record(data: bytes, target: int, delimiter: str | None) -> int | None:
    """The first start of a record at or after `target`, in data that starts with one.

    In a format without a delimiter, every line is a record.
    """
    if delimiter is None or b'"' not in data:
        found = LINE_BREAK.search(data, target - 1)
        return found.end() if found else None
    # The last few lines nearly always settle whether the target is inside quotes.
    start = data.rfind(b"\n", 0, max(0, target - MARGIN)) + 1
    codes = np.frombuffer(data, np.uint8)
    quotes = Quotes(codes[start:], delimiter)
    if start and start + quotes.known_from >= target:
        start, quotes = 0, Quotes(codes, delimiter)
    ends = quotes.outside(line_ends(codes[target - 1 :]) + target - 1 - start)
    return start + int(ends[0]) + 1 if len(ends) else None


def _last_record_end(data: bytes, delimiter: str | None) -> int | None:
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == LF)
    if delimiter is not None and b'"' in data:
        ends = Quotes(codes, delimiter).outside(ends)
    return int(ends[-1]) + 1 if len(ends) else None


class ChunkBytes(NamedTuple):
    offset: int
    data: bytes
    final: bool
    """Nothing follows."""
    closing: bool
    """Nothing but blank rows follows."""
    respelt: bool = False
    """Its bytes may have been standardised."""
    paused: bool = False
    """It is all that a slow pipe has given so far."""


def cut(
    source: TextStream,
    delimiter: str | None,
    size: int,
    offset: int = 0,
    standardised: Callable[[bytes], bytes] = lambda data: data,
) -> Iterator[ChunkBytes]:
    """Whole records, cut at the first start of one at or after each multiple of `size`.

    The cuts thus do not depend on where reading began. `source` is at `offset`, the start of a record.
    A paused in a pipe cuts after the last whole record.
    """
    data, exhausted = b"", False
    blank = b' \t\r\n"' + (delimiter or "").encode()
    while True:
        target = size - offset % size
        wanted = target + MARGIN
        while True:
            paused = False
            if not exhausted and len(data) < wanted:
                data += source.read(wanted - len(data))
                paused = source.paused()
                exhausted = len(data) < wanted and not paused
            ended = len(data) < wanted and not paused
            stored = data[:wanted]
            text = standardised(stored)
            if paused and (end := _last_record_end(text, delimiter)):
                break
            if paused:
                continue
            end = next_record(text, target, delimiter) if target <= len(text) else None
            if ended or (end is not None and end < len(text)):
                break
            if len(text) - target > MAX_RECORD_BYTES:
                start = Records(text, delimiter).bounds[-2] if delimiter else text.rfind(b"\n") + 1
                cause = " It may have a quote that is never closed: see --quotes." if delimiter else ""
                raise Malformed(text[:start], f"this row is longer than {LIMIT}.{cause}")
            wanted = target + min(4 * (len(text) - target), MAX_RECORD_BYTES + 1)
        if not data:
            return
        chunk, data = text[:end], data[end:] if end else b""
        yield ChunkBytes(offset, chunk, ended and not data, ended and not data.strip(blank), text is not stored, paused)
        offset += len(chunk)


class Records:
    """The records of a chunk, for when pyarrow's own reading is not enough."""

    def __init__(self, data: bytes, delimiter: str) -> None:
        self.data, self.delimiter = data, delimiter
        self.codes = np.frombuffer(data, np.uint8)
        self.quotes = Quotes(self.codes, delimiter)
        ends = self.quotes.outside(line_ends(self.codes)) + 1
        self.bounds = np.r_[0, ends[ends < len(data)], len(data)] if data else np.zeros(1, np.int64)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]]

    @cached_property
    def widths(self) -> Array:
        delimiters = self.quotes.outside(np.flatnonzero(self.codes == ord(self.delimiter)))
        return np.diff(np.searchsorted(delimiters, self.bounds)) + 1

    def rows(self, width: int) -> Array:
        """Which records are rows: those that are filled, and those with an empty field for each column."""
        return np.asarray(self.filled(width) | ((self.widths == width) & (width > 1)))

    def filled(self, width: int) -> Array:
        """Which records are not blank. In a table of one column, "" is a row with a missing value."""
        solid = np.ones(256, bool)
        solid[[SPACE, TAB, CR, LF, 0x1A, ord(self.delimiter)]] = False
        solid[QUOTE] = width == 1
        return np.logical_or.reduceat(solid[self.codes], self.bounds[:-1])

    def only(self, chosen: Array) -> bytes:
        return self.data if chosen.all() else self.codes[np.repeat(chosen, np.diff(self.bounds))].tobytes()


def split_fields(record: str, delimiter: str) -> list[str]:
    """The trimmed fields of one record."""
    if '"' not in record:
        return list(map(str.strip, record.split(delimiter)))
    mark = re.escape(delimiter)
    padding = "" if delimiter == " " else " *"
    fields = re.findall(rf'(?:{padding}"((?:[^"]++|"")*+)")?([^{mark}]*){mark}', record + delimiter)
    return [(quoted.replace('""', '"') + rest).strip() for quoted, rest in fields]
