"""Factorisations, inverses and linear systems, for batches of matrices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, all_shaped, exact, shaped, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, broadcast, shape_text, unify

_TYPES = "T: float|complex"
_WIDE_TYPES = "T: float32|float64|complex"
_UNARY = "input: T -> output: T"
_SYSTEM = "matrix: T, rhs: T -> output: T"


def _square_shape(x: Static) -> Shape:
    shape = with_least_rank(x, 2, "the matrix")
    if shape and None not in shape[-2:] and shape[-2] != shape[-1]:
        raise InvalidArgumentError(f"the matrices must be square, but have shape {shape_text(shape)}")
    return shape


def _matrices(x: Array, adjoint: bool = False) -> Array:
    _square_shape(shaped(x))
    return widened(x).conj().mT if adjoint else widened(x)


@op("Cholesky", _UNARY, _TYPES, shape=_square_shape)
def cholesky(x: Array) -> Array:
    """As in TensorFlow, a matrix that is not positive definite gives NaNs."""
    matrices = _matrices(x)
    try:
        return np.linalg.cholesky(matrices) if x.size else x
    except np.linalg.LinAlgError:
        return np.full_like(x, np.nan) if x.ndim == 2 else np.stack(list(map(cholesky, matrices)))


def _if_invertible(function: Callable[..., Array], *arrays: Array) -> Array:
    """The result is shaped like the last array. NumPy would visit each of an empty batch's matrices."""
    try:
        return function(*arrays) if arrays[-1].size else arrays[-1]
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is not invertible") from None


@op("MatrixInverse", _UNARY, _TYPES, shape=_square_shape)
def matrix_inverse(x: Array, *, adjoint: bool = False) -> Array:
    return _if_invertible(np.linalg.inv, _matrices(x, adjoint))


def _solution_shape(matrix: Static, rhs: Static, join_batches: Callable[[Shape, Shape], Shape] = unify) -> Shape:
    a, b = _square_shape(matrix), with_least_rank(rhs, 2, "rhs")
    if a is None or b is None:
        return None
    return (*exact(join_batches(a[:-2], b[:-2])), *exact(unify((a[-1], None), b[-2:])))


@op("MatrixSolve", _SYSTEM, _TYPES, shape=_solution_shape)
def matrix_solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    _solution_shape(shaped(matrix), shaped(rhs))
    matrices = _matrices(matrix, adjoint)
    return _if_invertible(np.linalg.solve, matrices, rhs.astype(matrices.dtype))


def _broadcast_solution_shape(matrix: Static, rhs: Static) -> Shape:
    return _solution_shape(matrix, rhs, broadcast)


@op("MatrixTriangularSolve", _SYSTEM, _TYPES, shape=_broadcast_solution_shape)
def matrix_triangular_solve(matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    """By substitution, since NumPy has no triangular solver, and a general one would refuse a zero on the diagonal."""
    shape = exact(_broadcast_solution_shape(shaped(matrix), shaped(rhs)))
    matrices = _matrices(matrix, adjoint)
    solution = np.broadcast_to(rhs, shape).astype(matrices.dtype)
    a, x = (matrices, solution) if lower != adjoint else (matrices[..., ::-1, ::-1], solution[..., ::-1, :])
    for row in range(shape[-2] if x.size else 0):
        known = (a[..., row, None, :row] @ x[..., :row, :])[..., 0, :]
        x[..., row, :] = (x[..., row, :] - known) / a[..., row, row, None]
    return solution


def _batch_shape(x: Static) -> Shape:
    shape = _square_shape(x)
    return shape and shape[:-2]


@op("MatrixDeterminant", _UNARY, _TYPES, shape=_batch_shape)
def matrix_determinant(x: Array) -> Array:
    matrices = _matrices(x)
    return np.linalg.det(matrices) if x.size else np.ones(x.shape[:-2], x.dtype)


@op(
    "LogMatrixDeterminant", "input: T -> sign: T, log_abs_determinant: T", _TYPES, shape=lambda x: [_batch_shape(x)] * 2
)
def log_matrix_determinant(x: Array) -> tuple[Array, Array]:
    return np.linalg.slogdet(_matrices(x))


def _factor_sizes(x: Static, full: bool) -> tuple[Shape, Size, Size, Size]:
    """The batch's shape, the lesser side of each matrix, and the columns of its left and right orthogonal factors."""
    shape = with_least_rank(x, 2, "the matrix")
    if shape is None:
        return None, None, None, None
    rows, columns = shape[-2:]
    least = None if rows is None or columns is None else min(rows, columns)
    return shape, least, *((rows, columns) if full else (least, least))


def _qr_shapes(x: Static, *, full_matrices: bool) -> tuple[Shape, Shape]:
    shape, _, inner, _ = _factor_sizes(x, full_matrices)
    return shape and (*shape[:-1], inner), shape and (*shape[:-2], inner, shape[-1])


@op("Qr", "input: T -> q: T, r: T", _WIDE_TYPES, shape=_qr_shapes)
def qr(x: Array, *, full_matrices: bool = False) -> tuple[Array, Array]:
    _qr_shapes(shaped(x), full_matrices=full_matrices)
    return np.linalg.qr(x, "complete" if full_matrices else "reduced")


def _svd_shapes(x: Static, *, compute_uv: bool, full_matrices: bool) -> tuple[Shape, Shape, Shape]:
    shape, least, left, right = _factor_sizes(x, full_matrices)
    if shape is None or not compute_uv:
        return shape and (*shape[:-2], least), None, None
    return (*shape[:-2], least), (*shape[:-1], left), (*shape[:-2], shape[-1], right)


@op("Svd", "input: T -> s: T, u: T, v: T", _WIDE_TYPES, shape=_svd_shapes)
def svd(x: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    """The sign of each pair of vectors is arbitrary, and may differ from TensorFlow's."""
    _svd_shapes(shaped(x), compute_uv=compute_uv, full_matrices=full_matrices)
    if not compute_uv:
        return np.linalg.svd(x, compute_uv=False), np.zeros(()), np.zeros(())
    left, values, right = np.linalg.svd(x, full_matrices)
    return values, left, right.conj().mT


def _eigen_shapes(x: Static, *, compute_v: bool) -> tuple[Shape, Shape]:
    shape = _square_shape(x)
    return shape and shape[:-1], shape if compute_v else None


@op("SelfAdjointEigV2", "input: T -> e: T, v: T", _WIDE_TYPES, shape=_eigen_shapes)
def self_adjoint_eig(x: Array, *, compute_v: bool = True) -> tuple[Array, Array]:
    """The sign of each vector is arbitrary, and may differ from TensorFlow's."""
    return np.linalg.eigh(_matrices(x)) if compute_v else (np.linalg.eigvalsh(_matrices(x)), np.zeros(()))


def _cross_shape(a: Static, b: Static) -> Shape:
    shape = unify(with_least_rank(a, 1, "a"), b.shape)
    return shape and unify(shape, (*shape[:-1], 3))


@op("Cross", "a: T, b: T -> product: T", "T: real", shape=_cross_shape)
def cross(a: Array, b: Array) -> Array:
    _cross_shape(shaped(a), shaped(b))
    return np.cross(a, b)


def _lu_shapes(x: Static) -> tuple[Shape, Shape]:
    shape = _square_shape(x)
    return shape, shape and shape[:-1]


@op("Lu", "input: T -> lu: T, p: output_idx_type", f"{_WIDE_TYPES}, output_idx_type: index = int32", shape=_lu_shapes)
def lu(x: Array) -> tuple[Array, Array]:
    """By elimination with row pivoting, since NumPy does not offer LAPACK's factors."""
    factors = _matrices(x).copy()
    orders = np.broadcast_to(np.arange(x.shape[-1]), x.shape[:-1]).copy()
    for place in np.ndindex(x.shape[:-2]):
        a, order = factors[place], orders[place]
        for k in range(len(a)):
            pivot = k + int(np.abs(a[k:, k]).argmax())
            if a[pivot, k] == 0:
                raise InvalidArgumentError("the matrix is not invertible")
            a[[k, pivot]], order[[k, pivot]] = a[[pivot, k]], order[[pivot, k]]
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return factors, orders


def _fitted_shape(matrix: Static, rhs: Static, regulariser: Static) -> Shape:
    with_rank(regulariser, 0, "l2_regularizer")
    a, b = with_least_rank(matrix, 2, "matrix"), with_least_rank(rhs, 2, "rhs")
    return a and b and (*exact(unify(a[:-1], b[:-1]))[:-1], a[-1], b[-1])


@op("MatrixSolveLs", "matrix: T, rhs: T, l2_regularizer: float64 -> output: T", _WIDE_TYPES, shape=_fitted_shape)
def least_squares(matrix: Array, rhs: Array, regulariser: Array, *, fast: bool = True) -> Array:
    """As in TensorFlow, only the fast way regularises, and only the other takes a matrix that lacks full rank."""
    _fitted_shape(*all_shaped([matrix, rhs, regulariser]))
    if regulariser < 0:
        raise InvalidArgumentError(f"l2_regularizer must not be negative, but is {regulariser}")
    if not fast:
        return np.linalg.pinv(matrix, max(matrix.shape[-2:]) * np.finfo(matrix.dtype).eps) @ rhs
    adjoint, (rows, columns) = matrix.conj().mT, matrix.shape[-2:]
    ridge = regulariser * np.eye(min(rows, columns))
    if rows < columns:
        return adjoint @ _if_invertible(np.linalg.solve, matrix @ adjoint + ridge, rhs)
    return _if_invertible(np.linalg.solve, adjoint @ matrix + ridge, adjoint @ rhs)
