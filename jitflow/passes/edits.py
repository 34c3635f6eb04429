"""The edits that the rewriter and the whole-graph transformations share: adding nodes, and removing dead ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import infer_node
from jitflow.graph.node import Node, NodeClass, Port
from jitflow.passes.prune import TARGET_ATTR


def must_run(node: Node) -> bool:
    """Return whether a node matters even if nothing reads it."""
    return node._is_stateful or TARGET_ATTR in node.attrs


def is_constant(node: Node) -> bool:
    """Return whether a node is a constant or a feed, which does nothing but wait for its control inputs."""
    return node._node_class is NodeClass.CONSTANT or node.op == "_Arg"


def add_in_place_of(
    original: Node, op: str, inputs: Sequence[Port], attrs: dict[str, Any], after: Iterable[Node] = ()
) -> Node:
    """Add a node on `original`'s device, named after it, with `after` as its control inputs."""
    graph = original.graph
    node = graph.add_node(op, inputs, attrs, name=graph._unique_name(f"{original.name}/{op}"), control_inputs=after)
    node.device, node._assigned_device, node._origin = original.device, original._assigned_device, original._origin
    return node


def add_constant(original: Node, value: Array, dtype: DType, after: Iterable[Node]) -> Port:
    return Port(add_in_place_of(original, "Const", [], {"dtype": dtype, "value": value}, after), 0)


def clone(node: Node, *inputs: Port) -> Node:
    """Add a copy of a node that has the same control inputs, and these inputs."""
    graph = node.graph
    copy = graph.copy_node(node)
    for slot, port in enumerate(inputs):
        graph.add_edge(*port, copy, slot)
    for control in node.control_inputs:
        graph.add_control_edge(control, copy)
    return copy


def control_anchor(port: Port) -> Node:
    """Return a node whose control edges are live just when `port` is. Those of a Switch are live on both branches."""
    if port.node._node_class is not NodeClass.SWITCH:
        return port.node
    anchor = add_in_place_of(port.node, "Identity", [port], {})
    anchor._statics = port.node._statics and [port.node._statics[port.slot]]
    return anchor


def control_dependencies(port: Port) -> Iterable[Node]:
    """Return the control inputs that put a node in the same frame and branch as `port`, and no sooner."""
    return port.node.control_inputs if is_constant(port.node) else [control_anchor(port)]


def remove_with_inputs(graph: DataflowGraph, nodes: Iterable[Node]) -> None:
    """Remove `nodes`, and the pure nodes that only they needed (dead code elimination)."""
    doomed = list(nodes)
    seen = set(doomed)
    while doomed:
        node = doomed.pop()
        producers = node.in_nodes
        graph.remove_node(node)
        for producer in producers:
            if not producer.out_edges and producer not in seen and not must_run(producer):
                seen.add(producer)
                doomed.append(producer)


class Builder:
    """Adds nodes beside `near`, on its device and with their shapes inferred.

    A constant has no inputs to put it in a loop or a branch, so it gets `anchors` as control inputs. By default those
    put it with an operand of `near`: a constant one if there is one, which then delays nothing.
    """

    def __init__(self, near: Node, anchors: Iterable[Node] | None = None) -> None:
        self.near = near
        self.added: list[Node] = []
        self._anchors = None if anchors is None else list(anchors)

    def op(self, op: str, /, *inputs: Port, after: Iterable[Node] = (), **attrs: Any) -> Port:
        """Add a node with `after` as its control inputs, and return its first output."""
        node = add_in_place_of(self.near, op, inputs, attrs, after)
        infer_node(node)
        self.added.append(node)
        return Port(node, 0)

    def constant(self, value: Any, dtype: DType | None, after: Iterable[Node] | None = None) -> Port:
        """Add a constant, with `after` as its control inputs if that is given."""
        assert dtype is not None
        array = np.asarray(value, dtype.dtype, order="C")
        return self.op("Const", after=self._default_anchors() if after is None else after, dtype=dtype, value=array)

    def _default_anchors(self) -> Iterable[Node]:
        if self._anchors is None:
            operands = [port for port in self.near.inputs if is_constant(port.node)] or self.near.inputs
            self._anchors = list(control_dependencies(operands[-1]) if operands else self.near.control_inputs)
        return self._anchors
