"""What the drivers hand to the inner loops. Addresses, strides and widths are all in bytes."""

from __future__ import annotations

from jitflow.ir.attention import MOST_OPERANDS
from jitflow.native.language import Struct, Words, inline_words

STRIP_ROWS = 6
DOTS_AT_ONCE = 8
PANEL_BYTES = 64  # a packed matrix is a row of panels, each one cache line wide
PACKED_DEPTH_MULTIPLE = 8  # packing a transposed matrix writes this many of a panel's rows at a time


class Strip(Struct):
    """A few rows of `c = epilogue(a @ b)`.

    A row of `a` is `segments` runs of `depth` elements each. That describes a convolution's patch where it lies.
    """

    rows: int
    width: int  # of the rows of b and c
    a_rows: Words = inline_words(STRIP_ROWS)
    a_stride: int
    segments: int
    segment_offsets: int  # the address of a word for each
    depth: int
    b: int
    b_stride: int  # from one row to the next
    b_panel_stride: int  # PANEL_BYTES unless b is packed; for dot products, from one column to the next
    ahead: int  # from b to memory that is prefetched meanwhile
    ahead_stride: int  # the bytes of each panel that are prefetched in each step along the depth; 0 for none
    c: int
    c_stride: int
    has_partial_sums: int  # whether c holds the sums so far
    is_last: int  # whether the sums will be whole, so that the epilogue follows
    operands: int  # the address of a word for each of the epilogue's operands: where its elements are
    row: int  # these two place c in the whole result, in elements
    column: int


class PixelRun(Struct):
    """Neighbouring output pixels whose windows all meet the image in the same way."""

    pixels: int
    width: int  # of one pixel's channels
    source: int  # the first pixel that the first window meets
    source_stride: int  # from one window to the next
    target: int
    tap_rows: int
    tap_columns: int
    tap_row_stride: int
    tap_column_stride: int
    weights: int  # those of the first tap that meets the image
    weights_row_stride: int
    centre: int  # in batch norm, what is taken from each pixel before it is weighted
    shift: int  # and what is added afterwards
    operands: int  # these two are as in Strip
    row: int


class Tile(Struct):
    """The square of the image behind 2x2 pixels of a Winograd convolution's result."""

    pixels: Words = inline_words(16)  # in row-major order
    peak: int  # room for one element: the largest magnitude among those that meet taps other than their own


class Patch(Struct):
    """A square of pixels, and its Winograd transform, which has one pixel in each of 16 planes."""

    width: int  # of one pixel's channels
    pixels: Words = inline_words(9)  # of the filter or the result, in row-major order
    tile: int
    planes: int
    plane_stride: int
    # The rest is for the transform that gives the result.
    outside: int  # stands among `pixels` for those past the result's edge
    weights: int
    weights_stride: int  # these two are as b_stride and b_panel_stride in Strip
    weights_panel_stride: int
    depth: int  # in channels
    least: int  # see codegen.dense.winograd.least_outputs


class Head(Struct):
    """Some rows of one head of attention. Each stride leads from a row to the next."""

    rows: int
    key_count: int
    q: int
    q_stride: int
    k: int
    k_stride: int
    v: int
    v_stride: int
    result: int
    result_stride: int
    operands: Words = inline_words(MOST_OPERANDS)
    operand_strides: Words = inline_words(MOST_OPERANDS)
    # The rest is scratch memory.
    statistics: int  # an element for each row of a block
    queries: int
    scores: int
    score_stride: int  # in elements
    panels: int  # for all the keys; 0 to take dot products with them where they lie
    values: int  # for a copy of v, or v itself
    value_stride: int
