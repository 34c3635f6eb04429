"""Works out what holds for each tensor in every run: its shape, and its value where that is constant.

Once a graph has been given the sizes of its feeds, unknown sizes are symbols; see `symbolic_inference.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.graph.evaluation import Evaluator, evaluate, is_evaluable
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass, Port, traits_of
from jitflow.graph.order import back_edge_producers, topological_order, visit_until_settled
from jitflow.graph.spec import attr_key
from jitflow.graph.symbolic_inference import merged_sizes, with_own_symbols
from jitflow.ops.attrs import Shape
from jitflow.ops.static import UNKNOWN, Static, SymbolicShape, SymbolicStatic, either, element_count, has_symbols
from jitflow.ops.symbolic import Extent, is_below
from jitflow.ops.symbolic_rules import infer_with_symbols

_SMALL_VALUES = Evaluator(256, 256, np.iinfo(np.intp).max)  # elements: enough for shapes, axes and permutations
_MOST_SPECIALISED_ELEMENTS = 1 << 32


def infer_statics(
    graph: DataflowGraph,
    variable_shapes: Mapping[str, Shape] | None = None,
    evaluator: Evaluator | None = None,
) -> list[Node]:
    """Set `_statics` on every node, and return the nodes in topological order.

    An assignment may change a variable's shape, so a declared one is not trusted. `variable_shapes` gives those that
    the caller guarantees, by node name, and the graph keeps them for later calls. `evaluator` sets how large a value is
    computed; by default only small ones are.
    """
    if variable_shapes is not None:
        graph._variable_shapes = variable_shapes
    order = topological_order(graph.nodes)
    rules = _Rules(graph._variable_shapes, graph._feed_sizes, evaluator or _SMALL_VALUES)
    for node in order:
        node._statics = None
    for node in order:
        node._statics = rules.apply(node)
    _settle_loops(order, rules)
    graph._inferred_revision = graph._revision
    return order


def refresh_statics(graph: DataflowGraph) -> None:
    """Infer the statics again if the graph has changed in a way that may have outdated them."""
    if graph._inferred_revision != graph._revision:
        infer_statics(graph)


def infer_node(node: Node) -> None:
    """Set the statics of a new node from those of its inputs."""
    node._statics = _Rules(node.graph._variable_shapes, node.graph._feed_sizes, _SMALL_VALUES).apply(node)


def static_of(port: Port) -> Static:
    statics = port.node._statics
    return statics[port.slot] if statics else UNKNOWN


def known_shape(port: Port) -> tuple[int, ...] | None:
    """Return a tensor's shape if code may be specialised to it, which an empty or a vast tensor's may not.

    Fused code would work through a vast tensor without storing it, past any timeout, where unfused nodes fail at once.
    """
    shape = static_of(port).shape
    return shape if 0 < (element_count(shape) or 0) <= _MOST_SPECIALISED_ELEMENTS else None  # type: ignore[return-value]


def _settle_loops(order: list[Node], rules: _Rules) -> None:
    """Widen the Merges to a fixed point, since the first sweep saw only each loop's first iteration."""

    def visit(node: Node) -> list[Node]:
        before, node._statics = node._statics or [], rules.apply(node)
        return [] if all(map(same_facts, before, node._statics)) else node.out_nodes

    merges = {merge for node in order if node._node_class is NodeClass.NEXT_ITERATION for merge in node.out_nodes}
    visit_until_settled(order, merges, visit)


class _Rules(NamedTuple):
    variable_shapes: Mapping[str, Shape]
    feed_sizes: Sequence[SymbolicShape] | None
    evaluator: Evaluator

    def apply(self, node: Node) -> list[Static]:
        if self.feed_sizes is None:
            return self._derived(node)
        if node.op == "_Arg" and has_symbols(sizes := self.feed_sizes[node.attrs["index"]]):
            return [SymbolicStatic(sizes)]
        if node.op == "Range" and (count := _counted_steps(node)) is not None:
            return [Static((count,)) if isinstance(count, int) else SymbolicStatic((count,))]
        return [with_own_symbols(node, slot, static) for slot, static in enumerate(self._derived(node))]

    def _derived(self, node: Node) -> list[Static]:
        if node._definition is None or node._ports is None:
            return []
        if node._node_class is NodeClass.CONSTANT and isinstance(value := node.attrs["value"], np.ndarray):
            return [Static(value.shape, value)]  # as its shape rule would, which takes far longer to call
        if node._node_class is NodeClass.MERGE:
            return _merged(node, self.feed_sizes is not None)
        if node._node_class is NodeClass.VARIABLE:
            return [Static(self.variable_shapes.get(node.name))]
        if node.op == "VarHandleOp":
            return [Static((), element=self.variable_shapes.get(node.name))]
        inputs = [static_of(port) for port in node.inputs]
        infer = infer_with_symbols if SymbolicStatic in map(type, inputs) else type(node._definition).infer
        try:
            statics = infer(node._definition, inputs, node.attrs)
        except Exception:
            # A run fails here only if it gets here, and then says why.
            statics = []
        if len(statics) != len(node._output_types):
            return [UNKNOWN] * len(node._output_types)
        if refs := node._ports.ref_outputs:
            # A reference is read later, when the variable may hold something else.
            variable = Static(inputs[min(node._ports.ref_inputs)].shape) if node._ports.ref_inputs else UNKNOWN
            return [variable if slot in refs else static for slot, static in enumerate(statics)]
        values = [static.value for static in inputs if static.value is not None]
        if len(values) == len(inputs) and is_evaluable(node):
            return self._evaluated(node, values, statics)
        return statics

    def _evaluated(self, node: Node, values: Sequence[Array], expected: list[Static]) -> list[Static]:
        if node._node_class is NodeClass.IDENTITY:
            return expected
        results = evaluate(node, values) if self.evaluator.affords(node, values, expected) else None
        if results is None:
            # A value from the rule alone would let folding drop a check that fails.
            return [Static(static.shape) for static in expected] if _is_check(values, expected) else expected
        return [Static(result.shape, result) for result in results]


def _counted_steps(node: Node) -> Extent | None:
    """Return the `count` of `Range(start, start + count)`, which fails if that sum overflows."""
    start, limit, delta = node.inputs
    if not traits_of(limit.node).adds or start not in limit.node.inputs or static_of(start).value is not None:
        return None
    (count, *_) = static_of(limit.node.inputs[limit.node.inputs[0] == start]).terms or (None,)
    is_plain = node._output_types[0].is_integer and static_of(delta).items == (1,) and static_of(limit).shape == ()
    return count if is_plain and is_below(-1, count) else None


def _is_check(inputs: Sequence[Array], outputs: Sequence[Static]) -> bool:
    """Return whether the op hands on an input as it is, as CheckNumerics does."""
    return any(output.value is value for output in outputs for value in inputs)


def _merged(merge: Node, is_symbolic: bool) -> list[Static]:
    """Return what holds for all of a Merge's inputs reached so far. A loop's only ever widens, so it settles."""
    reached = [static_of(port) for port in merge.inputs if port.node._statics is not None]
    reached += merge._statics[:1] if merge._statics and back_edge_producers(merge) else []
    shape, element = (reached[0].shape, reached[0].element) if reached else (None, None)
    for static in reached[1:]:
        shape, element = either(shape, static.shape), either(element, static.element)
    if shape and None in shape and is_symbolic and not Port(merge, 0).is_ref:
        return [SymbolicStatic(merged_sizes(merge, reached), element=element), Static(())]
    return [Static(shape, element=element), Static(())]


def same_facts(a: Static, b: Static) -> bool:
    if (a.shape, a.known_items, a.element) != (b.shape, b.known_items, b.element):
        return False
    if SymbolicStatic in (type(a), type(b)) and (a.sizes, a.terms) != (b.sizes, b.terms):
        return False
    if a.value is None or b.value is None or a.value is b.value:
        return a.value is b.value
    return attr_key(a.value) == attr_key(b.value)
