"""The kernel of every elementwise op and region whose shapes are known only at run time.

It lines the operands up, and hands runs of elements to an emitted span (see `codegen.maths.spans`).
"""

from __future__ import annotations

import numpy as np

from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, copy_bytes, on_stack, stack_words, typed, words
from jitflow.native.values import Value, count_elements, is_reusable, new_like, new_tensor, release, retain, same_shape
from jitflow.ops.maths.layout import Layout
from jitflow.ops.maths.program import COSTS_PER_NANOSECOND, LEAST_WORK_TO_SHARE

MOST_OPERANDS = 32
_MOST_AXES = 8
_OPERAND_WORDS = 2 * MOST_OPERANDS
_SHORT_ROW = 48
_EXPANSION_WORDS = 2048
_MOST_TASKS = 64
_QUICK_COST = LEAST_WORK_TO_SHARE * COSTS_PER_NANOSECOND
_BROADCAST, _SAME, _BOUNDS = int(Layout.BROADCAST), int(Layout.SAME), int(Layout.BOUNDS)
_CHANNELS_FIRST, _ROWS = int(Layout.CHANNELS_FIRST), int(Layout.ROWS)


class Params(Struct):
    span: int
    layout: int
    dtype: int  # of the result, as is the itemsize
    itemsize: int
    cost: int
    may_fault: int


class _Walk(Struct):
    """Axes are numbered from the innermost. An operand's stride along one, in bytes, is at `axis * MOST_OPERANDS`."""

    call: int
    result: int
    share: int  # elements for each task
    faulted: int
    rank: int
    dims: Words = inline_words(_MOST_AXES)
    strides: Words = inline_words(_MOST_AXES * MOST_OPERANDS)


@routine
def elementwise_kernel(call: int) -> int:
    """Small operands that are scalars or have one shape need no more than this."""
    frame, params = Call(call), Params(Call(call).params)
    operands = words(stack_words(_OPERAND_WORDS))
    model, scalars, result = input_of(call, 0), 0, 0
    for index in range(frame.input_count):
        handle = input_of(call, index)
        x = Value(handle)
        operands[2 * index], operands[2 * index + 1] = x.data, x.rank != 0
        if x.rank == 0:
            scalars += 1
        elif Value(model).rank == 0:
            model = handle
        elif handle != model and not same_shape(handle, model):
            return _run_general(call)
    size = Value(model).size
    is_uniform = scalars == 0 or scalars == frame.input_count
    is_valid = params.layout == _BROADCAST or (is_uniform and params.layout in (_SAME, _BOUNDS, _ROWS))
    if not is_valid or size == 0 or size * params.cost >= _QUICK_COST:
        return _run_general(call)
    claim_work(frame.context, size * params.cost // COSTS_PER_NANOSECOND)
    result = _overwritable(call, Value(model).rank, size)
    if not result:
        result = new_like(frame.context, model, params.dtype, params.itemsize)
    if result and call_address(params.span, address_of(operands), Value(result).data, size):
        release(frame.context, result)
        return DECLINED
    return finish(call, result)


@inlined
def _overwritable(call: int, rank: int, size: int) -> int:
    """A new reference to an input that can hold the result, or 0. After a fault NumPy needs the inputs intact."""
    params = Params(Call(call).params)
    if not params.may_fault:
        for index in range(Call(call).input_count):
            handle = input_of(call, index)
            x = Value(handle)
            if is_reusable(handle) and x.dtype == params.dtype and x.size == size and x.rank == rank:
                return retain(handle)
    return 0


@routine
def _run_general(call: int) -> int:
    context, params = Call(call).context, Params(Call(call).params)
    dims = stack_words(_MOST_AXES)
    rank = _broadcast_shape(call, dims) if _fits_layout(call) else -1
    size = count_elements(rank, dims) if rank >= 0 else -1
    if size < 0 or (size == 0 and params.may_fault):
        return DECLINED
    work = size * params.cost // COSTS_PER_NANOSECOND
    if not claim_work(context, work):
        return SUSPENDED
    result = _overwritable(call, rank, size) if size else 0
    if not result:
        result = new_tensor(context, params.dtype, params.itemsize, rank, dims)
    if result and size:
        walk = _Walk(on_stack(_Walk))
        walk.call, walk.result, walk.faulted = call, result, 0
        _find_strides(address_of(walk))
        tasks = max(1, min(2 * work // LEAST_WORK_TO_SHARE, _MOST_TASKS) & -2)
        grain = walk.dims[0] if walk.dims[0] * tasks * 4 <= size else 64
        walk.share = -(-size // (tasks * grain)) * grain
        parallel_for(context, address_of(_run_share), address_of(walk), -(-size // walk.share), work)
        if walk.faulted:
            release(context, result)
            return DECLINED
    return finish(call, result)


@inlined
def _fits_layout(call: int) -> bool:
    layout, count, first = Params(Call(call).params).layout, Call(call).input_count, input_of(call, 0)
    if layout == _BROADCAST:
        return True
    if layout in (_SAME, _BOUNDS):
        fitting = 1
        for index in range(1, count):
            other = input_of(call, index)
            fitting += same_shape(first, other) or (layout == _BOUNDS and Value(other).rank == 0)
        return fitting == count
    x, y = Value(first), Value(input_of(call, 1))
    if layout == _ROWS:
        picks_rows = x.rank == 0 or (x.rank == 1 and y.rank > 0 and x.dims[0] == y.dims[0])
        return same_shape(input_of(call, 1), input_of(call, 2)) and (picks_rows or same_shape(first, input_of(call, 1)))
    return x.rank >= 2 and y.rank == 1 and y.dims[0] == x.dims[1 if layout == _CHANNELS_FIRST else x.rank - 1]


@routine
def _size_along(call: int, index: int, axis: int, rank: int) -> int:
    """An operand's size along one of the result's axes."""
    layout, x = Params(Call(call).params).layout, Value(input_of(call, index))
    if layout == _CHANNELS_FIRST and index == 1:
        axis -= 1
    elif layout != _ROWS:
        axis -= rank - x.rank
    return x.dims[axis] if 0 <= axis < x.rank else 1


@inlined
def _broadcast_shape(call: int, dims: int) -> int:
    """Fills in `dims` and returns the rank; -1 if the shapes clash or have too many axes."""
    rank = 0
    for index in range(Call(call).input_count):
        rank = max(rank, Value(input_of(call, index)).rank)
    if rank > _MOST_AXES:
        return -1
    for axis in range(rank):
        size = 1
        for index in range(Call(call).input_count):
            own = _size_along(call, index, axis, rank)
            if own != 1 and size != 1 and own != size:
                return -1
            size = size if own == 1 else own
        words(dims)[axis] = size
    return rank


@inlined
def _find_strides(address: int) -> None:
    """Neighbouring axes along which the same operands repeat become one. At least two axes are left."""
    walk = _Walk(address)
    call, result = walk.call, Value(walk.result)
    count, extents = Call(call).input_count, words(stack_words(MOST_OPERANDS))
    for index in range(count):
        extents[index] = Value(input_of(call, index)).itemsize
        walk.strides[index] = walk.strides[MOST_OPERANDS + index] = 0
    walk.dims[0] = walk.dims[1] = 1
    rank, last_varying = 0, 0
    for axis in range(result.rank - 1, -1, -1):
        varying = 0
        for index in range(count):
            varying |= int(_size_along(call, index, axis, result.rank) != 1) << index
        if varying and varying != last_varying:
            for index in range(count):
                walk.strides[rank * MOST_OPERANDS + index] = extents[index] * (varying >> index & 1)
            walk.dims[rank] = 1
            rank, last_varying = rank + 1, varying
        if varying:
            walk.dims[rank - 1] *= result.dims[axis]
            for index in range(count):
                extents[index] *= result.dims[axis] if varying >> index & 1 else 1
    walk.rank = max(rank, 2)


@routine
def _run_share(address: int, task: int, worker: int) -> None:
    walk = _Walk(address)
    params, count, result = Params(Call(walk.call).params), Call(walk.call).input_count, Value(walk.result)
    operands, room = words(stack_words(_OPERAND_WORDS)), stack_words(_EXPANSION_WORDS)
    expanded = words(stack_words(_OPERAND_WORDS))  # for each operand: the address and the rows now in its room
    for index in range(count):
        expanded[2 * index] = 0
    width, room_size = walk.dims[0], _EXPANSION_WORDS // count
    start, stop = task * walk.share, min((task + 1) * walk.share, result.size)
    while start < stop:
        _locate(address, start, address_of(operands))
        length, rows, calls = min(width - start % width, stop - start), 1, 1
        if length == width:
            rows = calls = min((stop - start) // width, walk.dims[1] - start // width % walk.dims[1])
        if width < _SHORT_ROW and rows > 1:
            rows = min(rows, room_size // width)
            length, calls = rows * width, 1
            for index in range(count):
                _join_rows(
                    address, index, rows, address_of(operands), address_of(expanded), room + index * room_size * WORD
                )
        for _ in range(calls):
            if call_address(params.span, address_of(operands), result.data + start * params.itemsize, length):
                walk.faulted = 1
            start += length
            for index in range(count):
                operands[2 * index] += walk.strides[MOST_OPERANDS + index]


@inlined
def _locate(address: int, position: int, operands: int) -> None:
    """Point each operand at its element for this position in the result."""
    walk, table = _Walk(address), words(operands)
    count = Call(walk.call).input_count
    for index in range(count):
        table[2 * index], table[2 * index + 1] = Value(input_of(walk.call, index)).data, walk.strides[index] != 0
    for axis in range(walk.rank):
        position, coordinate = divmod(position, walk.dims[axis])
        for index in range(count):
            table[2 * index] += coordinate * walk.strides[axis * MOST_OPERANDS + index]


@inlined
def _join_rows(address: int, index: int, rows: int, operands: int, expanded: int, room: int) -> None:
    """Make an operand's next rows one run of elements, so that short rows still fill vectors. A bias is copied once."""
    walk, table, held = _Walk(address), words(operands), words(expanded)
    width, step, row_step = walk.dims[0], walk.strides[index], walk.strides[MOST_OPERANDS + index]
    if row_step == step * width:
        return
    source, itemsize = table[2 * index], Value(input_of(walk.call, index)).itemsize
    table[2 * index], table[2 * index + 1] = room, 1
    if held[2 * index] == source and held[2 * index + 1] >= rows:
        return
    held[2 * index], held[2 * index + 1] = source, rows
    for row in range(rows):
        for column in range(width):
            item = source + row * row_step + column * step
            if itemsize == 4:
                typed(room, np.int32)[0] = typed(item, np.int32)[0]
            else:
                copy_bytes(room, item, itemsize)
            room += itemsize
