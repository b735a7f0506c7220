"""Checkpoints of a model that learns events."""

import threading
from pathlib import Path

from streamgd.interval import Interval
from streamgd.model import file
from streamgd.training import storage
from streamgd.training.state import State

_QUICK = 1 << 20  # bytes


class Saver:
    """Events wait only for a copy of a large model. A thread writes that, and Python waits for it before it exits."""

    def __init__(self, path: Path, interval: Interval) -> None:
        self.path = path
        self.interval = interval
        self._writer: threading.Thread | None = None
        self._failure: Exception | None = None

    def __reduce__(self) -> tuple[type, tuple[Path, Interval]]:
        return Saver, (self.path, self.interval)

    def count(self, state: State, rows: int) -> None:
        if not self.interval.due(rows) or (self._writer and self._writer.is_alive()):
            return
        self.interval.restart()
        self.wait()
        contents, size = storage.snapshot(state)
        if size < _QUICK:
            file.save(contents, self.path, compact=False)
        else:
            self._writer = threading.Thread(target=self._write, args=(contents,), daemon=False)
            self._writer.start()

    def _write(self, contents: file.Contents) -> None:
        try:
            file.save(contents, self.path, compact=False)
        except Exception as error:
            self._failure = error

    def wait(self) -> None:
        """Until the last checkpoint has been written. If that failed, this raises its error."""
        if self._writer:
            self._writer.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
