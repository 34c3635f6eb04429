"""Biases, activation functions, and the ops that compute their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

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

_Curvature = Callable[[Any, Any], Any]


def _activation(name: str, types: str, **traits: Any) -> Callable[[Kernel], Kernel]:
    return elementwise(name, "features: T -> activations: T", f"T: {types}", **traits)


def _backprop(
    name: str, types: str, curvature: _Curvature, given: str = "features", cost: int = 1
) -> Callable[[Kernel], Kernel]:
    """Define the op that multiplies a gradient by an activation's slope, whose own derivative is `curvature`."""

    def gradient(ops: Any, dz: Any, dy: Any, x: Any, z: Any, *, alpha: float | None = None) -> tuple[Any, Any]:
        attrs = {} if alpha is None else {"alpha": alpha}
        return getattr(ops, name)(dz, x, **attrs), dz * dy * curvature(ops, x)

    args = f"gradients: T, {given}: T -> backprops: T"
    return elementwise(name, args, f"T: {types}", layout=Layout.SAME, gradient=gradient, cost=cost)


def _gradient_from_output(
    names: str, curvature: _Curvature, *, conjugates: bool = False, cost: int = 1
) -> Callable[[Kernel], Kernel]:
    """Define such an op whose slope comes from the output `y`. One that `conjugates` does that to `y` itself."""

    def gradient(ops: Any, dz: Any, y: Any, dy: Any, z: Any) -> tuple[Any, Any]:
        both = ops.conj(dz, y) * dy if conjugates else dz * ops.conj(dy, y)
        return both * ops.conj(curvature(ops, y), y), getattr(ops, names.split()[0])(ops.conj(y, y), dz)

    args = "y: T, dy: T -> z: T"
    return elementwise(names, args, "T: float|complex", layout=Layout.SAME, gradient=gradient, cost=cost)


def _flat(ops: Any, x: Any) -> Any:
    return ops.ZerosLike(x)


def _one_if_negative(ops: Any, y: Any) -> Any:
    return ops.where(y < 0, ops.OnesLike(y))


def has_channels_first(data_format: str) -> bool:
    if data_format not in ("NHWC", "NCHW"):
        raise InvalidArgumentError(f"attr 'data_format' must be NHWC or NCHW, not {data_format!r:.60}")
    return data_format == "NCHW"


def _bias_layout(attrs: Attrs) -> Layout:
    return Layout.CHANNELS_FIRST if has_channels_first(attrs["data_format"]) else Layout.CHANNELS_LAST


def _bias_gradient(ops: Any, dy: Any, x: Any, bias: Any, y: Any, *, data_format: str = "NHWC") -> tuple[Any, Any]:
    if data_format == "NCHW" or x.dims is None:
        return dy, ops.BiasAddGrad(dy, data_format=data_format)
    return dy, ops.Sum(dy, ops.Range(0, x.rank - 1, 1))


@elementwise("BiasAdd", _BIAS_ARGS, "T: number", layout=_bias_layout, gradient=_bias_gradient, adds=True)
def bias_add(value: Scalar, bias: Scalar, *, data_format: str = "NHWC") -> Scalar:
    return value + bias


elementwise("BiasAddV1", _BIAS_ARGS, "T: number", layout=Layout.CHANNELS_LAST, gradient=_bias_gradient)(add)


@_activation("Relu", "real", gradient=lambda ops, dy, x, y: ops.ReluGrad(dy, y))
def relu(x: Scalar) -> Scalar:
    return np.maximum(x, 0)


@_activation("Relu6", "real", gradient=lambda ops, dy, x, y: ops.Relu6Grad(dy, y))
def relu6(x: Scalar) -> Scalar:
    return np.minimum(np.maximum(x, 0), 6)


@_activation(
    "LeakyRelu", "float = float32", gradient=lambda ops, dy, x, y, *, alpha: ops.LeakyReluGrad(dy, x, alpha=alpha)
)
def leaky_relu(x: Scalar, *, alpha: float = 0.2) -> Scalar:
    return np.where(x > 0, x, x * _as_stored(alpha))


@_activation("Elu", "float", gradient=lambda ops, dy, x, y: ops.EluGrad(dy, y), cost=20)
def elu(x: Scalar) -> Scalar:
    return np.where(x < 0, np.expm1(x), x)


@_activation("Selu", "float", gradient=lambda ops, dy, x, y: ops.SeluGrad(dy, y), cost=20)
def selu(x: Scalar) -> Scalar:
    return np.where(x < 0, _SELU_SCALED_ALPHA * np.expm1(x), _SELU_SCALE * x)


@_activation("Softplus", "float", derivative=lambda ops, x, y: ops.Sigmoid(x), cost=50)
def softplus(x: Scalar) -> Scalar:
    linear_from = -math.log(np.finfo(x.dtype).eps) - 2
    return np.where(x > linear_from, x, np.log1p(np.exp(x)))


@_activation("Softsign", "float", gradient=lambda ops, dy, x, y: ops.SoftsignGrad(dy, x), cost=8)
def softsign(x: Scalar) -> Scalar:
    return x / (1 + np.abs(x))


@unary("Sigmoid", "float|complex", gradient=lambda ops, dy, x, y: ops.SigmoidGrad(ops.conj(y, y), dy), cost=20)
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + np.exp(-x))


@_backprop("ReluGrad", "real", _flat)
def relu_gradient(dy: Scalar, x: Scalar) -> Scalar:
    return dy * (x > 0)


@_backprop("Relu6Grad", "real", _flat)
def relu6_gradient(dy: Scalar, x: Scalar) -> Scalar:
    return dy * ((x > 0) & (x < 6))


@_backprop("LeakyReluGrad", "float = float32", _flat)
def leaky_relu_gradient(dy: Scalar, x: Scalar, *, alpha: float = 0.2) -> Scalar:
    return np.where(x > 0, dy, dy * _as_stored(alpha))


@_backprop("EluGrad", "float", _one_if_negative, "outputs")
def elu_gradient(dy: Scalar, y: Scalar) -> Scalar:
    return np.where(y < 0, (y + 1) * dy, dy)


@_backprop("SeluGrad", "float", _one_if_negative, "outputs")
def selu_gradient(dy: Scalar, y: Scalar) -> Scalar:
    return dy * np.where(y >= 0, _SELU_SCALE, y + _SELU_SCALED_ALPHA)


@_backprop("SoftplusGrad", "float", lambda ops, x: ops.Sigmoid(x) * ops.Sigmoid(-x), cost=20)
def softplus_gradient(dy: Scalar, x: Scalar) -> Scalar:
    return dy / (np.exp(-x) + 1)


@_backprop("SoftsignGrad", "float", lambda ops, x: -2 * ops.Sign(x) / ops.Pow(1 + ops.Abs(x), 3), cost=8)
def softsign_gradient(dy: Scalar, x: Scalar) -> Scalar:
    denominator = 1 + np.abs(x)
    return dy / (denominator * denominator)


@_gradient_from_output("SigmoidGrad", lambda ops, y: 1 - 2 * y)
def sigmoid_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return dy * (y * (1 - y))


@_gradient_from_output("TanhGrad", lambda ops, y: -2 * y)
def tanh_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return dy * (1 - y * y)


@_gradient_from_output("SqrtGrad", lambda ops, y: -0.5 / (y * y), conjugates=True, cost=8)
def sqrt_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return np.where(dy == 0, 0, 0.5 * dy / conjugate(y))


@_gradient_from_output("RsqrtGrad", lambda ops, y: -1.5 * y * y, conjugates=True)
def rsqrt_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return np.where(dy == 0, 0, -0.5 * (dy * conjugate(y)) * conjugate(y * y))


@_gradient_from_output("ReciprocalGrad InvGrad", lambda ops, y: -2 * y, conjugates=True)
def reciprocal_gradient(y: Scalar, dy: Scalar) -> Scalar:
    return np.where(dy == 0, 0, -dy * conjugate(y * y))


def _as_stored(attr: float) -> float:
    """Round a float attr to 32 bits. A GraphDef holds it so, and a graph must agree with its export."""
    return float(np.float32(attr))
