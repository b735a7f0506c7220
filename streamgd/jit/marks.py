"""What a kernel may call, besides what Numba itself knows. `intrinsics.py` and `vectors.py` give the code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
HELPERS: list[Callable[..., Any]] = []
LANES = 8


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
    raise TypeError("prefetch exists only in kernels")


def pointer(address: Any, dtype: Any) -> Any:
    """Memory that can be indexed like an array, without checks."""
    raise TypeError("pointer exists only in kernels")


def local(record: Any) -> Any:
    """A copy of a record whose fields the compiler treats as local variables."""
    raise TypeError("local exists only in kernels")


def copy_record(source: Any, destination: Any) -> None:
    raise TypeError("copy_record exists only in kernels")


def spans(start: int, stop: int) -> Iterator[Any]:
    """Indices that each pick `LANES` floats of a 1-D array, as a vector with + - * /, sqrt, min and max.

    The last reaches past `stop`, so the array must come from `buffers.lined`, or be read with `within`.
    """
    raise TypeError("spans exists only in kernels")


def within(array: Any, span: Any, stop: int) -> Any:
    """`array[span]`, with zeros from `stop` on, where nothing is read."""
    raise TypeError("within exists only in kernels")


def total(vector: Any) -> float:
    raise TypeError("total exists only in kernels")


def filled(value: Any, fill: Any) -> Any:
    """A float or a vector, with `fill` in place of NaN."""
    raise TypeError("filled exists only in kernels")
