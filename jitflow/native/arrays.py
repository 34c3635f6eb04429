"""Values as NumPy kernels see them: arrays for tensors, `Held` for containers, and Python objects as themselves."""

from __future__ import annotations

import ctypes
import itertools
import math
import sys
import weakref
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import NotFoundError
from jitflow.native.containers import share
from jitflow.native.language import WORD
from jitflow.native.python_objects import DATA_OFFSET
from jitflow.native.storage import ANY_THREAD
from jitflow.native.values import (
    BORROWED,
    CONSTANT,
    CONTAINER,
    OBJECT,
    Value,
    is_reusable,
    new_descriptor,
    release_any,
    retain,
)

# All of memory as one buffer: NumPy makes an array at an offset in a buffer faster than in any other way.
_FIRST_ADDRESS = 64
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_FIRST_ADDRESS))
_READ_ONLY_MEMORY = _MEMORY.toreadonly()
_LEAST_BYTES_TO_LEND = 1 << 17
_word_at = ctypes.c_int64.from_address

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Held:
    """Owns one reference to a value. One that is kept beyond a kernel's call must be of a shared value."""

    __slots__ = ("handle",)

    def __init__(self, handle: int) -> None:
        """Take over the caller's reference."""
        if not handle:
            raise MemoryError("could not allocate a value")
        self.handle = handle

    def __del__(self, is_exiting: Any = sys.is_finalizing) -> None:
        if not is_exiting() and hasattr(self, "handle"):
            release_any(ANY_THREAD, self.handle)


def shape_of(handle: int) -> tuple[int, ...]:
    value = Value(handle)
    return tuple(value.dims[: value.rank]) if value.rank else ()  # type: ignore[arg-type,index]


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], *, writable: bool = False) -> Array:
    return np.ndarray(shape, dtype, _MEMORY if writable else _READ_ONLY_MEMORY, address - _FIRST_ADDRESS)


def view_of(handle: int, *, writable: bool = False) -> Array:
    """Return a tensor's elements in place, valid only while the value is held. Strings are copied."""
    value = Value(handle)
    if not value.itemsize:
        return _read_strings(value.data, value.size).reshape(shape_of(handle))
    return array_at(value.data, shape_of(handle), dtypes.from_code(value.dtype).dtype, writable=writable)


def take_array(handle: int) -> Array:
    """Return a tensor as an array that belongs to the caller. A large one that nothing else holds is not copied."""
    view = view_of(handle, writable=True)
    if view.nbytes < _LEAST_BYTES_TO_LEND or view.dtype.kind not in "biufc" or not is_reusable(handle):
        return view.copy()
    share(handle)  # the array may be dropped on another thread before the run lets go
    return np.asarray(_Lender(retain(handle), view.__array_interface__))


def lasting_view(handle: int) -> Array:
    """Return a read-only view of a shared tensor of numbers, which holds the value for as long as it lives."""
    view = view_of(handle)
    return np.asarray(_Lender(retain(handle), view.__array_interface__)).view(view.dtype)


class _Lender(Held):
    __slots__ = ("__array_interface__",)

    def __init__(self, handle: int, interface: dict[str, Any]) -> None:
        super().__init__(handle)
        self.__array_interface__ = interface


def to_python(handle: int) -> Any:
    """Return what a NumPy kernel is given for a value."""
    value = Value(handle)
    if value.flags & CONTAINER:
        return Held(retain(handle))
    if not value.flags & OBJECT:
        return view_of(handle)
    if value.data not in _objects:
        raise NotFoundError("the resource no longer exists")
    return _objects[value.data]


def from_python(context: int, item: Any, dtype: DType) -> int:
    """Return a new reference to a value for what a NumPy kernel returned. Arrays are copied.

    Any other object of a handle type is only referred to: the session's resources must keep it.
    """
    if isinstance(item, Held):
        return retain(item.handle)
    if dtype is dtypes.string:
        return _new_strings(context, np.asarray(item, object))
    if not dtype.itemsize:
        handle = _new(context, dtype, (), 0)
        Value(handle).flags, Value(handle).data = OBJECT, id(item)
        _objects[id(item)] = item
        return handle
    array = np.asarray(item)
    handle = _new(context, dtype, array.shape, array.size * dtype.itemsize)
    try:
        array_at(Value(handle).data, array.shape, dtype.dtype, writable=True)[...] = array
    except BaseException:
        release_any(context, handle)
        raise
    return handle


def borrow(context: int, array: Array, dtype: DType) -> int:
    """Return a value over the elements of a C-ordered, aligned array, which the caller keeps alive for as long."""
    if dtype is dtypes.string:
        return _new_strings(context, array)
    handle = _new(context, dtype, array.shape, 0)
    value = Value(handle)
    value.flags, value.data = BORROWED, _word_at(id(array) + DATA_OFFSET).value
    return handle


class Constant:
    """Owns a value that is not counted, and that any thread may therefore use for as long as this object lives."""

    __slots__ = ("_array", "handle")

    def __init__(self, array: Array, dtype: DType) -> None:
        self._array = np.require(array, dtype.dtype, ["C", "A"])
        self.handle = borrow(ANY_THREAD, self._array, dtype)
        Value(self.handle).flags |= CONSTANT

    def __del__(self, is_exiting: Any = sys.is_finalizing) -> None:
        if not is_exiting() and hasattr(self, "handle"):
            Value(self.handle).flags &= ~CONSTANT
            release_any(ANY_THREAD, self.handle)


def _new(context: int, dtype: DType, shape: tuple[int, ...], data_bytes: int) -> int:
    handle = new_descriptor(context, dtype.code, dtype.itemsize, len(shape), data_bytes)
    if not handle:
        raise MemoryError(f"could not allocate {data_bytes} bytes for a tensor of shape {list(shape)}")
    value = Value(handle)
    value.size = math.prod(shape)
    if shape:
        value.dims[: len(shape)] = shape  # type: ignore[index,assignment]
    return handle


def _new_strings(context: int, strings: Array) -> int:
    items = strings.ravel().tolist()
    text = b"".join(items)
    offsets = np.cumsum([(len(items) + 1) * WORD, *map(len, items)], dtype=np.int64).tobytes()
    handle = _new(context, dtypes.string, strings.shape, len(offsets) + len(text))
    ctypes.memmove(Value(handle).data, offsets + text, len(offsets) + len(text))
    return handle


def _read_strings(data: int, count: int) -> Array:
    offsets = array_at(data, (count + 1,), np.dtype(np.int64)).tolist()
    content = bytes(_READ_ONLY_MEMORY[data - _FIRST_ADDRESS : data - _FIRST_ADDRESS + offsets[-1]])
    strings = np.empty(count, object)
    strings[:] = [content[start:end] for start, end in itertools.pairwise(offsets)]
    return strings
