"""Arrays that cross to and from other GPU libraries without copies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitflow.cuda import dlpack
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.memory import Block, Tensor, host_view
from jitflow.cuda.strides import Window, extracted
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError

_PER_THREAD_STREAM = 2


class DeviceArray:
    """A result that stays on its GPU, and has been computed. CuPy, PyTorch, JAX and Numba take it as it is."""

    def __init__(self, gpu: Gpu, tensor: Tensor) -> None:
        self._gpu, self._tensor = gpu, tensor
        self.shape, self.dtype = tensor.shape, tensor.dtype

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self._tensor.address if self._tensor.size else 0
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (address, False), "strides": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._gpu.number

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """Return a capsule. No stream has to wait, since the array has been computed."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the array is exported only where it is; use copy_to_host() for a copy")
        return dlpack.exported(host_view(self._tensor.address, self.shape, self.dtype, self), self._gpu.number)

    def copy_to_host(self) -> Array:
        """Return a copy as a NumPy array. It blocks until the copy is done."""
        with self._gpu.driver.context():
            return self._gpu.to_host(self._tensor)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {list(self.shape)} on GPU {self._gpu.number}>"


def handed_over(gpu: Gpu, x: Tensor | Array) -> DeviceArray:
    return DeviceArray(gpu, gpu.keepable(gpu.resident(x)))


def adopted(gpu: Gpu, array: Any) -> Tensor:
    """Return a tensor over another library's array, after the work queued for it. Only a strided one is copied."""
    interface = array.__cuda_array_interface__
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    if not math.prod(shape):
        return gpu.empty(shape, dtype)
    byte_strides = interface.get("strides") or [stride * dtype.itemsize for stride in Window.whole(shape).strides]
    is_aligned = not any(each % dtype.itemsize for each in [interface["data"][0], *byte_strides])
    if interface.get("mask") is not None or not is_aligned or len(byte_strides) != len(shape):
        raise InvalidArgumentError("a GPU array can be fed only with no mask, aligned, and with a stride for each axis")
    strides = tuple(int(stride) // dtype.itemsize for stride in byte_strides)
    reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    if stream := interface.get("stream"):
        # The per-thread default stream is the feeding thread's, not this one's. The legacy one waits for it.
        gpu.driver.follow(gpu.stream, dlpack.LEGACY_STREAM if stream == _PER_THREAD_STREAM else int(stream))
    block = Block(interface["data"][0] - before * dtype.itemsize, owner=array)
    return extracted(gpu, Tensor(block, (sum(map(abs, reaches)) + 1,), dtype), Window(shape, before, strides))
