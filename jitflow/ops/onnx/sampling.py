"""Operators that read an image at coordinates which they compute: GridSample and DeformConv."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from jitflow import dtypes
from jitflow.ops.onnx.resizing import filter_weight
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Size,
    along,
    arange,
    choose,
    clip,
    expand_dims,
    known,
    maximum,
    minimum,
    product,
    reshape,
    shape_of,
    sizes_of,
    transpose,
    where,
    with_rank,
)
from jitflow.ops.onnx.values import Value, cast, op
from jitflow.ops.onnx.windows import Numbers, Window, channels_first, channels_last

Tap = tuple[Value, Value]  # indices along one axis, and their weights
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _reflected(place: Value, size: Value, align_corners: int) -> Value:
    low, span = (0.0, maximum(size - 1, 1e-12)) if align_corners else (-0.5, size)
    folded = op("Abs", place - low) % (span * 2)
    return minimum(folded, span * 2 - folded) + low


def _taps(place: Value, size: Size, radius: int, padding: str, align_corners: int = 0) -> list[Tap]:
    length = cast(size, place.dtype)
    first = op("Floor", place) if radius else op("Round", place)
    taps = []
    for offset in range(1 - radius, radius + 1) if radius else [0]:
        at = first + offset
        weight = filter_weight(op("Abs", at - place), radius, -0.75) if radius else op("OnesLike", at)
        if padding == "zeros":
            weight = where((at >= 0) & (at < length), weight, 0)
        elif padding == "reflection":
            at = op("Round", _reflected(at, length, align_corners))
        taps.append((clip(cast(clip(at, 0, length), dtypes.int64), 0, size - 1), weight))
    return taps


def _sampled(image: Value, taps: Sequence[list[Tap]]) -> Value:
    """Return weighted sums of pixels. `image` has its channels last, and each tap's first axis is the batch."""
    batch, *sizes, channels = sizes_of(image)
    pixels = reshape(image, [batch, product(sizes), channels])
    terms = []
    for corner in itertools.product(*taps):
        index, weight = corner[0]
        for size, (more, factor) in zip(sizes[1:], corner[1:], strict=True):
            index, weight = index * size + more, weight * factor
        terms.append(op("GatherV2", pixels, index, 1, batch_dims=1) * expand_dims(weight, -1))
    return reduce(lambda a, b: a + b, terms)


@mapping("GridSample")
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    radius, rank = choose("mode", mode, _RADII), x.rank
    choose("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    image = channels_last(x if x.dtype.is_floating else cast(x, grid.dtype), rank)
    grid, taps = cast(with_rank(grid, rank), image.dtype), []
    for axis, size in enumerate(sizes_of(x)[2:]):
        length, share = cast(size, grid.dtype), grid[..., rank - 3 - axis] + 1
        place = share / 2 * (length - 1) if align_corners else (share * length - 1) / 2
        if padding_mode == "reflection" and radius < 2:
            place = _reflected(place, length, align_corners)
        taps.append(_taps(place, size, radius, padding_mode, align_corners))
    return channels_first(cast(_sampled(image, taps), x.dtype), rank)


@mapping("DeformConv")
def deformable_convolution(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    offset_group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    count, depth, *widths = map(known, weights.dims)
    window = Window.of(widths, strides, dilations, pads, "NOTSET")
    batch, channels, *sizes = sizes_of(with_rank(x, window.rank))
    outputs, rank = sizes_of(with_rank(offsets, window.rank))[2:], len(widths)
    shifts = reshape(offsets, [batch * offset_group, *widths, rank, *outputs])
    taps = []
    for axis, size in enumerate(sizes):
        within = along(arange(widths[axis], x.dtype) * window.dilations[axis], axis, 2 * rank)
        start = along(arange(outputs[axis], x.dtype) * window.strides[axis], rank + axis, 2 * rank)
        place = shifts[(*[slice(None)] * (rank + 1), axis)] + (within + start - window.given_pads[axis][0])
        taps.append(_taps(place, size, 1, "zeros"))
    images = reshape(x, [batch * offset_group, channels // offset_group, *sizes])
    patches = _sampled(channels_last(images, window.rank), taps)
    if mask is not None:
        patches = patches * expand_dims(reshape(mask, shape_of(patches)[:-1]), -1)
    area, pixels = math.prod(widths), product(outputs)
    patches = transpose(reshape(patches, [batch * offset_group, area, pixels, channels // offset_group]), [0, 3, 1, 2])
    columns = reshape(patches, [batch, group, depth * area, pixels])
    y = op("BatchMatMulV2", reshape(weights, [group, count // group, depth * area]), columns)
    y = reshape(y, [batch, count, *outputs])
    return y if bias is None else y + along(bias, 1, window.rank)
