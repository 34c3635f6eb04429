"""Elementwise ops and fused regions, which are all launched as loop nests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.cuda.expressions import can_render
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.nests import launch_nests
from jitflow.cuda.queues import Queue
from jitflow.cuda.strides import Window
from jitflow.dtypes import as_dtype
from jitflow.errors import AbortedError, OpError
from jitflow.graph.node import Node
from jitflow.ir.expressions import Apply, Formula, Literal, Read, Reduce, ScalarOp
from jitflow.ir.nests import Nest, Program, Write, dense_strides
from jitflow.ops.maths.elementwise import is_native
from jitflow.ops.maths.fused import FUSED_OP, Region
from jitflow.ops.maths.layout import Dims, aligned_shapes
from jitflow.ops.static import Static
from jitflow.ops.symbolic import evaluated


def launch_formula(
    gpu: Queue, steps: Sequence[ScalarOp], operands: Sequence[Operand], results: Sequence[Tensor]
) -> None:
    """Write the values of the last steps to `results`, whose shape the operands are broadcast to."""
    shape, first = results[0].shape, len(steps) - len(results)
    strided = [
        Window.whole(operands[x.input].shape).broadcast(shape).read(x.input) if type(x) is Read else x for x in steps
    ]
    writes = tuple(Write(first + index, index, 0, dense_strides(shape)) for index in range(len(results)))
    launch_nests(gpu, [Nest(shape, tuple(strided), writes).coalesced()], operands, results)


def filled(gpu: Queue, shape: Dims, dtype: Any, number: float) -> Tensor:
    launch_formula(gpu, [Literal.of(np.array(number), as_dtype(dtype))], [], [result := gpu.empty(shape, dtype)])
    return result


def _step_of(node: Node) -> Apply:
    assert node._definition
    return Apply.of(node._definition, node.attrs, range(len(node._input_types)))


def _has_expression(node: Node) -> bool:
    if not is_native(node._definition, node.attrs) or not node.attrs.get("incompatible_shape_error", True):
        return False
    return can_render([_step_of(node)])


@launcher("_Elementwise", accepts=_has_expression, moves=True)
def apply_op(call: Call, *operands: Operand) -> list[Tensor]:
    definition: Any = call.node._definition
    result = call.gpu.empty(call.shapes(*operands)[0], call.node._output_types[0].dtype)
    shapes = aligned_shapes(definition.layout_for(call.attrs), [x.shape for x in operands])
    aligned = [x.reshape(shape) for x, shape in zip(operands, shapes, strict=True)]
    launch_formula(call.gpu, [*map(Read, range(len(operands))), _step_of(call.node)], aligned, [result])
    return [result]


def _has_code(node: Node) -> bool:
    code = node.attrs["region"].code
    return all(can_render(each.steps) for each in (code.nests if isinstance(code, Program) else [code]))


@launcher(FUSED_OP, accepts=_has_code, moves=True)
def run_region(call: Call, *inputs: Tensor) -> list[Tensor]:
    gpu, region, code = call.gpu, call.attrs["region"], call.attrs["region"].code
    if isinstance(code, Formula):
        try:
            shape = np.broadcast_shapes(*[inputs[step.input].shape for step in code.steps if isinstance(step, Read)])
        except ValueError:
            raise _error_of(region, inputs) from None
        launch_formula(gpu, code.steps, inputs, results := [gpu.empty(shape, code.dtype.dtype)])
        return results
    pairs = [(buffer.shape, x.shape) for buffer, x in zip(code.inputs, inputs, strict=True) if buffer.shape is not None]
    symbols = {size: actual for pair in pairs for size, actual in zip(*pair, strict=False)}

    def bound(sizes: Sequence[Any]) -> Dims:
        return tuple([evaluated(size, symbols) for size in sizes])

    def bound_step(step: Any) -> Any:
        if isinstance(step, Read | Write):
            return step._replace(offset=evaluated(step.offset, symbols), strides=bound(step.strides))
        return step._replace(divisor=evaluated(step.divisor, symbols)) if isinstance(step, Reduce) else step

    if any(len(wanted) != len(actual) for wanted, actual in pairs) or any(bound(a) != b for a, b in pairs):
        raise _error_of(region, inputs)
    results = [gpu.empty(bound(buffer.shape), buffer.dtype.dtype) for buffer in code.outputs]
    nests = [
        Nest(bound(nest.dims), tuple(map(bound_step, nest.steps)), tuple(map(bound_step, nest.writes)), nest.reduced)
        for nest in code.nests
    ]
    launch_nests(gpu, nests, inputs, results)
    return results


def _error_of(region: Region, inputs: Sequence[Tensor]) -> OpError:
    """Return the error of the first of a region's nodes whose operands' shapes do not fit."""
    statics = [Static(x.shape) for x in inputs]
    for member in region.members:
        try:
            statics += member.definition.infer([statics[operand] for operand in member.operands], member.attrs)
        except OpError as error:
            return member.error(error.message, type(error))
    return AbortedError("the fused code no longer fits its inputs: another run changed the shape of a variable")
