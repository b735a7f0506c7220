"""What a kernel may call, besides what Numba itself knows.

Each body here is what the mark means in Python. `intrinsics.py` and `vectors.py` give the compiled code.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
HELPERS: list[Callable[..., Any]] = []
LANES = 8
Lanes = Any
"""A float, or a vector of them."""


def helper(function: F) -> F:
    """Let kernels call this function. It is compiled into them."""
    if function not in HELPERS:
        HELPERS.append(function)
    return function


def switch(functions: Sequence[Callable[..., Any]], first: int = 0) -> Callable[..., Any]:
    """A helper `(code, *arguments)` that calls the function at place `code`. All take and return the same types."""
    this = helper(functions[0])
    if len(functions) == 1:
        return helper(lambda code, *arguments: this(*arguments))
    rest = switch(functions[1:], first + 1)
    return helper(lambda code, *arguments: this(*arguments) if code == first else rest(code, *arguments))


def prefetch(array: Any, index: Any) -> None:
    """Start loading an element of an array or a pointer, counted in memory order, into the cache. Any index is safe."""


def pointer(address: Any, dtype: Any) -> Any:
    """Memory that can be indexed like an array, without checks."""
    return ctypes.cast(int(address), ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))


def bytes_between(address: Any, low: int, high: int) -> Any:
    """A bit for each of the 64 bytes at an address, the first one lowest: whether it is from `low` to `high`."""
    codes = np.frombuffer(ctypes.string_at(int(address), 64), np.uint8)
    return np.packbits((low <= codes) & (codes <= high), bitorder="little").view("<i8")[0]


def trailing_zeros(word: Any) -> int:
    """Of its 64 bits."""
    return count_ones(~int(word) & int(word) - 1)


def count_ones(word: Any) -> int:
    return (int(word) % (1 << 64)).bit_count()


def call(function: Any, first: Any, second: Any, third: Any, fourth: Any) -> int:
    """The C function at an address, which takes up to four words and returns at most one."""
    return int(ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)(function)(first, second, third, fourth))


def call_for_float(function: Any, word: Any) -> float:
    return float(ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_int64)(function)(word))


def local(record: Any) -> Any:
    """A copy of a record whose fields the compiler treats as local variables."""
    return record.copy()


def reference(members: T) -> T:
    """A named tuple that is cheap to hand to helpers. It offers only its attributes, and must not be returned."""
    return members


def copy_record(source: Any, destination: Any) -> None:
    for name in source.dtype.names:
        destination[name] = source[name]


def spans(start: int, stop: int) -> Iterator[Any]:
    """Indices that each pick `LANES` floats of a 1-D array, as a vector with + - * /, sqrt, min and max.

    The last reaches past `stop`, so the array must come from `buffers.aligned`, or be read with `within`.
    In Python a vector has one lane, and is just a float.
    """
    return iter(range(start, stop))


def within(array: Any, span: Any, stop: int) -> Any:
    """`array[span]`, with zeros from `stop` on, where nothing is read."""
    return array[span] if span < stop else 0.0


def stream(array: Any, span: Any, vector: Any) -> None:
    """`array[span] = vector` for a whole cache line, which goes to memory without first being loaded from there.

    Other threads see it once the kernel has returned.
    """
    array[span] = vector


def transpose(lines: Any, first: int, address: Any, stride: int) -> None:
    """Write the square `lines[:LANES, first : first + LANES]` to an address, its columns `stride` floats apart.

    The last of them is written last, where they overlap.
    """
    for i, k in np.ndindex(LANES, LANES):
        pointer(address, np.float64)[i * stride + k] = lines[k, first + i]


def total(vector: Any) -> float:
    """The sum of the lanes. A running sum must start from 0, since a number stands for itself in each lane."""
    return float(vector)


def filled(value: Any, fill: Any) -> Any:
    """A float or a vector, with `fill` in place of NaN."""
    return fill if math.isnan(value) else value


def if_above(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """A choice that each lane of a vector makes for itself."""
    return then if value > limit else otherwise
