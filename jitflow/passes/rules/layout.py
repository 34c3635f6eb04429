"""Runs convolution, pooling and batch norm with the channels last, where their native kernels want them."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.neural.windows import Layout
from jitflow.passes.edits import add_constant, add_in_place_of, control_anchor

_LAYOUT = Layout.of("NCHW", 4)
_WINDOWED = frozenset(
    "Conv2D DepthwiseConv2dNative MaxPool AvgPool FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3".split()  # noqa: SIM905
)
# These follow suit where that saves transposing back and forth.
_FOLLOWERS = frozenset("Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Identity Add AddV2 Mul".split())  # noqa: SIM905
_PER_AXIS = {"strides": 1, "dilations": 1, "ksize": 1, "explicit_paddings": 2}


def put_channels_last(graph: DataflowGraph) -> None:
    if not any(map(_wants_change, graph.nodes)):
        return
    channels_last: dict[Port, Port] = {}
    restorers: list[Node] = []
    for node in infer_statics(graph):
        images = node.inputs if node.op in _FOLLOWERS else node.inputs[:1]
        follows = node.op in _FOLLOWERS or (node.op == "BiasAdd" and node.attrs["data_format"] == "NCHW")
        wanted = all(port in channels_last for port in images) if follows else _wants_change(node)
        # A node that may fail is left alone, so that its error speaks of the shapes that the user knows.
        if not wanted or any(static_of(port).rank != 4 for port in [*images, Port(node, 0)]) or images[0].is_ref:
            continue
        for slot, port in enumerate(list(images)):
            if port not in channels_last:
                channels_last[port] = _transposed(node, port, _LAYOUT.to_last)
            graph.set_input(node, slot, channels_last[port])
        node.attrs = node.attrs | _changed_attrs(node)
        restored = _transposed(node, Port(node, 0), _LAYOUT.from_last)
        restored.node.statics = [static_of(Port(node, 0))]
        graph.replace_uses(node, {0: restored})
        channels_last[restored] = Port(node, 0)
        restorers.append(restored.node)
    for node in [node for node in restorers if not node.out_edges]:
        permutation = node.inputs[1].node
        graph.remove_node(node)
        graph.remove_node(permutation)


def _wants_change(node: Node) -> bool:
    return node.op in _WINDOWED and node.attrs["data_format"] == "NCHW" and not node.attrs.get("is_training")


def _changed_attrs(node: Node) -> dict[str, object]:
    changed: dict[str, object] = {} if node.op in _FOLLOWERS else {"data_format": "NHWC"}
    for name, width in _PER_AXIS.items():
        if len(node.attrs.get(name, ())) == 4 * width:
            changed[name] = tuple(np.reshape(node.attrs[name], (4, width))[list(_LAYOUT.to_last)].ravel().tolist())
    return changed


def _transposed(near: Node, port: Port, order: tuple[int, ...]) -> Port:
    permutation = add_constant(near, np.array(order, np.int32), dtypes.int32, [control_anchor(port)])
    return Port(add_in_place_of(near, "Transpose", [port, permutation], {}), 0)
