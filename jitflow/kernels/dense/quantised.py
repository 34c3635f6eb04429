"""The exact product of 8-bit matrices with zero points, on the int8 GEMM.

That multiplies unsigned by signed bytes, so other types have their top bit flipped. An epilogue then gives
`sum - a_zero * sum(b) - b_zero * sum(a - a_zero)`.
"""

from __future__ import annotations

import numpy as np

from jitflow.codegen.dense.jobs import PANEL_BYTES
from jitflow.kernels.arguments import MOST_RANK
from jitflow.kernels.dense.gemm import Gemm, Loops, Narrow, nanoseconds_for, new_gemm
from jitflow.kernels.dense.narrow import multiply_packed
from jitflow.kernels.outputs import finish_or_release
from jitflow.kernels.work import ceil_div
from jitflow.native.calls import DECLINED, SUSPENDED, Call, claim_work, input_of
from jitflow.native.derived import find_derived, keep_derived, stamp_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, copy_bytes, on_stack, size_of, stack_words, typed, words, zero_bytes
from jitflow.native.values import Value, is_reusable, new_buffer, new_tensor, release_any
from jitflow.ops.matrices.panels import (
    BLOCK_DEPTH,
    PANEL_COLUMNS,
    PANEL_GROUP,
    ROW_BLOCK_BYTES,
    WEIGHT_BLOCK_BYTES,
    Packing,
)

_PACKED_TAG = 17
_TERMS = 4  # the epilogue's operands: a_zero, sum(b), b_zero and sum(a - a_zero)


class Params(Struct):
    narrow: Words = inline_words(Narrow.BYTES // WORD)
    a_flip: int  # 128 or 0
    b_flip: int


@routine
def _copy_row(target: int, source: int, depth: int) -> None:
    for first in range(0, depth, BLOCK_DEPTH):
        copy_bytes(target + first // BLOCK_DEPTH * ROW_BLOCK_BYTES, source + first, min(depth - first, BLOCK_DEPTH))


@routine
def _flip_row(target: int, source: int, depth: int) -> None:
    _copy_row(target, source, depth)
    for index in range(ceil_div(depth, BLOCK_DEPTH) * ROW_BLOCK_BYTES):
        typed(target, np.uint8)[index] ^= 128


@routine
def _packed(context: int, b: int, flip: int) -> int:
    """Return a reference to a buffer with a `Packing`, the sums of the columns, and the panels, or 0."""
    stamp, depth, columns = stamp_of(b, _PACKED_TAG), Value(b).dims[0], Value(b).dims[1]
    made = find_derived(b, stamp)
    if made:
        return made
    panels = ceil_div(columns, PANEL_GROUP * PANEL_COLUMNS) * PANEL_GROUP
    stride = ceil_div(depth, BLOCK_DEPTH) * WEIGHT_BLOCK_BYTES
    made = new_buffer(context, PANEL_BYTES + panels * (PANEL_BYTES + stride))
    if not made:
        return 0
    zero_bytes(Value(made).data, Value(made).size)
    packing, sums = Packing(Value(made).data), typed(Value(made).data + PANEL_BYTES, np.int32)
    packing.depth, packing.columns, packing.panel_stride = depth, columns, stride
    packing.panels = Value(made).data + (1 + panels) * PANEL_BYTES
    for row in range(depth):
        block, k = divmod(row, BLOCK_DEPTH)
        source = typed(Value(b).data + row * columns, np.uint8)
        target = typed(packing.panels + block * WEIGHT_BLOCK_BYTES + (2 + k // 4) * PANEL_BYTES + k % 4, np.int8)
        for column in range(columns):
            level = (int(source[column]) ^ flip ^ 128) - 128
            target[column // PANEL_COLUMNS * stride + column % PANEL_COLUMNS * 4] = level
            sums[column] += level
    if not is_reusable(b):
        keep_derived(context, b, stamp, made)
    return made


@inlined
def _zero_at(zero: Value, index: int) -> int:
    return int(typed(zero.data, np.int32)[min(index, zero.size - 1)])


@routine
def _fill_terms(call: int, terms: int, packed: int, rows: int) -> None:
    params, packing, a = Params(Call(call).params), Packing(Value(packed).data), Value(input_of(call, 0))
    a_zeros, a_sums = typed(Value(words(terms)[0]).data, np.int32), typed(Value(words(terms)[3]).data, np.int32)
    for row in range(rows):
        levels, total = typed(a.data + row * packing.depth, np.uint8), 0
        for k in range(packing.depth):
            total += int(levels[k]) ^ params.a_flip
        a_zeros[row] = _zero_at(Value(input_of(call, 2)), row) + params.a_flip
        a_sums[row] = total - packing.depth * a_zeros[row]
    copy_bytes(Value(words(terms)[1]).data, Value(packed).data + PANEL_BYTES, 4 * packing.columns)
    for column in range(packing.columns):
        typed(Value(words(terms)[2]).data, np.int32)[column] = (
            _zero_at(Value(input_of(call, 3)), column) - params.b_flip
        )


@inlined
def _is_zero_point(zero: Value, count: int) -> bool:
    return zero.size == 1 or zero.size == count


@routine
def quantised_matmul(call: int) -> int:
    context, params, dims = Call(call).context, Params(Call(call).params), stack_words(MOST_RANK)
    a, b, terms = Value(input_of(call, 0)), Value(input_of(call, 1)), stack_words(_TERMS)
    if not (0 < a.rank <= MOST_RANK and b.rank == 2 and a.size and b.size and a.dims[a.rank - 1] == b.dims[0]):
        return DECLINED
    depth, columns, rows = b.dims[0], b.dims[1], a.size // b.dims[0]
    if not (_is_zero_point(Value(input_of(call, 2)), rows) and _is_zero_point(Value(input_of(call, 3)), columns)):
        return DECLINED
    if not claim_work(context, nanoseconds_for(rows, depth, 4 * columns)):
        return SUSPENDED
    copy_bytes(dims, address_of(a.dims), a.rank * WORD)
    words(dims)[a.rank - 1] = columns
    result = new_tensor(context, Value(input_of(call, 2)).dtype, 4, a.rank, dims)
    packed, status = _packed(context, address_of(b), params.b_flip), DECLINED
    has_memory = result != 0 and packed != 0
    for index in range(_TERMS):
        words(terms)[index] = new_buffer(context, 4 * max(rows, columns))
        has_memory &= words(terms)[index] != 0
    if has_memory:
        _fill_terms(call, terms, packed, rows)
        loops = Loops(on_stack(Loops))
        copy_bytes(address_of(loops.narrow), address_of(params.narrow), size_of(Narrow))
        Narrow(address_of(loops.narrow)).quantise = address_of(_flip_row) if params.a_flip else address_of(_copy_row)
        gemm = new_gemm(on_stack(Gemm), context, address_of(loops), 4)
        gemm.a, gemm.rows, gemm.row_stride = a.data, rows, depth
        for index in range(_TERMS):
            gemm.operands[index] = Value(words(terms)[index]).data
        gemm.c, gemm.width, gemm.c_stride = Value(result).data, 4 * columns, 4 * columns
        status = multiply_packed(address_of(gemm), Value(packed).data)
    release_any(context, packed)
    for index in range(_TERMS):
        release_any(context, words(terms)[index])
    return finish_or_release(call, result, status)
