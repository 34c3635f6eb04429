"""The kernel of an elementwise op or region whose shapes are known only at run time.

It deals with scalars itself. For arrays it calls `kernels.maths.broadcasting.run_on_arrays` with the
address of its span: the loop over a run of elements.
"""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements, Faults, Index, across, index_of, on_stack, register_lanes, run_steps
from jitflow.codegen.memory import I64, begin_entry, call_service, load_field, store_field
from jitflow.codegen.span_params import SpanParams
from jitflow.ir.expressions import Formula, cost_of_steps
from jitflow.native.calls import DECLINED, DONE, Call
from jitflow.native.values import Value, new_scalar

_MOST_COST_TO_INTERLEAVE = 100


def formula_kernel(formula: Formula, takes_scalars: bool) -> ir.Module:
    builder = begin_entry()
    (call,) = builder.function.args
    if takes_scalars:
        table = Elements.at(builder, load_field(builder, Call, call, "inputs"), np.int64)
        handles = [table.item(index).value for index in range(len(formula.input_types))]
        ranks = reduce(operator.or_, [_field(builder, handle, "rank") for handle in handles])
        with builder.if_then((ranks == 0).value):
            _on_scalars(builder, formula, call, handles)
    run_on_arrays = load_field(builder, SpanParams, load_field(builder, Call, call, "params"), "run_on_arrays")
    function = builder.inttoptr(run_on_arrays, ir.FunctionType(I64, [I64] * 2).as_pointer())
    builder.ret(builder.call(function, [call, builder.ptrtoint(_span(builder.module, formula), I64)]))
    return builder.module


def _field(builder: ir.IRBuilder, handle: ir.Value, name: str) -> Index:
    return index_of(builder, load_field(builder, Value, handle, name))


def _on_scalars(builder: ir.IRBuilder, formula: Formula, call: ir.Value, handles: list[ir.Value]) -> None:
    def elements(handle: ir.Value, dtype: object) -> Elements:
        return Elements.at(builder, _field(builder, handle, "data").value, dtype)

    def finish_in(handle: ir.Value) -> None:
        elements(handle, dtype).store(value)
        Elements.at(builder, load_field(builder, Call, call, "outputs"), np.int64).store(index_of(builder, handle))
        builder.ret(I64(DONE))

    vectors, types, dtype = Vectors(builder, 1), formula.input_types, formula.dtype
    value = run_steps(vectors, formula.steps, lambda r: elements(handles[r.input], types[r.input]).load(vectors))[-1]
    if (fault := vectors.fault()) is not None:
        with builder.if_then(fault, likely=False):
            builder.ret(I64(DECLINED))
    for handle in [handle for handle, own in zip(handles, types, strict=True) if own is dtype][:2]:
        is_reusable = (_field(builder, handle, "flags") == 0) & (_field(builder, handle, "refs") == 1)
        with builder.if_then(is_reusable.value):
            store_field(builder, Value, handle, "refs", 2)
            finish_in(handle)
    result = call_service(builder, new_scalar, load_field(builder, Call, call, "context"), dtype.code, dtype.itemsize)
    with builder.if_then((index_of(builder, result) == 0).value, likely=False):
        builder.ret(I64(DECLINED))
    finish_in(result)


def _span(module: ir.Module, formula: Formula) -> ir.Function:
    """Build `span(operands, result, count)`, which computes consecutive results and returns whether any faulted.

    `operands` has two words for each input: its address, and whether it advances (1) or repeats one element (0).
    """
    builder = ir.IRBuilder(ir.Function(module, ir.FunctionType(I64, [I64] * 3), "span").append_basic_block())
    operands, result, count = builder.function.args
    table, faults = Elements.at(builder, operands, np.int64), Faults(builder)
    lanes = register_lanes(np.float32, *formula.input_types)
    registers = 2 if cost_of_steps(formula.steps) <= _MOST_COST_TO_INTERLEAVE else 1
    advances = [table.item(2 * index + 1) for index in range(len(formula.input_types))]
    inputs = [
        _widened(Elements.at(builder, table.item(2 * index).value, dtype), advances[index], lanes * registers)
        for index, dtype in enumerate(formula.input_types)
    ]

    def compute(vectors: Vectors, index: Index) -> None:
        values = run_steps(vectors, formula.steps, lambda r: inputs[r.input].load(vectors, index & -advances[r.input]))
        Elements.at(builder, result, formula.dtype).store(values[-1], index)
        faults.note(vectors.fault())

    for vectors, index in across(builder, index_of(builder, count), lanes, registers):
        compute(vectors, index)
    fault = faults.flag()
    builder.ret(I64(0) if fault is None else builder.zext(fault, I64))
    return builder.function


def _widened(source: Elements, advances: Index, lanes: int) -> Elements:
    """Return an operand that whole vectors can be loaded from.

    A repeated element is copied across a vector's worth of memory, so that one loop serves both kinds of operand.
    """
    builder = source.builder
    vectors, repeats = Vectors(builder, lanes), (advances == 0).value
    copies = Elements.at(builder, on_stack(builder, vectors.type(source.dtype, in_memory=True)), source.dtype)
    with builder.if_then(repeats):
        copies.store(vectors.load_splat(source.pointer, source.dtype))
    return source._replace(pointer=builder.select(repeats, copies.pointer, source.pointer))
