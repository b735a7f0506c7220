"""Checkpoints of a model that learns events.

`learner.py` and `api/live.py` count their rows here. A checkpoint is an ordinary model file, which is replaced whole.
"""

import threading
from pathlib import Path

from streamgd.core.messages import log
from streamgd.interval import Interval
from streamgd.model import file
from streamgd.training import storage
from streamgd.training.state import State

_QUICK = 1 << 20  # bytes. A smaller model is written at once, which takes hardly longer than to start a thread


def _version_of(path: Path) -> tuple[int, int] | None:
    """Return what changes whenever a file is replaced, or None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Saver:
    """Saves a model to one path at an interval.

    Events wait only for a copy of a large model. A thread writes that, and Python waits for it before it exits.
    """

    def __init__(self, path: Path, interval: Interval) -> None:
        self.path = path
        self.interval = interval
        self._writer: threading.Thread | None = None
        self._failure: Exception | None = None
        self._version = _version_of(path)
        """The file as this model last knew it, by which another writer is noticed."""
        self._warned = False

    def __reduce__(self) -> tuple[type, tuple[Path, Interval]]:
        return Saver, (self.path, self.interval)

    def count(self, state: State, rows: int) -> None:
        """Count rows that have been learned, and save if that is due and the last checkpoint is written."""
        if not self.interval.advance(rows) or (self._writer and self._writer.is_alive()):
            return
        self.interval.restart()
        self.wait()
        contents, size = storage.snapshot(state)
        if size < _QUICK:
            self._save(contents)
        else:
            self._writer = threading.Thread(target=self._save_on_thread, args=(contents,), daemon=False)
            self._writer.start()

    def _save(self, contents: file.Contents) -> None:
        """Write the file, with a warning the first time that it replaces another writer's."""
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

    def _save_on_thread(self, contents: file.Contents) -> None:
        """Save, and keep any error for `wait` to raise on the model's own thread."""
        try:
            self._save(contents)
        except Exception as error:
            self._failure = error

    def wait(self) -> None:
        """Wait until the last checkpoint has been written, and raise its error if that failed."""
        if self._writer:
            self._writer.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
