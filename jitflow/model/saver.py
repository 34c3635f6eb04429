"""Adds to an exported graph the nodes by which TensorFlow, and `load_model`, save and restore its state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jitflow import dtypes, protos
from jitflow.build.variables import FROZEN_ATTR
from jitflow.dtypes import Array
from jitflow.formats.checkpoint.resources import unused_name
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.model.restoring import add_constant
from jitflow.ops.attrs import ShapeAttr
from jitflow.protos import Message


def add_saver(
    graph: DataflowGraph, meta: Message, variables: Mapping[Node, Array], tables: Mapping[Node, Mapping[str, Array]]
) -> dict[str, Array]:
    """Add a saver for these variables and tables, if there are any, and return the tensors of its checkpoint."""
    tensors = {node.name: value for node, value in variables.items()}
    for table, contents in tables.items():
        for part in ("keys", "values"):
            tensors[unused_name(f"{table.name}-{part}", tensors)] = contents[part]
    if tensors:
        _Saver(graph, meta).add(list(variables), list(tables), tensors)
    return tensors


class _Saver:
    def __init__(self, graph: DataflowGraph, meta: Message) -> None:
        self._graph, self._meta = graph, meta

    def add(self, variables: list[Node], tables: list[Node], tensors: Mapping[str, Array]) -> None:
        default = add_constant([*variables, *tables][0], "checkpoint", np.array(b"model", object))
        prefix = Port(self._add("PlaceholderWithDefault", [default], "prefix", shape=ShapeAttr(())), 0)
        names = add_constant(prefix.node, "names", np.array([name.encode() for name in tensors], object))
        slices = add_constant(prefix.node, "slices", np.array([b""] * len(tensors), object))
        types = [node.attrs["dtype"] for node in variables]
        types += [table.attrs[part] for table in tables for part in ("key_dtype", "value_dtype")]
        restore = self._add("RestoreV2", [prefix, names, slices], "RestoreV2", dtypes=tuple(types))
        stored = (self._identity(Port(restore, slot), dtype) for slot, dtype in enumerate(types))
        parts = [self._add_variable(variable, next(stored)) for variable in variables]
        parts += [self._add_table(table, next(stored), next(stored)) for table in tables]
        reads = [port for ports, _ in parts for port in ports]
        save = self._add("SaveV2", [prefix, names, slices, *reads], "SaveV2", dtypes=tuple(types))
        saver = self._meta.saver_def
        saver.version, saver.filename_tensor_name = saver.V2, prefix.name
        saver.save_tensor_name = Port(self._add("Identity", [prefix], "done", [save]), 0).name
        saver.restore_op_name = self._add("NoOp", [], "restore_all", [setter for _, setter in parts]).name

    def _add(self, op: str, inputs: list[Port], name: str, controls: Iterable[Node] = (), **attrs: Any) -> Node:
        name = self._graph._unique_name(f"save/{name}")
        return self._graph.add_node(op, inputs, attrs, name=name, control_inputs=controls)

    def _identity(self, port: Port, dtype: dtypes.DType) -> Port:
        return Port(self._add("Identity", [port], "value", T=dtype), 0)

    def _add_variable(self, variable: Node, stored: Port) -> tuple[list[Port], Node]:
        """List a variable where TensorFlow looks for it. Return a read of it, and the node that restores it."""
        handle, dtype, is_resource = Port(variable, 0), variable.attrs["dtype"], variable.op == "VarHandleOp"
        assign = self._add("AssignVariableOp" if is_resource else "Assign", [handle, stored], "Assign")
        if is_resource:
            read = Port(self._add("ReadVariableOp", [handle], "read", dtype=dtype), 0)
        else:
            read, assign.attrs["validate_shape"] = Port(self._add("Identity", [handle], "read"), 0), False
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
        return [read], assign

    def _add_table(self, table: Node, keys: Port, values: Port) -> tuple[list[Port], Node]:
        """Return reads of a table's keys and values, and the node that restores it."""
        handle = Port(table, 0)
        version = "" if handle.is_ref else "V2"
        export = self._add(f"LookupTableExport{version}", [handle], "export", Tkeys=keys.dtype, Tvalues=values.dtype)
        restore = self._add(f"LookupTableImport{version}", [handle, keys, values], "import")
        return [Port(export, 0), Port(export, 1)], restore
