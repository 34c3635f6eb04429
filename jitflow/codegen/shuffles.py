"""Transposing a square of 32-bit elements in vector registers, which LLVM does not find by itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from llvmlite import ir
from numba import types

from jitflow.native.intrinsics import I32, I64, teach


@cache
def teach_transpose(function: Callable[[int, int, int, int], None], side: int) -> None:
    """Compile `function(target, target_stride, source, source_stride)` to transpose `side` rows, a power of two."""
    row_type = ir.VectorType(I32, side)

    def emit(
        builder: ir.IRBuilder, target: ir.Value, target_stride: ir.Value, source: ir.Value, step: ir.Value
    ) -> None:
        def row_at(start: ir.Value, row_stride: ir.Value, row: int) -> ir.Value:
            return builder.inttoptr(builder.add(start, builder.mul(row_stride, I64(row))), row_type.as_pointer())

        rows = [builder.load(row_at(source, step, row), align=1) for row in range(side)]
        for bit in (1 << power for power in range(side.bit_length() - 1)):
            # Each round swaps one bit of the row's number with that bit of the column's.
            low = [side + lane - bit if lane & bit else lane for lane in range(side)]
            high = [side + lane if lane & bit else lane + bit for lane in range(side)]
            rows = [
                builder.shuffle_vector(rows[row & ~bit], rows[row | bit], row_type(high if row & bit else low))
                for row in range(side)
            ]
        for row in range(side):
            builder.store(rows[row], row_at(target, target_stride, row), align=1)

    teach(function, lambda *_: (types.none, emit))
