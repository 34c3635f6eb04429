"""Gradients of convolution, pooling, normalisation and resizing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitflow import dtypes
from jitflow.errors import UnimplementedError
from jitflow.ops.gradients.terms import (
    Applied,
    Call,
    Forward,
    Gradients,
    Term,
    Unknown,
    Zeros,
    cast,
    joined,
    ops,
    refuse_unless_zero,
    rule,
    total,
    where,
)

_WINDOW = "ksize strides padding explicit_paddings data_format dilations"
_CONVOLUTIONS = [
    ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    ("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"),
    ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
]
_FAMILY = {op: family for family in _CONVOLUTIONS for op in family}


def _windowed(node: Applied, op: str, *inputs: Any) -> Term:
    attrs = node.settings(_WINDOW)
    return Call(op, inputs, {name: value for name, value in attrs.items() if value != ()})


@rule(" ".join(_FAMILY))
def _convolution(node: Applied, dz: Term) -> Gradients:
    """Differentiate a convolution or one of its gradients.

    The three ops of a family are the derivatives of one form that is linear in the input, the filter and dy.
    """
    forward, for_input, for_filter = _FAMILY[node.op]
    if node.op == forward:
        x, weights = node.inputs
        return [_windowed(node, for_input, x.shape, weights, dz), _windowed(node, for_filter, x, weights.shape, dz)]
    if node.op == for_input:
        _, weights, dy = node.inputs
        return [None, _windowed(node, for_filter, dz, weights.shape, dy), _windowed(node, forward, dz, weights)]
    x, _, dy = node.inputs
    return [_windowed(node, for_input, x.shape, dz, dy), None, _windowed(node, forward, x, dz)]


@rule("AvgPool AvgPool3D")
def _average_pool(node: Applied, dy: Term) -> Gradients:
    return [_windowed(node, f"{node.op}Grad", node.x.shape, dy)]


@rule("AvgPoolGrad AvgPool3DGrad")
def _average_pool_gradient(node: Applied, dz: Term) -> Gradients:
    return [None, _windowed(node, node.op.removesuffix("Grad"), dz)]


@rule("MaxPool MaxPool3D MaxPoolV2")
def _max_pool(node: Applied, dy: Term) -> Gradients:
    op = "MaxPoolGradV2" if node.op == "MaxPoolV2" else f"{node.op}Grad"
    return [_windowed(node, op, node.x, node.y, dy, *node.inputs[1:])]


@rule("MaxPoolWithArgmax")
def _max_pool_with_argmax(node: Applied, dy: Term, _: Term) -> Gradients:
    return [ops.MaxPoolGrad(node.x, node.y, dy, **node.settings("ksize strides padding"))]


@rule("MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad")
def _max_pool_gradient(node: Applied, dz: Term) -> Gradients:
    x, y, _ = node.inputs
    op = node.op.removesuffix("Grad") if node.op.endswith("GradGrad") else f"{node.op}Grad"
    return [Zeros(x), Zeros(y), _windowed(node, op, x, y, dz)]


@rule("MaxPoolGradV2")
def _given_window_gradient(node: Applied, dz: Term) -> Gradients:
    ksize, strides = (each.known for each in node.inputs[3:])
    if ksize is None or strides is None:
        raise UnimplementedError("it can be differentiated only if its window is constant")
    attrs = {**node.attrs, "ksize": tuple(ksize.tolist()), "strides": tuple(strides.tolist())}
    return _max_pool_gradient(node._replace(op="MaxPoolGrad", attrs=attrs, inputs=node.inputs[:3]), dz)


class _Channels:
    """Per-channel vectors beside the tensors of a batch norm, in the dtype of its statistics."""

    def __init__(self, node: Applied, dtype: dtypes.DType) -> None:
        layout = node.attrs["data_format"]
        self._dtype = dtype
        self._axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
        self._shape = [-1 if letter == "C" else 1 for letter in layout]

    def widen(self, x: Term) -> Term:
        return cast(x, self._dtype)

    def spread(self, vector: Term) -> Term:
        return ops.Reshape(self.widen(vector), self._shape)

    def total(self, x: Term) -> Term:
        return ops.Sum(x, self._axes)

    def mean(self, x: Term) -> Term:
        return ops.Mean(x, self._axes, keep_dims=True)

    def normalised(self, x: Term, epsilon: float, statistics: list[Forward] | None) -> tuple[Term, Term]:
        """Return the input less its mean, over its deviation; and one over that deviation."""
        centred = self.widen(x) - (self.spread(statistics[0]) if statistics else self.mean(self.widen(x)))
        scale = ops.Rsqrt((self.spread(statistics[1]) if statistics else self.mean(centred * centred)) + epsilon)
        return centred * scale, scale

    def projected(self, dy: Term, unit: Term) -> Term:
        """Return `dy` without what would only shift the batch's own mean and variance."""
        return dy - self.mean(dy) - unit * self.mean(dy * unit)


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(node: Applied, dy: Term, *others: Term) -> Gradients:
    """Differentiate a batch norm in plain ops, which fuse and can be differentiated again."""
    refuse_unless_zero(*others)
    (x, gain, _, *statistics), is_training = node.inputs, node.attrs["is_training"]
    channels = _Channels(node, gain.dtype)
    unit, scale = channels.normalised(x, node.attrs["epsilon"], None if is_training else statistics)
    dy, slope = channels.widen(dy), channels.spread(gain) * scale
    dx = slope * (channels.projected(dy, unit) if is_training else dy)
    learnt = [cast(dx, x.dtype), channels.total(dy * unit), channels.total(dy)]
    return learnt if is_training else [*learnt, -channels.total(dx), channels.total(dx * unit * scale) / -2]


@rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _batch_norm_gradient(node: Applied, a: Term, dgain: Term, doffset: Term, *_: Term) -> Gradients:
    """Differentiate a batch norm's gradient. `a` is the gradient of the gradient for x."""
    (dy, x, gain, *statistics), is_training = node.inputs, node.attrs["is_training"]
    channels = _Channels(node, statistics[0].dtype)
    unit, scale = channels.normalised(x, node.attrs["epsilon"], None if is_training else statistics)
    a, wide_dy, b, slope = channels.widen(a), channels.widen(dy), channels.spread(dgain), channels.spread(gain) * scale
    weighted = a * (channels.projected(wide_dy, unit) if is_training else wide_dy)
    ddy = slope * (channels.projected(a, unit) if is_training else a) + b * unit + channels.spread(doffset)
    if is_training:
        dunit = b * wide_dy - slope * (a * channels.mean(wide_dy * unit) + wide_dy * channels.mean(a * unit))
        dx = scale * (channels.projected(dunit, unit) - slope * unit * channels.mean(weighted))
    else:
        dx = b * wide_dy * scale
    learnt = [cast(ddy, dy.dtype), cast(dx, x.dtype), cast(channels.total(weighted * scale), gain.dtype)]
    dvariance = channels.total(scale * (slope * scale * weighted + dx * unit)) / -2
    return learnt if is_training else [*learnt, -channels.total(dx), dvariance]


def _neighbourhood(node: Applied, x: Forward) -> tuple[Callable[[Term], Term], Term]:
    """Return LRN's sum over neighbouring channels, as a product with a band matrix, and the norm of `x`."""
    channels = ops.Range(0, x.shape[-1], 1)
    band = where(ops.Abs(ops.ExpandDims(channels, 1) - channels) <= node.attrs["depth_radius"], cast(1, x.dtype))

    def around(values: Term) -> Term:
        return ops.BatchMatMulV2(values, band)

    return around, node.attrs["bias"] + node.attrs["alpha"] * around(x * x)


@rule("LRN")
def _local_response(node: Applied, dy: Term) -> Gradients:
    return [ops.LRNGrad(dy, node.x, node.y, **node.settings("depth_radius bias alpha beta"))]


@rule("LRNGrad")
def _local_response_gradient(node: Applied, dz: Term) -> Gradients:
    (dy, x, y), alpha, beta = node.inputs, node.attrs["alpha"], node.attrs["beta"]
    around, norm = _neighbourhood(node, x)
    direct, shared = dz * ops.Pow(norm, -beta), -2 * alpha * beta * around(dz * x) / norm
    dnorm = -dy * (beta * direct + shared * y) / norm
    return [direct + shared * y, 2 * alpha * (x * around(dnorm) - beta * dz * around(dy * y / norm)), shared * dy]


_SAMPLING = "align_corners half_pixel_centers"


@rule("ResizeBilinear ResizeBicubic")
def _resize(node: Applied, dy: Term) -> Gradients:
    return [Call(f"{node.op}Grad", [dy, Zeros(node.x)], node.settings(_SAMPLING))]


@rule("ResizeNearestNeighbor")
def _resize_nearest(node: Applied, dy: Term) -> Gradients:
    return [ops.ResizeNearestNeighborGrad(dy, node.x.shape[1:3], **node.settings(_SAMPLING))]


@rule("ResizeBilinearGrad ResizeBicubicGrad ResizeNearestNeighborGrad")
def _resize_gradient(node: Applied, dz: Term) -> Gradients:
    return [Call(node.op.removesuffix("Grad"), [dz, node.x.shape[1:3]], node.settings(_SAMPLING))]


@rule("ResizeArea ScaleAndTranslate")
def _separable_resize(node: Applied, dy: Term) -> Gradients:
    """Differentiate a separable resize.

    Each axis is resized by a matrix, which the op itself gives for an identity matrix.
    """
    x, size, *placing = node.inputs

    def matrix(axis: int) -> Term:
        identity = ops.Reshape(ops.Diag(ops.Fill([x.shape[1 + axis]], 1.0)), [1, x.shape[1 + axis], 1, -1])
        along = [[each[axis], unchanged] for each, unchanged in zip(placing, (1.0, 0.0), strict=False)]
        attrs = node.settings("align_corners kernel_type antialias")
        return Call(node.op, [identity, [size[axis], 1], *along], attrs)

    columns = ops.Einsum(dy, matrix(0), equation="nhwc,ahbi->niwc")
    return [cast(ops.Einsum(columns, matrix(1), equation="niwc,awbj->nijc"), x.dtype), None, Unknown(), Unknown()]


@rule("AdjustContrastv2")
def _contrast(node: Applied, dy: Term) -> Gradients:
    x, factor = node.inputs
    mean, mean_dy = (ops.Mean(each, [-3, -2], keep_dims=True) for each in (x, dy))
    dfactor = total(dy * (x - mean))
    return [(dy - mean_dy) * cast(factor, x.dtype) + mean_dy, cast(dfactor, factor.dtype)]


@rule("BiasAddGrad")
def _bias_add_gradient(node: Applied, dy: Term) -> Gradients:
    if node.attrs["data_format"] == "NCHW":
        dy = ops.Reshape(dy, joined([-1], ops.Fill([node.x.rank - 2], 1)))
    return [ops.BroadcastTo(dy, node.x.shape)]


@rule("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantise(node: Applied, dy: Term) -> Gradients:
    """Return the straight-through estimate, in which rounding is taken to change nothing."""
    attrs = node.settings("min max num_bits narrow_range")
    return Call(f"{node.op}Gradient", [dy, *node.inputs], attrs).outputs(len(node.inputs))
