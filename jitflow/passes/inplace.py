"""Gives the Inplace ops their effect on the tensor that they change.

TensorFlow overwrites that tensor's memory. Tensors here never change, so whatever is ordered after the op, and reads
the tensor, is made to read the op's result.
"""

from __future__ import annotations

from collections import deque

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.graph.order import ancestors, topological_order


def forward_inplace_results(graph: DataflowGraph) -> None:
    if not any(traits_of(node).in_place for node in graph.nodes):
        return
    waiting = deque(node for node in topological_order(graph.nodes) if traits_of(node).in_place)
    while waiting:
        node = waiting.popleft()
        if not any(producer._is_control_flow for producer in ancestors([node])):
            # Such a node runs once in every run. So the other updates may come after it, and fetches see it.
            _redirect(node, {*waiting, *(each for each in graph.nodes if each.op == "_Retval")}, first_input_only=True)
        _redirect(node, ancestors([node], _followers) - {node}, first_input_only=False)


def _redirect(update: Node, users: set[Node], *, first_input_only: bool) -> None:
    later = ancestors([update], _followers)
    for alias in _aliases(update.inputs[0]):
        for edge in [] if alias.node in later else list(alias.node.out_edges):
            if edge.src_output == alias.slot and edge.dst in users and not (edge.dst_input and first_input_only):
                update.graph._move_edge(edge, Port(update, 0))


def _followers(node: Node) -> list[Node]:
    """Return the nodes that run after this one, in the same iteration, and only if it does."""
    if node._is_control_flow and node._node_class is not NodeClass.SWITCH:
        return []
    return [each for each in node.out_nodes if each._node_class not in (NodeClass.MERGE, NodeClass.CONTROL_TRIGGER)]


def _shares_memory(node: Node) -> bool:
    return (node._node_class is NodeClass.IDENTITY or traits_of(node).in_place) and not node.inputs[0].is_ref


def _aliases(port: Port) -> list[Port]:
    """Return the outputs that are this tensor in TensorFlow, under their several names."""
    while _shares_memory(port.node):
        port = port.node.inputs[0]
    for alias in (aliases := [port]):
        users = (edge.dst for edge in alias.node.out_edges if edge.src_output == alias.slot and edge.dst_input == 0)
        aliases += [Port(user, 0) for user in users if _shares_memory(user)]
    return aliases
