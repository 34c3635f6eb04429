"""Writes a session's graph and state as a SavedModel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

from jitflow import dtypes, protos
from jitflow.build.graph import Graph
from jitflow.build.variables import INITIALIZER_ATTR
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.formats.files import PathLike
from jitflow.formats.graph_def import to_graph_def
from jitflow.formats.saved_model import write_saved_model
from jitflow.graph.effects import is_effect
from jitflow.graph.functions import called_functions
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port, is_variable, traits_of
from jitflow.graph.order import ancestors
from jitflow.graph.prefixing import COLOCATION_ATTR
from jitflow.graph.validation import validate
from jitflow.model.assets import asset_assignments, export_assets
from jitflow.model.confinement import drop_confinement, reads_file
from jitflow.model.restoring import copy_constant_inputs, is_holder
from jitflow.model.saver import add_saver
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.environment import readable_folders, with_stream_starts
from jitflow.ops.state.snapshots import REFERENCE_VARIABLE, STREAM, TABLE, VARIABLE, ResourceId
from jitflow.passes.inlining import call_name, inline_functions
from jitflow.passes.prune import Request, prune
from jitflow.protos import Message
from jitflow.protos.tensors import encode_shape, encode_tensor
from jitflow.session.api.session import Session
from jitflow.session.checkpoints.resources import resource_id, stream_owner
from jitflow.session.checkpoints.saver import Part, Snapshot, absolute_path
from jitflow.session.runs.names import Names
from jitflow.storage.drafts import WriteRequest


async def save_model(
    session: Session | Any, path: PathLike, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None
) -> None:
    """Write what computes `outputs` from `inputs`, with its state as it now is, as a SavedModel folder.

    Both map the keys of the default signature to tensors or their names. In place of a session it takes a
    `jf.function` and no `outputs`; `inputs` then maps its parameters to examples, or to `(dtype, shape)` pairs.
    """
    if hasattr(session, "_save_model") and outputs is None:
        return await session._save_model(path, inputs)
    if not isinstance(session, Session):
        raise InvalidArgumentError(f"save_model takes the Session that holds the variables, not {session!r:.60}")
    if not (isinstance(inputs, Mapping) and isinstance(outputs, Mapping) and outputs):
        raise InvalidArgumentError("inputs and outputs must be dicts from a signature's keys to tensors")
    graph, names = session.graph, Names([session.graph])
    fed = {key: graph._port(names.tensor(tensor, "fed")) for key, tensor in inputs.items()}
    fetched = {key: graph._port(names.tensor(tensor, "fetched")) for key, tensor in outputs.items()}
    folder = absolute_path(path)
    request = WriteRequest(folder)
    with graph._lock:
        shapes = {port: graph._output(*port).shape for port in [*fed.values(), *fetched.values()]}
        export = _Export(graph, fed, fetched, shapes)

    def write(snapshot: Snapshot) -> None:
        tensors, assets = export.add_state(snapshot), export.add_assets()
        write_saved_model(folder, export.meta_graph(), tensors, assets, request)

    await session._checkpoints.save(export.part, write, request)


class _Export:
    def __init__(
        self, whole: DataflowGraph, fed: dict[str, Port], fetched: dict[str, Port], shapes: dict[Port, Shape]
    ) -> None:
        cuts = set(fed.values())

        def sources(node: Node) -> list[Node]:
            return [port.node for port in node.inputs if port not in cuts] + list(node.control_inputs)

        optional = [port.node for port in cuts if _has_exportable_default(port.node, sources)]
        needed = ancestors([port.node for port in fetched.values() if port not in cuts] + optional, sources)
        tables = sorted((node for node in needed if traits_of(node).immutable), key=attrgetter("_id"))
        fillers = list(filter(None, map(_filler_of, tables)))
        filled = {resource_id(filler.inputs[0].node) for filler in fillers}
        read = needed | ancestors(fillers, _data_sources)
        fillers += asset_assignments(node for node in read if is_variable(node))
        needed |= {port.node for port in cuts if traits_of(port.node).placeholder}
        needed |= ancestors(fillers, _data_sources)
        if unfed := sorted(n.name for n in needed if traits_of(n).placeholder and Port(n, 0) not in cuts):
            raise InvalidArgumentError(f"the outputs also need these placeholders as inputs: {', '.join(unfed)}")
        self._graph = graph = whole._copy_into(Graph._internal(), (node for node in whole.nodes if node in needed))
        for node in graph.nodes:
            node.attrs = {k: v for k, v in node.attrs.items() if k not in (COLOCATION_ATTR, INITIALIZER_ATTR)}
        stand_ins = {p: self._placeholder_for(p, shapes[p], needed) for p in cuts if p.node not in optional}
        self._meta = protos.MetaGraphDef(meta_info_def={"tags": ["serve"]})
        signature = self._meta.signature_def["serving_default"]
        signature.method_name = "tensorflow/serving/predict"
        for ports, infos in [(fed, signature.inputs), (fetched, signature.outputs)]:
            for key, port in ports.items():
                _describe(stand_ins.get(port, port), shapes[port], infos[key])
        for key, port in fed.items():
            if port.node in optional and (default := port.node.inputs[0]).node.op == "Const" and default not in cuts:
                encode_tensor(default.node.attrs["value"], signature.defaults[key])  # for TensorFlow Serving
        if fillers:
            ready = self._add("NoOp", [], "init_tables", controls=[graph._node(node.name) for node in fillers])
            self._meta.collection_def["saved_model_main_op"].node_list.value.append(ready.name)
        self._unfilled = [graph._node(table.name) for table in tables if resource_id(table) not in filled]
        self._inlined = self._with_calls_inlined([info.name for info in signature.outputs.values()])
        # Those that a function's body makes come first, so that a node of the graph itself takes their place.
        self._holders = {made: node for node in [*self._inlined.nodes, *graph.nodes] if (made := resource_id(node))}
        variables = [node for node in graph.nodes if is_variable(node)]
        others = self._holders.keys() - set(map(resource_id, variables)) - filled
        self.part = Part([node.name for node in variables], frozenset(others))

    def add_state(self, snapshot: Snapshot) -> dict[str, Array]:
        """Add the nodes that give the model its state, and return the tensors of its checkpoint."""
        variables = {self._graph._node(name): value for name, value in snapshot.variables.items()}
        tables = {}
        for identity, _, tensors in sorted(snapshot.resources or (), key=lambda resource: resource[:2]):
            if not tensors:
                continue
            if identity.kind == STREAM:
                self._continue_stream(identity.name, int(tensors["position"][0]))
            elif identity.kind == TABLE:
                tables[self._outer_node(identity)] = tensors
            elif identity.kind in (VARIABLE, REFERENCE_VARIABLE):
                variables[self._outer_node(identity)] = tensors["value"]
            else:
                raise UnimplementedError(f"{identity} holds elements, which a SavedModel cannot; dequeue them first")
        saved = set(map(resource_id, tables))
        if table := next((table for table in self._unfilled if resource_id(table) not in saved), None):
            raise table._error("the table cannot be exported until it has been filled", UnimplementedError)
        for node in self._graph.nodes:  # TensorFlow gives a table with no name to each kernel anew
            if (key := resource_id(node)) and key.kind == TABLE:
                node.attrs["shared_name"] = key.name
        return add_saver(self._graph, self._meta, variables, tables)

    def add_assets(self) -> dict[str, bytes]:
        """Declare the files that the model reads, and return their contents by name."""
        assets = export_assets(self._graph, self._meta)
        drop_confinement(self._graph)
        return assets

    def meta_graph(self) -> Message:
        self._meta.graph_def.CopyFrom(to_graph_def(self._graph))
        return self._meta

    def _add(self, op: str, inputs: list[Port], name: str, controls: Any = (), **attrs: Any) -> Node:
        return self._graph.add_node(op, inputs, attrs, name=self._graph._unique_name(name), control_inputs=controls)

    def _placeholder_for(self, port: Port, shape: Shape, needed: set[Node]) -> Port:
        if traits_of(port.node).placeholder:
            return port
        stand_in = Port(self._add("Placeholder", [], "input", dtype=port.dtype, shape=ShapeAttr(shape)), 0)
        for edge in port.node.out_edges:
            if edge.src_output == port.slot and edge.dst in needed:
                self._graph._set_input(self._graph._node(edge.dst.name), edge.dst_input, stand_in)
        return stand_in

    def _with_calls_inlined(self, outputs: list[str]) -> DataflowGraph:
        if not self._graph._library.loaders:
            return self._graph
        inlined = prune(self._graph, validate(self._graph), Request(fetches=tuple(outputs)))
        inline_functions(inlined)
        return inlined

    def _outer_node(self, identity: ResourceId) -> Node:
        """Return the graph's node for a resource. One that only a function's body makes gets a node that shares it."""
        holder = self._holders[identity]
        if holder.graph is self._graph:
            return holder
        if not is_holder(holder):
            raise UnimplementedError(f"{identity} cannot be exported, as a function makes it from computed keys")
        clone = self._graph.copy_node(holder, self._graph._unique_name("shared"))
        clone.attrs["shared_name"] = identity.name
        copy_constant_inputs(holder, clone)
        return clone

    def _continue_stream(self, name: str, position: int) -> None:
        """Have a random node, or one that a call holds, go on from where the session is."""
        if name in self._inlined and (owner := stream_owner(self._graph, name)):
            owner.attrs = with_stream_starts(owner.attrs, {name.removeprefix(owner.name): position})
        elif any(name.startswith(f"{call}/") for call in self._recursive_calls):
            raise UnimplementedError(f"the random stream '{name}' cannot be exported, as it is in a recursive function")

    @cached_property
    def _recursive_calls(self) -> set[str]:
        """Return the names under which the calls that could not be inlined are run."""
        nodes = self._inlined.nodes
        return {call_name(each) for node in nodes for each in called_functions(node.op, node.attrs, node._definition)}


def _data_sources(node: Node) -> list[Node]:
    """Return a node's data inputs. A filler's control inputs only set variables to the values they were loaded with."""
    return [port.node for port in node.inputs]


def _has_exportable_default(node: Node, sources: Callable[[Node], list[Node]]) -> bool:
    """Return whether an input has a default that needs no other placeholder, queue or op that jitflow lacks."""
    return node.op == "PlaceholderWithDefault" and not any(
        traits_of(each).placeholder or each._definition is None or is_effect(each._definition)
        for each in ancestors([node], sources)
    )


def _filler_of(table: Node) -> Node | None:
    """Return the one node that fills a static table, if it would fill it alike wherever the model is loaded.

    Any other table is exported as its contents.
    """
    fillers = {node for node in table.out_nodes if traits_of(node).fills_table}
    sources = ancestors(fillers, _data_sources) - {table, *fillers}
    reads_own_files = all(readable_folders(node.attrs) for node in fillers if reads_file(node))
    return fillers.pop() if len(fillers) == 1 and reads_own_files and all(map(_is_repeatable, sources)) else None


def _is_repeatable(node: Node) -> bool:
    if is_variable(node):
        return bool(asset_assignments([node]))
    if node.op == "ReadVariableOp":
        return True
    return not node._is_stateful and not node.op.startswith("Placeholder")


def _describe(port: Port, shape: Shape, info: Message) -> None:
    if port.dtype in (None, dtypes.resource, dtypes.variant):
        raise port.node._error("a signature takes and gives only plain tensors")
    assert port.dtype
    info.name, info.dtype = port.name, port.dtype.code
    encode_shape(shape, info.tensor_shape)
