"""Images: `[height, width, channels]`, or a batch. Colours are floats from 0 to 1, or integers over their range."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.arrays import integers, reverse, shape, squeeze
from jitflow.build.core import TensorLike, apply_op, assume_rank, call, composite, convert_to_tensor
from jitflow.build.families import unary
from jitflow.build.reductions import reduce_mean, reduce_prod, reduce_std, reduce_sum
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "combined_non_max_suppression",
    "convert_image_dtype", "crop_and_resize", "extract_patches", "flip_left_right", "flip_up_down", "grayscale_to_rgb",
    "hsv_to_rgb", "non_max_suppression", "non_max_suppression_with_scores", "per_image_standardization", "resize",
    "rgb_to_grayscale", "rgb_to_hsv",
]  # fmt: skip

_RESIZE_OPS = {"bilinear": "ResizeBilinear", "bicubic": "ResizeBicubic", "nearest": "ResizeNearestNeighbor"}
_RESIZE_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"} | {
    kernel: kernel for kernel in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
}

rgb_to_hsv, hsv_to_rgb = unary("RGBToHSV"), unary("HSVToRGB")


@composite
def resize(
    images: TensorLike,
    size: TensorLike,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """`images` at the `size` [height, width], as float32 unless the method is "nearest".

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
    kernel = _RESIZE_KERNELS[method]
    return call(
        "ScaleAndTranslate", x, size, _zoom(x, size), [0, 0], kernel_type=kernel, antialias=antialias, name=name
    )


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
    """Boxes `[y1, x1, y2, x2]`, in fractions of the image, each cut from its image and resized."""
    inputs = [image, boxes, box_indices, crop_size]
    return call("CropAndResize", *inputs, method=method, extrapolation_value=extrapolation_value, name=name)


def extract_patches(
    images: TensorLike, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """The window around each place, flattened into its channels."""
    attrs = {"ksizes": integers(sizes), "strides": integers(strides), "rates": integers(rates), "padding": padding}
    return apply_op("ExtractImagePatches", [images], attrs, name).outputs[0]


def flip_left_right(image: TensorLike, name: str | None = None) -> Tensor:
    """The mirror image."""
    return reverse(image, [-2], name)


def flip_up_down(image: TensorLike, name: str | None = None) -> Tensor:
    """The image upside down."""
    return reverse(image, [-3], name)


@composite
def convert_image_dtype(image: TensorLike, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """The same colours in another dtype. `saturate` clips the floats that lie outside an integer type's range."""
    x, dtype = convert_to_tensor(image), as_dtype(dtype)
    if x.dtype.is_integer and dtype.is_integer:
        old, new = np.iinfo(x.dtype.dtype).max + 1, np.iinfo(dtype.dtype).max + 1
        return (
            maths.cast(x // (old // new), dtype, name)
            if old > new
            else maths.multiply(maths.cast(x, dtype), new // old, name)
        )
    if x.dtype.is_integer:
        return maths.multiply(maths.cast(x, dtype), 1 / np.iinfo(x.dtype.dtype).max, name)
    if dtype.is_integer:
        limits = np.iinfo(dtype.dtype)
        x = x * (limits.max + 0.5)
        x = maths.clip_by_value(x, limits.min, limits.max) if saturate else x
    return maths.cast(x, dtype, name)


def _on_floats(image: TensorLike, change: Callable[[Tensor], Tensor], name: str | None) -> Tensor:
    x = convert_to_tensor(image)
    changed = change(x if x.dtype is dtypes.float16 else convert_image_dtype(x, dtypes.float32))
    return convert_image_dtype(changed, x.dtype, True, name)


@composite
def adjust_brightness(image: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """`delta` added to each channel."""
    return _on_floats(image, lambda x: x + delta, name)


@composite
def adjust_contrast(images: TensorLike, contrast_factor: TensorLike, name: str | None = None) -> Tensor:
    """Each channel's distance from its mean, times a factor."""
    return _on_floats(images, lambda x: call("AdjustContrastv2", x, contrast_factor), name)


@composite
def adjust_hue(image: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """The hue of an RGB image, turned by a fraction of the circle."""
    return _on_floats(image, lambda x: call("AdjustHue", x, delta), name)


@composite
def adjust_saturation(image: TensorLike, saturation_factor: TensorLike, name: str | None = None) -> Tensor:
    """The saturation of an RGB image, times a factor."""
    return _on_floats(image, lambda x: call("AdjustSaturation", x, saturation_factor), name)


@composite
def rgb_to_grayscale(images: TensorLike, name: str | None = None) -> Tensor:
    """One channel of brightness in place of three of colour."""
    return _on_floats(images, lambda x: reduce_sum(x * [0.2989, 0.587, 0.114], -1, True), name)


@composite
def grayscale_to_rgb(images: TensorLike, name: str | None = None) -> Tensor:
    """One channel, three times over."""
    x = convert_to_tensor(images)
    return call("ConcatV2", x, x, x, -1, name=name)


@composite
def per_image_standardization(image: TensorLike, name: str | None = None) -> Tensor:
    """Each image, shifted and scaled to mean 0 and variance 1."""
    x, axes = maths.cast(image, dtypes.float32), [-3, -2, -1]
    least = maths.rsqrt(maths.cast(reduce_prod(shape(x)[-3:]), dtypes.float32))
    return maths.divide(x - reduce_mean(x, axes, True), maths.maximum(reduce_std(x, axes, True), least), name)


def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = float("-inf"),
    name: str | None = None,
) -> Tensor:
    """The numbers of the best boxes, without those that overlap a better one too much."""
    return call("NonMaxSuppressionV3", boxes, scores, max_output_size, iou_threshold, score_threshold, name=name)


def non_max_suppression_with_scores(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = float("-inf"),
    soft_nms_sigma: TensorLike = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """As `non_max_suppression`, with the scores. With `soft_nms_sigma`, an overlap lowers a box's score."""
    inputs = [boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma]
    indices, kept_scores, _ = apply_op("NonMaxSuppressionV5", inputs, name=name).outputs
    return indices, kept_scores


def combined_non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size_per_class: TensorLike,
    max_total_size: TensorLike,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = float("-inf"),
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Suppression within each class of each image. Gives boxes, scores, classes and how many are valid."""
    inputs = [boxes, scores, max_output_size_per_class, max_total_size, iou_threshold, score_threshold]
    attrs = {"pad_per_class": pad_per_class, "clip_boxes": clip_boxes}
    return tuple(apply_op("CombinedNonMaxSuppression", inputs, attrs, name).outputs)
