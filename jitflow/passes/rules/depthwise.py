"""Recognises a grouped convolution with a group for each channel, as Keras's ConvNeXt has, as a depthwise one."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.edits import control_dependencies
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_SHARED_ATTRS = ("strides", "padding", "explicit_paddings", "data_format", "dilations")

lower_grouped_convolutions = RuleSet("lower_grouped_convolutions")


@lower_grouped_convolutions.rule(Op("Conv2D", "x", "filters", data_format="NHWC"))
def to_depthwise(b: Rewriter, conv: Node, x: Port, filters: Port) -> Port | None:
    """Conv2D(x, w[h, w, 1, channels]) -> DepthwiseConv2dNative(x, w[h, w, channels, 1])."""
    image, shape, strides = static_of(x).shape or (), known_shape(filters) or (), conv.attrs["strides"]
    if len(image) != 4 or len(shape) != 4 or shape[2:] != (1, image[3]) or shape[3] < 2 or 0 in shape:
        return None
    if strides[1:2] != strides[2:3] or not conv._output_types[0].is_floating:
        return None
    sizes = b.constant([*shape[:2], shape[3], 1], dtypes.int32, control_dependencies(filters))
    attrs = {name: conv.attrs[name] for name in _SHARED_ATTRS}
    return b.op("DepthwiseConv2dNative", x, b.op("Reshape", filters, sizes), **attrs)
