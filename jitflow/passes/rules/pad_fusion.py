"""Pad fusion: a convolution supplies the zeros that a Pad before it would write out, as in Keras's ZeroPadding2D."""

from __future__ import annotations

from jitflow.dtypes import Array
from jitflow.graph.inference import known_shape
from jitflow.graph.node import Node, Port
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet

fuse_pads = RuleSet("fuse_pads")


@fuse_pads.rule(
    Op("Conv2D DepthwiseConv2dNative", Op("Pad", "x", Const("pads")), "filters", padding="VALID", data_format="NHWC")
)
def fuse_pad(b: Rewriter, conv: Node, x: Port, pads: Array, filters: Port) -> Port | None:
    """Conv2D(Pad(x)) -> Conv2D(x) with explicit padding."""
    cannot_fail = all(known_shape(port) for port in (x, conv.inputs[0], Port(conv, 0)))
    if not cannot_fail or pads[[0, 3]].any():
        return None
    return b.like(conv, x, filters, padding="EXPLICIT", explicit_paddings=tuple(pads.ravel().tolist()))
