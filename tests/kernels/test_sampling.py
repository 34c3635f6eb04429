import numpy as np
import pytest

import jitflow as jf
from tests.support.kernels import node_for, run_native, run_numpy
from tests.support.rewrites import normal


async def test_a_seeded_node_draws_the_same_classes_in_every_tier():
    logits = normal(3, 9)
    logits[0, ::2], logits[1, 3] = -np.inf, np.nan
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, None])
        drawn = jf.raw_ops.Multinomial(logits=x, num_samples=51, seed=-7, seed2=2**40 + 5)
    results = []
    for jit in ("off", "unfused"):
        async with jf.Session(graph, jit=jit) as session:
            results.append([await session.run(drawn, {x: logits}) for _ in range(2)])
            assert jit == "off" or "Run by Python" not in session.explain(drawn, [x])
    np.testing.assert_array_equal(*results, strict=True)
    assert set(results[0][0][0]) == {1, 3, 5, 7}


@pytest.mark.parametrize("seed", [np.int32([-3, 7]), np.int64([2**50 + 1, -(2**40)])])
def test_a_stateless_seed_is_mixed_as_the_numpy_kernel_does(seed):
    node = node_for("StatelessRandomGetKeyCounter", [seed])
    for got, expected in zip(run_native(node, [seed]), run_numpy(node, [seed]), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert run_native(node, [seed[:1]]) is None


def test_classes_are_drawn_from_a_stateless_seed_as_the_numpy_kernel_does():
    inputs = [normal(3, 9), np.array(7, np.int32), np.int64([-3, 2**40])]
    node = node_for("StatelessMultinomial", inputs)
    np.testing.assert_array_equal(run_native(node, inputs)[0], run_numpy(node, inputs)[0], strict=True)
    assert run_native(node, [*inputs[:2], np.int64([1])]) is None
