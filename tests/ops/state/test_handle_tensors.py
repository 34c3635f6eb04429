"""Tensors whose elements are lists, Optionals or resources."""

import numpy as np
import pytest

import jitflow as jf
from jitflow import raw_ops as raw
from jitflow.testing import assert_tiers_agree
from tests.support.building import run

ROWS = [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0], [7.0]]
FLOATS = {"element_dtype": jf.float32}
LISTS = {"element_dtype": jf.variant}


def lists():
    return jf.stack([raw.TensorListFromTensor(tensor=row, element_shape=np.int32([])) for row in ROWS])


def contents(batch, count):
    each = jf.unstack(jf.reshape(batch, [-1]), count)
    return [raw.TensorListStack(input_handle=items, element_shape=-1, **FLOATS) for items in each]


def as_lists(arrays):
    return [array.tolist() for array in arrays]


def nested(batch):
    return raw.TensorListFromTensor(tensor=batch, element_shape=-1)


@pytest.mark.parametrize(
    ("move", "order"),
    [
        (lambda x: jf.tile(x, [2]), [0, 1, 2, 3] * 2),
        (lambda x: jf.transpose(jf.reshape(x, [2, 2])), [0, 2, 1, 3]),
        (lambda x: jf.concat([x[3:], x[::-2]], 0), [3, 3, 1]),
        (lambda x: jf.gather(x, 2), [2]),
        (lambda x: jf.gather_nd(jf.reshape(x, [2, 2]), [[1, 0]]), [2]),
        (lambda x: jf.fill([2], x[1]), [1, 1]),
        (lambda x: jf.split(x, [1, 3])[1], [1, 2, 3]),
        (lambda x: jf.where([True, False, True, False], x, x[::-1]), [0, 2, 2, 0]),
        (lambda x: jf.where(False, x[0], x[1]), [1]),
        (lambda x: raw.TensorListStack(input_handle=nested(x), element_shape=-1, **LISTS), [0, 1, 2, 3]),
        (lambda x: raw.TensorListGather(input_handle=nested(x), indices=[2, 0], element_shape=-1, **LISTS), [2, 0]),
    ],
)
def test_array_ops_move_lists(move, order):
    with jf.Graph():
        assert as_lists(run(contents(move(lists()), len(order)))) == [ROWS[row] for row in order]


def test_ops_on_lists_take_tensors_of_them():
    with jf.Graph():
        pushed = raw.TensorListPushBackBatch(input_handles=(batch := lists()), tensor=[9.0] * 4)
        joined = raw.TensorListConcatLists(input_a=pushed, input_b=jf.zeros_like(batch), **FLOATS)
        summed = jf.add_n([batch, batch])
        assert as_lists(run(contents(joined, 4))) == [[*row, 9, *[0] * len(row)] for row in ROWS]
        assert as_lists(run(contents(summed, 4))) == [[2 * x for x in row] for row in ROWS]
        with pytest.raises(jf.errors.InvalidArgumentError, match="some other kind of value"):
            run(raw.TensorListLength(input_handle=batch))


async def test_a_loop_carries_and_indexes_a_tensor_of_lists_in_every_tier():
    def step(index, batch, total):
        batch = raw.TensorListPushBackBatch(input_handles=batch, tensor=jf.fill([4], 0.5))
        return index + 1, batch, total + raw.TensorListLength(input_handle=batch[index])

    with jf.Graph() as graph:
        count = jf.placeholder(jf.int32, [])
        _, batch, total = jf.while_loop(lambda index, *_: index < count, step, [0, lists(), 0])
        fetches = [total, raw.Shape(input=batch), contents(batch, 4)[1]]
    assert as_lists(await assert_tiers_agree(graph, fetches, {count: 3})) == [12, [4], [3, 0.5, 0.5, 0.5]]


async def test_a_handle_that_is_chosen_at_run_time_reaches_its_resource_in_every_tier():
    with jf.Graph() as graph:
        choice = jf.placeholder(jf.int32, [])
        handles = [raw.VarHandleOp(dtype=jf.int32, shape=[], shared_name=name) for name in "ab"]
        with jf.control_dependencies([raw.AssignVariableOp(resource=handle, value=1) for handle in handles]):
            added = raw.AssignAddVariableOp(resource=jf.stack(handles)[choice], value=5)
        with jf.control_dependencies([added]):
            values = [raw.ReadVariableOp(resource=handle, dtype=jf.int32) for handle in handles]
    assert await assert_tiers_agree(graph, values, {choice: 1}) == [1, 6]


def test_queues_and_variables_keep_tensors_of_lists_beyond_a_run():
    with jf.Graph() as graph:
        queues = [raw.FIFOQueueV2(component_types=[jf.variant], shapes=[[]], shared_name=name) for name in "ab"]
        filled = raw.QueueEnqueueManyV2(handle=jf.gather(jf.stack(queues), 1), components=[lists()])
        (batch,) = raw.QueueDequeueManyV2(handle=queues[1], n=3, component_types=[jf.variant])
        variable = raw.VarHandleOp(dtype=jf.variant, shape=[3])
        assigned = raw.AssignVariableOp(resource=variable, value=batch)
        updated = raw.ResourceScatterUpdate(resource=variable, indices=[0], updates=lists()[3:])
        result = contents(raw.ResourceGather(resource=variable, indices=[0, 2], dtype=jf.variant), 2)
    with jf.Session(graph, jit="off") as session:
        for step in filled, assigned, updated:
            session.run_sync(step)
        assert as_lists(session.run_sync(result)) == [ROWS[3], ROWS[2]]


def test_a_tensor_of_lists_crosses_between_devices():
    with jf.Graph() as graph:
        with jf.device("/cpu:1"):
            batch = lists()
        with jf.device("/cpu:0"):
            result = contents(batch, 4)
    with jf.Session(graph, jit="off", cpu_devices=2) as session:
        assert as_lists(session.run_sync(result)) == ROWS


def test_the_string_handle_of_an_old_queue_is_no_string():
    with jf.Graph():
        handle = jf.identity(raw.FIFOQueue(component_types=[jf.float32]))
        with pytest.raises(jf.errors.InvalidArgumentError, match="cannot be fetched"):
            run(handle)
        with pytest.raises(jf.errors.UnimplementedError, match="string handle"):
            run(jf.reshape(handle, [1]))


def test_a_gradient_through_a_tensor_of_handles_is_refused():
    with jf.Graph():
        a, b = jf.Variable([1.0]), jf.Variable([2.0])
        chosen = raw.ReadVariableOp(resource=jf.stack([a.handle, b.handle])[1], dtype=jf.float32)
        with pytest.raises(jf.errors.UnimplementedError, match="tensor of lists or handles"):
            jf.gradients(chosen, [a, b])


def test_a_tensor_of_lists_frees_them(ops):
    items = ops.TensorListFromTensor([1.0, 2.0], np.int32([]))
    _, second = ops.Unpack(ops.Pack(items, items), num=2)
    assert ops.TensorListStack(second, -1, **FLOATS).tolist() == [1, 2]


def test_ragged_variants_add_and_give_their_gradient(ops):
    rows = ops.RaggedTensorToVariant(np.int64([0, 2, 3]), [1.0, 2.0, 3.0], batched_input=True)
    doubled = ops.AddN(rows, rows, ops.ZerosLike(rows))
    assert ops.RaggedTensorToVariantGradient(doubled, np.int64([0, 2, 3]), [3], Tvalues=jf.float32).tolist() == [
        2,
        4,
        6,
    ]
    partly = ops.TensorListSetItem(ops.TensorListReserve(-1, 2, **LISTS), 1, ops.GatherV2(rows, 1, 0))
    stacked = ops.TensorListStack(partly, -1, **LISTS)
    assert ops.RaggedTensorToVariantGradient(stacked, np.int64([0, 2, 3]), [3], Tvalues=jf.float32).tolist() == [
        0,
        0,
        3,
    ]
