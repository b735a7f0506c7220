"""Standard input and named pipes, which pass only once, and may be slow or never end.

A job opens each file several times before its last pass: to tell its format, to find its header, and for a sample. A
`Pipe` remembers what those looks read, and replays it. Text from a slow pipe is handed on whenever the pipe pauses.
"""

import io
import math
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from streamgd.core.errors import DataError, Interrupted
from streamgd.core.pipes import wait_to_read
from streamgd.data.files.errors import reading
from streamgd.data.files.file import StoredFile, TextStream

_FIRST_LOOK_SECONDS = 1.0  # how long a pipe is given to show its columns
_QUIET_SHARE = 0.01  # the share of the patience after which a pipe counts as quiet
_POLL_SECONDS = 0.1  # how long a wait lasts before it looks for a signal
_ENOUGH_LINES, _ENOUGH_BYTES = 32, 1 << 16  # either is enough of a slow pipe to show the kinds of its columns


class Pipe(StoredFile):
    """A binary stream as a file that can be opened again until the last pass. If `owned`, it is closed at the end."""

    def __init__(self, name: str, stream: IO[bytes], temp_dir: Path | None, owned: bool) -> None:
        super().__init__(name, name, name)
        self._stream, self._temp_dir, self._owned = stream, temp_dir, owned
        self._remembered = bytearray()
        """All bytes that were read before the last pass."""
        self._is_remembering = True
        self._has_forgotten = False
        """The last pass has gone beyond those bytes, so they were dropped."""
        self._temp_copy: IO[bytes] | None = None
        """All of the pipe in a temporary file, for a format that must seek."""
        self._first_bytes_at = math.inf
        self._is_followed = self._has_paused = self._has_ended = False
        self._signal: Interrupted | None = None
        """The signal to raise once the rows that have come are handed on."""

    def _file_mode(self) -> int:
        """Return the mode that tells a pipe from a redirected file, or 0 if the stream has no file descriptor."""
        with suppress(OSError, ValueError):
            return os.fstat(self._stream.fileno()).st_mode
        return 0

    def open(self) -> Any:
        if self._temp_copy is not None:
            self._temp_copy.seek(0)
            return os.fdopen(os.dup(self._temp_copy.fileno()), "rb", buffering=0)
        if self._has_forgotten:
            raise DataError(f"{self.name} cannot be read twice.")
        return io.BufferedReader(_Replay(self))

    def peek(self, size: int) -> bytes:
        """Return the first `size` bytes, or only the first line: that shows it is text, and the next may be far off."""
        with reading(self.name), self.open() as stream:
            return bytes(stream.readline(size) if self._temp_copy is None else stream.read(size))

    def follow(self, offset: int, patience: float) -> TextStream | None:
        if self._has_forgotten or not self._file_mode() or stat.S_ISREG(self._file_mode()):
            return None
        self._is_followed = True
        follower = _Follower(self, offset, patience)
        return TextStream(follower.read, lambda: 0.0, lambda: follower.paused)

    def request_stop(self, signal: Interrupted) -> bool:
        accepted = self._is_followed and not self._signal and (self._is_remembering or not self._has_ended)
        self._signal = signal
        return accepted

    def check_unchanged(self) -> None:
        pass

    def local_path(self) -> Path | None:
        """Return the path of the file that a shell has redirected to standard input, if it is one."""
        return Path(f"/dev/fd/{self._stream.fileno()}") if stat.S_ISREG(self._file_mode()) else None

    def read_at(self, position: int, size: int) -> bytes:
        """Return up to `size` bytes as soon as there are any, and none at the end.

        The `position` lies among the remembered bytes, or else is that of the next byte to come.
        """
        if position < len(self._remembered):
            return bytes(self._remembered[position : position + size])
        data: bytes = getattr(self._stream, "read1", self._stream.read)(size)
        self._first_bytes_at = min(self._first_bytes_at, time.monotonic())
        self._has_ended = not data
        if self._is_remembering:
            self._remembered += data
        else:
            self._remembered = bytearray()
            self._has_forgotten = True
        return data

    def wait_briefly(self, position: int, since: float, patience: float) -> bool:
        """Return whether the byte at `position`, or the end, comes before the pipe counts as paused.

        It is paused once it falls quiet, or `patience` seconds after the time `since`. A first look waits longer, so
        that it has some rows.
        """
        if position < len(self._remembered):
            return True
        if self.has_few_lines:  # only `wait_for_more` adds to them, so that all parts of one look see the same
            return False
        deadline = min(since + patience, time.monotonic() + _QUIET_SHARE * patience)
        if self._is_remembering:
            deadline = max(deadline, self._first_bytes_at + max(_FIRST_LOOK_SECONDS, patience))
        while not self._signal and (left := deadline - time.monotonic()) > 0:
            if self._poll(min(left, _POLL_SECONDS)):
                return True
        self._has_paused = True
        return False

    @property
    def has_few_lines(self) -> bool:
        is_open = self._is_remembering and self._has_paused and not (self._has_ended or self._signal)
        return is_open and len(self._remembered) < _ENOUGH_BYTES and self._remembered.count(b"\n") < _ENOUGH_LINES

    def wait_for_more(self) -> None:
        with suppress(Interrupted):  # the last pass raises it, once it has handed on the rows
            self.wait(len(self._remembered))
            self.read_at(len(self._remembered), _ENOUGH_BYTES)

    def wait(self, position: int) -> None:
        """Wait for the byte at `position`. A signal is raised here, when all that came before it has been handed on."""
        while not self._signal:
            if position < len(self._remembered) or self._poll(_POLL_SECONDS):
                return
        raise self._signal

    def _poll(self, seconds: float) -> bool:
        """Wait up to so many seconds for the stream to have bytes or to end, and return whether it did."""
        return wait_to_read(self._stream.fileno(), seconds)

    def allow_seeking(self) -> None:
        if self._temp_copy is None:
            copy = tempfile.TemporaryFile(dir=self._temp_dir)  # noqa: SIM115
            self.start_last_pass()
            shutil.copyfileobj(self.open(), copy)
            copy.flush()
            self._temp_copy = copy

    def start_last_pass(self) -> None:
        self._is_remembering = False

    def close(self) -> None:
        if self._temp_copy is not None:
            self._temp_copy.close()
        if self._owned:
            self._stream.close()


class _Replay(io.RawIOBase):
    """A pipe from its start, as a file whose reads wait for their bytes."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._pipe.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Follower:
    """A pipe's text from some position on. A read is cut short when the pipe pauses, and the next waits for more."""

    def __init__(self, pipe: Pipe, position: int, patience: float) -> None:
        self._pipe, self._position, self._patience = pipe, position, patience
        self.paused = False

    def read(self, size: int) -> bytes:
        has_waited = self.paused
        if has_waited:
            self._pipe.wait(self._position)
        self.paused = False
        parts, end, since = [], self._position + size, time.monotonic()
        while self._position < end:
            if not (has_waited or self._pipe.wait_briefly(self._position, since, self._patience)):
                self.paused = True
                break
            data = self._pipe.read_at(self._position, min(end - self._position, 1 << 20))
            if not data:
                break
            parts.append(data)
            self._position += len(data)
            has_waited = False
        return b"".join(parts)
