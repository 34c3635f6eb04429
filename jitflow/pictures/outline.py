"""Sorts nodes into nested boxes, for loops and name scopes, and opens as many of them as stay readable."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from jitflow.errors import NotFoundError, OpError
from jitflow.graph.frames import Frame, Frames, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, is_variable
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.pictures.markup import short_device
from jitflow.pictures.plumbing import has_box

LABEL_ATTR = "_label"  # shown in place of a node's name

_STRETCHES = 12
_MOST_IN_A_VARIABLE = 24
_MOST_DEPTH = 24

Level = str | Frame  # one level of the path to a node: a name scope or a loop


@dataclass(eq=False)
class Box:
    """A node, a name scope, a loop, or a stretch of neighbours that are too many to show."""

    label: str
    nodes: list[Node]  # all that are in it, at any depth
    loop: Frame | None = None
    is_stretch: bool = False
    is_variable: bool = False  # with the nodes that give it its first value
    children: list[Box] = field(default_factory=list)  # none unless it is open


class Outline:
    """Several graphs are the partitions of one. Only the nodes in `scope` are taken."""

    def __init__(self, graphs: Sequence[DataflowGraph], scope: str = "") -> None:
        paths: dict[Node, tuple[Level, ...]] = {}
        for graph in graphs:
            paths |= _paths(graph, by_device=len(graphs) > 1)
        if scope := scope.rstrip("/"):
            paths = {node: path for node, path in paths.items() if f"{_name(node)}/".startswith(f"{scope}/")}
            if not paths:
                raise NotFoundError(f"no node is in the scope '{scope}'")
        self._paths, self.nodes = paths, list(paths)

    def boxes(self, most: int) -> list[Box]:
        """Return no more than about `most` new boxes, each before its children."""
        return _Opener(self._paths, most).boxes()


def _name(node: Node) -> str:
    """Return a node's name. A fused region takes its last member's, and so stays in that one's scope."""
    return node.attrs["region"].members[-1].name if node.op == FUSED_OP else node.name


def _label(node: Node, path: tuple[Level, ...]) -> str:
    """Return a node's label, with the scopes in which it is alone. Feeds and fetches go by their tensors."""
    if LABEL_ATTR in node.attrs:
        return str(node.attrs[LABEL_ATTR])
    names = [level for level in path[:-1] if isinstance(level, str)] + [_name(node).rpartition("/")[2]]
    return str(node.attrs.get("_tensor", "")).removesuffix(":0") or "/".join(names)


def _paths(graph: DataflowGraph, by_device: bool) -> dict[Node, tuple[Level, ...]]:
    """Return the boxes around each node, outermost first."""
    frames = _frames(graph)
    starts: dict[Frame, tuple[tuple[Level, ...], list[str]]] = {frames.root: ((), [])}

    def path_to(scopes: list[str], frame: Frame) -> tuple[Level, ...]:
        path, covered = starts[frame]
        shared = next((i for i, (a, b) in enumerate(zip(scopes, covered, strict=False)) if a != b), len(covered))
        return (*path, *scopes[shared:])

    parents = [frames.root]
    for parent in parents:
        for frame in parent.children:
            scopes = frame.enters[0].name.split("/")[:-1]
            starts[frame] = (*path_to(scopes[:-1], parent), frame), scopes
        parents += parent.children
    paths = {}
    for node, frame in frames.of.items():
        if has_box(node):
            # The last level is the node's own name, which puts a variable `w` in one box with `w/Assign`.
            path = path_to(_name(node).split("/"), frames.entered.get(node, frame))[:_MOST_DEPTH]
            paths[node] = (short_device(node._assigned_device), *path) if by_device else path
    return paths


def _frames(graph: DataflowGraph) -> Frames:
    try:
        return find_frames(graph)
    except OpError:  # a picture of a broken graph helps to mend it
        root = Frame("", None)
        return Frames(root, dict.fromkeys(graph.nodes, root), {})


class _Opener:
    def __init__(self, paths: dict[Node, tuple[Level, ...]], most: int) -> None:
        self._paths, self._most = paths, most
        self._depths: dict[Box, int] = {}  # how many levels of its nodes' paths a box stands for

    def boxes(self) -> list[Box]:
        """Open the loops first, and then the outer boxes before the inner ones, and the large before the small."""
        root = Box("", list(self._paths))
        self._depths[root] = 0
        boxes: list[Box] = []
        ties = count()
        waiting = [((False, 0, 0, 0), root)]
        while waiting:
            (_, level, _, _), box = heapq.heappop(waiting)
            children = self._contents(box)
            if len(boxes) + len(children) > self._most and len(box.nodes) < len(root.nodes):
                continue
            box.children = children
            boxes += children
            for child in children:
                if len(child.nodes) > 1 and not child.is_stretch and not child.is_variable:
                    heapq.heappush(waiting, ((not child.loop, level + 1, -len(child.nodes), next(ties)), child))
        return boxes

    def _contents(self, box: Box) -> list[Box]:
        depth = self._depths[box]
        groups: dict[Level | Node, list[Node]] = {}
        for node in box.nodes:
            path = self._paths[node]
            groups.setdefault(path[depth] if depth < len(path) else node, []).append(node)
        children = [self._box(nodes, depth) for nodes in groups.values()]
        return children if len(children) <= self._most else list(_stretches(children))

    def _box(self, nodes: list[Node], depth: int) -> Box:
        """Return the box of these nodes. Scopes that hold nothing but each other are one box."""
        if len(nodes) == 1:
            return Box(_label(nodes[0], self._paths[nodes[0]][depth:]), nodes)
        names, loop = [], None
        for level in self._paths[nodes[0]][depth:]:
            if loop or any(self._paths[node][depth : depth + 1] != (level,) for node in nodes):
                break
            if isinstance(level, Frame):
                loop = level
            names.append(level if isinstance(level, str) else _loop_name(level))
            depth += 1
        is_one_variable = any(is_variable(node) and len(self._paths[node]) == depth for node in nodes)
        box = Box("/".join(names), nodes, loop, is_variable=is_one_variable and len(nodes) <= _MOST_IN_A_VARIABLE)
        self._depths[box] = depth
        return box


def _loop_name(frame: Frame) -> str:
    return frame.enters[0].name.rpartition("/")[0].rpartition("/")[2] or frame.name


def _stretches(boxes: list[Box]) -> Iterable[Box]:
    """Yield the largest boxes as they are, and merge the runs of others between them."""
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
