"""Puts one tensor in the place of a TensorArray or a TensorList whose rows a loop reads or writes.

A list keeps each element as a tensor of its own, which costs far more than a small element's arithmetic. It is replaced
only where it could raise no error other than for an index out of range, as the tensor does too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.fusion.chains import add_beside, guards_of, reads_are_steady
from jitflow.fusion.lists import users_of
from jitflow.fusion.routes import Route
from jitflow.fusion.sequences import counts_up_to, unstacked
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.induction import known_integer, progression_at
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.trip_counts import loop_variable_leaving_by, past_identities
from jitflow.ops.attrs import Shape
from jitflow.ops.flow.loop_program import PUT
from jitflow.ops.maths.elementwise import NATIVE_TYPES
from jitflow.ops.maths.layout import Dims
from jitflow.ops.static import Static, compatible, unify
from jitflow.passes.edits import add_in_place_of, control_anchor, remove_with_inputs
from jitflow.passes.prune import TARGET_ATTR

_READ, _WRITE, _GATHER = "TensorArrayReadV3", "TensorArrayWriteV3", "TensorArrayGatherV3"
_GET, _SET, _STACK = "TensorListGetItem", "TensorListSetItem", "TensorListStack"

_MOST_WRITTEN_BYTES = 1024  # of a row. A list keeps a larger one as it is, where a tensor is cleared and copied.
_MOST_REREAD_BYTES = 128  # a larger row may be read as a view, and the next write would then copy the whole tensor


def replace_lists(graph: DataflowGraph) -> None:
    may_be_read_late = reads_are_steady(graph)  # a list is a snapshot of the tensor that filled it
    for node in [node for node in graph.nodes if node.op.startswith("Tensor") and TARGET_ATTR not in node.attrs]:
        if node.op == "TensorArrayV3":
            _replace_written_array(node)
        elif node.op == "TensorArrayScatterV3" and may_be_read_late:
            _replace_read_array(node)
        elif node.op == "TensorListReserve" or (node.op == "TensorListFromTensor" and may_be_read_late):
            _replace_list(node)


def _replace_read_array(scatter: Node) -> None:
    """One that is filled with a tensor's rows, and then only read."""
    array, rows, route = scatter.inputs[0].node, unstacked(scatter), Route.of(Port(scatter, 0), {_READ: 2}, "")
    if not rows or not route or not _serves_only(array, route, scatter) or scatter.inputs[3] != (array, 1):
        return
    shape, reads = static_of(rows).shape, list(route.users)
    fits = shape and _has_length(rows, array.inputs[0]) and _covers(array.attrs["element_shape"].dims, shape[1:])
    if not fits or not _are_plain(reads, array.attrs["dtype"]) or rows.dtype is not array.attrs["dtype"]:
        return
    if sum(edge.src_output == 1 for edge in array.out_edges) > 1:
        return
    if not array.attrs["clear_after_read"] or _meet_each_element_once(array, reads):
        begun = add_in_place_of(array, "NoOp", [], {}, [*array.control_inputs, control_anchor(array.inputs[0])])
        waits = [begun, *scatter.control_inputs, *guards_of([scatter.inputs[1]])]
        _replace(route, add_beside(scatter, "Identity", [rows], {}, waits))
        _remove(array, begun)


def _replace_written_array(array: Node) -> None:
    """One that a loop writes, and that is then stacked."""
    route = Route.of(Port(array, 1), {_WRITE: 3, _GATHER: 2}, _WRITE)
    if not route or array.attrs["dynamic_size"] or not _serves_only(array, route):
        return
    writes, gathers = ([node for node in route.users if node.op == op] for op in (_WRITE, _GATHER))
    row = _common_row(writes, array.attrs["dtype"], _MOST_WRITTEN_BYTES)
    if row is None or len(gathers) != 1 or not _are_plain(route.users, array.attrs["dtype"]):
        return
    (gather,), size = gathers, array.inputs[0]
    is_whole = gather.inputs[0].node is array and counts_up_to(gather.inputs[1], size) and static_of(size).shape == ()
    has_shape = (static_of(Port(gather, 0)).shape or (0, None))[1:] == row
    if is_whole and has_shape and _all_lead_to(gather, writes) and _meet_each_element_once(array, writes):
        _replace(route, _zeros(array, size, row, array.attrs["dtype"], array.control_inputs))


def _replace_list(source: Node) -> None:
    """A list is a value, as a tensor is, so it may take any route."""
    route, dtype = Route.of(Port(source, 0), {_GET: 0, _SET: 0, _STACK: 0}, _SET), source.attrs["element_dtype"]
    is_reserved = source.op == "TensorListReserve"
    declared, content = source.inputs if is_reserved else source.inputs[::-1]
    if not route or not route.enters_loop or not _are_plain(route.users, dtype) or static_of(declared).value is None:
        return
    writes = [node for node in route.users if node.op == _SET]
    is_read = any(node.op == _GET for node in route.users)
    written = _common_row(writes, dtype, _MOST_REREAD_BYTES if is_read else _MOST_WRITTEN_BYTES)
    if is_reserved:
        shape = (known_integer(content), *written) if written is not None and static_of(content).shape == () else None
    else:
        shape = static_of(content).shape
    if not shape or (writes and written != shape[1:]) or not _holds_rows(source, route, shape):
        return
    waits = [*source.control_inputs, *guards_of([declared])]
    if is_reserved:
        tensor = _zeros(source, content, written or (), dtype, waits)
    else:
        tensor = add_beside(source, "Identity", [content], {}, waits)
    _replace(route, tensor)


def _replace(route: Route, tensor: Port) -> None:
    source = route.source.node
    route.send(tensor, _stand_in)
    if source.name in source.graph:
        _remove(source, tensor.node)
    source.graph.rename(tensor.node, source.name)


def _stand_in(user: Node, tensor: Port) -> Node:
    if user.op in (_WRITE, _SET):
        op, inputs, unread = PUT, [tensor, user.inputs[2], user.inputs[1]], []
    elif user.op in (_READ, _GET):
        op, inputs, unread = "Gather", [tensor, user.inputs[1]], user.inputs[2:] if user.op == _GET else []
    else:
        op, inputs, unread = "Identity", [tensor], user.inputs[1:2]
    node = add_in_place_of(user, op, inputs, {}, [*user.control_inputs, *guards_of(unread)])
    node.statics = None if op == PUT else user.statics
    return node


def _remove(node: Node, heir: Node) -> None:
    for edge in list(node.out_edges):
        edge.dst.graph.move_edge(edge, Port(heir, 0))
    remove_with_inputs(node.graph, [node])


def _zeros(near: Node, length: Port, row: Dims, dtype: DType, waits: Iterable[Node]) -> Port:
    def constant(value: np.ndarray, of_type: DType) -> Port:
        return add_beside(near, "Const", [], {"dtype": of_type, "value": value}, [*waits, control_anchor(length)])

    dims = add_beside(near, "Pack", [length, *(constant(np.array(size, np.int32), dtypes.int32) for size in row)])
    return add_beside(near, "Fill", [dims, constant(np.zeros((), dtype.dtype), dtype)])


def _serves_only(array: Node, route: Route, *others: Node) -> bool:
    """Whether the array's handle goes to these nodes and to no other, and does nothing else on the way."""
    if array.op != "TensorArrayV3" or TARGET_ATTR in array.attrs or set(users_of(array)) != {*route.users, *others}:
        return False
    for user in route.users:
        handle = user.inputs[0].node
        while handle is not array:
            has_other_edges = handle.control_inputs or any(edge.is_control for edge in handle.out_edges)
            if handle.node_class is not NodeClass.ENTER or not handle.attrs["is_constant"] or has_other_edges:
                return False
            handle = handle.inputs[0].node
    return route.enters_loop


def _are_plain(users: Iterable[Node], dtype: DType) -> bool:
    """Whether they take scalar indices, agree on the dtype, and leave the length alone."""
    return dtype in NATIVE_TYPES and all(
        node.attrs.get("element_dtype", node.attrs.get("dtype", node.attrs.get("T"))) is dtype
        and not node.attrs.get("resize_if_index_out_of_bounds")
        and (node.op in (_GATHER, _STACK) or static_of(node.inputs[1]).shape == ())
        for node in users
    )


def _common_row(writes: Sequence[Node], dtype: DType, most_bytes: int) -> Dims | None:
    shapes = {known_shape(write.inputs[2]) for write in writes}
    row = shapes.pop() if len(shapes) == 1 else None
    return row if row is not None and math.prod(row) * dtype.itemsize <= most_bytes else None


def _covers(declared: Shape, shape: Shape) -> bool:
    """Whether every tensor of this shape is sure to fit the declared one."""
    return compatible(declared, shape) and unify(declared, shape) == shape


def _has_length(rows: Port, length: Port) -> bool:
    if (known := known_integer(length)) is not None:
        return (static_of(rows).shape or (None,))[0] == known
    first = length.node
    if first.op != "StridedSlice" or static_of(length).shape != () or static_of(first.inputs[1]).items != (0,):
        return False
    shape = first.inputs[0].node
    is_indexed = [first.attrs[f"{name}_mask"] for name in ("shrink_axis", "begin", "ellipsis")] == [1, 0, 0]
    return is_indexed and shape.op == "Shape" and shape.inputs[0] == rows


def _meet_each_element_once(array: Node, users: Sequence[Node]) -> bool:
    """True if one is in a loop whose iterations take different indices, and the others take indices before those."""
    inner = [node for node in users if node.inputs[0].node is not array]
    outer = [known_integer(node.inputs[1]) for node in users if node not in inner]
    if len(inner) != 1 or inner[0].inputs[0].node.inputs[0].node is not array or len(set(outer)) < len(outer):
        return False
    if (indices := progression_at(inner[0].inputs[1])) is None:
        return False
    first = indices.first
    return all(index is not None and first is not None and (index - first) * indices.step < 0 for index in outer)


def _all_lead_to(gather: Node, writes: Sequence[Node]) -> bool:
    """An array keeps a write whose flow is dropped, and a tensor would not."""
    variable = loop_variable_leaving_by(gather.inputs[2])
    if variable is None or variable.update.node not in writes or not variable.is_at(variable.update.node.inputs[3]):
        return False
    flow, count = variable.initial, 1
    while flow.node in writes:
        flow, count = past_identities(flow.node.inputs[3]), count + 1
    return count == len(writes) and flow == (gather.inputs[0].node, 1)


def _holds_rows(source: Node, route: Route, shape: tuple[int | None, ...]) -> bool:
    """Whether a list is sure to take a tensor's rows, and each reader sure to know their shape, even if none is set."""
    assert source.definition
    row, is_full = shape[1:], source.op == "TensorListFromTensor"
    described = source.inputs[is_full]
    declared = _inferred(source, [Static() if port != described else static_of(port) for port in source.inputs])
    if declared is None or not _covers(declared.element, row):
        return False
    for node in [node for node in route.users if node.op != _SET]:
        statics = [Static((), element=declared.element), *map(static_of, node.inputs[1:])]
        given = _inferred(node, statics) if statics[-1].value is not None else None
        if given is None or node.attrs.get("num_elements", -1) not in (-1, shape[0]):
            return False
        seen = given.shape if node.op == _GET else given.shape and given.shape[1:]
        if not (_covers(seen, row) if is_full and node.op == _GET else seen == row and None not in row):
            return False
    return True


def _inferred(node: Node, statics: Sequence[Static]) -> Static | None:
    assert node.definition
    try:
        return node.definition.infer(statics, node.attrs)[0]
    except InvalidArgumentError:
        return None
