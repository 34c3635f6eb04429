"""Depthwise convolution, pooling and inference-time batch norm, in which no channel depends on another."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.codegen.dense.jobs import PixelRun
from jitflow.ir.gemm import MOST_OPERANDS
from jitflow.kernels.arguments import is_vector
from jitflow.kernels.dense.epilogue import Epilogue, find_operands, operands_fit
from jitflow.kernels.dense.geometry import (
    STRIDES_AND_PADS_WORDS,
    Geometry,
    across_of,
    down_of,
    is_padded,
    measure_image,
    new_output,
    output_pixels,
    taps_within,
)
from jitflow.kernels.outputs import finish_or_release
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, Context, claim_work, input_of, is_stopping
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack, typed, words
from jitflow.native.values import Value, new_buffer, new_scalar, release_any, retain

_READ_IN_A_NANOSECOND = 64  # bytes
_LEAST_PIXEL_BYTES = 64  # a narrower pixel takes as long


class Params(Struct):
    epilogue: Words = inline_words(Epilogue.BYTES // WORD)
    loop: int  # see codegen.dense.windows
    strides_and_pads: Words = inline_words(STRIDES_AND_PADS_WORDS)
    window_height: int
    window_width: int
    epsilon: float


class Job(Struct):
    context: int
    params: int
    geometry: int
    source: int
    target: int
    weights: int
    shift: int
    centre: int
    parts: int
    operands: Words = inline_words(MOST_OPERANDS)


@routine
def _slide(call: int, geometry: int, weights: int, shift: int, centre: int) -> int:
    """Slide the window over the call's first input, and give the result as its first output."""
    context, image = Call(call).context, Value(input_of(call, 0))
    down, across, channels = down_of(geometry), across_of(geometry), Geometry(geometry).channels
    reads = output_pixels(geometry) * (min(down.window, down.size) * min(across.window, across.size) + 2)
    work = int(min(reads * max(channels * image.itemsize, _LEAST_PIXEL_BYTES) / _READ_IN_A_NANOSECOND, 1e18))
    if not claim_work(context, work):
        return SUSPENDED
    result = new_output(context, geometry, image.dtype, channels)
    if not result or (
        not centre and not operands_fit(call, Epilogue(address_of(Params(Call(call).params).epilogue)), result)
    ):
        return finish_or_release(call, result, DECLINED)
    job = Job(on_stack(Job))
    job.context, job.params, job.geometry = context, Call(call).params, geometry
    job.source, job.target = image.data, Value(result).data
    job.weights, job.shift, job.centre = weights, shift, centre
    find_operands(call, address_of(job.operands))
    job.parts = Context(context).threads * (1 if work < 100_000 else 4)
    parallel_for(context, address_of(_slide_part), address_of(job), job.parts, work)
    return finish_or_release(call, result, SUSPENDED if is_stopping(context) else DONE)


@routine
def _slide_part(address: int, part: int, worker: int) -> None:
    job = Job(address)
    params, whole, run = Params(job.params), Geometry(job.geometry), PixelRun(on_stack(PixelRun))
    down, across = down_of(job.geometry), across_of(job.geometry)
    width = run.width = whole.channels * whole.itemsize
    run.source_stride, run.tap_column_stride = across.stride * width, across.dilation * width
    run.tap_row_stride, run.weights_row_stride = down.dilation * across.size * width, across.window * width
    run.centre, run.shift, run.operands = job.centre, job.shift, address_of(job.operands)
    inner_end = (across.before + across.size - 1 - (across.window - 1) * across.dilation) // across.stride + 1

    pixels = whole.images * down.places * across.places
    pixel, end = pixels * part // job.parts, pixels * (part + 1) // job.parts
    line, column = divmod(pixel, across.places)
    image, row = divmod(line, down.places)
    while pixel < end and not is_stopping(job.context):
        first_row, run.tap_rows, y = taps_within(down, row)
        first_column, run.tap_columns, x = taps_within(across, column)
        run.pixels = min(inner_end - column, end - pixel) if run.tap_columns == across.window else 1
        run.source = job.source + ((image * down.size + y) * across.size + x) * width
        run.weights = job.weights + (first_row * across.window + first_column) * width
        run.target, run.row = job.target + pixel * width, pixel
        call_address(params.loop, address_of(run))
        pixel, column = pixel + run.pixels, column + run.pixels
        if column == across.places:
            row, column = row + 1, 0
            if row == down.places:
                image, row = image + 1, 0


@inlined
def _measure(call: int, geometry: int, window_height: int, window_width: int) -> bool:
    strides_and_pads = address_of(Params(Call(call).params).strides_and_pads)
    return measure_image(geometry, strides_and_pads, input_of(call, 0), window_height, window_width)


@routine
def pool(call: int) -> int:
    params, geometry = Params(Call(call).params), on_stack(Geometry)
    if not _measure(call, geometry, params.window_height, params.window_width):
        return DECLINED
    return _slide(call, geometry, 0, 0, 0)


@routine
def depthwise(call: int) -> int:
    """Convolve depthwise, with one output to a channel."""
    weights, geometry = Value(input_of(call, 1)), on_stack(Geometry)
    if weights.rank != 4 or weights.dims[3] != 1 or not _measure(call, geometry, weights.dims[0], weights.dims[1]):
        return DECLINED
    if weights.dims[2] != Geometry(geometry).channels:
        return DECLINED
    if is_padded(geometry) and not _is_finite(weights):  # the padding is skipped, but 0 times infinity is NaN
        return DECLINED
    return _slide(call, geometry, weights.data, 0, 0)


@inlined
def _is_finite(tensor: Value) -> bool:
    singles, doubles, is_finite = typed(tensor.data, np.float32), typed(tensor.data, np.float64), True
    for index in range(tensor.size if tensor.itemsize == 4 else 0):
        is_finite &= abs(singles[index]) < np.float32(np.inf)
    for index in range(tensor.size if tensor.itemsize == 8 else 0):
        is_finite &= abs(doubles[index]) < np.inf
    return is_finite


@inlined
def _floats(call: int, index: int) -> Any:
    return typed(Value(input_of(call, index)).data, np.float32)


@routine
def batch_norm(call: int) -> int:
    context, geometry, outputs = Call(call).context, on_stack(Geometry), words(Call(call).outputs)
    if not _measure(call, geometry, 1, 1):
        return DECLINED
    channels = Geometry(geometry).channels
    for index in range(1, 5):
        if not is_vector(input_of(call, index), channels):
            return DECLINED
    factors = new_buffer(context, channels * 4)
    spare = new_scalar(context, Value(input_of(call, 0)).dtype, 4)
    status = DECLINED
    if factors and spare:
        typed(Value(spare).data, np.float32)[0] = 0
        for channel in range(channels):
            deviation = np.sqrt(_floats(call, 4)[channel] + np.float32(Params(Call(call).params).epsilon))
            typed(Value(factors).data, np.float32)[channel] = _floats(call, 1)[channel] / deviation
        status = _slide(
            call, geometry, Value(factors).data, Value(input_of(call, 2)).data, Value(input_of(call, 3)).data
        )
    for index in range(1, Call(call).output_count if status == DONE else 0):
        outputs[index] = retain(spare if index == 5 else input_of(call, 4 - index % 2))
    release_any(context, factors)
    release_any(context, spare)
    return status
