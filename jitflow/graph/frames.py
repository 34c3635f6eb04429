"""Finds the loop in which each node runs.

Two loops may share a frame name, as two copies of one graph do. So each Enter starts a frame of its own, and frames
are joined where an edge shows them to be the same.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

from jitflow.errors import OpError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.graph.order import find_root, forward_producers, topological_order

MOST_NESTED_LOOPS = 100


class Frame:
    def __init__(self, name: str, parent: Frame | None, parallel_iterations: int = 1) -> None:
        self.name, self.parallel_iterations = name, parallel_iterations
        self._parent = weakref.ref(parent) if parent else None  # weak, as the parent holds its children
        self.children: list[Frame] = []
        self.nodes: list[Node] = []  # those that run here, in topological order
        self.enters: list[Node] = []  # they run in the parent
        self.exits: list[Node] = []  # they run here

    @property
    def parent(self) -> Frame | None:
        return self._parent() if self._parent else None

    @property
    def nest(self) -> list[Frame]:
        """Return the loops from the outermost one to this one."""
        loops, frame = [], self
        while frame.parent:
            loops.append(frame)
            frame = frame.parent
        return loops[::-1]

    @property
    def variable_enters(self) -> list[Node]:
        return [enter for enter in self.enters if not enter.attrs["is_constant"]]

    @property
    def next_iterations(self) -> list[Node]:
        return [node for node in self.nodes if node._node_class is NodeClass.NEXT_ITERATION]

    @property
    def tests(self) -> list[Node]:
        return [node for node in self.nodes if node._node_class is NodeClass.LOOP_COND]

    @property
    def test(self) -> Node | None:
        """Return the LoopCond of a loop that has just one, and has a variable for it to act on."""
        return tests[0] if self.variable_enters and len(tests := self.tests) == 1 else None

    def add_child(self, child: Frame) -> None:
        child._parent = weakref.ref(self)
        self.children.append(child)

    def __repr__(self) -> str:
        return f"the loop '{self.name}'" if self.parent else "the top level"


class Frames(NamedTuple):
    root: Frame
    of: dict[Node, Frame]  # where each node runs, in topological order
    entered: dict[Node, Frame]  # for each Enter

    def of_outputs(self, node: Node) -> Frame:
        """Return the frame to which a node's edges lead."""
        frame = self.entered.get(node) or self.of[node]
        return frame.parent or frame if node._node_class is NodeClass.EXIT else frame

    def loops_around(self, nodes: Iterable[Node]) -> set[Frame]:
        """Return the loops that hold any of these nodes, at any depth."""
        loops: set[Frame] = set()
        for node in nodes:
            frame = self.of[node]
            while frame.parent and frame not in loops:
                loops.add(frame)
                frame = frame.parent
        return loops


def find_frames(graph: DataflowGraph) -> Frames:
    """Return each node's frame. Raise on a cycle, or on an edge that enters or leaves a loop in the wrong way."""
    order = topological_order(graph.nodes)
    root = Frame("", None)
    if not any(node._node_class in _BORDER_CLASSES for node in order):
        root.nodes = order
        return Frames(root, dict.fromkeys(order, root), {})
    finder = _Finder(root)
    for node in order:
        finder.visit(node)
    for node in order:
        if node._node_class is NodeClass.MERGE:
            finder.join_producers(node, node.in_nodes)
    return finder.settled()


_BORDER_CLASSES = (NodeClass.ENTER, NodeClass.EXIT, NodeClass.NEXT_ITERATION)


class _Finder:
    def __init__(self, root: Frame) -> None:
        self._found = Frames(root, {}, {})
        self._joined: dict[Frame, Frame] = {}
        self._depths = {root: 0}

    def visit(self, node: Node) -> None:
        found = self._found
        producers = forward_producers(node)
        frame = found.of[node] = found.of_outputs(producers[0]) if producers else found.root
        self.join_producers(node, producers)
        if node._node_class is NodeClass.ENTER:
            found.entered[node] = self._new_frame(node, frame)
        elif frame is found.root and node._node_class in _BORDER_CLASSES:
            raise node._error("it is not inside a loop: no Enter leads to it")

    def join_producers(self, node: Node, producers: list[Node]) -> None:
        frame = self._found.of[node]
        for producer in producers:
            other = self._found.of_outputs(producer)
            if other is not frame and not self._join(frame, other):
                raise self._mixed_error(node, producer)

    def settled(self) -> Frames:
        of = {node: find_root(self._joined, frame) for node, frame in self._found.of.items()}
        entered = {node: find_root(self._joined, frame) for node, frame in self._found.entered.items()}
        for node, frame in of.items():
            frame.nodes.append(node)
            if node._node_class is NodeClass.EXIT:
                frame.exits.append(node)
        for node, frame in entered.items():
            if not frame.enters:
                of[node].add_child(frame)
            frame.enters.append(node)
            frame.parallel_iterations = min(frame.parallel_iterations, node.attrs["parallel_iterations"])
        return Frames(self._found.root, of, entered)

    def _new_frame(self, enter: Node, parent: Frame) -> Frame:
        frame = Frame(enter.attrs["frame_name"], parent, enter.attrs["parallel_iterations"])
        if frame.parallel_iterations < 1:
            raise enter._error(f"parallel_iterations must be at least 1, not {frame.parallel_iterations}")
        self._depths[frame] = self._depths[parent] + 1
        if self._depths[frame] > MOST_NESTED_LOOPS:
            raise enter._error(f"loops may be nested at most {MOST_NESTED_LOOPS} deep")
        return frame

    def _join(self, a: Frame, b: Frame) -> bool:
        """Make two frames one, and so their parents too, if their names agree all the way out."""
        while (a := find_root(self._joined, a)) is not (b := find_root(self._joined, b)):
            if a.parent is None or b.parent is None or a.name != b.name or self._depths[a] != self._depths[b]:
                return False
            self._joined[b] = a
            a, b = a.parent, b.parent
        return True

    def _mixed_error(self, node: Node, producer: Node) -> OpError:
        found = self._found
        first = next(iter(forward_producers(node)), None)
        here = f"'{first.name}' comes from {found.of[node]}" if first else "the node itself is at the top level"
        there = f"'{producer.name}' comes from {found.of_outputs(producer)}"
        return node._error(
            f"its inputs are in different frames: {here}, but {there}. "
            "A tensor gets into a loop only through Enter, and out of it only through Exit"
        )
