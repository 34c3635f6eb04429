"""ONNX's element types, by their numbers in a file."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import UnimplementedError

DTYPES = {
    1: dtypes.float32,
    2: dtypes.uint8,
    3: dtypes.int8,
    4: dtypes.uint16,
    5: dtypes.int16,
    6: dtypes.int32,
    7: dtypes.int64,
    8: dtypes.string,
    9: dtypes.bool_,
    10: dtypes.float16,
    11: dtypes.float64,
    12: dtypes.uint32,
    13: dtypes.uint64,
    14: dtypes.complex64,
    15: dtypes.complex128,
    16: dtypes.bfloat16,
}
HALVES = (dtypes.float16, dtypes.bfloat16)


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnimplementedError(f"the element type number {code}")
    return DTYPES[code]
