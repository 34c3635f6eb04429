"""What a launcher puts its work on: a GPU's stream, a CUDA graph that is being captured, or a dry run."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitflow.cuda.kernel import MOST_BLOCKS, Kernel
from jitflow.cuda.memory import Block, Operand, Tensor
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims

_ALIGNED_ADDRESS = 256


class Queue(ABC):
    stream: int
    driver: Any  # a `Driver` or a `Simulator`

    def __init__(self) -> None:
        self.guard: Tensor | None = None  # a bool; while it is false, kernels return at once
        self.fault: Tensor | None = None  # a bool that kernels set when an index is out of range, or an assertion fails
        self.nests: list[Any] | None = None  # if it is a list, loop nests are put there and not launched
        self.launches = self.bytes_taken = 0

    def empty(self, shape: Dims, dtype: Any) -> Tensor:
        self.bytes_taken += (size := math.prod(shape) * np.dtype(dtype).itemsize)
        return Tensor(self.take(size), shape, np.dtype(dtype))

    def fault_flag(self) -> Tensor:
        self.fault = self.fault or self.upload(np.array(False))
        return self.fault

    def resident(self, x: Operand) -> Tensor:
        """Return `x` on the GPU. A host array may be changed or freed as soon as this returns."""
        return x if isinstance(x, Tensor) else self.upload(x)

    def launch(self, kernel: Kernel, blocks: int, buffers: Sequence[Tensor], sizes: Sequence[int]) -> None:
        self.launches += 1
        guard = [(self.guard or buffers[0]).address, *(x.address for x in buffers), int(bool(self.guard))]
        self.driver.launch(self.stream, kernel, min(blocks, MOST_BLOCKS), [*guard, *map(int, sizes)])

    def call_library(self, function: Callable[..., bool], *arguments: Any) -> bool:
        """Call `function(queue, *arguments)`, which returns whether its library took the work."""
        self.launches += 1
        return function(self, *arguments)

    def end_segment(self, repeats: Tensor | None) -> None:  # noqa: B027
        """End the CUDA graph that is being captured, if one is. It is to be repeated while `repeats` is true."""

    @abstractmethod
    def take(self, size: int) -> Block:
        """Return so many bytes of the GPU's memory."""

    @abstractmethod
    def upload(self, x: Array) -> Tensor:
        """Return a copy of a host array."""

    @abstractmethod
    def library(self, kind: Callable[[Any], Any]) -> Any:
        """Return the session's one instance of a library's class for this GPU."""


class DryRun(Queue):
    """Collects the kernels that would be launched, so that they can be compiled beforehand. It touches no GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Kernel, None] = {}

    def take(self, size: int) -> Block:
        return Block(_ALIGNED_ADDRESS)

    def upload(self, x: Array) -> Tensor:
        return self.empty(x.shape, x.dtype)

    def launch(self, kernel: Kernel, blocks: int, buffers: Sequence[Tensor], sizes: Sequence[int]) -> None:
        self.kernels[kernel] = None
        self.launches += 1

    def call_library(self, function: Callable[..., bool], *arguments: Any) -> bool:
        self.launches += 1
        return True

    def library(self, kind: Callable[[Any], Any]) -> Any:
        raise NotImplementedError("a dry run calls no library")
