"""The model file: JSON, arrays and a checksum. Reading one never runs code. docs/model-format.md describes it."""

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
_START, _CHECKSUM = struct.Struct("<8sIQ"), struct.Struct("<I")
_DTYPES = ("bool", "uint8", "uint16", "uint32", "int32", "int64", "float64")
_ZSTD = pa.Codec("zstd", 1)
_WORTH_PACKING, _WORTH_THREADS = 2048, 1 << 20  # bytes
_PROBE, _FRAME = 512, 1 << 18  # values

T = TypeVar("T")
Contents = dict[str, Any]
"""Sections by name, each of JSON values and arrays in dicts and lists."""


def save(contents: Contents, path: Path, compact: bool) -> None:
    with replacing(path, ModelFileError) as file:
        file.writelines(pieces(contents, compact))


def pieces(contents: Contents, compact: bool) -> Iterator[bytes | memoryview]:
    """Checkpoints are not `compact`, which takes time."""
    writer = _Writer(compact)
    outline = writer.without_arrays(contents, [])
    entries, body = writer.laid_out(writer.packed() if compact else [*map(_frames, writer.distinct)])
    header = {"contents": outline, "arrays": entries}
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    checksum = 0
    head: list[bytes | memoryview] = [_START.pack(MAGIC, VERSION, len(text)), text]
    for piece in chain(head, (_bytes_of(frame).data for frame in body)):
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


class _Writer:
    def __init__(self, compact: bool) -> None:
        self.compact = compact
        self.distinct: list[Array] = []
        """The values of each array, in one dimension. In a compact file, equal ones are stored once."""
        self._entries: list[tuple[dict[str, Any], int]] = []

    def without_arrays(self, value: Any, path: list[Any]) -> Any:
        """Null takes the place of each array, and of each number that JSON lacks."""
        if isinstance(value, str | int | None):
            return value
        if isinstance(value, dict):
            return {key: self.without_arrays(item, [*path, key]) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_arrays(item, [*path, n]) for n, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray) or (isinstance(value, float) and not math.isfinite(value)):
            array = np.asarray(value)
            self._entries.append(({"path": path, "dtype": array.dtype.name, "shape": array.shape}, self._number(array)))
            return None
        return value

    def _number(self, array: Array) -> int:
        values = array.reshape(-1).view(f"{array.dtype.byteorder}u{array.itemsize}")  # so that bits are compared
        for number, other in enumerate(self.distinct if self.compact and values.nbytes >= _WORTH_PACKING else ()):
            alike = other.dtype == values.dtype and np.array_equal(other[:_PROBE], values[:_PROBE])
            if alike and np.array_equal(other, values):
                return number
        self.distinct.append(values)
        return len(self.distinct) - 1

    def packed(self) -> list[list[Array]]:
        """The frames to store for each array. Threads share those of a large one."""
        frames = [*map(_frames, self.distinct)]
        done = iter(_for_each(_packed, chain.from_iterable(frames), sum(a.nbytes for a in self.distinct)))
        packed = [list(islice(done, len(own))) for own in frames]
        return [
            own if a.nbytes >= _WORTH_PACKING and sum(map(len, own)) < 0.9 * a.nbytes else _frames(a)
            for a, own in zip(self.distinct, packed, strict=True)
        ]

    def laid_out(self, stored: list[list[Array]]) -> tuple[list[dict[str, Any]], list[Array]]:
        """Each array's entry in the header, and the body."""
        sizes = [sum(frame.nbytes for frame in own) for own in stored]
        offsets = [0, *accumulate(sizes)]
        entries = [
            entry | {"offset": offsets[n]} | ({"zstd": sizes[n]} if sizes[n] < self.distinct[n].nbytes else {})
            for entry, n in self._entries
        ]
        return entries, list(chain.from_iterable(stored))


def _for_each(function: Callable[[Any], T], items: Iterable[Any], size: int) -> list[T]:
    """Return the results in order. Threads share the work if its `size` in bytes is worth it."""
    # Once Python is exiting, as when `atexit` saves a model, no thread can start.
    if size <= _WORTH_THREADS or not threading.main_thread().is_alive():
        return list(map(function, items))
    with ThreadPoolExecutor(allowed_cores()) as pool:
        return list(pool.map(function, items))


def _frames(values: Array) -> list[Array]:
    """Return its slices. Where values do not lie together, only one slice at a time is then copied."""
    return [values[n : n + _FRAME] for n in range(0, len(values), _FRAME)]


def _bytes_of(values: Array) -> Array:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)


def _packed(values: Array) -> Array:
    return np.frombuffer(_ZSTD.compress(_bytes_of(values), asbytes=True), np.uint8)


def is_foreign(path: Path) -> bool:
    """Whether a file holds something that never was a model."""
    with suppress(OSError), path.open("rb") as file:
        return not MAGIC.startswith(file.read(len(MAGIC)))
    return False


def read(path: Path) -> "ModelFile":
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
    """A file whose checksum holds. The arrays of a section are unpacked only when it is asked for."""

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
        """Around whatever builds on the contents: if they do not fit together, the file is damaged."""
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

    def section(self, name: str) -> Any:
        entries = [entry for entry in self.header["arrays"] if entry["path"][0] == name]
        arrays = _for_each(self.array, entries, sum(entry.get("zstd", 0) for entry in entries))
        for entry, array in zip(entries, arrays, strict=True):
            *way, last = entry["path"]
            holder = self.header["contents"]
            for key in way:
                holder = holder[key]
            holder[last] = array if entry["shape"] else array.item()
        return self.header["contents"].pop(name, None)

    def array(self, entry: dict[str, Any]) -> Array:
        dtype, shape = np.dtype(_DTYPES[_DTYPES.index(entry["dtype"])]), tuple(entry["shape"])
        require(min((entry["offset"], *shape)) >= 0)
        data = self._body[entry["offset"] :]
        if "zstd" in entry:
            data = _ZSTD.decompress(data[: entry["zstd"]], math.prod(shape) * dtype.itemsize)
        values = np.frombuffer(data, dtype.newbyteorder("<"), math.prod(shape)).reshape(shape)
        if values.flags.writeable and values.nbytes > _WORTH_THREADS:  # just unpacked, and too large to copy idly
            return values.astype(dtype, copy=False)
        array = zeros(shape, dtype)
        array[...] = values
        return array
