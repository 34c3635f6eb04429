"""Kernels that pick elements by index or by condition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arguments import MOST_RANK, copy_dims, integer_at, is_below, read_axis, same_dims, span
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import abandon, deliver, new_of_type, new_word_matrix
from jitflow.kernels.work import BYTES_A_NANOSECOND, task_count
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value


class GatherParams(Struct):
    batch_dims: int


class _Picking(Struct):
    """The source is a row of tables, each of `limit` entries of `width` bytes. `count` are picked from each."""

    source: int
    target: int
    indices: int
    tables: int
    tables_a_batch: int  # how many in a row use the same indices
    limit: int
    width: int
    count: int
    tasks: int
    has_failed: int


def gatherer(index_type: Any) -> Callable[[int, int, int, int, int], int]:
    """Return a routine that ends a kernel with the result of a gather."""
    index_bytes = np.dtype(index_type).itemsize

    @inlined
    def pick(target: int, table: int, indices: int, count: int, limit: int, width: int) -> bool:
        for place in range(count):
            index = typed(indices, index_type)[place]
            if not is_below(index, limit):
                return False
            move(target + place * width, table + index * width, width)
        return True

    @routine
    def pick_share(address: int, task: int, worker: int) -> None:
        job = _Picking(address)
        first, end, table, place = 0, job.tables * job.count, 0, 0
        if job.tasks > 1:
            first, end = end * task // job.tasks, end * (task + 1) // job.tasks
            table, place = divmod(first, job.count)
        while first < end:
            count, width = min(job.count - place, end - first), job.width
            batch = table // job.tables_a_batch if table >= job.tables_a_batch else 0
            indices = job.indices + (batch * job.count + place) * index_bytes
            target, source = job.target + first * width, job.source + table * job.limit * width
            # A constant width turns each move into one load and one store.
            if width == 4:
                is_valid = pick(target, source, indices, count, job.limit, 4)
            elif width == 8:
                is_valid = pick(target, source, indices, count, job.limit, 8)
            elif width == 1:
                is_valid = pick(target, source, indices, count, job.limit, 1)
            else:
                is_valid = pick(target, source, indices, count, job.limit, width)
            if not is_valid:
                job.has_failed = 1
            first, table, place = first + count, table + 1, 0

    @inlined
    def gather_from(call: int, params: int, indices: int, axis: int, batch_rank: int) -> int:
        x, picks, dims = Value(params), Value(indices), stack_words(MOST_RANK)
        if not 0 <= batch_rank <= min(axis, picks.rank) or axis >= x.rank or x.rank + picks.rank > MOST_RANK + 1:
            return DECLINED
        if not same_dims(params, 0, indices, 0, batch_rank):
            return DECLINED
        rank = copy_dims(dims, copy_dims(dims, 0, params, 0, axis), indices, batch_rank, picks.rank)
        result = new_of_type(call, params, copy_dims(dims, rank, params, axis + 1, x.rank), dims)
        job = _Picking(on_stack(_Picking))
        job.tables, job.count = span(params, 0, axis), span(indices, batch_rank, picks.rank)
        status = deliver(call, result, job.tables * job.count // 2)
        if status != DONE or not Value(result).size:
            return status
        job.source, job.target, job.indices = x.data, Value(result).data, picks.data
        job.tables_a_batch, job.limit = span(params, batch_rank, axis), x.dims[axis]
        job.width, job.has_failed = span(params, axis + 1, x.rank) * x.itemsize, 0
        work = job.tables * job.count * (BYTES_A_NANOSECOND // 2 + job.width) // BYTES_A_NANOSECOND
        job.tasks = task_count(Call(call).context, work, job.tables * job.count)
        if job.tasks > 1:
            parallel_for(Call(call).context, address_of(pick_share), address_of(job), job.tasks, work)
        else:
            pick_share(address_of(job), 0, 0)
        return abandon(call, 1) if job.has_failed else DONE

    return gather_from


def gather(index_type: Any) -> Callable[[int], int]:
    gather_from = gatherer(index_type)

    @routine
    def kernel(call: int) -> int:
        """Gather along the axis that the third input gives, or else along the first."""
        params = input_of(call, 0)
        axis = read_axis(input_of(call, 2), Value(params).rank) if Call(call).input_count > 2 else 0
        batch_dims = GatherParams(Call(call).params).batch_dims
        batch_rank = batch_dims + (Value(input_of(call, 1)).rank if batch_dims < 0 else 0)
        return gather_from(call, params, input_of(call, 1), axis, batch_rank)

    return kernel


@inlined
def row_at(handle: int, indices: int, point: int, depth: int) -> int:
    """Return the number of the slice of a tensor that a row of `depth` coordinates names; -1 if there is none."""
    row = 0
    for axis in range(depth):
        index, size = integer_at(indices, point * depth + axis), Value(handle).dims[axis]
        if not is_below(index, size):
            return -1
        row = row * size + index
    return row


@routine
def gather_nd(call: int) -> int:
    params, indices, dims = input_of(call, 0), input_of(call, 1), stack_words(MOST_RANK)
    x, outer_rank = Value(params), Value(indices).rank - 1
    depth = Value(indices).dims[outer_rank] if outer_rank >= 0 else 0
    if not 0 < depth <= x.rank or outer_rank + x.rank - depth > MOST_RANK:
        return DECLINED
    rank = copy_dims(dims, copy_dims(dims, 0, indices, 0, outer_rank), params, depth, x.rank)
    result = new_of_type(call, params, rank, dims)
    status = deliver(call, result, Value(indices).size)
    width = span(params, depth, x.rank) * x.itemsize
    for point in range(span(indices, 0, outer_rank) if status == DONE else 0):
        row = row_at(params, indices, point, depth)
        if row < 0:
            return abandon(call, 1)
        move(Value(result).data + point * width, x.data + row * width, width)
    return status


def where(element: Any) -> Callable[[int], int]:
    @inlined
    def list_places(target: int, source: int, size: int, count: int) -> None:
        """List the positions of the true elements.

        Each place is written, and kept only if it is wanted: a branch on the data would often be mispredicted.
        """
        found, place = 0, 0
        while found < count and place < size:
            # A run no longer than the room that is left needs no check within it.
            end = min(place + count - found, size)
            for each in range(place, end):
                words(target)[found] = each
                found += typed(source, element)[each] != 0
            place = end

    @routine
    def kernel(call: int) -> int:
        x = Value(input_of(call, 0))
        if not x.rank:
            return DECLINED
        if not claim_work(Call(call).context, x.size * x.rank // 2):
            return SUSPENDED
        count = 0
        for place in range(x.size):
            count += typed(x.data, element)[place] != 0
        result = new_word_matrix(Call(call).context, count, x.rank)
        if result:
            list_places(Value(result).data + count * (x.rank - 1) * WORD, x.data, x.size, count)
            if x.rank > 1:
                _unravel(result, input_of(call, 0))
        return finish(call, result)

    return kernel


@inlined
def _unravel(result: int, handle: int) -> None:
    """Turn the increasing places that fill the end of a matrix into its rows of coordinates within a tensor."""
    x, count, rank = Value(handle), Value(result).dims[0], Value(handle).rank
    target, places = words(Value(result).data), count * (rank - 1)
    row_length, row_start = x.dims[rank - 1], -x.dims[rank - 1]
    for index in range(count):
        place, first = target[places + index], index * rank
        if place - row_start < row_length:
            for axis in range(rank - 1):
                target[first + axis] = target[first - rank + axis]
        else:
            rest = place // row_length
            row_start = rest * row_length
            for axis in range(rank - 2, -1, -1):
                rest, target[first + axis] = divmod(rest, x.dims[axis])
        target[first + rank - 1] = place - row_start


@routine
def band_part(call: int) -> int:
    handle, lower, upper = input_of(call, 0), input_of(call, 1), input_of(call, 2)
    x = Value(handle)
    if x.rank < 2 or Value(lower).rank or Value(upper).rank or not x.size:
        return DECLINED
    rows, columns, width = x.dims[x.rank - 2], x.dims[x.rank - 1], x.itemsize
    below, above = integer_at(lower, 0), integer_at(upper, 0)
    if below > rows or above > columns:
        return DECLINED
    result = new_of_type(call, handle, x.rank, address_of(x.dims))
    status = deliver(call, result, 0)
    if status == DONE:
        zero_bytes(Value(result).data, x.size * width)
        for line in range(x.size // columns):
            first = 0 if below < 0 else max(line % rows - below, 0)
            end = columns if above < 0 else min(line % rows + above + 1, columns)
            offset = (line * columns + first) * width
            move(Value(result).data + offset, x.data + offset, max(end - first, 0) * width)
    return status
