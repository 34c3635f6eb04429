"""Replaces each instance of a collective by ordinary nodes on its members' devices.

Partitioning then carries the tensors, keyed by run and iteration. So instances cannot block or be mistaken for each
other, whichever a device reaches first. Every member combines the inputs in one order, and gets the very same result.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import OpError
from jitflow.graph.devices import parse_device
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.graph.order import topological_order
from jitflow.ops.flow.collectives import BROADCAST_RECEIVE, BROADCAST_SEND, GATHER, RANK_ATTR, REDUCE
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import add_constant, add_in_place_of, move_edge

_COLLECTIVES = frozenset([REDUCE, GATHER, BROADCAST_SEND, BROADCAST_RECEIVE])
_REDUCTIONS = {"Add": "Sum", "Mul": "Prod", "Min": "Min", "Max": "Max"}


def has_collectives(graph: DataflowGraph) -> bool:
    return any(node.op in _COLLECTIVES for node in graph.nodes)


def lower_collectives(graph: DataflowGraph, *, must_lower_all: bool) -> None:
    """A whole graph may have faulty instances that no run needs, or members that are still inside functions."""
    by_key: dict[tuple[int, int], list[Node]] = {}
    for node in topological_order(graph.nodes):
        if node.op in _COLLECTIVES:
            by_key.setdefault((node.attrs["group_key"], node.attrs["instance_key"]), []).append(node)
    for nodes in by_key.values():
        for members in _instances(nodes):
            fault = _fault(members)
            if not fault:
                _lower(sorted(members, key=_rank))
            elif must_lower_all:
                raise fault


def _instances(nodes: list[Node]) -> Iterable[Sequence[Node]]:
    """A key that is used again, as by a function that is called twice, pairs the devices' uses in order."""
    by_device: dict[str, list[Node]] = {}
    for node in nodes:
        by_device.setdefault(node.device or node.assigned_device, []).append(node)
    is_even = len(by_device) == nodes[0].attrs["group_size"] and len(set(map(len, by_device.values()))) == 1
    return zip(*by_device.values(), strict=True) if is_even else [nodes]


def _rank(node: Node) -> tuple[object, ...]:
    job, replica, task, kind, number = parse_device(node.assigned_device or node.device)
    return node.attrs.get(RANK_ATTR, 0), job or "", replica or 0, task or 0, kind or "", number or 0


def _fault(members: Sequence[Node]) -> OpError | None:
    first = members[0]
    for node in members:
        if _terms(node) != _terms(first):
            return node.error(f"it has the keys of '{first.name}', but another op, dtype, group_size or reduction")
    if len(members) != first.attrs["group_size"]:
        key, size = first.attrs["instance_key"], first.attrs["group_size"]
        return first.error(f"its group has {size} members, but this run has {len(members)} with instance_key {key}")
    if first.op == REDUCE and (
        first.attrs["merge_op"] not in _REDUCTIONS or first.attrs["final_op"] not in ("Id", "Div")
    ):
        return first.error(f"merge_op must be one of {', '.join(_REDUCTIONS)}, and final_op Id or Div")
    senders = sum(node.op == BROADCAST_SEND for node in members)
    if first.op in (BROADCAST_SEND, BROADCAST_RECEIVE) and senders != 1:
        return first.error(f"a broadcast needs one sender, but this has {senders}")
    return None


def _terms(node: Node) -> tuple[object, ...]:
    kind = BROADCAST_SEND if node.op == BROADCAST_RECEIVE else node.op
    return kind, *map(node.attrs.get, ("T", "group_size", "merge_op", "final_op"))


def _lower(members: Sequence[Node]) -> None:
    inputs = [_add(node, "Identity", node.inputs, node.control_inputs) for node in members if node.inputs]
    results: list[Port] = []
    for rank, node in enumerate(members):
        if node.op in (BROADCAST_SEND, BROADCAST_RECEIVE):
            attrs = {"shape": node.attrs["shape"]}
            results.append(Port(add_in_place_of(node, "EnsureShape", inputs, attrs, node.control_inputs), 0))
        elif node.op == GATHER:
            results.append(_add(node, "ConcatV2", [*inputs, _number(node, 0, dtypes.int32, inputs[rank])]))
        elif rank and len(members) > 2:
            results.append(_add(node, "Identity", results[:1]))  # a second step, but 2n transfers in place of n * n
        else:
            results.append(_reduced(node, inputs))
    for node, result in zip(members, results, strict=True):
        _replace(node, result)


def _reduced(node: Node, inputs: list[Port]) -> Port:
    if node.attrs["merge_op"] == "Add":
        merged = _add(node, "AddN", inputs)
    else:
        stacked = _add(node, "Pack", inputs)
        merged = _add(node, _REDUCTIONS[node.attrs["merge_op"]], [stacked, _number(node, 0, dtypes.int32, stacked)])
    if node.attrs["final_op"] == "Id":
        return merged
    return _add(node, "Div", [merged, _number(node, len(inputs), node.attrs["T"], merged)])


def _add(member: Node, op: str, inputs: Sequence[Port], after: Iterable[Node] = ()) -> Port:
    return Port(add_in_place_of(member, op, inputs, {}, after), 0)


def _number(member: Node, value: int, dtype: DType, beside: Port) -> Port:
    """A constant in the same loop and branch as `beside`."""
    return add_constant(member, np.array(value, dtype.dtype), dtype, [beside.node])


def _replace(member: Node, result: Port) -> None:
    graph = member.graph
    for edge in list(member.out_edges):
        move_edge(edge, result)
    result.node.attrs |= {name: member.attrs[name] for name in (TARGET_ATTR, "_class") if name in member.attrs}
    graph.remove_node(member)
    graph.rename(result.node, member.name)
