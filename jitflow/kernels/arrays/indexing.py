"""Kernels that number, part and place rows by index, as embedding look-ups and sparse features do."""

from __future__ import annotations

import numpy as np

from jitflow.kernels.arguments import (
    INT32_LIMIT,
    MOST_RANK,
    copy_dims,
    integer_at,
    is_below,
    is_vector,
    read_sizes,
    same_dims,
    span,
)
from jitflow.kernels.arrays.boxes import fill_with
from jitflow.kernels.arrays.gathering import row_at
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import abandon, deliver, give, new_of_type, new_vector, new_zeroed_buffer, set_integer
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import address_of, bit_length, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, release_any

_GOLDEN_RATIO = -0x61C8864680B583EB  # 2**64 / phi, as a signed word: its multiples spread evenly over a table


class UniqueParams(Struct):
    dtype: int  # of the second output, as is the itemsize
    itemsize: int


class SparseToDenseParams(Struct):
    copier: int
    validate_indices: int  # they must be in order


@routine
def dynamic_stitch(call: int) -> int:
    count, dims = Call(call).input_count // 2, stack_words(MOST_RANK)
    first, first_rank = input_of(call, count), Value(input_of(call, 0)).rank
    row_rank, rows, work = Value(first).rank - first_rank, 0, 0
    if not is_below(row_rank, MOST_RANK):
        return DECLINED
    for index in range(count):
        ids, data = input_of(call, index), input_of(call, count + index)
        id_rank = Value(ids).rank
        if Value(data).rank != id_rank + row_rank or not same_dims(data, 0, ids, 0, id_rank):
            return DECLINED
        if not same_dims(data, id_rank, first, first_rank, row_rank):
            return DECLINED
        work += Value(ids).size
        for place in range(Value(ids).size):
            rows = max(rows, integer_at(ids, place) + 1)
    words(dims)[0] = rows
    result = new_of_type(call, first, copy_dims(dims, 1, first, first_rank, Value(first).rank), dims)
    status = deliver(call, result, work)
    if status != DONE:
        return status
    length = span(result, 1, 1 + row_rank) * Value(result).itemsize
    zero_bytes(Value(result).data, rows * length)
    for index in range(count):
        for place in range(Value(input_of(call, index)).size):
            row = integer_at(input_of(call, index), place)
            if not is_below(row, rows):
                return abandon(call, 1)
            move(Value(result).data + row * length, Value(input_of(call, count + index)).data + place * length, length)
    return DONE


@inlined
def _deal_rows(call: int, counts: int) -> int:
    """Copy each row to the output that it belongs to. `counts` is a word of zero for each output."""
    data, ids, outputs, dims = input_of(call, 0), input_of(call, 1), words(Call(call).outputs), stack_words(MOST_RANK)
    x, sizes = Value(data), words(counts)
    for row in range(Value(ids).size):
        part = integer_at(ids, row)
        if not is_below(part, Call(call).output_count):
            return DECLINED
        sizes[part] += 1
    rank, length = copy_dims(dims, 1, data, Value(ids).rank, x.rank), span(data, Value(ids).rank, x.rank) * x.itemsize
    for part in range(Call(call).output_count):
        words(dims)[0] = sizes[part]
        outputs[part] = new_of_type(call, data, rank, dims)
        if not outputs[part]:
            return abandon(call, part)
    for row in range(Value(ids).size - 1, -1, -1):
        part = integer_at(ids, row)
        if is_below(part, Call(call).output_count) and sizes[part]:
            sizes[part] -= 1
            move(Value(outputs[part]).data + sizes[part] * length, x.data + row * length, length)
    return DONE


@routine
def dynamic_partition(call: int) -> int:
    data, ids, context = input_of(call, 0), input_of(call, 1), Call(call).context
    if not Value(ids).rank <= Value(data).rank < MOST_RANK or not same_dims(data, 0, ids, 0, Value(ids).rank):
        return DECLINED
    if not claim_work(context, Value(data).size // 4 + 2 * Value(ids).size):
        return SUSPENDED
    counts = new_zeroed_buffer(context, Call(call).output_count * WORD)
    status = _deal_rows(call, Value(counts).data) if counts else DECLINED
    release_any(context, counts)
    return status


@routine
def unique(call: int) -> int:
    """Find the distinct integers of a vector."""
    x, context = input_of(call, 0), Call(call).context
    size = Value(x).size
    if Value(x).rank != 1 or size >= INT32_LIMIT:
        return DECLINED
    distinct = new_of_type(call, x, 1, address_of(Value(x).dims))
    status = deliver(call, distinct, 5 * size)
    if status != DONE:
        return status
    params = UniqueParams(Call(call).params)
    numbers = give(call, 1, new_vector(call, params.dtype, params.itemsize, size))
    bits, count = bit_length(size) + 1, 0
    table = new_zeroed_buffer(context, 4 << bits) if numbers else 0
    if not table:
        return abandon(call, 2)
    slots, last_slot = typed(Value(table).data, np.int32), (1 << bits) - 1  # each holds a value's number plus one
    for place in range(size):
        item = integer_at(x, place)
        slot = item * _GOLDEN_RATIO >> 64 - bits & last_slot
        while slots[slot] and integer_at(distinct, slots[slot] - 1) != item:
            slot = slot + 1 & last_slot
        if not slots[slot]:
            set_integer(distinct, count, item)
            slots[slot] = count = count + 1
        set_integer(numbers, place, slots[slot] - 1)
    release_any(context, table)
    Value(distinct).size = Value(distinct).dims[0] = count
    return DONE


@routine
def invert_permutation(call: int) -> int:
    x = input_of(call, 0)
    size = Value(x).size
    result = new_of_type(call, x, 1, address_of(Value(x).dims)) if Value(x).rank == 1 else 0
    status = deliver(call, result, 2 * size)
    if status == DONE:
        for place in range(size):
            set_integer(result, place, -1)
        for place in range(size):
            item = integer_at(x, place)
            if not is_below(item, size) or integer_at(result, item) >= 0:
                return abandon(call, 1)
            set_integer(result, item, place)
    return status


@routine
def sparse_to_dense(call: int) -> int:
    indices, values, default, dims = input_of(call, 0), input_of(call, 2), input_of(call, 3), stack_words(MOST_RANK)
    points, rank = Value(indices), read_sizes(input_of(call, 1), dims)
    if not 0 < points.rank <= 2 or rank < 1 or rank != span(indices, 1, points.rank) or Value(default).rank:
        return DECLINED
    count, width = points.dims[0], Value(values).itemsize
    if Value(values).rank and not is_vector(values, count):
        return DECLINED
    result = new_of_type(call, values, rank, dims)
    status, last = deliver(call, result, 2 * points.size), -1
    if status == DONE:
        fill_with(call, result, Value(default).data)
        for point in range(count):
            place = row_at(result, indices, point, rank)
            if place < 0 or (SparseToDenseParams(Call(call).params).validate_indices and place <= last):
                return abandon(call, 1)
            move(Value(result).data + place * width, Value(values).data + point * width * Value(values).rank, width)
            last = place
    return status
