"""Conv2D and its gradients, as matrix products whose rows are patches of the image, read where they lie."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.kernels.arguments import MOST_RANK, read_sizes
from jitflow.kernels.dense import column, winograd
from jitflow.kernels.dense.epilogue import find_operands, operands_fit
from jitflow.kernels.dense.gemm import (
    Gemm,
    Loops,
    epilogue_of,
    multiply,
    nanoseconds_for,
    new_gemm,
    set_matrices,
)
from jitflow.kernels.dense.geometry import (
    STRIDES_AND_PADS_WORDS,
    Geometry,
    across_of,
    down_of,
    is_padded,
    measure,
    measure_image,
    new_output,
    output_pixels,
    taps_within,
)
from jitflow.kernels.outputs import finish_or_release
from jitflow.kernels.work import BYTES_A_NANOSECOND
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import (
    address_of,
    call_address,
    copy_bytes,
    on_stack,
    stack_words,
    typed,
    words,
    zero_bytes,
)
from jitflow.native.values import Value, new_buffer, new_tensor, release_any, retain
from jitflow.ops.matrices.panels import is_packed

_SPARE_PADDING = 1 << 22  # the elements that padding may add beyond a few times the image's own
_MOST_PATCH_BYTES = 1 << 30


class Params(Struct):
    loops: Words = inline_words(Loops.BYTES // WORD)
    strides_and_pads: Words = inline_words(STRIDES_AND_PADS_WORDS)
    depthwise: int
    transforms: Words = inline_words(winograd.Transforms.BYTES // WORD)


class Transfer(Struct):
    geometry: int
    source: int
    target: int
    parts: int  # into which the lines are divided


@routine
def _padded(context: int, geometry: int, image: int) -> int:
    """Return a reference to the images with their padding written out, or 0."""
    if not is_padded(geometry):
        return retain(image)
    whole, down, across = Geometry(geometry), down_of(geometry), across_of(geometry)
    lines = whole.images * (down.before + down.size + down.after)
    size = float(lines) * (across.before + across.size + across.after) * whole.channels
    padded = new_buffer(context, int(size) * whole.itemsize) if size <= 9 * Value(image).size + _SPARE_PADDING else 0
    if padded:
        job = Transfer(on_stack(Transfer))
        job.geometry, job.source, job.target, job.parts = geometry, Value(image).data, Value(padded).data, 2
        parallel_for(context, address_of(_pad_lines), address_of(job), 2, Value(padded).size // BYTES_A_NANOSECOND)
    return padded


@routine
def _pad_lines(address: int, part: int, worker: int) -> None:
    job = Transfer(address)
    whole, down, across = Geometry(job.geometry), down_of(job.geometry), across_of(job.geometry)
    pixel, height = whole.channels * whole.itemsize, down.before + down.size + down.after
    before, inside, after = across.before * pixel, across.size * pixel, across.after * pixel
    lines = whole.images * height
    for line in range(lines * part // job.parts, lines * (part + 1) // job.parts):
        image, y = divmod(line, height)
        target = job.target + line * (before + inside + after)
        if down.before <= y < down.before + down.size:
            zero_bytes(target, before)
            copy_bytes(target + before, job.source + (image * down.size + y - down.before) * inside, inside)
            zero_bytes(target + before + inside, after)
        else:
            zero_bytes(target, before + inside + after)


@inlined
def _padded_strides(geometry: int) -> tuple[int, int, int]:
    """Return the bytes in a pixel, a line and an image, padding included."""
    down, across = down_of(geometry), across_of(geometry)
    pixel = Geometry(geometry).channels * Geometry(geometry).itemsize
    line = pixel * (across.before + across.size + across.after)
    return pixel, line, line * (down.before + down.size + down.after)


@inlined
def _grid(context: int, rows: int, row_stride: int, columns: int, column_stride: int) -> int:
    """Return a buffer of offsets, or 0."""
    table = new_buffer(context, rows * columns * WORD)
    for row in range(rows if table else 0):
        for index in range(columns):
            words(Value(table).data)[row * columns + index] = row * row_stride + index * column_stride
    return table


@inlined
def _claim(call: int, geometry: int, weight_count: int) -> bool:
    rows = int(min(output_pixels(geometry), 1e15))
    return claim_work(Call(call).context, nanoseconds_for(rows, weight_count, Geometry(geometry).itemsize))


@routine
def convolve(call: int) -> int:
    context, params, geometry = Call(call).context, Params(Call(call).params), on_stack(Geometry)
    image, weights = input_of(call, 0), Value(input_of(call, 1))
    if weights.rank != 4 or not weights.size:
        return DECLINED
    if not measure_image(geometry, address_of(params.strides_and_pads), image, weights.dims[0], weights.dims[1]):
        return DECLINED
    channels, depth, count = Geometry(geometry).channels, weights.dims[2], weights.dims[3]
    if params.depthwise:
        if depth != channels:
            return DECLINED
        depth, count = 1, depth * count
    groups = channels // depth
    if groups * depth != channels or count % groups or (groups > 1 and is_packed(address_of(weights))):
        return DECLINED
    if not _claim(call, geometry, weights.size):
        return SUSPENDED

    result = new_output(context, geometry, Value(image).dtype, count)
    if not result or not operands_fit(call, epilogue_of(address_of(params)), result):
        return finish_or_release(call, result, DECLINED)
    status = _by_winograd(call, geometry, result)
    return finish_or_release(
        call, result, _by_patches(call, geometry, result, groups) if status == DECLINED else status
    )


@inlined
def _by_winograd(call: int, geometry: int, result: int) -> int:
    params = Params(Call(call).params)
    loops, transforms = Loops(address_of(params.loops)), address_of(params.transforms)
    if not winograd.Transforms(transforms).convolve or not winograd.suits(geometry, input_of(call, 1)):
        return DECLINED
    job = winograd.Job(on_stack(winograd.Job))
    job.context, job.transforms, job.tiles_loop, job.geometry = Call(call).context, transforms, loops.tiles, geometry
    job.image, job.weights, job.result = input_of(call, 0), input_of(call, 1), result
    job.epilogue_pass = epilogue_of(Call(call).params).apply
    find_operands(call, address_of(job.operands))
    return call_address(winograd.Transforms(transforms).convolve, address_of(job))


@inlined
def _by_patches(call: int, geometry: int, result: int, groups: int) -> int:
    context, weights = Call(call).context, Value(input_of(call, 1))
    down, across, itemsize = down_of(geometry), across_of(geometry), Value(result).itemsize
    depth, count = Geometry(geometry).channels // groups, Value(result).dims[3]
    padded = _padded(context, geometry, input_of(call, 0))
    pixel, line, image_stride = _padded_strides(geometry)
    run = across.window if groups == 1 and across.dilation == 1 else 1  # taps whose pixels are one run in memory
    table = _grid(context, down.window, down.dilation * line, across.window // run, across.dilation * pixel)
    status = DONE if padded and table else DECLINED
    for group in range(groups):
        if status != DONE:
            break
        gemm = new_gemm(on_stack(Gemm), context, Call(call).params, itemsize)
        gemm.rows, gemm.width = Value(result).size // count, count // groups * itemsize
        gemm.a = Value(padded).data + group * depth * itemsize
        gemm.row_stride, gemm.line_length = across.stride * pixel, across.places
        gemm.line_stride, gemm.image_lines, gemm.image_stride = down.stride * line, down.places, image_stride
        gemm.depth, gemm.segments = run * depth, Value(table).size // WORD
        gemm.segment_offsets = Value(table).data
        gemm.b, gemm.b_stride = weights.data + group * gemm.width, count * itemsize
        gemm.b_value = address_of(weights) if groups == 1 else 0
        gemm.c, gemm.c_stride = Value(result).data + group * gemm.width, count * itemsize
        gemm.column = group * count // groups
        find_operands(call, address_of(gemm.operands))
        status = column.multiply_by_column(gemm) if column.suits(gemm) else multiply(gemm)
    release_any(context, padded)
    release_any(context, table)
    return status


@inlined
def _measure_gradient(call: int, geometry: int, image_dims: int, filter_dims: int) -> bool:
    """Fill in the geometry, and return False if it is invalid or the convolution is in groups."""
    weights = words(filter_dims)
    gradient = Value(input_of(call, 2))
    strides_and_pads = Params(Call(call).params).strides_and_pads
    return (
        gradient.rank == 4
        and measure(geometry, address_of(strides_and_pads), image_dims, gradient.itemsize, weights[0], weights[1])
        and weights[2] == Geometry(geometry).channels
        and gradient.dims[0] == Geometry(geometry).images
        and gradient.dims[1] == down_of(geometry).places
        and gradient.dims[2] == across_of(geometry).places
        and gradient.dims[3] == weights[3] > 0
    )


@routine
def filter_gradient(call: int) -> int:
    """Multiply the transposed patches by the gradient: a row for each weight, summed over the pixels."""
    context, geometry, dims = Call(call).context, on_stack(Geometry), stack_words(MOST_RANK)
    image, gradient = Value(input_of(call, 0)), Value(input_of(call, 2))
    if image.rank != 4 or read_sizes(input_of(call, 1), dims) != 4:
        return DECLINED
    if not _measure_gradient(call, geometry, address_of(image.dims), dims):
        return DECLINED
    result = new_tensor(context, image.dtype, image.itemsize, 4, dims)
    if not result or not _claim(call, geometry, Value(result).size):
        return finish_or_release(call, result, SUSPENDED if result else DECLINED)
    down, across, padded = down_of(geometry), across_of(geometry), _padded(context, geometry, address_of(image))
    pixel, line, image_stride = _padded_strides(geometry)
    table = _grid(context, image.dims[0], image_stride, down.places, down.stride * line)
    status = DECLINED
    if padded and table:
        gemm = new_gemm(on_stack(Gemm), context, Call(call).params, image.itemsize)
        gemm.rows, gemm.width = Value(result).size // gradient.dims[3], gradient.dims[3] * image.itemsize
        gemm.a, gemm.a_stride = Value(padded).data, across.stride * pixel
        gemm.row_stride, gemm.line_length = image.itemsize, image.dims[3]
        gemm.line_stride, gemm.image_lines = across.dilation * pixel, across.window
        gemm.image_stride = down.dilation * line
        gemm.depth, gemm.segments = across.places, Value(table).size // WORD
        gemm.segment_offsets = Value(table).data
        gemm.b, gemm.b_stride = gradient.data, gemm.width
        gemm.c, gemm.c_stride = Value(result).data, gemm.width
        status = multiply(gemm)
    release_any(context, padded)
    release_any(context, table)
    return finish_or_release(call, result, status)


def input_gradient(dtype: str) -> Callable[[int], int]:
    """Build the kernel of the gradient for the input.

    A product gives each patch's gradient, and then each line of the image collects those that overlap it.
    """
    element = np.dtype(dtype).type

    @routine
    def collect_lines(address: int, part: int, worker: int) -> None:
        job = Transfer(address)
        whole, down, across = Geometry(job.geometry), down_of(job.geometry), across_of(job.geometry)
        channels, pixel = whole.channels, whole.channels * whole.itemsize
        for y in range(down.size * part // job.parts, down.size * (part + 1) // job.parts):
            line = job.target + y * across.size * pixel
            zero_bytes(line, across.size * pixel)
            for tap_row in range(down.window):
                place, between = divmod(y + down.before - tap_row * down.dilation, down.stride)
                for spot in range(across.places if 0 <= place < down.places and not between else 0):
                    first, count, x = taps_within(across, spot)
                    taps = ((place * across.places + spot) * down.window + tap_row) * across.window + first
                    for tap in range(count):
                        source = typed(job.source + (taps + tap) * pixel, element)
                        target = typed(line + (x + tap * across.dilation) * pixel, element)
                        for channel in range(channels):
                            target[channel] += source[channel]

    @routine
    def kernel(call: int) -> int:
        context, geometry, dims = Call(call).context, on_stack(Geometry), stack_words(MOST_RANK)
        weights, gradient = Value(input_of(call, 1)), Value(input_of(call, 2))
        if weights.rank != 4 or read_sizes(input_of(call, 0), dims) != 4:
            return DECLINED
        if not _measure_gradient(call, geometry, dims, address_of(weights.dims)):
            return DECLINED
        images, count, itemsize = gradient.dims[0], gradient.dims[3], gradient.itemsize
        rows, width = gradient.dims[1] * gradient.dims[2], weights.size // count * itemsize
        if float(rows) * width > _MOST_PATCH_BYTES:
            return DECLINED
        if not _claim(call, geometry, weights.size):
            return SUSPENDED
        result, patches = new_tensor(context, weights.dtype, itemsize, 4, dims), new_buffer(context, rows * width)
        status = DONE if result and patches else DECLINED
        for image in range(images):
            if status != DONE:
                break
            gemm = new_gemm(on_stack(Gemm), context, Call(call).params, itemsize)
            set_matrices(gemm, address_of(gradient), address_of(weights), patches, rows, count, width // itemsize, 0, 1)
            gemm.a += image * rows * count * itemsize
            gemm.b_value = address_of(weights)
            status = multiply(gemm)
            job = Transfer(on_stack(Transfer))
            job.geometry, job.source, job.parts = geometry, gemm.c, min(words(dims)[1], 8)
            job.target = Value(result).data + image * (Value(result).size // images) * itemsize
            work = rows * width // BYTES_A_NANOSECOND
            parallel_for(context, address_of(collect_lines), address_of(job), job.parts, work)
        release_any(context, patches)
        return finish_or_release(call, result, status)

    return kernel
