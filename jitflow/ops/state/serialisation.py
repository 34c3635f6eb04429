"""TensorLists and Optionals as plain Python values, which can go to another run or process."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import UnimplementedError
from jitflow.native.arrays import Held, shape_of, view_of
from jitflow.native.containers import Container, items_of
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import OBJECT, Value
from jitflow.ops.state import layout
from jitflow.ops.state.holding import hold, is_handle_tensor, outline, store


class _Tensor(NamedTuple):
    array: Array
    dtype: DType


class _Outline(NamedTuple):
    dims: tuple[int, ...]
    meaning: int


class _Sequence(NamedTuple):
    kind: int
    dtype: int
    options: int
    limit: int
    items: list[Serialised | None]


class _Variants(NamedTuple):
    shape: tuple[int, ...]
    elements: list[Serialised]


Serialised = _Tensor | _Outline | _Sequence | _Variants


def pack(handle: int) -> Serialised:
    """Serialise a value. The arrays are views of its memory."""
    value, kind = Value(handle), layout.kind_of(handle)
    if kind in (layout.TENSOR_LIST, layout.OPTIONAL):
        tags, items = layout.tags_of(handle), (items_of(handle)[slot] for slot in range(Container(handle).count))
        return _Sequence(kind, tags.dtype, tags.options, tags.limit, [pack(item) if item else None for item in items])
    if kind or value.flags & OBJECT:
        raise UnimplementedError("a list that holds a resource cannot leave its device")
    if is_handle_tensor(handle):
        return _Variants(shape_of(handle), [pack(items_of(value.base)[slot]) for slot in range(value.size)])
    if value.dtype < 0:
        return _Outline(shape_of(handle), value.dtype)
    return _Tensor(view_of(handle), dtypes.from_code(value.dtype))


def unpack(serialised: Serialised) -> Held:
    if isinstance(serialised, _Tensor):
        return hold(*serialised)
    if isinstance(serialised, _Variants):
        return hold(np.fromiter(map(unpack, serialised.elements), object).reshape(serialised.shape), dtypes.variant)
    if isinstance(serialised, _Outline):
        held = outline(*serialised)
        assert held
        return held
    length = len(serialised.items) - layout.FIRST
    sequence = Held(layout.new_sequence(ANY_THREAD, dtypes.variant.code, serialised.kind, serialised.dtype, length))
    tags = layout.tags_of(sequence.handle)
    tags.options, tags.limit = serialised.options, serialised.limit
    for slot, item in enumerate(serialised.items):
        if item:
            store(sequence.handle, slot, unpack(item))
    return sequence
