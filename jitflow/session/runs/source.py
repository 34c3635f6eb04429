"""Keeps a session's immutable base graph in step with the `Graph` that users may go on building."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jitflow.build.graph import Graph
from jitflow.errors import UnavailableError
from jitflow.formats.graph_def import add_graph_def
from jitflow.graph.graph import DataflowGraph
from jitflow.passes.pipeline import BaseGraph, Options
from jitflow.sched.forking import undisturbed


@dataclass
class _Followed:
    graph: Graph
    revision: int
    extensions: list[Any] = field(default_factory=list)  # those that the base has, but this graph lacks


class GraphSource:
    def __init__(self, graph: Any, options: Options) -> None:
        self._lock = threading.RLock()
        self._followed: list[_Followed] = []
        if isinstance(graph, Graph):
            private, revision = _snapshot(graph)
            self._followed.append(_Followed(graph, revision))
        else:
            add_graph_def(private := Graph._internal(), graph)
        self._is_from_graph = bool(self._followed)
        self._bases: weakref.WeakSet[BaseGraph] = weakref.WeakSet()  # callables keep earlier ones
        self._graph_at_close: Callable[[], Graph | None] | None = None
        self._set_base(BaseGraph.open(private, options))

    @property
    def own_graphs(self) -> list[DataflowGraph]:
        """Return the graphs that fetched tensors must come from. A GraphDef may be from any graph, so it has none."""
        return [each.graph for each in self._followed] if self._is_from_graph else []

    def is_current(self) -> bool:
        return self._base.options.static_graph or all(each.graph._revision == each.revision for each in self._followed)

    def current(self) -> BaseGraph:
        if not self.is_current():
            with undisturbed, self._lock:
                for followed in self._followed:
                    if followed.graph._revision != followed.revision:
                        self._catch_up(followed)
        return self._base

    def graph(self) -> Graph:
        """Return a graph with all of the session's nodes, on which users may build."""
        with undisturbed, self._lock:
            if self._graph_at_close:
                if (graph := self._graph_at_close()) is None:
                    raise UnavailableError("the session is closed, and its graph has been freed")
                return graph
            if not self._followed or self._followed[-1].extensions:
                view = self.current().given._copy_into(Graph._internal(is_shown=True))
                self._followed.append(_Followed(view, view._revision))
            return self._followed[-1].graph

    def extend(self, graph_def: Any) -> None:
        with undisturbed, self._lock:
            self._set_base(self.current().extended(graph_def))
            if self._followed:
                kept = type(graph_def).FromString(graph_def.SerializeToString())
                for followed in self._followed:
                    followed.extensions.append(kept)
                    followed.graph._reserved_names.update(node.name for node in kept.node)

    def close(self) -> None:
        """Free the session's own graphs, and let go of the user's."""
        with undisturbed, self._lock:
            if not self._graph_at_close:
                is_whole = self._followed and not self._followed[-1].extensions
                self._graph_at_close = weakref.ref(self._followed[-1].graph) if is_whole else lambda: None
            self._followed = []
            for base in list(self._bases):
                base.close()

    def _set_base(self, base: BaseGraph) -> None:
        self._base = base
        self._bases.add(base)

    def _catch_up(self, followed: _Followed) -> None:
        private, revision = _snapshot(followed.graph)
        for extension in followed.extensions:
            add_graph_def(private, extension)
        self._set_base(self._base.replaced(private))
        followed.revision = revision


def _snapshot(graph: Graph) -> tuple[Graph, int]:
    with graph._lock:
        return graph._copy_into(Graph._internal()), graph._revision
