"""Recognises the ways in which a loop reads the rows of a tensor that was made before it."""

from __future__ import annotations

import numpy as np

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.trip_counts import Counter, counter_at, outside_of
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.static import compatible, unify

_READS = ("TensorArrayReadV3", "TensorListGetItem", "Gather", "GatherV2", "StridedSlice")


def declare_row_shapes(graph: DataflowGraph) -> None:
    """Give its element shape to each TensorArray that only ever holds one tensor's rows. Older graphs leave it open."""
    for scatter in graph.nodes:
        rows = unstacked(scatter)
        shape = rows and static_of(rows).shape
        if shape:
            array = scatter.inputs[0].node
            declared = array.attrs["element_shape"].dims
            if compatible(declared, shape[1:]) and declared != shape[1:]:
                array.attrs["element_shape"] = ShapeAttr(unify(declared, shape[1:]))
                graph.revision += 1


def sequence_and_counter(read: Node) -> tuple[Port, Counter] | None:
    """If `read` gives `xs[t]` or else fails: `xs` as it is outside the loop, and `t`."""
    counter = counter_at(_index_of(read)) if read.op in _READS else None
    if counter is None or (source := outside_of(read.inputs[0])) is None:
        return None
    sequence = _sequence_behind(read, source)
    return sequence and (sequence, counter)


def _index_of(read: Node) -> Port:
    index = read.inputs[1]
    return index.node.inputs[0] if read.op == "StridedSlice" and index.node.op == "Pack" else index


def _sequence_behind(read: Node, source: Port) -> Port | None:
    if read.op == "TensorArrayReadV3":
        flow = outside_of(read.inputs[2])
        return unstacked(flow.node) if flow and flow.node.inputs[:1] == [source] else None
    if read.op == "TensorListGetItem":
        return source.node.inputs[0] if source.node.op == "TensorListFromTensor" else None
    if read.op == "GatherV2":
        return source if static_of(read.inputs[2]).items == (0,) and not read.attrs["batch_dims"] else None
    return source if read.op == "Gather" or _takes_one_row(read) else None


def _takes_one_row(read: Node) -> bool:
    """Whether a StridedSlice is `xs[t]`, `xs[t, :]` or `xs[t, :, :]`."""
    strides, attrs = static_of(read.inputs[3]).items, read.attrs
    if not strides or set(strides) != {1} or attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return False
    whole = (1 << len(strides)) - 2
    masks = attrs["shrink_axis_mask"], attrs["begin_mask"], attrs["end_mask"]
    return read.inputs[1].node.op == "Pack" and masks == (1, whole, whole)


def unstacked(scatter: Node) -> Port | None:
    """The tensor with whose rows `scatter` fills a TensorArray, in order, if nothing else writes to that."""
    if scatter.op != "TensorArrayScatterV3":
        return None
    (array, _), indices, rows, _ = scatter.inputs
    if array.op != "TensorArrayV3" or not counts_up_to(indices, array.inputs[0]):
        return None
    users = [edge.dst for edge in array.out_edges if edge.src_output == 0 and edge.dst is not scatter]
    while users:
        user = users.pop()
        if user.node_class is NodeClass.ENTER:
            users += [edge.dst for edge in user.out_edges if not edge.is_control]
        elif user.op not in ("TensorArrayReadV3", "TensorArraySizeV3"):
            return None
    return rows


def counts_up_to(indices: Port, size: Port) -> bool:
    known, count = static_of(indices).value, static_of(size).value
    if known is not None and count is not None:
        return count.shape == () and known.shape == (count.item(),) and bool((known == np.arange(known.size)).all())
    if indices.node.op != "Range":
        return False
    start, limit, step = indices.node.inputs
    return limit == size and (static_of(start).items, static_of(step).items) == ((0,), (1,))
