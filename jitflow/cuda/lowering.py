"""Rewrites a GPU's partition into a graph that the ordinary executor can run.

Device tensors become handles. Ops on them become Python kernels that queue work and return at once, and copies are put
in wherever a tensor changes sides. Every other node stays as it is, and runs on the host.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from jitflow.cuda import nodes
from jitflow.cuda.gpu import open_driver
from jitflow.cuda.graphs.grouping import GRAPH, group_into_subgraphs
from jitflow.cuda.graphs.replay import SubgraphLaunch
from jitflow.cuda.handles import HANDLE
from jitflow.cuda.launchers import Launcher, launcher_of
from jitflow.cuda.launchers.table import LAUNCHERS
from jitflow.cuda.nodes import GpuTask, GpuTaskDef
from jitflow.cuda.notes import note_fallbacks
from jitflow.cuda.residence import Residence, routed_inputs
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.static import Static
from jitflow.passes.device_kinds import NOTE_ATTR

LAUNCHERS[GRAPH.name] = Launcher(SubgraphLaunch, (), is_async=True)  # type: ignore[arg-type]


class _Input(NamedTuple):
    """An output of an original node, and the side on which it is wanted."""

    port: Port
    on_gpu: bool


def lowered(graph: DataflowGraph, gpu_number: int) -> DataflowGraph:
    """Return the graph that runs a GPU's partition, fused or not, on the ordinary executor."""
    open_driver(gpu_number)
    result = graph.copy()
    result._variable_shapes, result._feed_sizes = graph._variable_shapes, graph._feed_sizes
    note_fallbacks(infer_statics(result))
    if graph._feed_sizes is not None:  # it is a fused graph
        group_into_subgraphs(result)
    _Lowering(result, gpu_number).run()
    infer_statics(result)
    return result


class _Lowering:
    def __init__(self, graph: DataflowGraph, gpu_number: int) -> None:
        self._graph, self._gpu_number = graph, gpu_number
        self._order = infer_statics(graph)
        self._residence = Residence(self._order)
        self._successors: dict[Node, Node] = {}
        self._wiring: dict[Node, tuple[list[_Input], list[Node]]] = {}
        self._copies: dict[Port, Port] = {}
        self._constants = _constants(self._order)

    def run(self) -> None:
        residence = self._residence
        for node in residence.launched:
            self._replace_launched(node, cast(Launcher, launcher_of(node)))
        for node in residence.visiting:
            run = partial(nodes.run_on_host, node, residence.variable_slots(node))
            self._replace(node, f"_Host{node.op}", GpuTask.wait, run, _on_host(node))
        for node in residence.routing:
            self._retype(node)
        for node in self._order:
            if node not in self._successors:
                self._wiring[node] = _on_host(node), list(node.control_inputs)
        self._swap_nodes()
        self._connect()

    def _replace_launched(self, node: Node, launcher: Launcher) -> None:
        # A ref variable is read when its user runs, so it gets no copy that its users share.
        host, changing = launcher.host_slots(node), self._residence.changing
        inputs = [_Input(port, slot not in host and port not in changing) for slot, port in enumerate(node.inputs)]
        kernel = GpuTask.wait if launcher.is_async else GpuTask.queue
        run = SubgraphLaunch(node.attrs["_subgraph"]) if node.op == GRAPH.name else nodes.NodeLaunch(launcher, node)
        self._replace(node, f"_Gpu{node.op.lstrip('_')}", kernel, run, inputs)

    def _replace(
        self, old: Node, op: str, kernel: Callable[..., Any], run: Callable[..., Any], inputs: list[_Input]
    ) -> None:
        ports = [Port(old, slot) for slot in range(len(old._output_types))]
        new = self._add_task([old], op, kernel, run, inputs, [_Input(p, p in self._residence.on_gpu) for p in ports])
        new.attrs = new.attrs | {name: x for name, x in old.attrs.items() if name == NOTE_ATTR}
        self._successors[old] = new
        self._wiring[new] = inputs, list(old.control_inputs)

    def _retype(self, node: Node) -> None:
        new = self._add(node, node.op, {**node.attrs, "T": HANDLE})
        self._successors[node] = new
        inputs = [_Input(port, slot in routed_inputs(node)) for slot, port in enumerate(node.inputs)]
        self._wiring[new] = inputs, list(node.control_inputs)

    def _add_task(
        self,
        old: Sequence[Node],
        op: str,
        kernel: Callable[..., Any],
        run: Callable[..., Any],
        inputs: Sequence[_Input],
        outputs: Sequence[_Input],
    ) -> Node:
        if op not in self._graph._custom_ops:
            self._graph._custom_ops[op] = GpuTaskDef.of(op, kernel)
        statics = [Static(() if on_gpu else static_of(port).shape) for port, on_gpu in outputs]
        task = GpuTask(run, old, self._gpu_number, statics, [static_of(port) for port, _ in inputs])
        attrs = {"Tin": _types(inputs), "Tout": _types(outputs), "step": task}
        # It may compile a kernel, allocate, or find the driver's queue full.
        return self._add(old[-1], op, attrs | {"_may_block": True})

    def _add(self, original: Node, op: str, attrs: dict[str, Any]) -> Node:
        new = self._graph.add_node(op, None, attrs, name=self._graph._unique_name(f"{original.name}/{op}"))
        new.device, new._assigned_device, new._origin = original.device, original._assigned_device, original._origin
        return new

    def _swap_nodes(self) -> None:
        """Put the new nodes in place of the old. Each takes the name of the last that it stands for."""
        names = {self._successors[old]: old.name for old in self._order if old in self._successors}
        for old in self._successors:
            self._graph.remove_node(old)
        for new, name in names.items():
            self._graph._rename(new, name)

    def _connect(self) -> None:
        for node, (inputs, controls) in self._wiring.items():
            for slot, wanted in enumerate(inputs):
                self._graph._set_input(node, slot, self._supply(wanted))
            for control in controls:
                self._graph.add_control_edge(self._successors.get(control, control), node)

    def _supply(self, wanted: _Input) -> Port:
        port = wanted.port
        made = Port(self._successors.get(port.node, port.node), port.slot)
        if wanted.on_gpu == (port in self._residence.on_gpu):
            return made
        if port not in self._copies:
            ends = [_Input(port, not wanted.on_gpu)], [wanted]
            if wanted.on_gpu:
                upload = nodes.ConstantUpload() if port.node in self._constants else nodes.upload
                copy = self._add_task([port.node], "_ToGpu", GpuTask.queue, upload, *ends)
            else:
                copy = self._add_task([port.node], "_ToHost", GpuTask.wait, nodes.download, *ends)
            self._graph._set_input(copy, 0, made)
            self._copies[port] = Port(copy, 0)
        return self._copies[port]


def _on_host(node: Node) -> list[_Input]:
    return [_Input(port, False) for port in node.inputs]


def _types(tensors: Sequence[_Input]) -> tuple[Any, ...]:
    return tuple(HANDLE if on_gpu else port.dtype for port, on_gpu in tensors)


def _constants(order: Collection[Node]) -> set[Node]:
    """Return the nodes whose live outputs are always one constant."""
    found: set[Node] = set()
    for node in order:
        forwards = node._node_class in (NodeClass.ENTER, NodeClass.SWITCH, NodeClass.IDENTITY)
        if node._node_class is NodeClass.CONSTANT or (forwards and node.inputs[0].node in found):
            found.add(node)
    return found
