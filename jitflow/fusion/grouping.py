"""Which nodes are fused with which, found in linear time and so that no cycle can form.

A node's level counts the fusion barriers on the longest path to it. A path that leaves a group of one level can only
come back to a higher one, so connected nodes of one level are safe to join. So is a group with its only consumer.
"""

from __future__ import annotations

from collections.abc import Iterator

from jitflow.fusion.candidates import Role, broadcasts, operands_of, reduced_loops, role_of, sizes_of, without_ones
from jitflow.fusion.group import Group
from jitflow.fusion.rows import fuse_rows
from jitflow.graph.frames import Frames
from jitflow.graph.inference import known_shape, static_of
from jitflow.graph.node import Node, Port
from jitflow.graph.order import find_root, forward_producers
from jitflow.graph.predicates import find_async_dependencies, find_predicates
from jitflow.ir.expressions import Extents, cost_of_op
from jitflow.kernels.maths.broadcasting import MOST_OPERANDS
from jitflow.passes.edits import must_run

# Bounds on a region's instructions, which keep each compile quick. Those on vectors are emitted many times over.
_MOST_SCALAR_CODE = 1200
_MOST_VECTOR_CODE = 300
_MOST_CODE_FOR_AN_OP = 50


def find_groups(frames: Frames) -> list[Group]:
    """Return groups of one node or more, each in topological order."""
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
        self._group_of: dict[Node, Group] = {}

    def groups(self) -> list[Group]:
        if not self._roles:
            return []
        for node in self._frames.of:
            self._place(node)
        for group in sorted(self._cut_into_groups(), key=lambda group: self._levels[group.nodes[0]])[::-1]:
            self._join_only_user(group, mixes=False)
        has_rows = fuse_rows(self._frames.of, self._group_of, self._context)
        if has_rows or {Role.MAP, Role.FREE_MAP} <= set(self._roles.values()):
            for group in reversed(self._in_order()):
                self._join_only_user(group, mixes=True)
        return self._in_order()

    def _in_order(self) -> list[Group]:
        """Return the groups, with the nodes of each put in topological order."""
        members: dict[Group, list[Node]] = {}
        for node in self._frames.of:
            if group := self._group_of.get(node):
                group.nodes = members.setdefault(group, [])
                group.nodes.append(node)
        return list(members)

    def _context(self, node: Node) -> object:
        """Return what nodes must agree on if none is to be held up, moved or made dead by the others."""
        return node._assigned_device, self._predicates[node], self._awaited[node]

    def _role(self, node: Node) -> Role | None:
        role = role_of(node)
        # A compiled loop keeps its scalars in registers, which a region's buffers would only hinder.
        is_loop_scalar = role is Role.MAP and self._frames.of[node].parent and static_of(Port(node, 0)).shape == ()
        return None if role is None or is_loop_scalar or must_run(node) else role

    def _can_feed(self, source: Node, node: Node, in_formula: bool = False) -> bool:
        """Return whether `node` could take each of `source`'s elements as it is computed, and computed only once."""
        giving, taking = self._roles.get(source), self._roles.get(node)
        if not taking or giving not in (Role.MAP, Role.FREE_MAP):
            return False
        if source in node.control_inputs or source._assigned_device != node._assigned_device:
            return False
        if self._predicates[source] != self._predicates[node]:
            return False
        if in_formula:
            return static_of(Port(source, 0)).shape == static_of(Port(node, 0)).shape
        if Role.FREE_MAP in (giving, taking):
            return False
        if taking is Role.JOIN:
            return Port(source, 0) in operands_of(node)
        return self._domains[source] == self._domains[node] and (taking is giving or node.inputs[0].node is source)

    def _place(self, node: Node) -> None:
        """Give the node its level, and join it to the nodes of that level that can feed it."""
        sources, levels = forward_producers(node), self._levels
        is_open = self._roles.get(node) in (Role.MAP, Role.REDUCE, Role.SOFTMAX)
        feeding = {
            s for s in sources if is_open and self._can_feed(s, node) and self._awaited[s] == self._awaited[node]
        }
        levels[node] = max([levels[s] + (s in self._roles and s not in feeding) for s in sources], default=0)
        for source in feeding:
            leader, own = find_root(self._leaders, source), find_root(self._leaders, node)
            if levels[source] == levels[node] and leader is not own:
                self._leaders[own] = leader

    def _cut_into_groups(self) -> Iterator[Group]:
        """Yield the groups that can each be one kernel.

        Cuts follow the topological order, so they make no cycle. A reduction along other axes stays alone.
        """
        open_groups: dict[Node, Group] = {}
        for node, role in self._roles.items():
            leader, code = find_root(self._leaders, node), min(cost_of_op(node.op), _MOST_CODE_FOR_AN_OP)
            axes = reduced_loops(node) if role in (Role.REDUCE, Role.SOFTMAX) else ()
            group = open_groups.get(leader)
            if group is None or group.code + code > _most_code(group):
                group = open_groups[leader] = Group(self._domains[node], role is Role.FREE_MAP)
            elif axes and group.reduced not in ((), axes):
                group = Group(self._domains[node])
            group.nodes.append(node)
            group.code, group.reduced = group.code + code, group.reduced or axes
            self._group_of[node] = group
            if len(group.nodes) == 1:
                yield group

    def _join_only_user(self, group: Group, mixes: bool) -> None:
        """Merge a group into its only user.

        With `mixes`, a group whose sizes are symbols may become part of a formula.
        """
        leaving = self._edges_out(group)
        targets = {self._group_of.get(user) for _, user in leaving}
        target = targets.pop() if len(targets) == 1 else None
        if target is None or group.reduced or target.code + group.code > _most_code(group):
            return
        in_formula = group.is_formula or target.is_formula
        if not all(self._can_feed(node, user, in_formula) for node, user in leaving):
            return
        if group.is_formula != target.is_formula:
            nest = target if group.is_formula else group
            is_plain = all(broadcasts(node) and known_shape(Port(node, 0)) is None for node in nest.nodes)
            if not mixes or not is_plain or len({node for node, _ in self._edges_out(target)}) != 1:
                return
        if not in_formula or len(target.operands_with(group)) <= MOST_OPERANDS:
            target.absorb(group, self._group_of)

    def _edges_out(self, group: Group) -> list[tuple[Node, Node]]:
        return [
            (node, user) for node in group.nodes for user in node.out_nodes if self._group_of.get(user) is not group
        ]


def _most_code(group: Group) -> int:
    return _MOST_SCALAR_CODE if group.domain == () else _MOST_VECTOR_CODE


def _domain(node: Node, role: Role) -> Extents | None:
    """Return the sizes of the loops that the node runs in, where there is one nest of them."""
    sizes = None if role is Role.FREE_MAP else sizes_of(node.inputs[0] if role is Role.REDUCE else Port(node, 0))
    return sizes and without_ones(sizes)
