"""Kernels that read or change shapes, and touch no element.

Those that make integers have the dtype's code and item size as their params.
"""

from __future__ import annotations

from jitflow.kernels.arguments import (
    INT32_LIMIT,
    MOST_RANK,
    copy_dims,
    from_front,
    integer_at,
    read_axis,
    read_padding,
    read_sizes,
)
from jitflow.kernels.outputs import abandon, deliver, give, new_vector, reshaped, set_integer
from jitflow.native.calls import DECLINED, DONE, Call, finish, input_of
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import copy_bytes, stack_words, words
from jitflow.native.values import Value, count_elements, new_like, new_scalar, retain

ANY_SIZE = -1


class IntegerParams(Struct):
    dtype: int  # of the results, as is the itemsize
    itemsize: int
    gives_rank: int


class SqueezeParams(Struct):
    count: int
    axes: Words = inline_words()


class EnsureShapeParams(Struct):
    rank: int  # this and each size may be ANY_SIZE
    sizes: Words = inline_words()


class CopyAsParams(Struct):
    dtype: int


@inlined
def _new_integers(call: int, length: int) -> int:
    params = IntegerParams(Call(call).params)
    return new_vector(call, params.dtype, params.itemsize, length)


@inlined
def _fits(call: int, size: int) -> bool:
    return size < INT32_LIMIT or IntegerParams(Call(call).params).itemsize == 8


@routine
def shapes(call: int) -> int:
    for index in range(Call(call).input_count):
        x = Value(input_of(call, index))
        result = give(call, index, _new_integers(call, x.rank))
        if not result:
            return abandon(call, index)
        for axis in range(x.rank):
            if not _fits(call, x.dims[axis]):
                return abandon(call, index + 1)
            set_integer(result, axis, x.dims[axis])
    return DONE


@routine
def size_or_rank(call: int) -> int:
    x, params = Value(input_of(call, 0)), IntegerParams(Call(call).params)
    count = x.rank if params.gives_rank else x.size
    result = new_scalar(Call(call).context, params.dtype, params.itemsize) if _fits(call, count) else 0
    if result:
        set_integer(result, 0, count)
    return finish(call, result)


@inlined
def complete_sizes(rank: int, dims: int, size: int) -> bool:
    """Fill in the size that is left open, if any. Returns whether the sizes then have `size` elements."""
    for axis in range(rank):
        if words(dims)[axis] == ANY_SIZE:
            words(dims)[axis] = 1
            others = count_elements(rank, dims)
            words(dims)[axis] = size // others if others > 0 else ANY_SIZE
            break
    return rank >= 0 and size >= 0 and count_elements(rank, dims) == size


@routine
def reshape(call: int) -> int:
    x, dims = input_of(call, 0), stack_words(MOST_RANK)
    rank = read_sizes(input_of(call, 1), dims)
    if not complete_sizes(rank, dims, Value(x).size):
        return DECLINED
    return finish(call, reshaped(call, x, rank, dims))


@routine
def expand_dims(call: int) -> int:
    x, dims = input_of(call, 0), stack_words(MOST_RANK)
    rank = Value(x).rank
    axis = from_front(integer_at(input_of(call, 1), 0), rank + 1) if Value(input_of(call, 1)).size == 1 else -1
    if axis < 0 or rank >= MOST_RANK:
        return DECLINED
    words(dims)[copy_dims(dims, 0, x, 0, axis)] = 1
    return finish(call, reshaped(call, x, copy_dims(dims, axis + 1, x, axis, rank), dims))


@routine
def squeeze(call: int) -> int:
    x, dims = Value(input_of(call, 0)), stack_words(MOST_RANK)
    if x.rank > MOST_RANK:
        return DECLINED
    named, params = 0, SqueezeParams(Call(call).params)
    for index in range(params.count):
        axis = from_front(params.axes[index], x.rank)
        if axis < 0 or x.dims[axis] != 1:
            return DECLINED
        named |= 1 << axis
    rank = 0
    for axis in range(x.rank):
        if x.dims[axis] != 1 or (named and not named >> axis & 1):
            words(dims)[rank] = x.dims[axis]
            rank += 1
    return finish(call, reshaped(call, input_of(call, 0), rank, dims))


@routine
def ensure_shape(call: int) -> int:
    params = EnsureShapeParams(Call(call).params)
    x, rank = Value(input_of(call, 0)), params.rank
    if rank != ANY_SIZE and rank != x.rank:
        return DECLINED
    for axis in range(rank):
        if params.sizes[axis] != ANY_SIZE and params.sizes[axis] != x.dims[axis]:
            return DECLINED
    return finish(call, retain(input_of(call, 0)))


@routine
def copy_as(call: int) -> int:
    """Copy the input's bytes to a dtype of the same item size."""
    x = Value(input_of(call, 0))
    result = new_like(Call(call).context, input_of(call, 0), CopyAsParams(Call(call).params).dtype, x.itemsize)
    status = deliver(call, result, 0)
    if status == DONE:
        copy_bytes(Value(result).data, x.data, x.size * x.itemsize)
    return status


@inlined
def _aligned_size(shape: int, axis: int, rank: int) -> int:
    """Return a size in a shape vector that is widened to `rank` with leading ones."""
    place = axis - rank + Value(shape).size
    return integer_at(shape, place) if place >= 0 else 1


@inlined
def _broadcast_rank(a: int, b: int) -> int:
    """Return the rank to which two shape vectors broadcast, or -1 if they do not."""
    rank = max(Value(a).size, Value(b).size)
    if Value(a).rank != 1 or Value(b).rank != 1:
        return -1
    for axis in range(rank):
        m, n = _aligned_size(a, axis, rank), _aligned_size(b, axis, rank)
        if m != n and m != 1 and n != 1:
            return -1
    return rank


@routine
def broadcast_args(call: int) -> int:
    a, b = input_of(call, 0), input_of(call, 1)
    rank = _broadcast_rank(a, b)
    result = _new_integers(call, rank)
    for axis in range(rank if result else 0):
        size = _aligned_size(a, axis, rank)
        set_integer(result, axis, _aligned_size(b, axis, rank) if size == 1 else size)
    return finish(call, result)


@routine
def broadcast_gradient_args(call: int) -> int:
    a, b = input_of(call, 0), input_of(call, 1)
    rank = _broadcast_rank(a, b)
    differ = Value(a).size != Value(b).size
    for axis in range(rank):
        differ |= _aligned_size(a, axis, rank) != _aligned_size(b, axis, rank)
    for side in range(2):
        result = give(call, side, _new_integers(call, rank))
        if not result:
            return abandon(call, side)
        count = 0
        for axis in range(rank):
            if differ and _aligned_size(input_of(call, side), axis, rank) == 1:
                set_integer(result, count, axis)
                count += 1
        Value(result).size = Value(result).dims[0] = count
    return DONE


@routine
def concat_offset(call: int) -> int:
    first = input_of(call, 1)
    rank = Value(first).size
    along, start = read_axis(input_of(call, 0), rank), 0
    for index in range(Call(call).output_count):
        shape = input_of(call, 1 + index)
        is_valid = along >= 0 and Value(shape).rank == 1 and Value(shape).size == rank
        is_valid = is_valid and read_padding(shape, along) >= 0
        result = give(call, index, _new_integers(call, rank) if is_valid else 0)
        if not result:
            return abandon(call, index)
        for axis in range(rank):
            if axis != along and integer_at(shape, axis) != integer_at(first, axis):
                return abandon(call, index + 1)
            set_integer(result, axis, start if axis == along else 0)
        start += integer_at(shape, along)
    return DONE
