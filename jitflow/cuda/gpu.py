"""One GPU as one session uses it: a stream, memory, and copies to and from the host."""

from __future__ import annotations

import asyncio
import math
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numba import cuda

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.handles import Handles
from jitflow.cuda.kernel import BLOCK_THREADS, MOST_BLOCKS, Kernel
from jitflow.cuda.memory import Block, Operand, Pool, Tensor
from jitflow.cuda.waiter import Waiter
from jitflow.dtypes import Array
from jitflow.errors import ResourceExhaustedError
from jitflow.ops.environment import Resources
from jitflow.ops.maths.layout import Dims

T = TypeVar("T")


class Gpu:
    """One GPU. Work is queued within `with gpu.context:`, off the event loop, as any driver call may block."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.context = cuda.gpus[number]
        self.handles = Handles()
        self._memory = Pool(cuda.device_array)
        self._staging = Pool(cuda.pinned_array)  # a copy from or to pageable memory would wait for the stream
        self.constants: weakref.WeakKeyDictionary[object, Tensor] = weakref.WeakKeyDictionary()  # by their node's step
        with self.context:
            self.stream = cuda.stream()
        self._waiter = Waiter(self.context)
        self.cleanup = self._waiter.cleanup  # closed, within the context, once nothing refers to this
        self.cleanup.callback(_free, self.stream, [self._memory, self._staging])
        weakref.finalize(self, self._waiter.stop).atexit = False

    @staticmethod
    def of(resources: Resources, number: int) -> Gpu:
        return resources.get_or_create((Gpu, number), lambda: Gpu(number))

    @property
    def stream_address(self) -> int | None:
        return None if IS_SIMULATED else self.stream.__cuda_stream__()[1]

    def empty(self, shape: Dims, dtype: Any) -> Tensor:
        return Tensor(self._take(self._memory, math.prod(shape), np.dtype(dtype)), shape)

    def launch(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Queue a kernel that loops over `count` items, and takes that number first."""
        if count:
            blocks = min(-(-count // BLOCK_THREADS), MOST_BLOCKS)
            self.launch_grid(kernel, blocks, BLOCK_THREADS, count, *arguments)

    def launch_grid(self, kernel: Kernel, grid: Any, block: Any, *arguments: Any) -> None:
        kernel.launch(grid, block, self.stream, [x.block.array if type(x) is Tensor else x for x in arguments])

    def resident(self, x: Operand) -> Tensor:
        """Return `x` on the GPU. A host array may be changed or freed as soon as this returns."""
        if isinstance(x, Tensor):
            return x
        tensor = self.empty(x.shape, x.dtype)
        if x.size:
            staged = self._take(self._staging, x.size, x.dtype)
            staged.array[: x.size].reshape(x.shape)[...] = x
            tensor.elements.copy_to_device(staged.array[: x.size], self.stream)
            self.keep_while_queued(staged)
        return tensor

    def keepable(self, tensor: Tensor) -> Tensor:
        """Return the tensor for a keeper that outlasts the run: a copy if it has one, as users may write to theirs."""
        kept = self.empty(tensor.shape, tensor.dtype) if tensor.block.has_keeper else tensor
        if kept is not tensor and tensor.size:
            kept.elements.copy_to_device(tensor.elements, self.stream)
        kept.block.has_keeper = True
        return kept

    def keep_while_queued(self, needed: object) -> None:
        self._waiter.submit(partial(_wait_for, self.stream, needed))

    async def off_loop(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may wait for the stream."""
        return await asyncio.wrap_future(self._waiter.submit(partial(function, *arguments)))

    def wait_for_stream(self) -> None:
        """Block until the work that is queued now has been done."""
        _wait_for(self.stream)

    def to_host(self, tensor: Tensor) -> Array:
        """Return a tensor's value on the host. It blocks until the tensor has been computed."""
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        staged = self._take(self._staging, tensor.size, tensor.dtype)
        elements = staged.array[: tensor.size]
        tensor.elements.copy_to_host(elements, self.stream)
        self.wait_for_stream()
        return np.array(elements).reshape(tensor.shape)

    def _take(self, pool: Pool, count: int, dtype: np.dtype[Any]) -> Block:
        try:
            return pool.take(count, dtype)
        except Exception:  # the driver's errors have different classes in different versions of numba-cuda
            self.handles.sweep()
            self.wait_for_stream()
            pool.free_idle()
        try:
            return pool.take(count, dtype)
        except Exception as error:
            size = count * dtype.itemsize
            raise ResourceExhaustedError(f"could not allocate {size} bytes for GPU {self.number}: {error}") from None


def open_gpu(number: int) -> None:
    """Open a GPU while planning, since a process's first use of one takes a good part of a second."""
    with cuda.gpus[number]:
        pass


def _wait_for(stream: Any, _needed: object = None) -> None:
    marker = cuda.event()
    marker.record(stream)
    marker.synchronize()


def _free(stream: Any, pools: list[Pool]) -> None:
    _wait_for(stream)
    for pool in pools:
        pool.free_all()
    if not IS_SIMULATED:  # Numba would put the freeing off, and then do it on any thread, with or without a context
        cuda.current_context().memory_manager.deallocations.clear()
