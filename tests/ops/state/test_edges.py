"""Lists, queues and variables at the edges, with the values and errors that TensorFlow 2.22 gives."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr

FLOATS = {"element_dtype": jf.float32}


def partly_set(ops, *elements):
    items = ops.TensorListReserve(-1, len(elements), **FLOATS)
    for index, element in enumerate(elements):
        items = items if element is None else ops.TensorListSetItem(items, index, element)
    return items


@pytest.mark.parametrize(
    ("elements", "leading", "expected"),
    [
        ([None, [2.0, 3.0]], [], [0, 0, 2, 3]),
        ([None, [2.0, 3.0], None], [1], [0, 2, 3, 0, 0]),
        ([[1.0], None, [2.0, 3.0]], [1, 3, 2], [1, 0, 0, 0, 2, 3]),
        ([[1.0], None, [2.0, 3.0]], [], None),
    ],
)
def test_concat_gives_an_unset_element_its_own_rows_or_the_usual_number(ops, elements, leading, expected):
    def concat():
        return ops.TensorListConcatV2(partly_set(ops, *elements), -1, np.int64(leading), **FLOATS)[0].tolist()

    if expected is None:
        with pytest.raises(InvalidArgumentError, match="never set"):
            concat()
    else:
        assert concat() == expected


def test_only_get_item_takes_a_shape_from_elements_that_it_does_not_read(ops):
    items = partly_set(ops, [1.0], None)
    assert ops.TensorListGetItem(items, 1, -1, **FLOATS).tolist() == [0]
    with pytest.raises(InvalidArgumentError, match="never set"):
        ops.TensorListPopBack(partly_set(ops, [1.0], None), -1, **FLOATS)
    with pytest.raises(InvalidArgumentError, match="never set"):
        ops.TensorListGather(items, [1], -1, **FLOATS)


def test_indices_of_a_list_may_have_any_rank(ops):
    items = ops.TensorListScatterV2([5.0], 1, -1, -1)
    assert ops.TensorListGather(items, 1, -1, **FLOATS).tolist() == [5]
    assert ops.TensorListGetItem(items, [1], -1, **FLOATS).tolist() == 5


def test_a_list_grows_only_to_its_limit_which_its_zeros_do_not_have(ops):
    items, grows = ops.EmptyTensorList(-1, 1, **FLOATS), {"resize_if_index_out_of_bounds": True}
    full = ops.TensorListSetItem(items, 0, 1.0, **grows)
    with pytest.raises(InvalidArgumentError, match="beyond"):
        ops.TensorListSetItem(items, 1, 1.0, **grows)
    with pytest.raises(InvalidArgumentError, match="beyond"):
        ops.TensorListScatterIntoExistingList(items, [1.0], [1])
    with pytest.raises(InvalidArgumentError, match="beyond"):
        ops.TensorListScatter([1.0], [2**31 - 1], -1)
    for unlimited in ops.ZerosLike(full), ops.AddN(full, full):
        assert ops.TensorListLength(ops.TensorListPushBack(unlimited, 1.0)).tolist() == 2


def test_the_gradient_of_a_split_array_joins_only_what_was_split(ops):
    array, flow = ops.TensorArrayV3(2, dtype=jf.float32, dynamic_size=True)
    ops.TensorArraySplitV3(array, [1.0, 2.0, 3.0], np.int64([1, 2]), flow)
    ops.TensorArrayWriteV3(array, 2, [4.0], flow)
    gradient, _ = ops.TensorArrayGradV3(array, flow, source="a")
    ops.TensorArrayWriteV3(gradient, 0, [7.0], flow)
    assert ops.TensorArrayConcatV3(gradient, flow, dtype=jf.float32)[0].tolist() == [7, 0, 0]
    assert ops.TensorArrayConcatV3(array, flow, dtype=jf.float32)[0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("op", "before", "updates", "after"),
    [
        ("ResourceScatterMin", [1.0, np.nan], [np.nan, 0.0], [1, np.nan]),
        ("ResourceScatterMax", [1.0, 2.0], [np.nan, 3.0], [1, 3]),
        ("ResourceScatterDiv", [-(2**31), -9], [2, 2], [-(2**30), -4]),
    ],
)
def test_scatters(ops, op, before, updates, after):
    variable = ops.variable(before)
    ops.run(op, variable, [0, 1], updates)
    np.testing.assert_array_equal(variable.array, after)


def test_a_resource_variable_is_not_divided_by_zero(ops):
    with pytest.raises(InvalidArgumentError, match="by zero"):
        ops.ResourceScatterDiv(ops.variable([1.0]), [0], [0.0])


@pytest.mark.parametrize(
    ("op", "attrs"),
    [("FIFOQueueV2", {}), ("RandomShuffleQueueV2", {"min_after_dequeue": 1}), ("RandomShuffleQueueV2", {"seed": 4})],
)
def test_nodes_that_share_a_queue_must_agree_on_it(ops, op, attrs):
    common = {"component_types": (jf.int32,), "shapes": (ShapeAttr(()),), "shared_name": "q"}
    ops.RandomShuffleQueueV2(seed=3, **common)
    ops.RandomShuffleQueueV2(**common)
    with pytest.raises(InvalidArgumentError, match="a queue of this name exists"):
        ops.run(op, **common, **attrs)
