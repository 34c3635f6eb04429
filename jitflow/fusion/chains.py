"""Helpers for the passes that put one node in the place of a chain of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.static import Static
from jitflow.passes.rewrite import add_constant, add_in_place_of, liveness_of, move_edge, must_run, remove_with_inputs

_CACHE_LINE = 64  # bytes


def sole_reader(node: Node) -> Node | None:
    """The one node that follows `node`, if nothing could tell whether the two were merged."""
    if len(node.out_edges) != 1 or must_run(node):
        return None
    (edge,) = node.out_edges
    reader = edge.dst
    if edge.src_output or reader.control_inputs or must_run(reader) or reader.assigned_device != node.assigned_device:
        return None
    return reader


def reads_are_steady(graph: DataflowGraph) -> bool:
    """Whether a tensor may be read sooner or later than it was. One that is a TF1 variable's may change in place."""
    return not any(node.ports and node.ports.ref_inputs for node in graph.nodes)


def guards_of(ports: Iterable[Port]) -> list[Node]:
    """What a node must wait for if it no longer reads these ports, whose values are known."""
    guards: list[Node] = []
    for port in ports:
        guards += port.node.control_inputs if port.node.node_class is NodeClass.CONSTANT else [liveness_of(port)]
    return guards


def constant_like(port: Port, value: Array) -> Port:
    """A numeric constant of `port`'s type, in the same loop and live on the same branch."""
    assert port.dtype is not None
    value = _on_a_cache_line(value.astype(port.dtype.dtype, order="C", copy=False))
    value.flags.writeable = False
    constant = add_constant(port.node, value, port.dtype, guards_of([port]))
    constant.node.statics = [Static(value.shape, value)]
    return constant


def _on_a_cache_line(value: Array) -> Array:
    """Return a copy that starts on one. NumPy aligns to 16 bytes, so half of a kernel's vector loads may span two."""
    room = np.empty(value.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, room, -room.ctypes.data % _CACHE_LINE)
    copy[...] = value
    return copy


def refresh_statics(node: Node) -> None:
    """For a node that is new or changed, and whose inputs are known to fit."""
    assert node.definition is not None
    node.statics = node.definition.infer([static_of(port) for port in node.inputs], node.attrs)


def add_beside(
    near: Node, op: str, inputs: Sequence[Port], attrs: dict[str, Any] | None = None, waits_for: Iterable[Node] = ()
) -> Port:
    """Add a node whose inputs are known to fit, with its statics."""
    node = add_in_place_of(near, op, inputs, attrs or {}, waits_for)
    refresh_statics(node)
    return Port(node, 0)


def replace_chain(
    first: Node, last: Node, op: str, inputs: Sequence[Port], attrs: dict[str, Any], waits_for: Iterable[Node] = ()
) -> Node:
    """Put one node in the place of those from `first` to `last`. It takes the name of `first`, for its errors."""
    graph = first.graph
    draft = add_in_place_of(first, op, inputs, attrs, [*first.control_inputs, *waits_for])
    draft.statics = [static_of(Port(last, 0))]
    for edge in list(last.out_edges):
        move_edge(edge, Port(draft, 0))
    remove_with_inputs(graph, [last])
    graph.rename(draft, first.name)
    return draft
