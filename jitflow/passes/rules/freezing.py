"""Freezing: variables that will not change become constants, so that weights fold as a frozen graph's do."""

from __future__ import annotations

from collections.abc import Mapping

from jitflow.dtypes import Array
from jitflow.graph.effects import is_state
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.loops import invariant_at, is_loop_switch
from jitflow.graph.node import Node, NodeClass, Port, is_variable
from jitflow.graph.order import ancestors
from jitflow.graph.polling import loop_deciders
from jitflow.passes.edits import remove_with_inputs
from jitflow.passes.patterns import Op
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import Rewriter, RuleSet


def freeze_variables(graph: DataflowGraph, values: Mapping[str, Array]) -> None:
    """Freeze the variables that `values` names. The graph must only read its variables."""
    if not values:
        return
    polled = {node.name for node in _polled_variables(graph)}
    values = {name: value for name, value in values.items() if name not in polled}
    freeze = RuleSet("freeze_variables", needs_shapes=False)

    @freeze.rule(Op("ReadVariableOp Variable VariableV2"), allows_effects=True)
    def freeze_read(b: Rewriter, read: Node) -> Port | None:
        """ReadVariableOp(variable) -> Const."""
        variable, (dtype,) = _variable_behind(read.inputs[0]) if read.inputs else read, read._output_types
        if variable.name not in values or dtype is not variable.attrs["dtype"]:
            return None
        b.ignore(*(port for port in read.inputs if not port.node.in_nodes))
        return b.constant(values[variable.name], dtype, after=())

    freeze(graph)
    handles = [node for node in graph.nodes if is_variable(node) and node.name in values]
    remove_with_inputs(graph, [node for node in handles if not node.out_edges and TARGET_ATTR not in node.attrs])


def _polled_variables(graph: DataflowGraph) -> set[Node]:
    """Return the variables that decide when a loop ends. The loop may be waiting for another run to change them."""
    if not any(node._node_class is NodeClass.LOOP_COND for node in graph.nodes):
        return set()
    deciders = loop_deciders(find_frames(graph))
    holders = ancestors(deciders, lambda node: [port.node for port in node.inputs if is_state(port)])
    return set(filter(is_variable, holders))


def _variable_behind(handle: Port) -> Node:
    """Return the node that surely made a handle."""
    while True:
        node = handle.node
        is_branch = node._node_class is NodeClass.SWITCH and not is_loop_switch(node)
        if is_branch or node._node_class is NodeClass.IDENTITY:
            handle = node.inputs[0]
        elif outer := invariant_at(handle):
            handle = outer
        else:
            return node
