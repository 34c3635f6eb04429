"""Comparisons, tests of floats, and ops on booleans and on the bits of integers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jitflow import dtypes
from jitflow.build.core import TensorLike, call, composite, convert_to_tensor

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor


def equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x == y`."""
    return call("Equal", x, y, name=name)


def not_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x != y`."""
    return call("NotEqual", x, y, name=name)


def less(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x < y`."""
    return call("Less", x, y, name=name)


def less_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x <= y`."""
    return call("LessEqual", x, y, name=name)


def greater(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x > y`."""
    return call("Greater", x, y, name=name)


def greater_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x >= y`."""
    return call("GreaterEqual", x, y, name=name)


def is_nan(x: TensorLike, name: str | None = None) -> Tensor:
    """Return True where `x` is not a number."""
    return call("IsNan", x, name=name)


def is_inf(x: TensorLike, name: str | None = None) -> Tensor:
    """Return True where `x` is infinite, of either sign."""
    return call("IsInf", x, name=name)


def is_finite(x: TensorLike, name: str | None = None) -> Tensor:
    """Return True where `x` is neither infinite nor NaN."""
    return call("IsFinite", x, name=name)


def logical_and(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return True where both `x` and `y` are."""
    return call("LogicalAnd", x, y, name=name)


def logical_or(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return True where at least one of `x` and `y` is."""
    return call("LogicalOr", x, y, name=name)


@composite
def logical_xor(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return True where exactly one of `x` and `y` is."""
    return not_equal(convert_to_tensor(x, dtypes.bool_), y, name)


def logical_not(x: TensorLike, name: str | None = None) -> Tensor:
    """Return True where `x` is false."""
    return call("LogicalNot", x, name=name)


def bitwise_and(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x & y`."""
    return call("BitwiseAnd", x, y, name=name)


def bitwise_or(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return the bits that are set in `x` or in `y`."""
    return call("BitwiseOr", x, y, name=name)


def bitwise_xor(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x ^ y`."""
    return call("BitwiseXor", x, y, name=name)


def invert(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `~x`."""
    return call("Invert", x, name=name)


def left_shift(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x << y`."""
    return call("LeftShift", x, y, name=name)


def right_shift(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x >> y`. A signed integer keeps its sign."""
    return call("RightShift", x, y, name=name)
