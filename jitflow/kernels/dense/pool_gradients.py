"""The gradients of max and average pooling, for float32. Each task takes one image."""

from __future__ import annotations

import numpy as np

from jitflow.kernels.arguments import MOST_RANK, read_sizes
from jitflow.kernels.dense.geometry import STRIDES_AND_PADS_WORDS, Geometry, across_of, down_of, measure, taps_within
from jitflow.kernels.outputs import finish_or_release
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of, is_stopping
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, new_tensor, same_shape

_ITEMSIZE = 4
_CHANNELS_AT_A_TIME = 256


class Params(Struct):
    strides_and_pads: Words = inline_words(STRIDES_AND_PADS_WORDS)
    window_height: int
    window_width: int


class _Job(Struct):
    context: int
    geometry: int
    images: int  # 0 for average pooling
    gradient: int
    target: int


class _Window(Struct):
    """Where one place of the window meets an image."""

    corner: int  # bytes from the start of the batch
    rows: int
    columns: int
    row_stride: int
    column_stride: int


@inlined
def _tap(window: _Window, row: int, column: int) -> int:
    return window.corner + row * window.row_stride + column * window.column_stride


@inlined
def _share_evenly(job: _Job, window: _Window, gradient: int, count: int) -> None:
    given, taps = typed(gradient, np.float32), np.float32(window.rows * window.columns)
    for row in range(window.rows):
        for column in range(window.columns):
            result = typed(job.target + _tap(window, row, column), np.float32)
            for channel in range(count):
                result[channel] += given[channel] / taps


@inlined
def _give_to_largest(job: _Job, window: _Window, gradient: int, count: int, spare: int) -> None:
    """Give to the first of the largest elements, which leaves a NaN to equal no other. A NaN in the corner wins."""
    given, largest = typed(gradient, np.float32), typed(spare, np.float32)
    corner, target = typed(job.images + window.corner, np.float32), typed(job.target + window.corner, np.float32)
    has_nan = False
    for channel in range(count if window.rows > 0 and window.columns > 0 else 0):
        largest[channel] = corner[channel]
        has_nan |= corner[channel] != corner[channel]
    for channel in range(count if has_nan else 0):
        if corner[channel] != corner[channel]:
            target[channel] += given[channel]
    for row in range(window.rows):
        for column in range(window.columns):
            pixel = typed(job.images + _tap(window, row, column), np.float32)
            for channel in range(count):
                item, best = pixel[channel], largest[channel]
                largest[channel] = item if item > best else best
    for row in range(window.rows):
        for column in range(window.columns):
            pixel = typed(job.images + _tap(window, row, column), np.float32)
            result = typed(job.target + _tap(window, row, column), np.float32)
            for channel in range(count):
                amount, best = given[channel], largest[channel]
                is_found = pixel[channel] == best
                result[channel] += amount if is_found else np.float32(0)
                largest[channel] = np.float32(np.nan) if is_found else best


@routine
def _spread_image(address: int, image: int, worker: int) -> None:
    job, window, spare = _Job(address), _Window(on_stack(_Window)), stack_words(_CHANNELS_AT_A_TIME)
    down, across, channels = down_of(job.geometry), across_of(job.geometry), Geometry(job.geometry).channels
    width = window.column_stride = channels * _ITEMSIZE
    window.row_stride = across.size * width
    zero_bytes(job.target + image * down.size * window.row_stride, down.size * window.row_stride)
    for row in range(down.places):
        _, window.rows, y = taps_within(down, row)
        for column in range(0 if is_stopping(job.context) else across.places):
            _, window.columns, x = taps_within(across, column)
            gradient = job.gradient + ((image * down.places + row) * across.places + column) * width
            for first in range(0, channels, _CHANNELS_AT_A_TIME):
                count = min(channels - first, _CHANNELS_AT_A_TIME)
                window.corner = (image * down.size + y) * window.row_stride + x * width + first * _ITEMSIZE
                if job.images:
                    _give_to_largest(job, window, gradient + first * _ITEMSIZE, count, spare)
                else:
                    _share_evenly(job, window, gradient + first * _ITEMSIZE, count)


@inlined
def _is_pooled(gradient: Value, geometry: int) -> bool:
    whole, sizes = Geometry(geometry), gradient.dims
    if gradient.rank != 4 or sizes[0] != whole.images or sizes[3] != whole.channels:
        return False
    return sizes[1] == down_of(geometry).places and sizes[2] == across_of(geometry).places


@routine
def pool_gradient(call: int) -> int:
    """Compute a pooling's gradient.

    The inputs are the images, their maxima and the gradient; or for an average, the images' sizes and it.
    """
    context, params, job = Call(call).context, Params(Call(call).params), _Job(on_stack(_Job))
    first, gradient = Value(input_of(call, 0)), Value(input_of(call, Call(call).input_count - 1))
    geometry, dims = on_stack(Geometry), stack_words(MOST_RANK)
    job.context, job.geometry, job.gradient, job.images = context, geometry, gradient.data, 0
    if Call(call).input_count == 3:
        if first.rank != 4 or not same_shape(input_of(call, 1), input_of(call, 2)):
            return DECLINED
        dims, job.images = address_of(first.dims), first.data
    elif read_sizes(input_of(call, 0), dims) != 4:
        return DECLINED
    if not measure(
        geometry, address_of(params.strides_and_pads), dims, _ITEMSIZE, params.window_height, params.window_width
    ):
        return DECLINED
    if not _is_pooled(gradient, geometry):
        return DECLINED
    taps = min(params.window_height, words(dims)[1]) * min(params.window_width, words(dims)[2])
    work = int(min(float(gradient.size) * taps / 2, 1e18))
    if not claim_work(context, work):
        return SUSPENDED
    result = new_tensor(context, gradient.dtype, _ITEMSIZE, 4, dims)
    if not result:
        return DECLINED
    job.target = Value(result).data
    parallel_for(context, address_of(_spread_image), address_of(job), Geometry(geometry).images, work)
    return finish_or_release(call, result, SUSPENDED if is_stopping(context) else DONE)
