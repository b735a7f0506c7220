"""Finds a kernel's machine code on disk, or has it compiled and stored there, and loads it into this process.

A file's name holds a hash of all that shapes the code: the kernel's definition, the types of its arguments, the
toolchain and the processor. So stale code is never found. The wheel ships the code of the usual jobs.
"""

import functools
import hashlib
import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from streamgd.core.errors import StreamgdError
from streamgd.core.files import replacing
from streamgd.jit import flags

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = Path(__file__).with_name("shipped")
_MOST_FILES = 500  # of about 20 kB each, and several times what one version of streamgd needs
_DIGEST_LENGTH = 16  # hexadecimal digits, or 64 bits
_engines: list[Any] = []  # code lives as long as its engine


def load_code(function: Callable[..., Any], kinds: tuple[Any, ...]) -> int:
    """Load a function's code for these kinds of argument, compiling it unless it is cached, and return its address."""
    portable = f"{function.__name__}.{_digest(repr((_toolchain(), _definition(function), kinds)).encode())}"
    name = f"{portable}.{_machine()}.kernel"
    stored = next(filter(None, (_read(folder / name) for folder in _folders())), None)
    if stored is None and _can_run_shipped():
        stored = _read(_SHIPPED / portable)
    if stored is None:
        from streamgd.jit.compiler import compile_kernel

        stored, stands_alone = compile_kernel(function, kinds)
        if stands_alone:
            _write(name, _digest(stored).encode() + stored)
    symbol, _, code = stored.partition(b"\n")
    _engines.append(engine := new_engine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol.decode()))


def new_engine(assembly: str = "") -> Any:
    """Return an LLVM execution engine for this processor, which holds the given LLVM assembly."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(assembly), machine)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def _toolchain() -> str:
    """Return a hash of this package's source, the platform, and the versions of Python, Numba and LLVM."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    numba = find_spec("numba")
    assert numba and numba.origin
    sources.append(Path(numba.origin).with_name("_version.py").read_bytes())  # importlib.metadata is slow to import
    versions = (sys.version_info[:2], llvmlite.__version__, llvm.llvm_version_info, sys.platform, platform.machine())
    return _digest(b"".join(sources) + repr(versions).encode())


def _machine() -> str:
    """Return a hash of the processor's name and features, and of Numba's settings."""
    return _digest(repr((llvm.get_host_cpu_name(), sorted(_features()), flags.given())).encode())


def _features() -> set[str]:
    """Return the processor's features, such as `+avx2`, or those that Numba has been told to compile for."""
    listed = os.environ.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten())
    return {feature for feature in listed.split(",") if feature.startswith("+")}


def _can_run_shipped() -> bool:
    """Return whether the wheel's code suits this process: the processor has its features, and no setting is changed."""
    with suppress(OSError):
        return set((_SHIPPED / "features").read_text().split()) <= _features() and not any(flags.given())
    return False


def ship(folder: Path) -> None:
    """Copy all the cached code to a folder that goes into the wheel."""
    folder.mkdir()
    (folder / "features").write_text("\n".join(sorted(_features())))
    for path in _folders()[0].glob(f"*.{_machine()}.kernel"):
        (folder / path.name.rsplit(".", 2)[0]).write_bytes(path.read_bytes())


def _definition(kernel: Callable[..., Any]) -> Any:
    """Describe the kernel's bytecode, and every constant and helper that it names, as a value whose repr is hashed."""
    seen: dict[FunctionType, int] = {}

    def describe(value: Any, scope: dict[str, Any], names: tuple[str, ...]) -> Any:
        """Describe one value. `names` are the globals and attributes that its user names, and `scope` its globals."""
        if isinstance(value, FunctionType):
            if value in seen:
                return "function", seen[value]
            seen[value] = len(seen)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return describe((value.__code__, value.__defaults__, *closure), value.__globals__, value.__code__.co_names)
        if isinstance(value, CodeType):
            used = (*value.co_consts, *map(scope.get, value.co_names))
            return value.co_code, value.co_names, describe(used, scope, value.co_names)
        if isinstance(value, ModuleType) and value is not np:
            return value.__name__, describe(tuple(map(vars(value).get, names)), scope, ())
        if isinstance(value, tuple):
            return getattr(value, "_fields", None), [describe(item, scope, names) for item in value]
        if isinstance(value, type):
            return value.__name__, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype, value.shape, value.tobytes()
        return value if isinstance(value, int | float | str | bytes | np.dtype) else None

    return describe(kernel, {}, ())


def _folders() -> list[Path]:
    """Return the folders where code is cached, in the order in which they are tried."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "streamgd")]
    folders = [_PACKAGE / "__pycache__"]
    with suppress(RuntimeError):  # a batch job may have no home
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streamgd"))
    return folders


def _read(path: Path) -> bytes | None:
    """Return the code in a cache file, or None if the file is missing or does not match the hash at its start."""
    with suppress(OSError):
        data = path.read_bytes()
        digest, code = data[:_DIGEST_LENGTH], data[_DIGEST_LENGTH:]
        if digest == _digest(code).encode():
            return code
    return None


def _write(name: str, data: bytes) -> None:
    """Store a file in the first folder that can be written. If there is none, the next process compiles again."""
    for folder in _folders():
        with suppress(OSError, StreamgdError):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as file:
                file.write(data)
            _prune(folder)
            return


def _prune(folder: Path) -> None:
    """Remove the oldest files. One that is still wanted is just compiled again."""
    with suppress(OSError):  # another process may be at it too
        by_age = sorted(folder.glob("*.kernel*"), key=lambda path: path.stat().st_mtime_ns)
        for path in by_age[:-_MOST_FILES]:
            path.unlink()
