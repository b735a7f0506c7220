"""Tells Numba how to compile the primitives that deal with memory and bits. `primitives.py` says what each means.

For each one, `type_callable` gives the types, and a function under `lower_builtin` emits the LLVM code.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from streamgd.jit import primitives
from streamgd.jit.primitives import bytes_between, copy_record, count_ones, local, pointer, prefetch, trailing_zeros

type_callable(prefetch)(lambda _context: lambda array, index: types.void)
type_callable(pointer)(lambda _context: lambda address, dtype: types.CPointer(dtype.instance_type))
type_callable(local)(lambda _context: lambda record: record)
type_callable(copy_record)(lambda _context: lambda source, destination: types.void)
type_callable(bytes_between)(lambda _context: lambda address, low, high: types.int64(types.int64, *[types.uint8] * 2))
type_callable(trailing_zeros)(lambda _context: lambda word: types.int64(types.int64))
type_callable(count_ones)(lambda _context: lambda word: types.int64(types.int64))
type_callable(primitives.call)(lambda _context: lambda function, a, b, c, d: types.int64(*[types.int64] * 5))
type_callable(primitives.call_for_float)(lambda _context: lambda function, a: types.float64(types.int64, types.int64))


@lower_builtin(primitives.call, types.VarArg(types.Integer))  # type: ignore[untyped-decorator]
@lower_builtin(primitives.call_for_float, types.VarArg(types.Integer))  # type: ignore[untyped-decorator]
def _call_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, *words = values
    shape = ir.FunctionType(context.get_value_type(signature.return_type), [word.type for word in words])
    return builder.call(builder.inttoptr(address, shape.as_pointer()), words)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic of this name, which returns the type `result`."""
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector that has the value in each of its lanes."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, lanes)(None))


@lower_builtin(bytes_between, types.Integer, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _bytes_between(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    address, low, high = values
    codes = builder.load(builder.inttoptr(address, ir.VectorType(low.type, 64).as_pointer()), align=1)
    above = builder.sub(codes, broadcast(builder, low, 64))
    inside = builder.icmp_unsigned("<=", above, broadcast(builder, builder.sub(high, low), 64))
    return builder.bitcast(inside, address.type)


lower_builtin(trailing_zeros, types.Integer)(lambda _c, builder, _s, values: builder.cttz(*values, cgutils.false_bit))
lower_builtin(count_ones, types.Integer)(lambda _context, builder, _signature, values: builder.ctpop(*values))


@lower_builtin(prefetch, types.Array, types.Integer)  # type: ignore[untyped-decorator]
@lower_builtin(prefetch, types.CPointer, types.Integer)  # type: ignore[untyped-decorator]
def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, data = signature.args[0], values[0]
    if isinstance(kind, types.Array):
        data = context.make_array(kind)(context, builder, data).data
    address = builder.bitcast(
        builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)]), cgutils.voidptr_t
    )
    hints = map(cgutils.int32_t, (0, 3, 1))  # for reading, into every level of the cache, as data
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)
    return context.get_dummy_value()


@lower_builtin(pointer, types.Integer, types.NumberClass)  # type: ignore[untyped-decorator]
def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))


@lower_builtin(local, types.Record)  # type: ignore[untyped-decorator]
def _local(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    words = cgutils.alloca_once(builder, ir.ArrayType(ir.IntType(64), -(-signature.args[0].size // 8)))
    copy = builder.bitcast(words, values[0].type)  # made of bytes, it would be kept in registers byte by byte
    _copy_record(context, builder, signature, [values[0], copy])
    return copy


@lower_builtin(copy_record, types.Record, types.Record)  # type: ignore[untyped-decorator]
def _copy_record(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    cgutils.raw_memcpy(builder, values[1], values[0], cgutils.intp_t(signature.args[0].size), 1)
    return context.get_dummy_value()
