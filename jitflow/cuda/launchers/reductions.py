"""Reductions, and softmax and cross entropy, which are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from jitflow.cuda.gpu import Gpu
from jitflow.cuda.kernel import Kernel, device_function
from jitflow.cuda.launchers.table import Call, has_floats, launcher
from jitflow.cuda.maps import compute
from jitflow.cuda.memory import Tensor
from jitflow.cuda.strides import Window, extracted, transposed
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ir.nests import REDUCERS
from jitflow.ops.maths.primitives import Scalar, convert
from jitflow.ops.maths.reductions import reduced_axes, value_range
from jitflow.ops.static import shape_text

_FAN_IN = 32  # how many elements one thread combines in one round


def _reducer(combine: Callable[[Any, Any], Any]) -> Kernel:
    """Return a kernel from [outer, length, inner] to [outer, parts, inner]. Neighbouring threads read neighbours."""
    combined = device_function(combine)

    def reduce(count: int, out: Any, x: Any, start: Any, length: int, parts: int, inner: int) -> None:
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            line, total = index // inner, start
            for place in range(line % parts, length, parts):
                total = combined(total, x[(line // parts * length + place) * inner + index % inner])
            out[index] = total

    return Kernel(reduce)


_KERNELS = {
    "Sum": _reducer(lambda a, b: a + b),
    "Prod": _reducer(lambda a, b: a * b),
    "Max": _reducer(lambda a, b: a if a > b or a != a else b),
    "Min": _reducer(lambda a, b: a if a < b or a != a else b),
}


def reduced(gpu: Gpu, x: Tensor, axes: Sequence[int], reducer: str) -> Tensor:
    """Return `x` reduced over the sorted `axes`, which stay in the result with size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    length = math.prod(x.shape[axis] for axis in axes)
    if axes and axes[-1] - axes[0] < len(axes):
        inner = math.prod(x.shape[axes[-1] + 1 :])
    else:
        x, inner = transposed(gpu, x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes]), 1
    lowest, highest = value_range(x.dtype)
    start = x.dtype.type({"Sum": 0, "Prod": 1, "Max": lowest, "Min": highest}[reducer])
    while length != 1:
        parts = max(-(-length // _FAN_IN), 1)
        totals = gpu.empty((math.prod(shape) * parts,), x.dtype)
        gpu.launch(_KERNELS[reducer], totals.size, totals, x, start, length, parts, inner)
        x, length = totals, parts
    return x.reshape(shape)


@launcher("Sum Prod Max Min Any All", host=(1,))
def reduce(call: Call, x: Tensor, indices: Array) -> list[Tensor]:
    axes = reduced_axes(indices.ravel().tolist(), x.ndim)
    return [reduced(call.gpu, x, axes, REDUCERS[call.node.op]).reshape(*call.shapes(x, indices))]


@launcher("Mean", host=(1,), accepts=has_floats)
def mean(call: Call, x: Tensor, indices: Array) -> list[Tensor]:
    (total,) = reduce(call, x, indices)
    return compute(call.gpu, np.divide, total, np.array(x.size // max(total.size, 1), x.dtype))


@launcher("BiasAddGrad", accepts=lambda node: node.attrs["data_format"] == "NHWC")
def bias_gradient(call: Call, dy: Tensor) -> list[Tensor]:
    (shape,) = call.shapes(dy)
    return [reduced(call.gpu, dy, range(dy.ndim - 1), "Sum").reshape(shape)]


@Kernel
def _find(count: int, out: Any, x: Any, worst: Any, wants_largest: bool, length: int, inner: int) -> None:
    """Find the index of each largest or least element. NaN never wins, and of equal values the first does."""
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        best, found = worst, 0
        for place in range(length):
            item = x[(index // inner * length + place) * inner + index % inner]
            if item > best if wants_largest else item < best:
                best, found = item, place
        out[index] = found


@launcher("ArgMax ArgMin", host=(1,), accepts=lambda node: node._output_types[0].itemsize >= 4)
def position(call: Call, x: Tensor, dimension: Array) -> list[Tensor]:
    result = call.gpu.empty(call.shapes(x, dimension)[0], call.node._output_types[0].dtype)
    axis, wants_largest = int(dimension) % x.ndim, call.node.op == "ArgMax"
    if not x.shape[axis]:
        raise InvalidArgumentError(f"axis {axis} of shape {shape_text(x.shape)} is empty")
    worst = x.dtype.type(value_range(x.dtype)[not wants_largest])
    call.gpu.launch(_find, result.size, result, x, worst, wants_largest, x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return [result]


def _along_rows(gpu: Gpu, x: Tensor, reducer: str) -> Tensor:
    return reduced(gpu, x, [x.ndim - 1], reducer)


def _shifted_and_weight(logit: Scalar, largest: Scalar) -> tuple[Scalar, Scalar]:
    shifted = logit - largest
    return shifted, np.exp(shifted)


def _softmax_parts(gpu: Gpu, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits less each row's greatest, their exponentials, and each row's total of those."""
    shifted, weights = compute(gpu, _shifted_and_weight, logits, _along_rows(gpu, logits, "Max"))
    return shifted, weights, _along_rows(gpu, weights, "Sum")


def _log_share(shifted: Scalar, total: Scalar) -> Scalar:
    return shifted - np.log(total)


@launcher("Softmax LogSoftmax")
def softmax(call: Call, logits: Tensor) -> list[Tensor]:
    call.shapes(logits)
    shifted, weights, total = _softmax_parts(call.gpu, logits)
    if call.node.op == "Softmax":
        return compute(call.gpu, np.divide, weights, total)
    return compute(call.gpu, _log_share, shifted, total)


def _dense_terms(shifted: Scalar, weight: Scalar, total: Scalar, label: Scalar) -> tuple[Scalar, Scalar]:
    return label * -_log_share(shifted, total), weight / total - label


@launcher("SoftmaxCrossEntropyWithLogits")
def cross_entropy(call: Call, logits: Tensor, labels: Tensor) -> list[Tensor]:
    rows, shape = call.shapes(logits, labels)
    logits = extracted(call.gpu, logits, Window.whole(logits.shape).broadcast(shape))
    losses, backprop = compute(call.gpu, _dense_terms, *_softmax_parts(call.gpu, logits), labels)
    return [_along_rows(call.gpu, losses, "Sum").reshape(rows), backprop]


def _sparse_terms(shifted: Scalar, weight: Scalar, total: Scalar, label: Scalar, column: Scalar) -> tuple[Scalar, ...]:
    is_chosen = label == column
    return np.where(is_chosen, -_log_share(shifted, total), 0), weight / total - convert(is_chosen, weight.dtype)


@launcher("SparseSoftmaxCrossEntropyWithLogits", host=(1,))
def sparse_cross_entropy(call: Call, logits: Tensor, labels: Array) -> list[Tensor]:
    rows, (_, classes) = call.shapes(logits, labels)
    invalid = labels[(labels < 0) | (labels >= classes)]
    if invalid.size:
        raise InvalidArgumentError(f"label {invalid[0]} is out of range for {classes} classes")
    columns = np.arange(classes, dtype=labels.dtype)
    losses, backprop = compute(call.gpu, _sparse_terms, *_softmax_parts(call.gpu, logits), labels[:, None], columns)
    return [_along_rows(call.gpu, losses, "Sum").reshape(rows), backprop]
