"""Checkpoints of a model that learns events."""

import threading
from pathlib import Path

from streamgd.core.messages import log
from streamgd.interval import Interval
from streamgd.model import file
from streamgd.training import storage
from streamgd.training.state import State

_QUICK = 1 << 20  # bytes


def _version_of(path: Path) -> tuple[int, int] | None:
    """Return what changes whenever a file is replaced, or None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Saver:
    """Events wait only for a copy of a large model. A thread writes that, and Python waits for it before it exits."""

    def __init__(self, path: Path, interval: Interval) -> None:
        self.path = path
        self.interval = interval
        self._writer: threading.Thread | None = None
        self._failure: Exception | None = None
        self._version = _version_of(path)
        self._warned = False

    def __reduce__(self) -> tuple[type, tuple[Path, Interval]]:
        return Saver, (self.path, self.interval)

    def count(self, state: State, rows: int) -> None:
        if not self.interval.advance(rows) or (self._writer and self._writer.is_alive()):
            return
        self.interval.restart()
        self.wait()
        contents, size = storage.snapshot(state)
        if size < _QUICK:
            self._save(contents)
        else:
            self._writer = threading.Thread(target=self._write, args=(contents,), daemon=False)
            self._writer.start()

    def _save(self, contents: file.Contents) -> None:
        if not self._warned and _version_of(self.path) not in (None, self._version):
            self._warned = True
            log.warning(
                "Another process or model has written %s, and this checkpoint replaces what that one learned. "
                "Give each worker a checkpoint of its own, or let only one learn.",
                self.path,
            )
        file.save(contents, self.path, compact=False)
        self.saved(self.path)

    def saved(self, path: Path) -> None:
        """Take note that this model has itself just been written to a path."""
        if path.resolve() == self.path.resolve():
            self._version = _version_of(path)

    def _write(self, contents: file.Contents) -> None:
        try:
            self._save(contents)
        except Exception as error:
            self._failure = error

    def wait(self) -> None:
        """Until the last checkpoint has been written. If that failed, this raises its error."""
        if self._writer:
            self._writer.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
