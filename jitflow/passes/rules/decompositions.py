"""Replaces ops by the decompositions in their definitions, whose ops have native kernels and fuse together."""

from __future__ import annotations

from collections.abc import Sequence

from jitflow import dtypes
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import known_shape, refresh_statics, static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.graph.order import topological_order
from jitflow.ops.attrs import Attrs
from jitflow.ops.composite import CheckedCompositeDef, CompositeDef, Operand, Symbol
from jitflow.ops.definition import OpDef
from jitflow.ops.static import UNKNOWN, is_known
from jitflow.passes.edits import Builder
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_composites = RuleSet("decompose_composites", needs_shapes=False)
_with_known_shapes = RuleSet("decompose")


class PortSymbol(Symbol):
    """A tensor of the graph, as a decomposition sees it. Applying an op to it adds a node."""

    def __init__(self, b: Builder, port: Port) -> None:
        self.b, self.port = b, port
        self.static, self.dtype = static_of(port), port.node._output_types[port.slot]

    def apply(self, definition: OpDef, inputs: Sequence[Operand], attrs: Attrs) -> Sequence[Symbol]:
        node = self.b.op(definition.name, *(port_of(self.b, x) for x in inputs), **attrs).node
        return [PortSymbol(self.b, Port(node, slot)) for slot in range(len(node._output_types))]


def port_of(b: Builder, x: Operand) -> Port:
    return x.port if isinstance(x, PortSymbol) else b.constant(x, as_dtype(x.dtype))


def decompose_composites(graph: DataflowGraph) -> None:
    # Picked here, since a pattern for any op would be tried on every node of every plan.
    _composites.apply([node for node in graph.nodes if isinstance(node._definition, CompositeDef)])


@_composites.rule(Op(where=lambda node: isinstance(node._definition, CompositeDef)))
def decompose_composite(b: Rewriter, node: Node) -> list[Port] | None:
    """_FusedMatMul(x, w, bias) -> Relu(BiasAdd(MatMul(x, w), bias)), and so for any op that is defined by its parts."""
    assert isinstance(node._definition, CompositeDef)
    return decomposed_outputs(b, node) if _has_valid_attrs(node._definition, node) else None


def decomposed_outputs(b: Builder, node: Node) -> list[Port]:
    """Add the parts of a composite beside it, and return what stands for its outputs."""
    assert isinstance(node._definition, CompositeDef | CheckedCompositeDef)
    outputs = node._definition.decompose([PortSymbol(b, port) for port in node.inputs], node.attrs)
    return [port_of(b, output) for output in outputs]


def _has_valid_attrs(definition: CompositeDef, node: Node) -> bool:
    """Return whether the node can be decomposed. If not, its NumPy kernel gives the error in a run that reaches it."""
    try:
        definition.infer([UNKNOWN] * len(node.inputs), node.attrs)
    except InvalidArgumentError:
        return False
    return True


def decompose(graph: DataflowGraph) -> None:
    if roots := [node for node in graph.nodes if traits_of(node).decomposition]:
        refresh_statics(graph)
        _with_known_shapes.apply(topological_order(roots))


@_with_known_shapes.rule(Op())
def decompose_node(b: Rewriter, node: Node) -> list[Port] | None:
    """LSTMBlockCell(x, h, w) -> Sigmoid(Split(ConcatV2(x, h) @ w)) and so on, where shapes rule out an error."""
    function = traits_of(node).decomposition
    if not function or not all(map(_is_plain, node.inputs)) or known_shape(Port(node, 0)) is None:
        return None
    outputs = function(*(PortSymbol(b, port) for port in node.inputs), **node.attrs)
    return None if outputs is None else [port_of(b, output) for output in outputs[: len(node._output_types)]]


def _is_plain(port: Port) -> bool:
    """Return whether a tensor has a known shape, and a dtype that fused code computes with."""
    dtype = port.node._output_types[port.slot]
    is_native = dtype.kind in "biu" or dtype in (dtypes.float32, dtypes.float64)
    return is_native and not port.is_ref and is_known(static_of(port).shape)
