"""What decides whether, and when, each node runs. Only nodes that agree on these can become one.

Both answers are sets. Equal sets mean equal behaviour; unequal ones may still behave alike.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from jitflow.graph.frames import Frame, Frames
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import forward_producers

Gates = frozenset[Hashable]

_NONE: Gates = frozenset()
_MOST_GATES = 48
_GUESSES = 3
_OWN_LIVENESS = (NodeClass.RECV, NodeClass.HOST_RECV)


def _all_of(node: Node, parts: Iterable[Gates]) -> Gates:
    """The union. One that has grown too large is replaced by the node itself, which keeps the work linear."""
    found = _NONE
    for part in parts:
        if part and part is not found:
            found = found | part if found else part
    return found if len(found) <= _MOST_GATES else frozenset([node])


def _is_loop_variable(node: Node) -> bool:
    is_merge = node._node_class is NodeClass.MERGE
    return is_merge and any(port.node._node_class is NodeClass.NEXT_ITERATION for port in node.inputs)


def find_waits(frames: Frames) -> dict[Node, Gates]:
    """The loops and the async ops that each node waits for.

    A fused node gives no output until it has every input. If one of its members waited for more than another did, it
    could be waiting for something that needs the other's result, by way of a queue or of a later iteration.
    """
    waiting = {node for node in frames.of if node._definition is None or node._definition.is_async}
    waiting_frames = frames.loops_around(waiting)
    waits: dict[Node, Gates] = {}
    for node, frame in frames.of.items():
        parts = [waits[source] for source in forward_producers(node)]
        if (
            node in waiting
            or node._node_class is NodeClass.EXIT
            or (frame in waiting_frames and _is_loop_variable(node))
        ):
            parts.append(frozenset([node]))
        waits[node] = _all_of(node, parts)
    return waits


def find_conditions(frames: Frames) -> dict[Node, Gates]:
    """The conditions under which each node is live.

    A loop's variables are first taken to go round together. Where that proves wrong, each gets a condition of its own.
    """
    loops = set(frames.entered.values())
    irregular: set[Frame] = set()
    for _ in range(_GUESSES):
        conditions = _Conditions(frames, irregular).of
        wrong = {loop for loop in loops - irregular if not _goes_round_together(loop, conditions)}
        if not wrong:
            return conditions
        irregular |= wrong
    return _Conditions(frames, loops).of


def _goes_round_together(loop: Frame, conditions: dict[Node, Gates]) -> bool:
    return len({conditions[node] for node in loop.nodes if node._node_class is NodeClass.NEXT_ITERATION}) <= 1


class _Conditions:
    """A condition is a predicate with its value, a loop whose iteration has begun, or a node that is live."""

    def __init__(self, frames: Frames, irregular: set[Frame]) -> None:
        self.of: dict[Node, Gates] = {}
        for node, frame in frames.of.items():
            self.of[node] = self._of_node(node, frame if frame not in irregular else None)

    def _of_port(self, port: Port) -> Gates:
        gates = self.of[port.node]
        return gates | {(port.node.inputs[1], port.slot)} if port.node._node_class is NodeClass.SWITCH else gates

    def _of_node(self, node: Node, regular_loop: Frame | None) -> Gates:
        if node._node_class is NodeClass.MERGE:
            return self._of_merge(node, regular_loop)
        if node._node_class is NodeClass.CONTROL_TRIGGER:
            return _NONE
        if node._node_class in _OWN_LIVENESS:
            return frozenset([node])
        gates = _all_of(node, [*map(self._of_port, node.inputs), *(self.of[other] for other in node.control_inputs)])
        if node._node_class is NodeClass.ENTER and not node.attrs["is_constant"]:
            return gates | {NodeClass.ENTER}  # live in the first iteration only
        if node._node_class is not NodeClass.EXIT:
            return gates
        switch, slot = node.inputs[0]
        is_switch = switch._node_class is NodeClass.SWITCH and slot == 0
        if regular_loop and is_switch and switch.inputs[1].node._node_class is NodeClass.LOOP_COND:
            return gates - {regular_loop, (switch.inputs[1], 0)}
        return frozenset([node])

    def _of_merge(self, merge: Node, regular_loop: Frame | None) -> Gates:
        reached = [
            self._of_port(port) for port in merge.inputs if port.node._node_class is not NodeClass.NEXT_ITERATION
        ]
        if _is_loop_variable(merge):
            is_plain = regular_loop and len(merge.inputs) == 2 and len(reached) == 1 and not merge.control_inputs
            return (reached[0] - {NodeClass.ENTER}) | {regular_loop} if is_plain else frozenset([merge])
        exact = in_any_case(reached)
        return (frozenset.intersection(*reached) if reached else _NONE) | {merge} if exact is None else exact


def in_any_case(branches: list[frozenset[Any]]) -> frozenset[Any] | None:
    """The condition under which one of these holds, if they are all the branches of a tree of conds."""
    cases = set(branches)
    if len(cases) != len(branches):
        return None
    for case in (waiting := list(cases)):
        for gate in case if case in cases else ():
            if isinstance(gate, tuple) and (other := case - {gate} | {(gate[0], 1 - gate[1])}) in cases:
                if (joined := case - {gate}) in cases:
                    return None
                cases -= {case, other}
                cases.add(joined)
                waiting.append(joined)
                break
    return cases.pop() if len(cases) == 1 else None
