"""Whole runs with the simulated GPU. `test_cuda.py` runs this file."""

import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import jitflow as jf
from jitflow.cuda import detection
from jitflow.cuda.gpu import Gpu
from tests.support.gpu_arrays import address_of, on_gpu
from tests.support.gpu_ops import GPU, floats


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_a_loop_keeps_its_tensors_on_the_gpu_and_reuses_their_memory(calls, jit):
    with jf.Graph() as graph, jf.device(GPU):
        x, step = jf.placeholder(jf.float32, [None]), jf.placeholder(jf.float32, [None])
        _, y = jf.while_loop(lambda i, v: i < jf.size(v) * 15, lambda i, v: (i + 1, v + step), (0, x), 1)
    async with jf.Session(graph, jit=jit) as session:
        assert (await session.run(y, {x: [0, 1], step: [1, 2]})).tolist() == [30, 61]
    counts = [calls.count(kind) for kind in ("launch", "graph", "download")]
    assert counts == ([30, 0, 1] if jit == "off" else [0, 2, 2])
    assert calls.count("allocation") <= (6 if jit == "off" else 12)


async def test_an_error_in_a_region_names_its_node_and_iteration():
    with jf.Graph() as graph, jf.device(GPU):
        x, other = jf.placeholder(jf.float32, [None]), jf.placeholder(jf.float32, [None])
        y = jf.while_loop(lambda v: jf.reduce_sum(v) < 9, lambda v: [jf.add(v, other, name="sum") * 2], [x])
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(jf.errors.InvalidArgumentError, match=r"sum' \(AddV2\): shapes \[2\] and \[3\].*iteration"):
            await session.run(y, {x: [1, 1], other: [1, 1, 1]})


async def test_variables_stay_on_the_gpu_between_runs(calls):
    with jf.Graph() as graph, jf.device(GPU):
        v = jf.Variable(np.float32([1, 2]), name="v")
        before = v.read_value()
        with jf.control_dependencies([before]):
            step = v.assign_add(before * jf.constant([1.0, 2.0])).node
    async with jf.Session(graph, jit="off") as session:
        await session.run(step)
        calls.clear()
        await session.run(step)
        assert set(calls) - {"allocation"} == {"launch"}
        assert (await session.run([before, step]))[0].tolist() == [4, 18]
        await session.assign({v: [5, 6]})
        await session.run(step)
        assert (await session.run(v)).tolist() == [10, 18]


async def test_host_ops_and_gpu_ops_share_a_variable_without_losing_updates():
    with jf.Graph() as graph, jf.device(GPU):
        v = jf.Variable(np.float32([0, 0]), name="v")
        dense = v.assign_add([1.0, 1.0]).node
        sparse = jf.raw_ops.ResourceScatterAdd(resource=v.handle, indices=[1], updates=[10.0])
        row = jf.raw_ops.ResourceGather(resource=v.handle, indices=[1], dtype=jf.float32)
        shape = jf.raw_ops.VariableShape(input=v.handle)
    async with jf.Session(graph, jit="off") as session:
        await asyncio.gather(*[session.run(update) for update in [dense, sparse] * 8])
        assert [x.tolist() for x in await session.run([v, row, shape])] == [[8, 88], [88], [2]]


async def test_a_ref_variable_is_read_when_its_reader_runs():
    with jf.Graph() as graph, jf.device(GPU):
        v = jf.raw_ops.VariableV2(shape=[2], dtype=jf.float32)
        first = jf.raw_ops.Assign(ref=v, value=[1.0, 2.0])
        with jf.control_dependencies([first]):
            read = jf.identity(v)
        doubled = read * 2
        with jf.control_dependencies([jf.raw_ops.Assign(ref=v, value=doubled + 1)]):
            tripled = read * 2 + v
    async with jf.Session(graph, jit="off") as session:
        assert (await session.run(tripled)).tolist() == [9, 15]


async def test_the_event_loop_turns_while_the_stream_is_awaited_and_the_wait_can_time_out(monkeypatch):
    finished, wait = threading.Event(), Gpu.wait_for_stream
    monkeypatch.setattr(Gpu, "wait_for_stream", lambda gpu: finished.wait(30) and wait(gpu))
    with jf.Graph() as graph, jf.device(GPU):
        x = jf.placeholder(jf.float32, [2])
        y = x + 1
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(jf.errors.DeadlineExceededError):
            await session.run(y, {x: [1, 2]}, timeout=0.2)
        finished.set()
        assert (await session.run(y, {x: [1, 2]})).tolist() == [2, 3]


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_the_event_loop_never_calls_the_driver(stand_in, monkeypatch, jit):
    """Any launch may have to compile a kernel, and any allocation may wait for the GPU."""
    fed = on_gpu(floats(2, 2))
    stand_in.driver.threads.clear()
    monkeypatch.setattr(detection, "device_of_address", lambda address: 0)  # which reads a table, and never waits
    with jf.Graph() as graph, jf.device(GPU):
        x, v = jf.placeholder(jf.float32), jf.Variable(np.float32(1))
        y = jf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * v.assign_add(1.0)), (0, x))[1]
    async with jf.Session(graph, jit=jit) as session:
        for value in (floats(2), floats(2), fed):
            await session.run(y, {x: value})
        await session.assign({v: 3})
        assert await session.run(v) == 3
    assert stand_in.driver.threads
    assert threading.get_ident() not in stand_in.driver.threads


def test_a_fed_array_is_asked_for_its_stream_on_the_callers_thread():
    asked = set()

    class Fed:
        @property
        def __cuda_array_interface__(self):
            asked.add(threading.current_thread())
            return there.__cuda_array_interface__

    there = on_gpu(value := floats(2))
    with jf.Graph() as graph, jf.device(GPU):
        x = jf.placeholder(jf.float32, [2])
        y = -x
    with jf.Session(graph, jit="off") as session:
        np.testing.assert_array_equal(session.run_sync(y, {x: Fed()}), -value)
        np.testing.assert_array_equal(asyncio.run(session.run(y, {x: Fed()})), -value)
    assert asked == {threading.current_thread()}


async def test_gpu_arrays_go_in_and_out_without_copies(calls):
    with jf.Graph() as graph, jf.device(GPU):
        x = jf.placeholder(jf.float32, [None, 2])
        y = x * 2
    value = floats(3, 2)
    async with jf.Session(graph, jit="off") as session:
        double = session.make_callable(y, [x], fetch_devices={y: GPU})
        fed = on_gpu(value)
        calls.clear()
        once = await double(fed)
        twice = await double(once)
        assert calls.count("launch") == calls.count("allocation") - 1 == 2
        assert "download" not in calls
        assert address_of(once) != address_of(twice)
        np.testing.assert_array_equal(twice.copy_to_host(), value * 4)
        np.testing.assert_array_equal((await double(value)).copy_to_host(), value * 2)
        np.testing.assert_array_equal(await session.run(y, {x: on_gpu(value[::-2, ::-1])}), value[::-2, ::-1] * 2)
        np.testing.assert_array_equal(session.run_sync(y, {x: once}), value * 4)
        np.testing.assert_array_equal(await session.make_callable(y, [x])(once), value * 4)
        assert (await double(on_gpu(value[:0]))).shape == (0, 2)


async def test_gpu_arrays_cross_to_and_from_nodes_on_the_cpu():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [2])
        y, z = x + 1, x * 3
    async with jf.Session(graph, jit="off") as session:
        f = session.make_callable([y, z], [x], fetch_devices={y: "/gpu:0", z: "/cpu:0"})
        on_device, on_host = await f(on_gpu(np.int32([1, 2])))
    assert (on_device.copy_to_host().tolist(), on_host.tolist()) == ([2, 3], [3, 6])


async def test_a_variable_shares_no_memory_with_users_arrays():
    with jf.Graph() as graph, jf.device(GPU):
        x, v = jf.placeholder(jf.float32, [2]), jf.Variable(np.float32([0, 0]))
        assign, read = v.assign(x).node, v.read_value()
    value = np.float32([1, 2])
    async with jf.Session(graph, jit="off") as session:
        await session.run(assign, {x: on_gpu(value)})
        value[:] = 7
        fetch = session.make_callable(read, fetch_devices={read: GPU})
        first, second = await fetch(), await fetch()
    assert address_of(first) != address_of(second)
    assert second.copy_to_host().tolist() == [1, 2]


async def test_refusals():
    with jf.Graph() as graph, jf.device(GPU):
        x, text = jf.placeholder(jf.float32, [2], name="x"), jf.constant("a")
        y = x + 1
    async with jf.Session(graph, jit="off") as session:
        for device in ("/device:GPU:1", "/device:TPU:0", "gpu", 0):
            with pytest.raises(jf.errors.InvalidArgumentError, match="device"):
                session.make_callable(y, [x], fetch_devices={y: device})
        with pytest.raises(jf.errors.InvalidArgumentError, match="not fetched"):
            session.make_callable(y, [x], fetch_devices={text: GPU})
        with pytest.raises(jf.errors.UnimplementedError, match="string cannot be kept on a GPU"):
            session.make_callable(text, fetch_devices={text: GPU})
        with pytest.raises(jf.errors.InvalidArgumentError, match="batched"):
            session.make_callable(y, [x], fetch_devices={y: GPU}).batched(2, 0)
        for array, reason in [(floats(3), "takes shape"), (np.int32([1, 2]), "not converted")]:
            with pytest.raises(jf.errors.InvalidArgumentError, match=f"cannot feed 'x:0'.*{reason}"):
                await session.run(y, {x: on_gpu(array)})
        with pytest.raises(jf.errors.InvalidArgumentError, match="aligned"):
            await session.run(y, {x: on_gpu(np.zeros(9, np.uint8)[1:].view(np.float32))})
        with pytest.raises(jf.errors.InvalidArgumentError, match="malformed"):
            await session.run(y, {x: SimpleNamespace(__cuda_array_interface__={})})
        assert session.dump_state().startswith("0 runs")


async def test_training_matches_the_cpu_and_survives_a_checkpoint(calls, tmp_path):
    inputs, start = floats(4, 3), floats(3, 2)

    async def train(device):
        with jf.Graph() as graph, jf.device(device):
            x, w = jf.placeholder(jf.float32, [4, 3]), jf.Variable(start, name="w")
            step = jf.train.Adam(0.1).minimize(jf.reduce_mean(jf.square(jf.tanh(x @ w) - 0.5)))
        async with jf.Session(graph, jit="off") as session:
            await session.run(step, {x: inputs})
            await session.save(tmp_path / "saved")
            await session.run(step, {x: inputs * 2})
            await session.restore(tmp_path / "saved")
            await session.run(step, {x: inputs})
            return await session.run(w)

    np.testing.assert_allclose(await train(GPU), await train(""), rtol=1e-5)
    assert "launch" in calls


async def test_a_streamed_loop_can_be_saved_between_its_steps(tmp_path):
    with jf.Graph() as graph, jf.device(GPU):
        v = jf.Variable(np.float32([0, 0]), name="v")
        _, last = jf.while_loop(lambda i, _: i < 50, lambda i, _: (i + 1, v.assign_add([1.0, 2.0])), (0, v * 1), 1)
    async with jf.Session(graph, jit="off") as session:
        async with session.stream(last, buffer=0) as values:
            await anext(values)
            await session.save(tmp_path / "saved", timeout=20)
        await session.restore(tmp_path / "saved")
        steps, doubled = await session.run(v)
    assert 1 <= steps < 50
    assert doubled == 2 * steps


async def test_a_loop_on_the_gpu_is_cancelled_between_two_steps(monkeypatch):
    monkeypatch.setattr("jitflow.session.devices.partitions.FINISHING_SECONDS", 60)
    with jf.Graph() as graph, jf.device(GPU):
        a, b = jf.Variable(floats(2) * 0), jf.Variable(floats(2) * 0)
        loop = jf.while_loop(lambda i: i < 2**30, lambda i: [i + 1, b.assign(a.assign_add([1, 1]) * 1)][:1], [0])
    async with jf.Session(graph, jit="off") as session:
        for _ in range(4):
            before, running = (await session.run(a))[0], asyncio.ensure_future(session.run(loop))
            while (await session.run(a))[0] == before:  # noqa: ASYNC110
                await asyncio.sleep(0)
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
            np.testing.assert_array_equal(await session.run(a), await session.run(b))
