"""Allocates arrays for hot loops: cheap to get for every batch, aligned for vectors, or cheap to extend.

`allocate` serves the arrays of a batch. `zeros`, `aligned` and `grow_rows` serve those that solvers keep.
"""

import math
import weakref
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.jit import address

_LINE = 64  # bytes in a cache line
_PADDING = 9 * _LINE  # one line to find an aligned start in, and eight to keep the next array away
_LARGE = 4 << 20  # bytes, above which copying is slow enough that an array gets much more to spare
_CHEAP_SPARE = 128 << 20  # bytes, which take no memory until they are used
_padded: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
"""The blocks of memory that `zeros` has made, by their id. Only these are known to have padding."""

# glibc gives memory back to the system whenever twice its largest freed block lies unused. Without this block,
# each batch's temporary arrays would have to be faulted in anew, which can take a quarter of a job's time.
np.empty(8 << 20, np.uint8)


def allocate(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Return an uninitialised array from Arrow's allocator, which reuses pages where malloc would fault in new ones."""
    count = math.prod(shape)
    buffer = pa.allocate_buffer(max(1, count) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype, count).reshape(shape)


def zeros(shape: tuple[int, ...], dtype: Any = np.float64, spare: int = 0) -> Array:
    """Return zeros that start on a cache line, with `spare` bytes behind them for `grow_rows`.

    The padding also keeps arrays apart. Compiled loops take another path when two arrays lie close
    together, and the last bit of a result must not depend on where memory happened to be.
    """
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + spare + _PADDING, np.uint8)
    _padded[id(memory)] = memory
    return np.ndarray(shape, dtype, memory, -address(memory) % _LINE)


def aligned(array: Array) -> Array:
    """Return the array of floats, or a copy, in which each row fills whole cache lines from its second value on.

    Kernels treat the first value apart and take the others a line at a time, so they run into this padding.
    """
    if id(array.base) in _padded and not any(n % _LINE for n in (address(array) + 8, *array.strides[:-1])):
        return array
    *rows, width = array.shape
    copy = zeros((*rows, (width + 14) // 8 * 8))[..., 7 : 7 + width]  # the first value ends a line of eight
    copy[...] = array
    return copy


def grow_rows(array: Array, length: int) -> Array:
    """Return the array with rows of zeros added up to `length`, in amortised constant time for each row.

    The result may share its memory with the given array, which should no longer be used.
    """
    if length <= len(array):
        return array
    shape = (length, *array.shape[1:])
    size = math.prod(shape) * array.itemsize
    memory = _padded.get(id(array.base))
    if memory is not None and len(array) and size + _PADDING <= len(memory):
        return np.ndarray(shape, array.dtype, memory, -address(memory) % _LINE)
    larger = zeros(shape, array.dtype, spare=max(size, _CHEAP_SPARE) if size > _LARGE else 3 * size)
    larger[: len(array)] = array
    return larger
