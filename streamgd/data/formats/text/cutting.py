"""Cutting a text into chunks of whole records, without parsing it.

`LineReader` does this on one thread, so that the others can parse. Only the bytes near each cut are looked at, and the
cuts do not depend on where reading began, so a resumed job or a worker has the same chunks.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamgd.data.files.file import TextStream
from streamgd.data.formats.text.records import LF, LINE_BREAK, Malformed, Quotes, Records, line_ends

MAX_RECORD_BYTES = 16 << 20
"""Without a limit, a quote that is never closed would draw the rest of the file into memory."""
RECORD_LIMIT = f"{MAX_RECORD_BYTES >> 20} MiB, which is the limit"
MARGIN = 1 << 14
"""The bytes on each side of a cut that are looked at first. They nearly always hold several records."""


class ChunkBytes(NamedTuple):
    """The text of one chunk: whole records."""

    offset: int
    """The bytes between the header and this text."""
    data: bytes
    final: bool
    """Whether nothing follows."""
    has_last_row: bool
    """Whether nothing but blank rows follows."""
    masked: bool = False
    """Whether some of its quotes may have been masked."""
    paused: bool = False
    """Whether it is all that a slow pipe has given so far."""


def cut(
    stream: TextStream,
    delimiter: str | None,
    size: int,
    offset: int = 0,
    mask_quotes: Callable[[bytes], bytes] = lambda data: data,
) -> Iterator[ChunkBytes]:
    """Yield chunks that end at the first start of a record at or after each multiple of `size` bytes.

    The `stream` is at `offset`, the start of a record. When a pipe pauses, a chunk ends after its last whole record.
    """
    data, exhausted = b"", False
    blank = b' \t\r\n"' + (delimiter or "").encode()
    while True:
        target = size - offset % size
        needed = target + MARGIN
        while True:  # look ever further, until a record ends
            paused = False
            if not exhausted and len(data) < needed:
                data += stream.read(needed - len(data))
                paused = stream.paused()
                exhausted = len(data) < needed and not paused
            sees_end = len(data) < needed and not paused
            stored = data[:needed]
            text = mask_quotes(stored)
            if paused:
                if end := _last_record_end(text, delimiter):
                    break
                continue
            end = next_record(text, target, delimiter) if target <= len(text) else None
            if sees_end or (end is not None and end < len(text)):
                break
            if len(text) - target > MAX_RECORD_BYTES:
                raise _too_long(text, delimiter)
            needed = target + min(4 * (len(text) - target), MAX_RECORD_BYTES + 1)
        if not data:
            return
        chunk = text[:end]
        data = data[len(chunk) :]
        final, has_last_row = sees_end and not data, sees_end and not data.strip(blank)
        yield ChunkBytes(offset, chunk, final, has_last_row, masked=text is not stored, paused=paused)
        offset += len(chunk)


def next_record(data: bytes, target: int, delimiter: str | None) -> int | None:
    """Return the first start of a record at or after `target`, or None. The data itself starts with a record.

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
    """Return where the last whole record ends, or None if there is none."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == LF)
    if delimiter is not None and b'"' in data:
        ends = Quotes(codes, delimiter).outside(ends)
    return int(ends[-1]) + 1 if len(ends) else None


def _too_long(text: bytes, delimiter: str | None) -> Malformed:
    """Return the error for the last record of a text, which has not ended within the limit."""
    start = Records(text, delimiter).bounds[-2] if delimiter else text.rfind(b"\n") + 1
    cause = " It may have a quote that is never closed: see --quotes." if delimiter else ""
    return Malformed(text[:start], f"this row is longer than {RECORD_LIMIT}.{cause}")
