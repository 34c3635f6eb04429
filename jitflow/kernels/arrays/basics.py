"""What the array kernels share: reading index arguments, making results, and moving a few bytes."""

from __future__ import annotations

import numpy as np

from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, Context, claim_work
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import copy_bytes, stack_words, typed, words
from jitflow.native.values import HEADER_BYTES, Value, is_reusable, new_tensor, new_view, release_any, retain

MOST_RANK = 8  # kernels keep sizes on the stack, and decline tensors of a higher rank
BYTES_A_NANOSECOND = 16
INT32_LIMIT = 1 << 31
_LEAST_VIEW_BYTES = 256  # a smaller piece is copied as quickly, and then keeps no large tensor alive
_WORK_A_TASK = 5_000  # nanoseconds
_MOST_TASKS = 32


@inlined
def integer_at(handle: int, index: int) -> int:
    """An element of an int32 or int64 tensor."""
    value = Value(handle)
    return typed(value.data, np.int32)[index] if value.itemsize == 4 else words(value.data)[index]


@inlined
def set_integer(handle: int, index: int, item: int) -> None:
    value = Value(handle)
    if value.itemsize == 4:
        typed(value.data, np.int32)[index] = item
    else:
        words(value.data)[index] = item


@inlined
def is_vector(handle: int, length: int) -> bool:
    return Value(handle).rank == 1 and Value(handle).size == length


@inlined
def are_pairs(handle: int, count: int) -> bool:
    value = Value(handle)
    return value.rank == 2 and value.dims[0] == count and value.dims[1] == 2


@inlined
def is_below(index: int, limit: int) -> bool:
    """Whether `index` is in `range(limit)`, in one comparison."""
    return np.uint64(index) < np.uint64(limit)  # type: ignore[return-value]


@inlined
def from_front(axis: int, rank: int) -> int:
    """An axis or index that may count from the back; -1 if it is out of range."""
    place = axis + rank if axis < 0 else axis
    return place if is_below(place, rank) else -1


@inlined
def read_axis(handle: int, rank: int) -> int:
    """-1 unless the tensor is a scalar that names an axis."""
    return -1 if Value(handle).rank else from_front(integer_at(handle, 0), rank)


@inlined
def read_sizes(handle: int, dims: int) -> int:
    """Copy a vector to the `MOST_RANK` words at `dims`. Returns its length, or -1 if it is no such vector."""
    vector = Value(handle)
    if vector.rank != 1 or vector.size > MOST_RANK:
        return -1
    for axis in range(vector.size):
        words(dims)[axis] = integer_at(handle, axis)
    return vector.size


@inlined
def read_margin(handle: int, index: int) -> int:
    """An amount to pad or crop by. It is negative if it is invalid, or so large that sums could overflow."""
    margin = integer_at(handle, index)
    return margin if is_below(margin, LARGEST_BLOCK) else -1


@inlined
def size_product(a: int, b: int) -> int:
    """-1, which no tensor is made with, if a factor is negative or the product could overflow."""
    return a * b if min(a, b) >= 0 and float(a) * b <= LARGEST_BLOCK else -1


@inlined
def span(handle: int, first: int, end: int) -> int:
    """The product of some of a tensor's sizes."""
    count = 1
    for axis in range(first, end):
        count *= Value(handle).dims[axis]
    return count


@inlined
def copy_dims(dims: int, place: int, handle: int, first: int, end: int) -> int:
    """Copy some of a tensor's sizes to `place` onwards. Returns the place after them."""
    for axis in range(first, end):
        words(dims)[place] = Value(handle).dims[axis]
        place += 1
    return place


@inlined
def same_dims(a: int, a_first: int, b: int, b_first: int, count: int) -> bool:
    differences = 0
    for axis in range(count):
        differences |= Value(a).dims[a_first + axis] ^ Value(b).dims[b_first + axis]
    return differences == 0


@inlined
def find_steps(handle: int, steps: int) -> None:
    """Write the bytes between neighbours along each axis to `steps`."""
    value = Value(handle)
    step = value.itemsize
    for axis in range(value.rank - 1, -1, -1):
        words(steps)[axis] = step
        step *= value.dims[axis]


@inlined
def new_of_type(call: int, model: int, rank: int, dims: int) -> int:
    """An uninitialised tensor with the dtype of `model`, or 0."""
    return new_tensor(Call(call).context, Value(model).dtype, Value(model).itemsize, rank, dims)


@inlined
def new_vector(call: int, dtype: int, itemsize: int, length: int) -> int:
    dims = stack_words(1)
    words(dims)[0] = length
    return new_tensor(Call(call).context, dtype, itemsize, 1, dims)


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
def output_of(call: int) -> int:
    return words(Call(call).outputs)[0]


@routine
def abandon(call: int, count: int) -> int:
    """Release the first `count` outputs, and decline."""
    for index in range(count):
        release_any(Call(call).context, words(Call(call).outputs)[index])
    return DECLINED


@inlined
def reshaped(call: int, handle: int, rank: int, dims: int) -> int:
    """A reference to all of a tensor's elements with other sizes, or 0. An input that is ours alone is relabelled."""
    value = Value(handle)
    if not is_reusable(handle) or handle + HEADER_BYTES + rank * WORD > value.data:
        return new_view(Call(call).context, handle, 0, rank, dims)
    value.rank = rank
    for axis in range(rank):
        value.dims[axis] = words(dims)[axis]
    return retain(handle)


@inlined
def piece_of(call: int, handle: int, offset: int, length: int, rank: int, dims: int) -> int:
    """A tensor of `length` bytes of another, from `offset` on, or 0."""
    if length >= _LEAST_VIEW_BYTES:
        return new_view(Call(call).context, handle, offset, rank, dims)
    piece = new_of_type(call, handle, rank, dims)
    if piece:
        move(Value(piece).data, Value(handle).data + offset, length)
    return piece


@inlined
def _move_ends(target: int, source: int, count: int, width: int) -> None:
    copy_bytes(target, source, width)
    copy_bytes(target + count - width, source + count - width, width)


@inlined
def move(target: int, source: int, count: int) -> None:
    """Like `copy_bytes`, but a short run takes two loads and stores, which may overlap, in place of a call."""
    if count > 64 or count < 4:
        copy_bytes(target, source, count)
    elif count <= 8:
        _move_ends(target, source, count, 4)
    elif count <= 16:
        _move_ends(target, source, count, 8)
    elif count <= 32:
        _move_ends(target, source, count, 16)
    else:
        _move_ends(target, source, count, 32)


@inlined
def task_count(context: int, nanoseconds: int, most: int) -> int:
    """Into how many tasks to cut some work, given that it has `most` parts. Less than 2 means doing it in place."""
    return min(nanoseconds // _WORK_A_TASK, most, _MOST_TASKS) if Context(context).threads > 1 else 1
