"""Conversions between dtypes, and the parts of complex numbers."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import UnimplementedError
from jitflow.ops.definition import op
from jitflow.ops.maths.elementwise import elementwise
from jitflow.ops.maths.primitives import Scalar, convert, is_complex
from jitflow.ops.numerics import MANTISSA_BITS
from jitflow.ops.static import same_shape

WIDENED_WEIGHTS = "_WidenedWeights"
_COMPLEX_TO_REAL = "T: complex = complex64, Tout: float32|float64 = float32"


@elementwise(
    "Cast",
    "x: SrcT -> y: DstT",
    gradient=lambda ops, dy, x, y: ops.Cast(dy, DstT=x.dtype),
    on_sizes=lambda x: x,
    shape_arithmetic=True,
)
def cast(x: Scalar, *, SrcT: DType, DstT: DType, Truncate: bool = False) -> Scalar:
    if SrcT is DstT:
        return x
    if not (SrcT.itemsize and DstT.itemsize):
        raise UnimplementedError(f"{SrcT} cannot be cast to {DstT}")
    if is_complex(x) and not DstT.is_complex:
        x = x.real
    if DstT is dtypes.bool_:
        return x != 0
    if x.dtype.kind == "f" and DstT.is_integer:
        return convert(_to_wide_integer(x, DstT), DstT.dtype)
    if Truncate and is_complex(x) and DstT is dtypes.complex64:
        x = make_complex(*(_truncated(part, dtypes.float32) for part in (x.real, x.imag)), Tout=DstT)
    elif Truncate and x.dtype.kind == "f" and DstT.is_floating and DstT.itemsize < x.dtype.itemsize:
        x = _truncated(x, DstT)
    if x.dtype == np.float64 and DstT.is_floating and DstT.itemsize == 2:
        x = convert(x, np.dtype(np.float32))  # TensorFlow rounds twice
    return convert(x, DstT.dtype)


@op(WIDENED_WEIGHTS, "weights: T -> output: float32", "T: float16|bfloat16|float32", shape=same_shape)
def widened_weights(weights: Array, *, rounding: DType) -> Array:
    """Round weights to a 16-bit float and widen them again. Its native kernel does so once for each value of them."""
    return weights.astype(rounding.dtype).astype(np.float32)


def _truncated(x: Scalar, target: DType) -> Scalar:
    """Clear the bits of the mantissa that `target` lacks. TensorFlow rounds float64 to bfloat16 all the same."""
    if x.dtype == np.float64 and target is dtypes.bfloat16:
        return x
    spare_bits = np.finfo(x.dtype).nmant - MANTISSA_BITS[target]
    return np.where(x != x, x, (x.view(f"i{x.dtype.itemsize}") & -(1 << spare_bits)).view(x.dtype))


def _to_wide_integer(x: Scalar, target: DType) -> Scalar:
    """Convert as x86 does, on every CPU: NaN and floats beyond 32 or 64 bits become the lowest integer."""
    wide = np.dtype(np.int64 if target.itemsize == 8 or target is dtypes.uint32 else np.int32)
    limit = 2.0 ** (8 * wide.itemsize - 1)
    if target is dtypes.uint64:
        x = np.where(x >= limit, x - 2 * limit, x)
    return convert(np.where(np.abs(x) < limit, x, -limit), wide)


@elementwise(
    "Complex",
    "real: T, imag: T -> out: Tout",
    "T: float32|float64 = float32, Tout: complex = complex64",
    native=False,
    gradient=lambda ops, dy, x, y, z: (ops.Real(dy, Tout=x.dtype), ops.Imag(dy, Tout=x.dtype)),
)
def make_complex(real: Scalar, imag: Scalar, *, Tout: DType) -> Scalar:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.dtype)
    result.real, result.imag = real, imag
    return result


@elementwise(
    "Real",
    "input: T -> output: Tout",
    _COMPLEX_TO_REAL,
    native=False,
    gradient=lambda ops, dy, x, y: ops.Complex(dy, 0, Tout=x.dtype),
)
def real_part(x: Scalar) -> Scalar:
    return x.real


@elementwise(
    "Imag",
    "input: T -> output: Tout",
    _COMPLEX_TO_REAL,
    native=False,
    gradient=lambda ops, dy, x, y: ops.Complex(0, dy, Tout=x.dtype),
)
def imaginary_part(x: Scalar) -> Scalar:
    return x.imag


@elementwise(
    "Angle",
    "input: T -> output: Tout",
    _COMPLEX_TO_REAL,
    native=False,
    gradient=lambda ops, dy, x, y: ops.Complex(0, dy, Tout=x.dtype) / ops.Conj(x),
)
def angle(x: Scalar) -> Scalar:
    return np.angle(x)


@elementwise(
    "ComplexAbs",
    "x: T -> y: Tout",
    _COMPLEX_TO_REAL,
    native=False,
    gradient=lambda ops, dy, x, y: ops.Complex(ops.DivNoNan(dy, y), 0, Tout=x.dtype) * x,
)
def complex_abs(x: Scalar) -> Scalar:
    return np.abs(x)


@elementwise(
    "Conj", "input: T -> output: T", "T: complex = complex64", native=False, gradient=lambda ops, dy, x, y: ops.Conj(dy)
)
def conjugate(x: Scalar) -> Scalar:
    """Return the conjugate. Other expressions use it too, so a real number is its own."""
    return np.conj(x) if is_complex(x) else x
