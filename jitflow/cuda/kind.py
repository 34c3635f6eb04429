"""The GPU as a `DeviceKind`, which is how placement and partitioning reach this package."""

from jitflow.cuda.detection import device_count, what_is_missing
from jitflow.graph.devices import DeviceSpec
from jitflow.graph.graph import DataflowGraph

__all__ = ["device_count", "rewrite", "what_is_missing"]


def rewrite(graph: DataflowGraph, device: DeviceSpec) -> None:
    from jitflow.cuda.lowering import lower

    lower(graph, device.number or 0)
