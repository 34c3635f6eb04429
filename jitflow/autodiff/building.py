"""Turns the terms of gradient rules into nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.autodiff.tape import Tape
from jitflow.build.context import changed
from jitflow.build.core import apply_op, control_node, convert_to_tensor
from jitflow.build.graph import Graph
from jitflow.build.tensor import Tensor
from jitflow.dtypes import DType
from jitflow.errors import UnimplementedError
from jitflow.graph.effects import resource_of
from jitflow.graph.node import Node, Port
from jitflow.graph.order import ancestors
from jitflow.graph.scopes import Scope
from jitflow.ops.gradients.terms import Call, Factors, Forward, Item, Measured, Output, Rows, Term, Unknown, Zeros, ops


class Built(Term):
    """A tensor of the backward pass that is already in the graph."""

    def __init__(self, port: Port) -> None:
        self.port = port


def value_dtype(port: Port) -> DType:
    """Return the dtype of a port's gradient, which for a variable's handle is that of its value."""
    dtype = resource_of(port).node.attrs["dtype"] if port.dtype is dtypes.resource else port.dtype
    assert dtype is not None
    return dtype


class Builder:
    def __init__(self, graph: Graph, tape: Tape) -> None:
        self._graph, self._tape = graph, tape

    def forward(self, port: Port) -> Forward:
        return Forward(port, port.dtype or dtypes.variant, self._tape.dims(port), self._tape.known(port))

    def build(self, scope: Scope, *gradients: Any) -> list[Any]:
        """Return each term as a `Built`, also within the sparse forms. What the terms share is built once."""
        nodes: dict[Call, Node] = {}

        def built(gradient: Any) -> Any:
            if isinstance(gradient, Rows | Factors | Item):
                return type(gradient)(*map(built, gradient))
            return Built(scope.capture(convert_to_tensor(self._tensor(gradient, nodes))._port))

        with self._graph._building_in(scope):
            return list(map(built, gradients))

    def port(self, scope: Scope, term: Any) -> Port:
        return self.build(scope, term)[0].port

    def tensor(self, scope: Scope, term: Any) -> Tensor:
        return self._graph._output(*self.port(scope, term))

    def _tensor(self, term: Any, nodes: dict[Call, Node]) -> Any:
        value: Any
        match term:
            case list() | tuple():
                return [self._tensor(item, nodes) for item in term]
            case Built():
                value = term.port
            case Forward():
                value = self._tape.value(term.port) if term.known is None else term.known
            case Measured():
                value = self._tape.measure(term.of.port, term.op)
            case Unknown():
                raise UnimplementedError("it has no gradient for this input; put jf.stop_gradient on that")
            case Zeros():
                return self._tensor(_zeros(term.like), nodes)
            case Output():
                value = Port(self._node(term.call, nodes), term.slot)
            case Call():
                value = Port(self._node(term, nodes), 0)
            case _:
                return term
        return self._graph._output(*value) if isinstance(value, Port) else convert_to_tensor(value)

    def _node(self, call: Call, nodes: dict[Call, Node]) -> Node:
        if call not in nodes:
            inputs = self._tensor(call.inputs, nodes)
            is_idle = call.op == "Cast" and getattr(inputs[0], "dtype", None) is call.attrs["DstT"]
            op, attrs = ("Identity", {}) if is_idle else (call.op, call.attrs)
            with changed(controls=() if call.after is None else (control_node(self._tensor(call.after, nodes)),)):
                nodes[call] = apply_op(op, inputs, attrs, op.lstrip("_"))
        return nodes[call]


def _zeros(like: Forward) -> Term:
    if like.dtype is not dtypes.variant:
        return ops.Fill(like.shape, np.zeros((), value_dtype(like.port)))
    # An element that was never set counts as zero, so a list's own elements need not be kept.
    makers = ancestors([like.port.node], _variant_producers)
    dtype = next((node.attrs["element_dtype"] for node in makers if "element_dtype" in node.attrs), None)
    return ops.TensorListReserve(-1, like.length, element_dtype=dtype) if dtype else ops.ZerosLike(like)


def _variant_producers(node: Node) -> list[Node]:
    return [] if "element_dtype" in node.attrs else [port.node for port in node.inputs if port.dtype is dtypes.variant]
