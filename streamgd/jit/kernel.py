"""Calling compiled code with arrays and numbers."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32)  # declaring its three pointers would only add checks to each call
_loading = threading.Lock()


class Bound:
    """A call with its arguments in place, which is cheap to repeat."""

    def __init__(self, entry: Callable[..., int], block: Any, arguments: object) -> None:
        self._block, self._keep_alive = block, arguments
        self._call = functools.partial(entry, *(ctypes.byref(block, offset) for offset in (0, 8, 16)))

    def run(self) -> float:
        if self._call():
            raise RuntimeError("a kernel raised an exception")
        return self._block[0]  # type: ignore[no-any-return]


class Kernel:
    """Takes arrays, integers, floats and named tuples of these, and returns a float.

    It cannot allocate, so scratch space is passed in. An array that is written must overlap no other.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._entries: dict[tuple[Any, ...], Callable[..., int]] = {}

    def __call__(self, *arguments: Any) -> float:
        return self.bound(*arguments).run()

    def bound(self, *arguments: Any) -> Bound:
        words: list[Any] = [0.0, 0]  # the result, and an exception
        kinds = tuple([_flattened(argument, words) for argument in arguments])
        block = (ctypes.c_double * len(words))()
        struct.pack_into("".join(["d" if isinstance(word, float) else "q" for word in words]), block, 0, *words)
        return Bound(self._entry(kinds), block, arguments)

    def _entry(self, kinds: tuple[Any, ...]) -> Callable[..., int]:
        if (entry := self._entries.get(kinds)) is None:
            from streamgd.jit.cache import address_of

            with _loading:
                entry = self._entries[kinds] = self._entries.get(kinds) or _ENTRY(address_of(self._function, kinds))
        return entry


def _flattened(argument: Any, words: list[Any]) -> Any:
    """Append an argument's words as Numba lays them out, and return its kind."""
    if isinstance(argument, np.ndarray):  # an array that has no owner
        packed = argument.strides[-1] == argument.itemsize or argument.shape[-1] < 2 or not argument.size
        words += (0, 0, argument.size, argument.itemsize, argument.ctypes.data, *argument.shape, *argument.strides)
        return argument.dtype, argument.ndim, packed
    if isinstance(argument, tuple):
        return type(argument), argument._fields, tuple([_flattened(member, words) for member in argument])  # type: ignore[attr-defined]
    words.append(argument)
    return "d" if isinstance(argument, float) else "q"


def kernel(function: Callable[..., Any]) -> Kernel:
    return Kernel(function)
