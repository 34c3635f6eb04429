"""Kernels that combine rows: scatters, segment reductions and scans. Each is made for one dtype and one operation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arguments import (
    MOST_RANK,
    copy_dims,
    integer_at,
    is_below,
    is_vector,
    read_axis,
    read_sizes,
    same_dims,
    span,
)
from jitflow.kernels.arrays.boxes import writable_copy
from jitflow.kernels.arrays.gathering import row_at
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import abandon, deliver, new_of_type, output_of
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, inlined, routine
from jitflow.native.primitives import address_of, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value

Kernel = Callable[[int], int]

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": inlined(lambda a, b: a + b),
    "Sub": inlined(lambda a, b: a - b),
    "Mul": inlined(lambda a, b: a * b),
    "Min": inlined(lambda a, b: b if b < a or b != b else a),
    "Max": inlined(lambda a, b: b if b > a or b != b else a),
    # A scatter leaves out an update that is NaN.
    "ScatterMin": inlined(lambda a, b: b if b < a else a),
    "ScatterMax": inlined(lambda a, b: b if b > a else a),
}


class SegmentParams(Struct):
    """Each is a position among the inputs, or 0 for an input that the op lacks."""

    indices: int
    ids: int
    num_segments: int


class ScanParams(Struct):
    exclusive: int
    reverse: int


def row_combiner(element: Any, operation: str) -> Callable[[int, int, int], None]:
    """Return a routine that combines `length` bytes of a source into a target."""
    if operation == "Update":
        return move
    combine, width = _OPERATIONS[operation], np.dtype(element).itemsize

    @inlined
    def combine_row(target: int, source: int, length: int) -> None:
        old, new = typed(target, element), typed(source, element)
        for index in range(length // width):
            old[index] = combine(old[index], new[index])

    return combine_row


def _row_filler(element: Any, item: float) -> Callable[[int, int], None]:
    typed_item = element(item)

    @inlined
    def fill_row(target: int, count: int) -> None:
        for index in range(count):
            typed(target, element)[index] = typed_item

    return fill_row


@inlined
def _point_count(handle: int, indices: int, updates: int) -> int:
    """Return how many slices of a tensor a scatter writes; -1 unless all its shapes and indices are valid."""
    rank, outer_rank = Value(handle).rank, Value(indices).rank - 1
    depth = Value(indices).dims[outer_rank] if outer_rank > 0 else 0
    if not 0 < depth <= rank or Value(updates).rank != outer_rank + rank - depth:
        return -1
    if not same_dims(updates, 0, indices, 0, outer_rank) or not same_dims(
        updates, outer_rank, handle, depth, rank - depth
    ):
        return -1
    count = span(indices, 0, outer_rank)
    for point in range(count):
        if row_at(handle, indices, point, depth) < 0:
            return -1
    return count


def _scatterer(element: Any, operation: str) -> Callable[[int, int, int], int]:
    combine_row = row_combiner(element, operation)

    @inlined
    def scatter_into_output(call: int, indices: int, updates: int) -> int:
        result = output_of(call)
        count = _point_count(result, indices, updates)  # checked first, since the output may be an input
        if count < 0:
            return abandon(call, 1)
        x, depth = Value(result), Value(indices).dims[Value(indices).rank - 1]
        length = span(result, depth, x.rank) * x.itemsize
        for point in range(count):
            row = row_at(result, indices, point, depth)
            if row >= 0:
                combine_row(x.data + row * length, Value(updates).data + point * length, length)
        return DONE

    return scatter_into_output


def tensor_scatter(element: Any, operation: str) -> Kernel:
    scatter_into_output = _scatterer(element, operation)

    @routine
    def kernel(call: int) -> int:
        status = writable_copy(call, input_of(call, 0), input_of(call, 2))
        return scatter_into_output(call, input_of(call, 1), input_of(call, 2)) if status == DONE else status

    return kernel


def scatter_nd(element: Any) -> Kernel:
    scatter_into_output = _scatterer(element, "Add")

    @routine
    def kernel(call: int) -> int:
        updates, dims = input_of(call, 1), stack_words(MOST_RANK)
        rank = read_sizes(input_of(call, 2), dims)
        result = new_of_type(call, updates, rank, dims) if rank >= 0 else 0
        status = deliver(call, result, Value(updates).size)
        if status != DONE:
            return status
        zero_bytes(Value(result).data, Value(result).size * Value(result).itemsize)
        return scatter_into_output(call, input_of(call, 0), updates)

    return kernel


@inlined
def _deliver_segments(call: int, data: int, id_rank: int, count: int, work: int) -> int:
    dims = stack_words(MOST_RANK)
    if not id_rank <= Value(data).rank < MOST_RANK:
        return DECLINED
    words(dims)[0] = count
    return deliver(call, new_of_type(call, data, copy_dims(dims, 1, data, id_rank, Value(data).rank), dims), work)


def unsorted_segments(element: Any, operation: str) -> Kernel:
    limits = np.iinfo(element) if issubclass(element, np.integer) else np.finfo(element)
    fill_row = _row_filler(element, {"Add": 0, "Mul": 1, "Min": limits.max, "Max": limits.min}[operation])
    combine_row = row_combiner(element, operation)

    @routine
    def kernel(call: int) -> int:
        data, ids, num_segments = input_of(call, 0), input_of(call, 1), input_of(call, 2)
        x, id_rank = Value(data), Value(ids).rank
        if Value(num_segments).rank or id_rank > x.rank or not same_dims(data, 0, ids, 0, id_rank):
            return DECLINED
        count = integer_at(num_segments, 0)
        status = _deliver_segments(call, data, id_rank, count, x.size // 4 + Value(ids).size)
        if status != DONE:
            return status
        result, length = Value(output_of(call)), span(data, id_rank, x.rank) * x.itemsize
        fill_row(result.data, result.size)
        for row in range(Value(ids).size):
            segment = integer_at(ids, row)
            if segment >= count:
                return abandon(call, 1)
            if segment >= 0:
                combine_row(result.data + segment * length, x.data + row * length, length)
        return DONE

    return kernel


def sorted_segments(element: Any, operation: str, scaling: str) -> Kernel:
    """Return the kernel for sorted segments. `scaling` is "Mean", "SqrtN" or empty."""
    fill_row, combine_row = _row_filler(element, operation == "Mul"), row_combiner(element, operation)
    is_scaled, takes_root = bool(scaling), scaling == "SqrtN"

    @inlined
    def scale_row(target: int, count: int, rows: int) -> None:
        divisor = element(math.sqrt(rows) if takes_root else rows)
        for index in range(count if is_scaled and rows > 1 else 0):
            typed(target, element)[index] /= divisor

    @inlined
    def reduce(result: int, data: int, indices: int, ids: int) -> bool:
        x, columns = Value(data), span(data, 1, Value(data).rank)
        length, segment, rows, target = columns * x.itemsize, -1, 0, 0
        for place in range(Value(ids).size):
            row, next_segment = integer_at(indices, place) if indices else place, integer_at(ids, place)
            if (
                not is_below(row, x.dims[0])
                or next_segment < segment
                or not is_below(next_segment, Value(result).dims[0])
            ):
                return False
            if next_segment == segment:
                combine_row(target, x.data + row * length, length)
                rows += 1
            else:
                scale_row(target, columns, rows)
                segment, rows, target = next_segment, 1, Value(result).data + next_segment * length
                move(target, x.data + row * length, length)
        scale_row(target, columns, rows)
        return True

    @routine
    def kernel(call: int) -> int:
        params = SegmentParams(Call(call).params)
        data, ids = input_of(call, 0), input_of(call, params.ids)
        indices = input_of(call, params.indices) if params.indices else 0
        x, rows, num_segments = Value(data), Value(ids).size, input_of(call, params.num_segments)
        if not x.rank or Value(ids).rank != 1 or not (is_vector(indices, rows) if indices else x.dims[0] == rows):
            return DECLINED
        count = integer_at(ids, rows - 1) + 1 if rows else 0
        if params.num_segments:
            count = -1 if Value(num_segments).rank else integer_at(num_segments, 0)
        status = _deliver_segments(call, data, 1, count, rows * (1 + span(data, 1, x.rank) // 4))
        if status != DONE:
            return status
        fill_row(Value(output_of(call)).data, Value(output_of(call)).size)
        return DONE if reduce(output_of(call), data, indices, ids) else abandon(call, 1)

    return kernel


def scan(element: Any, operation: str) -> Kernel:
    combine, identity = _OPERATIONS[operation], element(operation == "Mul")

    @inlined
    def scan_layers(target: int, source: int, first: int, count: int, step: int, is_exclusive: int) -> None:
        """Scan `count` layers, each of `abs(step)` elements."""
        new, old = typed(target, element), typed(source, element)
        for index in range(first, first + abs(step)):
            new[index] = identity if is_exclusive else old[index]
        lag, running = step * is_exclusive, new[first]
        for layer in range(1, count):
            start = first + layer * step
            if abs(step) == 1:
                new[start] = running = element(combine(running, old[start - lag]))
            else:
                for index in range(start, start + abs(step)):
                    new[index] = combine(new[index - step], old[index - lag])

    @routine
    def kernel(call: int) -> int:
        handle = input_of(call, 0)
        x, axis = Value(handle), read_axis(input_of(call, 1), Value(handle).rank)
        result = new_of_type(call, handle, x.rank, address_of(x.dims)) if axis >= 0 else 0
        status = deliver(call, result, x.size)
        if status == DONE and x.size:
            params = ScanParams(Call(call).params)
            count, inner, is_reversed = x.dims[axis], span(handle, axis + 1, x.rank), params.reverse
            for outer in range(span(handle, 0, axis)):
                first = (outer * count + (count - 1) * is_reversed) * inner
                scan_layers(
                    Value(result).data, x.data, first, count, -inner if is_reversed else inner, params.exclusive
                )
        return status

    return kernel
