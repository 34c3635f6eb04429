"""Works out the shape of what a loop collects in a TensorList or a TensorArray, such as a recurrent layer's outputs.

Graphs leave the length and the batch size open, and so the shapes of all that follows, the next layer included.
"""

from __future__ import annotations

import numpy as np

from jitflow.fusion.chains import constant_like
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.graph.trip_counts import loop_variable_leaving_by, runs_at_least_once
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import compatible, is_known
from jitflow.passes.edits import add_constant, remove_with_inputs

_ARRAY_USERS = ("TensorArrayWriteV3", "TensorArrayReadV3", "TensorArraySizeV3", "TensorArrayGatherV3")


def declare_collected_shapes(graph: DataflowGraph) -> None:
    for node in graph.nodes:
        if node.op == "TensorListStack" and not is_known(static_of(Port(node, 0)).shape):
            _declare_stack(node)
    for node in [node for node in graph.nodes if node.op == "TensorArrayV3"]:
        _declare_array(node)


def _declare_stack(stack: Node) -> None:
    """For a list that is reserved, has one item set in each iteration, and is then stacked."""
    variable = loop_variable_leaving_by(stack.inputs[0])
    if variable is None:
        return
    reserve, write = variable.initial.node, variable.update.node
    if (reserve.op, write.op) != ("TensorListReserve", "TensorListSetItem") or not variable.is_at(write.inputs[0]):
        return
    if write.attrs["resize_if_index_out_of_bounds"]:
        return
    length, item = static_of(reserve.inputs[1]).value, static_of(write.inputs[2]).shape
    if length is not None and length.shape == () and stack.attrs["num_elements"] == -1:
        stack.attrs["num_elements"] = int(length)
        stack.graph.revision += 1
    stacked, asked = static_of(Port(stack, 0)).shape, stack.inputs[1]
    is_news = is_known(item) and (stacked is None or (stacked[1:] != item and compatible(stacked[1:], item)))
    if is_news and static_of(asked).value is not None and runs_at_least_once(variable):
        stack.graph.set_input(stack, 1, constant_like(asked, np.array(item)))


def _declare_array(array: Node) -> None:
    graph, length = array.graph, static_of(array.inputs[0]).value
    users = users_of(array)
    if length is not None and length.shape == () and not array.attrs["dynamic_size"]:
        for size in [user for user in users if user.op == "TensorArraySizeV3" and user.inputs[0].node is array]:
            flow = size.inputs[1].node
            if flow.node_class is not NodeClass.SWITCH and size.out_edges:
                known = add_constant(size, length, size.output_types[0], [array, flow, *size.control_inputs])
                for edge in list(size.out_edges):
                    edge.dst.graph.move_edge(edge, known)
                remove_with_inputs(graph, [size])
    writes = [user for user in users if user.op == "TensorArrayWriteV3"]
    if len(writes) == 1 and all(user.op in _ARRAY_USERS for user in users):
        _declare_rows(array, writes[0], [user for user in users if user.op == "TensorArrayGatherV3"])


def _declare_rows(array: Node, write: Node, gathers: list[Node]) -> None:
    item: Shape = static_of(write.inputs[2]).shape
    for gather in gathers:
        variable, declared = loop_variable_leaving_by(gather.inputs[2]), gather.attrs["element_shape"].dims
        is_news = is_known(item) and item != declared and compatible(item, declared)
        if is_news and variable and variable.update.node is write and runs_at_least_once(variable):
            gather.attrs["element_shape"] = ShapeAttr(item)
            array.graph.revision += 1


def users_of(array: Node) -> list[Node]:
    """The nodes that take its handle, in loops too."""

    def readers(node: Node) -> list[Node]:
        passes_on = node is array or node.node_class is NodeClass.ENTER
        return [edge.dst for edge in node.out_edges if passes_on and edge.src_output == 0]

    return [
        node for node in ancestors([array], readers) if node is not array and node.node_class is not NodeClass.ENTER
    ]
