"""Where bytes come from: a local file, or an object in a store such as S3.

`listing.py` makes a `StoredFile` for each, and the readers in `formats/` open it whenever they need bytes. It refuses
to be read once it differs from what was listed. `pipe.py` has the subclass for pipes.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from streamgd.core.errors import DataError, Interrupted
from streamgd.data.files.delta import DeltaTable
from streamgd.data.files.errors import reading
from streamgd.data.files.partitions import Partition
from streamgd.data.files.record import FileRecord

_PARALLEL_REQUESTS = 16  # a store takes long to answer, but answers many requests at once
_CHECK_SECONDS = 1.0  # how often a store is asked whether an object was replaced, which costs a request
MAGIC_BYTES = 16
"""So many bytes at the start of a file tell its format or its compression."""

T = TypeVar("T")


@dataclass(frozen=True)
class TextStream:
    """An open text, which is read from front to back as UTF-8 bytes."""

    read: Callable[[int], bytes]
    """Returns fewer bytes than asked for only at the end, or when a pipe has paused."""
    share: Callable[[], float]
    """Returns about how much of the file has been read, from 0 to 1."""
    paused: Callable[[], bool] = lambda: False
    """Returns whether the last read was cut short because a pipe was slow. More may come."""


@dataclass
class StoredFile:
    """A file as it was when it was listed."""

    name: str
    """What messages call it. It never holds credentials."""
    path: str
    """Its absolute path in its file system."""
    relative: str
    """Its path below the folder that the user named."""
    size: int | None = None
    """Its bytes, or None for a pipe."""
    modified: int | None = None
    """The time of its last change, in nanoseconds."""
    filesystem: Any = None
    """A pyarrow file system, or None for the local one."""
    partition: Partition = field(default_factory=dict)
    table: DeltaTable | None = None
    """The Delta table that it belongs to."""
    digests: dict[int, str] = field(default_factory=dict)
    """The digests that `changes.py` has taken so far, by the size of their excerpts."""
    _etag: str | None = None
    _magic: bytes | None = None

    def __hash__(self) -> int:
        return hash((self.name, self.size, self.modified))

    def open(self) -> Any:
        """Return a binary file object at the start. Raises DataError if the file has changed since it was listed."""
        if self.filesystem is None:
            self.check_unchanged()
            return pa.OSFile(os.fsencode(self.path))
        file = self.filesystem.open_input_file(self.path)
        # A store's times are in whole seconds, so it is the tag that tells one upload from the next.
        etag = next((value.hex() for key, value in file.metadata().items() if key.lower() == "etag"), None)
        self._etag = self._etag or etag
        self._check_as_listed(size=file.size(), digest=etag)
        return file

    def check_unchanged(self) -> None:
        """Raise DataError if this is no longer the file that was listed."""
        with reading(self.name):
            if self.filesystem is not None:
                self.open().close()
                return
            status = os.stat(self.path)  # noqa: PTH116
        self._check_as_listed(size=status.st_size, modified=status.st_mtime_ns)

    def _check_as_listed(self, **found: Any) -> None:
        """Raise DataError if these fields of the file's record differ from those that it was listed with."""
        listed = FileRecord(self.name, self.partition, self.size, self.modified, self._etag)
        if listed.change(listed._replace(**found)):
            raise DataError(f"{self.name} changed while it was being read. Run again when nothing writes to it.")

    def while_unchanged(self, chunks: Iterator[T]) -> Iterator[T]:
        """Pass on what is being read from the file, and raise DataError once the file has changed."""
        checked = time.monotonic()
        try:
            for chunk in chunks:
                if self.filesystem is None or time.monotonic() - checked > _CHECK_SECONDS:
                    self.check_unchanged()
                    checked = time.monotonic()
                yield chunk
        except DataError:
            self.check_unchanged()  # a change is the cause of whatever else seems wrong
            raise
        self.check_unchanged()

    def address(self) -> str:
        """Return where the file is, however the user wrote its path: a real path, a URL or a place in a Delta table."""
        if self.table:
            return self.table.address_of(self.path)
        return self.name if self.filesystem else os.path.realpath(self.path)

    def local_path(self) -> Path | None:
        """Return the file's path on this machine, or None if it has none."""
        return None if self.filesystem else Path(self.path)

    def peek(self, size: int) -> bytes:
        """Return the first `size` bytes. The magic bytes are cached, since a store takes two requests to give them."""
        if self._magic is not None and size <= MAGIC_BYTES:
            return self._magic[:size]
        with reading(self.name), self.open() as file:
            start = bytes(file.read(max(size, MAGIC_BYTES)))
        self._magic = start[:MAGIC_BYTES]
        return start[:size]

    # Only a pipe has work to do in the methods below.

    def follow(self, offset: int, patience: float) -> TextStream | None:
        """Return a pipe's text from `offset` on, in reads that wait about `patience` seconds at most, or else None."""
        return None

    def request_stop(self, signal: Interrupted) -> bool:
        """Ask a pipe to hand on the rows that it has taken, and then raise the signal. Return whether it will."""
        return False

    @property
    def has_few_lines(self) -> bool:
        """Return whether this is a pipe that has paused before it gave enough lines to show its columns' kinds."""
        return False

    def wait_for_more(self) -> None:
        """Wait until such a pipe has given more, or has ended."""

    def allow_seeking(self) -> None:
        """Make `open` return a file that can seek, for a format that cannot be read from front to back."""

    def start_last_pass(self) -> None:
        """Take note that nothing which is read from now on will be asked for again."""

    def close(self) -> None:
        """Release what is held open between reads."""


def map_files(function: Callable[[StoredFile], T], files: Sequence[StoredFile]) -> Iterator[T]:
    """Yield the result for each file, in order. If any are in a store, several are worked on at once."""
    if not any(file.filesystem for file in files):
        yield from map(function, files)
        return
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        yield from pool.map(function, files)
