"""Python's operators on numbers. Where an operand is NumPy's, so are the rules."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.codegen.scalars.numbers import DTYPES, INT_BITS, Number, Numbers, is_finite, select
from jitflow.ops.maths.primitives import Scalar

Operator = Callable[..., Any]

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)

_BITWISE = (operator.and_, operator.or_, operator.xor)
_SHIFTS = (operator.lshift, operator.rshift)
_FLOORED = (operator.floordiv, operator.mod)
_ON_NUMPY_BOOLS = {operator.add: operator.or_, operator.mul: operator.and_}
_LOWEST = -(2**INT_BITS)
_SAFE_PRODUCT = 0.999 * 2.0**INT_BITS  # it leaves room for the rounding of a float's estimate


def result_kind(function: Operator, *operands: Number) -> type:
    """Return the type that Python gives for operands of these types, or raise what it raises."""
    with np.errstate(all="ignore"):
        kind = type(function(*[x.kind(1) for x in operands]))
    if kind not in DTYPES:
        raise TypeError(f"{function.__name__} gives a {kind.__name__}")
    return kind


class Arithmetic(Numbers):
    def unary(self, function: Operator, x: Number) -> Number:
        """Apply -, +, ~ or abs."""
        kind = result_kind(function, x)
        if kind is not int:
            return Number(kind, x.value if function is operator.pos else function(x.value))
        x = self.integer(x)
        if function in (operator.pos, operator.invert):
            return x if function is operator.pos else Number(int, ~x.value, x.bits)
        self.check_range(x, _LOWEST + 1, -_LOWEST)
        return _int(function(x.value), x.bits + 1)

    def binary(self, function: Operator, x: Number, y: Number) -> Number:
        """Apply an operator. A power of Python's ints is not among them, since its type depends on its values."""
        kind = result_kind(function, x, y)
        if function in COMPARISONS:
            return Number(kind, function(*self._comparable(x, y)))
        if issubclass(kind, np.generic):
            return Number(kind, self._on_numpy(function, x, y, DTYPES[kind]))
        if kind is bool:
            return Number(bool, function(x.value, y.value))
        if kind is int:
            return self._on_ints(function, self.integer(x), self.integer(y))
        if function in (operator.truediv, *_FLOORED):
            self._check_divisor(y)
        widen = self.floating if x.is_float or y.is_float else self.exactly_floating
        a, b = widen(x), widen(y)
        result = self._on_floats(function, a, b)
        if function is operator.pow:
            self.check_domain(result, a, b)
        return Number(float, result)

    def check_domain(self, result: Scalar, *operands: Scalar) -> None:
        """Fault where Python's `math` raises: on a NaN from numbers, and on an infinity from finite numbers."""
        is_new_nan, is_new_infinity = result != result, np.abs(result) == np.inf
        for x in operands:
            is_new_nan, is_new_infinity = is_new_nan & (x == x), is_new_infinity & is_finite(x)
        self.target.fail_if(is_new_nan | is_new_infinity)

    def _check_divisor(self, y: Number) -> None:
        if not y.constant:
            self.target.fail_if(~self.truth(y))

    def _comparable(self, x: Number, y: Number) -> tuple[Scalar, Scalar]:
        if not (x.is_float or y.is_float):
            return (x.value, y.value) if x.kind is y.kind else (self.integer(x).value, self.integer(y).value)
        if not (x.is_numpy or y.is_numpy):
            return self.exactly_floating(x), self.exactly_floating(y)
        dtype = DTYPES[result_kind(operator.add, x, y)]
        return self.cast(x, dtype), self.cast(y, dtype)

    def _on_floats(self, function: Operator, a: Scalar, b: Scalar) -> Scalar:
        if function is operator.pow:
            return self.target.call_library("pow", a, b)
        if function not in _FLOORED:
            return function(a, b)
        rest, zero = self.target.call_library("fmod", a, b), self.target.constant(0, a.dtype)
        is_over = (rest != 0) & ((b < 0) != (rest < 0))
        if function is operator.mod:
            return select(rest == 0, np.copysign(zero, b), select(is_over, rest + b, rest))
        near = (a - rest) / b
        near = select(is_over, near - 1, near)
        whole = select(near - np.floor(near) > 0.5, np.floor(near) + 1, np.floor(near))
        return select(near == 0, np.copysign(zero, a / b), whole)

    def _on_numpy(self, function: Operator, x: Number, y: Number, dtype: np.dtype[Any]) -> Scalar:
        a, b = self.cast(x, dtype), self.cast(y, dtype)
        if function in _FLOORED:
            self._check_divisor(Number(dtype.type, b, constant=y.constant if dtype != np.float32 else None))
        if dtype.kind == "f":
            return self._on_floats(function, a, b)
        if dtype.kind == "b":
            return _ON_NUMPY_BOOLS.get(function, function)(a, b)
        if function in _SHIFTS:
            self.check_range(self.integer(y), 0, 8 * dtype.itemsize - 1)
            b = b & (8 * dtype.itemsize - 1)
        if function is operator.pow:
            self.check_range(self.integer(y), 0, -_LOWEST)
        return function(a, b)

    def _on_ints(self, function: Operator, x: Number, y: Number) -> Number:
        a, b, bits, fail_if = x.value, y.value, max(x.bits, y.bits), self.target.fail_if
        if function in _SHIFTS:
            return self._shifted(function, x, y)
        if function in _FLOORED:
            self._check_divisor(y)
            if function is operator.floordiv and x.bits == INT_BITS and y.constant in (None, -1):
                fail_if((a == _LOWEST) & (b == -1))
            return _int(function(a, b), y.bits if function is operator.mod else x.bits + 1)
        result = function(a, b)
        if function in _BITWISE:
            return _int(result, bits)
        bits = x.bits + y.bits + 1 if function is operator.mul else bits + 1
        if bits > INT_BITS and function is operator.mul:
            fail_if(np.abs(self.floating(x) * self.floating(y)) > _SAFE_PRODUCT)
        elif bits > INT_BITS:
            fail_if(((a ^ result) & (b ^ result if function is operator.add else a ^ b)) < 0)
        return _int(result, bits)

    def _shifted(self, function: Operator, x: Number, y: Number) -> Number:
        if function is operator.rshift:
            self.check_range(y, 0, -_LOWEST)
            return _int(x.value >> (select(y.value > INT_BITS, INT_BITS, y.value) & INT_BITS), x.bits)
        self.check_range(y, 0, INT_BITS)
        count, bits = y.value & INT_BITS, x.bits + (INT_BITS + 1 if y.constant is None else y.constant)
        result = x.value << count
        if bits > INT_BITS:
            self.target.fail_if(result >> count != x.value)
        return _int(result, max(bits, 0))


def _int(value: Scalar, bits: int) -> Number:
    return Number(int, value, min(bits, INT_BITS))
