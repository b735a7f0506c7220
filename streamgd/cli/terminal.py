"""Writing to a terminal or a log. Names and levels from the data never act as control codes."""

import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from streamgd.core.files import occupy_standard_descriptors, writing
from streamgd.core.messages import printable, without_secrets

if TYPE_CHECKING:
    from streamgd.training.job import Status

_BAR_SECONDS, _LOG_SECONDS = 0.2, 15.0
_LONGEST_NAME = 72


class _Messages(io.TextIOWrapper):
    """Standard error, which other libraries' logs pass too. No work stops because a message has nowhere to go."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(without_secrets(text))
        return len(text)


def prepare_streams() -> None:
    """Set up the process's standard streams. Python leaves None for one that is closed."""
    occupy_standard_descriptors()
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    unbuffered = io.FileIO(2, "w", closefd=False)
    sys.stderr = _Messages(unbuffered, sys.stdout.encoding, "backslashreplace", write_through=True)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def result(*lines: str) -> None:
    with writing("to standard output"):
        print(*map(printable, lines), sep="\n", flush=True)


def result_as_json(value: Any) -> None:
    result(json.dumps(value))


def result_as_code(text: str) -> None:
    """For another program, which needs every character as it is, in UTF-8."""
    if sys.stdout.isatty():
        result(*text.split("\n"))
        return
    with writing("to standard output"):
        sys.stdout.buffer.write(f"{text}\n".encode())
        sys.stdout.buffer.flush()


def shortened(name: str) -> str:
    """Printable, and without its middle if it is long."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 23]}...{name[-20:]}"


def aligned(rows: list[list[str]]) -> list[str]:
    """The first column, of names, to the left, and the others to the right."""
    rows = [[shortened(name), *others] for name, *others in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return ["  ".join(cells).rstrip() for cells in lines]


class _Pace:
    """Rows per second, and the time left in the pass under way."""

    def __init__(self) -> None:
        self.first: tuple[float, int] | None = None
        self.start = ("", 0.0, 0.0)

    def words(self, status: "Status") -> str:
        now, words = time.monotonic(), [f"{status.rows_read:,} rows"]
        self.first = self.first or (now, status.rows_read)
        if self.start[0] != status.activity:
            self.start = (status.activity, now, status.fraction or 0.0)
        if now > self.first[0]:
            words.append(f"{(status.rows_read - self.first[1]) / (now - self.first[0]):,.0f} rows/s")
        if status.fraction and status.fraction > self.start[2]:
            left = round((now - self.start[1]) * (1 - status.fraction) / (status.fraction - self.start[2]))
            words.append(f"{left // 60}:{left % 60:02} left")
        return ", ".join(words if status.loss is None else [*words, f"loss {status.loss:.5g}"])


@contextmanager
def progress(quiet: bool) -> Iterator[Callable[[Callable[[], "Status"]], None]]:
    """A job's watcher: a bar on a terminal, and an occasional line in a log."""
    pace, due, bar = _Pace(), 0.0, None
    if sys.stderr.isatty() and not quiet:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn

        columns = ("{task.description}", BarColumn(20), TaskProgressColumn(), "{task.fields[words]}")
        bar = Progress(*columns, console=Console(stderr=True), transient=True)
        task = bar.add_task("Starting", total=None, words="")
        bar.start()

    def watch(get_status: Callable[[], "Status"]) -> None:
        nonlocal due
        if quiet or time.monotonic() < due:
            return
        status = get_status()
        words, share = pace.words(status), status.fraction
        if bar:
            bar.update(task, description=status.activity, total=share and 1, completed=share, words=words)
        elif due:
            say(f"{status.activity}: {'' if share is None else f'{share:.0%}, '}{words}")
        due = time.monotonic() + (_BAR_SECONDS if bar else _LOG_SECONDS)

    try:
        yield watch
    finally:
        if bar:
            bar.stop()
