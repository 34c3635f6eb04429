"""MatMul and BatchMatMul."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.dense.epilogue import FIRST_OPERAND, find_operands, operands_fit, takes_column_as_row
from jitflow.kernels.dense.gemm import (
    UNSPLIT_DEPTH,
    Gemm,
    Loops,
    epilogue_of,
    multiply,
    nanoseconds_for,
    new_gemm,
    set_matrices,
)
from jitflow.kernels.outputs import finish_or_release
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, is_reusable, new_buffer, new_tensor, release_any, retain
from jitflow.ops.matrices.panels import is_packed

_LONGEST_INTEGER_PRODUCT = 50_000_000  # multiplications, since that kernel cannot be stopped


class Params(Struct):
    loops: Words = inline_words(Loops.BYTES // WORD)
    transpose_a: int
    transpose_b: int
    keeps_a: int  # whether the operand may keep its packing
    keeps_b: int
    most_axes: int
    broadcasts: int


@inlined
def _size(handle: int, from_end: int) -> int:
    """Return the size of an axis, counted from 1 at the end. Missing axes have size 1."""
    value = Value(handle)
    return value.dims[value.rank - from_end] if from_end <= value.rank else 1


@inlined
def _result_rank(call: int, dims: int) -> int:
    """Fill in the result's sizes and return its rank, or 0 if the operands do not fit each other."""
    params, a, b = Params(Call(call).params), input_of(call, 0), input_of(call, 1)
    rank = max(Value(a).rank, Value(b).rank)
    if min(Value(a).rank, Value(b).rank) < (2 if params.broadcasts else max(rank, 2)) or rank > params.most_axes:
        return 0
    if _size(a, 1 + params.transpose_a) != _size(b, 2 - params.transpose_b):
        return 0
    words(dims)[rank - 2], words(dims)[rank - 1] = _size(a, 2 - params.transpose_a), _size(b, 1 + params.transpose_b)
    for from_end in range(3, rank + 1):
        of_a, of_b = _size(a, from_end), _size(b, from_end)
        if of_a != of_b and not (params.broadcasts and (of_a == 1 or of_b == 1)):
            return 0
        words(dims)[rank - from_end] = of_b if of_a == 1 else of_a
    return rank


@routine
def _item_offset(operand: int, result: int, item: int) -> int:
    """Return the byte offset of the operand's matrix for one item of the result."""
    offset, stride = 0, _size(operand, 1) * _size(operand, 2) * Value(operand).itemsize
    for from_end in range(3, Value(operand).rank + 1):
        item, index = divmod(item, _size(result, from_end))
        size = _size(operand, from_end)
        offset, stride = offset + min(index, size - 1) * stride, stride * size
    return offset


@routine
def matmul(call: int) -> int:
    context, a, dims = Call(call).context, Value(input_of(call, 0)), stack_words(MOST_RANK)
    rank, epilogue = _result_rank(call, dims), epilogue_of(Call(call).params)
    if not rank:
        return DECLINED
    depth, status = _size(address_of(a), 1 + Params(Call(call).params).transpose_a), DONE
    spare = _overwritable_operand(call, dims) if rank == 2 and depth <= UNSPLIT_DEPTH else 0
    result = retain(spare) if spare else new_tensor(context, a.dtype, a.itemsize, rank, dims)
    if not result:
        return DECLINED
    if epilogue.apply and not (depth and operands_fit(call, epilogue, result)):
        status = DECLINED
    elif depth and Value(result).size:
        status = _fill(call, result, depth)
    else:
        zero_bytes(Value(result).data, Value(result).size * a.itemsize)
    return finish_or_release(call, result, status)


@inlined
def _overwritable_operand(call: int, dims: int) -> int:
    """Return an operand of the epilogue whose memory can take the result, a matrix of these sizes, or 0."""
    for index in range(FIRST_OPERAND, Call(call).input_count):
        operand = Value(input_of(call, index))
        has_shape = operand.rank == 2 and operand.dims[0] == words(dims)[0] and operand.dims[1] == words(dims)[1]
        if has_shape and operand.dtype == Value(input_of(call, 0)).dtype and is_reusable(address_of(operand)):
            return address_of(operand)
    return 0


@inlined
def _fill(call: int, result: int, depth: int) -> int:
    context, params = Call(call).context, Params(Call(call).params)
    a, b, c = input_of(call, 0), input_of(call, 1), Value(result)
    transpose_a, transpose_b, keeps, itemsize = params.transpose_a, params.transpose_b, params.keeps_b, c.itemsize
    rows, columns, items = _size(result, 2), _size(result, 1), 1
    for axis in range(c.rank - 2):
        items *= c.dims[axis]
    if not claim_work(context, nanoseconds_for(items * rows, depth, columns * itemsize)):
        return SUSPENDED
    if Value(b).size == depth * columns and not transpose_a:  # one b for all the items
        rows, items = rows * items, 1

    gemm = new_gemm(on_stack(Gemm), context, Call(call).params, itemsize)
    find_operands(call, address_of(gemm.operands))
    # A column lies in memory as a row does, and a row fills the vectors.
    if columns == 1 and rows > 1 and takes_column_as_row(epilogue_of(Call(call).params)):
        a, b, transpose_a, transpose_b, rows, columns, keeps = b, a, 0, 1 - transpose_a, 1, rows, params.keeps_a
    set_matrices(gemm, a, b, result, rows, depth, columns, transpose_a, transpose_b)
    gemm.items = items
    if items == 1:
        gemm.b_value = b if keeps or is_packed(b) else 0
        return multiply(gemm)
    table = new_buffer(context, 2 * WORD * items)
    if not table:
        return DECLINED
    gemm.item_offsets = Value(table).data
    for item in range(items):
        offsets = words(gemm.item_offsets + 2 * WORD * item)
        offsets[0], offsets[1] = _item_offset(a, result, item), _item_offset(b, result, item)
    status = multiply(gemm)
    release_any(context, table)
    return status


def integer_matmul(dtype: str) -> Callable[[int], int]:
    element = np.dtype(dtype).type

    @routine
    def kernel(call: int) -> int:
        context, params, dims = Call(call).context, Params(Call(call).params), stack_words(MOST_RANK)
        a, b, rank = input_of(call, 0), input_of(call, 1), _result_rank(call, dims)
        result = new_tensor(context, Value(a).dtype, Value(a).itemsize, rank, dims) if rank else 0
        if not result:
            return DECLINED
        size = Value(result).size
        rows = _size(result, 2)
        columns = _size(result, 1)
        depth = _size(a, 1 + params.transpose_a)
        if float(size) * depth > _LONGEST_INTEGER_PRODUCT:
            return finish_or_release(call, result, DECLINED)
        if not claim_work(context, size * depth):
            return finish_or_release(call, result, SUSPENDED)
        row_stride, a_stride = (1, rows) if params.transpose_a else (depth, 1)
        b_stride, column_stride = (1, depth) if params.transpose_b else (columns, 1)
        zero_bytes(Value(result).data, size * Value(a).itemsize)
        for line in range(size // max(columns, 1)):
            item, row = divmod(line, rows)
            left = typed(Value(a).data + _item_offset(a, result, item), element)
            right = typed(Value(b).data + _item_offset(b, result, item), element)
            sums = typed(Value(result).data + line * columns * Value(a).itemsize, element)
            for k in range(depth):
                factor = left[row * row_stride + k * a_stride]
                for column in range(columns):
                    sums[column] += factor * right[k * b_stride + column * column_stride]
        return finish(call, result)

    return kernel
