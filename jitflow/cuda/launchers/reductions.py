"""Reductions, the positions of extremes, softmax and cross entropy."""

from __future__ import annotations

import math

import numpy as np

from jitflow.cuda.launchers.rows import Rows
from jitflow.cuda.launchers.table import Call, launcher
from jitflow.cuda.memory import Tensor
from jitflow.dtypes import Array, as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.graph.node import traits_of
from jitflow.ir.expressions import Literal
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.maths.reductions import reduced_axes, value_range
from jitflow.ops.static import shape_text


@launcher("Sum Mean Prod Max Min Any All", host=(1,))
@launcher("BiasAddGrad", accepts=lambda node: node.attrs["data_format"] == "NHWC")
def reduce(call: Call, x: Tensor, *indices: Array) -> list[Tensor]:
    shapes = call.shapes(x, *indices)
    axes = reduced_axes(indices[0].ravel().tolist(), x.ndim) if indices else range(x.ndim - 1)
    rows, divisor = Rows(call, x.shape, axes), math.prod(x.shape[axis] for axis in axes if call.node.op == "Mean")
    total = rows.reduce(traits_of(call.node).reducer or "Sum", rows.read(x), divisor=divisor)
    return rows.launch(shapes, [total]) if axes else [x]


def _lowest_for_nan(x: Scalar) -> Scalar:
    return np.where(x != x, value_range(x.dtype)[0], x)


def _highest_for_nan(x: Scalar) -> Scalar:
    return np.where(x != x, value_range(x.dtype)[1], x)


def place_if_equal(x: Scalar, best: Scalar, place: Scalar) -> Scalar:
    return np.where(x == best, place, value_range(place.dtype)[1])


@launcher("ArgMax ArgMin", host=(1,), accepts=lambda node: node._output_types[0].itemsize >= 4)
def position(call: Call, x: Tensor, dimension: Array) -> list[Tensor]:
    """Find the index of each largest or least element. NaN never wins, and of equal values the first does."""
    shapes, axis, reducer = call.shapes(x, dimension), int(dimension) % x.ndim, call.node.op.removeprefix("Arg")
    if not x.shape[axis]:
        raise InvalidArgumentError(f"axis {axis} of shape {shape_text(x.shape)} is empty")
    rows = Rows(call, x.shape, [axis])
    item = rows.call(_lowest_for_nan if reducer == "Max" else _highest_for_nan, rows.read(x))
    place = rows.read(np.arange(x.shape[axis], dtype=rows.dtype.dtype).reshape(-1, *[1] * (x.ndim - axis - 1)))
    best = rows.reduce(reducer, item, as_dtype(x.dtype))
    return rows.launch(shapes, [rows.reduce("Min", rows.call(place_if_equal, item, best, place))])


@launcher("Softmax LogSoftmax")
def softmax(call: Call, logits: Tensor) -> list[Tensor]:
    shapes, rows = call.shapes(logits), Rows(call, logits.shape, [logits.ndim - 1])
    return rows.launch(shapes, [], [rows.softmax(rows.read(logits), rows.dtype, call.node.op == "LogSoftmax")])


@launcher("SoftmaxCrossEntropyWithLogits")
def cross_entropy(call: Call, logits: Tensor, labels: Tensor) -> list[Tensor]:
    shapes = call.shapes(logits, labels)
    rows = Rows(call, shapes[1], [1])
    x, label, dtype = rows.read(logits), rows.read(labels), rows.dtype
    loss = rows.reduce("Sum", rows.apply("Mul", dtype, label, rows.apply("Neg", dtype, rows.softmax(x, dtype, True))))
    return rows.launch(shapes, [loss], [rows.apply("Sub", dtype, rows.softmax(x, dtype, False), label)])


@launcher("SparseSoftmaxCrossEntropyWithLogits", host=(1,))
def sparse_cross_entropy(call: Call, logits: Tensor, labels: Array) -> list[Tensor]:
    shapes, classes = call.shapes(logits, labels), logits.shape[1]
    if (invalid := labels[(labels < 0) | (labels >= classes)]).size:
        raise InvalidArgumentError(f"label {invalid[0]} is out of range for {classes} classes")
    rows = Rows(call, logits.shape, [1])
    x, dtype = rows.read(logits), rows.dtype
    is_chosen = rows.call(np.equal, rows.read(labels[:, None]), rows.read(np.arange(classes, dtype=labels.dtype)))
    zero, one = (rows.add(Literal.of(np.array(number), dtype)) for number in (0, 1))
    loss = rows.apply("SelectV2", dtype, is_chosen, rows.apply("Neg", dtype, rows.softmax(x, dtype, True)), zero)
    backprop = rows.apply(
        "Sub", dtype, rows.softmax(x, dtype, False), rows.apply("SelectV2", dtype, is_chosen, one, zero)
    )
    return rows.launch(shapes, [rows.reduce("Sum", loss)], [backprop])
