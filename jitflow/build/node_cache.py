"""A node cache: adds an op like one that has been checked before, as most in a long graph are, without checks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from jitflow.build.context import CURRENT
from jitflow.graph.node import Node, Port

if TYPE_CHECKING:
    from jitflow.build.graph import Graph

_MOST_KEPT = 1024
_NUMBERS = (int, float)


class NodeCache:
    def __init__(self, graph: Graph, tensor_class: type[Any]) -> None:
        self._graph, self._tensor_class = graph._reference, tensor_class
        self._models: dict[Hashable, tuple[Node, list[Node | None]]] = {}  # an op, and the constant for each number

    def kind(self, op: str, inputs: Sequence[Any]) -> Hashable:
        """Return all that decides the attrs and shapes of an op given no attrs, or None if it is not that simple."""
        context, graph = CURRENT.get(), self._graph()
        if context.graph is not graph or context.controls or context.colocated:
            return None
        kind: list[Any] = [op]
        for value in inputs:
            if type(value) is self._tensor_class and value.graph is graph and value.node._statics:
                static = value.node._statics[value.slot]
                if static.value is not None or static.known_items is not None:
                    return None
                kind += value.dtype, static.shape, static.element
            elif type(value) in _NUMBERS:
                kind.append(repr(value))  # tells 1 from 1.0, and 0.0 from -0.0
            else:
                return None
        return tuple(kind)

    def remember(self, kind: Hashable, node: Node, inputs: Sequence[Any]) -> None:
        graph: Any = node.graph
        if node._is_stateful or node.op in graph._custom_ops or graph._scope.parent or len(self._models) >= _MOST_KEPT:
            return
        pairs = zip(inputs, node.inputs, strict=True)
        constants = [graph._detached_clone(port.node) if type(value) in _NUMBERS else None for value, port in pairs]
        self._models[kind] = graph._detached_clone(node), constants

    def repeat(self, kind: Hashable, inputs: Sequence[Any], origin: tuple[str, int]) -> Node | None:
        """Return the new node, or None if there is no such node in the cache."""
        graph: Any = self._graph()
        if kind not in self._models:
            return None
        model, constants = self._models[kind]
        with graph._transaction():
            if graph._scope.parent:
                return None
            ports = [
                Port(self._add(graph, constant, [], origin), 0) if constant else graph._scope.capture(value._port)
                for value, constant in zip(inputs, constants, strict=True)
            ]
            return self._add(graph, model, ports, origin)

    def _add(self, graph: Graph, model: Node, inputs: list[Port], origin: tuple[str, int]) -> Node:
        context = CURRENT.get()
        node = graph._add_clone(model, inputs, context.prefix + model.op)
        node.device, node._origin = context.device, origin
        return node
