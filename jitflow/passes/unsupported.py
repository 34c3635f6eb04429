"""What keeps a pruned graph from running: op types and dtypes that jitflow lacks, and placeholders with no feed."""

from __future__ import annotations

from dataclasses import dataclass, field

from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, traits_of
from jitflow.ops.definition import DEFINED
from jitflow.ops.static import UNKNOWN, shape_text
from jitflow.ops.user import UNSUPPORTED_ATTR

_MOST_NODES_SHOWN = 3


@dataclass
class Unsupported:
    ops: dict[str, list[Node]] = field(default_factory=dict)  # by a description such as "op type Foo"
    feeds: list[Node] = field(default_factory=list)

    def lines(self) -> list[str]:
        lines = [f"{what}, for {_listed(nodes)}" for what, nodes in self.ops.items()]
        for node in self.feeds:
            shape = shape_text(node.attrs["shape"].dims)
            lines.append(f"a feed for the placeholder '{node.name}' ({node._output_types[0]}, shape {shape})")
        return lines


def find_unsupported(graph: DataflowGraph) -> Unsupported:
    found = Unsupported()
    for node in graph.nodes:
        if traits_of(node).placeholder:
            found.feeds.append(node)
        elif node._definition is None:
            detail = f" with {node.attrs[UNSUPPORTED_ATTR]}" if UNSUPPORTED_ATTR in node.attrs else ""
            found.ops.setdefault(f"op type {node.op}{detail}", []).append(node)
        elif attr := node._ports and node._ports.unsupported_attr:
            unsupported = node._definition.signature.unsupported_type(attr, node.attrs)
            found.ops.setdefault(f"{node.op} with {attr}={unsupported}", []).append(node)
        else:
            for dtype in node._output_types:
                if dtype.kind == "V" or (dtype.kind == "O" and node._node_class is NodeClass.CONSTANT):
                    found.ops.setdefault(f"{node.op} of dtype {dtype}", []).append(node)
                    break
    return found


def describe_unsupported(graph: DataflowGraph) -> list[str]:
    """Return a line for all that a run lacks, and for each attr value that would fail it whatever it is fed."""
    found = find_unsupported(graph)
    for node in graph.nodes:
        if node._definition is DEFINED.get(node.op) and node._definition and node._ports:
            try:
                node._definition.infer([UNKNOWN] * len(node.inputs), node.attrs)
            except OpError as error:
                found.ops.setdefault(f"{node.op} with these attrs ({error.message})", []).append(node)
    return found.lines()


def check_runnable(graph: DataflowGraph) -> None:
    """Raise one error that lists all that the graph lacks."""
    found = find_unsupported(graph)
    message = "this run lacks " + "; ".join(found.lines())
    if found.ops:
        advice = ". Supply an op with Session(..., ops=[...]), or feed its outputs"
        raise UnimplementedError(message + advice, next(iter(found.ops.values()))[0].name)
    if found.feeds:
        raise InvalidArgumentError(message, found.feeds[0].name)


def _listed(nodes: list[Node]) -> str:
    names = ", ".join(f"'{node.name}'" for node in nodes[:_MOST_NODES_SHOWN])
    return names if len(nodes) <= _MOST_NODES_SHOWN else f"{names} and {len(nodes) - _MOST_NODES_SHOWN} more nodes"
