"""The layout of packed weights: a matrix as a row of panels, each of which holds 16 columns from top to bottom.

| form | a panel holds, for each | |
| --- | --- | --- |
| FLOAT32 | row | 16 floats |
| BFLOAT16 | row | 8 words, with column j in the low half of word j, and column j + 8 in its high half |
| INT8 | block of 128 rows | 16 offsets, 16 scales, and then for each 4 rows a word of 4 levels for each column |

An int8 product quantises each block of 128 activations too, to `level + 128`. The offset undoes that 128.
"""

from __future__ import annotations

from jitflow.native.language import Struct, inlined
from jitflow.native.values import Value

PACKED = -3  # the dtype code of a value that has a tensor's sizes, but a `Packing` for its data
NARROW_TAG = 16  # under which a float32 tensor keeps such a value; see `native.derived`
FLOAT32, BFLOAT16, INT8 = range(3)
FORMS = {"float32": FLOAT32, "bfloat16": BFLOAT16, "int8": INT8}

PANEL_COLUMNS = 16
PANEL_GROUP = 4  # the narrow forms have a multiple of this many panels, so their micro-kernels need no masks
BLOCK_DEPTH = 128
WEIGHT_BLOCK_BYTES = (BLOCK_DEPTH + 8) * PANEL_COLUMNS
ROW_BLOCK_BYTES = BLOCK_DEPTH + 4  # quantised activations: the levels, and then their scale


class Packing(Struct):
    form: int
    transposed: int  # the tensor is the transpose of the matrix; else its last axis is the columns
    depth: int
    columns: int
    panels: int  # the address of the first
    panel_stride: int


@inlined
def is_packed(handle: int) -> bool:
    return Value(handle).dtype == PACKED


@inlined
def packing_of(handle: int) -> Packing:
    return Packing(Value(handle).data)
