"""GraphDefs: reading and writing them, adding them to a graph, and exporting a graph."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jitflow import protos
from jitflow.errors import InvalidArgumentError
from jitflow.formats.files import PathLike, read_model_message, write_message
from jitflow.formats.kinds import Kind
from jitflow.formats.library import decode_library, encode_library
from jitflow.formats.nodes import Decoder, encode_node
from jitflow.graph.graph import GRAPH_DEF_VERSION, DataflowGraph, Versions
from jitflow.graph.importer import import_nodes
from jitflow.graph.node import Node
from jitflow.graph.spec import NodeSpec
from jitflow.graph.validation import check_connected
from jitflow.ops.attrs import ShapeAttr
from jitflow.protos import Message

_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22


def read_graph_def(path: PathLike) -> Message:
    """Read a GraphDef file. Whether it is binary or text goes by its content, not by its name."""
    path = Path(path).expanduser()
    kind, message = read_model_message(path)
    if kind is not Kind.GRAPH_DEF:
        raise InvalidArgumentError(f"{path} holds a {kind.value}, not a GraphDef; open it with jf.load_model")
    return message


def write_graph_def(graph_def: Message, path: PathLike, *, as_text: bool | None = None) -> None:
    """Write a GraphDef: as text to a name such as *.pbtxt and otherwise as binary, unless `as_text` is given."""
    write_message(checked_graph_def(graph_def), path, as_text)


def checked_graph_def(value: Any) -> Message:
    """Return `value`, if it is a GraphDef. TensorFlow's own class serves too, since it has the same fields."""
    if getattr(getattr(value, "DESCRIPTOR", None), "name", None) != "GraphDef":
        method = next((name for name in ("to_graph_def", "as_graph_def") if hasattr(value, name)), None)
        advice = f"call its {method}()" if method else "jf.read_graph_def reads a file"
        raise InvalidArgumentError(f"expected a GraphDef, got {type(value).__name__}; {advice}")
    return value


def add_graph_def(
    graph: DataflowGraph, graph_def: Message, prefix: str = "", input_map: Mapping[str, Any] | None = None
) -> list[Node]:
    """Add the nodes and functions of `graph_def`, or raise and add none. See `import_nodes` for the arguments."""
    versions = _usable_versions(checked_graph_def(graph_def).versions)
    if graph._node_count:
        versions = graph._versions.merged(versions)
    specs = list(map(Decoder().node, graph_def.node))
    if graph_def.versions.producer < _FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS:
        specs = [_without_legacy_shape(spec) for spec in specs]
    nodes = import_nodes(graph, specs, decode_library(graph_def.library), prefix, input_map)
    graph._versions = versions
    return nodes


def _usable_versions(proto: Message) -> Versions:
    if proto.min_consumer > GRAPH_DEF_VERSION:
        raise InvalidArgumentError(
            f"the graph needs a reader of GraphDef version {proto.min_consumer}, and jitflow's is {GRAPH_DEF_VERSION}"
        )
    if GRAPH_DEF_VERSION in proto.bad_consumers:
        raise InvalidArgumentError(
            f"the graph bans readers of GraphDef version {GRAPH_DEF_VERSION}, which is jitflow's"
        )
    return Versions(proto.producer, proto.min_consumer, tuple(proto.bad_consumers))


def _without_legacy_shape(spec: NodeSpec) -> NodeSpec:
    shape = spec.attrs.get("shape")
    if spec.op == "Placeholder" and isinstance(shape, ShapeAttr) and shape.dims == ():
        return spec._replace(attrs={**spec.attrs, "shape": ShapeAttr(None)})
    return spec


def to_graph_def(graph: DataflowGraph) -> Message:
    graph_def = protos.GraphDef(versions=vars(graph._versions))
    for node in graph.nodes:
        encode_node(_spec_of(node), graph_def.node.add())
    encode_library(graph._library, graph_def.library)
    return graph_def


def _spec_of(node: Node) -> NodeSpec:
    check_connected(node)
    inputs = [port.name if port.slot else port.node.name for port in node.inputs]
    inputs += [f"^{source.name}" for source in node.control_inputs]
    attrs = dict(node.attrs)
    for name, kind in node._definition.attr_kinds.items() if node._definition else ():
        # An int serves as a float here, but TensorFlow tells them apart.
        if kind == "float":
            attrs[name] = float(attrs[name])
        elif kind == "tuple[float, ...]":
            attrs[name] = tuple(map(float, attrs[name]))
    return NodeSpec(node.name, node.op, tuple(inputs), attrs, node._assigned_device or node.device)
