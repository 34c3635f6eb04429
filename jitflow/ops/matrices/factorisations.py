"""Factorisations, inverses and linear systems, for batches of matrices."""

from __future__ import annotations

import math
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
_MOST_ROWS_ELIMINATED = 32  # beyond this, LAPACK is much faster
_SUSPECT_CONDITION = 1e12


def _square_shape(x: Static) -> Shape:
    shape = with_least_rank(x, 2, "the matrix")
    if shape and None not in shape[-2:] and shape[-2] != shape[-1]:
        raise InvalidArgumentError(f"the matrices must be square, but have shape {shape_text(shape)}")
    return shape


def _matrices(x: Array, adjoint: bool = False) -> Array:
    _square_shape(shaped(x))
    return widened(x).conj().mT if adjoint else widened(x)


@op("Cholesky", _UNARY, _TYPES, shape=_square_shape, compute_bound=True)
def cholesky(x: Array) -> Array:
    """Return the Cholesky factor. As in TensorFlow, a matrix that is not positive definite gives a triangle of NaNs."""
    matrices = _matrices(x)
    try:
        return np.linalg.cholesky(matrices) if x.size else x
    except np.linalg.LinAlgError:
        return np.tril(np.full_like(x, np.nan)) if x.ndim == 2 else np.stack(list(map(cholesky, matrices)))


def _eliminated(matrices: Array) -> tuple[Array, Array, Array]:
    """Return the LU factors with row pivoting, the rows' order and its sign.

    Unlike LAPACK, this carries NaN along, and leaves an exact zero where two rows are equal.
    """
    batch, size = matrices.shape[:-2], matrices.shape[-1]
    a = matrices.reshape(math.prod(batch), size, size).copy()
    each, orders, signs = np.arange(len(a)), np.tile(np.arange(size), (len(a), 1)), np.ones(len(a))
    for k in range(size):
        sizes = np.abs(a[:, k:, k])
        rows = k + np.where(np.isnan(sizes[:, 0]), 0, np.fmax(sizes, -1).argmax(1))
        for table in (a, orders):
            table[each, k], table[each, rows] = table[each, rows], table[each, k]
        signs[rows != k] *= -1
        pivots = a[:, k, k, None]
        a[:, k + 1 :, k] /= np.where(pivots == 0, 1, pivots)
        a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, None, k, k + 1 :]
    return a.reshape(matrices.shape), orders.reshape(*batch, size), signs.reshape(batch)


def _pivots_and_sign(matrices: Array) -> tuple[Array, Array]:
    factors, _, sign = _eliminated(matrices.astype(np.promote_types(matrices.dtype, np.float64)))
    return factors.diagonal(0, -2, -1), sign


def _check_pivots(pivots: Array) -> None:
    if not ((pivots != 0).all() and (np.abs(pivots[..., :1]) > 0).all()):  # as in TensorFlow, only a first NaN counts
        raise InvalidArgumentError("the matrix is not invertible")


def _solved(matrices: Array, rhs: Array) -> Array:
    if not rhs.size:  # NumPy would visit each of an empty batch's matrices
        return rhs
    try:
        solution = np.linalg.solve(matrices, rhs)
    except np.linalg.LinAlgError:
        if np.isfinite(matrices).all():
            raise InvalidArgumentError("the matrix is not invertible") from None
        solution = np.full_like(rhs, np.nan)
    if not float(np.abs(solution).max()) * float(np.abs(matrices).max()) < _SUSPECT_CONDITION * np.abs(rhs).max():
        _check_pivots(_pivots_and_sign(matrices)[0])
    return solution


@op("MatrixInverse", _UNARY, _TYPES, shape=_square_shape, compute_bound=True)
def matrix_inverse(x: Array, *, adjoint: bool = False) -> Array:
    matrices = _matrices(x, adjoint)
    return _solved(matrices, np.broadcast_to(np.eye(x.shape[-1], dtype=matrices.dtype), x.shape)) if x.size else x


def _solution_shape(matrix: Static, rhs: Static, join_batches: Callable[[Shape, Shape], Shape] = unify) -> Shape:
    a, b = _square_shape(matrix), with_least_rank(rhs, 2, "rhs")
    if a is None or b is None:
        return None
    return (*exact(join_batches(a[:-2], b[:-2])), *exact(unify((a[-1], None), b[-2:])))


@op("MatrixSolve", _SYSTEM, _TYPES, check=_solution_shape, compute_bound=True)
def matrix_solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    matrices = _matrices(matrix, adjoint)
    return _solved(matrices, rhs.astype(matrices.dtype))


def _broadcast_solution_shape(matrix: Static, rhs: Static) -> Shape:
    return _solution_shape(matrix, rhs, broadcast)


@op("MatrixTriangularSolve", _SYSTEM, _TYPES, shape=_broadcast_solution_shape, compute_bound=True)
def matrix_triangular_solve(matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    """Solve a triangular system by substitution.

    NumPy has no triangular solver, and a general one would refuse a zero on the diagonal.
    """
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


def _suits_lapack(matrices: Array) -> bool:
    return matrices.shape[-1] > _MOST_ROWS_ELIMINATED and bool(np.isfinite(matrices).all())


@op("MatrixDeterminant", _UNARY, _TYPES, shape=_batch_shape, compute_bound=True)
def matrix_determinant(x: Array) -> Array:
    matrices = _matrices(x)
    if not x.size:
        return np.ones(x.shape[:-2], x.dtype)
    if _suits_lapack(matrices):
        return np.linalg.det(matrices)
    pivots, sign = _pivots_and_sign(matrices)
    return pivots.prod(-1) * sign


@op(
    "LogMatrixDeterminant",
    "input: T -> sign: T, log_abs_determinant: T",
    _TYPES,
    shape=lambda x: [_batch_shape(x)] * 2,
    compute_bound=True,
)
def log_matrix_determinant(x: Array) -> tuple[Array, Array]:
    matrices = _matrices(x)
    if not x.size:
        return np.ones(x.shape[:-2]), np.zeros(x.shape[:-2])
    if _suits_lapack(matrices):
        return np.linalg.slogdet(matrices)
    pivots, sign = _pivots_and_sign(matrices)
    return np.sign(pivots).prod(-1) * sign, np.log(np.abs(pivots)).sum(-1)


def _factor_sizes(x: Static, full: bool) -> tuple[Shape, Size, Size, Size]:
    """Return the batch's shape, each matrix's lesser side, and the columns of its left and right orthogonal factors."""
    shape = with_least_rank(x, 2, "the matrix")
    if shape is None:
        return None, None, None, None
    rows, columns = shape[-2:]
    least = None if rows is None or columns is None else min(rows, columns)
    return shape, least, *((rows, columns) if full else (least, least))


def _identities(shape: Shape) -> Array:
    """Return the orthogonal factors of empty matrices, or a scalar if there is no shape."""
    result = np.zeros(exact(shape or ()))
    return result + np.eye(result.shape[-2], result.shape[-1]) if result.size and result.ndim else result


def _qr_shapes(x: Static, *, full_matrices: bool) -> tuple[Shape, Shape]:
    shape, _, inner, _ = _factor_sizes(x, full_matrices)
    return shape and (*shape[:-1], inner), shape and (*shape[:-2], inner, shape[-1])


@op("Qr", "input: T -> q: T, r: T", _TYPES, shape=_qr_shapes, compute_bound=True)
def qr(x: Array, *, full_matrices: bool = False) -> tuple[Array, Array]:
    q, r = _qr_shapes(shaped(x), full_matrices=full_matrices)
    if not x.size:
        return _identities(q), np.zeros(exact(r))
    return np.linalg.qr(widened(x), "complete" if full_matrices else "reduced")


def _svd_shapes(x: Static, *, compute_uv: bool, full_matrices: bool) -> tuple[Shape, Shape, Shape]:
    shape, least, left, right = _factor_sizes(x, full_matrices)
    if shape is None or not compute_uv:
        return shape and (*shape[:-2], least), None, None
    return (*shape[:-2], least), (*shape[:-1], left), (*shape[:-2], shape[-1], right)


@op("Svd", "input: T -> s: T, u: T, v: T", _WIDE_TYPES, shape=_svd_shapes, compute_bound=True)
def svd(x: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    """Return the singular value decomposition.

    The sign of each pair of vectors is arbitrary, and may differ from TensorFlow's.
    """
    s, u, v = _svd_shapes(shaped(x), compute_uv=compute_uv, full_matrices=full_matrices)
    if not x.size:
        return np.zeros(exact(s)), _identities(u), _identities(v)
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    x, mask = np.where(is_finite, x, 0), np.where(is_finite, 1, np.nan)  # LAPACK may never return on an infinity
    if not compute_uv:
        return np.linalg.svd(x, compute_uv=False) * mask[..., 0], np.zeros(()), np.zeros(())
    left, values, right = np.linalg.svd(x, full_matrices)
    return values * mask[..., 0], left * mask, right.conj().mT * mask


def _eigen_shapes(x: Static, *, compute_v: bool) -> tuple[Shape, Shape]:
    shape = _square_shape(x)
    return shape and shape[:-1], shape if compute_v else None


@op("SelfAdjointEigV2", "input: T -> e: T, v: T", _WIDE_TYPES, shape=_eigen_shapes, compute_bound=True)
def self_adjoint_eig(x: Array, *, compute_v: bool = True) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors.

    The sign of each vector is arbitrary, and may differ from TensorFlow's.
    """
    matrices = _matrices(x)
    if not x.size:
        return np.zeros(x.shape[:-1]), x if compute_v else np.zeros(())
    if x.shape[-1] > 1 and not np.isfinite(np.tril(matrices)).all():
        raise InvalidArgumentError("the matrix has an element that is not finite, so its eigenvalues cannot be found")
    return np.linalg.eigh(matrices) if compute_v else (np.linalg.eigvalsh(matrices), np.zeros(()))


def _cross_shape(a: Static, b: Static) -> Shape:
    shape = unify(with_least_rank(a, 1, "a"), b.shape)
    return shape and unify(shape, (*shape[:-1], 3))


@op("Cross", "a: T, b: T -> product: T", "T: real", check=_cross_shape)
def cross(a: Array, b: Array) -> Array:
    return np.cross(a, b)


def _lu_shapes(x: Static) -> tuple[Shape, Shape]:
    shape = _square_shape(x)
    return shape, shape and shape[:-1]


@op(
    "Lu",
    "input: T -> lu: T, p: output_idx_type",
    f"{_WIDE_TYPES}, output_idx_type: index = int32",
    shape=_lu_shapes,
    compute_bound=True,
)
def lu(x: Array) -> tuple[Array, Array]:
    matrices = _matrices(x)
    if not x.size:
        return x, np.zeros(x.shape[:-1])
    factors, orders, _ = _eliminated(matrices)
    _check_pivots(factors.diagonal(0, -2, -1))
    return factors, orders


def _fitted_shape(matrix: Static, rhs: Static, regulariser: Static) -> Shape:
    with_rank(regulariser, 0, "l2_regularizer")
    a, b = with_least_rank(matrix, 2, "matrix"), with_least_rank(rhs, 2, "rhs")
    return a and b and (*exact(unify(a[:-1], b[:-1]))[:-1], a[-1], b[-1])


@op(
    "MatrixSolveLs",
    "matrix: T, rhs: T, l2_regularizer: float64 -> output: T",
    _WIDE_TYPES,
    shape=_fitted_shape,
    compute_bound=True,
)
def least_squares(matrix: Array, rhs: Array, regulariser: Array, *, fast: bool = True) -> Array:
    """Solve a least-squares problem.

    As in TensorFlow, only the fast way regularises, and only the other takes a matrix that lacks full rank.
    """
    shape = exact(_fitted_shape(*all_shaped([matrix, rhs, regulariser])))
    if not regulariser >= 0:
        raise InvalidArgumentError(f"l2_regularizer must not be negative, but is {regulariser}")
    if not matrix.size or not rhs.size:
        return np.zeros(shape)
    if not fast:
        is_finite = np.isfinite(matrix).all((-2, -1), keepdims=True)
        inverse = np.linalg.pinv(np.where(is_finite, matrix, 0), max(matrix.shape[-2:]) * np.finfo(matrix.dtype).eps)
        return np.where(is_finite, inverse @ rhs, np.nan)
    adjoint, (rows, columns) = matrix.conj().mT, matrix.shape[-2:]
    ridge = regulariser * np.eye(min(rows, columns))
    if rows < columns:
        return adjoint @ _solved(matrix @ adjoint + ridge, rhs)
    return _solved(adjoint @ matrix + ridge, adjoint @ rhs)
