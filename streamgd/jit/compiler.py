"""Compiles a Python function to an object file, with Numba. Only a process that finds no cached code imports this.

The function and its helpers are inlined into one *entry*, which takes the address of the packed arguments.
The *kinds* of the arguments are as `kernel.py` describes them.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typed_passes import NopythonRewrites
from numba.extending import intrinsic, register_jitable

from streamgd.jit import flags, intrinsics, references, vectors  # noqa: F401  (the last three register with Numba)
from streamgd.jit.indexing import UnsignedIndices
from streamgd.jit.primitives import HELPERS, helper

_STRIDES = 6  # the index of the field of strides in Numba's record of an array
_OPTIONS = {
    "_nrt": False,  # no allocation and no reference counts, so the code needs nothing of Numba's to run
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},  # sums vectorise; full fastmath would also make isnan false
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    """A library that never becomes machine code, which would take as long as all the rest."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Inlined(Compiler):  # type: ignore[misc]
    """The compiler of helpers, whose code is only ever inlined into an entry."""

    def define_pipelines(self) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), "part")
        [passes] = super().define_pipelines()
        passes.add_pass_after(UnsignedIndices, NopythonRewrites)
        passes.finalize()
        return [passes]


class _WithoutAliases(_Inlined):
    """The compiler of a kernel's body, which also tells LLVM that no two arrays overlap.

    LLVM then keeps values in registers, and leaves out a check before each loop.
    """

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


@contextmanager
def _numba_settings(**settings: Any) -> Iterator[None]:
    """Change Numba's settings within the context only, since the process may have other uses for Numba."""
    before = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(before)


@global_compiler_lock  # type: ignore[untyped-decorator]
def compile_kernel(function: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[bytes, bool]:
    """Return the function's code, and whether that runs where Numba is not loaded.

    The code is a line with the entry's symbol, followed by the object file.
    """
    numba.config.reload_config()  # left to the compiler, this would undo what is set below
    with _numba_settings(DISABLE_JIT=False, BOUNDSCHECK=flags.CHECKED):
        result = _compile_entry(function, kinds)
    _, _, (code, _) = result.library.serialize_using_object_code()
    module = binding.parse_assembly(result.library.get_llvm_str())
    called = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    stands_alone = all(hasattr(ctypes.pythonapi, name) for name in called)  # which finds the C library's too
    return result.fndesc.llvm_func_name.encode() + b"\n" + code, stands_alone


def _compile_entry(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    """Compile `status f(double *result, void **error, void *arguments)`, which is Numba's own convention."""
    while HELPERS:
        register_jitable(**_OPTIONS, pipeline_class=_Inlined)(HELPERS.pop())
    body = numba.njit(**_OPTIONS, pipeline_class=_WithoutAliases)(function)
    arguments = numba.types.Tuple([_numba_type(kind) for kind in kinds])

    def load(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        """Emit the code that reads the tuple of arguments from an address."""
        loaded = builder.load(builder.inttoptr(values[0], context.get_value_type(arguments).as_pointer()))
        for path, (dtype, dimensions, packed) in _arrays(kinds):
            if packed:  # as a constant, the last stride lets loops vectorise
                size = context.get_constant(numba.intp, dtype.itemsize)
                loaded = builder.insert_value(loaded, size, [*path, _STRIDES, dimensions - 1])
        return loaded

    unpacked = intrinsic(lambda _context, address: (arguments(address), load))

    def entry(address: int) -> float:
        return _as_float(body(*unpacked(address)))

    # The parts are optimised only once they are in the entry, where LLVM sees them together.
    with _numba_settings(OPT=type(numba.config.OPT)(0)):
        body.compile(arguments.types)
    # Our loops run along one row, which is short: unrolled, they would leave most of it to a scalar remainder.
    _allow_unrolling(False)
    try:
        [result] = numba.njit("float64(int64)", **_OPTIONS)(entry).overloads.values()
    finally:
        _allow_unrolling(True)
    return result


def _allow_unrolling(allowed: bool) -> None:
    """Allow or forbid LLVM, in the whole process, to unroll loops whose length is not a constant."""
    binding.set_option("streamgd", f"-force-vector-interleave={0 if allowed else 1}")
    binding.set_option("streamgd", f"-unroll-runtime={int(allowed)}")


@helper
def _as_float(result: Any) -> float:
    if result is None:
        return 0.0
    return float(result)


def _numba_type(kind: Any) -> Any:
    """Return Numba's type for a kind of argument."""
    if isinstance(kind, str):
        return numba.float64 if kind == "d" else numba.int64
    if isinstance(kind[0], type):
        return numba.types.BaseTuple.from_types([_numba_type(member) for member in kind[2]], kind[0])
    return numba.types.Array(numba.from_dtype(kind[0]), kind[1], "A")


def _arrays(kinds: tuple[Any, ...]) -> Iterator[tuple[list[int], Any]]:
    """Yield the path and the kind of each array among the arguments. A path has an index for each nested tuple."""
    for n, kind in enumerate(kinds):
        if isinstance(kind[0], type):
            yield from (([n, *path], array) for path, array in _arrays(kind[2]))
        elif not isinstance(kind, str):
            yield [n], kind
