import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitflow as jf
from jitflow import errors
from jitflow.testing import shuffled_schedule
from tests.support.placing import check_scattered_program
from tests.support.programs import looping_programs, programs
from tests.support.waiting import FOR_EVER, Gate, nothing_left_behind, until

CPUS = ["/cpu:0", "/cpu:1", "/cpu:2"]


def open_session(graph, jit="off"):
    return jf.Session(graph, jit=jit, cpu_devices=3, allow_soft_placement=False)


def on(device, function, *args):
    with jf.device(CPUS[device]):
        return function(*args)


def split_loop(body=lambda x: x + 2):
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [], name="n")
        start = jf.constant(0, jf.int64), jf.constant(0)
        _, total = jf.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, on(1, body, x)), start)
    return graph, n, total


@settings(max_examples=15)
@given(programs | looping_programs, st.integers(0, 1000))
def test_programs_placed_at_random_give_the_same_answers(program, seed):
    with shuffled_schedule(seed):
        asyncio.run(check_scattered_program(program, CPUS, seed, jit="off", cpu_devices=3))


@pytest.mark.parametrize("jit", ["unfused", "fused"])
async def test_loops_and_conds_span_compiled_partitions(jit):
    program = ("loop", 4, 2, ("then", "flip", ("cond", 2, "scale", "grow")))
    await check_scattered_program(program, CPUS, 0, jit=jit, cpu_devices=3)


async def test_partitions_change_tiers_in_the_middle_of_a_loop():
    graph, n, total = split_loop()
    async with open_session(graph, "auto") as session, session.stream(total, {n: FOR_EVER}, timeout=300) as values:
        seen, plans = [await anext(values)], session._planner.tiering.plans
        while not all(tier.done.done() for plan in plans for tier in plan._tiers.values()):
            seen.append(await anext(values))
            await asyncio.sleep(0.02)
        seen += [await anext(values) for _ in range(40)]
    assert seen == list(range(2, 2 * len(seen) + 1, 2))


def test_a_loop_that_asks_for_no_device_stays_whole_beside_its_data():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [2])
        _, y = jf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v * jf.reduce_sum(v)), (0, on(1, jf.negative, x)))
    with open_session(graph) as session:
        assert "Partitions" not in session.explain(y, [x])
        assert list(session.run_sync(y, {x: [1, 1]})) == [128, 128]


async def test_a_trace_has_each_devices_nodes_and_transfers():
    graph, n, total = split_loop()
    async with open_session(graph) as session:
        await session.run(total, {n: 2}, trace=(trace := jf.Trace()))
    waits = {(event.op, event.device[-1], event.iteration) for event in trace.events if event.is_wait}
    assert waits >= {(op, device, iteration) for op in ("_Send", "_Recv") for device in "01" for iteration in (0, 1)}


async def test_strings_and_lists_cross_devices():
    with jf.Graph() as graph:
        words = on(1, jf.identity, jf.placeholder(jf.string, [2], name="words"))
        rows = on(1, lambda: jf.raw_ops.TensorListFromTensor(tensor=words, element_shape=jf.constant([], jf.int32)))
        with jf.device(CPUS[2]):
            last = jf.raw_ops.TensorListPopBack(input_handle=rows, element_shape=-1, element_dtype=jf.string)[1]
    async with open_session(graph) as session:
        assert await session.run(last, {"words:0": [b"a", b"bc"]}) == b"bc"


async def test_a_fetch_from_an_untaken_branch_is_refused():
    with jf.Graph() as graph:
        flag = jf.placeholder(jf.bool, [])
        taken = on(1, lambda: jf.raw_ops.Switch(data=jf.constant(1.0), pred=flag)[1])
        result = on(2, jf.negative, taken)
    async with open_session(graph) as session:
        assert await session.run(result, {flag: True}) == -1
        with pytest.raises(errors.InvalidArgumentError, match="branch that was not taken"):
            await session.run(result, {flag: False})


async def test_a_device_runs_ahead_of_a_slow_one_but_not_without_bound():
    gate, counted = Gate(), []

    @jf.op(jf.int32)
    async def count(i):
        counted.append(int(i))
        return i + 1

    with jf.Graph() as graph:
        _, total = jf.while_loop(lambda i, _: i < 100, lambda i, x: (count(i), x), (0, 0), parallel_iterations=2)
        waited = gate.op(0)
        next_total = next(node for node in graph.nodes if node.op == "NextIteration" and node.name.endswith("_1"))
        merge = next_total.out_nodes[0]
        graph.add_control_edge(waited.node, merge.inputs[0].node)
    for node in (merge, *merge.in_nodes, *merge.out_nodes, total.node, waited.node):
        node.device = CPUS[1]
    async with open_session(graph) as session:
        running = asyncio.ensure_future(session.run(total))
        await until(lambda: len(counted) >= 10)
        await asyncio.sleep(0.2)
        assert len(counted) < 20
        gate.is_open = True
        await running
    assert counted == list(range(100))


async def test_a_failure_on_one_device_stops_all_and_reaches_the_caller_as_itself():
    gate = Gate()

    @jf.op(jf.int32)
    async def fail():
        await gate.reached()
        raise KeyError("lost")

    with nothing_left_behind():
        with jf.Graph() as graph:
            total = on(0, jf.add, on(1, gate.op, 1), on(2, fail))
        async with open_session(graph) as session:
            with pytest.raises(KeyError, match="lost"):
                await session.run(total)
            assert gate.cleaned == 1
        del graph, total, session


async def test_timeouts_cancellation_and_closing_reach_every_partition():
    gate = Gate()
    graph, n, total = split_loop(gate.op)
    session = open_session(graph)
    running = asyncio.ensure_future(session.run(total, {n: FOR_EVER}))
    await gate.reached()
    assert "gate" in session.dump_state() and "device:CPU:1" in session.dump_state()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert gate.cleaned == 1
    with pytest.raises(errors.DeadlineExceededError, match="gate"):
        await session.run(total, {n: FOR_EVER}, timeout=1)
    running = asyncio.ensure_future(session.run(total, {n: FOR_EVER}))
    await gate.reached(3)
    await session.close()
    with pytest.raises(errors.UnavailableError):
        await running
    assert gate.cleaned == 3


async def test_concurrent_runs_keep_their_tensors_apart():
    graph, n, total = split_loop()
    async with open_session(graph) as session:
        assert await asyncio.gather(*(session.run(total, {n: k}) for k in range(8))) == list(range(0, 16, 2))


async def test_a_loop_across_devices_streams():
    graph, n, total = split_loop()
    async with open_session(graph) as session, session.stream(total, {n: 4}) as values:
        assert [value async for value in values] == [2, 4, 6, 8]


async def test_partitions_are_explained_compiled_and_fused():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [3], name="x")
        y = on(2, lambda v: jf.tanh(v) * v, on(1, lambda: jf.multiply(x + 1.0, x, name="near")))
    async with open_session(graph, "fused") as session:
        text = session.explain(y, [x])
        assert "sends near to /job:localhost/replica:0/task:0/device:CPU:2" in text
        assert text.count("nodes in one elementwise kernel") == 2
        f = session.make_callable(y, [x])
        assert f.outputs.shape == (3,)
        await f.warm_up(np.ones(3, np.float32))
        assert all(len(plan.executables) == 2 for plan in session._planner.tiering.plans)
        np.testing.assert_allclose(await f(np.ones(3, np.float32)), [2 * np.tanh(2)] * 3, rtol=1e-6)


def test_a_graph_that_computes_on_one_device_is_not_split():
    with jf.Graph() as graph:
        x, two = jf.placeholder(jf.float32, []), jf.constant(2.0)
        y = on(1, jf.multiply, x, two)
    with open_session(graph) as session:
        assert "Partitions" not in session.explain(y, [x])
        assert session.run_sync(y, {x: 4}) == 8


async def test_a_checkpoint_is_not_taken_between_the_partitions_of_a_step(tmp_path):
    gate = Gate()
    with jf.Graph() as graph:
        first, second = on(1, jf.Variable, 0), on(2, jf.Variable, 0)
        step = on(2, second.assign, on(0, gate.op, on(1, first.assign_add, 1)))
    async with open_session(graph) as session:
        running = asyncio.ensure_future(session.run(step))
        await gate.reached()
        saving = asyncio.ensure_future(session.save(tmp_path / "saved"))
        await asyncio.sleep(0.1)
        gate.is_open = True
        await asyncio.gather(running, saving)
        await session.assign({first: 7, second: 7})
        await session.restore(tmp_path / "saved")
        assert await session.run([first, second]) == [1, 1]


async def test_partitions_that_wait_for_each_other_for_ever_fail():
    def step(i, x):
        return i + 1, jf.raw_ops.Switch(data=on(1, jf.negative, x), pred=i < 1)[1]  # x is dead from the second on

    with jf.Graph() as graph:
        results = jf.while_loop(lambda i, _: i < 5, step, (0, 1.0))
    async with open_session(graph) as session:
        with pytest.raises(errors.FailedPreconditionError, match="can never finish"):
            await session.run(results)
