"""Hashed feature crosses."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.kernels.arguments import integer_at, is_below
from jitflow.kernels.features.sparse import has_parts
from jitflow.kernels.outputs import abandon, give, has_all_outputs, new_word_matrix, new_words
from jitflow.kernels.strings.elementwise import fingerprint
from jitflow.kernels.strings.spans import length_at, text_at
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.farmhash import MURMUR_FACTOR
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import stack_words, typed, words, zero_bytes
from jitflow.native.values import Value

MOST_COLUMNS = 32
_MOST_CROSSES = 1 << 32
_FACTOR = np.uint64(MURMUR_FACTOR)


class Crossing(Struct):
    sparse_count: int
    column_count: int
    seed: int
    buckets: int


@inlined
def _scramble(x: Any) -> Any:
    x *= _FACTOR
    return x ^ x >> 47


@inlined
def _values_of(call: int, column: int) -> int:
    sparse_count = Crossing(Call(call).params).sparse_count
    return input_of(call, column + sparse_count * (1 if column < sparse_count else 2))


@routine
def _batch_size(call: int) -> int:
    """Return the number of rows, or -1 unless all the columns are matrices with that many."""
    options, batch = Crossing(Call(call).params), -1
    for column in range(options.column_count):
        values, rows = _values_of(call, column), -1
        if column >= options.sparse_count:
            rows = Value(values).dims[0] if Value(values).rank == 2 else -1
        else:
            shape = input_of(call, 2 * options.sparse_count + column)
            if has_parts(input_of(call, column), values, shape) and Value(shape).size == 2:
                rows = integer_at(shape, 0)
        if rows < 0 or (column and rows != batch):
            return -1
        batch = rows
    return batch


@routine
def _enter_row(call: int, row: int, starts: int, ends: int) -> int:
    """Move each column's range of values on to the next row. Returns the row's number of crosses."""
    options, crosses = Crossing(Call(call).params), 1
    for column in range(options.column_count):
        values = Value(_values_of(call, column))
        end = words(starts)[column] = words(ends)[column]
        if column >= options.sparse_count:
            end += values.dims[1]
        else:
            while end < values.size and words(Value(input_of(call, column)).data)[2 * end] == row:
                end += 1
        words(ends)[column] = end
        crosses = int(min(float(crosses) * (end - words(starts)[column]), float(_MOST_CROSSES)))
    return crosses


@routine
def _write_row(call: int, starts: int, ends: int, target: int) -> None:
    """Write the crosses of one row.

    Each column multiplies the hashes so far, which are spread out from the back so that none is overwritten.
    """
    options, hashes, count = Crossing(Call(call).params), typed(target, np.uint64), 1
    hashes[0] = np.uint64(options.seed)
    for column in range(options.column_count):
        values, start = _values_of(call, column), words(starts)[column]
        width = words(ends)[column] - start
        for earlier in range(count - 1, -1, -1):
            state = hashes[earlier] ^ _FACTOR
            for choice in range(width):
                if Value(values).itemsize:
                    feature = np.uint64(integer_at(values, start + choice))
                else:
                    feature = fingerprint(text_at(values, start + choice), length_at(values, start + choice))
                hashes[earlier * width + choice] = _scramble(_scramble(state ^ _scramble(feature) * _FACTOR))
        count *= width
    for cross in range(count):
        hashes[cross] %= np.uint64(options.buckets)


@routine
def hashed_cross(call: int) -> int:
    context, options, batch = Call(call).context, Crossing(Call(call).params), _batch_size(call)
    if not is_below(batch, 1 << 20):
        return DECLINED
    starts, ends, total, widest = stack_words(MOST_COLUMNS), stack_words(MOST_COLUMNS), 0, 0
    zero_bytes(ends, options.column_count * WORD)
    for row in range(batch):
        crosses = _enter_row(call, row, starts, ends)
        total, widest = total + crosses, max(widest, crosses)
    for column in range(options.sparse_count):
        if words(ends)[column] != Value(_values_of(call, column)).size:
            return DECLINED  # entries are out of order, or outside the rows
    if total >= _MOST_CROSSES:
        return DECLINED
    if not claim_work(context, 30 * total + 10 * batch):
        return SUSPENDED
    indices, values = give(call, 0, new_word_matrix(context, total, 2)), give(call, 1, new_words(context, total))
    shape = give(call, 2, new_words(context, 2))
    if not has_all_outputs(call):
        return abandon(call, 3)
    words(Value(shape).data)[0], words(Value(shape).data)[1] = batch, widest
    zero_bytes(ends, options.column_count * WORD)
    places, written = words(Value(indices).data), 0
    for row in range(batch):
        crosses = _enter_row(call, row, starts, ends)
        if crosses:
            _write_row(call, starts, ends, Value(values).data + written * WORD)
        for cross in range(crosses):
            places[2 * (written + cross)], places[2 * (written + cross) + 1] = row, cross
        written += crosses
    return DONE
