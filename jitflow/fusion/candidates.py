"""Which nodes can be members of a fused region, and in what role."""

from __future__ import annotations

from enum import Enum, auto

from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ir.nests import REDUCERS
from jitflow.ops.maths.elementwise import NATIVE_TYPES, ElementwiseDef, is_native
from jitflow.ops.maths.layout import Dims, Layout
from jitflow.ops.maths.reductions import reduced_axes

_MOST_PIECES = 16


class Role(Enum):
    MAP = auto()  # elementwise, with known shapes
    FREE_MAP = auto()  # elementwise, with shapes that are known only at run time
    REDUCE = auto()
    JOIN = auto()  # its operands are written straight into its result


def role_of(node: Node) -> Role | None:
    definition = node._definition
    is_map = isinstance(definition, ElementwiseDef)
    if not (is_map or node.op in REDUCERS or traits_of(node).concatenates) or any(port.is_ref for port in node.inputs):
        return None
    has_shapes = all(known_shape(port) is not None for port in [*operands_of(node), Port(node, 0)])
    if isinstance(definition, ElementwiseDef):
        if not is_native(definition, node.attrs) or node.attrs.get("incompatible_shape_error") is False:
            return None
        return Role.MAP if has_shapes else Role.FREE_MAP if _broadcasts(node, definition) else None
    if not has_shapes or node._output_types[0] not in NATIVE_TYPES:
        return None
    if node.op in REDUCERS:
        return None if static_of(node.inputs[1]).value is None else Role.REDUCE
    return Role.JOIN if len(operands_of(node)) <= _MOST_PIECES and joined_axis(node) is not None else None


def _broadcasts(node: Node, definition: ElementwiseDef) -> bool:
    """Whether NumPy's rule pairs the elements, and refuses all that the op does."""
    layout = definition.layout_for(node.attrs)
    if layout is not Layout.CHANNELS_LAST:
        return layout is Layout.BROADCAST
    value, bias = static_of(node.inputs[0]).shape, known_shape(node.inputs[1])
    return value is not None and len(value) >= 2 and value[-1:] == bias


def operands_of(node: Node) -> list[Port]:
    """The inputs whose elements the node reads, as against those that name axes."""
    return node.inputs[:1] if node.op in REDUCERS else node.inputs[traits_of(node).concatenates or slice(None)]


def without_ones(shape: Dims) -> Dims:
    return tuple([size for size in shape if size != 1])


def axes_of_reduction(node: Node) -> Dims:
    return reduced_axes(static_of(node.inputs[1]).items or (), static_of(node.inputs[0]).rank or 0)


def joined_axis(node: Node) -> int | None:
    if node.op == "Pack":
        return node.attrs["axis"]
    value = static_of(node.inputs[0 if node.op == "Concat" else -1]).value
    return None if value is None else int(value.item())
