"""The way that a list takes through loops and conds, and how to send a tensor that way in its place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from jitflow.graph.node import Node, NodeClass, Port
from jitflow.passes.edits import must_run, remove_with_inputs
from jitflow.passes.prune import TARGET_ATTR


@dataclass
class Route:
    source: Port
    carriers: dict[Node, None] = field(default_factory=dict)  # they only hand it on
    users: dict[Node, int] = field(default_factory=dict)  # with the input at which each takes it, after its writers

    @staticmethod
    def of(source: Port, slots: Mapping[str, int], writer: str) -> Route | None:
        """None unless all its users are of the ops in `slots`, and nothing else joins it. A `writer` hands it on."""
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
        return any(node.node_class is NodeClass.ENTER for node in self.carriers)

    def send(self, tensor: Port, stand_in: Callable[[Node, Port], Node]) -> None:
        """`stand_in` gives the node for a user, from the tensor as it is there. The source's node is left unread."""
        graph = tensor.node.graph
        for node in self.carriers:
            assert node.definition
            node.attrs["T"] = tensor.dtype
            node.ports = node.definition.ports(node.attrs)
        new = {self.source: tensor}
        for node, slot in self.users.items():
            new[Port(node, 0)] = Port(stand_in(node, new.get(node.inputs[slot], node.inputs[slot])), 0)
        for old, port in new.items():
            for edge in list(old.node.out_edges):
                is_own = edge.src_output == old.slot or (edge.is_control and old != self.source)
                if is_own and edge.dst not in self.users:
                    edge.dst.graph.move_edge(edge, port)
        names = [(new[Port(node, 0)].node, node.name) for node in self.users]
        remove_with_inputs(graph, self.users)
        for node, name in names:
            graph.rename(node, name)  # so that an error names the user's node


def _carries(node: Node) -> bool:
    is_plain = (node.is_control_flow or node.node_class is NodeClass.IDENTITY) and not node.op.startswith("Ref")
    return is_plain and not must_run(node)
