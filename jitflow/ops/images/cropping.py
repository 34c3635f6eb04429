"""Cutting boxes and patches out of batches of images."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OutOfRangeError
from jitflow.ops.arguments import check_choice, exact, shaped, valid_shape, valued, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images import sampling
from jitflow.ops.images.resizing import check_pixels, new_sizes
from jitflow.ops.neural.windows import Sliding, taps
from jitflow.ops.static import Static, unify


def _crops_shape(images: Static, boxes: Static, owners: Static, size: Static) -> Shape:
    channels = with_rank(images, 4, "image")[3]
    count, _ = exact(unify(with_rank(boxes, 2, "boxes"), (*with_rank(owners, 1, "box_ind"), 4)))
    return valid_shape((count, *new_sizes(size, "crop_size"), channels))


def _crop_places(start: Array, end: Array, size: int, count: int) -> Array:
    """A row of places for each box."""
    if count == 1:
        return (0.5 * (start + end) * (size - 1))[:, None]
    steps = (end - start) * (size - 1) / (count - 1)
    return (start * (size - 1))[:, None] + np.arange(count, dtype=np.float32) * steps[:, None]


@op(
    "CropAndResize",
    "image: T, boxes: float32, box_ind: int32, crop_size: int32 -> crops: float32",
    "T: real",
    shape=_crops_shape,
)
def crop_and_resize(
    images: Array,
    boxes: Array,
    owners: Array,
    size: Array,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    check_choice(method, "method", "bilinear", "nearest")
    crops = np.full(exact(_crops_shape(*map(valued, (images, boxes, owners, size)))), extrapolation_value, "f")
    check_pixels(images.shape[:3])
    if not np.isfinite(boxes).all():
        raise InvalidArgumentError("the boxes hold a coordinate that is not finite")
    batch, height, width, _ = images.shape
    if ((owners < 0) | (owners >= batch)).any():
        raise OutOfRangeError(f"box_ind has values outside [0, {batch})")
    ys = _crop_places(boxes[:, 0], boxes[:, 2], height, crops.shape[1])[:, :, None]
    xs = _crop_places(boxes[:, 1], boxes[:, 3], width, crops.shape[2])[:, None, :]
    inside = (ys >= 0) & (ys <= height - 1) & (xs >= 0) & (xs <= width - 1)
    ys, xs = np.nan_to_num(ys), np.nan_to_num(xs)

    def pixels(rows: Array, columns: Array) -> Array:
        return images[owners[:, None, None], rows, columns].astype(np.float32, copy=False)

    if method == "nearest":
        sampled = pixels(sampling.nearest(ys, height), sampling.nearest(xs, width))
    else:
        (top, bottom, down), (left, right, across) = sampling.neighbours(ys, height), sampling.neighbours(xs, width)
        upper, lower = (
            sampling.between(pixels(rows, left), pixels(rows, right), across[..., None]) for rows in (top, bottom)
        )
        sampled = sampling.between(upper, lower, down[..., None])
    np.copyto(crops, sampled, where=inside[..., None])
    return crops


def _patches_shape(
    images: Static, *, ksizes: tuple[int, ...], strides: tuple[int, ...], rates: tuple[int, ...], padding: str
) -> Shape:
    sliding = Sliding.of(4, "NHWC", strides, padding, dilations=rates)
    batch, height, width, channels = with_rank(images, 4, "images")
    rows, columns = sliding.layout.spatial(ksizes, "ksizes")
    depth = None if channels is None else rows * columns * channels
    return valid_shape((batch, *sliding.places((height, width), (rows, columns)), depth))


@op("ExtractImagePatches", "images: T -> patches: T", "T: number|bool", shape=_patches_shape)
def extract_image_patches(
    images: Array, *, ksizes: tuple[int, ...], strides: tuple[int, ...], rates: tuple[int, ...], padding: str
) -> Array:
    shape = exact(_patches_shape(shaped(images), ksizes=ksizes, strides=strides, rates=rates, padding=padding))
    patches = np.zeros((*shape[:3], *ksizes[1:3], images.shape[3]), images.dtype)
    spans = Sliding.of(4, "NHWC", strides, padding, dilations=rates).spans(images.shape[1:3], ksizes[1:3])
    for tap, written, read in taps(spans):
        patches[:, :, :, tap[0], tap[1]][written] = images[read]
    return patches.reshape(shape)
