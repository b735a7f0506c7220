"""The *spool*: encoded rows on disk, for data that cannot be read again, is slow to parse, or must be shuffled.

Each array of a `Batch` goes raw into a file of its own, so any span of rows can be read back by its offset.
`spooling.py` decides when a job has a spool.
"""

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
"""A file for each array of a batch. Those that the batches lack stay empty.

`indices` and `amounts` hold the sparse entries, and `ends` the number of entries up to the end of each row.
"""
_ENTRY_BYTES = 12  # an int32 index and a float64 value
_RESERVE = 256 << 20  # left free, so that a checkpoint still fits
Spans = list[tuple[int, int]]
"""The start and stop of some stretches of rows, or of entries."""


class DiskFullError(StreamgdError):
    """The spool cannot be written, mostly because its disk is full."""

    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"Cannot keep temporary data in {folder}: {reason}. Give a --temp-dir with more room.")


def spool_files(path: Path) -> list[Path]:
    """Return the paths of the files of the spool at `path`, in the order of `PARTS`."""
    return [path.with_name(f"{path.name}.{part}.spool") for part in PARTS]


def spool_exists(path: Path) -> bool:
    return spool_files(path)[0].exists()


def fixed_bytes(batch: Batch) -> int:
    """Return the bytes that a row of this batch takes in a spool, apart from its fold and its sparse entries."""
    return int(8 * batch.values.shape[1] + 4 * batch.levels.shape[1] + 8 * batch.clusters.shape[1])


def check_free_space(folder: Path, size: int) -> None:
    """Raise DiskFullError unless the folder can take so many more bytes, and still keep a reserve."""
    free = shutil.disk_usage(folder).free
    if size + min(size, _RESERVE) > free:
        raise DiskFullError(folder, f"it needs about {size / 1e6:,.0f} MB more, and {free / 1e6:,.0f} MB are free")


class Spool:
    """The open files of a spool. Without a path, they vanish with the process."""

    def __init__(self, encoder: Encoder, folder: Path, path: Path | None) -> None:
        self.encoder = encoder
        self.folder = folder
        self.path = path
        self._no_rows = encoder.no_rows()
        self._lock = threading.Lock()
        with self._writing():
            paths = spool_files(path) if path else [None] * len(PARTS)
            self._files = dict(zip(PARTS, map(self._open, paths), strict=True))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Turn an OSError within the context into a DiskFullError."""
        try:
            yield
        except OSError as error:
            raise DiskFullError(self.folder, str(error.strerror)) from None

    def _open(self, path: Path | None) -> IO[bytes]:
        """Open one file for reading and writing, and create it if it does not exist."""
        if path is None:
            return tempfile.TemporaryFile(dir=self.folder, buffering=0)
        path.touch(0o600)  # the rows may be more private than the folder
        return path.open("r+b", buffering=0)

    def _size(self, part: str) -> int:
        """Return the bytes in a part's file."""
        return os.fstat(self._files[part].fileno()).st_size

    def _entries(self, rows: int) -> int:
        """Return how many sparse entries the first `rows` rows have."""
        if not (rows and self.encoder.has_entries):
            return 0
        return int(self._read("ends", [(rows - 1, rows)], np.int64)[0])

    def row_bytes(self, rows: int) -> int:
        """Return the mean size of the first `rows` rows."""
        return fixed_bytes(self._no_rows) + _ENTRY_BYTES * self._entries(rows) // max(1, rows)

    def holds(self, rows: int) -> bool:
        """Return whether the files are long enough for so many rows."""
        needed = {"values": 8 * self._no_rows.values.shape[1], "levels": 4 * self._no_rows.levels.shape[1]}
        if self.encoder.has_entries:
            needed["ends"] = 8
        if self._size("group"):
            needed["group"] = 8 * len(self.encoder.cluster_by)
        if any(self._size(part) < rows * size for part, size in needed.items()):
            return False
        return min(self._size("indices") // 4, self._size("amounts") // 8) >= self._entries(rows)

    def write(self, start: int, batch: Batch) -> None:
        """Write a batch as the rows from `start` on. All earlier rows must be there."""
        sparse, entry = batch.sparse, self._entries(start)
        check_free_space(self.folder, batch.rows * fixed_bytes(batch) + _ENTRY_BYTES * len(sparse.indices))
        self._write("values", start, batch.values)
        self._write("levels", start, batch.levels)
        self._write("fold", start, batch.fold)
        self._write("ends", start, entry + sparse.starts[1:])
        self._write("group", start, batch.clusters)
        self._write("indices", entry, sparse.indices)
        self._write("amounts", entry, sparse.values)

    def _write(self, part: str, start: int, array: Array) -> None:
        """Write an array to a part's file, as its rows or entries from `start` on."""
        file, rest = self._files[part], np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        with self._writing(), self._lock:
            file.seek(start * (array.nbytes // max(1, len(array))))
            while rest:
                rest = rest[file.write(rest) :]

    def copy_from(self, path: Path) -> None:
        """Fill this new spool with the rows of the spool at another path."""
        with self._writing():
            for other, file in zip(spool_files(path), self._files.values(), strict=True):
                if other.exists():
                    with other.open("rb") as rows:
                        shutil.copyfileobj(rows, file)

    def read(self, spans: Iterable[tuple[int, int]]) -> Batch:
        """Return the rows of these spans as one batch. Any thread may call this."""
        spans = [(start, stop) for start, stop in spans if start < stop]
        batch = Batch(
            self._read("values", spans, np.float64, self._no_rows.values.shape[1]),
            self._read("levels", spans, np.int32, self._no_rows.levels.shape[1]),
            self.encoder.flags,
            self._read_sparse(spans) if self.encoder.has_entries else Sparse(),
            self._read("fold", spans if self._size("fold") else [], np.int8),
            self._read("group", spans if self._size("group") else [], np.int64, len(self.encoder.cluster_by)).ravel(),
        )
        if max(batch.levels.max(initial=-1), batch.sparse.indices.max(initial=-1)) >= self.encoder.vocabulary.size:
            raise self._damage_error()
        return batch

    def _read_sparse(self, spans: Spans) -> Sparse:
        """Return the sparse entries of the rows in these spans."""
        ends = self._read("ends", spans, np.int64)
        entries: Spans = []
        lengths = [np.zeros(1, np.int64)]
        for start, stop in spans:
            own, ends = ends[: stop - start], ends[stop - start :]
            entries.append((self._entries(start), int(own[-1])))
            lengths.append(np.diff(own, prepend=entries[-1][0]))
        if any(part.min() < 0 for part in lengths):
            raise self._damage_error()
        starts = np.cumsum(np.concatenate(lengths))
        return Sparse(starts, self._read("indices", entries, np.int32), self._read("amounts", entries, np.float64))

    def _read(self, part: str, spans: Spans, dtype: Any, *width: int) -> Array:
        """Return these spans of a part's file as one array. With a `width`, it has so many columns."""
        array = allocate((sum(stop - start for start, stop in spans), *width), dtype)
        file, row_bytes = self._files[part], array[:1].nbytes
        if not row_bytes:
            return array
        rest = array.reshape(-1).view(np.uint8).data
        with self._lock:
            for start, stop in spans:
                size = (stop - start) * row_bytes
                file.seek(start * row_bytes)
                if file.readinto(rest[:size]) != size:  # type: ignore[attr-defined]
                    raise StreamgdError(f"Temporary data in {self.folder} has been cut short. Run the job again.")
                rest = rest[size:]
        return array

    def _damage_error(self) -> StreamgdError:
        return StreamgdError(f"Temporary data in {self.folder} is damaged. Delete it, and run the job again.")

    def sync(self) -> None:
        """Flush the files to disk."""
        with self._writing():
            for file in self._files.values():
                os.fsync(file.fileno())

    def close(self) -> None:
        with self._lock:
            for file in self._files.values():
                file.close()

    def remove(self) -> None:
        """Close the files, and delete them."""
        self.close()
        if self.path:
            for path in spool_files(self.path):
                path.unlink(missing_ok=True)
