"""Memory for a model's weights: on huge pages, filled in place, and given back to the system when it is replaced."""

from __future__ import annotations

import ctypes
import mmap

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.native.arrays import Held
from jitflow.native.containers import share
from jitflow.native.loader import LOADER
from jitflow.native.memory import trim_heap
from jitflow.native.storage import ANY_THREAD, HEAP
from jitflow.native.values import Value, new_descriptor, retain

_C_LIBRARY = ctypes.CDLL(None)
_MALLOC_TRIM = getattr(_C_LIBRARY, "malloc_trim", None)  # only glibc has it
_HUGE_PAGES_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)  # only Linux has it
_HUGE_PAGE = 2 << 20
_LEAST_BYTES_TO_ADOPT = 1 << 16
_MOST_RANK = 8


def new_block(size: int) -> Held:
    """Return a shared, uninitialised buffer whose descriptor has room for a tensor's sizes."""
    block = Held(new_descriptor(ANY_THREAD, 0, 1, _MOST_RANK, size))
    value = Value(block.handle)
    value.rank, value.size, value.dims[0] = 1, size, size
    share(block.handle)
    start, end = -(-value.data // _HUGE_PAGE) * _HUGE_PAGE, (value.data + size) & -_HUGE_PAGE
    if _HUGE_PAGES_ADVICE and start < end:
        _C_LIBRARY.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _HUGE_PAGES_ADVICE)
    return block


class _Owner:
    """Keeps a block alive for the arrays over it."""

    def __init__(self, size: int) -> None:
        self.block, self.is_adopted = new_block(size), False
        address = Value(self.block.handle).data
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}


def adoptable_bytes(size: int) -> Array:
    """Return uninitialised bytes that `adopt` can later make a value of, with no copy."""
    return np.empty(size, np.uint8) if size < _LEAST_BYTES_TO_ADOPT else np.asarray(_Owner(size))


def adopt(array: Array, dtype: DType) -> Held | None:
    """Return a value with the memory of an array that covers some `adoptable_bytes`, which only one value can have."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, _Owner) or owner.is_adopted or array.ndim > _MOST_RANK or not array.flags.c_contiguous:
        return None
    value = Value(owner.block.handle)
    if array.nbytes != value.size or array.dtype != dtype.dtype:
        return None
    owner.is_adopted = True
    value.dtype, value.itemsize, value.rank, value.size = dtype.code, dtype.itemsize, array.ndim, array.size
    for axis, size in enumerate(array.shape):
        value.dims[axis] = size
    return Held(retain(owner.block.handle))


def return_free_memory() -> None:
    """Give the heap's free blocks back to the C library, and that library's free pages back to the system."""
    LOADER.call_service(trim_heap, HEAP)
    if _MALLOC_TRIM:
        _MALLOC_TRIM(ctypes.c_size_t(0))
