"""NumPy's products, its linear algebra and its Fourier transforms."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.build import reductions
from jitflow.build.domains import linalg
from jitflow.build.ndarray.dispatch import ConversionError, implements
from jitflow.build.ndarray.promotion import as_array, as_float, promoted
from jitflow.build.ndarray.shapes import along, read_only
from jitflow.build.ndarray.sizes import axes_of, axis_of, packed, size_along, size_of
from jitflow.build.ndarray.values import Traced, apply, as_traced, cast, checked, op, traced


class Eigenpairs(NamedTuple):
    eigenvalues: Traced
    eigenvectors: Traced


def _factors(*values: Any) -> tuple[list[Traced], np.dtype[Any]]:
    """Return the operands in a dtype that the product ops take, and the dtype of the result."""
    operands = promoted(*map(as_array, values))
    dtype = operands[0].dtype
    is_taken = dtype.kind not in "biu" or dtype in (np.int32, np.int64)
    return (operands if is_taken else [cast(x, np.int64) for x in operands]), dtype


@implements(np.matmul)
def matmul(x1: Any, x2: Any) -> Traced:
    (a, b), dtype = _factors(x1, x2)
    if 0 in (a.ndim, b.ndim):
        raise ValueError("matmul: an operand does not have enough dimensions")
    if a.ndim == b.ndim == 1:
        total = op("Sum", a * b, [0])
        return cast(checked(total, size_along(a, 0) != size_along(b, 0), "the vectors differ in length"), dtype)
    if a.ndim == 2 and b.ndim == 1:  # as a row, the vector meets the matrix along its rows in memory
        return cast(op("Squeeze", op("MatMul", op("ExpandDims", b, 0), a, transpose_b=True), squeeze_dims=[0]), dtype)
    left, right = op("ExpandDims", a, 0) if a.ndim == 1 else a, op("ExpandDims", b, -1) if b.ndim == 1 else b
    product = op("MatMul" if left.ndim == right.ndim == 2 else "BatchMatMulV2", left, right)
    if 1 in (a.ndim, b.ndim):
        product = op("Squeeze", product, squeeze_dims=[-2 if a.ndim == 1 else -1])
    return cast(product, dtype)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    (left, right), dtype = _factors(a, b)
    pairs = [axes_of(left, axes[0]), axes_of(right, axes[1])] if np.ndim(axes) else operator.index(axes)
    return cast(traced(reductions.tensordot(left.tensor, right.tensor, pairs)), dtype)


@implements(np.dot)
def dot(a: Any, b: Any) -> Traced:
    left, right = as_array(a), as_array(b)
    if 0 in (left.ndim, right.ndim):
        return left * right
    return matmul(left, right) if right.ndim <= 2 else tensordot(left, right, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any) -> Traced:
    left, right = as_array(a), as_array(b)
    return dot(left, right) if right.ndim <= 1 or not left.ndim else tensordot(left, right, (-1, -1))


@implements(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Traced:
    factors, dtype = _factors(*operands)
    return cast(traced(reductions.einsum(subscripts, *[x.tensor for x in factors])), dtype)


implements(np.vdot)(lambda a, b: matmul(np.conj(np.ravel(as_array(a))), np.ravel(as_array(b))))
implements(np.outer)(lambda a, b: np.ravel(as_array(a))[:, None] * np.ravel(as_array(b)))


@implements(np.kron)
def kron(a: Any, b: Any) -> Traced:
    left, right = as_array(a), as_array(b)
    rank = max(left.ndim, right.ndim)
    left, right = (apply(np.array, x, ndmin=rank) for x in (left, right))
    blocks = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return op("Reshape", blocks, packed([size_along(left, axis) * size_along(right, axis) for axis in range(rank)]))


@implements(np.cross)
def cross(a: Any, b: Any) -> Traced:
    left, right = (checked(x, size_along(x, -1) != 3, "np.cross takes vectors of 3") for x in map(as_array, (a, b)))
    parts = [left[..., i] * right[..., j] - left[..., j] * right[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return as_traced(np.stack(parts, -1))


@implements(np.diagonal, folds=False)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    def read(base: Traced) -> Traced:
        return traced(linalg.diag_part(np.moveaxis(base, (axis1, axis2), (-2, -1)).tensor, k=operator.index(offset)))

    return read_only(as_array(a), read)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Traced:
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagonal(x, k) if x.ndim == 2 else traced(linalg.diag(x.tensor, k=operator.index(k)))


implements(np.trace)(lambda a, offset=0, axis1=0, axis2=1: np.sum(diagonal(a, offset, axis1, axis2), -1))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Traced:
    signal, kernel = promoted(as_array(a), as_array(v))
    length, width = size_of(signal), size_of(kernel)
    positions = apply(np.arange, length + width - 1)[:, None] + apply(np.arange, width)
    whole = matmul(np.pad(signal, width - 1)[positions], np.conj(kernel))
    shorter, longer = np.minimum(length, width), np.maximum(length, width)
    centre = np.where(length < width, shorter // 2, (shorter - 1) // 2)
    return whole[
        {"full": slice(None), "same": slice(centre, centre + longer), "valid": slice(shorter - 1, longer)}[mode]
    ]


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Traced:
    signal, kernel = as_array(a), np.conj(as_array(v)[::-1])
    if mode != "same":
        return correlate(signal, kernel, mode)
    sizes = size_of(signal), size_of(kernel)
    start = (np.minimum(*sizes) - 1) // 2
    return correlate(signal, kernel, "full")[start : start + np.maximum(*sizes)]


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Traced:
    values = as_float(x)
    sizes = np.abs(values)
    axes = None if ord is None else list(range(values.ndim)) if axis is None else axes_of(values, axis)
    if axes is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return np.sqrt(np.sum(np.square(sizes if values.dtype.kind == "c" else values), axis, keepdims=keepdims))
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = np.sum(sizes, axes[0 if ord in (1, -1) else 1], keepdims=True)
        return (np.max if ord > 0 else np.min)(sums, tuple(axes), keepdims=keepdims)
    if len(axes) == 2 and values.ndim == 2 and ord in (2, -2, "nuc") and not keepdims:
        reduce: Any = {2: np.max, -2: np.min, "nuc": np.sum}[ord]
        return reduce(svd(values, compute_uv=False))
    if len(axes) != 1:
        raise ConversionError(f"np.linalg.norm is not supported with ord={ord!r} over {len(axes)} axes")
    if ord in (math.inf, -math.inf):
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    if ord in (0, 1):
        return np.sum(sizes if ord else cast(sizes != 0, sizes.dtype), axis, keepdims=keepdims)
    return np.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Traced:
    matrix, right = promoted(as_float(a), as_float(b))
    return op("MatrixSolve", matrix, right) if right.ndim > 1 else op("MatrixSolve", matrix, right[:, None])[..., 0]


def _of_matrix(name: str, a: Any) -> Traced:
    return op(name, as_float(a))


implements(np.linalg.inv)(partial(_of_matrix, "MatrixInverse"))
implements(np.linalg.det)(partial(_of_matrix, "MatrixDeterminant"))
implements(np.linalg.pinv)(lambda a: traced(linalg.pinv(as_float(a).tensor)))
implements(np.linalg.slogdet)(lambda a: tuple(map(traced, linalg.slogdet(as_float(a).tensor))))
implements(np.linalg.qr)(lambda a: tuple(map(traced, linalg.qr(as_float(a).tensor))))


@implements(np.linalg.cholesky)
def cholesky(a: Any) -> Traced:
    factor = _of_matrix("Cholesky", a)
    return checked(factor, factor != factor, "the matrix is not positive definite")


@implements(np.linalg.eigh)
def eigh(a: Any) -> Eigenpairs:
    values, vectors = map(traced, linalg.eigh(as_float(a).tensor))
    return Eigenpairs(np.real(values), vectors)


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    found = linalg.svd(as_float(a).tensor, bool(full_matrices), bool(compute_uv))
    if not compute_uv:
        return traced(found)
    values, left, right = map(traced, found)
    return left, values, np.conj(np.matrix_transpose(right))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Traced:
    count, square = operator.index(n), as_array(a)
    square = as_traced(square if count >= 0 else np.linalg.inv(square))
    result = apply(np.eye, size_along(square, -1), dtype=square.dtype)
    for bit in reversed(f"{abs(count):b}"):
        result, square = result @ square if bit == "1" else result, square @ square
    return result


def _fourier(name: str, a: Any, n: Any = None, axis: int = -1) -> Traced:
    x = as_float(a)
    axis, full = axis_of(x, axis), np.result_type(x.dtype, np.complex64)
    x, half = np.moveaxis(x, axis, -1), np.finfo(full).dtype
    length = n if n is not None else 2 * (size_along(x, -1) - 1) if name == "IRFFT" else size_along(x, -1)
    sizes, complex_type = cast(packed([length]), np.int32), dtypes.as_dtype(full)
    if name == "RFFT":
        result = op(name, cast(x, half), sizes, Tcomplex=complex_type)
    elif name == "IRFFT":
        result = op(name, _cut_or_padded(cast(x, full), length // 2 + 1), sizes, Treal=dtypes.as_dtype(half))
    else:
        result = op(name, cast(x, full) if n is None else _cut_or_padded(cast(x, full), length))
    return np.moveaxis(result, -1, axis).snapshot()


def _cut_or_padded(x: Traced, length: Any) -> Traced:
    missing = np.maximum(length - size_along(x, -1), 0)
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])[along(x.ndim - 1, slice(length))]


for _function in (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft):
    implements(_function)(partial(_fourier, _function.__name__.upper()))


implements(np.linalg.eigvalsh)(lambda a: eigh(a).eigenvalues)
