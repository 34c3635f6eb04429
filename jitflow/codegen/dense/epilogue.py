"""Emits what follows the sum of a product or a convolution. Each step rounds as the op that it stands for does."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from jitflow.codegen.dense.registers import Registers, Values
from jitflow.native.language import Struct

Load = Callable[[ir.Value], Values]  # from a pointer to the first channel, a vector for each sum


def finished(
    r: Registers, job: type[Struct], operators: str, sums: Values, load_row: Load, load_bias: Load | None = None
) -> Values:
    """Return the sums with the job's bias added, each row of its table applied, and the result clamped."""
    bias = r.field(job, "bias")
    sums = r.changed_if(bias, sums, lambda: combined(r, "+", sums, (load_bias or load_row)(r.pointer(bias))))
    for index, operator in enumerate(operators):
        row = r.at(r.pointer(r.field(job, "table")), index, r.field(job, "table_step"))
        sums = combined(r, operator, sums, load_row(row))
    low, high = r.field(job, "low"), r.field(job, "high")
    return [r.clamp(total, low, high) for total in sums]


def combined(r: Registers, operator: str, sums: Values, operands: Values) -> Values:
    instruction = {"+": r.builder.fadd, "*": r.builder.fmul, "/": r.builder.fdiv}[operator]
    return [instruction(total, operand) for total, operand in zip(sums, operands, strict=True)]
