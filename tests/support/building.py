"""Running what the builder makes, without compiling anything."""

from contextlib import contextmanager

import pytest

import jitflow as jf
from jitflow.build.core import graph_of


def run(fetches, feeds=None):
    with jf.Session(graph_of([fetches]), jit="off") as session:
        return session.run_sync(fetches, feeds, timeout=20)


@contextmanager
def refused(graph, match, kind=jf.errors.InvalidArgumentError):
    """The block must raise, and leave the graph's nodes and edges as they were."""
    nodes, edges = graph.nodes, graph.edges
    with pytest.raises(kind, match=match):
        yield
    assert graph.nodes == nodes
    assert graph.edges == edges
