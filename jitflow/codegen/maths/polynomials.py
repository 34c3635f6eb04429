"""Polynomials that stand in for smooth functions, worked out in exact arithmetic when code is first emitted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from jitflow.codegen.maths.lanes import intrinsic
from jitflow.ops.maths.primitives import Scalar

_SERIES_TERMS = 24


def multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Return `a * b + c`, rounded once on a CPU that can do so."""
    return intrinsic("fmuladd", a, b, c)


def rational(x: Scalar, numerator: Sequence[float], denominator: Sequence[float]) -> Scalar:
    """Return the ratio of two polynomials, each given with its constant term first."""
    top, bottom = (
        reduce(lambda total, c: multiply_add(x, total, c), reversed(each)) for each in (numerator, denominator)
    )
    return top / bottom


def series(coefficient: Callable[[int], Fraction]) -> Callable[[Fraction], Fraction]:
    """Return the function with this power series, near zero."""
    return lambda x: sum((coefficient(k) * x**k for k in range(_SERIES_TERMS)), Fraction())


class Approximation(NamedTuple):
    """A function between two bounds, and the degrees at which its error is below that of float32 and of float64."""

    function: Callable[[Fraction], Fraction | float]
    low: float
    high: float
    single_degree: int
    double_degree: int = 0

    def __call__(self, x: Scalar, leading: tuple[float, ...] = ()) -> Scalar:
        """Evaluate the polynomial.

        With `leading` coefficients, the polynomial is the tail of a longer one that starts with those.

        Terms are taken in pairs, which halves the chain of operations that must wait for one another.
        """
        terms = [*leading, *_coefficients(self, self.single_degree if x.dtype == np.float32 else self.double_degree)]
        pairs = [
            terms[k] if k + 1 == len(terms) else multiply_add(x, terms[k + 1], terms[k])
            for k in range(0, len(terms), 2)
        ]
        square, total = x * x, pairs.pop()
        for pair in reversed(pairs):
            total = multiply_add(total, square, pair)
        return total


@cache
def _coefficients(target: Approximation, degree: int) -> list[float]:
    """Return the coefficients that approximate a function.

    Interpolation at Chebyshev's nodes comes close to the best polynomial. The constant term is first.
    """
    middle, radius = (target.high + target.low) / 2, (target.high - target.low) / 2
    angles = [math.pi * (k + 0.5) / (degree + 1) for k in range(degree + 1)]
    nodes = [Fraction(round((middle + radius * math.cos(angle)) * 2**16), 2**16) for angle in angles]
    differences = [Fraction(target.function(node)) for node in nodes]
    for order in range(1, degree + 1):
        for k in range(degree, order - 1, -1):
            differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order])
    expanded: list[Fraction] = []
    for node, difference in zip(reversed(nodes), reversed(differences), strict=True):
        expanded = [a - node * b for a, b in zip([difference, *expanded], [*expanded, Fraction()], strict=True)]
    return [float(coefficient) for coefficient in expanded]
