"""A text as kernels step through its words and numbers."""

import math
from typing import NamedTuple

import numpy as np

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.jit import address, bytes_between, count_ones, helper, kernel, pointer, trailing_zeros

PADDING = 128
"""So many line breaks follow a text, so that every loop stops and names can be copied many bytes at a time."""
TAB, LF, CR, SPACE, HASH, QUOTE, PLUS, COMMA, MINUS, DOT, ZERO, COLON, SMALL_E, BAR = b"\t\n\r #'+,-.0:e|"
_TENS = np.array([float(f"1e{power}") for power in range(310)])
_MOST_DIGITS = 18  # that an integer holds
_SURE_BITS = 56  # of a word that is read at any bit


class PaddedText(NamedTuple):
    start: int
    size: int
    stops: int
    """The address of a bit for each byte, which is set where a name would end."""


class ByteCounts(NamedTuple):
    """How many bytes of each sort a text has. Some of the padding counts too."""

    stops: int
    breaks: int
    bars: int
    beyond_ascii: int


def surveyed(data: bytes) -> tuple[PaddedText, ByteCounts, Array]:
    """The last is the memory that the text lies in."""
    padded, counts = (len(data) + PADDING) // 64 * 64 + 64, np.zeros(len(ByteCounts._fields), np.int64)
    memory = allocate((padded + padded // 8,), np.uint8)
    memory[: len(data)] = np.frombuffer(data, np.uint8)
    memory[len(data) : padded] = LF
    _survey(address(memory), memory[padded:].view(np.int64), counts)
    return PaddedText(address(memory), len(data), address(memory) + padded), ByteCounts(*counts.tolist()), memory


@kernel
def _survey(start: int, stops: Array, counts: Array) -> None:
    for n in range(len(stops)):
        at = start + 64 * n
        breaks = bytes_between(at, LF, LF) | bytes_between(at, CR, CR)
        bars, colons = bytes_between(at, BAR, BAR), bytes_between(at, COLON, COLON)
        stops[n] = breaks | bars | colons | bytes_between(at, SPACE, SPACE) | bytes_between(at, TAB, TAB)
        for sort, bits in enumerate((stops[n], breaks, bars, bytes_between(at, 0x80, 0xFF))):
            counts[sort] += count_ones(bits)


@helper
def byte_at(text: PaddedText, p: int) -> int:
    return np.int64(pointer(text.start, np.uint8)[p])  # type: ignore[return-value]


@helper
def eight_at(text: PaddedText, p: int) -> int:
    return pointer(text.start + p, np.int64)[0]  # type: ignore[no-any-return]


@helper
def is_blank(code: int) -> bool:
    return (code == SPACE) | (code == TAB)


@helper
def is_break(code: int) -> bool:
    return (code == LF) | (code == CR)


@helper
def ends_word(code: int, mark: int) -> bool:
    """Whether this byte ends a word, in a format where `mark` does too."""
    return is_blank(code) | is_break(code) | (code == mark)


@helper
def is_digit(code: int) -> bool:
    return ZERO <= code <= ZERO + 9


@helper
def after_blanks(text: PaddedText, p: int) -> int:
    while is_blank(byte_at(text, p)):
        p += 1
    return p


@helper
def word_end(text: PaddedText, p: int, mark: int) -> int:
    while not ends_word(byte_at(text, p), mark):
        p += 1
    return p


@helper
def name_end(text: PaddedText, p: int) -> int:
    """Without a branch for each byte, since the processor cannot guess how long a name is."""
    while True:
        length = trailing_zeros(pointer(text.stops + (p >> 3), np.int64)[0] >> (p & 7))
        if length < _SURE_BITS:
            return p + length
        p += _SURE_BITS


@helper
def next_break(text: PaddedText, p: int) -> int:
    while not is_break(byte_at(text, p)):
        p += 1
    return p


@helper
def holds(text: PaddedText, start: int, end: int, code: int) -> bool:
    while start < end and byte_at(text, start) != code:
        start += 1
    return start < end


@helper
def _exponent(text: PaddedText, p: int) -> tuple[int, int]:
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
def _with_digits(text: PaddedText, p: int, number: int) -> tuple[int, int]:
    """The number with the digits from here on appended, and where they end. It may overflow."""
    while is_digit(byte_at(text, p)):
        number = 10 * number + byte_at(text, p) - ZERO
        p += 1
    return number, p


@helper
def _leading_digits(text: PaddedText, start: int, end: int, whole: int) -> tuple[int, int]:
    """Of a long number with so many digits before its point: those that count, and their power of ten."""
    number, power = 0, whole
    for p in range(start, end):
        if number < 10 ** (_MOST_DIGITS - 1) and byte_at(text, p) != DOT:
            number = 10 * number + byte_at(text, p) - ZERO
            power -= 1
    return number, power


@helper
def number_at(text: PaddedText, p: int, mark: int) -> tuple[float, int]:
    """The rest of a word as a finite number, or NaN, and where the number ends.

    Up to 15 digits give the nearest float. With more, or beyond 1e22, it may be the one next to that.
    """
    sign = byte_at(text, p)
    p += (sign == MINUS) | (sign == PLUS)
    first = p
    digits, p = _with_digits(text, p, 0)
    whole, point = p - first, byte_at(text, p) == DOT
    digits, p = _with_digits(text, p + point, digits)
    count = p - first - point
    if not count:
        return math.nan, p
    power = whole - count
    if count > _MOST_DIGITS:
        digits, power = _leading_digits(text, first, p, whole)
    exponent, p = _exponent(text, p)
    power += exponent
    factor = _TENS[min(abs(power), len(_TENS) - 1)]
    value = digits / factor if power < 0 else digits * factor if digits else 0.0
    if not ends_word(byte_at(text, p), mark) or value == math.inf:
        return math.nan, p
    return -value if sign == MINUS else value, p
