"""NumPy's ufuncs, and its other elementwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.ndarray.dispatch import ConversionError, implements
from jitflow.build.ndarray.promotion import as_array, as_float, converted, is_weak, promoted, promotion_type
from jitflow.build.ndarray.values import Traced, as_traced, bounds_of, cast, limits_of, op

_COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "Equal",
    np.not_equal: "NotEqual",
    np.less: "Less",
    np.less_equal: "LessEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterEqual",
}
_SAME_FOR_ALL_DTYPES = {
    np.subtract: "Sub", np.true_divide: "RealDiv", np.fmod: "TruncateMod", np.square: "Square", np.sqrt: "Sqrt",
    np.reciprocal: "Reciprocal", np.exp: "Exp", np.expm1: "Expm1", np.log: "Log", np.log1p: "Log1p", np.sin: "Sin",
    np.cos: "Cos", np.tan: "Tan", np.arcsin: "Asin", np.arccos: "Acos", np.arctan: "Atan", np.arctan2: "Atan2",
    np.sinh: "Sinh", np.cosh: "Cosh", np.tanh: "Tanh", np.arcsinh: "Asinh", np.arccosh: "Acosh", np.arctanh: "Atanh",
    np.rint: "Rint", np.fabs: "Abs", np.nextafter: "NextAfter",
}  # fmt: skip
_FOR_NUMBERS_AND_BOOLEANS = {
    np.add: ("AddV2", "LogicalOr"),
    np.multiply: ("Mul", "LogicalAnd"),
    np.maximum: ("Maximum", "LogicalOr"),
    np.minimum: ("Minimum", "LogicalAnd"),
    np.bitwise_and: ("BitwiseAnd", "LogicalAnd"),
    np.bitwise_or: ("BitwiseOr", "LogicalOr"),
    np.bitwise_xor: ("BitwiseXor", "NotEqual"),
    np.invert: ("Invert", "LogicalNot"),
}
_LOGICAL = {
    np.logical_and: "LogicalAnd",
    np.logical_or: "LogicalOr",
    np.logical_xor: "NotEqual",
    np.logical_not: "LogicalNot",
}

Expression = Callable[..., Any]


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(as_traced(condition))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return op("SelectV2", cast(condition, np.bool_), *promoted(*choices))


def ufunc(function: np.ufunc) -> Callable[[Expression], Expression]:
    """Register an expression for a ufunc. Its operands come in the dtypes that NumPy's own loop would take."""

    def register(expression: Expression) -> Expression:
        def build(*inputs: Any, dtype: Any = None) -> Any:
            return expression(*_operands(function, inputs, dtype))

        implements(function)(build)
        return expression

    return register


def _operands(function: np.ufunc, inputs: tuple[Any, ...], dtype: Any) -> list[Traced]:
    if len(inputs) != function.nin:
        raise ConversionError(f"np.{function.__name__} takes {function.nin} inputs here; give an output as out=")
    operands = [as_traced(x) if dtype is None else cast(x, dtype) for x in inputs]
    types = [x.dtype for x in operands] if all(map(is_weak, operands)) else list(map(promotion_type, operands))
    resolved = function.resolve_dtypes((*types, *[None] * function.nout))
    return [converted(x, each) for x, each in zip(operands, resolved, strict=False)]


def _by_kind(for_numbers: str, for_booleans: str, *operands: Traced) -> Traced:
    return op(for_booleans if operands[0].dtype.kind == "b" else for_numbers, *operands)


def _compare(function: np.ufunc, x: Any, y: Any) -> Any:
    if isinstance(x, str | bytes) or isinstance(y, str | bytes):
        return op(_COMPARISONS[function], x, y)
    a, b = as_traced(x), as_traced(y)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        return _compare_integers(function, a, b)
    a, b = (a, b) if a.dtype.kind == "O" else promoted(a, b)
    if a.dtype.kind == "b" and function not in (np.equal, np.not_equal):
        a, b = cast(a, np.uint8), cast(b, np.uint8)
    return op(_COMPARISONS[function], a, b)


def _compare_integers(function: np.ufunc, a: Traced, b: Traced) -> Any:
    """Compare by value, as NumPy does even where one operand does not fit the other's dtype."""
    (low_a, high_a), (low_b, high_b) = bounds_of(a), bounds_of(b)
    for dtype in (*(x.dtype for x in (a, b) if not is_weak(x)), np.dtype(np.int64)):
        least, most = limits_of(dtype)
        if least <= min(low_a, low_b) and max(high_a, high_b) <= most:
            return op(_COMPARISONS[function], cast(a, dtype), cast(b, dtype))
    unsigned = op(_COMPARISONS[function], cast(a, np.uint64), cast(b, np.uint64))
    return where(a < 0, function(-1, 0), unsigned) if low_a < 0 else where(b < 0, function(0, -1), unsigned)


def _logical(name: str, *inputs: Any) -> Traced:
    return op(name, *[cast(x, np.bool_) for x in inputs])


def _if_inexact(name: str, otherwise: Expression, x: Traced) -> Any:
    return op(name, x) if x.dtype.kind not in "biu" else otherwise(x)


for _function, _name in _SAME_FOR_ALL_DTYPES.items():
    ufunc(_function)(partial(op, _name))
for _function, _names in _FOR_NUMBERS_AND_BOOLEANS.items():
    ufunc(_function)(partial(_by_kind, *_names))
for _function in _COMPARISONS:
    implements(_function)(partial(_compare, _function))
for _function, _name in _LOGICAL.items():
    implements(_function)(partial(_logical, _name))
ufunc(np.floor)(partial(_if_inexact, "Floor", Traced.snapshot))
ufunc(np.ceil)(partial(_if_inexact, "Ceil", Traced.snapshot))
ufunc(np.isnan)(lambda x: x != x)
ufunc(np.isinf)(partial(_if_inexact, "IsInf", lambda x: x != x))
ufunc(np.isfinite)(partial(_if_inexact, "IsFinite", lambda x: x == x))
ufunc(np.positive)(Traced.snapshot)
ufunc(np.negative)(lambda x: 0 - x if x.dtype.kind == "u" else op("Neg", x))
ufunc(np.sign)(lambda x: np.minimum(x, 1) if x.dtype.kind == "u" else op("Sign", x))
ufunc(np.trunc)(lambda x: x.snapshot() if x.dtype.kind in "biu" else where(x < 0, np.ceil(x), np.floor(x)))
ufunc(np.conjugate)(lambda x: op("Conj", x) if x.dtype.kind == "c" else x.snapshot())
ufunc(np.exp2)(lambda x: np.power(2.0, x))
ufunc(np.cbrt)(lambda x: np.sign(x) * np.abs(x) ** (1 / 3))
ufunc(np.deg2rad)(ufunc(np.radians)(lambda x: x * (math.pi / 180)))
ufunc(np.rad2deg)(ufunc(np.degrees)(lambda x: x * (180 / math.pi)))
ufunc(np.fmax)(lambda x, y: where((x >= y) | (y != y), x, y))
ufunc(np.fmin)(lambda x, y: where((x <= y) | (y != y), x, y))
ufunc(np.float_power)(np.power)
ufunc(np.heaviside)(lambda x, at_zero: where(x == 0, at_zero, where(x != x, x, cast(x > 0, x.dtype))))
ufunc(np.signbit)(lambda x: (x < 0) | ((x == 0) & (1 / x < 0)))
ufunc(np.copysign)(lambda x, y: where(np.signbit(y), -np.abs(x), np.abs(x)))
ufunc(np.divmod)(lambda x, y: (x // y, x % y))
ufunc(np.power)(partial(op, "Pow"))


def _logarithm(base: float, x: Traced) -> Traced:
    """Return the logarithm to a base.

    Exact powers of the base give whole numbers, which a quotient of logarithms may just miss.
    """
    estimate = np.log(x) / math.log(base)
    whole = np.rint(estimate)
    return where(np.power(base, whole) == x, whole, estimate) if x.dtype.kind == "f" else estimate


ufunc(np.log2)(partial(_logarithm, 2.0))
ufunc(np.log10)(partial(_logarithm, 10.0))


def _of_parts(name: str, x: Traced) -> Traced:
    return op(name, x, Tout=dtypes.as_dtype(np.finfo(x.dtype).dtype))


@ufunc(np.absolute)
def absolute(x: Traced) -> Traced:
    if x.dtype.kind == "c":
        return _of_parts("ComplexAbs", x)
    return x.snapshot() if x.dtype.kind in "bu" else op("Abs", x)


@ufunc(np.remainder)
def remainder(x: Traced, y: Traced) -> Traced:
    return op("FloorMod", x, y)


@ufunc(np.floor_divide)
def floor_divide(x: Traced, y: Traced) -> Traced:
    if x.dtype.kind in "iu":
        return op("FloorDiv", x, y)
    # The floor of the rounded quotient is one too large for 1.0 // 0.1.
    return op("StopGradient", where(y == 0, x / y, np.rint((x - x % y) / y)))


@ufunc(np.left_shift)
def left_shift(x: Traced, count: Traced) -> Traced:
    shifted, (low, high), bits = op("LeftShift", x, count), bounds_of(count), 8 * x.dtype.itemsize
    return shifted if low >= 0 and high < bits else where((count >= 0) & (count < bits), shifted, 0)


@ufunc(np.right_shift)
def right_shift(x: Traced, count: Traced) -> Traced:
    shifted, (low, high), bits = op("RightShift", x, count), bounds_of(count), 8 * x.dtype.itemsize
    return shifted if low >= 0 and high < bits else where((count >= 0) & (count < bits), shifted, -cast(x < 0, x.dtype))


@ufunc(np.hypot)
def hypot(x: Traced, y: Traced) -> Traced:
    large, small = np.maximum(np.abs(x), np.abs(y)), np.minimum(np.abs(x), np.abs(y))
    scaled = large * np.sqrt(1 + np.square(small / where(large == 0, 1, large)))
    return where(np.isinf(x) | np.isinf(y), math.inf, scaled)


@ufunc(np.logaddexp)
def logaddexp(x: Traced, y: Traced) -> Traced:
    gap = where(np.isinf(x) & (x == y), 0, x - y)
    return where(gap >= 0, x, y) + np.log1p(np.exp(where(gap >= 0, -gap, gap)))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Traced:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Traced:
    x = as_array(a).snapshot()
    for bound, function in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        x = x if bound is None else function(x, bound)
    return x


@implements(np.round, np.around)
def around(a: Any, decimals: int = 0) -> Traced:
    x = as_array(a)
    if x.dtype.kind in "biu" and decimals >= 0:
        return x.snapshot()
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(x) if not decimals else np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return cast(rounded, x.dtype)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Traced:
    x, y = as_traced(a), as_traced(b) * 1.0
    close = ((np.abs(x - y) <= atol + rtol * np.abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    x = as_array(x)
    if x.dtype.kind != "f":
        return x.snapshot()
    limits = np.finfo(x.dtype)
    high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    return where(np.isnan(x), nan, where(x == math.inf, high, where(x == -math.inf, low, x)))


def _part(name: str, x: Traced) -> Traced:
    part = _of_parts(name, x)
    if x.is_array:
        part.may_alias(x)
    return part


@implements(np.real)
def real(val: Any) -> Traced:
    return _part("Real", val) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: Any) -> Traced:
    return _part("Imag", val) if val.dtype.kind == "c" else op("ZerosLike", val)


@implements(np.angle)
def angle(z: Any) -> Traced:
    return _of_parts("Angle", z) if z.dtype.kind == "c" else np.arctan2(0, as_float(z))


@implements(np.sinc)
def sinc(x: Any) -> Traced:
    angle = math.pi * where(x == 0, 1e-20, as_float(x))
    return np.sin(angle) / angle


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Traced:
    result = np.zeros_like(as_array(x))
    for coefficient in as_array(p):
        result = result * x + coefficient
    return result
