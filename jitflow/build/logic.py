"""Comparisons, tests of floats, and ops on booleans and on the bits of integers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jitflow import dtypes
from jitflow.build.core import TensorLike, composite, convert_to_tensor
from jitflow.build.templates import binary, unary

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor


equal = binary("equal", "Equal", "Return `x == y`.")
not_equal = binary("not_equal", "NotEqual", "Return `x != y`.")
less = binary("less", "Less", "Return `x < y`.")
less_equal = binary("less_equal", "LessEqual", "Return `x <= y`.")
greater = binary("greater", "Greater", "Return `x > y`.")
greater_equal = binary("greater_equal", "GreaterEqual", "Return `x >= y`.")
is_nan = unary("is_nan", "IsNan", "Return True where `x` is not a number.")
is_inf = unary("is_inf", "IsInf", "Return True where `x` is infinite, of either sign.")
is_finite = unary("is_finite", "IsFinite", "Return True where `x` is neither infinite nor NaN.")
logical_and = binary("logical_and", "LogicalAnd", "Return True where both `x` and `y` are.")
logical_or = binary("logical_or", "LogicalOr", "Return True where at least one of `x` and `y` is.")
logical_not = unary("logical_not", "LogicalNot", "Return True where `x` is false.")
bitwise_and = binary("bitwise_and", "BitwiseAnd", "Return `x & y`.")
bitwise_or = binary("bitwise_or", "BitwiseOr", "Return the bits that are set in `x` or in `y`.")
bitwise_xor = binary("bitwise_xor", "BitwiseXor", "Return `x ^ y`.")
invert = unary("invert", "Invert", "Return `~x`.")
left_shift = binary("left_shift", "LeftShift", "Return `x << y`.")
right_shift = binary("right_shift", "RightShift", "Return `x >> y`. A signed integer keeps its sign.")


@composite
def logical_xor(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """True where exactly one of `x` and `y` is."""
    return not_equal(convert_to_tensor(x, dtypes.bool_), y, name)
