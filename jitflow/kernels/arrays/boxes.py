"""A box describes a strided copy. Kernels fill one in, and hand it to the one compiled loop in `copier`.

A kernel that uses boxes has the address of that loop as its first param.
"""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import deliver, new_of_type, piece_of, reshaped
from jitflow.native.calls import DONE, SUSPENDED, Call, claim_work, finish
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import call_address, on_stack
from jitflow.native.values import Value, is_reusable, new_like, retain

_MOST_AXES = 2 * MOST_RANK
_FEW_ROWS = 64
_FEW_BYTES = 32 << 10


class CopyParams(Struct):
    """The params of every kernel that copies boxes begin with this field."""

    copier: int


class Box(Struct):
    """Steps are in bytes, and may be negative. A source's may be 0."""

    source: int
    target: int
    width: int  # the bytes in one element
    rank: int
    counts: Words = inline_words(_MOST_AXES)
    source_strides: Words = inline_words(_MOST_AXES)
    target_strides: Words = inline_words(_MOST_AXES)


@inlined
def begin_box(address: int, target: int, source: int, width: int) -> int:
    box = Box(address)
    box.source, box.target, box.width, box.rank = source, target, width, 0
    return address


@inlined
def add_axis(address: int, count: int, target_stride: int, source_stride: int) -> None:
    """Add an inner axis. One that only continues the last is merged with it."""
    box = Box(address)
    if count == 1:
        return
    axis = box.rank - 1
    if (
        axis >= 0
        and box.source_strides[axis] == count * source_stride
        and box.target_strides[axis] == count * target_stride
    ):
        count *= box.counts[axis]
    else:
        axis += 1
        box.rank = axis + 1
    box.counts[axis], box.source_strides[axis], box.target_strides[axis] = count, source_stride, target_stride


@inlined
def begin_reading(address: int, handle: int) -> int:
    """Begin a box that reads a tensor, for `extract`."""
    return begin_box(address, 0, Value(handle).data, Value(handle).itemsize)


@inlined
def read_along(address: int, count: int, stride: int) -> None:
    """Add an axis to a box whose target will be dense."""
    add_axis(address, count, 0, stride)


@inlined
def set_dense_target(address: int, target: int) -> None:
    box = Box(address)
    box.target = target
    stride = box.width
    for axis in range(box.rank - 1, -1, -1):
        box.target_strides[axis] = stride
        stride *= box.counts[axis]


@inlined
def turn_round(address: int) -> None:
    """Make a box copy from its target to its source."""
    box = Box(address)
    box.source, box.target = box.target, box.source
    for axis in range(box.rank):
        box.source_strides[axis], box.target_strides[axis] = box.target_strides[axis], box.source_strides[axis]


@inlined
def copy_box(call: int, box: int) -> None:
    """Copy the elements of a box, which is used up."""
    call_address(CopyParams(Call(call).params).copier, Call(call).context, box)


@routine
def extract(call: int, handle: int, address: int, rank: int, dims: int) -> int:
    """End a kernel whose result is what a box reads from a tensor. Elements that lie together are not copied."""
    x, box = Value(handle), Box(address)
    if box.rank == 0 or (box.rank == 1 and box.source_strides[0] == box.width):
        count = box.counts[0] if box.rank else 1
        if count == x.size:
            return finish(call, reshaped(call, handle, rank, dims))
        return finish(call, piece_of(call, handle, box.source - x.data, count * box.width, rank, dims))
    result = new_of_type(call, handle, rank, dims)
    status = deliver(call, result, Value(result).size // 4 if result else 0)
    if status == DONE:
        set_dense_target(address, Value(result).data)
        copy_box(call, address)
    return status


@routine
def copy_rows(
    call: int, target: int, target_stride: int, source: int, source_stride: int, rows: int, length: int
) -> None:
    """Copy `rows` runs of `length` bytes."""
    if length == 0:
        return
    if rows <= _FEW_ROWS and rows * length <= _FEW_BYTES:
        for row in range(rows):
            move(target + row * target_stride, source + row * source_stride, length)
        return
    box = begin_box(on_stack(Box), target, source, 1)
    add_axis(box, rows, target_stride, source_stride)
    add_axis(box, length, 1, 1)
    copy_box(call, box)


@routine
def fill_with(call: int, handle: int, item: int) -> None:
    """Set each element of a tensor to the one at the address `item`."""
    value = Value(handle)
    box = begin_box(on_stack(Box), value.data, item, value.itemsize)
    add_axis(box, value.size, value.itemsize, 0)
    copy_box(call, box)


@routine
def writable_copy(call: int, handle: int, updates: int) -> int:
    """Do as `deliver` does, for a result that starts as a tensor's elements and then gets `updates`, maybe in place."""
    x, context = Value(handle), Call(call).context
    if is_reusable(handle) and handle != updates:
        return finish(call, retain(handle)) if claim_work(context, Value(updates).size) else SUSPENDED
    result = new_like(context, handle, x.dtype, x.itemsize)
    status = deliver(call, result, Value(updates).size)
    if status == DONE:
        copy_rows(call, Value(result).data, 0, x.data, 0, 1, x.size * x.itemsize)
    return status
