"""What every elementwise op and region does with arrays whose shapes are known only at run time.

It lines the operands up, and hands runs of elements to the span of the emitted kernel (see `codegen.maths.spans`).
"""

from __future__ import annotations

import numpy as np

from jitflow.codegen.span_params import SpanParams
from jitflow.ir.costs import COSTS_PER_NANOSECOND
from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.maths.reducing import fixed_task_count
from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, copy_bytes, on_stack, stack_words, typed, words
from jitflow.native.values import (
    Value,
    count_elements,
    is_reusable,
    new_like,
    new_tensor,
    release_any,
    retain,
    same_shape,
)
from jitflow.ops.maths.layout import Layout

MOST_OPERANDS = 32
_OPERAND_WORDS = 2 * MOST_OPERANDS
_SHORT_ROW = 48
_EXPANSION_WORDS = 2048
_BROADCAST, _BOUNDS = int(Layout.BROADCAST), int(Layout.BOUNDS)
_CHANNELS_FIRST, _ROWS = int(Layout.CHANNELS_FIRST), int(Layout.ROWS)


class _Walk(Struct):
    """Axes are numbered from the innermost. An operand's stride along one, in bytes, is at `axis * MOST_OPERANDS`."""

    call: int
    span: int
    result: int
    share: int  # elements for each task
    faulted: int
    rank: int
    dims: Words = inline_words(MOST_RANK)
    strides: Words = inline_words(MOST_RANK * MOST_OPERANDS)


@routine
def run_on_arrays(call: int, span: int) -> int:
    """Run an elementwise kernel on its operands.

    Small operands, each of which has one element or all of them, take a single span.
    """
    frame, params = Call(call), SpanParams(Call(call).params)
    model = Value(input_of(call, 0))
    for index in range(1, frame.input_count):
        x = Value(input_of(call, index))
        if x.rank > model.rank or (x.rank == model.rank and x.size > model.size):
            model = x
    size, operands = model.size, words(stack_words(_OPERAND_WORDS))
    if params.layout != _BROADCAST and not _fits_layout(call):
        return DECLINED
    is_simple = 0 < size < params.quick_size
    for index in range(frame.input_count):
        x = Value(input_of(call, index))
        operands[2 * index], operands[2 * index + 1] = x.data, x.size != 1
        is_simple = is_simple and (x.size == 1 or (x.size == size and _ends_alike(address_of(x), address_of(model))))
    if not is_simple:
        return _run_general(call, span)
    claim_work(frame.context, size * params.cost // COSTS_PER_NANOSECOND)
    result = _overwritable(call, model.rank, size)
    if not result:
        result = new_like(frame.context, address_of(model), params.dtype, params.itemsize)
    if result and call_address(span, address_of(operands), Value(result).data, size):
        release_any(frame.context, result)
        return DECLINED
    return finish(call, result)


@inlined
def _ends_alike(handle: int, longer: int) -> bool:
    x, y = Value(handle), Value(longer)
    axis = x.rank - 1
    while axis >= 0 and x.dims[axis] == y.dims[axis + y.rank - x.rank]:
        axis -= 1
    return axis < 0


@inlined
def _overwritable(call: int, rank: int, size: int) -> int:
    """Return a new reference to an input that can hold the result, or 0. After a fault NumPy needs them intact."""
    params = SpanParams(Call(call).params)
    if not params.may_fault:
        for index in range(Call(call).input_count):
            handle = input_of(call, index)
            x = Value(handle)
            if is_reusable(handle) and x.dtype == params.dtype and x.size == size and x.rank == rank:
                return retain(handle)
    return 0


@routine
def _run_general(call: int, span: int) -> int:
    context, params = Call(call).context, SpanParams(Call(call).params)
    dims, varying = stack_words(MOST_RANK), stack_words(MOST_RANK)
    rank = _broadcast_shape(call, dims, varying)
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
        walk.call, walk.span, walk.result, walk.faulted = call, span, result, 0
        _find_strides(address_of(walk), varying)
        tasks = fixed_task_count(work)
        grain = walk.dims[0] if walk.dims[0] * tasks * 4 <= size else 64
        walk.share = -(-size // (tasks * grain)) * grain
        parallel_for(context, address_of(_run_share), address_of(walk), -(-size // walk.share), work)
        if walk.faulted:
            release_any(context, result)
            return DECLINED
    return finish(call, result)


@routine
def _fits_layout(call: int) -> bool:
    layout, count, first = SpanParams(Call(call).params).layout, Call(call).input_count, input_of(call, 0)
    if layout <= _BOUNDS:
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


@inlined
def _broadcast_shape(call: int, dims: int, varying: int) -> int:
    """Fill in the broadcast shape and return its rank, or -1 if the shapes clash or have too many axes.

    For each axis, `varying` gets a bit for each operand that does not repeat along it.
    """
    layout, sizes, bits = SpanParams(Call(call).params).layout, words(dims), words(varying)
    rank = 0
    for index in range(Call(call).input_count):
        rank = max(rank, Value(input_of(call, index)).rank)
    if rank > MOST_RANK:
        return -1
    for axis in range(MOST_RANK):
        sizes[axis], bits[axis] = 1, 0
    for index in range(Call(call).input_count):
        x = Value(input_of(call, index))
        first = 0 if layout == _ROWS else 1 if layout == _CHANNELS_FIRST and index == 1 else rank - x.rank
        for axis in range(first, first + x.rank):
            size = x.dims[axis - first]
            if size != 1:
                if bits[axis] and sizes[axis] != size:
                    return -1
                sizes[axis], bits[axis] = size, bits[axis] | 1 << index
    return rank


@inlined
def _find_strides(address: int, varying: int) -> None:
    """Work out each operand's strides.

    Neighbouring axes along which the same operands repeat become one. At least two axes are left.
    """
    walk = _Walk(address)
    call, result = walk.call, Value(walk.result)
    walk.dims[0] = walk.dims[1] = 1
    rank, bits = 0, words(stack_words(MOST_RANK))
    bits[0] = bits[1] = 0
    for axis in range(result.rank - 1, -1, -1):
        if words(varying)[axis]:
            if rank == 0 or bits[rank - 1] != words(varying)[axis]:
                walk.dims[rank], bits[rank] = 1, words(varying)[axis]
                rank += 1
            walk.dims[rank - 1] *= result.dims[axis]
    walk.rank = max(rank, 2)
    for index in range(Call(call).input_count):
        stride = Value(input_of(call, index)).itemsize
        for axis in range(walk.rank):
            varies = bits[axis] >> index & 1
            walk.strides[axis * MOST_OPERANDS + index] = stride * varies
            stride *= walk.dims[axis] if varies else 1


@routine
def _run_share(address: int, task: int, worker: int) -> None:
    walk = _Walk(address)
    params, count, result = SpanParams(Call(walk.call).params), Call(walk.call).input_count, Value(walk.result)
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
            if call_address(walk.span, address_of(operands), result.data + start * params.itemsize, length):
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
    width, step, row_stride = walk.dims[0], walk.strides[index], walk.strides[MOST_OPERANDS + index]
    if row_stride == step * width:
        return
    source, itemsize = table[2 * index], Value(input_of(walk.call, index)).itemsize
    table[2 * index], table[2 * index + 1] = room, 1
    if held[2 * index] == source and held[2 * index + 1] >= rows:
        return
    held[2 * index], held[2 * index + 1] = source, rows
    for row in range(rows):
        for column in range(width):
            item = source + row * row_stride + column * step
            if itemsize == 4:
                typed(room, np.int32)[0] = typed(item, np.int32)[0]
            else:
                copy_bytes(room, item, itemsize)
            room += itemsize
