"""Walks over a graph: what nodes depend on, and an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

from jitflow.errors import OpError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import CONTROL_SLOT, Edge, Node, NodeClass, Port

_MOST_NAMES_SHOWN = 8

T = TypeVar("T")


def is_back_edge(edge: Edge) -> bool:
    """Return whether the edge carries a value to a loop's next iteration. Only such edges may close a cycle."""
    return (
        edge.src._node_class is NodeClass.NEXT_ITERATION
        and edge.dst._node_class is NodeClass.MERGE
        and edge.src_output != CONTROL_SLOT
    )


def forward_producers(node: Node) -> list[Node]:
    """Return the node at the far end of each edge in, back edges aside."""
    if node._node_class is NodeClass.MERGE:
        return [edge.src for edge in node.in_edges if not is_back_edge(edge)]
    return node.in_nodes


def back_edge_producers(node: Node) -> list[Node]:
    """Return the NextIteration nodes that feed a Merge. Only the Merge of a loop variable has any."""
    producers = node.inputs if node._node_class is NodeClass.MERGE else ()
    return [producer for producer, _ in producers if producer and producer._node_class is NodeClass.NEXT_ITERATION]


def past_identities(port: Port) -> Port:
    """Return the tensor that `port` is, behind any Identity nodes."""
    while port.node._node_class is NodeClass.IDENTITY:
        port = port.node.inputs[0]
    return port


def ancestors(roots: Iterable[Node], producers: Callable[[Node], Iterable[Node]] = attrgetter("in_nodes")) -> set[Node]:
    """Return `roots` and all that they depend on."""
    found = set(roots)
    waiting = list(found)
    while waiting:
        for producer in producers(waiting.pop()):
            if producer not in found:
                found.add(producer)
                waiting.append(producer)
    return found


def topological_order(nodes: Collection[Node]) -> list[Node]:
    """Return `nodes`, each after its producers and otherwise as given. Raise if they form a cycle."""
    unplaced = set(nodes)
    order: list[Node] = []
    for root in nodes:
        if root not in unplaced:
            continue
        producers = forward_producers(root)
        if unplaced.isdisjoint(producers):
            unplaced.remove(root)
            order.append(root)
            continue
        path = {root: iter(producers)}
        while path:
            node, remaining = next(reversed(path.items()))
            producer = next((producer for producer in remaining if producer in unplaced), None)
            if producer is None:
                path.popitem()
                unplaced.remove(node)
                order.append(node)
            elif producer in path:
                raise _cycle_error(list(path), producer)
            else:
                path[producer] = iter(forward_producers(producer))
    return order


def visit_until_settled(order: Sequence[Node], stale: set[Node], visit: Callable[[Node], Iterable[Node]]) -> None:
    """Visit the `stale` nodes, and those that each visit returns, in sweeps that follow a topological `order`."""
    position = {node: index for index, node in enumerate(order)} if stale else {}
    while stale:
        sweep, queued, stale = sorted(position[node] for node in stale), stale, set()
        while sweep:
            for user in visit(order[index := heapq.heappop(sweep)]):
                if position[user] <= index:
                    stale.add(user)
                elif user not in queued:
                    queued.add(user)
                    heapq.heappush(sweep, position[user])


def _cycle_error(path: list[Node], start: Node) -> OpError:
    cycle = [start, *reversed(path[path.index(start) :])]
    names = [f"'{node.name}'" for node in cycle[:_MOST_NAMES_SHOWN]] + ["..."] * (len(cycle) > _MOST_NAMES_SHOWN)
    return start._error(f"it depends on itself: {' -> '.join(names)}. Only NextIteration to Merge may close a cycle")


def by_index(graph: DataflowGraph, op: str) -> list[Node]:
    """Return the nodes of type `op`, such as a graph's arguments or results, in the order of their `index` attr."""
    return sorted((node for node in graph.nodes if node.op == op), key=lambda node: node.attrs["index"])


def find_root(parents: dict[T, T], item: T) -> T:
    """Return the representative of an item's set in a union-find forest, and halve the path to it."""
    while item in parents:
        parents[item] = parents.get(parents[item], parents[item])
        item = parents[item]
    return item
