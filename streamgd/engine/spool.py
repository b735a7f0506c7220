"""Encoded rows on disk, for data that cannot be read again, is slow to parse, or must be shuffled."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamgd.batches.batch import Batch, Sparse
from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.core.errors import StreamgdError
from streamgd.features.encoder import Encoder

PARTS = ("values", "levels", "fold", "ends", "indices", "amounts", "group")
"""A file for each part of a batch. Those that the batches lack stay empty."""
_RESERVE = 256 << 20  # left free, so that a checkpoint still fits
Spans = list[tuple[int, int]]


class NoRoom(StreamgdError):
    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"Cannot keep temporary data in {folder}: {reason}. Give a --temp-dir with more room.")


def files_of(path: Path) -> list[Path]:
    return [path.with_name(f"{path.name}.{part}.spool") for part in PARTS]


def exists(path: Path) -> bool:
    return files_of(path)[0].exists()


def fixed_bytes(batch: Batch) -> int:
    """Of a row, without its sparse entries."""
    return int(8 * batch.values.shape[1] + 4 * batch.levels.shape[1] + 8 * bool(len(batch.group)))


def check_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size + min(size, _RESERVE) > free:
        raise NoRoom(folder, f"it needs about {size / 1e6:,.0f} MB more, and {free / 1e6:,.0f} MB are free")


class Spool:
    """Without a path, its files vanish with the process."""

    def __init__(self, encoder: Encoder, folder: Path, path: Path | None) -> None:
        self.encoder = encoder
        self.folder = folder
        self.path = path
        self._blank = encoder.no_rows()
        self._lock = threading.Lock()
        with self._writing():
            paths = files_of(path) if path else [None] * len(PARTS)
            self._files = dict(zip(PARTS, map(self._open, paths), strict=True))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise NoRoom(self.folder, str(error.strerror)) from None

    def _open(self, path: Path | None) -> IO[bytes]:
        if path is None:
            return tempfile.TemporaryFile(dir=self.folder, buffering=0)
        path.touch(0o600)  # the rows may be more private than the folder
        return path.open("r+b", buffering=0)

    def _size(self, part: str) -> int:
        return os.fstat(self._files[part].fileno()).st_size

    def _entries(self, rows: int) -> int:
        """How many sparse entries the first rows have."""
        return int(self._read("ends", [(rows - 1, rows)], np.int64)[0]) if rows and self.encoder.has_entries else 0

    def row_bytes(self, rows: int) -> int:
        return fixed_bytes(self._blank) + 12 * self._entries(rows) // max(1, rows)

    def holds(self, rows: int) -> bool:
        needed = {"values": 8 * self._blank.values.shape[1], "levels": 4 * self._blank.levels.shape[1]}
        needed["ends"] = 8 * bool(self.encoder.has_entries)
        needed["group"] = 8 * bool(self._size("group"))
        if any(self._size(part) < rows * size for part, size in needed.items()):
            return False
        return min(self._size("indices") // 4, self._size("amounts") // 8) >= self._entries(rows)

    def write(self, start: int, batch: Batch) -> None:
        sparse, entry = batch.sparse, self._entries(start)
        check_room(self.folder, batch.rows * fixed_bytes(batch) + 12 * len(sparse.indices))
        by_row = {"values": batch.values, "levels": batch.levels, "fold": batch.fold, "ends": entry + sparse.starts[1:]}
        for part, array in by_row.items():
            self._write(part, start, array)
        self._write("group", start, batch.group)
        self._write("indices", entry, sparse.indices)
        self._write("amounts", entry, sparse.values)

    def _write(self, part: str, start: int, array: Array) -> None:
        file, rest = self._files[part], np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        with self._writing(), self._lock:
            file.seek(start * (array.nbytes // max(1, len(array))))
            while rest:
                rest = rest[file.write(rest) :]

    def copy_from(self, path: Path) -> None:
        with self._writing():
            for other, file in zip(files_of(path), self._files.values(), strict=True):
                if other.exists():
                    with other.open("rb") as rows:
                        shutil.copyfileobj(rows, file)

    def read(self, spans: Iterable[tuple[int, int]]) -> Batch:
        """The rows from each start to its stop. Any thread may call this."""
        spans = [(start, stop) for start, stop in spans if start < stop]
        batch = Batch(
            self._read("values", spans, np.float64, self._blank.values.shape[1]),
            self._read("levels", spans, np.int32, self._blank.levels.shape[1]),
            self.encoder.flags,
            self._sparse(spans) if self.encoder.has_entries else Sparse(),
            self._read("fold", spans if self._size("fold") else [], np.int8),
            self._read("group", spans if self._size("group") else [], np.int64),
        )
        if max(batch.levels.max(initial=-1), batch.sparse.indices.max(initial=-1)) >= self.encoder.vocabulary.size:
            raise self._damaged()
        return batch

    def _sparse(self, spans: Spans) -> Sparse:
        ends, entries, lengths = self._read("ends", spans, np.int64), [], [np.zeros(1, np.int64)]
        for start, stop in spans:
            own, ends = ends[: stop - start], ends[stop - start :]
            entries.append((self._entries(start), int(own[-1])))
            lengths.append(np.diff(own, prepend=entries[-1][0]))
        if any(part.min() < 0 for part in lengths):
            raise self._damaged()
        starts = np.cumsum(np.concatenate(lengths))
        return Sparse(starts, self._read("indices", entries, np.int32), self._read("amounts", entries, np.float64))

    def _read(self, part: str, spans: Spans, dtype: Any, *width: int) -> Array:
        array = allocate((sum(stop - start for start, stop in spans), *width), dtype)
        file, rest, size = self._files[part], array.reshape(-1).view(np.uint8).data, array[:1].nbytes
        with self._lock:
            for start, stop in spans if size else ():
                file.seek(start * size)
                if file.readinto(rest[: (stop - start) * size]) != (stop - start) * size:  # type: ignore[attr-defined]
                    raise StreamgdError(f"Temporary data in {self.folder} has been cut short. Run the job again.")
                rest = rest[(stop - start) * size :]
        return array

    def _damaged(self) -> StreamgdError:
        return StreamgdError(f"Temporary data in {self.folder} is damaged. Delete it, and run the job again.")

    def sync(self) -> None:
        with self._writing():
            for file in self._files.values():
                os.fsync(file.fileno())

    def close(self) -> None:
        with self._lock:
            for file in self._files.values():
                file.close()

    def remove(self) -> None:
        self.close()
        for path in files_of(self.path) if self.path else ():
            path.unlink(missing_ok=True)
