"""The functions that a kernel may call, besides those that Numba itself knows.

Each body here is what the primitive means, and is what runs under NUMBA_DISABLE_JIT. `intrinsics.py`, `references.py`
and `vectors.py` give the compiled code.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
HELPERS: list[Callable[..., Any]] = []  # those that the compiler has yet to register with Numba
LANES = 8  # the floats in a vector, which fill one cache line
FIELDS = 4  # floats in a record of `gather`, which is half a vector
Lanes = Any
"""A float, or a vector of them."""


def helper(function: F) -> F:
    """Let kernels call this function. It is compiled into them."""
    if function not in HELPERS:
        HELPERS.append(function)
    return function


def switch(functions: Sequence[Callable[..., Any]], first: int = 0) -> Callable[..., Any]:
    """Return a helper `(code, *arguments)` that calls `functions[code - first]`. All must have the same types."""
    this = helper(functions[0])
    if len(functions) == 1:
        return helper(lambda code, *arguments: this(*arguments))
    rest = switch(functions[1:], first + 1)
    return helper(lambda code, *arguments: this(*arguments) if code == first else rest(code, *arguments))


def prefetch(array: Any, index: Any) -> None:
    """Start loading an element of an array or a pointer, counted in memory order, into the cache. Any index is safe."""


def pointer(address: Any, dtype: Any) -> Any:
    """Return the memory at an address as something that is indexed like an array of `dtype`, without checks."""
    return ctypes.cast(int(address), ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))


def bytes_between(address: Any, low: int, high: int) -> Any:
    """Return a word whose bit i says whether `low <= byte <= high` for byte i of the 64 at an address."""
    codes = np.frombuffer(ctypes.string_at(int(address), 64), np.uint8)
    return np.packbits((low <= codes) & (codes <= high), bitorder="little").view("<i8")[0]


def trailing_zeros(word: Any) -> int:
    """Return the number of zero bits below the lowest one of a 64-bit word, which is 64 for 0."""
    return count_ones(~int(word) & int(word) - 1)


def count_ones(word: Any) -> int:
    """Return the number of bits that are set in a 64-bit word."""
    return (int(word) % (1 << 64)).bit_count()


def call(function: Any, first: Any, second: Any, third: Any, fourth: Any) -> int:
    """Call the C function at an address, which takes up to four words and returns at most one."""
    return int(ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)(function)(first, second, third, fourth))


def call_for_float(function: Any, word: Any) -> float:
    """Call the C function at an address, which takes one word and returns a double."""
    return float(ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_int64)(function)(word))


def local(record: Any) -> Any:
    """Return a copy of a record, whose fields the compiler treats as local variables."""
    return record.copy()


def reference(members: T) -> T:
    """Wrap a named tuple so that it is cheap to pass to helpers. Only its attributes may be used. Never return it."""
    return members


def copy_record(source: Any, destination: Any) -> None:
    """Overwrite a record with the fields of another of the same type."""
    for name in source.dtype.names:
        destination[name] = source[name]


def spans(start: int, stop: int) -> Iterator[Any]:
    """Yield *spans*: indices that each pick `LANES` floats of a 1-D array, as a vector with + - * /, sqrt, min and max.

    The last reaches past `stop`, so the array must come from `buffers.aligned`, or be read with `within`.
    In Python a vector has one lane, and is just a float.
    """
    return iter(range(start, stop))


def within(array: Any, span: Any, stop: int) -> Any:
    """Return `array[span]`, with zeros from `stop` on, where nothing is read."""
    return array[span] if span < stop else 0.0


def stream(array: Any, span: Any, vector: Any) -> None:
    """Set `array[span] = vector` for a whole cache line, which goes to memory without first being loaded from there.

    Other threads see it once the kernel has returned.
    """
    array[span] = vector


def transpose(lines: Any, first: int, address: Any, stride: int) -> None:
    """Write the square `lines[:LANES, first : first + LANES]` to an address, its columns `stride` floats apart.

    Where the columns overlap, later ones overwrite earlier ones.
    """
    for i, k in np.ndindex(LANES, LANES):
        pointer(address, np.float64)[i * stride + k] = lines[k, first + i]


def total(vector: Any) -> float:
    """Return the sum of the lanes. A running sum must start from 0, since a number stands for itself in each lane."""
    return float(vector)


def filled(value: Any, fill: Any) -> Any:
    """Return a float or a vector, with `fill` in place of NaN."""
    return fill if math.isnan(value) else value


def if_above(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where `value > limit`, and `otherwise` elsewhere, lane by lane."""
    return then if value > limit else otherwise


def gather(addresses: Any, span: Any) -> Any:
    """Return `FIELDS` vectors, which hold the first floats of the record at each address of a span."""
    return tuple(pointer(addresses[span], np.float64)[:FIELDS])


def scatter_add(addresses: Any, span: Any, changes: Any, floors: Any) -> None:
    """Add `FIELDS` vectors to the records that `gather` reads, and keep each field at or above its floor.

    A record whose address is there twice gets both changes.
    """
    record = pointer(addresses[span], np.float64)
    for field in range(FIELDS):
        record[field] = max(record[field] + changes[field], floors[field])
