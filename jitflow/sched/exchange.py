"""Copies plain tensors to and from async kernels. It is the usual case of `native.arrays`, in a third of the time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.native.arrays import array_at, from_python
from jitflow.native.loader import LOADER
from jitflow.native.primitives import words
from jitflow.native.values import Value, new_tensor
from jitflow.sched.entry import ArrayObject


def copy_out(handles: int, dtypes: Sequence[np.dtype[Any]]) -> list[Array]:
    """Copies of the tensors whose handles are at an address."""
    arrays, slots = [], words(handles)
    for slot, dtype in enumerate(dtypes):
        value: Any = Value(slots[slot])
        arrays.append(array_at(value.data, value.dims[: value.rank] if value.rank else (), dtype).copy())
    return arrays


def copy_in(context: int, item: Any, dtype: DType) -> int:
    """As `from_python`."""
    if type(item) is np.ndarray and dtype.itemsize and item.dtype is dtype.dtype:
        rank = item.ndim
        dims = rank and ArrayObject(id(item)).dims
        if handle := LOADER.call_service(new_tensor, context, dtype.code, dtype.itemsize, rank, dims):
            array_at(Value(handle).data, item.shape, item.dtype, writable=True)[...] = item
            return handle
    return from_python(context, item, dtype)
