"""A tiny matrix product inside a compiled loop, written out in full. It sums in the same order as the large kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from llvmlite import ir

from jitflow.codegen.dense.epilogue import EpilogueEmitter
from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements, Index, counted, register_lanes
from jitflow.codegen.maths.polynomials import multiply_add
from jitflow.ir.loops import SmallGemm


def emit_small_gemm(builder: ir.IRBuilder, gemm: SmallGemm, operands: Sequence[ir.Value], result: ir.Value) -> None:
    """Emit the product. `operands` are the addresses of a, b and the epilogue's operands; the result overlaps none."""
    dtype, columns, (row_stride, depth_stride) = gemm.dtype, gemm.columns, gemm.a_strides
    a, b, c = (Elements.at(builder, address, dtype) for address in (*operands[:2], result))
    emitter = gemm.epilogue and EpilogueEmitter(builder, gemm.epilogue, operands[2:], columns)
    for first in range(0, columns, register_lanes(dtype)):
        vectors = Vectors(builder, min(register_lanes(dtype), columns - first))
        b_rows = [b.load(vectors, k * columns + first) for k in range(gemm.depth)]
        apply = emitter and emitter.along(vectors, first)
        for row in _rows(builder, gemm):
            total = vectors.constant(0, dtype)
            for k, b_row in enumerate(b_rows):
                factor = vectors.load_splat(a.after(row * row_stride + k * depth_stride).pointer, dtype)
                total = multiply_add(factor, b_row, total)
            c.store(apply(total, row) if apply else total, row * columns + first)


def _rows(builder: ir.IRBuilder, gemm: SmallGemm) -> Iterator[Index]:
    """Unroll the rows, unless that would repeat a long epilogue."""
    if gemm.epilogue and not gemm.epilogue.is_cheap:
        with counted(builder, 0, gemm.rows) as row:
            yield row
    else:
        yield from range(gemm.rows)
