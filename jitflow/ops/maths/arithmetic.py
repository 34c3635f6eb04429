"""Arithmetic and rounding. Integers wrap around."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.maths.casts import make_complex
from jitflow.ops.maths.elementwise import binary, elementwise, unary
from jitflow.ops.maths.layout import Layout
from jitflow.ops.maths.primitives import Scalar, fail_if, is_complex, is_integer, truncate_divide
from jitflow.ops.state.holding import hold
from jitflow.ops.state.variants import add_variants
from jitflow.ops.traits import Gradient


def _to_each(ops: Any, dy: Any, *tensors: Any) -> list[Any]:
    return [dy] * (len(tensors) - 1)


def _nonzero(divisor: Scalar) -> Scalar:
    if is_integer(divisor):
        fail_if(divisor == 0, "integer division by zero")
    return divisor


@binary("Add", "number|string", gradient=_to_each, on_sizes=operator.add, adds=True, shape_arithmetic=True)
@binary("AddV2", "number", gradient=_to_each, on_sizes=operator.add, adds=True, shape_arithmetic=True)
def add(x: Scalar, y: Scalar) -> Scalar:
    return x + y


@elementwise(
    "AddN",
    "inputs: N*T -> sum: T",
    "T: number|variant",
    layout=Layout.SAME,
    gradient=_to_each,
    on_sizes=lambda *sizes: sum(sizes),
)
def add_n(inputs: list[Scalar]) -> Scalar:
    if not inputs:
        raise InvalidArgumentError("there must be at least one input")
    if isinstance(inputs[0], np.ndarray) and inputs[0].dtype == object:
        return reduce(add_variants, (hold(x, dtypes.variant) for x in inputs))
    return reduce(operator.add, inputs)


@elementwise("AccumulateNV2", "inputs: N*T -> sum: T", "T: number", layout=Layout.SAME, gradient=_to_each)
def accumulate_n(inputs: list[Scalar], *, shape: ShapeAttr) -> Scalar:
    return add_n(inputs)


@binary("Sub", "number", gradient=lambda ops, dy, x, y, z: (dy, -dy), on_sizes=operator.sub, shape_arithmetic=True)
def subtract(x: Scalar, y: Scalar) -> Scalar:
    return x - y


@binary(
    "Mul",
    "number",
    gradient=lambda ops, dy, x, y, z: (dy * ops.conj(y, y), dy * ops.conj(x, x)),
    on_sizes=operator.mul,
    shape_arithmetic=True,
)
def multiply(x: Scalar, y: Scalar) -> Scalar:
    return x * y


@binary(
    "MulNoNan",
    "float|complex",
    gradient=lambda ops, dy, x, y, z: (ops.MulNoNan(dy, ops.conj(y, y)), ops.MulNoNan(ops.conj(x, x), dy)),
)
def multiply_no_nan(x: Scalar, y: Scalar) -> Scalar:
    return np.where(y == 0, 0, x * y)


def _quotient_gradient(divided: Any, ops: Any, dy: Any, y: Any, z: Any) -> tuple[Any, Any]:
    return divided(dy, ops.conj(y, y)), -dy * ops.conj(divided(z, y), y)


@binary(
    "Div RealDiv",
    "number",
    gradient=lambda ops, dy, x, y, z: _quotient_gradient(ops.RealDiv, ops, dy, y, z),
    cost=8,
    checks_integers=True,
    on_sizes=operator.floordiv,
    shape_arithmetic=True,
    literal_input=1,  # a symbol is divided only where nothing remains
)
def divide(x: Scalar, y: Scalar) -> Scalar:
    return truncate_divide(x, _nonzero(y)) if is_integer(x) else x / y


@binary(
    "DivNoNan",
    "float|complex",
    gradient=lambda ops, dy, x, y, z: _quotient_gradient(ops.DivNoNan, ops, dy, y, z),
    cost=8,
)
def divide_no_nan(x: Scalar, y: Scalar) -> Scalar:
    return np.where(y == 0, 0, x / y)


def _xdivy_gradient(ops: Any, dy: Any, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    return dy * ops.conj(ops.where(ops.Equal(x, 0), 0, 1 / y), x), dy * ops.conj(ops.Xdivy(-x, y * y), x)


@binary("Xdivy", "float|complex", gradient=_xdivy_gradient, cost=8)
def xdivy(x: Scalar, y: Scalar) -> Scalar:
    return np.where(x == 0, x, x / y)


@binary(
    "TruncateDiv",
    "real",
    gradient=Gradient.NONE,
    cost=8,
    checks_integers=True,
    on_sizes=operator.floordiv,
    literal_input=1,
)
def truncate_div(x: Scalar, y: Scalar) -> Scalar:
    return divide(x, y) if is_integer(x) else np.trunc(x / y)


@binary(
    "FloorDiv",
    "real",
    gradient=Gradient.NONE,
    cost=8,
    checks_integers=True,
    on_sizes=operator.floordiv,
    shape_arithmetic=True,
    literal_input=1,
)
def floor_div(x: Scalar, y: Scalar) -> Scalar:
    return x // _nonzero(y) if is_integer(x) else np.floor(x / y)


def _remainder_gradient(ops: Any, dy: Any, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    quotient = x / y
    return dy, -dy * (ops.Sign(quotient) * ops.Floor(ops.Abs(quotient)))


@binary(
    "Mod TruncateMod",
    "real",
    gradient=_remainder_gradient,
    cost=8,
    checks_integers=True,
    on_sizes=operator.mod,
    literal_input=1,
)
def truncate_mod(x: Scalar, y: Scalar) -> Scalar:
    return np.fmod(x, _nonzero(y))


@binary(
    "FloorMod",
    "real",
    gradient=lambda ops, dy, x, y, z: (dy, -dy * (x // y)),
    cost=8,
    checks_integers=True,
    on_sizes=operator.mod,
    literal_input=1,
)
def floor_mod(x: Scalar, y: Scalar) -> Scalar:
    if is_integer(x):
        return x % _nonzero(y)
    rest = np.fmod(x, y)
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _power_gradient(ops: Any, dy: Any, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    has_logarithm = ops.NotEqual(x, 0) if x.dtype.is_complex else x > 0
    return dy * ops.conj(y * ops.Pow(x, y - 1), x), dy * ops.conj(z * ops.Log(ops.where(has_logarithm, x, 1)), x)


@binary("Pow", "number", gradient=_power_gradient, cost=50, checks_integers=True, literal_input=1)
def power(x: Scalar, y: Scalar) -> Scalar:
    if is_integer(y):
        fail_if(y < 0, "an integer cannot be raised to a negative integer power")
    elif isinstance(y, np.ndarray) and y.size == 1 and y.item() == 0.5:
        # NumPy would take a square root, which differs from C's `pow` at -0 and at minus infinity.
        return np.power(np.where(np.isinf(x), np.abs(x), x + 0), y)
    return np.power(x, y)


@binary("Maximum", "real", gradient=lambda ops, dy, x, y, z: ops.route(x >= y, dy), on_sizes=max, shape_arithmetic=True)
def maximum(x: Scalar, y: Scalar) -> Scalar:
    return np.maximum(x, y)


@binary("Minimum", "real", gradient=lambda ops, dy, x, y, z: ops.route(x <= y, dy), on_sizes=min, shape_arithmetic=True)
def minimum(x: Scalar, y: Scalar) -> Scalar:
    return np.minimum(x, y)


def _clip_gradient(ops: Any, dy: Any, x: Any, low: Any, high: Any, _: Any) -> tuple[Any, Any, Any]:
    return ops.where(ops.LogicalOr(x < low, x > high), 0, dy), ops.where(x < low, dy), ops.where(x > high, dy)


@elementwise(
    "ClipByValue",
    "t: T, clip_value_min: T, clip_value_max: T -> output: T",
    "T: number",
    layout=Layout.BOUNDS,
    gradient=_clip_gradient,
)
def clip_by_value(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    if is_complex(x):
        parts = (clip_by_value(part(x), part(low), part(high)) for part in (np.real, np.imag))
        return make_complex(*parts, Tout=dtypes.as_dtype(x.dtype))
    capped = np.where(high < x, high, x)
    return np.where(capped < low, low, capped)


@binary("SquaredDifference", "number", gradient=lambda ops, dy, x, y, z: (2 * dy * (x - y), 2 * dy * (y - x)))
def squared_difference(x: Scalar, y: Scalar) -> Scalar:
    difference = x - y
    return difference * (np.conj(difference) if is_complex(x) else difference)


@elementwise(
    "NextAfter",
    "x1: T, x2: T -> output: T",
    "T: float32|float64 = float32",
    native=False,
    gradient=lambda ops, dy, x, y, z: (dy, None),
)
def next_after(x: Scalar, towards: Scalar) -> Scalar:
    return np.nextafter(x, towards)


@unary("Neg", "signed|float|complex", gradient=lambda ops, dy, x, y: -dy, on_sizes=operator.neg)
def negative(x: Scalar) -> Scalar:
    return -x


@unary("Abs", "signed|float", derivative=lambda ops, x, y: ops.Sign(x))
def absolute(x: Scalar) -> Scalar:
    return np.abs(x)


@unary("Sign", "signed|float|complex", gradient=lambda ops, dy, x, y: ops.zeros(x))
def sign(x: Scalar) -> Scalar:
    return np.sign(x) if is_complex(x) else np.where(x > 0, 1, np.where(x < 0, -1, np.abs(x)))


@unary("Square", "number", derivative=lambda ops, x, y: 2 * x)
def square(x: Scalar) -> Scalar:
    return x * x


@unary(
    "Reciprocal Inv",
    "signed|float|complex",
    gradient=lambda ops, dy, x, y: ops.ReciprocalGrad(y, dy),
    cost=8,
    checks_integers=True,
)
def reciprocal(x: Scalar) -> Scalar:
    return np.where(np.abs(_nonzero(x)) == 1, x, 0) if is_integer(x) else 1 / x


@unary("Sqrt", "float|complex", gradient=lambda ops, dy, x, y: ops.SqrtGrad(y, dy), cost=8)
def sqrt(x: Scalar) -> Scalar:
    return np.sqrt(x)


@unary("Rsqrt", "float|complex", gradient=lambda ops, dy, x, y: ops.RsqrtGrad(y, dy), cost=8)
def rsqrt(x: Scalar) -> Scalar:
    return 1 / np.sqrt(x)


@unary("Floor", "float", gradient=Gradient.NONE)
def floor(x: Scalar) -> Scalar:
    return np.floor(x)


@unary("Ceil", "float", gradient=Gradient.NONE)
def ceil(x: Scalar) -> Scalar:
    return np.ceil(x)


@unary("Rint", "float", gradient=Gradient.NONE)
@unary("Round", "signed|float|complex", gradient=Gradient.NONE)
def round_half_to_even(x: Scalar) -> Scalar:
    return x if is_integer(x) else np.rint(x)
