"""The nodes that get no box, since they would only crowd a picture, and the edges that are left without them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from jitflow.graph.node import CONTROL_SLOT, Node, NodeClass, Port, is_variable
from jitflow.ops.flow.transfers import RECEIVES, SENDS


def has_box(node: Node) -> bool:
    return not node.out_edges or not (is_given(node) or _hands_on(node))


def is_given(node: Node) -> bool:
    """Return whether a node is a weight, listed with its users: a constant, or a variable that is not set here."""
    if is_variable(node):
        return not any(edge.dst.op.startswith("Assign") for edge in node.out_edges)
    if node.op == "EmptyTensorList":  # a gradient's, which would put its scope above the forward loop that fills it
        return all(producer._node_class is NodeClass.CONSTANT for producer in node.in_nodes)
    return node._node_class is NodeClass.CONSTANT


class Origins(dict[Port, Port]):
    """Where each value comes from, past the nodes that only hand it on. A chain of those is walked once."""

    def __missing__(self, port: Port) -> Port:
        passed: dict[Port, None] = {}
        while _hands_on(port.node) and port not in self and port not in passed:  # a broken graph may have a cycle
            passed[port] = None
            port = port.node.inputs[0]
        found = self.get(port, port)
        self.update(dict.fromkeys(passed, found))
        return found


def edges_into(nodes: Collection[Node]) -> Iterator[tuple[Port, Node]]:
    """Yield the edges to draw, transfers between partitions included. A control edge comes from `CONTROL_SLOT`."""
    sends = {node.attrs.get("key"): node for node in nodes if node.op in SENDS}
    origins = Origins()
    for node in nodes:
        inputs = [port for port in node.inputs if port.node]
        waited_for = [each for port in inputs if _hands_on(port.node) for each in port.node.control_inputs]
        yield from ((origins[port], node) for port in inputs)
        for each in [*node.control_inputs, *waited_for]:
            yield Port(origins[Port(each, 0)].node, CONTROL_SLOT), node
        if node.op in RECEIVES and (key := node.attrs.get("key")) and key in sends:
            yield Port(sends[key], 0), node


def _hands_on(node: Node) -> bool:
    passes_on = node._node_class is NodeClass.IDENTITY or node.op == "ReadVariableOp"
    return passes_on and len(node.inputs) == 1 and node.inputs[0].node is not None
