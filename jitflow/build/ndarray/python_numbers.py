"""Python's own arithmetic on traced numbers. Where it would raise, or need more than 64 bits, the run fails.

Each integer carries bounds, so that a check which cannot fail, as on `i + 1` in a loop over a range, is left out.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError
from jitflow.build.ndarray.promotion import narrowed, result_type
from jitflow.build.ndarray.values import (
    TOO_LARGE,
    Bounds,
    Traced,
    Typing,
    bounds_of,
    cast,
    checked,
    limits_of,
    retyped,
)

LEAST, MOST = limits_of(np.dtype(np.int64))
OVERFLOW = TOO_LARGE.format("64 bits; use a float, or np.int64 or np.uint64 to wrap around")
ZERO_DIVISION = "division by zero"

_BITWISE = (operator.and_, operator.or_, operator.xor)
_ANY: Bounds = 2 * LEAST, 2 * MOST


def follows_python(*operands: Traced) -> bool:
    """Return whether an operator on these may be Python's, since none of them is surely NumPy's."""
    return all(x.typing is not Typing.NUMPY and x.dtype != np.uint64 for x in operands)


def typing_of(*operands: Traced) -> Typing:
    return Typing.PYTHON if all(x.typing is Typing.PYTHON for x in operands) else Typing.EITHER


def arithmetic(function: Callable[..., Any], *operands: Traced) -> Traced:
    """Return `function`, which is from `operator`, of numbers for which `follows_python` holds."""
    typing, dtype = typing_of(*operands), result_type(*operands)
    if dtype.kind == "b":
        if function in _BITWISE:
            return retyped(function(*[_plain(x, dtype) for x in operands]), typing)
        if typing is Typing.EITHER:
            raise ConversionError(
                "this is a Python bool on some paths and a NumPy bool on others, and the operator treats those "
                "differently; write int(...) or `not`"
            )
        dtype = np.dtype(np.int64)
    if dtype.kind in "iu" and (function is operator.truediv or _is_negative_power(function, operands)):
        dtype = np.dtype(np.float64)
    if dtype.kind not in "iu":
        return retyped(_inexact(function, *[_plain(x, dtype) for x in operands]), typing)
    if function not in _INTEGER_RULES:
        raise TypeError(f"unsupported operand types for {function.__name__}: 'int'")
    wide = [retyped(cast(x, np.int64), Typing.NUMPY, bounds_of(x)) for x in operands]
    result, (low, high), has_overflowed = _INTEGER_RULES[function](*wide)
    if low < LEAST or high > MOST:
        result = checked(result, has_overflowed(), OVERFLOW)
    result = retyped(result, typing, (max(low, LEAST), min(high, MOST)))
    return result if dtype == np.int64 else retyped(narrowed(result, dtype), typing)


def _plain(x: Traced, dtype: np.dtype[Any]) -> Traced:
    return retyped(cast(x, dtype), Typing.NUMPY)


def _is_negative_power(function: Any, operands: tuple[Traced, ...]) -> bool:
    return function is operator.pow and bounds_of(operands[1])[1] < 0


def _inexact(function: Callable[..., Any], *operands: Traced) -> Traced:
    if function in (operator.truediv, operator.floordiv, operator.mod):
        return function(operands[0], checked(operands[1], operands[1] == 0, ZERO_DIVISION))
    result = function(*operands)
    if function is not operator.pow or result.dtype.kind == "c":
        return result
    base, exponent = operands
    if not exponent.is_constant or exponent.value < 0:
        result = checked(result, (base == 0) & (exponent < 0), ZERO_DIVISION)
    has_failed = ~np.isfinite(result) & np.isfinite(base) & np.isfinite(exponent)
    return checked(result, has_failed, "the power is too large for a float, or is a complex number")


Rule = tuple[Any, Bounds, Callable[[], Any]]  # the wrapped result, the true result's bounds, and the test of overflow


def _outside(x: Traced, least: int, most: int) -> Any:
    low, high = bounds_of(x)
    if low < least and high > most:
        return cast(x + -least, np.uint64) > np.uint64(most - least)  # one comparison serves both ends
    return x < least if low < least else x > most


def _add(x: Traced, y: Traced) -> Rule:
    (a, b), (c, d), result = bounds_of(x), bounds_of(y), x + y
    if a == b or c == d:
        varying, fixed = (y, a) if a == b else (x, c)
        return result, (a + c, b + d), lambda: _outside(varying, LEAST - fixed, MOST - fixed)
    return result, (a + c, b + d), lambda: (result < x) != (y < 0)


def _subtract(x: Traced, y: Traced) -> Rule:
    (a, b), (c, d), result = bounds_of(x), bounds_of(y), x - y
    if c == d:
        return result, (a - d, b - c), lambda: _outside(x, LEAST + c, MOST + c)
    return result, (a - d, b - c), lambda: (result > x) != (y < 0)


def _corners(function: Callable[[int, int], int], x: Bounds, y: Bounds) -> Bounds:
    values = [function(a, b) for a in x for b in y]
    return min(values), max(values)


def _multiply(x: Traced, y: Traced) -> Rule:
    (a, b), (c, d), result = bounds_of(x), bounds_of(y), x * y
    bounds = _corners(operator.mul, (a, b), (c, d))
    if a == b > 0 or c == d > 0:
        varying, fixed = (y, a) if a == b > 0 else (x, c)
        least, most = -(-LEAST // fixed), MOST // fixed
        if bounds[0] < LEAST or bounds[1] > MOST:  # checked here, since the bounds that follow are then tighter
            result = checked(result, _outside(varying, least, most), OVERFLOW)
        return result, (max(bounds[0], least * fixed), min(bounds[1], most * fixed)), bool
    return result, bounds, lambda: _has_wrapped(result, cast(x, np.float64) * cast(y, np.float64))


def _has_wrapped(result: Traced, estimate: Traced) -> Any:
    """Return whether an integer result overflowed.

    A result that has wrapped around is at least 2**64 away from the true one, of which this is the nearest float.
    """
    return np.abs(estimate - cast(result, np.float64)) > 2.0**62


def _floor_divide(x: Traced, y: Traced) -> Rule:
    (a, b), (c, d) = bounds_of(x), bounds_of(y)
    size = max(-a, b)
    bounds = _corners(operator.floordiv, (a, b), (c, d)) if c > 0 else (-size, size)
    return x // y, bounds, lambda: (x == LEAST) & (y == -1)


def _modulo(x: Traced, y: Traced) -> Rule:
    c, d = bounds_of(y)
    return x % y, (min(c + 1, 0), max(d - 1, 0)), bool


def _power(x: Traced, y: Traced) -> Rule:
    (a, b), (c, d) = bounds_of(x), bounds_of(y)
    if c == d == 2:
        return _multiply(x, x)
    size = max(-a, b, 1) ** d if d < 64 else _ANY[1]
    result = x**y
    return result, (0 if a >= 0 else -size, size), lambda: _has_wrapped(result, cast(x, np.float64) ** y)


def _shift_count(y: Traced) -> Traced:
    return y if bounds_of(y)[0] >= 0 else checked(y, y < 0, "negative shift count")


def _left_shift(x: Traced, y: Traced) -> Rule:
    (c, d), count = bounds_of(y), _shift_count(y)
    result, counts = x << count, (min(max(c, 0), 64), min(max(d, 0), 64))
    return result, _corners(operator.lshift, bounds_of(x), counts), lambda: (result >> count) != x


def _right_shift(x: Traced, y: Traced) -> Rule:
    c, d = bounds_of(y)
    return x >> _shift_count(y), _corners(operator.rshift, bounds_of(x), (max(c, 0), min(max(d, 0), 64))), bool


def _and(x: Traced, y: Traced) -> Rule:
    masks = [high for low, high in (bounds_of(x), bounds_of(y)) if low >= 0]
    return x & y, (0, min(masks)) if masks else (LEAST, MOST), bool


def _bitwise(function: Callable[..., Any]) -> Callable[..., Rule]:
    def rule(x: Traced, y: Traced) -> Rule:
        (a, b), (c, d) = bounds_of(x), bounds_of(y)
        return function(x, y), (0, (1 << max(b, d).bit_length()) - 1) if min(a, c) >= 0 else (LEAST, MOST), bool

    return rule


def _negate(x: Traced) -> Rule:
    low, high = bounds_of(x)
    return -x, (-high, -low), lambda: x == LEAST


def _absolute(x: Traced) -> Rule:
    low, high = bounds_of(x)
    return abs(x), (0, max(-low, high)), lambda: x == LEAST


_INTEGER_RULES: dict[Any, Callable[..., Rule]] = {
    operator.add: _add,
    operator.sub: _subtract,
    operator.mul: _multiply,
    operator.floordiv: _floor_divide,
    operator.mod: _modulo,
    operator.pow: _power,
    operator.lshift: _left_shift,
    operator.rshift: _right_shift,
    operator.and_: _and,
    operator.or_: _bitwise(operator.or_),
    operator.xor: _bitwise(operator.xor),
    operator.neg: _negate,
    operator.abs: _absolute,
    operator.pos: lambda x: (x, bounds_of(x), bool),
    operator.invert: lambda x: (~x, (LEAST, MOST), bool),
}
