"""Checks that rewriting a graph keeps its answer, and shows what the products in it became."""

from collections import Counter

import numpy as np

import jitflow as jf
from jitflow.graph.feed_sizes import sizes_like
from jitflow.graph.validation import validate
from jitflow.passes.pipeline import OPTIMISING_PASSES
from jitflow.passes.rules.batch_norm import expand_batch_norms
from jitflow.passes.rules.dilation import restore_dilations
from jitflow.passes.rules.epilogues import fold_epilogues
from jitflow.passes.rules.hoisting import hoist_input_products
from jitflow.passes.rules.list_shapes import refine_list_shapes
from jitflow.passes.rules.transposes import fold_transposes
from jitflow.passes.specialise import REWRITES, specialise

PASSES = (
    *OPTIMISING_PASSES,
    refine_list_shapes,
    restore_dilations,
    fold_transposes,
    hoist_input_products,
    expand_batch_norms,
    fold_epilogues,
)


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


class Rewritten:
    """`build(*placeholders)`, run as written or after the passes. No code is compiled."""

    def __init__(self, build, *shapes, passes=PASSES):
        self._passes = passes
        with jf.Graph() as self._graph:
            self._feeds = [jf.placeholder(jf.int32 if shape == () else jf.float32, shape) for shape in shapes]
            self._fetch = build(*self._feeds)
        self.ops = Counter()

    def _rewrite(self, graph):
        for rewrite in self._passes:
            rewrite(graph)
        validate(graph)
        self.ops = Counter(node.op for node in graph.nodes)
        return graph

    async def run(self, *values, rewrite=True):
        passes = {"post_pruning": [self._rewrite] if rewrite else []}
        async with jf.Session(self._graph, jit="off", passes=passes) as session:
            return await session.run(self._fetch, dict(zip(self._feeds, values, strict=True)))

    async def check(self, *values):
        """Returns how many nodes of each op there were after the passes."""
        expected, got = await self.run(*values, rewrite=False), await self.run(*values)
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)
        return self.ops


def run_raw(op, **arguments):
    with jf.Graph() as graph:
        outputs = getattr(jf.raw_ops, op)(**arguments)
    with jf.Session(graph, jit="off") as session:
        return session.run_sync(outputs)


class Specialised:
    """`build(*placeholders)`, run as written or with the rewrites before fusion. No code is compiled.

    A shape has None for each size that varies. `plan` is the last graph that was rewritten.
    """

    def __init__(self, build, *shapes, dtypes=None):
        self._declared, types = shapes, dtypes or [jf.float32] * len(shapes)
        with jf.Graph() as self._graph:
            self._feeds = [jf.placeholder(dtype, shape) for dtype, shape in zip(types, shapes, strict=True)]
            self._fetch = build(*self._feeds)

    def run(self, *values, sizes=None):
        """`sizes` is "none" to rewrite for any feeds, "like" for such as these, and "exact" for their shapes."""
        shapes = [np.shape(value) for value in values]
        given = {"like": sizes_like(self._declared, shapes), "exact": shapes}.get(sizes)

        def rewrite(plan):
            specialise(plan, given, {}, {})
            for each_pass in REWRITES:
                each_pass(plan)
            validate(plan)
            self.plan = plan.copy()
            return self.plan.copy()

        with jf.Session(self._graph, jit="off", passes={"post_pruning": [rewrite] if sizes else []}) as session:
            return session.run_sync(self._fetch, dict(zip(self._feeds, values, strict=True)))

    def check(self, *values, sizes="like"):
        """Returns how many nodes of each op there were after the rewrites."""
        np.testing.assert_allclose(self.run(*values, sizes=sizes), self.run(*values), 1e-4, 1e-4, strict=True)
        return Counter(node.op for node in self.plan.nodes)
