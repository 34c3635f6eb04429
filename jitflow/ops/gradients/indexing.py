"""Gradients of the ops that slice, gather and scatter."""

from __future__ import annotations

from jitflow.ops.gradients.arrays import by_positions
from jitflow.ops.gradients.terms import (
    Applied,
    Call,
    Forward,
    Gradients,
    Rows,
    Term,
    Zeros,
    cast,
    int32,
    int64,
    joined,
    ops,
    rule,
    span,
    where,
)

_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"


@rule("Slice")
def _slice(node: Applied, dy: Term) -> Gradients:
    before = int32(node.inputs[1])
    return [ops.Pad(dy, ops.Pack(before, node.x.shape - node.y.shape - before, axis=1))]


@rule("StridedSlice")
def _strided_slice(node: Applied, dy: Term) -> Gradients:
    x, begin, end, strides = node.inputs
    masks = node.settings(_MASKS)
    # A loop that takes one row at a time would otherwise make a whole tensor of zeros in each iteration.
    if node.is_repeated and begin.dims == (1,) and masks["shrink_axis_mask"] == sum(masks.values()) == 1:
        return [Rows(int64(begin) % int64(x.shape[0]), ops.ExpandDims(dy, 0))]
    return [ops.StridedSliceGrad(cast(x.shape, begin.dtype), begin, end, strides, dy, **masks)]


@rule("StridedSliceGrad")
def _strided_slice_gradient(node: Applied, dy: Term) -> Gradients:
    return [None, None, None, None, ops.StridedSlice(dy, *node.inputs[1:4], **node.settings(_MASKS))]


@rule("TensorStridedSliceUpdate")
def _strided_update(node: Applied, dy: Term) -> Gradients:
    bounds, value, masks = node.inputs[1:4], node.inputs[4], node.settings(_MASKS)
    covered = ops.StridedSlice(dy, *bounds, **masks)
    dvalue = ops.Reshape(ops.Sum(covered, ops.BroadcastGradientArgs(value.shape, ops.Shape(covered))), value.shape)
    return [ops.TensorStridedSliceUpdate(dy, *bounds, Zeros(value), **masks), None, None, None, dvalue]


@rule("Gather GatherV2 ResourceGather")
def _gather(node: Applied, dy: Term) -> Gradients:
    x, indices, *axis = node.inputs
    batch_dims = node.attrs.get("batch_dims", 0)
    if not batch_dims and (not axis or (axis[0].known is not None and axis[0].known.item() == 0)):
        flat = ops.Reshape(int64(indices), [-1])
        return [Rows(flat, ops.Reshape(dy, joined(ops.Shape(flat), x.shape[1:])))]
    return [by_positions(node._replace(op="GatherV2"), dy, indices, *(axis or [batch_dims]), attrs="batch_dims")]


@rule("GatherNd ResourceGatherNd")
def _gather_nd(node: Applied, dy: Term) -> Gradients:
    x, indices = node.inputs
    return [ops.ScatterNd(ops.ExpandDims(indices, 0), ops.ExpandDims(dy, 0), cast(x.shape, indices.dtype))]


def _picked(values: Term, indices: Forward) -> Term:
    """Return where a scatter wrote. To that, a vector of indices names many rows, not one point."""
    return (
        ops.GatherV2(values, indices, 0)
        if indices.dims is not None and len(indices.dims) == 1
        else ops.GatherNd(values, indices)
    )


@rule("ScatterNd")
def _scatter_nd(node: Applied, dy: Term) -> Gradients:
    return [None, _picked(dy, node.x)]


@rule("TensorScatterAdd TensorScatterSub")
def _scatter_add(node: Applied, dy: Term) -> Gradients:
    picked = _picked(dy, node.inputs[1])
    return [dy, None, picked if node.op.endswith("Add") else -picked]


@rule("TensorScatterUpdate")
def _scatter_update(node: Applied, dy: Term) -> Gradients:
    _, indices, updates = node.inputs
    return [ops.TensorScatterUpdate(dy, indices, Zeros(updates)), None, _picked(dy, indices)]


@rule("TensorScatterMax TensorScatterMin")
def _scatter_extreme(node: Applied, dy: Term) -> Gradients:
    x, indices, updates = node.inputs
    stays = cast(ops.Equal(x, node.y), x.dtype)
    wins = cast(ops.Equal(updates, _picked(node.y, indices)), x.dtype)
    share = dy / ops.TensorScatterAdd(stays, indices, wins)
    return [stays * share, None, wins * _picked(share, indices)]


@rule("DynamicPartition")
def _partition(node: Applied, *dys: Term) -> Gradients:
    x, partitions = node.inputs
    numbers = ops.Reshape(span(0, ops.Prod(partitions.shape, 0)), partitions.shape)
    places = ops.DynamicPartition(numbers, partitions, num_partitions=len(dys)).outputs(len(dys))
    return [ops.Reshape(ops.DynamicStitch(*places, *dys), x.shape)]


@rule("DynamicStitch ParallelDynamicStitch")
def _stitch(node: Applied, dy: Term) -> Gradients:
    indices = node.inputs[: len(node.inputs) // 2]
    return [*[None] * len(indices), *(ops.GatherV2(dy, each, 0) for each in indices)]


@rule("TopK TopKV2")
def _top_k(node: Applied, dy: Term, _: Term) -> Gradients:
    gather = node._replace(op="GatherV2", attrs={"batch_dims": -1})
    return [by_positions(gather, dy, node.outputs[1], -1, attrs="batch_dims")]


@rule("NthElement")
def _nth_element(node: Applied, dy: Term) -> Gradients:
    is_picked = cast(ops.Equal(node.x, ops.ExpandDims(node.y, -1)), node.x.dtype)
    return [is_picked * ops.ExpandDims(dy / ops.Sum(is_picked, -1), -1)]


@rule("Bincount")
def _bincount(node: Applied, dy: Term) -> Gradients:
    numbers, size, _ = node.inputs
    return [None, None, where(numbers < size, Call("GatherV2", [dy, ops.Minimum(numbers, size - 1), 0]))]
