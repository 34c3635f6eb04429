"""Layout assignment: runs convolution, pooling and batch norm with the channels last, as their native kernels need."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.neural.windows import Layout
from jitflow.passes.edits import Builder, control_anchor
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_LAYOUT = Layout.of("NCHW", 4)
_WINDOWED = Op(
    "Conv2D DepthwiseConv2dNative MaxPool AvgPool FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    data_format="NCHW",
    where=lambda node: not node.attrs.get("is_training"),
)
_PER_AXIS = {"strides": 1, "dilations": 1, "ksize": 1, "explicit_paddings": 2}

# Its memo maps each image that has been transposed to the same image with its channels last.
put_channels_last = RuleSet(
    "put_channels_last",
    when=lambda graph: any(node.op in _WINDOWED.ops and _WINDOWED.match(node, {}, []) for node in graph.nodes),
)


@put_channels_last.rule(_WINDOWED)
def transpose_windowed(b: Rewriter, node: Node) -> list[Port] | None:
    """Conv2D(x) in NCHW -> Transpose(Conv2D(Transpose(x)) in NHWC), and the same for pooling and batch norm."""
    return _with_channels_last(b, node, node.inputs[:1])


@put_channels_last.rule(
    Op("Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Identity Add AddV2 Mul"), Op("BiasAdd", data_format="NCHW")
)
def sink_transpose(b: Rewriter, node: Node) -> list[Port] | None:
    """Relu(Transpose(y)) -> Transpose(Relu(y)), which saves transposing back and forth between layers."""
    images = node.inputs[:1] if node.op == "BiasAdd" else list(node.inputs)
    return _with_channels_last(b, node, images) if all(port in b.memo for port in images) else None


def _with_channels_last(b: Rewriter, node: Node, images: list[Port]) -> list[Port] | None:
    # A node that may fail is left alone, so that its error speaks of the shapes that the user knows.
    if any(static_of(port).rank != 4 for port in [*images, Port(node, 0)]) or images[0].is_ref:
        return None
    for port in images:
        if port not in b.memo:  # other nodes may share it, so it must not get this one's control inputs
            b.memo[port] = _transposed(Builder(node), port, _LAYOUT.to_last)
    b.ignore(*images)
    result = b.like(node, *(b.memo[port] for port in images), *node.inputs[len(images) :], **_changed_attrs(node))
    restored = _transposed(b, result, _LAYOUT.from_last)
    b.memo[restored] = result
    return [restored, *(Port(result.node, slot) for slot in range(1, len(node._output_types)))]


def _changed_attrs(node: Node) -> dict[str, object]:
    changed: dict[str, object] = {"data_format": "NHWC"} if "data_format" in node.attrs else {}
    for name, width in _PER_AXIS.items():
        if len(node.attrs.get(name, ())) == 4 * width:
            changed[name] = tuple(np.reshape(node.attrs[name], (4, width))[list(_LAYOUT.to_last)].ravel().tolist())
    return changed


def _transposed(b: Builder, port: Port, order: tuple[int, ...]) -> Port:
    return b.op("Transpose", port, b.constant(order, dtypes.int32, after=[control_anchor(port)]))
