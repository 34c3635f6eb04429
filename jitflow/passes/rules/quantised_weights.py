"""Serves the weights that a graph stores in few bits, as TensorFlow's `quantize_weights` transform leaves them.

jitflow computes with no quantised type, so `Dequantize` is given such a constant as plain integers.
"""

from __future__ import annotations

from jitflow.dtypes import as_dtype
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import NodeClass, Port
from jitflow.passes.edits import add_constant, add_in_place_of, remove_with_inputs, replace_node
from jitflow.protos.tensors import quantised_levels


def retype_quantised_weights(graph: DataflowGraph) -> None:
    for node in [node for node in graph.nodes if node.op == "Dequantize"]:
        stored = node.inputs[0].node
        levels = quantised_levels(stored.attrs["value"]) if stored.node_class is NodeClass.CONSTANT else None
        if levels is not None:
            dtype = as_dtype(levels.dtype)
            inputs = [add_constant(stored, levels, dtype, stored.control_inputs), *node.inputs[1:]]
            twin = add_in_place_of(node, node.op, inputs, node.attrs | {"T": dtype}, node.control_inputs)
            replace_node(node, Port(twin, 0))
            remove_with_inputs(graph, [] if stored.out_edges else [stored])
