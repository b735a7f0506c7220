"""From a Python function to an object file, with Numba. Only a process that finds no cached code imports this."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

from streamgd.jit.marks import HELPERS, helper, pointer, prefetch

_OPTIONS = {
    "_nrt": False,  # no allocation and no reference counts, so the code needs nothing of Numba's to run
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},  # sums vectorise; full fastmath would also make isnan false
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def compiled(function: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[str, bytes]:
    """The symbol and code of `status f(double *result, void **error, void *arguments)`: Numba's own convention."""
    while HELPERS:
        register_jitable(**_OPTIONS)(HELPERS.pop())
    body = numba.njit(**_OPTIONS)(function)
    arguments = numba.types.Tuple([_type(kind) for kind in kinds])

    def load(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], context.get_value_type(arguments).as_pointer()))

    unpacked = intrinsic(lambda _context, address: (arguments(address), load))

    def entry(address: int) -> float:
        return _as_float(body(*unpacked(address)))

    try:
        # Our loops run along one row, which is short: unrolled, they would leave most of it to a scalar remainder.
        binding.set_option("streamgd", "-force-vector-interleave=1")
        [result] = numba.njit("float64(int64)", **_OPTIONS)(entry).overloads.values()
    finally:
        binding.set_option("streamgd", "-force-vector-interleave=0")
    _, _, (code, _) = result.library.serialize_using_object_code()
    return result.fndesc.llvm_func_name, code


@helper
def _as_float(result: Any) -> float:
    if result is None:
        return 0.0
    return float(result)


def _type(kind: Any) -> Any:
    if isinstance(kind, str):
        return numba.float64 if kind == "d" else numba.int64
    dtype, dimensions, contiguous = kind
    return numba.types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A")


type_callable(prefetch)(lambda _context: lambda array, index: numba.void)
type_callable(pointer)(lambda _context: lambda address, dtype: numba.types.CPointer(dtype.instance_type))


@lower_builtin(prefetch, numba.types.Array, numba.types.Integer)  # type: ignore[untyped-decorator]
def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])
    return context.get_dummy_value()


@lower_builtin(pointer, numba.types.Integer, numba.types.NumberClass)  # type: ignore[untyped-decorator]
def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))
