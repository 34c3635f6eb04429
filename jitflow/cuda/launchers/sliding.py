"""A sliding window as strides along the axes [image, row, column, tap's row, tap's column, channel]."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.cuda.launchers.elementwise import filled
from jitflow.cuda.memory import Tensor
from jitflow.cuda.queues import Queue
from jitflow.cuda.strides import Window, copy
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.windows import Span

TAPS = (3, 4)


def _reach(span: Span) -> int:
    return (span.window - 1) * span.dilation


def _spread(gpu: Queue, x: Tensor, sizes: Dims, starts: Dims, steps: Dims, padding: float) -> Tensor:
    """Return images of these sizes, with the pixels of `x` so many steps apart and `padding` elsewhere."""
    if sizes == x.shape[1:3]:
        return x
    result = filled(gpu, (x.shape[0], *sizes, x.shape[3]), x.dtype, padding)
    image, row, column, _ = Window.whole(result.shape).strides
    written = Window(x.shape, starts[0] * row + starts[1] * column, (image, steps[0] * row, steps[1] * column, 1))
    copy(gpu, [(x, Window.whole(x.shape), written)], result)
    return result


def windows(gpu: Queue, x: Tensor, spans: Sequence[Span], padding: float = 0) -> tuple[Tensor, Window]:
    """Return the padded images, and the pixel under each tap of the window at each of its places."""
    sizes = tuple(max(each.before + each.size, (each.places - 1) * each.stride + _reach(each) + 1) for each in spans)
    (down, across), x = spans, _spread(gpu, x, sizes, tuple(each.before for each in spans), (1, 1), padding)
    image, row, column, _ = Window.whole(x.shape).strides
    strides = (image, down.stride * row, across.stride * column, down.dilation * row, across.dilation * column, 1)
    return x, Window((x.shape[0], down.places, across.places, down.window, across.window, x.shape[3]), 0, strides)


def places(gpu: Queue, y: Tensor, spans: Sequence[Span]) -> tuple[Tensor, Window]:
    """Return, for each pixel and each tap, the element of `y` for the place that has that tap over it, or else 0."""
    sizes = tuple(max(each.before + each.size, (each.places - 1) * each.stride + 1) + _reach(each) for each in spans)
    (down, across), y = spans, _spread(gpu, y, sizes, tuple(map(_reach, spans)), tuple(x.stride for x in spans), 0)
    image, row, column, _ = Window.whole(y.shape).strides
    start = (down.before + _reach(down)) * row + (across.before + _reach(across)) * column
    strides = (image, row, column, -down.dilation * row, -across.dilation * column, 1)
    return y, Window((y.shape[0], down.size, across.size, down.window, across.window, y.shape[3]), start, strides)
