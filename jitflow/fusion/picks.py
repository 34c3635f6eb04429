"""Inside loops, turns reading or writing one row into one node, which a compiled loop does with a check and a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.fusion.chains import add_beside, guards_of, replace_chain
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.ops.flow.loop_program import PICK, PUT
from jitflow.ops.maths.elementwise import NATIVE_TYPES
from jitflow.ops.maths.layout import Dims
from jitflow.passes.edits import control_anchor, must_run

_INDEX_TYPES = (dtypes.int32, dtypes.int64)
_OTHER_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")
_BOUND_OPS = ("Pack", "Const", "Add", "AddV2", "Cast")  # what indexing makes of an index; none of them can fail
_COMBINING_OPS = {"TensorScatterUpdate": "", "TensorScatterAdd": "AddV2", "TensorScatterSub": "Sub"}


def simplify_indexing(graph: DataflowGraph) -> None:
    candidates = [node for node in graph.nodes if node.op in _SIMPLIFIERS and not must_run(node)]
    frames = find_frames(graph) if candidates else None
    for node in candidates:
        if frames and frames.of[node].parent and node.inputs[0].dtype in NATIVE_TYPES:
            _SIMPLIFIERS[node.op](node)


def _simplify_gather(node: Node) -> None:
    _, index, *axis = node.inputs
    is_first_axis = all(static_of(port).items == (0,) and static_of(port).shape == () for port in axis)
    if is_first_axis and not node.attrs.get("batch_dims"):
        _pick_by_scalars(node, [index], wraps=False)


def _simplify_strided_slice(node: Node) -> None:
    _, begin, end, strides = node.inputs
    indices = begin.node.inputs if begin.node.op == "Pack" else []
    takes_one = (
        node.attrs["shrink_axis_mask"] == (1 << len(indices)) - 1
        and not any(node.attrs[mask] for mask in _OTHER_MASKS)
        and static_of(end).shape == (len(indices),)
        and static_of(strides).items == (1,) * len(indices)
    )
    if indices and takes_one:
        _pick_by_scalars(node, indices, wraps=True)


def _pick_by_scalars(node: Node, indices: list[Port], *, wraps: bool) -> None:
    are_scalars = all(static_of(index).shape == () and index.dtype in _INDEX_TYPES for index in indices)
    fits = are_scalars and len(indices) <= (static_of(node.inputs[0]).rank or 0)
    if fits and (waits := _waits_for(node, indices)) is not None:
        replace_chain(node, node, PICK, [node.inputs[0], *indices], {"wraps": wraps}, waits)


def _waits_for(node: Node, indices: list[Port]) -> list[Node] | None:
    """The control inputs of what works the node's bounds out; None if the bounds depend on anything else."""

    def sources(each: Node) -> list[Node]:
        return [port.node for port in each.inputs if port not in indices and each.op in _BOUND_OPS]

    bounds = ancestors([port.node for port in node.inputs[1:] if port not in indices], sources)
    if not all(each.op in _BOUND_OPS or _is_entered_constant(each) for each in bounds):
        return None
    return [control for each in sorted(bounds, key=lambda n: n.id) for control in each.control_inputs]


def _is_entered_constant(node: Node) -> bool:
    if node.node_class is not NodeClass.ENTER or not node.attrs["is_constant"] or node.control_inputs:
        return False
    outside = node.inputs[0].node
    return outside.node_class is NodeClass.CONSTANT and not outside.control_inputs


def _simplify_slice(node: Node) -> None:
    """One that takes whole rows, from a place that changes."""
    x, begin, size = node.inputs
    shape, taken, starts = static_of(x).shape, known_shape(Port(node, 0)), static_of(begin).items
    if not shape or not taken or not starts or static_of(size).value is None or static_of(begin).shape != (len(shape),):
        return
    if starts[0] is None and set(starts[1:]) <= {0} and taken[1:] == shape[1:]:
        waits = guards_of([size])
        first, *rest = _elements_of(begin, len(shape), waits)
        replace_chain(node, node, PICK, [x, first], {"span": taken[0]}, [*waits, *guards_of(rest)])


def _simplify_gather_nd(node: Node) -> None:
    x, point = node.inputs
    shape, rank = known_shape(point), static_of(x).rank or 0
    if _names_one_row(node) and shape and set(shape[:-1]) <= {1} and len(shape) <= 2 and shape[-1] <= rank:
        waits: list[Node] = []
        inputs = [x, *_elements_of(point, shape[-1], waits)]
        if len(shape) == 1:
            replace_chain(node, node, PICK, inputs, {}, waits)
        else:
            _replace_after_pick(node, inputs, waits, lambda row: ("Pack", [row]))


def _simplify_scatter(node: Node) -> None:
    x, point, updates = node.inputs
    shape, points, combine = static_of(x).shape, known_shape(point), _COMBINING_OPS[node.op]
    if not _names_one_row(node) or not shape or not points or len(points) > 2 or points[0] != 1:
        return
    depth, given = points[-1], known_shape(updates)
    if depth > len(shape) or given is None or given != (1, *shape[depth:]) or (combine and x.dtype is dtypes.bool_):
        return
    waits: list[Node] = []
    indices, new = _elements_of(point, depth, waits), _reshaped(updates, given[1:], waits)
    if combine:
        _replace_after_pick(
            node, [x, *indices], waits, lambda old: (PUT, [x, add_beside(node, combine, [old, new]), *indices])
        )
    else:
        replace_chain(node, node, PUT, [x, new, *indices], {}, waits)


def _names_one_row(node: Node) -> bool:
    """Whether indices that name none are an error."""
    return node.inputs[1].dtype in _INDEX_TYPES and node.attrs["bad_indices_policy"] in ("", "DEFAULT", "ERROR")


def _replace_after_pick(
    node: Node, inputs: Sequence[Port], waits: list[Node], then: Callable[[Port], tuple[str, list[Port]]]
) -> None:
    """The read is what can fail, so it gets the name of the user's node."""
    graph, name = node.graph, node.name
    row = add_beside(node, PICK, inputs, {}, [*node.control_inputs, *waits])
    last = replace_chain(node, node, *then(row), {})
    graph.rename(last, graph.unique_name(f"{name}/{last.op}"))
    graph.rename(row.node, name)


def _elements_of(port: Port, count: int, waits: list[Node]) -> list[Port]:
    """A small tensor's elements as scalars."""
    if count == 1:
        return [_reshaped(port, (), waits)]
    vector = _reshaped(port, (count,), waits)
    if vector.node.op == "Pack":
        waits += vector.node.control_inputs
        return list(vector.node.inputs)
    parts = add_beside(vector.node, "Unpack", [vector], {"num": count}).node
    return [Port(parts, slot) for slot in range(count)]


def _reshaped(port: Port, shape: Dims, waits: list[Node]) -> Port:
    """Where it can, this undoes the nodes that gave a tensor more axes, and adds what they waited for to `waits`."""
    while known_shape(port) != shape and _only_adds_axes(port.node):
        waits += [*port.node.control_inputs, *guards_of(port.node.inputs[1:])]
        port = port.node.inputs[0]
    if known_shape(port) == shape:
        return port
    attrs: dict[str, Any] = {"dtype": dtypes.int64, "value": np.array(shape, np.int64)}
    return add_beside(port.node, "Reshape", [port, add_beside(port.node, "Const", [], attrs, [control_anchor(port)])])


def _only_adds_axes(node: Node) -> bool:
    if node.op not in ("Pack", "ExpandDims", "Reshape") or (node.op == "Pack" and len(node.inputs) != 1):
        return False
    before, after = known_shape(node.inputs[0]), known_shape(Port(node, 0))
    is_settled = all(static_of(port).value is not None for port in node.inputs[1:])
    return is_settled and before is not None and after is not None and np.prod(before) == np.prod(after)


_SIMPLIFIERS: dict[str, Callable[[Node], None]] = {
    "Gather": _simplify_gather,
    "GatherV2": _simplify_gather,
    "GatherNd": _simplify_gather_nd,
    "StridedSlice": _simplify_strided_slice,
    "Slice": _simplify_slice,
} | dict.fromkeys(_COMBINING_OPS, _simplify_scatter)
