"""One GPU as one session uses it: a stream, memory, and copies to and from the host."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numba import cuda

from jitflow.cuda.handles import Handles
from jitflow.cuda.kernel import BLOCK_THREADS, MOST_BLOCKS, Kernel
from jitflow.cuda.kind import IS_SIMULATED
from jitflow.cuda.memory import Block, Operand, Pool, Tensor
from jitflow.dtypes import Array
from jitflow.errors import ResourceExhaustedError
from jitflow.ops.environment import Resources
from jitflow.ops.maths.layout import Dims

T = TypeVar("T")


class Gpu:
    """Work is queued within `with gpu.context:`, from any thread. Waiting is left to a thread of the GPU's own."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.context = cuda.gpus[number]
        self.handles = Handles()
        self._memory = Pool(cuda.device_array)
        self._staging = Pool(cuda.pinned_array)  # a copy from or to pageable memory would wait for the stream
        self._waiter = ThreadPoolExecutor(1, "jitflow-gpu")
        with self.context:
            self.stream = cuda.stream()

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
        """`x` on the GPU. A host array may be changed or freed as soon as this returns."""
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
        """The tensor for a keeper that outlasts the run. It is copied if it has one: users may write to theirs."""
        kept = self.empty(tensor.shape, tensor.dtype) if tensor.block.has_keeper else tensor
        if kept is not tensor and tensor.size:
            kept.elements.copy_to_device(tensor.elements, self.stream)
        kept.block.has_keeper = True
        return kept

    def keep_while_queued(self, needed: object) -> None:
        self._waiter.submit(self._within_context, self._wait, self._within_context(self._marker), needed)

    async def off_loop(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that may wait for the stream."""
        return await asyncio.wrap_future(self._waiter.submit(self._within_context, function, *arguments))

    def wait_for_stream(self) -> None:
        """Blocks until the work that is queued now has been done."""
        self._marker().synchronize()

    def to_host(self, tensor: Tensor) -> Array:
        """Blocks until the tensor has been computed."""
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        staged = self._take(self._staging, tensor.size, tensor.dtype)
        elements = staged.array[: tensor.size]
        tensor.elements.copy_to_host(elements, self.stream)
        self.wait_for_stream()
        return np.array(elements).reshape(tensor.shape)

    def _marker(self) -> Any:
        event = cuda.event()
        event.record(self.stream)
        return event

    @staticmethod
    def _wait(marker: Any, _needed: object) -> None:
        marker.synchronize()

    def _within_context(self, function: Callable[..., T], *arguments: Any) -> T:
        with self.context:
            return function(*arguments)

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
