"""From a plan's graph to a fused one, specialised to what is known of the shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from jitflow.fusion.batch_norm import expand_batch_norms
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.fusion.dilation import restore_dilations
from jitflow.fusion.epilogues import fold_epilogues
from jitflow.fusion.loops import fuse_loops
from jitflow.fusion.picks import simplify_indexing
from jitflow.fusion.recurrence import hoist_input_products
from jitflow.fusion.sequences import declare_row_shapes
from jitflow.graph.collector import collector_paused
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import is_known
from jitflow.passes.inlining import remove_needless_tests
from jitflow.passes.pipeline import OPTIMISING_PASSES, PassObserver

# Each changes a graph in place, and finds `statics` up to date.
PASSES: list[Callable[[DataflowGraph], object]] = [
    declare_row_shapes,
    remove_needless_tests,
    restore_dilations,
    fold_epilogues,
    hoist_input_products,
    expand_batch_norms,
    simplify_indexing,
    fuse_elementwise,
    fuse_loops,
]


def fused_graph(
    plan_graph: DataflowGraph,
    feed_shapes: Sequence[Shape] | None,
    variable_shapes: Mapping[str, Shape],
    observe: PassObserver = lambda name, graph: None,
) -> DataflowGraph:
    """A new graph that serves only feeds and variables of the shapes given."""
    with collector_paused():
        graph = plan_graph.copy()
        if feed_shapes is not None and _declare_feeds(graph, feed_shapes):
            for optimise in OPTIMISING_PASSES:
                optimise(graph)
            observe("specialise", graph)
        if not all(map(_keeps_shape, infer_statics(graph, variable_shapes))):
            variable_shapes = {}
            infer_statics(graph)
        for fusion_pass in PASSES:
            revision = graph.revision
            fusion_pass(graph)
            if graph.revision != revision:
                infer_statics(graph, variable_shapes)
            observe(fusion_pass.__name__, graph)
    return graph


def _declare_feeds(graph: DataflowGraph, shapes: Sequence[Shape]) -> bool:
    """Returns whether that said anything new."""
    is_new = False
    for node in graph.nodes:
        if node.op == "_Arg":
            declared = ShapeAttr(shapes[node.attrs["index"]])
            is_new |= declared != node.attrs["shape"]
            node.attrs["shape"] = declared
    return is_new


def _keeps_shape(node: Node) -> bool:
    """Whether a node is sure to leave every variable with the shape that it had."""
    if node.op not in ("Assign", "AssignVariableOp"):
        return node.op != "DestroyResourceOp"
    variable, value = map(static_of, node.inputs)
    held = variable.shape if node.op == "Assign" else variable.element
    return bool(node.attrs.get("validate_shape")) or (is_known(held) and held == value.shape)
