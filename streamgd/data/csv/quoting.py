r"""Text whose quotes follow another convention, as text that follows RFC 4180.

Spark and R write a quote inside a value as \", and many writers of tab-separated files give quotes no meaning.
Such quotes are hidden behind control characters before records are cut, and put back in the parsed values.
The text keeps its length, so offsets and line numbers hold. Each block is judged by itself, since the first
such quote may come anywhere.
"""

import re

import numpy as np
import pyarrow as pa

from streamgd.data.csv.records import BEYOND_CHANCE, LF, MARGIN, QUOTE, Quotes, Records
from streamgd.values import arrow

HIDDEN_QUOTE, HIDDEN_ESCAPE = b"\x0f", b"\x0e"
QUOTING = "doubled or backslash"
"""The quotes of a writer that is seen to use them, and so leaves none astray."""
NEED_QUOTES = ",; "
"""Values often hold these delimiters, so a writer that uses one must quote, and a stray quote is damage."""


def standardised(data: bytes, ended: bool, delimiter: str, width: int, quotes: str | None) -> bytes:
    """`data` starts with a record, and stops anywhere unless the text has `ended`."""
    if quotes == "doubled" or b'"' not in data:
        return data
    if quotes == "none":
        return data.replace(b'"', HIDDEN_QUOTE)
    if quotes == "backslash":
        return _without_escapes(data, HIDDEN_ESCAPE + b"\\")
    if b"\\" in data and b'\\"' in data:
        unescaped = _without_escapes(data, b"\\\\")  # R does not double a backslash, so two stay two
        gain = _irregular(data, delimiter) - _irregular(unescaped, delimiter)
        if (gain or _misfits(data, delimiter, width) - _misfits(unescaped, delimiter, width)) > 0:
            return unescaped
    return data if quotes or delimiter in NEED_QUOTES else _without_strays(data, ended, delimiter, width)


def _without_escapes(data: bytes, two_backslashes: bytes) -> bytes:
    parts = (part.replace(b'\\"', HIDDEN_ESCAPE + HIDDEN_QUOTE) for part in data.split(b"\\\\"))
    return two_backslashes.join(parts)


def _irregular(data: bytes, delimiter: str) -> int:
    """How many quotes neither open a value nor close it."""
    codes = np.frombuffer(data, np.uint8)
    quotes = Quotes(codes, delimiter)
    closes = quotes.ends[1:][quotes.inside_after[:-1]]
    ends_field = np.isin(np.append(codes, np.uint8(LF))[closes], list(b"\r\n" + delimiter.encode()))
    return len(quotes.starts) - 2 * int(ends_field.sum())


def _misfits(data: bytes, delimiter: str, width: int) -> int:
    records = Records(data, delimiter)
    return int((records.filled(width) & (records.widths != width)).sum())


def _quotes_span_fields(data: bytes, delimiter: str) -> bool:
    """Whether a field or line ends between the quotes of a pair. Most text is spared a closer look by this."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == ord(delimiter)
    ends |= codes == LF
    return bool(np.logical_or.reduceat(ends, np.flatnonzero(codes == QUOTE))[::2].any())


def _without_strays(data: bytes, ended: bool, delimiter: str, width: int) -> bytes:
    """If every line is a row as it stands, and quotes would undo that, hide those that their field leaves open."""
    mark = delimiter.encode()
    if not _quotes_span_fields(data, delimiter):
        return data
    lines = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    first_lines = lines[:MARGIN].splitlines()[:-1]  # where values do span lines, these mostly show it
    if width < 2 or any(line.count(mark) != width - 1 for line in first_lines if line.strip()):
        return data
    records = Records(data if ended else lines, delimiter)
    fits = records.blank_lines | (records.line_widths == width)
    if not len(records.quotes.starts) or not fits[: len(records.breaks)].all():
        return data
    still_open = not ended and bool(records.quotes.inside_after[-1])
    misfits = (records.widths != width) & records.filled(width)
    swallowed = (records.line_widths - 1).sum() - (records.widths - 1).sum()
    stray = records.unclosed_quote()
    broken = stray is not None and not (still_open and stray == records.quotes.starts[-1])
    if not (broken or swallowed >= BEYOND_CHANCE or misfits[: len(records) - still_open].any()):
        return data
    ends = re.escape(mark) + rb"\r\n"
    left_open = rb'"(?<![^%s]")(?=(?:[^"%s]++|"")*+[%s])' % (ends, ends, ends)
    return re.sub(left_open, HIDDEN_QUOTE, data)


def revealed(values: pa.Array) -> pa.Array:
    if values.type == pa.float64():
        return values
    replace = arrow.compute().replace_substring
    return replace(replace(values, HIDDEN_ESCAPE, b""), HIDDEN_QUOTE, b'"')


def revealed_text(text: str) -> str:
    return text.replace(HIDDEN_ESCAPE.decode(), "").replace(HIDDEN_QUOTE.decode(), '"')
