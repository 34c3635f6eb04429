"""The kernel that counts the values in each row of a dense or a ragged tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.kernels.arguments import are_splits, integer_at
from jitflow.kernels.outputs import abandon, deliver, new_of_type
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, same_shape

FLAT, DENSE, RAGGED = range(3)  # what a row is: all the values, one of a matrix's, or what lies between two splits


class BincountParams(Struct):
    rows: int  # FLAT, DENSE or RAGGED
    binary_output: int  # the result only says which values there are


@inlined
def _row_count(call: int, values: int) -> int:
    """Return the number of rows, or -1 if the inputs are not valid."""
    if BincountParams(Call(call).params).rows != RAGGED:
        rank = Value(values).rank if BincountParams(Call(call).params).rows == DENSE else 1
        return Value(values).dims[0] if rank == 2 else 1 if rank == 1 else -1
    splits = input_of(call, 0)
    return Value(splits).size - 1 if Value(values).rank == 1 and are_splits(splits, Value(values).size) else -1


def bincount(element: Any) -> Callable[[int], int]:

    @routine
    def kernel(call: int) -> int:
        params = BincountParams(Call(call).params)
        last, is_ragged, dims = Call(call).input_count - 1, params.rows == RAGGED, stack_words(2)
        values, size, weights = input_of(call, last - 2), input_of(call, last - 1), Value(input_of(call, last))
        rows = _row_count(call, values)
        if rows < 0 or Value(size).rank or (weights.size and weights.size != Value(values).size):
            return DECLINED
        if params.rows == DENSE and weights.size and not same_shape(values, input_of(call, last)):
            return DECLINED
        count, rank = integer_at(size, 0), 2 if is_ragged or (params.rows and Value(values).rank == 2) else 1
        words(dims)[0] = rows
        words(dims)[rank - 1] = count
        result = new_of_type(call, input_of(call, last), rank, dims)
        status = deliver(call, result, Value(values).size)
        if status != DONE:
            return status
        zero_bytes(Value(result).data, Value(result).size * weights.itemsize)
        start = 0
        for row in range(rows if Value(values).size else 0):
            bins = typed(Value(result).data + row * count * weights.itemsize, element)
            end = integer_at(input_of(call, 0), row + 1) if is_ragged else start + Value(values).size // rows
            for place in range(start, min(end, Value(values).size)):
                item = integer_at(values, place)
                if item < 0:
                    return abandon(call, 1)
                if item < count and params.binary_output:
                    bins[item] = element(1)
                elif item < count:
                    bins[item] += typed(weights.data, element)[place] if weights.size else element(1)
            start = max(end, start)
        return DONE

    return kernel
