"""Hue, saturation and contrast."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import shaped, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static

_ADJUSTED_TYPES = "T: float16|float32 = float32"


def _colours_shape(images: Static) -> Shape:
    shape = with_least_rank(images, 1, "images")
    if shape and shape[-1] not in (None, 3):
        raise InvalidArgumentError(f"the images must have 3 channels, not {shape[-1]}")
    return shape and (*shape[:-1], 3)


def _adjusted_shape(images: Static, amount: Static) -> Shape:
    with_rank(amount, 0, "the adjustment")
    return with_least_rank(images, 3, "images")


def _channels(images: Array) -> Array:
    _colours_shape(shaped(images))
    return np.moveaxis(images.astype(np.float64 if images.dtype == np.float64 else np.float32), -1, 0)


def _hue_and_extremes(images: Array) -> tuple[Array, Array, Array]:
    red, green, blue = channels = _channels(images)
    low, high = channels.min(0), channels.max(0)
    spread = high - low
    sixths = np.select([red == high, green == high], [green - blue, blue - red + 2 * spread], red - green + 4 * spread)
    return np.where(spread > 0, sixths / (6 * spread) % 1, 0), low, high


def _colours(hue: Array, low: Array, high: Array) -> Array:
    sixths = 6 * hue
    shares = np.stack([np.abs(sixths - 3) - 1, 2 - np.abs(sixths - 2), 2 - np.abs(sixths - 4)], -1).clip(0, 1)
    return low[..., None] + (high - low)[..., None] * shares


@op("RGBToHSV", "images: T -> output: T", "T: float = float32", shape=_colours_shape)
def rgb_to_hsv(images: Array) -> Array:
    hue, low, high = _hue_and_extremes(images)
    return np.stack([hue, np.where(high > 0, (high - low) / high, 0), high], -1)


@op("HSVToRGB", "images: T -> output: T", "T: float = float32", shape=_colours_shape)
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _channels(images)
    return _colours(hue, (1 - saturation) * value, value)


@op("AdjustHue", "images: T, delta: float32 -> output: T", _ADJUSTED_TYPES, check=_adjusted_shape)
def adjust_hue(images: Array, delta: Array) -> Array:
    hue, low, high = _hue_and_extremes(images)
    return _colours((hue + delta) % 1, low, high)


@op("AdjustSaturation", "images: T, scale: float32 -> output: T", _ADJUSTED_TYPES, check=_adjusted_shape)
def adjust_saturation(images: Array, scale: Array) -> Array:
    hsv = rgb_to_hsv(images)
    hsv[..., 1] = (hsv[..., 1] * scale).clip(0, 1)
    return hsv_to_rgb(hsv)


@op("AdjustContrastv2", "images: T, contrast_factor: float32 -> output: T", _ADJUSTED_TYPES, check=_adjusted_shape)
def adjust_contrast(images: Array, factor: Array) -> Array:
    if not images.size:
        return images
    mean = images.mean((-3, -2), np.float64, keepdims=True).astype(np.float32)
    return (images - mean) * factor + mean
