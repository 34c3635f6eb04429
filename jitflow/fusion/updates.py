"""Finds the order in which a loop can update its tensors in place: each after all that reads it as it was."""

from __future__ import annotations

from jitflow.graph.frames import Frame
from jitflow.graph.loops import Item, variable_at
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.graph.order import past_identities


def users_before_updates(loop: Frame) -> dict[Item, list[Item]]:
    """Return, for each node that may overwrite what the loop carries, the nodes that read that or a view of it."""
    found: dict[Item, list[Item]] = {}
    own = set(loop.nodes)
    for node in loop.nodes:
        if traits_of(node).overwrites:
            target = past_identities(node.inputs[0])
            if target.node in found or variable_at(target):
                found[node] = [user for user in _users(target, node) if user in own]
    return found


def _users(tensor: Port, update: Node) -> list[Node]:
    users: dict[Node, None] = {}
    for node, slot in (ports := [tensor]):
        for edge in node.out_edges:
            user = edge.dst
            if edge.src_output != slot or user is update or user in users or user._is_control_flow:
                continue
            users[user] = None
            if user._node_class is NodeClass.IDENTITY or traits_of(user).view_of == edge.dst_input:
                ports += [Port(user, index) for index in range(len(user._output_types))]
    return list(users)
