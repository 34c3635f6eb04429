import numpy as np
import pytest

import jitflow as jf
from jitflow.testing import assert_tiers_agree

TIERS = ("off", "fused")


def explained(graph, fetches, feeds):
    with jf.Session(graph) as session:
        return session.explain(fetches, feeds)


async def check_fused(graph, fetches, feeds, loops=1):
    text = explained(graph, fetches, feeds)
    assert text.count("a whole loop") == loops
    assert "the loop '" not in text
    return await assert_tiers_agree(graph, fetches, feeds, tiers=TIERS)


async def test_variables_that_swap_alias_and_change_rank():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [4])

        def step(i, a, b, c, d):
            doubled = a * 2.0 + x
            return i + 1, b, doubled, doubled, d + a

        results = jf.while_loop(lambda i, *_: i < 5, step, (0, x, x, x, 1.0))
    await check_fused(graph, results, {x: [1, 2, 3, 4]})


async def test_a_loop_goes_on_rightly_after_each_pause():
    """Its fuel runs out many times, in the inner loop and the outer."""
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [])

        def outer(i, total, v):
            offset = i * 3

            def inner(j, total, v):
                return j + 1, jf.cond(j % 3 < 1, lambda: total + offset, lambda: total + j), v + 1.0

            return (i + 1, *jf.while_loop(lambda j, *_: j < n, inner, (n * 0, total, v))[1:])

        _, total, v = jf.while_loop(lambda i, *_: i < n, outer, (n * 0, n * 0, jf.zeros([5])))
    async with jf.Session(graph, jit="fused") as session:
        actual = await session.run([total, v], {n: 1500})
    i, j = np.ogrid[:1500, :1500]
    assert actual[0] == np.where(j % 3 < 1, i * 3, j).sum()
    np.testing.assert_array_equal(actual[1], np.full(5, 1500.0**2))


async def test_an_op_with_only_a_numpy_kernel_runs_inside_a_compiled_loop():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.complex64, [2])
        result = jf.while_loop(
            lambda i, _: i < 4, lambda i, y: (i + 1, y + jf.sqrt(jf.cast(i * i, jf.complex64))), (0, x)
        )[1]
    assert "only a NumPy kernel" in explained(graph, result, {x: [1, 2]})
    np.testing.assert_array_equal(await check_fused(graph, result, {x: [1, 2]}), [7, 8])


@pytest.mark.parametrize(("trips", "fails"), [(0, False), (2, False), (4, True)])
async def test_invariant_work_fails_only_if_it_is_reached(trips, fails):
    with jf.Graph() as graph:
        n, index, table = jf.placeholder(jf.int32, []), jf.placeholder(jf.int32, [2]), jf.placeholder(jf.int32, [3])

        def step(i, total):
            late = jf.cond(i > 2, lambda: jf.reduce_sum(jf.gather(table, index, name="look_up")), lambda: 0)
            return i + 1, total + late + jf.reduce_sum(table * table)

        total = jf.while_loop(lambda i, _: i < n, step, (0, 0))[1]
    feeds = {n: trips, index: [0, 9], table: [1, 2, 3]}
    if fails:
        with pytest.raises(jf.errors.InvalidArgumentError, match=r"look_up.*iteration 3"):
            await check_fused(graph, total, feeds)
    else:
        assert await check_fused(graph, total, feeds) == 14 * trips


async def test_a_division_in_a_branch_that_is_not_taken_does_not_fail():
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])

        def step(i, total):
            return i + 1, total + jf.cond(i != 0, lambda: 60 // i, lambda: 0)

        total = jf.while_loop(lambda i, _: i < n, step, (-2, 0))[1]
    assert await check_fused(graph, total, {n: 4}) == 20


async def test_independent_loops_run_in_parallel_on_one_input():
    with jf.Graph() as graph:
        x, n = jf.placeholder(jf.float32, [8]), jf.placeholder(jf.int32, [])
        shared = x + 1.0

        def climb(rate):
            return jf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y + shared * rate), (0, shared))[1]

        results = [climb(1.0), climb(2.0)]
    async with jf.Session(graph, jit="fused", threads=2) as session:
        for _ in range(3):
            first, second = await session.run(results, {x: np.zeros(8), n: 300_000})
            np.testing.assert_array_equal([first, second], np.repeat([[300_001], [600_001]], 8, 1))


async def test_the_loops_inside_one_that_awaits_are_still_fused():
    @jf.op(jf.int32, shape=[])
    async def fetch(i):
        return i + 1

    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [3])
        result = jf.map_fn(lambda i: jf.while_loop(lambda k: k < 50, lambda k: k * 2, fetch(i)), x)
    text = explained(graph, result, [x])
    assert text.count("a whole loop") == 1
    assert "fetch) is async" in text
    np.testing.assert_array_equal(await assert_tiers_agree(graph, result, {x: [0, 2, 6]}, tiers=TIERS), [64, 96, 56])


@pytest.mark.parametrize("declared", [[3, 4], [None, 4]])
async def test_indexing_by_scalars_wraps_and_is_checked(declared):
    with jf.Graph() as graph:
        table, n = jf.placeholder(jf.int32, declared), jf.placeholder(jf.int32, [])

        def step(i, total):
            return i + 1, total + table[i] * table[i, -1] + jf.gather(table, i + 3, name="lookup")

        total = jf.while_loop(lambda i, _: i < n, step, (-3, jf.zeros([4], jf.int32)))[1]
    values = np.arange(12).reshape(3, 4)
    assert "StridedSlice" not in explained(graph, total, [table, n])
    expected = (values * values[:, -1:] + values).sum(0)
    np.testing.assert_array_equal(await check_fused(graph, total, {table: values, n: 0}), expected)
    async with jf.Session(graph, jit="fused") as session:
        with pytest.raises(jf.errors.InvalidArgumentError, match=r"lookup.*index 3 .*iteration 3"):
            await session.run(total, {table: values, n: 1})


async def test_a_product_is_added_to_its_total_in_place_unless_another_node_holds_that():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [3, 40])

        def step(i, total, other, earlier):
            return (
                i + 1,
                total + jf.matmul(x, x * 2.0 + total[0], True),
                jf.matmul(x, x + other[1], True) + other,
                other,
            )

        start = jf.ones([40, 40])
        results = jf.while_loop(lambda i, *_: i < 3, step, (0, start, start, start))
    feeds = {x: np.linspace(-0.2, 0.2, 120).reshape(3, 40)}
    assert explained(graph, results, feeds).count("MatMul with the epilogue AddV2") == 2
    await check_fused(graph, results, feeds)
