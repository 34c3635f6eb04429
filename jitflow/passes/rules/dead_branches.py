"""Dead branch elimination: removes what a constant predicate never selects, such as a model's training-only nodes."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import refresh_statics, static_of
from jitflow.graph.node import CONTROL_SLOT, Edge, Node, NodeClass, Port
from jitflow.graph.order import is_back_edge, topological_order
from jitflow.passes.edits import add_constant, add_in_place_of, control_anchor, remove_with_inputs


def remove_untaken_branches(graph: DataflowGraph) -> bool:
    """Merge(f(Switch(x, true):0), g(Switch(x, true):1)) -> g(x). Return whether the graph changed."""
    refresh_statics(graph)
    taken = {node: slot for node in graph.nodes if (slot := _taken_output(node)) is not None}
    if not taken:
        return False
    branches = _Branches(taken)
    for node in topological_order(graph.nodes):
        branches.visit(node)
    if not branches.are_separable():
        return False
    for merge in branches.joins:
        _bypass_merge(merge, next(edge for edge in merge.in_edges if not branches.is_dead(edge)).dst_input)
    for switch, slot in taken.items():
        if switch not in branches.dead:
            _bypass_switch(switch, slot)
    remove_with_inputs(graph, dict.fromkeys([*branches.dead, *branches.joins, *taken]))
    return True


def _taken_output(node: Node) -> int | None:
    if node._node_class is not NodeClass.SWITCH:
        return None
    predicate = node.inputs[1].node
    if predicate._node_class is NodeClass.LOOP_COND:
        return None
    value = predicate.attrs["value"] if predicate._node_class is NodeClass.CONSTANT else static_of(node.inputs[1]).value
    return None if value is None or value.shape else int(value)


class _Branches:
    def __init__(self, taken: dict[Node, int]) -> None:
        self._taken = taken
        self.dead: dict[Node, None] = {}
        self.joins: list[Node] = []  # nodes that can run though an input is dead

    def is_dead(self, edge: Edge) -> bool:
        if edge.src in self.dead:
            return True
        return not edge.is_control and self._taken.get(edge.src, edge.src_output) != edge.src_output

    def visit(self, node: Node) -> None:
        edges = [edge for edge in node.in_edges if not is_back_edge(edge)]
        if not any(map(self.is_dead, edges)):
            return
        if node._node_class is NodeClass.MERGE and all(self.is_dead(edge) or edge.is_control for edge in edges):
            self.dead[node] = None
        elif node._node_class in (NodeClass.MERGE, NodeClass.CONTROL_TRIGGER):
            self.joins.append(node)
        else:
            self.dead[node] = None

    def are_separable(self) -> bool:
        """Return whether the dead nodes can just go. Fetching one is an error that the run has to report."""
        for node in self.dead:
            if node.op == "_Retval" or any(edge.dst not in self.dead for edge in node.out_edges if is_back_edge(edge)):
                return False
            if any(edge.src not in self.dead for edge in node.in_edges if is_back_edge(edge)):
                return False
        return all(self._has_one_live_input(node) for node in self.joins)

    def _has_one_live_input(self, node: Node) -> bool:
        live = [edge for edge in node.in_edges if not self.is_dead(edge)]
        return node._node_class is NodeClass.MERGE and len(live) == 1 and not node.control_inputs


def _bypass_merge(merge: Node, slot: int) -> None:
    value = _identity(merge, merge.inputs[slot], [])
    if any(edge.src_output == 1 for edge in merge.out_edges):
        index = add_constant(merge, np.array(slot, np.int32), dtypes.int32, [value.node])
        merge.graph._replace_uses(merge, {1: index})
    merge.graph._replace_uses(merge, value)


def _bypass_switch(switch: Node, slot: int) -> None:
    data, predicate = switch.inputs
    anchors = [control_anchor(predicate)] if predicate.node.in_nodes else []
    value = _identity(switch, data, [*switch.control_inputs, *anchors])
    switch.graph._replace_uses(switch, {slot: value, CONTROL_SLOT: value})


def _identity(original: Node, port: Port, after: list[Node]) -> Port:
    op = "RefIdentity" if Port(original, 0).is_ref else "Identity"
    return Port(add_in_place_of(original, op, [port], {}, after), 0)
