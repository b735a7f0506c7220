"""Writing to a terminal or a log. Names and levels from the data never act as control codes."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamgd.training.progress import Status

_BAR_SECONDS, _LOG_SECONDS = 0.2, 15.0


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def result(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def result_as_json(value: Any) -> None:
    print(json.dumps(value))


def aligned(rows: list[list[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(len(printable(row[n])) for row in rows) for n in range(len(rows[0]))]
    lines = ([printable(row[0]).ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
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
