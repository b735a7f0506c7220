"""Writes the command's results to standard output, and its messages to standard error.

All that a person may read passes through here, so that names and levels from the data never act as control codes.
"""

import io
import json
import os
import sys
from contextlib import suppress
from typing import Any

from streamgd.core.files import occupy_standard_descriptors, writing
from streamgd.core.messages import printable, without_secrets

_LONGEST_NAME = 72  # so that one name does not push a table off the screen


class _StandardError(io.TextIOWrapper):
    """A standard error that drops secrets, from any library. No work stops because it cannot be written."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(without_secrets(text))
        return len(text)


def prepare_streams() -> None:
    """Set up the process's standard streams. Python leaves None for one that is closed."""
    occupy_standard_descriptors()
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    # For a file or a pipe, Windows would choose a code page that lacks most of the world's letters.
    encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
    sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    unbuffered = os.fdopen(2, "wb", buffering=0, closefd=False)  # unlike FileIO, this knows Windows' console
    sys.stderr = _StandardError(unbuffered, sys.stdout.encoding, "backslashreplace", write_through=True)


def say(*lines: str) -> None:
    """Write lines of a message to standard error."""
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def result(*lines: str) -> None:
    """Write lines of a result to standard output."""
    with writing("to standard output"):
        print(*map(printable, lines), sep="\n", flush=True)


def result_as_json(value: Any) -> None:
    result(json.dumps(value))


def result_as_code(text: str) -> None:
    """Write text for another program, with every character as it is, in UTF-8. A terminal gets it printable."""
    if sys.stdout.isatty():
        result(*text.split("\n"))
        return
    with writing("to standard output"):
        sys.stdout.buffer.write(f"{text}\n".encode())
        sys.stdout.buffer.flush()


def shorten(name: str) -> str:
    """Return a name printable, and without its middle if it is long."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 23]}...{name[-20:]}"


def align(rows: list[list[str]]) -> list[str]:
    """Return a table as lines. The first column, of names, is aligned to the left, and the others to the right."""
    rows = [[shorten(name), *others] for name, *others in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return ["  ".join(cells).rstrip() for cells in lines]
