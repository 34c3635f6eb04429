"""Matrices: products, diagonals and norms. The last two axes hold the matrix, and the others are a batch."""

from __future__ import annotations

from jitflow.build.arrays import squeeze, transpose
from jitflow.build.core import TensorLike, apply_op, call, composite, convert_alike, convert_to_tensor, need_rank
from jitflow.build.families import unary
from jitflow.build.maths import matmul
from jitflow.build.reductions import einsum, global_norm, l2_normalize, norm, reduce_sum, tensordot
from jitflow.build.sources import eye
from jitflow.build.tensor import Tensor

__all__ = [
    "adjoint", "band_part", "cholesky", "det", "diag", "diag_part", "einsum", "eye", "global_norm", "inv",
    "l2_normalize", "matmul", "matrix_transpose", "matvec", "norm", "set_diag", "slogdet", "solve", "tensordot",
    "trace", "triangular_solve",
]  # fmt: skip

cholesky, det = unary("Cholesky"), unary("MatrixDeterminant")


@composite
def matvec(
    a: TensorLike, b: TensorLike, transpose_a: bool = False, adjoint_a: bool = False, name: str | None = None
) -> Tensor:
    """A matrix times a vector."""
    a, b = convert_alike(a, b)
    return squeeze(matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a), -1, name)


@composite
def matrix_transpose(a: TensorLike, name: str | None = None, conjugate: bool = False) -> Tensor:
    """`a` with its last two axes swapped."""
    a = convert_to_tensor(a)
    order = list(range(need_rank(a, "matrix_transpose")))
    return transpose(a, [*order[:-2], len(order) - 1, len(order) - 2], conjugate, name)


def adjoint(matrix: TensorLike, name: str | None = None) -> Tensor:
    """The conjugate transpose."""
    return matrix_transpose(matrix, name, conjugate=True)


def diag(
    diagonal: TensorLike,
    name: str | None = None,
    k: TensorLike = 0,
    num_rows: TensorLike = -1,
    num_cols: TensorLike = -1,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """A matrix with the given diagonal, `k` places above the main one."""
    return call("MatrixDiagV3", diagonal, k, num_rows, num_cols, padding_value, align=align, name=name)


def diag_part(
    input: TensorLike,
    name: str | None = None,
    k: TensorLike = 0,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """The diagonal that is `k` places above the main one."""
    return call("MatrixDiagPartV3", input, k, padding_value, align=align, name=name)


def set_diag(
    input: TensorLike, diagonal: TensorLike, name: str | None = None, k: TensorLike = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """`input` with a diagonal replaced."""
    return call("MatrixSetDiagV3", input, diagonal, k, align=align, name=name)


def band_part(input: TensorLike, num_lower: TensorLike, num_upper: TensorLike, name: str | None = None) -> Tensor:
    """`input` with zeros beyond so many diagonals below and above the main one; -1 keeps them all."""
    return call("MatrixBandPart", input, num_lower, num_upper, name=name)


@composite
def trace(x: TensorLike, name: str | None = None) -> Tensor:
    """The sum of the main diagonal."""
    return reduce_sum(diag_part(x), -1, name=name)


def inv(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse."""
    return call("MatrixInverse", input, adjoint=adjoint, name=name)


def solve(matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The `x` for which `matrix @ x` is `rhs`."""
    return call("MatrixSolve", matrix, rhs, adjoint=adjoint, name=name)


def triangular_solve(
    matrix: TensorLike, rhs: TensorLike, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """As `solve`, reading only one triangle of `matrix`."""
    return call("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint, name=name)


def slogdet(input: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its size."""
    sign, logarithm = apply_op("LogMatrixDeterminant", [input], name=name).outputs
    return sign, logarithm
