"""Gives each node a device.

Nodes that must be together form a group: those that ask for it, and those joined by an edge that carries a variable
or another resource. A group goes where its state already is, else where its members ask to be, else next to an input.
A loop in which no node asks for a device is then kept together, so that it can be compiled whole.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.graph.devices import DeviceSpec, parse_device
from jitflow.graph.frames import find_frames
from jitflow.graph.loops import nodes_within
from jitflow.graph.node import Node
from jitflow.graph.prefixing import colocated_names
from jitflow.passes.device_kinds import no_such_device

_log = logging.getLogger("jitflow.placement")
_ANYWHERE = DeviceSpec()


def place(
    order: Collection[Node],
    devices: Sequence[DeviceSpec],
    soft: bool,
    settled: Mapping[str, str],
    usual: DeviceSpec | None = None,
) -> None:
    """Set `assigned_device` on nodes given in topological order. `settled` has the devices of existing state.

    Nodes that ask for no device go to the `usual` one, if it is given.
    """
    names = {device: str(device) for device in devices}
    default = names[usual or devices[0]]
    if set(settled.values()) <= {default} and not any(node.device for node in order):
        for node in order:
            node._assigned_device = default
    else:
        placed: dict[Node, str] = {}
        free: set[Node] = set()
        for group in _groups(order):
            kept = next((settled[node.name] for node in group if node.name in settled), None)
            is_usual = usual and not any(node.device for node in group)
            fitting = [default] if is_usual else [names[device] for device in _fitting_devices(group, devices, soft)]
            # Of the devices that fit, an input's saves a transfer.
            near = (placed[port.node] for port in group[0].inputs if placed.get(port.node) in fitting)
            placed.update(dict.fromkeys(group, kept or next(near, fitting[0])))
            if len(group) == 1 and not kept and not group[0].device:
                free.add(group[0])
        if len(set(placed.values())) > 1:
            _keep_loops_together(placed, free, default)
        for node, device in placed.items():
            node._assigned_device = device
    if _log.isEnabledFor(logging.DEBUG):
        for node in order:
            asked = f" (asked for {node.device})" if node.device else ""
            _log.debug("%s (%s): %s%s", node.name, node.op, node._assigned_device, asked)


def requested_device(node: Node) -> DeviceSpec:
    try:
        return parse_device(node.device)
    except InvalidArgumentError as error:
        raise node._error(error.message) from None


def is_where_it_asks(node: Node) -> bool:
    return not node.device or requested_device(node).merged(parse_device(node._assigned_device)) is not None


def _keep_loops_together(placed: dict[Node, str], free: set[Node], default: str) -> None:
    """Put a loop where its state is, or else with its data, since counters start on the default device."""
    for outermost in find_frames(next(iter(placed)).graph).root.children:
        nodes = nodes_within([outermost]) + outermost.enters
        bound = {placed[node] for node in nodes if node not in free}
        homes = bound or {placed[enter] for enter in outermost.enters} - {default}
        if len(homes) == 1 and not any(node.device for node in nodes) and parse_device(min(homes)).kind == "CPU":
            placed.update(dict.fromkeys(nodes, min(homes)))


def _groups(order: Collection[Node]) -> list[list[Node]]:
    """Return the groups of colocated nodes.

    Colocation goes by name, so that it also binds the followers of a node that has been pruned away.
    """
    leaders: dict[str, str] = {}

    def leader_of(name: str) -> str:
        while name in leaders:
            leaders[name] = leaders.get(leaders[name], leaders[name])
            name = leaders[name]
        return name

    for node in order:
        for name in colocated_names(node.attrs) + [producer.name for producer in _state_producers(node)]:
            if (ours := leader_of(node.name)) != (theirs := leader_of(name)):
                leaders[ours] = theirs
    groups: dict[str, list[Node]] = {}
    for node in order:
        groups.setdefault(leader_of(node.name), []).append(node)
    return list(groups.values())


def _state_producers(node: Node) -> list[Node]:
    """Return the inputs that hand this node a variable or a resource itself, not a value."""
    if node._ports is None:
        return []
    refs, types = node._ports.ref_inputs, node._input_types
    return [port.node for slot, port in enumerate(node.inputs) if slot in refs or types[slot] is dtypes.resource]


def _fitting_devices(group: list[Node], devices: Sequence[DeviceSpec], soft: bool) -> Sequence[DeviceSpec]:
    asking = [node for node in group if node.device]
    wanted, asker = _ANYWHERE, group[0]
    # An op on a variable runs where the variable is, so its own wish counts last, and only if it can be met.
    for node in sorted(asking, key=lambda node: bool(_state_producers(node))):
        merged = wanted.merged(requested_device(node))
        if merged is not None:
            wanted, asker = merged, node
        elif not soft and not _state_producers(node):
            raise node._error(
                f"it asks for '{node.device}', but must be with '{asker.name}', which asks for '{wanted}'"
            )
    devices = [device for device in devices if device.kind in ("CPU", wanted.kind)]  # no accelerator unasked
    if wanted == _ANYWHERE:
        return devices
    fallbacks = [wanted._replace(kind=None, number=None), wanted._replace(job=None, replica=None, task=None), _ANYWHERE]
    for spec in [wanted, *fallbacks] if soft else [wanted]:
        if fitting := [device for device in devices if device.merged(spec)]:
            return fitting
    raise asker._error(f"{no_such_device(wanted, devices)}; allow_soft_placement=True would pick one of those")
