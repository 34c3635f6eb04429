"""Neural-network ops: activations, convolution, pooling, normalisation and losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow import random
from jitflow.build import maths
from jitflow.build.arrays import gather, reshape, shape, stop_gradient, transpose, where
from jitflow.build.core import (
    Symbol,
    TensorLike,
    apply_op,
    assume_rank,
    call,
    composite,
    convert_alike,
    convert_to_tensor,
    need_rank,
)
from jitflow.build.families import activation, unary
from jitflow.build.grouping import in_top_k, top_k
from jitflow.build.maths import sigmoid, softplus, softsign, tanh
from jitflow.build.reductions import clip_by_norm, l2_normalize, reduce_mean
from jitflow.build.tensor import Tensor
from jitflow.build.windows import (
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    conv1d,
    conv2d,
    conv2d_transpose,
    conv3d,
    convolution,
    depth_to_space,
    depthwise_conv2d,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    separable_conv2d,
    space_to_depth,
)
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import normal_axis
from jitflow.sparse import SparseTensor

__all__ = [
    "avg_pool", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_normalization", "bias_add", "conv1d", "conv2d",
    "conv2d_transpose", "conv3d", "convolution", "ctc_beam_search_decoder", "ctc_greedy_decoder", "depth_to_space",
    "depthwise_conv2d", "dropout", "elu", "embedding_lookup", "gelu", "in_top_k", "l2_loss", "l2_normalize",
    "leaky_relu", "local_response_normalization", "log_softmax", "max_pool", "max_pool1d", "max_pool2d", "max_pool3d",
    "moments", "relu", "relu6", "selu", "separable_conv2d", "sigmoid", "sigmoid_cross_entropy_with_logits", "silu",
    "softmax", "softmax_cross_entropy_with_logits", "softplus", "softsign", "space_to_depth",
    "sparse_softmax_cross_entropy_with_logits", "swish", "tanh", "top_k",
]  # fmt: skip

relu, relu6, elu, selu = activation("Relu"), activation("Relu6"), activation("Elu"), activation("Selu")
l2_loss = unary("L2Loss")


def leaky_relu(features: TensorLike, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """`features` where they are positive, and `alpha` times them elsewhere."""
    return call("LeakyRelu", features, alpha=float(alpha), name=name)


@composite
def silu(features: TensorLike, beta: float = 1.0, name: str | None = None) -> Tensor:
    """`x * sigmoid(beta * x)`."""
    x = convert_to_tensor(features)
    return maths.multiply(x, sigmoid(x if beta == 1 else beta * x), name)


swish = silu


@composite
def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function of `x`, or its approximation by tanh."""
    x = convert_to_tensor(features)
    curve = tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)) if approximate else maths.erf(x * 0.5**0.5)
    return maths.multiply(0.5 * x, 1 + curve, name)


@composite
def softmax(logits: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """Probabilities along `axis`, by default the last."""
    return _along(unary("Softmax"), convert_to_tensor(logits), axis, name)


@composite
def log_softmax(logits: TensorLike, axis: int | None = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without its loss of precision."""
    return _along(unary("LogSoftmax"), convert_to_tensor(logits), axis, name)


def _along(function: Callable[[Any, str | None], Tensor], x: Tensor, axis: int | None, name: str | None) -> Tensor:
    order = _moving_last(x, axis)
    if order is None:
        return function(x, name)
    return transpose(
        function(transpose(x, order), None), [order.index(place) for place in range(len(order))], name=name
    )


def _moving_last(x: Tensor, axis: int | None) -> list[int] | None:
    """The order of axes that puts `axis` last, or None if it is there already."""
    if axis is None or axis == -1:
        return None
    rank = need_rank(x, "an axis other than -1")
    axis = normal_axis(axis, rank)
    return None if axis == rank - 1 else [*range(axis), *range(axis + 1, rank), axis]


def bias_add(value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None) -> Tensor:
    """`value` plus a vector along its channels, which come last unless `data_format` starts with "NC"."""
    return call("BiasAdd", value, bias, data_format="NCHW" if (data_format or "")[:2] == "NC" else "NHWC", name=name)


@composite
def moments(
    x: TensorLike, axes: TensorLike, shift: None = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`."""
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
    """`(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. `scale` and `offset` may be None."""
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
    """Each element, divided by a power of the sum of squares of the channels near it."""
    return call("LRN", input, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta, name=name)


@composite
def dropout(
    x: TensorLike, rate: TensorLike, noise_shape: TensorLike = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """`x` with each element made 0 with probability `rate`, and the others scaled up to keep the mean."""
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
    """The rows of `params` at `ids`, each scaled down if it is longer than `max_norm`."""
    if max_norm is None:
        return gather(params, ids, name=name)
    return clip_by_norm(
        gather(params, ids), max_norm, list(range(1 - need_rank(convert_to_tensor(params), "max_norm"), 0)), name
    )


@composite
def sigmoid_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike, name: str | None = None) -> Tensor:
    """The loss of each yes-or-no prediction."""
    logits, labels = convert_alike(logits, labels)
    is_positive = logits >= 0  # unlike abs and maximum, choosing by this has the right gradient at 0
    tail = maths.log1p(maths.exp(where(is_positive, -logits, logits)))
    return maths.add(where(is_positive, logits, 0) - logits * labels, tail, name)


@composite
def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1, name: str | None = None
) -> Tensor:
    """The loss of each prediction, against probabilities along `axis`."""
    logits = convert_to_tensor(logits)
    labels = maths.cast(labels, logits.dtype) if isinstance(labels, Symbol) else convert_to_tensor(labels, logits.dtype)
    if order := _moving_last(logits, axis):
        logits, labels = transpose(logits, order), transpose(labels, order)
    return _loss_of_rows("SoftmaxCrossEntropyWithLogits", logits, labels, lambda: [-1, shape(labels)[-1]], name)


@composite
def sparse_softmax_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike, name: str | None = None) -> Tensor:
    """The loss of each prediction, against the number of the right class."""
    return _loss_of_rows("SparseSoftmaxCrossEntropyWithLogits", convert_to_tensor(logits), labels, lambda: [-1], name)


def _loss_of_rows(op: str, logits: Tensor, labels: Any, label_shape: Callable[[], Any], name: str | None) -> Tensor:
    if assume_rank(logits) == 2:
        return call(op, logits, labels, name=name)
    loss = call(op, reshape(logits, [-1, shape(logits)[-1]]), reshape(labels, label_shape()))
    return reshape(loss, shape(logits)[:-1], name)


def ctc_greedy_decoder(
    inputs: TensorLike, sequence_length: TensorLike, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    """The likeliest class at each step of `[time, batch, classes]` logits, less blanks; and minus their sum."""
    attrs = {"merge_repeated": merge_repeated, "blank_index": -1 if blank_index is None else blank_index}
    *path, scores = apply_op("CTCGreedyDecoder", [inputs, sequence_length], attrs).outputs
    return [SparseTensor(*path)], scores


def ctc_beam_search_decoder(
    inputs: TensorLike, sequence_length: TensorLike, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """The likeliest labellings of `[time, batch, classes]` logits, and their log probabilities."""
    attrs = {"beam_width": beam_width, "top_paths": top_paths, "merge_repeated": False}
    *parts, scores = apply_op("CTCBeamSearchDecoder", [inputs, sequence_length], attrs).outputs
    return [SparseTensor(*parts[path::top_paths]) for path in range(top_paths)], scores
