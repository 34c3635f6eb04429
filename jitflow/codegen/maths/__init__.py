"""Elementwise maths as LLVM IR, on scalars or on vectors of any length. No result depends on the length.

    vectors = Vectors(builder, count=8)
    x = vectors.load(address, np.float32)
    vectors.store(vectors.apply("Relu", {"T": float32}, [x * 2 + 1]), address)

`emit_op` does the same on bare LLVM values. Which nodes can be emitted, `ops.maths.elementwise.is_native` tells.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from jitflow.codegen.maths import functions, integers, user_functions  # noqa: F401  (they register their lowerings)
from jitflow.codegen.maths.lanes import Lanes, Vectors, element_type
from jitflow.ops.attrs import Attrs
from jitflow.ops.maths.elementwise import find_elementwise

__all__ = ["Lanes", "Vectors", "element_type", "emit_op"]


def emit_op(
    builder: ir.IRBuilder, op: str, attrs: Attrs, operands: Sequence[ir.Value]
) -> tuple[ir.Value, ir.Value | None]:
    """The op's result, and an i1 that is set if any lane faulted (None if the op cannot fault).

    The operands have one lane count, and a bool is an i1. A fault does no harm, but leaves a meaningless result.
    The builder may be left in a new block.
    """
    vectors = Vectors(builder, getattr(operands[0].type, "count", 1))
    types = find_elementwise(op).ports(attrs).input_types
    result = vectors.apply(op, attrs, [vectors.wrap(x, dtype) for x, dtype in zip(operands, types, strict=True)])
    return result.value, vectors.fault()
