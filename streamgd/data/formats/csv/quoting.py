r"""What quotes mean in a file: one guess from its first lines, and a check that the rest agrees.

Records are cut and parsed as in RFC 4180, where a quote inside a value is doubled. Spark and R write \" instead, and
many writers of tab-separated files give quotes no meaning. Such quotes are masked by control characters, and put
back in the parsed values. The text keeps its length, so offsets and line numbers hold.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.data.formats.text.records import CR, LF, QUOTE, SPACE, Malformed, Quotes, line_ends
from streamgd.values import arrow

_MASKED_QUOTE, _MASKED_ESCAPE = b"\x0f", b"\x0e"
_NEED_QUOTES = ",; "
"""Values often hold these delimiters, so a writer that uses one must quote, and an unpaired quote is damage."""
_BEYOND_CHANCE = 20
"""So many lines of prose do not have a field for each column by chance."""


class Quoting(NamedTuple):
    """How one file writes a quote inside a value."""

    style: str
    """One of the values of --quotes."""
    stated: bool = False
    """Whether the user has named the style."""

    def mask(self, data: bytes) -> bytes:
        """Return the text with those quotes masked that RFC 4180 would misread."""
        if self.style == "none":
            return data.replace(b'"', _MASKED_QUOTE)
        if self.style == "doubled" or b"\\" not in data:
            return data
        # R does not double a backslash, so two stay two unless the user has said that they are an escape.
        two_backslashes = _MASKED_ESCAPE + b"\\" if self.stated else b"\\\\"
        parts = data.split(b"\\\\")
        return two_backslashes.join(part.replace(b'\\"', _MASKED_ESCAPE + _MASKED_QUOTE) for part in parts)

    def check(self, data: bytes, delimiter: str, width: int) -> None:
        """Raise Malformed at a quote that does not fit the style, in records that have been masked."""
        if b'"' not in data:
            return
        if self.style == "doubled" and not self.stated and _has_escapes(data, delimiter):
            raise Malformed(
                data[: data.index(b'\\"')],
                "a quote follows a backslash here, as none does in the first lines. "
                "Pass `--quotes backslash` if that escapes it, as in files from Spark and R, "
                "or else `--quotes doubled`.",
            )
        values = QuotedValues(data, delimiter)
        if (unclosed := values.never_closed | (values.misclosed & values.span_lines)).any():
            raise Malformed(
                data[: values.starts[unclosed][0]],
                "a quote opens here that is not properly closed, and would swallow the rows below. "
                "Close it, or pass `--quotes none` if quotes mean nothing in this file.",
            )
        if self.stated:
            return
        if values.misclosed.any():
            raise Malformed(
                data[: values.starts[values.misclosed][0]],
                "a quote opens here and closes before the end of its field. "
                "Pass `--quotes none` if quotes mean nothing in this file, or `--quotes doubled` to drop these two.",
            )
        if (like_rows := values.swallowed_rows(width) > _BEYOND_CHANCE).any():
            raise Malformed(
                data[: values.starts[like_rows][0]],
                "a quote opens here and closes on a later line, but these lines look like rows. "
                "Pass `--quotes none` if they are rows, or `--quotes doubled` if they are one value.",
            )


class QuotedValues:
    """The values between quotes in some records. Each array has an element for each value."""

    def __init__(self, data: bytes, delimiter: str) -> None:
        self._codes = codes = np.frombuffer(data + b"\n", np.uint8)
        self._delimiter = ord(delimiter)
        quotes = Quotes(codes, delimiter)
        opening = np.flatnonzero(quotes.inside_after)
        self.starts, self.ends = quotes.starts[opening], np.append(quotes.ends, len(data))[opening + 1]
        """The position of each value's opening quote, and the one after its closing quote."""
        self.never_closed = opening + 1 == len(quotes.starts)
        following = codes[self.ends]
        field_ends = (self._delimiter, CR, LF)
        if not np.isin(following, field_ends).all():  # padding may follow the quote
            solid = np.flatnonzero((codes > SPACE) | np.isin(codes, field_ends))
            following = codes[solid[np.searchsorted(solid, self.ends)]]
        self.misclosed = ~np.isin(following, field_ends)
        """Its field goes on after the closing quote."""
        self.unpaired = len(quotes.starts) - 2 * np.count_nonzero(~self.misclosed & ~self.never_closed)
        """How many quotes neither open a value nor close it at the end of its field."""
        self._breaks = line_ends(codes)
        self.first_lines = np.searchsorted(self._breaks, self.starts)
        self._last_lines = np.searchsorted(self._breaks, self.ends - 1)
        self.span_lines = self.first_lines < self._last_lines
        """It holds a line break."""

    def _count_before(self, code: int, positions: Array) -> Array:
        """Return how often a byte occurs before each of these positions."""
        return np.searchsorted(np.flatnonzero(self._codes == code), positions)

    def _count_inside(self, code: int) -> Array:
        """Return how often a byte occurs inside each value."""
        before, through = self._count_before(code, np.array([self.starts + 1, self.ends - 1]))
        return np.asarray(through - before)

    def line_widths(self) -> Array:
        """Return the number of fields that each line would have if quotes meant nothing."""
        return np.diff(self._count_before(self._delimiter, self._breaks), prepend=0) + 1

    def swallowed_rows(self, width: int) -> Array:
        """Return how many rows each value would hold if its quotes meant nothing, or 0 if its lines are unlike rows.

        They are like rows if the first and last have enough fields, and nine in ten have one for each column.
        """
        if width < 2 or not self.span_lines.any():
            return np.zeros(len(self.starts), int)
        widths, first, last = self.line_widths(), self.first_lines, self._last_lines
        is_filled = np.diff(self._breaks, prepend=-1) > len(b"\r\n")
        fitting, filled = np.cumsum(np.r_[0, widths == width]), np.cumsum(np.r_[0, is_filled])
        rows, lines = fitting[last + 1] - fitting[first], filled[last + 1] - filled[first]
        like_rows = (widths[first] >= width) & (widths[last] >= width) & (10 * rows >= 9 * lines)
        return np.where(self.span_lines & like_rows, rows, 0)

    def prove_quoting(self, width: int) -> Array:
        """Return which values show a writer that quotes: names, and those with a delimiter, quote or line break."""
        needed = self.span_lines | (self._count_inside(self._delimiter) > 0) | (self._count_inside(QUOTE) > 1)
        needed |= self.first_lines == 0
        return np.asarray(needed & ~self.misclosed & ~self.never_closed & (self.swallowed_rows(width) == 0))


def guess_style(head: bytes, whole: bool, delimiter: str) -> str:
    """Return what quotes mean in the first lines of a file, which are all its lines if `whole`.

    They are doubled, unless backslashes explain them better. Between tabs or bars they mean nothing, if one is unpaired
    in a file that does not otherwise quote, and the lines from there on are all equally wide.
    """
    if b'"' not in head:
        return "doubled"
    style = "backslash" if _has_escapes(head, delimiter) else "doubled"
    if delimiter in _NEED_QUOTES:
        return style
    values = QuotedValues(Quoting(style).mask(head), delimiter)
    widths = values.line_widths()
    width = int(np.bincount(widths[widths > 1], minlength=1).argmax())
    is_unpaired = values.misclosed | (values.never_closed & whole) | (values.swallowed_rows(width) > _BEYOND_CHANCE)
    if not is_unpaired.any() or values.prove_quoting(width).any():
        return style
    lines = head.splitlines()[values.first_lines[is_unpaired][0] :]
    return "none" if {line.count(delimiter.encode()) + 1 for line in lines if line.strip()} == {width} else style


def _has_escapes(data: bytes, delimiter: str) -> bool:
    """Return whether fewer quotes are unpaired if a backslash escapes them."""
    if b"\\" not in data or b'\\"' not in data:  # the search for one byte is many times faster
        return False
    unescaped = Quoting("backslash").mask(data)
    return bool(QuotedValues(unescaped, delimiter).unpaired < QuotedValues(data, delimiter).unpaired)


def are_paired(data: bytes, delimiter: str) -> bool:
    """Return whether the quotes open and close whole fields in turn. This spares most text a closer look."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == QUOTE)
    outer = codes.take(quotes[::2] - 1, mode="clip").tobytes() + codes.take(quotes[1::2] + 1, mode="clip").tobytes()
    return len(quotes) % 2 == 0 and not outer.translate(None, b'"\r\n' + delimiter.encode())


def unmask(values: pa.Array) -> pa.Array:
    """Return a parsed column with its masked quotes put back, and without their escapes."""
    if values.type == pa.float64():
        return values
    replace = arrow.compute().replace_substring
    return replace(replace(values, _MASKED_ESCAPE, b""), _MASKED_QUOTE, b'"')


def unmask_text(text: str) -> str:
    """Return a string with its masked quotes put back, and without their escapes."""
    return text.replace(_MASKED_ESCAPE.decode(), "").replace(_MASKED_QUOTE.decode(), '"')
