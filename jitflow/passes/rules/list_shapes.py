"""Shape refinement for what a TensorList or a TensorArray holds, such as a recurrent layer's inputs and outputs.

Graphs leave the length and the batch size open, and so the shapes of all that follows, the next layer included.
"""

from __future__ import annotations

from jitflow.graph.induction import runs_at_least_once
from jitflow.graph.inference import static_of
from jitflow.graph.loops import variable_at, variable_leaving_by
from jitflow.graph.node import Node, Port
from jitflow.graph.order import past_identities
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.static import compatible, is_known, unify
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.sequences import unstacked, users_of

_ARRAY_USERS = ("TensorArrayWriteV3", "TensorArrayReadV3", "TensorArraySizeV3", "TensorArrayGatherV3")

refine_list_shapes = RuleSet("refine_list_shapes")


@refine_list_shapes.rule(Op("TensorListStack", "items", "element_shape"), allows_effects=True)
def refine_stacked_list(b: Rewriter, stack: Node, items: Port, element_shape: Port) -> None:
    """TensorListStack(list) gets its length and row shape, if a loop sets one item of a reserved list each time."""
    variable, stacked = variable_leaving_by(items), static_of(Port(stack, 0)).shape
    if variable is None or is_known(stacked):
        return
    reserve, write = past_identities(variable.initial).node, past_identities(variable.updated).node
    if (reserve.op, write.op) != ("TensorListReserve", "TensorListSetItem") or variable_at(write.inputs[0]) != variable:
        return
    if write.attrs["resize_if_index_out_of_bounds"]:
        return
    length, item = static_of(reserve.inputs[1]).value, static_of(write.inputs[2]).shape
    if length is not None and length.shape == () and stack.attrs["num_elements"] == -1:
        b.set_attrs(stack, num_elements=int(length))
    is_new = is_known(item) and (stacked is None or (stacked[1:] != item and compatible(stacked[1:], item)))
    if is_new and static_of(element_shape).value is not None and runs_at_least_once(variable):
        b.set_input(stack, 1, b.constant(item, element_shape.dtype))


@refine_list_shapes.rule(Op("TensorArrayScatterV3"), allows_effects=True)
def refine_unstacked_array(b: Rewriter, scatter: Node) -> None:
    """A TensorArray that only ever holds one tensor's rows gets their shape. Older graphs leave it open."""
    rows, array = unstacked(scatter), scatter.inputs[0].node
    if shape := rows and static_of(rows).shape:
        declared = array.attrs["element_shape"].dims
        if compatible(declared, shape[1:]) and (refined := unify(declared, shape[1:])) != declared:
            b.set_attrs(array, element_shape=ShapeAttr(refined))


@refine_list_shapes.rule(Op("TensorArraySizeV3", "handle", "flow"), allows_effects=True)
def fold_array_size(b: Rewriter, size: Node, handle: Port, flow: Port) -> Port | None:
    """TensorArraySize(TensorArray(n)) -> n, if the array cannot grow."""
    array = handle.node
    if array.op != "TensorArrayV3" or array.attrs["dynamic_size"] or not size.out_edges:
        return None
    length = static_of(array.inputs[0]).value
    return None if length is None or length.shape else b.constant(length, size._output_types[0], after=())


@refine_list_shapes.rule(Op("TensorArrayV3"), allows_effects=True)
def refine_gathered_array(b: Rewriter, array: Node) -> None:
    """TensorArrayGather(array) gets the shape of the rows, if one write in a loop gives all of them."""
    users = users_of(array)
    writes = [user for user in users if user.op == "TensorArrayWriteV3"]
    if len(writes) != 1 or not all(user.op in _ARRAY_USERS for user in users):
        return
    item = static_of(writes[0].inputs[2]).shape
    for gather in [user for user in users if user.op == "TensorArrayGatherV3"]:
        variable, declared = variable_leaving_by(gather.inputs[2]), gather.attrs["element_shape"].dims
        is_new = is_known(item) and item != declared and compatible(item, declared)
        if is_new and variable and past_identities(variable.updated).node is writes[0] and runs_at_least_once(variable):
            b.set_attrs(gather, element_shape=ShapeAttr(item))
