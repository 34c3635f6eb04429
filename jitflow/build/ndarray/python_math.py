"""Python's built-in functions of numbers, and those of `math`. They give Python numbers, and fail where Python does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError, implements
from jitflow.build.ndarray.operators import only_element
from jitflow.build.ndarray.promotion import converted
from jitflow.build.ndarray.python_numbers import LEAST, MOST, OVERFLOW
from jitflow.build.ndarray.values import Traced, Typing, as_traced, bounds_of, cast, checked, op, retyped

_TOTAL: dict[Any, Callable[..., Any]] = {
    math.atan: np.arctan, math.atan2: np.arctan2, math.tanh: np.tanh, math.asinh: np.arcsinh, math.fabs: np.fabs,
    math.copysign: np.copysign, math.radians: np.radians, math.degrees: np.degrees, math.cbrt: np.cbrt,
    math.isnan: np.isnan, math.isinf: np.isinf, math.isfinite: np.isfinite, math.erf: partial(op, "Erf"),
    math.erfc: partial(op, "Erfc"),
}  # fmt: skip
_PARTIAL: dict[Any, Callable[..., Any]] = {
    math.exp: np.exp, math.exp2: np.exp2, math.expm1: np.expm1, math.log2: np.log2, math.log10: np.log10,
    math.log1p: np.log1p, math.sin: np.sin, math.cos: np.cos, math.tan: np.tan, math.asin: np.arcsin,
    math.acos: np.arccos, math.sinh: np.sinh, math.cosh: np.cosh, math.acosh: np.arccosh, math.atanh: np.arctanh,
    math.pow: np.power, math.fmod: np.fmod, math.lgamma: partial(op, "Lgamma"),
}  # fmt: skip
_DOMAIN = "math domain error"


def _scalar(value: Any) -> Traced:
    x = as_traced(value)
    if x.rank:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return retyped(only_element(x), Typing.NUMPY, x.bounds)


def _real(value: Any) -> Traced:
    x = _scalar(value)
    if x.dtype.kind not in "biuf":
        raise TypeError(f"expected a real number, got {x.dtype}")
    return cast(x, np.float64)


def _python(x: Any) -> Traced:
    return retyped(as_traced(x), Typing.PYTHON)


def _total(function: Callable[..., Any], *values: Any) -> Traced:
    return _python(function(*map(_real, values)))


def _partial(function: Callable[..., Any], *values: Any) -> Traced:
    operands = [_real(value) for value in values]
    result = function(*operands)
    has_failed = reduce(operator.and_, map(np.isfinite, operands), ~np.isfinite(result))
    return _python(checked(result, has_failed, f"{_DOMAIN}, or the result is too large for a float"))


for _function, _builder in _TOTAL.items():
    implements(_function)(partial(_total, _builder))
for _function, _builder in _PARTIAL.items():
    implements(_function)(partial(_partial, _builder))
implements(abs)(operator.abs)
implements(pow)(lambda base, exp: base**exp)
implements(divmod)(lambda x, y: (x // y, x % y))
implements(float)(lambda x: _python(_real(x)))
implements(complex)(lambda real, imag=0.0: _python(cast(_scalar(real), np.complex128) + _scalar(imag) * np.cdouble(1j)))
implements(math.hypot)(lambda *values: _python(np.abs(reduce(np.hypot, map(_real, values)))))


@implements(math.sqrt)
def sqrt(value: Any) -> Traced:
    x = _real(value)
    return _python(checked(np.sqrt(x), x < 0, _DOMAIN))


@implements(math.log)
def log(value: Any, base: Any = None) -> Traced:
    x = _real(value)
    result = _python(checked(np.log(x), x <= 0, _DOMAIN))
    return result if base is None else result / (log(base) if isinstance(base, Traced) else math.log(base))


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Traced:
    x, y = _real(a), _real(b)
    gap, allowed = np.abs(x - y), np.maximum(rel_tol * np.maximum(np.abs(x), np.abs(y)), abs_tol)
    return _python((x == y) | (np.isfinite(gap) & (gap <= allowed)))


@implements(int, math.trunc)
def to_int(value: Any) -> Traced:
    x = _scalar(value)
    if x.dtype.kind in "biu":
        low, high = bounds_of(x)
        fitting = checked(x, x > MOST, OVERFLOW) if high > MOST else x
        return retyped(cast(fitting, np.int64), Typing.PYTHON, (low, min(high, MOST)))
    x = _real(x)
    x = checked(x, x != x, "cannot convert float NaN to integer")
    return _python(cast(checked(x, (x < float(LEAST)) | (x >= -float(LEAST)), OVERFLOW), np.int64))


@implements(operator.index)
def index(value: Any) -> Traced:
    x = as_traced(value)
    if x.dtype.kind not in "iu" and not (x.dtype.kind == "b" and x.typing is Typing.PYTHON):
        raise TypeError(f"a {x.dtype} cannot be interpreted as an integer")
    return to_int(x)


def _whole(rounding: np.ufunc, value: Any) -> Traced:
    x = _scalar(value)
    return to_int(x if x.dtype.kind in "biu" else rounding(x))


implements(math.floor)(partial(_whole, np.floor))
implements(math.ceil)(partial(_whole, np.ceil))


@implements(round)
def round_(number: Traced, ndigits: int | None = None) -> Traced:
    if ndigits is None:
        return _whole(np.rint, number)
    if number.typing is not Typing.NUMPY and number.dtype.kind == "f":
        raise ConversionError("Python's rounding of a float to decimal places is not supported; use np.round")
    return retyped(as_traced(np.round(number, ndigits)), number.typing)


def item(x: Traced) -> Traced:
    """Return an array's one element as a Python number."""
    scalar = only_element(x)
    if x.dtype.kind == "O":
        return scalar
    return to_int(scalar) if x.dtype.kind in "iu" else _python(cast(scalar, type(x.dtype.type(0).item())))


def _numpy_scalar(dtype: np.dtype[Any], value: Any) -> Traced:
    x = converted(value, dtype)
    return x.snapshot() if x.rank != 0 else retyped(x, Typing.NUMPY)


for _type in {np.dtype(code).type for code in "?bhilqBHILQefdFD"}:
    implements(_type)(partial(_numpy_scalar, np.dtype(_type)))
