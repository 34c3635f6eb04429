"""Random ops whose distribution has parameters for each element. Seeds repeat their numbers, but not TensorFlow's."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, shaped, valid_shape, valued
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.random.philox import Philox
from jitflow.ops.random.sampling import KEYED, keyed_source, requested_shape, seeded_source, streamed_source
from jitflow.ops.static import Static, broadcast, shape_text

_Sampler = Callable[..., Array]
_LARGEST_RATE = 1e18  # NumPy draws Poisson counts as int64


def _gamma(generator: np.random.Generator, alpha: Array) -> Array:
    return np.where(alpha > 0, generator.standard_gamma(np.where(alpha > 0, alpha, 1)), np.nan)


def _poisson(generator: np.random.Generator, rate: Array) -> Array:
    is_usual = (rate >= 0) & (rate < _LARGEST_RATE)
    return np.where(is_usual, generator.poisson(np.where(is_usual, rate, 0)), np.maximum(rate, 0))


def _binomial(generator: np.random.Generator, counts: Array, probabilities: Array) -> Array:
    if not (np.isfinite(counts).all() and np.isfinite(probabilities).all()):
        raise InvalidArgumentError("counts and probs must be finite")
    return generator.binomial(np.maximum(counts, 0).astype(np.int64), probabilities.clip(0, 1))


def _truncated_normal(generator: np.random.Generator, mean: Array, deviation: Array, low: Array, high: Array) -> Array:
    """By the inverse of the distribution function, on the side of the mean where small probabilities are exact."""
    from statistics import NormalDist  # slow to import, and seldom needed

    if not ((deviation > 0) & (low < high)).all():
        raise InvalidArgumentError("each standard deviation must be positive, and each minimum below its maximum")
    deviation = np.where(low > mean, -deviation, deviation)
    below = np.vectorize(lambda z: math.erfc(-z / math.sqrt(2)) / 2, [float])
    start, end = below((low - mean) / deviation), below((high - mean) / deviation)
    chances = (start + (end - start) * generator.random(mean.shape)).clip(np.finfo(float).tiny, np.nextafter(1, 0))
    return (mean + deviation * np.vectorize(NormalDist().inv_cdf, [float])(chances)).clip(low, high)


def _draw(sampler: _Sampler, source: Philox, shape: Shape, *parameters: Array) -> Array:
    for parameter in parameters:
        if broadcast(shape, parameter.shape) != shape:
            raise InvalidArgumentError(
                f"a parameter of shape {shape_text(parameter.shape)} does not fit the shape {shape_text(shape)}"
            )
    return sampler(source.as_generator(), *(np.broadcast_to(x.astype(np.float64), exact(shape)) for x in parameters))


def _shape_of_samples(shape: Static, parameter: Static) -> Shape:
    samples = requested_shape(shape)
    return None if samples is None or parameter.shape is None else valid_shape(samples + parameter.shape)


def _samples_for_each(sampler: _Sampler) -> Callable[..., Array]:
    def kernel(shape: Array, parameter: Array, *, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
        sizes = _shape_of_samples(valued(shape), shaped(parameter))
        return _draw(sampler, streamed_source(env, seed, seed2, 1), sizes, parameter)

    return kernel


def _seeded(sampler: _Sampler) -> Callable[..., Array]:
    def kernel(shape: Array, seed: Array, *parameters: Array) -> Array:
        return _draw(sampler, seeded_source(seed), requested_shape(valued(shape)), *parameters)

    return kernel


for _name, _args, _types, _sampler in [
    ("RandomGamma", "alpha: T -> output: T", "T: float", _gamma),
    ("RandomPoisson", "rate: dtype -> output: dtype", "dtype: float", _poisson),
    ("RandomPoissonV2", "rate: R -> output: dtype", "R: real = float64, dtype: real = int64", _poisson),
]:
    op(_name, f"shape: S, {_args}", f"S: index, {_types}", shape=_shape_of_samples, stateful=True)(
        _samples_for_each(_sampler)
    )

_SEEDED_OPS: list[tuple[str, str, str, str, _Sampler]] = [
    ("RandomGammaV2", "T", "alpha: dtype", "dtype: float", _gamma),
    ("RandomPoisson", "T", "lam: Rtype", "Rtype: real, dtype: real", _poisson),
    ("RandomBinomial", "S", "counts: T, probs: T", "T: real = float64, dtype: real = int64", _binomial),
    (
        "ParameterizedTruncatedNormal",
        "S",
        "means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype",
        "dtype: float",
        _truncated_normal,
    ),
]
for _name, _shape_type, _args, _types, _seeded_sampler in _SEEDED_OPS:
    op(
        f"Stateless{_name}",
        f"shape: {_shape_type}, seed: Tseed, {_args} -> output: dtype",
        f"{_shape_type}: index, Tseed: index = int64, {_types}",
        shape=requested_shape,
    )(_seeded(_seeded_sampler))


@op(
    "StatelessRandomGammaV3",
    f"shape: shape_dtype, {KEYED}, alpha: dtype -> output: dtype",
    "shape_dtype: index = int32, dtype: float",
    shape=requested_shape,
)
def keyed_gamma(shape: Array, key: Array, counter: Array, algorithm: Array, alpha: Array) -> Array:
    return _draw(_gamma, keyed_source(key, counter, algorithm), requested_shape(valued(shape)), alpha)


@op(
    "ParameterizedTruncatedNormal",
    "shape: T, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype -> output: dtype",
    "T: index, dtype: float",
    shape=requested_shape,
    stateful=True,
)
def truncated_normal(shape: Array, *parameters: Array, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
    """A parameter is a scalar, or has an element for each index along the first axis."""
    sizes = exact(requested_shape(valued(shape)))
    columns = [x.reshape(x.shape + (1,) * (len(sizes) - 1)) for x in parameters]
    return _draw(_truncated_normal, streamed_source(env, seed, seed2, 1), sizes, *columns)
