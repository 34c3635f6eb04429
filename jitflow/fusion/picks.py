"""Inside loops, turns indexing by scalars into one node, which a compiled loop does with a check and a load."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.ops.flow.loop_program import PICK
from jitflow.ops.maths.elementwise import NATIVE_TYPES
from jitflow.passes.rewrite import add_in_place_of, move_edge, remove_with_inputs

_OTHER_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")
_BOUND_OPS = ("Pack", "Const", "Add", "AddV2", "Cast")  # what indexing makes of an index; none of them can fail


def simplify_indexing(graph: DataflowGraph) -> None:
    candidates = [node for node in graph.nodes if node.op in ("Gather", "GatherV2", "StridedSlice")]
    frames = find_frames(graph) if candidates else None
    for node in candidates:
        if frames and frames.of[node].parent and (indices := _scalar_indices(node)):
            _replace(node, indices)


def _scalar_indices(node: Node) -> list[Port]:
    source, first, *rest = node.inputs
    if node.op == "Gather":
        is_plain, indices = True, [first]
    elif node.op == "GatherV2":
        is_plain = static_of(rest[0]).items == (0,) and static_of(rest[0]).shape == () and not node.attrs["batch_dims"]
        indices = [first]
    else:
        indices = first.node.inputs if first.node.op == "Pack" else []
        is_plain = (
            node.attrs["shrink_axis_mask"] == (1 << len(indices)) - 1
            and not any(node.attrs[mask] for mask in _OTHER_MASKS)
            and static_of(rest[0]).shape == (len(indices),)
            and static_of(rest[1]).items == (1,) * len(indices)
        )
    are_scalars = all(static_of(i).shape == () and i.dtype in (dtypes.int32, dtypes.int64) for i in indices)
    fits = source.dtype in NATIVE_TYPES and len(indices) <= (static_of(source).rank or 0)
    return indices if is_plain and are_scalars and fits and _waits_for(node, indices) is not None else []


def _waits_for(node: Node, indices: list[Port]) -> list[Node] | None:
    """The control inputs of the node and of what works its bounds out; None if the bounds depend on anything else."""

    def sources(each: Node) -> list[Node]:
        return [port.node for port in each.inputs if port not in indices and each.op in _BOUND_OPS]

    bounds = ancestors([port.node for port in node.inputs[1:] if port not in indices], sources)
    if not all(each.op in _BOUND_OPS or _is_entered_constant(each) for each in bounds):
        return None
    return [control for each in [node, *sorted(bounds, key=lambda n: n.id)] for control in each.control_inputs]


def _is_entered_constant(node: Node) -> bool:
    if node.node_class is not NodeClass.ENTER or not node.attrs["is_constant"] or node.control_inputs:
        return False
    outside = node.inputs[0].node
    return outside.node_class is NodeClass.CONSTANT and not outside.control_inputs


def _replace(node: Node, indices: list[Port]) -> None:
    graph, attrs = node.graph, {"wraps": node.op == "StridedSlice"}
    draft = add_in_place_of(node, PICK, [node.inputs[0], *indices], attrs, _waits_for(node, indices) or ())
    draft.statics = node.statics
    for edge in list(node.out_edges):
        move_edge(edge, Port(draft, 0))
    remove_with_inputs(graph, [node])
    if node.name not in graph:
        graph.rename(draft, node.name)  # so that an error names the user's node
