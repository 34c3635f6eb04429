"""Products with packed weights, which only a session makes, under the guarded allocator."""

import numpy as np

import jitflow as jf
from jitflow.ops.matrices.panels import FORMS
from jitflow.sched.weights import WeightStore
from tests.hardening.guards import HEAP
from tests.hardening.sandbox import watched
from tests.hardening.seeds import Draw


def try_narrow_weights(form, depth):
    """Return the largest error of some products, for their size."""
    draw, errors = Draw([depth.seed, FORMS[form]], all_types=False), []
    for _ in range(depth.calls // 10):
        weights = draw.rng.standard_normal((draw.int(190, 400), draw.int(190, 400)), np.float32)
        with jf.Graph() as graph:
            x, w = jf.placeholder(jf.float32), jf.Variable(weights.T if (flip := draw.flag()) else weights)
            y = jf.raw_ops.MatMul(a=x, b=w, transpose_b=flip)
        with jf.Session(graph, jit="unfused", threads=2) as session:
            WeightStore.of(session._resources).form = FORMS[form]
            session.run_sync(y[:1], {x: weights.T})  # which compiles, and gives the variable its value
            for rows in (1, draw.int(2, 12), draw.int(13, 220)):
                a = draw.rng.standard_normal((rows, len(weights)), np.float32)
                with watched(f"{a.shape} @ {weights.shape}", may_keep_memory=True, patience=300):
                    got = session.run_sync(y, {x: HEAP.lend(a, at_start=draw.flag())})
                errors.append(float(np.linalg.norm(got - a @ weights) / np.linalg.norm(a @ weights)))
    return max(errors)
