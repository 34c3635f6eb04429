"""Ops that measure, slice, reorder and join."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitflow.cuda.launchers.elementwise import filled
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.queues import Queue
from jitflow.cuda.strides import Window, copy, extracted, stand_in
from jitflow.dtypes import Array
from jitflow.ops.arguments import box


@launcher("Shape ShapeN Size Rank", measures=True, moves=True)
def measure(call: Call, *inputs: Tensor) -> list[Array]:
    return call.on_host([stand_in(x.shape) for x in inputs])


@launcher("Reshape ExpandDims", host=(1,), moves=True)
@launcher("Squeeze EnsureShape Snapshot", moves=True)
def reshape(call: Call, x: Tensor, *others: Array) -> list[Tensor]:
    return [x.reshape(*call.shapes(x, *others))]


@launcher("StridedSlice", host=(1, 2, 3), moves=True)
@launcher("Slice SplitV", host=(1, 2), moves=True)
@launcher("Transpose ReverseV2", host=(1,), moves=True)
@launcher("Split", host=(0,), moves=True)
@launcher("Unpack", moves=True)
def pick(call: Call, *inputs: Operand) -> list[Tensor]:
    """Copy the elements that the op's NumPy kernel, which gives views, would show."""
    (x,) = (x for x in inputs if isinstance(x, Tensor))
    if not x.ndim:
        return [x.reshape(*call.shapes(*inputs))]
    whole = stand_in(x.shape)
    views = call.on_host([whole if each is x else each for each in inputs])
    return [extracted(call.gpu, x, Window.shown_by(view, whole)) for view in views]


@launcher("BroadcastTo", host=(1,), moves=True)
def broadcast_to(call: Call, x: Tensor, shape: Array) -> list[Tensor]:
    return [extracted(call.gpu, x, Window.whole(x.shape).broadcast(*call.shapes(x, shape)))]


@launcher("Tile", host=(1,), moves=True)
def tile(call: Call, x: Tensor, multiples: Array) -> list[Tensor]:
    (shape,) = call.shapes(x, multiples)
    spread = tuple(size for pair in zip(multiples.tolist(), x.shape, strict=True) for size in pair)
    window = Window.whole(tuple(each for size in x.shape for each in (1, size))).broadcast(spread)
    return [extracted(call.gpu, x, window).reshape(shape)]


@launcher("Fill", host=(0,), moves=True)
def fill(call: Call, dims: Array, value: Tensor) -> list[Tensor]:
    return [extracted(call.gpu, value, Window.whole(()).broadcast(*call.shapes(dims, value)))]


@launcher("ZerosLike OnesLike")
def fill_like(call: Call, x: Tensor) -> list[Tensor]:
    return [filled(call.gpu, x.shape, x.dtype, call.node.op == "OnesLike")]


def _place(gpu: Queue, parts: Sequence[Tensor], result: Tensor, places: Callable[[Array], Sequence[Array]]) -> Tensor:
    """Copy each part to where its view of a stand-in for the result shows."""
    whole = stand_in(result.shape)
    pairs = zip(parts, places(whole), strict=True)
    copy(gpu, [(part, Window.whole(view.shape), Window.shown_by(view, whole)) for part, view in pairs], result)
    return result


@launcher("ConcatV2", host=(-1,), moves=True)
def concat(call: Call, *inputs: Any) -> list[Tensor]:
    *parts, axis = inputs
    result = call.gpu.empty(call.shapes(*inputs)[0], parts[0].dtype)
    ends = np.cumsum([part.shape[axis.item()] for part in parts[:-1]], dtype=np.int64)
    return [_place(call.gpu, parts, result, lambda whole: np.split(whole, ends, axis.item()))]


@launcher("Pack", moves=True)
def pack(call: Call, *parts: Tensor) -> list[Tensor]:
    result = call.gpu.empty(call.shapes(*parts)[0], parts[0].dtype)
    return [_place(call.gpu, parts, result, lambda whole: np.split(whole, len(parts), call.attrs["axis"]))]


@launcher("Pad", host=(1,), moves=True)
def pad(call: Call, x: Tensor, paddings: Array) -> list[Tensor]:
    result = filled(call.gpu, call.shapes(x, paddings)[0], x.dtype, 0)
    return [_place(call.gpu, [x], result, lambda whole: [whole[box(paddings[:, 0].tolist(), x.shape)]])]
