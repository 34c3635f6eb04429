"""Reading and writing a tensor's rows inside a compiled loop. Each function returns whether the kernel must do it."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from jitflow.codegen.looping.values import TRUE, Values
from jitflow.codegen.memory import I64, load_field, word_pointer
from jitflow.ir.loops import Compute, DynamicSlice
from jitflow.native.values import Value


def emit_dynamic_slice(builder: ir.IRBuilder, values: Values, step: Compute, taken: DynamicSlice) -> ir.Value:
    (tensor, *indices), (result,) = step.operands, step.results
    length = values.size(result) // (taken.span or 1)
    address, fits = _locate(builder, values, tensor, indices, length, taken.wraps, taken.span)
    with builder.if_then(fits, likely=True):
        values.make_room(result)
        values.fill(result, address)
    return builder.not_(fits)


def emit_dynamic_update(builder: ir.IRBuilder, values: Values, step: Compute) -> ir.Value:
    """Emit an update in place, of a tensor that nothing needs afterwards."""
    (tensor, row, *indices), (result,) = step.operands, step.results
    address, fits = _locate(builder, values, tensor, indices, values.size(row))
    in_place = builder.and_(fits, values.is_reusable(values.handle(tensor)))
    with builder.if_then(in_place, likely=True):
        values.copy_out(row, address)
        builder.store(values.reference(tensor, move=True), values.slot(result))
    return builder.not_(in_place)


def _locate(
    builder: ir.IRBuilder,
    values: Values,
    tensor: int,
    indices: Sequence[int],
    length: int,
    wraps: bool = False,
    span: int = 0,
) -> tuple[ir.Value, ir.Value]:
    """Return the address of a row of `length` elements, and whether it and the rest of the span are in bounds."""
    source = values.handle(tensor)
    values.require(builder.icmp_signed(">=", load_field(builder, Value, source, "rank"), I64(len(indices))))
    dims, row, rows, fits = load_field(builder, Value, source, "dims"), I64(0), I64(1), TRUE
    for axis, operand in enumerate(indices):
        index, size = builder.sext(values.load(operand), I64), builder.load(word_pointer(builder, dims, axis))
        if wraps:
            index = builder.add(index, builder.and_(builder.ashr(index, I64(63)), size))
        fits = builder.and_(fits, builder.icmp_unsigned("<", index, size))
        if span and axis == len(indices) - 1:
            fits = builder.and_(fits, builder.icmp_signed("<=", index, builder.sub(size, I64(span))))
        row, rows = builder.add(builder.mul(row, size), index), builder.mul(rows, size)
    values.require(
        builder.icmp_signed("==", builder.mul(rows, I64(length)), load_field(builder, Value, source, "size"))
    )
    start = builder.mul(row, I64(length * values.itemsize(tensor)))
    return builder.add(load_field(builder, Value, source, "data"), start), fits
