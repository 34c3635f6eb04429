"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from functools import reduce

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx.table import mapping, widened
from jitflow.ops.onnx.tensors import choose, equal, maximum, minimum, where
from jitflow.ops.onnx.types import HALVES, dtype_of
from jitflow.ops.onnx.values import Value, cast, constant, op

_SAME_NAME = (
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Log Log1p Neg Reciprocal Round Sin Sinh Sqrt Tan "
    "Tanh Sigmoid Softplus Softsign Sub Mul Less Greater Equal BitwiseAnd BitwiseOr BitwiseXor"
)
_RENAMED = {
    "Add": "AddV2",
    "And": "LogicalAnd",
    "BitwiseNot": "Invert",
    "GreaterOrEqual": "GreaterEqual",
    "IsNaN": "IsNan",
    "LessOrEqual": "LessEqual",
    "Not": "LogicalNot",
    "Or": "LogicalOr",
    "Where": "SelectV2",
    "Xor": "NotEqual",
}


def _map_directly(operator: str, name: str) -> None:
    mapping(operator)(lambda *inputs: op(name, *inputs))


def _map_variadic(operator: str, name: str) -> None:
    mapping(operator)(lambda *inputs: reduce(lambda a, b: op(name, a, b), inputs))


for _operator, _name in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items():
    _map_directly(_operator, _name)
for _operator, _name in {"Max": "Maximum", "Min": "Minimum", "Sum": "AddV2"}.items():
    _map_variadic(_operator, _name)


@mapping("Mean")
def mean(*inputs: Value) -> Value:
    return reduce(lambda a, b: a + b, inputs) / len(inputs)


@mapping("Div")
def divide(a: Value, b: Value) -> Value:
    return a / b


@mapping("Abs")
def absolute(x: Value) -> Value:
    return x if x.dtype.kind == "u" else op("Abs", x)


@mapping("Sign")
def sign(x: Value) -> Value:
    return minimum(x, 1) if x.dtype.kind == "u" else op("Sign", x)


@mapping("Erf")
def erf(x: Value) -> Value:
    return op("Erf", x) if x.dtype.is_floating else cast(op("Erf", cast(x, dtypes.float64)), x.dtype)


@mapping("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return op("TruncateMod" if fmod else "FloorMod", a, b)


@mapping("Pow")
def power(x: Value, exponent: Value) -> Value:
    exponent = widened(exponent)
    is_plain = exponent.known is not None and exponent.known.size == 1 and exponent.rank <= len(x.shape or ())
    if is_plain and (count := exponent.array.item()) in (2, 3):
        return op("Square", x) if count == 2 else x * x * x
    if x.dtype.is_floating:
        return op("Pow", x, cast(exponent, x.dtype))
    if exponent.dtype.is_floating:
        return cast(op("Pow", cast(x, dtypes.float64), cast(exponent, dtypes.float64)), x.dtype)
    return op("Pow", x, cast(exponent, x.dtype))


@mapping("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    low, high = (None if bound is None else constant(bound, x.dtype) for bound in (min, max))
    if x.dtype.is_floating and _is_number(low, 0):
        if high is None:
            return op("Relu", x)
        if _is_number(high, 6):
            return op("Relu6", x)
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _is_number(x: Value | None, number: float) -> bool:
    return x is not None and x.known is not None and x.shape == () and x.known.item() == number


@mapping("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return op("IsInf", x)
    return equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@mapping("BitShift")
def shift(x: Value, count: Value, *, direction: str) -> Value:
    """Shift bits. A count that is negative or too large shifts every bit out."""
    name, bits = choose("direction", direction, {"LEFT": "LeftShift", "RIGHT": "RightShift"}), 8 * x.dtype.itemsize
    emptied = op(name, x, constant(bits - 1, x.dtype)) if direction == "RIGHT" and x.dtype.kind == "i" else 0
    return where((count >= 0) & (count < bits), op(name, x, count), emptied)


@mapping("BitCast", keeps_halves=True)
def bitcast(x: Value, *, to: int) -> Value:
    if dtype_of(to).itemsize != x.dtype.itemsize:
        raise InvalidArgumentError(f"{x.dtype} and {dtype_of(to)} are not equally wide")
    return op("Bitcast", x, type=dtype_of(to))


@mapping("Cast", keeps_halves=True)
def convert(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, dtype_of(to))


@mapping("CastLike", keeps_halves=True)
def convert_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, like.dtype)


def _converted(x: Value, dtype: DType) -> Value:
    if x.dtype is dtype:
        return x
    if dtype is dtypes.string:
        return constant(_as_text(x.array), dtype)
    if x.dtype is dtypes.string:
        return cast(constant(_from_text(x.array, dtype)), dtype)
    return cast(widened(x) if dtype.is_floating and dtype not in HALVES else x, dtype)


def _as_text(array: Array) -> Array:
    if array.dtype.kind in "biu":
        words = [str(int(item)) for item in array.flat]
    else:
        words = [f"{float(item):.8g}".replace("inf", "INF").replace("nan", "NaN") for item in array.flat]
    return np.array([word.encode() for word in words], object).reshape(array.shape)


def _from_text(array: Array, dtype: DType) -> Array:
    def number(text: bytes) -> float:
        return int(text) if dtype.is_integer and text.strip().lstrip(b"+-").isdigit() else float(text)

    numbers = [number(text) for text in array.flat]
    return np.array(numbers, dtype.dtype if dtype.is_integer else np.float64).reshape(array.shape)
