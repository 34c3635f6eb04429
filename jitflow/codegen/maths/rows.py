"""The nests that serve reductions and softmax of every shape, where those are not fused."""

from __future__ import annotations

from llvmlite import ir

from jitflow.codegen.maths.loops import Elements, index_of
from jitflow.codegen.maths.nests import Arguments, emit_nest
from jitflow.codegen.memory import I64, begin_entry
from jitflow.dtypes import DType
from jitflow.ir.expressions import Extents, Read, Reduce
from jitflow.ir.nests import Nest, NestBuilder, Write
from jitflow.ops.symbolic import Extent, symbol

_SHORT_ROW = 64  # shorter rows get code of their own, which takes one register at a time
_OUTER, _LENGTH, _INNER, _COLUMNS, _DIVISOR = _SYMBOLS = list(
    map(symbol, ["outer", "length", "inner", "columns", "divisor"])
)
_SHORT_LENGTH = symbol("length", most=_SHORT_ROW - 1)


def reduction(reducer: str, dtype: DType, divides: bool, squares: bool) -> ir.Module:
    """Build `entry(source, result, outer, length, inner, columns, divisor)`, which reduces the middle axis of three.

    Of each `inner` consecutive elements it takes the first `columns`. `squares` squares each element first.
    """

    def nest(dims: Extents, read: Extents, write: Extents) -> Nest:
        steps = NestBuilder(dims, (1,))
        x = steps.add(Read(0, 0, read))
        total = Reduce(reducer, steps.apply("Mul", dtype, x, x) if squares else x, dtype, _DIVISOR if divides else 1)
        steps.writes.append(Write(steps.add(total), 0, 0, write))
        return steps.finish()

    builder, arguments = _begin(dtype, 5)
    with builder.if_then((arguments.value_of(_INNER) != 1).value):
        emit_nest(builder, nest((_OUTER, _LENGTH, _COLUMNS), (_LENGTH * _INNER, _INNER, 1), (_INNER, 0, 1)), arguments)
        builder.ret(I64(0))
    return _finish(builder, arguments, *(nest((_OUTER, n), (n, 1), (1, 0)) for n in (_SHORT_LENGTH, _LENGTH)))


def softmax(dtype: DType, takes_log: bool) -> ir.Module:
    """Build `entry(source, result, outer, length)`, which takes the softmax of each row, perhaps in place."""

    def nest(length: Extent) -> Nest:
        steps = NestBuilder((_OUTER, length), (1,))
        steps.writes.append(
            Write(steps.softmax(steps.add(Read(0, 0, (length, 1))), dtype, takes_log), 0, 0, (length, 1))
        )
        return steps.finish()

    return _finish(*_begin(dtype, 2), nest(_SHORT_LENGTH), nest(_LENGTH))


def _begin(dtype: DType, size_count: int) -> tuple[ir.IRBuilder, Arguments]:
    builder = begin_entry(2 + size_count)
    source, result, *words = builder.function.args
    sizes = {str(name): index_of(builder, word) for name, word in zip(_SYMBOLS, words, strict=False)}
    return builder, Arguments([Elements.at(builder, source, dtype)], [Elements.at(builder, result, dtype)], sizes)


def _finish(builder: ir.IRBuilder, arguments: Arguments, for_short_rows: Nest, for_long_rows: Nest) -> ir.Module:
    with builder.if_else((arguments.value_of(_LENGTH) < _SHORT_ROW).value) as branches:
        for branch, nest in zip(branches, (for_short_rows, for_long_rows), strict=True):
            with branch:
                emit_nest(builder, nest, arguments)
    builder.ret(I64(0))
    return builder.module
