"""The micro-kernel of `_ByteMatMul`."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from jitflow.codegen.dense.byte_products import add_byte_products
from jitflow.codegen.maths import Vectors
from jitflow.codegen.maths.loops import Elements, counted, index_of, register_lanes
from jitflow.codegen.memory import I64, begin_entry
from jitflow.ops.matrices.byte_products import PANEL_COLUMNS

_ROWS = 6


def byte_tiles() -> ir.Module:
    """Build `entry(a, panel, c, rows, groups, c_stride)`, for rows times one panel. `c_stride` is in elements."""
    builder = begin_entry(6)
    a, panel, c = (Elements.at(builder, address, np.int32) for address in builder.function.args[:3])
    rows, groups, c_stride = (index_of(builder, size) for size in builder.function.args[3:])
    vectors = Vectors(builder, register_lanes(np.int32))
    count = 4 if vectors.count == 16 else 2  # of vectors in a row of sums, as many as the registers hold
    offsets = range(0, count * vectors.count, vectors.count)
    sums = {(row, offset): builder.alloca(vectors.type(np.int32)) for row in range(_ROWS) for offset in offsets}
    zero = vectors.constant(0, np.int32)
    with counted(builder, 0, rows, _ROWS) as first, counted(builder, 0, PANEL_COLUMNS, offsets.stop) as column:
        numbers = [np.minimum(first + row, rows - 1) for row in range(_ROWS)]  # the last row fills a short tile
        for total in sums.values():
            builder.store(zero.value, total)
        with counted(builder, 0, groups) as group:
            weights = {offset: panel.load(vectors, group * PANEL_COLUMNS + column + offset) for offset in offsets}
            steps = [vectors.splat(a.item(number * groups + group).value, np.int32) for number in numbers]
            for (row, offset), total in sums.items():
                before = zero.like(builder.load(total))
                builder.store(add_byte_products(before, [steps[row]], [weights[offset]], is_bounded=False).value, total)
        for (row, offset), total in sums.items():
            c.store(zero.like(builder.load(total)), numbers[row] * c_stride + column + offset)
    builder.ret(I64(0))
    return builder.module
