"""Specialises a plan's graph to the shapes of its feeds and variables, and lists the rewrites before fusion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jitflow.dtypes import Array
from jitflow.graph.feed_sizes import unrelated_sizes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node, traits_of
from jitflow.graph.order import by_index
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import SymbolicShape, SymbolicStatic, is_known
from jitflow.passes.rewrite import Pass
from jitflow.passes.rules.attention import fuse_attention, remove_full_masks
from jitflow.passes.rules.batch_norm import expand_batch_norms, restore_layer_norms
from jitflow.passes.rules.complex_parts import expand_complex
from jitflow.passes.rules.constant_folding import fold_constants
from jitflow.passes.rules.control_dependencies import relax_control_dependencies, split_identities
from jitflow.passes.rules.cse import eliminate_common_subexpressions
from jitflow.passes.rules.decompositions import decompose
from jitflow.passes.rules.dense_lists import replace_lists
from jitflow.passes.rules.depthwise import lower_grouped_convolutions
from jitflow.passes.rules.dilation import restore_dilations
from jitflow.passes.rules.dynamic_slices import lower_indexing, lower_windows
from jitflow.passes.rules.epilogues import fold_epilogues
from jitflow.passes.rules.fillers import size_fillers
from jitflow.passes.rules.freezing import freeze_variables
from jitflow.passes.rules.hoisting import expose_invariant_gathers, hoist_input_products
from jitflow.passes.rules.identities import remove_bool_casts, remove_identities
from jitflow.passes.rules.kv_caches import grow_caches_at_their_end, make_room_in_caches, split_stacked_caches
from jitflow.passes.rules.layout import put_channels_last
from jitflow.passes.rules.list_shapes import refine_list_shapes
from jitflow.passes.rules.onnx_nodes import expand_onnx_nodes
from jitflow.passes.rules.pad_fusion import fuse_pads
from jitflow.passes.rules.projections import add_biases_first, join_projections, lower_einsums
from jitflow.passes.rules.reshapes import fold_tensordots, simplify_reshapes, simplify_transposes, sink_reshapes
from jitflow.passes.rules.shape_arithmetic import merge_shape_arithmetic
from jitflow.passes.rules.slices import drop_unit_batches, hoist_slices
from jitflow.passes.rules.stacks import refine_stacks
from jitflow.passes.rules.transposes import fold_transposes

_MOST_ROUNDS = 12  # each recurrent layer's shapes are found from those of the one before

# Shape refinement: these may make more shapes or values known, and then the next list folds what follows from that.
_REFINEMENTS: tuple[Pass, ...] = (
    size_fillers,
    refine_stacks,
    refine_list_shapes,
    remove_bool_casts,
    lower_windows,
    restore_layer_norms,
    decompose,
    expand_onnx_nodes,
    expand_complex,
    relax_control_dependencies,
)
_SIMPLIFICATIONS: tuple[Pass, ...] = (
    put_channels_last,
    fold_constants,
    relax_control_dependencies,
    remove_identities,
    merge_shape_arithmetic,
    eliminate_common_subexpressions,
)

# Each of these runs once, on the specialised graph.
REWRITES: list[Pass] = [
    simplify_transposes,
    fold_tensordots,
    simplify_reshapes,
    drop_unit_batches,
    hoist_slices,
    restore_dilations,
    lower_grouped_convolutions,
    fuse_pads,
    lower_einsums,
    add_biases_first,
    merge_shape_arithmetic,
    fold_transposes,
    remove_full_masks,
    fuse_attention,
    split_stacked_caches,
    make_room_in_caches,
    grow_caches_at_their_end,
    expose_invariant_gathers,
    join_projections,
    hoist_input_products,
    expand_batch_norms,
    sink_reshapes,
    fold_epilogues,
    replace_lists,
    lower_indexing,
]


def specialise(
    graph: DataflowGraph,
    feed_shapes: Sequence[SymbolicShape] | None,
    variable_shapes: Mapping[str, Shape],
    frozen: Mapping[str, Array],
) -> None:
    """Make a graph serve only feeds and variables of these shapes, and the variables in `frozen` at these values."""
    is_narrower = _declare_feeds(graph, feed_shapes)
    variable_shapes = _declared_as_they_are(graph, variable_shapes)
    freeze_variables(graph, frozen)
    split_identities(graph)
    if not all(map(_keeps_shape, infer_statics(graph, variable_shapes))):
        infer_statics(graph, {})
    has_new_shapes = is_narrower or bool(graph._variable_shapes)
    for _ in range(_MOST_ROUNDS):
        revision = graph._revision
        for refine in _REFINEMENTS:
            refine(graph)
        if graph._revision == revision and not has_new_shapes:
            return
        for simplify in _SIMPLIFICATIONS:
            simplify(graph)
        has_new_shapes = False


def _declare_feeds(graph: DataflowGraph, shapes: Sequence[SymbolicShape] | None) -> bool:
    """Give the feeds their shapes, by default symbols for those not declared, and return whether that is news."""
    feeds = by_index(graph, "_Arg")
    declared = [node.attrs["shape"].dims for node in feeds]
    graph._feed_sizes = shapes = unrelated_sizes(declared) if shapes is None else shapes
    for node, sizes in zip(feeds, shapes, strict=True):
        node.attrs["shape"] = ShapeAttr(SymbolicStatic(sizes).shape)
    return list(shapes) != declared


def _declared_as_they_are(graph: DataflowGraph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Keep the variables that were declared with their present shape. Any other may be resized during a run."""
    declared = {node.name: node.attrs["shape"].dims for node in graph.nodes if node.name in shapes}
    return {name: shape for name, shape in shapes.items() if declared.get(name) == shape}


def _keeps_shape(node: Node) -> bool:
    """Return whether a node is sure to leave every variable with the shape that it had."""
    if not traits_of(node).assigns:
        return node.op != "DestroyResourceOp"
    variable, value = map(static_of, node.inputs)
    held = variable.shape if node.inputs[0].is_ref else variable.element
    return bool(node.attrs.get("validate_shape")) or (is_known(held) and held == value.shape)
