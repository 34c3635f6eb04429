"""Batch normalisation and local response normalisation, with their gradients."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Operand, apply, composite
from jitflow.ops.definition import AttrGroup
from jitflow.ops.neural.windows import Layout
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


class _Settings(AttrGroup):
    epsilon: float = _EPSILON
    data_format: str = "NHWC"
    is_training: bool = True


class BatchNorm(_Settings):
    exponential_avg_factor: float = 1.0


def _normalized_shapes(
    x: Static, scale: Static, offset: Static, mean: Static, variance: Static, *, norm: BatchNorm
) -> tuple[Shape, ...]:
    is_unused = norm.is_training and norm.exponential_avg_factor == 1
    used = {} if is_unused else {"mean": mean.shape, "variance": variance.shape}
    for name, statistic in ("mean", mean), ("variance", variance):
        with_rank(statistic, 1, name)
    image, vector = _checked(x.shape, norm.data_format, scale=scale.shape, offset=offset.shape, **used)
    return image, vector, vector, vector, vector


def _normalized_shapes_v3(*inputs: Static, norm: BatchNorm) -> tuple[Shape, ...]:
    return *_normalized_shapes(*inputs, norm=norm), ()


_ARGS = (
    "x: T, scale: U, offset: U, mean: U, variance: U"
    " -> y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
)
_TYPES = "T: float16|bfloat16|float32, U: bfloat16|float32"


class _Channels:
    """Reduces an image to a vector with an element for each channel, and broadcasts such a vector."""

    def __init__(self, image: Operand, data_format: str) -> None:
        axis = data_format.index("C")
        self._others = [other for other in range(len(image.shape)) if other != axis]
        self._spread = [image.shape[axis]] + [1] * (len(image.shape) - 1 - axis)
        self.count = math.prod(image.shape[other] for other in self._others)

    def reduce(self, op: str, image: Operand) -> Operand:
        return apply(op, image, self._others)

    def spread(self, vector: Operand) -> Operand:
        return apply("Reshape", vector, self._spread) if len(self._spread) > 1 else vector


# Inference stays whole: it has a native kernel, and folds into a convolution. Keras 2 writes layer norm as training.
_batch_norm = partial(
    composite, check=_normalized_shapes, when=lambda *_, **attrs: attrs["is_training"], channels_last=True, widens=True
)


@_batch_norm("FusedBatchNorm", _ARGS.replace("U", "T"), "T: float32")
@_batch_norm("FusedBatchNormV2", _ARGS, _TYPES)
@_batch_norm("FusedBatchNormV3", _ARGS + ", reserve_space_3: U", _TYPES, check=_normalized_shapes_v3)
def batch_norm(x: Operand, scale: Operand, offset: Operand, *running: Operand, norm: BatchNorm) -> tuple[Operand, ...]:
    """Normalise each channel. Training reports the unbiased variance, and keeps the one that it used in the reserve."""
    channels, factor = _Channels(x, norm.data_format), float(norm.exponential_avg_factor)
    mean = channels.reduce("Mean", x) if norm.is_training else running[0]
    centred = x - channels.spread(mean)
    variance = channels.reduce("Mean", apply("Square", centred)) if norm.is_training else running[1]
    if norm.is_training:
        reported = [mean, variance * (channels.count / max(channels.count - 1, 1))]
        if factor != 1:
            reported = [old * (1 - factor) + new * factor for old, new in zip(running, reported, strict=True)]
    else:
        reported = [mean, variance] if all(x.shape) else [mean * math.nan] * 2  # as in TensorFlow
    gain = scale / apply("Sqrt", variance + float(norm.epsilon))
    y = centred * channels.spread(gain) + channels.spread(offset)
    return y, *reported, mean, variance, np.zeros((), np.float32)


def _gradient_shapes(
    dy: Static, x: Static, scale: Static, mean: Static, variance: Static, *_: Static, data_format: str
) -> tuple[Shape, ...]:
    vectors = {"scale": scale.shape, "reserve_space_1": mean.shape, "reserve_space_2": variance.shape}
    image, vector = _checked(unify(dy.shape, x.shape), data_format, **vectors)
    return image, vector, vector, (0,), (0,)


def _gradient_args(reserves: int, scale: str = "float32", other: str = "U") -> str:
    """Return the signature of a batch norm's gradient op.

    The outputs that hold nothing are numbered on from the reserves that are inputs.
    """
    names = [f"reserve_space_{number}: {other}" for number in range(1, reserves + 3)]
    return (
        f"y_backprop: T, x: T, scale: {scale}, {', '.join(names[:reserves])}"
        f" -> x_backprop: T, scale_backprop: {other}, offset_backprop: {other}, {', '.join(names[reserves:])}"
    )


@composite("FusedBatchNormGrad", _gradient_args(2, "T", "T"), "T: float32", check=_gradient_shapes)
@composite("FusedBatchNormGradV2", _gradient_args(2), _TYPES, check=_gradient_shapes, widens=True)
@composite("FusedBatchNormGradV3", _gradient_args(3), _TYPES, check=_gradient_shapes, widens=True)
def batch_norm_gradient(*inputs: Operand, norm: _Settings) -> tuple[Operand, ...]:
    dy, x, scale, mean, variance = inputs[:5]
    channels, inverse = _Channels(x, norm.data_format), apply("Rsqrt", variance + float(norm.epsilon))
    standard = (x - channels.spread(mean)) * channels.spread(inverse)
    by_scale, by_offset = channels.reduce("Sum", dy * standard), channels.reduce("Sum", dy)
    if norm.is_training:  # the mean and the variance depend on x too
        dy = dy - (channels.spread(by_offset) + standard * channels.spread(by_scale)) / float(channels.count)
    nothing = np.zeros(0, np.float32)
    return dy * channels.spread(scale * inverse), by_scale, by_offset, nothing, nothing


def _globally_normalized_shape(x: Static, mean: Static, variance: Static, beta: Static, gamma: Static) -> Shape:
    return _checked(x.shape, "NHWC", m=mean.shape, v=variance.shape, beta=beta.shape, gamma=gamma.shape)[0]


@composite(
    "BatchNormWithGlobalNormalization",
    "t: T, m: T, v: T, beta: T, gamma: T -> result: T",
    "T: float",
    check=_globally_normalized_shape,
)
def global_batch_norm(*inputs: Operand, variance_epsilon: float, scale_after_normalization: bool) -> Operand:
    """Compute TensorFlow's first batch norm, which the Inception graph of 2015 has."""
    x, mean, variance, beta, gamma = inputs
    gain = gamma if scale_after_normalization else 1.0
    return (x - mean) * apply("RealDiv", gain, apply("Sqrt", variance + float(variance_epsilon))) + beta


class _Response(AttrGroup):
    depth_radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def neighbours(self, x: Operand) -> Iterator[Operand]:
        """Return `x` shifted along its channels by each distance within the radius."""
        radius = min(self.depth_radius, x.shape[3])
        padded = apply("Pad", x, [[0, 0]] * 3 + [[radius, radius]])
        return (apply("Slice", padded, [0, 0, 0, start], list(x.shape)) for start in range(2 * radius + 1))

    def norm(self, x: Operand) -> Operand:
        squares = reduce(operator.add, (each * each for each in self.neighbours(x)))
        return squares * float(self.alpha) + float(self.bias)

    def factor(self, norm: Operand) -> Operand:
        """Return `norm ** -beta`, by roots where those do."""
        if self.beta not in (0.5, 0.75):
            return apply("Pow", norm, -float(self.beta))
        root = apply("Rsqrt", norm)
        return root if self.beta == 0.5 else root * apply("Sqrt", root)


def _response_shape(*images: Static, depth_radius: int) -> Shape:
    if depth_radius < 0:
        raise InvalidArgumentError(f"depth_radius must not be negative, but is {depth_radius}")
    shape: Shape = (None,) * 4
    for image in images:
        shape = unify(shape, with_rank(image, 4, "the input"))
    return shape


_local = partial(
    composite, check=_response_shape, widens=True, when=lambda *_, **attrs: attrs["depth_radius"] <= _WIDEST_RESPONSE
)


@_local("LRN", "input: T -> output: T", "T: float = float32")
def local_response(x: Operand, *, response: _Response) -> Operand:
    return x * response.factor(response.norm(x))


@_local("LRNGrad", "input_grads: T, input_image: T, output_image: T -> output: T", "T: float = float32")
def local_response_gradient(dy: Operand, x: Operand, y: Operand, *, response: _Response) -> Operand:
    norm = response.norm(x)
    shared = reduce(operator.add, response.neighbours(dy * y / norm))
    return dy * response.factor(norm) - x * shared * (2.0 * response.alpha * response.beta)
