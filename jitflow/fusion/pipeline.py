"""From a plan's graph to a fused one, specialised to what is known of the shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from jitflow.dtypes import Array
from jitflow.fusion.batch_norm import expand_batch_norms
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.fusion.compositions import spell_out_compositions
from jitflow.fusion.dense_lists import replace_lists
from jitflow.fusion.dilation import restore_dilations
from jitflow.fusion.epilogues import fold_epilogues
from jitflow.fusion.freezing import freeze_variables
from jitflow.fusion.lists import declare_collected_shapes
from jitflow.fusion.loops import fuse_loops
from jitflow.fusion.margins import fold_margins
from jitflow.fusion.picks import simplify_indexing
from jitflow.fusion.recurrence import hoist_input_products
from jitflow.fusion.sequences import declare_row_shapes
from jitflow.fusion.stacks import declare_stacked_values
from jitflow.fusion.transposes import fold_transposes
from jitflow.fusion.waits import loosen_waits, split_identities
from jitflow.fusion.windows import declare_windows
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import is_known
from jitflow.passes.pipeline import PassObserver
from jitflow.passes.rules.constant_folding import fold_constants
from jitflow.passes.rules.cse import eliminate_common_subexpressions
from jitflow.passes.rules.identities import remove_bool_casts, remove_identities
from jitflow.passes.rules.layout import put_channels_last

_MOST_ROUNDS = 12  # each recurrent layer's shapes are found from those of the one before

_SHARPENING_PASSES = (
    declare_stacked_values,
    declare_row_shapes,
    remove_bool_casts,
    declare_collected_shapes,
    declare_windows,
    spell_out_compositions,
    loosen_waits,
)

# Each changes a graph in place, and finds `statics` up to date.
PASSES: list[Callable[[DataflowGraph], object]] = [
    restore_dilations,
    fold_margins,
    fold_transposes,
    fold_epilogues,
    hoist_input_products,
    expand_batch_norms,
    replace_lists,
    simplify_indexing,
    fuse_elementwise,
    fuse_loops,
]


def fused_graph(
    plan_graph: DataflowGraph,
    feed_shapes: Sequence[Shape] | None,
    variable_shapes: Mapping[str, Shape],
    observe: PassObserver = lambda name, graph: None,
    frozen: Mapping[str, Array] = MappingProxyType({}),
) -> DataflowGraph:
    """A new graph that serves only feeds and variables of the shapes given, and those in `frozen` at these values."""
    graph = plan_graph.copy()
    is_narrower = feed_shapes is not None and _declare_feeds(graph, feed_shapes)
    variable_shapes = _declared_as_they_are(graph, variable_shapes)
    freeze_variables(graph, frozen)
    split_identities(graph)
    if not all(map(_keeps_shape, infer_statics(graph, variable_shapes))):
        variable_shapes = {}
        infer_statics(graph, {})
    _specialise(graph, variable_shapes, has_news=is_narrower or bool(variable_shapes))
    observe("specialise", graph)
    for fusion_pass in PASSES:
        revision = graph.revision
        fusion_pass(graph)
        if graph.revision != revision:
            infer_statics(graph, variable_shapes)
        observe(fusion_pass.__name__, graph)
    return graph


def _specialise(graph: DataflowGraph, variable_shapes: Mapping[str, Shape], *, has_news: bool) -> None:
    """Fold all that follows from the shapes. It finds `statics` up to date, and leaves them so."""
    for _ in range(_MOST_ROUNDS):
        revision = graph.revision
        for sharpen in _SHARPENING_PASSES:
            sharpen(graph)
        if graph.revision == revision and not has_news:
            return
        put_channels_last(graph)
        fold_constants(graph)
        for tidy in (loosen_waits, remove_identities, eliminate_common_subexpressions):
            tidy(graph)
        infer_statics(graph, variable_shapes)
        has_news = False


def _declare_feeds(graph: DataflowGraph, shapes: Sequence[Shape]) -> bool:
    """Returns whether that said anything new."""
    is_new = False
    for node in graph.nodes:
        if node.op == "_Arg":
            declared = ShapeAttr(shapes[node.attrs["index"]])
            is_new |= declared != node.attrs["shape"]
            node.attrs["shape"] = declared
    return is_new


def _declared_as_they_are(graph: DataflowGraph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Keep the variables that were declared with their present shape. Any other may be resized during a run."""
    declared = {node.name: node.attrs["shape"].dims for node in graph.nodes if node.name in shapes}
    return {name: shape for name, shape in shapes.items() if declared.get(name) == shape}


def _keeps_shape(node: Node) -> bool:
    """Whether a node is sure to leave every variable with the shape that it had."""
    if node.op not in ("Assign", "AssignVariableOp"):
        return node.op != "DestroyResourceOp"
    variable, value = map(static_of, node.inputs)
    held = variable.shape if node.op == "Assign" else variable.element
    return bool(node.attrs.get("validate_shape")) or (is_known(held) and held == value.shape)
