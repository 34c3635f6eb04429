"""The checks on a whole graph. Those on one node or one edge are made when it is added."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.errors import NotFoundError, OpError
from jitflow.graph.frames import Frames, find_frames
from jitflow.graph.functions import CALL_ATTRS, called_functions
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import UNCONNECTED, Node, NodeClass


def validate(graph: DataflowGraph) -> Frames:
    """Raise unless the graph could run, given its feeds and ops. Returns its frames, which are found on the way."""
    for node in graph.nodes:
        check_connected(node)
        if node._node_class is NodeClass.CONSTANT:
            _check_constant(node)
        elif node._node_class is NodeClass.MERGE and not node.inputs:
            raise node._error("it needs at least one input")
        elif node.op in CALL_ATTRS:
            _check_call(node)
    return find_frames(graph)


def _check_call(node: Node) -> None:
    try:
        functions = called_functions(node.op, node.attrs, node._definition)
    except OpError as error:
        raise node._error(error.message) from None
    for function in functions:
        if function.name not in node.graph._library:
            raise node._error(f"the graph has no function named '{function.name}'", NotFoundError)


def _check_constant(node: Node) -> None:
    held, declared = node.attrs["value"].dtype, node._output_types[0]
    if held != declared.dtype:
        raise node._error(f"its dtype is {declared}, but its value is of type {dtypes.as_dtype(held)}")


def check_connected(node: Node) -> None:
    if UNCONNECTED in node.inputs:
        raise node._error(f"input {node.inputs.index(UNCONNECTED)} is not connected")
