"""Finds the collective ops in a graph, and which of them belong together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from jitflow.graph.devices import parse_device
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node, Port
from jitflow.graph.order import topological_order
from jitflow.ops.flow.collective_rendezvous import Keys, Participant, Terms
from jitflow.ops.flow.collectives import BROADCAST_RECEIVE, BROADCAST_SEND, GATHER, RANK_ATTR, REDUCE

_FIRST_VERSIONS = {
    op + version: op for op in (REDUCE, GATHER, BROADCAST_SEND, BROADCAST_RECEIVE) for version in ("", "V2")
}


class Member(NamedTuple):
    node: Node
    participant: Participant

    @property
    def given(self) -> list[Port]:
        """Return the member's input, if it has one."""
        return self.node.inputs[: _input_count(self.node)]

    @property
    def others(self) -> list[Port]:
        """Return a V2 op's keys, and then its tokens or its shape."""
        return self.node.inputs[_input_count(self.node) :]


def is_collective(node: Node) -> bool:
    return node.op in _FIRST_VERSIONS


def has_collectives(graph: DataflowGraph) -> bool:
    return any(map(is_collective, graph.nodes))


def find_instances(graph: DataflowGraph) -> list[list[Member]]:
    """Return each instance's members in the graph, by rank. One whose keys are not constant stands alone."""
    has_key_tensors = any(_FIRST_VERSIONS.get(node.op, node.op) != node.op for node in graph.nodes)
    by_keys: dict[Keys | Node, list[Member]] = {}
    for node in filter(is_collective, infer_statics(graph) if has_key_tensors else topological_order(graph.nodes)):
        member = _member(node)
        by_keys.setdefault(member.participant.keys or node, []).append(member)
    instances: dict[tuple[Keys | Node, int], list[Member]] = {}
    for keys, members in by_keys.items():
        for member in _with_uses(members):
            instances.setdefault((keys, member.participant.use), []).append(member)
    return [sorted(members, key=lambda member: member.participant.rank) for members in instances.values()]


def _member(node: Node) -> Member:
    op, attrs = _FIRST_VERSIONS[node.op], node.attrs
    others = node.inputs[_input_count(node) :]
    keys = _constant_keys(others) if others else Keys(attrs["group_size"], attrs["group_key"], attrs["instance_key"])
    terms = Terms(
        BROADCAST_SEND if op == BROADCAST_RECEIVE else op, attrs["T"], attrs.get("merge_op"), attrs.get("final_op")
    )
    return Member(node, Participant(node.name, _rank(node), terms, op == BROADCAST_SEND, keys))


def _input_count(node: Node) -> int:
    return int(not node.op.startswith(BROADCAST_RECEIVE))


def _constant_keys(ports: list[Port]) -> Keys | None:
    values = [static_of(port).value for port in ports[: len(Keys._fields)]]
    numbers = [value.item() for value in values if value is not None and value.shape == ()]
    return Keys(*numbers) if len(numbers) == len(values) else None


def _rank(node: Node) -> tuple[Any, ...]:
    """Return a member's rank. Its requested device comes first, so that soft placement changes no answer."""
    parts = zip(parse_device(node.device), parse_device(node._assigned_device), ("", 0, 0, "", 0), strict=True)
    return node.attrs.get(RANK_ATTR, 0), *(next(each for each in part if each is not None) for part in parts)


def _with_uses(members: list[Member]) -> Iterator[Member]:
    """Number each device's uses of the same keys, as in a function that is called twice, so that they pair up."""
    keys, ranks = members[0].participant.keys, {member.participant.rank for member in members}
    is_unplaced = len(ranks) == 1 and not any(
        member.node.device or RANK_ATTR in member.node.attrs for member in members
    )
    uses: Counter[tuple[Any, ...]] = Counter()
    for index, member in enumerate(members):
        rank = (*member.participant.rank, index % max(keys.size, 1) if keys and is_unplaced else 0)
        yield member._replace(participant=member.participant._replace(rank=rank, use=uses[rank]))
        uses[rank] += 1
