"""Making a kernel's outputs, for kernels that have several."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.native.calls import Call
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import stack_words, words
from jitflow.native.values import Value, new_tensor

BOOL, INT32, INT64, FLOAT32 = dtypes.bool_.code, dtypes.int32.code, dtypes.int64.code, dtypes.float32.code


@routine
def new_small_rank(context: int, dtype: int, itemsize: int, rank: int, first: int, second: int, third: int) -> int:
    """An uninitialised tensor with the first `rank` of three sizes, or 0."""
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
def data_of(handle: int) -> int:
    return Value(handle).data


@inlined
def give(call: int, index: int, result: int) -> int:
    """Make `result`, which may be 0, an output. Returns it."""
    words(Call(call).outputs)[index] = result
    return result


@routine
def has_all_outputs(call: int) -> bool:
    missing = 0
    for index in range(Call(call).output_count):
        missing += words(Call(call).outputs)[index] == 0
    return missing == 0
