"""The ops of `tf.random.Generator`, whose variable holds a Philox counter and key as three int64 words."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held
from jitflow.ops.arguments import exact, scalar, valued
from jitflow.ops.definition import op
from jitflow.ops.random import distributions
from jitflow.ops.random.parameterised import in_rows, sample
from jitflow.ops.random.philox import BLOCKS_RESERVED_PER_SAMPLE, WHOLE_WORD, Philox
from jitflow.ops.random.rejection import binomial
from jitflow.ops.random.sampling import check_algorithm, fill, requested_shape
from jitflow.ops.state.variables import updating
from jitflow.ops.static import broadcast

_STATE_WORDS = 3


def _advance(cell: Held, algorithm: Array, samples: int) -> Philox:
    """Return where the generator was before it moved past this many samples."""
    check_algorithm(algorithm)
    with updating([cell], dtypes.int64) as (state,):
        if state.ndim != 1 or len(state) < _STATE_WORDS:
            raise InvalidArgumentError(f"a generator's state must be a vector of {_STATE_WORDS} elements or more")
        words = state.view(np.uint64)
        low, high, key = words[:_STATE_WORDS].tolist()
        counter = (high << 64 | low) + samples * BLOCKS_RESERVED_PER_SAMPLE
        words[:2] = counter & WHOLE_WORD, counter >> 64 & WHOLE_WORD
    return Philox(key, low, high)


@op(
    "RngReadAndSkip",
    "resource: resource, alg: int32, delta: uint64 -> value: int64",
    shape=lambda *_: (_STATE_WORDS,),
    stateful=True,
)
@op("RngSkip", "resource: resource, algorithm: int64, delta: int64 ->", stateful=True)
def read_and_skip(cell: Held, algorithm: Array, delta: Array) -> Array:
    key, low, high = _advance(cell, algorithm, scalar(valued(delta), "delta"))
    return np.array([low, high, key], np.uint64).view(np.int64)


def _define(name: str, distribution: Callable[[Philox, int, DType], Array], types: str) -> None:
    @op(
        name,
        "resource: resource, algorithm: int64, shape: shape_dtype -> output: dtype",
        f"shape_dtype: index = int64, dtype: {types}",
        shape=lambda cell, algorithm, shape: requested_shape(shape),
        stateful=True,
    )
    def kernel(cell: Held, algorithm: Array, shape: Array, *, dtype: DType) -> Array:
        return fill(shape, lambda count: distribution(_advance(cell, algorithm, count), count, dtype))


_define("StatefulUniform", distributions.uniform, "float = float32")
_define("StatefulStandardNormalV2", distributions.normal, "float = float32")
_define("StatefulTruncatedNormal", distributions.truncated_normal, "float = float32")
_define("StatefulUniformFullInt", distributions.random_bits, "index|uint32|uint64 = uint64")


@op(
    "StatefulRandomBinomial",
    "resource: resource, algorithm: int64, shape: S, counts: T, probs: T -> output: dtype",
    "S: index, T: real = float64, dtype: real = int64",
    shape=lambda cell, algorithm, shape, *_: requested_shape(shape),
    stateful=True,
)
def binomial_counts(cell: Held, algorithm: Array, shape: Array, counts: Array, chances: Array) -> Array:
    sizes = exact(requested_shape(valued(shape)))
    rows = math.prod(exact(broadcast(counts.shape, chances.shape)))
    reserved = 200 * (math.prod(sizes) + 3 * rows) // 4  # how far TensorFlow moves on
    return sample(in_rows(binomial), _advance(cell, algorithm, reserved), sizes, counts, chances)


@op(
    "StatefulUniformInt",
    "resource: resource, algorithm: int64, shape: shape_dtype, minval: dtype, maxval: dtype -> output: dtype",
    "shape_dtype: index = int64, dtype: index = int64",
    shape=lambda cell, algorithm, shape, *_: requested_shape(shape),
    stateful=True,
)
def integers(cell: Held, algorithm: Array, shape: Array, least: Array, limit: Array) -> Array:
    return fill(shape, lambda n: distributions.uniform_integers(_advance(cell, algorithm, n), n, least, limit))
