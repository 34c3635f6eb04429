"""Resizing batches of images, which have their channels last."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Sizes, exact, shaped, valid_shape, valued, vector, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.images import sampling
from jitflow.ops.images.sampling import Axis, Taps
from jitflow.ops.static import Static, shape_text, unify

_TO_FLOATS = "images: T, size: int32 -> resized_images: float32"
_GRADIENT = "grads: float32, original_image: T -> output: T"


class Alignment(AttrGroup):
    align_corners: bool = False
    half_pixel_centers: bool = False


class _Filter(AttrGroup):
    kernel_type: str = "lanczos3"
    antialias: bool = True


def new_sizes(size: Static, name: str) -> Sizes:
    sizes = vector(size, name, 2) or ()
    if any(length is not None and length < 1 for length in sizes):
        raise InvalidArgumentError(f"{name} must be positive, but is {list(sizes)}")
    return sizes


def _resized_shape(images: Static, size: Static, *_: Static) -> Shape:
    batch, _height, _width, channels = with_rank(images, 4, "images")
    return valid_shape((batch, *new_sizes(size, "size"), channels))


def check_pixels(shape: tuple[int, ...]) -> None:
    if 0 in shape[1:]:
        raise InvalidArgumentError(f"images of shape {shape_text(shape)} have no pixels")


def _axes(images: Static, size: Array, alignment: Alignment) -> tuple[Axis, Axis]:
    if alignment.align_corners and alignment.half_pixel_centers:
        raise InvalidArgumentError("align_corners and half_pixel_centers cannot both be set")
    old, new = exact(images), exact(_resized_shape(images, valued(size)))
    check_pixels(old)
    np.empty(new, np.uint8)  # a result too large for memory fails here, before its taps are worked out
    rows, columns = (Axis(old[axis], new[axis], **vars(alignment)) for axis in (1, 2))
    return rows, columns


def _resample(images: Array, rows: Taps, columns: Taps) -> Array:
    return columns.gather(rows.gather(images.astype(np.float32), 1), 2)


@op("ResizeBilinear", _TO_FLOATS, "T: real", shape=_resized_shape, widens=True)
def resize_bilinear(images: Array, size: Array, *, alignment: Alignment) -> Array:
    rows, columns = _axes(shaped(images), size, alignment)
    images = images.astype(np.float32, copy=False)
    if size.tolist() == [rows.size, columns.size]:
        return images
    top, bottom, down = sampling.neighbours(rows.places(), rows.size)
    left, right, across = sampling.neighbours(columns.places(), columns.size)
    lines = sampling.between(images.take(left, 2), images.take(right, 2), across[:, None])
    return sampling.between(lines.take(top, 1), lines.take(bottom, 1), down[:, None, None])


@op("ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T", "T: real", shape=_resized_shape)
def resize_nearest_neighbor(images: Array, size: Array, *, alignment: Alignment) -> Array:
    rows, columns = map(sampling.nearest_sources, _axes(shaped(images), size, alignment))
    return images.take(columns, 2).take(rows, 1)


@op("ResizeBicubic", _TO_FLOATS, "T: real", shape=_resized_shape)
def resize_bicubic(images: Array, size: Array, *, alignment: Alignment) -> Array:
    return _resample(images, *map(sampling.cubic_taps, _axes(shaped(images), size, alignment)))


@op("ResizeArea", _TO_FLOATS, "T: real", shape=_resized_shape)
def resize_area(images: Array, size: Array, *, align_corners: bool = False) -> Array:
    return _resample(
        images, *map(sampling.area_taps, _axes(shaped(images), size, Alignment(align_corners=align_corners)))
    )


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
    weighing: _Filter,
) -> Array:
    return _resample(images, *_scaled_taps(shaped(images), size, scale, translation, weighing))


def _scaled_taps(images: Static, size: Array, scale: Array, translation: Array, weighing: _Filter) -> tuple[Taps, Taps]:
    axes = _axes(images, size, Alignment())
    vector(shaped(scale), "scale", 2)
    vector(shaped(translation), "translation", 2)
    if not (scale > 0).all() or not np.isfinite([scale, 1 / scale, translation / scale]).all():
        raise InvalidArgumentError(f"cannot scale by {scale.tolist()} and translate by {translation.tolist()}")
    rows, columns = (
        sampling.filter_taps(axis.size, axis.new_size, factor, shift, weighing.kernel_type, weighing.antialias)
        for axis, factor, shift in zip(axes, scale, translation, strict=True)
    )
    return rows, columns


def _spread(gradient: Array, shape: Shape, taps_of: Callable[[Axis], Taps], alignment: Alignment) -> Array:
    rows, columns = _axes(Static(shape), np.array(gradient.shape[1:3]), alignment)
    return taps_of(rows).scatter(taps_of(columns).scatter(gradient, 2, columns.size), 1, rows.size)


def _original_shape(gradient: Static, original: Static) -> Shape:
    batch, _, _, channels = with_rank(gradient, 4, "grads")
    return unify((batch, None, None, channels), with_rank(original, 4, "original_image"))


@op("ResizeBilinearGrad", _GRADIENT, "T: float", shape=_original_shape)
def resize_bilinear_grad(gradient: Array, original: Array, *, alignment: Alignment) -> Array:
    shape = _original_shape(shaped(gradient), shaped(original))
    return _spread(gradient, shape, sampling.linear_taps, alignment)


@op("ResizeBicubicGrad", _GRADIENT, "T: float32|float64", shape=_original_shape)
def resize_bicubic_grad(gradient: Array, original: Array, *, alignment: Alignment) -> Array:
    shape = _original_shape(shaped(gradient), shaped(original))
    return _spread(gradient, shape, sampling.cubic_taps, alignment)


@op("ResizeNearestNeighborGrad", "grads: T, size: int32 -> output: T", "T: real", shape=_resized_shape)
def resize_nearest_neighbor_grad(gradient: Array, size: Array, *, alignment: Alignment) -> Array:
    shape = _resized_shape(shaped(gradient), valued(size))
    if not gradient.size:
        return np.zeros(exact(shape), gradient.dtype)
    return _spread(gradient, shape, sampling.nearest_taps, alignment)


@op(
    "ScaleAndTranslateGrad",
    "grads: T, original_image: T, scale: float32, translation: float32 -> output: T",
    "T: float32",
    shape=lambda gradient, original, *_: _original_shape(gradient, original),
)
def scale_and_translate_grad(
    gradient: Array,
    original: Array,
    scale: Array,
    translation: Array,
    *,
    weighing: _Filter,
) -> Array:
    _, height, width, _ = exact(_original_shape(shaped(gradient), shaped(original)))
    rows, columns = _scaled_taps(shaped(original), np.array(gradient.shape[1:3]), scale, translation, weighing)
    return rows.scatter(columns.scatter(gradient, 2, width), 1, height)
