"""Exponentials, logarithms, trigonometry and special functions, element by element."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jitflow.build.core import TensorLike, call, composite
from jitflow.build.templates import binary, unary

if TYPE_CHECKING:
    from jitflow.build.tensor import Tensor


exp = unary("exp", "Exp", "Return `e ** x`.")
expm1 = unary("expm1", "Expm1", "Return `exp(x) - 1`, precise near 0.")
log = unary("log", "Log", "Return the natural logarithm.")
log1p = unary("log1p", "Log1p", "Return `log(1 + x)`, precise near 0.")
xlogy = binary("xlogy", "Xlogy", "Return `x * log(y)`, but 0 where `x` is 0.")
xlog1py = binary("xlog1py", "Xlog1py", "Return `x * log1p(y)`, but 0 where `x` is 0.")
sigmoid = unary("sigmoid", "Sigmoid", "Return `1 / (1 + exp(-x))`.")
sin = unary("sin", "Sin", "Return the sine of `x` radians.")
cos = unary("cos", "Cos", "Return the cosine of `x` radians.")
tan = unary("tan", "Tan", "Return the tangent of `x` radians.")
asin = unary("asin", "Asin", "Return the inverse sine, from -pi/2 to pi/2.")
acos = unary("acos", "Acos", "Return the inverse cosine, from 0 to pi.")
atan = unary("atan", "Atan", "Return the inverse tangent, from -pi/2 to pi/2.")
sinh = unary("sinh", "Sinh", "Return the hyperbolic sine.")
cosh = unary("cosh", "Cosh", "Return the hyperbolic cosine.")
tanh = unary("tanh", "Tanh", "Return the hyperbolic tangent.")
asinh = unary("asinh", "Asinh", "Return the inverse hyperbolic sine.")
acosh = unary("acosh", "Acosh", "Return the inverse hyperbolic cosine.")
atanh = unary("atanh", "Atanh", "Return the inverse hyperbolic tangent.")
erf = unary("erf", "Erf", "Return the error function.")
erfc = unary("erfc", "Erfc", "Return `1 - erf(x)`, precise for large `x`.")
erfinv = unary("erfinv", "Erfinv", "Return the inverse of `erf`.")
ndtri = unary("ndtri", "Ndtri", "Return the point below which a standard normal variable lies with probability `x`.")
lgamma = unary("lgamma", "Lgamma", "Return the logarithm of the size of the gamma function.")
digamma = unary("digamma", "Digamma", "Return the derivative of `lgamma`.")


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    """`log(1 + exp(features))`, without overflow."""
    return call("Softplus", features, name=name)


@composite
def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without overflow."""
    return call("Neg", softplus(call("Neg", x)), name=name)


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The angle of the point (x, y)."""
    return call("Atan2", y, x, name=name)


def polygamma(a: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """The derivative of order `a` of `digamma`, at `x`."""
    return call("Polygamma", a, x, name=name)


def zeta(x: TensorLike, q: TensorLike, name: str | None = None) -> Tensor:
    """The Hurwitz zeta function: the sum of `(q + n) ** -x` over all `n` from 0."""
    return call("Zeta", x, q, name=name)
