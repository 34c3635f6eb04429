"""A collective's members exchange values along no edge, so each is given a stand-in that reads them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, Port
from jitflow.ops.flow.collectives import BROADCAST_RECEIVE, BROADCAST_SEND, GATHER, RANK_ATTR, REDUCE
from jitflow.passes.rewrite import add_constant, add_in_place_of, liveness_of

_MERGES = {"Add": "AddV2", "Mul": "Mul", "Min": "Minimum", "Max": "Maximum"}


def stand_ins(graph: DataflowGraph) -> Iterator[tuple[Node, Port]]:
    """Each member of a collective, and plain ops' version of its result."""
    instances: dict[tuple[int, int], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op in (REDUCE, GATHER, BROADCAST_SEND, BROADCAST_RECEIVE):
            instances[node.attrs["group_key"], node.attrs["instance_key"]].append(node)
    for members in instances.values():
        members.sort(key=lambda node: (node.attrs.get(RANK_ATTR, 0), node.device))
        if given := [port for node in members for port in node.inputs]:
            result = _result(members[0], given)
            yield from ((node, result) for node in members)


def _result(member: Node, given: list[Port]) -> Port:
    def add(op: str, *inputs: Port) -> Port:
        return Port(add_in_place_of(member, op, inputs, {}), 0)

    def number(value: int, dtype: dtypes.DType) -> Port:
        return add_constant(member, np.array(value, dtype), dtype, [liveness_of(given[0])])

    if len(given) == 1:
        return given[0]
    if member.op == GATHER:
        return add("ConcatV2", *given, number(0, dtypes.int32))
    merged = reduce(lambda a, b: add(_MERGES[member.attrs["merge_op"]], a, b), given)
    return add("Div", merged, number(len(given), member.attrs["T"])) if member.attrs["final_op"] == "Div" else merged
