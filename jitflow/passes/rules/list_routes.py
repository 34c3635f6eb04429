"""Follows a list through loops and conds, and sends a tensor the same way in its place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from jitflow.graph.node import Node, NodeClass, Port
from jitflow.passes.edits import must_run
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import Rewriter


@dataclass
class Route:
    source: Port
    carriers: dict[Node, None] = field(default_factory=dict)  # they only hand it on
    users: dict[Node, int] = field(default_factory=dict)  # with the input at which each takes it, after its writers

    @staticmethod
    def of(source: Port, slots: Mapping[str, int], writer: str) -> Route | None:
        """Return a list's route, if all its users are of the ops in `slots` and nothing else joins it.

        `slots` gives the input at which each op takes the list. A `writer` hands it on.
        """
        route, ports = Route(source), [source]
        for port in ports:
            for edge in port.node.out_edges:
                node = edge.dst
                if edge.src_output != port.slot or node in route.users or node in route.carriers:
                    continue
                if _carries(node):
                    route.carriers[node] = None
                    ports += [Port(node, slot) for slot in range(2 if node.op == "Switch" else 1)]
                elif slots.get(node.op) == edge.dst_input and TARGET_ATTR not in node.attrs:
                    route.users[node] = edge.dst_input
                    ports += [Port(node, 0)] * (node.op == writer)
                else:
                    return None
        known = set(ports)
        is_closed = all(known.issuperset(node.inputs) for node in route.carriers if node.op == "Merge")
        is_only_use = all(sum(port in known for port in node.inputs) == 1 for node in route.users)
        return route if is_closed and is_only_use else None

    @property
    def enters_loop(self) -> bool:
        return any(node._node_class is NodeClass.ENTER for node in self.carriers)

    def send(self, b: Rewriter, tensor: Port, replace_user: Callable[[Node, Port], Node]) -> None:
        """Replace the list by `tensor`. `replace_user` gives the node for a user, from the tensor as it is there."""
        for node in self.carriers:
            assert node._definition
            node.attrs["T"] = tensor.dtype
            node._ports = node._definition.ports(node.attrs)
        tensors, replacements = {self.source: tensor}, {}
        for user, slot in self.users.items():
            replacements[user] = replace_user(user, tensors.get(user.inputs[slot], user.inputs[slot]))
            tensors[Port(user, 0)] = Port(replacements[user], 0)
        b.replace_uses(self.source, tensor, keep=self.users)
        b.replace_nodes(replacements)
        b.replace_nodes({self.source.node: tensor.node})


def _carries(node: Node) -> bool:
    is_plain = (node._is_control_flow or node._node_class is NodeClass.IDENTITY) and not node.op.startswith("Ref")
    return is_plain and not must_run(node)
