"""Replaces each edge between two devices by a Send and a Recv.

In a loop, each device counts the iterations with a small loop of its own, which follows the real one's predicate. The
counts tell one iteration's tensors from another's, so devices need not keep in step. Both ends run exactly once in each
iteration: a dead tensor crosses as a stand-in with a flag, and a Switch on the flag makes it dead again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.graph.devices import parse_device
from jitflow.graph.frames import Frame, find_frames
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, static_of
from jitflow.graph.node import CONTROL_SLOT, Node, NodeClass, Port
from jitflow.graph.order import forward_producers
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.flow.collective_rendezvous import RENDEZVOUS_OP
from jitflow.ops.flow.transfers import PACK, TRANSFER_OPS, UNPACK
from jitflow.passes.prune import TARGET_ATTR

HOST_ATTR = "_host"  # marks the bookkeeping around a transfer, which an accelerator leaves to the host

_HOST_DTYPES = (dtypes.bool_, dtypes.int32, dtypes.string)


def insert_send_recv(graph: DataflowGraph) -> None:
    edges = [edge for edge in graph.edges if edge.src._assigned_device != edge.dst._assigned_device]
    participants = [node for node in graph.nodes if node.op == RENDEZVOUS_OP]
    if edges or participants:
        graph._custom_ops |= TRANSFER_OPS
        infer_statics(graph)
        transfers = _Transfers(graph)
        for edge in edges:
            graph._move_edge(edge, transfers.arrival(Port(edge.src, edge.src_output), edge.dst._assigned_device))
        for node in participants:
            graph._set_input(node, 0, transfers.position_of(node))


class _Transfers:
    def __init__(self, graph: DataflowGraph) -> None:
        self._graph, self._frames = graph, find_frames(graph)
        self._arrivals: dict[tuple[Port, str], Port] = {}
        self._positions: dict[tuple[Frame, str], Port] = {}
        self._may_be_dead: set[Node] = set()
        for node in self._frames.of:
            if node._node_class is NodeClass.SWITCH or not self._may_be_dead.isdisjoint(forward_producers(node)):
                self._may_be_dead.add(node)

    def arrival(self, port: Port, device: str) -> Port:
        """Return what stands for a tensor on a device. For the control slot, it is a node to wait for."""
        if port.node._assigned_device == device:
            return port
        frame = self._frames.of_outputs(port.node)
        # First, since a loop's predicate is sent as part of counting its iterations.
        positions = self._position(frame, port.node._assigned_device), self._position(frame, device)
        if (port, device) not in self._arrivals:
            self._arrivals[port, device] = self._carry(port, *positions)
        return self._arrivals[port, device]

    def position_of(self, node: Node) -> Port:
        return self._position(self._frames.of[node], node._assigned_device)

    def _carry(self, port: Port, here: Port, there: Port) -> Port:
        producer = port.node
        sender, receiver = _Site(producer, here.node._assigned_device), _Site(producer, there.node._assigned_device)
        if port.slot == CONTROL_SLOT:
            token = sender.constant(True, dtypes.bool_, [producer])
            return receiver.add("Identity", [self._transfer(producer, token, (), here, there)])
        if port.dtype is dtypes.resource:
            raise producer._error(f"its resource is on {sender.device}, so it cannot be used on {receiver.device}")
        if port.dtype is dtypes.variant:
            return receiver.add(UNPACK, [self._transfer(producer, sender.add(PACK, [port]), None, here, there)])
        return self._transfer(producer, port, static_of(port).shape, here, there)

    def _transfer(self, producer: Node, value: Port, shape: Shape, here: Port, there: Port) -> Port:
        sender, receiver = _Site(producer, here.node._assigned_device), _Site(producer, there.node._assigned_device)
        dtype = value.dtype
        assert dtype
        if producer in self._may_be_dead:
            # The stand-in comes after the anchor, which no later pass removes, so a live value is always first.
            anchor = sender.add("Identity", [value], {TARGET_ATTR: True})
            stand_in = sender.constant([], dtype, [sender.add("ControlTrigger", [], {}, [anchor.node]).node])
            value = sender.add("Merge", [anchor, stand_in])
            is_dead = Port(value.node, 1)
        else:
            is_dead = sender.constant(0, dtypes.int32, [here.node])
        attrs = {
            "key": f"{producer.name}#{len(self._arrivals)}",
            "is_paced": producer._node_class is NodeClass.LOOP_COND,
        }
        sender.add_end("Send", [value, here, is_dead], {**attrs, "T": dtype, "peer": receiver.device})
        received = receiver.add_end(
            "Recv", [there], {**attrs, "T": dtype, "peer": sender.device, "shape": ShapeAttr(shape)}
        )
        if producer in self._may_be_dead:
            return Port(receiver.add("Switch", [Port(received, 0), Port(received, 1)]).node, 1)
        return Port(received, 0)

    def _position(self, frame: Frame, device: str) -> Port:
        """Return the iteration of each loop from the outermost to `frame`. It is live even where the loops are dead."""
        if (frame, device) in self._positions:
            return self._positions[frame, device]
        if frame.parent is None:
            self._positions[frame, device] = _Site(frame.nodes[0], device).constant([], dtypes.int64, [])
            return self._positions[frame, device]
        if len(tests := frame.tests) != 1:
            raise frame.enters[0]._error(
                f"{frame} spans several devices, so it needs one LoopCond; it has {len(tests)}"
            )
        test, outer = tests[0], self._position(frame.parent, device)
        site = _Site(test, device)
        zero, axis = site.constant([0], dtypes.int64, [outer.node]), site.constant(0, dtypes.int32, [outer.node])
        attrs = {"frame_name": frame.name, "parallel_iterations": frame.parallel_iterations}
        enter = site.add("Enter", [site.add("ConcatV2", [outer, zero, axis])], attrs)
        position = self._positions[frame, device] = site.add("Merge", [enter, enter])
        switch = site.add("Switch", [position, self.arrival(Port(test, 0), device)]).node
        stride = site.constant([0] * (len(frame.nest) - 1) + [1], dtypes.int64, [position.node])
        self._graph._set_input(
            position.node, 1, site.add("NextIteration", [site.add("AddV2", [Port(switch, 1), stride])])
        )
        return position


class _Site:
    """Adds nodes to a device, named after the node that they serve."""

    def __init__(self, served: Node, device: str) -> None:
        self._served, self.device = served, device

    def add(
        self, op: str, inputs: Sequence[Port], attrs: dict[str, Any] | None = None, after: Iterable[Node] = ()
    ) -> Port:
        return Port(self._add(op, inputs, {**(attrs or {}), HOST_ATTR: True}, after), 0)

    def constant(self, value: Any, dtype: DType, after: Iterable[Node]) -> Port:
        return self.add("Const", [], {"dtype": dtype, "value": np.array(value, dtype.dtype)}, after)

    def add_end(self, end: str, inputs: Sequence[Port], attrs: dict[str, Any]) -> Node:
        """Add a Send or a Recv. An accelerator keeps predicates, shapes and strings in host memory."""
        is_host = parse_device(self.device).kind != "CPU" and attrs["T"] in _HOST_DTYPES
        return self._add(f"_Host{end}" if is_host else f"_{end}", inputs, attrs, ())

    def _add(self, op: str, inputs: Sequence[Port], attrs: dict[str, Any], after: Iterable[Node]) -> Node:
        graph = self._served.graph
        node = graph.add_node(
            op, inputs, attrs, name=graph._unique_name(f"{self._served.name}/{op}"), control_inputs=after
        )
        node._assigned_device, node._origin = self.device, self._served._origin
        return node
