"""Matrix products by cuBLAS, where that library is installed."""

from __future__ import annotations

import ctypes
import threading
import weakref
from ctypes import c_int, c_longlong, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.memory import Tensor
from jitflow.errors import InternalError
from jitflow.ops.maths.layout import Dims

_LARGEST_SIZE = 2**31 - 1

_handles: weakref.WeakKeyDictionary[Gpu, c_void_p] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class Matrices(NamedTuple):
    """One operand of a batch of products."""

    tensor: Tensor
    is_flipped: bool
    step: int  # from one matrix to the next; 0 if one serves all products

    @property
    def strides(self) -> Dims:
        """Return the strides along the batch, and along the rows and the columns as they are multiplied."""
        width = self.tensor.shape[-1]
        return (self.step, 1, width) if self.is_flipped else (self.step, width, 1)


@cache
def library() -> Any:
    """Return the cuBLAS library, or None if it is not installed."""
    if IS_SIMULATED:
        return None
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("cublas").abs_path
    except DynamicLibNotFoundError:
        return None
    return ctypes.CDLL(path) if path else None


def multiply(gpu: Gpu, result: Tensor, sizes: Dims, a: Matrices, b: Matrices) -> bool:
    """Queue the products, if cuBLAS can. `sizes` are their number, rows, columns and inner size."""
    count, rows, columns, depth = sizes
    if library() is None or not depth or max(sizes) > _LARGEST_SIZE:
        return False
    letter, number = ("S", ctypes.c_float) if result.dtype == np.float32 else ("D", ctypes.c_double)
    # cuBLAS stores by columns, so it sees each matrix transposed, and is asked for the product in reverse order.
    flags = [c_int(size) for size in (b.is_flipped, a.is_flipped, columns, rows, depth)]
    operands = [ctypes.pointer(number(1)), *_described(b), *_described(a)]
    target = [ctypes.pointer(number(0)), *_described(Matrices(result, False, rows * columns))]
    with _lock:
        _call(f"cublas{letter}gemmStridedBatched", _handle(gpu), *flags, *operands, *target, c_int(count))
    return True


def _described(x: Matrices) -> list[Any]:
    return [c_void_p(x.tensor.address), c_int(x.tensor.shape[-1]), c_longlong(x.step)]


def _handle(gpu: Gpu) -> c_void_p:
    if gpu not in _handles:
        handle = c_void_p()
        _call("cublasCreate_v2", ctypes.byref(handle))
        gpu.cleanup.callback(library().cublasDestroy_v2, handle)
        _call("cublasSetStream_v2", handle, c_void_p(gpu.stream_address))
        _handles[gpu] = handle
    return _handles[gpu]


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise InternalError(f"{name} failed with status {status}")
