"""Replaces the ONNX nodes that were deferred to the run by their mappings' ops, once a plan knows enough."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jitflow.errors import OpError
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import OpDef
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

if TYPE_CHECKING:
    from jitflow.ops.onnx.values import Value

expand_onnx_nodes = RuleSet("expand_onnx_nodes")


@expand_onnx_nodes.rule(Op("_OnnxNode"))
def expand_onnx_node(b: Rewriter, node: Node) -> list[Port] | None:
    """_OnnxNode(x), for a Softmax whose input's rank was not known -> Softmax(x)."""
    from jitflow.ops.onnx.deferred import expanded
    from jitflow.ops.onnx.values import NotStatic, Value

    def port_of(x: Value) -> Port:
        return x.handle or b.constant(x.array, x.dtype)

    def emit(definition: OpDef, inputs: Sequence[Value], attrs: Attrs) -> list[Port]:
        added = b.op(definition.name, *map(port_of, inputs), **attrs).node
        return [Port(added, slot) for slot in range(len(added._output_types))]

    inputs = [Value(dtype, static_of(port), port) for dtype, port in zip(node._input_types, node.inputs, strict=True)]
    try:
        return [port_of(y) for y in expanded(node.attrs["node"], inputs, node._output_types, emit)]
    except (NotStatic, OpError):
        return None
