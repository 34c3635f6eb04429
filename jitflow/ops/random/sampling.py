"""The random ops: those that draw from their node's stream, and the stateless ones that are given a seed or a key."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.arguments import exact, scalar, shaped, valid_shape, valued, vector, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.environment import Environment
from jitflow.ops.random import distributions
from jitflow.ops.random.philox import AUTO_SELECT, BLOCKS_RESERVED_PER_SAMPLE, PHILOX, Philox
from jitflow.ops.random.streams import stream_for
from jitflow.ops.static import Static, same_shape, scalar_shape
from jitflow.ops.traits import Effect

_Distribution = Callable[[Philox, int, DType], Array]
KEYED = "key: uint64, counter: uint64, alg: int32"


def requested_shape(shape: Static, *_: Static) -> Shape:
    return valid_shape(vector(shape, "shape"), "shape")


def fill(shape: Array, draw: Callable[[int], Array]) -> Array:
    sizes = exact(requested_shape(valued(shape)))
    return draw(math.prod(sizes)).reshape(sizes)


def streamed_source(env: Environment, seed: int, seed2: int, count: int) -> Philox:
    return stream_for(env, seed, seed2).reserve(count * BLOCKS_RESERVED_PER_SAMPLE)


def seeded_source(seed: Array) -> Philox:
    return Philox.from_stateless_seed(*exact(vector(valued(seed), "seed", 2)))


def check_algorithm(algorithm: Array) -> None:
    if scalar(valued(algorithm), "alg") not in (PHILOX, AUTO_SELECT):
        raise UnimplementedError(f"random algorithm {algorithm} is not supported; use Philox")


def keyed_source(key: Array, counter: Array, algorithm: Array) -> Philox:
    check_algorithm(algorithm)
    with_rank(counter, 1, "counter")
    return Philox(*exact(vector(valued(key), "key", 1)), *exact(vector(valued(counter[:2]), "counter", 2)))


def _define_stateful(name: str, distribution: _Distribution) -> None:
    @op(name, "shape: T -> output: dtype", "T: index, dtype: float", shape=requested_shape, effect=Effect.RANDOM)
    def kernel(shape: Array, *, env: Environment, dtype: DType, seed: int = 0, seed2: int = 0) -> Array:
        return fill(shape, lambda count: distribution(streamed_source(env, seed, seed2, count), count, dtype))


def _define_stateless(name: str, distribution: _Distribution, types: str = "float = float32") -> None:
    seed_types = f"T: index = int32, Tseed: int = int64, dtype: {types}"
    key_types = f"Tshape: index = int32, dtype: {types}"

    @op(f"Stateless{name}", "shape: T, seed: Tseed -> output: dtype", seed_types, shape=requested_shape)
    def seeded(shape: Array, seed: Array, *, dtype: DType) -> Array:
        return fill(shape, lambda count: distribution(seeded_source(seed), count, dtype))

    @op(f"Stateless{name}V2", f"shape: Tshape, {KEYED} -> output: dtype", key_types, shape=requested_shape)
    def keyed(shape: Array, key: Array, counter: Array, algorithm: Array, *, dtype: DType) -> Array:
        return fill(shape, lambda count: distribution(keyed_source(key, counter, algorithm), count, dtype))


_define_stateful("RandomUniform", distributions.uniform)
_define_stateful("RandomStandardNormal", distributions.normal)
_define_stateful("TruncatedNormal", distributions.truncated_normal)
_define_stateless("RandomUniform", distributions.uniform)
_define_stateless("RandomNormal", distributions.normal)
_define_stateless("TruncatedNormal", distributions.truncated_normal)
_define_stateless("RandomUniformFullInt", distributions.random_bits, "index|uint32|uint64 = uint64")


@op(
    "RandomUniformInt",
    "shape: T, minval: Tout, maxval: Tout -> output: Tout",
    "T: index, Tout: index",
    shape=requested_shape,
    effect=Effect.RANDOM,
)
def integers(shape: Array, least: Array, limit: Array, *, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
    return fill(shape, lambda n: distributions.uniform_integers(streamed_source(env, seed, seed2, n), n, least, limit))


@op(
    "StatelessRandomUniformInt",
    "shape: T, seed: Tseed, minval: dtype, maxval: dtype -> output: dtype",
    "T: index, Tseed: index = int64, dtype: index",
    shape=requested_shape,
)
def seeded_integers(shape: Array, seed: Array, least: Array, limit: Array) -> Array:
    return fill(shape, lambda n: distributions.uniform_integers(seeded_source(seed), n, least, limit))


@op(
    "StatelessRandomUniformIntV2",
    f"shape: Tshape, {KEYED}, minval: dtype, maxval: dtype -> output: dtype",
    "Tshape: index = int32, dtype: index|uint32|uint64",
    shape=requested_shape,
)
def keyed_integers(shape: Array, key: Array, counter: Array, algorithm: Array, least: Array, limit: Array) -> Array:
    return fill(shape, lambda n: distributions.uniform_integers(keyed_source(key, counter, algorithm), n, least, limit))


@op(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed -> key: uint64, counter: uint64",
    "Tseed: index = int64",
    shape=lambda seed: ((1,), (2,)),
)
def key_and_counter(seed: Array) -> tuple[Array, Array]:
    words = np.array(seeded_source(seed), np.uint64)
    return words[:1], words[1:]


@op("StatelessRandomGetAlg", "-> alg: int32", shape=scalar_shape)
def default_algorithm() -> int:
    return PHILOX


@op(
    "StatelessRandomGetKeyCounterAlg",
    f"seed: Tseed -> {KEYED}",
    "Tseed: index = int64",
    shape=lambda seed: ((1,), (2,), ()),
)
def key_counter_and_algorithm(seed: Array) -> tuple[Array, Array, int]:
    return *key_and_counter(seed), PHILOX


def _categories_shape(logits: Static, num_samples: Static, *_: Static) -> Shape:
    rows, classes = with_rank(logits, 2, "logits")
    if classes == 0:
        raise InvalidArgumentError("logits must have at least one class")
    return valid_shape((rows, scalar(num_samples, "num_samples")))


@op(
    "Multinomial",
    "logits: T, num_samples: int32 -> output: output_dtype",
    "T: real, output_dtype: index = int64",
    shape=_categories_shape,
    effect=Effect.RANDOM,
)
def multinomial(logits: Array, num_samples: Array, *, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
    rows, count = exact(_categories_shape(shaped(logits), valued(num_samples)))
    words = 2 * rows * (count + -count % 4)
    return distributions.categories(streamed_source(env, seed, seed2, words), logits, count)


@op(
    "StatelessMultinomial",
    "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
    "T: real, Tseed: index = int64, output_dtype: index = int64",
    shape=_categories_shape,
)
def seeded_multinomial(logits: Array, num_samples: Array, seed: Array) -> Array:
    _, count = exact(_categories_shape(shaped(logits), valued(num_samples)))
    return distributions.categories(seeded_source(seed), logits, count)


@op("RandomShuffle", "value: T -> output: T", shape=same_shape, effect=Effect.RANDOM)
def shuffle(value: Array, *, env: Environment, seed: int = 0, seed2: int = 0) -> Array:
    swaps = max(len(value) - 1, 0) if value.ndim else 0
    return distributions.shuffled(stream_for(env, seed, seed2).reserve(-(-swaps // 4)), value)


@op("StatelessShuffle", f"value: T, {KEYED} -> output: T", shape=same_shape)
def keyed_shuffle(value: Array, key: Array, counter: Array, algorithm: Array) -> Array:
    return distributions.shuffled(keyed_source(key, counter, algorithm), value)
