"""Kernels that go through libsvm and Vowpal Wabbit text once, and find each row's label and entries.

`ScannedLines` gives them arrays that are large enough for any text. `p` is always a position in the text, and a row's
*head* is what comes before its entries. A bad row is marked, and the scan goes on with the next line.
"""

import math
from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.data.formats.sparse.words import (
    BAR,
    COLON,
    COMMA,
    DOT,
    HASH,
    MINUS,
    PLUS,
    QUOTE,
    SPACE,
    TAB,
    ZERO,
    PaddedText,
    after_blanks,
    byte_at,
    eight_at,
    ends_word,
    holds,
    is_blank,
    is_break,
    is_digit,
    name_end,
    next_break,
    number_at,
    word_end,
)
from streamgd.jit import helper, kernel, pointer

LINE, FAULT, FAULT_AT, LABEL, LABEL_END, NOTE, NOTE_END = range(7)
"""The fields of a row: where it starts, what is wrong and where, and the spans of its label and tag or comment."""
TARGET, WEIGHT, OFFSET = range(3)
"""The numbers at the start of a row, in Vowpal Wabbit's order. One that is not given is NaN."""
QID = WEIGHT
"""libsvm has the number of a query in that place."""
ROW, NAME, NAME_END, FIRST_ENTRY, END_ENTRY = range(5)
"""The fields of a group: its row, the span of its namespace's name, and the range of its entries."""
NO_BAR, BAD_HEAD, BAD_ENTRY, BAD_SCALE, OTHER_LABEL = range(1, 6)
"""The values of FAULT, which is 0 in a good row. `vowpal.py` words each of them."""

_QID_WORD, _SHARED_WORD, _NAN_WORD, _INF_WORD = (
    int.from_bytes(word, "little") for word in (b"qid:", b"shared", b"nan", b"inf")
)
"""Short words as `eight_at` reads them, once the further bytes are masked off."""


class ScannedEntries(NamedTuple):
    """The names and values of entries, as the buffers of an Arrow map, but for where its rows start."""

    offsets: Array
    """Where each entry's name starts in `names`, and where the last one ends."""
    names: Array
    values: Array


class ScanOutput(NamedTuple):
    """The arrays that a scan fills."""

    rows: Array
    """For each row, the fields from LINE to NOTE_END."""
    numbers: Array
    """For each row, the numbers from TARGET to OFFSET."""
    groups: Array
    """For each group, the fields from ROW to END_ENTRY."""
    entries: ScannedEntries
    counts: Array
    """How many rows and how many groups there are."""


@helper
def _start_row(out: ScanOutput, row: int, p: int) -> None:
    """Clear a row's fields and numbers, and record that its line starts at `p`."""
    for field in range(NOTE_END + 1):
        out.rows[row, field] = 0
    for field in range(OFFSET + 1):
        out.numbers[row, field] = math.nan
    out.rows[row, LINE] = p


@helper
def _mark_bad(out: ScanOutput, row: int, fault: int, p: int) -> None:
    """Record that a row has this fault at `p`."""
    out.rows[row, FAULT] = fault
    out.rows[row, FAULT_AT] = p


@helper
def _scan_label(text: PaddedText, p: int, end: int, out: ScanOutput, row: int) -> None:
    """Record the label between `p` and `end`, with its value if it is a number. One of several targets is a fault."""
    out.rows[row, LABEL] = p
    out.rows[row, LABEL_END] = end
    out.numbers[row, TARGET] = value = number_at(text, p, byte_at(text, end))[0]
    if math.isnan(value):
        shared = end - p == 6 and eight_at(text, p) & 0xFFFFFFFFFFFF == _SHARED_WORD
        if shared or holds(text, p, end, COLON) or holds(text, p, end, COMMA):
            _mark_bad(out, row, OTHER_LABEL, p)


@helper
def _close_group(out: ScanOutput, group: int, row: int, first: int, entry: int) -> None:
    """Record that a group of this row has the entries from `first` up to `entry`."""
    out.groups[group, ROW] = row
    out.groups[group, FIRST_ENTRY] = first
    out.groups[group, END_ENTRY] = entry


@helper
def copy_bytes(source: int, length: int, destination: int) -> None:
    """Copy bytes from one address to another. It copies up to sixteen too many, which spares most names a loop."""
    done = 0
    while True:
        words, copy = pointer(source + done, np.int64), pointer(destination + done, np.int64)
        copy[0], copy[1] = words[0], words[1]
        done += 16
        if done >= length:
            break


@helper
def _add_entry(out: ScannedEntries, entry: int, name: int, length: int, value: float) -> int:
    """Write an entry whose name lies at the address `name`, and return the number of the next. A 0 takes no room."""
    copy_bytes(name, length, out.names.ctypes.data + out.offsets[entry])
    out.offsets[entry + 1] = out.offsets[entry] + length
    out.values[entry] = value
    return entry + (value != 0)


@helper
def _scan_libsvm_head(text: PaddedText, p: int, out: ScanOutput, row: int) -> int:
    """Record a row's label and qid, if it has them, and return where its entries start."""
    end = word_end(text, p, HASH)
    if not holds(text, p, end, COLON):
        _scan_label(text, p, end, out, row)
        p = after_blanks(text, end)
    if eight_at(text, p) & 0xFFFFFFFF == _QID_WORD:
        out.numbers[row, QID], end = number_at(text, p + 4, HASH)
        if not math.isnan(out.numbers[row, QID]):  # or else it is refused as an entry
            p = after_blanks(text, end)
    return p


@kernel
def scan_libsvm(text: PaddedText, out: ScanOutput) -> None:
    """Fill `out` from lines of the form `label qid:7 index:value index:value # comment`."""
    p, row, entry = after_blanks(text, 0), 0, 0
    while p < text.size:
        if not ends_word(byte_at(text, p), HASH):
            _start_row(out, row, p)
            p = _scan_libsvm_head(text, p, out, row)
            first = entry
            while not ends_word(byte_at(text, p), HASH):
                start = p
                while is_digit(byte_at(text, p)):
                    p += 1
                value, end = number_at(text, p + 1, HASH)
                if p == start or byte_at(text, p) != COLON or math.isnan(value):
                    _mark_bad(out, row, BAD_ENTRY, start)
                    break
                while byte_at(text, start) == ZERO and start < p - 1:
                    start += 1
                entry = _add_entry(out.entries, entry, text.start + start, p - start, value)
                p = after_blanks(text, end)
            _close_group(out, row, row, first, entry)
            if byte_at(text, p) == HASH:
                out.rows[row, NOTE] = after_blanks(text, p + 1)
                out.rows[row, NOTE_END] = next_break(text, p)
            row += 1
        p = after_blanks(text, next_break(text, p) + 1)
    out.counts[0] = out.counts[1] = row


@helper
def _scan_vowpal_head(text: PaddedText, p: int, out: ScanOutput, row: int) -> int:
    """Record a row's label, importance, initial prediction and tag, and return the position of its first bar.

    The last word is the tag if it starts with an apostrophe or touches the bar. What stands before the first tab is
    dropped, as Vowpal Wabbit drops it.
    """
    words, tab = 0, p
    while byte_at(text, tab) == SPACE or not ends_word(byte_at(text, tab), BAR):
        tab += 1
    if byte_at(text, tab) == TAB:
        p = after_blanks(text, tab)
    while not ends_word(byte_at(text, p), BAR):
        end = word_end(text, p, BAR)
        following = after_blanks(text, end)
        value, _ = number_at(text, p, BAR)
        if byte_at(text, following) == BAR and (following == end or byte_at(text, p) == QUOTE):
            out.rows[row, NOTE] = p + (byte_at(text, p) == QUOTE)
            out.rows[row, NOTE_END] = end
        elif words == TARGET:
            _scan_label(text, p, end, out, row)
        elif words <= OFFSET and not math.isnan(value):
            out.numbers[row, words] = value
        elif not out.rows[row, FAULT]:
            _mark_bad(out, row, OTHER_LABEL if holds(text, p, end, COLON) else BAD_HEAD, p)
        words += 1
        p = following
    if byte_at(text, p) != BAR:
        _mark_bad(out, row, NO_BAR, out.rows[row, LINE])
    return p


@helper
def _is_word(text: PaddedText, p: int) -> bool:
    """Return whether the text at `p`, which follows a colon, is a word and no failed attempt at a number."""
    code, letters = byte_at(text, p), eight_at(text, p) & 0xFFFFFF | 0x202020  # three, in lower case
    not_finite = letters in (_NAN_WORD, _INF_WORD) and word_end(text, p, BAR) == p + 3
    return not (is_digit(code) or code in (PLUS, MINUS, DOT) or ends_word(code, BAR) or not_finite)


@helper
def _scan_vowpal_entries(text: PaddedText, p: int, scale: float, out: ScannedEntries, entry: int) -> tuple[int, int]:
    """Write the entries of one namespace, and return where they end and the number of the next entry.

    If one is bad, the position is the start of that word.
    """
    while True:
        end = name_end(text, p)
        if byte_at(text, end) != COLON:
            if end > p:
                entry = _add_entry(out, entry, text.start + p, end - p, scale)
        else:
            value, after = number_at(text, end + 1, BAR)
            if math.isnan(value * scale):
                if not _is_word(text, end + 1):
                    return p, entry
                after = word_end(text, end, BAR)  # as in town:york, which no namespace scales
                entry = _add_entry(out, entry, text.start + p, after - p, 1.0)
            elif end > p:
                entry = _add_entry(out, entry, text.start + p, end - p, value * scale)
            else:
                return p, entry
            end = after
        if not is_blank(byte_at(text, end)):
            return end, entry
        p = end + 1


@kernel
def scan_vowpal(text: PaddedText, out: ScanOutput) -> None:
    """Fill `out` from lines of the form `label importance initial 'tag|namespace:scale name:value word |...`."""
    p, row, group, entry = after_blanks(text, 0), 0, 0, 0
    while p < text.size:
        if not is_break(byte_at(text, p)):
            _start_row(out, row, p)
            p = _scan_vowpal_head(text, p, out, row)
            while byte_at(text, p) == BAR and not out.rows[row, FAULT]:
                bar, scale, first = p, 1.0, entry
                out.groups[group, NAME] = bar + 1
                out.groups[group, NAME_END] = p = name_end(text, bar + 1)
                if byte_at(text, p) == COLON:
                    scale, p = number_at(text, p + 1, BAR)
                if math.isnan(scale):
                    _mark_bad(out, row, BAD_SCALE, bar)
                    break
                p, entry = _scan_vowpal_entries(text, p, scale, out.entries, entry)
                if not ends_word(byte_at(text, p), BAR):
                    _mark_bad(out, row, BAD_ENTRY, p)
                    break
                _close_group(out, group, row, first, entry)
                group += 1
            row += 1
        p = after_blanks(text, next_break(text, p) + 1)
    out.counts[0] = row
    out.counts[1] = group


@kernel
def copy_spans(text: PaddedText, starts: Array, offsets: Array, out: Array) -> None:
    """Copy spans of the text end to end: the one at `starts[n]` goes to `out[offsets[n] : offsets[n + 1]]`."""
    for n in range(len(starts)):
        copy_bytes(text.start + starts[n], offsets[n + 1] - offsets[n], out.ctypes.data + offsets[n])
