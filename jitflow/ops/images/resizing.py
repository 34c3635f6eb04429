"""Resizing and cropping batches of images, which have their channels last."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OutOfRangeError
from jitflow.ops.arguments import Sizes, check_choice, exact, shaped, valid_shape, valued, vector, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images import sampling
from jitflow.ops.images.sampling import Axis, Taps
from jitflow.ops.neural.windows import Sliding, taps
from jitflow.ops.static import Static, shape_text, unify

_TO_FLOATS = "images: T, size: int32 -> resized_images: float32"
_GRADIENT = "grads: float32, original_image: T -> output: T"


def _new_sizes(size: Static, name: str) -> Sizes:
    sizes = vector(size, name, 2) or ()
    if any(length is not None and length < 1 for length in sizes):
        raise InvalidArgumentError(f"{name} must be positive, but is {list(sizes)}")
    return sizes


def _resized_shape(images: Static, size: Static, *_: Static) -> Shape:
    batch, _height, _width, channels = with_rank(images, 4, "images")
    return valid_shape((batch, *_new_sizes(size, "size"), channels))


def _check_pixels(shape: tuple[int, ...]) -> None:
    if 0 in shape[1:]:
        raise InvalidArgumentError(f"images of shape {shape_text(shape)} have no pixels")


def _axes(images: Static, size: Array, align_corners: bool, half_pixel_centers: bool) -> tuple[Axis, Axis]:
    if align_corners and half_pixel_centers:
        raise InvalidArgumentError("align_corners and half_pixel_centers cannot both be set")
    old, new = exact(images), exact(_resized_shape(images, valued(size)))
    _check_pixels(old)
    np.empty(new, np.uint8)  # a result too large for memory fails here, before its taps are worked out
    rows, columns = (Axis(old[axis], new[axis], align_corners, half_pixel_centers) for axis in (1, 2))
    return rows, columns


def _resample(images: Array, rows: Taps, columns: Taps) -> Array:
    return columns.gather(rows.gather(images.astype(np.float32), 1), 2)


def _between(first: Array, second: Array, fraction: Array) -> Array:
    return first + (second - first) * fraction


@op("ResizeBilinear", _TO_FLOATS, "T: real", shape=_resized_shape)
def resize_bilinear(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    rows, columns = _axes(shaped(images), size, align_corners, half_pixel_centers)
    images = images.astype(np.float32, copy=False)
    if size.tolist() == [rows.size, columns.size]:
        return images
    top, bottom, down = sampling.neighbours(rows.places(), rows.size)
    left, right, across = sampling.neighbours(columns.places(), columns.size)
    lines = _between(images.take(left, 2), images.take(right, 2), across[:, None])
    return _between(lines.take(top, 1), lines.take(bottom, 1), down[:, None, None])


@op("ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T", "T: real", shape=_resized_shape)
def resize_nearest_neighbor(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    rows, columns = map(sampling.nearest_sources, _axes(shaped(images), size, align_corners, half_pixel_centers))
    return images.take(columns, 2).take(rows, 1)


@op("ResizeBicubic", _TO_FLOATS, "T: real", shape=_resized_shape)
def resize_bicubic(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    return _resample(images, *map(sampling.cubic_taps, _axes(shaped(images), size, align_corners, half_pixel_centers)))


@op("ResizeArea", _TO_FLOATS, "T: real", shape=_resized_shape)
def resize_area(images: Array, size: Array, *, align_corners: bool = False) -> Array:
    return _resample(images, *map(sampling.area_taps, _axes(shaped(images), size, align_corners, False)))


@op(
    "ScaleAndTranslate",
    "images: T, size: int32, scale: float32, translation: float32 -> resized_images: float32",
    "T: real",
    shape=_resized_shape,
)
def scale_and_translate(
    images: Array,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    axes = _axes(shaped(images), size, False, False)
    vector(shaped(scale), "scale", 2)
    vector(shaped(translation), "translation", 2)
    if not (scale > 0).all() or not np.isfinite([scale, 1 / scale, translation / scale]).all():
        raise InvalidArgumentError(f"cannot scale by {scale.tolist()} and translate by {translation.tolist()}")
    rows, columns = (
        sampling.filter_taps(axis.size, axis.new_size, factor, shift, kernel_type, antialias)
        for axis, factor, shift in zip(axes, scale, translation, strict=True)
    )
    return _resample(images, rows, columns)


def _spread(gradient: Array, shape: Shape, taps_of: Callable[[Axis], Taps], *alignment: bool) -> Array:
    rows, columns = _axes(Static(shape), np.array(gradient.shape[1:3]), *alignment)
    return taps_of(rows).scatter(taps_of(columns).scatter(gradient, 2, columns.size), 1, rows.size)


def _original_shape(gradient: Static, original: Static) -> Shape:
    batch, _, _, channels = with_rank(gradient, 4, "grads")
    return unify((batch, None, None, channels), with_rank(original, 4, "original_image"))


@op("ResizeBilinearGrad", _GRADIENT, "T: float", shape=_original_shape)
def resize_bilinear_grad(
    gradient: Array, original: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    shape = _original_shape(shaped(gradient), shaped(original))
    return _spread(gradient, shape, sampling.linear_taps, align_corners, half_pixel_centers)


@op("ResizeBicubicGrad", _GRADIENT, "T: float32|float64", shape=_original_shape)
def resize_bicubic_grad(
    gradient: Array, original: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    shape = _original_shape(shaped(gradient), shaped(original))
    return _spread(gradient, shape, sampling.cubic_taps, align_corners, half_pixel_centers)


@op("ResizeNearestNeighborGrad", "grads: T, size: int32 -> output: T", "T: real", shape=_resized_shape)
def resize_nearest_neighbor_grad(
    gradient: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    shape = _resized_shape(shaped(gradient), valued(size))
    return _spread(gradient, shape, sampling.nearest_taps, align_corners, half_pixel_centers)


def _crops_shape(images: Static, boxes: Static, owners: Static, size: Static) -> Shape:
    channels = with_rank(images, 4, "image")[3]
    count, _ = exact(unify(with_rank(boxes, 2, "boxes"), (*with_rank(owners, 1, "box_ind"), 4)))
    return valid_shape((count, *_new_sizes(size, "crop_size"), channels))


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
    _check_pixels(images.shape[:3])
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
        upper, lower = (_between(pixels(rows, left), pixels(rows, right), across[..., None]) for rows in (top, bottom))
        sampled = _between(upper, lower, down[..., None])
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
