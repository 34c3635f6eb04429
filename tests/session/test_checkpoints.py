import asyncio

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.formats.checkpoint.writing import write_checkpoint


def stored(prefix):
    checkpoint = open_checkpoint(prefix)
    return {name: checkpoint.read(name).tolist() for name in checkpoint.tensors}


async def test_training_goes_on_from_a_checkpoint(tmp_path):
    with jf.Graph() as graph:
        w, label = jf.Variable([1.0, 2.0], name="w"), jf.Variable("first", name="label")
        step = jf.train.Adam(0.1).minimize(jf.reduce_sum(w * w))
    async with jf.Session(graph, jit="off") as first, jf.Session(graph, jit="off") as second:
        await first.run([step, label.assign("second")])
        await first.save(tmp_path / "model")
        await second.restore(tmp_path / "model")
        await asyncio.gather(first.run(step), second.run(step))
        assert (await second.run(w)).tolist() == (await first.run(w)).tolist()
        assert await second.run(label) == b"second"


@pytest.mark.parametrize(
    ("b", "error"),
    [(None, errors.NotFoundError), (np.int32(1), errors.InvalidArgumentError), (np.float32([1]), errors.OpError)],
)
async def test_a_failed_restore_changes_nothing(tmp_path, b, error):
    with jf.Graph() as graph:
        variables = [jf.Variable(0.0, name=name) for name in "ab"]
    write_checkpoint(tmp_path / "model", {"a": np.float32(1)} | ({} if b is None else {"b": b}))
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(error, match="b"):
            await session.restore(tmp_path / "model")
        assert await session.run(variables) == [0, 0]


async def test_a_save_falls_between_the_updates_of_overlapping_runs(tmp_path):
    @jf.op(jf.int32, shape=[])
    async def slowly(x):
        await asyncio.sleep(0.002)
        return 1

    with jf.Graph() as graph:
        a, b = jf.Variable(0, name="a"), jf.Variable(0, name="b")
        step = b.assign_add(slowly(a.assign_add(1)))

    async def train():
        while not stop.is_set():
            await session.run(step)

    async with jf.Session(graph, jit="off") as session, asyncio.TaskGroup() as tasks:
        stop = asyncio.Event()
        for _ in range(3):
            tasks.create_task(train())
        for _ in range(3):
            await session.run(step)
            await session.save(tmp_path / "model")
            assert stored(tmp_path / "model")["a"] == stored(tmp_path / "model")["b"] > 0
        stop.set()


async def test_a_save_waits_for_a_slow_run_that_another_thread_began_inline(tmp_path):
    """The function takes far longer than is estimated, so the run stays on its thread and is never listed."""

    @jf.elementwise
    def slow_one(rounds):
        x = 0.3
        for _ in range(int(rounds)):
            x = 3.9 * x * (1 - x)
        return 1.0 if x < 2 else 0.0

    with jf.Graph() as graph:
        rounds = jf.placeholder(jf.float32, [])
        a, b = jf.Variable(np.zeros(500_000, np.float32), name="a"), jf.Variable(0.0, name="b")
        step = b.assign_add(slow_one(rounds + 0 * a.assign_add(jf.ones_like(a))[0]))
    async with jf.Session(graph, jit="fused") as session:
        for _ in range(2):
            await session.run(step, {rounds: 1})
        training = asyncio.get_running_loop().run_in_executor(None, session.run_sync, step, {rounds: 1e8})
        await asyncio.sleep(0.02)
        await session.save(tmp_path / "model")
        await training
    saved = stored(tmp_path / "model")
    assert saved["a"][0] == saved["b"]
