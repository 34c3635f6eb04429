"""Direct two-dimensional convolution and its gradients, with a thread for each element of the result.

A filter is [height, width, depth, count]. Its outputs fall into groups, and each reads `depth` channels of its own.
"""

from __future__ import annotations

from typing import Any

from numba import cuda

from jitflow.cuda.kernel import Kernel
from jitflow.cuda.launchers.sliding import Geometry, geometry_of, place_reading, read_by
from jitflow.cuda.launchers.table import Call, has_channels_last, launcher
from jitflow.cuda.memory import Tensor
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.convolution import Convolution
from jitflow.ops.neural.windows import Sliding, check_gradient


@Kernel
def _forward(count: int, out: Any, image: Any, weights: Any, zero: Any, geometry: Geometry, sizes: Dims) -> None:
    (rows, columns), (_, channels, depth, filters, per_group) = geometry, sizes
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        which, total = index % filters, zero
        for tap in range(rows[1] * columns[1]):
            pixel = read_by(index // filters, tap, geometry)
            if pixel >= 0:
                first = pixel * channels + which // per_group * depth
                for channel in range(depth):
                    total += image[first + channel] * weights[(tap * depth + channel) * filters + which]
        out[index] = total


@Kernel
def _to_input(count: int, out: Any, weights: Any, dy: Any, zero: Any, geometry: Geometry, sizes: Dims) -> None:
    (rows, columns), (_, channels, depth, filters, per_group) = geometry, sizes
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        first, channel, total = index % channels // depth * per_group, index % depth, zero
        for tap in range(rows[1] * columns[1]):
            place = place_reading(index // channels, tap, geometry)
            if place >= 0:
                for which in range(first, first + per_group):
                    total += dy[place * filters + which] * weights[(tap * depth + channel) * filters + which]
        out[index] = total


@Kernel
def _to_filter(count: int, out: Any, image: Any, dy: Any, zero: Any, geometry: Geometry, sizes: Dims) -> None:
    places, channels, depth, filters, per_group = sizes
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        which, tap, total = index % filters, index // (filters * depth), zero
        channel = which // per_group * depth + index // filters % depth
        for place in range(places):
            pixel = read_by(place, tap, geometry)
            if pixel >= 0:
                total += image[pixel * channels + channel] * dy[place * filters + which]
        out[index] = total


def _convolve(call: Call, kernel: Kernel, shape: Dims, image: Dims, weights: Dims, x: Tensor, y: Tensor) -> Tensor:
    """Launch a kernel whose result has `shape`. In a gradient, `y` is that of the output."""
    attrs, is_depthwise = call.attrs, call.node.op.startswith("Depthwise")
    sliding = Sliding.of(4, "NHWC", attrs["strides"], attrs["padding"], attrs["explicit_paddings"], attrs["dilations"])
    output: Any = Convolution(sliding, is_depthwise).shape(image, weights)
    if kernel is not _forward:
        check_gradient(y, output)  # type: ignore[arg-type]
    channels, depth, filters = image[3], 1 if is_depthwise else weights[2], output[3]
    sizes = (output[0] * output[1] * output[2], channels, depth, filters, filters * depth // channels)
    result, geometry = call.gpu.empty(shape, x.dtype), geometry_of(sliding, image, weights[:2])
    call.gpu.launch(kernel, result.size, result, x, y, x.dtype.type(0), geometry, sizes)
    return result


@launcher("Conv2D DepthwiseConv2dNative", accepts=has_channels_last)
def convolve(call: Call, image: Tensor, weights: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(image, weights)
    return [_convolve(call, _forward, shape, image.shape, weights.shape, image, weights)]


@launcher("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput", host=(0,), accepts=has_channels_last)
def input_gradient(call: Call, sizes: Array, weights: Tensor, dy: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(sizes, weights, dy)
    return [_convolve(call, _to_input, shape, shape, weights.shape, weights, dy)]


@launcher("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter", host=(1,), accepts=has_channels_last)
def filter_gradient(call: Call, image: Tensor, sizes: Array, dy: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(image, sizes, dy)
    return [_convolve(call, _to_filter, shape, image.shape, shape, image, dy)]
