"""The current graph and the scopes around a new op, kept for each task and thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from jitflow.errors import FailedPreconditionError
from jitflow.graph.node import Node

if TYPE_CHECKING:
    from jitflow.build.graph import Graph


class Context(NamedTuple):
    graph: Graph | None = None
    prefix: str = ""  # of names; empty, or ends in a slash
    device: str = ""
    colocated: tuple[Node, ...] = ()
    controls: tuple[Node, ...] = ()
    origin: tuple[str, int] | None = None  # the line being converted, for which no frame is on the stack
    outer: Context | None = None  # what leaving `with graph:` goes back to


CURRENT: ContextVar[Context] = ContextVar("jitflow_context", default=Context())  # noqa: B039


def current_graph() -> Graph:
    graph = CURRENT.get().graph
    if graph is None:
        raise FailedPreconditionError("there is no current graph; build ops inside `with jf.Graph() as graph:`")
    return graph


def context_for(graph: Graph) -> Context:
    """Return the scopes that apply to a new op of `graph`. Those opened inside another graph's `with` block do not."""
    context: Context | None = CURRENT.get()
    while context and context.graph is not graph and context.graph is not None:
        context = context.outer
    return context or Context()


def enter_graph(graph: Graph) -> None:
    CURRENT.set(context_for(graph)._replace(graph=graph, outer=CURRENT.get()))


def leave_graph() -> None:
    CURRENT.set(CURRENT.get().outer or Context())


@contextmanager
def changed(**fields: Any) -> Iterator[None]:
    token = CURRENT.set(CURRENT.get()._replace(**fields))
    try:
        yield
    finally:
        CURRENT.reset(token)
