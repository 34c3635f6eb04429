"""Random ops whose distribution has parameters for each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, shaped, valid_shape, valued
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.random.philox import Philox
from jitflow.ops.random.rejection import binomial, gamma, poisson
from jitflow.ops.random.sampling import KEYED, keyed_source, requested_shape, seeded_source, streamed_source
from jitflow.ops.random.streams import stream_for
from jitflow.ops.random.truncated import MOST_ATTEMPTS, truncated_normal
from jitflow.ops.static import Static, broadcast, shape_text
from jitflow.ops.traits import Effect

Sampler = Callable[..., Array]  # takes a source, a length and vectors of parameters, and gives a row for each element
_SHARED_ROW_LENGTH = 100  # TensorFlow's, where all the numbers have the same parameters


def in_rows(draw: Callable[..., Array]) -> Sampler:
    """Return a sampler that draws all of one element's numbers before those of the next."""

    def sampler(source: Philox, length: int, *parameters: Array) -> Array:
        count = len(parameters[0])
        return draw(source, np.arange(count * length), *(x.repeat(length) for x in parameters)).reshape(count, length)

    return sampler


def sample(sampler: Sampler, source: Philox, shape: Shape, *parameters: Array) -> Array:
    """Return numbers of a shape that ends with that of the parameters, broadcast together."""
    sizes, last = exact(shape), exact(reduce(broadcast, [x.shape for x in parameters]))
    if sizes[len(sizes) - len(last) :] != last:
        raise InvalidArgumentError(f"the shape {shape_text(shape)} must end with the parameters', {shape_text(last)}")
    if 0 in sizes:
        return np.zeros(sizes)
    vectors = [np.broadcast_to(x, last).ravel() for x in parameters]
    return sampler(source, math.prod(sizes) // math.prod(last), *vectors).T.reshape(sizes)


def _shape_of_samples(shape: Static, parameter: Static) -> Shape:
    samples = requested_shape(shape)
    return None if samples is None or parameter.shape is None else valid_shape(samples + parameter.shape)


def _samples_for_each(sampler: Sampler) -> Callable[..., Array]:
    def kernel(shape: Array, parameter: Array, *, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
        sizes = exact(_shape_of_samples(valued(shape), shaped(parameter)))
        return sample(sampler, streamed_source(env, seed, seed2, math.prod(sizes)), sizes, parameter)

    return kernel


def _seeded(sampler: Sampler) -> Callable[..., Array]:
    def kernel(shape: Array, seed: Array, *parameters: Array) -> Array:
        return sample(sampler, seeded_source(seed), requested_shape(valued(shape)), *parameters)

    return kernel


for _name, _args, _types, _draw in [
    ("RandomGamma", "alpha: T -> output: T", "T: float", gamma),
    ("RandomPoisson", "rate: dtype -> output: dtype", "dtype: float", poisson),
    ("RandomPoissonV2", "rate: R -> output: dtype", "R: real = float64, dtype: real = int64", poisson),
]:
    op(_name, f"shape: S, {_args}", f"S: index, {_types}", shape=_shape_of_samples, effect=Effect.RANDOM)(
        _samples_for_each(in_rows(_draw))
    )

_SEEDED_OPS: list[tuple[str, str, str, str, Sampler]] = [
    ("RandomGammaV2", "T", "alpha: dtype", "dtype: float", in_rows(gamma)),
    ("RandomPoisson", "T", "lam: Rtype", "Rtype: real, dtype: real", in_rows(poisson)),
    ("RandomBinomial", "S", "counts: T, probs: T", "T: real = float64, dtype: real = int64", in_rows(binomial)),
    (
        "ParameterizedTruncatedNormal",
        "S",
        "means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype",
        "dtype: float",
        truncated_normal,
    ),
]
for _name, _shape_type, _args, _types, _sampler in _SEEDED_OPS:
    op(
        f"Stateless{_name}",
        f"shape: {_shape_type}, seed: Tseed, {_args} -> output: dtype",
        f"{_shape_type}: index, Tseed: index = int64, {_types}",
        shape=requested_shape,
    )(_seeded(_sampler))


@op(
    "StatelessRandomGammaV3",
    f"shape: shape_dtype, {KEYED}, alpha: dtype -> output: dtype",
    "shape_dtype: index = int32, dtype: float",
    shape=requested_shape,
)
def keyed_gamma(shape: Array, key: Array, counter: Array, algorithm: Array, alpha: Array) -> Array:
    return sample(in_rows(gamma), keyed_source(key, counter, algorithm), requested_shape(valued(shape)), alpha)


@op(
    "ParameterizedTruncatedNormal",
    "shape: T, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype -> output: dtype",
    "T: index, dtype: float",
    shape=requested_shape,
    effect=Effect.RANDOM,
)
def bounded_normal(shape: Array, *parameters: Array, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
    """Draw from normal distributions between bounds.

    A parameter is a scalar, or has an element for each index along the first axis.
    """
    sizes = exact(requested_shape(valued(shape)))
    if not sizes or any(x.shape not in ((), (1,), sizes[:1]) for x in parameters):
        raise InvalidArgumentError(
            f"the shape, {shape_text(sizes)}, must have an axis, and each parameter be a scalar or as long as the first"
        )
    mean, deviation, low, high = parameters
    rows, length = sizes[0], math.prod(sizes[1:])
    if mean.size == deviation.size == 1 and not low.ndim and not high.ndim:
        rows, length = -(-rows * length // _SHARED_ROW_LENGTH), _SHARED_ROW_LENGTH
    source = stream_for(env, seed, seed2).reserve(rows * 2 * MOST_ATTEMPTS * (length + 3) // 4)
    numbers = truncated_normal(source, length, *(np.broadcast_to(x, rows) for x in parameters))
    return numbers.ravel()[: math.prod(sizes)].reshape(sizes)
