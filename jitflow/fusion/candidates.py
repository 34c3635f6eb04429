"""Which nodes can be members of a fused region, and in what role."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import Any

from jitflow.errors import InvalidArgumentError
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ir.costs import MOST_FUSED_ELEMENTS
from jitflow.ir.expressions import Extents
from jitflow.kernels.arguments import MOST_RANK
from jitflow.ops.maths.elementwise import NATIVE_TYPES, STORED_TYPES, ElementwiseDef, is_native
from jitflow.ops.maths.layout import Dims, Layout, result_shape
from jitflow.ops.maths.reductions import reduced_axes
from jitflow.ops.static import is_known
from jitflow.ops.symbolic import LARGEST_SIZE, Extent, bounds

_MOST_PIECES = 16
_SHORTEST_ROW = 8  # with shorter ones, separate kernels fill their vectors better, unless there are only a few rows
_FEW_ROWS = 16
_LONGEST_LONE_ROW = 8192  # threads share the rows, so longer ones must be many


class Role(Enum):
    MAP = auto()  # elementwise, and it is known along which axes each operand is broadcast
    FREE_MAP = auto()  # elementwise, and that is known only at run time
    REDUCE = auto()
    SOFTMAX = auto()
    JOIN = auto()  # a concatenation or a transpose: its operands are written straight into its result


def role_of(node: Node) -> Role | None:
    definition = node._definition
    is_map, is_join = isinstance(definition, ElementwiseDef), traits_of(node).concatenates
    if order_of_rows(node) is not None:
        producer = node.inputs[0].node
        is_only_user = isinstance(producer._definition, ElementwiseDef) and len(producer.out_edges) == 1
        return Role.JOIN if is_only_user and role_of(producer) is Role.MAP else None
    reduces = traits_of(node).reducer or traits_of(node).softmax
    if not (is_map or is_join or reduces) or any(port.is_ref for port in node.inputs):
        return None
    shapes: list[Any] = [sizes_of(port) for port in [*operands_of(node), Port(node, 0)]]
    has_symbols = None not in shapes and not all(map(is_known, shapes))
    if isinstance(definition, ElementwiseDef):
        if not is_native(definition, node.attrs) or node.attrs.get("incompatible_shape_error") is False:
            return None
        if None not in shapes and (not has_symbols or _always_pair_up(definition.layout_for(node.attrs), shapes)):
            return Role.MAP
        return Role.FREE_MAP if broadcasts(node) else None
    if None in shapes or node._output_types[0] not in (STORED_TYPES if is_join else NATIVE_TYPES):
        return None
    if is_join:
        is_short = len(operands_of(node)) <= _MOST_PIECES
        return Role.JOIN if is_short and not has_symbols and joined_axis(node) is not None else None
    if traits_of(node).softmax:
        has_rows = shapes[0] == shapes[1] and without_ones(shapes[0][-1:])
        return Role.SOFTMAX if has_rows and suits_row_fusion(without_ones(shapes[0]), reduced_loops(node)) else None
    if static_of(node.inputs[1]).value is None:
        return None
    kept = tuple(size for axis, size in enumerate(shapes[0]) if axis not in reduced_axes_of(node))
    return Role.REDUCE if without_ones(kept) == without_ones(shapes[1]) else None


def sizes_of(port: Port) -> Extents | None:
    """Return a tensor's shape, with polynomials for unknown sizes, if a nest can loop over it."""
    static = static_of(port)
    if static.shape is None or None not in static.shape:
        return known_shape(port)
    sizes: Any = static.sizes
    fixed = math.prod(size for size in static.shape if size is not None)
    return sizes if None not in sizes and len(sizes) <= MOST_RANK and 0 < fixed <= MOST_FUSED_ELEMENTS else None


def _always_pair_up(layout: Layout, shapes: list[Extents]) -> bool:
    """Return whether operands give the last of these shapes even when no symbol equals another, or 1."""
    stand_ins: dict[Extent, int] = {}
    *operands, result = (
        tuple(n if isinstance(n, int) else stand_ins.setdefault(n, LARGEST_SIZE - len(stand_ins)) for n in shape)
        for shape in shapes
    )
    try:
        return result_shape(layout, operands) == result
    except InvalidArgumentError:
        return False


def broadcasts(node: Node) -> bool:
    """Return whether the op is elementwise, and NumPy's rule pairs its elements and refuses all that it does."""
    layout = node._definition.layout_for(node.attrs) if isinstance(node._definition, ElementwiseDef) else None
    if layout is not Layout.CHANNELS_LAST:
        return layout is Layout.BROADCAST
    value, bias = static_of(node.inputs[0]).shape, known_shape(node.inputs[1])
    return value is not None and len(value) >= 2 and value[-1:] == bias


def suits_row_fusion(domain: Extents, reduced: Dims) -> bool:
    """Return whether a nest of these loops gains by reading its own reductions along these axes."""
    if not reduced or reduced[0] + len(reduced) != len(domain):
        return False
    (fewest, most), length = bounds(math.prod(domain[: reduced[0]])), math.prod(domain[reduced[0] :])
    if not isinstance(length, int):
        return most >= _FEW_ROWS // 2
    return (length >= _SHORTEST_ROW or most <= _FEW_ROWS) and (length <= _LONGEST_LONE_ROW or fewest >= _FEW_ROWS // 2)


def operands_of(node: Node) -> list[Port]:
    """Return the inputs whose elements the node reads, as against those that name axes."""
    return (
        node.inputs[:1]
        if traits_of(node).reducer or node.op == "Transpose"
        else node.inputs[traits_of(node).concatenates or slice(None)]
    )


def without_ones(shape: Extents) -> Extents:
    return tuple([size for size in shape if size != 1])


def reduced_axes_of(node: Node) -> Dims:
    items = static_of(node.inputs[1]).items if traits_of(node).reducer else [-1]
    return reduced_axes(items or (), static_of(node.inputs[0]).rank or 0)


def reduced_loops(node: Node) -> Dims:
    """Return the axes of a reduction or a softmax, numbered without those of size 1, which get no loop."""
    looped = [axis for axis, size in enumerate(sizes_of(node.inputs[0]) or ()) if size != 1]
    return tuple(looped.index(axis) for axis in reduced_axes_of(node) if axis in looped)


def order_of_rows(node: Node) -> Dims | None:
    """Return a Transpose's permutation if it leaves long rows whole. Its own kernel moves single elements faster."""
    order = static_of(node.inputs[1]).value if node.op == "Transpose" and not node.inputs[0].is_ref else None
    sizes = None if order is None or node.inputs[0].dtype not in STORED_TYPES else sizes_of(node.inputs[0])
    if order is None or not sizes or order.ndim != 1 or sorted(order.tolist()) != list(range(len(sizes))):
        return None
    is_whole = order[-1] == len(sizes) - 1 and bounds(sizes[-1])[1] >= _SHORTEST_ROW
    return tuple(order.tolist()) if is_whole and sizes_of(Port(node, 0)) == tuple(sizes[k] for k in order) else None


def only_changes_rank(node: Node) -> bool:
    """Return whether a node only adds or drops axes of size 1, as `x[..., None]` does."""
    if node.op == "StridedSlice":
        is_reshape = set(static_of(node.inputs[3]).items or [0]) == {1}
    else:
        is_reshape = traits_of(node).reshapes and not traits_of(node).identity
    before, after = (sizes_of(node.inputs[0]), sizes_of(Port(node, 0))) if is_reshape else (None, None)
    return before is not None and after is not None and without_ones(before) == without_ones(after)


def joined_axis(node: Node) -> int | None:
    if node.op == "Pack":
        return node.attrs["axis"]
    value = static_of(node.inputs[0 if node.op == "Concat" else -1]).value
    return None if value is None else int(value.item())
