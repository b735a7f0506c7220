"""The lines of a live stream, as they come. Each is one row, so that a bad one can spoil no other."""

import csv
import json
import os
import re
import select
import sys
from contextlib import suppress
from typing import Any

from streamgd.core.errors import DataError

_LONGEST_LINE = 1 << 22  # bytes
_READ = 1 << 16  # bytes
_MOST_BEFORE_HEADER = 10  # lines
_NUMBER = re.compile(r" *-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)? *")  # 007 is a code


class Lines:
    """Reads only when it is asked, so that nothing is taken from a pipe and then lost at a signal."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.unfinished = b""
        """The start of a line whose end has not come."""
        self.ended = False

    def wait(self, seconds: float) -> bool:
        """Return whether there is something to read within this time. Windows cannot tell, so there `read` waits."""
        return sys.platform == "win32" or bool(select.select([self._descriptor], [], [], seconds)[0])

    def read(self) -> list[bytes]:
        """Return the lines that are complete. Of one that is too long, only enough is kept to show that."""
        data = os.read(self._descriptor, _READ)
        self.ended = not data
        if self.ended and self.unfinished:
            data = b"\n"
        *lines, rest = (self.unfinished + data).split(b"\n")
        self.unfinished = rest[: _LONGEST_LINE + 1]
        return lines


class Parser:
    """The first line that is a JSON object, or a CSV header that has the target, settles the format."""

    def __init__(self, target: str, verbatim: set[str]) -> None:
        self._target, self._verbatim = target, verbatim
        self._is_json = False
        self._names: list[str] = []
        self._delimiter = ","
        self._unknown = 0

    def check_format(self, ended: bool) -> None:
        """Refuse a stream that has shown no sign of either format, in its first lines or by its end."""
        if self._unknown >= (1 if ended else _MOST_BEFORE_HEADER) and not (self._is_json or self._names):
            raise DataError(f"The data is neither JSON Lines nor CSV with a header that has {self._target!r}.")

    def row(self, line: bytes) -> dict[str, Any] | None:
        """Return a line's values by column, or None for a header or a blank line."""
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
        return _object(text) if self._is_json else self._record(text)

    def _find_format(self, text: str) -> None:
        if text.startswith("{"):
            self._is_json = True
            return
        for delimiter in ",;\t|":
            with suppress(DataError):
                names = [name.strip() for name in _cells(text, delimiter)]
                if self._target in names and len({*names}) == len(names):
                    self._names, self._delimiter = names, delimiter
                    return
        self._unknown += 1
        raise DataError(f"The line is no JSON object, nor a CSV header of distinct names that has {self._target!r}.")

    def _record(self, text: str) -> dict[str, Any] | None:
        cells = _cells(text, self._delimiter)
        if len(cells) != len(self._names):
            raise DataError(f"The line has {len(cells)} fields, but the header has {len(self._names)}.")
        if cells[0].strip() == self._names[0] and [cell.strip() for cell in cells] == self._names:
            return None  # the header, which comes again with each new file of a log
        pairs = zip(self._names, cells, strict=True)
        return {name: (cell if name in self._verbatim else _typed(cell)) if cell else None for name, cell in pairs}


def _object(text: str) -> dict[str, Any]:
    try:
        row = json.loads(text)
    except ValueError as error:
        raise DataError(
            f"The line is not valid JSON: {getattr(error, 'msg', 'a number has too many digits')}."
        ) from None
    if not isinstance(row, dict):
        raise DataError("The line is not a JSON object.")
    return row


def _cells(text: str, delimiter: str) -> list[str]:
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
