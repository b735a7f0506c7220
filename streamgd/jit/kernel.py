"""The `kernel` decorator, and the calling of compiled code with arrays and numbers.

A call packs its arguments into one block of 8-byte words, and passes the block's address through ctypes. Code is
loaded from `cache.py` for each combination of *kinds* of argument, which `_flatten` describes.
"""

import ctypes
import functools
import pickle
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamgd.core.forks import Locks
from streamgd.jit import flags
from streamgd.jit.primitives import call, helper, pointer

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32)  # declaring its three pointers would only add checks to each call
_loading = Locks().new()
_word_at, _HEADER = ctypes.c_int64.from_address, object.__basicsize__


class Address(NamedTuple):
    """The two addresses that another kernel needs to run a bound call."""

    entry: int  # of the machine code
    block: int  # of the words that hold the result, an exception, and then the arguments


@helper
def run_at(bound: Address) -> float:
    """Run a bound call from within another kernel, and return its result."""
    if np.int32(call(bound.entry, bound.block, bound.block + 8, bound.block + 16, 0)):
        raise IndexError
    return float(pointer(bound.block, np.float64)[0])


class Bound(Protocol):
    """A call with its arguments in place, which is cheap to repeat."""

    @property
    def address(self) -> Address | None:
        """Where the call lies in memory, or None if kernels run as Python."""

    def run(self) -> float: ...


class _Raised(ctypes.Structure):
    """The start of Numba's record of an exception."""

    _fields_ = (("pickled", ctypes.c_void_p), ("size", ctypes.c_int32))


class _Compiled:
    """A bound call of machine code."""

    def __init__(self, name: str, entry: Any, block: Any, arguments: object) -> None:
        self._name = name
        self._entry = entry
        self._block = block
        self._keep_alive = arguments
        self._call = functools.partial(entry, ctypes.byref(block), ctypes.byref(block, 8), ctypes.byref(block, 16))

    @property
    def address(self) -> Address | None:
        return Address(ctypes.c_void_p.from_buffer(self._entry).value or 0, ctypes.addressof(self._block))

    def run(self) -> float:
        if self._call():
            raise self._exception()
        return self._block[0]  # type: ignore[no-any-return]

    def _exception(self) -> Exception:
        """Return the exception that the kernel has raised, with the kernel's name in its message."""
        raised = ctypes.POINTER(_Raised).from_buffer(self._block, 8).contents
        kind, words, _ = pickle.loads(ctypes.string_at(raised.pickled, raised.size))  # a constant of our own code
        said = "".join(f": {word}" for word in words)
        return kind(f"In the kernel {self._name}{said}. NUMBA_DISABLE_JIT=1 shows the line.")  # type: ignore[no-any-return]


class _Interpreted:
    """A bound call of the Python function itself, under NUMBA_DISABLE_JIT."""

    address: Address | None = None

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._call = functools.partial(function, *map(_as_compiled, arguments))

    def run(self) -> float:
        with np.errstate(all="ignore"):
            result = self._call()
        return 0.0 if result is None else float(result)


class Packed:
    """An argument that is laid out once, for a kernel that is called many times with it and with others that change."""

    def __init__(self, argument: Any) -> None:
        self.argument = argument
        self.words: list[Any] = []
        self.kind = _flatten(argument, self.words)


class Kernel:
    """A compiled function that takes arrays, integers, floats and named tuples of these, and returns a float.

    It cannot allocate, so scratch space is passed in. An array that is written must overlap no other.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._entries: dict[tuple[Any, ...], tuple[Callable[..., int], struct.Struct]] = {}

    def __call__(self, *arguments: Any) -> float:
        return self.bind(*arguments).run()

    def as_helper(self) -> Callable[..., Any]:
        """Return the function as a helper, which other kernels can call."""
        return helper(self._function)

    def bind(self, *arguments: Any) -> Bound:
        """Return a call with these arguments in place. Each run sees what the arrays hold by then."""
        if flags.INTERPRETED:
            return _Interpreted(self._function, arguments)
        words: list[Any] = [0.0, 0]  # the result, and an exception
        kinds = tuple([_flatten(argument, words) for argument in arguments])
        entry, layout = self._entries.get(kinds) or self._load(kinds, words)
        block = (ctypes.c_double * len(words))()
        layout.pack_into(block, 0, *words)
        return _Compiled(self._function.__name__, entry, block, arguments)

    def _load(self, kinds: tuple[Any, ...], words: list[Any]) -> tuple[Callable[..., int], struct.Struct]:
        """Load the code for these kinds of argument, and return its entry and the layout of its block."""
        from streamgd.jit.cache import load_code

        layout = struct.Struct("".join("d" if isinstance(word, float) else "q" for word in words))
        with _loading:
            if kinds not in self._entries:
                self._entries[kinds] = _ENTRY(load_code(self._function, kinds)), layout
        return self._entries[kinds]


def _flatten(argument: Any, words: list[Any]) -> Any:
    """Append an argument's words to `words`, as Numba lays them out, and return the argument's kind.

    The kind of an array is (dtype, dimensions, whether its last axis is contiguous), that of a named tuple is
    (class, field names, kinds of the fields), that of a float is "d", and that of an integer is "q".
    """
    if isinstance(argument, np.ndarray):
        size, itemsize, shape, strides = argument.size, argument.itemsize, argument.shape, argument.strides
        words += (0, 0, size, itemsize, address(argument), *shape, *strides)  # the zeros say that it has no owner
        return argument.dtype, len(shape), strides[-1] == itemsize or shape[-1] < 2 or not size
    if isinstance(argument, tuple):
        return type(argument), argument._fields, tuple([_flatten(member, words) for member in argument])  # type: ignore[attr-defined]
    if isinstance(argument, Packed):
        words += argument.words
        return argument.kind
    words.append(argument)
    return "d" if isinstance(argument, float) else "q"


def address(array: np.ndarray[Any, Any]) -> int:
    """Return the address of an array's data, in a fifth of the time that `array.ctypes.data` takes."""
    # In NumPy's C API it is the first word after the object's header.
    return _word_at(id(array) + _HEADER).value


def _as_compiled(argument: Any) -> Any:
    """Convert an argument to act as in compiled code: records have attributes, and arithmetic never raises."""
    if isinstance(argument, np.ndarray):
        return argument.view((np.record, argument.dtype)) if argument.dtype.names else argument
    if isinstance(argument, tuple):
        return type(argument)(*map(_as_compiled, argument))
    if isinstance(argument, Packed):
        return _as_compiled(argument.argument)
    return np.float64(argument) if isinstance(argument, float) else np.int64(argument)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a function a `Kernel`, which is compiled or loaded when it is first called."""
    return Kernel(function)
