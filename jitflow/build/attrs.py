"""Attrs as users write them, with lists and NumPy's dtypes, in the form that nodes hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.build.core import constant_array, shape_attr
from jitflow.dtypes import as_dtype
from jitflow.ops.attrs import Attrs, ShapeAttr
from jitflow.ops.definition import OpDef


def typed_attrs(definition: OpDef, attrs: Attrs) -> dict[str, Any]:
    """Return the attrs converted to their declared kinds.

    A value of the wrong kind is left as it is, for the op's own check to name.
    """
    typed = {name: _typed(value, definition.attr_kinds.get(name, "")) for name, value in attrs.items()}
    if definition.name == "Const" and "value" in attrs and typed["value"] is not attrs["value"]:
        typed["value"] = constant_array(attrs["value"], typed.get("dtype"))
    return typed


def _typed(value: Any, kind: str) -> Any:
    if kind == "DType" and isinstance(value, type | np.dtype | str):
        return as_dtype(value)
    if kind == "ShapeAttr" and not isinstance(value, ShapeAttr):
        return shape_attr(value)
    if kind == "Array":
        return value if isinstance(value, np.ndarray) else constant_array(value, None)
    if kind.startswith("tuple[") and isinstance(value, list | tuple | np.ndarray):
        item_kind = kind.removeprefix("tuple[").removesuffix(", ...]")
        return tuple(_typed(item, item_kind) for item in value)
    return value.item() if isinstance(value, np.generic) else value
