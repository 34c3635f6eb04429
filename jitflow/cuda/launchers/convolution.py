"""Two-dimensional convolution and its gradients: by cuDNN where it is installed and takes them, and otherwise directly.

A direct one is a sum of products in one nest, over [image, row, column, tap's row, tap's column, depth, group, filter].
A filter is [height, width, depth, count]. Its outputs fall into groups, and each reads `depth` channels of its own.
"""

from __future__ import annotations

from typing import Any

from jitflow.cuda.launchers.rows import Rows
from jitflow.cuda.launchers.sliding import places, windows
from jitflow.cuda.launchers.table import Call, has_channels_last, launcher
from jitflow.cuda.libraries import cudnn
from jitflow.cuda.memory import Tensor
from jitflow.cuda.queues import Queue
from jitflow.cuda.strides import Window, extracted
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.convolution import Convolution
from jitflow.ops.neural.windows import Sliding, Span, check_gradient
from jitflow.passes.rules.widening import WIDENED_ATTR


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


def _transposed(gpu: Queue, x: Tensor, order: Dims) -> Tensor:
    whole = Window.whole(x.shape)
    return extracted(gpu, x, Window(tuple(x.shape[k] for k in order), 0, tuple(whole.strides[k] for k in order)))


def _by_cudnn(call: Call, direction: str, image: Any, weights: Any, output: Any) -> Tensor | None:
    """Return the one of the three that is given as a shape, or None if cuDNN does not take the problem."""
    gpu, dtype = call.gpu, call.dtype.dtype
    shapes = [x.shape if isinstance(x, Tensor) else x for x in (image, weights, output)]
    spans, *_ = _geometry(call, shapes[0], shapes[1], output if isinstance(output, Tensor) else None)
    if not cudnn.is_installed() or "Depthwise" in call.node.op or any(0 in shape for shape in shapes):
        return None
    if not all(map(_is_evenly_padded, spans)):
        if direction == cudnn.BACKWARD_DATA:
            return None
        image = windows(gpu, image, spans)[0]
        spans = [span._replace(size=size, before=0) for span, size in zip(spans, image.shape[1:3], strict=True)]
        if not all(map(_is_evenly_padded, spans)):
            return None
    image, output = (x if isinstance(x, Tensor) else gpu.empty(x, dtype) for x in (image, output))
    is_filter_wanted = direction == cudnn.BACKWARD_FILTER
    filters = (
        gpu.empty((weights[3], *weights[:3]), dtype) if is_filter_wanted else _transposed(gpu, weights, (3, 0, 1, 2))
    )
    if not cudnn.convolve(gpu, cudnn.Problem(direction, image, filters, output, spans, WIDENED_ATTR in call.attrs)):
        return None
    return (
        _transposed(gpu, filters, (1, 2, 3, 0)) if is_filter_wanted else output if direction == cudnn.FORWARD else image
    )


def _is_evenly_padded(span: Span) -> bool:
    """Return whether the same padding on both sides gives the window its places."""
    room = span.size + 2 * span.before - (span.window - 1) * span.dilation - 1
    return room >= 0 and room // span.stride + 1 == span.places


@launcher("Conv2D DepthwiseConv2dNative", accepts=has_channels_last, library="cudnn")
def convolve(call: Call, image: Tensor, weights: Tensor) -> list[Tensor]:
    if result := _by_cudnn(call, cudnn.FORWARD, image, weights, *call.shapes(image, weights)):
        return [result]
    (shape,), (rows, x) = call.shapes(image, weights), _by_group(call, image, weights.shape, (3, 4, 5))
    return rows.launch_dot(shape, x, rows.read(weights.reshape(rows.dims[3:])))


@launcher("Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter", host=(1,), accepts=has_channels_last)
def filter_gradient(call: Call, image: Tensor, sizes: Array, dy: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(image, sizes, dy)
    if result := _by_cudnn(call, cudnn.BACKWARD_FILTER, image, shape, dy):
        return [result]
    rows, x = _by_group(call, image, shape, (0, 1, 2), dy)
    return rows.launch_dot(shape, x, rows.read(dy.reshape((*dy.shape[:3], 1, 1, 1, *rows.dims[6:]))))


@launcher("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput", host=(0,), accepts=has_channels_last)
def input_gradient(call: Call, sizes: Array, weights: Tensor, dy: Tensor) -> list[Tensor]:
    """Launch the gradient for a convolution's input.

    Here the last axes are [filter, group, depth], which is the order of the result's channels.
    """
    (shape,) = call.shapes(sizes, weights, dy)
    if result := _by_cudnn(call, cudnn.BACKWARD_DATA, shape, weights, dy):
        return [result]
    spans, depth, groups, filters = _geometry(call, shape, weights.shape, dy)
    spread, (dims, start, strides) = places(call.gpu, dy, spans)
    rows = Rows(call, (*dims[:5], filters, groups, depth), (3, 4, 5))
    down, across, *others = Window.whole((*dims[3:5], depth, groups, filters)).strides
    weight = rows.read(weights, Window(rows.dims[3:], 0, (down, across, *others[::-1])))
    return rows.launch_dot(shape, rows.read(spread, Window(rows.dims, start, (*strides, filters, 0))), weight)
