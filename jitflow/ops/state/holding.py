"""Making, locking and keeping values from Python.

A tensor of lists, Optionals or resources is laid out as one of empty strings, so it has a shape that any kernel can
read, and its `base` is a container with the elements. Kernels see it as an object array of `Held`. A variant that is
plain data, such as a ragged tensor's, is a string in the tensor itself, and `bytes` in the array.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held, from_python, shape_of, to_python
from jitflow.native.containers import Container, items_of, new_container, share, try_lock, unlock
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import CONTAINER, OBJECT, SHARED, VIEW, Value, copy_of, new_view, retain
from jitflow.ops.attrs import Shape
from jitflow.ops.matrices.panels import is_packed
from jitflow.ops.state import layout


def hold(item: Any, dtype: DType) -> Held:
    """Return a value with a copy of an array, or one that refers to a Python object."""
    if dtype.kind == "O" and isinstance(item, np.ndarray):
        return _hold_handles(item, dtype)
    return Held(from_python(ANY_THREAD, item, dtype))


def _hold_handles(array: Array, dtype: DType) -> Held:
    elements = array.ravel().tolist()
    if all(isinstance(element, bytes) for element in elements):
        held = hold(array, dtypes.string)
        if dtype is dtypes.variant:  # the only resource that is plain data, a session's tensor, stays a string
            Value(held.handle).dtype = dtype.code
        return held
    if not array.ndim:
        return hold(elements[0], dtype)
    container = Held(new_container(ANY_THREAD, dtype.code, len(elements)))
    for slot, element in enumerate(elements):
        store(container.handle, slot, hold(np.array(element, object), dtype))
    share(container.handle)  # sharing a view later would not reach the items of its base
    held = hold(np.full(array.shape, b"", object), dtypes.string)
    value = Value(held.handle)
    value.dtype, value.flags, value.base = dtype.code, VIEW, retain(container.handle)
    return held


def is_handle_tensor(handle: int) -> bool:
    """Return whether a value is a tensor of rank 1 or more whose elements are values themselves."""
    value = Value(handle)
    return bool(value.flags & VIEW and Value(value.base).flags & CONTAINER)


def as_argument(handle: int) -> Any:
    """Return what a kernel is given for an input that it does not take as an array of handles."""
    return Held(retain(handle)) if is_handle_tensor(handle) else to_python(handle)


def first_resource(handle: int) -> Any:
    """Return what a kernel is given for a resource. Of a tensor of them TensorFlow takes the first."""
    return to_python(items_of(Value(handle).base)[0] if is_handle_tensor(handle) else handle)


def store(container: int, slot: int, item: Held | None) -> None:
    layout.put_item(ANY_THREAD, container, slot, retain(item.handle) if item else 0)


def item_of(container: int, slot: int) -> Held | None:
    handle = items_of(container)[slot]
    return Held(retain(handle)) if handle else None


def dtype_of(value: Held) -> DType:
    return dtypes.from_code(Value(value.handle).dtype)


def unpacked(handle: int) -> Any:
    """Return what a kernel is given for a value that may be packed weights."""
    if not is_packed(handle):
        return to_python(handle)
    from jitflow.ops.matrices.packed import unpack

    return unpack(handle)


def array_of(value: Held) -> Array:
    """Return the elements of a tensor, in place if they are numbers. A list or a resource is a scalar."""
    if Value(value.handle).flags & (CONTAINER | OBJECT):
        return np.array(value, object)
    if not is_handle_tensor(value.handle):
        return unpacked(value.handle)
    container = Value(value.handle).base
    items = (Held(retain(items_of(container)[slot])) for slot in range(Container(container).count))
    return np.fromiter((array_of(item).item() for item in items), object).reshape(shape_of(value.handle))


def map_handles(function: Callable[..., Held], *values: Held) -> Held:
    """Apply a function to the corresponding elements of tensors of handles that have one shape."""
    dtype, arrays = dtype_of(values[0]), [array_of(value) for value in values]
    rows = zip(*(array.flat for array in arrays), strict=True)
    results = (function(*(hold(np.array(element, object), dtype) for element in row)) for row in rows)
    return hold(np.fromiter((array_of(result).item() for result in results), object).reshape(arrays[0].shape), dtype)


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
    """Return `array[rows]`, where `array` shows the elements of `whole`. Only strings and handles are copied."""
    part = array[rows, ...]
    if array.dtype == object:
        return hold(part, dtype_of(whole))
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
    """Return a shared value with the same contents that may outlive the run: it shows no feed or plan's constant."""
    handle, kind = value.handle, layout.kind_of(value.handle)
    if kind in (layout.TENSOR_LIST, layout.OPTIONAL):
        copy = Held(layout.copy_sequence(ANY_THREAD, handle))
        for slot in range(layout.FIRST, Container(handle).count):
            element = item_of(handle, slot)
            store(copy.handle, slot, element and lasting_copy(element))
    elif kind in (layout.REF_VARIABLE, layout.RESOURCE_VARIABLE) or Value(handle).flags & OBJECT:
        copy = value
    elif is_handle_tensor(handle):
        copy = map_handles(lasting_copy, value)
    elif kind:
        raise InvalidArgumentError("a TensorArray or a Stack cannot be kept beyond its run")
    else:
        copy = Held(copy_of(ANY_THREAD, handle))
    share(copy.handle)
    return copy


def reference_to(resource: Any) -> Held:
    """Return the `&string` handle by which an op's oldest version gives a list, or an object that the session keeps."""
    cell = Held(new_container(ANY_THREAD, dtypes.string.code, 1))
    layout.tags_of(cell.handle).kind = layout.REFERENCE
    store(cell.handle, layout.VALUE, hold(resource, dtypes.resource))
    if not isinstance(resource, Held):
        share(cell.handle)
    return cell


def referent(handle: Any) -> Any:
    """Return the list or object behind a handle of any version."""
    if isinstance(handle, Held) and layout.kind_of(handle.handle) == layout.REFERENCE:
        return to_python(layout.referred_to(handle.handle))
    return handle
