"""Element types, with TensorFlow's names and wire numbers."""

from __future__ import annotations

import builtins
from functools import cached_property
from typing import Any

import numpy as np

from jitflow.errors import InvalidArgumentError

Array = np.ndarray[Any, Any]

_BY_CODE: dict[int, DType] = {}
_BY_NAME: dict[str, DType] = {}
_REF_OFFSET = 100


class DType:
    """An element type. There is one instance of each, and it equals the NumPy type that holds its elements."""

    def __init__(self, name: str, code: int, kind: str, itemsize: int = 0) -> None:
        self.name = name
        self.code = code
        self.kind = kind  # NumPy's b, i, u, f and c; S for strings; O for handles; V for types with no kernels
        self.itemsize = itemsize  # 0 unless the elements are plain numbers
        _BY_CODE[code] = _BY_NAME[name] = self

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Return NumPy's type. NumPy looks for this attribute, so it accepts a DType wherever it wants a dtype."""
        if self.name == "bfloat16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name if self.itemsize else object)

    @property
    def is_floating(self) -> builtins.bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> builtins.bool:
        return self.kind in "iu"

    @property
    def is_complex(self) -> builtins.bool:
        return self.kind == "c"

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, DType) or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except InvalidArgumentError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return from_code, (self.code,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"jf.{self.name}"


float32 = DType("float32", 1, "f", 4)
float64 = DType("float64", 2, "f", 8)
int32 = DType("int32", 3, "i", 4)
uint8 = DType("uint8", 4, "u", 1)
int16 = DType("int16", 5, "i", 2)
int8 = DType("int8", 6, "i", 1)
string = DType("string", 7, "S")
complex64 = DType("complex64", 8, "c", 8)
int64 = DType("int64", 9, "i", 8)
bool_ = DType("bool", 10, "b", 1)
bfloat16 = DType("bfloat16", 14, "f", 2)
uint16 = DType("uint16", 17, "u", 2)
complex128 = DType("complex128", 18, "c", 16)
float16 = DType("float16", 19, "f", 2)
resource = DType("resource", 20, "O")
variant = DType("variant", 21, "O")
uint32 = DType("uint32", 22, "u", 4)
uint64 = DType("uint64", 23, "u", 8)

ALL = tuple(_BY_CODE.values())


def from_code(code: int) -> DType:
    """Return the type with this number in a GraphDef.

    One that jitflow lacks is still named, so that its graph opens.
    """
    if code > _REF_OFFSET:
        code -= _REF_OFFSET
    return _BY_CODE.get(code) or DType(f"unsupported_type_{code}", code, "V")


def as_dtype(value: Any) -> DType:
    """Return the DType for a DType, a name, or a NumPy, Python or TensorFlow type."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and (value in _BY_NAME or value == "float"):
        return _BY_NAME.get(value, float32)  # TensorFlow's "float" is not NumPy's
    if value is float or value is int:
        return float32 if value is float else int32
    if hasattr(value, "as_datatype_enum"):
        return from_code(value.as_datatype_enum)
    try:
        found = None if value is None else np.dtype(value)
    except (TypeError, ValueError):
        found = None
    if found is not None and found.kind in "OSUT":
        return string
    if found is None or found.name not in _BY_NAME:
        raise InvalidArgumentError(f"{value!r} is not a dtype that jitflow knows; use one such as jf.float32")
    return _BY_NAME[found.name]
