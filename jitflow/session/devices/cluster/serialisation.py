"""Graphs, errors and traces, in the forms that pass between a session and its workers."""

from __future__ import annotations

import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, OpError, UnimplementedError, UnknownError
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node
from jitflow.ops.attrs import FunctionAttr
from jitflow.ops.definition import DEFINED, OpDef
from jitflow.sched.recording import Recording


class _SerialisedNode(NamedTuple):
    """A node with its edges by name, since pickling them as they are would recurse along the graph."""

    name: str
    op: str
    attrs: dict[str, Any]
    definition: OpDef | None  # None for an op that every worker knows
    origin: tuple[str, int] | None
    in_edges: list[tuple[str, int, int]]


class SerialisedError(NamedTuple):
    data: bytes
    text: str  # in case the error's class cannot be rebuilt


class Report(NamedTuple):
    """How a run ended on one worker."""

    results: list[Array]
    failure: SerialisedError | None
    state: str  # what it was waiting for, if it was cancelled
    recordings: list[Recording]
    span: tuple[int, int]  # when it started and ended, by the worker's monotonic clock


def on_local_clock(report: Report, sent: int, heard: int) -> list[Recording]:
    """Return a report's recordings by this process's clock, on which the run was `sent` and its report `heard`."""
    least, most = sent - report.span[0], heard - report.span[1]
    shift = 0 if least <= 0 <= most else (least + most) // 2
    return [_shifted(recording, shift) for recording in report.recordings]


def _shifted(recording: Recording, shift: int) -> Recording:
    log: Any = bytearray(recording.log)
    moved = Recording(recording.sites, [(name, a + shift, b + shift) for name, a, b in recording.preparation], log)
    for times in (moved.header, moved.events):
        times["start"] += shift
        times["end"] += shift
    return moved._replace(log=bytes(log))


def serialise_graph(graph: DataflowGraph, device: str) -> bytes:
    nodes = [_serialise_node(node) for node in graph.nodes]
    try:
        return cloudpickle.dumps((device, graph._versions, nodes))
    except Exception as error:
        ops = ", ".join(sorted({node.op for node in nodes if node.definition and not node.op.startswith("_")}))
        message = f"the nodes for {device} cannot be pickled ({error}); place the op at fault ({ops}) on a local device"
        raise InvalidArgumentError(message) from None


def _serialise_node(node: Node) -> _SerialisedNode:
    if any(isinstance(value, FunctionAttr) for value in node.attrs.values()) and node._definition in DEFINED.values():
        raise node._error("a recursive function cannot run on a worker; place it on a local device", UnimplementedError)
    edges = [(edge.src.name, edge.src_output, edge.dst_input) for edge in node.in_edges]
    definition = None if node._definition is DEFINED.get(node.op) else node._definition
    return _SerialisedNode(node.name, node.op, node.attrs, definition, node._origin, edges)


def deserialise_graph(data: bytes) -> DataflowGraph:
    graph = DataflowGraph()
    device, graph._versions, nodes = pickle.loads(data)
    for serialised in nodes:
        # Nodes of one op type may differ: only some dequeues lend their elements.
        graph._custom_ops.pop(serialised.op, None)
        if serialised.definition:
            graph._custom_ops[serialised.op] = serialised.definition
        node = graph.add_node(serialised.op, None, serialised.attrs, name=serialised.name)
        node._assigned_device, node._origin = device, serialised.origin
    for serialised in nodes:
        for source, output, slot in serialised.in_edges:
            graph.add_edge(graph._node(source), output, graph._node(serialised.name), slot)
    return graph


def serialise_error(error: BaseException) -> SerialisedError:
    text = "".join(traceback.format_exception_only(error)).strip()
    if not isinstance(error, OpError):
        error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        return SerialisedError(cloudpickle.dumps(error) if isinstance(error, Exception) else b"", text)
    except Exception:
        return SerialisedError(b"", text)


def deserialise_error(serialised: SerialisedError) -> Exception:
    try:
        return pickle.loads(serialised.data)
    except Exception:
        return UnknownError(f"a worker raised {serialised.text}")
