"""Changes the form in which a loop carries a tensor, while what enters and leaves the loop stays as it was."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.loops import LoopVariable, is_loop_switch, variable_of
from jitflow.graph.node import Edge, Node, NodeClass, Port
from jitflow.graph.order import past_identities
from jitflow.passes.edits import clone, must_run
from jitflow.passes.rewrite import Rewriter
from jitflow.passes.rules.sequences import has_loops, has_no_reference_updates


class Carried(NamedTuple):
    """A loop variable that only the loop's body reads."""

    variable: LoopVariable
    switch: Node
    exit: Node | None

    @property
    def current(self) -> Port:
        return Port(self.switch, 1)

    @property
    def updated(self) -> Port:
        return past_identities(self.variable.updated)

    def convert(self, b: Rewriter, to_new_form: Callable[[Port], Port], to_old_form: Callable[[Port], Port]) -> None:
        """Convert the variable's first value before the loop, and its last value back after it."""
        with b.at(self.variable.enter):
            b.set_input(self.variable.enter, 0, to_new_form(self.variable.initial))
        for node in filter(None, (self.switch, self.exit)):
            node._statics = None  # so that no new node is given a shape of the old form
        if self.exit:
            with b.at(self.exit, [self.exit]):
                b.replace_uses(Port(self.exit, 0), to_old_form(Port(self.exit, 0)), keep=b.added)

    def add_sibling(self, initial: Port) -> Carried:
        """Add a variable of the same type to the loop. Its NextIteration has no input yet."""
        enter, following = clone(self.variable.enter, initial), clone(self.variable.next_iteration)
        merge = clone(self.variable.merge, Port(enter, 0), Port(following, 0))
        switch = clone(self.switch, Port(merge, 0), self.switch.inputs[1])
        return Carried(LoopVariable(enter, merge, following), switch, self.exit and clone(self.exit, Port(switch, 0)))


def may_change_carried_forms(graph: DataflowGraph) -> bool:
    return has_loops(graph) and has_no_reference_updates(graph)


def carried_by(merge: Node) -> Carried | None:
    """Return the loop variable of a Merge, if its form may be changed."""
    variable, switch = variable_of(merge), next(iter(merge.out_nodes), merge)
    if not variable or any(len(node.out_edges) != 1 for node in variable) or merge.control_inputs:
        return None
    if not is_loop_switch(switch) or switch.inputs[0] != (merge, 0) or switch.control_inputs:
        return None
    leaving = [edge.dst for edge in switch.out_edges if edge.src_output != 1]
    has_one_exit = [node._node_class for node in leaving] in ([], [NodeClass.EXIT])
    is_number = bool(merge._output_types[0].itemsize)
    if has_one_exit and is_number and not any(node.control_inputs or must_run(node) for node in leaving):
        return Carried(variable, switch, leaving[0] if leaving else None)
    return None


def reads_of(port: Port) -> list[Edge]:
    """Return the edges by which nodes read a tensor, past any Identity nodes."""
    ports, reads = [port], []
    for node, slot in ports:
        for edge in node.out_edges:
            if edge.src_output == slot and edge.dst._node_class is NodeClass.IDENTITY:
                ports.append(Port(edge.dst, 0))
            elif edge.src_output == slot:
                reads.append(edge)
    return reads


def identities_before(port: Port) -> list[Node]:
    """Return the Identity nodes that a tensor has come through."""
    found: list[Node] = []
    while port != past_identities(port):
        found.append(port.node)
        port = port.node.inputs[0]
    return found
