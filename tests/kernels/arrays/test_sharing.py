"""Kernels that work in place or give views never change a value that something else still reads."""

import numpy as np

import jitflow as jf


def test_a_growing_tensor_leaves_its_earlier_values_alone():
    with jf.Graph() as graph:
        row = jf.placeholder(jf.int32, [1, 70])

        def step(count, rows, earlier):
            return count + 1, jf.concat([rows, row + count], 0), rows

        _, last, before_last = jf.while_loop(lambda count, *_: count < 50, step, (1, row, row))
        _, alone = jf.while_loop(lambda count, _: count < 50, lambda *state: step(*state, None)[:2], (1, row))
    fed = np.arange(70, dtype=np.int32)[None]
    expected = fed + np.arange(50, dtype=np.int32)[:, None]
    with jf.Session(graph, jit="unfused") as session:
        results = session.run_sync([last, before_last, alone], {row: fed})
    for result, rows in zip(results, (50, 49, 50), strict=True):
        np.testing.assert_array_equal(result, expected[:rows], strict=True)


def test_results_that_are_views_belong_to_the_caller():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [None, 100])
        doubled = x + x
        fetches = [x[1], jf.reshape(x, [-1]), doubled[1], jf.reshape(doubled, [-1]), doubled]
    fed = np.arange(300, dtype=np.int32).reshape(3, 100)
    expected = [fed[1].copy(), fed.flatten(), 2 * fed[1], 2 * fed.ravel(), 2 * fed]
    with jf.Session(graph, jit="unfused") as session:
        results = session.run_sync(fetches, {x: fed})
    fed[...] = -1
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
        result[...] = -1
