"""Direct two-dimensional convolution and its gradients.

Each is a sum of products in one nest, over [image, row, column, tap's row, tap's column, depth, group, filter].
A filter is [height, width, depth, count]. Its outputs fall into groups, and each reads `depth` channels of its own.
"""

from __future__ import annotations

from typing import Any

from jitflow.cuda.launchers.rows import Rows
from jitflow.cuda.launchers.sliding import places, windows
from jitflow.cuda.launchers.table import Call, has_channels_last, launcher
from jitflow.cuda.memory import Tensor
from jitflow.cuda.strides import Window
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.convolution import Convolution
from jitflow.ops.neural.windows import Sliding, Span, check_gradient


def _geometry(call: Call, image: Dims, weights: Dims, dy: Any = None) -> tuple[list[Span], int, int, int]:
    """Return the window's spans, the depth, the number of groups, and the filters in each."""
    attrs, is_depthwise = call.attrs, "Depthwise" in call.node.op
    sliding = Sliding.of(4, "NHWC", attrs["strides"], attrs["padding"], attrs["explicit_paddings"], attrs["dilations"])
    output: Any = Convolution(sliding, is_depthwise).shape(image, weights)
    if dy is not None:
        check_gradient(dy, output)
    groups = image[3] // (depth := 1 if is_depthwise else weights[2])
    return list(sliding.spans(image[1:3], weights[:2])), depth, groups, output[3] // groups


def _by_group(call: Call, image: Tensor, weights: Dims, reduced: Dims, dy: Any = None) -> tuple[Rows, int]:
    spans, depth, groups, filters = _geometry(call, image.shape, weights, dy)
    padded, (shape, _, strides) = windows(call.gpu, image, spans)
    rows = Rows(call, (*shape[:5], depth, groups, filters), reduced)
    return rows, rows.read(padded, Window(rows.dims, 0, (*strides, depth, 0)))


@launcher("Conv2D DepthwiseConv2dNative", accepts=has_channels_last)
def convolve(call: Call, image: Tensor, weights: Tensor) -> list[Tensor]:
    (shape,), (rows, x) = call.shapes(image, weights), _by_group(call, image, weights.shape, (3, 4, 5))
    return rows.launch_dot(shape, x, rows.read(weights.reshape(rows.dims[3:])))


@launcher("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter", host=(1,), accepts=has_channels_last)
def filter_gradient(call: Call, image: Tensor, sizes: Array, dy: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(image, sizes, dy)
    rows, x = _by_group(call, image, shape, (0, 1, 2), dy)
    return rows.launch_dot(shape, x, rows.read(dy.reshape((*dy.shape[:3], 1, 1, 1, *rows.dims[6:]))))


@launcher("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput", host=(0,), accepts=has_channels_last)
def input_gradient(call: Call, sizes: Array, weights: Tensor, dy: Tensor) -> list[Tensor]:
    """Here the last axes are [filter, group, depth], which is the order of the result's channels."""
    (shape,) = call.shapes(sizes, weights, dy)
    spans, depth, groups, filters = _geometry(call, shape, weights.shape, dy)
    spread, (dims, start, strides) = places(call.gpu, dy, spans)
    rows = Rows(call, (*dims[:5], filters, groups, depth), (3, 4, 5))
    down, across, *others = Window.whole((*dims[3:5], depth, groups, filters)).strides
    weight = rows.read(weights, Window(rows.dims[3:], 0, (down, across, *others[::-1])))
    return rows.launch_dot(shape, rows.read(spread, Window(rows.dims, start, (*strides, filters, 0))), weight)
