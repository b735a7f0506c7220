"""Machine code on disk, and in this process."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from streamgd.errors import StreamgdError
from streamgd.files import replacing

_PACKAGE = Path(__file__).parents[1]
_engines: list[Any] = []  # code lives as long as its engine


def address_of(function: Callable[..., Any], kinds: tuple[Any, ...]) -> int:
    """Where the function's code for these kinds of argument starts. It is compiled if it has never been."""
    variant = _digest(repr((_toolchain(), _definition(function), kinds)).encode())
    name = f"{function.__name__}.{variant}.kernel"
    stored = next(filter(None, (_read(folder / name) for folder in _folders())), None)
    if stored is None:
        from streamgd.jit.compiler import compiled

        symbol, code = compiled(function, kinds)
        stored = symbol.encode() + b"\n" + code
        _write(name, _digest(stored).encode() + stored)
    symbol, code = stored.split(b"\n", 1)[0].decode(), stored.split(b"\n", 1)[1]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    _engines.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.cache
def _toolchain() -> str:
    """Changes with the compiler and with the processor."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    machine = (llvmlite.__version__, sys.platform, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    return _digest(b"".join(sources) + repr((sys.version_info[:2], machine)).encode())


@functools.cache
def _definition(function: FunctionType) -> str:
    """Changes with the function's code, and with every constant and helper that it names, wherever that lives."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return _digest(repr([_described(value, function) for value in (function.__code__, *closure)]).encode())


def _described(value: Any, within: FunctionType) -> Any:
    if isinstance(value, CodeType):
        named = [within.__globals__.get(name) for name in value.co_names]
        return value.co_code, value.co_names, _described((*value.co_consts, *named), within)
    if isinstance(value, tuple):
        return [_described(item, within) for item in value]
    if isinstance(value, FunctionType):
        return _definition(value)
    return value if isinstance(value, int | float | str | np.dtype) else None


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
            return
