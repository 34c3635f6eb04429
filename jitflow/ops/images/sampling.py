"""Which input pixels each output pixel is made from, along one axis.

Places are worked out in float32 and in TensorFlow's order, since a last bit decides which pixel is nearest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError

_CUBIC_STEPS = 1024  # TensorFlow looks its cubic weights up in a table of this size
_LEAST_WEIGHT = 1000 * np.finfo(np.float32).tiny


class Axis(NamedTuple):
    size: int
    new_size: int
    align_corners: bool
    half_pixel_centers: bool

    @property
    def scale(self) -> np.float32:
        gaps = self.align_corners and self.new_size > 1
        return np.float32(self.size - gaps) / np.float32(self.new_size - gaps)

    def centres(self) -> Array:
        return (np.arange(self.new_size, dtype=np.float32) + 0.5 * self.half_pixel_centers) * self.scale

    def places(self) -> Array:
        return self.centres() - 0.5 * self.half_pixel_centers


class Taps(NamedTuple):
    """Two matrices, with a row for each output pixel."""

    sources: Array
    weights: Array

    def gather(self, images: Array, axis: int) -> Array:
        moved = images.swapaxes(axis, -1)
        total = np.zeros((*moved.shape[:-1], len(self.sources)), np.float32)
        for sources, weights in zip(self.sources.T, self.weights.T.astype(np.float32), strict=True):
            total += np.where(weights == 0, 0, moved[..., sources] * weights)
        return total.swapaxes(axis, -1)

    def scatter(self, gradient: Array, axis: int, size: int) -> Array:
        """Return the transpose of `gather`."""
        moved = gradient.swapaxes(axis, 0)
        total = np.zeros((size, *moved.shape[1:]), gradient.dtype)
        for (place, tap), weight in np.ndenumerate(self.weights):  # `np.add.at` is far slower on whole rows
            if weight:
                total[self.sources[place, tap]] += (moved[place] * weight).astype(total.dtype, copy=False)
        return total.swapaxes(axis, 0)


def neighbours(places: Array, size: int) -> tuple[Array, Array, Array]:
    """Return the pixels on either side of each place, and how far it lies from the first."""
    floor = np.floor(places)
    return _within(floor, size), _within(np.ceil(places), size), places - floor


def nearest(places: Array, size: int) -> Array:
    return _within(np.floor(places.astype(np.float64) + 0.5), size)


def nearest_sources(axis: Axis) -> Array:
    return nearest(axis.centres(), axis.size) if axis.align_corners else _within(axis.centres(), axis.size)


def nearest_taps(axis: Axis) -> Taps:
    return Taps(nearest_sources(axis)[:, None], np.ones((axis.new_size, 1), np.uint8))


def linear_taps(axis: Axis) -> Taps:
    before, after, fraction = neighbours(axis.places(), axis.size)
    return Taps(np.stack([before, after], 1), np.stack([1 - fraction, fraction], 1))


def cubic_taps(axis: Axis) -> Taps:
    places = axis.places()[:, None]
    floor, steps = np.floor(places), np.arange(-1, 3)
    distances = np.abs(np.rint((places - floor) * _CUBIC_STEPS) / _CUBIC_STEPS - steps)
    sources = _within(floor + steps, axis.size)
    if not axis.half_pixel_centers:
        return Taps(sources, _cubic(distances, -0.75))
    return Taps(sources, _normalised(_cubic(distances, -0.5) * (sources == floor + steps)))


def area_taps(axis: Axis) -> Taps:
    if axis.size == 1:
        return nearest_taps(axis)
    edges = np.arange(axis.new_size + 1, dtype=np.float32)[:, None] * axis.scale
    starts, ends = edges[:-1], edges[1:]
    sources = np.floor(starts) + np.arange(int(axis.scale) + 2)
    overlaps = np.maximum(np.minimum(ends, sources + 1) - np.maximum(starts, sources), 0)
    return Taps(_within(sources, axis.size), overlaps / axis.scale)


def filter_taps(size: int, new_size: int, scale: np.float32, shift: np.float32, name: str, antialias: bool) -> Taps:
    if name.lower() not in _FILTERS:
        raise InvalidArgumentError(f"kernel_type must be one of {', '.join(_FILTERS)}, not {name!r}")
    radius, weigh = _FILTERS[name.lower()]
    step = 1 / scale
    width = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = (np.arange(new_size, dtype=np.float32)[:, None] + 0.5) * step - step * shift
    first, last = np.ceil(centres - radius * width - 0.5), np.floor(centres + radius * width - 0.5)
    sources = _within(first, size) + np.arange(int(min(2 * np.ceil(radius * width) + 1, size)))
    used = (sources <= _within(last, size)) & (centres >= 0) & (centres <= size)
    distances = np.abs((sources.astype(np.float32) + 0.5 - centres) * (1 / width))
    return Taps(_within(sources, size), _normalised(np.where(used & (distances <= radius), weigh(distances), 0)))


def _within(places: Array, size: int) -> Array:
    return places.clip(0, size - 1).astype(np.intp)


def _normalised(weights: Array) -> Array:
    totals = weights.sum(1, keepdims=True)
    return weights / np.where(np.abs(totals) < _LEAST_WEIGHT, np.inf, totals)


def _cubic(x: Array, a: float) -> Array:
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


def _mitchell(x: Array) -> Array:
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9)


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius)


_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: 1 - x),
    "keyscubic": (2, lambda x: _cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


def between(first: Array, second: Array, fraction: Array) -> Array:
    return first + (second - first) * fraction
