"""What the kernels of all kinds of list do with elements. A wanted shape is a rank, -1 if unknown, and sizes."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arguments import MOST_RANK, copy_dims, integer_at, is_below, span
from jitflow.kernels.arrays.combining import row_combiner
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import FLOAT32, deliver, piece_of
from jitflow.native.calls import DECLINED, DONE, Call
from jitflow.native.containers import items_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, stack_words, words, zero_bytes
from jitflow.native.values import Value, new_tensor, release_any, retain, same_shape
from jitflow.ops.state.layout import (
    CLEARED,
    ELEMENT_SHAPE,
    FIRST,
    SHAPE_ONLY,
    is_present,
    length_of,
    new_outline,
    new_sequence,
    put_item,
    set_length,
    steady,
    tags_of,
)

NANOSECONDS_AN_ELEMENT = 10

_FLOAT64 = dtypes.float64.code
_add_float32, _add_float64 = row_combiner(np.float32, "Add"), row_combiner(np.float64, "Add")


class ListParams(Struct):
    """The params of the kernels for TensorArrays, Stacks and TensorLists. Each reads those that apply to it."""

    dtype: int  # of the elements, as is the itemsize; 0 for any
    itemsize: int
    options: int  # of a new TensorArray
    source: int  # the number of the backward pass that a gradient array belongs to
    reserves: int  # a new list is given a length, and not a limit
    resizes: int  # a write beyond the end makes the list grow
    length: int  # that a list must have to be stacked, or -1
    gives_shape: int  # the element shape is measured, and not the length
    rank: int  # that the elements must have, or -1
    sizes: Words = inline_words()


@inlined
def list_params(call: int) -> ListParams:
    return ListParams(Call(call).params)


@inlined
def allows(rank: int, dims: int, actual_rank: int, actual_dims: int) -> bool:
    """Return whether a shape is the wanted one, in which a negative size stands for any."""
    if rank != actual_rank:
        return rank == -1
    misfits = 0
    for axis in range(rank):
        misfits += words(dims)[axis] >= 0 and words(dims)[axis] != words(actual_dims)[axis]
    return misfits == 0


@inlined
def has_shape(element: int, rank: int, dims: int) -> bool:
    return allows(rank, dims, Value(element).rank, address_of(Value(element).dims))


@inlined
def takes_shape(sequence: int, rank: int, dims: int) -> bool:
    outline = items_of(sequence)[ELEMENT_SHAPE]
    return not outline or allows(Value(outline).rank, address_of(Value(outline).dims), rank, dims)


@inlined
def takes(sequence: int, element: int) -> bool:
    value = Value(element)
    return value.dtype == tags_of(sequence).dtype and takes_shape(sequence, value.rank, address_of(value.dims))


@inlined
def is_known(outline: int) -> bool:
    least = 0 if outline else -1
    for axis in range(Value(outline).rank if outline else 0):
        least = min(least, Value(outline).dims[axis])
    return least == 0


@routine
def new_shaped_sequence(
    context: int, handle_type: int, kind: int, dtype: int, length: int, rank: int, dims: int
) -> int:
    sequence = new_sequence(context, handle_type, kind, dtype, length) if length >= 0 and rank >= -1 else 0
    if sequence and rank >= 0:
        items_of(sequence)[ELEMENT_SHAPE] = new_outline(context, SHAPE_ONLY, rank, dims)
        if not items_of(sequence)[ELEMENT_SHAPE]:
            release_any(context, sequence)
            return 0
    return sequence


@inlined
def append(context: int, sequence: int, element: int) -> bool:
    length = length_of(sequence)
    if 0 <= tags_of(sequence).limit <= length or not set_length(context, sequence, length + 1):
        return False
    put_item(context, sequence, FIRST + length, retain(element))
    return True


@inlined
def remove_last(context: int, sequence: int) -> int:
    """Return the list's own reference to its last element."""
    slot = FIRST + length_of(sequence) - 1
    element = items_of(sequence)[slot]
    items_of(sequence)[slot] = 0
    set_length(context, sequence, slot - FIRST)
    return element


@inlined
def row_dims(tensor: int) -> int:
    return address_of(Value(tensor).dims) + WORD


@routine
def cut_into_rows(call: int, tensor: int, rows: int) -> bool:
    """Put a tensor's rows in the empty slots at the address `rows`. The caller releases them if this fails."""
    source = steady(Call(call).context, tensor)
    if not source:
        return False
    rank, has_all = Value(source).rank, True
    length = span(source, 1, rank) * Value(source).itemsize
    for row in range(Value(source).dims[0]):
        words(rows)[row] = piece_of(call, source, row * length, length, rank - 1, row_dims(source))
        has_all &= words(rows)[row] != 0
    release_any(Call(call).context, source)
    return has_all


@routine
def new_zeros(context: int, dtype: int, itemsize: int, outline: int) -> int:
    """Return zeros, or 0 unless the elements are numbers and the outline is known in full, and of a usual rank."""
    if not itemsize or not outline or Value(outline).rank > MOST_RANK:
        return 0
    zeros = new_tensor(context, dtype, itemsize, Value(outline).rank, address_of(Value(outline).dims))
    if zeros:
        zero_bytes(Value(zeros).data, Value(zeros).size * itemsize)
    return zeros


@inlined
def is_float(item: int) -> bool:
    return Value(item).dtype in (FLOAT32, _FLOAT64)


@routine
def add_floats(total: int, element: int) -> None:
    """Add to a tensor, in place, another of its shape and dtype."""
    value = Value(element)
    if value.dtype == FLOAT32:
        _add_float32(Value(total).data, value.data, value.size * value.itemsize)
    else:
        _add_float64(Value(total).data, value.data, value.size * value.itemsize)


@inlined
def slot_at(sequence: int, indices: int, place: int) -> int:
    """Return the item that one of the indices names. With no indices, they are all the list's in order."""
    return items_of(sequence)[FIRST + (integer_at(indices, place) if indices else place)]


@inlined
def _common_model(sequence: int, indices: int, count: int) -> int:
    """Return an item with the one shape that the named elements have, or 0 if there is none or one cannot be read."""
    model = 0
    for place in range(count):
        if indices and not is_below(integer_at(indices, place), length_of(sequence)):
            return 0
        item = slot_at(sequence, indices, place)
        if item:
            if Value(item).dtype == CLEARED or (model and not same_shape(model, item)):
                return 0
            model = item
    return model if model else items_of(sequence)[ELEMENT_SHAPE]


@routine
def stack_elements(call: int, sequence: int, indices: int, itemsize: int, rank: int, dims: int) -> int:
    """End a kernel with the named elements as rows of a tensor, and with zeros for those that were never set."""
    count, sizes = Value(indices).size if indices else length_of(sequence), stack_words(MOST_RANK)
    model = _common_model(sequence, indices, count)
    if not model or Value(model).rank >= MOST_RANK or not has_shape(model, rank, dims):
        return DECLINED
    words(sizes)[0] = count
    result_rank = copy_dims(sizes, 1, model, 0, Value(model).rank)
    result = new_tensor(Call(call).context, tags_of(sequence).dtype, itemsize, result_rank, sizes)
    status = deliver(call, result, count * NANOSECONDS_AN_ELEMENT)
    length = span(model, 0, Value(model).rank) * itemsize
    for place in range(count if status == DONE else 0):
        item, target = slot_at(sequence, indices, place), Value(result).data + place * length
        if is_present(item):
            move(target, Value(item).data, length)
        else:
            zero_bytes(target, length)
    return status
