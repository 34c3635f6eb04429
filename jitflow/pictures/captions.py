"""The words and colours of a graph's boxes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port, is_variable, traits_of
from jitflow.ops.maths.fused import FUSED_OP, Member
from jitflow.ops.static import SymbolicShape, sizes_text
from jitflow.pictures.markup import shared_scope, short_device, shortened
from jitflow.pictures.outline import Box
from jitflow.pictures.plumbing import Origins

_ROLE_COLOURS = {"fused": "#a9e5b5", "async": "#ffd591", "unknown op": "#ffb3b3"}
_DEVICE_COLOURS = ("#d6e8fb", "#f6dcf0", "#fbf3bf", "#c9f0ee", "#e0d9fb", "#ecdcc8")
_END_NAMES = {"_Arg": "fed", "_Retval": "fetched"}
_MIXED_COLOUR = "#e9edf1"
_MOST_CHARACTERS = 30
_MOST_LISTED = 12


class Caption(NamedTuple):
    lines: list[str]
    tooltip: list[str]


def caption(box: Box) -> Caption:
    if len(box.nodes) == 1:
        return _node_caption(box.label, box.nodes[0])
    if box.is_variable:
        return _variable_caption(box)
    size = f"{len(box.nodes):,} nodes"
    loop = f"loop, {box.loop.parallel_iterations} at a time" if box.loop else ""
    label = shortened(box.label, _MOST_CHARACTERS * (2 if box.children else 1))
    if box.children:
        lines = [f"{label} ({loop})" if loop else label]
    else:
        loops = loop_count(box)
        lines = [label, f"loop of {size}" if loop else f"{size}, {loops} loop{'s' * (loops > 1)}" if loops else size]
    ops = Counter(node.op for node in box.nodes).most_common(_MOST_LISTED)
    scope = shared_scope(node.name for node in box.nodes) or box.label
    return Caption(lines, [f"{scope}: {size}", *(f"{count} {op}" for op, count in ops)])


def loop_count(box: Box) -> int:
    return sum(traits_of(node).ends_loops or traits_of(node).compiled_loop for node in box.nodes)


def _variable_caption(box: Box) -> Caption:
    variable = next(filter(is_variable, box.nodes))
    kind = f"variable {variable.attrs['dtype']}{_shape_text(variable.attrs['shape'].dims)}"
    return Caption([shortened(line, _MOST_CHARACTERS) for line in (box.label, kind)], [variable.name, kind])


def _node_caption(label: str, node: Node) -> Caption:
    results = [_type_text(Port(node, slot)) for slot in range(len(node._output_types))]
    members = _fused_members(node)
    tooltip = [f"{node.name} = {node.op}", *(f"→ {result}" for result in results[:_MOST_LISTED])]
    tooltip += [f"← {_input_text(port)}" for port in node.inputs[:_MOST_LISTED] if port.node]
    tooltip += [f"fuses {member.name}" for member in members[:_MOST_LISTED]]
    tooltip += [f"on {_device(node)}"] * bool(_device(node))
    if node._is_control_flow:
        return Caption([node.op], tooltip)
    if traits_of(node).compiled_loop:
        detail = f"compiled loop of {node.attrs['loop'].node_count} nodes"
    elif members:
        detail = "+".join(member.definition.name for member in members)
    else:
        kind = _END_NAMES.get(node.op, node.op)
        shown = results[:1] or [_type_text(port) for port in node.inputs if node.op == "_Retval"]
        detail = " ".join(shown if label.rpartition("/")[2].startswith(kind) else [kind, *shown])
    return Caption([shortened(line, _MOST_CHARACTERS) for line in (label, detail) if line], tooltip)


def _fused_members(node: Node) -> list[Member]:
    if traits_of(node).compiled_loop:
        return [each for member in node.attrs["loop"].members for each in _fused_members(member) or [member]]
    return [each for each in node.attrs["region"].members if each.operands] if node.op == FUSED_OP else []


def _type_text(port: Port) -> str:
    return str(port.dtype or "?") + _shape_text(static_of(port).sizes)


def _shape_text(shape: SymbolicShape) -> str:
    return sizes_text(shape).replace(" ", "") if shape else ""


def _input_text(port: Port) -> str:
    port = Origins()[port]
    if port.node._node_class is not NodeClass.CONSTANT:
        return f"variable {port.node.name}" if is_variable(port.node) else port.name
    value = static_of(port).value
    return f"constant {_type_text(port)}" + (f" {value.tolist()!s:.40}" if value is not None and value.size < 5 else "")


def _device(node: Node) -> str:
    return short_device(node._assigned_device or node.device)


def _role(node: Node) -> str | None:
    if node._definition is None:
        return "unknown op"
    if node.op == FUSED_OP or traits_of(node).compiled_loop or node.op.startswith("_Epilogue"):
        return "fused"
    return "async" if node._definition.is_async else None


class Palette:
    """`meanings` has the colours that have been given out."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.meanings: dict[str, str] = {}
        devices = sorted({_device(node) for box in boxes for node in box.nodes} - {""})
        self._device_colours = dict(zip(devices, cycle(_DEVICE_COLOURS)))

    def colour(self, box: Box) -> str:
        """Return a closed box's colour. One that hides an unknown op is marked as that op would be."""
        roles = {_role(node) for node in box.nodes}
        role = "unknown op" if "unknown op" in roles else roles.pop() if len(roles) == 1 else None
        if role:
            return self.meanings.setdefault(role, _ROLE_COLOURS[role])
        device, *others = {_device(node) for node in box.nodes}
        if others or not device:
            return _MIXED_COLOUR
        return self.meanings.setdefault(device, self._device_colours[device])
