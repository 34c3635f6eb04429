"""The kinds of device other than CPUs. Each is a module, which is imported only once a node asks for its kind."""

from __future__ import annotations

import importlib
from collections.abc import Collection
from typing import Any, Protocol

from jitflow.graph.devices import DeviceSpec, parse_device
from jitflow.graph.graph import DataflowGraph

NOTE_ATTR = "_device_note"  # what `explain` says of a lowered node

KIND_MODULES: dict[str, str] = {"GPU": "jitflow.cuda.kind"}


class DeviceKind(Protocol):
    PASSES: Collection[str]  # the names of the fused tier's passes that suit it

    def device_count(self) -> int:
        """Return how many usable devices of this kind the machine has."""

    def what_is_missing(self) -> str:
        """Return why there is no such device, or an empty string if there is one."""

    def lowered(self, graph: DataflowGraph, device: DeviceSpec) -> DataflowGraph:
        """Return the graph that runs a partition on the device. It is called after fusion."""

    def units(self, graph: DataflowGraph, device: DeviceSpec) -> list[Any]:
        """Return the units of the device's code that a lowered graph is known to need."""


def local_devices(kinds: Collection[str | None]) -> list[DeviceSpec]:
    counts = {kind: _kind(kind).device_count() for kind in KIND_MODULES if kind in kinds}
    return [DeviceSpec("localhost", 0, 0, kind, number) for kind, count in counts.items() for number in range(count)]


def no_such_device(wanted: DeviceSpec, devices: Collection[DeviceSpec]) -> str:
    missing = _kind(wanted.kind).what_is_missing() if wanted.kind in KIND_MODULES else ""
    return f"there is no device '{wanted}'{missing and f' ({missing})'}, only {', '.join(map(str, devices))}"


def uses_accelerator(graph: DataflowGraph) -> bool:
    return any(parse_device(node._assigned_device or node.device).kind in KIND_MODULES for node in graph.nodes)


def accelerator_of(partition: DataflowGraph) -> DeviceKind | None:
    """Return the kind of the device that all of a partition's nodes are on, unless that is a CPU."""
    kind = _device_of(partition).kind
    return _kind(kind) if kind in KIND_MODULES else None


def lowered_for_device(partition: DataflowGraph) -> DataflowGraph:
    return kind.lowered(partition, _device_of(partition)) if (kind := accelerator_of(partition)) else partition


def device_units(lowered: DataflowGraph) -> list[Any]:
    return kind.units(lowered, _device_of(lowered)) if (kind := accelerator_of(lowered)) else []


def _device_of(partition: DataflowGraph) -> DeviceSpec:
    return parse_device(next((node._assigned_device for node in partition.nodes), ""))


def _kind(name: str) -> DeviceKind:
    module: Any = importlib.import_module(KIND_MODULES[name])
    return module
