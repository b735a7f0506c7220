"""How kernels are compiled: without the GIL, cached on disk, and never stale."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, which vectorises them. Full fastmath would also make isnan false.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


@functools.cache
def _digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in [Path(__file__), *sorted(folder.glob("*.py"))])
    return hashlib.sha256(b"".join(text for text in sources if b"streamgd.jit" in text)).hexdigest()[:12]


def kernel(function: F) -> F:
    """Compile a function that Python calls. It may use helpers from its own folder only."""
    # Numba does not notice when a helper in another file changes, but it names cache files after this.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder is writable, so every process compiles for itself
        return cast(F, numba.njit(**_OPTIONS)(function))


def helper(function: F) -> F:
    """Compile a function into the kernels that call it. It cannot allocate arrays."""
    # Counting references to array arguments would cost more than the work on a row.
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(**options, **_OPTIONS)(function))


def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(array, numba.int64), generate


def _pointer(_context: Any, address: Any, dtype: Any) -> Any:
    result = numba.types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(address, dtype), generate


prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
"""prefetch(array, i) starts loading the i-th element, in memory order, into the cache. Any i is safe."""

pointer: Callable[[Any, Any], Any] = intrinsic(_pointer)
"""pointer(address, np.float64) can be indexed like an array, without checks."""
