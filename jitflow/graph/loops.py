"""The structure of a loop in Switch and Merge form: its variables, its invariants, and the order of an iteration.

    initial -> Enter -> Merge -> Switch(test) -> :1 -> body -> NextIteration -> back to the Merge
                                              -> :0 -> Exit

`frames.py` finds each loop's nodes and its test. The queries about a port need no frames, as they only follow edges,
so they stay true while a graph is rewritten.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from jitflow.graph.frames import Frame, Frames
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import back_edge_producers, forward_producers, past_identities

Item = Node | Frame  # a part of one iteration, in which an inner loop counts as a whole

_NONE: Mapping[Item, Collection[Item]] = MappingProxyType({})


class LoopVariable(NamedTuple):
    """A loop-carried value. Its Merge is the phi of the initial and the updated value."""

    enter: Node
    merge: Node
    next_iteration: Node

    @property
    def initial(self) -> Port:
        return self.enter.inputs[0]

    @property
    def updated(self) -> Port:
        return self.next_iteration.inputs[0]

    @property
    def test(self) -> Node | None:
        """Return the LoopCond that admits the variable to the body, if there is just one."""
        tests = {switch.inputs[1].node for switch in switches_of(self.merge)}
        return tests.pop() if len(tests) == 1 else None


def is_loop_switch(node: Node) -> bool:
    return node._node_class is NodeClass.SWITCH and node.inputs[1].node._node_class is NodeClass.LOOP_COND


def is_invariant_enter(node: Node) -> bool:
    return node._node_class is NodeClass.ENTER and node.attrs["is_constant"]


def switches_of(merge: Node) -> list[Node]:
    """Return the Switches that send a loop variable into the body or out of the loop."""
    return [user for user in merge.out_nodes if is_loop_switch(user) and user.inputs[0] == (merge, 0)]


def exits_of(merge: Node) -> list[Node]:
    return [user for switch in switches_of(merge) for user in switch.out_nodes if user._node_class is NodeClass.EXIT]


def variable_of(merge: Node) -> LoopVariable | None:
    """Return the variable of a Merge that joins one variable's Enter and one NextIteration, or else None."""
    if len(merge.inputs) != 2 or not (backs := back_edge_producers(merge)):
        return None
    enter = merge.inputs[merge.inputs[0].node is backs[0]].node
    is_variable = enter._node_class is NodeClass.ENTER and not is_invariant_enter(enter)
    return LoopVariable(enter, merge, backs[0]) if is_variable else None


def variable_at(port: Port) -> LoopVariable | None:
    """Return the loop variable whose current value `port` is, in the head or in the body."""
    port = past_identities(port)
    if port.slot == 1 and is_loop_switch(port.node):
        port = port.node.inputs[0]
    return None if port.slot else variable_of(port.node)


def variable_leaving_by(port: Port) -> LoopVariable | None:
    """Return the loop variable whose last value `port` is."""
    end = past_identities(port).node
    if end._node_class is not NodeClass.EXIT:
        return None
    switch, slot = past_identities(end.inputs[0])
    return variable_at(switch.inputs[0]) if slot == 0 and is_loop_switch(switch) else None


def invariant_at(port: Port) -> Port | None:
    """Return the tensor outside the loop that `port` equals in every iteration, if there is one."""
    enter = past_identities(port).node
    if not is_invariant_enter(enter):
        variable = variable_at(port)
        if variable is None or variable_at(variable.updated) != variable:
            return None
        enter = variable.enter
    return None if enter.inputs[0].is_ref or enter.control_inputs else enter.inputs[0]


def starts_of(item: Item) -> list[Node]:
    return item.enters if isinstance(item, Frame) else [item]


def ends_of(item: Item) -> list[Node]:
    return item.exits if isinstance(item, Frame) else [item]


def nodes_within(items: Iterable[Item]) -> list[Node]:
    """Return the items that are nodes, and the nodes of those that are loops, at any depth."""
    found = list(items)
    for item in found:
        found += (*item.nodes, *item.children) if isinstance(item, Frame) else ()
    return [item for item in found if isinstance(item, Node)]


def item_producers(frames: Frames, frame: Frame) -> dict[Item, list[Item]]:
    """Return the items that each of a frame's items depends on directly, within one iteration."""

    def item_of(node: Node) -> Item:
        inner = frames.entered.get(node) or frames.of[node]
        return inner if inner.parent is frame else node

    producers: dict[Item, list[Item]] = {}
    for node in frame.nodes:
        own = [producer for producer in forward_producers(node) if frames.entered.get(producer) is not frame]
        producers.setdefault(item_of(node), []).extend(map(item_of, own))
    return producers


def order_with_loops(
    frames: Frames, frame: Frame, late: Container[Item] = (), yields_to: Mapping[Item, Collection[Item]] = _NONE
) -> tuple[list[Item], set[Item]]:
    """Return the order, and the items left out because they lie on a cycle, like a loop that waits for its own Exit.

    The `late` items come after all that does not depend on them. An item also comes after those that it
    `yields_to`, where they do not depend on it.
    """
    producers = item_producers(frames, frame)
    users: dict[Item, list[Item]] = {item: [] for item in producers}
    for item, waits_for in producers.items():
        for producer in waits_for:
            users[producer].append(item)
    order = _peel(producers, users, late, yields_to)
    if len(order) == len(producers):
        return order, set()
    return order, producers.keys() - {*order, *_peel(users, producers, (), _NONE)}


def _peel(
    before: dict[Item, list[Item]],
    after: dict[Item, list[Item]],
    late: Container[Item],
    yields_to: Mapping[Item, Collection[Item]],
) -> list[Item]:
    """Sort depth first, so that a value is used soon after it is made, and a branch's nodes stay together."""
    waiting = {item: len(producers) for item, producers in before.items()}
    ready = [item for item in reversed(waiting) if not waiting[item]]
    order: dict[Item, None] = {}
    put_off: list[Item] = []
    yielding: list[Item] = []

    def may_go(item: Item) -> bool:
        return item not in yields_to or all(other in order for other in yields_to[item])

    while ready or yielding or put_off:
        if ready and (ready[-1] in late or not may_go(ready[-1])):
            (put_off if ready[-1] in late else yielding).append(ready.pop())
            continue
        if not ready and yielding:
            ready.append(yielding.pop(next((k for k, item in enumerate(yielding) if may_go(item)), 0)))
        order[item := (ready or put_off).pop()] = None
        for user in reversed(after[item]):
            waiting[user] -= 1
            if not waiting[user]:
                ready.append(user)
    return list(order)
