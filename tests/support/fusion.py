"""Runs the fused graph of a function kernel by kernel, beside the graph as it was written."""

from functools import partial

import numpy as np

import jitflow as jf
from jitflow.fusion.pipeline import fused_graph
from jitflow.graph.feed_sizes import sizes_like
from jitflow.graph.order import by_index, topological_order
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.neural.attention import ATTENTION_OP
from tests.support.kernels import run_native, run_numpy


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


class Fused:
    """`build(*placeholders)`, fused for the `example` shapes if `sizes` is "exact", or for any such if it is "like"."""

    def __init__(self, build, declared, example=None, sizes="exact", dtype=jf.float32):
        with jf.Graph() as self._graph:
            self._feeds = [jf.placeholder(dtype, shape) for shape in declared]
            results = build(*self._feeds)
        self._results = list(results) if isinstance(results, tuple) else [results]
        with jf.Session(self._graph, jit="off") as session:
            (plan,) = session.explain(self._results, self._feeds)._graphs
        example = example or declared
        self.plan = fused_graph(plan, example if sizes == "exact" else sizes_like(declared, example), {})
        self.ops = sorted(node.op for node in self.plan.nodes if node.op not in ("_Arg", "_Retval", "Const"))
        self.regions = [node for node in self.plan.nodes if node.op == FUSED_OP]

    def run(self, values, run_region=run_native):
        found = {node: [values[node.attrs["index"]]] for node in by_index(self.plan, "_Arg")}
        for node in topological_order([node for node in self.plan.nodes if node not in found]):
            inputs = [found[port.node][port.slot] for port in node.inputs]
            run = run_region if node.op in (FUSED_OP, ATTENTION_OP) else run_numpy
            found[node] = inputs if node.op == "_Retval" else run(node, inputs)
        return [found[node][0] for node in by_index(self.plan, "_Retval")]

    def expected(self, values):
        with jf.Session(self._graph, jit="off") as session:
            return session.run_sync(self._results, dict(zip(self._feeds, values, strict=True)))

    def check(self, *values, rtol=1e-4, atol=1e-5):
        """The regions' machine code must not decline, whether or not it may overwrite its inputs."""
        expected = self.expected(values)
        for run in (run_numpy, run_native, partial(run_native, reusable=True)):
            for actual, wanted in zip(self.run(values, run), expected, strict=True):
                assert actual.dtype == wanted.dtype
                np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol, atol, strict=True)
