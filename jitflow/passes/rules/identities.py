"""Removes the nodes that only hand a value on."""

from __future__ import annotations

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.graph.order import topological_order
from jitflow.passes.edits import must_run, replace_node

_IDENTITY_OPS = frozenset(["Identity", "StopGradient", "PreventGradient", "DebugGradientIdentity"])


def remove_identities(graph: DataflowGraph) -> None:
    # Sources first, so that each edge moves only once however long the chain.
    for node in topological_order([node for node in graph.nodes if node.op in _IDENTITY_OPS]):
        if _is_removable(node):
            replace_node(node, node.inputs[0])


def _is_removable(node: Node) -> bool:
    port = node.inputs[0]
    if node.control_inputs or must_run(node) or port.node.assigned_device != node.assigned_device:
        return False
    if port.is_ref or port.node.node_class is NodeClass.NEXT_ITERATION:  # the first reads a variable at a set time
        return False
    # A control edge from a Switch would be live on both branches, and one from the others would cross a border.
    return not (port.node.is_control_flow and any(edge.is_control for edge in node.out_edges))
