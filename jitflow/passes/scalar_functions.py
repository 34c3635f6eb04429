"""The ops of `jf.elementwise`, which a graph knows by name, on their way to the one op that kernels and fusion know."""

from __future__ import annotations

from jitflow.errors import OpError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.ops.maths.user_functions import RESOLVED, NamedFunctionDef


def _define(node: Node, definition: NamedFunctionDef) -> None:
    try:
        node.definition, node.ports = definition, definition.ports(definition.complete_attrs(node.attrs))
    except OpError as error:
        raise node.error(f"it was not built by jf.elementwise: {error.message}") from None
    if len(node.inputs) != len(node.input_types):
        raise node.error(f"takes {len(node.input_types)} inputs, but was given {len(node.inputs)}")
    for edge in [*node.in_edges, *node.out_edges]:
        if not edge.is_control:
            node.graph.set_input(edge.dst, edge.dst_input, edge.dst.inputs[edge.dst_input])  # checks the dtypes


def resolve_scalar_functions(graph: DataflowGraph) -> None:
    for node in graph.nodes:
        if isinstance(node.definition, NamedFunctionDef) and node.definition.function.snapshot:
            node.attrs["function"] = node.definition.function
            node.op, node.definition = RESOLVED.name, RESOLVED
