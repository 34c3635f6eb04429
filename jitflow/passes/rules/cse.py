"""Common subexpression elimination: of pure nodes that are alike in all but name, one is enough."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import topological_order
from jitflow.graph.spec import attr_key
from jitflow.passes.edits import must_run

# The other classes make up loops. Two Enters that look alike may lead into different ones.
_MERGEABLE = (NodeClass.OTHER, NodeClass.CONSTANT, NodeClass.IDENTITY, NodeClass.SWITCH)
_MOST_BYTES_COMPARED = 4096


def eliminate_common_subexpressions(graph: DataflowGraph) -> None:
    first_by_inputs: dict[Hashable, Node] = {}
    by_attrs: dict[Node, dict[Hashable, Node]] = {}  # made only where inputs agree, since attrs are slow to compare
    for node in topological_order(graph.nodes):
        if not _is_mergeable(node):
            continue
        key = node.definition, node.assigned_device, frozenset(node.control_inputs) or None, *node.inputs
        first = first_by_inputs.setdefault(key, node)
        if first is node:
            continue
        if first not in by_attrs:
            by_attrs[first] = {_attrs_key(first): first}
        twin = by_attrs[first].setdefault(_attrs_key(node), node)
        if twin is not node:
            for edge in list(node.out_edges):
                edge.dst.graph.move_edge(edge, Port(twin, edge.src_output))
            graph.remove_node(node)


def _is_mergeable(node: Node) -> bool:
    if node.node_class not in _MERGEABLE or must_run(node) or not node.out_edges:
        return False
    handles = [dtype for dtype in node.input_types + node.output_types if dtype is dtypes.resource]
    return not handles and not any(port.is_ref for port in node.inputs)


def _attrs_key(node: Node) -> Hashable:
    return frozenset(
        (name, id(value) if isinstance(value, np.ndarray) and value.nbytes > _MOST_BYTES_COMPARED else attr_key(value))
        for name, value in node.attrs.items()
        if not name.startswith("_")
    )
