"""Kernels that find the labels and entries of lines, as spans of their text, and that copy spans into columns."""

import math
from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.data.sparse.words import (
    BAR,
    COLON,
    COMMA,
    DOT,
    HASH,
    MINUS,
    PADDING,
    PLUS,
    QUOTE,
    ZERO,
    after_blanks,
    byte_at,
    eight_at,
    ends_word,
    holds,
    is_break,
    is_digit,
    name_end,
    next_break,
    number_at,
    word_end,
)
from streamgd.jit import helper, kernel, pointer

LINE, FAULT, AT, LABEL, LABEL_END, NOTE, NOTE_END = range(7)
"""What is kept of a row: where it starts, what is wrong and where, and the spans of its label and tag or comment."""
TARGET, SECOND, THIRD = range(3)
"""The numbers at the start of a row, or NaN: the label, then a query's number, or a weight and an initial score."""
ROW, NAME, NAME_END, FIRST, ENTRIES, BYTES = range(6)
"""What is kept of a group, which is the entries of one row after one name of a namespace."""
NO_BAR, BAD_HEAD, BAD_ENTRY, BAD_SCALE, OTHER_LABEL = range(1, 6)

_QID, _SHARED, _NAN, _INF = (int.from_bytes(word, "little") for word in (b"qid:", b"shared", b"nan", b"inf"))


class Found(NamedTuple):
    rows: Array
    numbers: Array
    groups: Array
    spans: Array
    """The start and length of each entry's name. A start below 0 stands for the name `-1 - start`."""
    values: Array
    counts: Array
    """Of rows and of groups."""


class Collected(NamedTuple):
    """The buffers of an Arrow map."""

    starts: Array
    offsets: Array
    names: Array
    values: Array


@helper
def _start_row(out: Found, row: int, p: int) -> None:
    for field in range(NOTE_END + 1):
        out.rows[row, field] = 0
    for field in range(THIRD + 1):
        out.numbers[row, field] = math.nan
    out.rows[row, LINE] = p


@helper
def _fail(out: Found, row: int, fault: int, p: int) -> None:
    out.rows[row, FAULT] = fault
    out.rows[row, AT] = p


@helper
def _label(text: Array, p: int, end: int, tens: Array, out: Found, row: int) -> None:
    out.rows[row, LABEL] = p
    out.rows[row, LABEL_END] = end
    out.numbers[row, TARGET] = value = number_at(text, p, byte_at(text, end), tens)[0]
    if math.isnan(value):
        shared = end - p == 6 and eight_at(text, p) & 0xFFFFFFFFFFFF == _SHARED
        if shared or holds(text, p, end, COLON) or holds(text, p, end, COMMA):
            _fail(out, row, OTHER_LABEL, p)


@helper
def _close_group(out: Found, group: int, row: int, first: int, entry: int) -> None:
    size = 0
    for n in range(first, entry):
        size += out.spans[np.uint64(n), 1]
    out.groups[group, ROW] = row
    out.groups[group, FIRST] = first
    out.groups[group, ENTRIES] = entry - first
    out.groups[group, BYTES] = size


@helper
def _add_entry(out: Found, entry: int, start: int, length: int, value: float) -> int:
    """Returns the number of the next entry. A zero takes no room."""
    out.spans[np.uint64(entry), 0] = start
    out.spans[np.uint64(entry), 1] = length
    out.values[np.uint64(entry)] = value
    return entry + (value != 0)


@helper
def _libsvm_head(text: Array, p: int, tens: Array, out: Found, row: int) -> int:
    end = word_end(text, p, HASH)
    if not holds(text, p, end, COLON):
        _label(text, p, end, tens, out, row)
        p = after_blanks(text, end)
    if eight_at(text, p) & 0xFFFFFFFF == _QID:
        out.numbers[row, SECOND], end = number_at(text, p + 4, HASH, tens)
        if not math.isnan(out.numbers[row, SECOND]):  # or else it is refused as an entry
            p = after_blanks(text, end)
    return p


@kernel
def scan_libsvm(text: Array, tens: Array, out: Found) -> None:
    """label qid:7 index:value index:value # comment"""
    p, row, entry = after_blanks(text, 0), 0, 0
    while p < len(text) - PADDING:
        if not ends_word(byte_at(text, p), HASH):
            _start_row(out, row, p)
            p = _libsvm_head(text, p, tens, out, row)
            first = entry
            while not ends_word(byte_at(text, p), HASH):
                start = p
                while is_digit(byte_at(text, p)):
                    p += 1
                value, end = number_at(text, p + 1, HASH, tens)
                if p == start or byte_at(text, p) != COLON or math.isnan(value):
                    _fail(out, row, BAD_ENTRY, start)
                    break
                while byte_at(text, start) == ZERO and start < p - 1:
                    start += 1
                entry = _add_entry(out, entry, start, p - start, value)
                p = after_blanks(text, end)
            _close_group(out, row, row, first, entry)
            if byte_at(text, p) == HASH:
                out.rows[row, NOTE] = after_blanks(text, p + 1)
                out.rows[row, NOTE_END] = next_break(text, p)
            row += 1
        p = after_blanks(text, next_break(text, p) + 1)
    out.counts[0] = out.counts[1] = row


@helper
def _vowpal_head(text: Array, p: int, tens: Array, out: Found, row: int) -> int:
    """The last word is the tag if it starts with an apostrophe or touches the bar."""
    words = 0
    while not ends_word(byte_at(text, p), BAR):
        end = word_end(text, p, BAR)
        following = after_blanks(text, end)
        value, _ = number_at(text, p, BAR, tens)
        if byte_at(text, following) == BAR and (following == end or byte_at(text, p) == QUOTE):
            out.rows[row, NOTE] = p + (byte_at(text, p) == QUOTE)
            out.rows[row, NOTE_END] = end
        elif words == TARGET:
            _label(text, p, end, tens, out, row)
        elif words <= THIRD and not math.isnan(value):
            out.numbers[row, words] = value
        elif not out.rows[row, FAULT]:
            _fail(out, row, OTHER_LABEL if holds(text, p, end, COLON) else BAD_HEAD, p)
        words += 1
        p = following
    if byte_at(text, p) != BAR:
        _fail(out, row, NO_BAR, out.rows[row, LINE])
    return p


@helper
def _is_word(text: Array, p: int) -> bool:
    """Whether what follows a colon is no attempt at a number."""
    code, letters = byte_at(text, p), eight_at(text, p) & 0xFFFFFF | 0x202020
    not_finite = letters in (_NAN, _INF) and word_end(text, p, BAR) == p + 3
    return not (is_digit(code) or code in (PLUS, MINUS, DOT) or ends_word(code, BAR) or not_finite)


@helper
def _decimal_length(number: int) -> int:
    length = 1
    while number >= 10:
        number //= 10
        length += 1
    return length


@helper
def _vowpal_entries(text: Array, p: int, scale: float, tens: Array, out: Found, entry: int) -> tuple[int, int]:
    """Returns where it stopped, which is at a word only if that is bad, and the number of the next entry."""
    nameless = 0
    while not ends_word(byte_at(text, p), BAR):
        end = name_end(text, p)
        start, length, value = p, end - p, scale
        if byte_at(text, end) == COLON:
            value, after = number_at(text, end + 1, BAR, tens)
            value *= scale
            if math.isnan(value):
                if not _is_word(text, end + 1):
                    break
                after = word_end(text, end, BAR)  # as in town:york, which no namespace scales
                length, value = after - p, 1.0
            elif not length:
                start, length = -1 - nameless, _decimal_length(nameless)
                nameless += 1
            end = after
        entry = _add_entry(out, entry, start, length, value)
        p = after_blanks(text, end)
    return p, entry


@kernel
def scan_vowpal(text: Array, tens: Array, out: Found) -> None:
    """label importance initial 'tag|namespace:scale name:value word |namespace ..."""
    p, row, group, entry = after_blanks(text, 0), 0, 0, 0
    while p < len(text) - PADDING:
        if not is_break(byte_at(text, p)):
            _start_row(out, row, p)
            p = _vowpal_head(text, p, tens, out, row)
            while byte_at(text, p) == BAR and not out.rows[row, FAULT]:
                bar, scale, first = p, 1.0, entry
                out.groups[group, NAME] = bar + 1
                out.groups[group, NAME_END] = p = name_end(text, bar + 1)
                if byte_at(text, p) == COLON:
                    scale, p = number_at(text, p + 1, BAR, tens)
                if math.isnan(scale):
                    _fail(out, row, BAD_SCALE, bar)
                    break
                p, entry = _vowpal_entries(text, after_blanks(text, p), scale, tens, out, entry)
                if not ends_word(byte_at(text, p), BAR):
                    _fail(out, row, BAD_ENTRY, p)
                    break
                _close_group(out, group, row, first, entry)
                group += 1
            row += 1
        p = after_blanks(text, next_break(text, p) + 1)
    out.counts[0] = row
    out.counts[1] = group


@helper
def _copy(text: Array, start: int, length: int, out: Array, place: int) -> None:
    """It writes up to sixteen bytes too many, which spares most names a loop."""
    done = 0
    while True:
        words = pointer(out.ctypes.data + place + done, np.int64)
        words[0] = eight_at(text, start + done)
        words[1] = eight_at(text, start + done + 8)
        done += 16
        if done >= length:
            break


@kernel
def copy_spans(text: Array, starts: Array, offsets: Array, out: Array) -> None:
    for n in range(len(starts)):
        _copy(text, starts[n], offsets[n + 1] - offsets[n], out, offsets[n])


@kernel
def collect(text: Array, found: Found, chosen: Array, out: Collected) -> None:
    """The entries of the chosen groups, which are in the order of their rows."""
    entry, place, row = 0, 0, 0
    for g in chosen:
        while row <= found.groups[g, ROW]:
            out.starts[row] = entry
            row += 1
        first = np.int64(found.groups[g, FIRST])
        for n in range(first, first + found.groups[g, ENTRIES]):
            start, length = found.spans[np.uint64(n), 0], found.spans[np.uint64(n), 1]
            if start >= 0:
                _copy(text, start, length, out.names, place)
            else:
                for digit in range(length):
                    out.names[place + length - 1 - digit] = ZERO + (-1 - start) // 10**digit % 10
            out.offsets[np.uint64(entry)] = place
            out.values[np.uint64(entry)] = found.values[np.uint64(n)]
            entry += 1
            place += length
    out.offsets[entry] = place
    for later in range(row, len(out.starts)):
        out.starts[later] = entry
