"""Replaces composite ops by their decompositions, whose ops have native kernels and fuse with their neighbours."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.ops.attrs import Attrs
from jitflow.ops.composite import CompositeDef, Operand, Symbol
from jitflow.ops.definition import OpDef
from jitflow.ops.static import UNKNOWN
from jitflow.passes.rewrite import add_constant, add_in_place_of, liveness_of, move_edge, must_run, remove_with_inputs


class _Output(Symbol):
    """An output of a node that is, or will be, read in the place of `original`."""

    def __init__(self, original: Node, port: Port) -> None:
        self.original, self.port, self.dtype = original, port, port.node.output_types[port.slot]

    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        ports = [x.port if isinstance(x, _Output) else self._constant(x) for x in inputs]
        node = add_in_place_of(self.original, definition.name, ports, dict(attrs), self.original.control_inputs)
        return [_Output(self.original, Port(node, slot)) for slot in range(len(node.output_types))]

    def _constant(self, value: Operand) -> Port:
        # The control edge puts it in the same frame and branch.
        return add_constant(self.original, value, as_dtype(value.dtype), [liveness_of(self.port)])


def decompose_composites(graph: DataflowGraph) -> None:
    for node in [node for node in graph.nodes if isinstance(node.definition, CompositeDef)]:
        assert isinstance(node.definition, CompositeDef)
        if must_run(node) or not _has_valid_attrs(node.definition, node):
            continue
        outputs = node.definition.decompose([_Output(node, port) for port in node.inputs], node.attrs)
        for edge in list(node.out_edges):
            move_edge(edge, outputs[max(edge.src_output, 0)].port)
        remove_with_inputs(graph, [node])


def _has_valid_attrs(definition: CompositeDef, node: Node) -> bool:
    """Return whether the node can be decomposed. If not, its NumPy kernel gives the error in a run that reaches it."""
    try:
        definition.infer([UNKNOWN] * len(node.inputs), node.attrs)
    except InvalidArgumentError:
        return False
    return True
