"""The ops of `jf.elementwise`, which a graph knows by name, on their way to the one op that kernels and fusion know."""

from __future__ import annotations

from jitflow.graph.graph import DataflowGraph
from jitflow.ops.definition import DEFINED


def resolve_scalar_functions(graph: DataflowGraph) -> None:
    custom = [node for node in graph.nodes if node._definition is not DEFINED.get(node.op)]
    if not custom:
        return
    from jitflow.ops.maths.user_functions import RESOLVED, NamedFunctionDef  # slow to import, and seldom needed

    for node in custom:
        if isinstance(node._definition, NamedFunctionDef) and not node._definition.function.shared:
            node.attrs["function"] = node._definition.function
            node.op, node._definition = RESOLVED.name, RESOLVED
