"""Row fusion: a group that reduces along rows absorbs those that go on from its results, as in a layer norm.

Groups are visited in topological order, and those that reduce rows are numbered as they come. Each node is marked with
the highest number that it depends on. If all else that a group reads has a lower mark than some producer's number, no
path from that producer comes back to the group, and joining the two makes no cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from jitflow.fusion.candidates import Role, only_changes_rank, role_of, sizes_of, suits_row_fusion, without_ones
from jitflow.fusion.group import Group
from jitflow.graph.node import Node, Port
from jitflow.graph.order import forward_producers
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.layout import aligned_shapes
from jitflow.passes.edits import must_run

_MOST_CODE = 600
_CODE_FOR_A_PASS = 80

_Part = Group | Node  # a node stands alone if it is in no group


def fuse_rows(order: Iterable[Node], group_of: dict[Node, Group], context: Callable[[Node], object]) -> bool:
    """Join groups in place, each of nodes with the same `context`. Return whether any group reduces rows."""
    starts = {group for group in set(group_of.values()) if suits_row_fusion(group.domain or (), group.reduced)}
    if not starts:
        return False
    producers: dict[_Part, dict[_Part, None]] = {}
    for node in order:
        own = group_of.get(node, node)
        read = (group_of.get(producer, producer) for producer in forward_producers(node))
        producers.setdefault(own, {}).update(dict.fromkeys(part for part in read if part is not own))
    fusion = _RowFusion(group_of, context)
    for part in TopologicalSorter(producers).static_order():
        fusion.visit(part, part in starts)
    return True


class _RowFusion:
    def __init__(self, group_of: dict[Node, Group], context: Callable[[Node], object]) -> None:
        self._group_of, self._context = group_of, context
        self._numbers: dict[Group, int] = {}
        self._marks: dict[Node, int] = {}

    def visit(self, part: _Part, reduces_rows: bool) -> None:
        nodes = part.nodes if isinstance(part, Group) else [part]
        read = dict.fromkeys(self._group_of.get(node) for node in _producers(nodes))
        rows = sorted((group for group in read if group in self._numbers), key=self._numbers.__getitem__)
        mark = self._mark(_producers(nodes))
        if rows and isinstance(part, Node) and only_changes_rank(part) and not must_run(part):
            part = Group(without_ones(sizes_of(Port(part, 0)) or ()), code=1, nodes=[part])
        if isinstance(part, Group):
            # Reductions of one tensor that do not need each other, as of x and its square, are joined by their user.
            if joined := next((each for each in (rows, rows[-1:]) if each and self._can_join(part, each)), []):
                for other in [*joined[1:], part]:
                    joined[0].absorb(other, self._group_of)
                    joined[0].code += _CODE_FOR_A_PASS * bool(other.reduced)
                mark = self._numbers[joined[0]]
            elif reduces_rows:
                mark = self._numbers[part] = len(self._numbers) + 1
        self._marks |= dict.fromkeys(nodes, mark)

    def _mark(self, nodes: Iterable[Node]) -> int:
        return max((self._marks[node] for node in nodes), default=0)

    def _can_join(self, group: Group, rows: list[Group]) -> bool:
        domain, reduced = rows[0].domain or (), rows[0].reduced
        if any((each.domain, each.reduced) != (domain, reduced) for each in rows):
            return False
        if (group.domain, group.reduced) not in ((domain, reduced), (domain, ()), (domain[: reduced[0]], ())):
            return False
        if sum(each.code for each in [group, *rows]) > _MOST_CODE:
            return False
        inside, context = {node for each in rows for node in each.nodes}, self._context(group.nodes[0])
        outside = [node for node in _producers(group.nodes) if node not in inside]
        outside += [node for each in rows for node in _producers(each.nodes)]
        return (
            self._mark(outside) < self._numbers[rows[0]]
            and all(self._context(node) == context for node in [*inside, *group.nodes])
            and all(_reads_own_row(node, inside) for node in group.nodes)
        )


def _producers(nodes: list[Node]) -> list[Node]:
    inside = set(nodes)
    return [producer for node in nodes for producer in forward_producers(node) if producer not in inside]


def _reads_own_row(node: Node, inside: set[Node]) -> bool:
    """Return whether a node takes from those `inside` only their values at its own index, or for its own row."""
    if role_of(node) is Role.JOIN or not inside.isdisjoint(node.control_inputs):
        return False
    if not isinstance(node._definition, ElementwiseDef):
        return inside.isdisjoint(port.node for port in node.inputs[1:])
    shape = sizes_of(Port(node, 0)) or ()
    aligned = aligned_shapes(node._definition.layout_for(node.attrs), [sizes_of(port) or () for port in node.inputs])
    for port, own in zip(node.inputs, aligned, strict=True):
        padded = (1,) * (len(shape) - len(own)) + own
        along_loops = tuple(size for size, full in zip(padded, shape, strict=True) if full != 1)
        if port.node in inside and 1 in along_loops[: len(without_ones(own))]:
            return False
    return True
