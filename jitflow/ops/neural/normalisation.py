"""Batch normalisation and local response normalisation, with their gradients."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import all_shaped, shaped, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Decomposed, Operand, Symbol, apply
from jitflow.ops.definition import op
from jitflow.ops.neural.windows import Layout
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, shape_text, unify

_EPSILON = float(np.float32(1e-4))
_WIDEST_RESPONSE = 16  # channels on each side that are worth decomposing, since each is an operand of its own


def batch_norm_layout(data_format: str) -> Layout:
    return Layout.of(data_format, 5 if len(data_format) == 5 else 4)


def _checked(x: Shape, data_format: str, **vectors: Shape) -> tuple[Shape, Shape]:
    """Return the shapes of the image and of a vector over its channels, which all of `vectors` must be."""
    layout = batch_norm_layout(data_format)
    *sizes, channels = layout.sizes(x, "x")
    for name, shape in vectors.items():
        (size,) = with_rank(Static(shape), 1, name)
        if channels is not None and size not in (None, channels):
            raise InvalidArgumentError(f"{name} has shape {shape_text(shape)}, but x has {channels} channels")
    return layout.shape((*sizes, channels)), (channels,)


def _normalized_shapes(
    x: Static,
    scale: Static,
    offset: Static,
    mean: Static,
    variance: Static,
    *,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> tuple[Shape, ...]:
    used = {} if is_training and exponential_avg_factor == 1 else {"mean": mean.shape, "variance": variance.shape}
    for name, statistic in ("mean", mean), ("variance", variance):
        with_rank(statistic, 1, name)
    image, vector = _checked(x.shape, data_format, scale=scale.shape, offset=offset.shape, **used)
    return image, vector, vector, vector, vector


def _normalized_shapes_v3(
    *inputs: Static, exponential_avg_factor: float, data_format: str, is_training: bool
) -> tuple[Shape, ...]:
    attrs: Any = {"exponential_avg_factor": exponential_avg_factor, "data_format": data_format}
    return *_normalized_shapes(*inputs, is_training=is_training, **attrs), ()


def _channel_sum(x: Array) -> Array:
    return x.sum(tuple(range(x.ndim - 1)), np.float64)


_ARGS = (
    "x: T, scale: U, offset: U, mean: U, variance: U"
    " -> y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
)
_TYPES = "T: float16|bfloat16|float32, U: bfloat16|float32"


class _Channels:
    """Reduces an image to a vector with an element for each channel, and broadcasts such a vector."""

    def __init__(self, image: Symbol, data_format: str) -> None:
        axis = data_format.index("C")
        self._others = [other for other in range(len(image.shape)) if other != axis]
        self._spread = [image.shape[axis]] + [1] * (len(image.shape) - 1 - axis)
        self.count = math.prod(image.shape) // image.shape[axis]

    def reduce(self, op: str, image: Symbol) -> Operand:
        return apply(op, image, self._others)

    def spread(self, vector: Symbol) -> Operand:
        return apply("Reshape", vector, self._spread) if len(self._spread) > 1 else vector


def _decomposed_batch_norm(x: Symbol, scale: Symbol, offset: Symbol, *running: Symbol, **attrs: Any) -> Decomposed:
    """Decompose batch norm in training, which is also how Keras 2 writes layer norm."""
    if not attrs["is_training"]:
        return None  # that has a kernel, and folds into a convolution
    channels, factor = _Channels(x, attrs["data_format"]), attrs["exponential_avg_factor"]
    mean = channels.reduce("Mean", x)
    centred = x - channels.spread(mean)
    variance = channels.reduce("Mean", apply("Square", centred))
    gain = scale / apply("Sqrt", variance + attrs["epsilon"])
    reported = [mean, variance * (channels.count / max(channels.count - 1, 1))]
    if factor != 1:
        reported = [old * (1 - factor) + new * factor for old, new in zip(running, reported, strict=True)]
    y = centred * channels.spread(gain) + channels.spread(offset)
    return y, *reported, mean, variance, np.zeros((), np.float32)


@op(
    "FusedBatchNorm",
    _ARGS.replace("U", "T"),
    "T: float32",
    shape=_normalized_shapes,
    decomposition=_decomposed_batch_norm,
)
@op("FusedBatchNormV2", _ARGS, _TYPES, shape=_normalized_shapes, decomposition=_decomposed_batch_norm)
def batch_norm(
    *inputs: Array,
    epsilon: float = _EPSILON,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    """In training, the variance that is reported is the unbiased one; the reserve keeps the one that was used."""
    factor, statics = exponential_avg_factor, all_shaped(inputs)
    _normalized_shapes(*statics, exponential_avg_factor=factor, data_format=data_format, is_training=is_training)
    layout = batch_norm_layout(data_format)
    x, scale, offset, mean, variance = map(widened, inputs)
    x, reported = x.transpose(layout.to_last), [mean, variance]
    if is_training:
        count = math.prod(x.shape[:-1])
        mean = (_channel_sum(x) / count).astype(x.dtype)
        variance = (_channel_sum(np.square(x - mean)) / count).astype(x.dtype)
        found = [mean, variance * (count / max(count - 1, 1))]
        if factor != 1:
            found = [(1 - factor) * old + factor * new for old, new in zip(reported, found, strict=True)]
        reported = found
    elif not x.size:  # as in TensorFlow
        reported = [np.full_like(mean, np.nan)] * 2
    y = (x - mean) * (scale / np.sqrt(variance + epsilon)) + offset
    return y.transpose(layout.from_last), *reported, mean, variance


@op(
    "FusedBatchNormV3",
    _ARGS + ", reserve_space_3: U",
    _TYPES,
    shape=_normalized_shapes_v3,
    decomposition=_decomposed_batch_norm,
)
def batch_norm_v3(
    *inputs: Array,
    epsilon: float = _EPSILON,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    attrs: Any = {"epsilon": epsilon, "exponential_avg_factor": exponential_avg_factor, "data_format": data_format}
    return *batch_norm(*inputs, is_training=is_training, **attrs), np.zeros(())


def _gradient_shapes(
    dy: Static, x: Static, scale: Static, mean: Static, variance: Static, *_: Static, data_format: str
) -> tuple[Shape, ...]:
    vectors = {"scale": scale.shape, "reserve_space_1": mean.shape, "reserve_space_2": variance.shape}
    image, vector = _checked(unify(dy.shape, x.shape), data_format, **vectors)
    return image, vector, vector, (0,), (0,)


def _gradient_args(reserves: int, scale: str = "float32", other: str = "U") -> str:
    """The outputs that hold nothing are numbered on from the reserves that are inputs."""
    names = [f"reserve_space_{number}: {other}" for number in range(1, reserves + 3)]
    return (
        f"y_backprop: T, x: T, scale: {scale}, {', '.join(names[:reserves])}"
        f" -> x_backprop: T, scale_backprop: {other}, offset_backprop: {other}, {', '.join(names[reserves:])}"
    )


def _decomposed_batch_norm_gradient(
    dy: Symbol, x: Symbol, scale: Symbol, mean: Symbol, variance: Symbol, *_: Symbol, **attrs: Any
) -> Decomposed:
    channels, inverse = _Channels(x, attrs["data_format"]), apply("Rsqrt", variance + attrs["epsilon"])
    standard = (x - channels.spread(mean)) * channels.spread(inverse)
    by_scale, by_offset = channels.reduce("Sum", dy * standard), channels.reduce("Sum", dy)
    if attrs["is_training"]:
        dy = dy - (channels.spread(by_offset) + standard * channels.spread(by_scale)) / float(channels.count)
    nothing = np.zeros(0, np.float32)
    return dy * channels.spread(scale * inverse), by_scale, by_offset, nothing, nothing


@op(
    "FusedBatchNormGrad",
    _gradient_args(2, "T", "T"),
    "T: float32",
    shape=_gradient_shapes,
    decomposition=_decomposed_batch_norm_gradient,
)
@op(
    "FusedBatchNormGradV2",
    _gradient_args(2),
    _TYPES,
    shape=_gradient_shapes,
    decomposition=_decomposed_batch_norm_gradient,
)
@op(
    "FusedBatchNormGradV3",
    _gradient_args(3),
    _TYPES,
    shape=_gradient_shapes,
    decomposition=_decomposed_batch_norm_gradient,
)
def batch_norm_gradient(
    *inputs: Array, epsilon: float = _EPSILON, data_format: str = "NHWC", is_training: bool = True
) -> tuple[Array, ...]:
    _gradient_shapes(*all_shaped(inputs), data_format=data_format)
    layout = batch_norm_layout(data_format)
    dy, x, scale, mean, variance = map(widened, inputs[:5])
    dy, x = dy.transpose(layout.to_last), x.transpose(layout.to_last)
    inverse = 1 / np.sqrt(variance + epsilon)
    standard = (x - mean) * inverse
    by_scale, by_offset = _channel_sum(dy * standard), _channel_sum(dy)
    if is_training:  # the mean and the variance depend on x too
        dy = dy - (by_offset + standard * by_scale) / math.prod(x.shape[:-1])
    return (dy * (scale * inverse)).transpose(layout.from_last), by_scale, by_offset, np.zeros(0), np.zeros(0)


def _globally_normalized_shape(x: Static, mean: Static, variance: Static, beta: Static, gamma: Static) -> Shape:
    return _checked(x.shape, "NHWC", m=mean.shape, v=variance.shape, beta=beta.shape, gamma=gamma.shape)[0]


def _globally_normalized(
    *inputs: Operand, variance_epsilon: float, scale_after_normalization: bool, **_: Any
) -> list[Operand]:
    x, mean, variance, beta, gamma = inputs
    gain = gamma if scale_after_normalization else 1.0
    return [(x - mean) * apply("RealDiv", gain, apply("Sqrt", variance + variance_epsilon)) + beta]


@op(
    "BatchNormWithGlobalNormalization",
    "t: T, m: T, v: T, beta: T, gamma: T -> result: T",
    "T: float",
    shape=_globally_normalized_shape,
    decomposition=_globally_normalized,
)
def global_batch_norm(*inputs: Array, variance_epsilon: float, scale_after_normalization: bool) -> Array:
    """TensorFlow's first batch norm, which the Inception graph of 2015 has."""
    _globally_normalized_shape(*all_shaped(inputs))
    attrs: Any = {"variance_epsilon": variance_epsilon, "scale_after_normalization": scale_after_normalization}
    return _globally_normalized(*map(widened, inputs), **attrs)[0]


def _response_shape(*images: Static, depth_radius: int) -> Shape:
    if depth_radius < 0:
        raise InvalidArgumentError(f"depth_radius must not be negative, but is {depth_radius}")
    shape: Shape = (None,) * 4
    for image in images:
        shape = unify(shape, with_rank(image, 4, "the input"))
    return shape


def _neighbour_sums(x: Array, radius: int) -> Array:
    total = x.copy()
    for distance in range(1, min(radius + 1, x.shape[-1])):
        total[..., distance:] += x[..., :-distance]
        total[..., :-distance] += x[..., distance:]
    return total


def _decomposed_local_response(
    x: Symbol, *, depth_radius: int, bias: float, alpha: float, beta: float, **_: Any
) -> Decomposed:
    if depth_radius > _WIDEST_RESPONSE:
        return None
    padded = apply("Pad", x, [[0, 0]] * 3 + [[depth_radius, depth_radius]])
    windows = [apply("Slice", padded, [0, 0, 0, start], list(x.shape)) for start in range(2 * depth_radius + 1)]
    norm = reduce(operator.add, [window * window for window in windows]) * alpha + bias
    if beta not in (0.5, 0.75):
        return [x * apply("Pow", norm, -beta)]
    root = apply("Rsqrt", norm)
    return [x * (root if beta == 0.5 else root * apply("Sqrt", root))]


@op(
    "LRN",
    "input: T -> output: T",
    "T: float = float32",
    shape=_response_shape,
    decomposition=_decomposed_local_response,
)
def local_response(
    x: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Array:
    _response_shape(shaped(x), depth_radius=depth_radius)
    x = widened(x)
    return x * (bias + alpha * _neighbour_sums(x * x, depth_radius)) ** -beta


@op(
    "LRNGrad",
    "input_grads: T, input_image: T, output_image: T -> output: T",
    "T: float = float32",
    shape=_response_shape,
)
def local_response_gradient(
    *inputs: Array, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Array:
    _response_shape(*all_shaped(inputs), depth_radius=depth_radius)
    dy, x, y = map(widened, inputs)
    norm = bias + alpha * _neighbour_sums(x * x, depth_radius)
    return dy * norm**-beta - 2 * alpha * beta * x * _neighbour_sums(dy * y / norm, depth_radius)
