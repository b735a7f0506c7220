"""Compiles a Python function to an object file, with Numba. Only a process that finds no cached code imports this.

The function and its helpers are inlined into one *entry*, which takes the address of the packed arguments.
The *kinds* of the arguments are as `kernel.py` describes them.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typed_passes import NopythonRewrites
from numba.extending import intrinsic, register_jitable

from streamgd.jit import flags, intrinsics, references, vectors  # noqa: F401  (the last three register with Numba)
from streamgd.jit.indexing import UnsignedIndices
from streamgd.jit.linking import Code, c_function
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
    """A library that Numba does not turn into machine code. For a helper, that would take as long as all the rest."""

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


class _ForBaseline(JITCPUCodegen):  # type: ignore[misc]
    """Numba's generator of code, for the processor of this name in place of the one that runs it."""

    def __init__(self, processor: str) -> None:
        self._processor = processor
        super().__init__(processor)

    def _get_host_cpu_name(self) -> str:
        return self._processor

    def _get_host_cpu_features(self) -> str:
        return ""


@functools.cache
def _entry_compiler(processor: str | None) -> type:
    """Return the compiler of entries for the processor of this name. With None, it is for this processor."""
    codegen = _ForBaseline(processor) if processor else None

    class Entry(Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            self.state.library = _LinkedOnly(codegen or self.state.targetctx.codegen(), "entry")
            return super().define_pipelines()

    return Entry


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
def compile_kernel(
    function: Callable[..., Any], kinds: tuple[Any, ...], processors: Sequence[str | None]
) -> list[Code]:
    """Return the function's code for each processor, given by LLVM's name for it. None stands for this one."""
    numba.config.reload_config()  # left to the compiler, this would undo what is set below
    with _numba_settings(DISABLE_JIT=False, BOUNDSCHECK=flags.CHECKED):
        entry = _entry(function, kinds)
        return [_compile_entry(entry, processor) for processor in processors]


def _entry(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Callable[[int], float]:
    """Return the function's entry. Its body is compiled as far as that is the same for every processor."""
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
    return entry


def _compile_entry(entry: Callable[[int], float], processor: str | None) -> Code:
    """Compile `status f(double *result, void **error, void *arguments)`, which is Numba's own convention."""
    compiler = numba.njit("float64(int64)", **_OPTIONS, pipeline_class=_entry_compiler(processor))
    # Our loops run along one row, which is short: unrolled, they would leave most of it to a scalar remainder.
    _allow_unrolling(False)
    try:
        [result] = compiler(entry).overloads.values()
    finally:
        _allow_unrolling(True)
    module, machine = result.library._final_module, result.library._codegen._tm
    return Code(result.fndesc.llvm_func_name, _imports(module), machine.emit_object(module))


def _imports(module: Any) -> list[str]:
    """Return the functions that a module calls. An intrinsic such as `llvm.exp.f64` may become a call of C's `exp`."""
    declared = [function.name for function in module.functions if function.is_declaration]
    behind_intrinsics = {name.split(".")[1] for name in declared if name.startswith("llvm.")}
    return [name for name in declared if not name.startswith("llvm.")] + sorted(filter(c_function, behind_intrinsics))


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
