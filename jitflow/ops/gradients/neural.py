"""Gradients of convolution, pooling, normalisation and resizing."""

from __future__ import annotations

from typing import Any

from jitflow import dtypes
from jitflow.ops.gradients.terms import (
    Applied,
    Call,
    Forward,
    Gradients,
    Term,
    Zeros,
    cast,
    ops,
    refuse_unless_zero,
    rule,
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
    """The three ops of a family are the derivatives of one form that is linear in the input, the filter and dy."""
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


@rule("MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad")
def _max_pool_gradient(node: Applied, dz: Term) -> Gradients:
    x, y, _ = node.inputs
    op = node.op.removesuffix("Grad") if node.op.endswith("GradGrad") else f"{node.op}Grad"
    return [Zeros(x), Zeros(y), _windowed(node, op, x, y, dz)]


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
        """The input less its mean, over its deviation; and one over that deviation."""
        centred = self.widen(x) - (self.spread(statistics[0]) if statistics else self.mean(self.widen(x)))
        scale = ops.Rsqrt((self.spread(statistics[1]) if statistics else self.mean(centred * centred)) + epsilon)
        return centred * scale, scale

    def projected(self, dy: Term, unit: Term) -> Term:
        """`dy` without what would only shift the batch's own mean and variance."""
        return dy - self.mean(dy) - unit * self.mean(dy * unit)


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(node: Applied, dy: Term, *others: Term) -> Gradients:
    """Written out in plain ops, which fuse and can be differentiated again."""
    refuse_unless_zero(*others)
    (x, gain, _, *statistics), is_training = node.inputs, node.attrs["is_training"]
    channels = _Channels(node, gain.dtype)
    unit, scale = channels.normalised(x, node.attrs["epsilon"], None if is_training else statistics)
    dy, slope = channels.widen(dy), channels.spread(gain) * scale
    dx = slope * (channels.projected(dy, unit) if is_training else dy)
    learnt = [cast(dx, x.dtype), channels.total(dy * unit), channels.total(dy)]
    return learnt if is_training else [*learnt, -channels.total(dx), channels.total(dx * unit * scale) / -2]


@rule("LRN")
def _local_response(node: Applied, dy: Term) -> Gradients:
    """Written out, with the sums over neighbouring channels as products with a band matrix."""
    x, radius, alpha, beta = node.x, *(node.attrs[name] for name in ("depth_radius", "alpha", "beta"))
    channels = ops.Range(0, x.shape[-1], 1)
    band = where(ops.Abs(ops.ExpandDims(channels, 1) - channels) <= radius, cast(1, x.dtype))
    norm = node.attrs["bias"] + alpha * ops.BatchMatMulV2(x * x, band)
    return [dy * ops.Pow(norm, -beta) - 2 * alpha * beta * x * ops.BatchMatMulV2(dy * node.y / norm, band)]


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


@rule("AdjustContrastv2")
def _contrast(node: Applied, dy: Term) -> Gradients:
    x, factor = node.inputs
    mean, mean_dy = (ops.Mean(each, [-3, -2], keep_dims=True) for each in (x, dy))
    dfactor = ops.Sum(ops.Reshape(dy * (x - mean), [-1]), 0)
    return [(dy - mean_dy) * cast(factor, x.dtype) + mean_dy, cast(dfactor, factor.dtype)]
