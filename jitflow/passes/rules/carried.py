"""Changes the form in which a loop carries a tensor, while what enters and leaves the loop stays as it was."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import refresh_statics
from jitflow.graph.loops import LoopVariable, is_loop_switch, variable_of
from jitflow.graph.node import CONTROL_SLOT, Edge, Node, NodeClass, Port
from jitflow.graph.order import past_identities
from jitflow.passes.edits import Builder, must_run, remove_with_inputs
from jitflow.passes.rules.sequences import has_no_reference_updates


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

    def before_loop(self) -> Builder:
        return Builder(self.variable.enter)

    def set_initial(self, port: Port) -> None:
        port.node.graph._set_input(self.variable.enter, 0, port)
        for node in filter(None, (self.switch, self.exit)):
            node._statics = None  # so that no new node is given a shape of the old form

    def restore_result(self, restore: Callable[[Builder, Port], Port]) -> None:
        """Have the users of the variable's last value read what `restore` makes of it."""
        if self.exit:
            b = Builder(self.exit, [self.exit])
            result = restore(b, Port(self.exit, 0))
            self.exit.graph._replace_uses(self.exit, {0: result}, keep=b.added)

    def add_sibling(self, initial: Port) -> Carried:
        """Add a variable of the same type to the loop. Its NextIteration has no input yet."""
        graph = self.switch.graph
        enter, merge, following, switch = (graph.copy_node(node) for node in (*self.variable, self.switch))
        exit_node = self.exit and graph.copy_node(self.exit)
        inputs = {enter: [initial], merge: [Port(enter, 0), Port(following, 0)]}
        inputs[switch] = [Port(merge, 0), self.switch.inputs[1]]
        for node, ports in (inputs | ({exit_node: [Port(switch, 0)]} if exit_node else {})).items():
            for slot, port in enumerate(ports):
                graph.add_edge(*port, node, slot)
        for old, new in ((self.variable.enter, enter), (self.variable.next_iteration, following)):
            for control in old.control_inputs:
                graph.add_control_edge(control, new)
        return Carried(LoopVariable(enter, merge, following), switch, exit_node)


def carried_tensors(graph: DataflowGraph) -> Iterator[Carried]:
    """Yield the variables whose form may be changed. The statics are those from before any was."""
    merges = [node for node in graph.nodes if node._node_class is NodeClass.MERGE and variable_of(node)]
    if not merges or not has_no_reference_updates(graph):
        return
    refresh_statics(graph)
    for merge in merges:
        variable, switch = variable_of(merge), next(iter(merge.out_nodes), merge)
        assert variable
        is_plain = all(len(node.out_edges) == 1 for node in variable) and not merge.control_inputs
        if not is_plain or not is_loop_switch(switch) or switch.inputs[0] != (merge, 0) or switch.control_inputs:
            continue
        leaving = [edge.dst for edge in switch.out_edges if edge.src_output != 1]
        has_one_exit = [node._node_class for node in leaving] in ([], [NodeClass.EXIT])
        is_number = bool(merge._output_types[0].itemsize)
        if has_one_exit and is_number and not any(node.control_inputs or must_run(node) for node in leaving):
            yield Carried(variable, switch, leaving[0] if leaving else None)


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


def replace_node(node: Node, results: list[Port]) -> None:
    """Replace a node by new ones, which already have its control inputs. The first takes its name."""
    graph, name = node.graph, node.name
    graph._replace_uses(node, {**dict(enumerate(results)), CONTROL_SLOT: results[0]})
    remove_with_inputs(graph, [node])
    graph._rename(results[0].node, name)
