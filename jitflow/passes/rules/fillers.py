"""Gives each filler the shape of the values that it is merged with, so that the Merge's shape is known.

A filler is the constant that a path gives for a value which it never reads, as one that raises does for a result.
"""

from __future__ import annotations

import math

import numpy as np

from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics, known_shape
from jitflow.graph.node import Node, traits_of
from jitflow.ops.flow.control import FILLER_ATTR
from jitflow.ops.maths.layout import Dims
from jitflow.passes.patterns import Op
from jitflow.passes.rewrite import Rewriter, RuleSet

_MOST_ELEMENTS = 1 << 20


size_fillers = RuleSet("size_fillers", needs_shapes=False, when=lambda graph: any(map(_is_filler, graph.nodes)))


def _is_filler(node: Node) -> bool:
    return FILLER_ATTR in node.attrs and bool(node.attrs["dtype"].itemsize)


@size_fillers.rule(Op("Const", where=_is_filler))
def size_filler(b: Rewriter, filler: Node) -> None:
    """Merge(filler, x) -> Merge(zeros in the shape of x, x)."""
    trial, dtype, rank = b.analysis(_without_fillers), filler.attrs["dtype"], filler.attrs["value"].ndim
    for edge in list(filler.out_edges):
        shape = None if edge.is_control else _merged_shape(trial._node(edge.dst.name))
        if shape is not None and len(shape) == rank and math.prod(shape) <= _MOST_ELEMENTS:
            zeros = np.zeros(shape, dtype.dtype)
            zeros.flags.writeable = False
            b.set_input(edge.dst, edge.dst_input, b.constant(zeros, dtype, filler.control_inputs))


def _without_fillers(graph: DataflowGraph) -> DataflowGraph:
    """Return a copy whose shapes are inferred as if there were no filler, since a loop may lead from a Merge to x."""
    trial = graph.copy()
    for filler in filter(_is_filler, trial.nodes):
        for edge in list(filler.out_edges):
            if edge.dst.op == "Merge" and not edge.is_control:
                trial._set_input(edge.dst, edge.dst_input, edge.dst.inputs[1 - edge.dst_input])
    infer_statics(trial, graph._variable_shapes)
    return trial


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
