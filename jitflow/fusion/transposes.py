"""Has a matrix product read its operand transposed, in place of a transposed copy."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.fusion.chains import guards_of, sole_reader
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node
from jitflow.graph.trip_counts import outside_of
from jitflow.passes.edits import remove_with_inputs

_FLAGS = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}


def fold_transposes(graph: DataflowGraph) -> None:
    """A loop's invariant is left alone: it is transposed only once."""
    for node in [node for node in graph.nodes if node.op == "Transpose" and _swaps_last_axes(node)]:
        product, (x, order) = sole_reader(node), node.inputs
        if product and product.op in _FLAGS and not x.is_ref and not outside_of(x):
            (edge,) = node.out_edges
            flag = _FLAGS[product.op][edge.dst_input]
            product.attrs[flag] = not product.attrs[flag]
            graph.set_input(product, edge.dst_input, x)
            for guard in [*node.control_inputs, *guards_of([order])]:
                graph.add_control_edge(guard, product)
            remove_with_inputs(graph, [node])


def _swaps_last_axes(node: Node) -> bool:
    x, order = map(static_of, node.inputs)
    rank = x.rank or 0
    is_real = node.output_types[0] in (dtypes.float32, dtypes.float64)
    return is_real and rank >= 2 and order.shape == (rank,) and order.items == (*range(rank - 2), rank - 1, rank - 2)
