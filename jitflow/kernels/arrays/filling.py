"""Kernels that make an array from a few values, or by repeating another."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arguments import (
    MOST_RANK,
    copy_dims,
    find_strides,
    integer_at,
    is_below,
    is_vector,
    read_sizes,
    size_product,
    span,
)
from jitflow.kernels.arrays.boxes import Box, begin_reading, extract, fill_with, read_along
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import deliver, new_of_type, new_vector
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import Struct, Words, inline_words, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words
from jitflow.native.values import Value, count_elements, new_like


class FillParams(Struct):
    copier: int
    element: Words = inline_words(2)


class OneHotParams(Struct):
    copier: int
    axis: int


@routine
def fill(call: int) -> int:
    item, dims = input_of(call, 1), stack_words(MOST_RANK)
    rank = read_sizes(input_of(call, 0), dims)
    result = new_of_type(call, item, rank, dims) if rank >= 0 and Value(item).rank == 0 else 0
    status = deliver(call, result, 0)
    if status == DONE:
        fill_with(call, result, Value(item).data)
    return status


@routine
def fill_like(call: int) -> int:
    x = input_of(call, 0)
    result = new_like(Call(call).context, x, Value(x).dtype, Value(x).itemsize)
    status = deliver(call, result, 0)
    if status == DONE:
        fill_with(call, result, address_of(FillParams(Call(call).params).element))
    return status


def arange(element: Any) -> Callable[[int], int]:
    is_integer = issubclass(element, np.integer)

    @routine
    def kernel(call: int) -> int:
        first, last, step = Value(input_of(call, 0)), Value(input_of(call, 1)), Value(input_of(call, 2))
        if first.rank or last.rank or step.rank:
            return DECLINED
        start, limit, delta = typed(first.data, element)[0], typed(last.data, element)[0], typed(step.data, element)[0]
        leads_there = start <= limit if delta > 0 else start >= limit and delta < 0
        if not (leads_there and abs(float(limit) - float(start)) < LARGEST_BLOCK * min(abs(float(delta)), 1.0)):
            return DECLINED
        length = -int((start - limit) // delta) if is_integer else math.ceil((limit - start) / delta)
        result = new_vector(call, first.dtype, first.itemsize, length)
        status = deliver(call, result, 0)
        if status == DONE:
            target = typed(Value(result).data, element)
            for index in range(length):
                target[index] = start + element(index) * delta
        return status

    return kernel


@routine
def broadcast_to(call: int) -> int:
    x, dims, steps = input_of(call, 0), stack_words(MOST_RANK), stack_words(MOST_RANK)
    rank = read_sizes(input_of(call, 1), dims)
    extra = rank - Value(x).rank
    if extra < 0 or count_elements(rank, dims) < 0:
        return DECLINED
    find_strides(x, steps)
    box = begin_reading(on_stack(Box), x)
    for axis in range(rank):
        size = Value(x).dims[axis - extra] if axis >= extra else 1
        if size != 1 and size != words(dims)[axis]:
            return DECLINED
        read_along(box, words(dims)[axis], 0 if size == 1 else words(steps)[axis - extra])
    return extract(call, x, box, rank, dims)


@routine
def tile(call: int) -> int:
    x, multiples = input_of(call, 0), input_of(call, 1)
    rank, dims, steps = Value(x).rank, stack_words(MOST_RANK), stack_words(MOST_RANK)
    if rank > MOST_RANK or not is_vector(multiples, rank):
        return DECLINED
    find_strides(x, steps)
    box = begin_reading(on_stack(Box), x)
    for axis in range(rank):
        count, size = integer_at(multiples, axis), Value(x).dims[axis]
        words(dims)[axis] = size_product(count, size)
        read_along(box, count, 0)
        read_along(box, size, words(steps)[axis])
    return extract(call, x, box, rank, dims) if count_elements(rank, dims) >= 0 else DECLINED


@routine
def one_hot(call: int) -> int:
    indices, depth, on, off = input_of(call, 0), input_of(call, 1), input_of(call, 2), input_of(call, 3)
    rank, dims = Value(indices).rank, stack_words(MOST_RANK)
    axis = rank if OneHotParams(Call(call).params).axis == -1 else OneHotParams(Call(call).params).axis
    if rank >= MOST_RANK or not 0 <= axis <= rank or Value(depth).rank or Value(on).rank or Value(off).rank:
        return DECLINED
    size = words(dims)[copy_dims(dims, 0, indices, 0, axis)] = integer_at(depth, 0)
    result = new_of_type(call, on, copy_dims(dims, axis + 1, indices, axis, rank), dims)
    status = deliver(call, result, Value(indices).size)
    if status == DONE and Value(result).size:
        fill_with(call, result, Value(off).data)
        inner, width = span(indices, axis, rank), Value(on).itemsize
        for outer in range(span(indices, 0, axis)):
            for place in range(inner):
                index = integer_at(indices, outer * inner + place)
                if is_below(index, size):
                    move(Value(result).data + ((outer * size + index) * inner + place) * width, Value(on).data, width)
    return status
