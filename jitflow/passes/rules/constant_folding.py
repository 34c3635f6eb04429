"""Constant folding: a pure node whose value is known ahead of the run becomes a constant.

The constant gets control edges from the nodes that the folded ones waited for, its guards. So it is in the same loop,
is dead on the same branches, and comes after the same side effects and checks.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from jitflow.graph.evaluation import Evaluator, is_evaluable
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.attrs import Shape
from jitflow.passes.edits import add_constant, add_in_place_of, control_anchor, must_run, remove_with_inputs
from jitflow.passes.rules.dead_branches import remove_untaken_branches

Guards = dict[Node, None]

_MOST_GUARDS = 8  # more are joined by one node, or long chains would take quadratic time
_MOST_ROUNDS = 4  # what leaves a settled cond may settle the next one


def fold_constants(graph: DataflowGraph, variable_shapes: Mapping[str, Shape] = MappingProxyType({})) -> None:
    evaluator = Evaluator(small=1 << 16, most_read=1 << 25, budget=1 << 27)
    for _ in range(_MOST_ROUNDS):
        _Folder(graph).fold(infer_statics(graph, variable_shapes, evaluator))
        if not remove_untaken_branches(graph):
            return


class _Folder:
    def __init__(self, graph: DataflowGraph) -> None:
        self._graph = graph
        self._folded: dict[Node, Guards] = {}
        self._added: dict[Port, Node] = {}  # guards made here, by the tensor that each stands for

    def fold(self, order: list[Node]) -> None:
        for node in filter(_is_foldable, order):
            self._folded[node] = self._guards(node)
        for node, guards in self._folded.items():
            self._replace(node, guards)
        unused = [guard for guard in self._added.values() if not guard.out_edges]
        remove_with_inputs(self._graph, [*self._folded, *unused])

    def _guards(self, node: Node) -> Guards:
        guards: Guards = {}
        for source in node.control_inputs:
            guards |= self._guards_behind(source)
        for port in node.inputs:
            if port.node.node_class is NodeClass.SWITCH:
                guards[self._added.get(port) or self._added.setdefault(port, control_anchor(port))] = None
            else:
                guards |= self._guards_behind(port.node)
        if len(guards) <= _MOST_GUARDS:
            return guards
        join = self._added[Port(node, 0)] = add_in_place_of(node, "NoOp", [], {}, guards)
        return {join: None}

    def _guards_behind(self, source: Node) -> Guards:
        if source in self._folded:
            return self._folded[source]
        if source.node_class is NodeClass.CONSTANT or source.op == "_Arg":
            return {kept: None for node in source.control_inputs for kept in self._folded.get(node, [node])}
        return {source: None}

    def _replace(self, node: Node, guards: Guards) -> None:
        constants: dict[int, Port] = {}
        for edge in list(node.out_edges):
            if edge.dst in self._folded:
                continue
            if edge.is_control:
                for guard in guards:
                    self._graph.add_control_edge(guard, edge.dst)
                continue
            slot = edge.src_output
            if slot not in constants:
                value = static_of(Port(node, slot)).value
                assert value is not None
                constants[slot] = add_constant(node, value, node.output_types[slot], guards)
            self._graph.set_input(edge.dst, edge.dst_input, constants[slot])


def _is_foldable(node: Node) -> bool:
    if not node.statics or any(static.value is None for static in node.statics):
        return False
    if node.node_class is NodeClass.IDENTITY and node.inputs[0].node.node_class is NodeClass.SWITCH:
        return False  # it would only be replaced by its like, as the guard
    return is_evaluable(node) and not must_run(node)
