"""A convolution with one output channel, whose pixels are dot products. Tiles would use one lane of each vector."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import Strip
from jitflow.kernels.dense.epilogue import takes_column_as_row
from jitflow.kernels.dense.product import Loops, Product, epilogue_of, multiply_strip, nanoseconds_for
from jitflow.native.calls import DONE, SUSPENDED, is_stopping
from jitflow.native.language import inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, on_stack

_LEAST_SEGMENT_BYTES = 32
_PARTS = 16


@inlined
def suits(product: Product) -> bool:
    is_column = product.c_step == product.itemsize and takes_column_as_row(epilogue_of(product.loops))
    return is_column and product.depth * product.itemsize >= _LEAST_SEGMENT_BYTES


@inlined
def multiply_by_column(product: Product) -> int:
    """Multiply a matrix by a column, and return a kernel's status."""
    work = nanoseconds_for(product.rows, product.depth * product.segments, 2 * product.itemsize)
    parallel_for(product.context, address_of(_multiply_part), address_of(product), _PARTS, work)
    return SUSPENDED if is_stopping(product.context) else DONE


@routine
def _multiply_part(address: int, part: int, worker: int) -> None:
    """Compute a part of a convolution with one filter.

    The filter takes the place of a's one row, and the patches along a line those of b's columns.
    """
    product, strip, loops = Product(address), Strip(on_stack(Strip)), Loops(Product(address).loops)
    strip.a_rows[0], strip.b_panel_step, strip.operands = product.b, product.row_step, product.operands
    strip.rows, strip.row, strip.c_step, strip.is_last, strip.ahead, strip.ahead_step = 1, 0, 0, 1, 0, 0
    strip.depth, strip.segments, strip.segment_offsets = product.depth, product.segments, product.segment_offsets
    row, end = product.rows * part // _PARTS, product.rows * (part + 1) // _PARTS
    while row < end and not is_stopping(product.context):
        line, pixel = divmod(row, product.line_length)
        image, line = divmod(line, product.image_lines)
        count = min(product.line_length - pixel, end - row)
        strip.b = product.a + image * product.image_step + line * product.line_step + pixel * product.row_step
        strip.c, strip.width, strip.column = product.c + row * product.itemsize, count * product.itemsize, row
        multiply_strip(product.loops, loops.dots, strip)
        row += count
