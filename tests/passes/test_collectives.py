import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.ops.flow import collective_rendezvous
from tests.support.waiting import nothing_left_behind, until

ROWS = np.array([[1.0, 6.0], [2.0, -4.0], [6.0, 1.0]], np.float32)


def run(graph, fetches, feeds=None, cpu_devices=3):
    with jf.Session(graph, jit="off", cpu_devices=cpu_devices) as session:
        return session.run_sync(fetches, feeds, timeout=60)


def spread(rows, count=3):
    parts = []
    for index in range(count):
        with jf.device(f"/cpu:{index}"):
            parts.append(rows[index])
    return parts


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("op", ["sum", "mean", "prod", "min", "max"])
def test_all_reduce_gives_each_device_the_result(op, count):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [3, 2])
        reduced = jf.all_reduce(spread(x, count), op)
    assert [tensor.device for tensor in reduced] == [f"/device:CPU:{index}" for index in range(count)]
    np.testing.assert_allclose(run(graph, reduced, {x: ROWS}), [getattr(np, op)(ROWS[:count], 0)] * count)


@pytest.mark.parametrize("cpu_devices", [1, 3])
def test_one_result_can_be_fetched_alone_and_from_an_export(cpu_devices):
    with jf.Graph() as graph:
        parts = spread(jf.placeholder(jf.float32, [3, 2], name="x"))
        gathered = jf.all_gather(parts[::-1])
        copies = jf.broadcast(parts[1], ["/cpu:0", "/cpu:2"])
    results = run(graph.to_graph_def(), [gathered[1].name, copies[1].name], {"x:0": ROWS}, cpu_devices)
    np.testing.assert_array_equal(results[0], ROWS[::-1].ravel())
    np.testing.assert_array_equal(results[1], ROWS[1])


def test_collectives_run_in_every_iteration_of_a_loop():
    def step(i, rows):
        total = jf.all_reduce(spread(rows))
        return i + 1, rows + jf.broadcast(total[2], ["/cpu:1"])[0]

    with jf.Graph() as graph:
        _, result = jf.while_loop(lambda i, _: i < 3, step, (0, ROWS))
    expected = ROWS
    for _ in range(3):
        expected = expected + expected.sum(0)
    np.testing.assert_array_equal(run(graph, result), expected)


def test_a_group_that_lacks_a_member_fails_only_the_runs_that_need_it():
    with jf.Graph() as graph:
        x = jf.constant([1.0])
        keys = {"group_size": 2, "group_key": 1, "instance_key": 5}
        alone = jf.raw_ops.CollectiveReduce(input=x, merge_op="Add", final_op="Id", subdiv_offsets=[0], **keys)
    assert run(graph, x) == 1
    with pytest.raises(errors.InvalidArgumentError, match="2 members, but the graph has 1"):
        run(graph, alone)


def test_members_must_agree_in_shape():
    with jf.Graph() as graph:
        with pytest.raises(errors.InvalidArgumentError, match="but"):
            jf.all_reduce([jf.zeros([2]), jf.zeros([3])])
        a, b = jf.placeholder(jf.float32), jf.placeholder(jf.float32)
        largest = jf.all_reduce([a, b], "max")
    with pytest.raises(errors.InvalidArgumentError, match="shape"):
        run(graph, largest, {a: [1.0], b: [1.0, 2.0]})


def on_each(build, count=2):
    results = []
    for index in range(count):
        with jf.device(f"/cpu:{index}"):
            results.append(build(index))
    return results


def summed(x, key=1, size=2, **attrs):
    keys = {"group_size": size, "group_key": 1, "instance_key": key}
    return jf.raw_ops.CollectiveReduceV2(input=x, ordering_token=[], merge_op="Add", final_op="Id", **keys, **attrs)


def fed_members(build=lambda x: summed(x), dtype=jf.float32):
    with jf.Graph() as graph:
        xs = on_each(lambda index: jf.placeholder(dtype, name=f"x{index}"))
        ys = on_each(lambda index: build(xs[index]))
    return jf.Session(graph, jit="off", cpu_devices=2), xs, ys


def run_apart(session, xs, ys, values, **options):
    runs = (session.run(y, {x: value}, **options) for x, y, value in zip(xs, ys, values, strict=True))
    return asyncio.gather(*runs, return_exceptions=True)


@pytest.mark.parametrize("has_fed_key", [False, True])
def test_the_v2_ops_combine_in_the_order_of_the_devices(has_fed_key):
    def gather(index):
        return jf.raw_ops.CollectiveGatherV2(input=rows[2 - index], ordering_token=[], instance_key=key, **group)

    def broadcast(index):
        if index == 1:
            return jf.raw_ops.CollectiveBcastSendV2(input=rows[0], instance_key=key + 1, **group)
        return jf.raw_ops.CollectiveBcastRecvV2(shape=[2], T=jf.float32, instance_key=key + 1, **group)

    with jf.Graph() as graph:
        rows, key = jf.constant(ROWS), jf.placeholder(jf.int32, []) if has_fed_key else jf.constant(4)
        size, number = jf.raw_ops.CollectiveAssignGroupV2(
            group_assignment=[[3, 4, 5], [0, 1, 2]], device_index=1, base_key=7
        )
        group = {"group_size": size, "group_key": number}
        results = [on_each(gather, 3), on_each(broadcast, 3), on_each(lambda i: summed(rows[i], key + 2, 3), 3), number]
    gathered, copies, sums, number = run(graph, results, {key: 4} if has_fed_key else {})
    np.testing.assert_array_equal(gathered, [ROWS[::-1].ravel()] * 3)
    np.testing.assert_array_equal(copies, [ROWS[0]] * 3)
    np.testing.assert_array_equal(sums, [ROWS.sum(0)] * 3)
    assert number == 8


@pytest.mark.parametrize("op", ["sum", "mean", "prod", "min", "max", "gather"])
@pytest.mark.parametrize("dtype", [jf.float32, jf.int32])
async def test_members_in_separate_runs_give_what_they_give_in_one(op, dtype):
    values = (ROWS * [1, -7]).astype(dtype)
    with jf.Graph() as graph:
        xs = on_each(lambda _: jf.placeholder(dtype, [2]), 3)
        ys = jf.all_gather(xs) if op == "gather" else jf.all_reduce(xs, op)
    async with jf.Session(graph, jit="off", cpu_devices=3) as session:
        expected = await session.run(ys, dict(zip(xs, values, strict=True)))
        np.testing.assert_array_equal(await run_apart(session, xs[::-1], ys[::-1], values[::-1], timeout=60), expected)


async def test_a_run_meets_the_same_run_at_all_its_collectives():
    @jf.op(jf.float32)
    async def delayed(x):
        await asyncio.sleep(0.02 * (x == 1))
        return x

    with nothing_left_behind():
        session, xs, ys = fed_members(lambda x: jf.stack([summed(x), summed(delayed(x), key=2)]))
        async with session:
            results = await run_apart(session, [xs[0], *xs, xs[1]], [ys[0], *ys, ys[1]], [1, 2, 10, 20], timeout=60)
        del session, xs, ys
    assert [list(each) for each in results] == [[11, 11], [22, 22]] * 2


def test_members_meet_from_different_threads():
    session, xs, ys = fed_members()
    with session, ThreadPoolExecutor(2) as threads:
        results = threads.map(lambda i: asyncio.run(session.run(ys[i], {xs[i]: i + 1}, timeout=60)), range(2))
        assert list(results) == [3, 3]


def in_own_loop(x):
    """Its iterations do not wait for each other, so they must be told apart."""
    return jf.map_fn(summed, x, parallel_iterations=4)


async def test_members_in_different_loops_meet_iteration_by_iteration():
    session, xs, ys = fed_members(in_own_loop)
    values = [[1, 2, 3, 4, 5], [10, 20, 30, 40, 50]]
    async with session:
        for results in (
            await session.run(ys, dict(zip(xs, values, strict=True))),
            await run_apart(session, xs, ys, values),
        ):
            np.testing.assert_array_equal(results, [[11, 22, 33, 44, 55]] * 2)
        shorter, longer = await run_apart(session, xs, ys, [[1], [1, 2]], timeout=60)
        assert shorter == [2] and isinstance(longer, errors.AbortedError)
        with pytest.raises(errors.FailedPreconditionError, match="equally often"):
            await session.run(ys, {xs[0]: [1], xs[1]: [1, 2]}, timeout=60)


async def test_a_wait_for_another_run_is_shown_and_can_be_cancelled(monkeypatch, caplog):
    monkeypatch.setattr(collective_rendezvous, "_WARNING_SECONDS", 0.01)
    session, xs, ys = fed_members()
    async with session:
        key = session.explain(ys, xs).split("collective graph key: ")[1].split()[0]
        assert int(key) == 1 ^ (0x8774AA605C729C72 + 0x9E3779B97F4A7800 + 1024) % 2**64
        awaited = f"the other members of instance 1 of group 1, in runs with the collective graph key {key}"
        assert awaited in session.explain(ys[0], [xs[0]])
        with caplog.at_level(logging.WARNING, "jitflow.collectives"):
            running = asyncio.ensure_future(session.run(ys[0], {xs[0]: 5}))
            await until(lambda: awaited in caplog.text)
        assert awaited in session.dump_state()
        running.cancel()
        with pytest.raises(errors.DeadlineExceededError, match=awaited):
            await session.run(ys[0], {xs[0]: 5}, timeout=0.1)
        assert await run_apart(session, xs, ys, [1, 2], timeout=60) == [3, 3]
        with pytest.raises(errors.InvalidArgumentError, match="a feed for the placeholder"):
            await session.run(ys[0])


async def test_a_member_gives_up_after_its_timeout_seconds():
    session, xs, ys = fed_members(lambda x: summed(x, timeout_seconds=0.01))
    async with session:
        with pytest.raises(errors.DeadlineExceededError, match="timeout_seconds"):
            await session.run(ys[0], {xs[0]: 1})


async def test_a_failure_ends_the_other_runs_of_its_step():
    session, xs, ys = fed_members(lambda x: summed(jf.gather([1.0, 2.0], x)), jf.int32)
    async with session:
        waiting, failed = await run_apart(session, xs, ys, [0, 9], timeout=60)
        assert (type(waiting), type(failed)) == (errors.AbortedError, errors.InvalidArgumentError)
        assert all("shapes differ" in str(each) for each in await run_apart(session, xs, ys, [0, [0]], timeout=60))
        assert await run_apart(session, xs, ys, [0, 1], timeout=60) == [3, 3]


async def test_a_given_key_keeps_members_apart_that_one_run_could_take_in():
    with jf.Graph() as graph:
        counters = on_each(lambda index: jf.Variable(10.0 * index))
        copies = jf.broadcast(counters[1].assign_add(1.0), ["/cpu:0", "/cpu:1"])
    async with jf.Session(graph, jit="off", cpu_devices=2) as session:
        calls = [session.make_callable(copy, collective_graph_key=7).with_options(timeout=60) for copy in copies]
        for call in calls:
            await call.warm_up()
        assert await asyncio.gather(*(call() for call in calls)) == [11, 11]


def test_devices_that_wait_in_opposite_orders_fail_only_the_runs_that_need_them():
    with jf.Graph() as graph:
        x = jf.constant(1.0)
        ys = on_each(lambda index: summed(summed(x, key=index), key=1 - index))
    assert run(graph, x) == 1
    with pytest.raises(errors.InvalidArgumentError, match="different orders"):
        run(graph, ys)


FUNCTIONS = """
node { name: "a" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "b" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "second" op: "OnSecond" input: "b" }
node { name: "first" op: "Gathered" input: "a" device: "/cpu:0" }
library {
  function { signature { name: "Gathered" is_stateful: true
                         input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "all" op: "CollectiveGather" input: "x" attr { key: "T" value { type: DT_FLOAT } }
               attr { key: "group_size" value { i: 2 } } attr { key: "group_key" value { i: 1 } }
               attr { key: "instance_key" value { i: 1 } } attr { key: "shape" value { shape { } } } }
    ret { key: "y" value: "all:data:0" } }
  function { signature { name: "OnSecond" is_stateful: true
                         input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "inner" op: "Gathered" input: "x" device: "/cpu:1" }
    ret { key: "y" value: "inner:y:0" } }
}
"""


@pytest.mark.parametrize("cpu_devices", [1, 2])
async def test_members_in_functions_go_by_the_devices_that_they_ask_for(cpu_devices, tmp_path):
    (path := tmp_path / "graph.pbtxt").write_text(FUNCTIONS)
    xs, ys = ["a:0", "b:0"], ["first:0", "second:0"]
    async with jf.Session(jf.read_graph_def(path), jit="off", cpu_devices=cpu_devices) as session:
        assert ("device:CPU:1" in session.explain(ys, xs)) == (cpu_devices == 2)
        np.testing.assert_array_equal(await session.run(ys, {"a:0": [1], "b:0": [2]}), [[1, 2]] * 2)
        np.testing.assert_array_equal(await run_apart(session, xs, ys, [[1], [2]], timeout=60), [[1, 2]] * 2)
