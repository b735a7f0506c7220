"""Standard input and pipes, which pass only once, and may be slow or never end."""

import io
import math
import os
import select
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from streamgd.core.errors import DataError, Interrupted
from streamgd.data.files.errors import reading
from streamgd.data.files.file import StoredFile, TextStream

_LEAST_LOOK = 1.0  # seconds for which a pipe is given to show its columns
_QUIET = 0.01  # the share of the patience after which a pipe counts as quiet
_POLL = 0.1  # seconds between looks for a stop
_ENOUGH_LINES, _ENOUGH_BYTES = 32, 1 << 16  # either is enough of a slow pipe to show the kinds of its columns


class Stream(StoredFile):
    """What is read before the last pass is remembered, so no row is lost."""

    def __init__(self, name: str, stream: IO[bytes], temp_dir: Path | None, owned: bool) -> None:
        super().__init__(name, name, name)
        self._stream, self._temp_dir, self._owned = stream, temp_dir, owned
        self._seen = bytearray()
        self._remember = True
        self._forgot = False
        self._copy: IO[bytes] | None = None
        self._began = math.inf
        """When its first bytes came."""
        self._followed = self._ended = False
        self._has_paused = False
        self._stop: Interrupted | None = None

    def _mode(self) -> int:
        with suppress(OSError, ValueError):
            return os.fstat(self._stream.fileno()).st_mode
        return 0

    def open(self) -> Any:
        if self._copy is not None:
            self._copy.seek(0)
            return os.fdopen(os.dup(self._copy.fileno()), "rb", buffering=0)
        if self._forgot:
            raise DataError(f"{self.name} cannot be read twice.")
        return io.BufferedReader(_Replay(self))

    def peek(self, size: int) -> bytes:
        """A whole line is enough to show that it is text, and the next may be long in coming."""
        with reading(self.name), self.open() as stream:
            return bytes(stream.readline(size) if self._copy is None else stream.read(size))

    def follow(self, offset: int, patience: float) -> TextStream | None:
        if os.name != "posix" or self._forgot or not self._mode() or stat.S_ISREG(self._mode()):
            return None
        self._followed = True
        follower = _Follower(self, offset, patience)
        return TextStream(follower.read, lambda: 0.0, lambda: follower.paused)

    def request_stop(self, signal: Interrupted) -> bool:
        accepted = self._followed and not self._stop and (self._remember or not self._ended)
        self._stop = signal
        return accepted

    def check_unchanged(self) -> None:
        pass

    def local_path(self) -> Path | None:
        """The file that a shell has redirected to standard input."""
        return Path(f"/dev/fd/{self._stream.fileno()}") if stat.S_ISREG(self._mode()) else None

    def read_at(self, position: int, size: int) -> bytes:
        """Return some bytes as soon as there are any, and none at the end."""
        if position < len(self._seen):
            return bytes(self._seen[position : position + size])
        data: bytes = getattr(self._stream, "read1", self._stream.read)(size)
        self._began, self._ended = min(self._began, time.monotonic()), not data
        if self._remember:
            self._seen += data
        else:
            self._seen, self._forgot = bytearray(), True
        return data

    def has_come(self, position: int, since: float, patience: float) -> bool:
        """Wait for the byte at `position`, or the end, while rows that have waited `since` then can wait longer.

        Only a first look waits for a pipe that has fallen quiet.
        """
        if position < len(self._seen):
            return True
        if self.has_few_lines:  # only `wait_for_more` adds to them, so that all parts of one look see the same
            return False
        deadline = min(since + patience, time.monotonic() + _QUIET * patience)
        if self._remember:
            deadline = max(deadline, self._began + max(_LEAST_LOOK, patience))
        while not self._stop and (left := deadline - time.monotonic()) > 0:
            if self._is_ready(min(left, _POLL)):
                return True
        self._has_paused = True
        return False

    @property
    def has_few_lines(self) -> bool:
        is_open = self._remember and self._has_paused and not (self._ended or self._stop)
        return is_open and len(self._seen) < _ENOUGH_BYTES and self._seen.count(b"\n") < _ENOUGH_LINES

    def wait_for_more(self) -> None:
        with suppress(Interrupted):  # the last pass raises it, once it has handed on the rows
            self.wait(len(self._seen))
            self.read_at(len(self._seen), _ENOUGH_BYTES)

    def wait(self, position: int) -> None:
        """Wait until more has come. A stop is raised here, when all that came before it has been handed on."""
        while not self._stop:
            if position < len(self._seen) or self._is_ready(_POLL):
                return
        raise self._stop

    def _is_ready(self, seconds: float) -> bool:
        watch = select.poll()
        watch.register(self._stream, select.POLLIN)
        return bool(watch.poll(1000 * seconds))

    def allow_seeking(self) -> None:
        if self._copy is None:
            copy = tempfile.TemporaryFile(dir=self._temp_dir)  # noqa: SIM115
            self.start_last_pass()
            shutil.copyfileobj(self.open(), copy)
            copy.flush()
            self._copy = copy

    def start_last_pass(self) -> None:
        self._remember = False

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
        if self._owned:
            self._stream.close()


class _Replay(io.RawIOBase):
    """A stream from its start."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._position = stream, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Follower:
    """A pipe's text from some place on. A read is cut short by a paused, and the next then waits for more."""

    def __init__(self, stream: Stream, position: int, patience: float) -> None:
        self._stream, self._position, self._patience = stream, position, patience
        self.paused = False

    def read(self, size: int) -> bytes:
        parts, end, waited = [], self._position + size, self.paused
        if waited:
            self._stream.wait(self._position)
        since, self.paused = time.monotonic(), False
        while self._position < end:
            if not (waited or self._stream.has_come(self._position, since, self._patience)):
                self.paused = True
                break
            if not (data := self._stream.read_at(self._position, min(end - self._position, 1 << 20))):
                break
            parts.append(data)
            self._position += len(data)
            waited = False
        return b"".join(parts)
