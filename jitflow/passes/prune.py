"""Cuts out of a graph what one kind of run needs, with a node for each feed and each fetch."""

from __future__ import annotations

from dataclasses import dataclass

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.graph.frames import Frames
from jitflow.graph.graph import DataflowGraph, split_tensor_name
from jitflow.graph.node import Node, Port, traits_of
from jitflow.graph.order import ancestors
from jitflow.ops.attrs import ShapeAttr

TARGET_ATTR = "_target"  # marks a node that must run though nothing may read it

Places = tuple[tuple[int, str], ...]  # the numbers of feeds or fetches, each with its device


@dataclass(frozen=True)
class Request:
    """One kind of run. Targets are node names, and all else are tensor names."""

    feeds: tuple[str, ...] = ()
    fetches: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    connections: tuple[tuple[str, str], ...] = ()  # each (replaced, replacement)
    last_feed_wins: bool = False  # else feeding a tensor twice is an error; some signatures give one two keys
    streamed: tuple[str, ...] = ()  # inside one loop, or its results
    gpu_feeds: Places = ()  # those that are given as GPU arrays
    gpu_fetches: Places = ()
    collective_graph_key: int | None = None  # if given, the members that the run does not need are in other runs


def prune(graph: DataflowGraph, frames: Frames, request: Request) -> DataflowGraph:
    """Return a new graph in which feed i is an `_Arg` and fetch i goes to a `_Retval`, both with `index` i."""
    return _Pruner(graph, frames, request).pruned()


class _Pruner:
    def __init__(self, graph: DataflowGraph, frames: Frames, request: Request) -> None:
        self._graph, self._frames = graph, frames
        self._feed_list = [self._outer_port(name, "fed") for name in request.feeds]
        self._feeds = {port: index for index, port in enumerate(self._feed_list)}
        for index, port in enumerate(self._feed_list):
            if self._feeds[port] != index and not request.last_feed_wins:
                raise port.node._error(f"'{port.name}' is fed twice")
        self._replacements: dict[Port, Port] = {}
        for replaced, replacement in request.connections:
            self._add_connection(self._outer_port(replaced, "connected"), self._outer_port(replacement, "connected"))
        self._fetches = [self._outer_port(name, "fetched") for name in request.fetches]
        # A node that feeds stand in for counts as having run.
        supplied = self._feeds.keys() | self._replacements.keys()
        self._stood_in = {
            node for node, _ in supplied if all(Port(node, slot) in supplied for slot in range(len(node._output_types)))
        }
        self._rewired = {edge.dst for node, _ in supplied for edge in node.out_edges}
        targets = [graph._node(split_tensor_name(name)[0]) for name in request.targets]
        self._targets = [node for node in targets if not traits_of(node).placeholder or node not in self._stood_in]
        self._check_connections()

    def pruned(self) -> DataflowGraph:
        needed = ancestors(self._targets + self._computing(self._fetches), self._producers)
        kept = [node for node in self._graph.nodes if node in needed]
        pruned = self._graph._internal_copy(kept)
        arguments = {port: self._add_argument(pruned, port, index) for index, port in enumerate(self._feed_list)}

        def clone_of(port: Port) -> Port:
            port = self._resolved(port)
            return arguments.get(port) or Port(pruned._node(port.node.name), port.slot)

        for node in filter(self._rewired.__contains__, kept):
            for slot, port in enumerate(node.inputs):
                if port in self._feeds or port in self._replacements:
                    pruned._set_input(pruned._node(node.name), slot, clone_of(port))
        for index, port in enumerate(self._fetches):
            producer = _readable(pruned, clone_of(port))
            # An unknown op's output has no dtype. Any will do: the op is reported later, with all else that is lacking.
            attrs = {"index": index, "T": producer.dtype or dtypes.variant, "_tensor": port.name}
            result = pruned.add_node("_Retval", [producer], attrs, name=pruned._unique_name(f"_retval_{index}"))
            result._assigned_device = producer.node._assigned_device
        for node in self._targets:
            pruned._node(node.name).attrs[TARGET_ATTR] = True
        return pruned

    def _outer_port(self, name: str, use: str) -> Port:
        port = self._graph._port(name)
        frame = self._frames.of_outputs(port.node)
        if frame.parent:
            hint = ". Return it from the loop, or read it with session.stream" if use == "fetched" else ""
            raise port.node._error(f"'{port.name}' cannot be {use}: it has a value for each iteration of {frame}{hint}")
        return port

    def _add_connection(self, replaced: Port, replacement: Port) -> None:
        if replaced in self._feeds or replaced in self._replacements:
            raise replaced.node._error(f"'{replaced.name}' is connected, so it cannot also be fed or connected again")
        if replaced.dtype and replacement.dtype and replaced.dtype is not replacement.dtype:
            raise replaced.node._error(f"it is {replaced.dtype}, but '{replacement.name}' is {replacement.dtype}")
        if self._resolved(replacement) == replaced:
            raise _connection_cycle(replaced, replacement)
        self._replacements[replaced] = replacement

    def _check_connections(self) -> None:
        for replaced, replacement in self._replacements.items():
            upstream = ancestors(self._computing([replacement]), self._producers)
            if any(edge.src_output == replaced.slot and edge.dst in upstream for edge in replaced.node.out_edges):
                raise _connection_cycle(replaced, replacement)

    def _resolved(self, port: Port) -> Port:
        while port in self._replacements:
            port = self._replacements[port]
        return port

    def _computing(self, ports: list[Port]) -> list[Node]:
        """Return the nodes that must run for `ports` to have values."""
        return [port.node for port in map(self._resolved, ports) if port not in self._feeds]

    def _producers(self, node: Node) -> list[Node]:
        if node not in self._rewired:
            return node.in_nodes
        return self._computing(node.inputs) + [
            producer for producer in node.control_inputs if producer not in self._stood_in
        ]

    def _add_argument(self, pruned: DataflowGraph, port: Port, index: int) -> Port:
        node = port.node
        dtype = port.dtype or self._dtype_read(port)
        if dtype is None:
            raise node._error(f"'{port.name}' cannot be fed: jitflow lacks this op, and no reader tells its dtype")
        is_declared = traits_of(node).placeholder or node.op == "PlaceholderWithDefault"
        shape = node.attrs["shape"] if is_declared else ShapeAttr(None)
        attrs = {"index": index, "T": dtype, "shape": shape, "_tensor": port.name}
        argument = pruned.add_node("_Arg", [], attrs, name=pruned._unique_name(f"_arg_{index}"), device=node.device)
        argument._assigned_device, argument._origin = node._assigned_device, node._origin
        return Port(argument, 0)

    @staticmethod
    def _dtype_read(port: Port) -> DType | None:
        """Return the dtype that its users expect of an unknown op's output."""
        users = (edge for edge in port.node.out_edges if edge.src_output == port.slot and edge.dst._ports)
        return next((edge.dst._input_types[edge.dst_input] for edge in users), None)


def _readable(graph: DataflowGraph, port: Port) -> Port:
    """Return the port to fetch, which for a variable's handle is a read of its value."""
    handle = port.node
    if handle.op != "VarHandleOp":
        return port
    name = graph._unique_name(f"{handle.name}/fetched")
    read = graph.add_node("ReadVariableOp", [port], {"dtype": handle.attrs["dtype"]}, name=name, device=handle.device)
    read._assigned_device, read._origin = handle._assigned_device, handle._origin
    return Port(read, 0)


def _connection_cycle(replaced: Port, replacement: Port) -> InvalidArgumentError:
    message = f"replacing '{replaced.name}' by '{replacement.name}', which depends on it, would make a cycle"
    return InvalidArgumentError(message, replaced.node.name)
