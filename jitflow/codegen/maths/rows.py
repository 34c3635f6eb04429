"""Reductions and softmax over rows and columns whose lengths are known only at run time."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.accumulators import Accumulator
from jitflow.codegen.maths.loops import Elements, Index, across, counted, index_of, register_lanes
from jitflow.codegen.memory import I64, begin_entry
from jitflow.dtypes import DType
from jitflow.ops.maths.primitives import Scalar

_ROW_REGISTERS = 4
_COLUMN_REGISTERS = 8


def reduction(reducer: str, dtype: DType, divides: bool, squares: bool) -> ir.Module:
    """`entry(source, result, outer, length, inner, columns, divisor)` reduces the middle axis of three.

    Of each `inner` consecutive elements it takes the first `columns`. `squares` squares each element first.
    """
    builder = begin_entry(7)
    source, result = (Elements.at(builder, address, dtype) for address in builder.function.args[:2])
    outer, length, inner, columns, divisor = (index_of(builder, word) for word in builder.function.args[2:])
    divisor = divisor if divides else None
    lanes = register_lanes(np.float32, dtype)

    def term(x: Scalar) -> Scalar:
        return x * x if squares else x

    def reduce_rows(registers: int, terms: int | None) -> None:
        with counted(builder, 0, outer) as row:
            total = Accumulator(builder, reducer, dtype, lanes * registers, terms, divides)
            for vectors, index in across(builder, length, lanes, registers):
                total.add(term(source.load(vectors, row * length + index)))
            result.store(total.overall(divisor), row)

    with builder.if_else((inner == 1).value) as (by_rows, by_columns):
        with by_rows, builder.if_else((length < 2 * lanes * _ROW_REGISTERS).value) as (short, long):
            with short:
                reduce_rows(1, 2 * _ROW_REGISTERS)
            with long:
                reduce_rows(_ROW_REGISTERS, None)
        with by_columns, counted(builder, 0, outer) as block:
            for vectors, column in across(builder, columns, lanes, _COLUMN_REGISTERS):
                total = Accumulator(builder, reducer, dtype, vectors.count, None, divides)
                with counted(builder, 0, length) as row:
                    total.add(term(source.load(vectors, (block * length + row) * inner + column)))
                vectors.store(total.by_lane(divisor), result.after(block * inner + column).pointer)
    builder.ret(I64(0))
    return builder.module


def softmax(dtype: DType, takes_log: bool) -> ir.Module:
    """`entry(source, result, rows, length)`. The result may be the source."""
    builder = begin_entry(4)
    source, result = (Elements.at(builder, address, dtype) for address in builder.function.args[:2])
    rows, length = (index_of(builder, word) for word in builder.function.args[2:])
    lanes = register_lanes(dtype)

    def spread(vectors: Vectors, x: Scalar) -> Scalar:
        return vectors.splat(x.value, dtype)

    def overall(reducer: str, row: Index, term: Scalar) -> Scalar:
        total = Accumulator(builder, reducer, dtype, 2 * lanes)
        for vectors, index in across(builder, length, lanes, 2):
            total.add(term(vectors, row * length + index))
        return total.overall()

    def weight(vectors: Vectors, index: Index) -> Scalar:
        shifted = source.load(vectors, index) - spread(vectors, greatest)
        value = np.exp(shifted)
        result.store(shifted if takes_log else value, index)
        return value

    with counted(builder, 0, rows) as row:
        greatest = overall("Max", row, source.load)
        total = overall("Sum", row, weight)
        correction = np.log(total) if takes_log else 1 / total
        for vectors, index in across(builder, length, lanes, 2):
            x, by = result.load(vectors, row * length + index), spread(vectors, correction)
            result.store(x - by if takes_log else x * by, row * length + index)
    builder.ret(I64(0))
    return builder.module
