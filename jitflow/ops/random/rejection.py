"""Gamma, Poisson and binomial numbers, by the methods and in the order of draws that give TensorFlow's.

Each number has its own stretch of the stream, so all of them are drawn side by side, one attempt at a time.
A sampler takes each number's place in the order of drawing, and a parameter for each.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.ops.maths.special import lgamma
from jitflow.ops.random.distributions import fractions, normal_numbers
from jitflow.ops.random.philox import BLOCKS_RESERVED_PER_SAMPLE, Philox

_BLOCKS_PER_INVERSION = 42
_LEAST_MEAN_FOR_REJECTION = 10


class _Draws:
    """A place in the stream for each number. A block gives two float64 values, of which the second is used first."""

    def __init__(self, source: Philox, starts: Array) -> None:
        self._source, self._next_block = source, starts.copy()
        self._spare_uniform, self._spare_normal = np.full((2, len(starts)), np.nan)

    def uniform(self, which: Array) -> Array:
        return self._take(fractions, self._spare_uniform, which)

    def normal(self, which: Array) -> Array:
        return self._take(normal_numbers, self._spare_normal, which)

    def _take(self, convert: Callable[[Array, dtypes.DType], Array], spare: Array, which: Array) -> Array:
        values = spare[which]
        spare[which], is_used_up = np.nan, np.isnan(values)
        if (refilled := which[is_used_up]).size:
            pairs = convert(self._source.blocks_at(self._next_block[refilled]), dtypes.float64)
            spare[refilled], values[is_used_up] = pairs.T
            self._next_block[refilled] += 1
        return values


def gamma(source: Philox, places: Array, alpha: Array) -> Array:
    """Use Marsaglia and Tsang's method (2000). A shape below 1 is drawn with 1 added, and then scaled."""
    alpha, draws = alpha.astype(np.float64), _Draws(source, places * BLOCKS_RESERVED_PER_SAMPLE)
    d, result = alpha + np.where(alpha < 1, 2 / 3, -1 / 3), np.full(len(alpha), np.nan)
    waiting = np.flatnonzero((d > 0) & (alpha != 1))
    while waiting.size:
        x = draws.normal(waiting)
        v = (1 + x * (1 / 3 / np.sqrt(d[waiting]))) ** 3
        tried, x, v = waiting[v > 0], x[v > 0], v[v > 0]
        u = draws.uniform(tried)
        fits = (u < 1 - 0.0331 * x**4) | (np.log(u) < x * x / 2 + d[tried] * (1 - v + np.log(v)))
        result[tried[fits]] = (d[tried] * v)[fits]
        waiting = waiting[np.isnan(result[waiting])]
    small, exponential = np.flatnonzero(alpha < 1), np.flatnonzero(alpha == 1)
    result[small] *= draws.uniform(small) ** (1 / alpha[small])
    result[exponential] = -np.log1p(-draws.uniform(exponential))
    return result


def poisson(source: Philox, places: Array, rate: Array) -> Array:
    """Use Knuth's product of uniform numbers for a low rate, and else Hörmann's transformed rejection (PTRS, 1993)."""
    rate, draws = rate.astype(np.float64), _Draws(source, places * BLOCKS_RESERVED_PER_SAMPLE)
    result, product = np.where(rate < np.inf, 0, rate), np.ones(len(rate))
    waiting = np.flatnonzero(rate < _LEAST_MEAN_FOR_REJECTION)
    while waiting.size:
        product[waiting] *= draws.uniform(waiting)
        waiting = waiting[product[waiting] > np.exp(-rate[waiting])]
        result[waiting] += 1
    waiting = np.flatnonzero((rate >= _LEAST_MEAN_FOR_REJECTION) & (rate < np.inf))
    while waiting.size:
        mean, u, v = rate[waiting], draws.uniform(waiting) - 0.5, draws.uniform(waiting)
        b = 0.931 + 2.53 * np.sqrt(mean)
        a, edge = -0.059 + 0.02483 * b, 0.5 - np.abs(u)
        k = result[waiting] = np.floor((2 * a / edge + b) * u + mean + 0.43)
        log_height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        is_under = (k >= 0) & ((edge >= 0.013) | (v <= edge)) & (log_height <= k * np.log(mean) - mean - lgamma(k + 1))
        waiting = waiting[~(((edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))) | is_under)]
    return result


def binomial(source: Philox, places: Array, counts: Array, chances: Array) -> Array:
    """Count the rarer outcome: by geometric waiting times if it is rare, and else by Hörmann's BTRS (1993)."""
    is_flipped = chances > 0.5
    rarer = np.where(is_flipped, 1 - chances, chances)
    is_rare, is_drawn = counts * rarer < _LEAST_MEAN_FOR_REJECTION, (counts > 0) & (counts < np.inf) & (rarer > 0)
    draws = _Draws(source, places * np.where(is_rare, _BLOCKS_PER_INVERSION, BLOCKS_RESERVED_PER_SAMPLE))
    counts, rarer = np.maximum(counts.astype(np.float64), 0), rarer.astype(np.float64)
    result, trials = np.where(is_drawn | (counts == 0) | (rarer <= 0), 0, counts * rarer), np.zeros(len(counts))
    waiting = np.flatnonzero(is_drawn & is_rare)
    while waiting.size:
        trials[waiting] += np.ceil(np.log(draws.uniform(waiting)) / np.log1p(-rarer[waiting]))
        waiting = waiting[trials[waiting] <= counts[waiting]]
        result[waiting] += 1
    waiting = np.flatnonzero(is_drawn & ~is_rare)
    while waiting.size:
        u = draws.uniform(waiting) - 0.5
        result[waiting], fits = _binomial_attempt(counts[waiting], rarer[waiting], u, draws.uniform(waiting))
        waiting = waiting[~fits]
    return np.where(is_flipped, counts - result, result)


def _binomial_attempt(n: Array, p: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """Return a proposed count for each pair of uniform numbers, and whether it is accepted."""
    deviation = np.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a, edge, mode = -0.0873 + 0.0248 * b + 0.01 * p, 0.5 - np.abs(u), np.floor((n + 1) * p)
    k = np.floor((2 * a / edge + b) * u + (n * p + 0.5))
    log_ratio = _log_factorial_ratio(mode, k) + _log_factorial_ratio(n - mode, n - k) + (k - mode) * np.log(p / (1 - p))
    is_under = np.log(v * (2.83 + 5.1 / b) * deviation / (a / edge**2 + b)) <= log_ratio
    return k, ((edge >= 0.07) & (v <= 0.92 - 4.2 / b)) | ((k >= 0) & (k <= n) & is_under)


def _log_factorial_ratio(a: Array, b: Array) -> Array:
    """Return log(a! / b!). For large numbers Stirling's series keeps the digits that a difference would lose."""
    series = (a + 0.5) * np.log1p((a - b) / (b + 1)) + (a - b) * (np.log(b + 1) - 1) + (1 / (a + 1) - 1 / (b + 1)) / 12
    is_small = np.minimum(a, b) < 1000
    series[is_small] = lgamma(a[is_small] + 1) - lgamma(b[is_small] + 1)
    return series
