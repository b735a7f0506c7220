"""Where bytes come from: a local file, or an object in a store."""

import lzma
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from streamgd.core.errors import DataError, Interrupted, StreamgdError
from streamgd.core.messages import without_secrets
from streamgd.data.files.record import FileRecord

if TYPE_CHECKING:
    from streamgd.data.files.delta import DeltaTable

FAILURES = (OSError, EOFError, NotImplementedError, pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
REQUESTS = 16
"""How many objects of a store are asked for at once."""
CHECK_SECONDS = 1.0
"""How often a store is asked whether the object that is being read has been replaced."""
MAGIC_BYTES = 16
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

T = TypeVar("T")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns the failures of disks, stores and decompressors into a message that names the file."""
    try:
        yield
    except StreamgdError:
        raise
    except UnicodeError as error:
        raise DataError(f"{name} is not in the expected encoding ({error}). Check --encoding.") from None
    except FAILURES as error:
        cause = without_secrets(" ".join(str(error).split()))[:300].rstrip(".")
        of_content = getattr(error, "errno", None) is None and "://" not in name
        advice = " It may be cut off or damaged." if of_content else ""
        raise DataError(f"{name} cannot be read: {cause}.{advice}") from None


@dataclass(frozen=True)
class TextStream:
    """An open text."""

    read: Callable[[int], bytes]
    """Returns fewer bytes than asked for only at the end, or at a paused."""
    share: Callable[[], float]
    """About how much of the file has been read."""
    paused: Callable[[], bool] = lambda: False
    """Whether the last read was cut short because a pipe was slow. More may come."""


@dataclass
class StoredFile:
    """A file as it was when it was listed."""

    name: str
    """For messages. Never holds credentials."""
    path: str
    relative: str
    """Its path below the folder that the user named."""
    size: int | None = None
    modified: int | None = None
    filesystem: Any = None
    """A pyarrow file system, or None for the local one."""
    keys: dict[str, str | None] = field(default_factory=dict)
    """The values that folders such as year=2024 give to all its rows."""
    table: "DeltaTable | None" = None
    digests: dict[int, str] = field(default_factory=dict)
    """Those that have been taken, by the size of their chunks."""
    _etag: str | None = None
    _magic: bytes | None = None

    def __hash__(self) -> int:
        return hash((self.name, self.size, self.modified))

    def open(self) -> Any:
        """A binary file at its start."""
        if self.filesystem is None:
            self.check()
            return pa.OSFile(os.fsencode(self.path))
        file = self.filesystem.open_input_file(self.path)
        # A store's times are in whole seconds, so it is the tag that tells one upload from the next.
        etag = next((value.hex() for key, value in file.metadata().items() if key.lower() == "etag"), None)
        self._etag = self._etag or etag
        self._expect(size=file.size(), digest=etag)
        return file

    def check(self) -> None:
        """Stop if it is no longer the file that was listed."""
        with reading(self.name):
            if self.filesystem is not None:
                self.open().close()
                return
            status = os.stat(self.path)  # noqa: PTH116
        self._expect(size=status.st_size, modified=status.st_mtime_ns)

    def _expect(self, **found: Any) -> None:
        listed = FileRecord(self.name, self.keys, self.size, self.modified, self._etag)
        if listed.change(listed._replace(**found)):
            raise DataError(f"{self.name} changed while it was being read. Run again when nothing writes to it.")

    def unchanged(self, chunks: Iterator[T]) -> Iterator[T]:
        """Passes on what is read from the file, for as long as the file stays the same."""
        checked = time.monotonic()
        try:
            for chunk in chunks:
                if self.filesystem is None or time.monotonic() - checked > CHECK_SECONDS:
                    self.check()
                    checked = time.monotonic()
                yield chunk
        except DataError:
            self.check()  # a change is the cause of whatever else seems wrong
            raise
        self.check()

    def place(self) -> str:
        """Where it is, however its path was spelt."""
        if self.table:
            return self.table.place_of(self)
        return self.name if self.filesystem else os.path.realpath(self.path)

    def local_path(self) -> Path | None:
        return None if self.filesystem else Path(self.path)

    def peek(self, size: int) -> bytes:
        """Its first bytes. The very first are often asked for, and a store takes two requests to give them."""
        if self._magic is not None and size <= MAGIC_BYTES:
            return self._magic[:size]
        with reading(self.name), self.open() as file:
            start = bytes(file.read(max(size, MAGIC_BYTES)))
        self._magic = start[:MAGIC_BYTES]
        return start[:size]

    def follow(self, offset: int, patience: float) -> TextStream | None:
        """Return a pipe's text from `offset` on, in reads that wait for about `patience` seconds at most."""
        return None

    def stop(self, signal: Interrupted) -> bool:
        """Ask a pipe to hand on the rows that it has taken, and then raise the signal. Says whether it will."""
        return False

    def allow_seeking(self) -> None:
        """Called by formats that cannot be read from front to back."""

    def start_last_pass(self) -> None:
        """Called before the read that is not just a look."""

    def close(self) -> None:
        pass


def partition_keys(path: str) -> dict[str, str | None]:
    """Return the values that the folders of a path, such as year=2024, give."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value == HIVE_NULL else unquote(value) for key, is_pair, value in pairs if key and is_pair
    }


def for_each(look: Callable[[StoredFile], T], files: Sequence[StoredFile]) -> Iterator[T]:
    """A short look at each file, in order. A store takes long to answer, so it gets several requests at once."""
    if not any(file.filesystem for file in files):
        yield from map(look, files)
        return
    with ThreadPoolExecutor(REQUESTS) as pool:
        yield from pool.map(look, files)
