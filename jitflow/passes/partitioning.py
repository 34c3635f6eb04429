"""Splits a plan's graph into one graph for each device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.devices import CALLERS_DEVICE, is_remote
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.loops import is_invariant_enter
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.graph.order import by_index
from jitflow.ops.flow.collective_rendezvous import RENDEZVOUS_OP
from jitflow.ops.flow.emit import EMIT
from jitflow.passes.edits import add_in_place_of
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.send_recv import insert_send_recv


class Partition(NamedTuple):
    device: str
    graph: DataflowGraph
    feeds: tuple[int, ...]  # for each of its `_Arg` nodes, which of the whole graph's feeds it is
    fetches: tuple[int, ...]  # and so for its `_Retval` nodes

    def share_of(self, feeds: Sequence[Array]) -> list[Array]:
        """Return this partition's feeds. Compiling for any shape takes no feeds at all."""
        return [feeds[index] for index in self.feeds] if feeds else []


def partition(whole: DataflowGraph) -> list[Partition]:
    """Return a partition for each device that has something to compute, and leave `whole` as it is."""
    graph = whole.copy()
    for node in graph.nodes:
        if node.op == "_Retval":
            node._assigned_device = node.inputs[0].node._assigned_device
        elif node.op in (EMIT, RENDEZVOUS_OP) and is_remote(node._assigned_device):
            node._assigned_device = CALLERS_DEVICE
    _read_references_in_time(graph)
    _copy_to_users(graph)
    insert_send_recv(graph)
    by_device: dict[str, list[Node]] = {}
    for node in graph.nodes:
        by_device.setdefault(node._assigned_device, []).append(node)
    parts = {device: graph.copy(nodes) for device, nodes in sorted(by_device.items())}
    return [
        Partition(device, part, _renumber(part, "_Arg"), _renumber(part, "_Retval")) for device, part in parts.items()
    ]


def _read_references_in_time(graph: DataflowGraph) -> None:
    """Make a node that reads another device's TF1 variable get its value only after its control inputs."""
    for node in graph.nodes:
        if node.control_inputs and node._node_class is not NodeClass.MERGE:
            for slot, port in enumerate(node.inputs):
                if port.is_ref and port.node._assigned_device != node._assigned_device:
                    read = add_in_place_of(port.node, "Identity", [port], {}, node.control_inputs)
                    graph._set_input(node, slot, Port(read, 0))


def _copy_to_users(graph: DataflowGraph) -> None:
    """Give each device its own copy of the constants, feeds and loop borders that it reads."""
    originals = {node: node for node in graph.nodes if _is_copied(node)}
    copies = {(node, node._assigned_device): node for node in originals}
    waiting = [edge for node in originals for edge in node.out_edges]
    while waiting:
        edge = waiting.pop()
        original, device = originals[edge.src], edge.dst._assigned_device
        if device == edge.src._assigned_device:
            continue
        if (original, device) not in copies:
            copy = copies[original, device] = _copy_on(original, device)
            originals[copy] = original
            waiting += [edge for edge in copy.in_edges if edge.src in originals]
        graph._move_edge(edge, Port(copies[original, device], 0))
    unread = list(originals)
    while unread:
        node = unread.pop()
        if node in originals and not node.out_edges and TARGET_ATTR not in node.attrs:
            unread += node.in_nodes
            graph.remove_node(node)
            del originals[node]


def _is_copied(node: Node) -> bool:
    """Return whether each device needs its own copy. No Recv can stand for a value that only some iterations have."""
    if is_invariant_enter(node):
        return not Port(node, 0).is_ref and node._output_types[0] is not dtypes.resource
    return node.op == "_Arg" or node._node_class in (NodeClass.CONSTANT, NodeClass.ENTER, NodeClass.NEXT_ITERATION)


def _copy_on(original: Node, device: str) -> Node:
    attrs = {name: value for name, value in original.attrs.items() if name != TARGET_ATTR}
    graph, op = original.graph, original.op.removeprefix("Ref")
    copy = graph.add_node(
        op, original.inputs, attrs, name=graph._unique_name(original.name), control_inputs=original.control_inputs
    )
    copy._assigned_device, copy._origin = device, original._origin
    return copy


def _renumber(graph: DataflowGraph, op: str) -> tuple[int, ...]:
    ends = by_index(graph, op)
    indices = tuple(node.attrs["index"] for node in ends)
    for index, node in enumerate(ends):
        node.attrs["index"] = index
    return indices
