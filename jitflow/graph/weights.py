"""Finds the variables and constants that are weights: the right operand of products and convolutions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, traits_of

FORM_ATTR = "_weights_form"  # on a product whose right operand may be in a narrow form

# Each passes its first input on, or the value of the variable that it names, without looking at the elements.
_CARRIERS = (NodeClass.IDENTITY, NodeClass.ENTER, NodeClass.SWITCH, NodeClass.EXIT, NodeClass.NEXT_ITERATION)


class Layout(NamedTuple):
    """The weights that a node can read packed."""

    rank: int
    transposed: bool
    channels: int = 0  # of a filter. With fewer than its image has, a convolution is in groups.


@dataclass
class Uses:
    layouts: set[Layout] = field(default_factory=set)
    has_others: bool = False


def before_loop_fusion(graph: DataflowGraph) -> DataflowGraph:
    """Return the graph with its compiled loops as the nodes that they were made from. Nodes have the same names."""
    return next((node.attrs["_members_graph"] for node in graph.nodes if "_members_graph" in node.attrs), graph)


def takes_weights_alike(original: Node, stand_in: Node) -> bool:
    """Return whether a node's users can take whatever packed weights those of `original` can."""
    before, after = uses_of(original), uses_of(stand_in)
    return before.has_others or not before.layouts or (not after.has_others and after.layouts <= before.layouts)


def uses_of(source: Node) -> Uses:
    """Return how a variable or a constant is used."""
    uses, reached, waiting = Uses(), {source}, [source]
    while waiting:
        for edge in waiting.pop().out_edges:
            user = edge.dst
            if edge.is_control or (edge.src._node_class is NodeClass.MERGE and edge.src_output):
                continue
            carries = not edge.dst_input and (user._node_class in _CARRIERS or user.op == "ReadVariableOp")
            if carries or user._node_class is NodeClass.MERGE:
                waiting += [] if user in reached else [user]
                reached.add(user)
            elif edge.dst_input == 1 and (layout := layout_for(user)):
                uses.layouts.add(layout)
            else:
                uses.has_others = True
    return uses


def layout_for(node: Node) -> Layout | None:
    """Return how a node can read packed weights, if it can."""
    if not traits_of(node).reads_packed or node._input_types[:2] != (dtypes.float32,) * 2:
        return None
    assert node._definition
    attrs, attr_kinds = node.attrs, node._definition.attr_kinds
    if "strides" in attr_kinds:
        channels = (static_of(node.inputs[0]).shape or (None,))[-1]
        return Layout(4, False, channels) if channels and attrs["data_format"] == "NHWC" else None
    transposes_a, transposes_b = ("adj_x", "adj_y") if "adj_x" in attr_kinds else ("transpose_a", "transpose_b")
    return None if attrs[transposes_a] else Layout(2, attrs[transposes_b])
