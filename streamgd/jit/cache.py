"""Finds a kernel's machine code on disk, or has it compiled and stored there.

A file's name holds a hash of all that shapes the code: the kernel's definition, the types of its arguments, the
toolchain and the processor. So stale code is never found. The wheel ships the code of the usual jobs, for each
baseline of `processors.py`.
"""

import functools
import hashlib
import os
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
from streamgd.jit import flags, processors
from streamgd.jit.linking import Code

_PACKAGE = Path(__file__).parents[1]
_MOST_FILES = 500  # of about 20 kB each, and several times what one version of streamgd needs
_DIGEST_LENGTH = 16  # hexadecimal digits, or 64 bits
_shipped = Path(__file__).with_name("shipped")
_is_shipping = False


def load_code(function: Callable[..., Any], kinds: tuple[Any, ...]) -> int:
    """Load a function's code for these kinds of argument, compiling it unless it is cached, and return its address."""
    stem = f"{function.__name__}.{_digest(repr((_toolchain(), _definition(function), kinds)).encode())}"
    if _is_shipping:
        _ship(function, kinds, stem)
    name = f"{stem}.{_machine()}.kernel"
    paths = [folder / name for folder in _folders()]
    if (baseline := processors.host_baseline()) and not any(flags.given()):
        paths.insert(0, _shipped / baseline.name / stem)
    code = next(filter(None, map(_read, paths)), None)
    if code is None:
        from streamgd.jit.compiler import compile_kernel

        [code] = compile_kernel(function, kinds, [None])
        if code.stands_alone():
            _store(name, code)
    return code.load()


def ship_to(folder: Path) -> None:
    """From now on, compile each kernel that this process loads for every baseline, into a folder for the wheel."""
    global _shipped, _is_shipping
    _shipped, _is_shipping = folder, True


def _ship(function: Callable[..., Any], kinds: tuple[Any, ...], stem: str) -> None:
    """Write a kernel's code for every baseline, unless another process of the build has done so."""
    from streamgd.jit.compiler import compile_kernel

    names = [baseline.name for baseline in processors.baselines() if not (_shipped / baseline.name / stem).exists()]
    for name, code in zip(names, compile_kernel(function, kinds, names) if names else (), strict=True):
        if code.stands_alone():
            _write(_shipped / name / stem, code)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def _toolchain() -> str:
    """Return a hash of this package's source, the platform, and the versions of Python, Numba and LLVM."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    numba = find_spec("numba")
    assert numba and numba.origin
    sources.append(Path(numba.origin).with_name("_version.py").read_bytes())  # importlib.metadata is slow to import
    versions = (sys.version_info[:2], llvmlite.__version__, llvm.llvm_version_info, sys.platform, _architecture())
    return _digest(b"".join(sources) + repr(versions).encode())


def _architecture() -> str:
    """Return the first part of LLVM's name for this platform. The rest may hold the version of the operating system."""
    return str(llvm.get_process_triple()).partition("-")[0]


def _machine() -> str:
    """Return a hash of the processor's name and features, and of Numba's settings."""
    return _digest(repr((llvm.get_host_cpu_name(), sorted(processors.host_features()), flags.given())).encode())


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


def _read(path: Path) -> Code | None:
    """Return the code in a cache file, or None if the file is missing or does not match the hash at its start."""
    with suppress(OSError):
        data = path.read_bytes()
        digest, code = data[:_DIGEST_LENGTH], data[_DIGEST_LENGTH:]
        if digest == _digest(code).encode():
            return Code.from_bytes(code)
    return None


def _write(path: Path, code: Code) -> None:
    """Write a cache file, with a hash of its contents at the start."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = code.to_bytes()
    with replacing(path) as file:
        file.write(_digest(data).encode() + data)


def _store(name: str, code: Code) -> None:
    """Store code in the first folder that can be written. If there is none, the next process compiles again."""
    for folder in _folders():
        with suppress(OSError, StreamgdError):
            _write(folder / name, code)
            _prune(folder)
            return


def _prune(folder: Path) -> None:
    """Remove the oldest files. One that is still wanted is just compiled again."""
    with suppress(OSError):  # another process may be at it too
        by_age = sorted(folder.glob("*.kernel*"), key=lambda path: path.stat().st_mtime_ns)
        for path in by_age[:-_MOST_FILES]:
            path.unlink()
