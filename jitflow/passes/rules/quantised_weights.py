"""Serves the weights that a graph stores in few bits, as TensorFlow's `quantize_weights` transform leaves them."""

from __future__ import annotations

from jitflow.dtypes import as_dtype
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.protos.tensors import quantised_levels

retype_quantised_weights = RuleSet("retype_quantised_weights", needs_shapes=False)


@retype_quantised_weights.rule(Op("Dequantize", "stored", "low", "high"), allows_effects=True)
def retype_levels(b: Rewriter, node: Node, stored: Port, low: Port, high: Port) -> Port | None:
    """Dequantize(quint8 constant) -> Dequantize(uint8 constant), since no kernel computes with a quantised type."""
    levels = quantised_levels(stored.node.attrs["value"]) if stored.node._node_class is NodeClass.CONSTANT else None
    if levels is None:
        return None
    dtype = as_dtype(levels.dtype)
    return b.like(node, b.constant(levels, dtype, after=stored.node.control_inputs), low, high, T=dtype)
