"""Ops that measure, reshape, join, split and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.core import (
    DTypeLike,
    ShapeLike,
    Symbol,
    TensorLike,
    all_axes,
    apply_op,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
    shape_attr,
)
from jitflow.build.sources import as_shape
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError


def identity(input: TensorLike, name: str | None = None) -> Tensor:
    """Return `input` as a new node, which can have its own name, device and control dependencies."""
    return call("Identity", input, name=name)


def stop_gradient(input: TensorLike, name: str | None = None) -> Tensor:
    """Return `input`, which gradients treat as a constant."""
    return call("StopGradient", input, name=name)


def rank(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the number of axes that `input` has in a run."""
    return call("Rank", input, name=name)


def shape(input: TensorLike, out_type: DTypeLike = dtypes.int32, name: str | None = None) -> Tensor:
    """Return the shape that `input` has in a run."""
    return call("Shape", input, out_type=as_dtype(out_type), name=name)


def shape_n(input: Sequence[TensorLike], out_type: DTypeLike = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """Return the shape of each of several tensors of one dtype."""
    return apply_op("ShapeN", input, {"out_type": as_dtype(out_type)}, name).outputs


@composite
def identity_n(input: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    """Return the same tensors, each available only once all of them are."""
    return apply_op("IdentityN", [convert_to_tensor(value) for value in input], name=name).outputs


def size(input: TensorLike, out_type: DTypeLike = dtypes.int32, name: str | None = None) -> Tensor:
    """Return the number of elements."""
    return call("Size", input, out_type=as_dtype(out_type), name=name)


def ensure_shape(x: TensorLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Return `x`, with `shape` added to its static shape and checked in each run."""
    if shape is None:  # TensorFlow refuses an EnsureShape of unknown rank
        return identity(x, name)
    return call("EnsureShape", x, shape=shape_attr(shape), name=name)


def reshape(tensor: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Return the same elements in another shape, in which one size may be -1."""
    return call("Reshape", tensor, as_shape(shape), name=name)


def expand_dims(input: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Return `input` with a new axis of size 1."""
    return call("ExpandDims", input, axis, name=name)


def squeeze(input: TensorLike, axis: int | Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Return `input` without the given axes of size 1, or without all such."""
    return call("Squeeze", input, squeeze_dims=() if axis is None else integers(axis), name=name)


def broadcast_to(input: TensorLike, shape: TensorLike, name: str | None = None) -> Tensor:
    """Return `input`, repeated to fill `shape`."""
    return call("BroadcastTo", input, as_shape(shape), name=name)


def broadcast_dynamic_shape(shape_x: TensorLike, shape_y: TensorLike, name: str | None = None) -> Tensor:
    """Return the shape that two shapes broadcast to."""
    return call("BroadcastArgs", shape_x, shape_y, name=name)


def bitcast(input: TensorLike, type: DTypeLike, name: str | None = None) -> Tensor:
    """Return the same bytes as another dtype."""
    return call("Bitcast", input, type=as_dtype(type), name=name)


@composite
def transpose(a: TensorLike, perm: TensorLike = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """Return `a` with its axes in the order `perm`, by default reversed."""
    a = convert_to_tensor(a)
    op = "ConjugateTranspose" if conjugate and a.dtype.is_complex else "Transpose"
    return call(op, a, all_axes(a)[::-1] if perm is None else perm, name=name)


def concat(values: Sequence[TensorLike], axis: TensorLike, name: str | None = None) -> Tensor:
    """Return tensors joined along one of their axes."""
    items = _items(values)
    return identity(items[0], name) if len(items) == 1 else call("ConcatV2", *items, axis, name=name)


def stack(values: Sequence[TensorLike], axis: int = 0, name: str | None = None) -> Tensor:
    """Return tensors of one shape, joined along a new axis."""
    return call("Pack", *_items(values), axis=int(axis), name=name)


@composite
def unstack(value: TensorLike, num: int | None = None, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """Return the slices of `value` along `axis`. `num` is how many there are, if the static shape does not say."""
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
    """Cut `value` along `axis` into so many equal parts, or into parts of the given sizes, of which one may be -1."""
    if isinstance(num_or_size_splits, int | np.integer):
        return apply_op("Split", [axis, value], {"num_split": int(num_or_size_splits)}, name).outputs
    sizes = convert_to_tensor(num_or_size_splits)
    return apply_op("SplitV", [value, sizes, axis], {"num_split": len(sizes) if num is None else num}, name).outputs


def slice(input_: TensorLike, begin: TensorLike, size: TensorLike, name: str | None = None) -> Tensor:
    """Return a block of the given size; -1 means all the rest of an axis."""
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
    *,
    name: str | None = None,
) -> Tensor:
    """Return the op behind `input_[begin:end:strides]`, which is easier to read."""
    begin, end = convert_alike(begin, end)
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    steps = call("OnesLike", begin) if strides is None else strides
    return apply_op("StridedSlice", [input_, begin, end, steps], masks, name).outputs[0]


def tile(input: TensorLike, multiples: TensorLike, name: str | None = None) -> Tensor:
    """Return `input`, repeated as a whole so many times along each axis."""
    return call("Tile", input, multiples, name=name)


@composite
def pad(
    tensor: TensorLike,
    paddings: TensorLike,
    mode: str = "CONSTANT",
    constant_values: TensorLike = 0,
    name: str | None = None,
) -> Tensor:
    """Pad `tensor` by `paddings[axis]` elements before and after each axis: "CONSTANT", "REFLECT" or "SYMMETRIC"."""
    if mode.upper() != "CONSTANT":
        return call("MirrorPad", tensor, paddings, mode=mode.upper(), name=name)
    if type(constant_values) is int and not constant_values:
        return call("Pad", tensor, paddings, name=name)
    return call("PadV2", convert_to_tensor(tensor), paddings, constant_values, name=name)


def reverse(tensor: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Return `tensor`, backwards along the given axes."""
    return call("ReverseV2", tensor, as_shape(axis), name=name)


def reverse_sequence(
    input: TensorLike, seq_lengths: TensorLike, seq_axis: int, batch_axis: int = 0, name: str | None = None
) -> Tensor:
    """Return each sequence of a batch, backwards up to its own length."""
    return call("ReverseSequence", input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis or 0, name=name)


def invert_permutation(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the order that undoes the order `x`."""
    return call("InvertPermutation", x, name=name)


def roll(input: TensorLike, shift: TensorLike, axis: TensorLike, name: str | None = None) -> Tensor:
    """Return `input`, shifted along axes, with what falls off one end coming in at the other."""
    return call("Roll", input, shift, axis, name=name)


@composite
def meshgrid(*args: TensorLike, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """Return each vector, repeated to fill the grid that they span. "xy" swaps the first two axes; "ij" does not."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(args)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    grid = [size(args[axis]) for axis in axes]
    lines = [reshape(x, [-1 if axis == own else 1 for axis in axes]) for own, x in enumerate(args)]
    return [broadcast_to(line, grid, name) for line in lines]


def space_to_batch(input: TensorLike, block_shape: TensorLike, paddings: TensorLike, name: str | None = None) -> Tensor:
    """Return blocks of the spatial axes, moved into the batch."""
    return call("SpaceToBatchND", input, block_shape, paddings, name=name)


def batch_to_space(input: TensorLike, block_shape: TensorLike, crops: TensorLike, name: str | None = None) -> Tensor:
    """Return the reverse of `space_to_batch`."""
    blocks = [block_shape] * 2 if type(block_shape) is int else block_shape
    return call("BatchToSpaceND", input, blocks, crops, name=name)


def depth_to_space(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Return channels, spread out into blocks of pixels."""
    return call("DepthToSpace", input, block_size=block_size, data_format=data_format, name=name)


def space_to_depth(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Return blocks of pixels, gathered into channels."""
    return call("SpaceToDepth", input, block_size=block_size, data_format=data_format, name=name)


def integers(values: Any) -> tuple[int, ...]:
    """Return one integer or several, as an attr."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"expected integers, got {values!r:.60}")
    return tuple(array.ravel().tolist())


def _items(values: Sequence[TensorLike]) -> list[TensorLike]:
    if not isinstance(values, Symbol) and not len(values):
        raise InvalidArgumentError("there must be at least one tensor to join")
    return list(values)
