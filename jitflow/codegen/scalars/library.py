"""Python's built-in functions, `math` and NumPy's ufuncs, on numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitflow.codegen.scalars.arithmetic import Arithmetic, result_kind
from jitflow.codegen.scalars.numbers import DTYPES, Number, is_finite, select
from jitflow.ops.maths.primitives import Scalar

Rule = Callable[..., Number]  # takes an Arithmetic and the arguments

_TOTAL = ("tanh", "atan", "atan2", "asinh", "erf", "erfc", "cbrt")  # `math` never raises for these
_PARTIAL = "exp exp2 expm1 log2 log10 log1p sin cos tan asin acos sinh cosh acosh atanh hypot pow fmod gamma lgamma"
_BINARY = ("atan2", "hypot", "pow", "fmod")
_UFUNCS = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt hypot fmod"
_INVERSES = "arcsin arccos arctan arctan2 arcsinh arccosh arctanh"
_MOST_DIGITS = 22  # greater powers of ten are not exact


def _math(name: str, n: Arithmetic, *arguments: Number) -> Number:
    operands = [n.floating(x) for x in arguments]
    if len(operands) != 1 + (name in _BINARY):
        raise TypeError(f"{name} is not compiled for {len(operands)} numbers")
    result = np.sqrt(*operands) if name == "sqrt" else n.target.call_library(_c_name(name), *operands)
    if name not in _TOTAL:
        n.check_domain(result, *operands)
    return Number(float, result)


def _c_name(name: str) -> str:
    return "tgamma" if name == "gamma" else name.replace("arc", "a")


def _log(n: Arithmetic, x: Number, base: Number | None = None) -> Number:
    logarithm = _math("log", n, x)
    return logarithm if base is None else n.binary(operator.truediv, logarithm, _math("log", n, base))


def _on_floats(kind: type, function: Callable[..., Scalar]) -> Rule:
    return lambda n, *arguments: Number(kind, function(*map(n.floating, arguments)))


def _to_int(original: Callable[..., Any], rounding: Callable[[Scalar], Scalar], n: Arithmetic, x: Number) -> Number:
    if result_kind(original, x) is not int:
        raise TypeError(f"{original.__name__} gives no int for a {x.kind.__name__}")
    if x.is_float:
        return n.integer(Number(x.kind, rounding(x.value)))
    return n.integer(Number(float, n.exactly_floating(x)) if x.is_numpy else x)


def _round(n: Arithmetic, x: Number, digits: Number | None = None) -> Number:
    if digits is None:
        return _to_int(round, np.rint, n, x)
    if x.kind is not float or digits.kind is not int or digits.constant not in range(_MOST_DIGITS + 1):
        raise TypeError("round is compiled for a float and a fixed number of decimal places")
    scale = n.of(float(10**digits.constant)).value
    scaled = x.value * scale
    n.target.fail_if(np.abs(scaled) >= 2.0**52)
    # Python rounds the exact product, so what the multiplication lost breaks a tie.
    lost, nearest = n.target.call_library("fma", x.value, scale, -scaled), np.rint(scaled)
    is_false_tie = (np.abs(scaled - nearest) == 0.5) & (lost != 0)
    whole = select(is_false_tie, scaled + np.copysign(n.of(0.5).value, lost), nearest)
    return Number(float, np.copysign(whole / scale, x.value))


def _ufunc(ufunc: np.ufunc, on_floats: Callable[..., Scalar] | None, n: Arithmetic, *arguments: Number) -> Number:
    """Apply a ufunc to a number. `on_floats` gives a float result; without it the C library does."""
    kind = result_kind(ufunc, *arguments)
    if DTYPES[kind].kind != "f" and ufunc not in (np.maximum, np.minimum, np.sign, np.square):
        raise TypeError(f"{ufunc.__name__} is compiled for floats")
    function = on_floats or partial(n.target.call_library, _c_name(ufunc.__name__))
    return Number(kind, function(*[n.cast(x, DTYPES[kind]) for x in arguments]))


def _as_operator(function: Callable[..., Any], n: Arithmetic, *arguments: Number) -> Number:
    """Apply a ufunc that is an operator by NumPy's rules."""
    if not any(x.is_numpy for x in arguments):
        arguments = tuple(Number(DTYPES[x.kind].type, x.value, x.bits, x.constant) for x in arguments)
    if function is operator.pow and arguments[1].is_float and arguments[1].constant in (None, 0.5):
        base, exponent = map(n.floating, arguments)
        n.target.fail_if((exponent == 0.5) & (base <= 0))  # NumPy may take a square root, whose signs differ
    return n.unary(function, *arguments) if len(arguments) == 1 else n.binary(function, *arguments)


def _scalar_type(kind: type, n: Arithmetic, x: Number) -> Number:
    return Number(kind, n.cast(x, DTYPES[kind]))


def _sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x == 0, np.abs(x), select(x < 0, -1, x)))


_TESTS: dict[str, Callable[[Scalar], Scalar]] = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: np.abs(x) == np.inf,
    "isfinite": is_finite,
}
_EXACT_UFUNCS = (np.sqrt, np.floor, np.ceil, np.trunc, np.rint, np.copysign, np.maximum, np.minimum)
_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: abs,
}

RULES: dict[Any, Rule] = {
    abs: lambda n, x: n.unary(abs, x),
    int: lambda n, x: n.integer(x),
    round: _round,
    math.log: _log,
    math.fabs: _on_floats(float, np.abs),
    math.copysign: _on_floats(float, np.copysign),
    math.degrees: _on_floats(float, lambda x: x * (180 / math.pi)),
    math.radians: _on_floats(float, lambda x: x * (math.pi / 180)),
    np.fabs: partial(_ufunc, np.fabs, np.abs),
    np.sign: partial(_ufunc, np.sign, _sign),
    np.square: partial(_ufunc, np.square, lambda x: x * x),
    **{kind: partial(_scalar_type, kind) for kind in DTYPES if kind is not int},
    **{getattr(math, name): partial(_math, name) for name in (*_TOTAL, *_PARTIAL.split(), "sqrt")},
    **{getattr(math, f): partial(_to_int, getattr(math, f), getattr(np, f)) for f in ("floor", "ceil", "trunc")},
    **{getattr(math, name): _on_floats(bool, test) for name, test in _TESTS.items()},
    **{getattr(np, name): _on_floats(np.bool_, test) for name, test in _TESTS.items()},
    **{getattr(np, name): partial(_ufunc, getattr(np, name), None) for name in f"{_UFUNCS} {_INVERSES}".split()},
    **{ufunc: partial(_ufunc, ufunc, ufunc) for ufunc in _EXACT_UFUNCS},
    **{ufunc: partial(_as_operator, function) for ufunc, function in _OPERATORS.items()},
}
