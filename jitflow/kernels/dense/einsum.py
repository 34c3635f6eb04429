"""An Einsum of two operands as a batch of matrix products, with the axes reordered only where they must be."""

from __future__ import annotations

from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.arrays.boxes import Box, begin_reading, read_along, set_dense_target
from jitflow.kernels.dense.gemm import Gemm, Loops, multiply, nanoseconds_for, new_gemm, set_matrices
from jitflow.kernels.outputs import finish_or_release
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, call_address, on_stack, stack_words, words, zero_bytes
from jitflow.native.values import Value, count_elements, new_buffer, new_tensor, release_any, retain

_MOST_LABELS = 2 * MOST_RANK


class Operand(Struct):
    input: int
    is_transposed: int
    rank: int
    labels: Words = inline_words(MOST_RANK)
    order: Words = inline_words(MOST_RANK)  # of its axes, to make it a batch of matrices


class Params(Struct):
    """Labels are numbered: first those of the batch, then of the rows, the columns and the depth."""

    loops: Words = inline_words(Loops.BYTES // WORD)
    copier: int
    a: Words = inline_words(Operand.BYTES // WORD)
    b: Words = inline_words(Operand.BYTES // WORD)
    batch_end: int
    rows_end: int
    columns_end: int
    depth_end: int
    result_labels: Words = inline_words(MOST_RANK)


@inlined
def _read_sizes(call: int, operand: Operand, sizes: int) -> bool:
    value = Value(input_of(call, operand.input))
    if value.rank != operand.rank or not value.size:
        return False
    for axis in range(value.rank):
        if words(sizes)[operand.labels[axis]] not in (0, value.dims[axis]):
            return False
        words(sizes)[operand.labels[axis]] = value.dims[axis]
    return True


@routine
def _reordered(call: int, handle: int, order: int) -> int:
    """Return a reference to a tensor with its axes in this order, or 0."""
    context, value, dims = Call(call).context, Value(handle), stack_words(MOST_RANK)
    box, moved = begin_reading(on_stack(Box), handle), False
    for place in range(value.rank):
        axis = words(order)[place]
        moved |= axis != place
        words(dims)[place] = value.dims[axis]
        inner = count_elements(value.rank - axis - 1, address_of(value.dims) + (axis + 1) * WORD)
        read_along(box, value.dims[axis], inner * value.itemsize)
    if not moved:
        return retain(handle)
    result = new_tensor(context, value.dtype, value.itemsize, value.rank, dims)
    if result:
        set_dense_target(box, Value(result).data)
        call_address(Params(Call(call).params).copier, context, box)
    return result


@routine
def einsum(call: int) -> int:
    context, params, sizes = Call(call).context, Params(Call(call).params), stack_words(_MOST_LABELS)
    left, right, first = Operand(address_of(params.a)), Operand(address_of(params.b)), Value(input_of(call, 0))
    zero_bytes(sizes, _MOST_LABELS * WORD)
    if not (_read_sizes(call, left, sizes) and _read_sizes(call, right, sizes)):
        return DECLINED
    items = count_elements(params.batch_end, sizes)
    rows = count_elements(params.rows_end - params.batch_end, sizes + params.batch_end * WORD)
    columns = count_elements(params.columns_end - params.rows_end, sizes + params.rows_end * WORD)
    depth = count_elements(params.depth_end - params.columns_end, sizes + params.columns_end * WORD)
    if not claim_work(context, nanoseconds_for(items * rows, depth, columns * first.itemsize)):
        return SUSPENDED

    a = _reordered(call, input_of(call, left.input), address_of(left.order))
    b = _reordered(call, input_of(call, right.input), address_of(right.order))
    c = new_tensor(context, first.dtype, first.itemsize, params.columns_end, sizes)
    table = new_buffer(context, 2 * WORD * items)
    status, result = DECLINED, 0
    if a and b and c and table:
        gemm = new_gemm(on_stack(Gemm), context, Call(call).params, first.itemsize)
        set_matrices(gemm, a, b, c, rows, depth, columns, left.is_transposed, right.is_transposed)
        gemm.items, gemm.item_offsets = items, Value(table).data
        gemm.b_value = b if items == 1 and b == input_of(call, right.input) else 0
        for item in range(items):
            offsets = words(gemm.item_offsets + 2 * WORD * item)
            offsets[0], offsets[1] = item * rows * depth * first.itemsize, item * depth * gemm.width
        status = multiply(gemm)
    if status == DONE:
        result = _reordered(call, c, address_of(params.result_labels))
    for handle in (a, b, c, table):
        release_any(context, handle)
    return finish_or_release(call, result, status)
