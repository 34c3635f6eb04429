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
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_composites = RuleSet("decompose_composites", needs_shapes=False)


class _Output(Symbol):
    """An output of a node that is read in the place of the composite."""

    def __init__(self, b: Rewriter, port: Port) -> None:
        self.b, self.port, self.dtype = b, port, port.node.output_types[port.slot]

    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        b = self.b
        ports = [x.port if isinstance(x, _Output) else b.constant(x, as_dtype(x.dtype)) for x in inputs]
        node = b.op(definition.name, *ports, **attrs).node
        return [_Output(b, Port(node, slot)) for slot in range(len(node.output_types))]


def decompose_composites(graph: DataflowGraph) -> None:
    # Picked here, since a pattern for any op would be tried on every node of every plan.
    _composites.apply([node for node in graph.nodes if isinstance(node.definition, CompositeDef)])


@_composites.rule(Op(where=lambda node: isinstance(node.definition, CompositeDef)))
def decompose_composite(b: Rewriter, node: Node) -> list[Port] | None:
    """_FusedMatMul(x, w, bias) -> Relu(BiasAdd(MatMul(x, w), bias)), and so for any op that is defined by its parts."""
    assert isinstance(node.definition, CompositeDef)
    if not _has_valid_attrs(node.definition, node):
        return None
    return [output.port for output in node.definition.decompose([_Output(b, port) for port in node.inputs], node.attrs)]


def _has_valid_attrs(definition: CompositeDef, node: Node) -> bool:
    """Return whether the node can be decomposed. If not, its NumPy kernel gives the error in a run that reaches it."""
    try:
        definition.infer([UNKNOWN] * len(node.inputs), node.attrs)
    except InvalidArgumentError:
        return False
    return True
