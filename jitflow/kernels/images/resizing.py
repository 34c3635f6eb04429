"""Bilinear and nearest-neighbour resizing, and CropAndResize. Places are worked out as in `ops.images.sampling`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arguments import integer_at, is_below, is_vector
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import FLOAT32, abandon, deliver
from jitflow.kernels.work import task_count
from jitflow.native.calls import DECLINED, DONE, Call, Context, finish, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, copy_bytes, on_stack, stack_words, typed, words
from jitflow.native.values import Value, new_buffer, new_tensor, release_any, retain

_MOST_SIZE = 1 << 24  # float32 counts exactly up to here
_OUTSIDE = -1


class Options(Struct):
    """The params."""

    align_corners: int
    half_pixel_centers: int
    outside_value: float


class Job(Struct):
    call: int
    result: int
    tasks: int
    room: int  # scratch space for the first worker
    room_bytes: int


@inlined
def _is_crop(call: int) -> bool:
    return Call(call).input_count == 4


@routine
def _centre(call: int, size: int, new_size: int, index: int) -> Any:
    options = Options(Call(call).params)
    gaps = 1 if options.align_corners and new_size > 1 else 0
    scale = np.float32(size - gaps) / np.float32(new_size - gaps)
    return (np.float32(index) + np.float32(0.5 * options.half_pixel_centers)) * scale


@routine
def _neighbours(job: Job, image: int, axis: int, index: int) -> tuple[int, int, Any]:
    """Return the pixels on either side of an output pixel's place along an axis, and how far it lies from the first."""
    call = job.call
    size, new_size = Value(input_of(call, 0)).dims[axis], Value(job.result).dims[axis]
    last = np.float32(size - 1)
    if _is_crop(call):
        box = typed(Value(input_of(call, 1)).data + 16 * image, np.float32)
        start, end = box[axis - 1], box[axis + 1]
        place = np.float32(0.5) * (start + end) * last
        if new_size > 1:
            place = start * last + np.float32(index) * ((end - start) * last / np.float32(new_size - 1))
        if not 0 <= place <= last:
            return _OUTSIDE, _OUTSIDE, np.float32(0)
    else:
        place = _centre(call, size, new_size, index) - np.float32(0.5 * Options(Call(call).params).half_pixel_centers)
    before, after = math.floor(place), math.ceil(place)
    return min(max(before, 0), size - 1), min(max(after, 0), size - 1), place - np.float32(before)


@routine
def _boxes_are_valid(images: int, boxes: int, owners: int) -> bool:
    count, faults = Value(owners).size, 0
    if Value(owners).rank != 1 or Value(boxes).rank != 2 or Value(boxes).dims[1] != 4 or Value(boxes).size != 4 * count:
        return False
    for place in range(4 * count):
        faults += not math.isfinite(typed(Value(boxes).data, np.float32)[place])
        faults += not is_below(integer_at(owners, place // 4), Value(images).dims[0])
    return faults == 0


@routine
def _resample(call: int, dtype: int, itemsize: int, task: int) -> int:
    """Make the result, and share its rows among calls of `task`."""
    context, images, size = Call(call).context, input_of(call, 0), input_of(call, Call(call).input_count - 1)
    old, dims = Value(images), stack_words(4)
    if old.rank != 4 or old.size == 0 or not is_vector(size, 2):
        return DECLINED
    height, width = integer_at(size, 0), integer_at(size, 1)
    if min(height, width) < 1 or max(height, width, old.dims[1], old.dims[2]) > _MOST_SIZE:
        return DECLINED
    if _is_crop(call) and not _boxes_are_valid(images, input_of(call, 1), input_of(call, 2)):
        return DECLINED
    batch = Value(input_of(call, 2)).size if _is_crop(call) else old.dims[0]
    words(dims)[0], words(dims)[1], words(dims)[2], words(dims)[3] = batch, height, width, old.dims[3]
    result = new_tensor(context, dtype, itemsize, 4, dims)
    work = Value(result).size + 3 * batch * height * width if result else 0
    status = deliver(call, result, work)
    if status != DONE or batch == 0:
        return status
    job = Job(on_stack(Job))
    job.room_bytes = width * (3 * WORD + 8 * old.dims[3]) + 127 & -64
    room = new_buffer(context, job.room_bytes * Context(context).threads)
    if not room:
        return abandon(call, 1)
    job.call, job.result, job.room = call, result, Value(room).data
    job.tasks = max(task_count(context, work // 2, batch * height), 1)
    parallel_for(context, task, address_of(job), job.tasks, work)
    release_any(context, room)
    return DONE


@inlined
def _rows_of(job: Job, task: int) -> tuple[int, int]:
    """Return a task's share of the rows of all the result's images."""
    rows = Value(job.result).dims[0] * Value(job.result).dims[1]
    return rows * task // job.tasks, rows * (task + 1) // job.tasks


@routine
def _blend_lines(target: int, top: int, bottom: int, down: Any, length: int) -> None:
    upper, lower, row = typed(top, np.float32), typed(bottom, np.float32), typed(target, np.float32)
    for place in range(length):
        row[place] = upper[place] + (lower[place] - upper[place]) * down


@routine
def _fill(target: int, value: float, length: int) -> None:
    for place in range(length):
        typed(target, np.float32)[place] = value


def bilinear(element: type[np.generic]) -> Callable[[int], int]:
    """Build the bilinear kernel.

    Input rows are stretched to the new width, and kept while output rows are blended from them.
    """

    @inlined
    def stretch_pixels(target: int, source: int, columns: int, width: int, channels: int) -> None:
        line, pixels = typed(target, np.float32), typed(source, element)
        for x in range(width):
            left, right = max(words(columns)[3 * x], 0) * channels, max(words(columns)[3 * x + 1], 0) * channels
            across = typed(columns + (3 * x + 2) * WORD, np.float32)[0]
            for channel in range(channels):
                first = np.float32(pixels[left + channel])
                line[x * channels + channel] = first + (np.float32(pixels[right + channel]) - first) * across

    @routine
    def stretch(target: int, source: int, columns: int, width: int, channels: int) -> None:
        if channels == 3:  # a constant count unrolls the loop over channels
            stretch_pixels(target, source, columns, width, 3)
        elif channels == 1:
            stretch_pixels(target, source, columns, width, 1)
        else:
            stretch_pixels(target, source, columns, width, channels)

    @routine
    def resample_rows(address: int, task: int, worker: int) -> None:
        job = Job(address)
        call, new, old = job.call, Value(job.result), Value(input_of(job.call, 0))
        height, width, channels = new.dims[1], new.dims[2], new.dims[3]
        length = width * channels
        stride = old.dims[2] * channels * old.itemsize
        outside = Options(Call(call).params).outside_value
        columns = job.room + worker * job.room_bytes
        upper = columns + 3 * WORD * width
        lower, upper_row, lower_row, pixels, outside_count = upper + 4 * length, -1, -1, 0, 0
        first, end = _rows_of(job, task)
        for row in range(first, end):
            image, y = divmod(row, height)
            if row == first or y == 0:
                pixels = (
                    old.data
                    + (integer_at(input_of(call, 2), image) if _is_crop(call) else image) * old.dims[1] * stride
                )
                upper_row, lower_row, outside_count = -1, -1, 0
                for x in range(width):
                    left, words(columns)[3 * x + 1], across = _neighbours(job, image, 2, x)
                    words(columns)[3 * x], typed(columns + (3 * x + 2) * WORD, np.float32)[0] = left, across
                    outside_count += left == _OUTSIDE
            target = new.data + 4 * row * length
            top, bottom, down = _neighbours(job, image, 1, y)
            if top == _OUTSIDE:
                _fill(target, outside, length)
                continue
            if top == lower_row:
                upper, lower, upper_row, lower_row = lower, upper, lower_row, upper_row
            if top != upper_row:
                stretch(upper, pixels + top * stride, columns, width, channels)
                upper_row = top
            if bottom not in (top, lower_row):
                stretch(lower, pixels + bottom * stride, columns, width, channels)
                lower_row = bottom
            _blend_lines(target, upper, upper if bottom == top else lower, down, length)
            for x in range(width if outside_count else 0):
                if words(columns)[3 * x] == _OUTSIDE:
                    _fill(target + 4 * x * channels, outside, channels)

    @routine
    def kernel(call: int) -> int:
        images, size = Value(input_of(call, 0)), input_of(call, 1)
        keeps_size = not _is_crop(call) and images.rank == 4 and images.size > 0 and is_vector(size, 2)
        if (
            keeps_size
            and images.dtype == FLOAT32
            and integer_at(size, 0) == images.dims[1]
            and integer_at(size, 1) == images.dims[2]
        ):
            return finish(call, retain(input_of(call, 0)))
        return _resample(call, FLOAT32, 4, address_of(resample_rows))

    return kernel


@routine
def _nearest_source(job: Job, axis: int, index: int) -> int:
    size = Value(input_of(job.call, 0)).dims[axis]
    centre = np.float64(_centre(job.call, size, Value(job.result).dims[axis], index))
    return min(int(centre + 0.5 * Options(Call(job.call).params).align_corners), size - 1)


@routine
def _copy_nearest(address: int, task: int, worker: int) -> None:
    job = Job(address)
    new, old, columns = Value(job.result), Value(input_of(job.call, 0)), words(job.room + worker * job.room_bytes)
    width, pixel, last_source = new.dims[2], new.dims[3] * new.itemsize, 0
    for x in range(width):
        columns[x] = _nearest_source(job, 2, x) * pixel
    first, end = _rows_of(job, task)
    for row in range(first, end):
        image, y = divmod(row, new.dims[1])
        source = old.data + (image * old.dims[1] + _nearest_source(job, 1, y)) * old.dims[2] * pixel
        target = new.data + row * width * pixel
        if source == last_source:
            copy_bytes(target, target - width * pixel, width * pixel)
            continue
        for x in range(width):
            move(target + x * pixel, source + columns[x], pixel)
        last_source = source


@routine
def nearest(call: int) -> int:
    images = Value(input_of(call, 0))
    return _resample(call, images.dtype, images.itemsize, address_of(_copy_nearest))
