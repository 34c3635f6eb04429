import random

import numpy as np
import pytest

from jitflow import dtypes, errors
from jitflow.native.values import Value
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.state.variables import read_variable
from tests.support.state import Ops, Result, given

F32 = dtypes.float32
OF_FLOATS = {"element_dtype": F32}


def refused(match):
    return pytest.raises(errors.InvalidArgumentError, match=match)


def test_a_tensor_array_passes_elements_on_without_copying(ops):
    array, flow = ops.TensorArrayV3(2, dtype=F32, dynamic_size=True)
    element, rows = given([1.0] * 100), given(np.ones((2, 100), np.float32))
    ops.TensorArrayWriteV3(array, 4, element, ops.TensorArrayScatterV3(array, [0, 1], rows, flow))
    assert ops.TensorArraySizeV3(array, flow).tolist() == 5
    assert ops.TensorArrayReadV3(array, 4, flow, dtype=F32).held.handle == element.held.handle
    row = ops.TensorArrayReadV3(array, 1, flow, dtype=F32)
    assert Value(row.held.handle).data == Value(rows.held.handle).data + 400
    assert not (ops.native and ops.by_numpy)


def test_tensor_array_misuse(ops):
    array, flow = ops.TensorArrayV3(2, dtype=F32, element_shape=ShapeAttr((None,)))
    ops.TensorArrayWriteV3(array, 0, [1.0], flow)
    for index, value, match in [(0, [1.0], "already"), (2, [1.0], "range"), (-1, [1.0], "range"), (1, 1.0, "shape")]:
        with refused(match):
            ops.TensorArrayWriteV3(array, index, value, flow)
    ops.TensorArrayReadV3(array, 0, flow, dtype=F32)
    for index, dtype, match in [(0, F32, "cleared"), (1, F32, "never set"), (1, dtypes.int32, "float32")]:
        with refused(match):
            ops.TensorArrayReadV3(array, index, flow, dtype=dtype)
    with refused("other kind"):
        ops.TensorArraySizeV3(ops.variable(1.0), flow)


def test_a_gradient_array_adds_up_and_knows_the_shapes_of_cleared_elements(ops):
    array, flow = ops.TensorArrayV3(2, dtype=F32)
    ops.TensorArrayScatterV3(array, [0, 1], [[1.0, 2.0], [3.0, 4.0]], flow)
    assert ops.TensorArrayGatherV3(array, [0, 1], flow, dtype=F32).tolist() == [[1, 2], [3, 4]]
    part = given([1.0, 10.0])
    for source in ["a", "a", "b"]:
        ops.TensorArrayWriteV3(ops.TensorArrayGradV3(array, flow, source=source)[0], 1, part, flow)
    gradient, _ = ops.TensorArrayGradV3(array, flow, source="a")
    assert ops.TensorArrayGatherV3(gradient, [0, 1], flow, dtype=F32).tolist() == [[0, 0], [2, 20]]
    assert part.tolist() == [1, 10]
    assert not (ops.native and ops.by_numpy)


def test_rows_of_a_ref_variable_keep_their_values(ops):
    v = ops.variable(np.ones((2, 100), np.float32), ref=True)
    rows = ops.TensorListFromTensor(Result(read_variable(v.held), F32), -1)
    ops.AssignAdd(v, np.ones((2, 100), np.float32))
    assert (ops.TensorListStack(rows, -1, **OF_FLOATS).array == 1).all()


def test_the_oldest_tensor_array_with_strings(ops):
    array = ops.TensorArray(2, dtype=dtypes.string)
    ops.TensorArraySplit(array, [b"a", b"b", b"c"], np.array([1, 2]), 0.0)
    joined, lengths = ops.TensorArrayConcat(array, 0.0, dtype=dtypes.string)
    assert (joined.tolist(), lengths.tolist()) == ([b"a", b"b", b"c"], [1, 2])


def test_a_stack(ops):
    stack = ops.StackV2(20, elem_type=dtypes.int32)
    assert [ops.StackPushV2(stack, k).tolist() for k in range(20)] == list(range(20))
    with refused("full"):
        ops.StackPushV2(stack, 0)
    assert [ops.StackPopV2(stack, elem_type=dtypes.int32).tolist() for _ in range(20)] == list(range(20))[::-1]
    with refused("empty"):
        ops.StackPopV2(stack, elem_type=dtypes.int32)


def test_a_list_is_changed_in_place_only_if_nothing_else_holds_it(ops):
    first = ops.TensorListReserve([1], 2, **OF_FLOATS)
    second = ops.TensorListSetItem(first, 0, [5.0])
    assert second.held.handle == first.held.handle
    third = ops.TensorListPushBack(second, [6.0])
    assert ops.TensorListStack(first, -1, **OF_FLOATS).tolist() == [[5], [0]]
    assert ops.TensorListStack(third, -1, **OF_FLOATS).tolist() == [[5], [0], [6]]
    assert not (ops.native and ops.by_numpy)


def test_a_list_keeps_the_element_shape_that_it_was_given(ops):
    empty = ops.TensorListFromTensor(np.zeros((0, 2), np.float32), [-1])
    assert ops.TensorListStack(ops.TensorListPushBack(empty, [1.0]), -1, **OF_FLOATS).tolist() == [[1]]
    halves = ops.TensorListSplit([1.0, 2.0], [1], np.array([1, 1]))
    assert ops.TensorListElementShape(halves, shape_type=dtypes.int32).tolist() == [1]


def test_lists_and_optionals_add_up(ops):
    a = ops.TensorListSetItem(ops.TensorListReserve(-1, 2, **OF_FLOATS), 0, 1.0)
    b = ops.TensorListFromTensor([10.0, 20.0], -1)
    total = ops.AddN(a, b, ops.ZerosLike(b), b)
    assert ops.TensorListStack(total, -1, **OF_FLOATS).tolist() == [21, 40]
    assert not (ops.native and ops.by_numpy)
    optional = ops.OptionalFromValue(b, 2.0)
    types = {"output_types": (dtypes.variant, F32), "output_shapes": (ShapeAttr(()),) * 2}
    doubled, number = ops.OptionalGetValue(ops.AddN(optional, optional), **types)
    assert (ops.TensorListStack(doubled, -1, **OF_FLOATS).tolist(), number.tolist()) == ([20, 40], 4)
    with refused("no value"):
        ops.OptionalGetValue(ops.OptionalNone(), **types)


def _random_step(ops, choices, state):
    """One op on a TensorArray or a TensorList, often with wrong arguments."""

    def tensor(*leading):
        shape = (*leading, *choices.choices([(2,), (70,), ()], [8, 1, 1])[0])
        return np.full(shape, choices.randrange(9), np.float32) + np.arange(np.prod(shape), dtype="f").reshape(shape)

    index, wanted = choices.randrange(-1, 5), choices.choice([-1, -1, [2], [-1], [3]])
    indices = np.array(choices.choice([[0, 1, 2], [1], [], [2, 0], [1, 1], [3, 4]]), np.int32)
    array, tensors, keeper = choices.choice(state["arrays"]), state["list"], ops.ZerosLike(state["list"])
    match choices.randrange(12):
        case 0:
            return ops.TensorArrayWriteV3(array, index, tensor(), 0.0)
        case 1:
            return ops.TensorArrayScatterV3(array, indices, tensor(len(indices)), 0.0)
        case 2:
            return ops.TensorArrayReadV3(array, index, 0.0, dtype=F32)
        case 3:
            return ops.TensorArrayGatherV3(array, indices, 0.0, dtype=F32)
        case 4:
            state["arrays"].append(ops.TensorArrayGradV3(array, 0.0, source="s")[0])
            return ops.TensorArraySizeV3(state["arrays"][-1], 0.0)
        case 5:
            state["list"] = ops.TensorListSetItem(tensors, index, tensor(), resize_if_index_out_of_bounds=index == 4)
        case 6:
            state["list"] = ops.TensorListPushBack(tensors, tensor())
        case 7:
            state["list"], element = ops.TensorListPopBack(tensors, wanted, **OF_FLOATS)
            return element
        case 8:
            return ops.TensorListGetItem(tensors, index, wanted, **OF_FLOATS)
        case 9:
            return ops.TensorListGather(tensors, indices, wanted, **OF_FLOATS)
        case 10:
            return ops.TensorListStack(ops.AddN(tensors, keeper, tensors), wanted, **OF_FLOATS)
        case 11:
            return ops.TensorListElementShape(tensors, shape_type=dtypes.int32)
    return ops.TensorListLength(state["list"])


def _history(ops, seed):
    choices = random.Random(seed)
    shape = choices.choice([None, (2,), (None,)])
    options = {
        name: choices.random() < 0.5 for name in ["dynamic_size", "clear_after_read", "identical_element_shapes"]
    }
    array, _ = ops.TensorArrayV3(3, dtype=F32, element_shape=ShapeAttr(shape), **options)
    state = {"arrays": [array], "list": ops.TensorListReserve([shape[0] or -1] if shape else -1, 3, **OF_FLOATS)}
    for _ in range(25):
        try:
            result = _random_step(ops, choices, state).array
            yield result.shape, result.tolist()
        except errors.OpError as error:
            yield error.message


def test_native_kernels_agree_with_numpy_on_random_histories():
    for seed in range(60):
        assert list(_history(Ops(native=True), seed)) == list(_history(Ops(), seed)), seed


def test_zeros_with_more_axes_than_an_array_may_have_are_refused(ops):
    items = ops.TensorListReserve([1] * 70, 1, element_dtype=dtypes.float32)
    with pytest.raises(ValueError, match="dimension"):
        ops.TensorListGetItem(items, 0, -1, element_dtype=dtypes.float32)
