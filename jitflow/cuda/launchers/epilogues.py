"""Products and convolutions with their epilogues."""

from __future__ import annotations

import math

from jitflow.cuda.expressions import can_render
from jitflow.cuda.launchers.elementwise import launch_formula
from jitflow.cuda.launchers.products import multiplied_by_library, multiply
from jitflow.cuda.launchers.table import LAUNCHERS, Call, launcher
from jitflow.cuda.memory import Tensor
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node
from jitflow.ir.expressions import Apply, Read
from jitflow.ir.gemm import Epilogue
from jitflow.ops.neural.epilogues import EXTENDED_OPS, PREFIX
from jitflow.ops.registry import find_op
from jitflow.ops.traits import NO_TRAITS


def _has_epilogue(node: Node) -> bool:
    return LAUNCHERS[node.op.removeprefix(PREFIX)].accepts(node) and can_render(node.attrs["epilogue"].steps)


def _is_bias_and_relu(epilogue: Epilogue) -> bool:
    """Return whether it adds a bias to each row, and then applies a ReLU or nothing."""
    steps, is_bias = epilogue.steps, [(x.by_row, x.by_column) for x in epilogue.operands] == [(False, True)]
    if not is_bias or len(steps) not in (3, 4) or not all(isinstance(step, Read) for step in steps[:2]):
        return False
    match steps[2:]:
        case [Apply(op, _, (0, 1) | (1, 0))] | [Apply(op, _, (0, 1) | (1, 0)), Apply("Relu", _, (2,))]:
            return (find_op(op) or NO_TRAITS).adds
    return False


@launcher(" ".join(PREFIX + op for op in EXTENDED_OPS), accepts=_has_epilogue, moves=True)
def with_epilogue(call: Call, a: Tensor, b: Tensor, *operands: Tensor) -> list[Tensor]:
    """Queue a product or a convolution, and then one kernel that applies what cuBLASLt has not."""
    function, epilogue = LAUNCHERS[call.node.op.removeprefix(PREFIX)].function, call.attrs["epilogue"]
    suits = function is multiply and _is_bias_and_relu(epilogue)
    if suits and (result := multiplied_by_library(call, a, b, operands[0], has_relu=len(epilogue.steps) > 3)):
        return [result]
    (sums,) = function(call, a, b)
    matrix = sums.reshape((math.prod(sums.shape[:-1]), sums.shape[-1]))
    shapes = epilogue.operand_shapes(*matrix.shape)
    if [x.size for x in operands] != list(map(math.prod, shapes)):
        raise InvalidArgumentError(f"the operands of its epilogue do not fit a result of shape {list(sums.shape)}")
    dtype = call.node._output_types[0].dtype
    result = matrix if dtype == matrix.dtype else call.gpu.empty(matrix.shape, dtype)
    launch_formula(call.gpu, epilogue.steps, [matrix, *map(Tensor.reshape, operands, shapes)], [result])
    return [result.reshape(sums.shape)]
