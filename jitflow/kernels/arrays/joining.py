"""Kernels that join arrays along an axis, and part them again."""

from __future__ import annotations

from jitflow.kernels.arguments import (
    MOST_RANK,
    copy_dims,
    from_front,
    integer_at,
    is_below,
    is_vector,
    read_axis,
    same_dims,
    span,
)
from jitflow.kernels.arrays.boxes import copy_rows
from jitflow.kernels.outputs import abandon, deliver, give, new_of_type, piece_of
from jitflow.kernels.work import BYTES_A_NANOSECOND
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.memory import bytes_of_class
from jitflow.native.primitives import stack_words, words
from jitflow.native.values import Value, is_reusable, retain, same_shape


class ConcatParams(Struct):
    copier: int
    has_axis_first: int  # the axis is the first input, not the last


class AxisParams(Struct):
    copier: int
    axis: int


@inlined
def _interleave(call: int, target: int, size: int, rows: int, parts: int, count: int) -> None:
    """Fill the `size` bytes at `target` with a row of each of the tensors at `parts` in turn."""
    row_bytes = size if rows == 1 else size // rows
    for index in range(count):
        part = Value(words(parts)[index])
        length = (part.size if rows == 1 else part.size // rows) * part.itemsize
        copy_rows(call, target, row_bytes, part.data, length, rows, length)
        target += length


@inlined
def _join(call: int, parts: int, count: int, axis: int, rank: int, dims: int) -> int:
    first = words(parts)[0]
    result = new_of_type(call, first, rank, dims)
    status = deliver(call, result, 0)
    if status == DONE and Value(result).size:
        whole = Value(result)
        _interleave(call, whole.data, whole.size * whole.itemsize, span(first, 0, axis), parts, count)
    return status


@inlined
def _can_grow(handle: int, axis: int, size: int) -> bool:
    """Return whether a tensor's block has room for `size` elements.

    Blocks grow by a ratio, so appending takes linear time.
    """
    value = Value(handle)
    if not is_reusable(handle) or span(handle, 0, axis) != 1:
        return False
    return value.data + size * value.itemsize <= handle + bytes_of_class(value.size_class)


@routine
def concat(call: int) -> int:
    count, has_axis_first = Call(call).input_count - 1, ConcatParams(Call(call).params).has_axis_first
    parts = Call(call).inputs + has_axis_first * WORD
    first = words(parts)[0]
    head, dims = Value(first), stack_words(MOST_RANK)
    rank = head.rank
    axis = read_axis(input_of(call, 0 if has_axis_first else count), rank)
    if axis < 0 or rank > MOST_RANK:
        return DECLINED
    length, size = head.dims[axis], head.size
    for index in range(1, count):
        part = words(parts)[index]
        if Value(part).rank != rank or not same_dims(first, 0, part, 0, axis):
            return DECLINED
        if not same_dims(first, axis + 1, part, axis + 1, rank - axis - 1):
            return DECLINED
        length += Value(part).dims[axis]
        size += Value(part).size
    if not _can_grow(first, axis, size):
        copy_dims(dims, 0, first, 0, rank)
        words(dims)[axis] = length
        return _join(call, parts, count, axis, rank, dims)
    added = (size - head.size) * head.itemsize
    if not claim_work(Call(call).context, added // BYTES_A_NANOSECOND):
        return SUSPENDED
    _interleave(call, head.data + head.size * head.itemsize, added, 1, parts + WORD, count - 1)
    head.size, head.dims[axis] = size, length
    return finish(call, retain(first))


@routine
def pack(call: int) -> int:
    first, count, dims = input_of(call, 0), Call(call).input_count, stack_words(MOST_RANK)
    rank = Value(first).rank
    axis = from_front(AxisParams(Call(call).params).axis, rank + 1)
    if axis < 0 or rank >= MOST_RANK:
        return DECLINED
    for index in range(1, count):
        if not same_shape(first, input_of(call, index)):
            return DECLINED
    words(dims)[copy_dims(dims, 0, first, 0, axis)] = count
    return _join(call, Call(call).inputs, count, axis, copy_dims(dims, axis + 1, first, axis, rank), dims)


@inlined
def _cut(call: int, handle: int, axis: int, lengths: int, usual_length: int, keeps_axis: bool) -> int:
    """Make the outputs. Each is as long as the vector `lengths` says; if that is 0 or says -1, `usual_length`."""
    x, dims = Value(handle), stack_words(MOST_RANK)
    rows, layer = span(handle, 0, axis), span(handle, axis + 1, x.rank) * x.itemsize
    if rows > 1 and not claim_work(Call(call).context, x.size * x.itemsize // BYTES_A_NANOSECOND):
        return SUSPENDED
    rank = copy_dims(dims, copy_dims(dims, 0, handle, 0, axis + keeps_axis), handle, axis + 1, x.rank)
    offset = 0
    for index in range(Call(call).output_count):
        length = integer_at(lengths, index) if lengths and integer_at(lengths, index) >= 0 else usual_length
        if keeps_axis:
            words(dims)[axis] = length
        length *= layer
        piece = (
            piece_of(call, handle, offset, length, rank, dims) if rows == 1 else new_of_type(call, handle, rank, dims)
        )
        if not piece:
            return abandon(call, index)
        if rows > 1:
            copy_rows(call, Value(piece).data, length, x.data + offset, x.dims[axis] * layer, rows, length)
        give(call, index, piece)
        offset += length
    return DONE


@routine
def unpack(call: int) -> int:
    x = Value(input_of(call, 0))
    axis = from_front(AxisParams(Call(call).params).axis, x.rank)
    if axis < 0 or x.rank > MOST_RANK or x.dims[axis] != Call(call).output_count:
        return DECLINED
    return _cut(call, input_of(call, 0), axis, 0, 1, False)


@routine
def split(call: int) -> int:
    x, count = Value(input_of(call, 1)), Call(call).output_count
    axis = read_axis(input_of(call, 0), x.rank)
    if axis < 0 or x.rank > MOST_RANK or x.dims[axis] % count:
        return DECLINED
    return _cut(call, input_of(call, 1), axis, 0, x.dims[axis] // count, True)


@routine
def split_sizes(call: int) -> int:
    x, lengths = Value(input_of(call, 0)), input_of(call, 1)
    axis = read_axis(input_of(call, 2), x.rank)
    if axis < 0 or x.rank > MOST_RANK or not is_vector(lengths, Call(call).output_count):
        return DECLINED
    rest, has_open_length = x.dims[axis], False
    for index in range(Call(call).output_count):
        length = integer_at(lengths, index)
        if length == -1 and not has_open_length:
            has_open_length = True
        elif is_below(length, rest + 1):
            rest -= length
        else:
            return DECLINED
    return _cut(call, input_of(call, 0), axis, lengths, rest, True) if has_open_length or not rest else DECLINED
