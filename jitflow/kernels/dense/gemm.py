"""The description of a GEMM, `c = epilogue(a @ b)`, that matrix products and convolutions all fill in.

Everything is counted in bytes, so one copy of the code serves both float types.
"""

from __future__ import annotations

from jitflow.codegen.dense.jobs import PANEL_BYTES, STRIP_ROWS, Strip
from jitflow.ir.gemm import MOST_OPERANDS
from jitflow.kernels.dense.epilogue import Epilogue
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import (
    address_of,
    call_address,
    size_of,
    stack_words,
    zero_bytes,
)
from jitflow.native.values import Value
from jitflow.ops.matrices.panels import Packing

WIDEST_TILE = 256  # blocks are multiples of this many bytes wide
UNSPLIT_DEPTH = 32  # no block is shallower, since the prefetcher can follow this many rows of a b that is not packed
PASS_BYTES = 1024  # of each row of sums that waits, in the L1 cache, for an epilogue
_PASS_STRIDE = PASS_BYTES + PANEL_BYTES
_PASS_WORDS = (STRIP_ROWS * _PASS_STRIDE + PANEL_BYTES) // WORD


class Narrow(Struct):
    """The code for weights in a narrow form. All are 0 if a node's weights cannot be in one."""

    multiply: int  # see kernels.dense.narrow
    form: int
    quantise: int  # a row of a, or 0
    tiles: int
    apply: int  # the epilogue's pass, which these always need


class Loops(Struct):
    """The first params of a kernel that multiplies."""

    multiply_in_blocks: int  # a unit of its own, so that it is compiled once
    tiles: int
    dots: int
    transposed_panel: int
    epilogue: Words = inline_words(Epilogue.BYTES // WORD)
    narrow: Words = inline_words(Narrow.BYTES // WORD)


class Gemm(Struct):
    """`new_gemm` gives the usual settings. No count may be 0."""

    context: int
    loops: int
    itemsize: int
    rows: int
    width: int
    a: int
    # The rows of a are the pixels of some images; a plain matrix is one long line.
    row_stride: int
    line_length: int
    line_stride: int
    image_lines: int
    image_stride: int
    a_stride: int
    depth: int  # of one segment; see Strip
    segments: int
    segment_offsets: int
    b: int
    b_stride: int
    b_column_stride: int  # this or b_stride is the itemsize
    b_value: int  # a value that is exactly b, and is packed or can keep it packed; or 0
    column: int  # the first of the result's that this product gives
    c: int
    c_stride: int
    items: int  # a batch of products, whose results follow one another
    item_offsets: int  # the address of two words for each item: where its a and its b begin
    zeros: Words = inline_words(2)  # the offsets when there is one segment or one item
    # The rest is worked out here.
    by_dots: int
    packed: int  # the address of all of b, packed; or 0
    scratch: int  # or the address of room for each worker to pack a block in; or 0
    panel_stride: int
    block_rows: int
    block_width: int
    block_depth: int
    row_blocks: int
    column_blocks: int
    # See `find_operands`. A whole operand may be c itself if the depth is at most UNSPLIT_DEPTH.
    operands: Words = inline_words(MOST_OPERANDS)


@inlined
def epilogue_of(loops: int) -> Epilogue:
    return Epilogue(address_of(Loops(loops).epilogue))


@inlined
def new_gemm(room: int, context: int, loops: int, itemsize: int) -> Gemm:
    zero_bytes(room, size_of(Gemm) - MOST_OPERANDS * WORD)
    gemm = Gemm(room)
    gemm.context, gemm.loops, gemm.itemsize = context, loops, itemsize
    gemm.a_stride = gemm.b_column_stride = itemsize
    gemm.image_lines = gemm.segments = gemm.items = 1
    gemm.segment_offsets = gemm.item_offsets = address_of(gemm.zeros)
    return gemm


@inlined
def set_matrices(
    gemm: Gemm, a: int, b: int, c: int, rows: int, depth: int, columns: int, transpose_a: int, transpose_b: int
) -> None:
    """Describe a GEMM of values that hold dense matrices."""
    itemsize = gemm.itemsize
    gemm.a, gemm.b, gemm.c = Value(a).data, Value(b).data, Value(c).data
    gemm.rows = gemm.line_length = rows
    gemm.width = gemm.c_stride = columns * itemsize
    gemm.depth = depth
    gemm.row_stride, gemm.a_stride = (itemsize, rows * itemsize) if transpose_a else (depth * itemsize, itemsize)
    gemm.b_stride, gemm.b_column_stride = (itemsize, depth * itemsize) if transpose_b else (gemm.width, itemsize)


@inlined
def nanoseconds_for(rows: int, depth: int, width: int) -> int:
    """Estimate the time of a GEMM. Reading b takes about as long as multiplying two rows by it."""
    return int(min((rows + 2.0) * depth * width / 200, 1e18))


@inlined
def multiply(gemm: Gemm) -> int:
    """Run a GEMM, and return a kernel's status."""
    loops = Loops(gemm.loops)
    return call_address(Narrow(address_of(loops.narrow)).multiply or loops.multiply_in_blocks, address_of(gemm))


@inlined
def matches(gemm: Gemm, packing: Packing) -> bool:
    """Return whether packed weights are the matrix that a product takes them for."""
    has_sizes = packing.depth == gemm.depth * gemm.segments and packing.columns * gemm.itemsize == gemm.width
    return has_sizes and packing.transposed == (gemm.b_column_stride != gemm.itemsize)


@inlined
def multiply_strip(loops: int, micro_kernel: int, strip: Strip) -> None:
    epilogue = epilogue_of(loops)
    if not (strip.is_last and epilogue.apply):
        call_address(micro_kernel, address_of(strip), 0, strip.width, strip.c, strip.c_stride)
    elif epilogue.tiles and strip.rows == STRIP_ROWS and micro_kernel == Loops(loops).tiles:
        call_address(epilogue.tiles, address_of(strip), 0, strip.width, strip.c, strip.c_stride)
    else:
        multiply_and_apply(micro_kernel, epilogue.apply, address_of(strip))


@routine
def multiply_and_apply(micro_kernel: int, apply: int, strip: int) -> None:
    width, sums = Strip(strip).width, (stack_words(_PASS_WORDS) + PANEL_BYTES - 1) & -PANEL_BYTES
    for first in range(0, width, PASS_BYTES):
        end = min(first + PASS_BYTES, width)
        call_address(micro_kernel, strip, first, end, sums - first, _PASS_STRIDE)
        call_address(apply, strip, first, end, sums - first, _PASS_STRIDE)
