"""Gradients of reductions, scans, segment reductions, softmax and losses."""

from __future__ import annotations

import numpy as np

from jitflow.ops.gradients.terms import (
    Applied,
    Call,
    Forward,
    Gradients,
    Rows,
    Term,
    Zeros,
    cast,
    conj,
    int32,
    int64,
    joined,
    ops,
    refuse_unless_zero,
    rule,
    span,
    unbroadcast,
    where,
)


def _is_reduced(node: Applied) -> Term:
    """Return whether each axis of the input is reduced."""
    x, axes = node.inputs
    if axes.known is not None and x.dims is not None:
        return ops.Identity(np.isin(np.arange(x.rank), axes.known % max(x.rank, 1)))
    normal = ops.Reshape(int32(axes), [-1, 1]) % ops.Maximum(x.rank, 1)
    return ops.Any(ops.Equal(normal, span(0, x.rank)), 0)


def _aligned(node: Applied, reduced: Term) -> Term:
    """Return what is shaped like the result, with size 1 along the axes that were reduced."""
    x, axes = node.inputs
    if node.attrs["keep_dims"] or node.y.dims == ():
        return reduced
    if axes.known is not None and axes.known.size == 1 and x.dims:
        return ops.ExpandDims(reduced, axes.known.item())
    return ops.Reshape(reduced, where(_is_reduced(node), 1, x.shape))


@rule("Sum")
def _sum(node: Applied, dy: Term) -> Gradients:
    return [ops.BroadcastTo(_aligned(node, dy), node.x.shape)]


@rule("Mean")
def _mean(node: Applied, dy: Term) -> Gradients:
    count = ops.Prod(int64(where(_is_reduced(node), node.x.shape, 1)), 0)
    return _sum(node, dy / cast(count, node.x.dtype))


@rule("Max Min")
def _extreme(node: Applied, dy: Term) -> Gradients:
    """Differentiate Max or Min. Ties share the gradient."""
    x, axes = node.inputs
    is_picked = cast(ops.Equal(x, _aligned(node, node.y)), x.dtype)
    return [is_picked * (_aligned(node, dy) / ops.Sum(is_picked, axes, keep_dims=True))]


@rule("Prod")
def _product(node: Applied, dy: Term) -> Gradients:
    """Differentiate Prod.

    The product of the others is that of those before times that of those after, which holds with zeros too.
    """
    x, is_reduced = node.x, _is_reduced(node)
    order = int32(ops.Reshape(joined(ops.Where(is_reduced), ops.Where(ops.LogicalNot(is_reduced))), [-1]))
    sizes = [ops.Prod(where(is_reduced, x.shape, 1), 0), ops.Prod(where(is_reduced, 1, x.shape), 0)]
    columns = ops.Reshape(ops.Transpose(x, order), sizes)
    others = ops.Cumprod(columns, 0, exclusive=True) * ops.Cumprod(columns, 0, exclusive=True, reverse=True)
    others = ops.Transpose(ops.Reshape(others, ops.GatherV2(x.shape, order, 0)), ops.InvertPermutation(order))
    return [_aligned(node, dy) * conj(others, x)]


@rule("EuclideanNorm")
def _norm(node: Applied, dy: Term) -> Gradients:
    return [ops.DivNoNan(node.x, _aligned(node, node.y)) * _aligned(node, dy)]


@rule("L2Loss")
def _l2_loss(node: Applied, dy: Term) -> Gradients:
    return [node.x * dy]


def _scan_back(node: Applied, op: str, values: Term) -> Term:
    attrs = {"exclusive": node.attrs["exclusive"], "reverse": not node.attrs["reverse"]}
    return Call(op, [values, node.inputs[1]], attrs)


@rule("Cumsum")
def _cumulative_sum(node: Applied, dy: Term) -> Gradients:
    return [_scan_back(node, "Cumsum", dy)]


@rule("Cumprod")
def _cumulative_product(node: Applied, dy: Term) -> Gradients:
    """Differentiate Cumprod.

    Dividing by an element fails at a zero, so the first zero gets the products that leave it out.
    """
    (x, axis), attrs = node.inputs, node.settings("exclusive reverse")
    is_zero = ops.Equal(x, 0)
    zeros_so_far = ops.Cumsum(int32(is_zero), axis, reverse=attrs["reverse"])
    is_first = ops.LogicalAnd(is_zero, ops.Equal(zeros_so_far, 1))
    without_first = ops.Cumprod(where(is_first, 1, x), axis, **attrs)
    at_zero, elsewhere = (_scan_back(node, "Cumsum", dy * conj(y, x)) for y in (without_first, node.y))
    return [where(is_first, at_zero, ops.DivNoNan(elsewhere, conj(x, x)))]


@rule("CumulativeLogsumexp")
def _cumulative_logsumexp(node: Applied, dy: Term) -> Gradients:
    def share(amount: Term) -> Term:
        counts = ops.LogicalAnd(amount > 0, ops.IsFinite(node.y))
        logarithms = where(counts, ops.Log(where(counts, amount, 1)) - node.y, -np.inf)
        return ops.Exp(_scan_back(node, node.op, logarithms) + node.x)

    return [share(dy) - share(-dy)]


def _by_row(flags: Term, ids: Forward, x: Forward) -> Term:
    return ops.Reshape(flags, joined(ids.shape, ops.Fill([x.rank - ids.rank], 1)))


def _of_segments(node: Applied, values: Term) -> Term:
    """Return each row's segment's value. A row with a negative id is in none, and gets zero."""
    x, ids = node.inputs[:2]
    if not node.op.startswith("Unsorted"):
        return ops.GatherV2(values, ids, 0)
    return where(_by_row(ids >= 0, ids, x), ops.GatherV2(values, ops.Maximum(ids, 0), 0))


def _segment_totals(node: Applied, values: Term, op: str = "UnsortedSegmentSum") -> Term:
    return _of_segments(node, Call(op, [values, node.inputs[1], node.y.shape[0]]))


@rule("SegmentSum SegmentSumV2 UnsortedSegmentSum")
def _segment_sum(node: Applied, dy: Term) -> Gradients:
    return [_of_segments(node, dy)]


@rule("SegmentMean")
def _segment_mean(node: Applied, dy: Term) -> Gradients:
    return [_of_segments(node, dy) / _segment_totals(node, Zeros(node.x) + 1)]


@rule("SegmentMax SegmentMaxV2 UnsortedSegmentMax SegmentMin SegmentMinV2 UnsortedSegmentMin")
def _segment_extreme(node: Applied, dy: Term) -> Gradients:
    is_picked = cast(ops.Equal(node.x, _of_segments(node, node.y)), node.x.dtype)
    return [is_picked * ops.DivNoNan(_of_segments(node, dy), _segment_totals(node, is_picked))]


@rule("SegmentProd SegmentProdV2 UnsortedSegmentProd")
def _segment_product(node: Applied, dy: Term) -> Gradients:
    is_zero = ops.Equal(node.x, 0)
    nonzero = where(is_zero, 1, node.x)
    other_zeros = _segment_totals(node, int32(is_zero)) - int32(is_zero)
    others = where(other_zeros > 0, 0, _segment_totals(node, nonzero, "UnsortedSegmentProd") / nonzero)
    return [_of_segments(node, dy) * conj(others, node.x)]


_SPARSE_KINDS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")


@rule(" ".join(f"{kind} {kind}WithNumSegments" for kind in _SPARSE_KINDS))
def _sparse_segments(node: Applied, dy: Term) -> Gradients:
    _, indices, ids = node.inputs[:3]
    kind = node.op.removesuffix("WithNumSegments")
    return [Rows(int64(indices), Call(f"{kind}Grad", [dy, span(0, ids.shape[0]), ids, ids.shape[0]]))]


@rule(" ".join(f"{kind}Grad" for kind in _SPARSE_KINDS))
def _sparse_segments_gradient(node: Applied, dy: Term) -> Gradients:
    op = node.op.replace("Grad", "WithNumSegments")
    return [Call(op, [dy, *node.inputs[1:3], node.x.shape[0]])]


def _through_softmax(probabilities: Term, dy: Term) -> Term:
    return (dy - ops.Sum(dy * probabilities, -1, keep_dims=True)) * probabilities


@rule("Softmax")
def _softmax(node: Applied, dy: Term) -> Gradients:
    return [_through_softmax(node.y, dy)]


@rule("LogSoftmax")
def _log_softmax(node: Applied, dy: Term) -> Gradients:
    return [dy - ops.Sum(dy, -1, keep_dims=True) * ops.Exp(node.y)]


@rule("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _cross_entropy(node: Applied, dloss: Term, dbackprop: Term) -> Gradients:
    """Differentiate a cross-entropy.

    The second output is the softmax less the labels, which are taken to sum to one.
    """
    weights = ops.ExpandDims(dloss, -1)
    parts = [weights * node.outputs[1], -weights * ops.LogSoftmax(node.x)]
    if not isinstance(dbackprop, Zeros):
        parts = [parts[0] + _through_softmax(ops.Softmax(node.x), dbackprop), parts[1] - dbackprop]
    if node.op.startswith("Sparse"):
        return parts[:1]
    return [
        unbroadcast(part, x, node.inputs, node.outputs[1].shape) for part, x in zip(parts, node.inputs, strict=True)
    ]


@rule("CTCLoss")
def _ctc_loss(node: Applied, dloss: Term, dgradient: Term) -> Gradients:
    refuse_unless_zero(dgradient)
    return [node.outputs[1] * ops.Reshape(dloss, [1, -1, 1])]
