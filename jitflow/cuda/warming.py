"""Finds the kernels that a lowered graph of known shapes will launch, so that they are compiled beforehand."""

from __future__ import annotations

from typing import Any

from jitflow.cuda.gpu import open_driver
from jitflow.cuda.graphs.replay import SubgraphLaunch, kernels_for
from jitflow.cuda.kernel import Kernel
from jitflow.cuda.nodes import GpuTask
from jitflow.cuda.queues import DryRun
from jitflow.graph.graph import DataflowGraph
from jitflow.native.unit import Unit
from jitflow.ops.static import is_known


def units_of(graph: DataflowGraph, gpu_number: int) -> list[Unit]:
    tasks = [task for node in graph.nodes if isinstance(task := node.attrs.get("step"), GpuTask)]
    capability = open_driver(gpu_number).capability
    return [kernel.unit(capability) for task in tasks if capability for kernel in _kernels_of(task)]


def _kernels_of(task: GpuTask) -> list[Kernel]:
    if not isinstance(task.run, SubgraphLaunch):
        return []
    subgraph, operands = task.run.subgraph, list[Any]()
    for slot, (static, dtype) in enumerate(zip(task.input_statics, task.nodes[0]._input_types, strict=True)):
        shape, dtype = (
            (static.element, subgraph.variables[slot][1]) if slot in subgraph.variables else (static.shape, dtype)
        )
        if static.value is None if slot in subgraph.keyed else not is_known(shape):
            return []
        operands.append(static.value if slot in subgraph.keyed else DryRun().empty(shape, dtype.dtype))  # type: ignore[arg-type]
    return kernels_for(subgraph, operands)
