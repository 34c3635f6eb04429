"""A tiny matrix product inside a compiled loop, written out in full. It sums in the same order as the large kernel."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from jitflow.codegen.dense.epilogue import combined
from jitflow.codegen.dense.registers import Registers
from jitflow.ir.loops import SmallProduct
from jitflow.native.target import host


def emit_product(builder: ir.IRBuilder, product: SmallProduct, operands: Sequence[ir.Value], result: ir.Value) -> None:
    """`operands` are the addresses of a, b, any bias and any table. The result overlaps none of them."""
    itemsize, columns = product.itemsize, product.columns
    widest = host().vector_bytes // itemsize
    for first in range(0, columns, widest):
        r = Registers(itemsize, builder, min(widest, columns - first))
        a, b, *bias = (r.pointer(address) for address in operands)
        table = bias.pop() if product.operators else None
        steps = [r.load(r.at(table, (k * columns + first) * itemsize)) for k in range(len(product.operators))]
        b_rows = [r.load(r.at(b, (k * columns + first) * itemsize)) for k in range(product.depth)]
        for row in range(product.rows):
            total = r.zero
            for k, b_row in enumerate(b_rows):
                factor = r.load_element(r.at(a, (row * product.a_steps[0] + k * product.a_steps[1]) * itemsize))
                total = r.multiply_add(r.splat(factor), b_row, total)
            if bias:
                total = builder.fadd(total, r.load(r.at(bias[0], (row * product.bias_step + first) * itemsize)))
            for operator, operand in zip(product.operators, steps, strict=True):
                (total,) = combined(r, operator, [total], [operand])
            total = r.clamp(total, r.constant(product.low), r.constant(product.high))
            r.store(total, r.at(r.pointer(result), (row * columns + first) * itemsize))
