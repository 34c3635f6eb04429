"""Turns a model's large constant weights into frozen variables.

A constant stays in its graph, beside the packed copy that GEMM reads. A variable is replaced by that copy.
"""

from __future__ import annotations

from jitflow import dtypes
from jitflow.build.variables import FROZEN_ATTR
from jitflow.dtypes import Array
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_statics
from jitflow.graph.node import Node, Port
from jitflow.graph.weights import uses_of
from jitflow.native.large_blocks import adoptable_bytes
from jitflow.ops.attrs import ShapeAttr
from jitflow.sched.weights import LEAST_PACKED_ELEMENTS, MOST_FROZEN_BYTES


def move_to_variables(graph: DataflowGraph) -> dict[str, Array]:
    """Replace the constants that only products read, if they are many, and return the variables' values by name."""
    large = [node for node in graph.nodes if _is_large(node)]
    if _bytes_of(large) <= MOST_FROZEN_BYTES:
        return {}
    infer_statics(graph)
    weights = [node for node in large if not (uses := uses_of(node)).has_others and len(uses.layouts) == 1]
    for node in graph.nodes:
        node._statics = None
    return {node.name: _replaced(graph, node) for node in weights} if _bytes_of(weights) > MOST_FROZEN_BYTES else {}


def _is_large(node: Node) -> bool:
    is_plain = node.op == "Const" and node.attrs["dtype"] is dtypes.float32 and not node.control_inputs
    return is_plain and node.attrs["value"].size >= LEAST_PACKED_ELEMENTS


def _bytes_of(constants: list[Node]) -> int:
    return sum(node.attrs["value"].nbytes for node in constants)


def _replaced(graph: DataflowGraph, constant: Node) -> Array:
    """Put a variable of the same name in a constant's place, and return its value in memory that it can adopt."""
    name, value = constant.name, constant.attrs.pop("value")
    attrs = {"dtype": dtypes.float32, "shape": ShapeAttr(value.shape), "shared_name": name, FROZEN_ATTR: True}
    variable = graph.add_node("VarHandleOp", [], attrs)
    read_name = graph._unique_name(f"{name}/read")
    read = graph.add_node("ReadVariableOp", [Port(variable, 0)], {"dtype": dtypes.float32}, name=read_name)
    graph._replace_uses(constant, Port(read, 0))
    graph.remove_node(constant)
    graph._rename(variable, name)
    copy: Array = adoptable_bytes(value.nbytes).view(value.dtype).reshape(value.shape)
    copy[...] = value
    return copy
