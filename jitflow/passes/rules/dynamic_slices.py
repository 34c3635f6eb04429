"""Lowers indexing inside loops to dynamic slices and dynamic updates of whole rows.

A compiled loop does each with a bounds check and a copy.
"""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.frames import find_frames
from jitflow.graph.induction import induction_variable_at
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.loops import is_invariant_enter
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import ancestors
from jitflow.ops.flow.loop_program import DYNAMIC_SLICE, DYNAMIC_UPDATE
from jitflow.ops.maths.elementwise import STORED_TYPES
from jitflow.ops.maths.layout import Dims
from jitflow.passes.edits import control_anchor
from jitflow.passes.patterns import Const, Op
from jitflow.passes.rewrite import Rewriter, RuleSet
from jitflow.passes.rules.sequences import has_loops

_INDEX_TYPES = (dtypes.int32, dtypes.int64)
_BOUND_OPS = ("Pack", "Const", "Add", "AddV2", "Cast")  # what indexing makes of an index; none of them can fail
_COMBINING_OPS = {"TensorScatterUpdate": "", "TensorScatterAdd": "AddV2", "TensorScatterSub": "Sub"}

lower_indexing = RuleSet("lower_indexing", when=has_loops)
lower_windows = RuleSet("lower_windows", when=has_loops)  # it runs earlier, since it makes shapes known


def _is_native_in_loop(b: Rewriter, node: Node) -> bool:
    return node.inputs[0].dtype in STORED_TYPES and b.analysis(find_frames).of[node].parent is not None


@lower_indexing.rule(Op("Gather GatherV2"))
def lower_gather(b: Rewriter, node: Node) -> Port | None:
    """Gather(x, i) -> _DynamicSlice(x, i), for a scalar index along the first axis."""
    _, index, *axis = node.inputs
    is_first_axis = all(static_of(port).items == (0,) and static_of(port).shape == () for port in axis)
    return _slice_at(b, node, [index], wraps=False) if is_first_axis and not node.attrs.get("batch_dims") else None


@lower_indexing.rule(Op("StridedSlice", begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0))
def lower_strided_slice(b: Rewriter, node: Node) -> Port | None:
    """x[i, j] -> _DynamicSlice(x, i, j)."""
    _, begin, end, strides = node.inputs
    indices = begin.node.inputs if begin.node.op == "Pack" else []
    takes_one = (
        node.attrs["shrink_axis_mask"] == (1 << len(indices)) - 1
        and static_of(end).shape == (len(indices),)
        and static_of(strides).items == (1,) * len(indices)
    )
    return _slice_at(b, node, indices, wraps=True) if indices and takes_one else None


def _slice_at(b: Rewriter, node: Node, indices: list[Port], *, wraps: bool) -> Port | None:
    """Return a dynamic slice at scalar indices, unless the node's bounds depend on anything else."""

    def producers(each: Node) -> list[Node]:
        return [port.node for port in each.inputs if port not in indices and each.op in _BOUND_OPS]

    are_scalars = all(static_of(index).shape == () and index.dtype in _INDEX_TYPES for index in indices)
    if not are_scalars or len(indices) > (static_of(node.inputs[0]).rank or 0) or not _is_native_in_loop(b, node):
        return None
    bounds = ancestors([port.node for port in node.inputs[1:] if port not in indices], producers)
    if not all(each.op in _BOUND_OPS or _is_entered_constant(each) for each in bounds):
        return None
    b.absorb(*sorted(bounds, key=lambda each: each._id))
    return b.op(DYNAMIC_SLICE, node.inputs[0], *indices, wraps=wraps)


def _is_entered_constant(node: Node) -> bool:
    if not is_invariant_enter(node) or node.control_inputs:
        return False
    outside = node.inputs[0].node
    return outside._node_class is NodeClass.CONSTANT and not outside.control_inputs


@lower_indexing.rule(Op("Slice", "x", "begin", Const("size")))
def lower_slice(b: Rewriter, node: Node, x: Port, begin: Port, size: Array) -> Port | None:
    """Slice(x, [i, 0], [n, -1]) -> _DynamicSlice(x, i) with a span of n rows."""
    shape, taken, starts = static_of(x).shape, known_shape(Port(node, 0)), static_of(begin).items
    if not shape or not taken or not starts or static_of(begin).shape != (len(shape),):
        return None
    if starts[0] is not None or set(starts[1:]) - {0} or taken[1:] != shape[1:] or not _is_native_in_loop(b, node):
        return None
    return b.op(DYNAMIC_SLICE, x, _elements_of(b, begin, len(shape))[0], span=taken[0])


@lower_windows.rule(Op("StridedSlice", "x", "begin", "end", "strides", ellipsis_mask=0, new_axis_mask=0))
def lower_window(b: Rewriter, node: Node, x: Port, begin: Port, end: Port, strides: Port) -> Port | None:
    """x[i : i + n] -> _DynamicSlice(x, i) with a span of n rows. It must be shown to fit, or it would be cut short."""
    shape = static_of(x).shape
    if not shape or shape[0] is None or x.dtype not in STORED_TYPES or not _takes_rows(node, len(shape)):
        return None
    start, stop = (induction_variable_at(bound.node.inputs[0]) for bound in (begin, end))
    if start is None or stop is None or (start.variable, start.scale) != (stop.variable, stop.scale):
        return None
    span, extremes = stop.offset - start.offset, start.extremes()
    if span <= 0 or not extremes or extremes[0] < 0 or extremes[1] + span > shape[0]:
        return None
    b.absorb(begin.node, end.node)
    b.ignore(end.node.inputs[0])
    return b.op(DYNAMIC_SLICE, x, begin.node.inputs[0], span=span)


def _takes_rows(node: Node, rank: int) -> bool:
    """Return whether a StridedSlice is `x[a:b]`, `x[a:b, :]` and so on."""
    strides = static_of(node.inputs[3]).items or ()
    whole, masks = (1 << len(strides)) - 2, [node.attrs[f"{name}_mask"] for name in ("begin", "end", "shrink_axis")]
    are_packed = all(port.node.op == "Pack" and static_of(port).shape == (len(strides),) for port in node.inputs[1:3])
    return set(strides) == {1} and len(strides) <= rank and are_packed and masks == [whole, whole, 0]


def _raises_on_bad_index(node: Node) -> bool:
    return node.inputs[1].dtype in _INDEX_TYPES and node.attrs["bad_indices_policy"] in ("", "DEFAULT", "ERROR")


@lower_indexing.rule(Op("GatherNd", "x", "point", where=_raises_on_bad_index))
def lower_gather_nd(b: Rewriter, node: Node, x: Port, point: Port) -> Port | None:
    """GatherNd(x, [i, j]) -> _DynamicSlice(x, i, j), and GatherNd(x, [[i, j]]) -> Pack of that."""
    shape, rank = known_shape(point), static_of(x).rank or 0
    if not shape or shape[:-1] not in ((), (1,)) or shape[-1] > rank or not _is_native_in_loop(b, node):
        return None
    row = b.succeed(node, b.op(DYNAMIC_SLICE, x, *_elements_of(b, point, shape[-1])))
    return row if len(shape) == 1 else b.op("Pack", row)


@lower_indexing.rule(Op(_COMBINING_OPS, "x", "point", "updates", where=_raises_on_bad_index))
def lower_scatter(b: Rewriter, node: Node, x: Port, point: Port, updates: Port) -> Port | None:
    """TensorScatterUpdate(x, [[i]], [row]) -> _DynamicUpdate(x, row, i). Add and Sub read the old row first."""
    shape, points, combine = static_of(x).shape, known_shape(point), _COMBINING_OPS[node.op]
    if not shape or not points or len(points) > 2 or points[0] != 1 or not _is_native_in_loop(b, node):
        return None
    depth, given = points[-1], known_shape(updates)
    if depth > len(shape) or given is None or given != (1, *shape[depth:]) or (combine and x.dtype is dtypes.bool_):
        return None
    indices, row = _elements_of(b, point, depth), _reshaped(b, updates, given[1:])
    if combine:
        row = b.op(combine, b.succeed(node, b.op(DYNAMIC_SLICE, x, *indices)), row)
    return b.op(DYNAMIC_UPDATE, x, row, *indices)


def _elements_of(b: Rewriter, port: Port, count: int) -> list[Port]:
    """Return a small tensor's elements as scalars."""
    if count == 1:
        return [_reshaped(b, port, ())]
    vector = _reshaped(b, port, (count,))
    if vector.node.op == "Pack":
        b.absorb(vector.node)
        return list(vector.node.inputs)
    parts = b.op("Unpack", vector, num=count).node
    return [Port(parts, slot) for slot in range(count)]


def _reshaped(b: Rewriter, port: Port, shape: Dims) -> Port:
    """Return a tensor in another shape. Where it can, this undoes the nodes that gave the tensor more axes."""
    while known_shape(port) != shape and _only_adds_axes(port.node):
        b.absorb(port.node)
        port = port.node.inputs[0]
    if known_shape(port) == shape:
        return port
    return b.op("Reshape", port, b.constant(shape, dtypes.int64, after=[control_anchor(port)]))


def _only_adds_axes(node: Node) -> bool:
    if node.op not in ("Pack", "ExpandDims", "Reshape") or (node.op == "Pack" and len(node.inputs) != 1):
        return False
    before, after = known_shape(node.inputs[0]), known_shape(Port(node, 0))
    is_settled = all(static_of(port).value is not None for port in node.inputs[1:])
    return is_settled and before is not None and after is not None and np.prod(before) == np.prod(after)
