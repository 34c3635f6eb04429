"""Activation functions. The rarer ones come from their function bodies in ONNX's schemas."""

from __future__ import annotations

import math

from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    arange,
    choose,
    clip,
    equal,
    expand_dims,
    move_axis,
    product,
    reshape,
    shape_of,
    size_of,
    sizes_of,
    where,
)
from jitflow.ops.onnx.values import Value, cast, op
from jitflow.ops.static import normal_axis


@mapping("Relu")
def relu(x: Value) -> Value:
    return op("Relu", x)


@mapping("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return op("LeakyRelu", x, alpha=alpha)


@mapping("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return where(x < 0, x * slope, x)


@mapping("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    y = op("Elu", x)
    return y if alpha == 1 else where(x < 0, y * alpha, y)


@mapping("Selu")
def selu(x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return elu(x, alpha=alpha) * gamma


@mapping("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return op("Elu", x / alpha) * alpha if alpha > 0 else where(x < 0, op("Expm1", x / alpha) * alpha, x)


@mapping("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)


@mapping("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(x * alpha + beta, 0, 1)


@mapping("HardSwish")
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6)


@mapping("Gelu com.microsoft.Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    if choose("approximate", approximate, {"none": False, "tanh": True}):
        return x * 0.5 * (op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (op("Erf", x * math.sqrt(0.5)) + 1)


@mapping("com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu(x + bias)


@mapping("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@mapping("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * op("Sigmoid", x if alpha == 1 else x * alpha)


def _over_last_axis(name: str, x: Value) -> Value:
    if name != "Hardmax":
        return op(name, x)
    return cast(equal(arange(size_of(x, -1)), expand_dims(op("ArgMax", x, -1), -1)), x.dtype)


def _map_softmax(name: str) -> None:
    @mapping(name)
    def softmax(x: Value, *, opset: int, axis: int | None = None) -> Value:
        """Take the softmax. Before opset 13, all the axes from `axis` on count as one."""
        axis = (-1 if opset >= 13 else 1) if axis is None else axis
        if axis == -1 or normal_axis(axis, x.rank) == x.rank - 1:
            return _over_last_axis(name, x)
        if opset >= 13:
            return move_axis(_over_last_axis(name, move_axis(x, axis, -1)), -1, axis)
        sizes = sizes_of(x)
        return reshape(_over_last_axis(name, reshape(x, [*sizes[:axis], product(sizes[axis:])])), shape_of(x))


for _name in ("Softmax", "LogSoftmax", "Hardmax"):
    _map_softmax(_name)
