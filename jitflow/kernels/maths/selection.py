"""Kernel selection for each elementwise op, reduction and fused region."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache
from typing import Any

from jitflow import dtypes
from jitflow.codegen.span_params import SpanParams
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ir.costs import COSTS_PER_NANOSECOND, LEAST_WORK_TO_SHARE
from jitflow.ir.expressions import Apply, Formula, Literal, Read, ScalarOp, cost_of_steps, may_fault
from jitflow.ir.nests import Program
from jitflow.ir.schedule import overwritable_inputs
from jitflow.kernels.choice import Choice, register_kernel, register_kernel_where
from jitflow.kernels.maths import complex_parts, programs, reducing
from jitflow.kernels.maths.broadcasting import MOST_OPERANDS, run_on_arrays
from jitflow.kernels.maths.memoising import BFLOAT16_TAG, FLOAT16_TAG, memoising
from jitflow.kernels.maths.rowwise import (
    PositionParams,
    SoftmaxParams,
    cross_entropy_kernel,
    position_kernel,
    softmax_kernel,
)
from jitflow.kernels.params import Fields, fields
from jitflow.native.unit import Unit
from jitflow.ops.maths.casts import WIDENED_WEIGHTS
from jitflow.ops.maths.elementwise import NATIVE_TYPES, USER_OP, ElementwiseDef, find_elementwise, is_native
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.maths.layout import Layout
from jitflow.ops.symbolic import Extent

_FLOATS = (dtypes.float32, dtypes.float64)
_SAME_CODE = {"Add": "AddV2", "Div": "RealDiv", "Select": "SelectV2"}
_COMMON_EXPONENTS = (-0.5, 0.5, 2, 3)


@register_kernel_where(lambda op: isinstance(op, ElementwiseDef) and bool(op.native))
def _select_elementwise(node: Node) -> Choice | None:
    if not is_native(node._definition, node.attrs) or len(node.inputs) > MOST_OPERANDS:
        return None
    steps: list[ScalarOp] = [Read(index) for index in range(len(node.inputs))]
    if node.op == "Pow":
        steps[1] = _common_exponent(node.inputs[1]) or steps[1]
    steps.append(Apply.of(find_elementwise(_SAME_CODE.get(node.op, node.op)), node.attrs, range(len(steps))))
    try:
        layout = find_elementwise(node.op).layout_for(node.attrs)
    except InvalidArgumentError:
        return None
    # The cache outlives sessions, and a user's function holds what it has captured.
    make = _formula_choice.__wrapped__ if node.op == USER_OP else _formula_choice
    return make(Formula(node._input_types, tuple(steps)), layout, node._output_types[0])


@register_kernel("Real Imag Complex")
def _select_parts(node: Node) -> Choice | None:
    (result,), joins = node._output_types, node.op == "Complex"
    whole, part = (result, node._input_types[0]) if joins else (node._input_types[0], result)
    params = fields(complex_parts.PartParams, dtype=result.code, is_imaginary=node.op == "Imag")
    unit = Unit(complex_parts.join_parts if joins else complex_parts.take_part)
    return Choice(unit, params) if whole.itemsize == 2 * part.itemsize else None


def _common_exponent(port: Port) -> Literal | None:
    """Return a constant exponent that has code of its own, since squares and roots are far quicker than powers."""
    value = port.node.attrs["value"] if port.node._node_class is NodeClass.CONSTANT else None
    if value is None or value.size != 1 or value.item() not in _COMMON_EXPONENTS or port.dtype is None:
        return None
    return Literal.of(value, port.dtype)


def _typed(dtype: DType) -> dict[str, int]:
    return {"dtype": dtype.code, "itemsize": dtype.itemsize}


@lru_cache(1024)
def _formula_choice(formula: Formula, layout: Layout, result: DType) -> Choice:
    takes_scalars = layout not in (Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST)
    cost, faults = cost_of_steps(formula.steps), may_fault(formula.steps)
    quick_size = LEAST_WORK_TO_SHARE * COSTS_PER_NANOSECOND // cost
    params = fields(
        SpanParams,
        run_on_arrays=Unit(run_on_arrays),
        layout=int(layout),
        cost=cost,
        may_fault=faults,
        quick_size=quick_size,
        **_typed(result),
    )
    return Choice(Unit("jitflow.codegen.maths.spans:formula_kernel", formula, takes_scalars), params)


def _program_choice(program: Program) -> Choice:
    symbols, overwritable = program.symbols, overwritable_inputs(program)
    elements: Any = math.prod(program.nests[0].dims)
    loops = Counter(each.name for factors in (elements.terms if symbols else ()) for each in factors)

    def word(size: Extent) -> int:
        return size if isinstance(size, int) else ~symbols.index(size)

    sizes, axes, outputs = [], [], []
    for index, (_, shape) in enumerate(program.inputs):
        count = -1 if shape is None else math.prod(shape)
        sizes.append(count if isinstance(count, int) else -1)
        for axis, size in enumerate(() if isinstance(count, int) else shape or ()):
            place = {"input": index, "rank": len(shape or ()), "axis": axis}
            axes.append(fields(programs.Axis, **place, size=word(size), loops=loops.pop(str(size), 0)))
    for index, (dtype, shape) in enumerate(program.outputs):
        dims, overwrites = list(map(word, shape or ())), overwritable.get(index, -1)
        outputs.append(fields(programs.Output, **_typed(dtype), overwrites=overwrites, rank=len(dims), dims=dims))
    params = fields(
        programs.Params,
        program=Unit("jitflow.codegen.maths.programs:program_unit", program),
        fixed_elements=_coefficient(elements),
        cost=sum(_coefficient(nest.cost) for nest in program.nests),
        axis_count=len(axes),
        input_sizes=[*sizes, *axes, *outputs],
    )
    return Choice(Unit(programs.program_kernel), params)


def _coefficient(product: Extent) -> int:
    return product if isinstance(product, int) else sum(product.terms.values())


@register_kernel(FUSED_OP)
def _select_fused(node: Node) -> Choice:
    code = node.attrs["region"].code
    if isinstance(code, Program):
        return _program_choice(code)
    return _formula_choice(code, Layout.BROADCAST, node._output_types[0])


@register_kernel(WIDENED_WEIGHTS)
def _select_widened_weights(node: Node) -> Choice | None:
    stored, rounding = node.attrs["T"], node.attrs["rounding"]
    tag = {dtypes.float16: FLOAT16_TAG, dtypes.bfloat16: BFLOAT16_TAG}.get(rounding)
    if tag is None:
        return None
    casts = [(("SrcT", stored), ("DstT", rounding)), (("SrcT", rounding), ("DstT", dtypes.float32))]
    formula = Formula((stored,), (Read(0), *(Apply("Cast", attrs, (k,)) for k, attrs in enumerate(casts))))
    return _formula_choice(formula, Layout.BROADCAST, dtypes.float32).wrapped_in(Unit(memoising, tag))


def _reduction_choice(node: Node, reducer: str, axes: int, divisor: int = 1, squares: bool = False) -> Choice | None:
    dtype = node._output_types[0]
    if dtype not in NATIVE_TYPES:
        return None
    first, later = (
        Unit("jitflow.codegen.maths.rows:reduction", reducer, dtype, divisor != 1, s) for s in (squares, False)
    )
    passes = {"first_pass": first, "later_pass": later if divisor == 1 or dtype.is_floating else 0}
    params = fields(
        reducing.Params, **passes, axes=axes, keeps_dims=node.attrs.get("keep_dims", False), divisor=divisor
    )
    return Choice(Unit(reducing.reduction_kernel), params)


@register_kernel("Sum Mean Prod Max Min Any All")
def _select_reduction(node: Node) -> Choice | None:
    divisor = reducing.MEAN if node.op == "Mean" else 1
    return _reduction_choice(node, traits_of(node).reducer or "", reducing.AXES_FROM_INPUT, divisor)


@register_kernel("L2Loss")
def _select_l2_loss(node: Node) -> Choice | None:
    return _reduction_choice(node, "Sum", reducing.ALL_AXES, divisor=2, squares=True)


@register_kernel("BiasAddGrad")
def _select_bias_gradient(node: Node) -> Choice | None:
    axes = {"NHWC": reducing.ALL_BUT_LAST, "NCHW": reducing.ALL_BUT_SECOND}.get(node.attrs["data_format"])
    return None if axes is None else _reduction_choice(node, "Sum", axes)


def _softmax_params(node: Node) -> Fields:
    loop = Unit("jitflow.codegen.maths.rows:softmax", node._input_types[0], node.op == "LogSoftmax")
    return fields(SoftmaxParams, loop=loop)


@register_kernel("Softmax LogSoftmax")
def _select_softmax(node: Node) -> Choice | None:
    return Choice(Unit(softmax_kernel), _softmax_params(node)) if node._input_types[0] in _FLOATS else None


@register_kernel("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _select_cross_entropy(node: Node) -> Choice | None:
    logits, labels = node._input_types
    if logits not in _FLOATS:
        return None
    return Choice(Unit(cross_entropy_kernel, logits.dtype.type, labels.is_integer), _softmax_params(node))


@register_kernel("ArgMax ArgMin")
def _select_position(node: Node) -> Choice | None:
    (x, axis), (result,) = node._input_types, node._output_types
    if x not in NATIVE_TYPES or min(axis.itemsize, result.itemsize) < 4:
        return None
    element = dtypes.uint8 if x is dtypes.bool_ else x
    unit = Unit(position_kernel, element.dtype.type, node.op == "ArgMax")
    return Choice(unit, fields(PositionParams, **_typed(result)))
