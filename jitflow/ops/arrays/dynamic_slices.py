"""XLA's slices at a start that is known only in a run. A start that is out of range moves until the slice fits."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import DType
from jitflow.ops.composite import Operand, apply, composite


def _clamped(start: Operand, x: Operand, sizes: Operand, index_type: DType) -> Operand:
    # AddN does not broadcast, so it checks that there is a start and a size for each axis.
    last = apply("AddN", apply("Shape", x, out_type=index_type), apply("Neg", sizes))
    return apply("ClipByValue", start, np.zeros((), index_type.dtype), last)


@composite(
    "XlaDynamicSlice", "input: T, start_indices: Tindices, size_indices: Tindices -> output: T", "Tindices: index"
)
def dynamic_slice(x: Operand, start: Operand, sizes: Operand, *, Tindices: DType) -> Operand:
    return apply("Slice", x, _clamped(start, x, sizes, Tindices), sizes)


@composite("XlaDynamicUpdateSlice", "input: T, update: T, indices: Tindices -> output: T", "Tindices: index")
def dynamic_update_slice(x: Operand, update: Operand, start: Operand, *, Tindices: DType) -> Operand:
    sizes = apply("Shape", update, out_type=Tindices)
    begin = _clamped(start, x, sizes, Tindices)
    return apply("TensorStridedSliceUpdate", x, begin, apply("AddV2", begin, sizes), apply("OnesLike", sizes), update)
