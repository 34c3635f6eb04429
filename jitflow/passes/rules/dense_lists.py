"""Puts one tensor in the place of a TensorArray or a TensorList whose rows a loop reads or writes.

A list keeps each element as a tensor of its own, which costs far more than a small element's arithmetic. It is replaced
only where it could raise no error other than for an index out of range, as the tensor does too.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.graph.devices import parse_device
from jitflow.graph.induction import induction_variable_at, known_integer
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.loops import is_invariant_enter, variable_at, variable_leaving_by
from jitflow.graph.node import Node, Port
from jitflow.graph.order import past_identities
from jitflow.ops.attrs import Shape
from jitflow.ops.flow.loop_program import DYNAMIC_UPDATE
from jitflow.ops.maths.elementwise import STORED_TYPES
from jitflow.ops.maths.layout import Dims
from jitflow.ops.static import Static, compatible, unify
from jitflow.passes.edits import Builder, add_in_place_of, control_anchor, control_dependencies
from jitflow.passes.patterns import Op
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.list_routes import Route
from jitflow.passes.rules.sequences import counts_up_to, has_loops, has_no_reference_updates, unstacked, users_of

_READ, _WRITE, _GATHER = "TensorArrayReadV3", "TensorArrayWriteV3", "TensorArrayGatherV3"
_GET, _SET, _STACK = "TensorListGetItem", "TensorListSetItem", "TensorListStack"

_MOST_WRITTEN_BYTES = 1024  # of a row. A list keeps a larger one as it is, where a tensor is cleared and copied.
_MOST_REREAD_BYTES = 128  # a larger row may be read as a view, and the next write would then copy the whole tensor

replace_lists = RuleSet("replace_lists", when=has_loops)


def _unless_target(ops: str) -> Op:
    return Op(ops, where=lambda node: TARGET_ATTR not in node.attrs)


@replace_lists.rule(_unless_target("TensorArrayScatterV3"), allows_effects=True)
def replace_read_array(b: Rewriter, scatter: Node) -> None:
    """TensorArrayRead(TensorArrayScatter(rows), i) -> Gather(rows, i), for an array that is then only read."""
    if not b.analysis(has_no_reference_updates):  # the array is a snapshot of the rows
        return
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
        begun = b.op("NoOp", after=[*array.control_inputs, control_anchor(array.inputs[0])]).node
        after = [begun, *scatter.control_inputs, *control_dependencies(scatter.inputs[1])]
        route.send(b, b.op("Identity", rows, after=after), _replace_user)
        b.replace_nodes({array: begun})


@replace_lists.rule(_unless_target("TensorArrayV3"), allows_effects=True)
def replace_written_array(b: Rewriter, array: Node) -> None:
    """TensorArrayGather(TensorArrayWrite(array, i, row)) -> a dynamic update of zeros, for writes in a loop."""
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
        route.send(b, _zeros(b, size, row, array.attrs["dtype"], array.control_inputs), _replace_user)


@replace_lists.rule(Op("TensorListReserve TensorListFromTensor"))
def replace_list(b: Rewriter, source: Node) -> None:
    """TensorListGetItem -> Gather, and TensorListSetItem -> a dynamic update. As a value, a list may go anywhere."""
    route, dtype = Route.of(Port(source, 0), {_GET: 0, _SET: 0, _STACK: 0}, _SET), source.attrs["element_dtype"]
    is_reserved = source.op == "TensorListReserve"
    if not is_reserved and not b.analysis(has_no_reference_updates):
        return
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
    after = [*source.control_inputs, *control_dependencies(declared)]
    tensor = _zeros(b, content, written or (), dtype, after) if is_reserved else b.op("Identity", content, after=after)
    route.send(b, tensor, _replace_user)


def _replace_user(user: Node, tensor: Port) -> Node:
    if user.op in (_WRITE, _SET):
        op, inputs, unread = DYNAMIC_UPDATE, [tensor, user.inputs[2], user.inputs[1]], []
    elif user.op in (_READ, _GET):
        op, inputs, unread = "Gather", [tensor, user.inputs[1]], user.inputs[2:] if user.op == _GET else []
    else:
        op, inputs, unread = "Identity", [tensor], user.inputs[1:2]
    after = [*user.control_inputs, *(node for port in unread for node in control_dependencies(port))]
    node = add_in_place_of(user, op, inputs, {}, after)
    node._statics = None if op == DYNAMIC_UPDATE else user._statics  # they cannot be inferred from those of the list
    return node


def _zeros(b: Builder, length: Port, row: Dims, dtype: DType, after: Iterable[Node]) -> Port:
    after = [*after, control_anchor(length)]
    dims = b.op("Pack", length, *(b.constant(size, dtypes.int32, after) for size in row))
    return b.op("Fill", dims, b.constant(0, dtype, after))


def _serves_only(array: Node, route: Route, *others: Node) -> bool:
    """Return whether the array's handle goes to these nodes and to no other, and does nothing else on the way."""
    if array.op != "TensorArrayV3" or TARGET_ATTR in array.attrs or set(users_of(array)) != {*route.users, *others}:
        return False
    for user in route.users:
        handle = user.inputs[0].node
        while handle is not array:
            has_other_edges = handle.control_inputs or any(edge.is_control for edge in handle.out_edges)
            if not is_invariant_enter(handle) or has_other_edges:
                return False
            handle = handle.inputs[0].node
    return route.enters_loop


def _are_plain(users: Iterable[Node], dtype: DType) -> bool:
    """Return whether they take scalar indices, agree on the dtype, and leave the length alone."""
    return dtype in STORED_TYPES and all(
        node.attrs.get("element_dtype", node.attrs.get("dtype", node.attrs.get("T"))) is dtype
        and not node.attrs.get("resize_if_index_out_of_bounds")
        and (node.op in (_GATHER, _STACK) or static_of(node.inputs[1]).shape == ())
        for node in users
    )


def _common_row(writes: Sequence[Node], dtype: DType, most_bytes: int) -> Dims | None:
    shapes = {known_shape(write.inputs[2]) for write in writes}
    row = shapes.pop() if len(shapes) == 1 else None
    is_on_gpu = any(parse_device(write._assigned_device).kind == "GPU" for write in writes)  # a list is on the host
    return row if row is not None and (is_on_gpu or math.prod(row) * dtype.itemsize <= most_bytes) else None


def _covers(declared: Shape, shape: Shape) -> bool:
    """Return whether every tensor of this shape is sure to fit the declared one."""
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
    """Return whether one user takes a new index in each iteration of a loop, and the others take earlier ones."""
    inner = [node for node in users if node.inputs[0].node is not array]
    outer = [known_integer(node.inputs[1]) for node in users if node not in inner]
    if len(inner) != 1 or inner[0].inputs[0].node.inputs[0].node is not array or len(set(outer)) < len(outer):
        return False
    if (indices := induction_variable_at(inner[0].inputs[1])) is None:
        return False
    first = indices.first
    return all(index is not None and first is not None and (index - first) * indices.increment < 0 for index in outer)


def _all_lead_to(gather: Node, writes: Sequence[Node]) -> bool:
    """Return whether every write's flow reaches the gather. An array keeps the others too, and a tensor would not."""
    variable = variable_leaving_by(gather.inputs[2])
    update = variable and past_identities(variable.updated).node
    if not variable or not update or update not in writes or variable_at(update.inputs[3]) != variable:
        return False
    flow, count = past_identities(variable.initial), 1
    while flow.node in writes:
        flow, count = past_identities(flow.node.inputs[3]), count + 1
    return count == len(writes) and flow == (gather.inputs[0].node, 1)


def _holds_rows(source: Node, route: Route, shape: tuple[int | None, ...]) -> bool:
    """Return whether a list surely takes a tensor's rows, and each user knows their shape even if none is set."""
    assert source._definition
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
    assert node._definition
    try:
        return node._definition.infer(statics, node.attrs)[0]
    except InvalidArgumentError:
        return None
