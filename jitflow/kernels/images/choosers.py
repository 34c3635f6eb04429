"""Which kernel serves an image node, and with what params."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.graph.node import Node
from jitflow.kernels.choice import Choice, serves
from jitflow.kernels.images import resizing, suppression
from jitflow.native.unit import Unit

_PIXEL_TYPES = (dtypes.float32, dtypes.uint8, dtypes.int32)


def _bilinear(node: Node, *params: int | float) -> Choice | None:
    dtype = node.attrs["T"]
    return Choice(Unit(resizing.bilinear, dtype.dtype.type), params) if dtype in _PIXEL_TYPES else None


@serves("ResizeBilinear ResizeNearestNeighbor")
def _resize(node: Node) -> Choice | None:
    alignment = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    if all(alignment) or not node.attrs["T"].itemsize:
        return None
    return (
        _bilinear(node, *alignment, 0.0) if node.op == "ResizeBilinear" else Choice(Unit(resizing.nearest), alignment)
    )


@serves("CropAndResize")
def _crop(node: Node) -> Choice | None:
    return (
        _bilinear(node, 0, 0, float(node.attrs["extrapolation_value"])) if node.attrs["method"] == "bilinear" else None
    )


@serves("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _suppress(node: Node) -> Choice | None:
    if not set(node._input_types) <= {dtypes.float32, dtypes.int32}:
        return None
    pads = len(node._output_types) > 1 and node.attrs["pad_to_max_output_size"]
    return Choice(Unit(suppression.suppress), (pads,))


@serves("CombinedNonMaxSuppression")
def _suppress_in_each_class(node: Node) -> Choice:
    return Choice(Unit(suppression.suppress_in_each_class), (node.attrs["pad_per_class"], node.attrs["clip_boxes"]))
