"""Gradients of elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jitflow.ops.gradients.terms import (
    Applied,
    Call,
    Forward,
    Gradients,
    Term,
    Unknown,
    Zeros,
    cast,
    conj,
    joined,
    ops,
    rule,
    span,
    unbroadcast,
    where,
)

_ROOT_PI = math.sqrt(math.pi)
_CONJUGATING = ("SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad")  # they take the conjugate of y themselves

# The derivative, from the input and the output.
_SLOPES: dict[str, Callable[[Term, Term], Term]] = {
    "Square": lambda x, y: 2 * x,
    "Exp": lambda x, y: y,
    "Expm1": lambda x, y: ops.Exp(x),
    "Log": lambda x, y: 1 / x,
    "Log1p": lambda x, y: 1 / (1 + x),
    "Sin": lambda x, y: ops.Cos(x),
    "Cos": lambda x, y: -ops.Sin(x),
    "Tan": lambda x, y: 1 + y * y,
    "Asin": lambda x, y: 1 / ops.Sqrt(1 - x * x),
    "Acos": lambda x, y: -1 / ops.Sqrt(1 - x * x),
    "Atan": lambda x, y: 1 / (1 + x * x),
    "Sinh": lambda x, y: ops.Cosh(x),
    "Cosh": lambda x, y: ops.Sinh(x),
    "Asinh": lambda x, y: 1 / ops.Cosh(y),
    "Acosh": lambda x, y: 1 / ops.Sinh(y),
    "Atanh": lambda x, y: 1 / (1 - x * x),
    "Abs": lambda x, y: ops.Sign(x),
    "Softplus": lambda x, y: ops.Sigmoid(x),
    "Erf": lambda x, y: 2 / _ROOT_PI * ops.Exp(-x * x),
    "Erfc": lambda x, y: -2 / _ROOT_PI * ops.Exp(-x * x),
    "Erfinv": lambda x, y: _ROOT_PI / 2 * ops.Exp(y * y),
    "Ndtri": lambda x, y: math.sqrt(2 * math.pi) * ops.Exp(y * y / 2),
    "Lgamma": lambda x, y: ops.Digamma(x),
    "Digamma": lambda x, y: ops.Polygamma(1, x),
}


@rule(" ".join(_SLOPES))
def _by_slope(node: Applied, dy: Term) -> Gradients:
    return [dy * conj(_SLOPES[node.op](node.x, node.y), node.x)]


@rule("Sigmoid Tanh Sqrt Rsqrt Reciprocal Inv")
def _from_output(node: Applied, dy: Term) -> Gradients:
    return [Call(f"{node.op}Grad", [node.y if f"{node.op}Grad" in _CONJUGATING else conj(node.y, node.y), dy])]


@rule("Relu Relu6 Elu Selu")
def _activation(node: Applied, dy: Term) -> Gradients:
    return [Call(f"{node.op}Grad", [dy, node.y])]


@rule("LeakyRelu Softsign")
def _from_input(node: Applied, dy: Term) -> Gradients:
    return [Call(f"{node.op}Grad", [dy, node.x], node.settings("alpha"))]


@rule("Neg Conj CheckNumerics CheckNumericsV2")
def _same_op(node: Applied, dy: Term) -> Gradients:
    return [Call(node.op, [dy], node.settings("message"))]


@rule("Sign")
def _flat(node: Applied, dy: Term) -> Gradients:
    return [Zeros(node.x)]


@rule("AddN AccumulateNV2")
def _add_n(node: Applied, dy: Term) -> Gradients:
    return [dy] * len(node.inputs)


def _unbroadcast_all(node: Applied, parts: Any) -> Gradients:
    return [
        None if part is None else unbroadcast(part, x, node.inputs, node.y.shape)
        for x, part in zip(node.inputs, parts, strict=True)
    ]


def _chosen(takes_first: Term, dy: Term) -> tuple[Term, Term]:
    return where(takes_first, dy), where(takes_first, 0, dy)


def _power(dy: Term, x: Forward, y: Term, z: Term) -> tuple[Term, Term]:
    has_logarithm = ops.NotEqual(x, 0) if x.dtype.is_complex else x > 0
    return dy * conj(y * ops.Pow(x, y - 1), x), dy * conj(z * ops.Log(where(has_logarithm, x, 1)), x)


def _quotient(divide: Callable[..., Term]) -> Callable[..., tuple[Term, Term]]:
    return lambda dy, x, y, z: (divide(dy, conj(y, y)), -dy * conj(divide(z, y), y))


def _times_function(dy: Term, x: Forward, function: Term, slope: Term) -> tuple[Term, Term]:
    """Return the gradients of `x` times a function of the other input, given the slope of that product."""
    return dy * conj(function, x), dy * conj(slope, x)


def _clipped(dy: Term, x: Term, low: Term, high: Term, _: Term) -> tuple[Term, Term, Term]:
    return where(ops.LogicalOr(x < low, x > high), 0, dy), where(x < low, dy), where(x > high, dy)


def _truncated(x: Term) -> Term:
    return ops.Sign(x) * ops.Floor(ops.Abs(x))


# The gradient for each input before it is summed to that input's shape, from dy, the inputs and the output.
_PARTS: dict[str, Callable[..., Any]] = {
    "Add AddV2": lambda dy, x, y, z: (dy, dy),
    "Sub": lambda dy, x, y, z: (dy, -dy),
    "Mul": lambda dy, x, y, z: (dy * conj(y, y), dy * conj(x, x)),
    "MulNoNan": lambda dy, x, y, z: (ops.MulNoNan(dy, conj(y, y)), ops.MulNoNan(conj(x, x), dy)),
    "Div RealDiv": _quotient(ops.RealDiv),
    "DivNoNan": _quotient(ops.DivNoNan),
    "Xdivy": lambda dy, x, y, z: _times_function(dy, x, where(ops.Equal(x, 0), 0, 1 / y), ops.Xdivy(-x, y * y)),
    "Xlogy": lambda dy, x, y, z: _times_function(dy, x, ops.Log(y), ops.Xdivy(x, y)),
    "Xlog1py": lambda dy, x, y, z: _times_function(dy, x, ops.Log1p(y), ops.Xdivy(x, 1 + y)),
    "FloorMod": lambda dy, x, y, z: (dy, -dy * (x // y)),
    "Mod TruncateMod": lambda dy, x, y, z: (dy, -dy * _truncated(x / y)),
    "Pow": _power,
    "Maximum": lambda dy, x, y, z: _chosen(x >= y, dy),
    "Minimum": lambda dy, x, y, z: _chosen(x <= y, dy),
    "SquaredDifference": lambda dy, x, y, z: (2 * dy * (x - y), 2 * dy * (y - x)),
    "Atan2": lambda dy, y, x, z: (dy * x / (x * x + y * y), -dy * y / (x * x + y * y)),
    "NextAfter": lambda dy, x, y, z: (dy, None),
    "ClipByValue": _clipped,
    "SelectV2": lambda dy, condition, x, y, z: (None, *_chosen(condition, dy)),
    "Complex": lambda dy, x, y, z: (ops.Real(dy, Tout=x.dtype), ops.Imag(dy, Tout=x.dtype)),
    "Zeta": lambda dy, x, q, z: (Unknown(), -dy * x * ops.Zeta(x + 1, q)),
    "Polygamma": lambda dy, n, x, z: (Unknown(), dy * ops.Polygamma(n + 1, x)),
}
_BROADCASTING = {name: parts for names, parts in _PARTS.items() for name in names.split()}


@rule(" ".join(_BROADCASTING))
def _broadcasting(node: Applied, dy: Term) -> Gradients:
    return _unbroadcast_all(node, _BROADCASTING[node.op](dy, *node.inputs, node.y))


@rule("Select")
def _select(node: Applied, dy: Term) -> Gradients:
    zeros = ops.ZerosLike(dy)
    return [None, ops.Select(node.x, dy, zeros), ops.Select(node.x, zeros, dy)]


# The gradient ops are linear in the gradient that they take. This is their slope's derivative by their other input.
_BENDS_BY_OUTPUT: dict[str, Callable[[Term], Term]] = {
    "SigmoidGrad": lambda y: 1 - 2 * y,
    "TanhGrad": lambda y: -2 * y,
    "SqrtGrad": lambda y: -0.5 / (y * y),
    "RsqrtGrad": lambda y: -1.5 * y * y,
    "ReciprocalGrad": lambda y: -2 * y,
    "InvGrad": lambda y: -2 * y,
}
_BENDS: dict[str, Callable[[Term], Term]] = {
    "ReluGrad": ops.ZerosLike,
    "Relu6Grad": ops.ZerosLike,
    "LeakyReluGrad": ops.ZerosLike,
    "EluGrad": lambda y: where(y < 0, ops.OnesLike(y)),
    "SeluGrad": lambda y: where(y < 0, ops.OnesLike(y)),
    "SoftplusGrad": lambda x: ops.Sigmoid(x) * ops.Sigmoid(-x),
    "SoftsignGrad": lambda x: -2 * ops.Sign(x) / ops.Pow(1 + ops.Abs(x), 3),
}


@rule(" ".join(_BENDS_BY_OUTPUT))
def _output_gradient(node: Applied, dz: Term) -> Gradients:
    y, dy = node.inputs
    both = conj(dz, y) * dy if node.op in _CONJUGATING else dz * conj(dy, y)
    return [both * conj(_BENDS_BY_OUTPUT[node.op](y), y), Call(node.op, [conj(y, y), dz])]


@rule(" ".join(_BENDS))
def _activation_gradient(node: Applied, dz: Term) -> Gradients:
    dy, x = node.inputs
    return [Call(node.op, [dz, x], node.settings("alpha")), dz * dy * _BENDS[node.op](x)]


@rule("BiasAdd BiasAddV1")
def _bias_add(node: Applied, dy: Term) -> Gradients:
    if node.attrs.get("data_format") == "NCHW" or node.x.dims is None:
        return [dy, ops.BiasAddGrad(dy, **node.settings("data_format"))]
    return [dy, ops.Sum(dy, span(0, node.x.rank - 1))]


@rule("BiasAddGrad")
def _bias_add_gradient(node: Applied, dy: Term) -> Gradients:
    if node.attrs["data_format"] == "NCHW":
        dy = ops.Reshape(dy, joined([-1], ops.Fill([node.x.rank - 2], 1)))
    return [ops.BroadcastTo(dy, node.x.shape)]


@rule("Cast")
def _cast(node: Applied, dy: Term) -> Gradients:
    return [cast(dy, node.x.dtype)]


@rule("Real")
def _real(node: Applied, dy: Term) -> Gradients:
    return [ops.Complex(dy, 0, Tout=node.x.dtype)]


@rule("Imag")
def _imag(node: Applied, dy: Term) -> Gradients:
    return [ops.Complex(0, dy, Tout=node.x.dtype)]


@rule("Angle")
def _angle(node: Applied, dy: Term) -> Gradients:
    return [ops.Complex(0, dy, Tout=node.x.dtype) / ops.Conj(node.x)]


@rule("ComplexAbs")
def _complex_abs(node: Applied, dy: Term) -> Gradients:
    return [ops.Complex(ops.DivNoNan(dy, node.y), 0, Tout=node.x.dtype) * node.x]


@rule("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantise(node: Applied, dy: Term) -> Gradients:
    """The straight-through estimate: rounding is taken to change nothing."""
    attrs = node.settings("min max num_bits narrow_range")
    return Call(f"{node.op}Gradient", [dy, *node.inputs], attrs).outputs(len(node.inputs))
