"""The model file: a JSON header, arrays and a checksum. Reading one never runs code.

This module knows the container alone, as docs/internals/model-format.md describes it. `training/storage.py`
decides what the sections hold, and `migrations/` brings those of earlier formats up to date.
"""

import json
import math
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import zeros
from streamgd.core.arrays import Array, require
from streamgd.core.errors import ModelFileError, StreamgdError
from streamgd.core.files import replacing
from streamgd.core.threads import allowed_cores

MAGIC, VERSION = b"streamgd", 3
_START = struct.Struct("<8sIQ")  # the magic word, the version, and the header's length
_CHECKSUM = struct.Struct("<I")
_DTYPES = ("bool", "uint8", "uint16", "uint32", "int32", "int64", "float64")  # no others are read, least of all objects
_ZSTD = pa.Codec("zstd", 1)
_SMALL_BYTES = 2048  # a smaller array is not worth compressing, or comparing with others
_LARGE_BYTES = 1 << 20  # more are worth threads, and too many to copy idly
_MOST_COMPRESSED = 0.9  # of an array's size. If it shrinks less, it is stored as it is, which is quicker to read
_PROBED_VALUES = 512  # most arrays differ in so many, which spares comparing the rest
_FRAME_VALUES = 1 << 18  # so many are copied or compressed at a time

T = TypeVar("T")
Contents = dict[str, Any]
"""Sections by name, each of JSON values and arrays in dicts and lists."""


def save(contents: Contents, path: Path, compact: bool) -> None:
    """Write the contents, so that the file is either whole or as it was."""
    with replacing(path, ModelFileError) as file:
        file.writelines(pieces(contents, compact))


def pieces(contents: Contents, compact: bool) -> Iterator[bytes | memoryview]:
    """Yield the file's bytes. A `compact` file compresses arrays and shares equal ones, which takes time."""
    writer = _Writer(compact)
    outline = writer.extract_arrays(contents, [])
    stored = writer.compressed_frames() if compact else [*map(_frames, writer.distinct)]
    header = {"contents": outline, "arrays": writer.header_entries(stored)}
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    head: list[bytes | memoryview] = [_START.pack(MAGIC, VERSION, len(text)), text]
    body = (_bytes_of(frame).data for frames in stored for frame in frames)
    checksum = 0
    for piece in chain(head, body):
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


class _Writer:
    """Takes the arrays out of the contents, and lays them out in the file's body."""

    def __init__(self, compact: bool) -> None:
        self.compact = compact
        self.distinct: list[Array] = []
        """The values of each array, in one dimension. In a compact file, equal ones are stored once."""
        self._entries: list[tuple[dict[str, Any], int]] = []
        """Each array's path, type and shape, and its number among `distinct`."""

    def extract_arrays(self, value: Any, path: list[Any]) -> Any:
        """Collect the arrays, and the numbers that JSON lacks, and return the value with null in their places."""
        if isinstance(value, str | int | None):
            return value
        if isinstance(value, dict):
            return {key: self.extract_arrays(item, [*path, key]) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.extract_arrays(item, [*path, n]) for n, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray) or (isinstance(value, float) and not math.isfinite(value)):
            array = np.asarray(value)
            self._entries.append(({"path": path, "dtype": array.dtype.name, "shape": array.shape}, self._add(array)))
            return None
        return value

    def _add(self, array: Array) -> int:
        """Add an array to `distinct`, unless it can share an equal one, and return its number there."""
        values = array.reshape(-1).view(f"{array.dtype.byteorder}u{array.itemsize}")  # so that bits are compared
        if self.compact and values.nbytes >= _SMALL_BYTES:
            for number, other in enumerate(self.distinct):
                alike = other.dtype == values.dtype and np.array_equal(other[:_PROBED_VALUES], values[:_PROBED_VALUES])
                if alike and np.array_equal(other, values):
                    return number
        self.distinct.append(values)
        return len(self.distinct) - 1

    def compressed_frames(self) -> list[list[Array]]:
        """Return the frames to store for each distinct array, compressed where that is worth it."""
        plain = [*map(_frames, self.distinct)]
        done = iter(_for_each(_compress, chain.from_iterable(plain), sum(array.nbytes for array in self.distinct)))
        stored = []
        for array, frames in zip(self.distinct, plain, strict=True):
            compressed = list(islice(done, len(frames)))
            pays = array.nbytes >= _SMALL_BYTES and sum(map(len, compressed)) < _MOST_COMPRESSED * array.nbytes
            stored.append(compressed if pays else frames)
        return stored

    def header_entries(self, stored: list[list[Array]]) -> list[dict[str, Any]]:
        """Return each array's entry in the header, given the frames that are stored for each distinct one."""
        sizes = [sum(frame.nbytes for frame in frames) for frames in stored]
        offsets = [0, *accumulate(sizes)]
        entries = []
        for entry, number in self._entries:
            entries.append(entry | {"offset": offsets[number]})
            if sizes[number] < self.distinct[number].nbytes:
                entries[-1]["zstd"] = sizes[number]
        return entries


def _for_each(function: Callable[[Any], T], items: Iterable[Any], size: int) -> list[T]:
    """Return the function's result for each item. Threads share the work if its `size` in bytes is worth it."""
    # Once Python is exiting, as when `atexit` saves a model, no thread can start.
    if size <= _LARGE_BYTES or not threading.main_thread().is_alive():
        return list(map(function, items))
    with ThreadPoolExecutor(allowed_cores()) as pool:
        return list(pool.map(function, items))


def _frames(values: Array) -> list[Array]:
    """Return an array in slices. Where values do not lie together, only one slice at a time is then copied."""
    return [values[n : n + _FRAME_VALUES] for n in range(0, len(values), _FRAME_VALUES)]


def _bytes_of(values: Array) -> Array:
    """Return the values as little-endian bytes."""
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)


def _compress(values: Array) -> Array:
    return np.frombuffer(_ZSTD.compress(_bytes_of(values), asbytes=True), np.uint8)


def is_foreign(path: Path) -> bool:
    """Return whether a file holds something that never was a model, so that no job should overwrite it."""
    with suppress(OSError), path.open("rb") as file:
        return not MAGIC.startswith(file.read(len(MAGIC)))
    return False


def read(path: Path) -> "ModelFile":
    """Read a file and check it. Of one that does not begin as a model does, no more is read."""
    try:
        with path.open("rb") as file:
            start = file.peek(len(MAGIC))[: len(MAGIC)]
            if start != MAGIC:
                return ModelFile(start, str(path))
            # Without a size, `read` would copy everything once more. A pipe has none.
            return ModelFile(file.read(path.stat().st_size) + file.read(), str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {path}: {error.strerror}.") from None


class ModelFile:
    """A model file whose checksum holds. The arrays of a section are unpacked only when it is asked for."""

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        if not data or not MAGIC.startswith(data[: len(MAGIC)]):
            raise ModelFileError(f"{name} is not a streamgd model.")
        with self.checking():
            _, self.version, length = _START.unpack_from(data)
        if self.version > VERSION:
            raise ModelFileError(
                f"{name} is in a newer format ({self.version}) than this streamgd reads. Upgrade streamgd."
            )
        with self.checking():
            whole = memoryview(data)[: -_CHECKSUM.size]
            if _CHECKSUM.pack(zlib.crc32(whole)) != data[-_CHECKSUM.size :]:
                raise ValueError("the checksum differs")
            self.header = json.loads(bytes(whole[_START.size :][:length]))
            self._body = whole[_START.size + length :]

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Report any error within as damage to the file. Whatever builds on the contents runs under this."""
        try:
            yield
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            ArithmeticError,
            RecursionError,
            struct.error,
            MemoryError,
            OSError,
            StreamgdError,
        ):
            raise ModelFileError(
                f"{self.name} is cut off or damaged. Restore it from a copy, or train it again."
            ) from None

    def take_section(self, name: str) -> Any:
        """Return a section with its arrays in their places, or None if there is none. Each can be taken once."""
        entries = [entry for entry in self.header["arrays"] if entry["path"][0] == name]
        arrays = _for_each(self.array, entries, sum(entry.get("zstd", 0) for entry in entries))
        for entry, array in zip(entries, arrays, strict=True):
            *parents, last = entry["path"]
            holder = self.header["contents"]
            for key in parents:
                holder = holder[key]
            holder[last] = array if entry["shape"] else array.item()
        return self.header["contents"].pop(name, None)

    def array(self, entry: dict[str, Any]) -> Array:
        """Return a writable array from its entry in the header."""
        dtype, shape = np.dtype(_DTYPES[_DTYPES.index(entry["dtype"])]), tuple(entry["shape"])
        require(min((entry["offset"], *shape)) >= 0)
        data = self._body[entry["offset"] :]
        if "zstd" in entry:
            data = _ZSTD.decompress(data[: entry["zstd"]], math.prod(shape) * dtype.itemsize)
        values = np.frombuffer(data, dtype.newbyteorder("<"), math.prod(shape)).reshape(shape)
        if values.flags.writeable and values.nbytes > _LARGE_BYTES:  # just unpacked, and too large to copy idly
            return values.astype(dtype, copy=False)
        array = zeros(shape, dtype)
        array[...] = values
        return array
