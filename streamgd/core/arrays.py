"""Converts Arrow arrays to NumPy arrays and back, and checks arrays that were read from a model file.

The conversions go through the arrays' buffers, since pyarrow's own calls import pandas, which is slow to load.
"""

from functools import cache
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
Integers = Annotated[Array, "integers"]
"""The annotation of a stored array of integers or booleans. Any other stored array holds floats."""
_dtypes: dict[int, np.dtype[Any]] = {}  # NumPy's type for each Arrow type id met so far
_ONE_OR_NAN = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 1.0, np.nan)
"""For each byte of a bitmap, 1 for its set bits and NaN for the others. `np.where` on the values is 5 times slower."""
_arrow_type = cache(pa.from_numpy_dtype)


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Array:
    """Return `length` bits of an Arrow bitmap as booleans, from bit `offset` on."""
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=offset + length, bitorder="little")
    return bits[offset:].view(bool)


def validity(array: pa.Array) -> Array | None:
    """Return which values are not null, or None if the array has no nulls."""
    return _bits(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def to_numpy(array: pa.Array) -> Array:
    """Return the values of a boolean, integer or floating-point array. A null has an arbitrary value."""
    data, type = array.buffers()[1] or pa.py_buffer(b""), array.type
    if pa.types.is_boolean(type):
        return _bits(data, array.offset, len(array))
    if (dtype := _dtypes.get(type.id)) is None:
        integer = "u" if pa.types.is_unsigned_integer(type) else "i"
        letter = "f" if pa.types.is_floating(type) else integer
        dtype = _dtypes[type.id] = np.dtype(f"{letter}{type.byte_width}")
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)


def with_nans(array: pa.Array) -> Array:
    """Return the values as float64, with NaN for null. The result may be a read-only view of the Arrow array."""
    values = to_numpy(array).astype(np.float64, copy=False)
    if not array.null_count:
        return values
    bitmap, start = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 :], array.offset % 8
    factors = _ONE_OR_NAN.take(bitmap[: (start + len(array) + 7) // 8], axis=0).ravel()[start : start + len(array)]
    with np.errstate(invalid="ignore"):
        return np.multiply(factors, values, out=factors)


def from_numpy(values: Array, valid: Array | None = None) -> pa.Array:
    """Return an Arrow array of booleans or numbers, which is null where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype.kind == "b" else np.ascontiguousarray(values)
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), [mask, pa.py_buffer(data)])


def from_utf8(text: bytes | Array, ends: Array) -> pa.Array:
    """Return an Arrow array of the strings that lie end to end in `text`, and end at these byte offsets."""
    offsets = np.append(0, ends).astype(np.int32)
    return pa.Array.from_buffers(pa.string(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def from_strings(strings: list[str]) -> pa.Array:
    """Return an Arrow array of the strings. A character that UTF-8 cannot hold becomes a question mark."""
    encoded = [string.encode(errors="replace") for string in strings]
    return from_utf8(b"".join(encoded), np.cumsum([len(text) for text in encoded]))


def from_entries(starts: Array, names: pa.Array, values: Array) -> pa.Array:
    """Return an Arrow array of maps, in which row i has the names and values from `starts[i]` to `starts[i + 1]`."""
    return pa.MapArray.from_arrays(from_numpy(starts.astype(np.int32, copy=False)), names, from_numpy(values))


def to_entries(maps: pa.Array) -> tuple[Array, pa.Array, Array]:
    """Return the starts, names and values of an array of maps. This is the inverse of `from_entries`."""
    starts = to_numpy(maps.offsets).astype(np.int64) if len(maps) else np.zeros(1, np.int64)
    first, end = starts[0], starts[-1]
    return starts - first, maps.keys[first:end], to_numpy(maps.items)[first:end]


def scramble(bits: Array) -> Array:
    """Return a hash of each unsigned 64-bit integer: the finaliser of SplitMix64, which gives no two the same."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return np.asarray(bits ^ bits >> 31)


def are_indices(array: Array, start: int, stop: int) -> bool:
    """Return whether the array holds only integers with `start <= value < stop`."""
    return array.dtype.kind in "iu" and bool(((start <= array) & (array < stop)).all())


def require(*conditions: object) -> None:
    """Raise ValueError unless all conditions hold. Stored arrays are checked so, since kernels check no index."""
    if not all(conditions):
        raise ValueError("the arrays do not fit together")
