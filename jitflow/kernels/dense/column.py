"""A convolution with one output channel, whose pixels are dot products. Tiles would use one lane of each vector."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import Strip
from jitflow.kernels.dense.epilogue import takes_column_as_row
from jitflow.kernels.dense.gemm import Gemm, Loops, epilogue_of, multiply_strip, nanoseconds_for
from jitflow.native.calls import DONE, SUSPENDED, is_stopping
from jitflow.native.language import inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, on_stack

_LEAST_SEGMENT_BYTES = 32
_PARTS = 16


@inlined
def suits(gemm: Gemm) -> bool:
    is_column = gemm.c_stride == gemm.itemsize and takes_column_as_row(epilogue_of(gemm.loops))
    return is_column and gemm.depth * gemm.itemsize >= _LEAST_SEGMENT_BYTES


@inlined
def multiply_by_column(gemm: Gemm) -> int:
    """Multiply a matrix by a column, and return a kernel's status."""
    work = nanoseconds_for(gemm.rows, gemm.depth * gemm.segments, 2 * gemm.itemsize)
    parallel_for(gemm.context, address_of(_multiply_part), address_of(gemm), _PARTS, work)
    return SUSPENDED if is_stopping(gemm.context) else DONE


@routine
def _multiply_part(address: int, part: int, worker: int) -> None:
    """Compute a part of a convolution with one filter.

    The filter takes the place of a's one row, and the patches along a line those of b's columns.
    """
    gemm, strip, loops = Gemm(address), Strip(on_stack(Strip)), Loops(Gemm(address).loops)
    strip.a_rows[0], strip.b_panel_stride, strip.operands = gemm.b, gemm.row_stride, address_of(gemm.operands)
    strip.rows, strip.row, strip.c_stride, strip.is_last, strip.ahead, strip.ahead_stride = 1, 0, 0, 1, 0, 0
    strip.depth, strip.segments, strip.segment_offsets = gemm.depth, gemm.segments, gemm.segment_offsets
    row, end = gemm.rows * part // _PARTS, gemm.rows * (part + 1) // _PARTS
    while row < end and not is_stopping(gemm.context):
        line, pixel = divmod(row, gemm.line_length)
        image, line = divmod(line, gemm.image_lines)
        count = min(gemm.line_length - pixel, end - row)
        strip.b = gemm.a + image * gemm.image_stride + line * gemm.line_stride + pixel * gemm.row_stride
        strip.c, strip.width, strip.column = gemm.c + row * gemm.itemsize, count * gemm.itemsize, row
        multiply_strip(gemm.loops, loops.dots, strip)
        row += count
