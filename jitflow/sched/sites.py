"""The nodes of a plan as a trace names them. A trace keeps these, and so keeps no graph or weights alive."""

from __future__ import annotations

import os
from typing import NamedTuple

from jitflow.graph.node import Node
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.sched.tables import Tables, members_of


class Site(NamedTuple):
    name: str
    op: str
    device: str
    frame: str  # the innermost loop's name, or empty
    is_wait: bool
    within: str  # the compiled loop that calls it, or empty
    fused: tuple[str, ...]  # the nodes that an elementwise region or a compiled loop stands for
    source: str  # the files and lines that built it, or empty


def sites_of(tables: Tables) -> list[Site]:
    places = {node: (frame.name, "") for frame in tables.frames for node in frame.nodes}
    for loop in tables.nodes:
        places |= {member: (loop.attrs["loop"].positions[member][0][0], loop.name) for member in members_of(loop)}
    return [_site(node, *places[node]) for node in tables.nodes]


def _site(node: Node, frame: str, within: str) -> Site:
    fused = tuple(name for each in members_of(node) for name in _region_of(each) or [each.name]) or _region_of(node)
    is_async = bool(node._definition and node._definition.is_async)
    return Site(node.name, node.op, node._assigned_device, frame, is_async, within, fused, source_of(node))


def _region_of(node: Node) -> tuple[str, ...]:
    return tuple(member.name for member in node.attrs["region"].members) if node.op == FUSED_OP else ()


def source_of(node: Node) -> str:
    """Return the lines that built a node or its members, as in `model.py:12,14`."""
    lines: dict[str, set[int]] = {}
    for each in [node, *members_of(node)]:
        members = each.attrs["region"].members if each.op == FUSED_OP else ()
        for file, line in filter(None, [member.origin for member in members] or [each._origin]):
            lines.setdefault(os.path.basename(file), set()).add(line)
    return " ".join(f"{file}:{','.join(map(str, sorted(numbers)))}" for file, numbers in lines.items())
