"""The model file: JSON, arrays and a checksum. Reading one never runs code. docs/model-format.md describes it."""

import json
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.buffers import zeros
from streamgd.errors import ModelFileError, StreamgdError
from streamgd.files import replacing

MAGIC, VERSION = b"streamgd", 2
_START, _CHECKSUM = struct.Struct("<8sIQ"), struct.Struct("<I")
_DTYPES = ("uint8", "uint16", "uint32", "int32", "int64", "float32", "float64")
_WORTH_PACKING = 256  # values
_PROBE = 1024

Contents = dict[str, Any]
"""Sections by name, each of JSON values and arrays in dicts and lists."""


def save(contents: Contents, path: Path, compact: bool) -> None:
    with replacing(path, ModelFileError) as file:
        file.writelines(pieces(contents, compact))


def pieces(contents: Contents, compact: bool) -> Iterator[bytes | memoryview]:
    """Checkpoints are not `compact`, which takes time."""
    writer = _Writer(compact)
    header = {"contents": writer.without_arrays(contents, []), "arrays": writer.entries}
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    checksum = 0
    parts: list[bytes | memoryview] = [_START.pack(MAGIC, VERSION, len(text)), text, *writer.body]
    for piece in parts:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


class _Writer:
    def __init__(self, compact: bool) -> None:
        self.compact = compact
        self.entries: list[dict[str, Any]] = []
        self.body: list[memoryview] = []
        self._written: list[tuple[Array, dict[str, Any]]] = []
        self._size = 0

    def without_arrays(self, value: Any, path: list[Any]) -> Any:
        """Null takes the place of each array, and of each number that JSON lacks."""
        if isinstance(value, dict):
            return {key: self.without_arrays(item, [*path, key]) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_arrays(item, [*path, n]) for n, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray) or (isinstance(value, float) and not math.isfinite(value)):
            array = np.asarray(value)
            self.entries.append({"path": path, "dtype": array.dtype.name, "shape": array.shape} | self._stored(array))
            return None
        return value

    def _stored(self, array: Array) -> dict[str, Any]:
        values = np.ascontiguousarray(array).reshape(-1)
        if not self.compact or len(values) < _WORTH_PACKING:
            return {"offset": self._append(values)}
        for other, entry in self._written:
            if other.dtype == values.dtype and len(other) == len(values) and _same(other, values):
                return entry
        self._written.append((values, entry := {}))
        if np.count_nonzero(present := values != 0) < 0.75 * len(values):
            entry["present"] = self._append(np.packbits(present))
            values = values[present]
        narrow = _narrowest(values)
        entry |= {"stored": narrow.dtype.name, "offset": self._append(narrow)}
        return entry

    def _append(self, values: Array) -> int:
        self.body.append(values.astype(values.dtype.newbyteorder("<"), copy=False).view(np.uint8).data)
        self._size += values.nbytes
        return self._size - values.nbytes


def _same(first: Array, second: Array) -> bool:
    return np.array_equal(first[:_PROBE], second[:_PROBE]) and np.array_equal(first, second)


def _narrowest(values: Array) -> Array:
    """In the smallest type that keeps every value."""
    probe = values[:: 1 + len(values) // _PROBE]
    with np.errstate(all="ignore"):
        for dtype in map(np.dtype, _DTYPES):
            promising = dtype.itemsize < values.itemsize and np.array_equal(probe.astype(dtype), probe)
            if promising and np.array_equal(narrow := values.astype(dtype), values):
                return narrow
    return values


def is_foreign(path: Path) -> bool:
    """Whether a file holds something that never was a model."""
    with suppress(OSError), path.open("rb") as file:
        return not MAGIC.startswith(file.read(len(MAGIC)))
    return False


def read(path: Path) -> "File":
    try:
        with path.open("rb") as file:
            start = file.peek(len(MAGIC))[: len(MAGIC)]
            return File(file.read() if start == MAGIC else start, str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {path}: {error.strerror}.") from None


class File:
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
            StreamgdError,
        ):
            raise ModelFileError(
                f"{self.name} is cut off or damaged. Restore it from a copy, or train it again."
            ) from None

    def section(self, name: str) -> Any:
        for entry in self.header["arrays"]:
            *way, last = entry["path"]
            if entry["path"][0] == name:
                holder = self.header["contents"]
                for key in way:
                    holder = holder[key]
                holder[last] = self.array(entry) if entry["shape"] else self.array(entry).item()
        return self.header["contents"].pop(name, None)

    def array(self, entry: dict[str, Any]) -> Array:
        dtype, stored = (_DTYPES[_DTYPES.index(entry.get(key, entry["dtype"]))] for key in ("dtype", "stored"))
        count, present = math.prod(entry["shape"]), None
        if "present" in entry:
            bits = np.frombuffer(self._body, np.uint8, -(-count // 8), entry["present"])
            present = np.unpackbits(bits, count=count).view(bool)
            count = int(np.count_nonzero(present))
        values = np.frombuffer(self._body, np.dtype(stored).newbyteorder("<"), count, entry["offset"])
        array = zeros(tuple(entry["shape"]), dtype)
        array.reshape(-1)[slice(None) if present is None else present] = values
        return array
