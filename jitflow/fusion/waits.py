"""Loosens the control edges that folding leaves behind, which would keep a node from being fused with its reader.

A constant that stands for `Shape(x)` waits for `x`. In a graph with no effects, that only decides where it is live.
"""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter

from jitflow.graph.effects import READERS, only_reads
from jitflow.graph.frames import find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import CONTROL_SLOT, Edge, Node, Port
from jitflow.graph.order import ancestors
from jitflow.graph.predicates import find_conditions
from jitflow.passes.edits import add_in_place_of, control_anchor, must_run

_WAITERS = ("Const", "Identity", "NoOp")


def split_identities(graph: DataflowGraph) -> None:
    """An IdentityN, such as marks a custom gradient, becomes an Identity for each output that is read."""
    for node in [node for node in graph.nodes if node.op == "IdentityN" and not must_run(node)]:
        join = add_in_place_of(node, "NoOp", [], {}, [*node.control_inputs, *map(control_anchor, node.inputs)])
        outputs = {CONTROL_SLOT: join}
        for edge in list(node.out_edges):
            if edge.src_output not in outputs:
                outputs[edge.src_output] = add_in_place_of(node, "Identity", [node.inputs[edge.src_output]], {}, [join])
            edge.dst.graph.move_edge(edge, Port(outputs[edge.src_output], 0))
        graph.remove_node(node)


def loosen_waits(graph: DataflowGraph) -> None:
    """Make constants and identities wait for the first node that is live when their guard is, or for none."""
    waiters = [node for node in graph.nodes if node.op in _WAITERS and node.control_inputs and not must_run(node)]
    if not waiters or not only_reads(graph.nodes):
        return
    frames = find_frames(graph)
    conditions = find_conditions(frames)
    ordered = ancestors([node for node in graph.nodes if _needs_order(node)], attrgetter("out_nodes"))
    pivots: dict[Hashable, Node | None] = {(frames.root, frozenset()): None}
    pivot_of = {
        node: pivots.setdefault((frame, conditions[node]), node)
        for node, frame in frames.of.items()
        if node not in ordered and not node.is_control_flow
    }
    for waiter in waiters:
        for guard in list(waiter.control_inputs):
            if (pivot := pivot_of.get(guard, guard)) is not guard:
                graph.remove_edge(Edge(guard, CONTROL_SLOT, waiter, CONTROL_SLOT))
                if pivot:
                    graph.add_control_edge(pivot, waiter)
    for waiter in waiters:
        if not waiter.out_edges:
            graph.remove_node(waiter)


def _needs_order(node: Node) -> bool:
    """An assertion must fail before what it guards does, and a TensorArray changes in place."""
    return node.is_stateful and bool(node.inputs) and node.op not in READERS
