"""CUDA graphs and the loops within them, against the CPU. `test_cuda.py` runs this file."""

import asyncio

import numpy as np
import pytest

import jitflow as jf
from tests.support.gpu_arrays import on_gpu
from tests.support.gpu_ops import GPU
from tests.support.rewrites import normal


async def check(build, *runs, shapes=None):
    """Each of the `runs` is a list of feeds. Returns the explanation."""
    with jf.Graph() as graph:
        pairs = zip(map(np.asarray, runs[0]), shapes or map(np.shape, runs[0]), strict=True)
        feeds = [jf.placeholder(jf.as_dtype(x.dtype), shape) for x, shape in pairs]
        results = list(build(*feeds))
    async with jf.Session(graph, jit="off") as cpu, jf.Session(graph, device=GPU) as gpu:
        for values in runs:
            fed = dict(zip(feeds, values, strict=True))
            for got, wanted in zip(await gpu.run(results, fed), await cpu.run(results, fed), strict=True):
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
        return gpu.explain(results, fed)


def varied(*shape):
    return [[normal(*shape) * factor] for factor in np.float32([1, -0.5, 2, 0.25])]


def counted(*counts):
    return [[normal(3, 3) * np.float32(1 + count % 3) / 9, np.int32(count)] for count in counts]


async def test_a_replay_reads_new_feeds_and_gives_new_results(calls):
    assert "a CUDA graph of" in await check(lambda x: [jf.tanh(x @ x), x, jf.shape(x), jf.argmax(x, 1)], *varied(3, 3))
    assert (calls.count("capture"), calls.count("graph")) == (1, 3)


async def test_each_shape_and_each_fed_axis_has_a_graph_of_its_own():
    runs = [[normal(rows, 4), np.int32(axis)] for rows in (2, 3) for axis in (0, 1)] * 3
    await check(
        lambda x, axis: [jf.reduce_sum(jf.exp(x), axis) / jf.cast(jf.shape(x)[0], x.dtype)],
        *runs,
        shapes=[(None, 4), ()],
    )


async def test_an_array_that_is_fed_from_elsewhere_is_captured_only_once_more(calls):
    with jf.Graph() as graph:
        y = (x := jf.placeholder(jf.float32, [4])) * 2
    async with jf.Session(graph, device=GPU) as session:
        for number in range(6):
            assert (await session.run(y, {x: on_gpu(np.full(4, number, np.float32))}) == 2 * number).all()
    assert calls.count("capture") == 2


async def test_a_graph_follows_an_assigned_variable():
    with jf.Graph() as graph:
        w, ids = jf.Variable(np.ones((3, 2), np.float32)), jf.placeholder(jf.int32, [2])
        y = jf.reduce_sum(jf.gather(w, ids)) + jf.reduce_sum(w)
    async with jf.Session(graph, device=GPU) as session:
        for value in (1, 1, 1, 2, 2, 3):
            await session.assign({w: np.full((3, 2), value)})
            assert await session.run(y, {ids: [0, 2]}) == 10 * value


async def test_a_bad_index_in_a_replay_fails_its_node_and_the_next_run_works(calls):
    with jf.Graph() as graph:
        ids = jf.placeholder(jf.int32, [2])
        y = jf.gather(normal(5, 3), ids, name="rows") * 2
    async with jf.Session(graph, device=GPU) as session:
        for _ in range(2):
            for row in range(3):
                np.testing.assert_array_equal(await session.run(y, {ids: [row, 4]}), normal(5, 3)[[row, 4]] * 2)
            with pytest.raises(jf.errors.InvalidArgumentError, match=r"'rows'.*\b5\b"):
                await session.run(y, {ids: [0, 5]})
    assert calls.count("capture") == 2


async def test_a_host_op_parts_two_graphs_and_says_why():
    text = await check(lambda x: [jf.exp(jf.cumsum(jf.sin(x), name="running")) + jf.sin(x)], *varied(4))
    assert text.count("a CUDA graph of") == 2
    assert "running: on the host, as the op has no GPU kernel" in text


async def test_only_the_taken_branch_of_a_cond_runs():
    await check(lambda x: [jf.cond(jf.reduce_sum(x) > 0, lambda: jf.exp(x) + 1, lambda: x @ x) * 2], *varied(3, 3) * 2)


async def test_an_elementwise_loop_is_one_kernel_whose_variables_may_swap(calls):
    def build(x, count):
        return jf.while_loop(
            lambda i, *_: i < count, lambda i, a, b, s: (i + 1, b, a * 0.5 + s, s + 0.5), (0, x, -x, 1.0)
        )

    await check(build, *counted(5, 0, 1, 70))
    assert calls.count("graph") == 8


async def test_a_loop_with_a_test_on_the_gpu_runs_many_iterations_in_a_launch(calls):
    def build(x, count):
        return jf.while_loop(lambda i, *_: i < count, lambda i, a, b: (i + 1, b, jf.tanh(a @ x + b)), (0, x, -x))

    await check(build, *counted(0, 1, 31, 32, 70))
    assert calls.count("graph") == 5 + 7 + 1


async def test_lists_stay_on_the_gpu(calls):
    def build(x):
        return [jf.scan(lambda total, row: jf.tanh(total + row * jf.reduce_sum(total)), x, x[0])]

    for shape in ((5, 400), (300, 3)):
        calls.clear()
        assert "with loops" in await check(build, *([x / 100] for (x,) in varied(*shape)[:2]))
        assert "launch" not in calls


async def test_iterations_past_a_loops_end_check_no_index():
    def build(x, count):
        return jf.while_loop(lambda i, _: i < count, lambda i, total: (i + 1, total + x[i] * x[-1 - i]), (0, x[0]))

    await check(build, *counted(3, 2, 3))
    with jf.Graph() as graph:
        results = build(jf.constant(normal(3, 3)), count := jf.placeholder(jf.int32, []))
    async with jf.Session(graph, device=GPU) as session:
        with pytest.raises(jf.errors.InvalidArgumentError, match="out of"):
            await session.run(results, {count: 2**31 - 1})


async def test_nested_loops_and_shapes_that_change():
    def nested(x, count):
        def inner(y, count):
            return jf.while_loop(lambda j, _: j < count, lambda j, y: (j + 1, jf.tanh(y @ x + x)), (0, y))[1]

        inside = jf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, inner(y, 2)), (0, x))[1]
        outside = jf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, inner(y, count)), (0, x))[1]
        return inside, outside

    def doubly_open(x, count):
        def inner(y):
            return jf.while_loop(lambda j, _: j < count, lambda j, y: (j + 1, y * 0.5 + x), (0, y))[1]

        return jf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, inner(y)), (0, x))

    def growing(x, count):
        shapes = ((), (None, 3))
        return jf.while_loop(
            lambda i, _: i < count, lambda i, y: (i + 1, jf.concat([y, x], 0) * 2), (0, x), shape_invariants=shapes
        )

    for build in (nested, doubly_open, growing):
        await check(build, *counted(2, 0, 3))


async def test_explain_says_why_the_host_drives_a_loop():
    def build(x, count):
        return jf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, jf.cumsum(y, name="running") * 0.5), (0, x))

    assert "the host drives this loop, as 'while/running' (Cumsum)" in await check(build, *counted(2))


@pytest.mark.parametrize("step", [lambda y: y * 0.5, lambda y: y @ y])
async def test_a_timeout_stops_an_endless_loop_and_other_runs_go_on_beside_it(step):
    with jf.Graph() as graph:
        x, count = jf.placeholder(jf.float32, [2, 2]), jf.placeholder(jf.int64, [])
        y = jf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, step(y)), (np.int64(0), x))[0]
    async with jf.Session(graph, device=GPU) as session:
        run = session.make_callable(y, [x, count])
        assert await run(np.eye(2), 3) == 3
        endless = asyncio.ensure_future(run.with_options(timeout=1)(np.eye(2), 2**62))
        assert await asyncio.gather(run(np.eye(2), 40), run(np.eye(2), 5)) == [40, 5]
        with pytest.raises(jf.errors.DeadlineExceededError):
            await endless
        assert await asyncio.wait_for(run(np.eye(2), 7), 60) == 7


@pytest.mark.parametrize("dtype", [jf.float16, jf.bfloat16])
async def test_16_bit_floats_are_rounded_as_on_the_cpu(dtype):
    def build(x):
        half = jf.cast(x, dtype)
        return [jf.cast(jf.transpose(half * half + half), jf.float32), jf.cast(half @ half, jf.float32)]

    x = np.float32([[1.00048828125, 1.00390625, 3e-8], [7e4, -2.5, 1.01171875], [np.nan, 0.1, np.inf]])
    assert "on the host" not in await check(build, [x], [np.float32(np.arange(9).reshape(3, 3))], [x])


@pytest.mark.parametrize("shape", [(64, 512), (65, 511), (16, 4, 512)])
async def test_large_tensors_are_read_in_vectors_where_their_rows_allow(shape):
    def build(x):
        centred = x - jf.reduce_mean(x, -1, keepdims=True)
        return [
            jf.nn.softmax(x),
            centred * x[0] + x[..., :1],
            jf.reduce_max(x, 0),
            jf.reduce_sum(x * x),
            x[..., 4:] * 2,
        ]

    await check(build, [np.random.default_rng(0).standard_normal(shape, np.float32)])


async def test_a_function_takes_a_device(calls):
    @jf.function(device=GPU)
    def halve(x):
        while np.sum(x * x) > 1:
            x = x / 2
        return x

    assert halve(np.float32([8, 4])).tolist() == [0.5, 0.25]
    assert "graph" in calls


async def test_a_row_whose_values_the_cpu_would_keep_in_scratch_memory():
    def build(x):
        weights = jf.exp(jf.tanh(x) - jf.reduce_max(x, 1, keepdims=True))
        return [jf.reduce_sum(jf.sin(weights / jf.reduce_sum(weights, 1, keepdims=True)), 1)]

    await check(build, *varied(3, 10)[:1])


async def test_an_empty_list_stays_out_of_a_graph():
    def build(x):
        empty = jf.raw_ops.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype=jf.float32)
        return [jf.raw_ops.TensorListStack(input_handle=empty, element_shape=[2], element_dtype=jf.float32), jf.exp(x)]

    await check(build, *varied(2))


async def test_an_assertion_is_part_of_the_graph_and_fails_as_on_the_cpu():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [2])
        with jf.control_dependencies([jf.raw_ops.Assert(condition=jf.reduce_min(x) > 0, data=["not positive", x])]):
            y = jf.sqrt(x)
    async with jf.Session(graph, device=GPU) as session:
        assert session.explain(y, [x]).count("a CUDA graph") == 1
        for _ in range(3):
            assert (await session.run(y, {x: [4, 9]})).tolist() == [2, 3]
        with pytest.raises(jf.errors.InvalidArgumentError, match=r"not positive.*-1"):
            await session.run(y, {x: [4, -1]})
