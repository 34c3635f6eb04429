"""Matrix products and contractions."""

from __future__ import annotations

from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import expand_dims, move_axis, squeeze, with_rank
from jitflow.ops.onnx.values import Value, cast, constant, op


@mapping("MatMul")
def matmul(a: Value, b: Value, *, transA: int = 0, transB: int = 0) -> Value:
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
