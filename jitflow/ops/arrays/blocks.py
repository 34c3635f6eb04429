"""Ops that move blocks of an image into its depth or its batch, and back."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    Size,
    Sizes,
    box,
    check_choice,
    exact,
    pairs,
    product,
    shaped,
    total,
    unknown_sizes,
    valid_shape,
    valued,
    vector,
    with_least_rank,
    with_rank,
)
from jitflow.ops.arrays.padding import pad
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static


def _divided(size: Size, block: Size, name: str) -> Size:
    if size is None or block is None:
        return None
    if size % block:
        raise InvalidArgumentError(f"{name} {size} is not divisible by {block}")
    return size // block


def _image_sizes(x: Static, block_size: int, data_format: str) -> Sizes:
    """Return the batch, height, width and depth."""
    check_choice(data_format, "data_format", "NHWC", "NCHW")
    if block_size < 2:
        raise InvalidArgumentError(f"block_size must be at least 2, but is {block_size}")
    shape = with_rank(x, 4, "input")
    return tuple(shape[data_format.index(axis)] for axis in "NHWC")


def _image_shape(sizes: Sizes, data_format: str) -> Shape:
    return valid_shape(sizes["NHWC".index(axis)] for axis in data_format)


def _spread_shape(x: Static, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, depth = _image_sizes(x, block_size, data_format)
    depth = _divided(depth, block_size**2, "the depth")
    return _image_shape((batch, product(height, block_size), product(width, block_size), depth), data_format)


@op("DepthToSpace", "input: T -> output: T", shape=_spread_shape)
def depth_to_space(x: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    shape = exact(_spread_shape(shaped(x), block_size=block_size, data_format=data_format))
    if data_format == "NHWC":
        return x.reshape(*x.shape[:3], block_size, block_size, shape[3]).swapaxes(2, 3).reshape(shape)
    blocks = x.reshape(shape[0], block_size, block_size, shape[1], *x.shape[2:])
    return blocks.transpose(0, 3, 4, 1, 5, 2).reshape(shape)


def _deepened_shape(x: Static, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, depth = _image_sizes(x, block_size, data_format)
    height, width = _divided(height, block_size, "the height"), _divided(width, block_size, "the width")
    return _image_shape((batch, height, width, product(depth, block_size**2)), data_format)


@op("SpaceToDepth", "input: T -> output: T", shape=_deepened_shape)
def space_to_depth(x: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    shape = exact(_deepened_shape(shaped(x), block_size=block_size, data_format=data_format))
    if data_format == "NHWC":
        return x.reshape(*shape[:2], block_size, shape[2], block_size, x.shape[3]).swapaxes(2, 3).reshape(shape)
    blocks = x.reshape(*x.shape[:2], shape[2], block_size, shape[3], block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(shape)


def _blocked_axes(x: Static, block_shape: Static, paddings_or_crops: Static, name: str) -> list[Sizes] | None:
    """Return each blocked axis's size, the block's size, and the padding or cropping of both ends."""
    blocks = vector(block_shape, "block_shape")
    if blocks is None:
        return None
    if any(block is not None and block < 1 for block in blocks):
        raise InvalidArgumentError(f"block_shape must be positive, but is {list(blocks)}")
    amounts = pairs(paddings_or_crops, name, len(blocks)) or []
    shape = with_least_rank(x, 1 + len(blocks), "input")
    if shape is None:
        return None
    return [(size, block, total(*ends)) for size, block, ends in zip(shape[1:], blocks, amounts, strict=False)]


def _batched_shape(x: Static, block_shape: Static, paddings: Static) -> Shape:
    axes = _blocked_axes(x, block_shape, paddings, "paddings")
    if axes is None or x.shape is None:
        return unknown_sizes(x.rank)
    sizes = [_divided(total(size, amount), block, "the padded size") for size, block, amount in axes]
    return valid_shape((product(x.shape[0], *(block for _, block, _ in axes)), *sizes, *x.shape[1 + len(axes) :]))


@op(
    "SpaceToBatchND",
    "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T",
    "Tblock_shape: index = int32, Tpaddings: index = int32",
    shape=_batched_shape,
)
def space_to_batch(x: Array, block_shape: Array, paddings: Array) -> Array:
    shape = exact(_batched_shape(shaped(x), valued(block_shape), valued(paddings)))
    count = len(block_shape)
    padded = pad(x, np.pad(paddings, [(1, x.ndim - 1 - count), (0, 0)]))
    cut = [size for pair in zip(shape[1:], block_shape.tolist(), strict=False) for size in pair]
    blocks = padded.reshape(len(x), *cut, *shape[1 + count :])
    return np.moveaxis(blocks, range(2, 2 * count + 1, 2), range(count)).reshape(shape)


def _unbatched_shape(x: Static, block_shape: Static, crops: Static) -> Shape:
    axes = _blocked_axes(x, block_shape, crops, "crops")
    if axes is None or x.shape is None:
        return unknown_sizes(x.rank)
    batch = _divided(x.shape[0], product(*(block for _, block, _ in axes)), "the batch size")
    sizes = [total(product(size, block), amount and -amount) for size, block, amount in axes]
    return valid_shape((batch, *sizes, *x.shape[1 + len(axes) :]), "the cropped shape")


@op(
    "BatchToSpaceND",
    "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T",
    "Tblock_shape: index = int32, Tcrops: index = int32",
    shape=_unbatched_shape,
)
def batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    shape = exact(_unbatched_shape(shaped(x), valued(block_shape), valued(crops)))
    count = len(block_shape)
    blocks = x.reshape(*block_shape.tolist(), shape[0], *x.shape[1:])
    whole = np.moveaxis(blocks, range(count), range(2, 2 * count + 1, 2))
    whole = whole.reshape(shape[0], *(x.shape[1 : 1 + count] * block_shape.astype(np.int64)), *x.shape[1 + count :])
    return whole[box([0, *crops[:, 0].tolist()], shape[: 1 + count])]


def _square_block(x: Static, block_size: int) -> Array:
    _image_sizes(x, block_size, "NHWC")
    return np.array([block_size, block_size])


def _square_batched_shape(x: Static, paddings: Static, *, block_size: int) -> Shape:
    return _batched_shape(x, valued(_square_block(x, block_size)), paddings)


@op(
    "SpaceToBatch",
    "input: T, paddings: Tpaddings -> output: T",
    "Tpaddings: index = int32",
    shape=_square_batched_shape,
)
def space_to_batch_2d(x: Array, paddings: Array, *, block_size: int) -> Array:
    return space_to_batch(x, _square_block(shaped(x), block_size), paddings)


def _square_unbatched_shape(x: Static, crops: Static, *, block_size: int) -> Shape:
    return _unbatched_shape(x, valued(_square_block(x, block_size)), crops)


@op("BatchToSpace", "input: T, crops: Tidx -> output: T", "Tidx: index = int32", shape=_square_unbatched_shape)
def batch_to_space_2d(x: Array, crops: Array, *, block_size: int) -> Array:
    return batch_to_space(x, _square_block(shaped(x), block_size), crops)
