"""Gradients of ops on sparse tensors, by their values."""

from __future__ import annotations

from jitflow.ops.gradients.terms import Applied, Gradients, Term, conj, int32, ops, rule, span, total, where


@rule("SparseToDense")
def _to_dense(node: Applied, dy: Term) -> Gradients:
    indices, _, values, _ = node.inputs
    picked = ops.GatherNd(dy, ops.Reshape(indices, [-1, node.y.rank]))
    dvalues = ops.Reshape(ops.Sum(picked, ops.BroadcastGradientArgs(values.shape, ops.Shape(picked))), values.shape)
    return [None, None, dvalues, total(dy) - total(picked)]


@rule("SparseTensorDenseAdd")
def _add_dense(node: Applied, dy: Term) -> Gradients:
    return [None, ops.GatherNd(dy, node.x), None, dy]


@rule("SparseTensorDenseMatMul")
def _times_dense(node: Applied, dy: Term) -> Gradients:
    indices, values, shape, b = node.inputs
    trans_a, trans_b = node.attrs["adjoint_a"], node.attrs["adjoint_b"]
    db = ops.SparseTensorDenseMatMul(indices, values, shape, dy, adjoint_a=not trans_a)
    rows, columns = ops.Unpack(indices, num=2, axis=1).outputs(2)[:: -1 if trans_a else 1]
    factors = ops.Transpose(b, [1, 0]) if trans_b else conj(b, b)
    dvalues = ops.Sum(ops.GatherV2(dy, rows, 0) * ops.GatherV2(factors, columns, 0), 1)
    return [None, conj(dvalues, b) if trans_a else dvalues, None, ops.ConjugateTranspose(db, [1, 0]) if trans_b else db]


@rule("SparseReduceSum")
def _reduce_sum(node: Applied, dy: Term) -> Gradients:
    indices, _, shape, axes = node.inputs
    rank = shape.shape[0]
    is_reduced = ops.Any(ops.Equal(ops.Reshape(int32(axes), [-1, 1]) % rank, span(0, rank)), 0)
    return [None, ops.GatherNd(ops.Reshape(dy, where(is_reduced, 1, shape)), where(is_reduced, 0, indices))]


@rule("SparseReorder")
def _reorder(node: Applied, _: Term, dy: Term) -> Gradients:
    indices, values, shape = node.inputs
    order = ops.SparseReorder(indices, span(0, values.shape[0]), shape).output(1)
    return [None, ops.GatherV2(dy, ops.InvertPermutation(order), 0)]


@rule("SparseFillEmptyRows")
def _fill_empty_rows(node: Applied, _: Term, dy: Term, *__: Term) -> Gradients:
    dvalues, ddefault = ops.SparseFillEmptyRowsGrad(node.outputs[3], dy).outputs(2)
    return [None, dvalues, None, ddefault]
