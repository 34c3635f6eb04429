"""The sparse and ragged ops that feature columns and text layers are made of."""

from __future__ import annotations

import numpy as np

from jitflow.kernels.arguments import MOST_RANK, are_splits, integer_at, is_below, is_vector, read_sizes
from jitflow.kernels.arrays.shapes import ANY_SIZE, complete_sizes
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import (
    BOOL,
    abandon,
    deliver,
    give,
    has_all_outputs,
    new_small_rank,
    new_word_matrix,
    new_words,
)
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import copy_bytes, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, count_elements, release_any, retain


class RaggedParams(Struct):
    has_row_ids: int  # the rows are given by their number and each value's row, and not by splits


@inlined
def has_parts(indices: int, values: int, dense_shape: int) -> bool:
    """Return whether three tensors have the shapes of a sparse tensor's parts."""
    places = Value(indices)
    return places.rank == 2 and is_vector(values, places.dims[0]) and is_vector(dense_shape, places.dims[1])


@routine
def reshape(call: int) -> int:
    context, indices, old_shape = Call(call).context, input_of(call, 0), input_of(call, 1)
    if Value(indices).rank != 2 or not is_vector(old_shape, Value(indices).dims[1]):
        return DECLINED
    count, old_rank, dims = Value(indices).dims[0], Value(old_shape).size, stack_words(MOST_RANK)
    old, new, rank = words(Value(old_shape).data), words(dims), read_sizes(input_of(call, 2), dims)
    if rank < 1 or not complete_sizes(rank, dims, count_elements(old_rank, Value(old_shape).data)):
        return DECLINED
    differences = rank ^ old_rank
    for axis in range(min(rank, old_rank)):
        differences |= old[axis] ^ new[axis]
    if not differences:
        give(call, 0, retain(indices))
        give(call, 1, retain(old_shape))
        return DONE
    if not claim_work(context, 5 * count * (rank + old_rank)):
        return SUSPENDED
    moved, new_shape = give(call, 0, new_word_matrix(context, count, rank)), give(call, 1, new_words(context, rank))
    if not has_all_outputs(call):
        return abandon(call, 2)
    copy_bytes(Value(new_shape).data, dims, rank * WORD)
    source, target = words(Value(indices).data), words(Value(moved).data)
    for entry in range(count):
        place = 0
        for axis in range(old_rank):
            if not is_below(source[entry * old_rank + axis], old[axis]):
                return abandon(call, 2)
            place = place * old[axis] + source[entry * old_rank + axis]
        for axis in range(rank - 1, 0, -1):
            place, target[entry * rank + axis] = divmod(place, new[axis])
        target[entry * rank] = place
    return DONE


@routine
def count_in_rows(context: int, indices: int, rows: int) -> int:
    """Return a vector of the number of entries in each row; 0 if one lies outside the rows, or memory has run out."""
    counts, rank = new_words(context, rows), Value(indices).dims[1]
    if counts:
        zero_bytes(Value(counts).data, rows * WORD)
        for entry in range(Value(indices).dims[0]):
            row = words(Value(indices).data)[entry * rank]
            if not is_below(row, rows):
                release_any(context, counts)
                return 0
            words(Value(counts).data)[row] += 1
    return counts


@routine
def _fill_rows(call: int, counts: int, rows: int) -> None:
    """Write the entries to their rows. `counts` becomes the next free place in each row."""
    indices, values, outputs = input_of(call, 0), input_of(call, 1), words(Call(call).outputs)
    stride, itemsize, places = Value(indices).dims[1] * WORD, Value(values).itemsize, words(counts)
    new_indices, new_values, place = Value(outputs[0]).data, Value(outputs[1]).data, 0
    for row in range(rows):
        count, places[row] = places[row], place
        typed(Value(outputs[2]).data, np.uint8)[row] = count == 0
        if count == 0:
            zero_bytes(new_indices + place * stride, stride)
            words(new_indices + place * stride)[0] = row
            move(new_values + place * itemsize, Value(input_of(call, 3)).data, itemsize)
        place += max(count, 1)
    for entry in range(Value(values).size):
        row = words(Value(indices).data + entry * stride)[0]
        words(Value(outputs[3]).data)[entry] = place = places[row]
        places[row] += 1
        move(new_indices + place * stride, Value(indices).data + entry * stride, stride)
        move(new_values + place * itemsize, Value(values).data + entry * itemsize, itemsize)


@routine
def fill_empty_rows(call: int) -> int:
    context, indices, values, dense_shape = Call(call).context, input_of(call, 0), input_of(call, 1), input_of(call, 2)
    if not has_parts(indices, values, dense_shape) or Value(dense_shape).size == 0 or Value(input_of(call, 3)).rank:
        return DECLINED
    rows, count = integer_at(dense_shape, 0), Value(values).size
    if not claim_work(context, 8 * (count + min(max(rows, 0), 1 << 40))):
        return SUSPENDED
    counts = count_in_rows(context, indices, rows)
    if not counts:
        return DECLINED
    filled = count
    for row in range(rows):
        filled += words(Value(counts).data)[row] == 0
    give(call, 0, new_word_matrix(context, filled, Value(dense_shape).size))
    give(call, 1, new_small_rank(context, Value(values).dtype, Value(values).itemsize, 1, filled, 0, 0))
    give(call, 2, new_small_rank(context, BOOL, 1, 1, rows, 0, 0))
    give(call, 3, new_words(context, count))
    status = DONE if has_all_outputs(call) else abandon(call, 4)
    if status == DONE:
        _fill_rows(call, Value(counts).data, rows)
    release_any(context, counts)
    return status


@routine
def _splits_from_rows(context: int, row_count: int, rows: int) -> int:
    """Return the row splits, or 0 unless `rows` is a sorted vector of the rows of some values."""
    count = integer_at(row_count, 0) if Value(row_count).rank == 0 and Value(rows).rank == 1 else -1
    splits = new_words(context, count + 1) if is_below(count, 1 << 24) else 0
    if not splits:
        return 0
    place = words(Value(splits).data)[0] = 0
    for row in range(count):
        while place < Value(rows).size and integer_at(rows, place) == row:
            place += 1
        words(Value(splits).data)[row + 1] = place
    if place == Value(rows).size:
        return splits
    release_any(context, splits)
    return 0


@routine
def _pad_rows(call: int, splits: int) -> int:
    shape, values, default = input_of(call, 0), input_of(call, 1), input_of(call, 2)
    is_open = Value(shape).rank == 0 and integer_at(shape, 0) == ANY_SIZE
    if Value(values).rank != 1 or Value(default).rank or not (is_open or is_vector(shape, 2)):
        return DECLINED
    if not are_splits(splits, Value(values).size):
        return DECLINED
    height, width, itemsize = Value(splits).size - 1, 0, Value(values).itemsize
    for row in range(height):
        width = max(width, integer_at(splits, row + 1) - integer_at(splits, row))
    rows = height if is_open or integer_at(shape, 0) == ANY_SIZE else integer_at(shape, 0)
    columns = width if is_open or integer_at(shape, 1) == ANY_SIZE else integer_at(shape, 1)
    dense = new_small_rank(Call(call).context, Value(values).dtype, itemsize, 2, rows, columns, 0)
    status = deliver(call, dense, 2 * Value(dense).size if dense else 0)
    for row in range(rows if status == DONE and columns else 0):
        target, kept = Value(dense).data + row * columns * itemsize, 0
        if row < height:
            kept = min(integer_at(splits, row + 1) - integer_at(splits, row), columns)
            copy_bytes(target, Value(values).data + integer_at(splits, row) * itemsize, kept * itemsize)
        for column in range(kept, columns):
            move(target + column * itemsize, Value(default).data, itemsize)
    return status


@routine
def ragged_to_matrix(call: int) -> int:
    context = Call(call).context
    splits = (
        _splits_from_rows(context, input_of(call, 3), input_of(call, 4))
        if RaggedParams(Call(call).params).has_row_ids
        else retain(input_of(call, 3))
    )
    status = _pad_rows(call, splits) if splits else DECLINED
    release_any(context, splits)
    return status
