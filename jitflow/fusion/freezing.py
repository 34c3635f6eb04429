"""Puts constants in the place of variables that will not change, so that weights fold as a frozen graph's do."""

from __future__ import annotations

from collections.abc import Mapping

from jitflow.dtypes import Array
from jitflow.graph.effects import is_state
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.graph.polling import loop_deciders
from jitflow.graph.trip_counts import outside_of
from jitflow.passes.edits import add_constant, control_anchor, remove_with_inputs
from jitflow.passes.prune import TARGET_ATTR


def freeze_variables(graph: DataflowGraph, values: Mapping[str, Array]) -> None:
    """`values` is by node name. The graph must only read its variables."""
    if not values:
        return
    polled = {node.name for node in _polled_variables(graph)}
    values = {name: value for name, value in values.items() if name not in polled}
    replaced = []
    for node in graph.nodes:
        is_read = node.op == "ReadVariableOp"
        variable = _variable_behind(node.inputs[0]) if is_read else node
        if variable.name not in values or node.op == "VarHandleOp":
            continue
        (dtype,) = node.output_types
        if dtype is variable.attrs["dtype"]:
            guards = [*node.control_inputs, *(control_anchor(port) for port in node.inputs if port.node.in_nodes)]
            constant = add_constant(node, values[variable.name], dtype, guards)
            for edge in list(node.out_edges):
                edge.dst.graph.move_edge(edge, constant)
            replaced.append(node)
    remove_with_inputs(graph, replaced)
    for node in graph.nodes:
        if node.name in values and not node.out_edges and TARGET_ATTR not in node.attrs:
            remove_with_inputs(graph, [node])


def _polled_variables(graph: DataflowGraph) -> set[Node]:
    """Return the variables that decide when a loop ends. The loop may be waiting for another run to change them."""
    if not any(node.node_class is NodeClass.LOOP_COND for node in graph.nodes):
        return set()
    deciders = loop_deciders(find_frames(graph))
    holders = ancestors(deciders, lambda node: [port.node for port in node.inputs if is_state(port)])
    return {node for node in holders if node.node_class is NodeClass.VARIABLE or node.op == "VarHandleOp"}


def _variable_behind(handle: Port) -> Node:
    """The node that surely made the handle."""
    while True:
        node = handle.node
        is_branch = node.node_class is NodeClass.SWITCH and node.inputs[1].node.node_class is not NodeClass.LOOP_COND
        if is_branch or node.node_class is NodeClass.IDENTITY:
            handle = node.inputs[0]
        elif outer := outside_of(handle):
            handle = outer
        else:
            return node
