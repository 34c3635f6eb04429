"""Edits that the optimising passes share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from jitflow.dtypes import Array, DType
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.passes.prune import TARGET_ATTR


def must_run(node: Node) -> bool:
    """Whether the node matters even if nothing reads it."""
    return node.is_stateful or TARGET_ATTR in node.attrs


def add_in_place_of(
    original: Node, op: str, inputs: Sequence[Port], attrs: dict[str, Any], waits_for: Iterable[Node] = ()
) -> Node:
    """Add a node on `original`'s device, named after it."""
    graph = original.graph
    node = graph.add_node(op, inputs, attrs, name=graph.unique_name(f"{original.name}/{op}"), control_inputs=waits_for)
    node.device, node.assigned_device, node.origin = original.device, original.assigned_device, original.origin
    return node


def add_constant(original: Node, value: Array, dtype: DType, waits_for: Iterable[Node]) -> Port:
    return Port(add_in_place_of(original, "Const", [], {"dtype": dtype, "value": value}, waits_for), 0)


def control_anchor(port: Port) -> Node:
    """A node whose control edges are live just when `port` is. Those of a Switch are live on both branches."""
    if port.node.node_class is NodeClass.SWITCH:
        return add_in_place_of(port.node, "Identity", [port], {})
    return port.node


def replace_node(node: Node, port: Port) -> None:
    """Remove a node that has one output, so that all its edges out start at `port` instead."""
    node.graph.replace_uses(node, port)
    node.graph.remove_node(node)


def remove_with_inputs(graph: DataflowGraph, nodes: Iterable[Node]) -> None:
    """Remove `nodes`, and the pure nodes that only they needed."""
    doomed = list(nodes)
    seen = set(doomed)
    while doomed:
        node = doomed.pop()
        sources = node.in_nodes
        graph.remove_node(node)
        for source in sources:
            if not source.out_edges and source not in seen and not must_run(source):
                seen.add(source)
                doomed.append(source)
