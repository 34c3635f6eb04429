"""Sorts nodes into nested boxes, for loops and name scopes, and opens as many of them as stay readable."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from jitflow.errors import NotFoundError, OpError
from jitflow.graph.frames import Frame, Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.pictures.markup import short_device

LABEL_ATTR = "_label"  # shown in place of a node's name

_MOST_BOXES = 120
_MOST_SIDE_BY_SIDE = 80  # in one box; the time for its layout grows much faster than this
_STRETCHES = 12
_MOST_DEPTH = 24

Step = str | Frame  # one level on the way to a node: a name scope or a loop


@dataclass(eq=False)
class Box:
    """A node, a name scope, a loop, or a stretch of neighbours that are too many to show."""

    label: str
    nodes: list[Node]  # all that are in it, at any depth
    loop: Frame | None = None
    is_stretch: bool = False
    children: list[Box] = field(default_factory=list)  # none unless it is open


def outline(graphs: Sequence[DataflowGraph], scope: str = "") -> Box:
    """Several graphs are the partitions of one. Only the nodes in `scope` are taken."""
    ways: dict[Node, tuple[Step, ...]] = {}
    for graph in graphs:
        ways |= _ways(graph, by_device=len(graphs) > 1)
    if scope := scope.rstrip("/"):
        ways = {node: way for node, way in ways.items() if f"{_name(node)}/".startswith(f"{scope}/")}
        if not ways:
            raise NotFoundError(f"no node is in the scope '{scope}'")
    return _Opener(ways).root()


def is_inlaid(node: Node) -> bool:
    """Constants would double the boxes, so they are only listed with the nodes that read them."""
    is_read = node.op == "Identity" and node.name.endswith("/read") and len(node.in_nodes) == 1  # a frozen variable
    return (node.in_nodes[0] if is_read else node).node_class is NodeClass.CONSTANT and bool(node.out_edges)


def _name(node: Node) -> str:
    """A fused region goes by the name of its last member, and so stays in that one's scope."""
    return node.attrs["region"].members[-1].name if node.op == FUSED_OP else node.name


def _ways(graph: DataflowGraph, by_device: bool) -> dict[Node, tuple[Step, ...]]:
    """The boxes around each node, outermost first."""
    frames = _frames(graph)
    starts: dict[Frame, tuple[tuple[Step, ...], list[str]]] = {frames.root: ((), [])}

    def way_to(scopes: list[str], frame: Frame) -> tuple[Step, ...]:
        way, covered = starts[frame]
        shared = next((i for i, (a, b) in enumerate(zip(scopes, covered, strict=False)) if a != b), len(covered))
        return (*way, *scopes[shared:])

    parents = [frames.root]
    for parent in parents:
        for frame in parent.children:
            scopes = frame.enters[0].name.split("/")[:-1]
            starts[frame] = (*way_to(scopes[:-1], parent), frame), scopes
        parents += parent.children
    ways = {}
    for node, frame in frames.of.items():
        if not is_inlaid(node):
            # The last step is the node's own name, which puts a variable `w` in one box with `w/Assign`.
            way = way_to(_name(node).split("/"), frames.entered.get(node, frame))[:_MOST_DEPTH]
            ways[node] = (short_device(node.assigned_device), *way) if by_device else way
    return ways


def _frames(graph: DataflowGraph) -> Frames:
    try:
        return find_frames(graph)
    except OpError:  # a picture of a broken graph helps to mend it
        root = Frame("", None)
        return Frames(root, dict.fromkeys(graph.nodes, root), {})


class _Opener:
    def __init__(self, ways: dict[Node, tuple[Step, ...]]) -> None:
        self._ways = ways
        self._depths: dict[Box, int] = {}  # how many steps of its nodes' ways a box stands for

    def root(self) -> Box:
        """Loops open first, and then the outer boxes before the inner ones, and the large before the small."""
        root = Box("", list(self._ways))
        self._depths[root] = 0
        room, ties = _MOST_BOXES, count()
        waiting = [((False, 0, 0, 0), root)]
        while waiting:
            (_, level, _, _), box = heapq.heappop(waiting)
            children = self._contents(box)
            if len(children) > room:
                continue
            box.children, room = children, room - len(children)
            for child in children:
                if len(child.nodes) > 1 and not child.is_stretch:
                    heapq.heappush(waiting, ((not child.loop, level + 1, -len(child.nodes), next(ties)), child))
        return root

    def _contents(self, box: Box) -> list[Box]:
        depth = self._depths[box]
        groups: dict[Step | Node, list[Node]] = {}
        for node in box.nodes:
            way = self._ways[node]
            groups.setdefault(way[depth] if depth < len(way) else node, []).append(node)
        children = [self._box(nodes, depth) for nodes in groups.values()]
        return children if len(children) <= _MOST_SIDE_BY_SIDE else list(_stretches(children))

    def _box(self, nodes: list[Node], depth: int) -> Box:
        """Scopes that hold nothing but each other are one box."""
        if len(nodes) == 1:
            return Box(str(nodes[0].attrs.get(LABEL_ATTR, _name(nodes[0]).rpartition("/")[2])), nodes)
        names, loop = [], None
        for step in self._ways[nodes[0]][depth:]:
            if loop or any(self._ways[node][depth : depth + 1] != (step,) for node in nodes):
                break
            if isinstance(step, Frame):
                loop = step
            names.append(step if isinstance(step, str) else _loop_name(step))
            depth += 1
        box = Box("/".join(names), nodes, loop)
        self._depths[box] = depth
        return box


def _loop_name(frame: Frame) -> str:
    return frame.enters[0].name.rpartition("/")[0].rpartition("/")[2] or frame.name


def _stretches(boxes: list[Box]) -> Iterable[Box]:
    """The largest boxes stay as they are, and the runs of others between them are merged."""
    total = sum(len(box.nodes) for box in boxes)
    length, run = -(-len(boxes) // _STRETCHES), []
    for box in boxes:
        is_large = len(box.nodes) * _STRETCHES * 2 > total
        if not is_large:
            run.append(box)
        if run and (is_large or len(run) == length or box is boxes[-1]):
            nodes = [node for each in run for node in each.nodes]
            yield Box(f"{run[0].label} … {run[-1].label}", nodes, is_stretch=True) if run[1:] else run[0]
            run = []
        if is_large:
            yield box
