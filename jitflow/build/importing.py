"""Importing a GraphDef into the graph being built, inside a loop or a branch too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitflow.build.context import CURRENT
from jitflow.build.core import (
    DTypeLike,
    composite,
    control_node,
    convert_to_tensor,
    graph_of,
    may_yet_fit,
    static_shape,
    user_line,
)
from jitflow.build.graph import Graph
from jitflow.build.renaming import new_names, renamed, with_names
from jitflow.build.scoping import refined_device
from jitflow.build.tensor import Tensor
from jitflow.build.variables import INITIALIZER_ATTR
from jitflow.errors import InvalidArgumentError
from jitflow.graph.graph import split_tensor_name
from jitflow.graph.node import CONTROL_SLOT, Edge, Node, NodeClass
from jitflow.graph.order import ancestors
from jitflow.ops.signature import Ports
from jitflow.ops.static import compatible, shape_text
from jitflow.ops.user import INPUT_TYPES, OUTPUT_TYPES, stated_dtypes


@composite
def import_graph_def(
    graph_def: Any,
    prefix: str = "",
    input_map: Mapping[str, Any] | None = None,
    *,
    return_elements: Sequence[str] | None = None,
) -> Any:
    """Add the nodes and functions of `graph_def` to the current graph, with `prefix/` before their names.

    `input_map` gives, by a tensor's name in `graph_def`, what is read in its place. Gives the tensors and nodes that
    `return_elements` names in that way. Only name scopes entered outside every loop and branch add to `prefix`.
    A name that is taken is an error, unless it is just an op's type, such as `Const_1`; that gets a suffix.
    """
    from jitflow.formats.graph_def import add_graph_def, checked_graph_def

    graph, context = graph_of([]), CURRENT.get()
    prefix = (context.prefix if graph._scope is graph._outermost else "") + prefix
    prefix += "/" if prefix and not prefix.endswith("/") else ""
    dtypes = _placeholder_dtypes(checked_graph_def(graph_def))
    mapped = {
        key: control_node(value) if key.startswith("^") else _input(value, dtypes.get(split_tensor_name(key)[0]))
        for key, value in (input_map or {}).items()
    }
    names = new_names(graph, graph_def, prefix)
    mapped = {renamed(key, names): value for key, value in mapped.items()}
    library, versions = graph._library, graph._versions
    try:
        nodes = add_graph_def(graph, with_names(graph_def, names), prefix, mapped)
        for key, value in mapped.items():
            if isinstance(value, Tensor):
                _check_stands_for(graph._output(*graph._port(prefix + key)), value)
        for node in nodes:
            if node._definition is None:
                _take_stated_dtypes(node)
        apply_scopes(graph, nodes)
        return None if return_elements is None else [graph[prefix + renamed(name, names)] for name in return_elements]
    except BaseException:
        graph._library, graph._versions = library, versions
        raise


def _placeholder_dtypes(graph_def: Any) -> dict[str, Any]:
    from jitflow.formats.nodes import decode_node

    return {node.name: decode_node(node).attrs.get("dtype") for node in graph_def.node if node.op == "Placeholder"}


def _take_stated_dtypes(node: Node) -> None:
    """Give a user op's node the dtypes that its attrs state.

    A user op is supplied only to the Session, but its node tells enough for other ops to be built on it.
    """
    takes, gives = stated_dtypes(node.attrs, INPUT_TYPES), stated_dtypes(node.attrs, OUTPUT_TYPES)
    if takes is None or gives is None or len(takes) != len(node.inputs):
        return
    if all(edge.src_output < len(gives) for edge in node.out_edges):
        node._ports = Ports(takes, gives, frozenset(), frozenset())


def _input(value: Any, dtype: DTypeLike | None) -> Tensor:
    return value if isinstance(value, Tensor) else convert_to_tensor(value, dtype)


def _check_stands_for(original: Tensor, value: Tensor) -> None:
    declared = original.node.op == "Placeholder" and not may_yet_fit(value.graph, [value._port])
    if declared and not compatible(static_shape(original), static_shape(value)):
        given, wanted = shape_text(static_shape(value)), shape_text(static_shape(original))
        raise InvalidArgumentError(f"input_map gives shape {given} for '{original.name}', which has shape {wanted}")


def apply_scopes(graph: Graph, nodes: list[Node]) -> None:
    """Bring imported nodes under the current device, control dependencies and loop or branch."""
    context, scope, line, imported = CURRENT.get(), graph._scope, user_line(), set(nodes)
    outside = ancestors(filter(_lasts_across_runs, nodes), lambda node: [n for n in node.in_nodes if n in imported])
    inside = imported - outside
    for node in nodes:
        node._origin = line
        if context.device:
            node.device = refined_device(context.device, node.device)
        home, inner = (graph._outermost, outside) if node in outside else (scope, inside)
        is_first = not any(source in inner for source in node.in_nodes)
        for slot, port in enumerate(node.inputs):
            if port.node not in inner and (captured := home.capture(port)) != port:
                graph._set_input(node, slot, captured)
        for source in [source for source in node.control_inputs if source not in inner]:
            graph.remove_edge(Edge(source, CONTROL_SLOT, node, CONTROL_SLOT))
            graph.add_control_edge(home.capture_control(source), node)
        if node in outside:
            continue
        if scope.parent:
            scope.imported[node] = False
        if is_first:
            scope.adopt(node)
            for control in context.controls:
                graph.add_control_edge(scope.capture_control(control), node)
        elif scope.parent:
            scope.homes[node] = scope


def _lasts_across_runs(node: Node) -> bool:
    """Return whether a node is state, initialises it or is fed, none of which can be inside a loop or a branch."""
    if node._node_class is NodeClass.VARIABLE or node.op == "Placeholder" or node.attrs.get(INITIALIZER_ATTR):
        return True
    return node._definition is not None and node._definition.source
