"""Activations, normalisation, dropout and embeddings."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.build import maths
from jitflow.build.arrays import reshape, shape, stop_gradient, transpose
from jitflow.build.core import Symbol, TensorLike, call, composite, convert_alike, convert_to_tensor, need_rank
from jitflow.build.domains import random
from jitflow.build.domains.sparse import SparseTensor
from jitflow.build.gathering import gather, where
from jitflow.build.reductions import clip_by_norm, reduce_mean
from jitflow.build.segments import segment_sum
from jitflow.build.tensor import Tensor
from jitflow.build.transcendental import erf, sigmoid, tanh
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import normal_axis


def relu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `maximum(features, 0)`."""
    return call("Relu", features, name=name)


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features`, limited to the range from 0 to 6."""
    return call("Relu6", features, name=name)


def elu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features` where they are positive, and `exp(features) - 1` elsewhere."""
    return call("Elu", features, name=name)


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    """Return the scaled form of `elu` that keeps a layer's mean and variance."""
    return call("Selu", features, name=name)


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    """Return `features / (abs(features) + 1)`."""
    return call("Softsign", features, name=name)


@composite
def leaky_relu(features: TensorLike, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """Return `features` where they are positive, and `alpha` times them elsewhere. Integers become float32."""
    x = convert_to_tensor(features)
    return call("LeakyRelu", maths.cast(x, dtypes.float32) if x.dtype.is_integer else x, alpha=float(alpha), name=name)


@composite
def silu(features: TensorLike, beta: float = 1.0, name: str | None = None) -> Tensor:
    """Return `x * sigmoid(beta * x)`."""
    x = convert_to_tensor(features)
    return maths.multiply(x, sigmoid(x if beta == 1 else beta * x), name)


swish = silu


@composite
def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """Return `x` times the normal distribution function of `x`, or its approximation by tanh."""
    x = convert_to_tensor(features)
    curve = tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)) if approximate else erf(x * 0.5**0.5)
    return maths.multiply(0.5 * x, 1 + curve, name)


@composite
def softmax(logits: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """Return probabilities along `axis`, by default the last."""
    return _along("Softmax", convert_to_tensor(logits), axis, name)


@composite
def log_softmax(logits: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """Return the logarithm of `softmax`, without its loss of precision."""
    return _along("LogSoftmax", convert_to_tensor(logits), axis, name)


def _along(op: str, x: Tensor, axis: int | None, name: str | None) -> Tensor:
    order = moving_last(x, axis)
    if order is None:
        return call(op, x, name=name)
    return transpose(call(op, transpose(x, order)), [order.index(place) for place in range(len(order))], name=name)


def moving_last(x: Tensor, axis: int | None) -> list[int] | None:
    """Return the order of axes that puts `axis` last, or None if it is there already."""
    if axis is None or axis == -1:
        return None
    rank = need_rank(x, "an axis other than -1")
    axis = normal_axis(axis, rank)
    return None if axis == rank - 1 else [*range(axis), *range(axis + 1, rank), axis]


def bias_add(value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Return `value` plus a vector along its channels, which come last unless `data_format` starts with "NC"."""
    return call("BiasAdd", value, bias, data_format="NCHW" if (data_format or "")[:2] == "NC" else "NHWC", name=name)


@composite
def moments(
    x: TensorLike, axes: TensorLike, shift: None = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance over `axes`."""
    x = convert_to_tensor(x)
    mean = reduce_mean(x, axes, True)
    variance = reduce_mean(maths.squared_difference(x, stop_gradient(mean)), axes, keepdims, name)
    return mean if keepdims else reshape(mean, shape(variance)), variance


@composite
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike,
    scale: TensorLike,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. `scale` and `offset` may be None."""
    x, mean, variance = convert_alike(x, mean, variance)
    factor = maths.rsqrt(variance + variance_epsilon)
    factor = factor if scale is None else factor * scale
    return maths.add(x * factor, -mean * factor if offset is None else offset - mean * factor, name)


def local_response_normalization(
    input: TensorLike,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Return each element, divided by a power of the sum of squares of the channels near it."""
    return call("LRN", input, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta, name=name)


@composite
def dropout(
    x: TensorLike, rate: TensorLike, noise_shape: TensorLike = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Return `x` with each element made 0 with probability `rate`, and the others scaled up to keep the mean."""
    if not isinstance(rate, Symbol) and not 0 <= rate < 1:
        raise InvalidArgumentError(f"the rate must be at least 0 and below 1, not {rate}")
    x = convert_to_tensor(x)
    if isinstance(noise_shape, list | tuple):
        noise_shape = [shape(x)[axis] if size is None else size for axis, size in enumerate(noise_shape)]
    noise = random.uniform(shape(x) if noise_shape is None else noise_shape, dtype=x.dtype, seed=seed)
    return where(noise >= rate, x / (1 - rate), 0, name)


@composite
def embedding_lookup(
    params: TensorLike, ids: TensorLike, max_norm: TensorLike = None, name: str | None = None
) -> Tensor:
    """Return the rows of `params` at `ids`, each scaled down if it is longer than `max_norm`."""
    if max_norm is None:
        return gather(params, ids, name=name)
    return clip_by_norm(
        gather(params, ids), max_norm, list(range(1 - need_rank(convert_to_tensor(params), "max_norm"), 0)), name
    )


@composite
def embedding_lookup_sparse(
    params: TensorLike,
    sp_ids: SparseTensor,
    sp_weights: SparseTensor | None,
    combiner: str | None = None,
    max_norm: TensorLike = None,
    name: str | None = None,
) -> Tensor:
    """Return, for each row of `sp_ids`, the weighted "mean" (the default), "sum" or "sqrtn" of its ids' embeddings."""
    if combiner not in (None, "mean", "sum", "sqrtn"):
        raise InvalidArgumentError(f"combiner must be 'mean', 'sum' or 'sqrtn', not {combiner!r}")
    vectors, rows = embedding_lookup(params, sp_ids.values, max_norm), convert_to_tensor(sp_ids.indices)[:, 0]
    weights = maths.cast(call("OnesLike", rows) if sp_weights is None else sp_weights.values, vectors.dtype)
    weights = reshape(weights, [-1] + [1] * (need_rank(vectors, "embedding_lookup_sparse") - 1))
    if combiner == "sum":
        return segment_sum(vectors * weights, rows, name)
    sizes = maths.sqrt(segment_sum(weights * weights, rows)) if combiner == "sqrtn" else segment_sum(weights, rows)
    return maths.divide_no_nan(segment_sum(vectors * weights, rows), sizes, name)
