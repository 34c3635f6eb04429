"""The kinds of device other than CPUs. Each is a module, which is imported only once a node asks for its kind."""

from __future__ import annotations

import importlib
from collections.abc import Collection
from typing import Any, Protocol

from jitflow.graph.devices import DeviceSpec, parse_device
from jitflow.graph.graph import DataflowGraph

KIND_MODULES: dict[str, str] = {"GPU": "jitflow.cuda.kind"}


class DeviceKind(Protocol):
    def device_count(self) -> int:
        """Return how many usable devices of this kind the machine has."""

    def what_is_missing(self) -> str:
        """Return why there is no such device, or an empty string if there is one."""

    def rewrite(self, graph: DataflowGraph, device: DeviceSpec) -> None:
        """Change a partition, in place, into the graph that runs it on the device."""


def local_devices(kinds: Collection[str | None]) -> list[DeviceSpec]:
    counts = {kind: _kind(kind).device_count() for kind in KIND_MODULES if kind in kinds}
    return [DeviceSpec("localhost", 0, 0, kind, number) for kind, count in counts.items() for number in range(count)]


def no_such_device(wanted: DeviceSpec, devices: Collection[DeviceSpec]) -> str:
    missing = _kind(wanted.kind).what_is_missing() if wanted.kind in KIND_MODULES else ""
    return f"there is no device '{wanted}'{missing and f' ({missing})'}, only {', '.join(map(str, devices))}"


def uses_accelerator(graph: DataflowGraph) -> bool:
    return any(parse_device(node._assigned_device or node.device).kind in KIND_MODULES for node in graph.nodes)


def rewrite_for_device(graph: DataflowGraph, device: str) -> None:
    spec = parse_device(device)
    if spec.kind in KIND_MODULES:
        _kind(spec.kind).rewrite(graph, spec)


def _kind(name: str) -> DeviceKind:
    module: Any = importlib.import_module(KIND_MODULES[name])
    return module
