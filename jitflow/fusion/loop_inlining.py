"""Decides which of a compiled loop's nodes become part of its own code. The rest are called as kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitflow import dtypes
from jitflow.fusion.candidates import role_of
from jitflow.fusion.regions import program_of
from jitflow.graph.inference import known_shape
from jitflow.graph.node import Node, Port
from jitflow.ir.costs import COSTS_PER_NANOSECOND
from jitflow.ir.loops import DynamicSlice, DynamicUpdate, InlineCode, LoopValue, SmallGemm
from jitflow.ir.nests import Program
from jitflow.ops.flow.loop_program import DYNAMIC_SLICE, DYNAMIC_UPDATE
from jitflow.ops.maths.elementwise import STORED_TYPES
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.epilogues import PREFIX, epilogue_of

_MOST_WORK = 2_000  # nanoseconds; a larger node gains nothing inline, and its kernel can use threads
_MOST_COPIED = 256  # elements; beyond that a kernel's view is cheaper than a copy
_MOST_INDEXED_BYTES = 2048
_BYTES_A_NANOSECOND = 32
_VECTOR_BYTES = 32
_MOST_MULTIPLY_ADDS = 160  # of vectors; each is an instruction to compile, and with more a call costs little


def inline_code(node: Node, operands: Sequence[LoopValue]) -> InlineCode | None:
    if node.op == DYNAMIC_SLICE:
        work = _indexing_work(known_shape(Port(node, 0)), operands[0], operands[1:])
        return DynamicSlice(node.attrs["wraps"], node.attrs["span"], work) if work else None
    if node.op == DYNAMIC_UPDATE:
        work = _indexing_work(operands[1].shape, operands[0], operands[2:])
        return DynamicUpdate(work) if work else None
    if node.op in ("MatMul", PREFIX + "MatMul"):
        return _small_product(node, operands)
    return _small_program(node, operands)


def _indexing_work(row: Dims | None, tensor: LoopValue, indices: Sequence[LoopValue]) -> int:
    """Return the nanoseconds that inline code takes to copy a row, or 0 if it should not."""
    if row is None or not all(index.is_scalar for index in indices):
        return 0
    size = math.prod(row) * tensor.dtype.itemsize
    return 2 + size // _BYTES_A_NANOSECOND if size <= _MOST_INDEXED_BYTES else 0


def _small_product(node: Node, operands: Sequence[LoopValue]) -> SmallGemm | None:
    (a, b, *others), result, dtype = [value.shape for value in operands], known_shape(Port(node, 0)), operands[0].dtype
    if not a or not b or not result or len(a) != 2 or len(b) != 2 or dtype not in (dtypes.float32, dtypes.float64):
        return None
    (rows, columns), transposes_a = result, node.attrs["transpose_a"]
    depth = a[0 if transposes_a else 1]
    has_rows_of_b = b == ((columns, depth) if node.attrs["transpose_b"] else (depth, columns)) and (
        not node.attrs["transpose_b"] or 1 in b
    )
    count = rows * depth * math.ceil(columns * dtype.itemsize / _VECTOR_BYTES)
    epilogue = epilogue_of(node.attrs)
    sizes = list(map(math.prod, epilogue.operand_shapes(rows, columns))) if epilogue else []
    if not has_rows_of_b or count > _MOST_MULTIPLY_ADDS or [x if x is None else math.prod(x) for x in others] != sizes:
        return None
    work = 2 + depth + count // 4 + (rows * columns * epilogue.cost // COSTS_PER_NANOSECOND if epilogue else 0)
    return SmallGemm(rows, depth, columns, dtype, (1, rows) if transposes_a else (depth, 1), epilogue, work)


def _small_program(node: Node, operands: Sequence[LoopValue]) -> Program | None:
    program = program_of(node)
    if program is None or not program.nests or program.nanoseconds > _MOST_WORK:
        return None
    if any(buffer.shape not in (None, value.shape) for buffer, value in zip(program.inputs, operands, strict=True)):
        return None
    if any(buffer.dtype not in STORED_TYPES for buffer in program.outputs):
        return None
    copied = sum(math.prod(known_shape(Port(node, slot)) or ()) for slot in range(len(program.outputs)))
    is_view = node.op != FUSED_OP and role_of(node) is None
    return None if is_view and copied > _MOST_COPIED else program
