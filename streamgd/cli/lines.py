"""Reads the lines of a live stream as they come, and turns each into a row for `cli/learn.py`.

The readers of `data/` work on blocks. Here each line is one row of JSON or CSV, so that a bad one spoils no other.
"""

import csv
import json
import os
import random
import re
from contextlib import suppress
from typing import Any

from streamgd.core.errors import DataError
from streamgd.core.pipes import wait_to_read

TOO_DEEP = "The line is nested too deeply."
_LONGEST_LINE = 1 << 22  # bytes. A stream without line breaks must not fill the memory
_READ = 1 << 16  # bytes, as many as a pipe holds
_MOST_BEFORE_HEADER = 10  # lines. `tail -f` may begin in the middle of one
_SEPARATOR = random.SystemRandom().randrange(10**17, 10**18)  # a number that no line will hold
_NUMBER = re.compile(r" *-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)? *")  # 007 is a code


class Lines:
    """The lines of a file or pipe. It reads only when it is asked, so that a signal loses nothing."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.unfinished = b""
        """The start of a line whose end has not come."""
        self.ended = False

    def wait(self, seconds: float) -> bool:
        """Return whether there is something to read within this time."""
        return wait_to_read(self._descriptor, seconds)

    def read(self) -> list[bytes]:
        """Return the lines that are complete. Of one that is too long, only enough is kept to show that."""
        data = os.read(self._descriptor, _READ)
        self.ended = not data
        if self.ended and self.unfinished:
            data = b"\n"
        *lines, rest = (self.unfinished + data).split(b"\n")
        self.unfinished = rest[: _LONGEST_LINE + 1]
        return lines


class LineParser:
    """Turns lines into rows. The first JSON object, or CSV header that has the target, settles the format."""

    def __init__(self, target: str, text_columns: set[str]) -> None:
        """The CSV fields of `text_columns` stay text, even if they look like numbers."""
        self._target, self._text_columns = target, text_columns
        self._is_json = False
        self._names: list[str] = []
        self._delimiter = ","
        self._unknown_lines = 0
        """Those that came before the format was known."""

    def check_format(self, ended: bool) -> None:
        """Refuse a stream that has shown no sign of either format, in its first lines or by its end."""
        if self._unknown_lines >= (1 if ended else _MOST_BEFORE_HEADER) and not (self._is_json or self._names):
            raise DataError(f"The data is neither JSON Lines nor CSV with a header that has {self._target!r}.")

    def rows(self, lines: list[bytes]) -> list[dict[str, Any] | DataError | None]:
        """Return for each line its values by column, or what is wrong with it, or None for a header or a blank line."""
        if self._is_json and (objects := _json_objects(lines)) is not None:
            return objects
        rows: list[dict[str, Any] | DataError | None] = []
        for line in lines:
            try:
                rows.append(self._row(line))
            except DataError as error:
                rows.append(error)
        return rows

    def _row(self, line: bytes) -> dict[str, Any] | None:
        """Return the values of a line by column, or None if it is no row. A bad line raises a DataError."""
        if not (self._is_json or self._names) and line.strip():
            self._find_format(line.decode("utf-8-sig", "replace").strip())
        if len(line) > _LONGEST_LINE:
            raise DataError(f"The line is longer than {_LONGEST_LINE >> 20} MiB.")
        try:
            text = line.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            raise DataError("The line is not in UTF-8. Convert the stream, as with iconv.") from None
        if not text.strip():
            return None
        return _json_object(text) if self._is_json else self._csv_row(text)

    def _find_format(self, text: str) -> None:
        """Take the format from a line, or raise DataError if it shows none."""
        if text.startswith("{"):
            self._is_json = True
            return
        for delimiter in ",;\t|":
            with suppress(DataError):
                names = [name.strip() for name in _cells(text, delimiter)]
                if self._target in names and len({*names}) == len(names):
                    self._names, self._delimiter = names, delimiter
                    return
        self._unknown_lines += 1
        raise DataError(f"The line is no JSON object, nor a CSV header of distinct names that has {self._target!r}.")

    def _csv_row(self, text: str) -> dict[str, Any] | None:
        """Return the values of a line of CSV by column, or None for a repeated header."""
        cells = _cells(text, self._delimiter)
        if len(cells) != len(self._names):
            raise DataError(f"The line has {len(cells)} fields, but the header has {len(self._names)}.")
        if cells[0].strip() == self._names[0] and [cell.strip() for cell in cells] == self._names:
            return None  # the header, which comes again with each new file of a log
        pairs = zip(self._names, cells, strict=True)
        return {name: (cell if name in self._text_columns else _typed(cell)) if cell else None for name, cell in pairs}


def _json_objects(lines: list[bytes]) -> list[Any] | None:
    """Return the object on each line, or None if some line holds anything else.

    They are decoded as one array, which takes half the time. The separators between them come out as its own items
    only if no value has run on from one line into the next.
    """
    text = (b"\n,%d," % _SEPARATOR).join(lines)
    if len(text) > _LONGEST_LINE:
        return None
    try:
        items = json.loads(f"[{text.decode()}]")
    except (ValueError, RecursionError):
        return None
    objects: list[Any] = items[::2]
    is_sound = items[1::2] == [_SEPARATOR] * (len(lines) - 1) and {*map(type, objects)} == {dict}
    return objects if is_sound and len(objects) == len(lines) else None


def _json_object(text: str) -> dict[str, Any]:
    """Return the object on a line of JSON, or raise a DataError."""
    try:
        row = json.loads(text)
    except RecursionError:
        raise DataError(TOO_DEEP) from None
    except ValueError as error:
        reason = getattr(error, "msg", "a number has too many digits")
        raise DataError(f"The line is not valid JSON: {reason}.") from None
    if not isinstance(row, dict):
        raise DataError("The line is not a JSON object.")
    return row


def _cells(text: str, delimiter: str) -> list[str]:
    """Return the fields of one line of CSV."""
    if text.count('"') % 2:
        raise DataError("The line has a quote that is not closed. A field cannot hold a line break here.")
    try:
        return next(csv.reader([text], delimiter=delimiter, strict=True), [])
    except csv.Error as error:
        raise DataError(f"The line is not valid CSV: {error}.") from None


def _typed(cell: str) -> str | float:
    """Return a cell as the number that it would be in JSON, or else as it is."""
    if not (number := _NUMBER.fullmatch(cell)):
        return cell
    return float(cell) if number.lastindex else int(cell)
