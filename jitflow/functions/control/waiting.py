"""Has computations wait for the effects that are written before them, so that their errors cannot cut those short."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jitflow.build.context import changed
from jitflow.build.core import control_node
from jitflow.build.graph import Graph
from jitflow.build.ndarray.values import Traced
from jitflow.graph.node import Node, traits_of


class Waiting:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._follows: dict[Node, Traced] = {}  # the token that each node is known to come after
        self._before_loop: Any = None  # the token that the whole of the current loop comes after

    def delay(self, node_count: int, token: Any) -> None:
        """Make the nodes that this scope has gained since `node_count` come after `token`, by as few edges as do."""
        if not isinstance(token, Traced) or token is self._before_loop:
            return
        graph, follows, scope = self._graph, self._follows, self._graph._scope
        home = scope if scope.parent else None
        for node in reversed(graph._nodes_since(node_count)):
            is_routing = node._is_control_flow or traits_of(node).ends_loops
            if node in follows or not node.inputs or is_routing or scope.home(node) is not home:
                continue
            if not any(follows.get(source) is token for source in node.in_nodes):
                with changed(controls=()):
                    waited = scope.capture_control(control_node(token.tensor))
                if waited not in node.control_inputs:
                    graph.add_control_edge(waited, node)
            follows[node] = token

    @contextmanager
    def loop_after(self, token: Any) -> Iterator[tuple[Node, ...]]:
        """Give the nodes for a loop to wait for, so that those of its body need not."""
        outer = self._before_loop
        self._before_loop = token
        try:
            yield (control_node(token.tensor),) if isinstance(token, Traced) and token is not outer else ()
        finally:
            self._before_loop = outer
