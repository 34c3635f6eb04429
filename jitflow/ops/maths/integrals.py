"""The incomplete gamma and beta functions and the modified Bessel functions, which distributions and windows need."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from functools import reduce

import numpy as np

from jitflow.ops.arguments import all_shaped
from jitflow.ops.attrs import Shape
from jitflow.ops.maths.elementwise import elementwise, unary
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.maths.special import for_each, log_gamma
from jitflow.ops.static import Static, unify

_TYPES = "T: float"
_PRECISION = 1e-15
_TINY = 1e-300
_MOST_TERMS = 100_000  # near the mean, about the square root of the parameters are needed
_BESSEL_TERMS = 48
_BESSEL_FAR = 24  # from here on the asymptotic series is the more exact


def _continued_fraction(first: float, terms: Iterator[tuple[float, float]]) -> float:
    """Return `first + a1 / (b1 + a2 / (b2 + ...))` for the pairs `(a, b)`, by Lentz's method."""
    value = upper = first or _TINY
    lower = 0.0
    for a, b in itertools.islice(terms, _MOST_TERMS):
        upper, lower = b + a / upper or _TINY, 1 / (b + a * lower or _TINY)
        value *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    return value


def _gamma_shares(a: float, x: float) -> tuple[float, float]:
    """Return the shares of a gamma distribution below and above `x`. The smaller is computed, to keep its digits."""
    if not (a > 0 and x >= 0) or a == x == math.inf:
        return math.nan, math.nan
    if x in (0, math.inf) or a == math.inf:
        return float(x > a), float(x < a)
    scale = math.exp(min(a * math.log(x) - x - log_gamma(a), math.log(sys.float_info.max)))
    if x >= 1 and x > a:
        above = scale / _continued_fraction(x + 1 - a, ((n * (a - n), x + 2 * n + 1 - a) for n in itertools.count(1)))
        return 1 - above, above
    term = below = scale / a
    for n in range(1, _MOST_TERMS):
        term *= x / (a + n)
        below += term
        if term <= below * _PRECISION:
            break
    return min(below, 1), max(1 - below, 0)


@elementwise("Igamma", "a: T, x: T -> z: T", _TYPES, native=False)
def lower_gamma(a: Scalar, x: Scalar) -> Scalar:
    return np.where(x == 0, 0, for_each(lambda *pair: _gamma_shares(*pair)[0], a, x))


@elementwise("Igammac", "a: T, x: T -> z: T", _TYPES, native=False)
def upper_gamma(a: Scalar, x: Scalar) -> Scalar:
    return for_each(lambda *pair: _gamma_shares(*pair)[1], a, x)


def _beta_share(a: float, b: float, x: float) -> float:
    if a < 0 or b < 0 or x < 0 or x > 1 or a == b == 0:
        return math.nan
    if a == 0 or b == 0:  # the whole distribution is at one end
        return float(a == 0)
    if x in (0, 1):
        return x
    if not math.isfinite(a + b + x):
        return math.nan
    if x < (a + 1) / (a + b + 2):
        return _beta_tail(a, b, x, math.log(x), math.log1p(-x))
    return 1 - _beta_tail(b, a, 1 - x, math.log1p(-x), math.log(x))


def _beta_tail(a: float, b: float, x: float, log_x: float, log_rest: float) -> float:
    def terms() -> Iterator[tuple[float, float]]:
        for n in itertools.count():
            yield -(a + n) / (a + 2 * n) * (a + b + n) / (a + 2 * n + 1) * x, 1
            yield (n + 1) / (a + 2 * n + 1) * (b - n - 1) / (a + 2 * n + 2) * x, 1

    log_scale = a * log_x + b * log_rest + log_gamma(a + b) - log_gamma(a) - log_gamma(b) - math.log(a)
    return float(np.exp(log_scale)) / _continued_fraction(1, terms())


def _shared_shape(*operands: Static) -> Shape:
    """Return the shape of operands that are each a scalar or of that shape."""
    shape = reduce(unify, [x.shape for x in operands if x.shape], None)
    return () if all(x.shape == () for x in operands) else shape


@elementwise("Betainc", "a: T, b: T, x: T -> z: T", "T: float32|float64", native=False, shape=_shared_shape)
def incomplete_beta(a: Scalar, b: Scalar, x: Scalar) -> Scalar:
    _shared_shape(*all_shaped([a, b, x]))
    return for_each(_beta_share, a, b, x)


def _scaled_bessel(order: int, x: Scalar) -> Scalar:
    """Return the modified Bessel function of the first kind, times `exp(-|x|)`."""
    size = np.abs(x).astype(np.float64)
    near = near_term = (size / 2) ** order * np.exp(-size)
    far = far_term = 1 / np.sqrt(2 * np.pi * size)
    for k in range(1, _BESSEL_TERMS):
        near_term = near_term * size * size / (4 * k * (k + order))
        far_term = far_term * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * size)
        near, far = near + near_term, far + far_term
    return np.where(size < _BESSEL_FAR, near, far) * np.sign(x) ** order


def _define_bessel(order: int) -> None:
    unary(f"BesselI{order}e", "float", native=False)(lambda x: _scaled_bessel(order, x))
    unary(f"BesselI{order}", "float", native=False)(lambda x: _scaled_bessel(order, x) * np.exp(np.abs(x)))


_define_bessel(0)
_define_bessel(1)
