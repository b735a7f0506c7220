"""A text as kernels step through its words and numbers.

`pad_text` prepares it, and the kernels of `scanning.py` and `groups.py` call the helpers. `p` is a position in the
text. No helper checks for the end, since line breaks follow it.
"""

import math
from typing import NamedTuple

import numpy as np

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.jit import address, bytes_between, count_ones, helper, kernel, pointer, trailing_zeros

PADDING = 128
"""So many line breaks follow a text, so that every loop stops and names can be copied many bytes at a time."""
TAB, LF, CR, SPACE, HASH, QUOTE, PLUS, COMMA, MINUS, DOT, ZERO, COLON, SMALL_E, BAR = b"\t\n\r #'+,-.0:e|"
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(310)])
_MAX_DIGITS = 18  # so many digits always fit a 64-bit integer
_SURE_BITS = 56  # at least so many of 64 bits are left when a read starts inside a byte


class PaddedText(NamedTuple):
    """A text in memory, followed by PADDING line breaks."""

    start: int
    """The address of its first byte."""
    size: int
    """Its bytes, without the padding."""
    stops: int
    """The address of a bit for each byte, which is set where a name would end."""


class ByteCounts(NamedTuple):
    """How many bytes of each sort a text has. Some of the padding counts too."""

    stops: int
    """Blanks, line breaks, bars and colons, which bound the number of entries."""
    breaks: int
    bars: int
    non_ascii: int


def pad_text(data: bytes) -> tuple[PaddedText, ByteCounts, Array]:
    """Return a padded copy of the text, the counts of its bytes, and the memory that must be kept while it is used."""
    padded, counts = (len(data) + PADDING) // 64 * 64 + 64, np.zeros(len(ByteCounts._fields), np.int64)
    memory = allocate((padded + padded // 8,), np.uint8)
    memory[: len(data)] = np.frombuffer(data, np.uint8)
    memory[len(data) : padded] = LF
    _mark_stops(address(memory), memory[padded:].view(np.int64), counts)
    return PaddedText(address(memory), len(data), address(memory) + padded), ByteCounts(*counts.tolist()), memory


@kernel
def _mark_stops(start: int, stops: Array, counts: Array) -> None:
    """Set the bits of `stops` for the text at the address `start`, 64 at a time, and add up the `ByteCounts`."""
    for n in range(len(stops)):
        at = start + 64 * n
        breaks = bytes_between(at, LF, LF) | bytes_between(at, CR, CR)
        bars, colons = bytes_between(at, BAR, BAR), bytes_between(at, COLON, COLON)
        stops[n] = breaks | bars | colons | bytes_between(at, SPACE, SPACE) | bytes_between(at, TAB, TAB)
        for field, bits in enumerate((stops[n], breaks, bars, bytes_between(at, 0x80, 0xFF))):
            counts[field] += count_ones(bits)


@helper
def byte_at(text: PaddedText, p: int) -> int:
    """Return the byte at `p`."""
    return np.int64(pointer(text.start, np.uint8)[p])  # type: ignore[return-value]


@helper
def eight_at(text: PaddedText, p: int) -> int:
    """Return the eight bytes from `p` on as one integer, whose lowest byte is the first."""
    return pointer(text.start + p, np.int64)[0]  # type: ignore[no-any-return]


@helper
def is_blank(code: int) -> bool:
    """Return whether a byte is a space or a tab."""
    return (code == SPACE) | (code == TAB)


@helper
def is_break(code: int) -> bool:
    """Return whether a byte ends a line."""
    return (code == LF) | (code == CR)


@helper
def ends_word(code: int, mark: int) -> bool:
    """Return whether a byte is a blank, a line break or the format's own `mark`."""
    return is_blank(code) | is_break(code) | (code == mark)


@helper
def is_digit(code: int) -> bool:
    return ZERO <= code <= ZERO + 9


@helper
def after_blanks(text: PaddedText, p: int) -> int:
    """Return the first position from `p` on that is no space or tab."""
    while is_blank(byte_at(text, p)):
        p += 1
    return p


@helper
def word_end(text: PaddedText, p: int, mark: int) -> int:
    """Return the first position from `p` on with a blank, a line break or `mark`."""
    while not ends_word(byte_at(text, p), mark):
        p += 1
    return p


@helper
def name_end(text: PaddedText, p: int) -> int:
    """Return the first position from `p` on with a blank, a line break, a bar or a colon.

    It has no branch for each byte, since the processor cannot guess how long a name is.
    """
    while True:
        length = trailing_zeros(pointer(text.stops + (p >> 3), np.int64)[0] >> (p & 7))
        if length < _SURE_BITS:
            return p + length
        p += _SURE_BITS


@helper
def next_break(text: PaddedText, p: int) -> int:
    """Return the position of the next line break."""
    while not is_break(byte_at(text, p)):
        p += 1
    return p


@helper
def holds(text: PaddedText, start: int, end: int, code: int) -> bool:
    """Return whether the byte `code` occurs from `start` up to `end`."""
    while start < end and byte_at(text, start) != code:
        start += 1
    return start < end


@helper
def _exponent_at(text: PaddedText, p: int) -> tuple[int, int]:
    """Return the exponent that is written at `p`, as in e-05, and where it ends. Without one, return 0 and `p`."""
    if byte_at(text, p) | SPACE != SMALL_E:  # that bit makes a letter lower case
        return 0, p
    sign, value = byte_at(text, p + 1), 0
    end = p + 1 + ((sign == MINUS) | (sign == PLUS))
    if not is_digit(byte_at(text, end)):
        return 0, p
    while is_digit(byte_at(text, end)):
        value = min(10 * value + byte_at(text, end) - ZERO, 1 << 30)
        end += 1
    return -value if sign == MINUS else value, end


@helper
def _append_digits(text: PaddedText, p: int, number: int) -> tuple[int, int]:
    """Return the number with the digits from `p` on appended, and where they end. It may overflow."""
    while is_digit(byte_at(text, p)):
        number = 10 * number + byte_at(text, p) - ZERO
        p += 1
    return number, p


@helper
def _leading_digits(text: PaddedText, start: int, end: int, whole: int) -> tuple[int, int]:
    """Return the first digits of a long number, and their power of ten. It has `whole` digits before its point."""
    number, power = 0, whole
    for p in range(start, end):
        if number < 10 ** (_MAX_DIGITS - 1) and byte_at(text, p) != DOT:
            number = 10 * number + byte_at(text, p) - ZERO
            power -= 1
    return number, power


@helper
def number_at(text: PaddedText, p: int, mark: int) -> tuple[float, int]:
    """Return the rest of a word as a finite number, or else NaN, and where the number ends.

    Up to 15 digits give the nearest float. With more, or beyond 1e22, it may be the one next to that.
    """
    sign = byte_at(text, p)
    p += (sign == MINUS) | (sign == PLUS)
    first = p
    digits, p = _append_digits(text, p, 0)
    whole, point = p - first, byte_at(text, p) == DOT
    digits, p = _append_digits(text, p + point, digits)
    count = p - first - point
    if not count:
        return math.nan, p
    power = whole - count
    if count > _MAX_DIGITS:
        digits, power = _leading_digits(text, first, p, whole)
    exponent, p = _exponent_at(text, p)
    power += exponent
    factor = _POWERS_OF_TEN[min(abs(power), len(_POWERS_OF_TEN) - 1)]
    value = 0.0  # and not 0 * inf
    if digits:
        value = digits / factor if power < 0 else digits * factor
    if not ends_word(byte_at(text, p), mark) or value == math.inf:
        return math.nan, p
    return -value if sign == MINUS else value, p
