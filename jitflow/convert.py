"""Users' values as arrays of a given dtype: the one conversion behind feeds, constants and user ops' results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError


def to_array(value: Any, dtype: DType) -> Array:
    """Return `value` as a C-ordered, aligned array of `dtype`. It is not copied if it is one already."""
    if type(value) is np.ndarray and value.dtype is dtype.dtype and value.flags.carray and dtype.itemsize:
        return value
    if dtype is dtypes.string:
        return _to_strings(value)
    if not dtype.itemsize:
        raise InvalidArgumentError(f"a value of type {dtype} cannot be made from Python")
    array = _as_array(value)
    if array.dtype != dtype.dtype:
        array = _cast(array, dtype)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")


def natural_dtype(value: Any) -> DType:
    """Return TensorFlow's dtype for a value: an array keeps its own, and Python's numbers get 32 bits if they fit."""
    if isinstance(value, np.ndarray | np.generic):
        return dtypes.as_dtype(value.dtype)
    array = _as_array(value)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, float | int | list | tuple) and not isinstance(first, np.generic):
        if array.dtype == np.float64:
            return dtypes.float32
        if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
            return dtypes.int32
    return dtypes.as_dtype(array.dtype)


def _as_array(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the value is not an array: {error}") from None
    if array.dtype.kind == "O" and (callable(value) or isinstance(value, Mapping | Set | Iterator)):
        raise InvalidArgumentError(f"expected an array, a list or a number, got a {type(value).__name__}")
    return array


def _cast(array: Array, dtype: DType) -> Array:
    if array.dtype.kind in "SUTMm" or (array.dtype.kind == "O" and not all(map(_is_number, array.flat))):
        raise InvalidArgumentError(f"expected numbers of type {dtype}, got {_sample(array)}")
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise InvalidArgumentError(f"complex numbers cannot be converted to {dtype}")
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.dtype, order="C")
            changed = converted != array if dtype.is_integer else np.False_
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the value cannot be converted to {dtype}: {error}") from None
    if np.any(changed):
        raise InvalidArgumentError(f"{_sample(array[changed])} cannot be converted to {dtype} without changing it")
    return converted


def _is_number(item: Any) -> bool:
    return hasattr(item, "__float__") and not isinstance(item, str | bytes)


def _sample(array: Array) -> str:
    return repr(array.ravel()[:1].tolist()[0])[:60] if array.size else f"an array of {array.dtype}"


def _to_strings(value: Any) -> Array:
    # Going through `object` keeps trailing NUL bytes, which NumPy's own string types drop.
    items = np.asarray(value, dtype=object)
    strings = np.empty(items.size, object)
    for index, item in enumerate(items.flat):
        if isinstance(item, str):
            strings[index] = item.encode("utf-8", "surrogateescape")
        elif isinstance(item, bytes):
            strings[index] = bytes(item)
        else:
            raise InvalidArgumentError(f"expected str or bytes, got {type(item).__name__}")
    return strings.reshape(items.shape)
