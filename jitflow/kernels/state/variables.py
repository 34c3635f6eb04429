"""Kernels that read and update variables. They decline to change a variable's shape, which Python must count."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow.kernels.arguments import integer_at, is_below, same_dims, span
from jitflow.kernels.arrays.combining import row_combiner
from jitflow.kernels.arrays.gathering import gatherer
from jitflow.kernels.outputs import give
from jitflow.kernels.work import BYTES_A_NANOSECOND, task_count
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.containers import items_of, read_cell, try_lock, unlock
from jitflow.native.derived import mark_overwritten
from jitflow.native.language import Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, copy_bytes, on_stack
from jitflow.native.values import Value, copy_of, is_reusable, release, retain, same_shape
from jitflow.ops.state.layout import REF_VARIABLE, RESOURCE_VARIABLE, VALUE, is_writable, kind_of, put_item, tags_of

_MOST_INPUTS = 12
_LEAST_BYTES_TO_TAKE = 256  # a smaller value is copied as quickly
_TASK_ALIGNMENT = 64  # elements


class ReadParams(Struct):
    dtype: int
    batch_dims: int  # of a gather


class UpdateParams(Struct):
    loop: int  # emitted
    variables: int  # how many there are
    gradient: int  # its position among the inputs


@inlined
def _is_variable(cell: int, dtype: int) -> bool:
    return REF_VARIABLE <= kind_of(cell) <= RESOURCE_VARIABLE and tags_of(cell).dtype == dtype


@inlined
def _value_in(cell: int) -> int:
    return items_of(cell)[VALUE]


@inlined
def _make_writable(context: int, cell: int) -> bool:
    if is_writable(cell):
        return True
    copy = copy_of(context, _value_in(cell))
    if copy:
        put_item(context, cell, VALUE, copy)
    return copy != 0


@inlined
def _end_update(call: int, has_succeeded: bool) -> int:
    """End an update of a variable. An op on a ref variable gives the variable as its output."""
    if has_succeeded and Call(call).output_count:
        give(call, 0, retain(input_of(call, 0)))
    return DONE if has_succeeded else DECLINED


@routine
def read(call: int) -> int:
    cell = input_of(call, 0)
    value = read_cell(cell) if _is_variable(cell, ReadParams(Call(call).params).dtype) else 0
    return SUSPENDED if value < 0 else finish(call, value)


def gather(index_type: Any) -> Callable[[int], int]:
    gather_from = gatherer(index_type)

    @routine
    def kernel(call: int) -> int:
        cell = input_of(call, 0)
        value = read_cell(cell) if _is_variable(cell, ReadParams(Call(call).params).dtype) else 0
        if value <= 0:
            return SUSPENDED if value else DECLINED
        batch_dims = ReadParams(Call(call).params).batch_dims
        status = gather_from(call, value, input_of(call, 1), batch_dims, batch_dims)
        release(Call(call).context, value)
        return status

    return kernel


@inlined
def _replace_value(context: int, cell: int, value: int, size: int) -> bool:
    old = _value_in(cell)
    if not old or not same_shape(old, value):
        return False
    can_take = kind_of(cell) == RESOURCE_VARIABLE and is_reusable(value)
    if is_writable(cell) and not (can_take and size >= _LEAST_BYTES_TO_TAKE):
        if Value(old).data != Value(value).data:
            copy_bytes(Value(old).data, Value(value).data, size)
            mark_overwritten(old)
        return True
    new = retain(value) if can_take else copy_of(context, value)
    if new:
        put_item(context, cell, VALUE, new)
    return new != 0


@routine
def assign(call: int) -> int:
    context, cell, value = Call(call).context, input_of(call, 0), input_of(call, 1)
    size = Value(value).size * Value(value).itemsize
    if not _is_variable(cell, Value(value).dtype):
        return DECLINED
    if not claim_work(context, size // BYTES_A_NANOSECOND) or not try_lock(cell):
        return SUSPENDED
    has_succeeded = _replace_value(context, cell, value, size)
    unlock(cell)
    return _end_update(call, has_succeeded)


class _Update(Struct):
    loop: int
    size: int
    task_size: int
    addresses: Words = inline_words(_MOST_INPUTS)


@routine
def _update_share(address: int, task: int, worker: int) -> None:
    job = _Update(address)
    first = task * job.task_size
    call_address(job.loop, address_of(job.addresses), first, min(job.task_size, job.size - first))


@inlined
def _can_update(call: int, variables: int, gradient: int) -> bool:
    """Return whether the inputs are different variables, and scalars but for the gradient."""
    is_valid = True
    for place in range(Call(call).input_count):
        if place < variables:
            is_valid &= _is_variable(input_of(call, place), Value(input_of(call, gradient)).dtype)
            for earlier in range(place):
                is_valid &= input_of(call, earlier) != input_of(call, place)
        elif place != gradient:
            is_valid &= Value(input_of(call, place)).rank == 0
    return is_valid


@inlined
def _run_update(call: int, variables: int, gradient: int, work: int) -> bool:
    context, job = Call(call).context, _Update(on_stack(_Update))
    for place in range(Call(call).input_count):
        operand = input_of(call, place)
        if place < variables:
            if not _value_in(operand) or not same_shape(_value_in(operand), gradient):
                return False
            if not _make_writable(context, operand):
                return False
            operand = _value_in(operand)
        job.addresses[place] = Value(operand).data
    job.loop, job.size = UpdateParams(Call(call).params).loop, Value(gradient).size
    tasks = task_count(context, work, job.size)
    if tasks > 1:
        job.task_size = (job.size // tasks + _TASK_ALIGNMENT) & -_TASK_ALIGNMENT
        parallel_for(context, address_of(_update_share), address_of(job), -(-job.size // job.task_size), work)
    else:
        call_address(job.loop, address_of(job.addresses), 0, job.size)
    for place in range(variables):
        mark_overwritten(_value_in(input_of(call, place)))
    return True


@routine
def update(call: int) -> int:
    params = UpdateParams(Call(call).params)
    variables, gradient = params.variables, input_of(call, params.gradient)
    if not _can_update(call, variables, params.gradient):
        return DECLINED
    work = Value(gradient).size * Value(gradient).itemsize * variables // BYTES_A_NANOSECOND
    if not claim_work(Call(call).context, work):
        return SUSPENDED
    locks = 0
    while locks < variables and try_lock(input_of(call, locks)):
        locks += 1
    status = _end_update(call, _run_update(call, variables, gradient, work)) if locks == variables else SUSPENDED
    for place in range(locks):
        unlock(input_of(call, place))
    return status


@inlined
def _rows_match(value: int, indices: int, updates: int) -> bool:
    rank, index_rank = Value(value).rank, Value(indices).rank
    if not rank or Value(updates).rank != index_rank + rank - 1:
        return False
    is_valid = same_dims(updates, 0, indices, 0, index_rank) and same_dims(updates, index_rank, value, 1, rank - 1)
    for place in range(Value(indices).size):
        is_valid &= is_below(integer_at(indices, place), Value(value).dims[0])
    return is_valid


def scatter(element: Any, operation: str) -> Callable[[int], int]:
    combine_row = row_combiner(element, operation)

    @inlined
    def scatter_rows(context: int, cell: int, indices: int, updates: int) -> bool:
        if not _value_in(cell) or not _rows_match(_value_in(cell), indices, updates):
            return False
        if not _make_writable(context, cell):
            return False
        value = _value_in(cell)
        length = span(value, 1, Value(value).rank) * Value(value).itemsize
        for place in range(Value(indices).size):
            row = integer_at(indices, place)
            if is_below(row, Value(value).dims[0]):  # again, since the indices may be this very variable
                combine_row(Value(value).data + row * length, Value(updates).data + place * length, length)
        mark_overwritten(value)
        return True

    @routine
    def kernel(call: int) -> int:
        context, cell, updates = Call(call).context, input_of(call, 0), input_of(call, 2)
        if not _is_variable(cell, Value(updates).dtype):
            return DECLINED
        if not claim_work(context, Value(updates).size) or not try_lock(cell):
            return SUSPENDED
        has_succeeded = scatter_rows(context, cell, input_of(call, 1), updates)
        unlock(cell)
        return _end_update(call, has_succeeded)

    return kernel
