"""Biases, activation functions, and the ops that compute their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import Kernel
from jitflow.ops.maths.arithmetic import add
from jitflow.ops.maths.casts import conjugate
from jitflow.ops.maths.elementwise import elementwise, unary
from jitflow.ops.maths.layout import Layout
from jitflow.ops.maths.primitives import Scalar

_SELU_SCALE = 1.0507009873554805
_SELU_SCALED_ALPHA = 1.7580993408473768
_BIAS_ARGS = "value: T, bias: T -> output: T"


def _activation(name: str, types: str) -> Callable[[Kernel], Kernel]:
    return elementwise(name, "features: T -> activations: T", f"T: {types}")


def _backprop(name: str, types: str, given: str = "features") -> Callable[[Kernel], Kernel]:
    return elementwise(name, f"gradients: T, {given}: T -> backprops: T", f"T: {types}", layout=Layout.SAME)


def _gradient_from_output(names: str) -> Callable[[Kernel], Kernel]:
    return elementwise(names, "y: T, dy: T -> z: T", "T: float|complex", layout=Layout.SAME)


def has_channels_first(data_format: str) -> bool:
    if data_format not in ("NHWC", "NCHW"):
        raise InvalidArgumentError(f"attr 'data_format' must be NHWC or NCHW, not {data_format!r:.60}")
    return data_format == "NCHW"


def _bias_layout(attrs: Attrs) -> Layout:
    return Layout.CHANNELS_FIRST if has_channels_first(attrs["data_format"]) else Layout.CHANNELS_LAST


@elementwise("BiasAdd", _BIAS_ARGS, "T: number", layout=_bias_layout)
def bias_add(value: Scalar, bias: Scalar, *, data_format: str = "NHWC") -> Scalar:
    return value + bias


elementwise("BiasAddV1", _BIAS_ARGS, "T: number", layout=Layout.CHANNELS_LAST)(add)


@_activation("Relu", "real")
def relu(x: Scalar) -> Scalar:
    return np.maximum(x, 0)


@_activation("Relu6", "real")
def relu6(x: Scalar) -> Scalar:
    return np.minimum(np.maximum(x, 0), 6)


@_activation("LeakyRelu", "float = float32")
def leaky_relu(x: Scalar, *, alpha: float = 0.2) -> Scalar:
    return np.where(x > 0, x, x * _as_stored(alpha))


@_activation("Elu", "float")
def elu(x: Scalar) -> Scalar:
    return np.where(x < 0, np.expm1(x), x)


@_activation("Selu", "float")
def selu(x: Scalar) -> Scalar:
    return np.where(x < 0, _SELU_SCALED_ALPHA * np.expm1(x), _SELU_SCALE * x)


@_activation("Softplus", "float")
def softplus(x: Scalar) -> Scalar:
    linear_from = -math.log(np.finfo(x.dtype).eps) - 2
    return np.where(x > linear_from, x, np.log1p(np.exp(x)))


@_activation("Softsign", "float")
def softsign(x: Scalar) -> Scalar:
    return x / (1 + np.abs(x))


@unary("Sigmoid", "float|complex")
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + np.exp(-x))


@_backprop("ReluGrad", "real")
def relu_gradient(dy: Scalar, x: Scalar) -> Scalar:
    return dy * (x > 0)


@_backprop("Relu6Grad", "real")
def relu6_gradient(dy: Scalar, x: Scalar) -> Scalar:
    return dy * ((x > 0) & (x < 6))


@_backprop("LeakyReluGrad", "float = float32")
def leaky_relu_gradient(dy: Scalar, x: Scalar, *, alpha: float = 0.2) -> Scalar:
    return np.where(x > 0, dy, dy * _as_stored(alpha))


@_backprop("EluGrad", "float", "outputs")
def elu_gradient(dy: Scalar, y: Scalar) -> Scalar:
    return np.where(y < 0, (y + 1) * dy, dy)


@_backprop("SeluGrad", "float", "outputs")
def selu_gradient(dy: Scalar, y: Scalar) -> Scalar:
    return dy * np.where(y >= 0, _SELU_SCALE, y + _SELU_SCALED_ALPHA)


@_backprop("SoftplusGrad", "float")
def softplus_gradient(dy: Scalar, x: Scalar) -> Scalar:
    return dy / (np.exp(-x) + 1)


@_backprop("SoftsignGrad", "float")
def softsign_gradient(dy: Scalar, x: Scalar) -> Scalar:
    denominator = 1 + np.abs(x)
    return dy / (denominator * denominator)


@_gradient_from_output("SigmoidGrad")
def sigmoid_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return dy * (y * (1 - y))


@_gradient_from_output("TanhGrad")
def tanh_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return dy * (1 - y * y)


@_gradient_from_output("SqrtGrad")
def sqrt_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return np.where(dy == 0, 0, 0.5 * dy / conjugate(y))


@_gradient_from_output("RsqrtGrad")
def rsqrt_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return np.where(dy == 0, 0, -0.5 * (dy * conjugate(y)) * conjugate(y * y))


@_gradient_from_output("ReciprocalGrad InvGrad")
def reciprocal_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return np.where(dy == 0, 0, -dy * conjugate(y * y))


def _as_stored(attr: float) -> float:
    """A GraphDef holds a float attr in 32 bits, so a graph and its export agree only if it is rounded here too."""
    return float(np.float32(attr))
