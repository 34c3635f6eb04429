"""Layout assignment: runs convolution, pooling and batch norm with the channels last, as their native kernels need."""

from __future__ import annotations

from jitflow.graph.graph import DataflowGraph
from jitflow.ops.attrs import LAYOUT_ATTR
from jitflow.passes.patterns import wants_channels_last


def put_channels_last(graph: DataflowGraph) -> None:
    """Sink the transposes if anything has its channels first. Most graphs need not load those rules."""
    if any(LAYOUT_ATTR in node.attrs or wants_channels_last(node) for node in graph.nodes):
        from jitflow.passes.rules.transpose_sinking import sink_transposes

        sink_transposes(graph)
