"""Replaces compound ops by their decompositions (`ops/decompositions.py`), once their shapes are known."""

from __future__ import annotations

from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.decompositions import DECOMPOSITIONS
from jitflow.ops.static import is_known
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.composites import PortSymbol, port_of

decompose = RuleSet("decompose")


@decompose.rule(Op(DECOMPOSITIONS))
def decompose_node(b: Rewriter, node: Node) -> list[Port] | None:
    """LSTMBlockCell(x, h, w) -> Sigmoid(Split(ConcatV2(x, h) @ w)) and so on, where shapes rule out an error."""
    function, types = DECOMPOSITIONS[node.op]
    are_plain = all(port.dtype in types and not port.is_ref and is_known(static_of(port).shape) for port in node.inputs)
    if not are_plain or known_shape(Port(node, 0)) is None:
        return None
    outputs = function(*(PortSymbol(b, port) for port in node.inputs), **node.attrs)
    return None if outputs is None else [port_of(b, output) for output in outputs[: len(node._output_types)]]
