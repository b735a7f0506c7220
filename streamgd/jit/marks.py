"""What a kernel may call, besides what Numba itself knows."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
HELPERS: list[Callable[..., Any]] = []


def helper(function: F) -> F:
    """Let kernels in the same folder call this function. It is compiled into them."""
    HELPERS.append(function)
    return function


def prefetch(array: Any, index: Any) -> None:
    """Start loading an element, counted in memory order, into the cache. Any index is safe."""
    raise TypeError("prefetch exists only in kernels")


def pointer(address: Any, dtype: Any) -> Any:
    """Memory that can be indexed like an array, without checks."""
    raise TypeError("pointer exists only in kernels")
