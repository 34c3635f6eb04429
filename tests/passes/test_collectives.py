import numpy as np
import pytest

import jitflow as jf
from jitflow import errors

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
    with pytest.raises(errors.InvalidArgumentError, match="2 members, but this run has 1"):
        run(graph, alone)


def test_members_must_agree_in_shape():
    with jf.Graph() as graph:
        with pytest.raises(errors.InvalidArgumentError, match="but"):
            jf.all_reduce([jf.zeros([2]), jf.zeros([3])])
        a, b = jf.placeholder(jf.float32), jf.placeholder(jf.float32)
        largest = jf.all_reduce([a, b], "max")
    with pytest.raises(errors.InvalidArgumentError, match="shape"):
        run(graph, largest, {a: [1.0], b: [1.0, 2.0]})
