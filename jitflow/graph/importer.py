"""Adds nodes that name their inputs, in any order, to a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitflow.errors import InvalidArgumentError
from jitflow.graph.functions import Library
from jitflow.graph.graph import DataflowGraph, split_tensor_name
from jitflow.graph.node import Node, Port
from jitflow.graph.order import topological_order
from jitflow.graph.prefixing import Prefixer
from jitflow.graph.spec import NodeSpec


def import_nodes(
    graph: DataflowGraph,
    specs: Sequence[NodeSpec],
    library: Library,
    prefix: str = "",
    input_map: Mapping[str, Any] | None = None,
) -> list[Node]:
    """Add the nodes and functions, or raise and add none. Returns a node for each spec.

    An input names one of `specs`, or else a node that the graph already has. `input_map` gives a tensor of the graph
    to read in place of a named one, or for a name such as "^a" a node to wait for.
    """
    if prefix:
        prefixer = Prefixer(prefix := prefix.removesuffix("/") + "/", library)
        specs, library = prefixer.nodes(specs), prefixer.functions()
    old_library, graph._library = graph._library, graph._library.merged(library)
    added: dict[str, Node] = {}
    try:
        for spec in specs:
            if (prefix + spec.name).startswith("_") or not spec.name:
                raise InvalidArgumentError(f"node '{spec.name}': a name may not be empty or start with _", spec.name)
            added[spec.name] = graph.add_node(
                spec.op, None, spec.attrs, name=prefix + spec.name, device=spec.device, _is_loaded=True
            )
        mapped = _mapped_inputs(input_map or {}, added)
        for spec in specs:
            _connect(graph, added[spec.name], spec.inputs, added, mapped)
        nodes = list(added.values())
        topological_order(nodes)
    except BaseException:
        for node in added.values():
            graph.remove_node(node)
        graph._library = old_library
        raise
    return nodes


def _mapped_inputs(input_map: Mapping[str, Any], added: Mapping[str, Node]) -> dict[Node | Port, Any]:
    mapped: dict[Node | Port, Any] = {}
    for key, value in input_map.items():
        name, slot = split_tensor_name(key.removeprefix("^"))
        node = added.get(name)
        if node is None or (node._ports and not key.startswith("^") and (slot or 0) >= len(node._output_types)):
            raise InvalidArgumentError(f"input_map names '{key}', which the imported graph does not have")
        if key.startswith("^"):
            mapped[node] = value if isinstance(value, Node) else value.node
        else:
            mapped[Port(node, slot or 0)] = Port(value.node, value.slot)
    return mapped


def _connect(
    graph: DataflowGraph,
    node: Node,
    inputs: Sequence[str],
    added: Mapping[str, Node],
    mapped: Mapping[Node | Port, Any],
) -> None:
    data_inputs = 0
    for index, text in enumerate(inputs):
        is_control = text.startswith("^")
        name, slot = split_tensor_name(text[is_control:])
        src = added.get(name) or (graph._node(name) if name in graph else None)
        if src is None:
            raise node._error(f"its input '{text}' names no node")
        if is_control:
            graph.add_control_edge(mapped.get(src, src), node)
            continue
        if data_inputs < index:
            raise node._error(f"control inputs must come last, but '{text}' follows one")
        port = Port(src, slot or 0)
        port = mapped.get(port, port)
        graph.add_edge(port.node, port.slot, node, index)
        data_inputs += 1
    if data_inputs < len(node.inputs):
        raise node._error(f"takes {len(node.inputs)} inputs, but was given {data_inputs}")
