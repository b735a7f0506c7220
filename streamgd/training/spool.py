"""Encoded rows on disk, for data that cannot be read again, is slow to parse, or must be shuffled."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from streamgd.batch import Batch
from streamgd.buffers import pooled
from streamgd.errors import StreamgdError
from streamgd.features.encoder import Encoder

SUFFIXES = (".values.spool", ".slots.spool", ".fold.spool")
_RESERVE = 256 << 20  # left free, so that a checkpoint still fits


class NoRoom(StreamgdError):
    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"Cannot keep temporary data in {folder}: {reason}. Give a --temp-dir with more room.")


def files_of(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in SUFFIXES]


def exists(path: Path) -> bool:
    return all(file.exists() for file in files_of(path)[:2])


def row_sizes(encoder: Encoder) -> tuple[int, int]:
    """The bytes of a row's values, and of its slots."""
    values, slots, *_ = encoder.no_rows()
    return 8 * values.shape[1], 4 * slots.shape[1]


def check_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size + min(size, _RESERVE) > free:
        raise NoRoom(folder, f"it needs about {size / 1e6:,.0f} MB more, and {free / 1e6:,.0f} MB are free")


class Spool:
    """A file for each part of the rows. Without a path they vanish with the process."""

    def __init__(self, encoder: Encoder, folder: Path, path: Path | None) -> None:
        self.encoder, self.folder, self.path, self._sizes = encoder, folder, path, row_sizes(encoder)
        self._lock = threading.Lock()
        try:
            self._files: list[IO[bytes]] = [
                self._open(name) for name in (files_of(path) if path else [None] * len(SUFFIXES))
            ]
        except OSError as error:
            raise NoRoom(folder, str(error.strerror)) from None

    def _open(self, path: Path | None) -> IO[bytes]:
        if path is None:
            return tempfile.TemporaryFile(dir=self.folder, buffering=0)
        path.touch(0o600)  # the rows may be more private than the folder
        return path.open("r+b", buffering=0)

    @property
    def row_bytes(self) -> int:
        return sum(self._sizes)

    def holds(self, rows: int) -> bool:
        return all(os.fstat(f.fileno()).st_size >= rows * n for f, n in zip(self._files, self._sizes, strict=False))

    def write(self, start: int, batch: Batch) -> None:
        check_room(self.folder, batch.rows * self.row_bytes)
        try:
            for file, size, array in zip(self._files, (*self._sizes, 1), (*batch[:2], batch.fold), strict=True):
                rest = array.reshape(-1).view(np.uint8).data
                file.seek(start * size)
                while rest:
                    rest = rest[file.write(rest) :]
        except OSError as error:
            raise NoRoom(self.folder, str(error.strerror)) from None

    def copy_from(self, path: Path) -> None:
        try:
            for other, file in zip(files_of(path), self._files, strict=True):
                other.touch()
                with other.open("rb") as rows:
                    shutil.copyfileobj(rows, file)
        except OSError as error:
            raise NoRoom(self.folder, str(error.strerror)) from None

    def read(self, spans: Iterable[tuple[int, int]]) -> Batch:
        """The rows from each start to its stop. Any thread may call this."""
        spans = list(spans)
        rows = sum(stop - start for start, stop in spans)
        folded = os.fstat(self._files[2].fileno()).st_size > 0
        fold = np.empty(rows * folded, np.int8)
        arrays = (pooled((rows, self._sizes[0] // 8)), pooled((rows, self._sizes[1] // 4), np.int32), fold)
        for file, size, array in zip(self._files, (*self._sizes, int(folded)), arrays, strict=True):
            rest = array.reshape(-1).view(np.uint8).data
            with self._lock:
                for start, stop in spans if size else ():
                    file.seek(start * size)
                    if file.readinto(rest[: (stop - start) * size]) != (stop - start) * size:  # type: ignore[attr-defined]
                        raise StreamgdError(f"Temporary data in {self.folder} has been cut short. Run the job again.")
                    rest = rest[(stop - start) * size :]
        if arrays[1].size and arrays[1].max() >= self.encoder.vocabulary.size:
            raise StreamgdError(f"Temporary data in {self.folder} is damaged. Delete it, and run the job again.")
        return Batch(arrays[0], arrays[1], self.encoder.gaps, fold=fold)

    def sync(self) -> None:
        try:
            for file in self._files:
                os.fsync(file.fileno())
        except OSError as error:
            raise NoRoom(self.folder, str(error.strerror)) from None

    def close(self) -> None:
        with self._lock:
            for file in self._files:
                file.close()

    def remove(self) -> None:
        self.close()
        for path in files_of(self.path) if self.path else ():
            path.unlink(missing_ok=True)
