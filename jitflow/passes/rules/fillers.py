"""Gives each filler the shape of the values that it is merged with, so that the Merge's shape is known.

A filler is the constant that a path gives for a value which it never reads, as one that raises does for a result.
"""

from __future__ import annotations

import math

import numpy as np

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, known_shape, refresh_statics
from jitflow.graph.node import Node, Port, traits_of
from jitflow.ops.flow.control import FILLER_ATTR
from jitflow.ops.maths.layout import Dims
from jitflow.passes.edits import add_in_place_of

_MOST_ELEMENTS = 1 << 20


def size_fillers(graph: DataflowGraph) -> None:
    """Merge(filler, x) -> Merge(zeros in the shape of x, x)."""
    fillers = [node for node in graph.nodes if FILLER_ATTR in node.attrs and node.attrs["dtype"].itemsize]
    if not fillers:
        return
    # The shape of x may follow from that of the Merge, by way of a loop, so it is inferred as if there were no filler.
    trial = graph.copy()
    for filler in fillers:
        for edge in list(trial._node(filler.name).out_edges):
            if edge.dst.op == "Merge" and not edge.is_control:
                trial._set_input(edge.dst, edge.dst_input, edge.dst.inputs[1 - edge.dst_input])
    infer_statics(trial, graph._variable_shapes)
    for filler in fillers:
        for edge in list(filler.out_edges):
            shape = None if edge.is_control else _merged_shape(trial._node(edge.dst.name))
            if shape is not None and len(shape) == filler.attrs["value"].ndim and math.prod(shape) <= _MOST_ELEMENTS:
                attrs = {"value": np.zeros(shape, filler.attrs["value"].dtype), "dtype": filler.attrs["dtype"]}
                attrs["value"].flags.writeable = False
                sized = add_in_place_of(filler, "Const", [], attrs, list(filler.control_inputs))
                graph._set_input(edge.dst, edge.dst_input, Port(sized, 0))
        if not filler.out_edges:
            graph.remove_node(filler)
    refresh_statics(graph)


def _merged_shape(user: Node) -> Dims | None:
    """Return the known shape of a value that reaches the Merge which `user` is, or leads to."""
    waiting, seen = [user, *(user.out_nodes if user.op == "Enter" else ())], {user}
    for node in waiting:
        for port in node.inputs if node.op == "Merge" else node.inputs[:1]:
            if (shape := known_shape(port)) is not None:
                return shape
            if port.node not in seen and (port.node._is_control_flow or traits_of(port.node).identity):
                seen.add(port.node)
                waiting.append(port.node)
    return None
