"""Groups elementwise nodes into regions that one kernel computes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from jitflow.cuda.expressions import NotOnGpu, trace
from jitflow.cuda.gpu import Gpu
from jitflow.cuda.maps import launch_map
from jitflow.cuda.memory import Operand, Tensor
from jitflow.errors import OpError
from jitflow.graph.node import Node, Port
from jitflow.ops.maths.elementwise import HALF_TYPES, ElementwiseDef, is_native
from jitflow.ops.maths.layout import Dims, Layout, aligned_shapes, result_shape
from jitflow.passes.edits import must_run

_MOST_OPERANDS = 32  # of all members together; a kernel's parameters must fit in 4 KB


def is_mappable(node: Node) -> bool:
    if not is_native(node._definition, node.attrs) or len(node.inputs) > _MOST_OPERANDS:
        return False
    if not node.attrs.get("incompatible_shape_error", True) or HALF_TYPES & {*node._input_types, *node._output_types}:
        return False
    try:
        trace(
            lambda *operands: _definition(node).expression(node.attrs)(operands), [t.dtype for t in node._input_types]
        )
    except NotOnGpu:
        return False
    return True


def find_regions(mappable: Sequence[Node], changing: set[Port]) -> list[ElementwiseGroup]:
    """Group nodes given in topological order. A node joins the region with all its users, so each has one result."""
    members: dict[Node, list[Node]] = {}
    roots: dict[Node, Node] = {}
    operands: dict[Node, int] = {}
    for node in reversed(mappable):
        # A ref variable must be read at its own node's time, and a region's operands line up by NumPy's rule.
        may_share = changing.isdisjoint(node.inputs) and _layout(node) not in (Layout.CHANNELS_FIRST, Layout.ROWS)
        root = _common_root(node, roots) if may_share else None
        if root is None or operands[root] + len(node.inputs) > _MOST_OPERANDS:
            root = node
        members.setdefault(root, []).append(node)
        operands[root] = operands.get(root, 0) + len(node.inputs)
        if may_share:
            roots[node] = root
    return [ElementwiseGroup(nodes[::-1]) for nodes in members.values()]


def _common_root(node: Node, roots: Mapping[Node, Node]) -> Node | None:
    found = {None if edge.is_control else roots.get(edge.dst) for edge in node.out_edges}
    return found.pop() if len(found) == 1 and not must_run(node) else None


def _definition(node: Node) -> ElementwiseDef:
    assert isinstance(node._definition, ElementwiseDef)
    return node._definition


def _layout(node: Node) -> Layout:
    return _definition(node).layout_for(node.attrs)


class ElementwiseGroup:
    """Elementwise nodes that one kernel computes. Its values are numbered through its inputs, and then its members."""

    def __init__(self, members: list[Node]) -> None:
        self.members = members
        made = [Port(node, 0) for node in members]
        if len(members) == 1:  # its layout may line up one tensor in two ways
            self.inputs, self._layout = list(members[0].inputs), _layout(members[0])
            self._operands = [list(range(len(self.inputs)))]
        else:
            self.inputs = list(dict.fromkeys(port for node in members for port in node.inputs if port not in made))
            self._layout = Layout.BROADCAST
            self._operands = [list(map((self.inputs + made).index, node.inputs)) for node in members]
        self._traced = trace(self._expression, [port.dtype.dtype for port in self.inputs if port.dtype])
        self._shape = lru_cache(maxsize=64)(self._checked_shape)

    def launch(self, gpu: Gpu, *operands: Operand) -> list[Tensor]:
        shapes = tuple([x.shape for x in operands])
        shape = self._shape(shapes)
        aligned = [x.reshape(each) for x, each in zip(operands, aligned_shapes(self._layout, shapes), strict=True)]
        return launch_map(gpu, self._traced, aligned, shape)

    def _expression(self, *inputs: Any) -> Any:
        values = list(inputs)
        for node, operands in zip(self.members, self._operands, strict=True):
            values.append(_definition(node).expression(node.attrs)([values[number] for number in operands]))
        return values[-1]

    def _checked_shape(self, input_shapes: tuple[Dims, ...]) -> Dims:
        shapes: list[Any] = list(input_shapes)
        for node, operands in zip(self.members, self._operands, strict=True):
            try:
                shapes.append(result_shape(_layout(node), [shapes[number] for number in operands]))
            except OpError as error:
                raise node._error(error.message) from None
        return shapes[-1]
