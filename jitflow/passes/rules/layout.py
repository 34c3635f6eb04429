"""Layout assignment: runs convolution, pooling and batch norm with the channels last, as their native kernels need."""

from __future__ import annotations

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, traits_of
from jitflow.ops.attrs import LAYOUT_ATTR


def put_channels_last(graph: DataflowGraph) -> None:
    """Sink the transposes if anything has its channels first. Most graphs need not load those rules."""
    if any(LAYOUT_ATTR in node.attrs or wants_channels_last(node) for node in graph.nodes):
        from jitflow.passes.rules.transpose_sinking import sink_transposes

        sink_transposes(graph)


def wants_channels_last(node: Node) -> bool:
    is_first = traits_of(node).channels_last and node.attrs["data_format"] == "NCHW"
    return is_first and not node.attrs.get("is_training")
