"""Convolutions, which run with the channels last."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx.products import byte_product, known_bytes
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Size,
    along,
    concat,
    expand_dims,
    gather,
    known,
    pad,
    reshape,
    scalar,
    sizes_of,
    transpose,
    with_rank,
    with_shape,
)
from jitflow.ops.onnx.values import Quantised, Value, cast, op
from jitflow.ops.onnx.windows import Numbers, Pads, Window, channels_first, channels_last

_MOST_PATCH_TAPS = 64


def _convolved(x: Value, filters: Value, bias: Value | None, window: Window, pads: Pads | None, groups: int) -> Value:
    """Convolve a tensor with its channels last by filters of shape [*window, channels in a group, outputs]."""
    *sizes, depth, count = map(known, filters.dims)
    x = with_shape(x, [None] * (window.rank - 1) + [depth * groups])
    name = "Conv3D" if len(sizes) == 3 else "Conv2D"
    if groups > 1 and depth == 1 and name == "Conv2D":
        name, filters = "DepthwiseConv2dNative", reshape(filters, [*sizes, groups, count // groups])
    filters = expand_dims(filters, 0) if len(sizes) == 1 else filters
    attrs = {"strides": window.per_axis(window.strides), "dilations": window.per_axis(window.dilations)}

    def layer(image: Value) -> Value:
        y = op(name, image, filters, **attrs, **window.padding_attrs(pads))
        return y if bias is None else op("BiasAdd", y, bias)

    return window.slide(x, layer)


def window_of(
    weights: Value, kernel_shape: Numbers, strides: Numbers, dilations: Numbers, pads: Numbers, auto_pad: str
) -> Window:
    sizes = [known(size) for size in weights.dims[2:]]
    if kernel_shape and list(kernel_shape) != sizes:
        raise InvalidArgumentError(f"kernel_shape is {list(kernel_shape)}, but the weights have shape {weights.shape}")
    return Window.of(sizes, strides, dilations, pads, auto_pad)


def convolve_bytes(x: Value, weights: Value, x_zero: Value | None, zero: Value | None, window: Window) -> Value | None:
    """Return an ungrouped convolution of bytes as int32, by one product of its patches, unless those are too large."""
    filters = known_bytes(weights, window.rank)
    if filters is None or math.prod(window.sizes) > _MOST_PATCH_TAPS:
        return None
    rank, (count, depth) = window.rank, filters.shape[:2]
    x = with_shape(channels_last(with_rank(x, rank), rank), [None] * (rank - 1) + [depth])
    x = pad(x, [(0, 0), *window.pads(x.dims[1:-1]), (0, 0)], None if x_zero is None else scalar(x_zero))
    pieces = [
        [slice(start or None, start + 1 - reach or None, step) for start in range(0, reach, spread)]
        for reach, spread, step in zip(window.reaches, window.dilations, window.strides, strict=True)
    ]
    is_whole = {*window.sizes, *window.strides} == {1}
    patches = x if is_whole else concat([x[(slice(None), *tap)] for tap in itertools.product(*pieces)], -1)
    matrix = filters.transpose(*range(2, rank), 1, 0).reshape(-1, count)
    return channels_first(byte_product(patches, matrix, x_zero, zero), rank)


def _dequantised_convolution(x: Quantised, weights: Quantised, bias: Value | None, window: Window) -> Value | None:
    """Return the convolution of two dequantised tensors, computed from their bytes, where that is quicker."""
    if x.axis is not None or weights.axis or set(window.sizes) != {1}:
        return None
    if (total := convolve_bytes(x.steps, weights.steps, x.zero, weights.zero, window)) is None:
        return None
    y = cast(total, dtypes.float32) * along(x.scale * weights.scale, 1, window.rank)
    return y if bias is None else y + along(bias, 1, window.rank)


@mapping("Conv")
def convolve(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    window = window_of(weights, kernel_shape, strides, dilations, pads, auto_pad)
    if x.quantised and weights.quantised and group == 1:  # noqa: SIM102
        if (y := _dequantised_convolution(x.quantised, weights.quantised, bias, window)) is not None:
            return y
    rank = window.rank
    x = channels_last(with_rank(x, rank), rank)
    padding = None if auto_pad == "SAME_UPPER" else window.pads(x.dims[1:-1])
    y = _convolved(x, transpose(weights, [*range(2, rank), 1, 0]), bias, window, padding, group)
    return channels_first(y, rank)


@mapping("ConvTranspose")
def convolve_transposed(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    """Compute it in polyphase form: one plain convolution gives a channel for each place within a stride."""
    window = window_of(weights, kernel_shape, strides, dilations, pads, auto_pad)
    rank, steps = window.rank, window.strides
    x = channels_last(with_rank(x, rank), rank)
    crops = _crops(window, x.dims[1:-1], output_padding or [0] * len(steps), output_shape)
    taps = [
        -(-(reach - min(after, 0)) // step)
        for reach, step, (_, after) in zip(window.reaches, steps, crops, strict=True)
    ]
    filters = _phase_filters(weights, window, taps, group)
    plain = Window.of(taps, None, None, None, "VALID")
    depth = known(weights.dims[1])
    if bias is not None:
        bias = reshape(op("Tile", reshape(bias, [group, 1, depth]), [1, math.prod(steps), 1]), [-1])
    y = _convolved(x, filters, bias, plain, [(count - 1, count - 1) for count in taps], group)
    batch, *sizes, _ = sizes_of(x)  # since reading the result's shape would keep it from its epilogue
    y = _interleaved(
        y, batch, [size + (count - 1) for size, count in zip(sizes, taps, strict=True)], steps, group, depth
    )
    pieces = [
        slice(before or None, reach - after - count * step or None)
        for (before, after), reach, count, step in zip(crops, window.reaches, taps, steps, strict=True)
    ]
    return channels_first(y if pieces == [slice(None)] * len(steps) else y[(slice(None), *pieces)], rank)


def _crops(window: Window, image: Sequence[int | None], extra: Sequence[int], output_shape: Numbers) -> Pads:
    """Return what is cut from each end of the full result. A negative amount at the far end adds zeros."""
    pads, spare = window.given_pads, [more + reach for more, reach in zip(extra, window.reaches, strict=True)]
    if output_shape:
        wanted = zip(image, window.strides, spare, output_shape[-len(image) :], strict=True)
        totals = [(known(size) - 1) * step + more - length for size, step, more, length in wanted]
        pads = [window.halves(total) if total >= 0 else (0, total) for total in totals]
    elif window.auto_pad.startswith("SAME"):
        pads = [window.halves(max(more - step, 0)) for more, step in zip(spare, window.strides, strict=True)]
    if any(before < 0 for before, _ in pads):
        raise InvalidArgumentError("pads must not be negative")
    return [(before, after - more) for (before, after), more in zip(pads, extra, strict=True)]


def _phase_filters(weights: Value, window: Window, taps: list[int], groups: int) -> Value:
    """Return filters of shape [*taps, channels in a group, groups * phases * outputs in a group]."""
    channels, depth = map(known, weights.dims[:2])
    count = len(taps)
    weights = pad(weights, [(0, 0)] * 2 + [(0, 1)] * count)  # a zero for the places between and beyond the taps
    for axis, (size, spread, step) in enumerate(zip(window.sizes, window.dilations, window.strides, strict=True)):
        places = [tap * step + phase for tap in reversed(range(taps[axis])) for phase in range(step)]
        weights = gather(weights, [size if at % spread else min(at // spread, size) for at in places], axis + 2)
    pairs = [size for pair in zip(taps, window.strides, strict=True) for size in pair]
    parted = reshape(weights, [groups, channels // groups, depth, *pairs])
    order = [*range(3, 3 + 2 * count, 2), 1, 0, *range(4, 4 + 2 * count, 2), 2]
    return reshape(transpose(parted, order), [*taps, channels // groups, -1])


def _interleaved(y: Value, batch: Size, sizes: list[Size], steps: Sequence[int], groups: int, depth: int) -> Value:
    """Move the phases from the channels into the spatial axes."""
    count = len(steps)
    if count > 1 or groups > 1:
        order = [0, *(axis for first in range(1, count + 1) for axis in (first, first + count + 1)), count + 1]
        y = transpose(reshape(y, [batch, *sizes, groups, *steps, depth]), [*order, 2 * count + 2])
    return reshape(y, [batch, *(size * step for size, step in zip(sizes, steps, strict=True)), groups * depth])
