"""Which pixels a sliding window meets. Pixels, the window's places and its taps are each numbered in C order."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.cuda.kernel import device_function
from jitflow.ops.maths.layout import Dims
from jitflow.ops.neural.windows import Sliding

Geometry = tuple[Dims, ...]  # the fields of a `Span`, for the rows and for the columns


def geometry_of(sliding: Sliding, image: Dims, window: Sequence[int]) -> Geometry:
    return tuple(map(tuple, sliding.spans(image[1:3], window)))


@device_function
def _read_along(place: int, tap: int, span: Dims) -> int:
    size, _, stride, dilation, before, _ = span
    position = place * stride + tap * dilation - before
    return position if position < size else -1


@device_function
def _place_along(position: int, tap: int, span: Dims) -> int:
    _, _, stride, dilation, before, places = span
    distance = position + before - tap * dilation
    return distance // stride if distance % stride == 0 and distance // stride < places else -1


@device_function
def read_by(place: int, tap: int, geometry: Geometry) -> int:
    """Return the pixel under a tap of the window at a place, or -1 for padding."""
    rows, columns = geometry
    line = place // columns[5]
    y = _read_along(line % rows[5], tap // columns[1], rows)
    x = _read_along(place % columns[5], tap % columns[1], columns)
    return (line // rows[5] * rows[0] + y) * columns[0] + x if y >= 0 and x >= 0 else -1


@device_function
def place_reading(pixel: int, tap: int, geometry: Geometry) -> int:
    """Return the place at which the window has this tap over the pixel, or -1."""
    rows, columns = geometry
    line = pixel // columns[0]
    y = _place_along(line % rows[0], tap // columns[1], rows)
    x = _place_along(pixel % columns[0], tap % columns[1], columns)
    return (line // rows[0] * rows[5] + y) * columns[5] + x if y >= 0 and x >= 0 else -1
