"""Where a sliding window meets a batch of NHWC images. It is `ops.windows`, for two axes, as compiled code needs it."""

from __future__ import annotations

from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, size_of, stack_words, words
from jitflow.native.values import Value, new_tensor

LARGEST = 1 << 30  # no size or stride is larger, so products of two cannot overflow
SAME = -1


class Axis(Struct):
    # The first four are a kernel's params.
    stride: int
    dilation: int
    before: int  # or SAME
    after: int
    size: int
    window: int
    places: int


STRIDES_AND_PADS_WORDS = 8


class Geometry(Struct):
    down: Words = inline_words(Axis.BYTES // WORD)
    across: Words = inline_words(Axis.BYTES // WORD)
    images: int
    channels: int
    itemsize: int


@inlined
def down_of(geometry: int) -> Axis:
    return Axis(geometry)


@inlined
def across_of(geometry: int) -> Axis:
    return Axis(geometry + size_of(Axis))


@routine
def measure(
    geometry: int, strides_and_pads: int, dims: int, itemsize: int, window_height: int, window_width: int
) -> bool:
    """Fill in a Geometry for images whose four sizes are at `dims`. Return False if they or the result are empty."""
    whole, sizes = Geometry(geometry), words(dims)
    whole.images, whole.channels, whole.itemsize = sizes[0], sizes[3], itemsize
    if not (0 < whole.images <= LARGEST and 0 < whole.channels <= LARGEST):
        return False
    for index in range(2):
        axis = Axis(geometry + index * size_of(Axis))
        given = Axis(strides_and_pads + index * (STRIDES_AND_PADS_WORDS // 2) * WORD)
        size, window = sizes[1 + index], window_width if index else window_height
        if not (0 < size <= LARGEST and 0 < window <= LARGEST):
            return False
        reach = (window - 1) * given.dilation + 1
        padding = given.before + given.after
        if given.before == SAME:
            padding = max((size - 1) // given.stride * given.stride + reach - size, 0)
        if size + padding < reach or padding > LARGEST:
            return False
        axis.stride, axis.dilation, axis.size, axis.window = given.stride, given.dilation, size, window
        axis.before = padding // 2 if given.before == SAME else given.before
        axis.after, axis.places = padding - axis.before, (size + padding - reach) // given.stride + 1
    return True


@inlined
def measure_image(geometry: int, strides_and_pads: int, image: int, window_height: int, window_width: int) -> bool:
    value = Value(image)
    return value.rank == 4 and measure(
        geometry, strides_and_pads, address_of(value.dims), value.itemsize, window_height, window_width
    )


@inlined
def is_padded(geometry: int) -> bool:
    down, across = down_of(geometry), across_of(geometry)
    return down.before + down.after + across.before + across.after > 0


@inlined
def output_pixels(geometry: int) -> float:
    """Return the number of output pixels as a float, since it may be more than any memory holds."""
    return float(Geometry(geometry).images) * down_of(geometry).places * across_of(geometry).places


@routine
def new_output(context: int, geometry: int, dtype: int, channels: int) -> int:
    whole, dims = Geometry(geometry), stack_words(4)
    sizes = words(dims)
    sizes[0] = whole.images
    sizes[1] = down_of(geometry).places
    sizes[2] = across_of(geometry).places
    sizes[3] = channels
    return new_tensor(context, dtype, whole.itemsize, 4, dims)


@inlined
def taps_within(axis: Axis, place: int) -> tuple[int, int, int]:
    """Return, at one place of the window, the first tap that meets the image, how many do, and the first pixel met."""
    start = place * axis.stride - axis.before
    first, end = 0, axis.window
    if axis.dilation == 1:  # which needs no division
        first = max(-start, 0)
        return first, max(min(end, axis.size - start) - first, 0), start + first
    if start < 0:
        first = (axis.dilation - 1 - start) // axis.dilation
    if start + (end - 1) * axis.dilation >= axis.size:
        end = (axis.size - start + axis.dilation - 1) // axis.dilation
    return first, max(end - first, 0), start + first * axis.dilation
