"""The ops of `jf.elementwise`, which a graph knows by name, on their way to the one op that kernels and fusion know."""

from __future__ import annotations

from jitflow.graph.graph import DataflowGraph
from jitflow.ops.maths.user_functions import RESOLVED, NamedFunctionDef


def resolve_scalar_functions(graph: DataflowGraph) -> None:
    for node in graph.nodes:
        if isinstance(node.definition, NamedFunctionDef) and not node.definition.function.shared:
            node.attrs["function"] = node.definition.function
            node.op, node.definition = RESOLVED.name, RESOLVED
