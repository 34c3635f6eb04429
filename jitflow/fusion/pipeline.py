"""The passes from a plan's graph to a fused one, which is specialised to what is known of the shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from jitflow.dtypes import Array
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.fusion.loops import fuse_loops
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.inference import refresh_statics
from jitflow.ops.attrs import Shape
from jitflow.ops.static import SymbolicShape
from jitflow.passes.device_kinds import accelerator_of
from jitflow.passes.pipeline import PassObserver
from jitflow.passes.rewrite import Pass
from jitflow.passes.rules.parameters import unshare_constants
from jitflow.passes.specialise import REWRITES, specialise

# Each changes a graph in place, and finds its inferred shapes up to date.
PASSES: list[Pass] = [unshare_constants, fuse_elementwise, fuse_loops]


def fused_graph(
    plan_graph: DataflowGraph,
    feed_shapes: Sequence[SymbolicShape] | None,
    variable_shapes: Mapping[str, Shape],
    observe: PassObserver = lambda name, graph: None,
    frozen: Mapping[str, Array] = MappingProxyType({}),
) -> DataflowGraph:
    """Return a new graph for feeds and variables of these shapes only, and for those in `frozen` at these values."""
    graph = plan_graph.copy()
    specialise(graph, feed_shapes, variable_shapes, frozen)
    observe("specialise", graph)
    kind = accelerator_of(graph)
    for each_pass in [each for each in [*REWRITES, *PASSES] if not kind or each.__name__ in kind.PASSES]:
        refresh_statics(graph)
        each_pass(graph)
        observe(each_pass.__name__, graph)
    refresh_statics(graph)
    return graph
