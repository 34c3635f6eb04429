"""A convolution with one output channel, whose pixels are dot products. Tiles would use one lane of each vector."""

from __future__ import annotations

from jitflow.codegen.dense.jobs import Strip
from jitflow.kernels.dense.product import Loops, Product, epilogue_of, nanoseconds_for
from jitflow.kernels.moves import repeat
from jitflow.native.calls import DONE, SUSPENDED, is_stopping
from jitflow.native.language import inlined, routine
from jitflow.native.pool import parallel_for
from jitflow.native.primitives import address_of, call_address, on_stack

_LEAST_SEGMENT_BYTES = 32
_PARTS = 16


@inlined
def suits(product: Product) -> bool:
    is_column = product.c_step == product.itemsize
    return is_column and not product.table and product.depth * product.itemsize >= _LEAST_SEGMENT_BYTES


@inlined
def multiply_by_column(product: Product) -> int:
    """Returns a kernel's status."""
    work = nanoseconds_for(product.rows, product.depth * product.segments, 2 * product.itemsize)
    parallel_for(product.context, address_of(_multiply_part), address_of(product), _PARTS, work)
    return SUSPENDED if is_stopping(product.context) else DONE


@routine
def _multiply_part(address: int, part: int, worker: int) -> None:
    """The filter takes the place of a's one row, and the patches along a line those of b's columns."""
    product, strip, loops = Product(address), Strip(on_stack(Strip)), Loops(Product(address).loops)
    strip.a_rows[0], strip.b_panel_step, strip.start = product.b, product.row_step, 0
    strip.low, strip.high = epilogue_of(product.loops).low, epilogue_of(product.loops).high
    strip.depth, strip.segments, strip.segment_offsets = product.depth, product.segments, product.segment_offsets
    row, end = product.rows * part // _PARTS, product.rows * (part + 1) // _PARTS
    while row < end and not is_stopping(product.context):
        line, pixel = divmod(row, product.line_length)
        image, line = divmod(line, product.image_lines)
        count = min(product.line_length - pixel, end - row)
        strip.b = product.a + image * product.image_step + line * product.line_step + pixel * product.row_step
        strip.c, strip.width, strip.bias = product.c + row * product.itemsize, count * product.itemsize, 0
        if product.bias:
            repeat(strip.c, product.bias, product.itemsize, count)
            strip.bias = strip.c
        call_address(loops.dots, address_of(strip))
        row += count
