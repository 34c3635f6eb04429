"""Arithmetic, rounding, casts, complex numbers and the matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jitflow import dtypes
from jitflow.build.core import DTypeLike, TensorLike, assume_rank, call, composite, convert_alike, convert_to_tensor
from jitflow.dtypes import Array, DType, as_dtype
from jitflow.errors import InvalidArgumentError

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor


def add(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x + y`. Strings are joined."""
    is_text = getattr(x, "dtype", None) is dtypes.string or getattr(y, "dtype", None) is dtypes.string or type(x) is str
    return call("Add" if is_text else "AddV2", x, y, name=name)


def subtract(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x - y`."""
    return call("Sub", x, y, name=name)


def multiply(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * y`."""
    return call("Mul", x, y, name=name)


def multiply_no_nan(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * y`, but 0 where `y` is 0, even if `x` is NaN or infinite."""
    return call("MulNoNan", x, y, name=name)


def scalar_mul(scalar: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Return `scalar * x`."""
    return call("Mul", scalar, x, name=name)


@composite
def divide(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y`. Integers give floats: float32 for those of up to 16 bits, else float64."""
    return realdiv(*_as_floats(x, y), name)


def _as_floats(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    x, y = convert_alike(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        dtype = dtypes.float32 if x.dtype.itemsize <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    return x, y


truediv = divide


def realdiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y` for floats and complex numbers."""
    return call("RealDiv", x, y, name=name)


def divide_no_nan(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y`, but 0 where `y` is 0. Integers give floats, as in `divide`."""
    return call("DivNoNan", *_as_floats(x, y), name=name)


def xdivy(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x / y`, but 0 where `x` is 0."""
    return call("Xdivy", x, y, name=name)


def floordiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x // y`: the quotient, rounded down."""
    return call("FloorDiv", x, y, name=name)


def floormod(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x % y`: the remainder, with the sign of `y`."""
    return call("FloorMod", x, y, name=name)


mod = floormod


def truncatediv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return the quotient, rounded toward zero."""
    return call("TruncateDiv", x, y, name=name)


def truncatemod(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return the remainder, with the sign of `x`."""
    return call("TruncateMod", x, y, name=name)


def negative(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `-x`."""
    return call("Neg", x, name=name)


def reciprocal(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / x`."""
    return call("Reciprocal", x, name=name)


def reciprocal_no_nan(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / x`, but 0 where `x` is 0."""
    return divide_no_nan(1, x, name)


def pow(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x ** y`."""
    return call("Pow", x, y, name=name)


def square(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * x`."""
    return call("Square", x, name=name)


def squared_difference(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `(x - y) ** 2`."""
    return call("SquaredDifference", x, y, name=name)


def sqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the square root."""
    return call("Sqrt", x, name=name)


def rsqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return call("Rsqrt", x, name=name)


def maximum(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return the larger of each pair of elements."""
    return call("Maximum", x, y, name=name)


def minimum(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return the smaller of each pair of elements."""
    return call("Minimum", x, y, name=name)


def floor(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `x`, rounded down."""
    return call("Floor", x, name=name)


def ceil(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `x`, rounded up."""
    return call("Ceil", x, name=name)


def round(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the nearest whole number. Halves go to the even one."""
    return call("Round", x, name=name)


def rint(x: TensorLike, name: str | None = None) -> Tensor:
    """Work like `round`, for floats only."""
    return call("Rint", x, name=name)


def nextafter(x1: TensorLike, x2: TensorLike, name: str | None = None) -> Tensor:
    """Return the float that comes after `x1` on the way to `x2`."""
    return call("NextAfter", x1, x2, name=name)


def sign(x: TensorLike, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1; for a complex number, `x / abs(x)`."""
    return call("Sign", x, name=name)


@composite
def abs(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the absolute value; for a complex number, its real magnitude."""
    x = convert_to_tensor(x)
    if x.dtype.is_complex:
        return call("ComplexAbs", x, Tout=real_dtype(x.dtype), name=name)
    return call("Abs", x, name=name)


def add_n(inputs: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Return the sum of tensors of one shape."""
    return call("AddN", *inputs, name=name)


@composite
def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Tensor:
    """Return `t`, limited to a range."""
    return maximum(minimum(t, clip_value_max), clip_value_min, name)


@composite
def cast(x: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Return `x` as another dtype. Floats lose their fraction on the way to integers."""
    dtype = as_dtype(dtype)
    x = convert_to_tensor(x, dtype if isinstance(x, float) and dtype.is_floating else None)
    return x if x.dtype is dtype and name is None else call("Cast", x, DstT=dtype, name=name)


@composite
def saturate_cast(value: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Work like `cast` between real types, but what lies outside the range of `dtype` becomes its nearest end."""
    x, dtype = convert_to_tensor(value), as_dtype(dtype)
    (low, high), (own_low, own_high) = _value_range(dtype), _value_range(x.dtype)
    if own_low < low:
        x = maximum(x, _toward_zero(low, x.dtype))
    if own_high > high:
        x = minimum(x, _toward_zero(high, x.dtype))
    return cast(x, dtype, name)


def _value_range(dtype: DType) -> tuple[float, float]:
    if dtype.is_integer:
        return np.iinfo(dtype.dtype).min, np.iinfo(dtype.dtype).max
    if not dtype.is_floating:
        raise InvalidArgumentError(f"saturate_cast is for integers and floats, not {dtype}")
    largest = float(np.nextafter(np.array(np.inf, dtype), np.zeros((), dtype)))
    return -largest, largest


def _toward_zero(limit: float, dtype: DType) -> Array:
    """Round a limit toward zero, since the nearest float could take one such as 2**31 - 1 out of range."""
    value = np.array(limit if dtype.is_integer else float(limit), dtype)
    is_beyond = not dtype.is_integer and math.fabs(value) > max(limit, -limit)
    return np.nextafter(value, np.zeros((), dtype)) if is_beyond else value


def real_dtype(dtype: DType) -> DType:
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return dtypes.complex128 if dtype is dtypes.float64 else dtypes.complex64


@composite
def complex(real: TensorLike, imag: TensorLike, name: str | None = None) -> Tensor:
    """Return complex numbers from their parts."""
    real, imag = convert_alike(real, imag)
    return call("Complex", real, imag, Tout=complex_dtype(real.dtype), name=name)


@composite
def real(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the real part."""
    x = convert_to_tensor(input)
    return call("Real", x, Tout=real_dtype(x.dtype), name=name) if x.dtype.is_complex else x


@composite
def imag(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the imaginary part."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return call("Imag", x, Tout=real_dtype(x.dtype), name=name)
    return call("ZerosLike", x, name=name)


@composite
def angle(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the angle from the positive real axis."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return call("Angle", x, Tout=real_dtype(x.dtype), name=name)
    return call("Atan2", 0, x, name=name)


@composite
def conj(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the complex conjugate."""
    x = convert_to_tensor(x)
    return call("Conj", x, name=name) if x.dtype.is_complex else x


@composite
def matmul(
    a: TensorLike,
    b: TensorLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """Return the matrix product over the last two axes. The axes before them broadcast."""
    a, b = convert_alike(a, b)
    trans_a, trans_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    if assume_rank(a) == 2 and assume_rank(b) == 2:
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        return call("MatMul", a, b, transpose_a=trans_a, transpose_b=trans_b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return call("BatchMatMulV2", a, b, adj_x=trans_a, adj_y=trans_b, name=name)
