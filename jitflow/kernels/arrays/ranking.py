"""Kernels that compare elements by size: the largest of each row, and places in a sorted list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arguments import INT32_LIMIT, MOST_RANK, copy_dims, integer_at, is_below, is_vector
from jitflow.kernels.arrays.checks import are_finite
from jitflow.kernels.outputs import BOOL, INT32, abandon, deliver, give, new_of_type, set_integer
from jitflow.kernels.work import task_count
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, bit_length, on_stack, stack_words, typed, words
from jitflow.native.values import Value, new_like, new_tensor

_RUN = 32  # elements that are passed over together if none of them is large enough


class BucketParams(Struct):
    count: int
    boundaries: Words = inline_words()  # sorted doubles, each rounded to float32


class BoundParams(Struct):
    dtype: int  # of the result, as is the itemsize
    itemsize: int
    is_upper: int


class TopKParams(Struct):
    k: int  # used if no input gives it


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
    """Build the TopK kernel. The best `k` so far are a heap in the outputs' own rows, with the worst at its root."""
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
        """Rank one row, and return False if it has a NaN."""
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
            values = typed(job.values + row * job.k * width, element)
            indices = typed(job.indices + row * job.k * 4, np.int32)
            if not rank_row(
                typed(job.source + row * job.columns * width, element), job.columns, values, indices, job.k
            ):
                job.has_nan = 1

    @routine
    def kernel(call: int) -> int:
        handle, dims, job = input_of(call, 0), stack_words(MOST_RANK), _Ranking(on_stack(_Ranking))
        x, context, has_input = Value(handle), Call(call).context, Call(call).input_count > 1
        if not 0 < x.rank <= MOST_RANK or (has_input and Value(input_of(call, 1)).rank):
            return DECLINED
        job.k = integer_at(input_of(call, 1), 0) if has_input else TopKParams(Call(call).params).k
        job.columns = x.dims[x.rank - 1]
        if not 0 < job.k <= job.columns < INT32_LIMIT:
            return DECLINED
        words(dims)[copy_dims(dims, 0, handle, 0, x.rank - 1)] = job.k
        job.rows, job.has_nan = x.size // job.columns, 0
        work = x.size // 4 + job.rows * job.k * 4 * bit_length(job.columns)
        values = new_of_type(call, handle, x.rank, dims)
        status = deliver(call, values, work)
        if status != DONE:
            return status
        indices = give(call, 1, new_tensor(context, INT32, 4, x.rank, dims))
        if not indices:
            return abandon(call, 1)
        job.source, job.values, job.indices = x.data, Value(values).data, Value(indices).data
        job.tasks = max(task_count(context, work, job.rows), 1)
        parallel_for(context, address_of(rank_share), address_of(job), job.tasks, work)
        return abandon(call, 2) if job.has_nan else DONE

    return kernel


@routine
def in_top_k(call: int) -> int:
    x, targets, has_input = Value(input_of(call, 0)), input_of(call, 1), Call(call).input_count > 2
    if x.rank != 2 or not is_vector(targets, x.dims[0]) or (has_input and Value(input_of(call, 2)).rank):
        return DECLINED
    k, columns = integer_at(input_of(call, 2), 0) if has_input else TopKParams(Call(call).params).k, x.dims[1]
    result = new_like(Call(call).context, targets, BOOL, 1)
    status = deliver(call, result, x.size // 2)
    for row in range(x.dims[0] if status == DONE else 0):
        scores, target, better = typed(x.data + row * columns * 4, np.float32), integer_at(targets, row), 0
        is_valid = is_below(target, columns) and are_finite(scores, columns)
        for column in range(columns if is_valid else 0):
            better += scores[column] > scores[target]
        typed(Value(result).data, np.uint8)[row] = is_valid and better < k
    return status


@inlined
def _search(edges: Any, count: int, item: Any, goes_after_equals: int) -> int:
    """Return where `item` would go among sorted edges."""
    low, high = 0, count
    while low < high:
        middle = low + high >> 1
        is_later = not item < edges[middle] if goes_after_equals else edges[middle] < item
        low, high = (middle + 1, high) if is_later else (low, middle)
    return low


def bounds(element: Any) -> Callable[[int], int]:

    @routine
    def kernel(call: int) -> int:
        edges, x = Value(input_of(call, 0)), Value(input_of(call, 1))
        if edges.rank != 2 or x.rank != 2 or edges.dims[0] != x.dims[0] or edges.dims[1] >= INT32_LIMIT:
            return DECLINED
        params, count, columns = BoundParams(Call(call).params), edges.dims[1], x.dims[1]
        result = new_like(Call(call).context, input_of(call, 1), params.dtype, params.itemsize)
        status = deliver(call, result, 2 * x.size * bit_length(count))
        for place in range(x.size if status == DONE else 0):
            row = typed(edges.data + place // columns * count * x.itemsize, element)
            set_integer(result, place, _search(row, count, typed(x.data, element)[place], params.is_upper))
        return status

    return kernel


def bucketize(element: Any) -> Callable[[int], int]:
    compared_as = np.float64 if element is np.float64 else np.float32

    @routine
    def kernel(call: int) -> int:
        params = BucketParams(Call(call).params)
        x, count, edges = Value(input_of(call, 0)), params.count, typed(address_of(params.boundaries), np.float64)
        result = new_like(Call(call).context, input_of(call, 0), INT32, 4)
        status = deliver(call, result, 2 * x.size * bit_length(count))
        for place in range(x.size if status == DONE else 0):
            set_integer(result, place, _search(edges, count, compared_as(typed(x.data, element)[place]), 1))
        return status

    return kernel
