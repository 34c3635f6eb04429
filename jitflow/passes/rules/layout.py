"""Layout assignment: runs convolution, pooling and batch norm with the channels last, as their native kernels need."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import Layout
from jitflow.passes.edits import Builder, control_anchor
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_TO_LAST, _FROM_LAST = (0, 2, 3, 1), (0, 3, 1, 2)
_PER_AXIS = {"strides": 1, "dilations": 1, "ksize": 1, "explicit_paddings": 2}


def _wants_channels_last(node: Node) -> bool:
    is_first = traits_of(node).channels_last and node.attrs["data_format"] == "NCHW"
    return is_first and not node.attrs.get("is_training")


def _is_pointwise(node: Node) -> bool:
    """Return whether a node does the same to an image whatever the order of its axes, given its `data_format`."""
    definition = node._definition
    if not isinstance(definition, ElementwiseDef):
        return node._node_class is NodeClass.IDENTITY and not node._is_stateful
    return definition.shape is None and definition.layout_for(node.attrs) is not Layout.CHANNELS_LAST


# Its memo maps each image that has been transposed to the same image with its channels last.
put_channels_last = RuleSet("put_channels_last", when=lambda graph: any(map(_wants_channels_last, graph.nodes)))


@put_channels_last.rule(Op(where=_wants_channels_last))
def transpose_windowed(b: Rewriter, node: Node) -> list[Port] | None:
    """Conv2D(x) in NCHW -> Transpose(Conv2D(Transpose(x)) in NHWC), and the same for pooling and batch norm."""
    return _with_channels_last(b, node, node.inputs[:1])


@put_channels_last.rule(Op(where=_is_pointwise))
def sink_transpose(b: Rewriter, node: Node) -> list[Port] | None:
    """Relu(Transpose(y)) -> Transpose(Relu(y)), which saves transposing back and forth between layers."""
    images = node.inputs[:1] if "data_format" in node.attrs else [x for x in node.inputs if static_of(x).rank != 0]
    return _with_channels_last(b, node, images) if images and all(port in b.memo for port in images) else None


def _with_channels_last(b: Rewriter, node: Node, images: list[Port]) -> list[Port] | None:
    # A node that may fail is left alone, so that its error speaks of the shapes that the user knows.
    if any(static_of(port).rank != 4 for port in [*images, Port(node, 0)]) or images[0].is_ref:
        return None
    for port in images:
        if port not in b.memo:  # other nodes may share it, so it must not get this one's control inputs
            b.memo[port] = _transposed(Builder(node), port, _TO_LAST)
    b.ignore(*images)
    result = b.like(node, *(b.memo[port] if port in images else port for port in node.inputs), **_changed_attrs(node))
    restored = _transposed(b, result, _FROM_LAST)
    b.memo[restored] = result
    return [restored, *(Port(result.node, slot) for slot in range(1, len(node._output_types)))]


def _changed_attrs(node: Node) -> dict[str, object]:
    changed: dict[str, object] = {"data_format": "NHWC"} if "data_format" in node.attrs else {}
    for name, width in _PER_AXIS.items():
        if len(node.attrs.get(name, ())) == 4 * width:
            changed[name] = tuple(np.reshape(node.attrs[name], (4, width))[list(_TO_LAST)].ravel().tolist())
    return changed


def _transposed(b: Builder, port: Port, order: tuple[int, ...]) -> Port:
    return b.op("Transpose", port, b.constant(order, dtypes.int32, after=[control_anchor(port)]))
