"""Value numbering of shape arithmetic: of the integer tensors that hold the same symbolic sizes, one is enough.

Each layer of an exported model reads its input's shape anew. Afterwards, all of them use what the first one computed.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import zip_longest

from jitflow import dtypes
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.loops import is_loop_switch
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.graph.predicates import Predicate, find_predicates
from jitflow.ops.static import SymbolicStatic, has_symbols
from jitflow.ops.symbolic import Extent, is_below
from jitflow.passes.edits import control_dependencies, is_constant, must_run
from jitflow.passes.patterns import Op
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import Rewriter, RuleSet, only_user
from jitflow.passes.rules.control_dependencies import find_awaited_effects

merge_shape_arithmetic = RuleSet("merge_shape_arithmetic")


class Placement:
    """Where each node runs and what it waits for, and which of them do nothing but compute sizes."""

    def __init__(self, graph: DataflowGraph) -> None:
        frames = find_frames(graph)
        predicates, awaited = find_predicates(frames), find_awaited_effects(frames)
        self._root, self._positions = frames.root, {node: position for position, node in enumerate(frames.of)}
        self._conditions = {node: predicates[node] | awaited[node] | {frame} for node, frame in frames.of.items()}
        self._frames = frames.of
        self._body_pivots: dict[Hashable, list[Node]] = {}  # by frame
        for node in filter(_is_pivot, frames.of):
            if is_loop_switch(node.inputs[0].node) and node.inputs[0].slot and not node.control_inputs:
                self._body_pivots.setdefault(frames.of[node], []).append(node)
        self._dispensable: set[Node] = set()
        self.equals: dict[Node, list[Node]] = {}  # those that give the same sizes there, in topological order
        self._origins: dict[Hashable, tuple[Port, int]] = {}  # the first tensor there that has a size, and its axis
        by_value: dict[Hashable, list[Node]] = {}
        for node in frames.of:
            if self._is_dispensable(node):
                self._dispensable.add(node)
            if node._is_control_flow:
                continue
            for slot, static in enumerate(node._statics or ()):
                for axis, size in enumerate(static.sizes or () if isinstance(static, SymbolicStatic) else ()):
                    self._origins.setdefault(self._key(node, size), (Port(node, slot), axis))
            if _holds_symbols(node):
                static = static_of(Port(node, 0))
                key = self._key(node, static.shape, static.terms, node._output_types)
                self.equals[node] = by_value.setdefault(key, [])
                self.equals[node].append(node)

    def _key(self, node: Node, *facts: Hashable) -> Hashable:
        return node._assigned_device, self.conditions(node), *facts

    def origin(self, node: Node, size: Extent | None, before: Node) -> tuple[Port, int] | None:
        """Return the first tensor to have this size where the node runs, and its axis, if it precedes `before`."""
        found = self._origins.get(self._key(node, size))
        return found if found and self._positions[found[0].node] < self._positions.get(before, 0) else None

    def _is_dispensable(self, node: Node) -> bool:
        """Return whether removing the node, and all that only it needs, removes nothing that could fail."""
        if traits_of(node).reads_shapes:
            return all(is_constant(port.node) or _has_other_use(port.node) for port in node.inputs)
        is_total = traits_of(node).shape_arithmetic and None not in (static_of(Port(node, 0)).terms or (None,))
        is_total |= node.op == "BroadcastGradientArgs" and _broadcast_axes(Port(node, 0)) is not None
        if not (is_total or node._node_class in (NodeClass.CONSTANT, NodeClass.IDENTITY, NodeClass.ENTER)):
            return False
        others = [producer for producer in node.control_inputs if not (_has_other_use(producer) or _is_pivot(producer))]
        return self._dispensable.issuperset([*others, *(port.node for port in node.inputs)])

    def conditions(self, node: Node) -> Predicate:
        """Return a node's frame, predicate and awaited effects. Those of a node added since are understated."""
        while node not in self._conditions and node.inputs:
            node = node.inputs[0].node
        return self._conditions.get(node, frozenset())

    def is_redundant(self, sizes: Port, kept: Node) -> bool:
        """Return whether a node that follows `kept` loses nothing by no longer waiting for `sizes`."""
        return sizes.node in self._dispensable and self._conditions[sizes.node] <= self.conditions(kept)

    def anchors(self, port: Port) -> list[Node]:
        """Return the control inputs that a constant needs if it is to be an operand beside this one."""
        node, conditions = port.node, self.conditions(port.node)
        if self._root in conditions and node._node_class is not NodeClass.ENTER:
            return []
        # A control edge from the tensor itself would keep it from being merged into its user.
        pivots = () if node._is_control_flow or is_constant(node) else self._body_pivots.get(self._frames.get(node), ())
        fitting = [pivot for pivot in pivots if self._conditions[pivot] <= conditions and node.graph._has_node(pivot)]
        return fitting[:1] or list(control_dependencies(port))


def _holds_symbols(node: Node) -> bool:
    if len(node._output_types) != 1:
        return False
    static = static_of(Port(node, 0))
    return has_symbols(static.traced.known_items) and None not in (static.terms or ())


def _computes_sizes(node: Node) -> bool:
    traits = traits_of(node)
    return (traits.reads_shapes or traits.shape_arithmetic) and _holds_symbols(node)


def _broadcast_axes(axes: Port) -> tuple[list[int], list[Extent | None]] | None:
    """Return the axes along which an operand of BroadcastGradientArgs is surely repeated, and the result's sizes."""
    shapes = [static_of(port).terms if static_of(port).rank == 1 else None for port in axes.node.inputs]
    own, other = shapes[axes.slot], shapes[1 - axes.slot]
    if own is None or other is None or None in own + other:
        return None
    pairs = list(zip_longest(own[::-1], other[::-1], fillvalue=1))[::-1]
    if not all(is_below(-1, m) and is_below(-1, n) and (m == n or 1 in (m, n)) for m, n in pairs):
        return None
    return [axis for axis, (m, n) in enumerate(pairs) if m == 1 != n], [n if m == 1 else m for m, n in pairs]


def _is_pivot(node: Node) -> bool:
    return node._node_class is NodeClass.IDENTITY and node.inputs[0].node._is_control_flow


def _has_other_use(node: Node) -> bool:
    return must_run(node) or not all(edge.is_control or traits_of(edge.dst).reads_shapes for edge in node.out_edges)


def drop_sizes(b: Rewriter, sizes: Port, *kept: Node) -> None:
    """Let a replacement that follows the `kept` nodes do without the arithmetic behind `sizes`, if that is safe."""
    if not is_constant(sizes.node) and any(b.analysis(Placement).is_redundant(sizes, node) for node in kept):
        b.ignore(sizes)


@merge_shape_arithmetic.rule(Op("Assert", where=lambda node: TARGET_ATTR not in node.attrs), allows_effects=True)
def remove_proved_assertion(b: Rewriter, node: Node) -> Port | None:
    """Assert(True, Shape(x)) -> NoOp, since exported models check their shapes at each step."""
    condition, *data = node.inputs
    holds = static_of(condition).value
    if holds is None or holds.shape or not holds:
        return None
    for port in data:
        drop_sizes(b, port, condition.node)
    return b.op("NoOp")


@merge_shape_arithmetic.rule(Op(where=_computes_sizes))
def reuse_equal_sizes(b: Rewriter, node: Node) -> Node | None:
    """Shape(x), Shape(Tanh(x)) -> the first Shape, and so for any arithmetic that is proved to give the same sizes."""
    placement = b.analysis(Placement)
    first = next(filter(b.graph._has_node, placement.equals.get(node, [node])))
    return first if first is not node and placement.is_redundant(Port(node, 0), first) else None


@merge_shape_arithmetic.rule(Op("StridedSlice Slice Gather GatherV2", where=_holds_symbols))
def read_size_at_origin(b: Rewriter, node: Node) -> Port | None:
    """Shape(Tanh(x))[1] -> Shape(x)[1], so that a tensor which is read only once can be fused with its user."""
    (shape, _), index = node.inputs[:2]
    placement, terms = b.analysis(Placement), static_of(Port(node, 0)).terms or ()
    if shape.op != "Shape" or len(terms) != 1 or not (origin := placement.origin(node, terms[0], shape.inputs[0].node)):
        return None
    source, axis = origin
    if not b.graph._has_node(source.node) or not is_constant(index.node):
        return None
    if not placement.is_redundant(Port(node, 0), source.node):
        return None
    b.ignore(*node.inputs)
    sizes, anchors = b.op("Shape", source, out_type=node._output_types[0]), placement.anchors(index)
    bounds = [b.constant([item], dtypes.int32, anchors) for item in (axis, axis + 1, 1)]
    return b.op("StridedSlice", sizes, *bounds, shrink_axis_mask=int(static_of(Port(node, 0)).shape == ()))


@merge_shape_arithmetic.rule(Op("Sum", "dy", "axes"))
def sum_along_known_axes(b: Rewriter, node: Node, dy: Port, axes: Port) -> Port | None:
    """Reshape(Sum(dy, BroadcastGradientArgs([n, 1], [n, 8]))) -> Reshape(Sum(dy, [1])), whether or not n is 1."""
    found, user = axes.node.op == "BroadcastGradientArgs" and _broadcast_axes(axes), only_user(node)
    if not found or not user or user.op != "Reshape" or static_of(dy).sizes != tuple(found[1]):
        return None
    if static_of(user.inputs[1]).terms != static_of(axes.node.inputs[axes.slot]).terms:
        return None
    drop_sizes(b, axes, dy.node)
    if not found[0]:
        return dy
    return b.like(node, dy, b.constant(found[0], axes.dtype, b.analysis(Placement).anchors(dy)), keep_dims=True)
