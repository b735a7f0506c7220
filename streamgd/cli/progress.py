"""The progress display of `train`: a bar on a terminal, and an occasional line in a log.

The job calls a watcher after each batch. That asks for the job's `Status` only when something is due to be shown.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from streamgd.cli.terminal import say

if TYPE_CHECKING:
    from streamgd.training.job import Status

_BAR_SECONDS, _LOG_SECONDS = 0.2, 15.0  # between two updates


class _Pace:
    """Measures the rows per second since the first status, and the time left in the pass under way."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        """The time and the rows read at the first status."""
        self._activity = ""
        self._pass_start = (0.0, 0.0)
        """The time and the fraction done at the first status of that activity."""

    def update(self, status: "Status") -> str:
        """Take in a status, and return the rows, the speed, the time left and the loss, as far as they are known."""
        now = time.monotonic()
        if self._first is None:
            self._first = (now, status.rows_read)
        if self._activity != status.activity:
            self._activity, self._pass_start = status.activity, (now, status.fraction or 0.0)
        first_time, first_rows = self._first
        start_time, start_fraction = self._pass_start
        words = [f"{status.rows_read:,} rows"]
        if now > first_time:
            words.append(f"{(status.rows_read - first_rows) / (now - first_time):,.0f} rows/s")
        if status.fraction and status.fraction > start_fraction:
            left = round((now - start_time) * (1 - status.fraction) / (status.fraction - start_fraction))
            words.append(f"{left // 60}:{left % 60:02} left")
        if status.loss is not None:
            words.append(f"loss {status.loss:.5g}")
        return ", ".join(words)


@contextmanager
def progress_display(quiet: bool) -> Iterator[Callable[[Callable[[], "Status"]], None]]:
    """Yield the watcher for a job, and take the bar away when the job ends."""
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
        words, share = pace.update(status), status.fraction
        if bar:
            bar.update(task, description=status.activity, total=1 if share else share, completed=share, words=words)
        elif due:  # not at once, so that a short job logs nothing
            say(f"{status.activity}: {'' if share is None else f'{share:.0%}, '}{words}")
        due = time.monotonic() + (_BAR_SECONDS if bar else _LOG_SECONDS)

    try:
        yield watch
    finally:
        if bar:
            bar.stop()
