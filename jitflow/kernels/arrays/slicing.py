"""Kernels that read or write a slice."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, find_strides, from_front, integer_at, is_below, is_vector, read_sizes
from jitflow.kernels.arrays.boxes import (
    Box,
    begin_reading,
    copy_box,
    extract,
    read_along,
    set_dense_target,
    turn_round,
    writable_copy,
)
from jitflow.kernels.outputs import abandon, deliver, new_of_type, output_of
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import on_stack, stack_words, words, zero_bytes
from jitflow.native.values import Value

_MOST_SLICED_RANK = 2 * MOST_RANK  # each entry of a subscript may add an axis


class StridedParams(Struct):
    copier: int
    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int


@routine
def slice_box(call: int) -> int:
    x, begin, lengths = input_of(call, 0), input_of(call, 1), input_of(call, 2)
    rank, dims, steps = Value(x).rank, stack_words(MOST_RANK), stack_words(MOST_RANK)
    if read_sizes(lengths, dims) != rank or not is_vector(begin, rank):
        return DECLINED
    find_strides(x, steps)
    box = begin_reading(on_stack(Box), x)
    for axis in range(rank):
        start, size = integer_at(begin, axis), Value(x).dims[axis]
        if words(dims)[axis] == -1:
            words(dims)[axis] = size - start
        if not is_below(start, size + 1) or not is_below(words(dims)[axis], size - start + 1):
            return DECLINED
        Box(box).source += start * words(steps)[axis]
        read_along(box, words(dims)[axis], words(steps)[axis])
    return extract(call, x, box, rank, dims)


@inlined
def _masks(call: int) -> StridedParams:
    return StridedParams(Call(call).params)


@inlined
def _has_bit(mask: int, entry: int) -> bool:
    return mask >> entry & 1 != 0


@inlined
def _clamped(bound: int, size: int, least: int) -> int:
    return min(max(bound + size if bound < 0 else bound, least), size + least)


@inlined
def _entry_range(call: int, entry: int, size: int, stride: int) -> tuple[int, int]:
    """Return the first index that an entry of the subscript picks, and how many, or -1 if it is invalid."""
    start, stop = integer_at(input_of(call, 1), entry), integer_at(input_of(call, 2), entry)
    if _has_bit(_masks(call).shrink_axis_mask, entry):
        start = from_front(start, size)
        return start, 1 if start >= 0 and stride > 0 else -1
    if stride > 0:
        start = 0 if _has_bit(_masks(call).begin_mask, entry) else _clamped(start, size, 0)
        stop = size if _has_bit(_masks(call).end_mask, entry) else _clamped(stop, size, 0)
        return start, max(stop - start if stride == 1 else (stop - start - 1) // stride + 1, 0)
    start = size - 1 if _has_bit(_masks(call).begin_mask, entry) else _clamped(start, size, -1)
    stop = -1 if _has_bit(_masks(call).end_mask, entry) else _clamped(stop, size, -1)
    return start, max((stop - start + 1) // stride + 1, 0) if stride else -1


@inlined
def _select(call: int, handle: int, box: int, dims: int) -> int:
    """Make `box` read the strided slice of a tensor that inputs 1 to 3 give. Returns the slice's rank, or -1."""
    x, strides, steps = Value(handle), input_of(call, 3), stack_words(MOST_RANK)
    entries = Value(strides).size
    if max(x.rank, entries) > MOST_RANK or Value(strides).rank != 1:
        return -1
    skipped = x.rank  # the axes that an ellipsis stands for; with none written, there is one at the end
    for entry in range(entries):
        skipped -= not (_has_bit(_masks(call).ellipsis_mask, entry) or _has_bit(_masks(call).new_axis_mask, entry))
    if skipped < 0 or not is_vector(input_of(call, 1), entries) or not is_vector(input_of(call, 2), entries):
        return -1
    find_strides(handle, steps)
    begin_reading(box, handle)
    axis, rank = 0, 0
    for entry in range(entries + 1):
        if entry == entries or _has_bit(_masks(call).ellipsis_mask, entry):
            while skipped:
                words(dims)[rank] = x.dims[axis]
                read_along(box, x.dims[axis], words(steps)[axis])
                axis, rank, skipped = axis + 1, rank + 1, skipped - 1
        elif _has_bit(_masks(call).new_axis_mask, entry):
            words(dims)[rank] = 1
            rank += 1
        else:
            stride = integer_at(strides, entry)
            start, count = _entry_range(call, entry, x.dims[axis], stride)
            if count < 0:
                return -1
            Box(box).source += start * words(steps)[axis]
            read_along(box, count, stride * words(steps)[axis])
            words(dims)[rank] = count
            axis, rank = axis + 1, rank + (not _has_bit(_masks(call).shrink_axis_mask, entry))
    return rank


@routine
def strided_slice(call: int) -> int:
    x, box, dims = input_of(call, 0), on_stack(Box), stack_words(_MOST_SLICED_RANK)
    rank = _select(call, x, box, dims)
    return extract(call, x, box, rank, dims) if rank >= 0 else DECLINED


@routine
def _write_slice(call: int, result: int) -> int:
    """Copy the last input over the slice of the output."""
    value, box, dims = Value(input_of(call, 4)), on_stack(Box), stack_words(_MOST_SLICED_RANK)
    if _select(call, result, box, dims) != value.rank:
        return abandon(call, 1)
    for axis in range(value.rank):
        if words(dims)[axis] != value.dims[axis]:
            return abandon(call, 1)
    set_dense_target(box, value.data)
    turn_round(box)
    copy_box(call, box)
    return DONE


@routine
def strided_slice_grad(call: int) -> int:
    dims = stack_words(MOST_RANK)
    rank = read_sizes(input_of(call, 0), dims)
    result = new_of_type(call, input_of(call, 4), rank, dims) if rank >= 0 else 0
    status = deliver(call, result, 0)
    if status != DONE:
        return status
    zero_bytes(Value(result).data, Value(result).size * Value(result).itemsize)
    return _write_slice(call, result)


@routine
def strided_slice_update(call: int) -> int:
    status = writable_copy(call, input_of(call, 0), input_of(call, 4))
    return _write_slice(call, output_of(call)) if status == DONE else status
