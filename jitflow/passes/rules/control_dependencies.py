"""Relaxes the control dependencies that folding leaves, which would keep a node from being fused with its user.

A constant that stands for `Shape(x)` waits for `x`. In a graph with no effects, that only decides where it is live.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter

from jitflow.graph.effects import is_read, only_reads
from jitflow.graph.frames import Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import CONTROL_SLOT, Edge, Node, Port, traits_of
from jitflow.graph.order import ancestors
from jitflow.graph.predicates import find_async_dependencies, find_predicates
from jitflow.ops.traits import Effect
from jitflow.passes.edits import control_anchor, must_run
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

split_identities = RuleSet("split_identities", needs_shapes=False)


@split_identities.rule(Op("IdentityN"))
def split_identity_n(b: Rewriter, node: Node) -> list[Port]:
    """IdentityN(x, y) -> Identity(x), Identity(y), each after both. Such a node marks a custom gradient."""
    join = b.op("NoOp", after=map(control_anchor, node.inputs)).node
    return [b.op("Identity", port, after=[join]) for port in node.inputs]


def relax_control_dependencies(graph: DataflowGraph) -> None:
    """Const(^x) -> Const(^pivot), where the pivot is the first node that is live just when `x` is, or none.

    The pivot also follows the same assertions, and whatever else needs an order.
    """
    dependents = [node for node in graph.nodes if node.control_inputs and _only_waits(node)]
    if not dependents or not only_reads(graph.nodes):
        return
    frames = find_frames(graph)
    predicates = find_predicates(frames)
    ordered = ancestors([node for node in graph.nodes if _needs_order(node)], attrgetter("out_nodes"))
    awaited = find_awaited_effects(frames) if ordered else {}
    pivots: dict[Hashable, Node | None] = {(frames.root, frozenset(), None): None}
    pivot_of = {
        node: pivots.setdefault((frame, predicates[node], awaited[node] if node in ordered else None), node)
        for node, frame in frames.of.items()
        if not node._is_control_flow
    }
    unread: list[Node] = []
    for dependent in dependents:
        for producer in list(dependent.control_inputs):
            if (pivot := pivot_of.get(producer, producer)) is not producer:
                graph.remove_edge(Edge(producer, CONTROL_SLOT, dependent, CONTROL_SLOT))
                if pivot:
                    graph.add_control_edge(pivot, dependent)
                if producer.op == "Shape" and not producer.out_edges and not must_run(producer):
                    unread.append(producer)  # it too would keep its operand from being fused
    for node in dependents + unread:
        if not node.out_edges:
            graph.remove_node(node)


def find_awaited_effects(frames: Frames) -> dict[Node, frozenset[Node]]:
    """Return the loops, the async ops and the nodes that need an order, that each node waits for."""
    ordered = list(filter(_needs_order, frames.of))
    checks = {node for node in ordered if traits_of(node).effect is Effect.RUN_LOCAL and not node._output_types}
    return find_async_dependencies(frames, [node for node in ordered if node not in checks], checks)


def _only_waits(node: Node) -> bool:
    return node.op in ("Const", "Identity", "NoOp") and not must_run(node)


def _needs_order(node: Node) -> bool:
    """Return whether a node's place in time matters, as that of an assertion or of a TensorArray's write does."""
    return node._is_stateful and bool(node.inputs) and not is_read(node)
