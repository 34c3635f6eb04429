"""Gradients of matrix products and linear algebra."""

from __future__ import annotations

import re
from string import ascii_letters
from typing import Any

from jitflow.errors import UnimplementedError
from jitflow.ops.gradients.terms import Applied, Call, Factors, Forward, Gradients, Term, cast, conj, joined, ops, rule
from jitflow.ops.static import compatible, element_count


@rule("MatMul")
def _matmul(node: Applied, dy: Term) -> Gradients:
    a, b = (conj(x, x) for x in node.inputs)

    def product(x: Term, trans_x: bool, y: Term, trans_y: bool) -> Term:
        return ops.MatMul(x, y, transpose_a=trans_x, transpose_b=trans_y)

    trans_a, trans_b = node.attrs["transpose_a"], node.attrs["transpose_b"]
    da, db = _both_factors(product, a, trans_a, b, trans_b, dy)
    if node.is_repeated and not trans_a and _has_few_rows(node):
        return [da, Factors(dy, a) if trans_b else Factors(a, dy)]
    return [da, db]


def _has_few_rows(node: Applied) -> bool:
    """Return whether keeping both factors of the second operand's gradient takes far less room than that gradient."""
    x, weights, y = (element_count(each.dims) for each in (*node.inputs, node.y))
    return x is not None and weights is not None and y is not None and 2 * (x + y) <= weights


def _both_factors(product: Any, a: Term, trans_a: bool, b: Term, trans_b: bool, dy: Term) -> list[Term]:
    return [
        product(b, trans_b, dy, True) if trans_a else product(dy, False, b, not trans_b),
        product(dy, True, a, trans_a) if trans_b else product(a, not trans_a, dy, False),
    ]


def _times(x: Term, adjoint_x: bool, y: Term, adjoint_y: bool) -> Term:
    return ops.BatchMatMulV2(x, y, adj_x=adjoint_x, adj_y=adjoint_y)


def _summed_to(dx: Term, x: Forward, y: Forward) -> Term:
    """Undo the broadcasting of batch axes."""
    if x.dims is not None and y.dims is not None and x.dims[:-2] == y.dims[:-2] and None not in x.dims[:-2]:
        return dx
    return ops.Reshape(ops.Sum(dx, ops.BroadcastGradientArgs(x.shape[:-2], y.shape[:-2])), x.shape)


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(node: Applied, dy: Term) -> Gradients:
    a, b = (cast(x, node.y.dtype) for x in node.inputs)
    parts = _both_factors(_times, a, node.attrs["adj_x"], b, node.attrs["adj_y"], dy)
    return [cast(_summed_to(part, x, node.y), x.dtype) for part, x in zip(parts, node.inputs, strict=True)]


@rule("Einsum")
def _einsum(node: Applied, dy: Term) -> Gradients:
    given, result = node.attrs["equation"].replace(" ", "").split("->")
    labels = given.split(",")
    return [_einsum_operand(node, labels, result, place, dy) for place in range(len(labels))]


def _einsum_operand(node: Applied, labels: list[str], result: str, place: int, dy: Term) -> Term:
    x, own = node.inputs[place], labels[place]
    others = [(labels[k], conj(node.inputs[k], x)) for k in range(len(labels)) if k != place]
    seen = "".join([result, *(text for text, _ in others)])
    axes = re.findall(r"\.\.\.|\w", own)
    # An operand without an ellipsis meets all of the others' batch axes, which are kept here and then summed.
    batch = "..." if "..." in seen and "..." not in own else ""
    kept = batch + "".join(dict.fromkeys(axis for axis in axes if axis in seen))
    equation = f"{','.join([result, *(text for text, _ in others)])}->{kept}"
    dx = ops.Einsum(dy, *(value for _, value in others), equation=equation)
    spare = (letter for letter in ascii_letters if letter not in seen + own)
    for position, axis in enumerate(axes):
        is_repeat = axis in axes[:position]
        if axis == "..." or (axis in seen and not is_repeat):
            continue
        # An axis that was summed away gets the same gradient all along it, and a repeated one only on the diagonal.
        size = x.shape[position - len(axes) if "..." in axes[:position] else position]
        ones = cast(ops.Fill([size], 1), x.dtype)
        new = axes[position] = next(spare) if is_repeat else axis
        factor, names = (ops.Diag(ones), axis + new) if is_repeat else (ones, axis)
        dx, kept = ops.Einsum(dx, factor, equation=f"{kept},{names}->{kept}{new}"), kept + new
    if kept != batch + "".join(axes):
        dx = ops.Einsum(dx, equation=f"{kept}->{batch}{''.join(axes)}")
    if "..." not in seen:
        return dx
    return ops.Reshape(ops.Sum(dx, ops.BroadcastGradientArgs(x.shape, ops.Shape(dx))), x.shape)


@rule("MatrixInverse")
def _inverse(node: Applied, dy: Term) -> Gradients:
    adjoint = node.attrs["adjoint"]
    return [-_times(node.y, not adjoint, _times(dy, adjoint, node.y, not adjoint), False)]


def _by_inverse(node: Applied, weights: Term) -> Term:
    return ops.Reshape(weights, joined(node.y.shape, [1, 1])) * ops.MatrixInverse(node.x, adjoint=True)


def _need_real(node: Applied) -> None:
    if node.x.dtype.is_complex:
        raise UnimplementedError("it can be differentiated only for real matrices")


@rule("MatrixDeterminant")
def _determinant(node: Applied, dy: Term) -> Gradients:
    return [_by_inverse(node, dy * conj(node.y, node.x))]


@rule("LogMatrixDeterminant")
def _log_determinant(node: Applied, _: Term, dlog: Term) -> Gradients:
    _need_real(node)
    return [_by_inverse(node, dlog)]


@rule("MatrixSolve MatrixTriangularSolve")
def _solve(node: Applied, dy: Term) -> Gradients:
    (matrix, rhs), adjoint = node.inputs, node.attrs["adjoint"]
    drhs = Call(node.op, [matrix, dy], {"adjoint": not adjoint, **node.settings("lower")})
    dmatrix = -(_times(node.y, False, drhs, True) if adjoint else _times(drhs, False, node.y, True))
    if "lower" in node.attrs:
        dmatrix = ops.MatrixBandPart(dmatrix, *((-1, 0) if node.attrs["lower"] else (0, -1)))
    return [_summed_to(dmatrix, matrix, node.y), _summed_to(drhs, rhs, node.y)]


@rule("Cholesky")
def _cholesky(node: Applied, dy: Term) -> Gradients:
    """Return the gradient among symmetric matrices."""
    identity = ops.MatrixDiag(cast(ops.Fill(node.x.shape[:-1], 1), node.x.dtype))
    inverse = ops.MatrixTriangularSolve(node.y, identity)
    middle = ops.MatrixBandPart(_times(node.y, True, dy, False), -1, 0) * (1 - identity / 2)
    dx = _times(_times(inverse, True, middle, False), False, inverse, False)
    return [(dx + _times(dx, True, identity, False)) / 2]


@rule("Cross")
def _cross(node: Applied, dy: Term) -> Gradients:
    a, b = node.inputs
    return [ops.Cross(b, dy), ops.Cross(dy, a)]


def _transposed(x: Term) -> Term:
    return ops.Einsum(x, equation="...ij->...ji")


def _folded_down(x: Term) -> Term:
    """Return the gradient for the lower triangle that stands for a symmetric matrix."""
    return ops.MatrixSetDiag(ops.MatrixBandPart(x + _transposed(x), -1, 0), ops.MatrixDiagPart(x))


def _over_gaps(x: Term, values: Term) -> Term:
    """Return `x[i, j] / (values[j] - values[i])`, or 0 where those are equal."""
    return ops.DivNoNan(x, ops.ExpandDims(values, -2) - ops.ExpandDims(values, -1))


@rule("SelfAdjointEigV2")
def _eigenvalues(node: Applied, de: Term, dv: Term) -> Gradients:
    _need_real(node)
    has_vectors = node.attrs["compute_v"]
    e, v = node.outputs if has_vectors else ops.SelfAdjointEigV2(node.x).outputs(2)
    middle = ops.MatrixDiag(de) + _over_gaps(_times(v, True, dv, False), e) if has_vectors else ops.MatrixDiag(de)
    return [_folded_down(_times(_times(v, False, middle, False), False, v, True))]


@rule("Svd")
def _singular_values(node: Applied, ds: Term, du: Term, dv: Term) -> Gradients:
    _need_real(node)
    has_vectors = node.attrs["compute_uv"]
    if has_vectors and node.attrs["full_matrices"]:
        raise UnimplementedError("it can be differentiated only without full_matrices")
    s, u, v = node.outputs if has_vectors else ops.Svd(node.x).outputs(3)
    row = ops.ExpandDims(s, -2)

    def through(vectors: Term, gradient: Term) -> Term:
        """Return what turns `vectors` within the space that they span, and what turns them out of it."""
        inside = _times(vectors, True, gradient, False)
        turn = _over_gaps(inside - _transposed(inside), s * s) * row
        outside = ops.DivNoNan(gradient - _times(vectors, False, inside, False), row)
        return _times(vectors, False, turn, False) + outside

    scaled = u * ops.ExpandDims(ds, -2)
    if not has_vectors:
        return [_times(scaled, False, v, True)]
    return [_times(scaled + through(u, du), False, v, True) + _times(u, False, through(v, dv), True)]


@rule("Qr")
def _qr(node: Applied, dq: Term, dr: Term) -> Gradients:
    _need_real(node)
    q, r = node.outputs
    if node.attrs["full_matrices"] or not compatible(r.dims and r.dims[-2:-1], r.dims and r.dims[-1:]):
        raise UnimplementedError("it can be differentiated only without full_matrices, and not for wide matrices")
    lower = ops.MatrixBandPart(_times(r, False, dr, True) - _times(dq, True, q, False), -1, 0)
    symmetric = ops.MatrixSetDiag(lower + _transposed(lower), ops.MatrixDiagPart(lower))
    return [
        _transposed(ops.MatrixTriangularSolve(r, _transposed(dq + _times(q, False, symmetric, False)), lower=False))
    ]
