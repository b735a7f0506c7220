"""Loads machine code into this process, and connects it to the functions of the C library that it calls."""

import ctypes
import functools
import sys
from typing import Any, NamedTuple, Self

from llvmlite import binding as llvm

_engines: list[Any] = []  # code lives as long as its engine


class Code(NamedTuple):
    """A compiled kernel."""

    entry: str
    """The symbol to call."""
    imports: list[str]
    """The functions that it may call and does not hold."""
    object_file: bytes

    def to_bytes(self) -> bytes:
        """Return a line with the symbols, followed by the object file."""
        return " ".join([self.entry, *self.imports]).encode() + b"\n" + self.object_file

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        line, _, object_file = data.partition(b"\n")
        entry, *imports = line.decode().split()
        return cls(entry, imports, object_file)

    def stands_alone(self) -> bool:
        """Return whether the code runs where Numba is not loaded."""
        return all(map(c_function, self.imports))

    def load(self) -> int:
        """Load the code, and return the address of its entry."""
        for name in self.imports:
            # Left to search, LLVM could take another `exp` than Numba does, since Windows has several C libraries.
            if address := c_function(name):
                llvm.add_symbol(name, address)
        _engines.append(engine := new_engine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(self.object_file))
        engine.finalize_object()
        return int(engine.get_function_address(self.entry))  # LLVM adds the underscore of Mach-O's symbols


def c_function(name: str) -> int | None:
    """Return the address of a function of the C library that Python uses, or None if that has none of this name."""
    function = getattr(_c_library(), name, None)
    return ctypes.cast(function, ctypes.c_void_p).value if function else None


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def new_engine(assembly: str = "") -> Any:
    """Return an LLVM execution engine for this processor, which holds the given LLVM assembly."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(assembly), machine)
