"""Op overrides: gives nodes the functions that a Session was opened with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jitflow import dtypes
from jitflow.errors import OpError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.ops.signature import Ports
from jitflow.ops.user import INPUT_TYPES, OUTPUT_TYPES, Declaration, UserOpDef, stated_dtypes

Override = OpDef | Callable[..., Any]  # a bare function takes over the declaration of what it replaces


@dataclass
class OpOverrides:
    by_op: dict[str | OpDef, Override] = field(default_factory=dict)  # by op type, or by the definition to replace
    _declared: dict[Any, UserOpDef] = field(default_factory=dict)  # shared by all plans, as is max_concurrency

    def define_unknown(self, graph: DataflowGraph) -> None:
        """Define a base graph's unknown ops, and leave its other nodes as they are."""
        if self.by_op:
            self._define([node for node in graph.nodes if node._definition is None])

    def apply(self, graph: DataflowGraph) -> None:
        if self.by_op:
            self._define(graph.nodes)

    def _define(self, nodes: list[Node]) -> None:
        chosen = {node: new for node in nodes if (new := self._definition_for(node))}
        # Outputs first, since one of these nodes may read another.
        for node, definition in chosen.items():
            ports = _ports(node, definition, node._input_types)
            _check_fits(node, ports.output_types)
            if node.op in DEFINED:
                node.op += "ByUser"  # passes and native kernels know jitflow's own ops by name
            node._definition, node._ports = definition, ports
        for node, definition in chosen.items():
            types = _input_types(node)
            node._ports = _ports(node, definition, types)
            node.attrs |= {INPUT_TYPES: types, **definition.defaults}

    def _definition_for(self, node: Node) -> OpDef | None:
        old = node._definition
        override = self.by_op.get(old or node.op, self.by_op.get(node.op))
        if override is None or isinstance(override, OpDef):
            return override
        if old and old.kernel is override:
            return None
        key = old if isinstance(old, UserOpDef) else (node.op, _output_types(node))
        declared = old.declared if isinstance(old, UserOpDef) else _declaration(node)
        return self._declared.setdefault(key, UserOpDef(node.op, override, declared))


def _ports(node: Node, definition: OpDef, input_types: tuple[dtypes.DType, ...]) -> Ports:
    try:
        return definition.ports(definition.complete_attrs({**node.attrs, INPUT_TYPES: input_types}))
    except OpError as error:
        raise node._error(f"the supplied op does not fit it: {error}") from None


def _input_types(node: Node) -> tuple[dtypes.DType, ...]:
    """Return the input dtypes. For an unsupported op's output any will do, as such a run is refused."""
    types = stated_dtypes(node.attrs, INPUT_TYPES) or tuple(port.dtype or dtypes.variant for port in node.inputs)
    if len(types) != len(node.inputs):
        raise node._error(f"takes {len(types)} inputs, but was given {len(node.inputs)}")
    for slot, (port, dtype) in enumerate(zip(node.inputs, types, strict=True)):
        if port.dtype not in (None, dtype):
            raise node._error(f"input {slot} must be {dtype}, but '{port.name}' is {port.dtype}")
    return types


def _output_types(node: Node) -> tuple[dtypes.DType, ...] | None:
    return node._output_types if node._ports else stated_dtypes(node.attrs, OUTPUT_TYPES)


def _declaration(node: Node) -> Declaration:
    types = _output_types(node)
    if types is None:
        raise node._error("the graph does not tell its results' dtypes, so declare its function with @jf.op")
    return Declaration(types, (None,) * len(types), gives_list=len(types) != 1)


def _check_fits(node: Node, given: tuple[dtypes.DType, ...]) -> None:
    types = [port.dtype for port in node.inputs if port.dtype] + list(node._output_types)
    takes_variable = node._ports is not None and bool(node._ports.ref_inputs)
    if node._node_class is not NodeClass.OTHER or takes_variable or {dtypes.resource, dtypes.variant} & set(types):
        raise node._error("a function cannot stand for it, as it does not just compute arrays from arrays")
    stated = _output_types(node)
    gives = f"the supplied op gives [{', '.join(map(str, given))}]"
    if stated is not None and stated != given:
        raise node._error(f"{gives}, but the node [{', '.join(map(str, stated))}]")
    for _, output, user, slot in node.out_edges:
        if output >= len(given):
            raise node._error(f"{gives}, but '{user.name}' reads its output {output}")
        wanted = user._input_types[slot] if output >= 0 and slot < len(user._input_types) else None
        if wanted and wanted is not given[output]:
            raise node._error(f"{gives}, but '{user.name}' reads its output {output} as {wanted}")
