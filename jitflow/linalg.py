"""Matrices: products, solvers and factors. The last two axes hold the matrix, and the others are a batch."""

# ruff: noqa: I001
from jitflow.build.domains.linalg import (
    adjoint, band_part, cholesky, cholesky_solve, cross, det, diag, diag_part, eigh, eigvalsh, inv, logdet,
    matrix_transpose, matvec, normalize, pinv, qr, set_diag, slogdet, solve, svd, tensor_diag, tensor_diag_part, trace,
    triangular_solve,
)  # fmt: skip
from jitflow.build.maths import matmul
from jitflow.build.reductions import einsum, global_norm, l2_normalize, norm, tensordot
from jitflow.build.sources import eye

__all__ = [
    "adjoint", "band_part", "cholesky", "cholesky_solve", "cross", "det", "diag", "diag_part", "eigh", "eigvalsh",
    "einsum", "eye", "global_norm", "inv", "l2_normalize", "logdet", "matmul", "matrix_transpose", "matvec", "norm",
    "normalize", "pinv", "qr", "set_diag", "slogdet", "solve", "svd", "tensor_diag", "tensor_diag_part", "tensordot",
    "trace", "triangular_solve",
]  # fmt: skip
