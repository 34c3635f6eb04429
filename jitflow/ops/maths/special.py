"""The error function, the gamma function and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow.ops.maths.elementwise import elementwise, unary
from jitflow.ops.maths.primitives import Scalar, convert, primitive

# B(2k) for k = 1, 2, ..., which the Euler-Maclaurin tails of digamma and zeta need.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_TAIL_START = 12
_ROOT_PI, _ROOT_TWO, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2), math.sqrt(2 * math.pi)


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


@primitive
def lgamma(x: Scalar) -> Scalar:
    return for_each(log_gamma, x)


@unary("Lgamma", "float", derivative=lambda ops, x, y: ops.Digamma(x), cost=200)
def _rounded_lgamma(x: Scalar) -> Scalar:
    return convert(lgamma(_wide(x)), x.dtype)


def _wide(x: Scalar) -> Scalar:
    return convert(x, np.dtype(np.float64))


@unary("Ndtri", "float", derivative=lambda ops, x, y: _ROOT_TWO_PI * ops.Exp(y * y / 2), cost=600)
def ndtri(x: Scalar) -> Scalar:
    p = _wide(x)
    return convert(np.copysign(_normal_quantile(np.minimum(p, 1 - p), np.abs(p - 0.5)), p - 0.5), x.dtype)


@unary("Erfinv", "float", derivative=lambda ops, x, y: _ROOT_PI / 2 * ops.Exp(y * y), cost=600)
def erfinv(x: Scalar) -> Scalar:
    y = _wide(x)
    return convert(np.copysign(_normal_quantile((1 - np.abs(y)) / 2, np.abs(y) / 2) / _ROOT_TWO, y), x.dtype)


def _normal_quantile(tail: Scalar, middle: Scalar) -> Scalar:
    """Return the point with the chance `tail` above it, and `middle` between 0 and it. The smaller has more digits.

    Two of Halley's steps refine formula 26.2.23 of Abramowitz and Stegun.
    """
    log_tail = np.log(tail)
    t = np.sqrt(-2 * log_tail)
    x = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    x = np.where(middle < 0.1, middle * _ROOT_TWO_PI, x)
    for _ in range(2):
        excess = np.where(middle < tail, middle - erf(x / _ROOT_TWO) / 2, erfc(x / _ROOT_TWO) / 2 - tail)
        step = excess / tail * np.exp(x * x / 2 + log_tail) * _ROOT_TWO_PI
        x = x + step / (1 - x * step / 2)
    return np.where(tail == 0, t, x)


@unary("Digamma", "float", derivative=lambda ops, x, y: ops.Polygamma(1, x), cost=200)
def digamma(x: Scalar) -> Scalar:
    return convert(_digamma(_wide(x)), x.dtype)


def _digamma(x: Scalar) -> Scalar:
    reflected = np.where(x > 0, x, 1 - x)
    far = reflected + _TAIL_START
    series, scale = 0, 1 / (far * far)
    for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
        series = (series + number / (2 * k)) * scale
    value = np.log(far) - 0.5 / far - series - sum(1 / (reflected + k) for k in range(_TAIL_START))
    fraction = x - np.rint(x)
    negative = np.where(x == 0, -np.inf, np.where(fraction == 0, np.nan, value - np.pi / np.tan(np.pi * fraction)))
    return np.where(x > 0, value, negative)


@elementwise(
    "Zeta",
    "x: T, q: T -> z: T",
    "T: float32|float64",
    gradient=lambda ops, dy, x, q, z: (ops.unknown(), -dy * x * ops.Zeta(x + 1, q)),
    cost=3000,
)
def zeta(x: Scalar, q: Scalar) -> Scalar:
    return convert(_zeta(_wide(x), _wide(q)), x.dtype)


def _zeta(x: Scalar, q: Scalar) -> Scalar:
    is_even, fraction = np.rint(x / 2) == x / 2, q - np.floor(q)
    value = _zeta_series(x, np.where(q > 0, q, fraction))
    # The terms with a negative base are the difference of two more series.
    difference = _zeta_series(x, 1 - fraction) - _zeta_series(x, 1 - q)
    below = np.where(x == np.floor(x), value + np.where(is_even, difference, -difference), np.nan)
    below = np.where(q == np.floor(q), np.where(is_even, np.inf, below + np.nan), below)
    return np.where(x == 1, np.inf, np.where(x < 1, np.nan, np.where(q > 0, value, below)))


def _zeta_series(x: Scalar, q: Scalar) -> Scalar:
    """Return Hurwitz's zeta function for a positive `q`, by the Euler-Maclaurin formula."""
    far = q + _TAIL_START
    head, power = sum((q + k) ** -x for k in range(_TAIL_START)), far ** (1 - x)
    tail, term = power / (x - 1) + 0.5 * power / far, x * power / (far * far)
    for k, number in enumerate(_BERNOULLI, 1):
        tail = tail + number / math.factorial(2 * k) * term
        term = term * (x + 2 * k - 1) * (x + 2 * k) / (far * far)
    return np.where(np.abs(x) == np.inf, head, head + tail)


@elementwise(
    "Polygamma",
    "a: T, x: T -> z: T",
    "T: float32|float64",
    gradient=lambda ops, dy, n, x, z: (ops.unknown(), dy * ops.Polygamma(n + 1, x)),
    cost=3500,
)
def polygamma(order: Scalar, x: Scalar) -> Scalar:
    n, wide = _wide(order), _wide(x)
    size = np.exp(lgamma(n + 1)) * _zeta(n + 1, wide)
    value = np.where(np.rint(n / 2) == n / 2, -size, size)
    first = np.where(x == 0, np.nan, _digamma(wide))  # as in TensorFlow, where only Digamma gives minus infinity
    return convert(np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, first, value)), x.dtype)


def log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or beyond float64
        return math.inf
