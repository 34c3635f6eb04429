"""Kernel selection for an image node."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, register_kernel
from jitflow.kernels.images import resizing, suppression
from jitflow.kernels.params import Fields, fields
from jitflow.native.unit import Unit

_PIXEL_TYPES = (dtypes.float32, dtypes.uint8, dtypes.int32)


def _bilinear(node: Node, params: Fields) -> Choice | None:
    dtype = node.attrs["T"]
    return Choice(Unit(resizing.bilinear, dtype.dtype.type), params) if dtype in _PIXEL_TYPES else None


@register_kernel("ResizeBilinear ResizeNearestNeighbor")
def _resize(node: Node) -> Choice | None:
    alignment = {name: node.attrs[name] for name in ("align_corners", "half_pixel_centers")}
    if all(alignment.values()) or not node.attrs["T"].itemsize:
        return None
    params = fields(resizing.Options, **alignment, outside_value=0)
    return _bilinear(node, params) if node.op == "ResizeBilinear" else Choice(Unit(resizing.nearest), params)


@register_kernel("CropAndResize")
def _crop(node: Node) -> Choice | None:
    outside = node.attrs["extrapolation_value"]
    params = fields(resizing.Options, align_corners=False, half_pixel_centers=False, outside_value=outside)
    return _bilinear(node, params) if node.attrs["method"] == "bilinear" else None


@register_kernel("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _suppress(node: Node) -> Choice | None:
    if not set(node._input_types) <= {dtypes.float32, dtypes.int32}:
        return None
    pads = len(node._output_types) > 1 and node.attrs["pad_to_max_output_size"]
    return Choice(Unit(suppression.suppress), fields(suppression.SuppressionParams, pads=pads))


@register_kernel("CombinedNonMaxSuppression")
def _suppress_in_each_class(node: Node) -> Choice:
    options = {name: node.attrs[name] for name in ("pad_per_class", "clip_boxes")}
    return Choice(Unit(suppression.suppress_in_each_class), fields(suppression.CombinedParams, **options))
