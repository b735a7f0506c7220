"""Helpers of kernels that step through the words and numbers of a text."""

import math

import numpy as np

from streamgd.arrays import Array
from streamgd.jit import helper, pointer

PADDING = 32
"""So many line breaks follow a text, so that every loop stops and names can be copied many bytes at a time."""
TAB, LF, CR, SPACE, HASH, QUOTE, PLUS, COMMA, MINUS, DOT, ZERO, COLON, SMALL_E, BAR = b"\t\n\r #'+,-.0:e|"
_ONES, _ABOVE_SPACES, _COLONS, _BARS, _TOP_BITS = (
    np.uint64(0x0101010101010101 * code) for code in (1, SPACE + 1, COLON, BAR, 0x80)
)
_MOST_DIGITS = 10**17


@helper
def byte_at(text: Array, p: int) -> int:
    return np.int64(text[np.uint64(p)])  # type: ignore[return-value]  # unsigned, which spares a test for p < 0


@helper
def eight_at(text: Array, p: int) -> int:
    return pointer(text.ctypes.data + p, np.int64)[0]  # type: ignore[no-any-return]


@helper
def _blank(code: int) -> bool:
    return (code == SPACE) | (code == TAB)


@helper
def is_break(code: int) -> bool:
    return (code == LF) | (code == CR)


@helper
def ends_word(code: int, mark: int) -> bool:
    """Whether this byte ends a word, in a format where `mark` does too."""
    return _blank(code) | is_break(code) | (code == mark)


@helper
def is_digit(code: int) -> bool:
    return ZERO <= code <= ZERO + 9


@helper
def after_blanks(text: Array, p: int) -> int:
    while _blank(byte_at(text, p)):
        p += 1
    return p


@helper
def word_end(text: Array, p: int, mark: int) -> int:
    while not ends_word(byte_at(text, p), mark):
        p += 1
    return p


@helper
def _before_stop(text: Array, p: int) -> int:
    """How many of eight bytes come before the first that is a colon, a bar or at most a space."""
    word = np.uint64(eight_at(text, p))
    stops = ((word - _ABOVE_SPACES) | ((word ^ _COLONS) - _ONES) | ((word ^ _BARS) - _ONES)) & ~word & _TOP_BITS
    passed = (stops - np.uint64(1)) & ~stops & _TOP_BITS
    return np.int64((passed >> np.uint64(7)) * _ONES >> np.uint64(56))  # type: ignore[return-value]


@helper
def name_end(text: Array, p: int) -> int:
    """Sixteen bytes at a time, since the processor cannot guess how long a name is."""
    while True:
        first = _before_stop(text, p)
        length = first + (-(first >> 3) & _before_stop(text, p + 8))
        p += length
        if length < 16:
            if ends_word(byte_at(text, p), BAR) | (byte_at(text, p) == COLON):
                return p
            p += 1  # a control character


@helper
def next_break(text: Array, p: int) -> int:
    while not is_break(byte_at(text, p)):
        p += 1
    return p


@helper
def holds(text: Array, start: int, end: int, code: int) -> bool:
    while start < end and byte_at(text, start) != code:
        start += 1
    return start < end


@helper
def _exponent(text: Array, p: int) -> tuple[int, int]:
    """The e-05 of a number, or 0, and where it ends."""
    if byte_at(text, p) | SPACE != SMALL_E:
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
def number_at(text: Array, p: int, mark: int, tens: Array) -> tuple[float, int]:
    """The rest of a word as a finite number, or NaN, and where the number ends.

    Up to 15 digits give the nearest float. With more, or beyond 1e22, it may be the one next to that.
    """
    sign = byte_at(text, p)
    p += (sign == MINUS) | (sign == PLUS)
    first, digits, power = p, 0, 0
    while is_digit(byte_at(text, p)):
        if digits < _MOST_DIGITS:
            digits = 10 * digits + byte_at(text, p) - ZERO
        else:
            power += 1
        p += 1
    if byte_at(text, p) == DOT:
        p += 1
        first += 1
        while is_digit(byte_at(text, p)):
            if digits < _MOST_DIGITS:
                digits = 10 * digits + byte_at(text, p) - ZERO
                power -= 1
            p += 1
    if p == first:
        return math.nan, p
    exponent, p = _exponent(text, p)
    power += exponent
    factor = tens[np.uint64(min(abs(power), len(tens) - 1))]
    value = digits / factor if power < 0 else digits * factor if digits else 0.0
    if not ends_word(byte_at(text, p), mark) or value == math.inf:
        return math.nan, p
    return -value if sign == MINUS else value, p
