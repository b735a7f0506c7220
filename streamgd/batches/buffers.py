"""Arrays that are cheap to get for every batch, and arrays that are cheap to extend."""

import math
import weakref
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.jit import address

_LINE = 64
_LARGE = 4 << 20
_CHEAP_SPARE = 128 << 20  # it takes no memory until it is used
_rooms: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

# glibc gives memory back to the system whenever twice its largest freed block lies unused. Without this block,
# each batch's temporary arrays would have to be faulted in anew, which can take a quarter of a job's time.
np.empty(8 << 20, np.uint8)


def allocate(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An uninitialised array from Arrow's pool, which reuses pages where malloc would fault in new ones."""
    count = math.prod(shape)
    buffer = pa.allocate_buffer(max(1, count) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype, count).reshape(shape)


def zeros(shape: tuple[int, ...], dtype: Any = np.float64, spare: int = 0) -> Array:
    """Zeros that start on a cache line, with `spare` bytes behind them for `grown`.

    The padding also keeps arrays apart. Compiled loops take another path when two arrays lie close
    together, and the last bit of a result must not depend on where memory happened to be.
    """
    room = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + spare + 9 * _LINE, np.uint8)
    _rooms[id(room)] = room
    return np.ndarray(shape, dtype, room, -address(room) % _LINE)


def aligned(array: Array) -> Array:
    """The floats, or a copy, in which each row fills whole cache lines from its second value on.

    Kernels treat the first value apart and take the others a line at a time, so they run into this padding.
    """
    if id(array.base) in _rooms and not any(n % _LINE for n in (address(array) + 8, *array.strides[:-1])):
        return array
    *rows, width = array.shape
    copy = zeros((*rows, (width + 14) // 8 * 8))[..., 7 : 7 + width]
    copy[...] = array
    return copy


def grow_rows(array: Array, length: int) -> Array:
    """The array with rows of zeros added up to `length`, in amortised constant time for each."""
    if length <= len(array):
        return array
    shape = (length, *array.shape[1:])
    size = math.prod(shape) * array.itemsize
    room = _rooms.get(id(array.base))
    if room is not None and len(array) and size + 9 * _LINE <= len(room):
        return np.ndarray(shape, array.dtype, room, -address(room) % _LINE)
    larger = zeros(shape, array.dtype, spare=max(size, _CHEAP_SPARE) if size > _LARGE else 3 * size)
    larger[: len(array)] = array
    return larger
