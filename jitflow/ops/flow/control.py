"""Constants, placeholders, identities and the control-flow primitives.

The executor itself routes values through Switch, Merge and the frame ops; their kernels here say what a live input
becomes.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.static import Static, compatible, either, shape_text
from jitflow.ops.traits import Effect, Gradient

UNKNOWN_SHAPE = ShapeAttr(None)
FILLER_ATTR = "_filler"  # on a Const that fills an input of a Merge on a path that never reads it, so any value will do


def _unchanged(x: Any) -> Any:
    return x


_alias = partial(
    op, args="input: T -> output: T", shape=_unchanged, identity=True, alias=True, view_of=0, reshapes=True
)


def _declared_shape(*_: Static, shape: ShapeAttr) -> Shape:
    return shape.dims


def _constant_static(*, value: Array) -> Static:
    return Static(value.shape, value)


@op("Const HostConst", "-> output: dtype", shape=_constant_static)
def constant(*, value: Array) -> Array:
    return value


@op("Placeholder PlaceholderV2", "-> output: dtype", shape=_declared_shape, stateful=True, placeholder=True)
def placeholder(*, dtype: DType, shape: ShapeAttr = UNKNOWN_SHAPE) -> Array:
    raise InvalidArgumentError(f"this placeholder must be fed a {dtype} value of shape {shape_text(shape.dims)}")


@op(
    "PlaceholderWithDefault",
    "input: dtype -> output: dtype",
    shape=_declared_shape,
    bounded=True,
    gradient=Gradient.COPY,
)
def placeholder_with_default(x: Array, *, shape: ShapeAttr) -> Array:
    if not compatible(x.shape, shape.dims):
        raise InvalidArgumentError(f"the default has shape {shape_text(x.shape)}, not {shape_text(shape.dims)}")
    return x


def _argument_static(*, shape: ShapeAttr, element: ShapeAttr) -> Static:
    return Static(shape.dims, element=element.dims)


@op("_Arg", "-> output: T", shape=_argument_static, effect=Effect.RUN_LOCAL)
def argument(*, index: int, shape: ShapeAttr = UNKNOWN_SHAPE, element: ShapeAttr = UNKNOWN_SHAPE) -> Array:
    """Stand for a plan's feed number `index`. For a list or a handle, `element` is the shape of what it holds."""
    raise InvalidArgumentError(f"feed {index} has no value")


@op("_Retval", "input: T ->", effect=Effect.RUN_LOCAL)
def result(x: Array, *, index: int) -> None:
    """Mark a plan's fetch number `index`."""


@op("NoOp ControlTrigger", "->")
def no_op() -> None:
    """Do nothing but order other nodes."""


@_alias("Identity DebugGradientIdentity", gradient=Gradient.COPY)
@_alias("StopGradient", gradient=Gradient.NONE)
@_alias("PreventGradient")
@op("RefIdentity", "input: &T -> output: &T", shape=_unchanged, gradient=Gradient.COPY)
@op("IdentityN", "input: *T -> output: *T", shape=_unchanged, identity=True, gradient=Gradient.COPY)
@op("Exit NextIteration", "data: T -> output: T", shape=_unchanged, alias=True)
@op("RefExit RefNextIteration", "data: &T -> output: &T", shape=_unchanged)
@op("LoopCond", "input: bool -> output: bool", shape=_unchanged, identity=True, ends_loops=True)
def identity(x: Any) -> Any:
    return x


@op("Enter", "data: T -> output: T", shape=_unchanged, alias=True, gradient=Gradient.COPY)
@op("RefEnter", "data: &T -> output: &T", shape=_unchanged, gradient=Gradient.COPY)
def enter(x: Any, *, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10) -> Any:
    return x


def _check_predicate(shape: Shape) -> None:
    if shape:
        raise InvalidArgumentError(f"the predicate must be a scalar, but has shape {shape_text(shape)}")


def _switch_static(data: Static, pred: Static) -> tuple[Static, Static]:
    _check_predicate(pred.shape)
    return data, data


@op(
    "Switch",
    "data: T, pred: bool -> output_false: T, output_true: T",
    shape=_switch_static,
    alias=True,
    gradient=Gradient.COPY,
)
@op(
    "RefSwitch",
    "data: &T, pred: bool -> output_false: &T, output_true: &T",
    shape=_switch_static,
    gradient=Gradient.COPY,
)
def switch(data: Any, pred: Array) -> tuple[Any, Any]:
    """Send `data` to the output that `pred` picks. None stands for a dead tensor."""
    _check_predicate(pred.shape)
    return (None, data) if pred else (data, None)


def _merge_static(inputs: list[Static]) -> tuple[Static, Shape]:
    shape = reduce(either, (x.shape for x in inputs))
    return Static(shape, element=reduce(either, (x.element for x in inputs))), ()


@op("Merge", "inputs: N*T -> output: T, value_index: int32", shape=_merge_static)
@op("RefMerge", "inputs: &N*T -> output: &T, value_index: int32", shape=_merge_static)
def merge(inputs: list[Any]) -> tuple[Any, np.int32]:
    return next((x, np.int32(index)) for index, x in enumerate(inputs) if x is not None)
