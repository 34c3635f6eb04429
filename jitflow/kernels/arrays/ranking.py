"""The kernel that finds the largest elements of each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arrays.basics import (
    INT32_LIMIT,
    MOST_RANK,
    abandon,
    copy_dims,
    deliver,
    integer_at,
    new_of_type,
    task_count,
)
from jitflow.native.calls import DECLINED, DONE, Call, input_of, param_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, bit_length, on_stack, stack_words, typed, words
from jitflow.native.values import Value, new_tensor

_INT32 = dtypes.int32.code
_RUN = 32  # elements that are passed over together if none of them is large enough


class _Ranking(Struct):
    source: int
    values: int
    indices: int
    rows: int
    columns: int
    k: int
    tasks: int
    has_nan: int


def top_k(element: Any) -> Callable[[int], int]:
    """The best `k` so far are a heap in the outputs' own rows, with the worst at its root."""
    width = np.dtype(element).itemsize

    @inlined
    def is_worse(value: Any, index: int, other_value: Any, other_index: int) -> bool:
        return (value < other_value) | ((value == other_value) & (index > other_index))

    @routine
    def sink(values: Any, indices: Any, size: int, place: int, value: Any, index: int) -> None:
        """Put an element in the heap, at the free `place` or below it."""
        while 2 * place + 1 < size:
            child = 2 * place + 1
            if child + 1 < size:
                child += is_worse(values[child + 1], indices[child + 1], values[child], indices[child])
            if is_worse(value, index, values[child], indices[child]):
                break
            values[place], indices[place], place = values[child], indices[child], child
        values[place], indices[place] = value, index

    @inlined
    def rank_row(row: Any, columns: int, values: Any, indices: Any, k: int) -> bool:
        """False if the row has a NaN."""
        has_nan = False
        for place in range(k - 1, -1, -1):
            has_nan |= row[place] != row[place]
            sink(values, indices, k, place, row[place], place)
        for first in range(k, columns, _RUN):
            end, worst, passed = min(first + _RUN, columns), values[0], 0
            for index in range(first, end):
                passed += row[index] <= worst
            for index in range(first, end if passed < end - first else first):
                has_nan |= row[index] != row[index]
                if row[index] > values[0]:
                    sink(values, indices, k, 0, row[index], index)
        for size in range(k - 1, 0, -1):
            value, index = values[size], indices[size]
            values[size], indices[size] = values[0], indices[0]
            sink(values, indices, size, 0, value, index)
        return not has_nan

    @routine
    def rank_share(address: int, task: int, worker: int) -> None:
        job = _Ranking(address)
        for row in range(job.rows * task // job.tasks, job.rows * (task + 1) // job.tasks):
            values, indices = (
                typed(job.values + row * job.k * width, element),
                typed(job.indices + row * job.k * 4, np.int32),
            )
            if not rank_row(
                typed(job.source + row * job.columns * width, element), job.columns, values, indices, job.k
            ):
                job.has_nan = 1

    @routine
    def kernel(call: int) -> int:
        """With no second input, `k` is the param."""
        handle, dims, job = input_of(call, 0), stack_words(MOST_RANK), _Ranking(on_stack(_Ranking))
        x, context, has_input = Value(handle), Call(call).context, Call(call).input_count > 1
        if not 0 < x.rank <= MOST_RANK or (has_input and Value(input_of(call, 1)).rank):
            return DECLINED
        job.k, job.columns = integer_at(input_of(call, 1), 0) if has_input else param_of(call, 0), x.dims[x.rank - 1]
        if not 0 < job.k <= job.columns < INT32_LIMIT:
            return DECLINED
        words(dims)[copy_dims(dims, 0, handle, 0, x.rank - 1)] = job.k
        job.rows, job.has_nan = x.size // job.columns, 0
        work = x.size // 4 + job.rows * job.k * 4 * bit_length(job.columns)
        values = new_of_type(call, handle, x.rank, dims)
        status = deliver(call, values, work)
        if status != DONE:
            return status
        indices = words(Call(call).outputs)[1] = new_tensor(context, _INT32, 4, x.rank, dims)
        if not indices:
            return abandon(call, 1)
        job.source, job.values, job.indices = x.data, Value(values).data, Value(indices).data
        job.tasks = max(task_count(context, work, job.rows), 1)
        parallel_for(context, address_of(rank_share), address_of(job), job.tasks, work)
        return abandon(call, 2) if job.has_nan else DONE

    return kernel
