"""Reading and writing a row at scalar indices, where that is not compiled into a loop."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK, copy_dims, integer_at, same_dims, span
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import piece_of
from jitflow.kernels.work import BYTES_A_NANOSECOND
from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import stack_words, words
from jitflow.native.values import Value, copy_of, is_reusable, retain


class SliceParams(Struct):
    wraps: int
    span: int


@routine
def dynamic_slice(call: int) -> int:
    params = SliceParams(Call(call).params)
    source, count, rows = input_of(call, 0), Call(call).input_count - 1, params.span
    row = _row_number(call, 1, params.wraps)
    if row < 0 or Value(source).rank > MOST_RANK:
        return DECLINED
    if rows and not 0 <= integer_at(input_of(call, count), 0) <= Value(source).dims[count - 1] - rows:
        return DECLINED
    dims, length = stack_words(MOST_RANK), _row_bytes(source, count)
    words(dims)[0] = rows
    rank = copy_dims(dims, 1 if rows else 0, source, count, Value(source).rank)
    return finish(call, piece_of(call, source, row * length, max(rows, 1) * length, rank, dims))


@routine
def dynamic_update(call: int) -> int:
    source, given, count = input_of(call, 0), input_of(call, 1), Call(call).input_count - 2
    row, rank = _row_number(call, 2, False), Value(given).rank
    if row < 0 or Value(source).rank != count + rank or not same_dims(source, count, given, 0, rank):
        return DECLINED
    context, in_place, length = Call(call).context, is_reusable(source), _row_bytes(source, count)
    copied = length if in_place else Value(source).size * Value(source).itemsize
    if not claim_work(context, copied // BYTES_A_NANOSECOND):
        return SUSPENDED
    result = retain(source) if in_place else copy_of(context, source)
    if result:
        move(Value(result).data + row * length, Value(given).data, length)
    return finish(call, result)


@inlined
def _row_number(call: int, first_index: int, wraps: int) -> int:
    """Return the row of the first input that the index inputs name, or -1 if they are out of range."""
    source, count, row = Value(input_of(call, 0)), Call(call).input_count - first_index, 0
    if source.rank < count:
        return -1
    for axis in range(count):
        if Value(input_of(call, first_index + axis)).rank:
            return -1
        index, size = integer_at(input_of(call, first_index + axis), 0), source.dims[axis]
        index += size if index < 0 and wraps else 0
        if not 0 <= index < size:
            return -1
        row = row * size + index
    return row


@inlined
def _row_bytes(source: int, indices: int) -> int:
    return span(source, indices, Value(source).rank) * Value(source).itemsize
