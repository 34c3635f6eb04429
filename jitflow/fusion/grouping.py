"""Which nodes are fused with which, found in linear time and so that no cycle can form.

A node's level counts the fusion barriers on the longest path to it. A path that leaves a group of one level can only
come back to a higher one, so connected nodes of one level are safe to join. So is a group with its only consumer.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

from jitflow.fusion.candidates import Role, axes_of_reduction, operands_of, role_of, without_ones
from jitflow.graph.frames import Frames
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.graph.order import forward_producers
from jitflow.graph.predicates import find_async_dependencies, find_predicates
from jitflow.ir.expressions import cost_of_op
from jitflow.kernels.maths.broadcasting import MOST_OPERANDS
from jitflow.ops.attrs import Shape
from jitflow.ops.maths.layout import Dims
from jitflow.passes.edits import must_run

# Bounds on a region's instructions, which keep each compile quick. Those on vectors are emitted many times over.
_MOST_SCALAR_CODE = 1200
_MOST_VECTOR_CODE = 300
_MOST_CODE_FOR_AN_OP = 50


@dataclass(eq=False)
class _Group:
    nodes: list[Node] = field(default_factory=list)
    code: int = 0
    reduced: Dims | None = None  # the axes along which its reductions run
    operands: set[Port] = field(default_factory=set)  # kept for free maps, whose kernel takes only so many


def find_groups(frames: Frames) -> list[list[Node]]:
    """Groups of one node or more, each in topological order."""
    return _Grouping(frames).groups()


class _Grouping:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._roles = {node: role for node in frames.of if (role := self._role(node))}
        self._predicates = find_predicates(frames) if self._roles else {}
        self._awaited = find_async_dependencies(frames) if self._roles else {}
        self._domains = {node: _domain(node, role) for node, role in self._roles.items()}
        self._levels: dict[Node, int] = {}
        self._leaders: dict[Node, Node] = {}
        self._group_of: dict[Node, _Group] = {}

    def groups(self) -> list[list[Node]]:
        if not self._roles:
            return []
        for node in self._frames.of:
            self._place(node)
        for group in sorted(self._cut_into_groups(), key=lambda group: self._levels[group.nodes[0]])[::-1]:
            self._join_only_consumer(group)
        members: dict[_Group, list[Node]] = {}
        for node in self._roles:
            members.setdefault(self._group_of[node], []).append(node)
        return list(members.values())

    def _role(self, node: Node) -> Role | None:
        role = role_of(node)
        # A compiled loop keeps its scalars in registers, which a region's buffers would only hinder.
        is_loop_scalar = role is Role.MAP and self._frames.of[node].parent and static_of(Port(node, 0)).shape == ()
        return None if role is None or is_loop_scalar or must_run(node) else role

    def _can_feed(self, source: Node, node: Node) -> bool:
        """Whether `node` could take each of `source`'s elements as it is computed, and computed only once."""
        giving, taking = self._roles.get(source), self._roles.get(node)
        if (
            not taking
            or giving not in (Role.MAP, Role.FREE_MAP)
            or (giving is Role.FREE_MAP) != (taking is Role.FREE_MAP)
        ):
            return False
        if source in node.control_inputs or source._assigned_device != node._assigned_device:
            return False
        if self._predicates[source] != self._predicates[node]:
            return False
        if taking is Role.JOIN:
            return Port(source, 0) in operands_of(node)
        return self._domains[source] == self._domains[node] and (taking is giving or node.inputs[0].node is source)

    def _place(self, node: Node) -> None:
        """Give the node its level, and join it to the nodes of that level that can feed it."""
        sources, levels = forward_producers(node), self._levels
        is_open = self._roles.get(node) in (Role.MAP, Role.REDUCE)
        feeding = {
            s for s in sources if is_open and self._can_feed(s, node) and self._awaited[s] == self._awaited[node]
        }
        levels[node] = max([levels[s] + (s in self._roles and s not in feeding) for s in sources], default=0)
        for source in feeding:
            if levels[source] == levels[node] and (leader := self._leader(source)) is not (own := self._leader(node)):
                self._leaders[own] = leader

    def _leader(self, node: Node) -> Node:
        leaders = self._leaders
        while node in leaders:
            leaders[node] = leaders.get(leaders[node], leaders[node])
            node = leaders[node]
        return node

    def _cut_into_groups(self) -> Iterator[_Group]:
        """Cuts follow the topological order, so they make no cycle. A reduction along other axes stays alone."""
        open_groups: dict[Node, _Group] = {}
        for node, role in self._roles.items():
            leader, code = self._leader(node), min(cost_of_op(node.op), _MOST_CODE_FOR_AN_OP)
            axes = _reduced_among_loops(node) if role is Role.REDUCE else None
            group = open_groups.get(leader)
            if group is None or group.code + code > self._most_code(node):
                group = open_groups[leader] = _Group()
            elif axes and group.reduced not in (None, axes):
                group = _Group()
            group.nodes.append(node)
            group.code, group.reduced = group.code + code, group.reduced or axes or None
            if role is Role.FREE_MAP:
                group.operands.update(node.inputs)
            self._group_of[node] = group
            if len(group.nodes) == 1:
                yield group

    def _most_code(self, node: Node) -> int:
        return _MOST_SCALAR_CODE if self._domains[node] == () else _MOST_VECTOR_CODE

    def _join_only_consumer(self, group: _Group) -> None:
        leaving = [
            (node, reader)
            for node in group.nodes
            for reader in node.out_nodes
            if self._group_of.get(reader) is not group
        ]
        targets = {self._group_of.get(reader) for _, reader in leaving}
        target = targets.pop() if len(targets) == 1 else None
        if target is None or not all(self._can_feed(node, reader) for node, reader in leaving):
            return
        operands = (target.operands | group.operands) - {Port(group.nodes[0], 0)}
        if target.code + group.code <= self._most_code(group.nodes[0]) and len(operands) <= MOST_OPERANDS:
            target.code, target.operands = target.code + group.code, operands
            self._group_of.update(dict.fromkeys(group.nodes, target))


def _domain(node: Node, role: Role) -> Shape:
    """The sizes of the loops that the node runs in."""
    shape = static_of(node.inputs[0] if role is Role.REDUCE else Port(node, 0)).shape
    return shape if role is Role.FREE_MAP else without_ones(cast(Dims, shape))


def _reduced_among_loops(node: Node) -> Dims:
    """A reduction's axes, numbered without those of size 1, which get no loop."""
    axes, shape = axes_of_reduction(node), known_shape(node.inputs[0]) or ()
    looped = [axis for axis, size in enumerate(shape) if size != 1]
    return tuple(position for position, axis in enumerate(looped) if axis in axes)
