"""Making a kernel's outputs, and ending its call. What allocates gives 0 for invalid sizes or if memory runs out."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.kernels.moves import move
from jitflow.kernels.work import BYTES_A_NANOSECOND
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import stack_words, typed, words, zero_bytes
from jitflow.native.values import (
    HEADER_BYTES,
    Value,
    is_reusable,
    new_buffer,
    new_tensor,
    new_view,
    release_any,
    retain,
)

BOOL, INT32, INT64, FLOAT32 = dtypes.bool_.code, dtypes.int32.code, dtypes.int64.code, dtypes.float32.code
_LEAST_VIEW_BYTES = 256  # a smaller piece is copied as quickly, and then keeps no large tensor alive


@inlined
def new_of_type(call: int, model: int, rank: int, dims: int) -> int:
    """Return an uninitialised tensor with the dtype of `model`, or 0."""
    return new_tensor(Call(call).context, Value(model).dtype, Value(model).itemsize, rank, dims)


@inlined
def new_vector(call: int, dtype: int, itemsize: int, length: int) -> int:
    dims = stack_words(1)
    words(dims)[0] = length
    return new_tensor(Call(call).context, dtype, itemsize, 1, dims)


@routine
def new_small_rank(context: int, dtype: int, itemsize: int, rank: int, first: int, second: int, third: int) -> int:
    """Return an uninitialised tensor with the first `rank` of three sizes, or 0."""
    dims = stack_words(3)
    words(dims)[0], words(dims)[1], words(dims)[2] = first, second, third
    return new_tensor(context, dtype, itemsize, rank, dims)


@inlined
def new_words(context: int, count: int) -> int:
    return new_small_rank(context, INT64, WORD, 1, count, 0, 0)


@inlined
def new_word_matrix(context: int, rows: int, columns: int) -> int:
    return new_small_rank(context, INT64, WORD, 2, rows, columns, 0)


@inlined
def new_zeroed_buffer(context: int, size: int) -> int:
    scratch = new_buffer(context, size)
    if scratch:
        zero_bytes(Value(scratch).data, size)
    return scratch


@inlined
def reshaped(call: int, handle: int, rank: int, dims: int) -> int:
    """Return a reference to all of a tensor's elements with other sizes, or 0.

    An input that is ours alone is relabelled.
    """
    value = Value(handle)
    if not is_reusable(handle) or handle + HEADER_BYTES + rank * WORD > value.data:
        return new_view(Call(call).context, handle, 0, rank, dims)
    value.rank = rank
    for axis in range(rank):
        value.dims[axis] = words(dims)[axis]
    return retain(handle)


@inlined
def piece_of(call: int, handle: int, offset: int, length: int, rank: int, dims: int) -> int:
    """Return a tensor of `length` bytes of another, from `offset` on, or 0."""
    if length >= _LEAST_VIEW_BYTES:
        return new_view(Call(call).context, handle, offset, rank, dims)
    piece = new_of_type(call, handle, rank, dims)
    if piece:
        move(Value(piece).data, Value(handle).data + offset, length)
    return piece


@inlined
def set_integer(handle: int, index: int, item: int) -> None:
    value = Value(handle)
    if value.itemsize == 4:
        typed(value.data, np.int32)[index] = item
    else:
        words(value.data)[index] = item


@inlined
def deliver(call: int, result: int, extra_work: int) -> int:
    """Make a new tensor, which may be 0, the output, and claim the work of writing it. Write it if this is DONE."""
    if not result:
        return DECLINED
    context, value = Call(call).context, Value(result)
    if not claim_work(context, value.size * value.itemsize // BYTES_A_NANOSECOND + extra_work):
        release_any(context, result)
        return SUSPENDED
    words(Call(call).outputs)[0] = result
    return DONE


@inlined
def give(call: int, index: int, result: int) -> int:
    """Make `result`, which may be 0, an output. Returns it."""
    words(Call(call).outputs)[index] = result
    return result


@inlined
def output_of(call: int) -> int:
    return words(Call(call).outputs)[0]


@routine
def has_all_outputs(call: int) -> bool:
    missing = 0
    for index in range(Call(call).output_count):
        missing += words(Call(call).outputs)[index] == 0
    return missing == 0


@routine
def abandon(call: int, count: int) -> int:
    """Release the first `count` outputs, and decline."""
    for index in range(count):
        release_any(Call(call).context, words(Call(call).outputs)[index])
    return DECLINED


@inlined
def finish_or_release(call: int, result: int, status: int) -> int:
    if status == DONE:
        return finish(call, result)
    release_any(Call(call).context, result)
    return status
