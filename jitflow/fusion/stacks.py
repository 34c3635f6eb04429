"""Tells a backward loop what its forward loop saved: the shape of each list's elements, or their one value."""

from __future__ import annotations

from functools import reduce

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import same_facts, static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.static import compatible, either, unify
from jitflow.passes.rewrite import add_constant, liveness_of, move_edge


def declare_stacked_values(graph: DataflowGraph) -> None:
    for empty in [node for node in graph.nodes if node.op == "EmptyTensorList"]:
        users = _users(empty)
        pushed = [static_of(node.inputs[1]) for node in users if node.op == "TensorListPushBack"]
        if not pushed:
            continue
        declared, shape = static_of(Port(empty, 0)).element, reduce(either, (static.shape for static in pushed))
        if static_of(empty.inputs[0]).value is None or not compatible(declared, shape):
            continue
        if shape is not None and (shape := unify(declared, shape)) != declared:
            sizes = np.array([-1 if size is None else size for size in shape or ()], empty.input_types[0])
            graph.set_input(empty, 0, add_constant(empty, sizes, empty.input_types[0], [liveness_of(empty.inputs[0])]))
        value = pushed[0].value
        if value is not None and all(same_facts(pushed[0], static) for static in pushed):
            for pop in [node for node in users if node.op == "TensorListPopBack"]:
                _pop_constant(pop, value)


def _users(empty: Node) -> list[Node]:
    """All the nodes that the list passes through, if they only push, pop and hand it on. Else none."""
    found = {empty: None}
    for node in (waiting := [empty]):
        for edge in node.out_edges:
            if edge.is_control or node.output_types[edge.src_output] is not dtypes.variant or edge.dst in found:
                continue
            found[edge.dst] = None
            waiting.append(edge.dst)
    if empty.attrs["element_dtype"] is dtypes.variant or not all(map(_only_stacks, waiting[1:])):
        return []
    lists = [port for node in waiting for port in node.inputs if port.dtype is dtypes.variant]
    return waiting if all(port.node in found for port in lists) else []


def _only_stacks(node: Node) -> bool:
    hands_on = node.is_control_flow or node.node_class is NodeClass.IDENTITY
    return hands_on or node.op in ("TensorListPushBack", "TensorListPopBack", "TensorListLength")


def _pop_constant(pop: Node, value: np.ndarray) -> None:
    """The pop stays, since it fails if the list is empty."""
    edges = [edge for edge in pop.out_edges if edge.src_output == 1]
    if edges and value.dtype == pop.output_types[1]:
        constant = add_constant(pop, value, pop.output_types[1], [pop])
        for edge in edges:
            move_edge(edge, constant)
