"""Turns SpaceToBatchND, a convolution and BatchToSpaceND back into the dilated convolution that they stand for."""

from __future__ import annotations

from typing import Any

from jitflow.dtypes import Array
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_SPREAD = Op("SpaceToBatchND", "x", Const("block"), Const("pads"))

restore_dilations = RuleSet("restore_dilations")


def _convolution(image: Op) -> Op:
    plain: dict[str, Any] = {"data_format": "NHWC", "strides": (1, 1, 1, 1), "dilations": (1, 1, 1, 1)}
    return Op("Conv2D DepthwiseConv2dNative", image, "filters", bind="conv", padding="VALID", **plain)


def _collected(result: Op) -> Op:
    return Op("BatchToSpaceND", result, Const("block"), Const("crops"))


@restore_dilations.rule(_collected(_convolution(_SPREAD)))
def dilate_2d(b: Rewriter, root: Node, conv: Node, x: Port, filters: Port, **blocks: Array) -> Port | None:
    """BatchToSpaceND(Conv2D(SpaceToBatchND(x))) -> Conv2D(x) with dilations."""
    attrs = _dilated_attrs(root, 2, **blocks)
    return b.like(conv, x, filters, **attrs) if attrs else None


@restore_dilations.rule(_collected(Op("Squeeze", _convolution(Op("ExpandDims", _SPREAD, "axis")), bind="squeeze")))
def dilate_1d(
    b: Rewriter, root: Node, squeeze: Node, conv: Node, x: Port, axis: Port, filters: Port, **blocks: Array
) -> Port | None:
    """Restore the dilation of a 1-D convolution, which is Squeeze(Conv2D(ExpandDims(x))) on an image one line high."""
    axes, filter_shape = (static_of(axis).items, squeeze.attrs["squeeze_dims"]), static_of(filters).shape or (None,)
    is_one_line = static_of(x).rank == 3 and filter_shape[0] == 1 and all(each in ((1,), (-3,)) for each in axes)
    if not is_one_line or not (attrs := _dilated_attrs(root, 1, **blocks)):
        return None
    return b.like(squeeze, b.like(conv, b.op("ExpandDims", x, axis), filters, **attrs))


def _dilated_attrs(root: Node, axes: int, block: Array, pads: Array, crops: Array) -> dict[str, Any] | None:
    """Return the convolution's new attrs, if the result's sizes are known and so the outer nodes cannot fail."""
    sizes = static_of(Port(root, 0)).shape
    if not sizes or None in sizes[1:] or 0 in sizes or block.shape != (axes,) or (pads < crops).any():
        return None
    return {
        "dilations": (1,) * (3 - axes) + (*block.tolist(), 1),
        "padding": "EXPLICIT",
        "explicit_paddings": (0, 0) * (3 - axes) + (*(pads - crops).ravel().tolist(), 0, 0),
    }
