"""Comparisons, logic, bit operations and selection."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.maths.elementwise import binary, elementwise, unary
from jitflow.ops.maths.layout import Layout
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.static import Static, broadcast, is_known

_SELECT_ARGS = "condition: bool, t: T, e: T -> output: T"


def _clash(a: Shape, b: Shape) -> bool:
    try:
        broadcast(a, b)
    except InvalidArgumentError:
        return True
    return False


def _equality_shape(x: Static, y: Static, *, incompatible_shape_error: bool) -> Shape:
    if incompatible_shape_error or () in (x.shape, y.shape):
        return broadcast(x.shape, y.shape)
    if _clash(x.shape, y.shape):
        return ()
    return broadcast(x.shape, y.shape) if is_known(x.shape) and is_known(y.shape) else None


@binary("Equal", "number|bool|string", "bool", shape=_equality_shape, on_sizes=operator.eq)
def equal(x: Scalar, y: Scalar, *, incompatible_shape_error: bool = True) -> Scalar:
    return np.False_ if not incompatible_shape_error and _clash(x.shape, y.shape) else x == y


@binary("NotEqual", "number|bool|string", "bool", shape=_equality_shape, on_sizes=operator.ne)
def not_equal(x: Scalar, y: Scalar, *, incompatible_shape_error: bool = True) -> Scalar:
    return np.True_ if not incompatible_shape_error and _clash(x.shape, y.shape) else x != y


@binary("ApproximateEqual", "number", "bool", layout=Layout.SAME)
def approximate_equal(x: Scalar, y: Scalar, *, tolerance: float = 1e-5) -> Scalar:
    if x.dtype.kind not in "iu":
        return np.abs(x - y) <= tolerance
    if not np.iinfo(x.dtype).min <= tolerance <= np.iinfo(x.dtype).max:
        raise InvalidArgumentError(f"a tolerance of {tolerance} is out of range for {x.dtype}")
    return np.abs(x - y) <= int(tolerance)


@binary("Less", "real", "bool", on_sizes=operator.lt, bound_input=1)
def less(x: Scalar, y: Scalar) -> Scalar:
    return x < y


@binary("LessEqual", "real", "bool", on_sizes=operator.le, bound_input=1)
def less_equal(x: Scalar, y: Scalar) -> Scalar:
    return x <= y


@binary("Greater", "real", "bool", on_sizes=operator.gt, bound_input=0)
def greater(x: Scalar, y: Scalar) -> Scalar:
    return x > y


@binary("GreaterEqual", "real", "bool", on_sizes=operator.ge, bound_input=0)
def greater_equal(x: Scalar, y: Scalar) -> Scalar:
    return x >= y


@unary("IsNan", "float", "bool")
def is_nan(x: Scalar) -> Scalar:
    return x != x


@unary("IsInf", "float", "bool")
def is_inf(x: Scalar) -> Scalar:
    return np.abs(x) == np.inf


@unary("IsFinite", "float", "bool")
def is_finite(x: Scalar) -> Scalar:
    return np.abs(x) < np.inf


@elementwise("LogicalAnd", "x: bool, y: bool -> z: bool")
@binary("BitwiseAnd", "int")
def bitwise_and(x: Scalar, y: Scalar) -> Scalar:
    return x & y


@elementwise("LogicalOr", "x: bool, y: bool -> z: bool")
@binary("BitwiseOr", "int")
def bitwise_or(x: Scalar, y: Scalar) -> Scalar:
    return x | y


@binary("BitwiseXor", "int")
def bitwise_xor(x: Scalar, y: Scalar) -> Scalar:
    return x ^ y


@elementwise("LogicalNot", "x: bool -> y: bool")
@unary("Invert", "int")
def invert(x: Scalar) -> Scalar:
    return ~x


def _shift_count(count: Scalar) -> Scalar:
    return np.minimum(np.maximum(count, 0), 8 * count.dtype.itemsize - 1)


@binary("LeftShift", "int", literal_input=1)
def left_shift(x: Scalar, y: Scalar) -> Scalar:
    return x << _shift_count(y)


@binary("RightShift", "int", literal_input=1)
def right_shift(x: Scalar, y: Scalar) -> Scalar:
    return x >> _shift_count(y)


@unary("PopulationCount", "int", "uint8", native=False)
def population_count(x: Scalar) -> Scalar:
    return np.bitwise_count(x.view(f"u{x.dtype.itemsize}"))


def _row_selection_gradient(ops: Any, dy: Any, condition: Any, *_: Any) -> tuple[Any, ...]:
    zeros = ops.ZerosLike(dy)
    return None, ops.Select(condition, dy, zeros), ops.Select(condition, zeros, dy)


_selection = partial(elementwise, args=_SELECT_ARGS, on_sizes=lambda condition, x, y: x if condition else y)


@_selection("Select", layout=Layout.ROWS, gradient=_row_selection_gradient, shape_arithmetic=True)
@_selection(
    "SelectV2", gradient=lambda ops, dy, condition, *_: (None, *ops.route(condition, dy)), shape_arithmetic=True
)
def select(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    return np.where(condition, if_true, if_false)
