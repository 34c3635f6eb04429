"""Gathers, and slices and updates at computed places.

An index on the host is checked there, so that a bad one fails its own node. One on the GPU, as in a CUDA graph, is
checked by the kernel, which then sets the queue's fault flag.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitflow.cuda.expressions import KernelWriter
from jitflow.cuda.kernel import BLOCK_THREADS
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Operand, Tensor
from jitflow.cuda.queues import Queue
from jitflow.cuda.strides import Window, copies_of, copy, extracted, stand_in
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_indices, exact
from jitflow.ops.arrays.gathering import gathered_shape
from jitflow.ops.flow.loop_program import DYNAMIC_SLICE, DYNAMIC_UPDATE, dynamic_slice
from jitflow.ops.static import unify


def gathered(queue: Queue, params: Tensor, indices: Operand, axis: int) -> Tensor:
    result = queue.empty(exact(gathered_shape(params.shape, indices.shape, axis, 0)), params.dtype)
    if not result.size:
        return result
    if not isinstance(indices, Tensor):
        check_indices(indices, params.shape[axis])
    fault = queue.fault_flag() if isinstance(indices, Tensor) else queue.empty((), bool)
    writer = KernelWriter({"out": params.dtype, "params": params.dtype, "indices": indices.dtype, "fault": fault.dtype})
    sizes = math.prod(params.shape[axis % params.ndim + 1 :]), indices.size, params.shape[axis]
    inner, picks, rows = map(writer.size, sizes)
    with writer.grid_loop(result.size):
        writer.add(f"pick = quotient(index, {inner})", f"outer = quotient(pick, {picks})")
        writer.add(f"row = as_int64(indices[pick - outer * {picks}])")
        with writer.block(f"if 0 <= row < {rows}"):
            writer.add(f"out[index] = params[(outer * {rows} + row - pick) * {inner} + index]")
        with writer.block("else"):
            writer.add("fault[0] = True")
    buffers = [result, params, queue.resident(indices), fault]
    queue.launch(writer.kernel(), -(-result.size // BLOCK_THREADS), buffers, writer.sizes)
    return result


@launcher("Gather", host=(1,), indices=slice(1, 2), moves=True)
def gather_rows(call: Call, params: Tensor, indices: Operand) -> list[Tensor]:
    return [gathered(call.gpu, params, indices, 0)]


@launcher("GatherV2", host=(1, 2), indices=slice(1, 2), moves=True, accepts=lambda node: not node.attrs["batch_dims"])
def gather(call: Call, params: Tensor, indices: Operand, axis: Array) -> list[Tensor]:
    call.shapes(params, indices, axis)
    return [gathered(call.gpu, params, indices, axis.item())]


@launcher(DYNAMIC_SLICE, indices=slice(1, None), moves=True)
def slice_at(call: Call, x: Tensor, *indices: Any) -> list[Tensor]:
    span, wraps = call.attrs["span"], call.attrs["wraps"]
    window = _window_at(x, indices, wraps, span)
    if not any(isinstance(index, Tensor) for index in indices):
        return [extracted(call.gpu, x, window)]
    result = call.gpu.empty(window.shape, x.dtype)
    _move(call.gpu, "part[index] = whole[start + index]", x, result, indices, wraps, span)
    return [result]


@launcher(DYNAMIC_UPDATE, indices=slice(2, None), moves=True)
def update_at(call: Call, x: Tensor, row: Tensor, *indices: Any) -> list[Tensor]:
    window = _window_at(x, indices, wraps=False, span=0)
    unify(window.shape, row.shape)
    (result,) = [x] if call.in_place else copies_of(call.gpu, [x])
    if any(isinstance(index, Tensor) for index in indices):
        _move(call.gpu, "whole[start + index] = part[index]", result, row, indices, wraps=False, span=0)
    else:
        copy(call.gpu, [(row, Window.whole(row.shape), window)], result)
    return [result]


def _window_at(x: Tensor, indices: Sequence[Operand], wraps: bool, span: int) -> Window:
    """Return the window that the indices pick, with 0 for each that is on the GPU. It checks the others."""
    if any(index.ndim for index in indices):
        raise InvalidArgumentError("the indices must be scalars")
    known, whole = [np.array(0) if isinstance(index, Tensor) else index for index in indices], stand_in(x.shape)
    view = dynamic_slice(whole[..., None], known, wraps=wraps, span=span)[..., 0]  # a view even of one element
    return Window.shown_by(view, whole)


def _move(
    queue: Queue, assignment: str, whole: Tensor, part: Tensor, indices: Sequence[Operand], wraps: bool, span: int
) -> None:
    names = {f"place{axis}": queue.resident(index) for axis, index in enumerate(indices)}
    buffers = {"whole": whole, "part": part, "fault": queue.fault_flag(), **names}
    writer = KernelWriter({name: x.dtype for name, x in buffers.items()})
    writer.add("start = as_int64(0)")
    for axis, (name, size, stride) in enumerate(
        zip(names, whole.shape, Window.whole(whole.shape).strides, strict=False)
    ):
        writer.add(f"at = as_int64({name}[0])")
        is_spanned = span and axis == len(names) - 1
        writer.add(*[f"at += {writer.size(size)} if at < 0 else 0"] if wraps and not is_spanned else [])
        with writer.block(f"if not 0 <= at <= {writer.size(size - (span if is_spanned else 1))}"):
            writer.add("fault[0] = True", "return")
        writer.add(f"start += at * {writer.size(stride)}")
    with writer.grid_loop(part.size):
        writer.add(assignment)
    queue.launch(writer.kernel(), part.size // BLOCK_THREADS + 1, list(buffers.values()), writer.sizes)
