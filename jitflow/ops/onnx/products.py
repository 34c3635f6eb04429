"""Matrix products and contractions."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.ops.matrices.byte_products import BYTE_MATMUL, GROUP, PANEL_COLUMNS, packed
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import expand_dims, move_axis, pad, reduced, squeeze, with_rank, with_shape
from jitflow.ops.onnx.values import Quantised, Value, cast, constant, op


def byte_product(a: Value, b: Array, a_zero: Value | None, b_zero: Value | None) -> Value:
    """Return `(a - a_zero) @ (b - b_zero)` as int32. The zero points are allowed for after the product of the bytes."""
    a_shift, b_shift = 128 * (a.dtype is dtypes.int8), 128 * (b.dtype == np.uint8)
    (depth, columns), signed = b.shape, (b.astype(np.int16) - b_shift).astype(np.int8)
    steps = cast(cast(a, dtypes.int32) + a_shift, dtypes.uint8) if a_shift else a
    a_offset, b_offset = (cast(0 if zero is None else zero, dtypes.int32) for zero in (a_zero, b_zero))
    a_offset, b_offset = a_offset + a_shift, b_offset - b_shift
    whole = with_shape(steps, [None] * (a.rank - 1) + [depth])
    padded = pad(whole, [(0, 0)] * (a.rank - 1) + [(0, -depth % GROUP)]) if depth % GROUP else whole
    total = op(BYTE_MATMUL, padded, constant(packed(signed)))
    total = total[(*[slice(None)] * (a.rank - 1), slice(columns))] if columns % PANEL_COLUMNS else total
    total = total - a_offset * constant(signed.sum(0, np.int32))
    if b_offset.known is not None and not b_offset.known.any():
        return total
    return total - b_offset * (reduced("Sum", cast(steps, dtypes.int32), [a.rank - 1]) - a_offset * depth)


def known_bytes(x: Value, rank: int) -> Array | None:
    """Return the value of weights that `byte_product` can pack."""
    is_bytes = x.dtype in (dtypes.int8, dtypes.uint8)
    return x.known if is_bytes and x.known is not None and x.known.ndim == rank and x.known.size else None


def _dequantised_product(a: Quantised, b: Quantised, transB: int) -> Value | None:
    """Return the product of two dequantised tensors, computed from their bytes, if their scales allow that."""
    matrix = known_bytes(b.steps, 2)
    if a.axis is not None or matrix is None or b.axis not in (None, int(not transB)) or not a.steps.rank:
        return None
    total = byte_product(a.steps, matrix.T if transB else matrix, a.zero, b.zero)
    return cast(total, dtypes.float32) * (a.scale * b.scale)


@mapping("MatMul")
def matmul(a: Value, b: Value, *, transA: int = 0, transB: int = 0) -> Value:
    if a.quantised and b.quantised and not transA:  # noqa: SIM102
        if (y := _dequantised_product(a.quantised, b.quantised, transB)) is not None:
            return y
    if a.rank == 1:
        return squeeze(matmul(expand_dims(a, 0), b, transB=transB), -1 if b.rank == 1 else -2)
    if b.rank == 1:
        return squeeze(matmul(a, expand_dims(b, 1), transA=transA), -1)
    if a.rank == b.rank == 2:
        return op("MatMul", a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    return op("BatchMatMulV2", a, b, adj_x=bool(transA), adj_y=bool(transB))


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if x.dtype.is_floating else cast(cast(x, constant(factor).dtype) * factor, x.dtype)


@mapping("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    opset: int,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = _scaled(matmul(a if opset >= 29 else with_rank(a, 2), with_rank(b, 2), transA=transA, transB=transB), alpha)
    return y if c is None or beta == 0 else y + _scaled(c, beta)


@mapping("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = (move_axis(x, 0, -2) if moves else x for x, moves in ((a, transBatchA), (b, transBatchB)))
    return _scaled(matmul(a, b, transA=transA, transB=transB), alpha)


@mapping("Einsum")
def einsum(*inputs: Value, equation: str) -> Value:
    """Contract the operands two at a time, from the left."""
    left, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        result = "".join(sorted(label for label in set(left) - {","} if label == "." or left.count(label) == 1))
    (labels, y), *rest = zip(left.split(","), inputs, strict=True)
    if not rest:
        return op("Einsum", y, equation=f"{labels}->{result}".replace(".", "..."))
    while rest:
        (more, x), *rest = rest
        needed = result + "".join(each for each, _ in rest)
        kept = "".join(label for label in dict.fromkeys(labels + more) if label in needed) if rest else result
        labels, y = kept, op("Einsum", y, x, equation=f"{labels},{more}->{kept}".replace(".", "..."))
    return y


@mapping("Det")
def determinant(x: Value) -> Value:
    return op("MatrixDeterminant", x)
