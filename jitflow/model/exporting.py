"""Writes a session's graph and variables as a SavedModel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jitflow import dtypes, protos
from jitflow.build.graph import Graph
from jitflow.build.variables import FROZEN_ATTR, INITIALIZER_ATTR
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.formats.files import PathLike
from jitflow.formats.graph_def import to_graph_def
from jitflow.formats.saved_model import write_saved_model
from jitflow.graph.effects import is_effect
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.graph.prefixing import COLOCATION_ATTR
from jitflow.model.assets import asset_assignments, export_assets
from jitflow.model.confinement import drop_confinement
from jitflow.model.restoring import VARIABLE_OPS, add_constant
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.passes.prune import PLACEHOLDER_OPS
from jitflow.protos import Message
from jitflow.protos.tensors import encode_shape, encode_tensor
from jitflow.session.names import Names
from jitflow.session.session import Session
from jitflow.storage.drafts import WriteRequest

_TABLE_FILLERS = ("InitializeTable", "LookupTableImport")


async def save_model(session: Session, path: PathLike, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
    """Write what computes `outputs` from `inputs`, with its variables as they now are, as a SavedModel folder.

    Both map the keys of the default signature to tensors or their names.
    """
    if not isinstance(session, Session):
        raise InvalidArgumentError(f"save_model takes the Session that holds the variables, not {session!r:.60}")
    if not (isinstance(inputs, Mapping) and isinstance(outputs, Mapping) and outputs):
        raise InvalidArgumentError("inputs and outputs must be dicts from a signature's keys to tensors")
    graph, names = session.graph, Names([session.graph])
    fed = {key: graph.port(names.tensor(tensor, "fed")) for key, tensor in inputs.items()}
    fetched = {key: graph.port(names.tensor(tensor, "fetched")) for key, tensor in outputs.items()}
    with graph.lock:
        shapes = {port: graph.output(*port).shape for port in [*fed.values(), *fetched.values()]}
        export = _Export(graph, fed, fetched, shapes)
    await session._checkpoints.save([node.name for node in export.variables], lambda values: export.write(path, values))


class _Export:
    def __init__(
        self, whole: DataflowGraph, fed: dict[str, Port], fetched: dict[str, Port], shapes: dict[Port, Shape]
    ) -> None:
        cuts = set(fed.values())

        def sources(node: Node) -> list[Node]:
            return [port.node for port in node.inputs if port not in cuts] + list(node.control_inputs)

        optional = [port.node for port in cuts if _has_exportable_default(port.node, sources)]
        needed = ancestors([port.node for port in fetched.values() if port not in cuts] + optional, sources)
        fillers = _table_fillers(needed)
        read = needed | ancestors(fillers, lambda node: [port.node for port in node.inputs])
        fillers += asset_assignments(node for node in read if node.op in VARIABLE_OPS)
        needed |= {port.node for port in cuts if port.node.op in PLACEHOLDER_OPS}
        # A filler's control inputs set variables to the values that they were loaded with.
        needed |= ancestors(fillers, lambda node: [port.node for port in node.inputs])
        if unfed := sorted(n.name for n in needed if n.op in PLACEHOLDER_OPS and Port(n, 0) not in cuts):
            raise InvalidArgumentError(f"the outputs also need these placeholders as inputs: {', '.join(unfed)}")
        self._graph = graph = whole.copy_into(Graph._internal(), (node for node in whole.nodes if node in needed))
        for node in graph.nodes:
            node.attrs = {k: v for k, v in node.attrs.items() if k not in (COLOCATION_ATTR, INITIALIZER_ATTR)}
        stand_ins = {p: self._placeholder_for(p, shapes[p], needed) for p in cuts if p.node not in optional}
        self.variables = [node for node in graph.nodes if node.op in VARIABLE_OPS]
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
            ready = self._add("NoOp", [], "init_tables", controls=[graph.node(node.name) for node in fillers])
            self._meta.collection_def["saved_model_main_op"].node_list.value.append(ready.name)
        if self.variables:
            self._add_saver()

    def write(self, path: PathLike, values: Mapping[str, Array]) -> None:
        folder = Path(path).expanduser()
        assets = export_assets(self._graph, self._meta)
        drop_confinement(self._graph)
        self._meta.graph_def.CopyFrom(to_graph_def(self._graph))
        write_saved_model(folder, self._meta, values, assets, WriteRequest(folder))

    def _add(self, op: str, inputs: list[Port], name: str, controls: Any = (), **attrs: Any) -> Node:
        return self._graph.add_node(op, inputs, attrs, name=self._graph.unique_name(name), control_inputs=controls)

    def _placeholder_for(self, port: Port, shape: Shape, needed: set[Node]) -> Port:
        if port.node.op in PLACEHOLDER_OPS:
            return port
        stand_in = Port(self._add("Placeholder", [], "input", dtype=port.dtype, shape=ShapeAttr(shape)), 0)
        for edge in port.node.out_edges:
            if edge.src_output == port.slot and edge.dst in needed:
                self._graph.set_input(self._graph.node(edge.dst.name), edge.dst_input, stand_in)
        return stand_in

    def _add_saver(self) -> None:
        """The nodes by which TensorFlow saves and restores the variables, and the list in which it looks for those."""
        default = add_constant(self.variables[0], "checkpoint", np.array(b"model", object))
        prefix = Port(self._add("PlaceholderWithDefault", [default], "save/prefix", shape=ShapeAttr(())), 0)
        names = add_constant(prefix.node, "names", np.array([node.name.encode() for node in self.variables], object))
        slices = add_constant(prefix.node, "slices", np.array([b""] * len(self.variables), object))
        types = tuple(node.attrs["dtype"] for node in self.variables)
        stored = self._add("RestoreV2", [prefix, names, slices], "save/RestoreV2", dtypes=types)
        reads, assigns = zip(*(self._declare(v, Port(stored, k)) for k, v in enumerate(self.variables)), strict=True)
        save = self._add("SaveV2", [prefix, names, slices, *reads], "save/SaveV2", dtypes=types)
        saver = self._meta.saver_def
        saver.version, saver.filename_tensor_name = saver.V2, prefix.name
        saver.save_tensor_name = Port(self._add("Identity", [prefix], "save/done", controls=[save]), 0).name
        saver.restore_op_name = self._add("NoOp", [], "save/restore_all", controls=assigns).name

    def _declare(self, variable: Node, stored: Port) -> tuple[Port, Node]:
        """Gives a read of the variable, and the node that restores it."""
        handle, dtype, is_resource = Port(variable, 0), variable.attrs["dtype"], variable.op == "VarHandleOp"
        value = Port(self._add("Identity", [stored], "save/value", T=dtype), 0)
        assign = self._add("AssignVariableOp" if is_resource else "Assign", [handle, value], "save/Assign")
        if is_resource:
            read = Port(self._add("ReadVariableOp", [handle], "save/read", dtype=dtype), 0)
        else:
            read, assign.attrs["validate_shape"] = Port(self._add("Identity", [handle], "save/read"), 0), False
        is_trainable = dtype.kind in "fc" and not variable.attrs.get(FROZEN_ATTR)
        entry = protos.VariableDef(
            variable_name=handle.name,
            initializer_name=assign.name,
            snapshot_name=read.name,
            is_resource=is_resource,
            trainable=is_trainable,
        )
        for collection in ["variables", "trainable_variables"][: 1 + is_trainable]:
            self._meta.collection_def[collection].bytes_list.value.append(entry.SerializeToString())
        return read, assign


def _has_exportable_default(node: Node, sources: Callable[[Node], list[Node]]) -> bool:
    """Return whether an input has a default that needs no other placeholder, queue or op that jitflow lacks."""
    return node.op == "PlaceholderWithDefault" and not any(
        each.op in PLACEHOLDER_OPS or each.definition is None or is_effect(each.definition)
        for each in ancestors([node], sources)
    )


def _table_fillers(needed: set[Node]) -> list[Node]:
    fillers: list[Node] = []
    for table in sorted((node for node in needed if node.op.startswith("HashTable")), key=lambda node: node.id):
        found = [node for node in table.out_nodes if node.op.startswith(_TABLE_FILLERS)]
        if not found:
            raise table.error("the table cannot be exported, as no node of the graph fills it", UnimplementedError)
        fillers.append(found[0])
    return fillers


def _describe(port: Port, shape: Shape, info: Message) -> None:
    if port.dtype in (None, dtypes.resource, dtypes.variant):
        raise port.node.error("a signature takes and gives only plain tensors")
    assert port.dtype
    info.name, info.dtype = port.name, port.dtype.code
    encode_shape(shape, info.tensor_shape)
