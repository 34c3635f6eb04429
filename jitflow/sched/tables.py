"""Lowers a plan's graph to the integer tables that the drain reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.graph.frames import Frame, Frames
from jitflow.graph.node import CONTROL_SLOT, Node, NodeClass, traits_of
from jitflow.native.arrays import Constant
from jitflow.native.language import WORD, Struct
from jitflow.sched.compiled import layout
from jitflow.sched.compiled.layout import Activation, EdgeInfo, FrameInfo, Iteration, NodeInfo

_KIND_OF_CLASS = {
    NodeClass.SWITCH: layout.SWITCH,
    NodeClass.MERGE: layout.MERGE,
    NodeClass.ENTER: layout.ENTER,
    NodeClass.EXIT: layout.EXIT,
    NodeClass.NEXT_ITERATION: layout.NEXT_ITERATION,
    NodeClass.LOOP_COND: layout.FORWARD,
    NodeClass.IDENTITY: layout.FORWARD,
    NodeClass.CONTROL_TRIGGER: layout.NOTHING,
    NodeClass.CONSTANT: layout.VALUE,
}
_KIND_OF_OP = {"NoOp": layout.NOTHING, "_Arg": layout.ARGUMENT, "_Retval": layout.RESULT}

Edge = tuple[int, Node, int]  # the output, and the node and input that it leads to


def kind_of(node: Node) -> int:
    if node._definition and node._definition.source:
        return layout.VALUE
    usual = layout.FORWARD if traits_of(node).forwards else layout.KERNEL
    kind = _KIND_OF_CLASS.get(node._node_class, _KIND_OF_OP.get(node.op, usual))
    return layout.INVARIANT if kind == layout.ENTER and node.attrs["is_constant"] else kind


def members_of(node: Node) -> Sequence[Node]:
    """Return the nodes that a compiled loop calls through the tables."""
    return node.attrs["loop"].members if traits_of(node).compiled_loop else ()


class Rows:
    """An array of structs, with a column for each field."""

    def __init__(self, struct: type[Struct], count: int) -> None:
        self._struct = struct
        self.words = np.zeros((count, struct.BYTES // WORD), np.int64)
        self._address = self.words.ctypes.data

    def __getitem__(self, name: str) -> Array:
        return self.words[:, self._struct.LAYOUT[name].offset // WORD]

    def __setitem__(self, name: str, values: Any) -> None:
        self[name][...] = values

    def address(self, index: Any = 0) -> Any:
        return self._address + index * self._struct.BYTES


@dataclass
class _Wiring:
    """The edges that the drain follows. A constant operand needs none: it stands in its slot from the start."""

    edges: dict[Node, list[Edge]] = field(default_factory=dict)
    preset: dict[Node, list[tuple[int, Node]]] = field(default_factory=dict)
    waits_for: dict[Node, int] = field(default_factory=dict)

    def connect(self, node: Node, is_in_loop: bool) -> None:
        self.edges.setdefault(node, [])
        sources: set[Node] = set()
        controls = dict(node.control_inputs)
        skipped: list[Node] = []
        for slot, (source, output) in enumerate(node.inputs):
            constant = None if node._node_class is NodeClass.MERGE else _constant_behind(source)
            if constant:
                self.preset.setdefault(node, []).append((slot, constant))
                controls |= source.control_inputs
                skipped.append(source)
            else:
                self.edges.setdefault(source, []).append((output, node, slot))
                sources.add(source)
        if is_in_loop and skipped and not sources and not controls:
            controls[skipped[0]] = None  # something must start the node in each iteration
        if node._node_class is not NodeClass.MERGE:
            controls = {source: None for source in controls if source not in sources}
        for source in controls:
            self.edges.setdefault(source, []).append((CONTROL_SLOT, node, 0))
        if node._node_class is NodeClass.MERGE:
            self.waits_for[node] = len(controls) * layout.MERGE_CONTROL + 1
        else:
            self.waits_for[node] = len(node.inputs) - len(skipped) + len(controls)


def _constant_behind(node: Node) -> Node | None:
    if node._node_class is NodeClass.CONSTANT:
        return node
    while node._node_class is NodeClass.ENTER and node.attrs["is_constant"] and not node.control_inputs:
        node = node.inputs[0].node
    return node if node._node_class is NodeClass.CONSTANT and not node.control_inputs else None


class Tables:
    """A plan's integer tables. Row i of `node_rows` is for `nodes[i]`, and row i of `frame_rows` for `frames[i]`."""

    def __init__(self, frames: Frames, handle_of: Callable[[Node], int], threads: int) -> None:
        self._owned: list[Any] = []
        self._handle_of = handle_of
        self._wiring = _Wiring()
        for node, frame in frames.of.items():
            self._wiring.connect(node, frame.parent is not None)
        self.frames = [frames.root]
        for frame in self.frames:
            self.frames += frame.children
        self._running = {frame: [node for node in frame.nodes if self._must_run(node)] for frame in self.frames}
        self.nodes = [node for frame in self.frames for node in self._running[frame]]
        scheduled = list(self.nodes)
        self.nodes += [member for node in scheduled for member in members_of(node)]
        self.index_of = {node: index for index, node in enumerate(self.nodes)}
        self.node_rows = Rows(NodeInfo, len(self.nodes))
        self.frame_rows = Rows(FrameInfo, len(self.frames))
        self._offsets: dict[Node, int] = {}
        self._adopted: dict[Node, NodeInfo] = {}
        self._fill_nodes(threads)
        for index, frame in enumerate(self.frames):
            self._fill_frame(index, frame)
        self._fill_edges(scheduled)
        self.first_ready = [self._offsets[n] for n in self._running[frames.root] if not self._wiring.waits_for[n]]
        del self._handle_of  # a cycle with its owner would keep the variables of a dropped session alive

    def keep(self, words: Iterable[int]) -> int:
        """Return the address of a copy of these words, which lasts as long as the tables."""
        self._owned.append(array := np.fromiter(words, np.int64))
        return array.ctypes.data

    def info_of(self, node: Node) -> NodeInfo:
        return self._adopted[node] if node in self._adopted else NodeInfo(self.node_rows.address(self.index_of[node]))

    def adopt(self, other: Tables) -> None:
        """Number the nodes and frames of other tables after these, so that a run of these may contain them."""
        other.node_rows["index"] += len(self.nodes)
        other.frame_rows["index"] += len(self.frames)
        self._adopted |= {node: other.info_of(node) for node in other.nodes}
        self.index_of |= {node: index for index, node in enumerate(other.nodes, len(self.nodes))}
        self.nodes += other.nodes
        self.frames += other.frames

    def _must_run(self, node: Node) -> bool:
        return node._node_class is not NodeClass.CONSTANT or bool(self._wiring.edges[node])

    def _fill_nodes(self, threads: int) -> None:
        rows, nodes = self.node_rows, self.nodes
        kinds = [kind_of(node) for node in nodes]
        rows["kind"], rows["index"] = kinds, np.arange(len(nodes))
        rows["input_count"] = [_slot_count(node) for node in nodes]
        rows["output_count"] = [len(node._output_types) for node in nodes]
        rows["solo_work"] = [-1 if threads == 1 or node._is_stateful else 0 for node in nodes]
        for index, (node, kind) in enumerate(zip(nodes, kinds, strict=True)):
            if any(port.is_ref for port in node.inputs):
                slots = deref_slots(node)
                rows["derefs"][index] = self.keep([len(slots), *slots]) if slots else 0
            if kind == layout.VALUE:
                rows["detail"][index] = self._handle_of(node)
            elif kind in (layout.ARGUMENT, layout.RESULT):
                rows["detail"][index] = node.attrs["index"]
            elif kind == layout.MERGE:
                self._fill_merge(NodeInfo(rows.address(index)), node)

    def _fill_merge(self, info: NodeInfo, node: Node) -> None:
        # A dead NextIteration sends nothing, so a loop's Merge is dead when its other inputs are.
        info.detail = sum(port.node._node_class is not NodeClass.NEXT_ITERATION for port in node.inputs)
        if any(output == 1 for output, _, _ in self._wiring.edges[node]):
            indices = [Constant(np.array(index, np.int32), dtypes.int32) for index in range(len(node.inputs))]
            self._owned += indices
            info.params = self.keep(constant.handle for constant in indices)

    def _fill_frame(self, index: int, frame: Frame) -> None:
        info, nodes, rows = FrameInfo(self.frame_rows.address(index)), self._running[frame], self.node_rows
        first = self.index_of[nodes[0]] if nodes else 0
        template = self._template(frame, nodes, first)
        rows["offset"][first : first + len(nodes)] = [self._offsets[node] for node in nodes]
        info.template, info.iteration_bytes = self.keep(template), len(template) * WORD
        info.parallel_iterations, info.enter_count = frame.parallel_iterations, len(frame.enters)
        info.first_node, info.node_count = rows.address(first), len(nodes)
        info.child_count, info.index = len(frame.children), index
        if frame.parent:
            siblings = self.frames[index - 1].parent is frame.parent
            info.link = FrameInfo(self.frame_rows.address(index - 1)).link + WORD if siblings else Iteration.BYTES
        invariants = [node for node in frame.enters if node.attrs["is_constant"]]
        nexts = [node for node in nodes if node._node_class is NodeClass.NEXT_ITERATION]
        slots = [self.index_of[node] for node in invariants + nexts + frame.exits]
        info.invariants_end, info.nexts_end, info.exits_end = len(invariants), len(invariants + nexts), len(slots)
        info.slot_nodes = self.keep(map(rows.address, slots))
        rows["detail"][slots] = np.arange(len(slots))
        rows["frame"][[self.index_of[node] for node in frame.enters]] = self.frame_rows.address(index)

    def _template(self, frame: Frame, nodes: list[Node], first: int) -> list[int]:
        template = [0] * (Iteration.BYTES // WORD + len(frame.children))
        count, info = (Activation.LAYOUT[name].offset // WORD for name in ("count", "node"))
        header = Activation.BYTES // WORD
        for index, node in enumerate(nodes, first):
            self._offsets[node] = len(template) * WORD
            activation = [0] * (header + _slot_count(node))
            activation[count], activation[info] = self._wiring.waits_for[node], self.node_rows.address(index)
            for slot, constant in self._wiring.preset.get(node, ()):
                activation[header + slot] = self._handle_of(constant)
            template += activation
        return template

    def _fill_edges(self, nodes: list[Node]) -> None:
        edges: list[tuple[int, int, int, int]] = []
        bounds = [0]
        for node in nodes:
            edges += self._edges_from(node)
            bounds.append(len(edges))
        self._owned.append(rows := Rows(EdgeInfo, len(edges)))
        for name, column in zip(("output", "flags", "target", "input"), zip(*edges, strict=True), strict=False):
            rows[name] = column
        self.node_rows["first_edge"][: len(nodes)] = rows.address(np.array(bounds[:-1], np.int64))
        self.node_rows["end_edge"][: len(nodes)] = rows.address(np.array(bounds[1:], np.int64))

    def _edges_from(self, node: Node) -> list[tuple[int, int, int, int]]:
        unread = set(range(1 if node._node_class is NodeClass.MERGE else len(node._output_types)))
        edges = []
        for output, target, slot in reversed(self._wiring.edges[node]):
            if target not in self._offsets:
                continue  # a constant that need not run
            flags = _FLAGS_OF_TARGET.get(target._node_class, 0) | (layout.LAST_USE if output in unread else 0)
            unread.discard(output)
            edges.append((output, flags, self._offsets[target], slot))
        return edges[::-1] + [(output, layout.UNUSED, 0, 0) for output in unread]


_FLAGS_OF_TARGET = {NodeClass.MERGE: layout.TO_MERGE, NodeClass.CONTROL_TRIGGER: layout.TO_TRIGGER}


def _slot_count(node: Node) -> int:
    return 1 if node._node_class is NodeClass.MERGE else len(node.inputs)


def deref_slots(node: Node) -> list[int]:
    """Return the slots that may be given a TF1 variable, but want its value."""
    wanted = node._ports.ref_inputs if node._ports else ()
    slots = [slot for slot, port in enumerate(node.inputs) if port.is_ref and slot not in wanted]
    return [0] if slots and node._node_class is NodeClass.MERGE else slots
