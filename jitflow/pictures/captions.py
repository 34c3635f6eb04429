"""The words and colours of a graph's boxes."""

from __future__ import annotations

from collections import Counter
from itertools import cycle
from typing import NamedTuple

from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, Port
from jitflow.ops.flow.loop_program import PURE_LOOP, STATEFUL_LOOP
from jitflow.ops.maths.fused import FUSED_OP, Member
from jitflow.pictures.markup import short_device, shortened
from jitflow.pictures.outline import Box, is_inlaid

_ROLE_COLOURS = {"fused": "#a9e5b5", "async": "#ffd591", "unknown op": "#ffb3b3"}
_DEVICE_COLOURS = ("#d6e8fb", "#f6dcf0", "#fbf3bf", "#c9f0ee", "#e0d9fb", "#ecdcc8")
_MIXED_COLOUR = "#e9edf1"
_MOST_CHARACTERS = 30
_MOST_LISTED = 12


class Caption(NamedTuple):
    lines: list[str]
    tooltip: list[str]


def caption(box: Box) -> Caption:
    if len(box.nodes) == 1:
        return _node_caption(box.label, box.nodes[0])
    size = f"{len(box.nodes):,} nodes"
    loop = f"loop, {box.loop.parallel_iterations} at a time" if box.loop else ""
    label = shortened(box.label, _MOST_CHARACTERS * (2 if box.children else 1))
    if box.children:
        lines = [f"{label} ({loop})" if loop else label]
    else:
        lines = [label, f"loop of {size}" if loop else size]
    ops = Counter(node.op for node in box.nodes).most_common(_MOST_LISTED)
    return Caption(lines, [f"{box.label}: {size}", f"such as {box.nodes[0].name}", *(f"{n} {op}" for op, n in ops)])


def _node_caption(label: str, node: Node) -> Caption:
    results = [_type_text(Port(node, slot)) for slot in range(len(node.output_types))]
    members = _fused_members(node)
    tooltip = [f"{node.name} = {node.op}", *(f"→ {result}" for result in results[:_MOST_LISTED])]
    tooltip += [f"← {_input_text(port)}" for port in node.inputs[:_MOST_LISTED] if port.node]
    tooltip += [f"fuses {member.name}" for member in members[:_MOST_LISTED]]
    tooltip += [f"on {_device(node)}"] * bool(_device(node))
    if node.is_control_flow:
        return Caption([node.op], tooltip)
    if node.op in (PURE_LOOP, STATEFUL_LOOP):
        detail = f"compiled loop of {node.attrs['loop'].node_count} nodes"
    elif members:
        detail = "+".join(member.definition.name for member in members)
    else:
        detail = " ".join(results[:1] if label.startswith(node.op) else [node.op, *results[:1]])
    return Caption([shortened(line, _MOST_CHARACTERS) for line in (label, detail) if line], tooltip)


def _fused_members(node: Node) -> list[Member]:
    if node.op in (PURE_LOOP, STATEFUL_LOOP):
        return [each for member in node.attrs["loop"].members for each in _fused_members(member) or [member]]
    return [each for each in node.attrs["region"].members if each.operands] if node.op == FUSED_OP else []


def _type_text(port: Port) -> str:
    shape = static_of(port).shape
    return str(port.dtype) + (str(list(shape)).replace("None", "?").replace(" ", "") if shape else "")


def _input_text(port: Port) -> str:
    if not is_inlaid(port.node):
        return port.name
    value = static_of(port).value
    return f"constant {_type_text(port)}" + (f" {value.tolist()!s:.40}" if value is not None and value.size < 5 else "")


def _device(node: Node) -> str:
    return short_device(node.assigned_device or node.device)


def _role(node: Node) -> str | None:
    if node.definition is None:
        return "unknown op"
    if node.op in (FUSED_OP, PURE_LOOP, STATEFUL_LOOP) or node.op.startswith("_Biased"):
        return "fused"
    return "async" if node.definition.is_async else None


class Palette:
    """`meanings` has the colours that have been given out."""

    def __init__(self) -> None:
        self.meanings: dict[str, str] = {}
        self._unused = cycle(_DEVICE_COLOURS)

    def colour(self, box: Box) -> str:
        """A closed box that hides an unknown op is marked as that op would be."""
        roles = {_role(node) for node in box.nodes}
        role = "unknown op" if "unknown op" in roles else roles.pop() if len(roles) == 1 else None
        if role:
            return self.meanings.setdefault(role, _ROLE_COLOURS[role])
        device, *others = {_device(node) for node in box.nodes}
        if others or not device:
            return _MIXED_COLOUR
        if device not in self.meanings:
            self.meanings[device] = next(self._unused)
        return self.meanings[device]
