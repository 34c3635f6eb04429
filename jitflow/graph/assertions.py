"""Recognises the cond that TensorFlow puts around an Assert, so that its data is read only when it fails."""

from __future__ import annotations

from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import past_identities

_OPERAND_DEPTH = 4  # enough to get from a predicate to what it compares


def is_asserted(predicate: Port) -> bool:
    """Return whether a run fails whenever it computes `predicate` to be false."""
    live, producer = _operands_of(predicate), past_identities(predicate)
    reached: set[Node] = set()  # the nodes that surely run when it is false
    waiting = [predicate.node]
    while waiting:
        for node in waiting.pop().out_nodes:
            if node in reached or not _runs_when_false(node, predicate, live, reached):
                continue
            if node.op == "Assert":
                switch = past_identities(node.inputs[0]).node
                is_switch = switch in reached and switch._node_class is NodeClass.SWITCH
                if is_switch and past_identities(switch.inputs[0]) == producer:
                    return True
            reached.add(node)
            waiting.append(node)
    return False


def _runs_when_false(node: Node, predicate: Port, live: set[Port], reached: set[Node]) -> bool:
    def is_live(port: Port) -> bool:
        if port.node in reached:
            return port.slot == 0  # of a Switch, the false output
        return port in live or (port.node._node_class is NodeClass.CONSTANT and not port.node.control_inputs)

    if node._node_class is NodeClass.SWITCH:
        is_understood = node.inputs[1] == predicate
    else:
        is_understood = node._node_class in (NodeClass.IDENTITY, NodeClass.CONSTANT) or node.op in ("Assert", "NoOp")
    return is_understood and all(map(is_live, [*node.inputs, *(Port(producer, 0) for producer in node.control_inputs)]))


def _operands_of(port: Port) -> set[Port]:
    """Return `port` and the nearest tensors that it is computed from, which are live whenever it is."""
    found = level = {port}
    for _ in range(_OPERAND_DEPTH):
        level = {
            producer for each in level if each.node._node_class is not NodeClass.MERGE for producer in each.node.inputs
        }
        found = found | level
    return found
