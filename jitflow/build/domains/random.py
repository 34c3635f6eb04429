"""Random tensors. An op with a `seed` gives the same sequence of draws in every `Session`."""

from __future__ import annotations

from typing import Any

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.context import current_graph
from jitflow.build.core import DTypeLike, TensorLike, call, composite, convert_to_tensor
from jitflow.build.sources import as_shape
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError

_DEFAULT_GRAPH_SEED = 87654321  # TensorFlow's, so that an op seed means the same there
_LARGEST_SEED = 2**31 - 1


def set_seed(seed: int | None) -> None:
    """Give a seed to every random op that is added to the current graph from now on."""
    current_graph()._seed = seed


@composite
def uniform(
    shape: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return numbers from `minval` up to but not including `maxval`, which for floats is 1 by default."""
    return _uniform("RandomUniform", [as_shape(shape)], _seeds(seed), minval, maxval, dtype, name)


@composite
def normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return normally distributed numbers."""
    return _scaled(
        call("RandomStandardNormal", as_shape(shape), dtype=as_dtype(dtype), **_seeds(seed)), stddev, mean, name
    )


@composite
def truncated_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Work like `normal`, but within two standard deviations of the mean."""
    return _scaled(call("TruncatedNormal", as_shape(shape), dtype=as_dtype(dtype), **_seeds(seed)), stddev, mean, name)


@composite
def stateless_normal(
    shape: TensorLike,
    seed: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Work like `normal`, fixed by a `seed` of two integers."""
    return _scaled(call("StatelessRandomNormal", as_shape(shape), seed, dtype=as_dtype(dtype)), stddev, mean, name)


@composite
def stateless_truncated_normal(
    shape: TensorLike,
    seed: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Work like `truncated_normal`, fixed by a `seed` of two integers."""
    return _scaled(call("StatelessTruncatedNormal", as_shape(shape), seed, dtype=as_dtype(dtype)), stddev, mean, name)


@composite
def stateless_uniform(
    shape: TensorLike,
    seed: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Work like `uniform`, fixed by a `seed` of two integers."""
    return _uniform("StatelessRandomUniform", [as_shape(shape), seed], {}, minval, maxval, dtype, name)


@composite
def categorical(
    logits: TensorLike,
    num_samples: TensorLike,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return, for each row of `logits`, `num_samples` class numbers drawn by its probabilities."""
    output_dtype = dtypes.int64 if dtype is None else as_dtype(dtype)
    return call("Multinomial", logits, num_samples, output_dtype=output_dtype, name=name, **_seeds(seed))


def stateless_categorical(
    logits: TensorLike,
    num_samples: TensorLike,
    seed: TensorLike,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """Work like `categorical`, but the draws depend only on `seed`, two integers."""
    return call("StatelessMultinomial", logits, num_samples, seed, output_dtype=as_dtype(dtype), name=name)


@composite
def shuffle(value: TensorLike, seed: int | None = None, name: str | None = None) -> Tensor:
    """Return the rows of `value` in a random order."""
    return call("RandomShuffle", value, name=name, **_seeds(seed))


@composite
def gamma(
    shape: TensorLike,
    alpha: TensorLike,
    beta: TensorLike = None,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `shape` draws from each gamma distribution of concentration `alpha` and rate `beta`."""
    alpha, beta = convert_to_tensor(alpha, dtype), convert_to_tensor(1 if beta is None else beta, dtype)
    draws = call("RandomGamma", as_shape(shape), alpha + call("ZerosLike", beta), **_seeds(seed))
    return maths.divide(draws, beta, name)


@composite
def poisson(
    shape: TensorLike,
    lam: TensorLike,
    dtype: DTypeLike = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `shape` draws from each Poisson distribution of mean `lam`."""
    return call("RandomPoissonV2", as_shape(shape), lam, dtype=as_dtype(dtype), name=name, **_seeds(seed))


def _uniform(
    op: str, inputs: list[Any], attrs: dict[str, Any], low: Any, high: Any, dtype: DTypeLike, name: str | None
) -> Tensor:
    dtype = as_dtype(dtype)
    if dtype.is_integer:
        if high is None:
            raise InvalidArgumentError("random integers need a maxval")
        bounds = convert_to_tensor(low, dtype), convert_to_tensor(high, dtype)
        return call(f"{op}Int", *inputs, *bounds, name=name, **attrs)
    if high is None and type(low) is int and not low:
        return call(op, *inputs, dtype=dtype, name=name, **attrs)
    low = convert_to_tensor(low, dtype)
    return _scaled(call(op, *inputs, dtype=dtype, **attrs), (1 if high is None else high) - low, low, name)


def _scaled(draws: Tensor, scale: TensorLike, shift: TensorLike, name: str | None) -> Tensor:
    return maths.add(draws * scale, shift, name)


def _seeds(seed: int | None) -> dict[str, Any]:
    """Return the two seed attrs. To the kernels, two zeros mean no seed."""
    graph = current_graph()
    if seed is None and graph._seed is None:
        return {}
    first = (_DEFAULT_GRAPH_SEED if graph._seed is None else int(graph._seed)) % _LARGEST_SEED
    second = (graph._node_count if seed is None else int(seed)) % _LARGEST_SEED
    return {"seed": first, "seed2": second if first or second else _LARGEST_SEED}
