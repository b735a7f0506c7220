"""Lines, quotes and records in a text, found with NumPy. `codes` are the bytes of a text as an array.

A record is a line, unless a line break is inside quotes. A quote inside a field (5" pipe) opens nothing. `cutting.py`
uses this to end chunks, and `csv/` for all that pyarrow's parser does not tell.
"""

import re
from functools import cached_property

import numpy as np

from streamgd.core.arrays import Array

QUOTE, SPACE, TAB, CR, LF = b'" \t\r\n'
_END_OF_FILE = 0x1A  # Ctrl-Z, with which old programs end a text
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
        is_odd = lengths % 2 == 1
        self.starts = quotes[firsts[is_odd]]
        self.ends = self.starts + lengths[is_odd]
        """Where each odd run starts and ends."""
        before = self.starts - 1
        if delimiter != " " and (codes[before] == SPACE).any():  # spaces may pad the start of a field
            solid = np.r_[-1, np.flatnonzero(codes != SPACE)]
            before = solid[np.searchsorted(solid, self.starts) - 1]
        toggles = (before < 0) | (codes[before] == ord(delimiter)) | (codes[before] == CR) | (codes[before] == LF)
        count = np.cumsum(toggles)
        toggles_in_a_row = count - np.maximum.accumulate(np.where(toggles, 0, count))
        self.inside_after = toggles_in_a_row % 2 == 1
        """Whether the bytes after each odd run are inside quotes."""
        self.known_from = len(codes) if toggles.all() else int(self.starts[toggles.argmin()])
        """The position from which that holds even if the first byte is inside quotes."""

    def outside(self, positions: Array) -> Array:
        """Return those of the positions that are not inside quotes."""
        if not len(self.starts):
            return positions
        inside = np.r_[False, self.inside_after][np.searchsorted(self.starts, positions)]
        return np.asarray(positions[~inside])


def line_ends(codes: Array) -> Array:
    """Return the position of the last byte of each line break."""
    ends = codes == CR
    ends[:-1] &= codes[1:] != LF
    return np.flatnonzero(ends | (codes == LF))


def count_lines(data: bytes) -> int:
    """Return the number of line breaks, each of which is LF, CR or CR LF."""
    codes = np.frombuffer(data, np.uint8)
    return len(line_ends(codes)) if b"\r" in data else int(np.count_nonzero(codes == LF))


class Records:
    """The records of a delimited text, by their number. Each includes its line break."""

    def __init__(self, data: bytes, delimiter: str) -> None:
        self.data, self.delimiter = data, delimiter
        self.codes = np.frombuffer(data, np.uint8)
        self.quotes = Quotes(self.codes, delimiter)
        ends = self.quotes.outside(line_ends(self.codes)) + 1
        self.bounds = np.r_[0, ends[ends < len(data)], len(data)] if data else np.zeros(1, np.int64)
        """Where each record starts, and where the last one ends."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]]

    @cached_property
    def widths(self) -> Array:
        """The number of fields in each record."""
        delimiters = self.quotes.outside(np.flatnonzero(self.codes == ord(self.delimiter)))
        return np.diff(np.searchsorted(delimiters, self.bounds)) + 1

    def are_rows(self, width: int) -> Array:
        """Return which records are rows: those that are filled, and those with an empty field for each column."""
        return np.asarray(self.are_filled(width) | ((self.widths == width) & (width > 1)))

    def are_filled(self, width: int) -> Array:
        """Return which records are not blank. In a table of one column, "" is a row with a missing value."""
        solid = np.ones(256, bool)
        solid[[SPACE, TAB, CR, LF, _END_OF_FILE, ord(self.delimiter)]] = False
        solid[QUOTE] = width == 1
        return np.logical_or.reduceat(solid[self.codes], self.bounds[:-1])

    def select(self, chosen: Array) -> bytes:
        """Return the text of the records that are marked in `chosen`."""
        return self.data if chosen.all() else self.codes[np.repeat(chosen, np.diff(self.bounds))].tobytes()


def split_fields(record: str, delimiter: str) -> list[str]:
    """Return the fields of one record, trimmed and without their quotes."""
    if '"' not in record:
        return list(map(str.strip, record.split(delimiter)))
    mark = re.escape(delimiter)
    padding = "" if delimiter == " " else " *"
    fields = re.findall(rf'(?:{padding}"((?:[^"]++|"")*+)")?([^{mark}]*){mark}', record + delimiter)
    return [(quoted.replace('""', '"') + rest).strip() for quoted, rest in fields]
