"""Machine code on disk, and in this process."""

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
_engines: list[Any] = []  # code lives as long as its engine


def address_of(function: Callable[..., Any], kinds: tuple[Any, ...]) -> int:
    """Where the function's code for these kinds of argument starts. It is compiled if it has never been."""
    portable = f"{function.__name__}.{_digest(repr((_toolchain(), _definition(function), kinds)).encode())}"
    name = f"{portable}.{_machine()}.kernel"
    stored = next(filter(None, (_read(folder / name) for folder in _folders())), None)
    if stored is None and _runs_shipped():
        stored = _read(_SHIPPED / portable)
    if stored is None:
        from streamgd.jit.compiler import compiled

        stored, stands_alone = compiled(function, kinds)
        if stands_alone:
            _write(name, _digest(stored).encode() + stored)
    symbol, _, code = stored.partition(b"\n")
    _engines.append(engine := new_engine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol.decode()))


def new_engine(assembly: str = "") -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(assembly), machine)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _toolchain() -> str:
    """Changes with the compiler."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    numba = find_spec("numba")
    assert numba and numba.origin
    sources.append(Path(numba.origin).with_name("_version.py").read_bytes())  # importlib.metadata is slow to import
    versions = (sys.version_info[:2], llvmlite.__version__, llvm.llvm_version_info, sys.platform, platform.machine())
    return _digest(b"".join(sources) + repr(versions).encode())


def _machine() -> str:
    """Changes with the processor, and with Numba's settings."""
    return _digest(repr((llvm.get_host_cpu_name(), sorted(_features()), flags.given())).encode())


def _features() -> set[str]:
    """The processor's, or those that Numba has been told to compile for."""
    listed = os.environ.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten())
    return {feature for feature in listed.split(",") if feature.startswith("+")}


def _runs_shipped() -> bool:
    """The wheel's code suits any processor that has all the features of the one that it was built for."""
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
    """Changes with the kernel's code, and with every constant and helper that it names, wherever that lives."""
    seen: dict[FunctionType, int] = {}

    def described(value: Any, scope: dict[str, Any], names: tuple[str, ...]) -> Any:
        """`names` are the globals and attributes that the code uses, and `scope` is where it finds the globals."""
        if isinstance(value, FunctionType):
            if value in seen:
                return "function", seen[value]
            seen[value] = len(seen)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return described((value.__code__, value.__defaults__, *closure), value.__globals__, value.__code__.co_names)
        if isinstance(value, CodeType):
            used = (*value.co_consts, *map(scope.get, value.co_names))
            return value.co_code, value.co_names, described(used, scope, value.co_names)
        if isinstance(value, ModuleType) and value is not np:
            return value.__name__, described(tuple(map(vars(value).get, names)), scope, ())
        if isinstance(value, tuple):
            return getattr(value, "_fields", None), [described(item, scope, names) for item in value]
        if isinstance(value, type):
            return value.__name__, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype, value.shape, value.tobytes()
        return value if isinstance(value, int | float | str | bytes | np.dtype) else None

    return described(kernel, {}, ())


def _folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "streamgd")]
    folders = [_PACKAGE / "__pycache__"]
    with suppress(RuntimeError):  # a batch job may have no home
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streamgd"))
    return folders


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        data = path.read_bytes()
        if data[:16] == _digest(data[16:]).encode():
            return data[16:]
    return None


def _write(name: str, data: bytes) -> None:
    """If no folder can be written, the next process compiles again."""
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
