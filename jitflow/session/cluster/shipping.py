"""Graphs and errors as bytes, for the way between a session and its workers."""

from __future__ import annotations

import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle

from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError, UnknownError
from jitflow.graph.collector import collector_paused
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.ops.attrs import FunctionAttr
from jitflow.ops.definition import DEFINED, OpDef


class _Shipped(NamedTuple):
    """A node with its edges by name, since pickling them as they are would recurse along the graph."""

    name: str
    op: str
    attrs: dict[str, Any]
    definition: OpDef | None  # None for an op that every worker knows
    origin: tuple[str, int] | None
    in_edges: list[tuple[str, int, int]]


class ShippedError(NamedTuple):
    data: bytes
    text: str  # in case the error's class cannot be rebuilt


def ship_graph(graph: DataflowGraph, device: str) -> bytes:
    nodes = [_shipped(node) for node in graph.nodes]
    try:
        return cloudpickle.dumps((device, graph.versions, nodes))
    except Exception as error:
        ops = ", ".join(sorted({node.op for node in nodes if node.definition and not node.op.startswith("_")}))
        message = f"the nodes for {device} cannot be pickled ({error}); place the op at fault ({ops}) on a local device"
        raise InvalidArgumentError(message) from None


def _shipped(node: Node) -> _Shipped:
    if any(isinstance(value, FunctionAttr) for value in node.attrs.values()) and node.definition in DEFINED.values():
        raise node.error("a recursive function cannot run on a worker; place it on a local device", UnimplementedError)
    edges = [(edge.src.name, edge.src_output, edge.dst_input) for edge in node.in_edges]
    definition = None if node.definition is DEFINED.get(node.op) else node.definition
    return _Shipped(node.name, node.op, node.attrs, definition, node.origin, edges)


def land_graph(data: bytes) -> DataflowGraph:
    graph = DataflowGraph()
    device, graph.versions, nodes = pickle.loads(data)
    with collector_paused():
        for shipped in nodes:
            if shipped.definition:
                graph.custom_ops[shipped.op] = shipped.definition
            node = graph.add_node(shipped.op, None, shipped.attrs, name=shipped.name)
            node.assigned_device, node.origin = device, shipped.origin
        for shipped in nodes:
            for source, output, slot in shipped.in_edges:
                graph.add_edge(graph.node(source), output, graph.node(shipped.name), slot)
    return graph


def ship_error(error: BaseException) -> ShippedError:
    text = "".join(traceback.format_exception_only(error)).strip()
    if not isinstance(error, OpError):
        error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        return ShippedError(cloudpickle.dumps(error) if isinstance(error, Exception) else b"", text)
    except Exception:
        return ShippedError(b"", text)


def land_error(shipped: ShippedError) -> Exception:
    try:
        return pickle.loads(shipped.data)
    except Exception:
        return UnknownError(f"a worker raised {shipped.text}")
