"""Pooling. The usual cases go to jitflow's pooling ops, and the rest combine a slice for each place in the window."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    arange,
    filled,
    ints,
    known,
    maximum,
    pad,
    product,
    reduced,
    reshape,
    sizes_of,
    transpose,
    where,
    with_rank,
)
from jitflow.ops.onnx.values import Operand, Value, op
from jitflow.ops.onnx.windows import Numbers, Pads, Window, channels_first, channels_last

_MOST_TAPS = 1 << 12


def _native(name: str, x: Value, window: Window, ceil_mode: int) -> Value | None:
    """Return the result of MaxPool or AvgPool, which leave padding out, or None if they cannot give it."""
    if not x.dtype.is_floating or len(window.sizes) > 3 or max(window.dilations) > 1:
        return None
    pads = None if window.auto_pad == "SAME_UPPER" else window.pads(x.dims[2:])
    if pads and ceil_mode and not window.auto_pad.startswith("SAME"):
        pads = [(before, after + step - 1) for (before, after), step in zip(pads, window.strides, strict=True)]
    if pads and any(max(pair) >= size for pair, size in zip(pads, window.sizes, strict=True)):
        return None
    attrs = {"ksize": window.per_axis(window.sizes), "strides": window.per_axis(window.strides)}
    name += "3D" * (len(window.sizes) == 3)
    y = window.slide(
        channels_last(x, window.rank), lambda image: op(name, image, **attrs, **window.padding_attrs(pads))
    )
    return channels_first(y, window.rank)


def _taps(x: Value, window: Window, pads: Pads, ceil_mode: int, padding: Operand, overhang: Operand) -> Iterator[Value]:
    """Yield what each place in the window sees. With `ceil_mode`, the last window may hang over the padding's end."""
    if math.prod(window.sizes) > _MOST_TAPS:
        raise UnimplementedError(f"a dilated or widely padded window of more than {_MOST_TAPS} elements")
    counts, extras = [], []
    for size, (before, after), reach, step in zip(x.dims[2:], pads, window.reaches, window.strides, strict=True):
        room = before + known(size) + after - reach
        count = (-(-room // step) if ceil_mode else room // step) + 1
        count -= bool(ceil_mode) and (count - 1) * step >= before + known(size)
        if count < 0:
            raise InvalidArgumentError(f"a window of size {reach} does not fit an input of size {size}")
        counts.append(count)
        extras.append((0, max((count - 1) * step - room, 0)))
    x = pad(pad(x, [(0, 0)] * 2 + pads, padding), [(0, 0)] * 2 + extras, overhang)
    starts = [range(0, reach, spread) for reach, spread in zip(window.reaches, window.dilations, strict=True)]
    for corner in itertools.product(*starts):
        spans = zip(corner, counts, window.strides, strict=True)
        yield x[(..., *(slice(start, start + count * step, step) for start, count, step in spans))]


def _total(taps: Iterator[Value]) -> Value:
    return reduce(lambda a, b: a + b, taps)


@mapping("MaxPool")
def max_pool(
    x: Value,
    *,
    outputs: int,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> list[Value]:
    window = Window.of(kernel_shape, strides, dilations, pads, auto_pad)
    x = with_rank(x, window.rank)
    if outputs == 1 and (y := _native("MaxPool", x, window, ceil_mode)) is not None:
        return [y]
    padding, lowest = window.pads(x.dims[2:]), -np.inf if x.dtype.is_floating else np.iinfo(x.dtype.dtype).min
    taps = _taps(x, window, padding, ceil_mode, lowest, lowest)
    if outputs == 1:
        return [reduce(maximum, taps)]
    sizes = sizes_of(x)
    numbers = reshape(arange(product(sizes)), [*sizes[:2], *sizes[:1:-1]] if storage_order else sizes)
    numbers = transpose(numbers, [0, 1, *range(x.rank - 1, 1, -1)]) if storage_order else numbers
    (best, found), *others = zip(taps, _taps(numbers, window, padding, ceil_mode, -1, -1), strict=True)
    for value, number in others:
        wins = (value > best) | (found < 0)
        best, found = where(wins, value, best), where(wins, number, found)
    return [best, found]


@mapping("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    window = Window.of(kernel_shape, strides, dilations, pads, auto_pad)
    x = with_rank(x, window.rank)
    counts_padding = count_include_pad and any(map(any, window.pads(x.dims[2:])))
    if counts_padding and not ceil_mode:
        x = pad(x, [(0, 0)] * 2 + window.pads(x.dims[2:]))
        window, counts_padding = Window.of(kernel_shape, strides, dilations, None, "VALID"), False
    if not counts_padding and (y := _native("AvgPool", x, window, ceil_mode)) is not None:
        return y
    padding, ones = window.pads(x.dims[2:]), filled([1, 1, *map(known, x.dims[2:])], 1, x.dtype)
    counts = _total(_taps(ones, window, padding, ceil_mode, int(bool(counts_padding)), 0))
    return _total(_taps(x, window, padding, ceil_mode, 0, 0)) / counts


@mapping("LpPool")
def norm_pool(
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    p: int = 2,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    window = Window.of(kernel_shape, strides, dilations, pads, auto_pad)
    powers = _power(op("Abs", with_rank(x, window.rank)), p)
    return _power(_total(_taps(powers, window, window.pads(powers.dims[2:]), ceil_mode, 0, 0)), 1 / p)


def _power(x: Value, exponent: float) -> Value:
    return op("Pow", x, np.array(exponent, x.dtype.dtype))


@mapping("GlobalAveragePool")
def global_average(x: Value) -> Value:
    return reduced("Mean", x, range(2, x.rank))


@mapping("GlobalMaxPool")
def global_maximum(x: Value) -> Value:
    return reduced("Max", x, range(2, x.rank))


@mapping("GlobalLpPool")
def global_norm(x: Value, *, p: int = 2) -> Value:
    return _power(reduced("Sum", _power(op("Abs", x), p), range(2, x.rank)), 1 / p)


@mapping("MaxUnpool")
def unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: list[int],
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    window = Window.of(kernel_shape, strides, None, pads, "NOTSET")
    batch, channels, *sizes = sizes_of(with_rank(x, window.rank))
    spans = zip(sizes, window.strides, window.sizes, window.given_pads, strict=True)
    shape = [batch, channels, *((size - 1) * step + width - sum(pair) for size, step, width, pair in spans)]
    shape = shape if output_shape is None else ints(output_shape)
    points = reshape(with_rank(indices, window.rank), [-1, 1])
    return reshape(op("TensorScatterUpdate", filled([product(shape)], 0, x.dtype), points, reshape(x, [-1])), shape)
