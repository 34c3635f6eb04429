"""Kernels that reorder an array's axes, the elements along them, or blocks of an image."""

from __future__ import annotations

from jitflow.kernels.arguments import (
    MOST_RANK,
    are_pairs,
    copy_dims,
    find_strides,
    from_front,
    integer_at,
    is_below,
    is_vector,
    read_padding,
    read_sizes,
    size_product,
)
from jitflow.kernels.arrays.boxes import (
    Box,
    add_axis,
    begin_box,
    begin_reading,
    copy_box,
    extract,
    read_along,
    turn_round,
)
from jitflow.kernels.outputs import abandon, deliver, new_of_type
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import on_stack, stack_words, words, zero_bytes
from jitflow.native.values import Value, new_like, same_shape


class SequenceParams(Struct):
    copier: int
    seq_dim: int
    batch_dim: int  # it differs from seq_dim


class DepthSwapParams(Struct):
    copier: int
    block_size: int
    is_to_space: int


class BatchSwapParams(Struct):
    copier: int
    is_to_batch: int


@routine
def transpose(call: int) -> int:
    x, perm = input_of(call, 0), input_of(call, 1)
    rank, dims, strides = Value(x).rank, stack_words(MOST_RANK), stack_words(MOST_RANK)
    if rank > MOST_RANK or not is_vector(perm, rank):
        return DECLINED
    find_strides(x, strides)
    box, named = begin_reading(on_stack(Box), x), 0
    for place in range(rank):
        axis = from_front(integer_at(perm, place), rank)
        if axis < 0 or named >> axis & 1:
            return DECLINED
        named |= 1 << axis
        words(dims)[place] = Value(x).dims[axis]
        read_along(box, Value(x).dims[axis], words(strides)[axis])
    return extract(call, x, box, rank, dims)


@routine
def reverse(call: int) -> int:
    x, axes = input_of(call, 0), input_of(call, 1)
    rank, dims, strides = Value(x).rank, stack_words(MOST_RANK), stack_words(MOST_RANK)
    if rank > MOST_RANK or Value(axes).rank != 1:
        return DECLINED
    find_strides(x, strides)
    box, named = begin_reading(on_stack(Box), x), 0
    for place in range(Value(axes).size):
        axis = from_front(integer_at(axes, place), rank)
        if axis < 0 or named >> axis & 1:
            return DECLINED
        named |= 1 << axis
        Box(box).source += (Value(x).dims[axis] - 1) * words(strides)[axis]
        words(strides)[axis] = -words(strides)[axis]
    for axis in range(rank):
        read_along(box, Value(x).dims[axis], words(strides)[axis])
    return extract(call, x, box, copy_dims(dims, 0, x, 0, rank), dims)


@routine
def _copy_steps(call: int, target: int, source: int, strides: int, count: int, direction: int) -> None:
    """Copy `count` steps of one sequence, reading forwards or backwards."""
    x = Value(input_of(call, 0))
    box = begin_box(on_stack(Box), target, source, x.itemsize)
    for axis in range(x.rank):
        stride = words(strides)[axis]
        if axis == SequenceParams(Call(call).params).seq_dim:
            add_axis(box, count, stride, stride * direction)
        elif axis != SequenceParams(Call(call).params).batch_dim:
            add_axis(box, x.dims[axis], stride, stride)
    copy_box(call, box)


@routine
def reverse_sequence(call: int) -> int:
    x, lengths, strides = Value(input_of(call, 0)), input_of(call, 1), stack_words(MOST_RANK)
    along, batch = SequenceParams(Call(call).params).seq_dim, SequenceParams(Call(call).params).batch_dim
    if not max(along, batch) < x.rank <= MOST_RANK or not is_vector(lengths, x.dims[batch]):
        return DECLINED
    result = new_like(Call(call).context, input_of(call, 0), x.dtype, x.itemsize)
    status = deliver(call, result, x.size // 4)
    find_strides(input_of(call, 0), strides)
    for index in range(x.dims[batch] if status == DONE else 0):
        length, start = integer_at(lengths, index), index * words(strides)[batch]
        if not is_below(length, x.dims[along] + 1):
            return abandon(call, 1)
        end = start + length * words(strides)[along]
        _copy_steps(call, Value(result).data + start, x.data + end - words(strides)[along], strides, length, -1)
        _copy_steps(call, Value(result).data + end, x.data + end, strides, x.dims[along] - length, 1)
    return status


@routine
def roll(call: int) -> int:
    """Roll a tensor. Each rolled axis has two parts, so there is a box for each choice of parts."""
    handle, shifts, axes = input_of(call, 0), input_of(call, 1), input_of(call, 2)
    x, amounts, strides, rolled = Value(handle), words(stack_words(MOST_RANK)), stack_words(MOST_RANK), 0
    if not 0 < x.rank <= MOST_RANK or not x.size or Value(axes).rank > 1 or not same_shape(shifts, axes):
        return DECLINED
    for place in range(Value(axes).size):
        axis = from_front(integer_at(axes, place), x.rank)
        if axis < 0 or rolled >> axis & 1:
            return DECLINED
        rolled |= 1 << axis
        amounts[axis] = integer_at(shifts, place) % x.dims[axis]
    result = new_like(Call(call).context, handle, x.dtype, x.itemsize)
    status, wrapped = deliver(call, result, 0), rolled
    find_strides(handle, strides)
    while status == DONE:
        box = begin_box(on_stack(Box), Value(result).data, x.data, x.itemsize)
        for axis in range(x.rank):
            stride, amount = words(strides)[axis], amounts[axis] if rolled >> axis & 1 else 0
            if wrapped >> axis & 1:
                Box(box).source += (x.dims[axis] - amount) * stride
                add_axis(box, amount, stride, stride)
            else:
                Box(box).target += amount * stride
                add_axis(box, x.dims[axis] - amount, stride, stride)
        copy_box(call, box)
        if not wrapped:
            break
        wrapped = wrapped - 1 & rolled
    return status


@routine
def swap_depth_and_space(call: int) -> int:
    """Move blocks between the depth and the space of NHWC images."""
    handle, block, dims = input_of(call, 0), DepthSwapParams(Call(call).params).block_size, stack_words(4)
    x, sizes = Value(handle), words(dims)
    if x.rank != 4 or not x.size:
        return DECLINED
    batch, height, width, depth = x.dims[0], x.dims[1], x.dims[2], x.dims[3]
    # Either way, the two middle axes of a view with four are swapped.
    if DepthSwapParams(Call(call).params).is_to_space:
        if depth % block or depth // block % block:
            return DECLINED
        sizes[0], sizes[1], sizes[2], sizes[3] = batch, height * block, width * block, depth // block // block
        outer, inner, run = width, block, depth // block
    else:
        if height % block or width % block:
            return DECLINED
        sizes[0], sizes[1], sizes[2], sizes[3] = batch, height // block, width // block, depth * block * block
        outer, inner, run = block, width // block, depth * block
    box = begin_reading(on_stack(Box), handle)
    read_along(box, x.size // (outer * inner * run), outer * inner * run * x.itemsize)
    read_along(box, inner, run * x.itemsize)
    read_along(box, outer, inner * run * x.itemsize)
    read_along(box, run, x.itemsize)
    return extract(call, handle, box, 4, dims)


@inlined
def _copy_blocks(call: int, space: int, batched: int, blocks: int, block_rank: int, is_to_batch: bool) -> None:
    """Copy between a tensor and its batched form, with one box for each place within a block."""
    x, y, paddings = Value(space), Value(batched), input_of(call, 2)
    strides, batched_strides, picks = stack_words(MOST_RANK), stack_words(MOST_RANK), stack_words(MOST_RANK)
    find_strides(space, strides)
    find_strides(batched, batched_strides)
    for place in range(y.dims[0] // x.dims[0]):
        box = begin_box(on_stack(Box), y.data + place * x.dims[0] * words(batched_strides)[0], x.data, x.itemsize)
        for axis in range(block_rank, 0, -1):
            block = words(blocks)[axis - 1]
            place, within = divmod(place, block)
            shift = read_padding(paddings, 2 * axis - 2) - within
            first = -(-shift // block)
            words(picks)[axis] = -(-(x.dims[axis] + shift) // block) - first
            Box(box).target += first * words(batched_strides)[axis]
            Box(box).source += (first * block - shift) * words(strides)[axis]
        for axis in range(x.rank):
            if 0 < axis <= block_rank:
                stride = words(strides)[axis] * words(blocks)[axis - 1]
                add_axis(box, words(picks)[axis], words(batched_strides)[axis], stride)
            else:
                add_axis(box, x.dims[axis], words(batched_strides)[axis], words(strides)[axis])
        if not is_to_batch:
            turn_round(box)
        copy_box(call, box)


@routine
def swap_batch_and_space(call: int) -> int:
    handle = input_of(call, 0)
    paddings = input_of(call, 2)
    is_to_batch = BatchSwapParams(Call(call).params).is_to_batch != 0
    x, blocks, dims = Value(handle), stack_words(MOST_RANK), stack_words(MOST_RANK)
    block_rank = read_sizes(input_of(call, 1), blocks)
    if not 0 <= block_rank < x.rank <= MOST_RANK or not are_pairs(paddings, block_rank) or not x.size:
        return DECLINED
    copy_dims(dims, 0, handle, 0, x.rank)
    places = 1
    for axis in range(block_rank):
        block, size = words(blocks)[axis], x.dims[1 + axis]
        before, after = read_padding(paddings, 2 * axis), read_padding(paddings, 2 * axis + 1)
        places = size_product(places, block)
        if places < 1 or min(before, after) < 0 or (is_to_batch and (before + size + after) % block):
            return DECLINED
        words(dims)[1 + axis] = (
            (before + size + after) // block if is_to_batch else size_product(size, block) - before - after
        )
    if not is_to_batch and x.dims[0] % places:
        return DECLINED
    words(dims)[0] = size_product(x.dims[0], places) if is_to_batch else x.dims[0] // places
    result = new_of_type(call, handle, x.rank, dims)
    status = deliver(call, result, x.size // 4)
    if status == DONE:
        if Value(result).size > x.size:
            zero_bytes(Value(result).data, Value(result).size * x.itemsize)
        space, batched = (handle, result) if is_to_batch else (result, handle)
        _copy_blocks(call, space, batched, blocks, block_rank, is_to_batch)
    return status
