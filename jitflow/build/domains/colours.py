"""The colours of images: floats from 0 to 1, or integers over their range."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.arrays import shape
from jitflow.build.core import DTypeLike, TensorLike, call, composite, convert_to_tensor
from jitflow.build.reductions import reduce_mean, reduce_prod, reduce_std, reduce_sum
from jitflow.build.tensor import Tensor
from jitflow.build.transcendental import log
from jitflow.dtypes import as_dtype


@composite
def convert_image_dtype(image: TensorLike, dtype: DTypeLike, saturate: bool = False, name: str | None = None) -> Tensor:
    """Return the same colours in another dtype. `saturate` clips the floats outside an integer type's range."""
    x, dtype = convert_to_tensor(image), as_dtype(dtype)
    if x.dtype.is_integer and dtype.is_integer:
        old, new = np.iinfo(x.dtype.dtype).max + 1, np.iinfo(dtype.dtype).max + 1
        if old > new:
            return maths.cast(x // (old // new), dtype, name)
        return maths.multiply(maths.cast(x, dtype), new // old, name)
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
    """Return `delta` added to each channel."""
    return _on_floats(image, lambda x: x + delta, name)


@composite
def adjust_contrast(images: TensorLike, contrast_factor: TensorLike, name: str | None = None) -> Tensor:
    """Return each channel's distance from its mean, times a factor."""
    return _on_floats(images, lambda x: call("AdjustContrastv2", x, contrast_factor), name)


@composite
def adjust_hue(image: TensorLike, delta: TensorLike, name: str | None = None) -> Tensor:
    """Return the hue of an RGB image, turned by a fraction of the circle."""
    return _on_floats(image, lambda x: call("AdjustHue", x, delta), name)


@composite
def adjust_saturation(image: TensorLike, saturation_factor: TensorLike, name: str | None = None) -> Tensor:
    """Return the saturation of an RGB image, times a factor."""
    return _on_floats(image, lambda x: call("AdjustSaturation", x, saturation_factor), name)


def rgb_to_hsv(images: TensorLike, name: str | None = None) -> Tensor:
    """Return hue, saturation and value in place of red, green and blue, all as floats from 0 to 1."""
    return call("RGBToHSV", images, name=name)


def hsv_to_rgb(images: TensorLike, name: str | None = None) -> Tensor:
    """Return the reverse of `rgb_to_hsv`."""
    return call("HSVToRGB", images, name=name)


@composite
def rgb_to_grayscale(images: TensorLike, name: str | None = None) -> Tensor:
    """Return one channel of brightness in place of three of colour."""
    return _on_floats(images, lambda x: reduce_sum(x * [0.2989, 0.587, 0.114], -1, True), name)


@composite
def grayscale_to_rgb(images: TensorLike, name: str | None = None) -> Tensor:
    """Return one channel, three times over."""
    x = convert_to_tensor(images)
    return call("ConcatV2", x, x, x, -1, name=name)


@composite
def per_image_standardization(image: TensorLike, name: str | None = None) -> Tensor:
    """Return each image, shifted and scaled to mean 0 and variance 1."""
    x, axes = maths.cast(image, dtypes.float32), [-3, -2, -1]
    least = maths.rsqrt(maths.cast(reduce_prod(shape(x)[-3:]), dtypes.float32))
    return maths.divide(x - reduce_mean(x, axes, True), maths.maximum(reduce_std(x, axes, True), least), name)


@composite
def psnr(a: TensorLike, b: TensorLike, max_val: TensorLike, name: str | None = None) -> Tensor:
    """Return each pair of images' peak signal-to-noise ratio, in decibels. `max_val` is the brightest value."""
    a = convert_to_tensor(a)
    a, b, peak = (convert_image_dtype(x, dtypes.float32) for x in (a, b, maths.cast(max_val, a.dtype)))
    return maths.multiply(
        log(peak * peak / reduce_mean(maths.squared_difference(a, b), [-3, -2, -1])), 10 / np.log(10), name
    )
