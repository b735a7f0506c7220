"""A bound kernel as a function built into Python, which is called in a tenth of the time that ctypes takes."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

from streamgd.jit.kernel import Bound

_FASTCALL = 0x80


class _Definition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def as_builtin(bound: Bound) -> Callable[..., float]:
    """The kernel holds the GIL, and its first argument becomes the address of the function's own arguments.

    The function returns NaN if the kernel raises, and raises what a call of `cpython` has left.
    """
    assert bound.address
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    definition, _ = _definition()
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), (*bound.address, bound), None)  # type: ignore[no-any-return]


@functools.cache
def _definition() -> tuple[_Definition, Any]:
    """Of `function(self, arguments, count)`, whose `self` is a tuple that starts with an `Address`."""
    from llvmlite import ir

    from streamgd.jit.cache import new_engine

    word, real = ir.IntType(64), ir.DoubleType()
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(word, [word] * 3), "call")
    code = ir.IRBuilder(function.append_basic_block())

    def call(target: Any, result: Any, *arguments: Any) -> Any:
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
