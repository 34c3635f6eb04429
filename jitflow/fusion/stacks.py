"""Tells a backward loop what its forward loop saved: the shape of each stack's elements, or their one value."""

from __future__ import annotations

from functools import reduce

import numpy as np

from jitflow import dtypes
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import same_facts, static_of
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.static import compatible, either, unify
from jitflow.passes.edits import add_constant, add_in_place_of, control_anchor

_PUSHES = ("TensorListPushBack", "StackPushV2")
_POPS = {"TensorListPopBack": 1, "StackPopV2": 0}  # with the output that is the element
_STACK_OPS = (*_PUSHES, *_POPS, "TensorListLength", "StackCloseV2")


def declare_stacked_values(graph: DataflowGraph) -> None:
    for stack in [node for node in graph.nodes if node.op in ("EmptyTensorList", "StackV2")]:
        users = _users(stack)
        pushed = [static_of(node.inputs[1]) for node in users if node.op in _PUSHES]
        if not pushed:
            continue
        shape, value = reduce(either, (static.shape for static in pushed)), pushed[0].value
        popped = [Port(node, _POPS[node.op]) for node in users if node.op in _POPS]
        if value is not None and all(same_facts(pushed[0], static) for static in pushed):
            for port in popped:
                _read_constant(port, value)
        elif shape is not None and stack.op == "StackV2":
            for port in popped:
                _state_shape(port, shape)
        elif shape is not None:
            _declare_elements(stack, shape)


def _users(stack: Node) -> list[Node]:
    """All the nodes that a stack passes through, if they only push, pop and hand it on. Else none."""
    found, handle_type = {stack}, stack.output_types[0]
    if stack.attrs["elem_type" if handle_type is dtypes.resource else "element_dtype"] is handle_type:
        return []
    for node in (users := [stack]):
        for edge in node.out_edges:
            if not edge.is_control and node.output_types[edge.src_output] is handle_type and edge.dst not in found:
                found.add(edge.dst)
                users.append(edge.dst)
    if not all(n.is_control_flow or n.node_class is NodeClass.IDENTITY or n.op in _STACK_OPS for n in users[1:]):
        return []
    return users if all(port.node in found for n in users for port in n.inputs if port.dtype is handle_type) else []


def _declare_elements(empty: Node, shape: Shape) -> None:
    declared, dtype = static_of(Port(empty, 0)).element, empty.input_types[0]
    if static_of(empty.inputs[0]).value is None or not compatible(declared, shape):
        return
    if (shape := unify(declared, shape)) != declared:
        sizes = np.array([-1 if size is None else size for size in shape or ()], dtype)
        empty.graph.set_input(empty, 0, add_constant(empty, sizes, dtype, [control_anchor(empty.inputs[0])]))


def _state_shape(popped: Port, shape: Shape) -> None:
    edges = [edge for edge in popped.node.out_edges if not edge.is_control]
    if any(edge.dst.op != "EnsureShape" or edge.dst.attrs["shape"].dims != shape for edge in edges):
        stated = add_in_place_of(popped.node, "EnsureShape", [popped], {"shape": ShapeAttr(shape)})
        for edge in edges:
            edge.dst.graph.move_edge(edge, Port(stated, 0))


def _read_constant(popped: Port, value: np.ndarray) -> None:
    """The pop stays, since it fails if the stack is empty."""
    pop, slot = popped
    edges = [edge for edge in pop.out_edges if edge.src_output == slot]
    if edges and value.dtype == pop.output_types[slot]:
        constant = add_constant(pop, value, pop.output_types[slot], [pop])
        for edge in edges:
            edge.dst.graph.move_edge(edge, constant)
