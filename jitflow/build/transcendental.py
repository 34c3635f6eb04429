"""Exponentials, logarithms, trigonometry and special functions, element by element."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jitflow.build.core import TensorLike, call, composite

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor


def exp(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `e ** x`."""
    return call("Exp", x, name=name)


def expm1(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `exp(x) - 1`, precise near 0."""
    return call("Expm1", x, name=name)


def log(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the natural logarithm."""
    return call("Log", x, name=name)


def log1p(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(1 + x)`, precise near 0."""
    return call("Log1p", x, name=name)


def xlogy(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * log(y)`, but 0 where `x` is 0."""
    return call("Xlogy", x, y, name=name)


def xlog1py(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Return `x * log1p(y)`, but 0 where `x` is 0."""
    return call("Xlog1py", x, y, name=name)


def sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    return call("Sigmoid", x, name=name)


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(1 + exp(features))`, without overflow."""
    return call("Softplus", features, name=name)


@composite
def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, without overflow."""
    return call("Neg", softplus(call("Neg", x)), name=name)


def sin(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the sine of `x` radians."""
    return call("Sin", x, name=name)


def cos(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the cosine of `x` radians."""
    return call("Cos", x, name=name)


def tan(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the tangent of `x` radians."""
    return call("Tan", x, name=name)


def asin(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse sine, from -pi/2 to pi/2."""
    return call("Asin", x, name=name)


def acos(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse cosine, from 0 to pi."""
    return call("Acos", x, name=name)


def atan(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse tangent, from -pi/2 to pi/2."""
    return call("Atan", x, name=name)


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Return the angle of the point (x, y)."""
    return call("Atan2", y, x, name=name)


def sinh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the hyperbolic sine."""
    return call("Sinh", x, name=name)


def cosh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the hyperbolic cosine."""
    return call("Cosh", x, name=name)


def tanh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return call("Tanh", x, name=name)


def asinh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic sine."""
    return call("Asinh", x, name=name)


def acosh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic cosine."""
    return call("Acosh", x, name=name)


def atanh(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent."""
    return call("Atanh", x, name=name)


def erf(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the error function."""
    return call("Erf", x, name=name)


def erfc(x: TensorLike, name: str | None = None) -> Tensor:
    """Return `1 - erf(x)`, precise for large `x`."""
    return call("Erfc", x, name=name)


def erfinv(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse of `erf`."""
    return call("Erfinv", x, name=name)


def ndtri(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the point below which a standard normal variable lies with probability `x`."""
    return call("Ndtri", x, name=name)


def lgamma(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the logarithm of the size of the gamma function."""
    return call("Lgamma", x, name=name)


def digamma(x: TensorLike, name: str | None = None) -> Tensor:
    """Return the derivative of `lgamma`."""
    return call("Digamma", x, name=name)


def polygamma(a: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Return the derivative of order `a` of `digamma`, at `x`."""
    return call("Polygamma", a, x, name=name)


def zeta(x: TensorLike, q: TensorLike, name: str | None = None) -> Tensor:
    """Return the Hurwitz zeta function: the sum of `(q + n) ** -x` over all `n` from 0."""
    return call("Zeta", x, q, name=name)
