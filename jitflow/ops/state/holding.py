"""Making, locking and keeping values from Python."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held, from_python, shape_of, to_python
from jitflow.native.containers import Container, items_of, new_container, share, try_lock, unlock
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import CONTAINER, OBJECT, SHARED, Value, copy_of, new_view, retain
from jitflow.ops.attrs import Shape
from jitflow.ops.state import layout


def hold(item: Any, dtype: DType) -> Held:
    """A value with a copy of an array, or one that refers to a Python object."""
    return Held(from_python(ANY_THREAD, item, dtype))


def hold_encoded(encodings: Array) -> Held:
    """A tensor of variants that are plain data. It is laid out as strings are, so it can have a shape and be cut up."""
    held = hold(encodings, dtypes.string)
    Value(held.handle).dtype = dtypes.variant.code
    return held


def store(container: int, slot: int, item: Held | None) -> None:
    layout.put_item(ANY_THREAD, container, slot, retain(item.handle) if item else 0)


def item_of(container: int, slot: int) -> Held | None:
    handle = items_of(container)[slot]
    return Held(retain(handle)) if handle else None


def dtype_of(value: Held) -> DType:
    return dtypes.from_code(Value(value.handle).dtype)


def array_of(value: Held) -> Array:
    """The elements of a tensor, in place."""
    if Value(value.handle).flags & (CONTAINER | OBJECT):
        raise InvalidArgumentError(f"this op needs a tensor of numbers or strings, not a {dtype_of(value)} handle")
    return to_python(value.handle)


def _as_words(shape: tuple[int, ...]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(shape))(*shape)


def outline(shape: Shape, meaning: int = layout.SHAPE_ONLY) -> Held | None:
    if shape is None:
        return None
    dims = _as_words(tuple(-1 if size is None else size for size in shape))
    return Held(layout.new_outline(ANY_THREAD, meaning, len(shape), ctypes.addressof(dims)))


def outlined_shape(handle: int) -> Shape:
    return tuple(None if size < 0 else size for size in shape_of(handle)) if handle else None


def part_of(whole: Held, array: Array, rows: int | slice) -> Held:
    """`array[rows]`, where `array` shows the elements of `whole`. Only strings are copied."""
    part = array[rows, ...]
    if array.dtype == object:
        return hold_encoded(part) if dtype_of(whole) is dtypes.variant else hold(part, dtypes.string)
    offset = (rows if isinstance(rows, int) else rows.start) * array.strides[0] if array.size else 0
    dims = _as_words(part.shape)
    return Held(new_view(ANY_THREAD, whole.handle, offset, part.ndim, ctypes.addressof(dims)))


@contextmanager
def locked(*handles: int) -> Iterator[None]:
    """Lock those of the containers that are shared, always in the same order."""
    taken = []
    try:
        for handle in sorted({handle for handle in handles if Value(handle).flags & SHARED}):
            while not try_lock(handle):
                time.sleep(0)
            taken.append(handle)
        yield
    finally:
        for handle in taken:
            unlock(handle)


def lasting_copy(value: Held) -> Held:
    """A shared value with the same contents that may outlive the run: it shows no feed and no plan's constant."""
    handle, kind = value.handle, layout.kind_of(value.handle)
    if kind in (layout.TENSOR_LIST, layout.OPTIONAL):
        copy = Held(layout.copy_sequence(ANY_THREAD, handle))
        for slot in range(layout.FIRST, Container(handle).count):
            element = item_of(handle, slot)
            store(copy.handle, slot, element and lasting_copy(element))
    elif kind in (layout.REF_VARIABLE, layout.RESOURCE_VARIABLE) or Value(handle).flags & OBJECT:
        copy = value
    elif kind:
        raise InvalidArgumentError("a TensorArray or a Stack cannot be kept beyond its run")
    else:
        copy = Held(copy_of(ANY_THREAD, handle))
    share(copy.handle)
    return copy


def reference_to(resource: Any) -> Held:
    """The `&string` handle by which an op's oldest version gives a list, or an object that the session keeps."""
    cell = Held(new_container(ANY_THREAD, dtypes.string.code, 1))
    layout.tags_of(cell.handle).kind = layout.REFERENCE
    store(cell.handle, layout.VALUE, hold(resource, dtypes.resource))
    if not isinstance(resource, Held):
        share(cell.handle)
    return cell


def referent(handle: Any) -> Any:
    """The list or object behind a handle of any version."""
    if isinstance(handle, Held) and layout.kind_of(handle.handle) == layout.REFERENCE:
        return to_python(layout.referred_to(handle.handle))
    return handle
