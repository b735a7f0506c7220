"""Tells Numba how to compile `spans`, and the primitives and operators on vectors of `LANES` floats.

A row is short. Vectorising a loop over one by itself, LLVM spends more on checks for overlap and on a scalar
remainder than on the work. So kernels use vectors explicitly.

`type_callable` gives the types of a primitive, and a function under `lower_builtin` emits its LLVM code.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from streamgd.jit.intrinsics import broadcast, call
from streamgd.jit.primitives import (
    FIELDS,
    LANES,
    filled,
    gather,
    if_above,
    scatter_add,
    spans,
    stream,
    total,
    transpose,
    within,
)

_DOUBLES, _INDICES = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(cgutils.intp_t, LANES)
_RECORD = ir.VectorType(ir.DoubleType(), FIELDS)
_SUFFIX, _FLAGS = f"v{LANES}f64", ("reassoc", "contract")


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for `LANES` floats. A number converts to a vector that has it in each lane."""

    def can_convert_from(self, _context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


class Span(types.Type):  # type: ignore[misc]
    """Numba's type for an index that picks `LANES` consecutive floats."""


class Spans(types.SimpleIteratorType):  # type: ignore[misc]
    """Numba's type for the iterator that `spans` returns."""


_VECTOR, _SPAN = Vector("vector"), Span("span")
_SPANS = Spans("spans", _SPAN)
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))
register_model(Span)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.intp_t))
register_model(Spans)(
    lambda manager, kind: models.StructModel(
        manager, kind, [("next", types.EphemeralPointer(types.intp)), ("stop", types.intp)]
    )
)


@lower_cast(types.Number, Vector)  # type: ignore[untyped-decorator]
def _from_number(context: Any, builder: Any, kind: Any, _vector: Any, value: Any) -> Any:
    return broadcast(builder, context.cast(builder, value, kind, types.float64), LANES)


def _define(function: Any, count: int, generate: Callable[..., Any], result: Any = _VECTOR) -> None:
    """Let a function of `count` arguments take vectors. `generate(builder, *values)` emits its code."""

    def typed(*kinds: Any) -> Any:
        return result(*[_VECTOR] * count) if _VECTOR in kinds else None

    type_callable(function)(lambda _context: (lambda a: typed(a)) if count == 1 else (lambda a, b: typed(a, b)))
    lower_builtin(function, *[Vector] * count)(lambda _context, builder, _signature, values: generate(builder, *values))


def _filled(builder: Any, value: Any, fill: Any) -> Any:
    return builder.select(builder.fcmp_unordered("uno", value, value), fill, value)


def _total(builder: Any, vector: Any) -> Any:
    added = call(builder, f"llvm.vector.reduce.fadd.{_SUFFIX}", ir.DoubleType(), ir.DoubleType()(-0.0), vector)
    added.fastmath.add("reassoc")
    return added


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_function, 2, lambda builder, a, b, name=_instruction: getattr(builder, name)(a, b, flags=_FLAGS))
_define(operator.neg, 1, lambda builder, a: builder.fneg(a))
_define(math.sqrt, 1, lambda builder, a: call(builder, f"llvm.sqrt.{_SUFFIX}", _DOUBLES, a))
_define(min, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
_define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define(total, 1, _total, types.float64)
_define(filled, 2, _filled)
type_callable(filled)(lambda _context: lambda value, fill: value(value, value) if value == types.float64 else None)
lower_builtin(filled, types.Float, types.Float)(lambda _context, builder, _signature, values: _filled(builder, *values))


@type_callable(if_above)  # type: ignore[untyped-decorator]
def _type_of_choice(_context: Any) -> Any:
    def typed(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
        kind = _VECTOR if _VECTOR in (value, limit, then, otherwise) else types.float64
        return kind(*[kind] * 4)

    return typed


@lower_builtin(if_above, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _choose(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])


type_callable(spans)(lambda _context: lambda start, stop: _SPANS(types.intp, types.intp))
type_callable(within)(lambda _context: lambda array, span, stop: _VECTOR)
type_callable(transpose)(lambda _context: lambda lines, first, address, stride: types.void(lines, *[types.intp] * 3))
type_callable(operator.getitem)(lambda _context: lambda array, span: _VECTOR if span == _SPAN else None)
for _function in (operator.setitem, stream):
    type_callable(_function)(
        lambda _context: lambda array, span, value: types.void(array, span, _VECTOR) if span == _SPAN else None
    )


@lower_builtin(spans, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _spans(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    state = context.make_helper(builder, _SPANS)
    state.next, state.stop = cgutils.alloca_once_value(builder, values[0]), values[1]
    return state._getvalue()


@lower_builtin("iternext", Spans)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next(context: Any, builder: Any, _signature: Any, values: Any, result: Any) -> None:
    state = context.make_helper(builder, _SPANS, values[0])
    start = builder.load(state.next)
    result.set_valid(builder.icmp_signed("<", start, state.stop))
    result.yield_(start)
    builder.store(builder.add(start, start.type(LANES), flags=["nsw"]), state.next)


def _span_address(context: Any, builder: Any, signature: Any, values: Any, stop: Any = None) -> Any:
    """Emit the address of a span, and its check if indices are checked. Nothing from `stop` on will be touched."""
    array, start = context.make_array(signature.args[0])(context, builder, values[0]), values[1]
    address = builder.gep(array.data, [start], inbounds=True)
    if context.enable_boundscheck:
        end = builder.add(start, start.type(LANES))
        if stop is None:  # in an aligned array a span is a cache line, whose rest is padding
            misaligned = builder.and_(builder.ptrtoint(address, start.type), start.type(8 * LANES - 1))
            end = builder.select(cgutils.is_null(builder, misaligned), builder.add(start, start.type(1)), end)
        else:
            end = builder.select(builder.icmp_signed("<", stop, end), stop, end)
        for index in (start, builder.sub(end, start.type(1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(address, _DOUBLES.as_pointer())


@lower_builtin(operator.getitem, types.Array, Span)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_span_address(context, builder, signature, values), align=8)


@lower_builtin(operator.setitem, types.Array, Span, Vector)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _span_address(context, builder, signature, values), align=8)
    return context.get_dummy_value()


@lower_builtin(stream, types.Array, Span, Vector)  # type: ignore[untyped-decorator]
def _stream(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    store = builder.store(values[2], _span_address(context, builder, signature, values), align=8 * LANES)
    store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))
    return context.get_dummy_value()


@lower_builtin(transpose, types.Array, *[types.Integer] * 3)  # type: ignore[untyped-decorator]
def _transpose(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, (lines, first, address, stride) = signature.args[0], values
    lines, half = context.make_array(kind)(context, builder, lines), LANES // 2
    starts = [cgutils.get_item_pointer(context, builder, kind, lines, [first.type(k), first]) for k in range(LANES)]
    vectors = [builder.load(builder.bitcast(start, _DOUBLES.as_pointer()), align=8) for start in starts]
    zips = [[n + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for n in (0, half)]
    masks = [ir.VectorType(cgutils.int32_t, LANES)(order) for order in zips]
    for _ in range(half.bit_length()):  # perfect shuffles
        vectors = [builder.shuffle_vector(vectors[k], vectors[half + k], mask) for k in range(half) for mask in masks]
    for i, vector in enumerate(vectors):
        place = builder.add(address, builder.mul(stride, stride.type(8 * i)))
        builder.store(vector, builder.inttoptr(place, _DOUBLES.as_pointer()), align=8)
    return context.get_dummy_value()


@lower_builtin(within, types.Array, Span, types.Integer)  # type: ignore[untyped-decorator]
def _within(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _span_address(context, builder, signature, values, stop=values[2])
    left, vector = builder.sub(values[2], values[1]), cgutils.alloca_once(builder, _DOUBLES)
    # Some processors have no masked load, so only the last span takes one.
    with builder.if_else(builder.icmp_signed(">=", left, left.type(LANES))) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=8), vector)
        with part:
            mask = builder.icmp_signed("<", _INDICES(list(range(LANES))), broadcast(builder, left, LANES))
            arguments = (address, cgutils.int32_t(8), mask, _DOUBLES(None))
            builder.store(call(builder, f"llvm.masked.load.{_SUFFIX}.p0", _DOUBLES, *arguments), vector)
    return builder.load(vector)


type_callable(gather)(lambda _context: lambda addresses, span: types.UniTuple(_VECTOR, FIELDS))
type_callable(scatter_add)(lambda _context: lambda addresses, span, changes, floors: types.void)


def _records(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return pointers to the records whose addresses are in a span."""
    addresses = context.make_array(signature.args[0])(context, builder, values[0])
    places = [builder.add(values[1], cgutils.intp_t(lane)) for lane in range(LANES)]
    return [builder.inttoptr(builder.load(builder.gep(addresses.data, [n])), _RECORD.as_pointer()) for n in places]


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Return a vector of these lanes of two vectors, in which those of the second are numbered after the first."""
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))


@lower_builtin(gather, types.Array, Span)  # type: ignore[untyped-decorator]
def _gather(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Load whole records and transpose them, which takes fewer instructions than a processor's own gather."""
    records = [builder.load(record, align=8) for record in _records(context, builder, signature, values)]
    vectors = [_shuffled(builder, records[n], records[n + 1], list(range(LANES))) for n in range(0, LANES, 2)]
    for _ in range(2):  # each round undoes a perfect shuffle
        orders = [list(range(first, 2 * LANES, 2)) for first in (0, 1)]
        vectors = [_shuffled(builder, vectors[n], vectors[n + 1], order) for order in orders for n in (0, 2)]
    return context.make_tuple(builder, signature.return_type, vectors)


@lower_builtin(scatter_add, types.Array, Span, types.BaseTuple, types.UniTuple)  # type: ignore[untyped-decorator]
def _scatter_add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Transpose the changes into records, and add these one after another."""
    vectors = cgutils.unpack_tuple(builder, values[2])
    vectors = [context.cast(builder, v, kind, _VECTOR) for v, kind in zip(vectors, signature.args[2], strict=True)]
    orders = [[n + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for n in (0, LANES // 2)]
    for _ in range(2):  # perfect shuffles
        vectors = [_shuffled(builder, vectors[n], vectors[n + 2], order) for n in (0, 1) for order in orders]
    floors = _RECORD(ir.Undefined)
    for field, floor in enumerate(cgutils.unpack_tuple(builder, values[3])):
        floors = builder.insert_element(floors, floor, cgutils.int32_t(field))
    for lane, record in enumerate(_records(context, builder, signature, values)):
        vector, first = vectors[lane // 2], lane % 2 * FIELDS
        change = _shuffled(builder, vector, vector, list(range(first, first + FIELDS)))
        summed = builder.fadd(builder.load(record, align=8), change)
        builder.store(builder.select(builder.fcmp_ordered(">", floors, summed), floors, summed), record, align=8)
    return context.get_dummy_value()
