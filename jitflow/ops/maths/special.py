"""The error function, the gamma function and their relatives. Most have NumPy kernels only."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from jitflow.ops.maths.elementwise import elementwise, unary
from jitflow.ops.maths.primitives import Scalar, primitive

# B(2k) for k = 1, 2, ..., which the Euler-Maclaurin tails of digamma and zeta need.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_TAIL_START = 12
_ROOT_PI = math.sqrt(math.pi)


def for_each(function: Callable[..., float], *operands: Scalar) -> Scalar:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), np.float64)


@primitive
def erf(x: Scalar) -> Scalar:
    return for_each(math.erf, x)


@primitive
def erfc(x: Scalar) -> Scalar:
    return for_each(math.erfc, x)


unary("Erf", "float", derivative=lambda ops, x, y: 2 / _ROOT_PI * ops.Exp(-x * x), cost=25)(erf)
unary("Erfc", "float", derivative=lambda ops, x, y: -2 / _ROOT_PI * ops.Exp(-x * x), cost=35)(erfc)


@unary("Ndtri", "float", native=False, derivative=lambda ops, x, y: math.sqrt(2 * math.pi) * ops.Exp(y * y / 2))
def ndtri(x: Scalar) -> Scalar:
    return for_each(_normal_quantile, x)


@unary("Erfinv", "float", native=False, derivative=lambda ops, x, y: _ROOT_PI / 2 * ops.Exp(y * y))
def erfinv(x: Scalar) -> Scalar:
    return for_each(_inverse_erf, x)


@unary("Lgamma", "float", native=False, derivative=lambda ops, x, y: ops.Digamma(x))
def lgamma(x: Scalar) -> Scalar:
    return for_each(log_gamma, x)


@unary("Digamma", "float", native=False, derivative=lambda ops, x, y: ops.Polygamma(1, x))
def digamma(x: Scalar) -> Scalar:
    x = x.astype(np.float64)
    reflected = np.where(x > 0, x, 1 - x)
    far = reflected + _TAIL_START
    series = sum(number / (2 * k * far ** (2 * k)) for k, number in enumerate(_BERNOULLI, 1))
    value = np.log(far) - 0.5 / far - series - sum(1 / (reflected + k) for k in range(_TAIL_START))
    fraction, at_pole = x - np.rint(x), np.where(x == 0, -np.inf, np.nan)
    return np.where(x > 0, value, np.where(fraction == 0, at_pole, value - np.pi / np.tan(np.pi * fraction)))


@elementwise(
    "Zeta",
    "x: T, q: T -> z: T",
    "T: float32|float64",
    native=False,
    gradient=lambda ops, dy, x, q, z: (ops.unknown(), -dy * x * ops.Zeta(x + 1, q)),
)
def zeta(x: Scalar, q: Scalar) -> Scalar:
    x, q = x.astype(np.float64), q.astype(np.float64)
    is_even, fraction = np.rint(x / 2) == x / 2, q - np.floor(q)
    value = _zeta_series(x, np.where(q > 0, q, fraction))
    if (q <= 0).any():  # the terms with a negative base are the difference of two more series
        negative = np.where(is_even, 1, -1) * (_zeta_series(x, 1 - fraction) - _zeta_series(x, 1 - q))
        below = np.where(x == np.floor(x), value + negative, np.nan)
        value = np.where(q > 0, value, np.where(q == np.floor(q), np.where(is_even, np.inf, np.nan), below))
    return np.where(x == 1, np.inf, np.where(x < 1, np.nan, value))


def _zeta_series(x: Scalar, q: Scalar) -> Scalar:
    """Return Hurwitz's zeta function for a positive `q`, by the Euler-Maclaurin formula."""
    far = q + _TAIL_START
    head, tail = sum((q + k) ** -x for k in range(_TAIL_START)), far ** (1 - x) / (x - 1) + 0.5 * far**-x
    term = x * far ** (-x - 1)
    for k, number in enumerate(_BERNOULLI, 1):
        tail = tail + number / math.factorial(2 * k) * term
        term = term * (x + 2 * k - 1) * (x + 2 * k) / (far * far)
    return np.where(np.isinf(x), head, head + tail)


@elementwise(
    "Polygamma",
    "a: T, x: T -> z: T",
    "T: float32|float64",
    native=False,
    gradient=lambda ops, dy, n, x, z: (ops.unknown(), dy * ops.Polygamma(n + 1, x)),
)
def polygamma(order: Scalar, x: Scalar) -> Scalar:
    value = np.where(order % 2 == 1, 1, -1) * np.exp(lgamma(order + 1)) * zeta(order + 1, x)
    first = np.where(x == 0, np.nan, digamma(x))  # as in TensorFlow, where only Digamma gives minus infinity
    return np.where((order < 0) | (order != np.floor(order)), np.nan, np.where(order == 0, first, value))


def _normal_quantile(p: float) -> float:
    if p in (0, 1):
        return math.copysign(math.inf, p - 0.5)
    return NormalDist().inv_cdf(p) if 0 < p < 1 else math.nan


def _inverse_erf(y: float) -> float:
    x = math.copysign(_normal_quantile((1 - abs(y)) / 2) / math.sqrt(2), y)
    if abs(y) < 0.5:  # one Newton step restores the digits that `1 - y` lost
        x -= (math.erf(x) - y) * math.sqrt(math.pi) / 2 * math.exp(x * x)
    return x


def log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or beyond float64
        return math.inf
