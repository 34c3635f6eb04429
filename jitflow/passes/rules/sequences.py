"""Recognises the ways in which a loop reads the rows of a tensor that was made before it."""

from __future__ import annotations

import numpy as np

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.induction import Counter, counter_at
from jitflow.graph.inference import static_of
from jitflow.graph.loops import invariant_at
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors


def has_loops(graph: DataflowGraph) -> bool:
    return any(node._node_class is NodeClass.ENTER for node in graph.nodes)


def has_no_reference_updates(graph: DataflowGraph) -> bool:
    """Return whether a tensor may be read sooner or later than it was. A TF1 variable's may change in place."""
    return not any(node._ports and node._ports.ref_inputs for node in graph.nodes)


def sequence_and_counter(read: Node) -> tuple[Port, Counter] | None:
    """Return `xs` as it is outside the loop, and `t`, if `read` gives `xs[t]` or else fails."""
    source = invariant_at(read.inputs[0]) if read.inputs else None
    sequence = source and _sequence_behind(read, source)
    counter = sequence and counter_at(_index_of(read))
    return (sequence, counter) if sequence and counter else None


def _index_of(read: Node) -> Port:
    index = read.inputs[1]
    return index.node.inputs[0] if read.op == "StridedSlice" and index.node.op == "Pack" else index


def _sequence_behind(read: Node, source: Port) -> Port | None:
    if read.op == "TensorArrayReadV3":
        flow = invariant_at(read.inputs[2])
        return unstacked(flow.node) if flow and flow.node.inputs[:1] == [source] else None
    if read.op == "TensorListGetItem":
        return source.node.inputs[0] if source.node.op == "TensorListFromTensor" else None
    if read.op == "GatherV2":
        return source if static_of(read.inputs[2]).items == (0,) and not read.attrs["batch_dims"] else None
    return source if read.op == "Gather" or (read.op == "StridedSlice" and _takes_one_row(read)) else None


def _takes_one_row(read: Node) -> bool:
    """Return whether a StridedSlice is `xs[t]`, `xs[t, :]` or `xs[t, :, :]`."""
    strides, attrs = static_of(read.inputs[3]).items, read.attrs
    if not strides or set(strides) != {1} or attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return False
    whole = (1 << len(strides)) - 2
    masks = attrs["shrink_axis_mask"], attrs["begin_mask"], attrs["end_mask"]
    return read.inputs[1].node.op == "Pack" and masks == (1, whole, whole)


def unstacked(scatter: Node) -> Port | None:
    """Return the tensor with whose rows `scatter` fills a TensorArray, in order, if nothing else writes to that."""
    if scatter.op != "TensorArrayScatterV3":
        return None
    (array, _), indices, rows, _ = scatter.inputs
    if array.op != "TensorArrayV3" or not counts_up_to(indices, array.inputs[0]):
        return None
    others = [user for user in users_of(array) if user is not scatter]
    return rows if all(user.op in ("TensorArrayReadV3", "TensorArraySizeV3") for user in others) else None


def users_of(array: Node) -> list[Node]:
    """Return the nodes that take a TensorArray's handle, in loops too."""

    def users(node: Node) -> list[Node]:
        passes_on = node is array or node._node_class is NodeClass.ENTER
        return [edge.dst for edge in node.out_edges if passes_on and edge.src_output == 0]

    return [node for node in ancestors([array], users) if node is not array and node._node_class is not NodeClass.ENTER]


def counts_up_to(indices: Port, size: Port) -> bool:
    known, count = static_of(indices).value, static_of(size).value
    if known is not None and count is not None:
        return count.shape == () and known.shape == (count.item(),) and bool((known == np.arange(known.size)).all())
    if indices.node.op != "Range":
        return False
    start, limit, step = indices.node.inputs
    return limit == size and (static_of(start).items, static_of(step).items) == ((0,), (1,))
