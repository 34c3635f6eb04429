"""Max and average pooling over two dimensions, and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.cuda.launchers.reductions import place_if_equal
from jitflow.cuda.launchers.rows import Rows
from jitflow.cuda.launchers.sliding import TAPS, places, windows
from jitflow.cuda.launchers.table import Call, has_channels_last, launcher
from jitflow.cuda.memory import Tensor
from jitflow.dtypes import Array
from jitflow.graph.node import Node
from jitflow.ops.maths.layout import Dims
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.neural.pooling import Pooling
from jitflow.ops.neural.windows import Span, check_gradient


def _is_over_pixels(node: Node) -> bool:
    return has_channels_last(node) and node.attrs["ksize"][-1:] == (1,)


def _spans(call: Call, image: Dims, dy: Any = None) -> list[Span]:
    attrs = call.attrs
    pooling = Pooling.of(4, "NHWC", attrs["ksize"], attrs["strides"], attrs["padding"], attrs["explicit_paddings"])
    if dy is not None:
        check_gradient(dy, pooling.shape(image))
    return list(pooling.sliding.spans(image[1:3], pooling.window))


def _over_taps(call: Call, x: Tensor, window: Any) -> tuple[Rows, int]:
    return (rows := Rows(call, window.shape, TAPS)), rows.read(x, window)


def _pixels_covered(spans: list[Span], dtype: Any) -> Array:
    starts = [np.arange(span.places) * span.stride - span.before for span in spans]
    counts = [np.minimum(x + span.window, span.size) - np.maximum(x, 0) for x, span in zip(starts, spans, strict=True)]
    return np.outer(*counts).astype(dtype)


def _finite_below(x: Scalar) -> Scalar:
    return np.where(x > np.finfo(x.dtype).min, x, np.finfo(x.dtype).min)


def _if_equal(x: Scalar, first: Scalar, second: Scalar) -> Scalar:
    return np.where(first == second, x, 0)


@launcher("MaxPool AvgPool", accepts=_is_over_pixels)
def pool(call: Call, image: Tensor) -> list[Tensor]:
    shapes, spans, is_max = call.shapes(image), _spans(call, image.shape), call.node.op == "MaxPool"
    rows, x = _over_taps(call, *windows(call.gpu, image, spans, np.nan if is_max else 0))
    if is_max:
        return rows.launch(shapes, [rows.reduce("Max", rows.call(_finite_below, x))])
    count = rows.read(_pixels_covered(spans, image.dtype)[..., None, None, None])
    return rows.launch(shapes, [rows.call(np.divide, rows.reduce("Sum", x), count)])


@launcher("MaxPoolGrad", accepts=_is_over_pixels)
def max_pool_gradient(call: Call, image: Tensor, output: Tensor, dy: Any) -> list[Tensor]:
    """Give each window's gradient to the first of its taps that has its largest element."""
    check_gradient(dy, output.shape)
    spans = _spans(call, image.shape, dy)
    taps = np.arange(spans[0].window * spans[1].window, dtype=dy.dtype).reshape(spans[0].window, -1, 1)
    rows, x = _over_taps(call, *windows(call.gpu, image, spans, np.nan))
    tap = rows.call(place_if_equal, x, rows.reduce("Max", rows.call(_finite_below, x)), rows.read(taps))
    (chosen,) = rows.launch([dy.shape], [rows.reduce("Min", tap)])
    rows, share = _over_taps(call, *places(call.gpu, dy, spans))
    share = rows.call(_if_equal, share, rows.read(*places(call.gpu, chosen, spans)), rows.read(taps))
    return rows.launch([image.shape], [rows.reduce("Sum", share)])


@launcher("AvgPoolGrad", host=(0,), accepts=_is_over_pixels)
def average_pool_gradient(call: Call, sizes: Array, dy: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(sizes, dy)
    spans, rows = _spans(call, shape, dy), Rows(call, dy.shape, ())
    share = rows.call(np.divide, rows.read(dy), rows.read(_pixels_covered(spans, dy.dtype)[..., None]))
    rows, share = _over_taps(call, *places(call.gpu, rows.launch([dy.shape], [share])[0], spans))
    return rows.launch([shape], [rows.reduce("Sum", share)])
