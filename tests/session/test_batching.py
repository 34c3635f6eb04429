import asyncio
import contextvars
import threading

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.graph import batch_analysis
from jitflow.session.runs import execution
from tests.support.waiting import Gate, until

NEVER = 3600


@pytest.fixture
def batches(monkeypatch):
    """The shape of the first feed of each run that a batched callable starts."""
    shapes, finish = [], execution.finish

    def note(planner, run, planned, values, *rest):
        if not rest:
            shapes.append(np.shape(values[0]))
        return finish(planner, run, planned, values, *rest)

    monkeypatch.setattr(execution, "finish", note)
    return shapes


@pytest.fixture
async def model(batches):
    """A callable that looks rows up in a table and scales them, and the shape of each batch that it has run."""
    with jf.Graph() as graph:
        ids, scale = jf.placeholder(jf.int32, [None, None]), jf.placeholder(jf.int32, [])
        y = jf.gather(np.arange(10, dtype=np.int32) * 10, ids) * scale
    async with jf.Session(graph, jit="off") as session:
        yield session.make_callable({"y": y}, {"ids": ids, "scale": scale}), batches


@pytest.fixture
async def gated():
    """A callable whose calls run singly, and wait for a gate."""
    gate = Gate()
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [None])
        y = gate.op(x)
    async with jf.Session(graph, jit="off") as session:
        yield session, session.make_callable(y, [x]), gate


@pytest.fixture
async def spinning():
    """A callable whose calls can be batched, and loop until the given function has been awaited."""
    with jf.Graph() as graph:
        x, stop = jf.placeholder(jf.int32, [None]), jf.Variable(False)
        y = jf.while_loop(lambda _: ~stop.read_value(), lambda y: y * 1, x)
    async with jf.Session(graph, jit="off") as session:
        yield session, session.make_callable(y, [x]), lambda: session.assign({stop: True})


async def test_calls_are_joined_and_each_gets_its_own_rows(model):
    f, batches = model
    batched = f.batched(max_batch_size=4, max_delay=NEVER)
    assert type(batched) is type(f)
    assert batched.inputs == f.inputs
    results = await asyncio.gather(batched([[1]], 2), batched(ids=[[2], [3]], scale=2), batched([[4]], scale=2))
    assert [result["y"].tolist() for result in results] == [[[20]], [[40], [60]], [[80]]]
    assert all(result["y"].base is None for result in results)
    assert batches == [(4, 1)]


async def test_only_matching_calls_are_joined_and_none_is_padded_or_split(model):
    f, batches = model
    batched = f.batched(max_batch_size=3, max_delay=0.01)
    calls = [([[1]], 1), ([[2, 3]], 1), ([[4]], 2), ([[5]], 1), ([[6]] * 5, 1), ([[7]] * 2, 1), (np.zeros((0, 1)), 1)]
    results = await asyncio.gather(*(batched(*call) for call in calls))
    for (ids, scale), result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result["y"], np.array(ids) * 10 * scale)
    assert sorted(batches) == [(0, 1), (1, 1), (1, 2), (2, 1), (2, 1), (5, 1)]


async def test_a_bad_input_fails_only_its_own_call(model):
    batched = model[0].batched(max_batch_size=3, max_delay=NEVER)
    calls = [batched(ids, 1) for ids in ([[1]], [["text"]], [[99]], [3], [[2]])]
    first, *bad, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first["y"], last["y"]) == (10, 20)
    assert [type(error) for error in bad] == [errors.InvalidArgumentError] * 3
    assert len(asyncio.all_tasks()) == 1


async def test_a_call_that_is_cancelled_or_times_out_leaves_the_others_alone(spinning, batches):
    _, f, release = spinning
    batched = f.batched(max_batch_size=3, max_delay=NEVER)
    await batched.check_batching([0])
    early = asyncio.create_task(batched([0]))
    await asyncio.sleep(0)
    early.cancel()
    await asyncio.wait([early])
    first, second, third = map(asyncio.create_task, [batched([1]), batched.with_options(0.05)([2]), batched([3])])
    await until(lambda: batches)
    first.cancel()
    with pytest.raises(errors.DeadlineExceededError, match="its batch"):
        await second
    await release()
    assert (await third).tolist() == [3]
    assert (first.cancelled(), len(batches)) == (True, 1)


async def test_a_batch_stops_when_all_its_callers_have_gone(spinning, batches):
    session, f, _ = spinning
    batched = f.batched(max_batch_size=2, max_delay=NEVER)
    calls = [asyncio.create_task(batched([i])) for i in range(2)]
    await until(lambda: batches)
    [call.cancel() for call in calls]
    await asyncio.wait(calls)
    assert (batches, session.dump_state(), len(asyncio.all_tasks())) == ([(2,)], "0 runs in flight", 1)


async def test_calls_that_run_singly_are_cancelled_and_timed_out_singly(gated):
    session, f, gate = gated
    batched = f.batched(max_batch_size=3, max_delay=NEVER)
    first, second, third = map(asyncio.create_task, [batched([1]), batched([2]), batched.with_options(0.05)([3])])
    with pytest.raises(errors.DeadlineExceededError):
        await third
    await gate.reached(2)
    first.cancel()
    await asyncio.wait([first])
    gate.is_open = True
    assert (await second).tolist() == [2]
    assert (await batched([4])).tolist() == [4]  # with no wait for a batch to fill
    assert session.dump_state() == "0 runs in flight"


async def test_the_queue_of_batches_is_bounded(spinning, batches):
    _, f, release = spinning
    batched = f.batched(max_batch_size=2, max_delay=NEVER, max_queue=2)
    calls = [asyncio.create_task(batched([i])) for i in range(2)]
    await until(lambda: batches)
    calls += [asyncio.create_task(batched([i])) for i in range(2, 4)]
    await asyncio.sleep(0)
    with pytest.raises(errors.ResourceExhaustedError, match="max_queue"):
        await batched([4])
    await release()
    assert np.concatenate(await asyncio.gather(*calls)).tolist() == [0, 1, 2, 3]


async def test_the_queue_of_single_runs_is_bounded(gated):
    _, f, gate = gated
    batched = f.batched(max_batch_size=2, max_delay=0, max_queue=3)
    calls = [asyncio.create_task(batched([i])) for i in range(2)]
    await gate.reached(2)
    calls += [asyncio.create_task(batched([i])) for i in range(2, 5)]
    await asyncio.sleep(0)
    with pytest.raises(errors.ResourceExhaustedError, match="max_queue"):
        await batched([5])
    gate.is_open = True
    assert np.concatenate(await asyncio.gather(*calls)).tolist() == [0, 1, 2, 3, 4]
    assert await batched([6]) == 6


@pytest.mark.parametrize("grace", [0, NEVER])
async def test_closing_finishes_or_fails_queued_calls(gated, grace):
    session, f, gate = gated
    batched, gate.is_open = f.batched(max_batch_size=8, max_delay=NEVER), bool(grace)
    calls = asyncio.gather(batched([1]), batched([2]), return_exceptions=True)
    await until(lambda: session.dump_state().endswith("a batch of calls"))
    await session.close(grace)
    outcomes = [type(each) if isinstance(each, Exception) else each.item() for each in await calls]
    assert outcomes == ([1, 2] if grace else [errors.UnavailableError] * 2)
    with pytest.raises(errors.UnavailableError):
        await batched([3])


async def test_bad_options_are_refused(model):
    for options in [(0, 1), (1.5, 1), (1, -1), (1, "soon"), (1, 1, 0)]:
        with pytest.raises(errors.InvalidArgumentError):
            model[0].batched(*options)


async def test_a_users_op_runs_once_for_each_call_in_its_callers_context():
    tenant, seen = contextvars.ContextVar("tenant"), []

    @jf.op(jf.int32, shape=[None], stateful=False)
    async def note(ids):
        seen.append((tenant.get(), ids.tolist()))
        return ids

    async def call(name, ids):
        tenant.set(name)
        return await batched(ids)

    with jf.Graph() as graph:
        ids = jf.placeholder(jf.int32, [None])
        prices = jf.gather([10, 20], note(ids))
    async with jf.Session(graph, jit="off") as session:
        batched = session.make_callable(prices, [ids]).batched(2, NEVER)
        good, bad = await asyncio.gather(call("a", [1]), call("b", [9]), return_exceptions=True)
    assert (good.tolist(), type(bad)) == ([20], errors.InvalidArgumentError)
    assert sorted(seen) == [("a", [1]), ("b", [9])]


async def test_an_update_happens_once_for_each_call():
    with jf.Graph() as graph:
        ids, count = jf.placeholder(jf.int32, [None]), jf.Variable(0)
        with jf.control_dependencies([count.assign_add(1)]):
            prices = jf.gather([10, 20], ids)
    async with jf.Session(graph, jit="off") as session:
        batched = session.make_callable(prices, [ids]).batched(3, NEVER)
        await asyncio.gather(batched([0]), batched([9]), batched([1]), return_exceptions=True)
        assert await session.run(count) == 3


async def test_no_two_results_share_memory(batches):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 2])
        fetches = [x, x, jf.transpose(x), jf.reshape(x, [-1]), jf.constant([7, 8])]
    async with jf.Session(graph, jit="off") as session:
        batched, feeds = session.make_callable(fetches, [x]).batched(2, NEVER), np.float32([[[1, 2]], [[3, 4]]])
        first, second = await asyncio.gather(*map(batched, feeds))
    assert [each.tolist() for each in second] == [[[3, 4]], [[3, 4]], [[3], [4]], [3, 4], [7, 8]]
    assert all(each.base is None for each in first + second)
    assert (len(set(map(id, first + second))), batches) == (10, [(2, 2)])


async def test_a_caller_cannot_change_the_shared_input_of_another(model):
    batched, scale = model[0].batched(2, NEVER), np.array(2, np.int32)
    first = asyncio.create_task(batched([[1]], scale))
    await asyncio.sleep(0)
    scale[...] = 5
    assert (await batched([[3]], 2))["y"] == 60
    await first


async def test_a_trace_records_no_other_callers_rows(model):
    f, batches = model
    batched, trace = f.batched(2, NEVER), jf.Trace()
    traced = batched.with_options(trace=trace)
    await asyncio.gather(traced([[1]], 1), batched([[2]], 1), batched([[3]], 1), traced([[4]], 1))
    assert (trace.runs, batches) == (1, [(2, 1), (2, 1)])


async def test_a_proof_lapses_when_a_variable_changes_its_shape():
    with jf.Graph() as graph:
        x, offset = jf.placeholder(jf.int32, [None]), jf.Variable([10])
        grow = jf.raw_ops.AssignVariableOp(resource=offset.handle, value=[10, 20], validate_shape=False)
        y = x + offset
    async with jf.Session(graph, jit="off") as session:
        batched = session.make_callable(y, [x]).batched(2, NEVER)
        assert [each.tolist() for each in await asyncio.gather(batched([1]), batched([2]))] == [[11], [12]]
        await session.run(grow)
        assert [each.tolist() for each in await asyncio.gather(batched([1]), batched([2]))] == [[11, 21], [12, 22]]


async def test_a_graph_on_several_devices_is_batched(batches):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [None, 2])
        with jf.device("/cpu:1"):
            y = x + jf.Variable([10, 20])
    async with jf.Session(graph, jit="off", cpu_devices=2) as session:
        batched = session.make_callable(y, [x]).batched(2, NEVER)
        results = await asyncio.gather(batched([[1, 2]]), batched([[3, 4]]))
    assert (np.concatenate(results).tolist(), batches) == ([[11, 22], [13, 24]], [(2, 2)])


async def test_one_proof_off_the_event_loop_serves_all_shapes_and_values(model, monkeypatch):
    threads, find = [], batch_analysis.find_batch_axes

    def note(*arguments):
        threads.append(threading.current_thread())
        return find(*arguments)

    monkeypatch.setattr(batch_analysis, "find_batch_axes", note)
    f, batches = model
    batched = f.batched(2, NEVER)
    for width in (1, 2, 3):
        await asyncio.gather(batched([[1] * width], width), batched([[2] * width], width))
    assert batches == [(2, 1), (2, 2), (2, 3)]
    assert len(threads) == 1
    assert threads != [threading.current_thread()]
