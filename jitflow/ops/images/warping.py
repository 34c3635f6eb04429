"""Projective transforms, by which Keras rotates, shifts and zooms images."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    check_choice,
    exact,
    filled,
    valid_shape,
    valued,
    with_rank,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images.resizing import new_sizes
from jitflow.ops.static import Static, unify

_ARGS = "images: dtype, transforms: float32, output_shape: int32"
_TYPES = "dtype: uint8|index|float"
_NO_FILL = np.zeros((), np.float32)


def _warped_shape(images: Static, transforms: Static, size: Static, fill_value: Static | None = None) -> Shape:
    batch, _, _, channels = with_rank(images, 4, "images")
    count, _ = exact(unify(with_rank(transforms, 2, "transforms"), (None, 8)))
    if batch is not None and count not in (None, 1, batch):
        raise InvalidArgumentError(f"there are {count} transforms for {batch} images")
    if fill_value:
        with_rank(fill_value, 0, "fill_value")
    return valid_shape((batch, *new_sizes(size, "output_shape"), channels))


def _folded(places: Array, size: int, fill_mode: str) -> Array:
    """Move places outside the image to the ones inside that they show."""
    if fill_mode == "CONSTANT":
        return places
    if fill_mode == "REFLECT" and size > 1:
        within = np.fmod(places, 2 * size)
        before = np.where(within < -size, within + 2 * size, -within - 1)
        places = np.where(places < 0, before, np.where(within < size, within, 2 * size - 1 - within))
    elif fill_mode == "WRAP" and size > 1:
        laps = np.trunc(np.abs(places) / (size - 1))
        places = np.where(
            places < 0, places + size * (laps + 1), np.where(places > size - 1, places - size * laps, places)
        )
    return places.clip(0, size - 1)


@op("ImageProjectiveTransformV2", f"{_ARGS} -> transformed_images: dtype", _TYPES, shape=_warped_shape)
@op(
    "ImageProjectiveTransformV3",
    f"{_ARGS}, fill_value: float32 -> transformed_images: dtype",
    _TYPES,
    shape=_warped_shape,
)
def warp(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Array = _NO_FILL,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Array:
    """Apply a projective transform to each image.

    Each transform maps the place of an output pixel to its place in the input.
    """
    check_choice(interpolation, "interpolation", "NEAREST", "BILINEAR")
    check_choice(fill_mode, "fill_mode", "CONSTANT", "NEAREST", "REFLECT", "WRAP")
    shape, fill = (
        exact(_warped_shape(*map(valued, (images, transforms, size, fill_value)))),
        fill_value.astype(images.dtype),
    )
    if not images.size:
        return filled(shape, fill)
    batch, height, width, _ = images.shape
    rows, columns = np.indices(shape[1:3], np.float32)
    matrices = np.pad(transforms, [(0, 0), (0, 1)], constant_values=1).T.reshape(3, 3, -1, 1, 1)
    across, down, depth = matrices[:, 0] * columns + matrices[:, 1] * rows + matrices[:, 2]
    ys, xs = _folded(down / depth, height, fill_mode), _folded(across / depth, width, fill_mode)

    def pixels(y: Array, x: Array) -> Array:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        places = (np.where(inside, each, 0).astype(np.intp) for each in (y, x))
        return np.where(inside[..., None], images[np.arange(batch)[:, None, None], *places], fill)

    if interpolation == "NEAREST":
        warped = pixels(*(np.trunc(each + np.copysign(0.5, each, dtype=np.float64)) for each in (ys, xs)))
    else:
        top, left = np.floor(ys), np.floor(xs)
        upper, lower = (_blend(pixels(y, left), pixels(y, left + 1), xs - left) for y in (top, top + 1))
        warped = _blend(upper, lower, ys - top)
    return np.where(depth[..., None] == 0, fill, warped)


def _blend(first: Array, second: Array, fraction: Array) -> Array:
    """Interpolate in TensorFlow's order, since integer pixels are then rounded down."""
    return (1 - fraction[..., None]) * first.astype(np.float32) + fraction[..., None] * second.astype(np.float32)
