"""Matrices: products, diagonals and norms. The last two axes hold the matrix, and the others are a batch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jitflow.build.arrays import shape, squeeze, transpose
from jitflow.build.core import TensorLike, apply_op, call, composite, convert_alike, convert_to_tensor, need_rank
from jitflow.build.gathering import where
from jitflow.build.maths import cast, matmul, real, realdiv
from jitflow.build.reductions import norm, reduce_max, reduce_sum
from jitflow.build.sources import scalar_of
from jitflow.build.tensor import Tensor
from jitflow.build.transcendental import log


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


@composite
def matvec(
    a: TensorLike, b: TensorLike, transpose_a: bool = False, adjoint_a: bool = False, *, name: str | None = None
) -> Tensor:
    """Return a matrix times a vector."""
    a, b = convert_alike(a, b)
    return squeeze(matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a), -1, name)


@composite
def matrix_transpose(a: TensorLike, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Return `a` with its last two axes swapped."""
    a = convert_to_tensor(a)
    order = list(range(need_rank(a, "matrix_transpose")))
    return transpose(a, [*order[:-2], len(order) - 1, len(order) - 2], conjugate, name)


def adjoint(matrix: TensorLike, name: str | None = None) -> Tensor:
    """Return the conjugate transpose."""
    return matrix_transpose(matrix, name, conjugate=True)


@composite
def diag(
    diagonal: TensorLike,
    name: str | None = None,
    k: TensorLike = 0,
    num_rows: TensorLike = -1,
    num_cols: TensorLike = -1,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Return a matrix with the given diagonal, `k` places above the main one."""
    x = convert_to_tensor(diagonal)
    return call("MatrixDiagV3", x, k, num_rows, num_cols, _padding(padding_value, x), align=align, name=name)


@composite
def diag_part(
    input: TensorLike,
    name: str | None = None,
    k: TensorLike = 0,
    padding_value: TensorLike = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Return the diagonal that is `k` places above the main one."""
    x = convert_to_tensor(input)
    return call("MatrixDiagPartV3", x, k, _padding(padding_value, x), align=align, name=name)


def _padding(value: TensorLike, x: Tensor) -> TensorLike:
    """Return the value to pad with. The default of 0 also stands for False and for an empty string."""
    return scalar_of(value, x.dtype) if type(value) is int else value


def set_diag(
    input: TensorLike, diagonal: TensorLike, name: str | None = None, k: TensorLike = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Return `input` with a diagonal replaced."""
    return call("MatrixSetDiagV3", input, diagonal, k, align=align, name=name)


def tensor_diag(diagonal: TensorLike, name: str | None = None) -> Tensor:
    """Return a tensor of twice the rank, with `diagonal` where its two halves of indices agree."""
    return call("Diag", diagonal, name=name)


def tensor_diag_part(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the reverse of `tensor_diag`."""
    return call("DiagPart", input, name=name)


def band_part(input: TensorLike, num_lower: TensorLike, num_upper: TensorLike, name: str | None = None) -> Tensor:
    """Return `input` with zeros beyond so many diagonals below and above the main one; -1 keeps them all."""
    return call("MatrixBandPart", input, num_lower, num_upper, name=name)


@composite
def trace(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the sum of the main diagonal."""
    return reduce_sum(diag_part(x), -1, name=name)


def inv(input: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the inverse."""
    return call("MatrixInverse", input, adjoint=adjoint, name=name)


def solve(matrix: TensorLike, rhs: TensorLike, adjoint: bool = False, name: str | None = None) -> Tensor:
    """Return the `x` for which `matrix @ x` is `rhs`."""
    return call("MatrixSolve", matrix, rhs, adjoint=adjoint, name=name)


def triangular_solve(
    matrix: TensorLike, rhs: TensorLike, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Work like `solve`, reading only one triangle of `matrix`."""
    return call("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint, name=name)


def cholesky(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the lower triangular `l` for which `l @ adjoint(l)` is `input`, which is positive definite."""
    return call("Cholesky", input, name=name)


@composite
def cholesky_solve(chol: TensorLike, rhs: TensorLike, name: str | None = None) -> Tensor:
    """Work like `solve`, given the matrix's `cholesky` factor."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


def det(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the determinant."""
    return call("MatrixDeterminant", input, name=name)


@composite
def logdet(matrix: TensorLike, name: str | None = None) -> Tensor:
    """Return the logarithm of the determinant of a positive definite matrix."""
    factor = cholesky(matrix)
    return cast(2 * reduce_sum(log(real(diag_part(factor))), -1), factor.dtype, name)


def slogdet(input: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the determinant's sign, and the logarithm of its size."""
    sign, logarithm = apply_op("LogMatrixDeterminant", [input], name=name).outputs
    return sign, logarithm


def qr(input: TensorLike, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Return the orthonormal `q` and the upper triangular `r` whose product is `input`."""
    return Qr(*apply_op("Qr", [input], {"full_matrices": full_matrices}, name).outputs)


@composite
def svd(tensor: TensorLike, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """Return `(s, u, v)`, where `u @ diag(s) @ adjoint(v)` is `tensor` and `s` falls; without `compute_uv`, `s`."""
    s, u, v = apply_op("Svd", [tensor], {"full_matrices": full_matrices, "compute_uv": compute_uv}, name).outputs
    return (real(s), u, v) if compute_uv else real(s)


@composite
def pinv(a: TensorLike, rcond: TensorLike = None, *, name: str | None = None) -> Tensor:
    """Return the pseudo-inverse. Singular values of up to `rcond` times the largest count as zero."""
    a = convert_to_tensor(a)
    s, u, v = svd(a)
    if rcond is None:
        rcond = cast(reduce_max(shape(a)[-2:]), s.dtype) * 10 * float(np.spacing(np.ones((), s.dtype)))
    kept = where(s > convert_to_tensor(rcond, s.dtype)[..., None] * reduce_max(s, -1, True), s, np.inf)
    return matmul(v * cast(1 / kept, a.dtype)[..., None, :], u, adjoint_b=True, name=name)


def eigh(tensor: TensorLike, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues of a self-adjoint matrix, rising, and its eigenvectors as columns."""
    values, vectors = apply_op("SelfAdjointEigV2", [tensor], name=name).outputs
    return values, vectors


def eigvalsh(tensor: TensorLike, name: str | None = None) -> Tensor:
    """Return the eigenvalues that `eigh` gives."""
    return call("SelfAdjointEigV2", tensor, compute_v=False, name=name)


def cross(a: TensorLike, b: TensorLike, name: str | None = None) -> Tensor:
    """Return the cross product of vectors of 3 elements."""
    return call("Cross", a, b, name=name)


@composite
def normalize(
    tensor: TensorLike, ord: str | float = "euclidean", axis: TensorLike = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Return `tensor` divided by its `norm`, and that norm."""
    length = norm(tensor, ord, axis, keepdims=True)
    return realdiv(tensor, length, name), length
