"""Recognises a loop's invariants, and the counter of a loop that runs for a set number of iterations."""

from __future__ import annotations

from typing import NamedTuple

from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port

_MOST_TESTS = 4


class Counter(NamedTuple):
    port: Port  # 0, 1, 2 and so on, in the loop's body
    enter: Node
    limits: list[Port]  # the loop ends when the counter reaches the least of them, and no sooner


class LoopVariable(NamedTuple):
    enter: Node
    merge: Node
    updated: Port

    @property
    def initial(self) -> Port:
        return past_identities(self.enter.inputs[0])

    @property
    def update(self) -> Port:
        return past_identities(self.updated)

    def is_at(self, port: Port) -> bool:
        return variable_at(port) == self


def outside_of(port: Port) -> Port | None:
    """The tensor outside the loop that `port` equals in every iteration, if there is one."""
    port = past_identities(port)
    if port.node._node_class is NodeClass.ENTER:
        enter = port.node if port.node.attrs["is_constant"] else None
    else:
        variable = variable_at(port)
        enter = variable.enter if variable and variable_at(variable.updated) == variable else None
    return enter.inputs[0] if enter and not enter.inputs[0].is_ref and not enter.control_inputs else None


def counter_at(port: Port) -> Counter | None:
    """None unless `port` counts the iterations of a loop whose condition only compares such counts with limits."""
    variable, switch = variable_at(port), past_identities(port).node
    if variable is None or not _counts(variable) or switch._node_class is not NodeClass.SWITCH:
        return None
    limits = _limits_of(switch.inputs[1].node)
    if limits is None or any(limit.dtype is not port.dtype for limit in limits):
        return None
    return Counter(port, variable.enter, limits)


def _limits_of(condition: Node) -> list[Port] | None:
    limits: list[Port] = []
    tests = list(condition.inputs)
    while tests and len(limits) + len(tests) <= _MOST_TESTS:
        test = past_identities(tests.pop()).node
        if test.op == "LogicalAnd":
            tests += test.inputs
            continue
        count = variable_at(test.inputs[0]) if test.op == "Less" else None
        if count is None or not _counts(count):
            return None
        limit = test.inputs[1] if static_of(test.inputs[1]).value is not None else outside_of(test.inputs[1])
        if limit is None or static_of(limit).shape != ():
            return None
        limits.append(limit)
    return None if tests else limits


def loop_variable_leaving_by(port: Port) -> LoopVariable | None:
    """The loop variable whose last value `port` is."""
    end = past_identities(port).node
    if end._node_class is not NodeClass.EXIT or end.inputs[0].node._node_class is not NodeClass.SWITCH:
        return None
    switch, slot = end.inputs[0]
    return variable_at(Port(switch, 1)) if slot == 0 else None


def runs_at_least_once(variable: LoopVariable) -> bool:
    """Whether the variable's loop has a condition that compares counts with limits, and surely holds at first."""
    switches = [node for node in variable.merge.out_nodes if node._node_class is NodeClass.SWITCH]
    limits = _limits_of(switches[0].inputs[1].node) if len(switches) == 1 else None
    return limits is not None and all(map(_is_positive, limits))


def _is_positive(port: Port) -> bool:
    value = static_of(port).value
    return value is not None and value.item() > 0


def past_identities(port: Port) -> Port:
    while port.node._node_class is NodeClass.IDENTITY:
        port = port.node.inputs[0]
    return port


def variable_at(port: Port) -> LoopVariable | None:
    """The loop variable that `port` is, in the condition or in the body."""
    port = past_identities(port)
    if port.node._node_class is NodeClass.SWITCH and port.slot == 1:
        if port.node.inputs[1].node._node_class is not NodeClass.LOOP_COND:
            return None
        port = port.node.inputs[0]
    if port.node._node_class is not NodeClass.MERGE or port.slot or len(port.node.inputs) != 2:
        return None
    enter, back = (source.node for source in port.node.inputs)
    if (enter._node_class, back._node_class) != (NodeClass.ENTER, NodeClass.NEXT_ITERATION) or enter.attrs[
        "is_constant"
    ]:
        return None
    return LoopVariable(enter, port.node, back.inputs[0])


def _counts(variable: LoopVariable) -> bool:
    step = past_identities(variable.updated).node
    if step.op not in ("Add", "AddV2") or not _is_scalar(variable.enter.inputs[0], 0):
        return False
    return any(variable_at(a) == variable and _is_scalar(b, 1) for a, b in (step.inputs, step.inputs[::-1]))


def _is_scalar(port: Port, number: int) -> bool:
    value = static_of(port).value
    return value is not None and value.shape == () and value.dtype.kind == "i" and value.item() == number
