"""Ops that pick elements out of tensors, or put them in, by index or by mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitflow import dtypes
from jitflow.build.arrays import broadcast_to, concat, identity, reshape, shape
from jitflow.build.core import DTypeLike, TensorLike, all_axes, apply_op, call, composite, convert_to_tensor, need_rank
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError


def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: None = None,
    axis: TensorLike = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """Return the slices of `params` at `indices` along `axis`. Indices are always checked."""
    if hasattr(params, "sparse_read") and not batch_dims and (axis is None or (type(axis) is int and not axis)):
        return params.sparse_read(indices, name)
    return call("GatherV2", params, indices, batch_dims if axis is None else axis, batch_dims=batch_dims, name=name)


@composite
def gather_nd(params: TensorLike, indices: TensorLike, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """Return the slices of `params` at the points along the last axis of `indices`, after `batch_dims` shared axes."""
    points = convert_to_tensor(indices)
    columns = []
    for axis in range(batch_dims):
        trailing = need_rank(points, "batch_dims") - axis - 1
        positions = reshape(call("Range", 0, shape(points, points.dtype)[axis], 1), [-1] + [1] * trailing)
        columns.append(positions + call("ZerosLike", points[..., :1]))
    return call("GatherNd", params, concat([*columns, points], -1) if columns else points, name=name)


def scatter_nd(indices: TensorLike, updates: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Return zeros of `shape`, with `updates` added at `indices`."""
    return call("ScatterNd", indices, updates, shape, name=name)


def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Return a copy of `tensor` with `updates` at the points along the last axis of `indices`."""
    return call("TensorScatterUpdate", tensor, indices, updates, name=name)


def tensor_scatter_nd_add(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `tensor_scatter_nd_update`, but add."""
    return call("TensorScatterAdd", tensor, indices, updates, name=name)


def tensor_scatter_nd_sub(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `tensor_scatter_nd_update`, but subtract."""
    return call("TensorScatterSub", tensor, indices, updates, name=name)


def tensor_scatter_nd_min(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `tensor_scatter_nd_update`, but keep the smaller element."""
    return call("TensorScatterMin", tensor, indices, updates, name=name)


def tensor_scatter_nd_max(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Work like `tensor_scatter_nd_update`, but keep the larger element."""
    return call("TensorScatterMax", tensor, indices, updates, name=name)


def where(condition: TensorLike, x: TensorLike = None, y: TensorLike = None, name: str | None = None) -> Tensor:
    """Return `x` where `condition` holds and `y` elsewhere; with neither, the positions at which it holds."""
    if (x is None) != (y is None):
        raise InvalidArgumentError("where takes both x and y, or neither")
    return call("Where", condition, name=name) if x is None else call("SelectV2", condition, x, y, name=name)


@composite
def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """Return the slices of `tensor`, from `axis` on, at which `mask` holds."""
    tensor, mask = convert_to_tensor(tensor), convert_to_tensor(mask, dtypes.bool_)
    axis = (axis or 0) + (need_rank(tensor, "a negative axis") if axis and axis < 0 else 0)
    picked = tensor[(*[np.s_[:]] * axis, mask)]
    return picked if name is None else identity(picked, name)


@composite
def sequence_mask(
    lengths: TensorLike, maxlen: TensorLike = None, dtype: DTypeLike = dtypes.bool_, name: str | None = None
) -> Tensor:
    """Return, for each length, a row that is true in its first so many places."""
    lengths = convert_to_tensor(lengths)
    if maxlen is None:
        maxlen = call("Maximum", call("Max", lengths, all_axes(lengths)), 0)
    positions = call("Cast", call("Range", 0, maxlen, 1), DstT=lengths.dtype)
    return call("Cast", positions < lengths[..., None], DstT=as_dtype(dtype), name=name)


@composite
def repeat(input: TensorLike, repeats: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """Return `input` with each slice along `axis` repeated, all alike or each by its own count. No axis flattens it."""
    x, axis = (reshape(input, [-1]), 0) if axis is None else (convert_to_tensor(input), axis)
    if type(repeats) is int and repeats > 0:
        return gather(x, call("Range", 0, shape(x)[axis] * repeats, 1) // repeats, axis=axis, name=name)
    counts = broadcast_to(repeats, [shape(x)[axis]])
    longest = call("Maximum", call("Max", counts, 0), 0)
    return gather(x, where(call("Range", 0, longest, 1) < counts[:, None])[:, 0], axis=axis, name=name)


def dynamic_partition(
    data: TensorLike, partitions: TensorLike, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """Return the slices of `data`, sorted into lists by `partitions`."""
    return apply_op("DynamicPartition", [data, partitions], {"num_partitions": num_partitions}, name).outputs


def dynamic_stitch(indices: Sequence[TensorLike], data: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Return one tensor with each slice of `data` at its index."""
    return call("DynamicStitch", *indices, *data, N=len(indices), name=name)
