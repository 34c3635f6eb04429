"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from jitflow.errors import UnimplementedError
from jitflow.ops.onnx.table import mapping, narrowed, widened
from jitflow.ops.onnx.tensors import along, cut, pad, reduced, reshape, size_of
from jitflow.ops.onnx.types import dtype_of
from jitflow.ops.onnx.values import Value, cast, op
from jitflow.ops.static import normal_axis


def standardised(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Return `x` with a mean of 0 and a variance of 1, its mean, and the inverse of its standard deviation."""
    axes = list(axes)
    mean = reduced("Mean", x, axes)
    centred = x - mean
    inverse = op("Rsqrt", reduced("Mean", op("Square", centred), axes) + epsilon)
    return centred * inverse, mean, inverse


def inverse_rms(x: Value, axes: Iterable[int], epsilon: float) -> Value:
    return op("Rsqrt", reduced("Mean", op("Square", x), axes) + epsilon)


def _axes_from(x: Value, axis: int) -> range:
    return range(axis, 0) if axis < 0 else range(normal_axis(axis, x.rank), x.rank)


@mapping("LayerNormalization", keeps_halves=True)
def layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    y, *statistics = standardised(widened(x), _axes_from(x, axis), epsilon)
    y = y * widened(scale) if bias is None else y * widened(scale) + widened(bias)
    return [narrowed(y, x.dtype), *(cast(each, dtype_of(stash_type)) for each in statistics)]


@mapping("RMSNormalization SimplifiedLayerNormalization", keeps_halves=True)
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Value]:
    wide, factor = widened(x), widened(scale)
    inverse = inverse_rms(wide, _axes_from(x, axis), epsilon)
    return [narrowed(cast(wide * inverse, factor.dtype) * factor, scale.dtype), cast(inverse, dtype_of(stash_type))]


@mapping("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return standardised(x, range(2, x.rank), epsilon)[0] * along(scale, 1, x.rank) + along(bias, 1, x.rank)


@mapping("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    opset: int,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    if opset < 14 and outputs > 1:
        raise UnimplementedError("training outputs before opset 14")
    scale, bias, mean, variance = (cast(each, x.dtype) for each in (scale, bias, mean, variance))

    def spread(each: Value) -> Value:
        return along(each, 1, x.rank) if spatial and x.rank > 1 else each

    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        seen_mean = reduced("Mean", x, axes)
        seen = [reshape(each, [-1]) for each in (seen_mean, reduced("Mean", op("Square", x - seen_mean), axes))]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen, strict=True)]
        mean, variance = seen
    return [(x - spread(mean)) * spread(scale / op("Sqrt", variance + epsilon)) + spread(bias), *running]


@mapping("LpNormalization")
def unit_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise UnimplementedError(f"p={p}")
    total = reduced("Sum", op("Abs" if p == 1 else "Square", x), [axis])
    return op("DivNoNan", x, total if p == 1 else op("Sqrt", total))


@mapping("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    if size > 1 << 10:
        raise UnimplementedError(f"size={size}")
    channels = size_of(x, 1)
    squares = pad(op("Square", x), [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.rank - 2))
    total = reduce(lambda a, b: a + b, (cut(squares, 1, start, channels + start) for start in range(size)))
    return x * op("Pow", total * (alpha / size) + bias, np.array(-beta, x.dtype.dtype))
