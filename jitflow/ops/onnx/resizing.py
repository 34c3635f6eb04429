"""Resize and Upsample. Each axis in turn is a weighted sum of gathers; the usual images go to jitflow's resize ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Size,
    along,
    arange,
    choose,
    clip,
    gather,
    items_of,
    maximum,
    minimum,
    size_of,
    where,
)
from jitflow.ops.onnx.values import Value, cast, constant, op, vector
from jitflow.ops.onnx.windows import channels_first, channels_last
from jitflow.ops.static import normal_axis
from jitflow.ops.symbolic import is_same

_FLOAT = dtypes.float32  # in which ONNX Runtime works out coordinates, so that ties fall the same way
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda place: op("Ceil", place - 0.5),
    "round_prefer_ceil": lambda place: op("Floor", place + 0.5),
    "floor": lambda place: op("Floor", place),
    "ceil": lambda place: op("Ceil", place),
}


@dataclass(frozen=True)
class _Axis:
    number: int
    size: Size
    new_size: Size
    scale: Value
    is_exact: bool  # the scale is the ratio of the sizes
    roi: tuple[Value, Value] | None

    @property
    def is_unchanged(self) -> bool:
        return self.roi is None and self.scale.known is not None and bool(self.scale.known == 1)

    def sources(self, transformation: str) -> Value:
        """Return the coordinate in the input of each place in the output."""
        places, old, new = arange(self.new_size, _FLOAT), cast(self.size, _FLOAT), cast(self.new_size, _FLOAT)
        if transformation == "asymmetric":
            return places / self.scale
        if transformation == "align_corners":
            return places * (old - 1) / maximum(new - 1, 1)
        if self.roi is not None:
            start, end = self.roi
            spread = start * (old - 1) + places * (end - start) * (old - 1) / maximum(new - 1, 1)
            return where(new > 1, spread, (start + end) * 0.5 * (old - 1))
        centres = (places + 0.5) / self.scale
        formulas: dict[str, Callable[[], Value]] = {
            "half_pixel": lambda: centres - 0.5,
            "half_pixel_symmetric": lambda: old / 2 * (1 - new / (self.scale * old)) + centres - 0.5,
            "pytorch_half_pixel": lambda: where(new > 1, centres - 0.5, 0),
            "tf_half_pixel_for_nn": lambda: centres,
        }
        return constant(choose("coordinate_transformation_mode", transformation, formulas)())


@mapping("Upsample")
def upsample(x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    factors = constant(scales, _FLOAT)
    return resize(x, None, factors, opset=11, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="")


@mapping("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if opset < 11 and roi is not None:
        return upsample(x, roi, mode=mode)
    transformation = coordinate_transformation_mode
    crop = roi if transformation == "tf_crop_and_resize" else None
    every = _axes(x, axes, crop, scales, sizes, keep_aspect_ratio_policy)
    changed = [axis for axis in every if not axis.is_unchanged or transformation == "tf_half_pixel_for_nn"]
    radius = choose("mode", mode, {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2})
    if not antialias and (y := _native(x, changed, radius, transformation)) is not None:
        return y
    y = x if x.dtype.is_floating or not radius else cast(x, _FLOAT)
    places = [axis.sources(transformation) for axis in changed]
    for axis, sources in zip(changed, places, strict=True):
        if radius:
            stretch = minimum(axis.scale, 1) if antialias else constant(1, _FLOAT)
            y = _interpolated(y, axis, sources, stretch, radius, cubic_coeff_a, exclude_outside)
        else:
            y = gather(y, _indices(_nearest(sources, axis, nearest_mode), axis), axis.number)
    for axis, sources in zip(changed, places, strict=True):
        if axis.roi is not None:
            is_outside = (sources < 0) | (sources > cast(axis.size - 1, _FLOAT))
            y = where(along(is_outside, axis.number, x.rank), extrapolation_value, y)
    if y.dtype is not x.dtype:
        limits = np.iinfo(x.dtype.dtype)
        y = clip(op("Round", y) if radius > 1 or antialias else y, limits.min, limits.max)
    return cast(y, x.dtype)


def _axes(
    x: Value, axes: Sequence[int] | None, roi: Value | None, scales: Value | None, sizes: Value | None, policy: str
) -> list[_Axis]:
    numbers = [normal_axis(axis, x.rank) for axis in axes] if axes else list(range(x.rank))
    old, count = [size_of(x, axis) for axis in numbers], len(numbers)
    if sizes is not None and sizes.shape != (0,):
        new = items_of(sizes)
        factors = list(map(_ratio, new, old))
        exact = [policy == "stretch"] * count
        policies = {"stretch": None, "not_larger": minimum, "not_smaller": maximum}
        if extreme := choose("keep_aspect_ratio_policy", policy, policies):
            factors = [reduce(extreme, factors)] * count
            new = [_whole(factors[0] * cast(size, _FLOAT) + 0.5) for size in old]
    elif scales is not None and scales.shape in ((count,), (None,), None):
        factors = [cast(scales[place], _FLOAT) for place in range(count)]
        exact = [factor.known is not None and float(factor.known).is_integer() for factor in factors]
        new = [
            size * int(factor.array) if is_exact else _whole(factor * cast(size, _FLOAT))
            for size, factor, is_exact in zip(old, factors, exact, strict=True)
        ]
    else:
        raise InvalidArgumentError(f"it needs {count} scales or sizes")
    ends = None if roi is None else cast(roi, _FLOAT)
    crops = [None if ends is None else (ends[place], ends[place + count]) for place in range(count)]
    return list(map(_Axis, numbers, old, new, factors, exact, crops))


def _ratio(new: Size, old: Size) -> Value:
    (a,), (b,) = (constant(size).static.terms or (None,) for size in (new, old))
    return constant(1, _FLOAT) if is_same(a, b) else cast(new, _FLOAT) / cast(old, _FLOAT)


def _whole(size: Value) -> Size:
    size = cast(size, dtypes.int64)
    return size if size.known is None else int(size.known)


def _native(x: Value, changed: list[_Axis], radius: int, transformation: str) -> Value | None:
    """Return the result of ResizeBilinear, or None if that cannot give it."""
    is_image = x.dtype is dtypes.float32 and x.rank == 4 and all(axis.number > 1 and axis.is_exact for axis in changed)
    if transformation == "pytorch_half_pixel" and all(_exceeds_one(axis) for axis in changed):
        transformation = "half_pixel"
    if not (is_image and changed and radius == 1 and transformation in ("half_pixel", "asymmetric", "align_corners")):
        return None
    new = {axis: size_of(x, axis) for axis in (2, 3)} | {axis.number: axis.new_size for axis in changed}
    attrs = {"half_pixel_centers": transformation == "half_pixel", "align_corners": transformation == "align_corners"}
    size = cast(vector([new[2], new[3]]), dtypes.int32)
    return channels_first(op("ResizeBilinear", channels_last(x, 4), size, **attrs), 4)


def _exceeds_one(axis: _Axis) -> bool:
    if isinstance(axis.new_size, Value):
        return axis.scale.known is not None and bool(axis.scale.known >= 2)
    return bool(axis.new_size > 1)


def _nearest(sources: Value, axis: _Axis, nearest_mode: str) -> Value:
    if not nearest_mode:  # Upsample has no such attribute
        return where(axis.scale < 1, op("Ceil", sources), op("Floor", sources))
    return constant(choose("nearest_mode", nearest_mode, _ROUNDINGS)(sources))


def _indices(places: Value, axis: _Axis) -> Value:
    return clip(cast(places, dtypes.int64), 0, axis.size - 1)


def _interpolated(
    x: Value, axis: _Axis, sources: Value, stretch: Value, radius: int, coefficient: float, exclude_outside: int
) -> Value:
    """Resample one axis. A `stretch` below 1 widens the filter, which prevents aliasing."""
    reach, first = math.ceil(radius / float(stretch.array)), op("Floor", sources)
    places = [first + offset for offset in range(1 - reach, reach + 1)]
    weights = [filter_weight(op("Abs", place - sources) * stretch, radius, coefficient) for place in places]
    if exclude_outside:
        last = cast(axis.size - 1, _FLOAT)
        weights = [where((at < 0) | (at > last), 0, weight) for at, weight in zip(places, weights, strict=True)]
    if exclude_outside or stretch.array != 1:
        total = reduce(lambda a, b: a + b, weights)
        weights = [op("DivNoNan", weight, total) for weight in weights]
    terms = (
        gather(x, _indices(place, axis), axis.number) * along(cast(weight, x.dtype), axis.number, x.rank)
        for place, weight in zip(places, weights, strict=True)
    )
    return reduce(lambda a, b: a + b, terms)


def filter_weight(distance: Value, radius: int, a: float) -> Value:
    if radius == 1:
        return maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))
