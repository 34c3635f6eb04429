"""Resizing, cropping, padding and turning images."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.arrays import integers, reverse, shape, squeeze
from jitflow.build.core import TensorLike, apply_op, assume_rank, call, composite, convert_to_tensor
from jitflow.build.domains.random import uniform
from jitflow.build.gathering import where
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError

_RESIZE_OPS = {"bilinear": "ResizeBilinear", "bicubic": "ResizeBicubic", "nearest": "ResizeNearestNeighbor"}
_RESIZE_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"} | {
    kernel: kernel for kernel in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
}


@composite
def resize(
    images: TensorLike,
    size: TensorLike,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `images` at the `size` [height, width], as float32 unless the method is "nearest".

    The other methods are "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian" and "mitchellcubic".
    """
    x, size = convert_to_tensor(images), maths.cast(size, dtypes.int32)
    if assume_rank(x) == 3:
        return squeeze(resize(x[None], size, method, preserve_aspect_ratio, antialias), 0, name)
    if preserve_aspect_ratio:
        fit = call("Min", _zoom(x, size), 0) * maths.cast(shape(x)[1:3], dtypes.float32)
        size = maths.cast(maths.maximum(maths.round(fit), 1), dtypes.int32)
    if method == "area":
        return call("ResizeArea", x, size, name=name)
    if method == "nearest" or (method in _RESIZE_OPS and not antialias):
        return call(_RESIZE_OPS[method], x, size, half_pixel_centers=True, name=name)
    if method not in _RESIZE_KERNELS:
        raise InvalidArgumentError(f"there is no resize method {method!r}")
    kernel, zoom = _RESIZE_KERNELS[method], _zoom(x, size)
    return call("ScaleAndTranslate", x, size, zoom, [0, 0], kernel_type=kernel, antialias=antialias, name=name)


def _zoom(images: Tensor, size: Tensor) -> Tensor:
    return maths.cast(size, dtypes.float32) / maths.cast(shape(images)[1:3], dtypes.float32)


def crop_and_resize(
    image: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    crop_size: TensorLike,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Cut each box `[y1, x1, y2, x2]`, given in fractions of the image, from its image and resize it."""
    inputs = [image, boxes, box_indices, crop_size]
    return call("CropAndResize", *inputs, method=method, extrapolation_value=extrapolation_value, name=name)


def extract_patches(
    images: TensorLike,
    sizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
    name: str | None = None,
) -> Tensor:
    """Return the window around each place, flattened into its channels."""
    attrs = {"ksizes": integers(sizes), "strides": integers(strides), "rates": integers(rates), "padding": padding}
    return apply_op("ExtractImagePatches", [images], attrs, name).outputs[0]


def flip_left_right(image: TensorLike, name: str | None = None) -> Tensor:
    """Return the mirror image."""
    return reverse(image, [-2], name)


def flip_up_down(image: TensorLike, name: str | None = None) -> Tensor:
    """Return the image upside down."""
    return reverse(image, [-3], name)


@composite
def random_flip_left_right(image: TensorLike, seed: int | None = None, name: str | None = None) -> Tensor:
    """Return each image mirrored or not, with even odds."""
    x = convert_to_tensor(image)
    draws = uniform(shape(x)[:-3], seed=seed)
    is_flipped = draws > 0.5 if assume_rank(x) == 4 else draws < 0.5  # so that a seed flips what TensorFlow flips
    return where(is_flipped[..., None, None, None], flip_left_right(x), x, name)


@composite
def transpose(image: TensorLike, name: str | None = None) -> Tensor:
    """Return the image with its rows as columns."""
    x = convert_to_tensor(image)
    return call("Transpose", x, [0, 2, 1, 3] if assume_rank(x) == 4 else [1, 0, 2], name=name)


@composite
def rot90(image: TensorLike, k: int = 1, name: str | None = None) -> Tensor:
    """Return the image after `k` quarter turns against the clock."""
    return reverse(transpose(image) if k % 2 else image, [[], [-3], [-3, -2], [-2]][k % 4], name)


@composite
def crop_to_bounding_box(
    image: TensorLike,
    offset_height: TensorLike,
    offset_width: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Return the box of the target size whose top left corner is at the offsets. It must lie inside the image."""
    x = convert_to_tensor(image)
    batch = int(assume_rank(x) == 4)
    begin, size = [0] * batch + [offset_height, offset_width, 0], [-1] * batch + [target_height, target_width, -1]
    return call("Slice", x, begin, size, name=name)


@composite
def pad_to_bounding_box(
    image: TensorLike,
    offset_height: TensorLike,
    offset_width: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Return zeros of the target size, with the image at the offsets. It must fit."""
    x = convert_to_tensor(image)
    below, beside = target_height - offset_height - shape(x)[-3], target_width - offset_width - shape(x)[-2]
    paddings = [[0, 0]] * (assume_rank(x) == 4) + [[offset_height, below], [offset_width, beside], [0, 0]]
    return call("Pad", x, paddings, name=name)


@composite
def central_crop(image: TensorLike, central_fraction: float, name: str | None = None) -> Tensor:
    """Return the middle of the image, with that fraction of its height and of its width."""
    if not 0 < central_fraction <= 1:
        raise InvalidArgumentError(f"central_fraction must be above 0 and at most 1, not {central_fraction}")
    x = convert_to_tensor(image)
    height, width = shape(x)[-3], shape(x)[-2]
    sizes = [maths.cast(size, dtypes.float64) for size in (height, width)]
    top, left = (maths.cast((size - size * central_fraction) / 2, dtypes.int32) for size in sizes)
    return crop_to_bounding_box(x, top, left, height - 2 * top, width - 2 * left, name)


@composite
def resize_with_crop_or_pad(
    image: TensorLike, target_height: TensorLike, target_width: TensorLike, name: str | None = None
) -> Tensor:
    """Return the image at the target size, by cutting its edges or by putting zeros around it."""
    x = convert_to_tensor(image)
    size, target = shape(x)[-3:-1], convert_to_tensor([target_height, target_width], dtypes.int32)
    cut, margin = maths.maximum(size - target, 0) // 2, maths.maximum(target - size, 0) // 2
    kept = maths.minimum(size, target)
    x = crop_to_bounding_box(x, cut[0], cut[1], kept[0], kept[1])
    return pad_to_bounding_box(x, margin[0], margin[1], target_height, target_width, name)


@composite
def resize_with_pad(
    image: TensorLike,
    target_height: TensorLike,
    target_width: TensorLike,
    method: str = "bilinear",
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the image resized, in proportion, to fit the target size, with zeros around it."""
    x = convert_to_tensor(image)
    size, target = (maths.cast(each, dtypes.float32) for each in (shape(x)[-3:-1], [target_height, target_width]))
    fit = size / call("Max", size / target, 0)
    margin = maths.cast(maths.maximum((target - fit) / 2, 0), dtypes.int32)
    resized = resize(x, fit, method, antialias=antialias)
    return pad_to_bounding_box(resized, margin[0], margin[1], target_height, target_width, name)


@composite
def random_crop(value: TensorLike, size: TensorLike, seed: int | None = None, name: str | None = None) -> Tensor:
    """Return a block of `size`, which has an entry for every axis, from a random place in `value`."""
    x, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32)
    draws = uniform(shape(size), 0, 2**31 - 1, dtypes.int32, seed)
    return call("Slice", x, draws % maths.maximum(shape(x) - size + 1, 1), size, name=name)
