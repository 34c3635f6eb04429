"""Elementwise maths, comparisons, casts and the matrix product: what the operators stand for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jitflow import dtypes
from jitflow.build.core import TensorLike, assume_rank, call, composite, convert_alike, convert_to_tensor
from jitflow.build.families import activation, binary, unary
from jitflow.dtypes import DType, as_dtype

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor

negative, sign, square, reciprocal = unary("Neg"), unary("Sign"), unary("Square"), unary("Reciprocal")
sqrt, rsqrt, exp, expm1 = unary("Sqrt"), unary("Rsqrt"), unary("Exp"), unary("Expm1")
log, log1p, sigmoid, softplus = unary("Log"), unary("Log1p"), unary("Sigmoid"), activation("Softplus")
floor, ceil, round, rint = unary("Floor"), unary("Ceil"), unary("Round"), unary("Rint")
sin, cos, tan = unary("Sin"), unary("Cos"), unary("Tan")
asin, acos, atan = unary("Asin"), unary("Acos"), unary("Atan")
sinh, cosh, tanh = unary("Sinh"), unary("Cosh"), unary("Tanh")
asinh, acosh, atanh = unary("Asinh"), unary("Acosh"), unary("Atanh")
erf, erfc, erfinv, ndtri = unary("Erf"), unary("Erfc"), unary("Erfinv"), unary("Ndtri")
lgamma, digamma, softsign = unary("Lgamma"), unary("Digamma"), activation("Softsign")
is_nan, is_inf, is_finite = unary("IsNan"), unary("IsInf"), unary("IsFinite")

subtract, multiply, pow, realdiv = binary("Sub"), binary("Mul"), binary("Pow"), binary("RealDiv")
floordiv, floormod = binary("FloorDiv"), binary("FloorMod")
truncatediv, truncatemod = binary("TruncateDiv"), binary("TruncateMod")
divide_no_nan, multiply_no_nan = binary("DivNoNan"), binary("MulNoNan")
maximum, minimum, squared_difference = binary("Maximum"), binary("Minimum"), binary("SquaredDifference")
xlogy, xlog1py, xdivy = binary("Xlogy"), binary("Xlog1py"), binary("Xdivy")
nextafter, zeta, polygamma = binary("NextAfter"), binary("Zeta"), binary("Polygamma")
equal, not_equal = binary("Equal"), binary("NotEqual")
less, less_equal = binary("Less"), binary("LessEqual")
greater, greater_equal = binary("Greater"), binary("GreaterEqual")
logical_and, logical_or, logical_not = binary("LogicalAnd"), binary("LogicalOr"), unary("LogicalNot")
mod = floormod


def add(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x + y`. Strings are joined."""
    is_text = getattr(x, "dtype", None) is dtypes.string or getattr(y, "dtype", None) is dtypes.string or type(x) is str
    return call("Add" if is_text else "AddV2", x, y, name=name)


@composite
def divide(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """`x / y`. Integers give floats: float32 for those of up to 16 bits, else float64."""
    x, y = convert_alike(x, y)
    if x.dtype.is_integer and x.dtype is y.dtype:
        dtype = dtypes.float32 if x.dtype.itemsize <= 2 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    return realdiv(x, y, name)


truediv = divide


@composite
def abs(x: TensorLike, name: str | None = None) -> Tensor:
    """The absolute value; for a complex number, its real magnitude."""
    x = convert_to_tensor(x)
    return (
        call("ComplexAbs", x, Tout=real_dtype(x.dtype), name=name) if x.dtype.is_complex else call("Abs", x, name=name)
    )


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The angle of the point (x, y)."""
    return call("Atan2", y, x, name=name)


@composite
def logical_xor(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """True where exactly one of `x` and `y` is."""
    return not_equal(convert_to_tensor(x, dtypes.bool_), y, name)


@composite
def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return negative(softplus(negative(x)), name)


def add_n(inputs: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    return call("AddN", *inputs, name=name)


@composite
def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Tensor:
    """`t`, limited to a range."""
    return maximum(minimum(t, clip_value_max), clip_value_min, name)


@composite
def cast(x: TensorLike, dtype: Any, name: str | None = None) -> Tensor:
    """`x` as another dtype. Floats lose their fraction on the way to integers."""
    dtype = as_dtype(dtype)
    x = convert_to_tensor(x, dtype if isinstance(x, float) and dtype.is_floating else None)
    return x if x.dtype is dtype and name is None else call("Cast", x, DstT=dtype, name=name)


def real_dtype(dtype: DType) -> DType:
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return dtypes.complex128 if dtype is dtypes.float64 else dtypes.complex64


@composite
def complex(real: TensorLike, imag: TensorLike, name: str | None = None) -> Tensor:
    """Complex numbers from their parts."""
    real, imag = convert_alike(real, imag)
    return call("Complex", real, imag, Tout=complex_dtype(real.dtype), name=name)


@composite
def real(input: TensorLike, name: str | None = None) -> Tensor:
    """The real part."""
    x = convert_to_tensor(input)
    return call("Real", x, Tout=real_dtype(x.dtype), name=name) if x.dtype.is_complex else x


@composite
def imag(input: TensorLike, name: str | None = None) -> Tensor:
    """The imaginary part."""
    x = convert_to_tensor(input)
    return (
        call("Imag", x, Tout=real_dtype(x.dtype), name=name) if x.dtype.is_complex else call("ZerosLike", x, name=name)
    )


@composite
def angle(input: TensorLike, name: str | None = None) -> Tensor:
    """The angle from the positive real axis."""
    x = convert_to_tensor(input)
    return call("Angle", x, Tout=real_dtype(x.dtype), name=name) if x.dtype.is_complex else atan2(0, x, name)


@composite
def conj(x: TensorLike, name: str | None = None) -> Tensor:
    """The complex conjugate."""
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
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes. The axes before them broadcast."""
    a, b = convert_alike(a, b)
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    if assume_rank(a) == 2 and assume_rank(b) == 2:
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        return call("MatMul", a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return call("BatchMatMulV2", a, b, adj_x=flip_a, adj_y=flip_b, name=name)
