"""The arrows between closed boxes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jitflow.graph.node import CONTROL_SLOT, NodeClass, Port
from jitflow.pictures.outline import Box
from jitflow.pictures.plumbing import edges_into


class Arrow(NamedTuple):
    """All the edges from one box to another."""

    source: Box
    target: Box
    is_control: bool
    is_repeat: bool  # it leads to the next iteration
    branch: bool | None  # the predicate's value for which a Switch takes this way


def find_arrows(boxes: Iterable[Box]) -> list[Arrow]:
    homes = {node: box for box in boxes if not box.children for node in box.nodes}
    sources: dict[tuple[Box, Box], set[Port]] = defaultdict(set)
    for port, target in edges_into(homes):
        if port.node in homes and homes[port.node] is not homes[target]:
            sources[homes[port.node], homes[target]].add(port)
    return [_arrow(*ends, ports) for ends, ports in sources.items()]


def _arrow(source: Box, target: Box, ports: set[Port]) -> Arrow:
    slots = {port.slot for port in ports} - {CONTROL_SLOT}
    is_repeat = all(port.node._node_class is NodeClass.NEXT_ITERATION for port in ports)
    is_switch = len(source.nodes) == 1 and source.nodes[0]._node_class is NodeClass.SWITCH
    return Arrow(source, target, not slots, is_repeat, slots == {1} if is_switch and len(slots) == 1 else None)
