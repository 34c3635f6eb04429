"""Strided access to flat arrays, and copies that use it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitflow.cuda.memory import Tensor
from jitflow.cuda.nests import launch_nests
from jitflow.cuda.queues import Queue
from jitflow.dtypes import Array
from jitflow.ir.expressions import Read
from jitflow.ir.nests import Nest, Write
from jitflow.ops.maths.layout import Dims

_PARTS_PER_KERNEL = 8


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

    def read(self, number: int) -> Read:
        """Return the step that reads this window of an input."""
        return Read(number, self.start, self.strides)


def stand_in(shape: Dims) -> Array:
    """Return an array on which NumPy can work out a window. Its memory is never touched, and so costs nothing."""
    return np.empty(shape, np.uint8)


def copy(gpu: Queue, parts: Sequence[tuple[Tensor, Window, Window]], target: Tensor) -> None:
    """Copy from each tensor's first window to its second one, which is of the target."""
    for first in range(0, len(parts), _PARTS_PER_KERNEL):
        tensors, reads, writes = zip(*parts[first : first + _PARTS_PER_KERNEL], strict=True)
        launch_nests(gpu, list(map(_copying, range(len(reads)), reads, writes)), tensors, [target])


def _copying(number: int, read: Window, written: Window) -> Nest:
    axes = [axis for axis, size in enumerate(read.shape) if size != 1]
    dims, source, target = (tuple(each[axis] for axis in axes) for each in (read.shape, read.strides, written.strides))
    return Nest(dims, (Read(number, read.start, source),), (Write(0, 0, written.start, target),)).coalesced()


def extracted(gpu: Queue, x: Tensor, window: Window) -> Tensor:
    """Return the window's elements as a tensor. They are not copied if they are the first of `x`, in order."""
    whole = Window.whole(window.shape)
    if _copying(0, window, whole) == _copying(0, whole, whole):
        return x.reshape(window.shape)
    copy(gpu, [(x, window, whole)], result := gpu.empty(window.shape, x.dtype))
    return result


def copy_each(gpu: Queue, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Copy the first of each pair to the second. No target may be another pair's source."""
    for first in range(0, len(pairs), _PARTS_PER_KERNEL):
        sources, targets = zip(*pairs[first : first + _PARTS_PER_KERNEL], strict=True)
        nests = [Nest((x.size,), (Read(k, 0, (1,)),), (Write(0, k, 0, (1,)),)) for k, x in enumerate(sources)]
        launch_nests(gpu, nests, sources, targets)


def copies_of(gpu: Queue, tensors: Sequence[Tensor]) -> list[Tensor]:
    copy_each(gpu, pairs := [(x, gpu.empty(x.shape, x.dtype)) for x in tensors])
    return [target for _, target in pairs]
