"""Strided access to flat arrays, and the kernel that copies with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from jitflow.cuda.gpu import Gpu
from jitflow.cuda.kernel import Kernel, device_function
from jitflow.cuda.memory import Tensor
from jitflow.dtypes import Array
from jitflow.ops.maths.layout import Dims


class Window(NamedTuple):
    """Some of a tensor's elements, in some order. All three fields count elements."""

    shape: Dims
    start: int
    strides: Dims

    @staticmethod
    def whole(shape: Dims) -> Window:
        return Window(shape, 0, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @staticmethod
    def shown_by(view: Array, whole: Array) -> Window:
        """Return the window that a NumPy view of a `stand_in` shows."""
        assert not view.size or np.may_share_memory(view, whole)
        return Window(view.shape, view.ctypes.data - whole.ctypes.data, view.strides)

    def broadcast(self, shape: Dims) -> Window:
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return Window(shape, self.start, (0,) * (len(shape) - len(strides)) + strides)


def stand_in(shape: Dims) -> Array:
    """Return an array on which NumPy can work out a window. Its memory is never touched, and so costs nothing."""
    return np.empty(shape, np.uint8)


def coalesced(shape: Dims, strides: Sequence[Dims]) -> tuple[Dims, list[Dims]]:
    """Return the same accesses over as few axes as possible, and at least one."""
    axes: list[tuple[int, Dims]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size != 1:
            runs_on = axes and axes[-1][1] == tuple(step * size for step in steps)
            axes.append((size * axes.pop()[0] if runs_on else size, tuple(steps)))
    sizes, rows = zip(*axes or [(1, (1,) * len(strides))], strict=True)
    return sizes, list(zip(*rows, strict=True))


@device_function
def offset_of(index: int, shape: Dims, strides: Dims) -> int:
    offset = 0
    for axis in range(len(shape) - 1, 0, -1):
        offset += index % shape[axis] * strides[axis]
        index //= shape[axis]
    return offset + index * strides[0]


@Kernel
def _copy(count: int, shape: Dims, out: Any, to: int, to_strides: Dims, x: Any, start: int, strides: Dims) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[to + offset_of(index, shape, to_strides)] = x[start + offset_of(index, shape, strides)]


def copy(gpu: Gpu, source: Tensor, read: Window, target: Tensor, written: Window) -> None:
    shape, (to_strides, strides) = coalesced(read.shape, [written.strides, read.strides])
    gpu.launch(_copy, math.prod(shape), shape, target, written.start, to_strides, source, read.start, strides)


def extracted(gpu: Gpu, x: Tensor, window: Window) -> Tensor:
    """Return the window's elements as a tensor. They are not copied if they are the first of `x`, in order."""
    if not window.start and coalesced(window.shape, [window.strides])[1] == [(1,)]:
        return x.reshape(window.shape)
    result = gpu.empty(window.shape, x.dtype)
    copy(gpu, x, window, result, Window.whole(window.shape))
    return result


def transposed(gpu: Gpu, x: Tensor, order: Sequence[int]) -> Tensor:
    strides = Window.whole(x.shape).strides
    return extracted(gpu, x, Window(tuple(x.shape[axis] for axis in order), 0, tuple(strides[axis] for axis in order)))
