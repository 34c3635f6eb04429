"""Finds the length of a loop's `x[i : i + n]`. A slice is cut short at the end of `x`, so it must be shown to fit."""

from __future__ import annotations

from jitflow.fusion.chains import guards_of, replace_chain
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.induction import progression_at
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node
from jitflow.ops.flow.loop_program import PICK
from jitflow.ops.maths.elementwise import NATIVE_TYPES
from jitflow.passes.edits import must_run


def declare_windows(graph: DataflowGraph) -> None:
    for node in [node for node in graph.nodes if node.op == "StridedSlice"]:
        if span := _span_of(node):
            x, begin, end, strides = node.inputs
            unread = [*begin.node.inputs[1:], *end.node.inputs[1:], strides]
            waits = [*begin.node.control_inputs, *end.node.control_inputs, *guards_of(unread)]
            replace_chain(node, node, PICK, [x, begin.node.inputs[0]], {"span": span}, waits)


def _span_of(node: Node) -> int:
    """0 unless the slice takes that many whole rows in every iteration."""
    x, begin, end, _ = node.inputs
    shape = static_of(x).shape
    if not shape or shape[0] is None or x.dtype not in NATIVE_TYPES or not _takes_rows(node, len(shape)):
        return 0
    start, stop = (progression_at(bound.node.inputs[0]) for bound in (begin, end))
    if start is None or stop is None or (start.variable, start.scale) != (stop.variable, stop.scale):
        return 0
    span, extremes = stop.offset - start.offset, start.extremes()
    return span if span > 0 and extremes and extremes[0] >= 0 and extremes[1] + span <= shape[0] else 0


def _takes_rows(node: Node, rank: int) -> bool:
    """Whether a StridedSlice is `x[a:b]`, `x[a:b, :]` and so on."""
    strides, attrs = static_of(node.inputs[3]).items or (), node.attrs
    if must_run(node) or set(strides) != {1} or len(strides) > rank:
        return False
    whole = (1 << len(strides)) - 2
    masks = [attrs[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    are_packed = all(
        bound.node.op == "Pack" and static_of(bound).shape == (len(strides),) for bound in node.inputs[1:3]
    )
    return are_packed and masks == [whole, whole, 0, 0, 0]
