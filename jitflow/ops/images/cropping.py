"""Cutting boxes and patches out of batches of images."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OutOfRangeError
from jitflow.ops.arguments import check_choice, exact, shaped, valid_shape, valued, vector, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images import sampling
from jitflow.ops.images.resizing import check_pixels, new_sizes
from jitflow.ops.neural.windows import Dilated, taps
from jitflow.ops.static import Static, unify


def _crops_shape(images: Static, boxes: Static, owners: Static, size: Static) -> Shape:
    channels = with_rank(images, 4, "image")[3]
    count, _ = exact(unify(with_rank(boxes, 2, "boxes"), (*with_rank(owners, 1, "box_ind"), 4)))
    return valid_shape((count, *new_sizes(size, "crop_size"), channels))


def _crop_places(start: Array, end: Array, size: int, count: int) -> Array:
    """Return a row of places for each box."""
    if count == 1:
        return (0.5 * (start + end) * (size - 1))[:, None]
    steps = (end - start) * (size - 1) / (count - 1)
    return (start * (size - 1))[:, None] + np.arange(count, dtype=np.float32) * steps[:, None]


def _grid(images: tuple[int, ...], boxes: Array, owners: Array, crops: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Return the row and the column that each pixel of each crop shows, and whether there is one."""
    check_pixels(images[:3])
    check_pixels(crops[:3])
    if not np.isfinite(boxes).all():
        raise InvalidArgumentError("the boxes hold a coordinate that is not finite")
    batch, height, width, _ = images
    if ((owners < 0) | (owners >= batch)).any():
        raise OutOfRangeError(f"box_ind has values outside [0, {batch})")
    ys = _crop_places(boxes[:, 0], boxes[:, 2], height, crops[1])[:, :, None]
    xs = _crop_places(boxes[:, 1], boxes[:, 3], width, crops[2])[:, None, :]
    return np.nan_to_num(ys), np.nan_to_num(xs), (ys >= 0) & (ys <= height - 1) & (xs >= 0) & (xs <= width - 1)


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
    _, height, width, _ = images.shape
    ys, xs, inside = _grid(images.shape, boxes, owners, crops.shape)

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


def _check_gradient(gradient: Static, images: Shape, boxes: Static, owners: Static) -> None:
    unify(with_rank(gradient, 4, "grads"), _crops_shape(Static(images), boxes, owners, Static()))


def _uncropped_shape(gradient: Static, boxes: Static, owners: Static, image_size: Static) -> Shape:
    shape = valid_shape(vector(image_size, "image_size", 4), "image_size")
    _check_gradient(gradient, shape, boxes, owners)
    return shape


@op(
    "CropAndResizeGradImage",
    "grads: float32, boxes: float32, box_ind: int32, image_size: int32 -> output: T",
    "T: float",
    shape=_uncropped_shape,
)
def crop_image_gradient(
    gradient: Array, boxes: Array, owners: Array, image_size: Array, *, method: str = "bilinear"
) -> Array:
    check_choice(method, "method", "bilinear", "nearest")
    result = np.zeros(exact(_uncropped_shape(*map(valued, (gradient, boxes, owners, image_size)))), np.float32)
    ys, xs, inside = _grid(result.shape, boxes, owners, gradient.shape)

    def shares(places: Array, size: int) -> list[tuple[Array, Any]]:
        if method == "nearest":
            return [(sampling.nearest(places, size), 1)]
        before, after, fraction = sampling.neighbours(places, size)
        return [(before, 1 - fraction), (after, fraction)]

    for (rows, down), (columns, across) in itertools.product(shares(ys, result.shape[1]), shares(xs, result.shape[2])):
        amounts = np.where(inside[..., None], gradient * np.asarray(down * across)[..., None], 0)
        np.add.at(result, (owners[:, None, None], rows, columns), amounts)
    return result


def _boxes_shape(gradient: Static, images: Static, boxes: Static, owners: Static) -> Shape:
    _check_gradient(gradient, images.shape, boxes, owners)
    return with_rank(boxes, 2, "boxes")


@op(
    "CropAndResizeGradBoxes",
    "grads: float32, image: T, boxes: float32, box_ind: int32 -> output: float32",
    "T: real",
    check=_boxes_shape,
)
def crop_boxes_gradient(
    gradient: Array, images: Array, boxes: Array, owners: Array, *, method: str = "bilinear"
) -> Array:
    check_choice(method, "method", "bilinear")
    ys, xs, inside = _grid(images.shape, boxes, owners, gradient.shape)
    (*rows, down), (*columns, across) = (
        sampling.neighbours(ys, images.shape[1]),
        sampling.neighbours(xs, images.shape[2]),
    )
    upper_left, upper_right, lower_left, lower_right = (
        (images[owners[:, None, None], y, x] * gradient).sum(3) * inside for y in rows for x in columns
    )
    by_row = sampling.between(lower_left - upper_left, lower_right - upper_right, across).sum(2)
    by_column = sampling.between(upper_right - upper_left, lower_right - lower_left, down).sum(1)
    # Each place is linear in the two edges of its box.
    start, end = np.eye(2, dtype=np.float32)
    top, bottom = _crop_places(start, end, images.shape[1], gradient.shape[1]) @ by_row.T
    left, right = _crop_places(start, end, images.shape[2], gradient.shape[2]) @ by_column.T
    return np.stack([top, left, bottom, right], 1)


def _patches_shape(images: Static, *, ksizes: tuple[int, ...], window: Dilated) -> Shape:
    sliding = window.sliding()
    batch, height, width, channels = with_rank(images, 4, "images")
    rows, columns = sliding.layout.spatial(ksizes, "ksizes")
    depth = None if channels is None else rows * columns * channels
    return valid_shape((batch, *sliding.places((height, width), (rows, columns)), depth))


@op("ExtractImagePatches", "images: T -> patches: T", "T: number|bool", shape=_patches_shape)
def extract_image_patches(images: Array, *, ksizes: tuple[int, ...], window: Dilated) -> Array:
    shape = exact(_patches_shape(shaped(images), ksizes=ksizes, window=window))
    patches = np.zeros((*shape[:3], *ksizes[1:3], images.shape[3]), images.dtype)
    spans = window.sliding().spans(images.shape[1:3], ksizes[1:3])
    for tap, written, read in taps(spans):
        patches[:, :, :, tap[0], tap[1]][written] = images[read]
    return patches.reshape(shape)
