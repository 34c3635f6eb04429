"""The loop at the heart of every elementwise kernel whose shapes are known only at run time."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements, Faults, Index, across, index_of, on_stack, register_lanes, run_steps
from jitflow.codegen.memory import I64, begin_entry
from jitflow.ops.maths.program import Formula, cost_of_steps

_MOST_COST_TO_INTERLEAVE = 100


def span(formula: Formula) -> ir.Module:
    """`entry(operands, result, count)` computes `count` consecutive results, and returns whether any faulted.

    `operands` has two words for each input: its address, and whether it advances (1) or repeats one element (0).
    """
    builder = begin_entry(3)
    operands, result, count = builder.function.args
    table, count, faults = Elements.at(builder, operands, np.int64), index_of(builder, count), Faults(builder)
    inputs = [Elements.at(builder, table.item(2 * k).value, dtype) for k, dtype in enumerate(formula.input_types)]

    def compute(vectors: Vectors, index: Index, positions: list[Elements]) -> None:
        value = run_steps(vectors, formula.steps, lambda read: positions[read.input].load(vectors))[-1]
        Elements.at(builder, result, value.dtype).store(value, index)
        faults.note(vectors.fault())

    with builder.if_else((count == 1).value) as (single, several):
        with single:
            compute(Vectors(builder, 1), 0, inputs)
        with several:
            lanes = register_lanes(np.float32, *formula.input_types)
            registers = 2 if cost_of_steps(formula.steps) <= _MOST_COST_TO_INTERLEAVE else 1
            advances = [table.item(2 * k + 1) for k in range(len(inputs))]
            sources = [
                _widened(x, a, Vectors(builder, lanes * registers)) for x, a in zip(inputs, advances, strict=True)
            ]
            for vectors, index in across(builder, count, lanes, registers):
                compute(vectors, index, [x.after(index & -a) for x, a in zip(sources, advances, strict=True)])
    fault = faults.flag()
    builder.ret(I64(0) if fault is None else builder.zext(fault, I64))
    return builder.module


def _widened(source: Elements, advances: Index, vectors: Vectors) -> Elements:
    """A repeated element is copied across a vector's worth of memory, so that one loop serves both kinds of operand."""
    builder = source.builder
    copies = Elements.at(builder, on_stack(builder, vectors.type(source.dtype, in_memory=True)), source.dtype)
    repeats = (advances == 0).value
    with builder.if_then(repeats):
        copies.store(vectors.load_splat(source.pointer, source.dtype))
    return source._replace(pointer=builder.select(repeats, copies.pointer, source.pointer))
