"""The kernel that pads with a constant or a mirror image."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, are_pairs, find_strides, read_padding
from jitflow.kernels.arrays.boxes import Box, add_axis, begin_box, copy_box
from jitflow.kernels.outputs import deliver, new_of_type
from jitflow.native.calls import DECLINED, DONE, Call, finish, input_of
from jitflow.native.language import Struct, Words, inline_words, routine
from jitflow.native.primitives import address_of, on_stack, stack_words, words
from jitflow.native.values import Value, retain

CONSTANT, SYMMETRIC, REFLECT = -1, 0, 1  # for a mirror, how many elements at the edge are not shown again


class PadParams(Struct):
    copier: int
    mode: int
    zeros: Words = inline_words(2)  # the constant, unless an input gives it


@routine
def _write_padding(call: int, result: int, strides: int, axis: int, target: int, count: int, source: int) -> None:
    """Write `count` layers on one side of an axis: whole along the later axes, and unpadded along the earlier ones."""
    x, is_mirror = Value(input_of(call, 0)), PadParams(Call(call).params).mode != CONSTANT
    box = begin_box(on_stack(Box), target, source, x.itemsize)
    for each in range(x.rank):
        stride = words(strides)[each]
        if each == axis:
            add_axis(box, count, stride, -stride * is_mirror)
        else:
            add_axis(box, x.dims[each] if each < axis else Value(result).dims[each], stride, stride * is_mirror)
    copy_box(call, box)


@routine
def _write_padded(call: int, result: int, constant: int) -> None:
    x, paddings, mode = Value(input_of(call, 0)), input_of(call, 1), PadParams(Call(call).params).mode
    strides, source_strides = stack_words(MOST_RANK), stack_words(MOST_RANK)
    find_strides(result, strides)
    find_strides(input_of(call, 0), source_strides)
    box = begin_box(on_stack(Box), Value(result).data, x.data, x.itemsize)
    for axis in range(x.rank):
        Box(box).target += read_padding(paddings, 2 * axis) * words(strides)[axis]
        add_axis(box, x.dims[axis], words(strides)[axis], words(source_strides)[axis])
    start = Box(box).target
    copy_box(call, box)
    for axis in range(x.rank - 1, -1, -1):
        before = read_padding(paddings, 2 * axis)
        after = read_padding(paddings, 2 * axis + 1)
        stride = words(strides)[axis]
        end = start + x.dims[axis] * stride
        if after:
            source = constant if mode == CONSTANT else end - (1 + mode) * stride
            _write_padding(call, result, strides, axis, end, after, source)
        if before:
            source = constant if mode == CONSTANT else start + (before - 1 + mode) * stride
            start -= before * stride
            _write_padding(call, result, strides, axis, start, before, source)


@routine
def pad(call: int) -> int:
    x, paddings, mode = Value(input_of(call, 0)), input_of(call, 1), PadParams(Call(call).params).mode
    has_constant, dims = Call(call).input_count > 2, stack_words(MOST_RANK)
    if x.rank > MOST_RANK or not are_pairs(paddings, x.rank) or (has_constant and Value(input_of(call, 2)).rank):
        return DECLINED
    any_bits = 0
    for axis in range(x.rank):
        before, after = read_padding(paddings, 2 * axis), read_padding(paddings, 2 * axis + 1)
        if mode != CONSTANT and max(before, after) > x.dims[axis] - mode:
            return DECLINED
        words(dims)[axis] = before + x.dims[axis] + after
        any_bits |= before | after
    if any_bits <= 0:
        return DECLINED if any_bits else finish(call, retain(input_of(call, 0)))
    result = new_of_type(call, input_of(call, 0), x.rank, dims)
    status = deliver(call, result, 0)
    if status == DONE:
        _write_padded(
            call,
            result,
            Value(input_of(call, 2)).data if has_constant else address_of(PadParams(Call(call).params).zeros),
        )
    return status
