"""Max and average pooling over two dimensions, and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import cuda

from jitflow.cuda.kernel import Kernel, device_function
from jitflow.cuda.launchers.sliding import Geometry, geometry_of, place_reading, read_by
from jitflow.cuda.launchers.table import Call, has_channels_last, launcher
from jitflow.cuda.memory import Tensor
from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.pooling import Pooling
from jitflow.ops.neural.windows import check_gradient


@device_function
def _largest(image: Any, lowest: Any, place: int, channel: int, channels: int, geometry: Geometry) -> tuple[Any, int]:
    """Return a window's largest element, NaNs aside, and the first tap that has it."""
    best, found = lowest, -1
    for tap in range(geometry[0][1] * geometry[1][1]):
        pixel = read_by(place, tap, geometry)
        if pixel >= 0:
            item = image[pixel * channels + channel]
            if item > best or (item == best and found < 0):
                best, found = item, tap
    return best, found


@device_function
def _pixels_covered(place: int, zero: Any, one: Any, geometry: Geometry) -> Any:
    count = zero
    for tap in range(geometry[0][1] * geometry[1][1]):
        count += one if read_by(place, tap, geometry) >= 0 else zero
    return count


@Kernel
def _maximum(count: int, out: Any, channels: int, geometry: Geometry, image: Any, lowest: Any) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[index] = _largest(image, lowest, index // channels, index % channels, channels, geometry)[0]


@Kernel
def _from_maximum(
    count: int, out: Any, channels: int, geometry: Geometry, image: Any, dy: Any, lowest: Any, zero: Any
) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        channel, total = index % channels, zero
        for tap in range(geometry[0][1] * geometry[1][1]):
            place = place_reading(index // channels, tap, geometry)
            if place >= 0 and _largest(image, lowest, place, channel, channels, geometry)[1] == tap:
                total += dy[place * channels + channel]
        out[index] = total


@Kernel
def _average(count: int, out: Any, channels: int, geometry: Geometry, image: Any, zero: Any, one: Any) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        total = zero
        for tap in range(geometry[0][1] * geometry[1][1]):
            pixel = read_by(index // channels, tap, geometry)
            if pixel >= 0:
                total += image[pixel * channels + index % channels]
        out[index] = total / _pixels_covered(index // channels, zero, one, geometry)


@Kernel
def _from_average(count: int, out: Any, channels: int, geometry: Geometry, dy: Any, zero: Any, one: Any) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        total = zero
        for tap in range(geometry[0][1] * geometry[1][1]):
            place = place_reading(index // channels, tap, geometry)
            if place >= 0:
                total += dy[place * channels + index % channels] / _pixels_covered(place, zero, one, geometry)
        out[index] = total


def _is_over_pixels(node: Node) -> bool:
    return has_channels_last(node) and node.attrs["ksize"][-1:] == (1,)


def _pooling(call: Call) -> Pooling:
    attrs = call.attrs
    return Pooling.of(4, "NHWC", attrs["ksize"], attrs["strides"], attrs["padding"], attrs["explicit_paddings"])


def _pool(call: Call, kernel: Kernel, shape: Dims, image: Dims, x: Tensor, *others: Any) -> list[Tensor]:
    pooling, result = _pooling(call), call.gpu.empty(shape, x.dtype)
    geometry = geometry_of(pooling.sliding, image, pooling.window)
    call.gpu.launch(kernel, result.size, result, image[3], geometry, x, *others)
    return [result]


@launcher("MaxPool", accepts=_is_over_pixels)
def max_pool(call: Call, image: Tensor) -> list[Tensor]:
    return _pool(call, _maximum, call.shapes(image)[0], image.shape, image, np.finfo(image.dtype).min)


@launcher("MaxPoolGrad", accepts=_is_over_pixels)
def max_pool_gradient(call: Call, image: Tensor, output: Tensor, dy: Any) -> list[Tensor]:
    check_gradient(dy, output.shape)
    check_gradient(dy, _pooling(call).shape(image.shape))
    return _pool(call, _from_maximum, image.shape, image.shape, image, dy, np.finfo(dy.dtype).min, dy.dtype.type(0))


@launcher("AvgPool", accepts=_is_over_pixels)
def average_pool(call: Call, image: Tensor) -> list[Tensor]:
    return _pool(call, _average, call.shapes(image)[0], image.shape, image, *np.arange(2, dtype=image.dtype))


@launcher("AvgPoolGrad", host=(0,), accepts=_is_over_pixels)
def average_pool_gradient(call: Call, sizes: Array, dy: Any) -> list[Tensor]:
    (shape,) = call.shapes(sizes, dy)
    check_gradient(dy, _pooling(call).shape(shape))
    return _pool(call, _from_average, shape, shape, dy, *np.arange(2, dtype=dy.dtype))
