"""Gives nodes the functions that a Session was opened with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.ops.definition import OpDef
from jitflow.ops.maths.user_functions import NamedFunctionDef
from jitflow.ops.user import INPUT_TYPES, OUTPUT_TYPES, Declaration, UserOpDef
from jitflow.passes.scalar_functions import supply_scalar_functions

Supply = UserOpDef | Callable[..., Any]  # a bare function takes over the declaration of what it replaces


@dataclass
class SuppliedOps:
    by_op: dict[str | OpDef, Supply] = field(default_factory=dict)  # by op type, or by the definition to replace
    scalar_functions: dict[str, NamedFunctionDef] = field(default_factory=dict)
    _declared: dict[Any, UserOpDef] = field(default_factory=dict)  # shared by all plans, as is max_concurrency

    def define_unknown(self, graph: DataflowGraph) -> None:
        """For a base graph, whose other nodes stay as they are."""
        supply_scalar_functions(graph, self.scalar_functions)
        if self.by_op:
            self._define([node for node in graph.nodes if node.definition is None])

    def apply(self, graph: DataflowGraph) -> None:
        supply_scalar_functions(graph, self.scalar_functions)
        if self.by_op:
            self._define(graph.nodes)

    def _define(self, nodes: list[Node]) -> None:
        chosen = {node: new for node in nodes if (new := self._definition_for(node))}
        # Outputs first, since one of these nodes may read another.
        for node, definition in chosen.items():
            _check_fits(node, definition)
            if node.definition and not isinstance(node.definition, UserOpDef):
                node.op += "ByUser"  # passes and native kernels know jitflow's own ops by name
            node.definition, node.ports = definition, definition.ports({INPUT_TYPES: node.input_types})
        for node, definition in chosen.items():
            stated = dict(enumerate(node.attrs.get(INPUT_TYPES, ())))
            types = tuple(port.dtype or stated.get(slot, dtypes.variant) for slot, port in enumerate(node.inputs))
            node.attrs |= {INPUT_TYPES: types, **definition.defaults}
            node.ports = definition.ports(node.attrs)

    def _definition_for(self, node: Node) -> UserOpDef | None:
        old = node.definition
        supply = self.by_op.get(old or node.op, self.by_op.get(node.op))
        if supply is None or isinstance(supply, UserOpDef):
            return supply
        if old and old.kernel is supply:
            return None
        key = old if isinstance(old, UserOpDef) else (node.op, _output_types(node))
        declared = old.declared if isinstance(old, UserOpDef) else _declaration(node)
        return self._declared.setdefault(key, UserOpDef(node.op, supply, declared))


def _output_types(node: Node) -> tuple[dtypes.DType, ...] | None:
    if node.ports:
        return node.output_types
    stated = node.attrs.get(OUTPUT_TYPES)
    return stated if isinstance(stated, tuple) and all(isinstance(each, dtypes.DType) for each in stated) else None


def _declaration(node: Node) -> Declaration:
    types = _output_types(node)
    if types is None:
        raise node.error("the graph does not tell its results' dtypes, so declare its function with @jf.op")
    return Declaration(types, (None,) * len(types), gives_list=len(types) != 1)


def _check_fits(node: Node, definition: UserOpDef) -> None:
    types = [port.dtype for port in node.inputs if port.dtype] + list(node.output_types)
    takes_variable = node.ports is not None and bool(node.ports.ref_inputs)
    if node.node_class is not NodeClass.OTHER or takes_variable or {dtypes.resource, dtypes.variant} & set(types):
        raise node.error("a function cannot stand for it, as it does not just compute arrays from arrays")
    given, stated = definition.declared.dtypes, _output_types(node)
    gives = f"the supplied op gives [{', '.join(map(str, given))}]"
    if stated is not None and stated != given:
        raise node.error(f"{gives}, but the node [{', '.join(map(str, stated))}]")
    for _, output, reader, slot in node.out_edges:
        if output >= len(given):
            raise node.error(f"{gives}, but '{reader.name}' reads its output {output}")
        wanted = reader.input_types[slot] if output >= 0 and slot < len(reader.input_types) else None
        if wanted and wanted is not given[output]:
            raise node.error(f"{gives}, but '{reader.name}' reads its output {output} as {wanted}")
