"""Ops that reshape, join, split, pick from and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.core import (
    Symbol,
    TensorLike,
    apply_op,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
    need_rank,
    shape_attr,
)
from jitflow.build.families import all_axes, of_input, unary
from jitflow.build.sources import as_shape
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError

identity, stop_gradient, rank = of_input("Identity"), of_input("StopGradient"), of_input("Rank")
invert_permutation = unary("InvertPermutation")


def shape(input: TensorLike, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """The shape that `input` has in a run."""
    return call("Shape", input, out_type=as_dtype(out_type), name=name)


def shape_n(input: Sequence[TensorLike], out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """The shape of each of several tensors of one dtype."""
    return apply_op("ShapeN", input, {"out_type": as_dtype(out_type)}, name).outputs


@composite
def identity_n(input: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    """The same tensors, each available only once all of them are."""
    return apply_op("IdentityN", [convert_to_tensor(value) for value in input], name=name).outputs


def size(input: TensorLike, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """The number of elements."""
    return call("Size", input, out_type=as_dtype(out_type), name=name)


def ensure_shape(x: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """`x`, with `shape` added to its static shape and checked in each run."""
    if shape is None:  # TensorFlow refuses an EnsureShape of unknown rank
        return identity(x, name)
    return call("EnsureShape", x, shape=shape_attr(shape), name=name)


def reshape(tensor: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    return call("Reshape", tensor, as_shape(shape), name=name)


def expand_dims(input: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """`input` with a new axis of size 1."""
    return call("ExpandDims", input, axis, name=name)


def squeeze(input: TensorLike, axis: int | Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """`input` without the given axes of size 1, or without all such."""
    return call("Squeeze", input, squeeze_dims=() if axis is None else integers(axis), name=name)


def broadcast_to(input: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """`input`, repeated to fill `shape`."""
    return call("BroadcastTo", input, as_shape(shape), name=name)


def broadcast_dynamic_shape(shape_x: TensorLike, shape_y: TensorLike, name: str | None = None) -> Tensor:
    """The shape that two shapes broadcast to."""
    return call("BroadcastArgs", shape_x, shape_y, name=name)


def bitcast(input: TensorLike, type: Any, name: str | None = None) -> Tensor:
    """The same bytes as another dtype."""
    return call("Bitcast", input, type=as_dtype(type), name=name)


@composite
def transpose(a: TensorLike, perm: TensorLike = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """`a` with its axes in the order `perm`, by default reversed."""
    a = convert_to_tensor(a)
    op = "ConjugateTranspose" if conjugate and a.dtype.is_complex else "Transpose"
    return call(op, a, all_axes(a)[::-1] if perm is None else perm, name=name)


def concat(values: Sequence[TensorLike], axis: TensorLike, name: str | None = None) -> Tensor:
    """Tensors joined along one of their axes."""
    items = _items(values)
    return identity(items[0], name) if len(items) == 1 else call("ConcatV2", *items, axis, name=name)


def stack(values: Sequence[TensorLike], axis: int = 0, name: str | None = None) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return call("Pack", *_items(values), axis=int(axis), name=name)


@composite
def unstack(value: TensorLike, num: int | None = None, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """The slices of `value` along `axis`. `num` is how many there are, if the static shape does not say."""
    value = convert_to_tensor(value)
    known = value.shape
    if num is None and (known is None or not -len(known) <= axis < len(known) or (num := known[axis]) is None):
        raise InvalidArgumentError(f"{value!r} has no known size on axis {axis}; give num=", value.node.name)
    return apply_op("Unpack", [value], {"num": int(num), "axis": int(axis)}, name).outputs


@composite
def split(
    value: TensorLike,
    num_or_size_splits: TensorLike,
    axis: TensorLike = 0,
    num: int | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """`value` cut along `axis` into so many equal parts, or into parts of the given sizes, of which one may be -1."""
    if isinstance(num_or_size_splits, int | np.integer):
        return apply_op("Split", [axis, value], {"num_split": int(num_or_size_splits)}, name).outputs
    sizes = convert_to_tensor(num_or_size_splits)
    return apply_op("SplitV", [value, sizes, axis], {"num_split": len(sizes) if num is None else num}, name).outputs


def slice(input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None) -> Tensor:
    """A block of the given size; -1 means all the rest of an axis."""
    return call("Slice", input_, begin, size, name=name)


@composite
def strided_slice(
    input_: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    strides: TensorLike = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    name: str | None = None,
) -> Tensor:
    """The op behind `input_[begin:end:strides]`, which is easier to read."""
    begin, end = convert_alike(begin, end)
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    steps = call("OnesLike", begin) if strides is None else strides
    return apply_op("StridedSlice", [input_, begin, end, steps], masks, name).outputs[0]


def tile(input: TensorLike, multiples: TensorLike, name: str | None = None) -> Tensor:
    """`input`, repeated as a whole so many times along each axis."""
    return call("Tile", input, multiples, name=name)


@composite
def repeat(input: TensorLike, repeats: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """`input` with each slice along `axis` repeated, all alike or each by its own count. No axis flattens it."""
    x, axis = (reshape(input, [-1]), 0) if axis is None else (convert_to_tensor(input), axis)
    if type(repeats) is int and repeats > 0:
        return gather(x, call("Range", 0, shape(x)[axis] * repeats, 1) // repeats, axis=axis, name=name)
    counts = broadcast_to(repeats, [shape(x)[axis]])
    longest = call("Maximum", call("Max", counts, 0), 0)
    return gather(x, where(call("Range", 0, longest, 1) < counts[:, None])[:, 0], axis=axis, name=name)


@composite
def pad(
    tensor: TensorLike,
    paddings: TensorLike,
    mode: str = "CONSTANT",
    constant_values: TensorLike = 0,
    name: str | None = None,
) -> Tensor:
    """`tensor` with `paddings[axis]` elements before and after on each axis: "CONSTANT", "REFLECT" or "SYMMETRIC"."""
    if mode.upper() != "CONSTANT":
        return call("MirrorPad", tensor, paddings, mode=mode.upper(), name=name)
    if type(constant_values) is int and not constant_values:
        return call("Pad", tensor, paddings, name=name)
    return call("PadV2", convert_to_tensor(tensor), paddings, constant_values, name=name)


def reverse(tensor: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """`tensor`, backwards along the given axes."""
    return call("ReverseV2", tensor, as_shape(axis), name=name)


def reverse_sequence(
    input: TensorLike, seq_lengths: TensorLike, seq_axis: int, batch_axis: int = 0, name: str | None = None
) -> Tensor:
    """Each sequence of a batch, backwards up to its own length."""
    return call("ReverseSequence", input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis or 0, name=name)


def roll(input: TensorLike, shift: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """`input`, shifted along axes, with what falls off one end coming in at the other."""
    return call("Roll", input, shift, axis, name=name)


def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: None = None,
    axis: TensorLike = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices of `params` at `indices` along `axis`. Indices are always checked."""
    if hasattr(params, "sparse_read") and not batch_dims and (axis is None or (type(axis) is int and not axis)):
        return params.sparse_read(indices, name)
    return call("GatherV2", params, indices, batch_dims if axis is None else axis, batch_dims=batch_dims, name=name)


@composite
def gather_nd(params: TensorLike, indices: TensorLike, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """The slices of `params` at the points along the last axis of `indices`, after `batch_dims` shared axes."""
    points = convert_to_tensor(indices)
    columns = []
    for axis in range(batch_dims):
        trailing = need_rank(points, "batch_dims") - axis - 1
        positions = reshape(call("Range", 0, shape(points, points.dtype)[axis], 1), [-1] + [1] * trailing)
        columns.append(positions + call("ZerosLike", points[..., :1]))
    return call("GatherNd", params, concat([*columns, points], -1) if columns else points, name=name)


def scatter_nd(indices: TensorLike, updates: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Zeros of `shape`, with `updates` added at `indices`."""
    return call("ScatterNd", indices, updates, shape, name=name)


def _scatter_into(op: str) -> Any:
    def build(tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None) -> Tensor:
        """A copy of `tensor` with `updates` applied at `indices`."""
        return call(op, tensor, indices, updates, name=name)

    return build


tensor_scatter_nd_update = _scatter_into("TensorScatterUpdate")
tensor_scatter_nd_add, tensor_scatter_nd_sub = _scatter_into("TensorScatterAdd"), _scatter_into("TensorScatterSub")
tensor_scatter_nd_min, tensor_scatter_nd_max = _scatter_into("TensorScatterMin"), _scatter_into("TensorScatterMax")


def where(condition: TensorLike, x: TensorLike = None, y: TensorLike = None, name: str | None = None) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere; with neither, the positions at which it holds."""
    if (x is None) != (y is None):
        raise InvalidArgumentError("where takes both x and y, or neither")
    return call("Where", condition, name=name) if x is None else call("SelectV2", condition, x, y, name=name)


@composite
def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """The slices of `tensor`, from `axis` on, at which `mask` holds."""
    tensor, mask = convert_to_tensor(tensor), convert_to_tensor(mask, dtypes.bool_)
    axis = (axis or 0) + (need_rank(tensor, "a negative axis") if axis and axis < 0 else 0)
    picked = tensor[(*[np.s_[:]] * axis, mask)]
    return picked if name is None else identity(picked, name)


@composite
def sequence_mask(
    lengths: TensorLike, maxlen: TensorLike = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Tensor:
    """For each length, a row that is true in its first so many places."""
    lengths = convert_to_tensor(lengths)
    if maxlen is None:
        maxlen = call("Maximum", call("Max", lengths, all_axes(lengths)), 0)
    positions = call("Cast", call("Range", 0, maxlen, 1), DstT=lengths.dtype)
    return call("Cast", positions < lengths[..., None], DstT=as_dtype(dtype), name=name)


@composite
def meshgrid(*args: TensorLike, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """Each vector, repeated to fill the grid that they span. "xy" swaps the first two axes, and "ij" does not."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(args)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    grid = [size(args[axis]) for axis in axes]
    lines = [reshape(x, [-1 if axis == own else 1 for axis in axes]) for own, x in enumerate(args)]
    return [broadcast_to(line, grid, name) for line in lines]


def dynamic_partition(
    data: TensorLike, partitions: TensorLike, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """The slices of `data`, sorted into lists by `partitions`."""
    return apply_op("DynamicPartition", [data, partitions], {"num_partitions": num_partitions}, name).outputs


def dynamic_stitch(indices: Sequence[TensorLike], data: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """One tensor with each slice of `data` at its index."""
    return call("DynamicStitch", *indices, *data, N=len(indices), name=name)


def space_to_batch(input: TensorLike, block_shape: TensorLike, paddings: TensorLike, name: str | None = None) -> Tensor:
    """Blocks of the spatial axes, moved into the batch."""
    return call("SpaceToBatchND", input, block_shape, paddings, name=name)


def batch_to_space(input: TensorLike, block_shape: TensorLike, crops: TensorLike, name: str | None = None) -> Tensor:
    """The reverse of `space_to_batch`."""
    return call(
        "BatchToSpaceND", input, [block_shape] * 2 if type(block_shape) is int else block_shape, crops, name=name
    )


def integers(values: Any) -> tuple[int, ...]:
    """One integer or several, as an attr."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"expected integers, got {values!r:.60}")
    return tuple(array.ravel().tolist())


def _items(values: Sequence[TensorLike]) -> list[TensorLike]:
    if not isinstance(values, Symbol) and not len(values):
        raise InvalidArgumentError("there must be at least one tensor to join")
    return list(values)
