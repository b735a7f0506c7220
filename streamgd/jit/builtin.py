"""Wraps a bound kernel as a built-in Python function, which is called in a tenth of the time that ctypes takes.

The kernel that reads events uses this, since it runs once for each event.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

from streamgd.jit.kernel import Bound

_FASTCALL = 0x80  # CPython's METH_FASTCALL: the function gets its arguments as a C array


class _Definition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def as_builtin(bound: Bound) -> Callable[..., float]:
    """Return a built-in function that runs the bound kernel, and holds the GIL while it does.

    The kernel's first argument is replaced by the address of the C array of the function's own arguments.
    The function returns NaN if the kernel raises. It raises any exception that a call of CPython's API has set.
    """
    assert bound.address
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    definition, _ = _definition()
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), (*bound.address, bound), None)  # type: ignore[no-any-return]


@functools.cache
def _definition() -> tuple[_Definition, Any]:
    """Compile the C function `f(self, arguments, count)`, and return its definition and the engine that owns its code.

    Its `self` is a tuple that starts with the two fields of the `Address` of the kernel to run.
    """
    from llvmlite import ir

    from streamgd.jit.linking import new_engine

    word, real = ir.IntType(64), ir.DoubleType()
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(word, [word] * 3), "call")
    code = ir.IRBuilder(function.append_basic_block())

    def call(target: Any, result: Any, *arguments: Any) -> Any:
        """Emit a call of the function at an address, or of the one with this name in CPython's API."""
        if isinstance(target, str):
            target = word(ctypes.cast(getattr(ctypes.pythonapi, target), ctypes.c_void_p).value)
        shape = ir.FunctionType(result, [argument.type for argument in arguments])
        return code.call(code.inttoptr(target, shape.as_pointer()), arguments)

    entry, block = (
        call("PyLong_AsVoidPtr", word, call("PyTuple_GetItem", word, function.args[0], word(n))) for n in range(2)
    )
    raised, arguments = (code.add(block, word(offset)) for offset in (8, 16))
    code.store(function.args[1], code.inttoptr(arguments, word.as_pointer()))
    failed = code.icmp_signed("!=", call(entry, ir.IntType(32), block, raised, arguments), ir.IntType(32)(0))
    with code.if_then(code.icmp_signed("!=", call("PyErr_Occurred", word), word(0))):
        code.ret(word(0))
    result = code.select(failed, real(math.nan), code.load(code.inttoptr(block, real.as_pointer())))
    code.ret(call("PyFloat_FromDouble", word, result))
    engine = new_engine(str(module))
    engine.finalize_object()
    return _Definition(b"kernel", engine.get_function_address("call"), _FASTCALL, None), engine
