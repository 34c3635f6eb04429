"""Epilogues for tests of the kernels, with an operand of each kind."""

import math

from jitflow.dtypes import as_dtype, bool_
from jitflow.ir.expressions import Apply, Literal, Read
from jitflow.ir.gemm import Epilogue, Operand
from jitflow.ops.registry import find_op

_WAYS = {"scalar": (False, False), "row": (True, False), "column": (False, True), "whole": (True, True)}

# Each op takes the value so far, and an operand or a number.
LAYER = [("AddV2", "column"), ("Maximum", -20), ("Minimum", 30)]
RESIDUAL = [("Mul", "column"), ("Sub", "row"), ("AddV2", "whole"), ("Mul", "scalar"), ("Relu", None)]
COSTLY = [("AddV2", "column"), ("SelectV2", "whole"), *[("Neg", None), ("Sub", "row")] * 4]


def chain(dtype, ops):
    dtype, steps, operands = as_dtype(dtype), [Read(0)], []
    for op, other in ops:
        inputs = [len(steps) - 1]
        if other in _WAYS:
            operands.append(Operand(bool_ if op == "SelectV2" else dtype, *_WAYS[other]))
        if other is not None:
            steps.append(Read(len(operands)) if other in _WAYS else Literal.of(other, dtype))
            inputs = [len(steps) - 1, *inputs, 0] if op == "SelectV2" else [*inputs, len(steps) - 1]
        steps.append(Apply.of(find_op(op), {"T": dtype}, inputs))
    return Epilogue(dtype, tuple(operands), tuple(steps))


def operands_for(epilogue, shape, make):
    """Return operands for a result of this shape. `make(shape, dtype)` gives each."""
    shapes = epilogue.operand_shapes(math.prod(shape[:-1]), shape[-1])
    return [make(list(own), operand.dtype.name) for own, operand in zip(shapes, epilogue.operands, strict=True)]
