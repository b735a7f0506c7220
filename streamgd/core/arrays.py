"""Arrow arrays as NumPy arrays and back, by their buffers: pyarrow's own calls import pandas."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
Integers = Annotated[Array, "integers"]
"""For a stored field that holds indices or marks. Any other stored array holds floats."""
_dtypes: dict[int, np.dtype[Any]] = {}
_ONE_OR_NAN = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 1.0, np.nan)
"""For the bits of each byte. Choosing value by value takes five times as long."""


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Array:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=offset + length, bitorder="little")
    return bits[offset:].view(bool)


def validity(array: pa.Array) -> Array | None:
    """Which values are not null, or None if none is."""
    return _bits(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def to_numpy(array: pa.Array) -> Array:
    """The values of a boolean, integer or floating-point array. A null has an arbitrary value."""
    data, type = array.buffers()[1] or pa.py_buffer(b""), array.type
    if pa.types.is_boolean(type):
        return _bits(data, array.offset, len(array))
    if (dtype := _dtypes.get(type.id)) is None:
        letter = "f" if pa.types.is_floating(type) else "iu"[pa.types.is_unsigned_integer(type)]
        dtype = _dtypes[type.id] = np.dtype(f"{letter}{type.byte_width}")
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)


def with_nans(array: pa.Array) -> Array:
    """The values as float64, with NaN for null. They may be the array's own, which cannot be written."""
    values = to_numpy(array).astype(np.float64, copy=False)
    if not array.null_count:
        return values
    bitmap, start = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 :], array.offset % 8
    factors = _ONE_OR_NAN.take(bitmap[: (start + len(array) + 7) // 8], axis=0).ravel()[start : start + len(array)]
    with np.errstate(invalid="ignore"):
        return np.multiply(factors, values, out=factors)


def from_numpy(values: Array, valid: Array | None = None) -> pa.Array:
    """An Arrow array of booleans or numbers, null where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    mask = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [mask, pa.py_buffer(data)])


def from_utf8(text: bytes | Array, ends: Array) -> pa.Array:
    """An Arrow array of the UTF-8 strings that end at these places in `text`."""
    offsets = np.append(0, ends).astype(np.int32)
    return pa.Array.from_buffers(pa.string(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def from_strings(strings: list[str]) -> pa.Array:
    encoded = [string.encode(errors="replace") for string in strings]
    return from_utf8(b"".join(encoded), np.cumsum([len(text) for text in encoded]))


def from_entries(starts: Array, names: pa.Array, values: Array) -> pa.Array:
    """An Arrow array of maps, from the place where each row's entries start and the last one's end."""
    return pa.MapArray.from_arrays(from_numpy(starts.astype(np.int32, copy=False)), names, from_numpy(values))


def to_entries(maps: pa.Array) -> tuple[Array, pa.Array, Array]:
    """What `maps_of` takes."""
    starts = to_numpy(maps.offsets).astype(np.int64) if len(maps) else np.zeros(1, np.int64)
    first, end = starts[0], starts[-1]
    return starts - first, maps.keys[first:end], to_numpy(maps.items)[first:end]


def are_indices(array: Array, start: int, stop: int) -> bool:
    """Whether an array holds only integers in this range."""
    return array.dtype.kind in "iu" and bool(((start <= array) & (array < stop)).all())


def require(*conditions: object) -> None:
    """For stored arrays, which must be checked before a kernel sees them."""
    if not all(conditions):
        raise ValueError("the arrays do not fit together")
